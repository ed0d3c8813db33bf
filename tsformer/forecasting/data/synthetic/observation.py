"""From a latent series to recorded amounts: links, counts, and the faults of real data."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.data.synthetic.calendar import SyntheticCalendar
from tsformer.forecasting.data.synthetic.sampler import Sampler, standardize


def sample_amounts(
    draw: Sampler, calendar: SyntheticCalendar, latent: Tensor, is_aggregate: Tensor, is_retail: Tensor
) -> Tensor:
    """Map `latent` through a linear, power or exponential link, and perhaps clip it, round it or count it."""
    size = draw.history_size
    latent = standardize(latent, size).clamp(-30, 30)
    max_sigma = torch.where(is_aggregate, 1.6, torch.where(calendar.has_weeks, 1.25, 0.9))
    sigma = torch.where(is_retail, draw.uniform(0.1, 1.05), 0.02 + draw.uniform() ** 1.6 * max_sigma)
    exponent = sigma * latent
    # Growth and promotions saturate above anything that the history holds.
    ceiling = exponent[:, :size].amax(1, keepdim=True).clamp(max=3.2) + draw.log_uniform(0.2, 2) * sigma.clamp(min=0.3)
    exponent = exponent.minimum(ceiling) + F.relu(exponent - ceiling).mul(1.5).log1p() / 1.5
    power = (draw.uniform() * draw.bernoulli(0.4) / sigma.mul(2).clamp(min=1)).clamp(min=0.01)
    exponential = (F.softplus(1 + power * exponent, 8).clamp(min=1e-3).log() / power).exp()
    linear = F.softplus(latent - latent[:, :size].amin(1, keepdim=True) + draw.log_uniform(0.2, 30), 4)
    values = torch.where(draw.bernoulli(0.55 + 0.3 * is_retail + 0.1 * is_aggregate), exponential, linear)
    values = torch.where(draw.bernoulli(0.12 - 0.08 * is_aggregate), latent + 1.5 * draw.normal(1), values)
    censored = F.relu(latent - draw.uniform(-1.3, 1.5)) ** draw.uniform(1, 2)
    values = torch.where(draw.bernoulli(0.02 + 0.04 * calendar.is_subdaily), censored, values)
    std, mean = torch.std_mean(values[:, :size], 1, keepdim=True)
    values = torch.where(draw.bernoulli(0.015), values.minimum(mean + draw.uniform() * std), values)
    quantum = std * draw.log_uniform(0.05, 1.5) + 1e-9
    values = torch.where(draw.bernoulli(0.05), (values / quantum).round() * draw.uniform(0.5, 3).clamp(max=1), values)
    probability = torch.where(calendar.is_subdaily, 0.09, 0.19) * ~is_aggregate
    return torch.where(draw.bernoulli(probability), _sample_counts(draw, calendar, exponential), values)


def disrupt(draw: Sampler, calendar: SyntheticCalendar, values: Tensor) -> Tensor:
    """Real departures: a late launch, a lockdown, a stuck sensor, and running totals."""
    size = draw.history_size
    is_non_negative = values.amin(1, keepdim=True) >= 0
    launch = draw.uniform(0, size) * draw.bernoulli(0.03) * is_non_negative
    elapsed = (draw.time - draw.uniform(0, size)) / (calendar.year.clamp(4, size / 2) * draw.log_uniform(0.1, 1))
    lockdown = (elapsed > 0) * (-(elapsed.clamp(min=0) ** draw.uniform(0.7, 2))).exp() * draw.uniform(0.2, 1)
    values = values * (draw.time >= launch) * (1 - lockdown * (draw.bernoulli(0.04) & is_non_negative))
    duration = calendar.steps_per_day.clamp(4, 48) * draw.log_uniform(0.3, 3)
    is_stuck = draw.spells(draw.log_uniform(0.005, 0.06) / duration, duration) > 0
    values = draw.hold(values, ~(is_stuck & draw.bernoulli(0.01 + 0.06 * calendar.is_subdaily)))
    return torch.where(draw.bernoulli(0.015) & is_non_negative & ~calendar.is_subdaily, values.cumsum(1), values)


def corrupt(draw: Sampler, calendar: SyntheticCalendar, history: Tensor) -> Tensor:
    """Recording errors, scattered missing values, outages, a season without records, and a late feed."""
    size, time = draw.history_size, draw.time[:, : draw.history_size]
    errors = draw.bernoulli(draw.log_uniform(0.3, 3) / size * draw.bernoulli(0.07), size)
    errors = errors | (time == size - 1) & draw.bernoulli(0.01)
    factor = torch.where(draw.bernoulli(0.35), draw.uniform(0, 0.3) * draw.bernoulli(0.5), draw.log_uniform(3, 150))
    factor = torch.where(draw.bernoulli(0.1), draw.log_uniform(10, 1e4) * draw.sign(0.5), factor)
    missing = draw.bernoulli(draw.uniform() ** 2 / 2 * draw.bernoulli(0.07), size)
    missing |= ((time - draw.uniform(0, size)).abs() < draw.uniform(0, size / 8)) & draw.bernoulli(0.05)
    off_season_start = torch.where(draw.bernoulli(0.5), calendar.year_phase[:, size, None], draw.uniform())
    is_off_season = (calendar.year_phase[:, :size] - off_season_start) % 1 < draw.uniform(0.05, 0.3)
    missing |= is_off_season & (calendar.year > 4) & (calendar.year < min(size, 400)) & draw.bernoulli(0.025)
    missing |= (time >= size - draw.log_uniform(0.6, size / 12)) & draw.bernoulli(0.03)
    return torch.where(errors, history * factor, history).masked_fill(missing, torch.nan)


def _sample_counts(draw: Sampler, calendar: SyntheticCalendar, intensity: Tensor) -> Tensor:
    """Overdispersed orders, which come in lots when they are rare, with stock-outs."""
    rate = draw.log_uniform(0.04, 60) * intensity
    duration = draw.log_uniform(2, 80)
    stock_out = draw.spells(draw.log_uniform(0.02, 0.4) / duration, duration) * draw.bernoulli(0.3)
    dispersion = draw.uniform(0, 0.8) * draw.bernoulli(0.6) / (1 + rate / 10).sqrt()
    orders = draw.poisson(rate * (1 - stock_out * ~calendar.is_subdaily) * (dispersion * draw.normal()).exp())
    lots = draw.poisson(draw.log_uniform(0.2, 8) * draw.bernoulli(0.4) * (0.6 * draw.normal()).exp())
    return orders * (1 + lots * (rate[:, : draw.history_size].mean(1, keepdim=True) < 1.5))
