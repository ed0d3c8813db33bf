"""PatchTST (Nie et al., 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tsformer.forecasting.models.parts import Forecaster, Prediction, QuantileHead, Scale, last_steps, patches
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import LearnedPositions
from tsformer_core.errors import require
from tsformer_core.feedforward import FEED_FORWARDS, FeedForwardName
from tsformer_core.layers import Dropout, Linear
from tsformer_core.masks import Mask
from tsformer_core.network import Part
from tsformer_core.norms import NORMS, NormName
from tsformer_core.stacks import Stack


class PatchTST(Forecaster):
    """Forecasts each channel on its own, from patches of its normalized history.

    Args:
        context: Steps of history.
        horizon: Steps to forecast.
        patch: Steps in a patch.
        stride: Steps from one patch to the next.
        width: The width of the tokens.
        depth: Blocks.
        heads: Attention heads.
        hidden: The width inside the feed-forward.
        dropout: The dropout rate.
        norm: The kind of norm.
        pre_norm: Normalize before each sublayer. The paper normalizes after it.
        feed_forward: The kind of feed-forward.
        linear_skip: Add a linear map from the history to the forecast. Training starts it from a ridge regression.
        quantiles: The levels to forecast, 0.5 among them. With none, the forecast is a point, as in the paper.
    """

    def __init__(
        self,
        context: int = 336,
        horizon: int = 96,
        patch: int = 16,
        stride: int = 8,
        width: int = 16,
        depth: int = 3,
        heads: int = 4,
        hidden: int = 128,
        dropout: float = 0.3,
        norm: NormName = "batch",
        pre_norm: bool = False,
        feed_forward: FeedForwardName = "gelu",
        linear_skip: bool = True,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> None:
        super().__init__()
        require(0 < stride <= patch <= context, "PatchTST needs 0 < stride <= patch <= context")
        self.context, self.horizon, self.levels = context, horizon, tuple(quantiles)
        self.patch, self.stride = patch, stride
        tokens = (context - patch) // stride + 2
        self.embed = Linear(patch, width)
        self.embed_missing = Linear(patch, width, bias=False)
        self.positions = LearnedPositions((tokens,), width)
        self.dropout = Dropout(dropout)
        blocks = (
            Block(
                width,
                Attention(width, heads),
                FEED_FORWARDS[feed_forward](width, hidden, dropout=dropout),
                norm=NORMS[norm],
                pre_norm=pre_norm,
                dropout=dropout,
            )
            for _ in range(depth)
        )
        self.stack = Stack(blocks, NORMS[norm](width) if pre_norm else None)
        self.head = Linear(tokens * width, horizon * (1 + len(quantiles)))
        self.quantile_head = QuantileHead(quantiles) if quantiles else None
        self.skip = Linear(context, horizon, bias=False) if linear_skip else None
        for layer in (self.embed_missing, self.skip):
            if layer is not None:
                nn.init.zeros_(layer.weight)

    def forward(self, history: Tensor, horizon: int | None = None, periods: Tensor | None = None) -> Prediction:
        """(B, L) or (B, C, L) values, NaN where missing. Seasons are learned, so `periods` is not read."""
        history = last_steps(history, self.context)
        scale = Scale.of(history)
        values = scale.normalise(history)
        tokens = self.encode(values, history.isnan())
        out = self.head(tokens.flatten(1)).float().view(*history.shape[:-1], self.horizon, -1)[..., :horizon, :]

        center, raw = out[..., 0], out[..., 1:]
        if self.skip is not None:
            center = center + self.skip(values)[..., :horizon]
        return scale.restore(self.quantile_head(center, raw) if self.quantile_head else Prediction(center, raw))

    def encode(self, values: Tensor, missing: Tensor) -> Tensor:
        """(..., L) normalized values to (B, T, D) tokens. No token attends to a patch that is wholly missing."""
        missing = self._create_patches(missing.to(values.dtype))
        tokens = self.positions(self.embed(self._create_patches(values)) + self.embed_missing(missing))
        return self.stack(self.dropout(tokens), Context(Mask(real=missing.amin(-1) == 0)))

    def get_head_modules(self) -> list[Part]:
        return [self.head] if self.skip is None else [self.head, self.skip]

    @torch.no_grad()
    def initialize_from_linear(self, linear: Tensor) -> None:
        """Begin as the linear forecaster (F, L), so that the Transformer has only to learn what that misses."""
        assert self.skip is not None
        self.skip.weight.copy_(linear)
        self.head.weight.zero_()
        self.head.bias.zero_()

    def _create_patches(self, steps: Tensor) -> Tensor:
        """As in the paper, the last value is repeated for one more stride."""
        steps = steps.reshape(-1, 1, self.context)
        return patches(torch.cat([steps, steps[..., -1:].expand(-1, -1, self.stride)], -1), self.patch, self.stride)
