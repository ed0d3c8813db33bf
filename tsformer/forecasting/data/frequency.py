"""Infers the calendar of a set of times, and parses `--freq`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsformer.forecasting.data.calendars import (
    DAY,
    HOUR,
    MINUTE,
    MONDAY,
    SECOND,
    WEEK,
    WEEKDAYS,
    Calendar,
    Counter,
    Fixed,
    Ints,
    Monthly,
    WeeklySchedule,
    get_day_of_month,
    get_month_index,
)
from tsformer_core.errors import InputError

MAX_OFFSET = 0.3  # of a time from its step, as a fraction of a step
MAX_MEDIAN_OFFSET = 0.08
MIN_FILL = 0.8
BUSINESS_DAYS = (0, 1, 2, 3, 4)
ROUND_STEPS = [count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)]
ROUND_STEPS += [1000, 10_000, 100_000, *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12)), DAY, WEEK]


@dataclass(frozen=True)
class Fit:
    """How well sorted, distinct times lie on a calendar.

    Attributes:
        off_grid_fraction: The fraction of the times that are off the grid, or on the step of an earlier time.
        fill: The fraction of the steps, from the first to the last, that have a time.
        exact_fraction: The fraction of the times that are exactly on the grid.
    """

    calendar: Calendar
    off_grid_fraction: float
    fill: float
    exact_fraction: float

    @classmethod
    def from_times(cls, calendar: Calendar, times: Ints) -> "Fit":
        steps, offsets = calendar.find_nearest_steps(times)
        is_off_grid = (offsets > MAX_OFFSET) | np.append(False, np.diff(steps) == 0)
        off_grid_fraction = 1.0 if np.median(offsets) > MAX_MEDIAN_OFFSET else float(is_off_grid.mean())
        fill = float((~is_off_grid).sum() / (steps[-1] - steps[0] + 1))
        return cls(calendar, off_grid_fraction, fill, float((offsets == 0).mean()))

    @property
    def regularity(self) -> float:
        return self.fill * (1 - self.off_grid_fraction)


def infer_calendar(times: Ints, is_counter: bool = False) -> Fit:
    """Return the calendar that best fits sorted, distinct `times`.

    A few off-grid times do not make it finer: hourly data with one reading at half past stays hourly.
    """
    if len(times) < 2:
        return Fit.from_times(Counter(1) if is_counter else Fixed(DAY).shift_through(int(times[0])), times)
    recent = times[-50_000:]
    candidates = _propose_counters(recent) if is_counter else [*_propose_monthly(recent), *_propose_fixed(recent)]
    fits = [Fit.from_times(calendar, recent) for calendar in candidates]
    best = max(fits, key=lambda fit: (fit.off_grid_fraction <= 0.1, fit.regularity * (1 + fit.exact_fraction / 2)))
    if isinstance(best.calendar, Fixed) and not is_counter and (opening := _fit_opening_hours(recent, best)):
        best = opening
    return best if len(recent) == len(times) else Fit.from_times(best.calendar, times)


def _propose_counters(times: Ints) -> list[Calendar]:
    return [Counter(int(np.gcd.reduce(np.diff(times)))).shift_through(int(times[0]))]


def _propose_monthly(times: Ints) -> Iterator[Calendar]:
    if np.median(np.diff(times)) < 13 * DAY:
        return
    months, days, clock = get_month_index(times), get_day_of_month(times), _compute_mode(times % DAY)
    days = np.where(get_day_of_month(times + DAY) == 1, 31, days)
    if np.median(np.diff(times)) < 20 * DAY:
        if len(pair := np.unique(days)) == 2 and len(times) > 3:
            yield Monthly(days=tuple(pair.tolist()), clock=clock)
        return
    gaps = np.maximum(np.round(np.diff(times) / (30.44 * DAY)).astype(np.int64), 1)
    weekday = "".join(str(int(day == _compute_mode((times - MONDAY) % WEEK // DAY))) for day in range(7))
    for every in {_compute_mode(gaps), int(np.gcd.reduce(gaps))}:
        grid = Monthly(every, _compute_mode(months % every), clock=clock)
        for day in dict.fromkeys([_compute_mode(days), _compute_mode(get_day_of_month(times))]):
            yield replace(grid, days=(day,))
        yield replace(grid, days=(31,), roll="backward", weekmask="1111100")
        yield replace(grid, days=(_compute_mode(days),), weekmask="1111100")
        if len(times) > 5:  # the first Friday, the last Sunday
            yield replace(grid, days=((_compute_mode(days) - 1) // 7 * 7 + 1,), weekmask=weekday)
            yield replace(grid, days=(31,), roll="backward", weekmask=weekday)


def _propose_fixed(times: Ints) -> Iterator[Calendar]:
    gaps = np.diff(times)
    usual = np.quantile(gaps, [0.5, 0.2], method="lower")
    steps = [step for step in ROUND_STEPS if (abs(usual / step - 1) < 0.2).any()]
    steps += [_compute_mode(gaps), int(gaps.min())] if len(np.unique(gaps)) <= max(len(gaps) / 2, 4) else []
    steps += [unit for unit in (WEEK, DAY) if (gaps % unit == 0).all()]
    for step in dict.fromkeys(steps or [int(usual[0])]):
        offsets = (times[-25:] - times[-1] + step // 2) % step - step // 2
        origin = int(times[-1] + np.quantile(offsets, 0.5, method="lower"))
        # Readings with jitter were scheduled for the round time among them, or just before them.
        jitter = 2 * np.ptp(offsets) if len(np.unique(offsets)) > 2 else 0
        for unit in (step, HOUR, MINUTE, SECOND):
            rounded = (origin + unit // 2) // unit * unit
            if unit <= step and abs(rounded - origin) <= min(jitter, step * MAX_MEDIAN_OFFSET):
                origin = rounded
                break
        yield Fixed(step).shift_through(origin)


def _fit_opening_hours(times: Ints, fit: Fit) -> Fit | None:
    """Return a calendar without the weekdays or hours that are consistently absent, if it fits better."""
    grid = fit.calendar
    assert isinstance(grid, Fixed)
    if fit.fill == 1 or grid.step >= WEEK:
        return None
    snapped = times if fit.off_grid_fraction else np.unique(grid.get_times(grid.find_nearest_steps(times)[0]))
    weekdays = tuple(np.unique((snapped - MONDAY) % WEEK // DAY).tolist())
    clock = tuple(np.unique(snapped % DAY).tolist())
    span = snapped[-1] - snapped[0]
    if span < 3 * WEEK - 3 * DAY:
        skips_weekend = max(weekdays) < 5 and (snapped[-1] - MONDAY) // WEEK > (snapped[0] - MONDAY) // WEEK
        weekdays = BUSINESS_DAYS if skips_weekend else tuple(range(7))
    if len(clock) > 1 and span < 2 * DAY:
        return None
    opening = Fit.from_times(WeeklySchedule(weekdays, clock), times)
    is_convincing = opening.fill >= MIN_FILL or (weekdays == BUSINESS_DAYS and len(snapped) >= 30 * len(clock))
    return (
        opening
        if is_convincing and opening.regularity > 1.05 * fit.regularity and not opening.off_grid_fraction
        else None
    )


def _compute_mode(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


@dataclass(frozen=True)
class Frequency:
    """The periods that `--freq` names: the calendar of their starts, and that of their labels, step for step."""

    starts: Calendar
    labels: Calendar

    @classmethod
    def parse(cls, text: str) -> "Frequency":
        match = re.fullmatch(r"([1-9]\d{0,5})?\s*([a-z]+)(?:-([a-z]{3}))?", text.strip().lower())
        count, unit, anchor = (int(match[1] or 1), match[2], match[3]) if match else (0, "", None)
        # Letter case matters only here: MS is the start of a month, and 15m could be minutes or months.
        if re.fullmatch(r"\d*\s*ms", text.strip()):
            unit = "millisecond"
        if re.fullmatch(r"\d+\s*m", text.strip()):
            raise InputError(f"--freq {text} is ambiguous: use {count}min for minutes, or {count}M for months")
        unit = next((key for key, names in _UNIT_NAMES.items() if unit in names.split()), "")
        if unit == "week" and anchor and anchor.title() in WEEKDAYS:
            last = MONDAY + WEEKDAYS.index(anchor.title()) * DAY
            return cls(Fixed(count * WEEK, last + DAY - count * WEEK), Fixed(count * WEEK, last))
        if anchor or not unit or (unit == "business" and count > 1):
            raise InputError(
                f"--freq {text} is not a frequency: use one such as 500ms, 15min, h, D, B, W, W-SUN, M, ME, Q or Y"
            )
        starts: Calendar = WeeklySchedule(BUSINESS_DAYS)
        if unit in _LENGTHS:
            starts = Fixed(count * _LENGTHS[unit], MONDAY)
        elif unit != "business":
            months = count * {"month": 1, "quarter": 3, "year": 12}[unit.removesuffix(" end")]
            starts = Monthly(months)
            if unit.endswith("end"):
                return cls(starts, Monthly(months, months - 1, (31,)))
        return cls(starts, starts)


_LENGTHS = {
    "microsecond": 1,
    "millisecond": 1000,
    "second": SECOND,
    "minute": MINUTE,
    "hour": HOUR,
    "day": DAY,
    "week": WEEK,
}
_UNIT_NAMES = {
    "microsecond": "us microsecond microseconds",
    "millisecond": "millisecond milliseconds",
    "second": "s sec second seconds",
    "minute": "t min minute minutes",
    "hour": "h hour hours hourly",
    "day": "d day days daily",
    "business": "b business",
    "week": "w week weeks weekly",
    "month": "m ms month months monthly",
    "month end": "me",
    "quarter": "q qs quarter quarters quarterly",
    "quarter end": "qe",
    "year": "y ys a year years yearly annual",
    "year end": "ye",
}
