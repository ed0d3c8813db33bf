"""Guides: closed-form forecasts, in compressed units, from the end of the history and from earlier origins in it."""

from typing import NamedTuple

import torch
from torch import Tensor

from tsformer.forecasting.models.calendar_patchtst.operators import (
    compute_mean,
    compute_median,
    gather_steps,
    shift_right,
)
from tsformer.forecasting.models.calendar_patchtst.regression import Regression
from tsformer.forecasting.models.calendar_patchtst.seasons import Rows, Seasons
from tsformer.forecasting.models.calendar_patchtst.target import MAX_COMPRESSED, Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline

GUIDE_COUNT, REGRESSION_GUIDE_COUNT = 92, 78
COMPONENT_COUNT = 5
LEVEL_MEMORIES = (0.5, 3, 12, 60)
ORIGIN_COUNT, LEAD_COUNT = 16, 12
BACKTEST_COUNT = ORIGIN_COUNT * LEAD_COUNT


class Queries(NamedTuple):
    """J forecasts to make: BACKTEST_COUNT of past steps, then the Q real ones.

    Attributes:
        origin_ages: (B, ORIGIN_COUNT + 1), the past steps after each origin. The last is 0.
        origin: (J,), each query's index into those.
        rows: The T past steps, then the queries.
    """

    origin_ages: Tensor
    origin: Tensor
    rows: Rows

    @classmethod
    def from_steps(cls, target: Target, steps: Tensor) -> "Queries":
        size, device = target.observed.size(1), steps.device
        origin, lead_index = torch.arange(ORIGIN_COUNT, device=device), torch.arange(LEAD_COUNT, device=device)
        ages = (0.6 * target.length).floor().clamp(min=1).double() ** (
            0.25 + 0.75 * origin.double() / (ORIGIN_COUNT - 1)
        )
        ages = (ages + 0.4321).floor().float()  # an offset that keeps exact powers off the rounding boundary
        jitter = origin[:, None] * 0.618034 % 1  # or the leads would repeat the same phases
        leads = (1.4321 + (ages[..., None] - 1) * ((lead_index + jitter) / LEAD_COUNT) ** 2).floor()
        tested = (size - 1 - ages[..., None] + leads).flatten(1).clamp(0, size - 1)
        zeros = torch.zeros_like(target.length)
        past, future = zeros + size - target.age, zeros + steps
        index = torch.cat([past, tested, zeros + size + torch.arange(steps.size(0), device=device)], 1).long()
        time = torch.cat([past, tested, size + future], 1)
        rows = Rows(index, time, torch.cat([torch.ones_like(past), leads.flatten(1), future + 1], 1))
        origin = torch.cat([origin.repeat_interleave(LEAD_COUNT), torch.full_like(steps, ORIGIN_COUNT)])
        return cls(torch.cat([ages, zeros], 1), origin, rows)


class Smoother:
    """Exponentially weighted statistics of the steps before each query's origin."""

    def __init__(self, target: Target, queries: Queries, weights: Tensor) -> None:
        self.age, self.origin = target.age, queries.origin
        self.distance = target.age - queries.origin_ages[..., None]
        self.log_weights = torch.where((self.distance > 0) & (weights[:, None] > 0), weights[:, None].log(), -1e9)

    def compute_level(self, x: Tensor, memory: float | Tensor) -> Tensor:
        """(B, J, ...): the weighted mean of (B, T, ...) values."""
        return self._apply(self._compute_weights(memory), x)

    def compute_trend(self, x: Tensor, memory: float | Tensor) -> tuple[Tensor, Tensor]:
        """The value at the origin and the slope of a weighted least-squares line through (B, T, V) values."""
        weights = self._compute_weights(memory)
        mean_distance = (weights * self.distance).sum(-1, keepdim=True)
        centered = mean_distance - self.distance
        slope_weights = weights * centered / ((weights * centered.square()).sum(-1, keepdim=True) + 0.1)
        return self._apply(weights + slope_weights * (mean_distance - 1), x), self._apply(slope_weights, x)

    def _compute_weights(self, memory: float | Tensor) -> Tensor:
        memory = memory[..., None] if isinstance(memory, Tensor) else memory
        return (self.log_weights - self.distance / memory).softmax(-1) * (self.log_weights > -1e8)

    def _apply(self, weights: Tensor, x: Tensor) -> Tensor:
        return (weights @ x.flatten(2))[:, self.origin].unflatten(2, x.shape[2:])


