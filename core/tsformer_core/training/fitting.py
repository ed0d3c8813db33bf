"""Trains a task for a job, with one progress bar and without Lightning's log messages."""

import logging
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import LightningEnvironment

from tsformer_core import kernels
from tsformer_core.network import Network
from tsformer_core.runtime import tracking
from tsformer_core.runtime.processes import launch_processes
from tsformer_core.training.monitoring import Curves, Progress
from tsformer_core.training.task import Task
from tsformer_core.training.trainer import Trainer

CHECKPOINT_INTERVAL = 60


class FitResult(NamedTuple):
    network: Network
    curves: Curves


def fit_task(
    task: Task, data: LightningDataModule, label: str, devices: int = 1, snapshot: Path | None = None, **options: Any
) -> FitResult:
    """Return the trained network. On several devices, `task.network` is not updated.

    With a `snapshot`, the run is saved there periodically and when it is stopped, and resumes from it if it exists.
    `options` are the Trainer's.
    """
    kernels.validate_device_count(devices)
    logger = WandbLogger(experiment=run) if (run := tracking.current_run.get()) else False
    fit = partial(_fit, task, data, label, snapshot, options | {"devices": devices, "logger": logger})
    return fit() if devices == 1 else launch_processes(fit, devices)


def _fit(
    task: Task, data: LightningDataModule, label: str, snapshot: Path | None, options: dict[str, Any]
) -> FitResult:
    loggers, curves = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")], Curves()
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module="lightning")
            trainer = Trainer(
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                num_sanity_val_steps=0,
                log_every_n_steps=10,
                callbacks=[Progress(label), curves, *options.pop("callbacks", ())],
                plugins=[LightningEnvironment(), *options.pop("plugins", ())],  # a job is no rank of a cluster's run
                **options,
            )
            if snapshot is not None:
                saver = trainer.resumable
                saver.path, saver.seconds, saver.advice = (
                    snapshot,
                    CHECKPOINT_INTERVAL,
                    "add --resume to the same command",
                )
            trainer.fit(task, data, ckpt_path=snapshot if snapshot and snapshot.exists() else None)
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
    return FitResult(task.network, curves)
