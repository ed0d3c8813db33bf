"""Streaming memory, Dask's speed-up, and the latency of a loaded predictor, on synthetic data.

python benchmarks/pipelines.py memory [--series 100000] [--steps 730] [--horizon 14] [--quantiles 2] [--model NAME]
python benchmarks/pipelines.py dask [--series 3000] [--steps 730]
python benchmarks/pipelines.py latency [--steps 144] [--horizon 12]
"""

import logging
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from processes import TSFORMER, row, run

FILE_COUNT = 20


def write_data(options: Namespace) -> None:
    """Each file holds a span of days of every series, as a nightly export does. So every series spans all files."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    names, levels = pa.array([f"item-{index}" for index in range(options.series)]), rng.gamma(2, 20, options.series)
    for index, days in enumerate(np.array_split(np.arange(options.steps), min(FILE_COUNT, options.steps))):
        series, days = np.tile(np.arange(options.series), len(days)), days.repeat(options.series)
        sales = rng.poisson(levels[series] * (1 + 0.3 * np.sin(2 * np.pi * days / 7))).astype(float)
        table = pa.table(
            {"item": names.take(series), "date": np.datetime64("2024-01-01") + days.astype("m8[D]"), "sales": sales}
        )
        pyarrow.parquet.write_table(table, options.directory / f"{index:03}.parquet")


def create_data(options: Namespace, scratch: Path) -> Path:
    """A child's peak memory starts from its parent's, so another process writes the files."""
    (directory := scratch / "sales").mkdir()
    run(
        sys.executable,
        __file__,
        "write",
        "--directory",
        directory,
        "--series",
        options.series,
        "--steps",
        options.steps,
    )
    return directory


def measure_memory(options: Namespace, scratch: Path) -> None:
    levels = [round((index + 1) / (options.quantiles + 1), 3) for index in range(options.quantiles)]
    arguments = ("--horizon", options.horizon, "--model", options.model, "--quantiles", *levels)
    done = run(*TSFORMER, "forecast", create_data(options, scratch), *arguments, "--output", scratch / "out.parquet")
    import pyarrow.parquet

    row_count = pyarrow.parquet.read_metadata(scratch / "out.parquet").num_rows
    row("Series", "Steps", "Model", "Output rows", "Seconds", "Peak GiB", heading=True)
    row(
        f"{options.series:,}",
        options.steps,
        options.model,
        f"{row_count:,}",
        f"{done.seconds:.0f}",
        f"{done.gibibytes:.2f}",
    )


def measure_dask(options: Namespace, scratch: Path) -> None:
    """The workers have imported torch before the clock starts, as those of a running cluster have."""
    from distributed import LocalCluster

    import tsformer

    directory, seconds = create_data(options, scratch), []
    tsformer.forecast("sample:co2", 1)
    row("Workers of one thread", "Seconds", "Speed-up", heading=True)
    for worker_count in (1, 2):
        with LocalCluster(
            n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            with cluster.get_client() as client:
                client.run(tsformer.forecast, "sample:co2", 1)
            start = time.perf_counter()
            tsformer.forecast(
                directory, options.horizon, scheduler=cluster.scheduler_address, output=scratch / "out.parquet"
            )
            seconds.append(time.perf_counter() - start)
        row(worker_count, f"{seconds[-1]:.1f}", f"{seconds[0] / seconds[-1]:.2f}")


def measure_latency(options: Namespace, _: Path) -> None:
    import numpy as np
    import pandas as pd

    from tsformer.forecasting import Predictor

    predictor, rng, seconds = Predictor.load(), np.random.default_rng(0), []
    for _ in range(200):
        months = pd.date_range(f"{rng.integers(1990, 2010)}", periods=options.steps, freq="MS")
        table = pd.DataFrame({"month": months, "sales": rng.gamma(20, size=options.steps)})
        start = time.perf_counter()
        predictor.predict(table, options.horizon)
        seconds.append(time.perf_counter() - start)
    row("Months", "Median ms", "95th percentile ms", heading=True)
    row(options.steps, *(f"{1000 * value:.1f}" for value in np.quantile(seconds[10:], [0.5, 0.95])))


if __name__ == "__main__":
    benchmarks = {"memory": (measure_memory, 100_000, 730, 14), "dask": (measure_dask, 3000, 730, 14)}
    benchmarks |= {"latency": (measure_latency, 1, 144, 12), "write": (None, 0, 0, 0)}
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("name", choices=benchmarks)
    measure, *defaults = benchmarks[parser.parse_known_args()[0].name]
    for name, default in zip(("--series", "--steps", "--horizon", "--quantiles"), (*defaults, 2), strict=True):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--model", default="patchtst")
    parser.add_argument("--directory", type=Path, help="where `write` puts the data")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if measure is None:
        write_data(arguments)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            measure(arguments, Path(temporary))
