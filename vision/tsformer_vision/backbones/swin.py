"""The Swin Transformer (Liu et al., 2021)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.attention import record_attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear, initialize_linear_layers
from tsformer_core.stacks import Stack, compute_drop_path_rates
from tsformer_vision.backbones.backbone import Classifier, FeatureInfo, PatchEmbedding, select_feature_maps
from tsformer_vision.backbones.windows import WindowAttention, build_partition


class Swin(Classifier):
    """Stages of windowed blocks, each at half the resolution and twice the width. The defaults are Swin-T.

    Args:
        classes: The number of classes.
        image_size: The side that images are given unless the data says otherwise. Any size works.
        patch: The side of a patch.
        width: The width of the first stage.
        depths: Blocks in each stage.
        heads: Attention heads in each stage.
        window: The side of a window.
        drop_path: The rate of stochastic depth in the last block.
    """

    def __init__(
        self,
        classes: int = 1000,
        image_size: int = 224,
        patch: int = 4,
        width: int = 96,
        depths: Sequence[int] = (2, 2, 6, 2),
        heads: Sequence[int] = (3, 6, 12, 24),
        window: int = 7,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__(image_size)
        require(len(depths) == len(heads), "Swin needs one number of heads for each of its depths")
        self.window, self.ends_shifted = window, depths[-1] % 2 == 0
        self.embed = nn.Sequential(PatchEmbedding(3, patch, width), nn.LayerNorm(width))
        rates = iter(compute_drop_path_rates(drop_path, sum(depths)))
        self.stages = nn.ModuleList()
        for stage, (depth, head_count) in enumerate(zip(depths, heads, strict=True)):
            embed_dim = width * 2**stage
            blocks = (
                Block(
                    embed_dim,
                    WindowAttention(embed_dim, head_count, window, index % 2 == 1),
                    FeedForward(embed_dim, 4 * embed_dim),
                    drop_path=next(rates),
                )
                for index in range(depth)
            )
            self.stages.append(Stage(PatchMerging(embed_dim // 2) if stage else nn.Identity(), Stack(blocks)))
        self.norm = nn.LayerNorm(embed_dim)
        self.head = Linear(embed_dim, classes)
        initialize_linear_layers(self)

    @property
    def feature_info(self) -> list[FeatureInfo]:
        width, patch = self.init_args["width"], self.init_args["patch"]
        return [FeatureInfo(width * 2**index, patch * 2**index) for index in range(len(self.stages))]

    def forward_features(self, images: Tensor) -> Tensor:
        """(B, Y, X, D)."""
        x = self.embed(images)
        for stage in self.stages:
            x = stage(x)
        return self.norm(x)

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        outputs = [self.embed(images)]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return self.norm(outputs[-1]), select_feature_maps(outputs[1:], indices)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = features.mean((1, 2))
        return pooled if pre_logits else self.head(pooled)

    def compute_attention_map(self, images: Tensor) -> Tensor:
        with record_attention(self.stages[-1]) as weights:
            batch, height, width, _ = self.forward_features(images).shape
        windows = build_partition((height, width), self.window, self.ends_shifted, images.device)
        received = weights[-1].mean((1, 2))[:, -weights[-1].size(2) :].reshape(batch, -1)
        return received[:, windows.inverse[: height * width]].view(batch, height, width)


class Stage(nn.Module):
    def __init__(self, merge: nn.Module, stack: Stack) -> None:
        super().__init__()
        self.merge, self.stack = merge, stack

    def forward(self, x: Tensor) -> Tensor:
        """(B, Y, X, D) tokens, in and out."""
        x = self.merge(x)
        return self.stack(x.flatten(1, 2), Context(grid=(x.size(1), x.size(2)))).view(x.shape)


class PatchMerging(nn.Module):
    """Four neighbors become one token of twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduce = Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.size(1) % 2 or x.size(2) % 2:
            x = F.pad(x, (0, 0, 0, x.size(2) % 2, 0, x.size(1) % 2))
        neighbors = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5)
        return self.reduce(self.norm(neighbors.flatten(3)))
