"""What every `finetune` job shares: its options, the time limit, the snapshot of a stopped run, and the outputs."""

import logging
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningDataModule

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, validate_outputs
from tsformer_core.predictor import BasePredictor
from tsformer_core.runtime import tracking
from tsformer_core.training.fitting import FitResult, fit_task
from tsformer_core.training.resuming import SameRun
from tsformer_core.training.task import Task

log = logging.getLogger(__name__)


@dataclass
class FinetuneRun:
    """The validated options of `finetune` that do not depend on the kind of data. `finetune` documents them.

    Attributes:
        start_time: The value of `time.monotonic()` from which `time_limit` counts.
    """

    output: PathLike
    epochs: int | None = None
    time_limit: float | None = None
    batch_size: int | None = None
    precision: str = "auto"
    seed: int = 0
    devices: int | None = None
    resume: bool = False
    report: PathLike | None = None
    wandb: str | None = None
    workers: int | Literal["auto"] = 0
    start_time: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        limits = {"epochs": self.epochs, "time-limit": self.time_limit, "batch-size": self.batch_size}
        for name, value in limits.items():
            require(value is None or value > 0, f"--{name} must be more than 0, not {value}")
        require(self.seed >= 0, f"--seed must not be negative, and is {self.seed}")
        is_count = isinstance(self.workers, int) and self.workers >= 0
        require(is_count or self.workers == "auto", "--workers must be auto or a count")
        kernels.validate_precision(self.precision)
        kernels.validate_device_count(1 if self.devices is None else self.devices)

    @property
    def deadline(self) -> float | None:
        """When the job must end, on the clock of `time.monotonic()`."""
        return None if self.time_limit is None else self.start_time + self.time_limit

    @property
    def snapshot(self) -> Path:
        return Path(f"{self.output}.resume")

    def validate_outputs(self, inputs: Iterable[object]) -> None:
        """Raise `InputError` if an output cannot be written, is among `inputs`, or would replace a stopped run."""
        snapshot = self.snapshot
        validate_outputs(self.output, self.report, snapshot, inputs=inputs)
        require(
            self.resume or not snapshot.exists(), f"{snapshot} holds a run that was stopped: add --resume, or delete it"
        )
        if self.resume and not snapshot.exists():
            log.info(f"there is no {snapshot} to resume, so a new run starts")

    def track(self, settings: dict[str, Any]) -> AbstractContextManager[Any]:
        """The context in which `fit` and `save` log to Weights & Biases, if `wandb` names a project."""
        return tracking.track_run(self.wandb, "finetune", settings)

    def fit(
        self, task: Task, data: LightningDataModule, description: str, devices: int, epochs: int, **options: Any
    ) -> FitResult:
        """Train, or resume a stopped run that has the same `description`. `options` are the Trainer's.

        Validation serves only to draw curves, so it runs only for a report or for Weights & Biases.
        """
        if not (self.report or self.wandb):
            options["limit_val_batches"] = 0
        options |= {"precision": self.precision, "max_epochs": epochs, "callbacks": [SameRun(description)]}
        return fit_task(task, data, "training", devices, self.snapshot, gradient_clip_val=1.0, **options)

    def save(self, predictor: BasePredictor, scores: dict[str, dict[str, Any]]) -> None:
        """Write the checkpoint, delete the snapshot, and log the `scores` of each split to Weights & Biases."""
        predictor.save(self.output)
        self.snapshot.unlink(missing_ok=True)
        if run := tracking.current_run.get():
            run.summary.update(scores)
