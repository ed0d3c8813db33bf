"""The design matrix: regressors for the trend, the calendar, holidays and covariates."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.models.calendar_patchtst.operators import compress, compute_running_maximum, shift_right
from tsformer.forecasting.models.calendar_patchtst.target import Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline

RAMP_COUNT = 14
MAX_EXTRAPOLATION = 0.35  # of a covariate's past range


class Design(NamedTuple):
    """A (B, M, K) matrix, and the columns of each named group. The coefficients of a group share a prior variance."""

    matrix: Tensor
    groups: dict[str, slice]

    @classmethod
    def from_groups(cls, groups: dict[str, Tensor]) -> "Design":
        slices, start = {}, 0
        for name, columns in groups.items():
            slices[name] = slice(start, start := start + columns.size(-1))
        return cls(torch.cat(list(groups.values()), -1), slices)

    def get_columns(self, prefix: str) -> slice:
        """The columns of the consecutive groups whose names start with `prefix`."""
        slices = [columns for name, columns in self.groups.items() if name.startswith(prefix)]
        return slice(slices[0].start, slices[-1].stop)


class Covariates(NamedTuple):
    """(B, M, C) each: the standardized values, the previous step's, two trailing means, and 1 where unknown."""

    values: Tensor
    previous: Tensor
    short_mean: Tensor
    long_mean: Tensor
    unknown: Tensor

    @classmethod
    def from_values(cls, raw: Tensor, target: Target, timeline: Timeline, selection: Tensor) -> "Covariates":
        """`raw` is (B, C, T + F). An unknown value decays from the last known one to the mean, as in an AR(1) model."""
        size, index = target.observed.size(1), torch.arange(raw.size(-1), device=raw.device)
        is_known = ~raw.isnan() & F.pad(target.started, (0, raw.size(-1) - size), value=True)[:, None]
        weights = is_known[..., :size] * target.observed[:, None].to(raw.dtype)
        weights, x = weights / weights.sum(-1, keepdim=True).clamp(min=1), raw.nan_to_num()
        mean = (x[..., :size] * weights).sum(-1, keepdim=True)
        std = ((x[..., :size] - mean).square() * weights).sum(-1, keepdim=True).sqrt()
        varies = std > 100 * torch.finfo(raw.dtype).eps * mean.abs()
        x = compress(torch.where(is_known & varies, (x - mean) / std.clamp(min=1e-30), 0).float()).clamp(-8, 8)
        past = x[..., :size]
        low, high = past.amin(-1, keepdim=True), past.amax(-1, keepdim=True)
        x = x.maximum(low - MAX_EXTRAPOLATION * (high - low)).minimum(high + MAX_EXTRAPOLATION * (high - low))

        persistence = (past[..., 1:] * past[..., :-1]).sum(-1, keepdim=True) / (past.square().sum(-1, True) + 1e-6)
        last_known = compute_running_maximum(index * is_known)
        x = x.gather(-1, last_known) * (persistence.clamp(1e-3, 1.0).log() * (index - last_known)).exp()
        day, sums = timeline.cycle_lengths[:, :1, None], F.pad(x.cumsum(-1), (1, 0))
        windows = (day / 3).clamp(min=3).long(), (2 * day).clamp(min=10).long()
        trailing = [(sums[..., 1:] - sums.gather(-1, (index + 1 - n).clamp(min=0).expand_as(x))) / n for n in windows]
        parts = (x, F.pad(x[..., :-1], (1, 0)), *trailing, (~is_known & varies).float())
        return cls(*(part[..., selection].mT for part in parts))


def build_design(target: Target, timeline: Timeline, covariates: Covariates | None) -> Design:
    time, length, cycles = timeline.time, target.length, timeline.cycle_lengths
    day, _, year = cycles[:, None].unbind(-1)

    def compute_coverage(period: Tensor, min_cycles: float) -> Tensor:
        """Fades in a cycle's columns as the history comes to span it."""
        return ((length / period.clamp(min=1) - min_cycles) * 2).clamp(0, 1)[..., None]

    shortest = cycles.masked_fill(cycles == 0, 1e9).amin(1, keepdim=True)
    ramp_width = (length / RAMP_COUNT).maximum(shortest * (shortest < length)).clamp(min=4)
    knots = torch.arange(1, RAMP_COUNT + 1, device=time.device)
    linear = (time / length).clamp(-1, 0)[..., None]
    daily = timeline.compute_fourier_terms(0, 12) * compute_coverage(day, 0.7)
    yearly = timeline.compute_fourier_terms(2, 6) * compute_coverage(year, 0.9)
    weekend = timeline.weekdays[..., 5:].sum(-1, keepdim=True)
    groups = {
        "trend/intercept": torch.full_like(linear, 10),
        "trend/linear": 3 * linear,
        "trend/ramps": 1.5 * (((time + 1) / ramp_width)[..., None] + knots).clamp(0, 1) - 1.5,
        "yearly/low": yearly[..., :4],
        "yearly/high": yearly[..., 4:],
        "daily/low": daily[..., :8],
        "daily/high": daily[..., 8:],
        "weekend_daily": 0.7 * weekend * daily[..., :12],
        "weekdays": 1.5 * timeline.weekdays,
        "month": timeline.compute_month_terms() * compute_coverage(year / 12, 4),
        "holiday": 1.5 * timeline.holidays[..., 1:2],
        "holiday_neighbors": 0.7 * timeline.holidays[..., ::2],
        "holiday_daily": 0.7 * timeline.holidays[..., 1:2] * (1 - weekend) * daily[..., :4],
    }
    # An effect may vary with the hour or, for longer steps, with the weekend and with age.
    modulators = torch.where(day[..., None] > 0, daily[..., :2], torch.cat([weekend, linear], -1))
    for index, (x, *lagged, _) in enumerate(zip(*(p.split(1, -1) for p in covariates or ()), strict=True)):
        bends = [0.6 * F.relu(x - 0.6), 0.6 * F.relu(-x - 0.6), 0.2 * x.square()]
        groups[f"covariate{index}/linear"] = x
        groups[f"covariate{index}/bends"] = torch.cat(bends, -1)
        groups[f"covariate{index}/lags"] = 0.4 * torch.cat(lagged, -1)
        groups[f"covariate{index}/interactions"] = 0.3 * x * modulators
    return Design.from_groups(groups)


def difference_design(matrix: Tensor) -> Tensor:
    """The first differences of (B, T, K) regressors, with the intercept's column as a drift."""
    return torch.cat([torch.ones_like(matrix[..., :1]), (matrix - shift_right(matrix))[..., 1:]], -1)
