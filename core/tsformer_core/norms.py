"""Normalization over the last dimension of (..., D) tokens."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import LayerNorm

NormName = Literal["layer", "rms", "batch"]
Norm = Callable[[int], nn.Module]


class RMSNorm(nn.RMSNorm):
    """x / rms(x), times a learned gain. Computed in the gain's precision, whatever the input's."""

    def __init__(self, width: int, eps: float = 1e-6) -> None:
        super().__init__(width, eps)

    def forward(self, x: Tensor) -> Tensor:
        gain = self.weight
        return torch.rms_norm(x if x.dtype == gain.dtype else x.to(gain.dtype), gain.shape, gain, self.eps)


class BatchNorm(nn.BatchNorm1d):
    """Normalizes each feature over all tokens of the batch."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).view(x.shape)


NORMS: dict[NormName, Norm] = {"layer": LayerNorm, "rms": RMSNorm, "batch": BatchNorm}
