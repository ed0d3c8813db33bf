"""Position-wise feed-forward sublayers."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.context import EMPTY, Context
from tsformer_core.kernels import to_compute_dtype
from tsformer_core.layers import Dropout, Linear

FeedForwardName = Literal["relu", "gelu", "gelu-tanh", "swiglu", "geglu"]
Activation = Callable[[Tensor], Tensor]


class FeedForward(nn.Module):
    """down(activation(up(x)))."""

    def __init__(
        self, width: int, hidden: int, activation: Activation = F.gelu, dropout: float = 0.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.up = Linear(width, hidden, bias)
        self.activation = activation
        self.dropout = Dropout(dropout)
        self.down = Linear(hidden, width, bias)

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class GatedFeedForward(FeedForward):
    """down(activation(gate(x)) * up(x)), which is SwiGLU with the default activation."""

    def __init__(
        self, width: int, hidden: int, activation: Activation = F.silu, dropout: float = 0.0, bias: bool = True
    ) -> None:
        super().__init__(width, hidden, activation, dropout, bias)
        self.gate = Linear(width, hidden, bias)
        self.gate_up: nn.Module | None = None

    @torch.no_grad()
    def fuse_projections(self) -> None:
        """For inference, replace `gate` and `up` with one layer."""
        if self.gate_up is None and type(self.gate) is type(self.up) is Linear:
            bias = None if self.up.bias is None else torch.cat([self.gate.bias, self.up.bias])
            self.gate_up = Linear.from_weights(torch.cat([self.gate.weight, self.up.weight]), bias)
            del self.gate, self.up

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        x = to_compute_dtype(x)
        gate, up = (self.gate(x), self.up(x)) if self.gate_up is None else self.gate_up(x).chunk(2, -1)
        return self.down(self.dropout(self.activation(gate) * up))


FEED_FORWARDS: dict[FeedForwardName, Callable[..., FeedForward]] = {
    "relu": partial(FeedForward, activation=F.relu),
    "gelu": FeedForward,
    "gelu-tanh": partial(FeedForward, activation=partial(F.gelu, approximate="tanh")),
    "swiglu": GatedFeedForward,
    "geglu": partial(GatedFeedForward, activation=partial(F.gelu, approximate="tanh")),
}
