"""A feature pyramid, from the maps of a hierarchical backbone or the single map of a ViT."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.convolutional import GatedConvFeedForward
from tsformer_core.layers import Dropout, Linear


class FeaturePyramid(nn.Module):
    """Projects each map, adds the coarser ones to it, and appends a map of half the coarsest resolution.

    Args:
        channels: Those of each input map, from the finest to the coarsest.
        embed_dim: Those of each output map.
        upsample: Also prepend a map of twice the finest resolution.
        dropout: The dropout rate of the inputs.
    """

    def __init__(self, channels: Sequence[int], embed_dim: int, upsample: bool, dropout: float) -> None:
        super().__init__()
        self.level_count = len(channels) + 1 + upsample
        self.dropout = Dropout(dropout)
        self.projections = nn.ModuleList(
            nn.Sequential(Linear(dim, embed_dim), nn.LayerNorm(embed_dim)) for dim in channels
        )
        self.expand = Linear(embed_dim, 4 * embed_dim) if upsample else None
        self.blocks = nn.ModuleList(
            Block(embed_dim, GatedConvFeedForward(embed_dim, embed_dim)) for _ in range(self.level_count)
        )

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Map (B, Y, X, C) maps to `level_count` (B, Y, X, D) maps, both from the finest to the coarsest."""
        maps = [project(self.dropout(x)) for project, x in zip(self.projections, feature_maps, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            coarser = F.interpolate(maps[level + 1].movedim(3, 1), maps[level].shape[1:3], mode="bilinear")
            maps[level] = maps[level] + coarser.movedim(1, 3)
        half_grid = [-(-side // 2) for side in maps[-1].shape[1:3]]
        maps.append(F.interpolate(maps[-1].movedim(3, 1), half_grid, mode="bilinear").movedim(1, 3))
        if self.expand is not None:
            maps.insert(0, F.pixel_shuffle(self.expand(maps[0]).movedim(3, 1), 2).movedim(1, 3))
        return [
            block(x.flatten(1, 2), Context(grid=(x.size(1), x.size(2)))).view(x.shape)
            for block, x in zip(self.blocks, maps, strict=True)
        ]
