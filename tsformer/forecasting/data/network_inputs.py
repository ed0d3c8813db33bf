"""Builds a network's `ForecastInput` from windows of a panel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsformer.forecasting.data.calendars import (
    DAY,
    MINUTE,
    WEEK,
    Calendar,
    Counter,
    Fixed,
    Ints,
    Monthly,
    WeeklySchedule,
)
from tsformer.forecasting.data.panel import HOLIDAY_COVARIATE, Floats, Panel, find_usual_value
from tsformer.forecasting.data.special_days import find_holidays
from tsformer.forecasting.dates import DAYS_PER_YEAR, Dates
from tsformer.forecasting.inputs import ForecastInput, InputRequirements

PAYDAY_COVARIATE = "tsformer/day_of_month"
EARLIER_YEARS_COVARIATE = "tsformer/earlier_years"
MAX_EARLIER_YEARS = 30
MAX_FIRST_YEAR = 8  # a context of more years holds the yearly season itself
MIN_YEAR_FRACTION = 0.04  # of an earlier year that must precede the origin, for its effect to be estimated
MAX_OTHER_COVARIATES = 5  # the earlier years must not displace one of the user's covariates


@dataclass(frozen=True)
class InputBuilder:
    """Gathers what a network with these `requirements` reads, for up to `context` past and `horizon` future steps."""

    requirements: InputRequirements
    context: int
    horizon: int

    def build_inputs(
        self, panel: Panel, series: Ints, origins: Ints, past_values: Tensor, season_lengths: Ints
    ) -> ForecastInput:
        """`past_values` (B, L) are those of `series`, up to their `origins`."""
        inputs = ForecastInput(past_values, self.horizon, torch.from_numpy(season_lengths))
        if not any(self.requirements):
            return inputs
        panel, positions = panel.take(series), origins[:, None] + np.arange(-past_values.size(1), self.horizon)
        if self.requirements.covariates:
            inputs = _add_covariates(inputs, panel, positions)
        if self.requirements.calendar:
            inputs = _add_calendar(inputs, panel, positions, self.requirements.special_days)
        covariate_count = len(inputs.past_covariates) + len(inputs.future_covariates)
        if self.requirements.earlier_years and covariate_count <= MAX_OTHER_COVARIATES:
            inputs = _add_earlier_years(inputs, panel, origins)
        return inputs


def compute_cycle_lengths(calendar: Calendar) -> Floats:
    """The steps in a day, a week and a year, or 0. Steps of under a minute have no cycle within a network's context."""
    lengths = np.zeros(3)
    if isinstance(calendar, Monthly):
        lengths[2] = 12 * len(calendar.days) / calendar.months
    elif isinstance(calendar, WeeklySchedule):
        lengths[:] = len(calendar.clock) * np.r_[1, len(calendar.weekdays) * np.array([1, DAYS_PER_YEAR / 7])]
    elif isinstance(calendar, Fixed) and not isinstance(calendar, Counter) and calendar.step >= MINUTE:
        lengths[:] = np.array([DAY, WEEK, DAYS_PER_YEAR * DAY]) / calendar.step
    return lengths * (lengths > 1.5)


def _add_covariates(inputs: ForecastInput, panel: Panel, positions: Ints) -> ForecastInput:
    is_inside = (positions >= panel.starts[:, None]) & (positions < panel.ends[:, None])
    past, future, categorical, size = {}, {}, [], inputs.past_values.size(1)
    for name, column in panel.covariates.items():
        if name in panel.neutralized and name in panel.past:
            continue
        if column.dtype.kind == "f":
            values = np.where(is_inside, column.to_numpy().take(positions, mode="wrap"), np.nan)
        else:
            codes = column.array.codes.take(positions, mode="wrap")
            values = np.where(is_inside & (codes >= 0), codes, np.nan)
            categorical.append(name)
        if name in panel.neutralized:
            values[:, size:] = [[find_usual_value(row, name in categorical)] for row in values[:, :size]]
        if name in panel.past:
            past[name] = torch.from_numpy(values[:, :size])
        else:
            future[name] = torch.from_numpy(values)
    return inputs._replace(past_covariates=past, future_covariates=future, categorical=tuple(categorical))


