"""Operator fusion and weight prepacking."""

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.attention import Attention
from tsformer_core.feedforward import FeedForward, GatedFeedForward
from tsformer_core.layers import Dropout, Linear


def fuse_layers(model: nn.Module) -> None:
    """Fuse projections of the same input, and remove dropout modules: call overhead dominates a decoding step."""
    for layer in list(model.modules()):
        if isinstance(layer, Attention | GatedFeedForward):
            layer.fuse_projections()
        for name, child in list(layer.named_children()):
            if isinstance(child, Dropout) and not isinstance(layer, nn.Sequential):
                delattr(layer, name)
                setattr(layer, name, _identity)


def pack_weights(model: nn.Module) -> None:
    """Pack the weights of our linear layers, where that is faster, and fuse in a GELU that follows one."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is Linear and kernels.can_pack(layer.weight):
                gelu = type(parent) is FeedForward and name == "up" and parent.activation is F.gelu
                setattr(parent, name, PackedLinear(layer, gelu))
                if gelu:
                    parent.activation = _identity  # type: ignore[assignment]


class PackedLinear(nn.Module):
    def __init__(self, layer: Linear, gelu: bool) -> None:
        super().__init__()
        self.packed, self.gelu = kernels.pack_weight(layer.weight), gelu
        self.bias = None if layer.bias is None else layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return kernels.packed_linear(x, self.packed, self.bias, self.gelu)


def _identity(x: Tensor) -> Tensor:
    return x
