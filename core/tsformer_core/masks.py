"""Attention masks."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mask:
    """A description of a mask, so that a kernel can exploit its structure without building it.

    With fewer queries than keys, the queries are the last positions.

    Attributes:
        causal: Mask later keys.
        window: A sliding window: mask keys that are this many blocks away, or more.
        real: (B, S), false for keys that are padding.
        block: The positions in a block. Blocks count from the first position, so pad on the right if it is over 1.
        anchors: This many first tokens are global: the window does not apply to them.
    """

    causal: bool = False
    window: int | None = None
    real: Tensor | None = None
    block: int = 1
    anchors: int = 0

    def is_visible(self, query: Tensor, key: Tensor) -> Tensor:
        """Whether the query at one position attends to the key at another, ignoring padding."""
        visible = (key <= query) | (not self.causal)
        if self.window is None:
            return visible
        near = (query // self.block - key // self.block).abs() < self.window
        return visible & (near | (query < self.anchors) | (key < self.anchors))

    def dense(self, queries: int, keys: int, device: torch.device) -> Tensor | None:
        """True where a query attends to a key, broadcastable to (B, H, T, S). None if nothing is masked."""
        visible = None if self.real is None else self.real[:, None, None, :]
        if (self.causal and queries > 1) or self.window is not None:
            positions = torch.arange(keys, device=device)
            allowed = self.is_visible(torch.arange(keys - queries, keys, device=device)[:, None], positions)
            visible = allowed if visible is None else visible & allowed
        return visible


def compute_distances(queries: int, keys: int, device: torch.device | None = None) -> Tensor:
    """(T, S): how many positions each key lies before each query."""
    positions = torch.arange(keys - queries, keys, device=device)
    return positions[:, None] - torch.arange(keys, device=device)
