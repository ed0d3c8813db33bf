"""torch's basic layers, computed by our kernels."""

import torch
from torch import Tensor, nn

from tsformer_core import kernels


class Linear(nn.Linear):
    @classmethod
    def from_weights(cls, weight: Tensor, bias: Tensor | None) -> "Linear":
        with torch.random.fork_rng(devices=[]):  # initializing on the meta device would import sympy, which is slow
            layer = cls(1, 1, bias=False, device="cpu")
        layer.out_features, layer.in_features = weight.shape
        layer.weight, layer.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)  # type: ignore[assignment]
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(x, self.weight, self.bias)


class Embedding(nn.Embedding):
    """A token embedding whose weight can also serve as the output projection."""

    def compute_logits(self, x: Tensor) -> Tensor:
        """(..., D) to (..., K)."""
        return kernels.linear(x, self.weight)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.dropout(x, self.p) if self.training else x


def initialize_linear_layers(model: nn.Module, std: float = 0.02) -> None:
    """Normal weights and zero biases in every linear layer, as in BERT and ViT."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def pool_mean(x: Tensor, attention_mask: Tensor | None) -> Tensor:
    """(B, T, D) to (B, D): the mean of the tokens that are not padding."""
    if attention_mask is None:
        return x.mean(1)
    return (x * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
