"""Anomaly scores: rolling forecast errors, in units of each series' earlier errors.

A forecast is made every few steps. Its error at the last steps corrects it for the next, in several ways: not at all,
by the last error, by the median of three, or by their trend. The smallest error counts, in units of the best
predictor's. So the values after a spike are not anomalous, and a level shift is only at its first steps.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel, concatenate_ranges
from tsformer.forecasting.forecasts import Model

DEFAULT_THRESHOLD = 4.0
MIN_HISTORY = 12
LAG_COUNT = 3
PREDICTORS = ("uncorrected", "last", "median", "trend")
ORIGINS_PER_SERIES, MIN_STRIDE, MAX_STRIDE = 64, 4, 48
SCALE_WINDOW = 256
PRIOR_COUNT = 6  # the weight of the model's own interval, as a number of errors
MIN_SCALE = 0.05  # of the model's own standard deviation


def compute_scores(model: Model, panel: Panel) -> pd.DataFrame:
    """Return the `series`, `position`, `expected` value and `score` of each value after the first `MIN_HISTORY` steps.

    An anomaly would hide a similar one soon after it, so a series that has any is scored again with them masked.
    """
    scores = _score_series(model, panel, panel, np.arange(len(panel)))
    outliers = scores[scores["score"] >= DEFAULT_THRESHOLD]
    if outliers.empty:
        return scores
    masked, series = replace(panel, values=panel.values.copy()), outliers["series"].unique()
    masked.values[outliers["position"]] = np.nan
    return pd.concat([scores[~scores["series"].isin(series)], _score_series(model, panel, masked, series)])


def _score_series(model: Model, panel: Panel, masked: Panel, series: Ints) -> pd.DataFrame:
    """Compare these `series` of `panel` with predictions from the history in `masked`."""
    strides = np.clip(panel.lengths[series] // ORIGINS_PER_SERIES, MIN_STRIDE, MAX_STRIDE)
    parts = [
        _compute_errors(model, panel, masked, series[strides == group_stride], group_stride)
        for group_stride in np.unique(strides).tolist()
    ]
    table = pd.concat(parts, ignore_index=True)
    groups = table[list(PREDICTORS)].div(table["std"], axis=0).groupby(table["series"])
    # The 90th percentile lets a tenth of the earlier values be anomalous. It is 1.645 deviations for normal errors.
    percentiles = groups.shift().groupby(table["series"]).rolling(SCALE_WINDOW, 1).quantile(0.9).droplevel(0)
    scales, counts = percentiles.min(axis=1) / 1.645, groups.cumcount().clip(upper=SCALE_WINDOW)
    scales = ((counts * scales.fillna(0) + PRIOR_COUNT) / (counts + PRIOR_COUNT)).clip(lower=MIN_SCALE)
    return table.assign(
        score=table[list(PREDICTORS)].min(axis=1) / (scales * table["std"]).clip(lower=table["min_std"])
    )


def _compute_errors(model: Model, panel: Panel, masked: Panel, series: Ints, stride: int) -> pd.DataFrame:
    """Return a row for each observed value, with the absolute error of each predictor and the model's `std`."""
    counts, horizon = -(-(panel.lengths[series] - MIN_HISTORY) // stride), LAG_COUNT + stride
    resolutions = np.array([_estimate_resolution(panel.get_values(index)) for index in series]).repeat(counts)
    series = series.repeat(counts)
    origins = panel.starts[series] + MIN_HISTORY - LAG_COUNT + stride * concatenate_ranges(0 * counts, counts)
    median, _, quantiles = model.forecast_panel(masked.take(series).truncate(origins), horizon, (0.01, 0.1, 0.9, 0.99))
    residuals = pd.DataFrame(masked.get_windows(series, origins, 0, horizon - 1) - median[:, :-1])
    lagged = np.lib.stride_tricks.sliding_window_view(residuals.ffill(axis=1).fillna(0).to_numpy(), LAG_COUNT, axis=1)
    corrections = np.stack([0 * lagged[..., 0], lagged[..., -1], np.median(lagged, -1), lagged @ [0, -1, 2]])
    median, quantiles = median[:, LAG_COUNT:], quantiles[:, LAG_COUNT:]
    errors = np.abs(panel.get_windows(series, origins + LAG_COUNT, 0, stride) - median - corrections)
    # The forecast that is reported has the median correction, since the nearest one leans toward the actual value.
    expected = median + corrections[PREDICTORS.index("median")]
    # The 80% interval of intermittent demand is empty, so the 98% interval sets a lower limit.
    stds = np.maximum((quantiles[..., 2] - quantiles[..., 1]) / 2.563, (quantiles[..., 3] - quantiles[..., 0]) / 7)
    min_stds = np.maximum(resolutions[:, None] / 2, 1e-6 * np.abs(median) + 1e-12)
    columns: dict[str, np.ndarray] = dict(zip(PREDICTORS, errors, strict=True))
    columns |= {"series": series.repeat(stride), "position": origins[:, None] + np.arange(LAG_COUNT, horizon)}
    columns |= {"expected": expected, "std": np.fmax(stds, min_stds), "min_std": min_stds}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}).dropna()


def _estimate_resolution(values: Floats) -> float:
    """Return 1 for a series of integers, in which a change by one or two is never anomalous, and otherwise 0."""
    return float(np.array_equal(values, values.round(), equal_nan=True))
