"""Deformable attention (Zhu et al., 2021): each query chooses a few points to read in each feature map."""

import torch
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.layers import Linear


class DeformableAttention(nn.Module):
    """Samples around `Context.references`, in the maps that `Context.level_grids` describes.

    Args:
        embed_dim: The embedding dimension.
        num_heads: Attention heads.
        num_levels: Feature maps.
        num_points: The points that each head samples in each map.
        cross: Sample `Context.memory`, and not the tokens themselves.
    """

    def __init__(
        self, embed_dim: int, num_heads: int, num_levels: int, num_points: int = 4, cross: bool = False
    ) -> None:
        super().__init__()
        require(embed_dim % num_heads == 0, f"embed_dim={embed_dim} must be a multiple of num_heads={num_heads}")
        self.sample_shape, self.cross = (num_heads, num_levels, num_points), cross
        self.offsets = Linear(embed_dim, 2 * num_heads * num_levels * num_points)
        self.scores = Linear(embed_dim, num_heads * num_levels * num_points)
        self.value = Linear(embed_dim, embed_dim)
        self.out = Linear(embed_dim, embed_dim)
        for parameter in (self.offsets.weight, *self.scores.parameters()):
            nn.init.zeros_(parameter)
        # Each head starts on a ray of its own, with its points 1, 2, 3, ... steps from the reference.
        angles = 2 * torch.pi * torch.arange(num_heads) / num_heads
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        rays = (directions / directions.abs().amax(1, keepdim=True))[:, None] * torch.arange(1, num_points + 1)[:, None]
        self.offsets.bias = nn.Parameter(rays[:, None].expand(-1, num_levels, -1, -1).flatten().clone())

    def forward(self, x: Tensor, context: Context) -> Tensor:
        """(B, T, D) to (B, T, D). A step is one pixel around a point, and spans a box's radius in `num_points`."""
        source, references = context.memory if self.cross else x, context.references
        assert source is not None and references is not None, "deformable attention needs references and a memory"
        queries = kernels.to_compute_dtype(x if context.query_positions is None else x + context.query_positions)
        head_count, _, point_count = self.sample_shape
        references = references[:, :, None, None, None]
        if references.size(-1) == 4:
            steps = references[..., 2:] / (2 * point_count)
        else:
            pixel_sizes = tuple(1 / side for grid in context.level_grids for side in reversed(grid))
            steps = kernels.get_constant(pixel_sizes, references).view(-1, 1, 2)
        locations = references[..., :2] + self.offsets(queries).unflatten(2, (*self.sample_shape, 2)) * steps
        # Softmax is slow along a short last axis.
        weights = self.scores(queries).mT.unflatten(1, (head_count, -1)).softmax(2).permute(0, 3, 1, 2)
        values = self.value(source).unflatten(2, (head_count, -1))
        sampled = kernels.attend_deformable(
            values, context.level_grids, locations, weights.reshape(locations.shape[:-1])
        )
        return self.out(sampled.flatten(2))