def _add_calendar(inputs: ForecastInput, panel: Panel, positions: Ints, with_special_days: bool) -> ForecastInput:
    timestamps, cycle_lengths = np.full(positions.shape, np.nan), np.zeros((len(panel), 3), np.float32)
    holidays = np.zeros((*positions.shape, 3), np.float32) if with_special_days and panel.holidays else None
    holiday_names = np.zeros(positions.shape)
    for calendar, series in panel.group_by_calendar():
        if isinstance(calendar, Counter):
            continue
        # Windows that start at one step share their times. One more step on each side gives the spans of the others.
        first_steps, window = np.unique(positions[series, 0] + panel.shifts[series], return_inverse=True)
        steps = first_steps[:, None] + np.arange(-1, positions.shape[1] + 2)
        times = (
            pd.DatetimeIndex(calendar.get_timestamps(steps.ravel()))
            .tz_localize(None)
            .as_unit("us")
            .asi8.reshape(steps.shape)
        )
        timestamps[series] = (times[:, 1:-2] / DAY)[window]
        if set(panel.season) <= set(calendar.periods):
            cycle_lengths[series] = compute_cycle_lengths(calendar)
        if holidays is not None and panel.holidays:
            holidays[series], holiday_names[series] = (x[window] for x in find_holidays(panel.holidays, times // DAY))
    if holidays is not None and HOLIDAY_COVARIATE in panel.neutralized:
        holidays[:, inputs.past_values.size(1) :] = holiday_names[:, inputs.past_values.size(1) :] = 0
    inputs = inputs._replace(
        timestamps=torch.from_numpy(timestamps),
        cycle_lengths=torch.from_numpy(cycle_lengths),
        holidays=None if holidays is None else torch.from_numpy(holidays),
    )
    if holidays is not None and not cycle_lengths[:, 0].any():  # no holiday recurs within a context of sub-daily steps
        inputs = _add_categories(inputs, HOLIDAY_COVARIATE, torch.from_numpy(holiday_names))
    return _add_paydays(inputs) if with_special_days and panel.paydays else inputs


def _add_earlier_years(inputs: ForecastInput, panel: Panel, origins: Ints) -> ForecastInput:
    """Add the mean of the same weekday and hour in the years before the context. A holiday takes its date instead."""
    assert inputs.cycle_lengths is not None
    size, columns = inputs.past_values.size(1), {}
    offsets = np.arange(-size, inputs.horizon)
    for row in np.flatnonzero(origins - panel.starts > size):
        _, week, year = inputs.cycle_lengths[row].tolist()
        length, multiple = origins[row] - panel.starts[row], max(week, 1)
        if not year or (first := size // year + 1) > MAX_FIRST_YEAR:
            continue
        # The covariate's effect is estimated where it overlaps the context. A short overlap fits only the trend.
        if length - first * year < (size / 2 if first > 1 else MIN_YEAR_FRACTION * year):
            continue
        years = np.arange(first, max((length - size) // year, first) + 1)[:MAX_EARLIER_YEARS, None]
        lags = np.round(years * year / multiple) * multiple
        is_holiday = np.zeros(len(offsets), bool)
        if inputs.holidays is not None and week:
            is_holiday = inputs.holidays[row, :, 1].numpy() > 0
        lags = np.where(is_holiday, np.round(years * DAYS_PER_YEAR) * week / 7, lags)
        sources = offsets - np.round(lags).astype(np.int64)
        values = panel.values.take(origins[row] + sources, mode="clip")
        is_same_kind = is_holiday | ~np.isin(sources, sources[:, is_holiday])
        values = np.where((sources >= -length) & (sources < 0) & is_same_kind, values, np.nan)
        columns[row] = torch.from_numpy(values).nanmean(0)
    if not columns:
        return inputs
    covariate = torch.full((len(panel), len(offsets)), torch.nan, dtype=torch.float64)
    covariate[list(columns)] = torch.stack(list(columns.values()))
    return inputs._replace(future_covariates={**inputs.future_covariates, EARLIER_YEARS_COVARIATE: covariate})


def _add_paydays(inputs: ForecastInput) -> ForecastInput:
    """Add the day of the month as a categorical covariate. A month's last three days count from its end."""
    assert inputs.timestamps is not None and inputs.cycle_lengths is not None
    dates = Dates.from_days(inputs.timestamps.nan_to_num().floor().long())
    days_left = dates.count_days_in_month() - dates.day_of_month
    codes = torch.where(days_left <= 3, 31 + days_left, dates.day_of_month) * (inputs.cycle_lengths[:, 1:2] > 0)
    return _add_categories(inputs, PAYDAY_COVARIATE, codes.double())


def _add_categories(inputs: ForecastInput, name: str, codes: Tensor) -> ForecastInput:
    covariates = {**inputs.future_covariates, name: codes}
    return inputs._replace(future_covariates=covariates, categorical=(*inputs.categorical, name))
