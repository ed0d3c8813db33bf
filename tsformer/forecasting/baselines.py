"""The naive baselines. They do not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.forecasting.forecasts import Forecasts, compute_normal_scores

MAX_HISTORY_LENGTH = 1024  # steps that the intervals are estimated from, beyond two seasons


@dataclass(frozen=True)
class Naive:
    """Repeats the last value, or the last season. Its intervals are those of a random walk with normal steps."""

    seasonal: bool = False

    def forecast_panel(self, panel: Panel, horizon: int, quantile_levels: Sequence[float]) -> Forecasts:
        lags = select_repeated_lags(panel) if self.seasonal else np.ones(len(panel), np.int64)
        median, error_std = np.empty((2, len(panel), horizon))
        for lag in np.unique(lags).tolist():
            series = np.flatnonzero(lags == lag)
            steps = MAX_HISTORY_LENGTH + 2 * lag
            parts = [
                _repeat_season(part.get_history(steps), lag, horizon)
                for part in panel.take(series).split_chunks(steps + horizon)
            ]
            median[series], error_std[series] = np.concatenate(parts, axis=1)
        quantiles = median[..., None] + error_std[..., None] * compute_normal_scores(quantile_levels)
        return Forecasts(median, median, quantiles).clip_non_negative(panel)


BASELINES = {"naive": Naive(), "seasonal-naive": Naive(seasonal=True)}


def get_seasonal_lags(panel: Panel) -> Ints:
    """The shorter season of each series, or 1 if it has none or is shorter than that."""
    period = get_season_lengths(panel)[:, 0]
    return np.where((period > 0) & (period <= panel.lengths), period, 1)


def select_repeated_lags(panel: Panel) -> Ints:
    """The shorter season of each series, or its week where that has repeated better than its day."""
    lags, (day, week) = get_seasonal_lags(panel), get_season_lengths(panel).T
    for lag in np.unique(week[(week > day) & (week % np.maximum(day, 1) == 0) & (day > 0)]):
        series = np.flatnonzero((week == lag) & (panel.lengths >= 2 * lag))
        prefers_week = []
        for part in panel.take(series).split_chunks(MAX_HISTORY_LENGTH + lag):
            history, short = part.get_history(MAX_HISTORY_LENGTH + lag), day[series[0]]
            daily, weekly = (history[:, lag:] - history[:, lag - n : -n] for n in (short, lag))
            prefers_week += (_compute_rms(weekly) < _compute_rms(daily))[:, 0].tolist()
        lags[series[np.array(prefers_week, bool)]] = lag
    return lags


def _repeat_season(history: Floats, lag: int, horizon: int) -> Floats:
    """(2, N, F): the latest value at each step's phase of the season, and the deviation of its error."""
    padded = np.pad(history, ((0, 0), (-history.shape[1] % lag, 0)), constant_values=np.nan)
    seasons = padded.reshape(len(history), -1, lag)[:, ::-1]
    age = np.isnan(seasons).argmin(1)
    latest = np.take_along_axis(seasons, age[:, None], 1)[:, 0]
    deviation = _compute_rms(history[:, lag:] - history[:, :-lag])
    if lag > 1:
        last, step = _repeat_season(history, 1, 1)
        latest, deviation = np.where(np.isnan(latest), last, latest), np.where(np.isnan(deviation), step, deviation)
    else:  # without consecutive values, use the deviation from the last one
        deviation = np.where(np.isnan(deviation), _compute_rms(history - latest), deviation)
    cycle, phase = np.divmod(np.arange(horizon), lag)
    return np.stack([latest[:, phase], deviation * np.sqrt(age[:, phase] + cycle + 1)])


def _compute_rms(x: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(x**2, 1, keepdims=True) / (~np.isnan(x)).sum(1, keepdims=True))
