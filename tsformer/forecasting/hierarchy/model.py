"""Coherent forecasts for all nodes of a hierarchy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tsformer.forecasting.data.assembly import find_known_span
from tsformer.forecasting.data.panel import Floats, Panel, get_discontinued_gap
from tsformer.forecasting.evaluation.backtest import create_calibration_backtest
from tsformer.forecasting.forecasts import STRATIFIED_LEVELS, Forecasts, Model, get_lower_bounds
from tsformer.forecasting.hierarchy.reconciliation import ErrorCorrelation, reconcile_means
from tsformer.forecasting.hierarchy.structure import TOTAL, Hierarchy

CORRELATION_WINDOWS, MAX_FIT_HORIZON = 2, 24
MAX_CALIBRATION_WINDOWS, MAX_CALIBRATION_TOTALS = 12, 12  # the totals are those of one level
MAX_STANDARDIZED_ERROR = 4


@dataclass(frozen=True)
class HierarchicalModel:
    """Forecasts every node from its own history, and moves each distribution to its reconciled mean.

    A panel must have the same number of consecutive rows for each node: one for each cutoff.

    Attributes:
        model: The model of the base forecasts.
        hierarchy: The nodes.
        correlation: That of the nodes' held-out errors.
        interval_scales: (N,), the factor on each node's interval.
        bounds: The lower and the upper bound of each leaf.
    """

    model: Model
    hierarchy: Hierarchy
    correlation: ErrorCorrelation
    interval_scales: Floats
    bounds: tuple[float, float]

    @classmethod
    def fit(cls, model: Model, panel: Panel, horizon: int, bounds: tuple[float, float]) -> Self:
        backtest = create_calibration_backtest(panel, min(horizon, MAX_FIT_HORIZON), CORRELATION_WINDOWS)
        errors = np.zeros((len(panel), 0))
        if len(backtest.panel):
            base, is_active, _ = _forecast_active(model, backtest.get_past_panel(), backtest.horizon, STRATIFIED_LEVELS)
            errors = (backtest.get_actual() - base.mean) / _compute_stds(base.quantiles) * is_active[:, None]
            errors = errors.clip(-MAX_STANDARDIZED_ERROR, MAX_STANDARDIZED_ERROR).reshape(len(panel), -1)
        hierarchy = Hierarchy.from_keys(panel.keys)
        depths = hierarchy.depths
        scales = [_fit_interval_scale(model, panel.take(depths == depth), horizon) for depth in range(depths.max())]
        return cls(model, hierarchy, ErrorCorrelation.from_errors(errors), np.array([*scales, 1.0])[depths], bounds)

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        base, is_active, is_new = _forecast_active(self.model, panel, horizon, [*levels, *STRATIFIED_LEVELS])
        floors, cutoff_rows = get_lower_bounds(panel), np.arange(len(panel)).reshape(len(self.hierarchy.keys), -1).T
        parts = [self._reconcile(base.take(r), is_active[r], is_new[r], floors[r], levels) for r in cutoff_rows]
        return Forecasts.concatenate(parts).restore_order(cutoff_rows.ravel())

    def _reconcile(
        self, base: Forecasts, is_active: np.ndarray, is_new: np.ndarray, floors: Floats, levels: Sequence[float]
    ) -> Forecasts:
        summing, leaves = self.hierarchy.build_summing_matrix(), self.hierarchy.leaves
        is_active, is_new, samples = is_active[leaves], is_new[leaves], base.quantiles[..., len(levels) :]
        has_active_leaf = (summing @ is_active > 0)[:, None]
        median, mean = base.median * has_active_leaf, base.mean * has_active_leaf
        offsets = (base.quantiles[..., : len(levels)] - base.median[..., None]) * has_active_leaf[..., None]
        offsets *= self.interval_scales[:, None, None]
        leaf_means = reconcile_means(summing, mean, _compute_stds(samples), self.correlation) * is_active[:, None]

        # The history of a total lacks its new items, so they are added after reconciliation, with independent errors.
        new = self._forecast_from_siblings(samples[leaves], leaf_means, is_active, is_new, levels)
        new_summing = summing[:, np.flatnonzero(is_new)]
        new_offsets = np.square(new.quantiles - new.median[..., None]).reshape(len(new.mean), offsets[0].size)
        offsets = np.sign(np.array(levels) - 0.5) * np.sqrt(
            offsets**2 + (new_summing @ new_offsets).reshape(offsets.shape)
        )
        leaf_means[is_new] = new.mean
        skew = median - mean + new_summing @ (new.median - new.mean)

        is_sold = (is_active | is_new)[:, None]
        low = np.where(is_sold, np.clip(floors[leaves], *self.bounds), 0)
        high = np.where(is_sold, self.bounds[1], 0)
        median = summing @ leaf_means + skew
        coherent = summing @ leaf_means.clip(low, high)
        bounded = Forecasts(median, coherent, median[..., None] + offsets).clip(summing @ low, summing @ high)
        return bounded._replace(mean=coherent)

    def _forecast_from_siblings(
        self, samples: Floats, means: Floats, is_active: np.ndarray, is_new: np.ndarray, levels: Sequence[float]
    ) -> Forecasts:
        """Return, for each new leaf, the mixture of the active leaves under its nearest ancestor that has any."""
        shape, ancestors = (int(is_new.sum()), means.shape[1]), self.hierarchy.ancestors
        result = Forecasts(np.zeros(shape), np.zeros(shape), np.zeros((*shape, len(levels))))
        for nodes in ancestors[:-1]:  # a deeper ancestor overwrites a shallower one
            for node in np.intersect1d(nodes[is_new], nodes[is_active]):
                siblings, rows = is_active & (nodes == node), nodes[is_new] == node
                quantiles = np.quantile(samples[siblings], [0.5, *levels], axis=(0, 2))
                result.median[rows], result.quantiles[rows] = quantiles[0], quantiles[1:].T
                result.mean[rows] = means[siblings].mean(0)
        return result


def _fit_interval_scale(model: Model, totals: Panel, horizon: int) -> float:
    """Return the factor with which the 80% intervals of `totals` cover 80% of held-out values, shrunk toward 1."""
    totals = totals.take(slice(None, None, -(-len(totals) // MAX_CALIBRATION_TOTALS)))
    backtest = create_calibration_backtest(totals, min(horizon, MAX_FIT_HORIZON), MAX_CALIBRATION_WINDOWS)
    if not len(backtest.panel):
        return 1.0
    median, _, quantiles = _forecast_active(model, backtest.get_past_panel(), backtest.horizon, (0.1, 0.9))[0]
    errors = backtest.get_actual() - median
    offsets = np.where(errors > 0, quantiles[..., 1], quantiles[..., 0]) - median
    is_scored = ~np.isnan(errors) & (offsets != 0)
    ratios, count = errors[is_scored] / offsets[is_scored], is_scored.any(1).sum()
    return float(np.clip(np.quantile(ratios, 0.8), 0.5, 2) ** (count / (count + 3))) if count else 1.0


def _forecast_active(
    model: Model, panel: Panel, horizon: int, levels: Sequence[float]
) -> tuple[Forecasts, np.ndarray, np.ndarray]:
    """Return the forecasts, and the masks of the active and of the new series. New and discontinued ones get zeros."""
    starts, stops = find_known_span(panel.values, panel.starts, panel.stops)
    is_new, is_leaf = stops <= starts, np.zeros(len(panel), bool)
    is_leaf[:] = panel.keys.iloc[:, -2] != TOTAL
    is_active = ~is_new & ~(is_leaf & (panel.stops - stops >= get_discontinued_gap(horizon)))
    shape = (len(panel), horizon)
    result = Forecasts(np.zeros(shape), np.zeros(shape), np.zeros((*shape, len(levels))))
    if is_active.any():
        forecasts = model.forecast_panel(replace(panel, starts=starts).take(is_active), horizon, levels)
        for array, values in zip(result, forecasts, strict=True):
            array[is_active] = values
    return result, is_active, is_new


def _compute_stds(samples: Floats) -> Floats:
    """Return positive (N, F) deviations of (N, F, S) samples, so that constant series leave the system regular."""
    return np.maximum(samples.std(-1), 1e-6 * np.abs(samples).mean((1, 2))[:, None] + 1e-30)
