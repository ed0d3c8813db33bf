"""Trends, shocks and noise."""

import torch
from torch import Tensor

from tsformer.forecasting.data.synthetic.calendar import MAX_SHORT, SyntheticCalendar
from tsformer.forecasting.data.synthetic.sampler import Sampler, lag, standardize


def sample_volatility(draw: Sampler) -> Tensor:
    return (draw.matern(draw.log_uniform(1.1, 100)) * 0.7 * draw.uniform() * draw.bernoulli(0.6)).exp()


def sample_business_level(draw: Sampler, calendar: SyntheticCalendar, volatility: Tensor) -> Tensor:
    """Weekly and coarser data: a local trend, a random walk, level shifts and a life cycle."""
    calm = draw.log_uniform(min((128 / draw.history_size) ** 2, 1) * torch.where(calendar.year > 12, 0.15, 1.0), 1)
    slope = draw.autoregress(draw.normal(), 1 - draw.log_uniform(0.01, 0.3))
    slope = slope * draw.log_uniform(0.003, 0.15) * draw.bernoulli(0.4) * calm
    drift = (draw.normal(1) + 0.5) * draw.log_uniform(0.01, 0.7) * draw.bernoulli(0.55) * calm**0.7
    walk = draw.normal() * volatility * draw.log_uniform(0.04, 1.6) * draw.bernoulli(0.85) * calm**0.3
    shifts = draw.events(2.2 / draw.step_count * draw.bernoulli(0.25)) * draw.normal() * draw.log_uniform(2, 12)
    reversion = draw.log_uniform(0.002, 0.08) * draw.bernoulli(1.2 - calm)
    progress = (draw.time / draw.history_size - draw.uniform(-0.2, 1)) * draw.log_uniform(2, 20)
    life_cycle = torch.tanh(progress) * draw.normal(1) * draw.log_uniform(2, 30) * draw.bernoulli(0.1)
    trend = ((slope + drift * _sample_persistence(draw)) * _sample_damping(draw, calendar)).cumsum(1)
    return trend + draw.autoregress(walk + shifts, 1 - reversion) + life_cycle


def sample_sensor_level(draw: Sampler, calendar: SyntheticCalendar) -> Tensor:
    """Daily and finer data: stationary swings on two timescales, regimes, and a weak trend."""
    day = calendar.steps_per_day
    fast = draw.matern(day * draw.log_uniform(0.4, 10), draw.uniform(0.7, 1.8)) * draw.log_uniform(0.2, 5)
    slow = draw.matern(day * draw.log_uniform(10, 1000), draw.uniform(0.7, 1.5)) * draw.log_uniform(0.3, 10)
    changes = draw.events(draw.log_uniform(0.5, 30) / draw.step_count)
    states = torch.where(draw.bernoulli(0.5), draw.normal(), draw.events(draw.uniform(0.1, 0.6)) * 2.0)
    regimes = draw.hold(states, changes) * draw.log_uniform(1, 20) * draw.bernoulli(0.14 + 0.15 * (day > 200))
    drift = (draw.normal(1) + 0.4) * draw.log_uniform(1, 40) / draw.step_count
    drift = drift * draw.bernoulli(torch.where(calendar.is_subdaily, 0.15, 0.5)) * _sample_persistence(draw)
    return fast * draw.bernoulli(0.65) + slow * draw.bernoulli(0.75) + regimes + drift.cumsum(1)


def sample_aggregate_level(draw: Sampler, calendar: SyntheticCalendar, volatility: Tensor) -> Tensor:
    """A market or a country: its changes have momentum, a wandering growth rate and recessions."""
    is_fine = calendar.has_weeks
    unknown_year = draw.log_uniform(1, 12) ** draw.bernoulli(0.2 if draw.history_size <= MAX_SHORT else 1)
    year = torch.where(calendar.year == 0, unknown_year, calendar.year.clamp(max=30))
    year = year * max(draw.history_size / 500, 1) * (1 + 4 * is_fine)
    shocks = draw.normal() * (1 + 3 * draw.events(0.04 * draw.uniform())) * volatility
    shocks = shocks + 0.4 * draw.uniform() * lag(shocks) * ~is_fine
    momentum = draw.uniform() ** 2 * 0.9 * draw.bernoulli(0.5 - 0.35 * is_fine)
    change = draw.autoregress(shocks * (1 - momentum**2).sqrt(), momentum)
    wandering = draw.matern(year * draw.log_uniform(0.5, 8)) * draw.log_uniform(0.1, 0.9)
    rate = draw.log_uniform(0.4, 4) * torch.where(draw.bernoulli(0.85), 1, -0.5) * year.rsqrt()
    rate = rate * draw.bernoulli(0.93 - 0.4 * is_fine)
    recession = draw.spells(1 / (9 * year), 1.3 * year) * draw.log_uniform(0.5, 3) * draw.bernoulli(0.5 - 0.3 * is_fine)
    growth = rate * _sample_persistence(draw) + wandering * draw.bernoulli(0.6 - 0.45 * is_fine)
    return (change + growth * _sample_damping(draw, calendar) - recession * (rate.abs() + 0.3)).cumsum(1)


