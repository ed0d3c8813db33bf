"""A PatchTST encoder over the history, and a decoder in which each future step attends to each past step."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.inputs import ForecastInput, InputRequirements
from tsformer.forecasting.models.calendar_patchtst.covariates import stack_covariates
from tsformer.forecasting.models.calendar_patchtst.features import (
    FUTURE_SIZE,
    NO_FLOOR,
    PAST_SIZE,
    PRIOR_SHARPNESS,
    SERIES_SIZE,
    Features,
    compute_features,
)
from tsformer.forecasting.models.calendar_patchtst.guides import GUIDE_COUNT
from tsformer.forecasting.models.calendar_patchtst.operators import expand
from tsformer.forecasting.models.calendar_patchtst.target import MAX_COMPRESSED
from tsformer.forecasting.models.calendar_patchtst.timeline import ROTARY_PAIR_COUNT
from tsformer.forecasting.models.parts import Forecaster, Prediction, compute_quantile_mean, validate_quantile_levels
from tsformer_core.attention import Attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.encodings import build_rotation
from tsformer_core.feedforward import FeedForward
from tsformer_core.kernels import disable_autocast
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.norms import RMSNorm
from tsformer_core.stacks import Stack

QUANTILE_LEVELS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99)
PATCH_SIZE = 8
MIN_SIZE = 2 * PATCH_SIZE  # past steps that are attended to even if they are padding
HEAD_DIM = 2 * ROTARY_PAIR_COUNT
CORRECTION_COUNT = 4
MAX_CORRECTED_EFFECT = 5  # in compressed units, which is 12 times the series' scale

build_norm = partial(RMSNorm, eps=1e-5)


class CalendarPatchTST(Forecaster):
    """Forecasts any series from its history, its calendar, holidays and covariates. The pretrained network is one.

    Closed-form forecasts, the guides, are weighted by their backtest errors on the series' own history. The network
    corrects those weights, and predicts the quantiles. Rotary angles follow the calendar, so that the same hour or
    date has a relative position of zero. Future steps do not attend to each other, and series do not either.

    Args:
        context: The maximum number of past steps that the network attends to, a multiple of 8.
        horizon: The maximum number of steps to forecast at once.
        embed_dim: The width of the patch tokens and of the future steps, a multiple of 128.
        step_dim: The width of the past steps.
        encoder_depth: Self-attention blocks over the patches.
        decoder_depth: Cross-attention blocks from the future steps to the past steps.
        quantiles: The levels to forecast, 0.5 among them.
    """

    requirements = InputRequirements(calendar=True, covariates=True, special_days=True, earlier_years=True)

    def __init__(
        self,
        context: int = 2048,
        horizon: int = 768,
        embed_dim: int = 256,
        step_dim: int = 128,
        encoder_depth: int = 4,
        decoder_depth: int = 5,
        quantiles: Sequence[float] = QUANTILE_LEVELS,
    ) -> None:
        super().__init__()
        self.context, self.horizon, self.levels = context, horizon, tuple(quantiles)
        head_count = embed_dim // HEAD_DIM
        self.series_embedding = _build_mlp(SERIES_SIZE, embed_dim, step_dim + embed_dim)
        self.past_embedding = PastEmbedding(embed_dim, step_dim)
        self.future_embedding = _build_mlp(FUTURE_SIZE, embed_dim, embed_dim)
        self.encoder = _build_stack(encoder_depth, embed_dim, head_count, None)
        self.step_mixer = StepMixer(embed_dim, step_dim)
        self.summary = Linear(embed_dim, embed_dim)
        self.decoder = _build_stack(decoder_depth, embed_dim, head_count // 2, step_dim)
        self.head = GuideMixer(embed_dim, self.levels)

    def forward(self, history: Tensor, horizon: int, periods: Tensor) -> Prediction:
        return self.compute_forecast(ForecastInput(history, horizon, periods))

    def compute_forecast(self, inputs: ForecastInput) -> Prediction:
        size = max(-(-min(inputs.past_values.size(1), self.context) // PATCH_SIZE) * PATCH_SIZE, MIN_SIZE)
        inputs, device = inputs.select_steps(size, inputs.horizon, pad=True), inputs.past_values.device
        with disable_autocast(device):
            features = compute_features(inputs, stack_covariates(inputs), torch.arange(inputs.horizon, device=device))
        quantiles = self.predict_compressed(features).clamp(-MAX_COMPRESSED, MAX_COMPRESSED)
        values, is_missing = inputs.past_values, inputs.past_values.isnan()
        varies = values.masked_fill(is_missing, -torch.inf).amax(1) > values.masked_fill(is_missing, torch.inf).amin(1)
        quantiles = features.loc + features.scale * varies[:, None, None] * expand(quantiles).to(values.dtype)
        if not self.training:  # in training, a quantile below the floor must keep its gradient
            # A linear probability model overstates, so only the levels well below its estimate become exactly zero.
            is_zero = quantiles.new_tensor(self.levels) < 3 * features.closed_probability - 2
            quantiles = torch.where(
                features.floor > NO_FLOOR, quantiles.clamp(min=0).masked_fill(is_zero, 0), quantiles
            )
        return Prediction(compute_quantile_mean(quantiles.detach(), self.levels), quantiles)

    def predict_compressed(self, features: Features, is_padded: bool = True) -> Tensor:
        """(B, Q, levels) quantiles in compressed units. Unless `is_padded`, every series starts in the first patch."""
        size = features.past.size(1)
        step_bias, token_bias = self.series_embedding(features.series)[:, None].tensor_split(
            [self.step_mixer.step_dim], -1
        )
        steps, tokens = self.past_embedding(features.past, step_bias)
        patch_angles, past_angles = features.angles[:, PATCH_SIZE - 1 : size : PATCH_SIZE], features.angles[:, :size]
        patch_rotation, past_rotation, future_rotation = (
            build_rotation(angles[:, None], steps.dtype)
            for angles in (patch_angles, past_angles, features.angles[:, size:])
        )
        patch_mask = step_mask = Mask()
        if is_padded:
            is_recent = torch.arange(size, 0, -PATCH_SIZE, device=steps.device) <= MIN_SIZE
            is_attended = features.started[:, PATCH_SIZE - 1 :: PATCH_SIZE] | is_recent
            patch_mask, step_mask = Mask(real=is_attended), Mask(real=is_attended.repeat_interleave(PATCH_SIZE, 1))
        tokens = self.encoder(tokens, Context(patch_mask, rotation=patch_rotation))
        memory = self.step_mixer(steps, tokens)
        queries = (self.future_embedding(features.future) + token_bias + self.summary(tokens[:, -1:])).float()
        context = Context(rotation=future_rotation, memory=memory, memory_mask=step_mask, memory_rotation=past_rotation)
        return self.head(self.decoder(queries, context), features)


class PastEmbedding(nn.Module):
    """Embeds each past step, and then each patch of steps."""

    def __init__(self, embed_dim: int, step_dim: int) -> None:
        super().__init__()
        self.input, self.output = Linear(PAST_SIZE, step_dim), Linear(step_dim, step_dim)
        self.patch = Linear(PATCH_SIZE * step_dim, embed_dim)

    def forward(self, past: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.input(past) + bias
        steps = hidden + self.output(F.gelu(hidden))
        return steps, self.patch(steps.unflatten(1, (-1, PATCH_SIZE)).flatten(2)).float()


class StepMixer(nn.Module):
    """Adds each encoded patch to its steps, which gives the decoder's memory."""

    def __init__(self, embed_dim: int, step_dim: int) -> None:
        super().__init__()
        self.step_dim = step_dim
        self.unpatch = Linear(embed_dim, PATCH_SIZE * step_dim)
        self.input_norm, self.output_norm = build_norm(step_dim), build_norm(step_dim)
        self.feed_forward = FeedForward(step_dim, 2 * step_dim)

    def forward(self, steps: Tensor, tokens: Tensor) -> Tensor:
        steps = steps + self.unpatch(tokens).view_as(steps)
        return self.output_norm(steps + self.feed_forward(self.input_norm(steps))).to(steps.dtype)


