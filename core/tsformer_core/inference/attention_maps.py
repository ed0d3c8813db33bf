"""Attention weights, labeled for plotting."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tsformer_core.errors import require


class AttentionMaps(NamedTuple):
    """(H, T, S) weights with the labels of their queries and keys, or (1, Y, X) weights to overlay on `image`."""

    weights: Tensor
    query_labels: Sequence[str] = ()
    key_labels: Sequence[str] = ()
    image: Any = None


def select_layer(recorded_weights: list[Tensor], layer: int) -> Tensor:
    """The first sample's (H, T, S) weights in the attention at index `layer` of what `record_attention` yielded."""
    count = len(recorded_weights)
    require(-count <= layer < count, f"there is no layer {layer} among {count} attentions")
    return recorded_weights[layer][0].float().cpu()
