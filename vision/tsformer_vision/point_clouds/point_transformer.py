"""Point Transformer (Zhao et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.kernels import disable_autocast, find_neighbors, gather_tokens, sample_farthest_points
from tsformer_core.layers import Linear
from tsformer_core.network import Network
from tsformer_core.stacks import Stack
from tsformer_core.vector_attention import VectorAttention
from tsformer_vision.point_clouds.geometry import CLOUD_FEATURE_DIM, POINT_FEATURE_DIM, describe_cloud, describe_points


class PointTransformer(Network):
    """Stages of vector attention on ever fewer points, and then a pooled head, or a decoder back to every point.

    Args:
        num_classes: The number of classes.
        embed_dims: The embedding dimension of each stage.
        depth: The blocks in each stage.
        num_neighbors: The points that each point attends to, and that downsampling pools.
        stride: Each stage keeps one in this many points of the stage before it.
        segmentation: Classify each point, and not the cloud.
    """

    def __init__(
        self,
        num_classes: int = 40,
        embed_dims: Sequence[int] = (32, 64, 128),
        depth: int = 1,
        num_neighbors: int = 12,
        stride: int = 4,
        segmentation: bool = False,
    ) -> None:
        super().__init__()
        require(embed_dims and min(num_neighbors, stride) >= 1, "embed_dims, num_neighbors and stride must be positive")
        self.neighbor_count, self.stride, self.segmentation = num_neighbors, stride, segmentation
        self.embed = FeedForward(POINT_FEATURE_DIM + CLOUD_FEATURE_DIM, embed_dims[0])
        self.embed.down = Linear(embed_dims[0], embed_dims[0])
        self.encoder: Any = nn.ModuleList(
            _Stage(_TransitionDown(embed_dims[level - 1], dim) if level else None, dim, depth)
            for level, dim in enumerate(embed_dims)
        )
        self.summary = nn.Sequential(Linear(2 * embed_dims[-1] + CLOUD_FEATURE_DIM, embed_dims[-1]), nn.GELU())
        self.decoder: Any = nn.ModuleList(
            _Stage(_TransitionUp(embed_dims[level + 1], embed_dims[level]), embed_dims[level], depth)
            for level in reversed(range(len(embed_dims) - 1 if segmentation else 0))
        )
        self.head = Linear(embed_dims[0 if segmentation else -1], num_classes)

    def forward(self, points: Tensor) -> Tensor:
        """Map (B, N, 3) points to (B, K) logits, or (B, N, K). Their scale counts, and should be about 1."""
        with disable_autocast(points.device):
            points, cloud_features = describe_cloud(points)
            context = self._find_neighborhoods(points, points)
            point_features = describe_points(points, context.neighbor_offsets)  # type: ignore[arg-type]
        x = self.embed(torch.cat([point_features, cloud_features[:, None].expand(-1, points.size(1), -1)], 2))
        levels: list[tuple[Tensor, Tensor, Context]] = []
        for stage in self.encoder:
            if levels:
                centers = gather_tokens(points, sample_farthest_points(points, max(points.size(1) // self.stride, 1)))
                x = stage.transition(x, self._find_neighborhoods(centers, points))
                points, context = centers, self._find_neighborhoods(centers, centers)
            x = stage.stack(x, context)
            levels.append((x, points, context))
        summary = self.summary(torch.cat([x.mean(1), x.amax(1), cloud_features], 1))
        if not self.segmentation:
            return self.head(summary)
        x = x + summary[:, None]
        for stage, (skip, finer_points, context) in zip(self.decoder, reversed(levels[:-1]), strict=True):
            x = stage.stack(stage.transition(x, points, skip, finer_points), context)
            points = finer_points
        return self.head(x)

    def reset_head(self, num_classes: int) -> None:
        self.head = Linear(self.head.in_features, num_classes, device=self.head.weight.device)
        self.update_config(num_classes=num_classes)

    def _find_neighborhoods(self, centers: Tensor, points: Tensor) -> Context:
        """The offsets are in units of the usual distance between as many points on a unit sphere."""
        neighbors = find_neighbors(centers, points, self.neighbor_count)
        offsets = (centers[:, :, None] - gather_tokens(points, neighbors)) * (points.size(1) ** 0.5 / 3)
        return Context(neighbors=neighbors, neighbor_offsets=offsets)


class _Stage(nn.Module):
    def __init__(self, transition: nn.Module | None, dim: int, depth: int) -> None:
        super().__init__()
        self.transition = transition
        blocks = (Block(dim, VectorAttention(dim), FeedForward(dim, 2 * dim)) for _ in range(depth))
        self.stack = Stack(blocks, nn.LayerNorm(dim))


class _TransitionDown(nn.Module):
    """Each kept point takes the maximum over its neighbors of a linear map of their features and offsets."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.project, self.position = Linear(input_dim, output_dim), Linear(3, output_dim, bias=False)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        assert context.neighbors is not None
        return (gather_tokens(self.project(x), context.neighbors) + self.position(context.neighbor_offsets)).amax(2)


class _TransitionUp(nn.Module):
    """Interpolates the features of the three nearest coarse points, and adds the skip connection."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.project, self.skip = Linear(input_dim, output_dim), Linear(output_dim, output_dim)

    def forward(self, x: Tensor, points: Tensor, skip: Tensor, finer_points: Tensor) -> Tensor:
        neighbors = find_neighbors(finer_points, points, 3)
        weights = 1 / ((finer_points[:, :, None] - gather_tokens(points, neighbors)).norm(dim=3, keepdim=True) + 1e-4)
        return self.skip(skip) + (gather_tokens(self.project(x), neighbors) * weights).sum(2) / weights.sum(2)
