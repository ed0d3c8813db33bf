"""Callbacks that report progress, throughput, learning curves and figures."""

import time
from collections import defaultdict
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from tsformer_core.runtime.progress import create_progress_bar
from tsformer_core.training.batches import BatchData
from tsformer_core.training.optimization import count_total_steps


class Progress(Callback):
    """One bar for a whole run. It follows the steps, or the time limit where that will come first."""

    def __init__(self, label: str) -> None:
        self.label = label

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.steps = count_total_steps(trainer)
        self.bar = create_progress_bar(self.label, 1, enabled=trainer.is_global_zero)

    def on_train_batch_end(self, trainer: Trainer, task: Any, *_: Any) -> None:
        self.bar.update(min(max(trainer.global_step / self.steps, task.time_used), 1) - self.bar.n)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.bar.close()


class Curves(Callback):
    """The mean training loss and the validation metrics of each epoch, and when each step ended."""

    def __init__(self) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        self.losses: list[torch.Tensor] = []
        self.times: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, *_: Any) -> None:
        self.losses.append(outputs["loss"])
        self.times.append(time.perf_counter())

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self.losses:
            metrics, self.losses = trainer.callback_metrics | {"train_loss": torch.stack(self.losses).mean()}, []
            for name, value in metrics.items():
                self.values[name].append(round(value.item(), 4))

    def state_dict(self) -> dict[str, Any]:
        return {"values": dict(self.values)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values.update(state["values"])


class Tracking(Callback):
    """Logs the samples trained on in a second, over all devices, and sends the task's figures to Weights & Biases."""

    def __init__(self) -> None:
        self.start_time, self.batch_count = time.perf_counter(), 0

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.start_time, self.batch_count = time.perf_counter(), 0

    def on_train_batch_end(self, trainer: Trainer, task: Any, *_: Any) -> None:
        self.batch_count += 1
        if size := getattr(trainer.datamodule, "batch_size", None):  # type: ignore[attr-defined]
            size *= 1 if isinstance(trainer.datamodule, BatchData) else trainer.world_size  # type: ignore[attr-defined]
            rate = size * self.batch_count / (time.perf_counter() - self.start_time)
            task.log("samples_per_second", torch.tensor(rate), batch_size=1)  # a float would be copied to the device

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        for logger in trainer.loggers if trainer.is_global_zero and not trainer.sanity_checking else ():
            if isinstance(logger, WandbLogger):
                for name, figure in getattr(task, "create_figures", dict)().items():
                    logger.log_image(name, [figure], step=trainer.global_step)
