"""Point Transformer's attention (Zhao et al., 2021), over the nearest neighbors of each point."""

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear


class VectorAttention(nn.Module):
    """Weighs each channel of each of `Context.neighbors` by an MLP of query - key + relative position encoding.

    The encoding is an MLP of `Context.neighbor_offsets`, and is also added to the values.

    Args:
        embed_dim: The embedding dimension.
        group_size: The channels that share one weight.
    """

    def __init__(self, embed_dim: int, group_size: int = 4) -> None:
        super().__init__()
        require(embed_dim % group_size == 0, f"embed_dim={embed_dim} must be a multiple of group_size={group_size}")
        group_count = embed_dim // group_size
        self.query, self.key, self.value, self.out = (Linear(embed_dim, embed_dim) for _ in range(4))
        self.position = FeedForward(3, 16, F.relu)
        self.position.down = Linear(16, embed_dim)
        self.relation = Linear(embed_dim, group_count, bias=False)
        self.weighting = Linear(group_count, group_count, bias=False)  # softmax would cancel a bias

    def forward(self, x: Tensor, context: Context) -> Tensor:
        """(B, T, D) to (B, T, D)."""
        neighbors, offsets, x = context.neighbors, context.neighbor_offsets, kernels.to_compute_dtype(x)
        assert neighbors is not None and offsets is not None, "vector attention needs neighbors and their offsets"
        encodings = self.position(offsets)
        # `relation` is linear, so it shrinks queries and keys once for each point, and not for each pair.
        keys = kernels.gather_tokens(self.relation(self.key(x)), neighbors)
        relations = self.relation(self.query(x))[:, :, None] - keys + self.relation(encodings)
        weights = self.weighting(relations.relu()).softmax(2)
        values = kernels.gather_tokens(self.value(x), neighbors) + encodings
        return self.out((values.unflatten(3, (-1, weights.size(3))) * weights[:, :, :, None]).sum(2).flatten(2))
