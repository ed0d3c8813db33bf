"""Swin's sublayer: the core's attention, inside shifted windows."""

import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.attention import Attention
from tsformer_core.context import Context
from tsformer_core.encodings import RelativeBias


class Partition(NamedTuple):
    """How a grid of tokens is partitioned into N windows of T.

    Attributes:
        shape: The height and width of a window.
        order: (N * T,), the tokens window by window. Indices past the grid stand for padding.
        inverse: The inverse of that permutation.
        shift_mask: (N, 1, T, T), minus infinity between tokens that only the shift brought together. None if unshifted.
    """

    shape: tuple[int, int]
    order: Tensor
    inverse: Tensor
    shift_mask: Tensor | None


class WindowAttention(nn.Module):
    """Attention with a relative bias, within windows of the grid that `Context.grid` describes."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool) -> None:
        super().__init__()
        self.window, self.shifted = window, shifted
        self.attention = Attention(width, heads)
        self.bias = RelativeBias((window, window), heads)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        assert context.grid is not None
        batch, tokens, width = x.shape
        shape, order, inverse, shift_mask = _get_constant_partition(*context.grid, self.window, self.shifted, x.device)
        bias = self.bias(shape) if shift_mask is None else self.bias(shape) + shift_mask
        x = kernels.to_compute_dtype(x)
        x = F.pad(x, (0, 0, 0, len(order) - tokens)) if len(order) > tokens else x
        windows = kernels.reorder(x, order, inverse).view(-1, math.prod(shape), width)
        mixed = self.attention(windows, Context(bias=bias)).view(batch, -1, width)
        return kernels.reorder(mixed, inverse, order)[:, :tokens]


@kernels.mark_constant
def _get_constant_partition(height: int, width: int, window: int, shifted: bool, device: torch.device) -> tuple:
    return tuple(build_partition((height, width), window, shifted, device))


@cache  # never evicted: a CUDA graph may hold the addresses
@torch.inference_mode(False)  # a cached table may serve training later
def build_partition(grid: tuple[int, int], window: int, shifted: bool, device: torch.device) -> Partition:
    """Shifts, pads and partitions the tokens' indices once, so that the tokens themselves move in one gather."""
    shape = min(window, grid[0]), min(window, grid[1])
    shifts = [window // 2 if shifted and side > window else 0 for side in grid]
    index = torch.arange(math.prod(grid)).view(grid).roll([-shift for shift in shifts], (0, 1))
    index = F.pad(index, (0, -grid[1] % shape[1], 0, -grid[0] % shape[0]), value=-1)
    index[index < 0] = torch.arange(math.prod(grid), index.numel())

    def split_windows(plane: Tensor) -> Tensor:
        return (
            plane.unflatten(1, (-1, shape[1]))
            .unflatten(0, (-1, shape[0]))
            .transpose(1, 2)
            .reshape(-1, math.prod(shape))
        )

    order, shift_mask = split_windows(index).flatten().to(device), None
    if any(shifts):
        is_wrapped_row, is_wrapped_column = (
            torch.arange(side) >= side - shift for side, shift in zip(index.shape, shifts, strict=True)
        )
        region = split_windows(2 * is_wrapped_row[:, None] + is_wrapped_column)
        shift_mask = torch.where(region[:, None, :, None] == region[:, None, None, :], 0.0, -math.inf).to(device)
    return Partition(shape, order, order.argsort(), shift_mask)
