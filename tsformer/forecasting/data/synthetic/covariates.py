"""Covariates and their effects: weather, indices, prices, promotions, events and closures."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.data.synthetic.calendar import SyntheticCalendar
from tsformer.forecasting.data.synthetic.sampler import Parameter, Sampler, lag, standardize

MAX_VISIBLE = 6


class Candidate(NamedTuple):
    """A (B, N) covariate and its effect; the probability that a table shows it, and that it acts where hidden."""

    values: Tensor
    effect: Tensor | float
    probability: Parameter
    hidden_probability: Parameter = 0.03


class SampledCovariates(NamedTuple):
    """The (B, MAX_VISIBLE, N) visible covariates; the (B, N) total effect and open flag; (B, 1) whether prices act."""

    visible: Tensor
    effect: Tensor
    is_open: Tensor
    is_retail: Tensor


class CovariateSampler:
    """Draws the covariates of series with these (B, N) seasons, and with this standardized daily profile."""

    def __init__(self, draw: Sampler, calendar: SyntheticCalendar, seasons: Tensor, daily_shape: Tensor) -> None:
        self.draw, self.calendar, self.seasons, self.daily_shape = draw, calendar, seasons, daily_shape
        self.is_retail = draw.bernoulli(torch.where(calendar.is_subdaily, 0.06, 0.3 + 0.2 * calendar.has_holidays))

    def sample_covariates(
        self, has_covariates: Tensor, is_stochastic: Tensor, unexplained: Tensor
    ) -> SampledCovariates:
        """`unexplained` (B, N) is the level and the noise, which a covariate that is itself a forecast may reveal."""
        draw, calendar = self.draw, self.calendar
        is_open, closes = self._sample_closures(has_covariates)
        retail = self._sample_retail(is_stochastic)
        candidates = [*retail, *self._sample_drivers(), *self._sample_events(), *self._sample_proxies(unexplained)]
        candidates.append(Candidate(is_open, 0, 0.85 * closes))

        scores = torch.cat([draw.uniform() / (candidate.probability + 1e-9) for candidate in candidates], 1)
        best, chosen = scores.topk(MAX_VISIBLE, 1, largest=False)
        is_used = (best < 1) & has_covariates
        is_visible = torch.zeros_like(scores, dtype=torch.bool).scatter(1, chosen, is_used)
        # A visible covariate may be irrelevant, and a hidden one may still act.
        is_hidden = torch.cat([draw.bernoulli(candidate.hidden_probability) for candidate in candidates], 1)
        acts = torch.where(is_visible, draw.bernoulli(0.78, len(candidates)), is_hidden)
        drift = draw.matern(draw.history_size * draw.log_uniform(0.02, 1)) * draw.uniform(0, 0.3) * is_stochastic
        effect = drift.exp() * sum(
            candidate.effect * acts[:, index, None] for index, candidate in enumerate(candidates)
        )

        stacked = torch.stack([candidate.values.float() for candidate in candidates], 1)
        visible = stacked.gather(1, chosen[..., None].expand(-1, -1, draw.step_count))
        known_until = draw.history_size + draw.log_uniform(1, 60, MAX_VISIBLE) * draw.bernoulli(0.4, MAX_VISIBLE)
        is_past_only = draw.bernoulli(0.05 + 0.6 * draw.bernoulli(0.08), MAX_VISIBLE)[..., None]
        gaps = draw.spells(draw.log_uniform(0.003, 0.05), draw.log_uniform(1, 12)) > 0
        is_unknown = is_past_only & (draw.time >= known_until[..., None]) | ~is_used[..., None]
        is_unknown = is_unknown | gaps[:, None] & draw.bernoulli(0.05, MAX_VISIBLE)[..., None]
        is_retail = self.is_retail & acts[:, : len(retail)].any(1, keepdim=True) & (calendar.year > 0)
        return SampledCovariates(visible.masked_fill(is_unknown, torch.nan), effect, is_open, is_retail)

    def _sample_drivers(self) -> list[Candidate]:
        """Weather, a load forecast, an economic index."""
        draw, calendar, day, candidates = self.draw, self.calendar, self.calendar.steps_per_day, []
        common = draw.matern(day * draw.log_uniform(0.7, 10), draw.uniform(1, 2))
        for probability in (0.8, 0.45, 0.25):
            timescale = torch.where(calendar.has_weeks, day * draw.log_uniform(0.3, 10), draw.log_uniform(0.3, 20))
            x = draw.matern(timescale, draw.uniform(0.9, 2)) + common * draw.normal(1) * draw.bernoulli(0.5)
            daily = (2 * math.pi * (calendar.day_phase - draw.uniform())).cos() * (1 + 0.25 * common)
            yearly = (2 * math.pi * (calendar.year_phase - draw.uniform())).cos()
            x = x + draw.uniform(0, 2) * draw.bernoulli(0.7) * calendar.is_subdaily * daily
            x = x + draw.uniform(0, 3) * draw.bernoulli(0.55) * yearly
            x = x + standardize(self.seasons) * draw.uniform(0.5, 3) * draw.bernoulli(0.2)
            x = torch.where(draw.bernoulli(0.35), (standardize(x) * draw.uniform(0.05, 0.35)).exp(), x)
            x = standardize(standardize(x) + draw.normal() * draw.log_uniform(0.01, 0.2), draw.history_size)
            inertia = (-1 / (day * draw.log_uniform(0.03, 1.5))).exp()
            smoothed = draw.autoregress(x, inertia) * (1 - inertia)
            felt = torch.lerp(x, smoothed, draw.uniform(0, 0.8) * draw.bernoulli(0.6))
            centered = felt - draw.normal(1) * 0.7
            hinge = F.softplus(centered, 3) + draw.uniform() * draw.bernoulli(0.55) * F.softplus(-centered, 3)
            curved = torch.where(draw.bernoulli(0.82), hinge ** draw.uniform(1, 2), torch.tanh(centered))
            response = standardize(torch.where(draw.bernoulli(0.42), felt, curved), draw.history_size)
            response = (
                6 * torch.asinh(response / 6) * (1 + draw.uniform(-0.2, 0.5) * self.daily_shape * draw.bernoulli(0.6))
            )
            visible = torch.where(draw.bernoulli(0.12), (0.5 * x).exp(), x)
            visible = visible + draw.normal() * 0.3 * draw.uniform() * draw.bernoulli(0.2)
            effect = response * draw.sign(0.65) * draw.log_uniform(0.3, 12)
            candidates.append(Candidate(visible, effect, probability * (1 - 0.65 * self.is_retail)))
        index = standardize((draw.matern(draw.log_uniform(0.1, 20)) + draw.normal(1) * draw.uniform()).cumsum(1))
        effect = index * draw.normal(1) * draw.log_uniform(0.5, 5) * draw.bernoulli(0.3)
        return [*candidates, Candidate(index, effect, 0.3 - 0.2 * calendar.is_subdaily, 0)]

    def _sample_retail(self, is_stochastic: Tensor) -> list[Candidate]:
        """A promotion, a price and a display."""
        draw, calendar, day = self.draw, self.calendar, self.calendar.steps_per_day
        duration = torch.where(calendar.has_weeks, day * draw.log_uniform(1, 14), draw.log_uniform(0.7, 3))
        promotion = draw.spells(draw.log_uniform(0.04, 0.7) / duration, duration)
        parity = draw.hold(draw.events(0.5).long(), draw.events(0.1 / day) & (calendar.dates.weekday == 6))
        alternating = (((calendar.dates.days + 3) // 7 + parity) % 2 == 0) & (calendar.dates.weekday < 5)
        promotion = torch.where(draw.bernoulli(0.2) & calendar.has_weeks, alternating.float(), promotion)
        starts = promotion > lag(promotion)
        depth = promotion * draw.hold(draw.uniform(0.1, 1, draw.step_count), starts)
        success = (draw.uniform(0, 0.45) * is_stochastic * draw.hold(draw.normal(), starts)).exp()
        lift = promotion * success * (1 + draw.uniform(0, 0.6) * starts * draw.bernoulli(0.4))
        lift = lift - draw.uniform(0, 0.25) * draw.bernoulli(0.4) * lag(promotion)
        price_changes = draw.events(draw.log_uniform(0.002, 1.5) / day)
        list_price = draw.hold(draw.normal(), price_changes) * draw.log_uniform(0.01, 0.2)
        own_discounts = draw.spells(0.2 / duration, duration) * draw.uniform(0, 1, draw.step_count)
        discount = torch.where(draw.bernoulli(0.7), depth, own_discounts) * draw.uniform(0.1, 0.6) * draw.bernoulli(0.8)
        log_price = list_price - discount + draw.normal() * 0.015 * draw.bernoulli(0.4)
        elasticity = (discount * success - list_price * draw.uniform(0.3, 1.1)) * draw.log_uniform(2, 35)
        with_promotion = promotion * draw.events(draw.uniform(0.2, 0.9))
        display = torch.where(draw.bernoulli(0.6), with_promotion, draw.spells(0.1 / duration, duration))
        display = display * torch.where(draw.bernoulli(0.5), draw.uniform(0, 1, draw.step_count), 1)
        retail, hidden = self.is_retail, 0.02 + (self.is_retail & draw.bernoulli(0.15) & calendar.has_holidays)
        return [
            Candidate(promotion, lift * draw.sign(0.9) * draw.log_uniform(0.4, 8), 0.12 + 0.5 * retail, hidden),
            Candidate(log_price.exp(), elasticity * draw.sign(0.96), 0.06 + 0.7 * retail, hidden),
            Candidate(display, display * success * draw.log_uniform(0.4, 6), 0.06 + 0.4 * retail, hidden),
        ]

    def _sample_events(self) -> list[Candidate]:
        """Rain, school vacations, holidays, and the encoded categories of one-off events."""
        draw, calendar, day = self.draw, self.calendar, self.calendar.steps_per_day
        rain = F.relu(draw.matern(day * draw.log_uniform(0.1, 1.5)) - draw.uniform(0.5, 1.8))
        rain = torch.where(draw.bernoulli(0.5), (rain > 0).float(), rain)
        rain_effect = rain.sqrt() * draw.sign(0.3) * draw.log_uniform(0.5, 6) * (1 + 0.5 * self.daily_shape)
        vacation = (calendar.vacation > 0.15).float()
        holiday = calendar.holidays[..., 1].clamp(max=1)
        workday = (calendar.weekday < 5) * (1 - holiday)
        holiday = torch.where(draw.bernoulli(0.3) & calendar.has_weeks, workday, holiday)
        is_new_day = calendar.dates.days != lag(calendar.dates.days)
        event = draw.hold(draw.events(draw.log_uniform(0.02, 0.6)) * (draw.normal() * 1.5 + 1).round(), is_new_day)
        return [
            Candidate(rain, rain_effect, 0.2),
            Candidate(vacation, vacation * draw.normal(1) * draw.log_uniform(0.3, 3), 0.12 * calendar.has_holidays),
            Candidate(holiday, 0, 0.4 * calendar.has_holidays),
            Candidate(event, event * draw.log_uniform(0.2, 8), 0.15),
        ]

    def _sample_proxies(self, unexplained: Tensor) -> list[Candidate]:
        """A related series or another forecast of this one, which may also be last year's values."""
        draw = self.draw
        shared = self.seasons + unexplained * draw.uniform(0.3, 1) * draw.bernoulli(0.55)
        timescale = self.calendar.steps_per_day * draw.log_uniform(0.1, 30)
        error = draw.matern(timescale, draw.uniform(0.6, 1.5)) + draw.normal() * draw.uniform(0, 0.7)
        return [Candidate(shared + error * draw.log_uniform(0.2, 4), 0, 0.25)]

    def _sample_closures(self, has_covariates: Tensor) -> tuple[Tensor, Tensor]:
        draw, calendar, day = self.draw, self.calendar, self.calendar.steps_per_day
        closed = (calendar.weekday == 6) & draw.bernoulli(0.65) | (calendar.weekday == 5) & draw.bernoulli(0.15)
        closed = (closed | (calendar.holidays[..., 1] > 0) & draw.bernoulli(0.7)) & calendar.has_weeks
        duration = day * draw.log_uniform(0.7, 10)
        closed = closed | (draw.spells(draw.log_uniform(0.005, 0.2) / duration * draw.bernoulli(0.6), duration) > 0)
        is_daily = calendar.has_weeks & ~calendar.is_subdaily
        closes = draw.bernoulli(0.015 + 0.04 * is_daily + 0.1 * has_covariates * is_daily)
        return 1 - (closed & closes).float(), closes
