"""Informer (Zhou et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.models.steps import StepEmbedding, StepForecaster
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import build_sinusoids
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.mixers import ProbSparse
from tsformer_core.stacks import Stack


class Informer(StepForecaster):
    """Sparse attention over single steps, whose number halves between the encoder's blocks.

    Args:
        context: Steps of history.
        horizon: Steps to forecast.
        width: The width of the tokens.
        depth: Blocks in the encoder.
        decoder_depth: Blocks in the decoder.
        heads: Attention heads.
        hidden: The width inside the feed-forward.
        factor: The queries that attend, as a multiple of the log of the length.
        dropout: The dropout rate.
        quantiles: The levels to forecast, 0.5 among them. With none, the forecast is a point, as in the paper.
    """

    def __init__(
        self,
        context: int = 96,
        horizon: int = 96,
        width: int = 64,
        depth: int = 2,
        decoder_depth: int = 1,
        heads: int = 4,
        hidden: int = 128,
        factor: int = 3,
        dropout: float = 0.05,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> None:
        super().__init__(context, horizon, width, quantiles)

        def build_block(*cross: Attention) -> Block:
            sublayers = ProbSparse(width, heads, factor), *cross, FeedForward(width, hidden, dropout=dropout)
            return Block(width, *sublayers, pre_norm=False, dropout=dropout)

        self.embed, self.embed_future = StepEmbedding(width, dropout), StepEmbedding(width, dropout)
        layers = [layer for _ in range(depth) for layer in (Distilling(width), Stack([build_block()]))][1:]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(width))
        blocks = (build_block(Attention(width, heads, cross=True)) for _ in range(decoder_depth))
        self.decoder = Stack(blocks, nn.LayerNorm(width))

    def compute_outputs(self, values: Tensor, observed: Tensor, calendar: Tensor) -> Tensor:
        positions = build_sinusoids(calendar.size(2), self.head.in_features, device=values.device)
        past, later = slice(self.context), slice(self.context - self.overlap, None)
        memory = self.encoder(self.embed(values, observed, calendar[..., past], positions[past]))
        x = self.embed_future(
            self.build_decoder_input(values), self.build_decoder_input(observed), calendar[..., later], positions[later]
        )
        return self.head(self.decoder(x, Context(Mask(causal=True), memory=memory, tail=self.horizon)))


class Distilling(nn.Module):
    """Halves the tokens, by a convolution and max-pooling. Its norm is a LayerNorm, so that no series sees another."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolve, self.norm = Linear(3 * width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = F.elu(self.norm(self.convolve(torch.cat([x.roll(1, 1), x, x.roll(-1, 1)], 2))))
        return F.max_pool2d(x.mT[:, :, None], (1, 3), (1, 2), (0, 1))[:, :, 0].mT
