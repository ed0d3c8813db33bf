"""`--scheduler`: sends work to a running Dask cluster. The workers need tsformer, and no access to the files."""

import pickle
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.forecasts import Forecasts, Model
from tsformer_core.errors import InputError, require

TIMEOUT_SECONDS = 10
CHUNKS_PER_THREAD = 8


def connect_client(address: str, set_as_default: bool = False) -> Any:
    """Return a client of the scheduler at `address`, once that has a worker."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'tsformer[dask]'") from error
    try:
        client = Client(address, timeout=TIMEOUT_SECONDS, set_as_default=set_as_default)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect to a Dask scheduler: {error}") from error
    try:
        client.wait_for_workers(1, timeout=6 * TIMEOUT_SECONDS)
    except TimeoutError as error:
        client.close()
        raise InputError(f"--scheduler {address} has had no workers for {6 * TIMEOUT_SECONDS} seconds") from error
    return client


@contextmanager
def open_client(address: str | None) -> Iterator[Any]:
    """Yield a client, or None without an `address`."""
    require(address is None or isinstance(address, str), "scheduler must be an address, such as tcp://host:8786")
    client = connect_client(address) if address else None
    try:
        yield client
    finally:
        if client:
            client.close()


def count_threads(client: Any) -> int:
    return max(sum(client.nthreads().values()), 1)


def map_on_cluster[Shared, Item, Result](
    client: Any, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(shared, item)` in order, with a bounded number of items in flight.

    Arguments travel inside the tasks and are not scattered, so the scheduler can repeat the work of a lost worker.
    """
    from distributed import KilledWorker

    def submit(*arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*arguments, key=f"tsformer-{uuid.uuid4().hex}")

    shared_future, pending, max_pending = (
        submit(pickle.loads, pickle.dumps(shared)),
        deque[Any](),
        2 * count_threads(client),
    )
    try:
        for item in items:
            pending.append(submit(function, shared_future, item))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KilledWorker as error:
        raise OSError(f"several Dask workers died on one partition, perhaps out of memory: {error}") from error


@dataclass(frozen=True)
class ClusterModel:
    """Forecasts chunks of an in-memory panel on the workers of `client`."""

    model: Model
    client: Any

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        chunk_size = -(-len(panel) // (CHUNKS_PER_THREAD * count_threads(self.client)))
        chunks = (chunk.copy_values() for chunk in panel.split_chunks(1, chunk_size))
        function = partial(_forecast_chunk, horizon=horizon, levels=levels)
        return Forecasts.concatenate(map_on_cluster(self.client, function, self.model, chunks))


def _forecast_chunk(model: Model, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
    return model.forecast_panel(panel, horizon, levels)
