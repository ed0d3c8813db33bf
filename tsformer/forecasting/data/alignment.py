"""Aligns each row to a step of its series' calendar, and rejects the rows that have none."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import Calendar, Counter, Fixed, Monthly
from tsformer.forecasting.data.frequency import MAX_OFFSET, MIN_FILL, Fit, Frequency, infer_calendar
from tsformer.tables.observations import Observations
from tsformer.tables.time_axis import sort_distinct
from tsformer.tables.time_units import DAY, MONDAY, WEEK, Ints

AGGREGATE_ADVICE = "combine rows with --aggregate sum, mean or last, and --freq"


@dataclass(frozen=True)
class Alignment:
    """Rows sorted by series and then by time.

    Attributes:
        rows: The position of each in the table.
        bounds: The index at which each series starts, and the total.
        steps: The calendar step of each.
        calendars: The calendars in use.
        calendar_of: The index in `calendars` for each series.
    """

    rows: Ints
    bounds: Ints
    steps: Ints
    calendars: tuple[Calendar, ...]
    calendar_of: Ints


def align_timestamps(data: Observations, freq: str | None = None) -> Alignment:
    """Align the rows of `data`. Series with a repeated, outlying or off-grid time are removed from it."""
    if freq is None or str(Frequency.parse(freq).labels) == "business days":
        _remove_rare_weekdays(data)
    while True:
        aligner = _Aligner(data)
        aligner.reject_repeats(data.times.factorized[0][aligner.rows], "repeats the time of")
        reject_outliers(data)
        if not data.remove_rejected_series():
            alignment = aligner.align(freq)
            if not data.remove_rejected_series():
                return alignment


def sort_rows(data: Observations) -> tuple[Ints, Ints]:
    """Return the `rows` and the `bounds` of an `Alignment`."""
    ranks, distinct = data.times.factorized
    keys, row_bits = data.series * len(distinct) + ranks, len(ranks).bit_length()
    if (len(data.keys) * len(distinct)).bit_length() + row_bits < 63:  # a plain sort is several times faster
        rows = np.sort(keys << row_bits | np.arange(len(keys))) & (2**row_bits - 1)
    else:
        rows = np.argsort(keys, kind="stable")
    return rows, np.append(0, np.bincount(data.series, minlength=len(data.keys)).cumsum())


def reject_outliers(data: Observations) -> None:
    """A mistyped year would become a vast gap, and at the end it would date the whole forecast."""
    ranks, distinct = data.times.factorized
    gaps = np.diff(distinct)
    if len(gaps) < 4:
        return
    widest = int(gaps.argmax())
    before, after, others = widest + 1, len(gaps) - widest, np.delete(gaps, widest)
    is_last = after == 1 and gaps[widest] > max(10 * others.max(), 100 * np.median(others))
    is_first = before == 1 and gaps[widest] > max(2 * others.sum(), 100 * np.median(others))
    if is_last or is_first or (min(before, after) <= 3 and gaps[widest] > 100 * others.sum()):
        problem = "lies far from all the other times: correct it, or remove its row"
        data.reject_rows(ranks == widest + (after <= before), data.time_column, problem)


def _remove_rare_weekdays(data: Observations) -> None:
    """Remove the few rows on a weekday that is otherwise absent from a nearly complete five-day or six-day week."""
    if data.times.is_counter:
        return
    ranks, distinct = data.times.factorized
    wall = distinct if data.times.utc is None else data.times.wall
    days = np.sort(pd.unique((wall - MONDAY) // DAY))
    counts, week_count = np.bincount(days % 7, minlength=7), (days[-1] - days[0] + 1) / 7
    is_regular = counts >= MIN_FILL * np.floor(week_count)
    is_rare = ~is_regular & (counts <= max(week_count / 4, 1))
    # A weekday that has occurred in each of the last two weeks has become regular.
    is_rare &= np.bincount(days[days > days[-1] - 14] % 7, minlength=7) < 2
    if week_count >= 2.5 and is_regular.sum() >= 5 and (is_regular | is_rare).all() and counts[is_rare].any():
        is_removed = is_rare[(wall - MONDAY) % WEEK // DAY]
        reason = "a day of the week that has almost no other rows; --freq D keeps it"
        data.remove_rows(is_removed[ranks] if data.times.utc is None else is_removed, reason)


class _Aligner:
    def __init__(self, data: Observations) -> None:
        self.data, self.times = data, data.times
        self.rows, self.bounds = sort_rows(data)
        self.sizes = np.diff(self.bounds)
        self.starts = self.bounds[:-1][self.sizes > 0]
        self.continues_series = np.ones(len(self.rows), bool)
        self.continues_series[self.starts] = False

    def align(self, freq: str | None) -> Alignment:
        sizes = self.sizes
        longest = self._get_rows(int(sizes.argmax()))
        shared = self._fit_frequency(freq, longest) if freq else self._infer(longest)
        if not freq and (shared.regularity < MIN_FILL or len(longest) < 3):
            shared = max(self._infer(self.rows), shared, key=lambda fit: not fit.off_grid_fraction)
        steps, offsets = self._compute_steps(shared.calendar, self.rows)

        # A series that is off the shared grid, or never advances by a single step, may have its own calendar.
        gaps = np.where(self.continues_series, np.diff(steps, prepend=0), -1)
        is_off_grid = self._count_by_series((offsets > MAX_OFFSET) | (gaps == 0)) > 0
        is_shifted = (self._count_by_series(offsets > 0) == sizes) & (sizes > 0)
        is_coarser = (self._count_by_series(gaps == 1) == 0) & (sizes > 3) & (not freq)
        calendars, calendar_of = {shared.calendar: 0}, np.zeros(len(sizes), np.int64)
        for series in np.flatnonzero(is_off_grid | is_shifted | is_coarser).tolist() if len(self.starts) > 1 else ():
            rows = self._get_rows(series)
            if len(rows) < 3 or freq:
                series_fit = self._fit(
                    shared.calendar.shift_through(int(self._get_clock(shared.calendar)[rows[-1]])), rows
                )
            else:
                series_fit = self._infer(rows)
            if not series_fit.off_grid_fraction and (is_off_grid[series] or series_fit.fill >= MIN_FILL):
                span = slice(self.bounds[series], self.bounds[series + 1])
                steps[span], offsets[span] = self._compute_steps(series_fit.calendar, rows)
                calendar_of[series] = calendars.setdefault(series_fit.calendar, len(calendars))

        problem = f"is off the grid of the other times ({shared.calendar}): correct it, or {AGGREGATE_ADVICE}"
        if shared.off_grid_fraction == 1 and not calendar_of[sizes.argmax()]:
            self.data.table.raise_cell_error(self.data.time_column, int(self.rows[offsets.argmax()]), problem)
        if (offsets > MAX_OFFSET).any():
            self.data.reject_rows(self._restore_order(offsets > MAX_OFFSET), self.data.time_column, problem)
        self.reject_repeats(steps, f"falls on the same step ({shared.calendar}) as")
        used, calendar_of[sizes > 0] = np.unique(calendar_of[sizes > 0], return_inverse=True)
        return Alignment(self.rows, self.bounds, steps, tuple(map(list(calendars).__getitem__, used)), calendar_of)

    def reject_repeats(self, steps: Ints, relation: str) -> None:
        is_repeat = self.continues_series & (np.diff(steps, prepend=0) == 0)
        if is_repeat.any():
            remedy = f"remove one, name the columns that tell series apart with --id, or {AGGREGATE_ADVICE}"
            previous = self._restore_order(np.roll(self.rows, 1))
            problem = f"{relation} {{previous}}: {remedy}"
            self.data.reject_rows(self._restore_order(is_repeat), self.data.time_column, problem, previous)

    def _restore_order(self, values: np.ndarray) -> np.ndarray:
        restored = np.empty_like(values)
        restored[self.rows] = values
        return restored

    def _count_by_series(self, mask: np.ndarray) -> Ints:
        counts = np.zeros(len(self.sizes), np.int64)
        counts[self.sizes > 0] = np.add.reduceat(mask, self.starts)
        return counts

    def _get_rows(self, series: int) -> Ints:
        return self.rows[self.bounds[series] : self.bounds[series + 1]]

    def _get_clock(self, calendar: Calendar) -> Ints:
        return self.times.instants if calendar.absolute else self.times.wall

    def _fit(self, calendar: Calendar, rows: Ints) -> Fit:
        return Fit.from_times(calendar, self._get_clock(calendar)[rows])

    def _infer(self, rows: Ints) -> Fit:
        """Hours are regular in UTC across a daylight saving change. Days and opening hours follow local time."""
        times = self.times
        fit = infer_calendar(sort_distinct(times.wall[rows]), times.is_counter)
        fit = replace(fit, calendar=replace(fit.calendar, zone=times.zone))
        if times.utc is None:
            return fit
        utc = infer_calendar(sort_distinct(times.utc[rows]))
        is_subdaily = isinstance(utc.calendar, Fixed) and utc.calendar.step < DAY
        is_as_good = utc.exact_fraction == fit.exact_fraction and utc.regularity >= fit.regularity - 0.05
        if utc.exact_fraction > fit.exact_fraction or (is_subdaily and is_as_good):
            return replace(utc, calendar=replace(utc.calendar, zone=times.zone, absolute=True))
        return fit

    def _fit_frequency(self, freq: str, rows: Ints) -> Fit:
        """Return the calendar that `freq` names, on the weekday or the day of the month that the data has."""
        calendar = Frequency.parse(freq).labels
        inferred = self._infer(rows)
        if self.times.is_counter or str(inferred.calendar) == str(calendar):
            return inferred
        is_subdaily = isinstance(calendar, Fixed) and calendar.step < DAY
        calendar = replace(calendar, zone=self.times.zone, absolute=is_subdaily and self.times.utc is not None)
        last = int(self._get_clock(calendar)[rows[-1]])
        return self._fit(calendar.shift_through(last) if isinstance(calendar, Fixed | Monthly) else calendar, rows)

    def _compute_steps(self, calendar: Calendar, rows: Ints) -> tuple[Ints, np.ndarray]:
        if calendar.absolute or self.times.utc is None:
            ranks, distinct = self.times.factorized
            codes, distinct = (ranks[rows], distinct) if rows is self.rows else pd.factorize(distinct[ranks[rows]])
        else:
            codes, distinct = pd.factorize(self.times.wall[rows])
        steps, offsets = calendar.find_nearest_steps(distinct)
        return steps[codes], (np.ceil(offsets) if isinstance(calendar, Counter) else offsets)[codes]
