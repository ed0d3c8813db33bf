"""Lightning's Trainer, with defaults that suit the hardware and checkpoints that survive faults."""

from pathlib import Path
from typing import Any

import lightning.pytorch as lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.plugins import CheckpointIO, MixedPrecision, TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io import checkpoints
from tsformer_core.io.outputs import create_output_directory
from tsformer_core.training.monitoring import Tracking
from tsformer_core.training.resuming import Resumable


class Trainer(lightning.Trainer):
    """Takes all of Lightning's arguments. The strategy `fsdp` is FSDP2.

    Args:
        precision: `auto` is mixed precision where the hardware has it, and `32-true` elsewhere.
        default_root_dir: Where the logs and checkpoints go.
        wandb: The Weights & Biases project to log to, besides the CSV file.
        save_seconds: The time between the saves that a killed run resumes from.
    """

    def __init__(
        self,
        precision: str | int = "auto",
        default_root_dir: str = "runs",
        wandb: str | None = None,
        save_seconds: float = 300,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("accelerator", "auto") == "auto":  # Lightning would also pick Apple's GPU, which has no float64
            kwargs["accelerator"] = kernels.select_device().type
        if precision == "auto":
            device = torch.device("cpu") if kwargs["accelerator"] == "cpu" else kernels.select_device()
            precision = kernels.select_precision(device)
            if precision == "16-mixed" and kwargs.get("strategy") == "fsdp":  # FSDP2 has no gradient scaler
                precision = "32-true"
        require(
            not (kwargs.get("strategy") == "fsdp" and str(precision) in ("16", "16-mixed")),
            "the strategy fsdp does not support the precision 16-mixed: use bf16-mixed or 32-true",
        )
        if kwargs.get("strategy") == "fsdp":
            from tsformer_core.training.sharding import Sharded

            kwargs["strategy"] = Sharded(process_group_backend=_get_process_group_backend())
        if kwargs.get("logger") in (None, True):
            kwargs["logger"] = CSVLogger(default_root_dir, name="")
        if wandb:  # after the CSV logger, whose directory is the run's
            kwargs["logger"] = [*_to_list(kwargs["logger"]), WandbLogger(project=wandb, save_dir=default_root_dir)]
        callbacks = kwargs["callbacks"] = _to_list(kwargs.get("callbacks"))
        if kwargs.get("enable_checkpointing") in (None, True) and not any(isinstance(c, Checkpoint) for c in callbacks):
            callbacks.append(ModelCheckpoint(save_on_train_epoch_end=True))  # Lightning's waits for a validation
        plugins = _to_list(kwargs.get("plugins"))
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(_AtomicCheckpointIO())
        if precision == "16-mixed" and kwargs["accelerator"] == "cpu":  # Lightning would take bf16 in its place
            plugins.append(MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu")))
        else:
            kwargs["precision"] = precision
        kwargs["plugins"] = plugins
        super().__init__(default_root_dir=default_root_dir, **kwargs)
        if isinstance(self.strategy, DDPStrategy) and self.strategy.process_group_backend is None:
            self.strategy._process_group_backend = _get_process_group_backend()
        self.resumable = Resumable(seconds=save_seconds if self.checkpoint_callback else None)
        self.callbacks: list[lightning.Callback] = [
            _OutputCheck(),
            *([Tracking()] if self.loggers else []),
            *self.callbacks,
            self.resumable,
        ]


def _get_process_group_backend() -> str | None:
    """Lightning assumes NCCL on every GPU, but torch for Windows has none. None leaves the choice to Lightning."""
    return None if torch.distributed.is_available() and torch.distributed.is_nccl_available() else "gloo"


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


class _OutputCheck(lightning.Callback):
    """Finds an output that cannot be written before any training is spent."""

    def setup(self, trainer: lightning.Trainer, task: lightning.LightningModule, stage: str) -> None:
        for saver in trainer.checkpoint_callbacks if stage == "fit" and trainer.is_global_zero else ():
            if isinstance(saver, ModelCheckpoint):
                create_output_directory(saver.dirpath or trainer.default_root_dir)


class _AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        checkpoints.write(checkpoint, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        """A predictor's checkpoint lacks the version that Lightning requires."""
        return {"pytorch-lightning_version": lightning.__version__} | checkpoints.read(path, allow_foreign=True)
