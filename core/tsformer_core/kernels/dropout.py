"""Dropout, of elements and of whole samples."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MIN_ELEMENT_COUNT = 4096  # below this, seeding a generator costs more than it saves
RANDOM_LEVELS = 2**8


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element independently with probability `rate`, and scale the others to keep the mean.

    On a CPU, torch's own mask takes a large fraction of a small model's step. This one uses a random byte per element.
    """
    if rate == 0:
        return x
    if not x.is_cpu or x.numel() < MIN_ELEMENT_COUNT or not 1e-3 <= rate <= 1 - 1e-3:
        return F.dropout(x, rate)
    draw_mask = torch.ops.tsformer.dropout_mask if torch.compiler.is_compiling() else _draw_mask
    return x * draw_mask(torch.randint(2**62, ()), x.numel(), rate, x.dtype).view(x.shape)


def _draw_mask(seed: Tensor, size: int, rate: float, dtype: torch.dtype) -> Tensor:
    """A random byte per element drops the rate rounded down to 1/256, and a Poisson process drops the remainder."""
    rng, threshold = np.random.Generator(np.random.SFC64(int(seed))), int(rate * RANDOM_LEVELS)
    is_kept = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size] >= threshold
    intensity = math.log((1 - threshold / RANDOM_LEVELS) / (1 - rate))
    is_kept[rng.integers(size, size=rng.poisson(intensity * size))] = False
    return torch.from_numpy(is_kept.view(np.uint8)).to(dtype).mul_(1 / (1 - rate))


# As an operator it stays opaque to the compiler, whose own random numbers are slow on a CPU.
torch.library.define("tsformer::dropout_mask", "(Tensor seed, SymInt size, float rate, ScalarType dtype) -> Tensor")
torch.library.impl("tsformer::dropout_mask", "cpu", _draw_mask)
torch.library.register_fake("tsformer::dropout_mask", lambda seed, size, rate, dtype: seed.new_empty(size, dtype=dtype))


def add_with_drop_path(
    base: Tensor, branch: Callable[[Tensor], Tensor], x: Tensor, rate: float, separable: bool
) -> Tensor:
    """`base + branch(x)`, where each sample drops its branch with probability `rate`, and the others' is scaled up.

    If the branch is `separable`, treating each sample alone, a CPU does not compute what would be dropped.
    """
    if rate == 0:
        return base + branch(x)
    keep, scale = torch.rand(len(x), device=x.device) >= rate, 1 / (1 - rate)
    # With no sample kept the branch still runs, since DDP waits for a gradient of every parameter.
    if not (separable and x.is_cpu) or torch.compiler.is_compiling() or not keep.any():
        update = branch(x)
        return base + update * (keep * scale).to(update.dtype).view(-1, *[1] * (x.ndim - 1))
    if keep.all():
        return base.add(branch(x), alpha=scale)
    kept = keep.nonzero()[:, 0]
    return base.index_add(0, kept, branch(x.index_select(0, kept)).to(base.dtype), alpha=scale)
