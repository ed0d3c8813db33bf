"""The inputs of a block besides the tokens."""

from dataclasses import dataclass, field

from torch import Tensor

from tsformer_core.cache import Cache
from tsformer_core.masks import Mask


def _create_empty_mask() -> Mask:
    """torch.compile traces a function here, but neither the class nor an instance."""
    return Mask()


@dataclass(frozen=True)
class Context:
    """Computed once by the model and passed down to every sublayer, which reads the fields that it needs.

    Attributes:
        mask: The mask of self-attention.
        bias: Added to the scores of self-attention, broadcastable to (B, H, T, S).
        rotation: The RoPE table, from `encodings.rotary`, or (2, B, 1, T, E) from `encodings.build_rotation`.
        memory: (B, S, D) tokens that cross-attention reads.
        memory_mask: The mask of cross-attention.
        grid: The height and width of the token grid, for two-dimensional sublayers.
        tail: Compute outputs for only this many last tokens. The others still serve as keys.
        cache: The keys and values of the tokens before these. The mask and the bias then span those too.
        memory_rotation: The RoPE table of `memory`. Cross-attention rotates queries and keys only if it is given.
        query_positions: Added to the tokens before the query projection, and the key projection of self-attention.
        key_positions: Added to `memory` before the key projection. Values never receive positions.
        level_grids: The height and width of each feature map that the keys of deformable attention concatenate.
        references: Where each query of deformable attention samples, as fractions of the image: (B, T, 2) points or
            (B, T, 4) boxes, each as its center and its size.
        neighbors: The (B, T, N) indices of the tokens that each token of vector attention attends to.
        neighbor_offsets: The (B, T, N, 3) position of each token relative to those neighbors.
    """

    mask: Mask = field(default_factory=_create_empty_mask)
    bias: Tensor | None = None
    rotation: Tensor | None = None
    memory: Tensor | None = None
    memory_mask: Mask = field(default_factory=_create_empty_mask)
    grid: tuple[int, int] | None = None
    tail: int | None = None
    cache: Cache | None = None
    memory_rotation: Tensor | None = None
    query_positions: Tensor | None = None
    key_positions: Tensor | None = None
    level_grids: tuple[tuple[int, int], ...] = ()
    references: Tensor | None = None
    neighbors: Tensor | None = None
    neighbor_offsets: Tensor | None = None

    @property
    def is_batch_independent(self) -> bool:
        """Whether no field has a batch dimension."""
        shared = ((self.mask.real, 0), (self.memory, 0), (self.bias, 3), (self.rotation, 3), (self.query_positions, 2))
        is_shared = all(tensor is None or tensor.ndim <= max_ndim for tensor, max_ndim in shared)
        return is_shared and self.references is None and self.neighbors is None


EMPTY = Context()
