"""Half-precision weights, which autocast would otherwise create in every call."""

import torch
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.layers import Embedding


def cast_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Cast the linear layers and embeddings to `dtype`. Norms keep their precision."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | Embedding):
            layer.to(dtype)


class Float32Linear(nn.Module):
    """A linear layer that neither autocast nor `cast_weights` affects, for outputs beyond fp16's range."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        with kernels.disable_autocast(x.device):
            return kernels.linear(x.float(), self.weight, self.bias)