class GuideMixer(nn.Module):
    """Predicts weights for the guides, and ordered quantiles around their mixture. It starts at the prior weights."""

    normal_gaps: Tensor

    def __init__(self, embed_dim: int, levels: Sequence[float]) -> None:
        super().__init__()
        validate_quantile_levels(levels)
        self.median_index = levels.index(0.5)
        self.sizes = [GUIDE_COUNT, GUIDE_COUNT, CORRECTION_COUNT, 1, 1, 1, len(levels) - 1]
        self.output = Linear(embed_dim, sum(self.sizes))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.register_buffer("normal_gaps", torch.special.ndtri(torch.tensor(levels)).diff(), persistent=False)

    def forward(self, x: Tensor, features: Features) -> Tensor:
        with disable_autocast(x.device):
            logits, gates, gains, trust, offset, log_spread, log_gaps = self.output(x).split(self.sizes, -1)
            guides, noise = features.guides, features.noise
            spread = (features.spread * noise).sqrt() * (6 * torch.tanh(log_spread / 6)).exp()
            # The softmax can select one guide exactly. The gates can then extrapolate beyond the guides.
            weights = (2 * logits - PRIOR_SHARPNESS * trust.clamp(-3, 2).exp() * features.guide_errors).softmax(-1)
            mixture = (weights * guides).sum(-1, keepdim=True)
            gated = 0.05 * noise * (gates * torch.asinh((guides - mixture.detach()) / noise)).sum(-1, keepdim=True)
            corrections = 0.5 * (gains * features.corrections).sum(-1, keepdim=True)
            # An extreme covariate effect lies where compressed units magnify any correction, so corrections fade out.
            fade = (MAX_CORRECTED_EFFECT - features.covariate_effect.abs()).clamp(0.0, 1.0)
            median = features.base + fade * (mixture + gated + corrections + offset * spread)
            edges = F.pad((self.normal_gaps * spread * (5 * torch.tanh(log_gaps / 5)).exp()).cumsum(-1), (1, 0))
            return median + (edges - edges[..., self.median_index, None])


def _build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(Linear(input_size, hidden_size), nn.GELU(), Linear(hidden_size, output_size))


def _build_stack(depth: int, embed_dim: int, kv_head_count: int, memory_dim: int | None) -> Stack:
    blocks = []
    for _ in range(depth):
        attention = Attention(
            embed_dim,
            embed_dim // HEAD_DIM,
            kv_head_count,
            cross=bool(memory_dim),
            memory_dim=memory_dim,
            qk_norm=build_norm,
        )
        feed_forward = FeedForward(embed_dim, 4 * embed_dim)
        nn.init.zeros_(attention.out.weight)
        nn.init.zeros_(feed_forward.down.weight)
        blocks.append(Block(embed_dim, attention, feed_forward, norm=build_norm))
    return Stack(blocks, build_norm(embed_dim))
