"""Restormer (Zamir et al., 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.convolutional import ChannelAttention, GatedConvFeedForward
from tsformer_core.errors import require
from tsformer_core.network import Network
from tsformer_core.stacks import Stack


class Restormer(Network):
    """A U-shaped stack that predicts a correction to an image. The defaults are the paper's 26 million parameters.

    Args:
        embed_dim: The channels at full resolution. Each level halves the resolution and doubles them.
        depths: The blocks at each level, in the encoder and again in the decoder. The last level is the bottleneck.
        num_heads: The attention heads at each level.
        refinement_depth: Further blocks at full resolution, after the decoder.
        mlp_ratio: The intermediate size of the feed-forward, as a multiple of the level's channels.
    """

    def __init__(
        self,
        embed_dim: int = 48,
        depths: Sequence[int] = (4, 6, 6, 8),
        num_heads: Sequence[int] = (1, 2, 4, 8),
        refinement_depth: int = 4,
        mlp_ratio: float = 2.66,
    ) -> None:
        super().__init__()
        require(len(depths) == len(num_heads) >= 2, "depths and num_heads must list the same two or more levels")
        require(embed_dim % 2 == 0, f"embed_dim={embed_dim} must be even")
        dims = [embed_dim * 2**level for level in range(len(depths))]

        def build_stack(dim: int, level: int, extra_depth: int = 0) -> Stack:
            return Stack(
                Block(dim, ChannelAttention(dim, num_heads[level]), GatedConvFeedForward(dim, int(mlp_ratio * dim)))
                for _ in range(depths[level] + extra_depth)
            )

        self.embed = _build_convolution(3, embed_dim)
        self.encoder = nn.ModuleList(
            _Level(_build_downsampling(dim // 2) if level else nn.Identity(), build_stack(dim, level))
            for level, dim in enumerate(dims)
        )
        self.decoder = nn.ModuleList()
        for level, dim in reversed(list(enumerate(dims[:-1]))):
            # At full resolution, the channels of the skip connection are kept.
            stack = build_stack(dim, level) if level else build_stack(2 * dim, 0, refinement_depth)
            self.decoder.append(_Level(_Upsampling(dim, reduces=level > 0), stack))
        self.head = _build_convolution(2 * embed_dim, 3)
        nn.init.zeros_(self.head.weight)  # training starts from the identity

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, Y, X) images of any size, on a scale of 0 to 1, to restored images of the same shape."""
        (height, width), multiple = images.shape[2:], 2 ** len(self.decoder)
        # Centered values lose less to half precision.
        padded = F.pad(4 * images - 2, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        x, skips = self.embed(padded.contiguous(memory_format=torch.channels_last)), []
        for level in self.encoder:
            skips.append(x := level(x))
        for level, skip in zip(self.decoder, reversed(skips[:-1]), strict=True):
            x = level(x, skip)
        return images + self.head(x)[..., :height, :width] / 4


class _Level(nn.Module):
    """Changes the resolution of a (B, D, Y, X) feature map, and runs a stack on its pixels."""

    def __init__(self, resample: nn.Module, stack: Stack) -> None:
        super().__init__()
        self.resample, self.stack = resample, stack

    def forward(self, *feature_maps: Tensor) -> Tensor:
        x = self.resample(*feature_maps).permute(0, 2, 3, 1)
        grid = x.size(1), x.size(2)
        return self.stack(x.flatten(1, 2).contiguous(), Context(grid=grid)).unflatten(1, grid).permute(0, 3, 1, 2)


class _Upsampling(nn.Module):
    """Doubles the resolution, and joins the skip connection, which has `dim` channels."""

    def __init__(self, dim: int, reduces: bool) -> None:
        super().__init__()
        self.expand = _build_convolution(2 * dim, 4 * dim)
        self.reduce = nn.Conv2d(2 * dim, dim, 1, bias=False) if reduces else nn.Identity()

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.reduce(torch.cat([F.pixel_shuffle(self.expand(x), 2), skip], 1))


def _build_downsampling(dim: int) -> nn.Module:
    return nn.Sequential(_build_convolution(dim, dim // 2), nn.PixelUnshuffle(2))


def _build_convolution(input_dim: int, output_dim: int) -> nn.Conv2d:
    return nn.Conv2d(input_dim, output_dim, 3, padding=1, bias=False)
