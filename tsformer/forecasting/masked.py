"""PatchTST's self-supervised pretraining: mask patches of the history, and reconstruct them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsformer.forecasting.data.batch import Batch, convert_batch
from tsformer.forecasting.models.parts import Scale, last_steps
from tsformer.forecasting.models.patchtst import PatchTST
from tsformer.forecasting.predictor import KIND
from tsformer_core.errors import require
from tsformer_core.kernels import copy_to_device
from tsformer_core.layers import Linear
from tsformer_core.training import Task


class MaskedPatchTask(Task):
    """Trains the encoder alone. `ForecastTask` then continues from the checkpoint, through `load_network`.

    Args:
        network: A PatchTST whose patches do not overlap, or each would reveal half of a masked neighbor.
        hidden: The fraction of the patches to mask.
    """

    kind = KIND
    metrics = ("loss",)
    network: PatchTST

    def __init__(self, network: PatchTST, hidden: float = 0.4, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        is_tiled = network.stride == network.patch and network.context % network.patch == 0
        require(is_tiled, "masked pretraining needs a stride equal to the patch, and a context of whole patches")
        self.hidden = hidden
        self.fill_in = Linear(network.embed.out_features, network.patch)
        for layer in network.get_head_modules():
            layer.requires_grad_(False)

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        errors, is_scored = self._compute_errors(convert_batch(batch))
        return (errors * is_scored).sum(), is_scored.sum()

    def validation_step(self, batch: Any, index: int) -> None:
        errors, is_scored = self._compute_errors(convert_batch(batch))
        self.log_means("val", {"loss": errors}, is_scored)

    def _compute_errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(B, L) squared errors, and the mask of values that are observed and masked."""
        history, patch = last_steps(batch.inputs.past_values, self.network.context), self.network.patch
        uniform = np.stack([np.random.default_rng(seed).random(history.size(1) // patch) for seed in batch.seeds or ()])
        is_masked = copy_to_device(torch.from_numpy(uniform < self.hidden).repeat_interleave(patch, 1), history.device)
        visible = history.masked_fill(is_masked, torch.nan)
        scale = Scale.of(visible)
        tokens = self.network.encode(scale.normalise(visible), visible.isnan())[:, :-1]
        reconstruction = self.fill_in(tokens).flatten(1) * scale.deviation + scale.mean
        is_scored = is_masked & ~history.isnan() & ~visible.isnan().all(1, keepdim=True)
        is_scored &= ~batch.future_values.isnan().all(1, keepdim=True)  # excludes the samples that pad a shard
        return ((history.nan_to_num() - reconstruction) / batch.scale).square().float(), is_scored
