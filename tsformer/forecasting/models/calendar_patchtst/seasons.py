"""Lookups of the same phase in earlier cycles, for what the regression's fixed seasons miss.

A lookup has a row for each past step, as forecast from the step before it, and then a row for each query.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tsformer.forecasting.dates import compute_weekday, compute_year_start
from tsformer.forecasting.models.calendar_patchtst.operators import (
    compute_mean,
    compute_median,
    compute_moving_average,
    compute_running_maximum,
    gather_steps,
)
from tsformer.forecasting.models.calendar_patchtst.regression import Regression
from tsformer.forecasting.models.calendar_patchtst.target import Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline

CYCLE_COUNT = 7
CYCLE_DECAY = 0.75
MEDIAN_SIZE = 7


class Rows(NamedTuple):
    """(B, R) each: a step's index among the M steps, its time counted from the first past step, and its lead."""

    column: Tensor
    time: Tensor
    lead: Tensor


class Lookup(NamedTuple):
    """The earlier steps for each row, as a (B, R, CYCLE_COUNT) index and mask; and (B, R) cycles to the first one."""

    source: Tensor
    is_valid: Tensor
    cycles: Tensor

    def average(self, x: Tensor, weights: Tensor, similarity: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """Return the decaying mean of (B, T, C) values with (B, T) `weights`, and (B, R, 1) its total weight."""
        decay = CYCLE_DECAY ** torch.arange(CYCLE_COUNT, device=x.device)
        weights = (gather_steps(weights, self.source) * self.is_valid * similarity * decay)[..., None]
        total = weights.sum(2)
        return (gather_steps(x, self.source) * weights).sum(2) / total.clamp(min=1e-6), total


class Seasons(NamedTuple):
    """The seasonal structure.

    Attributes:
        periods: (B, 3), the short, the long and the detected season, or 0 if there is none within the history.
        lookups: One for each of those.
        components: (B, R, 5, V). Each is an estimate of a row's value, less its level.
        adjusted: (B, T, 5, V), the views less `components`.
        anomalies: (B, R, 4, V), short departures that recur: by the long season, date, nth weekday, detected season.
        reliability: (B, 6), how well the past supports the short season's lookup, the long one's, and each anomaly.
    """

    periods: Tensor
    lookups: tuple[Lookup, ...]
    components: Tensor
    adjusted: Tensor
    anomalies: Tensor
    reliability: Tensor


def detect_period(autocorrelation: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lag of the most prominent autocorrelation peak, or 0 for none, and that prominence."""
    lags = torch.arange(autocorrelation.size(1), device=length.device)
    rise = autocorrelation + compute_running_maximum(-autocorrelation)
    prominence, lag = (rise.minimum(1.5 * autocorrelation) * (lags <= length / 2.5)).max(1, keepdim=True)
    return (lag * (prominence > 0.12 + 1.2 * length.rsqrt())).float(), prominence


def decompose_seasons(target: Target, timeline: Timeline, fit: Regression, detected: Tensor, rows: Rows) -> Seasons:
    size, views, weights = target.observed.size(1), target.views, fit.weights
    day, week, year = timeline.cycle_lengths[:, None].unbind(-1)
    short = torch.where(day > 0, day, torch.where(week > 0, week, torch.where(year > 0, year, detected)))
    periods = torch.cat([short, torch.where(day > 0, week, year * (week > 0)), detected], 1)
    periods = periods * (periods < target.length)
    short, long, detected = periods[:, None].unbind(-1)
    lookups = build_lookups(timeline, rows, periods, size)
    recency, reliability = weights * target.recency, []

    def smooth(x: Tensor, window: Tensor) -> Tensor:
        return compute_moving_average(x, weights, window, target.length)

    def predict(x: Tensor, lookup: Lookup, source_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Look up deviations `x`. Also return the slope of `x` on its lookup, as a factor that shrinks it."""
        mean, total = lookup.average(x, source_weights)
        mean = mean * total / (total + 0.1)
        products = compute_mean(torch.stack([x * mean[:, :size], mean[:, :size].square()], 2), recency)
        slope = (products[:, :, 0] / products[:, :, 1].clamp(min=1e-8)).clamp(0.0, 1.2)
        reliability.append(slope.mean(-1))
        return mean, slope

    in_levels, in_differences = gather_steps(fit.effects.flatten(2), rows.column).chunk(2, -1)
    remainder = views - in_levels[:, :size]
    profile, slope = predict(remainder - smooth(remainder, short), lookups[0], weights)
    with_short = in_levels + profile * slope

    # The long season replaces the yearly harmonics, which cannot follow a dip of a few weeks.
    with_long = with_short - gather_steps(fit.yearly_effects, rows.column) * (long > 0)[..., None]
    remainder = views - with_long[:, :size]
    is_open = (weights > 0).float()
    smoothed = _compute_moving_median(remainder, is_open, short)
    source = torch.where(lookups[2].is_valid, lookups[2].source, lookups[1].source)
    with_long = with_long + predict(smoothed - smooth(smoothed, long), lookups[1]._replace(source=source), is_open)[0]

    anomalies = [predict(remainder - smoothed, lookup, is_open)[0] for lookup in lookups[1:4]]
    remainder = views - with_short[:, :size]
    anomalies.append(predict(remainder - smooth(remainder, detected), lookups[4], is_open)[0])

    # Without the regression: the same time on recent days of the same type.
    day_types = timeline.compute_day_types()
    day_type, source_type = gather_steps(day_types, rows.column)[..., None], gather_steps(day_types, lookups[0].source)
    similarity = 0.01 + 0.2 * (day_type * source_type > 0) + 0.79 * (day_type == source_type)
    recalled, total = lookups[0].average(views, weights.sqrt(), similarity)
    baseline = gather_steps(smooth(views, short), (rows.time - rows.lead).long().clamp(0, size - 1))
    recalled = torch.where(total > 1e-5, recalled, baseline * (short > 0)[..., None])

    components = torch.stack([in_levels, in_differences, with_short, with_long, recalled], 2)
    adjusted = (views[:, :, None] - components[:, :size]) * is_open[..., None, None]
    seasonal_lookups = (lookups[0], lookups[1], lookups[4])
    return Seasons(
        periods, seasonal_lookups, components, adjusted, torch.stack(anomalies, 2), torch.cat(reliability, 1)
    )


def _compute_moving_median(x: Tensor, is_known: Tensor, window: Tensor) -> Tensor:
    """The median of (B, T, V) values at a few steps across a (B, 1) `window`. It keeps edges and ignores holidays."""
    size, offsets = x.size(1), torch.arange(MEDIAN_SIZE, device=x.device) - MEDIAN_SIZE // 2
    stride = (window / MEDIAN_SIZE).round().clamp(min=1).long()
    source = torch.arange(size, device=x.device)[:, None] + offsets * stride[..., None]
    is_valid = (source >= 0) & (source < size) & (gather_steps(is_known, source.clamp(0, size - 1)) > 0)
    values = gather_steps(x, source.clamp(0, size - 1)).mT
    return compute_median(values, is_valid[:, :, None].expand_as(values)) * is_known[..., None]


def build_lookups(timeline: Timeline, rows: Rows, periods: Tensor, size: int) -> list[Lookup]:
    """By the short season, the long season, the date, the nth weekday of the month, and the detected season."""
    time, lead = rows.time[..., None], rows.lead[..., None]
    short, long, detected = periods[:, None, None].unbind(-1)
    day, week, year = timeline.cycle_lengths[:, None, None].unbind(-1)
    offsets, is_yearly = torch.arange(CYCLE_COUNT, device=time.device), (long == year) & (long > 0)
    day_phase = timeline.phases[..., 0]

    def look_up(period: Tensor, cycles: Tensor, lags: Tensor) -> Lookup:
        source = time - lags
        is_valid = (source >= 0) & (lags >= lead) & (period > 0)
        return Lookup(source.clamp(0, size - 1).long(), is_valid, cycles[..., 0])

    def find_lags(period: Tensor, multiple: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        cycles = (lead / ((period / multiple).round() * multiple).clamp(min=1)).ceil() + offsets
        return cycles, (cycles * period / multiple).round() * multiple

    def follow_clock(cycles: Tensor, lags: Tensor) -> tuple[Tensor, Tensor]:
        """Across a daylight saving change, the same local time is an hour nearer or farther."""
        source_phase = gather_steps(day_phase, (time - lags).clamp(0, size - 1).long())
        drift = (gather_steps(day_phase, rows.column)[..., None] - source_phase + 0.5) % 1 - 0.5
        return cycles, lags - (drift * day * (drift.abs() < 0.05)).round()

    cycles, lags = follow_clock(*find_lags(long, torch.where(is_yearly, week, 1)))  # a yearly lag keeps the weekday
    dates, is_dated = timeline.dates, timeline.is_dated[..., None]
    parts = torch.stack([dates.days, dates.year, dates.day_of_year, dates.compute_week_start()], -1)
    days, years, day_of_year, week_start = gather_steps(parts.int(), rows.column).chunk(4, -1)
    year_start = compute_year_start(years - cycles.int())
    date_lags = ((days - year_start - day_of_year) * week / 7).round()
    week_lags = (
        (days - year_start - week_start - compute_weekday(days - year_start - week_start - 3)) * week / 7
    ).round()
    return [
        look_up(short, *follow_clock(*find_lags(short))),
        look_up(long, cycles, lags),
        look_up(long * is_yearly, cycles, torch.where(is_dated, date_lags, (cycles * long).round())),
        look_up(long * is_yearly * is_dated, cycles, week_lags),
        look_up(detected, *find_lags(detected)),
    ]