def compute_guides(
    target: Target, fit: Regression, seasons: Seasons, autocorrelation: Tensor, queries: Queries
) -> tuple[dict[str, Tensor], Tensor]:
    """Return named groups of (B, J, n) guides, and (B, J, 18) statistics of the values that the lookups recall."""
    size, lead = target.observed.size(1), queries.rows.lead[:, target.observed.size(1) :, None]
    robust, plain = Smoother(target, queries, fit.weights), Smoother(target, queries, target.observed)
    memories = (*LEVEL_MEMORIES, 0.3 * target.length)
    levels = [robust.compute_level(seasons.adjusted, memory) for memory in memories]
    smoothed = [seasons.components[:, size:] + level for level in levels]

    # Where every earlier cycle has a gap, the long season is unknown, and the yearly harmonics stand in for it.
    long = seasons.lookups[1]
    is_gap = long.is_valid[:, size:, 0] & (
        gather_steps(target.observed, long.source[:, size:]) * long.is_valid[:, size:]
    ).sum(-1).eq(0)
    is_replaced = is_gap[..., None, None] & (torch.arange(COMPONENT_COUNT, device=lead.device) == 3)[:, None]
    smoothed = [torch.where(is_replaced, x[:, :, 1:2], x) for x in smoothed]

    # Trends of the seasonally adjusted series. Local ones are damped.
    adjusted, seasonal = seasons.adjusted[:, :, 2], seasons.components[:, size:, 2]
    latest, trends = smoothed[0][:, :, 2], []
    for memory in LEVEL_MEMORIES[1:]:
        level, slope = robust.compute_trend(adjusted, memory)
        growth = slope * 4 * memory * (1 - torch.exp(-lead / (4 * memory)))
        trends += [seasonal + level + growth, latest + growth]
    paired = fit.weights * shift_right(fit.weights) * (target.age < target.length)
    changes = (adjusted - shift_right(adjusted)) * (paired > 0)[..., None]
    drift = Smoother(target, queries, (paired > 0).float()).compute_level(changes, 0.5 * target.length)
    trends += [latest + drift * lead, smoothed[1][:, :, 2] + drift * (lead + 2.5)]
    persistence = gather_steps(autocorrelation, lead.long().clamp(max=size - 1))
    trends.append(torch.lerp(smoothed[3][:, :, 2], latest, persistence))

    anomalies = seasons.anomalies[:, size:]
    recurring = torch.cat(
        [smoothed[2][:, :, 3:4] + anomalies[:, :, :3], smoothed[2][:, :, 2:3] + anomalies[:, :, ::3]], 2
    )
    is_closed = gather_steps(fit.is_closed, queries.rows.column[:, size:])[..., None]
    groups = {"levels": torch.cat(smoothed, 2), "trends": torch.stack(trends, 2), "anomalies": recurring}
    groups = {
        name: torch.where(is_closed, target.zero[..., None], target.convert_views(x)) for name, x in groups.items()
    }

    # The remaining guides use neither the regression nor its weights, and so cannot share its mistakes.
    values = target.compressed[..., None]
    flat = [plain.compute_level(values, memory) for memory in (0.1, 6, 64)]
    minimum = values.masked_fill(target.observed[..., None] == 0, MAX_COMPRESSED).amin(1, keepdim=True)
    groups["flat"] = torch.cat([*flat, torch.zeros_like(lead), minimum.expand_as(lead)], -1)
    repeats, statistics = [], []
    for lookup, period in zip(seasons.lookups, seasons.periods[:, None].unbind(-1), strict=True):
        recalled = gather_steps(target.compressed, lookup.source)
        is_known = lookup.is_valid & (gather_steps(target.observed, lookup.source) > 0)
        has_change = target.observed * is_known[:, :size, 0]
        change = ((target.compressed - recalled[:, :size, 0]) * has_change)[..., None]
        growth = Smoother(target, queries, has_change).compute_level(change, (period / 4).clamp(min=2))
        recalled, is_known = recalled[:, size:], is_known[:, size:]
        has_last, has_any = is_known[..., :1], is_known.sum(-1, keepdim=True) > 0
        median = torch.where(has_any, compute_median(recalled, is_known)[..., None], flat[1])
        last = torch.where(has_last, recalled[..., :1], median)
        repeats += [last, last + growth * lookup.cycles[:, size:, None] * has_last, median]
        deviations = (recalled - median) * is_known
        spreads = [deviations.amin(-1), deviations.amax(-1), deviations.abs().mean(-1), deviations[..., 1]]
        is_zero = is_known & (recalled <= target.zero[..., None] + 1e-4)
        statistics += [
            target.divide_by_noise(torch.stack(spreads, -1)),
            torch.stack([is_known, is_zero], -1).sum(2) / 4,
        ]
    groups["repeats"] = torch.cat(repeats, -1)
    return {name: x.clamp(-MAX_COMPRESSED, MAX_COMPRESSED) for name, x in groups.items()}, torch.cat(statistics, -1)


