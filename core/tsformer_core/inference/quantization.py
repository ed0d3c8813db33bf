"""Weight-only int8 quantization."""

import torch
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.layers import Embedding


def quantize(model: nn.Module) -> None:
    """Store the weights of linear layers and embeddings as int8, with a scale for each output channel."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear | Embedding):
                setattr(parent, name, (Int8Linear if isinstance(layer, nn.Linear) else Int8Embedding)(layer))


class Int8Linear(nn.Module):
    weight: Tensor
    scales: Tensor
    bias: Tensor | None

    def __init__(self, layer: nn.Linear | Embedding) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        # The kernel reads the scales in half precision, so they are rounded before the weights are.
        scales = (weight.abs().amax(1).clamp(min=1e-12) / 126).bfloat16().float()
        self.register_buffer("weight", (weight / scales[:, None]).round().to(torch.int8))
        self.register_buffer("scales", scales)
        self.bias = getattr(layer, "bias", None)

    def forward(self, x: Tensor) -> Tensor:
        return kernels.int8_linear(x, self.weight, self.scales, self.bias)


class Int8Embedding(Int8Linear):
    def forward(self, x: Tensor) -> Tensor:
        return self.weight[x] * self.scales[x, None]

    def compute_logits(self, x: Tensor) -> Tensor:
        return super().forward(x)
