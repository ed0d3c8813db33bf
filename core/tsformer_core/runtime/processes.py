"""Runs a function in a process for each device.

Lightning's launchers and multiprocessing's both start the caller's script again. These processes start from this file.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from tsformer_core.errors import InputError, Interrupted, is_out_of_memory
from tsformer_core.runtime.memory import keep_freed_memory

EXIT_TIMEOUT = 5  # seconds for the other processes to exit, once one has failed


def launch_processes[T](function: Callable[[], T], count: int) -> T:
    """Return the first process's result. If any process fails, end the others and raise the cause."""
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        Path(directory, "function").write_bytes(pickle.dumps(function))
        probe.bind(("127.0.0.1", 0))
        environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1], "WORLD_SIZE": count}
        environment |= {"NODE_RANK": 0, "OMP_NUM_THREADS": max(torch.get_num_threads() // count, 1)}
        probe.close()
        processes = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, directory],
                env=os.environ
                | {key: str(value) for key, value in (environment | {"LOCAL_RANK": n, "RANK": n}).items()},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # or a Ctrl-C would reach them twice
            )
            for n in range(count)
        ]
        try:
            with _forward_signals(processes):
                _wait_for_exit(processes)
            statuses = [process.poll() for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.communicate()
        results = [pickle.loads(path.read_bytes()) for path in sorted(Path(directory).glob("*.result"))]
    for rank, status in enumerate(statuses):
        if status in (-signal.SIGINT, -signal.SIGTERM):
            raise Interrupted("stopped before training began", -status)
        if status is not None and status < 0:
            hint = ": if memory ran out, lower --batch-size" * (signal.Signals(-status).name == "SIGKILL")
            raise ChildProcessError(f"training process {rank} was ended by {signal.Signals(-status).name}{hint}")
    if errors := [result for result in results if isinstance(result, BaseException)]:
        raise errors[0]
    if any(status != 0 for status in statuses):
        raise ChildProcessError("a training process failed, as it says above")
    return results[0]


def _wait_for_exit(processes: list[subprocess.Popen]) -> None:
    deadline = float("inf")
    while None in (statuses := [process.poll() for process in processes]) and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + EXIT_TIMEOUT) if any(statuses) else deadline
        time.sleep(0.05)


@contextmanager
def _forward_signals(processes: list[subprocess.Popen]) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        if sys.platform == "win32" and number == signal.SIGINT:
            return  # the console delivers Ctrl-C to every process, and send_signal() rejects SIGINT
        for process in processes:
            process.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run_worker(directory: Path) -> None:
    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    keep_freed_memory()
    rank, failed = int(os.environ["RANK"]), False
    try:
        result = pickle.loads((directory / "function").read_bytes())()
    except BaseException as error:
        if not (isinstance(error, InputError | Interrupted | OSError) or is_out_of_memory(error)):
            raise
        result, failed = error, True
    if failed or rank == 0:
        (directory / f"{rank:04}.result").write_bytes(pickle.dumps(result))
    os._exit(failed)  # a process group's own teardown waits for peers that may be gone


if __name__ == "__main__":
    _run_worker(Path(sys.argv[1]))
