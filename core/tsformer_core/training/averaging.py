"""An exponential moving average of the weights."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch.optim.swa_utils import get_ema_multi_avg_fn


class EMA(WeightAveraging):
    """Validates and saves a moving average of the weights.

    Args:
        decay: How much of the average each step keeps. It starts lower, so that the first weights fade quickly.
    """

    _average_model: Any

    def __init__(self, decay: float = 0.999) -> None:
        self.decay = decay
        super().__init__(use_buffers=False)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pl_module.setup(stage)  # Lightning calls this later, but a task may replace its head there, before the copy
        super().setup(trainer, pl_module, stage)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The copy is made before the strategy moves the module. Its update count stays on the host."""
        self._average_model.module.to(pl_module.device)
        self._average_model.n_averaged = self._average_model.n_averaged.cpu()

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """`AveragedModel.update_parameters` would synchronize with the device to copy the update count."""
        if trainer.global_step <= self._latest_update_step:
            return
        average, update_count = self._average_model.module, int(self._average_model.n_averaged)
        decay = min(self.decay, (1 + update_count) / (10 + update_count)) if update_count else 0.0
        get_ema_multi_avg_fn(decay)(list(average.parameters()), list(pl_module.parameters()), None)
        for average_buffer, buffer in zip(average.buffers(), pl_module.buffers(), strict=True):
            average_buffer.copy_(buffer)
        self._average_model.n_averaged += 1
        self._latest_update_step = trainer.global_step
