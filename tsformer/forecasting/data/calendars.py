"""Calendars: regular grids that convert between times and integer steps.

Times are integer microseconds since 1970, except on a `Counter`.
"""

from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsformer.tables.time_units import DAY, HOUR, MINUTE, MONDAY, SECOND, WEEK, Ints, get_first_day

WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
UNITS = {WEEK: "week", DAY: "day", HOUR: "hour", MINUTE: "minute", SECOND: "second", 1000: "millisecond"}
UNITS[1] = "microsecond"
NAMES = {"week": "weekly", "day": "daily", "hour": "hourly", "month": "monthly", "year": "yearly"}


@dataclass(frozen=True, kw_only=True)
class Calendar:
    """A grid of times.

    Attributes:
        zone: The zone that times are shown in, if any.
        absolute: The grid is regular in UTC, across daylight saving changes. Otherwise it follows local time.
    """

    zone: tzinfo | None = None
    absolute: bool = False

    def get_times(self, steps: Ints) -> Ints:
        raise NotImplementedError

    def floor(self, times: Ints) -> Ints:
        """Return the last step at or before each time."""
        raise NotImplementedError

    def shift_through(self, time: int) -> Self:
        """Return this calendar, shifted to pass through `time`."""
        raise NotImplementedError

    @property
    def periods(self) -> tuple[int, int]:
        """The shorter and the longer season length that is typical of this frequency, or 0."""
        return 0, 0

    def find_nearest_steps(self, times: Ints) -> tuple[Ints, NDArray[np.float64]]:
        """Return the step closest to each time, and the distance to it as a fraction of a step."""
        steps = self.floor(times)
        before = self.get_times(steps)
        if (before == times).all():
            return steps, np.zeros(len(times))
        fraction = (times - before) / (self.get_times(steps + 1) - before)
        return steps + (fraction > 0.5), np.minimum(fraction, 1 - fraction)

    def get_timestamps(self, steps: Ints) -> pd.Index:
        """Return `steps` as timestamps in the time zone of the data."""
        times = pd.DatetimeIndex(self.get_times(steps).astype("datetime64[us]"))
        if self.zone is None:
            return times
        if self.absolute:
            return times.tz_localize("UTC").tz_convert(self.zone)
        return times.tz_localize(self.zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")


@dataclass(frozen=True)
class Fixed(Calendar):
    """Steps of one length."""

    step: int
    origin: int = 0

    def get_times(self, steps: Ints) -> Ints:
        return self.origin + steps * self.step

    def floor(self, times: Ints) -> Ints:
        return (times - self.origin) // self.step

    def shift_through(self, time: int) -> Self:
        return replace(self, origin=time % self.step)

    @property
    def periods(self) -> tuple[int, int]:
        if self.step >= DAY:
            year = round(365.25 * DAY / self.step)
            return (7, year) if self.step == DAY else (year if year > 1 else 0, 0)
        cycles = [cycle // self.step for cycle in (MINUTE, HOUR, DAY, WEEK) if cycle % self.step == 0]
        # From five minutes up, the day and the week matter more than the hour.
        cycles = [cycle for cycle in cycles if cycle > 1][-2 if self.step >= 5 * MINUTE else 0 :]
        return (*cycles, 0, 0)[:2]  # type: ignore[return-value]

    def __str__(self) -> str:
        size, unit = next((size, unit) for size, unit in UNITS.items() if self.step % size == 0)
        return _format_interval(self.step // size, unit)


@dataclass(frozen=True)
class Counter(Fixed):
    """Integers: years, or row numbers."""

    def get_timestamps(self, steps: Ints) -> pd.Index:
        return pd.Index(self.get_times(steps))

    @property
    def periods(self) -> tuple[int, int]:
        return 0, 0

    def __str__(self) -> str:
        return f"in steps of {self.step}"


@dataclass(frozen=True)
class WeeklySchedule(Calendar):
    """Certain times of day on certain days of the week: business days, or opening hours. Monday is 0."""

    weekdays: tuple[int, ...]
    clock: tuple[int, ...] = (0,)

    @property
    def _slots(self) -> Ints:
        return np.add.outer(np.array(self.weekdays) * DAY, self.clock).ravel()

    def get_times(self, steps: Ints) -> Ints:
        week, slot = np.divmod(steps, len(self._slots))
        return MONDAY + week * WEEK + self._slots[slot]

    def floor(self, times: Ints) -> Ints:
        week, within = np.divmod(times - MONDAY, WEEK)
        return week * len(self._slots) + self._slots.searchsorted(within, "right") - 1

    def shift_through(self, time: int) -> Self:
        weekdays = tuple(sorted({*self.weekdays, (time - MONDAY) % WEEK // DAY}))
        clock = {*self.clock, time % DAY} if len(self.clock) > 1 else {time % DAY}
        return replace(self, weekdays=weekdays, clock=tuple(sorted(clock)))

    @property
    def periods(self) -> tuple[int, int]:
        week = len(self._slots)
        return (len(self.clock), week) if len(self.clock) > 1 else (week, round(week * 365.25 / 7))

    def __str__(self) -> str:
        days = {(0, 1, 2, 3, 4): "business days", tuple(range(7)): "every day"}.get(self.weekdays)
        days = days or "on " + " ".join(WEEKDAYS[day] for day in self.weekdays)
        return days if len(self.clock) == 1 else f"{len(self.clock)} times a day, {days}"


@dataclass(frozen=True)
class Monthly(Calendar):
    """One or two days in every `months` months.

    Attributes:
        months: The interval in months.
        first: A month on the grid, counted from January 1970.
        days: The days of the month. One past a month's end is its last day.
        roll: Whether a day moves forward or backward to the nearest of `weekmask`.
        weekmask: The days of the week that are allowed, from Monday.
        clock: The time of day.
    """

    months: int = 1
    first: int = 0
    days: tuple[int, ...] = (1,)
    roll: Literal["forward", "backward"] = "forward"
    weekmask: str = "1111111"
    clock: int = 0

    def get_times(self, steps: Ints) -> Ints:
        cycle, slot = np.divmod(steps, len(self.days))
        month = self.first + cycle * self.months
        day = np.minimum(get_first_day(month) + np.array(self.days)[slot], get_first_day(month + 1)) - 1
        day = day.astype("datetime64[D]")
        return np.busday_offset(day, 0, self.roll, self.weekmask).astype(np.int64) * DAY + self.clock

    def floor(self, times: Ints) -> Ints:
        steps = ((get_month_index(times) - self.first) // self.months + 1) * len(self.days)
        while (late := self.get_times(steps) > times).any():
            steps = steps - late
        return steps

    def shift_through(self, time: int) -> Self:
        times = np.array([time])
        day = 31 if get_day_of_month(times + DAY)[0] == 1 else int(get_day_of_month(times)[0])
        first = int(get_month_index(times)[0]) % self.months
        return replace(self, first=first, days=(day,), weekmask="1111111", clock=time % DAY)

    @property
    def periods(self) -> tuple[int, int]:
        year = 12 * len(self.days) // self.months
        return year if year > 1 and 12 % self.months == 0 else 0, 0

    def __str__(self) -> str:
        if len(self.days) > 1:
            return "twice a month"
        if self.months % 12 == 0:
            return _format_interval(self.months // 12, "year")
        return "quarterly" if self.months == 3 else _format_interval(self.months, "month")


def get_month_index(times: Ints) -> Ints:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def get_day_of_month(times: Ints) -> Ints:
    return times // DAY - get_first_day(get_month_index(times)) + 1


def _format_interval(count: int, unit: str) -> str:
    return f"every {count} {unit}s" if count > 1 else NAMES.get(unit, f"every {unit}")
