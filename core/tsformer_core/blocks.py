"""A block is a sequence of residual sublayers. Encoders and decoders differ only in that sequence."""

import torch
from torch import Tensor, nn

from tsformer_core.context import EMPTY, Context
from tsformer_core.kernels import add_with_drop_path
from tsformer_core.layers import Dropout
from tsformer_core.norms import BatchNorm, LayerNorm, Norm


class Residual(nn.Module):
    """x + layer(norm(x)), or with `pre_norm` off, norm(x + layer(x))."""

    def __init__(
        self,
        layer: nn.Module,
        norm: nn.Module,
        pre_norm: bool = True,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        gain: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.layer = layer
        self.norm = norm
        self.pre_norm = pre_norm
        self.dropout = Dropout(dropout)
        self.drop_path = drop_path
        self.gain = None if gain is None else nn.Parameter(gain)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        def branch(x: Tensor) -> Tensor:
            update = self.dropout(self.layer(self.norm(x) if self.pre_norm else x, context))
            return update if self.gain is None else update * self.gain

        base = x[:, -context.tail :] if context.tail else x
        separable = context.is_batch_independent and not isinstance(self.norm, BatchNorm)
        x = add_with_drop_path(base, branch, x, self.drop_path if self.training else 0, separable)
        return x if self.pre_norm else self.norm(x)


class Block(nn.Module):
    """Wraps each sublayer in a residual connection with a norm.

    Args:
        width: The embedding dimension.
        sublayers: Modules that take tokens and a `Context`, such as attention and a feed-forward.
        norm: Builds a normalization layer from the embedding dimension.
        pre_norm: Normalize before each sublayer, not after the sum.
        dropout: The dropout rate of each sublayer's output.
        drop_path: The probability that a sample skips a sublayer in training.
        layer_scale: The initial value of LayerScale, a learned gain on each sublayer's output. None disables it.
    """

    def __init__(
        self,
        width: int,
        *sublayers: nn.Module,
        norm: Norm = LayerNorm,
        pre_norm: bool = True,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        layer_scale: float | None = None,
    ) -> None:
        super().__init__()
        self.width = width
        self.residuals = nn.ModuleList()
        for layer in sublayers:
            gain = None if layer_scale is None else torch.full((width,), float(layer_scale))
            self.residuals.append(Residual(layer, norm(width), pre_norm, dropout, drop_path, gain))

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        for residual in self.residuals:
            x = residual(x, context)
        return x
