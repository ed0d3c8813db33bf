"""Aligns transactions to the periods that contain them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsformer.forecasting.data.alignment import Alignment, reject_outliers, sort_rows
from tsformer.forecasting.data.calendars import Calendar, Counter, Fixed
from tsformer.forecasting.data.frequency import Frequency, infer_calendar
from tsformer.tables.observations import Observations
from tsformer.tables.options import ReadOptions
from tsformer.tables.time_units import DAY, HOUR, Ints


def align_to_periods(data: Observations, options: ReadOptions) -> Alignment:
    """Align each row to its period. Rows of a first or last period that the data covers only in part are omitted."""
    reject_outliers(data)
    data.remove_rejected_series()
    table, times = data.table, data.times
    if options.freq and not times.is_counter:
        frequency = Frequency.parse(options.freq)
    else:
        fit = infer_calendar(np.sort(pd.unique(times.wall)), times.is_counter)
        if (times.wall % DAY).any() and not (fit.exact_fraction == 1 and (fit.fill > 0.5 or times.is_counter)):
            table.raise_error(
                "the times are irregular: name the periods to aggregate over, such as --freq D or --freq h"
            )
        calendar = fit.calendar if fit.exact_fraction == 1 else Fixed(DAY)
        frequency = Frequency(calendar, calendar)

    absolute = times.utc is not None and isinstance(frequency.starts, Fixed) and frequency.starts.step <= HOUR
    starts, labels = frequency.starts, replace(frequency.labels, zone=times.zone, absolute=absolute)
    if absolute:  # hours start on the local hour, which in India is half past in UTC
        starts = labels = labels.shift_through(int(times.instants[0] - times.wall[0]))
    codes, distinct = times.factorized if absolute or times.utc is None else pd.factorize(times.wall, sort=True)
    periods = starts.floor(distinct)
    first, last = _find_complete_periods(starts, distinct, periods)
    if options.last_period and periods[-1] > first:
        last = int(periods[-1]) - (options.last_period == "partial")
    for period, position in ((periods[0], "first"), (periods[-1], "last")):
        if not first <= period <= last:
            label = str(labels.get_timestamps(np.array([period]))[0]).removesuffix(" 00:00:00")
            table.notes.append(f"ignored the {position} period, {label}, which the data covers only in part")

    rows, bounds = sort_rows(data)
    steps = periods[codes[rows]]
    is_kept = (steps >= first) & (steps <= last)
    bounds = np.append(0, is_kept.cumsum())[bounds]
    return Alignment(rows[is_kept], bounds, steps[is_kept], (labels,), np.zeros(len(bounds) - 1, np.int64))


def _find_complete_periods(starts: Calendar, times: Ints, periods: Ints) -> tuple[int, int]:
    """Return the first and the last period to keep. A short history keeps its first, and any history keeps one."""
    distinct, first_rows = np.unique(periods, return_index=True)
    if len(distinct) < 2:
        return int(periods[0]), int(periods[-1])
    if grid := _infer_recording_grid(starts, times):
        neighbors = grid.get_times(grid.floor(times[[0, -1]]) + np.array([-1, 1]))
        starts_late, ends_early = starts.floor(neighbors) == periods[[0, -1]]
    else:  # a shop's last sale precedes midnight, so each day is compared with the others
        late = times[first_rows] - starts.get_times(distinct)
        early = starts.get_times(distinct + 1) - times[np.append(first_rows[1:], len(times)) - 1]
        starts_late, ends_early = (x[0] > 1.1 * np.quantile(x[1:], 0.95, method="higher") for x in (late, early[::-1]))
    return int(distinct[0] + (starts_late and len(distinct) > 3)), int(distinct[-1] - ends_early)


def _infer_recording_grid(starts: Calendar, times: Ints) -> Calendar | None:
    """Return the times at which rows are expected, if known. A period is complete once the next one is outside it."""
    if isinstance(starts, Counter):
        return starts
    fit = infer_calendar(times)
    if fit.exact_fraction == 1 and fit.fill > 0.95:
        return fit.calendar
    if np.diff(starts.get_times(np.arange(2)))[0] <= DAY and (times % DAY).any():
        return None
    days = infer_calendar(np.unique(times // DAY * DAY))
    return days.calendar if days.exact_fraction == 1 else Fixed(DAY)
