"""Daily, weekly, monthly and yearly patterns, holiday effects, and cycles that no calendar gives."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.data.synthetic.calendar import MAX_SHORT, SyntheticCalendar
from tsformer.forecasting.data.synthetic.sampler import Sampler, evaluate_profile, lag, standardize


class SeasonSampler:
    """Draws seasonal components. Those of a series that is not `is_stochastic` never change.

    Attributes:
        daily_table: The profile of a working day.
        daily_shape: (B, N), that profile at each step, standardized.
    """

    def __init__(self, draw: Sampler, calendar: SyntheticCalendar, is_stochastic: Tensor) -> None:
        self.draw, self.calendar, self.is_stochastic = draw, calendar, is_stochastic
        self.roughness = draw.uniform(0.9, 3)
        table = draw.profile(calendar.steps_per_day, self.roughness, draw.uniform(0, 1.3) * draw.bernoulli(0.35))
        plateaus = standardize(torch.tanh(draw.log_uniform(1, 6) * (table + draw.uniform(-0.8, 0.8))))
        self.daily_table = torch.where(draw.bernoulli(0.3), plateaus + 0.3 * draw.uniform() * table, table)
        self.daily_shape = evaluate_profile(self.daily_table, calendar.day_phase) * calendar.is_subdaily

    def sample_seasons(self) -> Tensor:
        draw, calendar = self.draw, self.calendar
        has_weekend = draw.bernoulli(0.65)
        yearly_shape, yearly = self._sample_yearly()
        coupling = (draw.uniform(-0.1, 0.3) * torch.tanh(yearly_shape) * draw.bernoulli(0.5)).exp()
        probability = torch.where(calendar.has_weeks, 0.25, 0.35)
        holiday = calendar.holiday_strength * draw.sign(0.5) * draw.log_uniform(0.5, 10) * draw.bernoulli(probability)
        holiday = holiday * (1 + 0.5 * self.daily_shape).clamp(min=0) * torch.where(calendar.has_holidays, 1, 0.2)
        short = self._sample_daily(has_weekend) + self._sample_weekly(has_weekend)
        return short * coupling + yearly + holiday + self._sample_monthly()

    def sample_seasonal_noise(self) -> Tensor:
        """A seasonal autoregression: each cycle keeps a part of the last one's departure."""
        draw, calendar = self.draw, self.calendar
        short = torch.where(
            calendar.is_subdaily, calendar.day, torch.where(calendar.has_weeks, calendar.week, calendar.year)
        )
        long = torch.where(calendar.is_subdaily, calendar.week, calendar.year)
        period = torch.where(draw.bernoulli(0.25) & (long > 0), long, short)
        cycle = ((draw.time + 0.5) / period.clamp(min=1)).floor()
        persistence = 1 - draw.log_uniform(0.01, 0.7)
        kernel = persistence**cycle * ((cycle > lag(cycle)) | (draw.time == 0))
        shocks = draw.matern(short.clamp(1, 60) * draw.log_uniform(0.01, 0.4), draw.uniform(1, 2.5))
        strength = draw.log_uniform(0.15, torch.where(calendar.has_weeks, 2.5, 1.0)) * (1 - persistence) ** 0.2
        return draw.convolve(shocks, kernel) * strength * (draw.bernoulli(0.3) & (period > 0))

    def sample_hidden_cycle(self) -> Tensor:
        """A period that the calendar does not give, and a damped cycle of no fixed length."""
        draw, calendar = self.draw, self.calendar
        period = draw.log_uniform(3, draw.history_size / 4)
        period = torch.where(draw.bernoulli(0.7), period.round(), period)
        period = torch.where((calendar.day > 48) & draw.bernoulli(0.6), calendar.day / 24, period)
        phase = draw.time / period % 1
        table = draw.profile(period, draw.uniform(0.3, 3.5), draw.uniform(0, 2) * draw.bernoulli(0.4))
        shape = torch.where(draw.bernoulli(0.1), 3 * phase, evaluate_profile(table, phase))
        shape = torch.where(draw.bernoulli(0.25), 3.0 * ((draw.time + 0.01) % period < 1), shape)
        has_no_calendar = (calendar.year == 0) & ~calendar.is_subdaily & (draw.history_size > MAX_SHORT)
        probability = torch.where(has_no_calendar, 0.4, torch.where(calendar.day > 48, 0.25, 0.025))
        wave = (2 * math.pi * draw.time / draw.log_uniform(6, 150)).cos()
        cycle = draw.convolve(draw.normal(), (1 - draw.log_uniform(0.01, 0.2)) ** draw.time * wave)
        cycle = (
            cycle * draw.log_uniform(0.1, 1.5) * draw.bernoulli(0.1 - 0.06 * calendar.has_weeks) * self.is_stochastic
        )
        return shape * draw.log_uniform(0.5, 15) * draw.bernoulli(probability) + cycle

    def sample_sunshine(self) -> Tensor:
        """From 0 to about 1: a daylight arc that follows the seasons, dimmed by clouds."""
        draw, calendar = self.draw, self.calendar
        height = (2 * math.pi * (calendar.day_phase - 0.5 - 0.08 * draw.normal(1))).cos() - draw.uniform(-0.1, 0.4)
        height = height - draw.uniform(-0.15, 0.4) * (2 * math.pi * calendar.year_phase).cos()
        clouds = draw.matern(calendar.steps_per_day * draw.log_uniform(0.15, 1.5), draw.uniform(0.8, 1.5))
        clearness = torch.sigmoid(draw.uniform(0.5, 2.5) * clouds + draw.uniform(-0.5, 2))
        return F.relu(height) ** draw.uniform(0.8, 1.8) * (0.08 + clearness) * calendar.is_subdaily

    def _sample_drifting(self, shape: Tensor, phase: Tensor, period: Tensor, roughness: Tensor) -> Tensor:
        draw = self.draw
        pace = draw.log_uniform(0.02, 0.4) * draw.bernoulli(0.68) * self.is_stochastic
        cycles = draw.log_uniform(0.7, 100)
        size, timescale = (pace * (cycles / 2).sqrt()).clamp(max=0.9), cycles * period.clamp(min=1)
        smoothness = torch.where(self.calendar.is_subdaily, draw.uniform(1, 2), 1)
        first, second, gain = (draw.matern(timescale / smoothness**2, smoothness) for _ in range(3))
        others = sum(x * evaluate_profile(draw.profile(period, roughness), phase) for x in (first, second))
        return shape * (0.7 * torch.tanh(size * gain)).exp() + 0.6 * size * draw.uniform(0.2, 1) * others

    def _sample_daily(self, has_weekend: Tensor) -> Tensor:
        draw, calendar = self.draw, self.calendar
        day, phase, floor = calendar.steps_per_day, calendar.day_phase, self.daily_table.amin(1, keepdim=True)
        workday = self.daily_shape - floor
        other = evaluate_profile(draw.profile(day, self.roughness + 0.3), phase) * torch.tanh(workday)
        delayed = evaluate_profile(self.daily_table, phase - draw.uniform(0, 0.12) * draw.bernoulli(0.6)) - floor
        weekend = delayed * draw.uniform(0.05, 1.15) ** 0.7 + other * draw.uniform() ** 2
        daily = workday + (weekend - workday) * calendar.rest * has_weekend + floor * draw.uniform()
        daily = self._sample_drifting(daily, phase, day, self.roughness)
        return daily * draw.log_uniform(0.3, 25) * draw.bernoulli(0.88 - 0.2 * (day > 200)) * calendar.is_subdaily

    def _sample_weekly(self, has_weekend: Tensor) -> Tensor:
        draw, calendar = self.draw, self.calendar
        weekdays = draw.normal(7).gather(1, calendar.weekday) * draw.log_uniform(0.02, 1)
        weekly = 2 * (calendar.rest - 0.3 * draw.uniform()) * draw.sign(0.3) * draw.bernoulli(0.78) + weekdays
        drift = draw.log_uniform(0.01, 0.3) * draw.bernoulli(0.7) * self.is_stochastic
        timescale = calendar.week.clamp(min=1) * draw.log_uniform(2, 150)
        weekly = weekly * (drift * draw.matern(timescale)).exp()
        weekly = weekly + 0.6 * drift * draw.matern(timescale) * draw.normal(7).gather(1, calendar.weekday)
        subdaily_strength = draw.log_uniform(0.05, 3) * has_weekend * draw.bernoulli(0.5)
        strength = torch.where(calendar.is_subdaily, subdaily_strength, draw.log_uniform(0.2, 25))
        return weekly * strength * draw.bernoulli(torch.where(calendar.week == 5, 0.35, 0.8)) * calendar.has_weeks

    def _sample_monthly(self) -> Tensor:
        """Paydays and month ends or, for monthly steps, the number of each weekday in the month."""
        draw, calendar, dates = self.draw, self.calendar, self.calendar.dates
        phase = dates.day_of_month / dates.count_days_in_month()
        profile = evaluate_profile(draw.profile(torch.full_like(calendar.year, 30), draw.uniform(0.3, 2)), phase)
        paydays = (dates.day_of_month == 0) * (draw.normal(1) + 1) + (dates.day_of_month == 14) * draw.normal(1)
        within = (profile * draw.uniform() + 2 * paydays * draw.bernoulli(0.5)) * draw.log_uniform(0.2, 3)
        weekend = (torch.arange(7, device=draw.device) >= 5) * draw.normal(1)
        trading_days = (dates.find_fifth_weekdays() * (0.4 * draw.normal(7) + weekend + 1)[:, None]).sum(-1)
        trading_days = (trading_days - trading_days.mean(1, keepdim=True)) * draw.log_uniform(0.15, 1.2)
        within = within * (draw.bernoulli(0.12) & calendar.has_holidays & ~calendar.is_subdaily)
        return within + trading_days * (draw.bernoulli(0.35) & (calendar.year == 12))

    def _sample_yearly(self) -> tuple[Tensor, Tensor]:
        """Return the standardized shape, and the component."""
        draw, calendar = self.draw, self.calendar
        year, is_fine = calendar.year.clamp(min=1), calendar.has_holidays
        # Epidemics and floods do not keep exact dates.
        delay = draw.matern(year / 2, 2) * draw.log_uniform(0.005, 0.06) * (draw.bernoulli(0.2) & is_fine)
        phase = calendar.year_phase + delay * self.is_stochastic
        roughness = 2.5 * draw.uniform() ** 1.4 + 0.6 * is_fine + 0.5 * calendar.has_weeks
        table = draw.profile(year.clamp(max=366), roughness, 1.5 * draw.uniform() * draw.bernoulli(0.3))
        shape = evaluate_profile(table, phase) * torch.where(draw.bernoulli(0.2) & is_fine, draw.uniform(0, 0.4), 1)
        shape = shape + calendar.vacation * draw.sign(0.3) * draw.uniform(2, 6) * draw.bernoulli(0.3)
        for is_year_end in (calendar.is_western, ~is_fine, ~is_fine):  # a Christmas rush, a season, a term
            width = draw.log_uniform(0.012, 0.25)
            progress = (phase - torch.where(is_year_end, 0.982 - width, draw.uniform())) % 1 / width
            bump = torch.where(draw.bernoulli(0.5), progress, (math.pi * progress).sin())
            bump = torch.where(draw.bernoulli(0.4), 1, bump) * (progress < 1)
            shape = shape + bump * (draw.normal(1) + is_year_end) * 2 * (draw.bernoulli(0.25) & is_fine)
        strength = draw.log_uniform(0.25, 12) * draw.bernoulli(torch.where(is_fine, 0.72, 0.82)) * (calendar.year > 0)
        return shape, self._sample_drifting(shape, phase, year, roughness) * strength
