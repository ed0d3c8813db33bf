"""Composes the components into a batch of series."""

import torch
from torch import Tensor

from tsformer.forecasting.data.synthetic import levels, observation
from tsformer.forecasting.data.synthetic.calendar import MAX_MEDIUM, SyntheticCalendar
from tsformer.forecasting.data.synthetic.covariates import CovariateSampler
from tsformer.forecasting.data.synthetic.sampler import Sampler
from tsformer.forecasting.data.synthetic.seasons import SeasonSampler
from tsformer.forecasting.inputs import ForecastInput

MIN_SAMPLED_HISTORY = 48  # a shorter history is the end of one this long
MIN_LENGTH = 3


def sample_series(
    count: int, history_size: int, horizon: int, generator: torch.Generator, with_covariates: bool = False
) -> tuple[ForecastInput, Tensor]:
    """Draw `count` series on the generator's device, and return them with their (B, horizon) future values."""
    draw = Sampler(count, max(history_size, MIN_SAMPLED_HISTORY), horizon, generator)
    calendar = SyntheticCalendar(draw)
    year, is_subdaily = calendar.year, calendar.is_subdaily
    has_covariates = draw.bernoulli(0.45 + 0.5 * calendar.has_holidays) & with_covariates
    # Aggregates, such as a market or a country, grow with momentum and have little noise.
    fraction = torch.where(year == 0, 0.7, 0.08) + 0.6 * (year == 4) + 0.24 * (year == 12) + 0.3 * (calendar.week == 5)
    fraction = (fraction + 0.1 * ((year > 12) & (year < 300))) * (1 - 0.5 * has_covariates) * (1 - 0.7 * is_subdaily)
    is_aggregate = draw.bernoulli(fraction * (1 if history_size <= MAX_MEDIUM else 0.9))
    # The others may be all but deterministic: fixed seasons and effects, a straight or flat level, and white noise.
    is_stochastic = ~draw.bernoulli(0.08) | is_aggregate

    season_sampler, volatility = SeasonSampler(draw, calendar, is_stochastic), levels.sample_volatility(draw)
    has_seasons = ~is_aggregate | draw.bernoulli(0.65 - 0.35 * calendar.has_weeks)
    seasons = season_sampler.sample_seasons() * has_seasons
    sensor, business = (
        levels.sample_sensor_level(draw, calendar),
        levels.sample_business_level(draw, calendar, volatility),
    )
    level = torch.where(calendar.has_weeks | is_subdaily, sensor, business)
    level = torch.where(is_aggregate, levels.sample_aggregate_level(draw, calendar, volatility), level)
    noise = levels.sample_noise(draw, calendar, volatility, seasons)
    noise = noise * torch.where(draw.bernoulli(0.08 + 0.06 * is_subdaily), draw.log_uniform(0.02, 0.5), 1)
    noise = noise + season_sampler.sample_seasonal_noise() * has_seasons
    noise = noise * torch.where(is_aggregate, draw.log_uniform(0.04, 2.5), 1)
    # Hourly demand differs from day to day in ways that last for hours and recur the next day.
    echo = draw.matern(calendar.steps_per_day * draw.log_uniform(0.3, 4), 1.5) * season_sampler.daily_shape
    sunshine = season_sampler.sample_sunshine()
    weather = echo * draw.log_uniform(0.2, 2.5) * draw.bernoulli(0.5)
    weather = weather + sunshine * draw.sign(0.5) * draw.log_uniform(3, 40) * draw.bernoulli(0.14)
    line = draw.time * draw.normal(1) * draw.log_uniform(3, 300) / draw.step_count * draw.bernoulli(0.4)
    unexplained = level + levels.sample_shocks(draw, calendar) + noise + weather
    unexplained = torch.where(is_stochastic, unexplained, line + draw.normal())

    gain = torch.where(is_stochastic, 1 + 3 * draw.uniform() * draw.bernoulli(0.12), draw.log_uniform(1, 8))
    covariate_sampler = CovariateSampler(draw, calendar, gain * seasons, season_sampler.daily_shape)
    covariates = covariate_sampler.sample_covariates(has_covariates, is_stochastic, unexplained)
    latent = unexplained + gain * (seasons + covariates.effect + season_sampler.sample_hidden_cycle())
    values = observation.sample_amounts(draw, calendar, latent, is_aggregate, covariates.is_retail)
    values = torch.where(draw.bernoulli(0.025) & is_subdaily, sunshine * (0.05 * noise).exp(), values)
    values = observation.disrupt(draw, calendar, values * covariates.is_open)

    first, end = draw.history_size - history_size, draw.history_size
    history = observation.corrupt(draw, calendar, values[:, :end])[:, first:]
    min_length = MIN_LENGTH if history_size <= 16 else history_size - 7  # padding stays within a patch
    length = torch.where(
        draw.bernoulli(0.8 * (history_size > 2000)), history_size, draw.uniform(min_length, history_size + 1).floor()
    )
    cycles = torch.cat([calendar.day, calendar.week, year], 1)
    is_dated = draw.bernoulli(torch.where(year > 12, 0.9, 0.72)) & (year > 0)
    season_lengths = cycles.masked_fill(cycles == 0, torch.inf).sort(1).values[:, :2].nan_to_num(posinf=0).round()
    inputs = ForecastInput(
        history.masked_fill(draw.time[:, :history_size] < history_size - length, torch.nan),
        horizon,
        season_lengths.long(),
        calendar.timestamps[:, first:].masked_fill(~is_dated, torch.nan),
        cycles * is_dated,
        calendar.holidays[:, first:] * (is_dated & draw.bernoulli(0.08 + 0.27 * calendar.has_holidays))[..., None],
        future_covariates={
            f"x{i}": x for i, x in enumerate(covariates.visible[..., first:].unbind(1)) if with_covariates
        },
    )
    return inputs, values[:, end:]
