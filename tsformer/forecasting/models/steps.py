"""What Informer and Autoformer share: a token for every step, with its calendar features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer.forecasting.dates import JANUARY_FIRST, Dates, compute_year_start
from tsformer.forecasting.inputs import ForecastInput, InputRequirements
from tsformer.forecasting.models.parts import Forecaster, Prediction, QuantileHead, Scale, last_steps
from tsformer_core.errors import require
from tsformer_core.layers import Dropout, Linear

CALENDAR_FEATURES = 4


def compute_calendar_features(timestamps: Tensor) -> Tensor:
    """(B, 4, N): how far each step is into its day, week, month and year, from -0.5 to 0.5. 0 without dates."""
    dates = Dates.from_days((timestamps.nan_to_num() + 1e-7).floor().long())
    new_year = compute_year_start(dates.year - (dates.day_of_year < JANUARY_FIRST).long()) + JANUARY_FIRST
    fractions = [timestamps - dates.days, dates.weekday / 6, dates.day_of_month / 30, (dates.days - new_year) / 365]
    return (torch.stack(fractions, 1) - 0.5).masked_fill(timestamps.isnan()[:, None], 0)


class StepEmbedding(nn.Module):
    """Each step with its two neighbors, whether it is observed, and its calendar features."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.project, self.dropout = Linear(4 + CALENDAR_FEATURES, width, bias=False), Dropout(dropout)

    def forward(self, values: Tensor, observed: Tensor, calendar: Tensor, positions: Tensor | None = None) -> Tensor:
        """(B, T), (B, T) and (B, N, T), to (B, T, D)."""
        x = self.project(torch.cat([F.pad(values, (1, 1)).unfold(1, 3, 1), observed[..., None], calendar.mT], 2))
        return self.dropout(x if positions is None else x + positions.to(x.dtype))


class StepForecaster(Forecaster):
    """An encoder of the history, and a decoder that begins in its later half and forecasts all steps in one pass."""

    requirements = InputRequirements(calendar=True, full_horizon=True)

    def __init__(self, context: int, horizon: int, width: int, quantiles: Sequence[float]) -> None:
        super().__init__()
        require(context >= 4, "the context must be at least 4 steps")
        self.context, self.horizon, self.levels, self.overlap = context, horizon, tuple(quantiles), context // 2
        self.head = Linear(width, 1 + len(quantiles))
        self.quantile_head = QuantileHead(quantiles) if quantiles else None

    def compute_outputs(self, values: Tensor, observed: Tensor, calendar: Tensor) -> Tensor:
        """(B, F, 1 + Q), from (B, L) normalized values, 1 where they are `observed`, and the (B, N, L + F) calendar."""
        raise NotImplementedError

    def forward(
        self, history: Tensor, horizon: int, periods: Tensor | None = None, calendar: Tensor | None = None
    ) -> Prediction:
        """The decoder always spans the network's whole horizon. The `calendar` (B, 4, L + F) is blank by default."""
        history, steps = last_steps(history, self.context), self.context + self.horizon
        blank = history.new_zeros(len(history), CALENDAR_FEATURES, steps)
        calendar = blank if calendar is None else last_steps(calendar, steps)
        scale = Scale.of(history)
        out = self.compute_outputs(scale.normalise(history), (~history.isnan()).float(), calendar.nan_to_num().float())
        center, raw = out[:, :horizon, 0].float(), out[:, :horizon, 1:].float()
        return scale.restore(self.quantile_head(center, raw) if self.quantile_head else Prediction(center, raw))

    def compute_forecast(self, inputs: ForecastInput) -> Prediction:
        calendar = None
        if inputs.timestamps is not None:
            calendar = F.pad(compute_calendar_features(inputs.timestamps), (0, self.horizon - inputs.horizon))
        return self(inputs.past_values, inputs.horizon, None, calendar)

    def build_decoder_input(self, past: Tensor) -> Tensor:
        """The later half of (B, L), and then zeros for the future."""
        return F.pad(past[:, -self.overlap :], (0, self.horizon))
