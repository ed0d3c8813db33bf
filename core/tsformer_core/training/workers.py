"""Starts DataLoader workers that outlive a signal to the process group.

Slurm, torchrun and a terminal signal every process of a run. The trainer needs its workers until it has saved a
checkpoint, and torch raises an error in the trainer as soon as one of them dies.
"""

import gc
import multiprocessing
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def get_start_method() -> str | None:
    """`fork` on Linux, unless the program has selected `spawn`. Elsewhere None, which is the platform's default.

    Python's default, `forkserver`, runs the caller's script again in each worker and imports torch there.
    """
    if sys.platform != "linux":
        return None
    return "spawn" if multiprocessing.get_start_method(allow_none=True) == "spawn" else "fork"


@contextmanager
def prepare_start() -> Iterator[None]:
    """Workers that start in this context inherit blocked SIGINT and SIGTERM, and a frozen garbage collector.

    A forked worker must not collect inherited objects: freeing one that owns threads would deadlock.
    """
    if sys.platform == "linux":
        if get_start_method() != "fork":
            multiprocessing.resource_tracker.ensure_running()  # starting it later would unblock both signals
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        if sys.platform == "linux":
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def initialize_worker(worker_id: int) -> None:
    """The `worker_init_fn`: ignore SIGINT, and on Linux any SIGTERM that the trainer did not send."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        threading.Thread(target=_exit_with_trainer, daemon=True).start()


def _exit_with_trainer() -> None:
    trainer = multiprocessing.parent_process()
    while trainer is not None and trainer.is_alive():
        received = signal.sigtimedwait({signal.SIGTERM}, 1)
        if received is not None and received.si_pid == trainer.pid:
            break
    os._exit(0)
