"""Position schemes. Each takes (B, T, D) tokens, which are the last of `key_count`, and updates them or the context."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from tsformer_core import encodings
from tsformer_core.context import Context

PositionName = Literal["sinusoidal", "learned", "rotary", "alibi", "relative", "none"]
StackInputs = tuple[Tensor, Context]


class NoPositions(nn.Module):
    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:
        return x, context


class Sinusoidal(nn.Module):
    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:
        table = encodings.build_sinusoids(key_count, x.size(2), device=x.device)
        return x + table[_compute_position_ids(x, context, key_count)], context


class Learned(encodings.LearnedPositions):
    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:  # type: ignore[override]
        return x + nn.functional.embedding(_compute_position_ids(x, context, key_count), self.table), context


class Rotary(nn.Module):
    def __init__(self, head_dim: int, base: float, scaling: dict[str, float] | None) -> None:
        super().__init__()
        self.head_dim, self.base, self.scaling = head_dim, base, scaling

    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:
        first = key_count - x.size(1) if context.mask.real is None else 0
        rotation = encodings.rotary(key_count - first, self.head_dim, self.base, x.device, first, self.scaling)
        if context.mask.real is not None:
            rotation = rotation[:, _compute_position_ids(x, context, key_count)[:, None]]
        return x, replace(context, rotation=rotation)


class ALiBi(nn.Module):
    def __init__(self, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads

    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:
        return x, replace(context, bias=encodings.build_alibi_bias(self.num_heads, x.size(1), key_count, x.device))


class Relative(encodings.BucketBias):
    def forward(self, x: Tensor, context: Context, key_count: int) -> StackInputs:  # type: ignore[override]
        return x, replace(context, bias=super().forward(x.size(1), key_count))


def _compute_position_ids(x: Tensor, context: Context, key_count: int) -> Tensor:
    """(B, T) or (T,), not counting left padding. Biases depend only on distances, which padding does not change."""
    if context.mask.real is None:
        return torch.arange(key_count - x.size(1), key_count, device=x.device)
    return (context.mask.real.cumsum(1) - 1).clamp(min=0)[:, -x.size(1) :]
