"""Random frequencies, real dates, and random holidays on them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.data.synthetic.sampler import Sampler, lag
from tsformer.forecasting.dates import (
    DAYS_PER_YEAR,
    JANUARY_FIRST,
    Dates,
    compute_month_start,
    compute_phases,
    compute_weekday,
    compute_year_start,
)

# Steps per day, days per week and steps per year; then the weight among short, medium and long histories.
FREQUENCIES = torch.tensor([
    (0, 0, 0, 17, 3, 2.5),  # yearly, or no calendar
    (0, 0, 4, 14, 3, 0),
    (0, 0, 12, 37, 24, 1),
    (0, 0, DAYS_PER_YEAR / 7, 17, 16, 3),
    (1, 5, 0, 2, 3, 3),
    (1, 6, 0, 0.3, 0.6, 0.6),
    (1, 7, 0, 11, 31, 33),
    (-1, 0, 0, 1.5, 1.5, 1.5),  # a season of any length, without dates
    (4, 7, 0, 0.2, 0.4, 0.4),
    (8, 7, 0, 0.2, 0.4, 0.4),
    (10, 5, 0, 0.2, 0.4, 0.5),
    (14, 7, 0, 0.2, 0.4, 0.5),
    (24, 7, 0, 2, 13, 38),
    (48, 7, 0, 0.2, 1, 4),
    (96, 7, 0, 0.2, 0.7, 4),
    (144, 7, 0, 0.1, 0.4, 2),
    (288, 7, 0, 0.2, 1, 6),
    (1440, 7, 0, 0.2, 0.5, 1),
], dtype=torch.float64)  # fmt: skip
MAX_SHORT, MAX_MEDIUM = 144, 640  # steps of history
FIRST_MONDAY = 4
FIXED_COUNT, WEEKDAY_COUNT = 12, 5  # candidates for holidays on a date, and on the nth weekday of a month


class SyntheticCalendar:
    """The calendars of a batch.

    Attributes:
        day, week, year: (B, 1), the steps in each cycle, or 0.
        is_subdaily, has_weeks: (B, 1).
        timestamps: (B, N), as the series' table would show them.
        holidays: (B, N, 3), as in `ForecastInput`.
        holiday_strength: (B, N), which also covers the days around a holiday.
        vacation: (B, N), from 0 to 1: lulls that return at the same dates every year.
        rest: (B, N), how like a Sunday each step is.
    """

    def __init__(self, draw: Sampler) -> None:
        self.draw, table = draw, FREQUENCIES.to(draw.device)
        weights = table[:, 3 + (draw.history_size > MAX_SHORT) + (draw.history_size > MAX_MEDIUM)]
        chosen = torch.multinomial(weights, draw.count, True, generator=draw.generator)
        per_day, days_per_week, year = table[chosen, :3, None].unbind(1)
        per_day = torch.where(per_day < 0, draw.log_uniform(2, min(draw.history_size / 3, 200)).round(), per_day)
        week = per_day * days_per_week
        year = torch.where(week > 0, week * DAYS_PER_YEAR / 7, year)
        self.day, self.week, self.year = (per_day * (per_day > 1)).float(), week.float(), year.float()
        self.is_subdaily, self.has_weeks, self.steps_per_day = self.day > 0, self.week > 0, self.day.clamp(min=1)
        self.has_holidays = self.year > 12

        regular = self._build_timestamps(per_day.long().clamp(min=1), days_per_week.long(), year)
        day_of_year = Dates.from_days(regular.floor().long()).day_of_year
        is_summer = (day_of_year > 28) & (day_of_year < 238) & (self.day % 24 == 0) & self.is_subdaily & self.has_weeks
        local = regular + (is_summer & draw.bernoulli(0.25)).double() / 24
        self.timestamps = torch.where(draw.bernoulli(0.5), local, regular)  # in UTC, the daily pattern shifts
        self.dates, phases = compute_phases(local, self.year)
        self.day_phase, self.year_phase = phases[..., 0] * self.is_subdaily, phases[..., 2] * (self.year > 0)
        self.weekday = (self.dates.weekday + draw.uniform(0, 7).long() * draw.bernoulli(0.15)) % 7
        self.is_western = draw.bernoulli(0.65)
        self._sample_holidays()
        self._sample_rest()

    def _build_timestamps(self, per_day: Tensor, days_per_week: Tensor, year: Tensor) -> Tensor:
        draw = self.draw
        first_week = draw.uniform(-500, 2800).long()
        slot = draw.time + (draw.uniform(0, 7) * per_day).long()
        day, week_length = slot // per_day, torch.where(days_per_week > 0, days_per_week, 7)
        days = FIRST_MONDAY + 7 * (first_week + day // week_length) + day % week_length
        has_opening_hours = (days_per_week > 0) & ((per_day == 10) | (per_day == 14))
        fraction = (slot % per_day).double()
        fine = days + torch.where(has_opening_hours, (fraction + 8) / 24, fraction / per_day)
        month = 1970 * 12 + first_week // 4 + draw.time * (12 / year.clamp(1, 12)).long()
        monthly = compute_year_start(month // 12) + compute_month_start(month % 12)
        coarse = torch.where(year > 12, 7 * (first_week + draw.time) + draw.uniform(0, 7).long(), monthly)
        return torch.where(self.has_weeks | self.is_subdaily, fine, coarse)

    def _sample_holidays(self) -> None:
        """Holidays on dates, on weekdays of a month, and around a movable feast."""
        draw, count = self.draw, FIXED_COUNT + WEEKDAY_COUNT + 1
        strengths = (1 + draw.uniform(0, 0.6) * draw.normal(count)).clamp(min=1e-3)
        rates = torch.cat([draw.uniform(0.2, 0.9).expand(-1, FIXED_COUNT), draw.uniform(-0.5, 1.3).expand(-1, 6)], 1)
        rates[:, :2] = 0.95
        fixed, weekly, movable = (strengths * draw.bernoulli(rates, count)).split([FIXED_COUNT, WEEKDAY_COUNT, 1], 1)
        dates = draw.uniform(0, 365, FIXED_COUNT).long()
        self.new_year = torch.where(self.is_western, JANUARY_FIRST, dates[:, :1])
        for index, offset in enumerate((0, -7, -6, -8)):
            dates[:, index] = (self.new_year[:, 0] + offset) % 365
        by_date = fixed.new_zeros(draw.count, 366).scatter_reduce(1, dates, fixed, "amax")
        weekdays = draw.uniform(0, 5, WEEKDAY_COUNT).long() * draw.bernoulli(0.4, WEEKDAY_COUNT)
        months, weeks = draw.uniform(0, 12, WEEKDAY_COUNT).long(), draw.uniform(0, 4, WEEKDAY_COUNT).long()
        starts = compute_month_start(months) + 7 * weeks + 3 * ((weeks == 3) & (weekdays == 0))
        by_week = fixed.new_zeros(draw.count, 366 * 7).scatter_reduce(1, 7 * starts + weekdays, weekly, "amax")
        feast_offset, observes_mondays = draw.uniform(), draw.bernoulli(0.4)

        def find_feast(year: Tensor) -> Tensor:
            earliest = compute_year_start(year) + 21 + (29 * ((year * 0.368421 + feast_offset) % 1)).long()
            return earliest + 6 - compute_weekday(earliest)

        def compute_daily_strength(days: Tensor) -> Tensor:
            dates = Dates.from_days(days)
            from_sunday = by_date.gather(1, (dates.day_of_year - 1) % 365) * ((dates.weekday == 0) & observes_mondays)
            strength = by_date.gather(1, dates.day_of_year).maximum(from_sunday)
            strength = strength.maximum(by_week.gather(1, 7 * dates.compute_week_start() + dates.weekday))
            from_feast = days - find_feast(dates.year)
            return strength.maximum(movable * ((from_feast == -2) | (from_feast == 1)))

        # A step of a week or a month sums the holidays that it spans.
        span = torch.where(self.year > 12, 7, self.dates.count_days_in_month())
        from_feast = find_feast(self.dates.year) - self.dates.days
        sums = F.pad(torch.stack([by_date, (by_date > 0).float()]).repeat(1, 1, 2).cumsum(-1), (1, 0))
        first = self.dates.day_of_year.expand(2, -1, -1)
        spanned = sums.gather(-1, first + span) - sums.gather(-1, first)
        spanned = spanned + torch.stack([movable, (movable > 0).float()]) * ((from_feast >= 0) & (from_feast < span))
        coarse = torch.stack([spanned.roll(1, -1), spanned, spanned.roll(-1, -1)], -1) * (self.year >= 12)[..., None]
        fine = torch.stack([compute_daily_strength(self.dates.days + offset) for offset in (-1, 0, 1)], -1)
        strength = torch.where(self.has_weeks[..., None], fine, coarse[0])
        self.holidays = torch.where(self.has_weeks[..., None], (fine > 0).float(), coarse[1].round())
        after, during, before = strength.unbind(-1)
        is_bridge = after * (self.dates.weekday == 4) + before * (self.dates.weekday == 0)
        nearby = (after * (draw.normal(1) + 0.7) + before * (draw.normal(1) + 0.7)) * draw.uniform(0, 0.25)
        nearby = nearby + is_bridge * draw.uniform(0, 0.6) * self.has_weeks
        variation = 1 + draw.uniform(0, 0.25) * draw.hold(draw.normal(), self.dates.days != lag(self.dates.days))
        self.holiday_strength = torch.where(during > 1e-4, during, nearby) * variation
        self.feast_week = ((from_feast >= 0) & (from_feast < 7)).float()

    def _sample_rest(self) -> None:
        draw = self.draw
        vacation = self.feast_week * draw.uniform(0, 0.5) * draw.bernoulli(0.4)
        year_end = ((self.new_year - JANUARY_FIRST) / 365 - 0.005, draw.uniform(0.012, 0.028))
        summer = (torch.where(self.is_western, draw.uniform(0.53, 0.63), draw.uniform()), draw.log_uniform(0.025, 0.12))
        for center, width in (year_end, summer, summer, (draw.uniform(), draw.log_uniform(0.008, 0.06))):
            distance = ((self.year_phase - center + 0.5) % 1 - 0.5) / (width * draw.uniform(0.6, 1.4))
            distance = distance * (distance.sign() * draw.uniform(-0.5, 0.5)).exp()
            shape = (-(distance.abs() ** draw.log_uniform(1.5, 12))).exp()
            vacation = vacation + shape * draw.uniform(0.1, 0.9) * draw.bernoulli(0.6) * (1 - vacation)
        self.vacation = vacation * self.has_holidays

        friday, saturday = draw.uniform(-0.1, 0.3) * draw.bernoulli(0.5), draw.uniform(0.3, 1.25).clamp(max=1)
        table = torch.cat([friday.new_zeros(draw.count, 4), friday, saturday, torch.ones_like(friday)], 1)
        rest = table.gather(1, self.weekday)
        rest = rest + self.vacation * draw.bernoulli(0.3) * draw.uniform(0.2, 1) * (draw.uniform(1, 1.5) - rest)
        holiday = self.holiday_strength * draw.uniform(0.7, 1.1) * draw.bernoulli(0.7)
        self.rest = (rest + holiday.clamp(-0.3, 1.25) * (1.1 - rest).clamp(0, 1)) * self.has_weeks
