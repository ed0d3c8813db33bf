"""The input of every forecasting network."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor


class ForecastInput(NamedTuple):
    """A batch of B series with L past steps, and what is known about the F future steps. NaN marks an unknown value.

    Attributes:
        past_values: (B, L), in any units. A shorter series is padded in front with NaN.
        horizon: F.
        season_lengths: (B, 2), the steps in the shorter and the longer season, or 0.
        timestamps: (B, L + F) in float64, the local time in days since 1970-01-01. NaN for a series without dates.
        cycle_lengths: (B, 3), the steps in a day, a week and a year of `timestamps`. 0 for a cycle of at most one
            step, and for a series whose seasons do not follow its calendar.
        holidays: (B, L + F, 3), the public holidays in the previous, the same and the next day, or longer step.
        past_covariates: (B, L) each.
        future_covariates: (B, L + F) each.
        categorical: The names of the covariates whose values are category codes.
    """

    past_values: Tensor
    horizon: int
    season_lengths: Tensor
    timestamps: Tensor | None = None
    cycle_lengths: Tensor | None = None
    holidays: Tensor | None = None
    past_covariates: Mapping[str, Tensor] = {}
    future_covariates: Mapping[str, Tensor] = {}
    categorical: tuple[str, ...] = ()

    def select_steps(self, context: int, horizon: int, pad: bool = False) -> "ForecastInput":
        """Keep the last `context` past and the first `horizon` future steps. With `pad`, a shorter past is padded."""
        size = self.past_values.size(1)
        padding, first = max(context - size, 0) * pad, max(size - context, 0)

        def select(x: Tensor, fill: float = math.nan) -> Tensor:
            x = x[:, first : size + horizon]
            return F.pad(x, (0, 0) * (x.ndim - 2) + (padding, 0), value=fill) if padding else x

        return self._replace(
            past_values=select(self.past_values),
            horizon=horizon,
            timestamps=None if self.timestamps is None else select(self.timestamps),
            holidays=None if self.holidays is None else select(self.holidays, 0),
            past_covariates={name: select(x) for name, x in self.past_covariates.items()},
            future_covariates={name: select(x) for name, x in self.future_covariates.items()},
        )

    def append_values(self, values: Tensor) -> "ForecastInput":
        """Move the origin past the first future steps, which take these (B, n) `values`."""
        count = values.size(1)
        return self._replace(
            past_values=torch.cat([self.past_values, values], 1),
            horizon=self.horizon - count,
            past_covariates={name: F.pad(x, (0, count), value=math.nan) for name, x in self.past_covariates.items()},
        )


class InputRequirements(NamedTuple):
    """The optional parts of a `ForecastInput` that a network reads. The others are not built.

    Attributes:
        calendar: `timestamps` and `cycle_lengths`.
        covariates: `past_covariates` and `future_covariates`.
        special_days: `holidays`, and paydays as a covariate.
        earlier_years: The years before the context, summarized as one future covariate.
        full_horizon: The network's whole horizon, even where fewer steps are asked for.
    """

    calendar: bool = False
    covariates: bool = False
    special_days: bool = False
    earlier_years: bool = False
    full_horizon: bool = False


@runtime_checkable
class InputConsumer(Protocol):
    """What a data module needs to know of a `Forecaster`."""

    context: int
    horizon: int
    requirements: InputRequirements

    def get_prediction_length(self, horizon: int) -> int:
        """Return the steps that one forward pass forecasts when `horizon` steps are requested."""
        ...
