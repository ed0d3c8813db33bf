"""Covariates and special days for a network that reads neither: removed from the history, and added to the forecast.

The effects are a ridge regression for each series, on changes from step to step with the season removed, so that a
trend or a season that two columns merely share is not mistaken for an effect.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tsformer.forecasting.data.panel import Floats, Panel, find_usual_value
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.forecasting.data.special_days import build_special_day_columns
from tsformer.forecasting.forecasts import Forecasts, Model
from tsformer_core.errors import require

MAX_HISTORY_LENGTH = 20_000  # the latest steps that the effects are estimated from
MAX_CATEGORIES = 50
MAX_LAG = 60
LAG_THRESHOLD = 4  # standard errors by which a past column's correlation at its best lag must stand out


type Forecast = Callable[[Panel, int, Sequence[float]], Forecasts]


def forecast_with_regression(
    forecast: Forecast, covariate_model: Model | None, panel: Panel, horizon: int, levels: Sequence[float]
) -> Forecasts:
    """Apply `forecast` to the series without their effects. A series with several cutoffs is adjusted for each.

    `covariate_model` forecasts the past covariates. Without it, `forecast` reads the covariates itself, and only the
    effects of special days are removed.
    """
    occurrence, parts = pd.Series(panel.starts).groupby(panel.starts).cumcount(), []
    for rows in occurrence.groupby(occurrence).indices.values():
        adjusted, effects = remove_effects(panel.take(rows), horizon, covariate_model, covariate_model is not None)
        parts.append(forecast(adjusted, horizon, levels).shift(effects))
    return Forecasts.concatenate(parts).restore_order(np.argsort(occurrence.to_numpy(), kind="stable"))


def remove_effects(
    panel: Panel, horizon: int = 0, covariate_model: Model | None = None, with_covariates: bool = True
) -> tuple[Panel, Floats]:
    """Return the series without the effects, and the (N, F) effects on the next `horizon` steps."""
    values, future_effects, seasons = (
        panel.values.copy(),
        np.zeros((len(panel), horizon)),
        get_season_lengths(panel)[:, 0],
    )
    ignored = panel.neutralized.intersection(panel.past)
    names = [name for name in panel.covariates if with_covariates and name not in ignored]
    forecasts = {
        name: _forecast_covariate(panel, name, horizon, covariate_model) for name in names if name in panel.past
    }
    for index, period in enumerate(seasons):
        series, y = panel.take(slice(index, index + 1)), panel.get_values(index)
        columns = [x for name in names if name not in panel.past for x in _encode_covariate(series, name, horizon)]
        columns += build_special_day_columns(series, horizon)
        for name, forecast in forecasts.items():
            known = _get_covariate(series, name, 0).ffill().bfill()
            columns += _apply_best_lag(np.append(known, forecast[index]), y, period)
        if columns:
            x = np.column_stack(columns)
            effect = (x - x[: len(y)].mean(0)) @ _fit_coefficients(
                x[: len(y)][-MAX_HISTORY_LENGTH:], y[-MAX_HISTORY_LENGTH:], period
            )
            values[panel.starts[index] : panel.stops[index]] -= effect[: len(y)]
            future_effects[index] = effect[len(y) :]
    return replace(panel, values=values), future_effects


def _forecast_covariate(panel: Panel, name: str, horizon: int, model: Model | None) -> Floats:
    """A past covariate's covariate_panel forecast replaces its values beyond the lag."""
    column = panel.covariates[name]
    require(column.dtype.kind == "f", f"--past takes columns of numbers for this model, and {name!r} holds text")
    covariate_panel = replace(panel, values=np.resize(column.to_numpy(), len(panel.values)))
    return (
        model.forecast_panel(covariate_panel.drop_regressors(), horizon, ()).median
        if model
        else np.empty((len(panel), 0))
    )


def _encode_covariate(series: Panel, name: str, horizon: int) -> Iterator[Floats]:
    column = _get_covariate(series, name, horizon)
    if column.dtype.kind == "f":
        yield column.interpolate(limit_direction="both").fillna(0).to_numpy()
    else:
        counts = column.iloc[: series.lengths[0]].astype("str").value_counts().sort_index().nlargest(MAX_CATEGORIES)
        yield from ((column == category).to_numpy(float) for category in counts.index)


def _get_covariate(series: Panel, name: str, horizon: int) -> pd.Series:
    """A covariate over one series' history and `horizon` further steps, missing where the file has no row."""
    first, length = series.starts[0] % len(series.covariates), series.lengths[0] + horizon
    known = series.covariates[name].iloc[first : first + min(length, series.ends[0] - series.starts[0])]
    column = known.reset_index(drop=True).reindex(range(length))
    if name in series.neutralized:
        past, is_numeric = column[: series.lengths[0]], column.dtype.kind == "f"
        usual = find_usual_value(past.to_numpy(), False) if is_numeric else next(iter(past.mode()), np.nan)
        column.iloc[series.lengths[0] :] = usual
    return column


def _compute_seasonal_residuals(columns: Floats, period: int) -> Floats:
    """(L, N) to (L - 1, N): each step's change, less the usual change at that phase of the season."""
    changes = pd.DataFrame(np.diff(columns, axis=0))
    changes[changes.isna().any(axis=1)] = np.nan
    phase = np.arange(len(changes)) % (period if 0 < 3 * period <= len(changes) else 1)
    return (changes - changes.groupby(phase).transform("mean")).fillna(0).to_numpy()


def _apply_best_lag(x: Floats, y: Floats, period: int) -> list[Floats]:
    """`x` delayed by the lag at which it best predicts `y`, if it clearly does."""
    if len(y) < 20 or np.isnan(x).any():
        return []
    cause, effect = _compute_seasonal_residuals(np.column_stack([x[: len(y)], y])[-MAX_HISTORY_LENGTH:], period).T
    products = np.abs([cause[:-lag] @ effect[lag:] for lag in range(1, min(MAX_LAG, len(y) // 4) + 1)])
    if products.max() <= LAG_THRESHOLD * np.linalg.norm(cause) * np.linalg.norm(effect) / np.sqrt(len(cause)):
        return []
    lag = int(products.argmax()) + 1
    return [np.append(np.full(lag, x[0]), x[:-lag])]


def _fit_coefficients(x: Floats, y: Floats, period: int) -> Floats:
    """Ridge coefficients, at the penalty that generalized cross-validation prefers."""
    if len(y) < 6:
        return np.zeros(x.shape[1])
    residuals = _compute_seasonal_residuals(np.column_stack([y, x]), period)
    norms = np.linalg.norm(residuals[:, 1:], axis=0)
    norms[norms <= 1e-9 * np.abs(x).max(0)] = np.inf  # a column that has no residuals can explain nothing
    left, singular_values, right = np.linalg.svd(residuals[:, 1:] / norms, full_matrices=False)
    projected, total = left.T @ residuals[:, 0], residuals[:, 0] @ residuals[:, 0]

    def compute_gcv_error(penalty: float) -> float:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        return (total - projected**2 @ (shrinkage * (2 - shrinkage))) / max(
            len(residuals) - 1 - 2 * shrinkage.sum(), 1e-9
        ) ** 2

    penalty = min(np.logspace(4, -6, 21), key=compute_gcv_error)
    return right.T @ (singular_values / (singular_values**2 + penalty) * projected) / norms
