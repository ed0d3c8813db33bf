"""The Vision Transformer (Dosovitskiy et al., 2021), which is also DeiT and DINOv2."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tsformer_core.attention import Attention, record_attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import LearnedPositions
from tsformer_core.feedforward import FEED_FORWARDS, FeedForwardName
from tsformer_core.layers import Linear, initialize_linear_layers
from tsformer_core.stacks import Stack, compute_drop_path_rates
from tsformer_vision.backbones.backbone import Classifier, FeatureInfo, PatchEmbedding, select_feature_maps


class ViT(Classifier):
    """Patches and a class token go through a stack of blocks. The defaults are ViT-S/16.

    Args:
        classes: The number of classes.
        image_size: The side that positions are learned at. They are interpolated for any other size.
        patch: The side of a patch.
        width: The embedding dimension.
        depth: The number of blocks.
        heads: Attention heads.
        hidden: The intermediate size of the feed-forward. By default, four times `width`.
        feed_forward: The kind of feed-forward.
        class_tokens: Tokens that the head reads: 2 for a distilled DeiT. With 0, it reads the mean of the patches.
        registers: Further tokens, which nothing reads.
        layer_scale: The initial value of LayerScale. None disables it.
        drop_path: The rate of stochastic depth in the last block.
        eps: The epsilon of the norms.
        patch_drop: The fraction of each image's patches that training drops.
    """

    def __init__(
        self,
        classes: int = 1000,
        image_size: int = 224,
        patch: int = 16,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        hidden: int | None = None,
        feed_forward: FeedForwardName = "gelu",
        class_tokens: int = 1,
        registers: int = 0,
        layer_scale: float | None = None,
        drop_path: float = 0.0,
        eps: float = 1e-6,
        patch_drop: float = 0.0,
    ) -> None:
        super().__init__(image_size)
        norm = partial(nn.LayerNorm, eps=eps)
        self.class_tokens, self.patch_drop = class_tokens, patch_drop
        self.embed = PatchEmbedding(3, patch, width)
        self.positions = LearnedPositions((-(-image_size // patch),) * 2, width)
        self.extra_tokens = nn.Parameter(0.02 * torch.randn(registers + class_tokens, width))
        blocks = (
            Block(
                width,
                Attention(width, heads),
                FEED_FORWARDS[feed_forward](width, hidden or 4 * width),
                norm=norm,
                drop_path=rate,
                layer_scale=layer_scale,
            )
            for rate in compute_drop_path_rates(drop_path, depth)
        )
        self.stack = Stack(blocks, norm(width))
        self.head = Linear(max(class_tokens, 1) * width, classes)
        initialize_linear_layers(self)

    @property
    def feature_info(self) -> list[FeatureInfo]:
        return [FeatureInfo(block.width, self.embed.patch) for block in self.stack.blocks]  # type: ignore[arg-type]

    def forward_features(self, images: Tensor) -> Tensor:
        """(B, T, D): the patches in row order, then the registers, then the class tokens."""
        return self.stack(self._append_extra_tokens(self.positions(self.embed(images)).flatten(1, 2)))

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        grid = self.positions(self.embed(images))
        outputs = self.stack.forward_intermediates(self._append_extra_tokens(grid.flatten(1, 2)))
        feature_maps = [x[:, : grid.size(1) * grid.size(2)].unflatten(1, grid.shape[1:3]) for x in outputs]
        return self.stack.norm(outputs[-1]), select_feature_maps(feature_maps, indices)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        if self.class_tokens:
            pooled = features[:, -self.class_tokens :].flatten(1)
        else:
            pooled = features[:, : features.size(1) - len(self.extra_tokens)].mean(1)
        return pooled if pre_logits else self.head(pooled)

    def features(self, images: Tensor) -> Tensor:
        patches = self.positions(self.embed(images)).flatten(1, 2)
        if self.training and self.patch_drop:
            count = max(round(patches.size(1) * (1 - self.patch_drop)), 1)
            kept = torch.rand(patches.shape[:2], device=patches.device).topk(count).indices
            patches = patches.take_along_dim(kept[..., None], 1)
        features = self.stack(self._append_extra_tokens(patches), Context(tail=self.class_tokens or None))
        return self.forward_head(features, pre_logits=True)

    def compute_attention_map(self, images: Tensor) -> Tensor:
        height, width = (-(-size // self.embed.patch) for size in images.shape[2:])
        with record_attention(self.stack.blocks[-1]) as weights:
            self.features(images)
        return (
            weights[0].mean((1, 2))[:, : -len(self.extra_tokens) or None][:, -height * width :].view(-1, height, width)
        )

    def _append_extra_tokens(self, patches: Tensor) -> Tensor:
        """The class tokens come last, so that the last block can compute them alone."""
        return torch.cat([patches, self.extra_tokens.expand(patches.size(0), -1, -1)], 1)
