"""Autoformer (Wu et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.models.steps import StepEmbedding, StepForecaster
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.mixers import AutoCorrelation
from tsformer_core.network import Part
from tsformer_core.stacks import Stack


class Autoformer(StepForecaster):
    """Removes the trend after every sublayer. The decoder sums those trends, and adds them to what is left.

    Args:
        context: Steps of history.
        horizon: Steps to forecast.
        width: The width of the tokens.
        depth: Blocks in the encoder.
        decoder_depth: Blocks in the decoder.
        hidden: The width inside the feed-forward.
        factor: The lags that are mixed, as a multiple of the log of the length.
        span: The steps in the moving average that is the trend. It is odd.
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
        hidden: int = 128,
        factor: int = 3,
        span: int = 25,
        dropout: float = 0.05,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> None:
        super().__init__(context, horizon, width, quantiles)

        def build_sublayers(*crosses: bool) -> list[nn.Module]:
            mixers = [AutoCorrelation(width, factor, cross=cross) for cross in crosses]
            return [*mixers, FeedForward(width, hidden, dropout=dropout, bias=False)]

        self.embed, self.embed_future = StepEmbedding(width, dropout), StepEmbedding(width, dropout)
        self.detrend, self.detrend_later = Detrend(context, span), Detrend(self.overlap + horizon, span)
        self.encoder = Stack(
            (
                Block(width, *build_sublayers(False), norm=lambda _: self.detrend, pre_norm=False, dropout=dropout)
                for _ in range(depth)
            ),
            CenteredNorm(width),
        )
        self.decoder = nn.ModuleList(
            Stack([Block(width, layer, norm=nn.Identity, dropout=dropout)])
            for _ in range(decoder_depth)
            for layer in build_sublayers(False, True)
        )
        self.norm, self.trend_head = CenteredNorm(width), Linear(width, 1 + len(quantiles), bias=False)

    def compute_outputs(self, values: Tensor, observed: Tensor, calendar: Tensor) -> Tensor:
        context = Context(memory=self.encoder(self.embed(values, observed, calendar[..., : self.context])))
        seasons = self.build_decoder_input(self.detrend(values[..., None])[..., 0])
        x = self.embed_future(seasons, self.build_decoder_input(observed), calendar[..., self.context - self.overlap :])
        trend = 0  # the paper starts from the history's mean, which normalization has removed
        for sublayer in self.decoder:
            whole = sublayer(x, context)
            x = self.detrend_later(whole)
            trend = trend + (whole - x)[:, self.overlap :]
        return self.head(self.norm(x)[:, self.overlap :]) + self.trend_head(trend)

    def get_head_modules(self) -> list[Part]:
        return [self.head, self.trend_head]


class Detrend(nn.Module):
    """(B, T, D) less its moving average, with the ends repeated: one matrix product, where pooling is slow."""

    matrix: Tensor

    def __init__(self, tokens: int, span: int) -> None:
        super().__init__()
        require(span % 2 == 1, f"the span of the moving average must be odd, not {span}")
        identity = torch.eye(tokens)
        average = F.avg_pool1d(F.pad(identity, (span // 2, span // 2), "replicate"), span, 1).T
        self.register_buffer("matrix", identity - average, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(self.matrix.expand(len(x), -1, -1), x)


class CenteredNorm(nn.LayerNorm):
    """A LayerNorm that also removes the mean over time, as the seasonal part has none."""

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return x - x.mean(1, keepdim=True)
