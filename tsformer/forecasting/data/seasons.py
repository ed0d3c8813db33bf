"""The season lengths of each series: from `--season`, from its calendar, or detected in its values."""

import numpy as np

from tsformer.forecasting.data.calendars import Counter, Ints
from tsformer.forecasting.data.panel import Floats, Panel

MAX_HISTORY_LENGTH = 1024
COMMON_PERIODS = np.array([24, 48, 52, 96, 144, 168, 288])  # a period within 3% of one of these is rounded to it


def get_season_lengths(panel: Panel) -> Ints:
    """(N, 2): the steps in each series' shorter and longer season, or 0."""
    lengths = np.zeros((len(panel), 2), np.int64)
    if panel.season:
        lengths[:, : len(panel.season)] = sorted(panel.season)
        return lengths * (lengths > 1)
    for calendar, series in panel.group_by_calendar():
        lengths[series] = calendar.periods
        if isinstance(calendar, Counter):
            lengths[series, 0] = np.concatenate(
                [
                    detect_season_lengths(part.get_history(MAX_HISTORY_LENGTH))
                    for part in panel.take(series).split_chunks(MAX_HISTORY_LENGTH)
                ]
            )
    return lengths


def detect_season_lengths(history: Floats) -> Ints:
    """The period of each row of (N, L), or 0. Differences reveal a sharp season, and levels a smooth one."""
    if history.shape[1] < 9:
        return np.zeros(len(history), np.int64)
    (sharp, sharp_height), (smooth, smooth_height) = (
        _find_autocorrelation_peak(np.diff(history)),
        _find_autocorrelation_peak(history),
    )
    period = np.where(sharp_height > smooth_height, sharp, smooth)
    nearest = COMMON_PERIODS[np.abs(period[:, None] - COMMON_PERIODS).argmin(1)]
    return np.where(np.abs(period - nearest) <= 0.03 * nearest, nearest, period)


def _find_autocorrelation_peak(x: Floats) -> tuple[Ints, Floats]:
    """Return the first significant peak within 85% of the highest, as a lag, and the height of the highest."""
    is_observed = ~np.isnan(x)
    count = np.maximum(is_observed.sum(1, keepdims=True), 1)
    time, x = (
        np.where(is_observed, v - np.where(is_observed, v, 0).sum(1, keepdims=True) / count, 0)
        for v in (np.arange(x.shape[1]), x)
    )
    detrended = x - time * (time * x).sum(1, keepdims=True) / np.maximum((time**2).sum(1, keepdims=True), 1)
    covariance = np.fft.irfft(np.abs(np.fft.rfft(detrended, 2 * x.shape[1])) ** 2)[:, : x.shape[1] // 3 + 3]
    correlation = covariance / (covariance[:, :1] + 1e-12 * (x**2).sum(1, keepdims=True) + 1e-300)

    lag, values = np.arange(1, correlation.shape[1] - 1), correlation[:, 1:-1]
    is_peak = (values > correlation[:, :-2]) & (values >= correlation[:, 2:]) & (lag <= (count + 1) / 3)
    is_significant = (values > 0.15 + 2 / np.sqrt(count)) & (values - np.minimum.accumulate(values, 1) > 0.3)
    score = np.where(is_peak & is_significant, values, 0)
    return np.where(score.any(1), lag[(score >= 0.85 * score.max(1, keepdims=True)).argmax(1)], 0), score.max(1)
