"""Runs that can be stopped at any moment, and resumed."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from tsformer_core.errors import Interrupted, require
from tsformer_core.io.outputs import PathLike
from tsformer_core.training.optimization import count_total_steps


class Resumable(Checkpoint):
    """Saves the whole run periodically, and on Ctrl-C or SIGTERM, which then end it. A second Ctrl-C does not wait.

    Args:
        path: Where to save. By default `checkpoints/resume.ckpt` in the log directory, which a finished run removes.
        seconds: The time between saves. None never saves, and only ends the run on all processes together.
        advice: How to resume, with `{path}` for the file.
    """

    def __init__(
        self, path: PathLike | None = None, seconds: float | None = 300, advice: str = "add --ckpt_path {path}"
    ) -> None:
        self.path, self.seconds, self.advice = path, seconds, advice
        self.handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.file = Path(self.path or Path(trainer.log_dir or trainer.default_root_dir, "checkpoints", "resume.ckpt"))
        self.saved_at, self.received = time.monotonic(), 0
        if threading.current_thread() is threading.main_thread():
            self.handlers = {
                number: signal.signal(number, self._handle_signal) for number in (signal.SIGINT, signal.SIGTERM)
            }

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        # Half-accumulated gradients are not saved, and a run resumed at an epoch's last batch would skip validation.
        if (index + 1) % trainer.accumulate_grad_batches == 0 and index + 1 < trainer.num_training_batches:
            self._save_or_stop(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        if not trainer.should_stop and trainer.global_step < count_total_steps(trainer):
            self._save_or_stop(trainer)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._restore_handlers()
        if self.path is None and self.seconds is not None and trainer.is_global_zero:
            self.file.unlink(missing_ok=True)

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self._restore_handlers()

    def _handle_signal(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise Interrupted("stopped without saving", number)
        self.received = number

    def _restore_handlers(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _save_or_stop(self, trainer: Trainer) -> None:
        received, due = self.received, self.seconds is not None and time.monotonic() - self.saved_at >= self.seconds
        if trainer.world_size > 1:  # a signal may reach one process alone, and their clocks differ
            flags = torch.tensor([received, due], device=trainer.strategy.root_device)
            received, due = trainer.strategy.reduce(flags, reduce_op="max").tolist()
        message = f"stopped at step {trainer.global_step:,}"
        if (received or due) and self.seconds is not None:
            trainer.save_checkpoint(self.file, weights_only=False)
            self.saved_at = time.monotonic()
            message += f", and saved: to resume, {self.advice.format(path=self.file)}"
        if received:
            raise Interrupted(message if trainer.is_global_zero else "", received)


class SameRun(Callback):
    """Rejects a checkpoint whose run had another description."""

    def __init__(self, description: str) -> None:
        self.description = description

    def state_dict(self) -> dict[str, Any]:
        return {"description": self.description}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = state["description"]
        require(saved == self.description, f"--resume needs the options and data of the stopped run: {saved}")
