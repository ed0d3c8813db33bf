"""Tunings that add trainable modules or tokens to a frozen network."""

from torch import nn

from tsformer_core.attention import Attention
from tsformer_core.blocks import Block, Residual
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.network import Network
from tsformer_core.tuning.freezing import Probe


class Adapters(Probe):
    """Adds a bottleneck feed-forward to the end of each block (Houlsby et al., 2019).

    Args:
        bottleneck: Its intermediate size.
    """

    def __init__(self, bottleneck: int = 32) -> None:
        self.bottleneck = bottleneck

    def apply(self, network: Network) -> None:
        super().apply(network)
        blocks = [layer for layer in network.modules() if isinstance(layer, Block)]
        require(blocks, "adapters need a model that is built of our blocks")
        for block in blocks:
            adapter = FeedForward(block.width, self.bottleneck)
            nn.init.zeros_(adapter.down.weight)
            nn.init.zeros_(adapter.down.bias)
            block.residuals.append(Residual(adapter, nn.LayerNorm(block.width)))


class Prefix(Probe):
    """Prepends trainable keys and values in each self-attention (Li and Liang, 2021).

    Args:
        tokens: The prefix length.
    """

    def __init__(self, tokens: int = 8) -> None:
        self.tokens = tokens

    def apply(self, network: Network) -> None:
        super().apply(network)
        layers = [layer for layer in network.modules() if isinstance(layer, Attention) and not layer.cross]
        require(layers, "prefix tuning needs a model that is built of our blocks")
        for layer in layers:
            layer.add_prefix(self.tokens)
