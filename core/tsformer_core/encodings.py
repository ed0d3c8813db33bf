"""Positional encodings: absolute embeddings, relative biases and rotary embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.masks import compute_distances


def build_sinusoids(tokens: int, width: int, base: float = 10_000.0, device: torch.device | None = None) -> Tensor:
    """(T, D): sines in the even columns and cosines in the odd ones (Vaswani et al., 2017)."""
    angles = _compute_angles(0, tokens, width, base, device)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class LearnedPositions(nn.Module):
    """A learned table for a 1-D or 2-D grid of tokens, interpolated for a grid of another shape."""

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(*shape, width))

    def interpolate(self, shape: tuple[int, ...]) -> Tensor:
        """The table as (*shape, D)."""
        if shape == self.table.shape[:-1]:
            return self.table
        planes = self.table.movedim(-1, 0)[None].float()
        if len(shape) == 1:
            planes = F.interpolate(planes, shape, mode="linear")
        else:
            planes = F.interpolate(planes, shape, mode="bicubic", antialias=True)
        return planes[0].movedim(0, -1).to(self.table.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """(B, T, D) or (B, Y, X, D) tokens, with their positions added."""
        return x + self.interpolate(tuple(x.shape[1:-1]))


class RelativeBias(nn.Module):
    """A learned bias for each head and each offset between two tokens of a 1-D or 2-D grid (Liu et al., 2021).

    Offsets beyond those that `shape` holds share the bias of the largest one.
    """

    def __init__(self, shape: tuple[int, ...], heads: int) -> None:
        super().__init__()
        self.shape = shape
        self.table = nn.Parameter(0.02 * torch.randn(*(2 * size - 1 for size in shape), heads))

    def forward(self, shape: tuple[int, ...]) -> Tensor:
        """(H, T, T), for the tokens of `shape` in row order."""
        axes = torch.meshgrid(*(torch.arange(size, device=self.table.device) for size in shape), indexing="ij")
        index = torch.zeros((), dtype=torch.long, device=self.table.device)
        for axis, size in zip(axes, self.shape, strict=True):
            offset = axis.flatten()[:, None] - axis.flatten()
            index = index * (2 * size - 1) + offset.clamp(1 - size, size - 1) + size - 1
        return F.embedding(index, self.table.flatten(0, -2)).permute(2, 0, 1).contiguous()


class BucketBias(nn.Module):
    """T5's bias: learned for each head and each distance, with far distances sharing logarithmically wider buckets."""

    def __init__(self, heads: int, causal: bool, buckets: int = 32, max_distance: int = 128) -> None:
        super().__init__()
        self.causal, self.max_distance = causal, max_distance
        self.table = nn.Parameter(0.02 * torch.randn(buckets, heads))

    def forward(self, queries: int, keys: int) -> Tensor:
        """(H, T, S)."""
        distance = compute_distances(queries, keys, self.table.device)
        buckets = len(self.table) if self.causal else len(self.table) // 2
        offset, magnitude = (0, distance.clamp(min=0)) if self.causal else ((distance < 0) * buckets, distance.abs())
        exact = buckets // 2
        log_bucket = (
            exact
            + ((magnitude.clamp(min=1) / exact).log() / math.log(self.max_distance / exact) * (buckets - exact)).long()
        )
        bucket = offset + torch.where(magnitude < exact, magnitude, log_bucket.clamp(max=buckets - 1))
        return F.embedding(bucket, self.table).permute(2, 0, 1).contiguous()


def build_alibi_bias(heads: int, queries: int, keys: int, device: torch.device | None = None) -> Tensor:
    """(H, T, S): a penalty that grows with distance, at a fixed slope for each head (Press et al., 2022)."""
    power = 2 ** int(math.log2(heads))
    ranks = [*range(1, power + 1), *(rank + 0.5 for rank in range(heads - power))]
    slopes = 2 ** (-8 / power * torch.tensor(ranks, dtype=torch.float32, device=device))
    return -slopes[:, None, None] * compute_distances(queries, keys, device).abs()


def rotary(
    tokens: int,
    head_width: int,
    base: float = 10_000.0,
    device: torch.device | None = None,
    first: int = 0,
    scaling: dict[str, float] | None = None,
) -> Tensor:
    """(2, T, E): the factors of RoPE (Su et al., 2021) from position `first` on, for `Context.rotation`.

    `scaling` divides the frequencies by its `factor`. With Llama 3's `low_freq_factor`, `high_freq_factor` and
    `original_max_position_embeddings`, it does so only for long wavelengths.
    """
    return build_rotation(_compute_angles(first, tokens, head_width, base, device, scaling))


def build_rotation(angles: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """(2, ..., T, E): the table for `rotate`, from the (..., T, E / 2) angle of each pair of features."""
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.cat([cos, cos, -sin, sin], -1).unflatten(-1, (2, -1)).movedim(-2, 0)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Rotate (B, H, T, E) by the last T positions of `rotation`. Feature i is paired with feature i + E / 2."""
    cos, sin = rotation[..., -x.size(2) :, :].unbind()
    return torch.addcmul(x * cos, x.roll(x.size(3) // 2, 3), sin).to(x.dtype)


def _compute_angles(
    first: int,
    tokens: int,
    width: int,
    base: float,
    device: torch.device | None,
    scaling: dict[str, float] | None = None,
) -> Tensor:
    frequencies = 1 / base ** (torch.arange(0, width, 2, device=device) / width)
    if scaling and "low_freq_factor" in scaling:
        turn_counts = frequencies * scaling["original_max_position_embeddings"] / (2 * math.pi)
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        frequencies = (frequencies / scaling["factor"]).lerp(
            frequencies, ((turn_counts - low) / (high - low)).clamp(0, 1)
        )
    elif scaling:
        frequencies = frequencies / scaling["factor"]
    return torch.arange(first, first + tokens, device=device)[:, None] * frequencies
