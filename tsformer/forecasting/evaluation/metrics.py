"""Backtest metrics, as sums and counts that can be added over partitions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsformer.forecasting.data.panel import Floats
from tsformer.forecasting.evaluation.backtest import Backtest
from tsformer.forecasting.forecasts import Forecasts, compute_pinball_loss


def compute_metric_sums(backtest: Backtest, runs: dict[str, Forecasts], levels: Sequence[float]) -> pd.DataFrame:
    """Return a row for each model, with the columns (`sum`, metric) and (`count`, metric) over the observed values."""
    actual, scales, rows = backtest.get_actual(), backtest.compute_scales(), {}
    for name, forecasts in runs.items():
        errors, quantile_errors = np.abs(actual - forecasts.median), actual[..., None] - forecasts.quantiles
        is_covered = (quantile_errors[..., 0] >= 0) & (quantile_errors[..., -1] <= 0)
        terms = {
            "mae": errors,
            "rmse": errors**2,
            "mase": errors / scales,
            "pinball": compute_pinball_loss(quantile_errors, levels),
            "coverage": np.where(np.isnan(actual) | (len(levels) < 2), np.nan, is_covered),
        }
        rows[name] = {("sum", metric): np.nansum(x) for metric, x in terms.items()}
        rows[name] |= {("count", metric): np.count_nonzero(~np.isnan(x)) for metric, x in terms.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def compute_scores(sums: pd.DataFrame) -> pd.DataFrame:
    """Return the table of scores from the result of `compute_metric_sums`."""
    means = sums["sum"] / sums["count"]
    return means.assign(rmse=np.sqrt(means["rmse"])).reset_index(names="model")


def compute_wape(actual: Floats, forecast: Floats, axis: int | None = None) -> Floats:
    """Return the sum of absolute errors over the sum of absolute values, or NaN where that is zero."""
    total = np.nansum(np.abs(actual), axis)
    return np.nansum(np.abs(actual - forecast), axis) / np.where(total > 0, total, np.nan)
