"""Weights & Biases for the jobs. Nothing is imported or sent unless a project is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tsformer_core.errors import InputError

current_run: ContextVar[Any] = ContextVar("run", default=None)
"""The run of the job in progress. A run that the caller started for themselves is not written to."""


@contextmanager
def track_run(project: str | None, job: str, options: dict[str, Any]) -> Iterator[Any]:
    """Yield a run in `project` that holds the job's plain options, or None without a project."""
    if project is None:
        yield None
        return
    import wandb

    config = {name: value for name, value in options.items() if isinstance(value, str | int | float | list | tuple)}
    try:
        run = wandb.init(project=project, job_type=job, config=config, reinit="create_new")
    except wandb.Error as error:
        raise InputError(f"--wandb: {error} Run `wandb login`, or set WANDB_MODE=offline.") from error
    token = current_run.set(run)
    try:
        with run:
            yield run
    finally:
        current_run.reset(token)
