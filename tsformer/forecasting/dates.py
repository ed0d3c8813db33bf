"""Gregorian dates as tensor arithmetic, which runs on any device and in an exported graph.

Years start on 1 March here. The leap day is then a year's last day, so a date has one `day_of_year` in every year.
"""

from typing import NamedTuple

import torch
from torch import Tensor

DAYS_PER_YEAR = 365.25
EPOCH_OFFSET = 719_468  # days from 0000-03-01 to 1970-01-01
JANUARY_FIRST = 306  # its day_of_year


class Dates(NamedTuple):
    """The parts of some dates, as integers counted from 0. March is month 0, and Monday is weekday 0."""

    days: Tensor
    year: Tensor
    day_of_year: Tensor
    month: Tensor
    day_of_month: Tensor
    weekday: Tensor

    @classmethod
    def from_days(cls, days: Tensor) -> "Dates":
        """Split integer `days` since 1970-01-01."""
        year = (days + EPOCH_OFFSET + 2) * 400 // 146_097
        year = year - (compute_year_start(year) > days).long()
        day_of_year = days - compute_year_start(year)
        month = (5 * day_of_year + 2) // 153
        return cls(days, year, day_of_year, month, day_of_year - compute_month_start(month), compute_weekday(days))

    def count_days_in_month(self) -> Tensor:
        next_month = compute_year_start(self.year) + compute_month_start(self.month + 1)
        return next_month.minimum(compute_year_start(self.year + 1)) - self.days + self.day_of_month

    def find_fifth_weekdays(self) -> Tensor:
        """(..., 7): true for each weekday that occurs five times in the date's month."""
        weekdays = torch.arange(7, device=self.days.device)
        first_occurrence = (weekdays + (self.day_of_month - self.weekday)[..., None]) % 7
        return first_occurrence < self.count_days_in_month()[..., None] - 28

    def compute_week_start(self) -> Tensor:
        """The first `day_of_year` in the seven-day span that makes a date the nth such weekday of its month.

        From the 25th, a Monday counts as the month's last one, which is how holidays on Mondays are defined.
        """
        is_last_monday = (self.weekday == 0) & (self.day_of_month >= 24)
        start = (self.day_of_month // 7 * 7).masked_fill(is_last_monday, 24)
        return self.day_of_year - self.day_of_month + start


def compute_phases(timestamps: Tensor, steps_per_year: Tensor) -> tuple[Dates, Tensor]:
    """Return the dates of (B, N) float64 days, and their (B, N, 3) position in the day, the week and the year.

    Positions run from 0 to 1. With (B, 1) `steps_per_year` of at most 12, the year's counts whole months.
    """
    dates = Dates.from_days((timestamps + 1e-7).floor().long())
    day = (timestamps - dates.days).float().clamp(min=0)
    year = (dates.day_of_year - JANUARY_FIRST + day) / DAYS_PER_YEAR
    year = torch.where(steps_per_year > 12, year, (dates.month + 2) / 12)
    return dates, torch.stack([day, (dates.weekday + day) / 7, year % 1], -1)


def compute_year_start(year: Tensor) -> Tensor:
    """The days from 1970-01-01 to 1 March of `year`."""
    return 365 * year + year // 4 - year // 100 + year // 400 - EPOCH_OFFSET


def compute_month_start(month: Tensor) -> Tensor:
    """The `day_of_year` of the first day of `month`."""
    return (153 * month + 2) // 5


def compute_weekday(days: Tensor) -> Tensor:
    return (days + 3) % 7
