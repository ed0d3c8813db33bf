"""The pretrained network of version 0.1.0, which its checkpoints name."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tsformer.forecasting.models.guides import (
    CHANNEL_COUNT,
    GUIDE_COUNT,
    STATISTIC_COUNT,
    compute_guides,
    compute_started_mask,
)
from tsformer.forecasting.models.parts import Forecaster, Prediction, QuantileHead, Scale, last_steps, patches
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import build_sinusoids
from tsformer_core.feedforward import FeedForward
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.norms import LayerNorm
from tsformer_core.stacks import Stack


class GuidedPatchTST(Forecaster):
    """Forecasts any series, of any length and season, by mixing classical forecasts of it.

    Future patches enter as tokens that hold only those guides. They read the past and not each other, so a forecast
    does not depend on the horizon. Each leaves as weights for the guides, and the gaps between the quantiles.

    Args:
        context: Steps of history that the guides are made from.
        attended: The latest steps of those, which become tokens.
        horizon: The maximum number of steps to forecast at once.
        patch: Steps in a patch.
        width: The width of the tokens.
        depth: Blocks.
        heads: Attention heads.
        hidden: The width inside the feed-forward.
        quantiles: The levels to forecast, 0.5 among them.
    """

    def __init__(
        self,
        context: int = 2048,
        attended: int = 512,
        horizon: int = 720,
        patch: int = 16,
        width: int = 192,
        depth: int = 5,
        heads: int = 6,
        hidden: int = 576,
        quantiles: Sequence[float] = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99),
    ) -> None:
        super().__init__()
        self.context, self.horizon, self.levels = context, horizon, tuple(quantiles)
        self.patch, self.past_tokens = patch, attended // patch
        self.embed = Linear(CHANNEL_COUNT * patch, width)
        self.embed_series = Linear(STATISTIC_COUNT + 4, width)
        self.positions = nn.Parameter(0.3 * build_sinusoids(self.past_tokens - (-horizon // patch), width, base=200))
        blocks = (Block(width, Attention(width, heads), FeedForward(width, hidden)) for _ in range(depth))
        self.stack = Stack(blocks, LayerNorm(width))
        self.head = Linear(width, patch * (GUIDE_COUNT + len(quantiles)))
        self.quantile_head = QuantileHead(quantiles)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, history: Tensor, horizon: int, periods: Tensor) -> Prediction:
        past, future = -(-min(history.size(1), self.context) // self.patch), -(-horizon // self.patch)
        history = last_steps(history, past * self.patch)
        scale, observed = Scale.of(history), (~history.isnan()).float()
        periods = periods * (
            periods < compute_started_mask(observed).sum(1, keepdim=True)
        )  # a season needs a complete cycle of history
        guided = compute_guides(scale.normalise(history), observed, periods, future * self.patch)

        past = min(past, self.past_tokens)
        steps = guided.steps[..., -(past + future) * self.patch :]
        series = torch.cat([guided.statistics, periods.log1p() / 3, (periods + 1.0).rsqrt() * 2], 1)
        tokens = self.embed(patches(steps, self.patch, self.patch)) + self.embed_series(series)[:, None]
        tokens = tokens + self.positions[self.past_tokens - past : self.past_tokens + future]
        is_observed_patch = patches(steps[:, :1], self.patch, self.patch).amax(-1) > 0
        out = self.head(self.stack(tokens, Context(Mask(real=is_observed_patch), tail=future)))

        weights, raw = out.float().view(out.size(0), future * self.patch, -1).split([GUIDE_COUNT, len(self.levels)], -1)
        median = guided.level + (weights * guided.guides).sum(-1)
        median = median + guided.guides[..., 2]  # with no weights, the forecast is the level plus the usual season
        mean, quantiles = self.quantile_head(torch.zeros_like(median), raw)
        spread = guided.noise.sqrt()
        mean, quantiles = median.detach() + mean * spread, median[..., None] + quantiles * spread[..., None]
        return scale.restore(Prediction(mean[:, :horizon], quantiles[:, :horizon]))