def compute_event_errors(
    target: Target, timeline: Timeline, fit: Regression, seasons: Seasons, effect: Tensor
) -> Tensor:
    """(B, Q, G) lower bounds on the guides' errors at rare events, which backtests seldom include.

    A guide that ignores covariates is charged with their (B, Q, 1) `effect`. On a holiday, the lookup by day type and
    the other guides are charged with their errors on past holidays.
    """
    size, device = target.observed.size(1), effect.device
    index = torch.arange(GUIDE_COUNT, device=device)
    is_level = index < 2 * COMPONENT_COUNT * (len(LEVEL_MEMORIES) + 1)
    is_by_day_type = is_level & (index % COMPONENT_COUNT == COMPONENT_COUNT - 1)
    is_univariate = is_by_day_type | (index >= REGRESSION_GUIDE_COUNT)
    is_holiday = timeline.holidays[..., 1].clamp(max=1) * (timeline.cycle_lengths[:, :1] > 0)
    residuals = torch.stack([fit.residuals[..., 0], seasons.adjusted[:, :, -1, 0]], -1).abs()
    by_regression, by_day_type = compute_mean(residuals, is_holiday[:, :size] * target.observed).chunk(2, -1)
    holiday_errors = torch.where(is_by_day_type, by_day_type, by_regression) * is_holiday[:, size:, None]
    return holiday_errors.maximum(0.5 * effect.abs() * is_univariate)


def compute_guide_errors(
    groups: dict[str, Tensor], target: Target, fit: Regression, seasons: Seasons, queries: Queries
) -> tuple[Tensor, Tensor]:
    """Return each guide's (B, Q, G) log error in backtests of a similar lead, and (B, Q, 1) their log total weight."""
    size, noise = target.observed.size(1), target.noise[..., None]
    tested = queries.rows.column[:, size : size + BACKTEST_COUNT]
    actual, inflation = (gather_steps(x, tested)[..., None] for x in (target.compressed, fit.inflation.clamp(max=2.5)))
    errors = [
        (guides[:, :BACKTEST_COUNT] - actual).abs() * (1 if name in ("flat", "repeats") else inflation)
        for name, guides in groups.items()
    ]
    log_lead = queries.rows.lead[:, size:].log()
    distance = log_lead[:, BACKTEST_COUNT:, None] - log_lead[:, None, :BACKTEST_COUNT]
    # A backtest in the first cycle of the long season says little about the guides that look that season up.
    relevance = 0.1 + 0.9 * seasons.lookups[1].is_valid[:, size : size + BACKTEST_COUNT, 0]
    relevance = gather_steps(target.observed, tested) * relevance / relevance.amax(1, keepdim=True)
    weights = relevance[:, None] / (1 + distance.square()).square()
    total = weights.sum(-1, keepdim=True) + 1e-6
    roots = (weights @ (torch.cat(errors, -1) + 0.05 * noise).sqrt() + 1e-6 * noise.sqrt()) / total
    return 2 * roots.log(), total.log()
