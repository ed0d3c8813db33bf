"""What the forecasting networks share: their interface, instance normalization, patches and the quantile head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.inputs import ForecastInput, InputRequirements
from tsformer_core.errors import require
from tsformer_core.kernels import get_constant
from tsformer_core.network import Network


class Prediction(NamedTuple):
    """The mean (..., F) and the quantiles (..., F, Q) of future values. Q is 0 for a point forecast."""

    mean: Tensor
    quantiles: Tensor


class Forecaster(Network):
    """The base of the forecasting networks.

    Attributes:
        context: The maximum number of steps of history that the network reads.
        horizon: The maximum number of steps that it forecasts at once.
        levels: The levels of its quantiles.
        requirements: The optional inputs that `compute_forecast` reads.
    """

    context: int
    horizon: int
    levels: tuple[float, ...]
    requirements = InputRequirements()

    def forward(self, history: Tensor, horizon: int, periods: Tensor) -> Prediction:
        """Forecast `horizon` steps from (B, L) values in any units, NaN where missing.

        `periods` (B, 2) are the lengths of each series' shorter and longer season, or 0 where it has none.
        """
        raise NotImplementedError

    def compute_forecast(self, inputs: ForecastInput) -> Prediction:
        """What tasks and predictors call. A network that reads a calendar or covariates overrides it."""
        return self(inputs.past_values, inputs.horizon, inputs.season_lengths)

    def get_prediction_length(self, horizon: int) -> int:
        """Return the steps that one forward pass forecasts when `horizon` steps are requested."""
        return self.horizon if self.requirements.full_horizon else min(horizon, self.horizon)


class Scale(NamedTuple):
    """Reversible instance normalization (Kim et al., 2022), over the values that are present.

    It works in the input's precision, outside autocast, so that 1e9 ± 1 keeps its variation. A constant series has no
    deviation, and is therefore forecast as exactly itself.
    """

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, x: Tensor) -> "Scale":
        mean = x.nanmean(-1, keepdim=True).nan_to_num()
        return cls(mean, (x - mean).square().nanmean(-1, keepdim=True).nan_to_num().sqrt())

    def normalise(self, x: Tensor) -> Tensor:
        """(..., L) in fp32, and zero where a value is missing."""
        return ((x - self.mean) / self.deviation).nan_to_num(0, 0, 0).float()

    def restore(self, prediction: Prediction) -> Prediction:
        mean = prediction.mean * self.deviation + self.mean
        return Prediction(mean, prediction.quantiles * self.deviation[..., None] + self.mean[..., None])


def last_steps(history: Tensor, steps: int) -> Tensor:
    """Exactly `steps` values of (..., L): the latest ones, with missing values in front if there are too few."""
    return F.pad(history[..., -steps:], (max(steps - history.size(-1), 0), 0), value=torch.nan)


def patches(steps: Tensor, length: int, stride: int) -> Tensor:
    """(B, C, L) to (B, T, C * P). The last patch ends at the last step."""
    steps = steps[..., (steps.size(-1) - length) % stride :]
    return steps.unfold(-1, length, stride).transpose(1, 2).flatten(2)


def compute_quantile_mean(quantiles: Tensor, levels: Sequence[float]) -> Tensor:
    """The mean of (..., Q) quantiles, each weighted by the probability mass nearest to its level."""
    edges = [0, *((low + high) / 2 for low, high in pairwise(levels)), 1]
    return (quantiles * get_constant(tuple(edges), quantiles).diff()).sum(-1)


def validate_quantile_levels(levels: Sequence[float]) -> None:
    is_valid = list(levels) == sorted(set(levels)) and 0.5 in levels and levels[0] > 0 and levels[-1] < 1
    require(is_valid, f"quantile levels must rise between 0 and 1, and include 0.5, unlike {list(levels)}")


class QuantileHead(nn.Module):
    """Builds quantiles outward from the median, by gaps that are positive, so that they never cross."""

    def __init__(self, levels: Sequence[float]) -> None:
        super().__init__()
        validate_quantile_levels(levels)
        self.median_index = list(levels).index(0.5)
        self.normal_gaps: Tensor
        self.register_buffer("normal_gaps", torch.special.ndtri(torch.tensor(levels)).diff(), persistent=False)

    def forward(self, median: Tensor, raw: Tensor) -> Prediction:
        """`raw` (..., F, Q) holds the mean's offset from the median (..., F), and then the Q - 1 gaps."""
        heights = F.pad((F.softplus(raw[..., 1:]) * self.normal_gaps).cumsum(-1), (1, 0))
        quantiles = median[..., None] + (heights - heights[..., self.median_index, None])
        # The mean follows the quantiles and passes them no gradient, because its squared loss is sensitive to outliers.
        return Prediction(median.detach() + raw[..., 0] * heights[..., -1].detach() / 4, quantiles)
