"""A backbone for two aligned images, such as color and thermal."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tsformer.multimodal.backbones import compute_feature_maps, remove_head
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import build_sinusoids
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.network import Part
from tsformer_core.stages import align_stages
from tsformer_vision.backbones.backbone import Backbone, Classifier, FeatureInfo, select_feature_maps


class CrossModalFusion(nn.Module):
    """Each modality attends to the other, and a learned gate mixes the two at each position."""

    def __init__(self, channel_counts: Sequence[int], width: int, heads: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Sequential(Linear(count, width), nn.LayerNorm(width)) for count in channel_counts
        )
        self.blocks = nn.ModuleList(
            Block(width, Attention(width, heads, cross=True), FeedForward(width, 2 * width)) for _ in range(2)
        )
        self.gate = Linear(width, 1, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, feature_maps: Sequence[Tensor], is_present: Tensor) -> Tensor:
        """Two (B, Y, X, C) maps, of which (2, B) `is_present` marks those that count, to one (B, Y, X, D) map."""
        grid = feature_maps[0].shape[1:3]
        tokens = [project(x.flatten(1, 2)).float() for project, x in zip(self.projections, feature_maps, strict=True)]
        rows, columns = (build_sinusoids(size, tokens[0].size(2) // 2, 100.0, is_present.device) for size in grid)
        positions = torch.cat([rows.repeat_interleave(grid[1], 0), columns.repeat(grid[0], 1)], 1)
        streams = []
        for block, x, memory, has_memory in zip(self.blocks, tokens, tokens[::-1], is_present.flip(0), strict=True):
            mask = Mask(real=has_memory[:, None].expand(-1, len(positions)))
            streams.append(
                block(x, Context(memory=memory, memory_mask=mask, query_positions=positions, key_positions=positions))
            )
        stacked = torch.stack(streams)
        weights = self.gate(stacked).float().masked_fill(~is_present[..., None, None], -1e4).softmax(0)
        return self.norm((weights * stacked).sum(0)).unflatten(1, grid)


class FusedBackbone(Classifier):
    """Two backbones whose feature maps are fused by cross-attention. It classifies, and is a backbone for detection.

    It takes (B, 6, Y, X) images: the channels of the first modality, and then those of the second, both normalized as
    for `first`. A modality is missing from a sample if its image is uniform, and the second also
    if there are only three channels.

    Args:
        first: The backbone of the first modality.
        second: That of the second. Its feature maps must have the same strides.
        classes: The number of classes.
        feature_indices: The feature maps to fuse, in the order of depth. The head reads the last.
        width: The embedding dimension of the fused maps.
        heads: Attention heads.
        modality_dropout: The probability that training drops one modality of a sample.
    """

    def __init__(
        self,
        first: Backbone,
        second: Backbone,
        classes: int = 2,
        feature_indices: Sequence[int] = (-1,),
        width: int = 256,
        heads: int = 4,
        modality_dropout: float = 0.1,
    ) -> None:
        super().__init__(first.preprocessing.size[0])
        levels = [(first.feature_info[index], second.feature_info[index]) for index in feature_indices]
        require(levels and all(a.stride == b.stride for a, b in levels), "the fused feature maps need equal strides")
        require(first is not second and width % 2 == 0, "FusedBackbone needs two separate backbones, and an even width")
        self.first, self.second, self.preprocessing = remove_head(first), remove_head(second), first.preprocessing
        self.feature_indices, self.modality_dropout = list(feature_indices), modality_dropout
        self.fusions = nn.ModuleList(CrossModalFusion((a.channels, b.channels), width, heads) for a, b in levels)
        self.head = Linear(width, classes)

    @property
    def feature_info(self) -> list[FeatureInfo]:
        return [
            FeatureInfo(self.init_args["width"], self.first.feature_info[index].stride)
            for index in self.feature_indices
        ]

    def forward_features(self, images: Tensor) -> Tensor:
        """(B, Y, X, D)."""
        return self.forward_intermediates(images)[0]

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        require(images.size(1) in (3, 6), f"FusedBackbone needs images of 3 or 6 channels, not {images.size(1)}")
        pair = images.split(3, 1) if images.size(1) == 6 else (images, torch.zeros_like(images))
        is_present = torch.stack([(x != x[..., :1, :1]).flatten(1).any(1) for x in pair])
        if self.training and self.modality_dropout:
            draws = torch.rand(len(images), device=images.device)
            is_dropped = torch.stack([draws, 1 - draws]) < self.modality_dropout / 2
            is_present = is_present & ~(is_dropped & is_present.all(0))
        levels = (
            compute_feature_maps(*x, self.feature_indices) for x in zip((self.first, self.second), pair, strict=True)
        )
        fused = [fusion(maps, is_present) for fusion, *maps in zip(self.fusions, *levels, strict=True)]
        return fused[-1], select_feature_maps(fused, indices)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = features.mean((1, 2))
        return pooled if pre_logits else self.head(pooled)

    def get_head_modules(self) -> list[Part]:
        """The fusion is new, so it trains under every tuning."""
        return [self.fusions, self.head]

    def get_stages(self) -> list[list[Part]]:
        return align_stages(self.first.get_stages(), self.second.get_stages())