def sample_shocks(draw: Sampler, calendar: SyntheticCalendar) -> Tensor:
    """Collapses with a slow recovery, temporary plateaus, and bursts that decay."""
    collapses = draw.events(1.2 / draw.step_count * draw.bernoulli(0.05)) * -draw.log_uniform(4, 30)
    collapses = draw.autoregress(collapses, (-1 / (draw.history_size * draw.log_uniform(0.01, 0.25))).exp())
    duration = draw.log_uniform(2, draw.history_size / 16)
    plateaus = draw.spells(draw.log_uniform(0.01, 0.2) / duration, duration) * draw.normal(1) * draw.log_uniform(2, 12)
    decay = draw.log_uniform(0.4, 25)
    season = (draw.uniform(0, 2) * draw.bernoulli(0.5) * (6.283 * (calendar.year_phase - draw.uniform())).cos()).exp()
    bursts = draw.events(draw.log_uniform(0.02, 0.7) / (decay + 4) * season)
    bursts = bursts * (draw.uniform(0.3, 1.2) * draw.normal()).exp()
    rise = 1 - (-(draw.time + 1) / (decay * draw.log_uniform(0.01, 0.4))).exp()
    bursts = draw.convolve(bursts, (-draw.time / decay).exp() * rise) * draw.log_uniform(1.5, 40)
    bursts = bursts * torch.where(draw.bernoulli(0.3 * calendar.has_weeks) & (decay < 4), draw.log_uniform(3, 50), 1)
    probability = 0.03 + 0.1 * calendar.has_holidays + 0.2 * (calendar.day > 200)
    return collapses + plateaus * draw.bernoulli(0.08) + bursts * draw.bernoulli(probability)


def sample_noise(draw: Sampler, calendar: SyntheticCalendar, volatility: Tensor, seasons: Tensor) -> Tensor:
    """Noise that may be skewed, heavy-tailed, autocorrelated, and larger in the high season."""
    shocks = draw.normal() * (1 + draw.events(0.04 * draw.uniform() * draw.bernoulli(0.5)) * draw.log_uniform(1, 8))
    skew = draw.uniform(0.2, 1.3) * draw.sign(0.75)
    shocks = torch.where(draw.bernoulli(0.18), standardize((skew * draw.normal()).exp()) * skew.sign(), shocks)
    seasonal = draw.uniform(-0.3, 0.8) * draw.bernoulli(0.4) * torch.tanh(standardize(seasons))
    shocks = shocks * volatility * seasonal.exp()
    is_persistent = calendar.is_subdaily | draw.bernoulli(0.12 + 0.2 * calendar.has_weeks)
    persistent = (1 - draw.log_uniform(0.02, 0.8)) * draw.bernoulli(0.85)
    coefficient = torch.where(is_persistent, persistent, draw.uniform(-0.1, 0.8) * draw.bernoulli(0.5))
    is_smooth = draw.bernoulli(0.04 + 0.3 * calendar.is_subdaily)
    smoothing = draw.uniform(0.2, 0.85) * is_smooth
    shocks = draw.autoregress(shocks, smoothing) * (1 - smoothing) ** 0.8
    noise = draw.autoregress(shocks, coefficient) * (1 - coefficient**2) ** 0.25
    return noise + draw.normal() * draw.uniform() ** (1 + 3 * is_smooth) * draw.bernoulli(0.45) * calendar.has_weeks


def _sample_persistence(draw: Sampler) -> Tensor:
    """The factor on a drift: it lasts, it fades, or it breaks and is then usually weaker."""
    breaks = draw.events(2 / draw.step_count * draw.bernoulli(0.5))
    fading = (draw.uniform(0, 1.6) * draw.bernoulli(0.35) * (0.5 - draw.time / draw.history_size)).exp()
    return draw.hold(torch.where(breaks, 0.7 + 0.7 * draw.normal(), 1), breaks) * fading


def _sample_damping(draw: Sampler, calendar: SyntheticCalendar) -> Tensor:
    """The factor on growth after the history. Series are recorded for having grown, and then regress to the mean."""
    lead = (draw.time - draw.history_size + 1).clamp(min=0)
    remaining = 1 + (0.35 * draw.normal(1) - 0.3) * draw.bernoulli(0.3 + 0.35 * (calendar.year == 0))
    return remaining + (1 - remaining) * (-lead / (draw.history_size * draw.log_uniform(0.01, 0.2))).exp()
