"""`--cumulative`: the distribution of running totals, from sample paths of a Gaussian copula over the steps.

The copula's parameters are those under which held-out totals have a low pinball loss. The usual estimate, the
correlation of normal scores, is biased toward zero for intermittent demand, where most values tie at zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, signal, special
from scipy.stats import qmc

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel, hash_ids
from tsformer.forecasting.evaluation.backtest import create_calibration_backtest
from tsformer.forecasting.forecasts import Forecasts, Model, compute_pinball_loss

MAX_SCORE, KNOT_COUNT = 3.0, 25  # the quantile function is piecewise linear in the normal score
KNOT_LEVELS = tuple(special.ndtr(np.linspace(-MAX_SCORE, MAX_SCORE, KNOT_COUNT)))
FIT_LEVELS = (0.05, 0.1, 0.5, 0.9, 0.95)
BOUNDS, PRIOR_STDS = [(0, 0.95), (0, 0.95), (0, 1), (-0.3, 0.3)], (0.3, 0.4, 0.5, 0.1)  # of the fields of Copula
MAX_EVALUATIONS = 40
PATH_COUNT, FIT_PATH_COUNT = 1024, 128
MAX_FIT_SERIES, MAX_FIT_WINDOWS = 256, 32
MAX_FIT_CONTEXT_STEPS = 2**17  # over all held-out windows, which bounds the time in the network
MAX_FIT_STEPS = 2**13  # over all held-out windows, which bounds the time in the parameter search


class Copula(NamedTuple):
    """The correlation of the errors at different steps: a shared level, AR(1) noise, and a random walk.

    Attributes:
        level_fraction: The fraction of the first step's variance that all steps share.
        autocorrelation: That of the remainder, at lag 1.
        walk_fraction: The fraction of the growth of each series' predictive variance that is due to a random walk.
        bias: The mean normal score after the first step. A bias that is small in one step adds up in a total.
    """

    level_fraction: float = 0.2
    autocorrelation: float = 0.3
    walk_fraction: float = 0.8
    bias: float = 0.0

    @classmethod
    def fit(cls, knots: Floats, actual: Floats) -> Self:
        """Return the posterior mode, given (N, F, KNOT_COUNT) quantiles and (N, F) actual values."""
        scales = (knots[..., -5] - knots[..., 4]).cumsum(1)
        totals = np.where(scales > 0, actual.cumsum(1), np.nan)[:, 1:]
        rows = np.flatnonzero(~np.isnan(totals).all(1))
        if not len(rows):
            return cls()
        rows = rows[:: -(-len(rows) * actual.shape[1] // MAX_FIT_STEPS)]
        # A row weighs as the root of its size: between a service level for each item, and the cost of the stock.
        knots, weights = knots[rows], np.sqrt(scales[rows, -1])
        sample_size = weights.sum() ** 2 / np.square(weights).sum()
        scales = (weights[:, None] * scales[rows, 1:].mean(0))[..., None]
        # Beyond the range of all paths, the loss differs between copulas by a constant that would swamp the others.
        totals = totals[rows].clip(knots[..., 0].cumsum(1)[:, 1:], knots[..., -1].cumsum(1)[:, 1:])

        def compute_objective(parameters: Floats) -> float:
            """The pinball loss is the negative log-likelihood of an asymmetric Laplace distribution."""
            quantiles = cls(*parameters).compute_total_quantiles(knots, FIT_LEVELS, FIT_PATH_COUNT)[:, 1:]
            loss = np.nanmean(compute_pinball_loss((totals[..., None] - quantiles) / scales, FIT_LEVELS))
            return sample_size * np.log(loss + 1e-12) + np.square((parameters - cls()) / PRIOR_STDS).sum() / 2

        options = {"maxfev": MAX_EVALUATIONS, "initial_tr_radius": 0.5, "final_tr_radius": 0.03, "scale": True}
        result = optimize.minimize(compute_objective, cls(), method="COBYQA", bounds=BOUNDS, options=options)
        return cls(*result.x.tolist())

    def compute_total_quantiles(self, knots: Floats, levels: Sequence[float], path_count: int = PATH_COUNT) -> Floats:
        """Return (N, F, Q) quantiles of the running totals. All series use the same random numbers."""
        horizon, results = knots.shape[1], []
        stationary, walk = self._sample_scores(horizon, path_count)
        lower, fraction = np.divmod(np.clip(np.array(levels) * path_count - 0.5, 0, path_count - 1.001), 1)
        lower = lower.astype(np.int64)
        for part in np.array_split(knots, min(-(-len(knots) * horizon * path_count // 2**17), len(knots))):
            growth = self.walk_fraction * _estimate_variance_growth(part)[:, None, None]
            scores = (stationary + np.sqrt(growth) * walk) / np.sqrt(1 + growth * np.arange(horizon)[:, None])
            scores[:, 1:] += self.bias
            positions = (scores + MAX_SCORE) * ((KNOT_COUNT - 1) / (2 * MAX_SCORE))
            flat_offsets = KNOT_COUNT * np.arange(len(part) * horizon).reshape(-1, horizon, 1)
            positions = positions.clip(0, KNOT_COUNT - 1) + flat_offsets
            indices = positions.astype(np.int64)
            slopes = np.diff(part, append=part[..., -1:]).take(indices)
            totals = np.sort((part.take(indices) + (positions - indices) * slopes).cumsum(1))
            results.append(totals[..., lower] + fraction * (totals[..., lower + 1] - totals[..., lower]))
        return np.concatenate(results)

    def _sample_scores(self, horizon: int, path_count: int) -> tuple[Floats, Floats]:
        """Return (F, S) standard normal scores, and a random walk from zero."""
        strata = special.ndtri((np.arange(path_count) + 0.5) / path_count)
        draws = strata[(qmc.Sobol(2 * horizon + 1, rng=0).random(path_count).T * path_count).astype(np.int64)]
        level, shocks, steps = draws[0], draws[1::2], draws[2::2]
        shocks[1:] *= np.sqrt(1 - self.autocorrelation**2)
        noise = signal.lfilter([1], [1, -self.autocorrelation], shocks, axis=0)
        scores = np.sqrt(self.level_fraction) * level + np.sqrt(1 - self.level_fraction) * noise
        scores[0] = strata[scores[0].argsort().argsort()]  # the first total then has exactly its marginal quantiles
        return scores, steps.cumsum(0) - steps


def _estimate_variance_growth(knots: Floats) -> Floats:
    """Return (N,) g from 0 to 1, such that the variance at lead t is about that of the first step times 1 + g t."""
    variances, half = np.square(knots[..., -7] - knots[..., 6]), knots.shape[1] // 2
    if not half:
        return np.zeros(len(knots))
    early, late = variances[:, :half].mean(1), variances[:, -half:].mean(1)
    slope = np.maximum(late - early, 0) / (knots.shape[1] - half)
    return slope / np.maximum(early - slope * (half - 1) / 2, slope + 1e-300)


@dataclass(frozen=True)
class CumulativeModel:
    """Forecasts the total from the first step to each step.

    Attributes:
        model: The model of single steps.
        copulas: One for all series, or one for each level of a hierarchy.
        depths: The level of each node of a hierarchy, or None. Its model must be given all nodes at once.
    """

    model: Model
    copulas: tuple[Copula, ...]
    depths: Ints | None = None

    @classmethod
    def fit(cls, model: Model, panel: Panel, horizon: int, depths: Ints | None = None) -> Self:
        """Fit on the end of a sample of the series, which depends on their ids and not on their order."""
        if depths is None:
            panel = panel.take(np.argsort(hash_ids(panel.keys.iloc[:, :-1]), kind="stable")[:MAX_FIT_SERIES])
        row_count = int(np.clip(MAX_FIT_CONTEXT_STEPS // np.median(panel.lengths), 64, 3 * MAX_FIT_SERIES))
        panel = panel.take(slice(row_count)) if depths is None else panel
        backtest = create_calibration_backtest(
            panel, horizon, int(np.clip(row_count // len(panel), 1, MAX_FIT_WINDOWS))
        )
        level_count = 1 if depths is None else int(depths.max()) + 1
        if not len(backtest.panel) or backtest.horizon < 2:
            return cls(model, (Copula(),) * level_count, depths)
        knots, actual = backtest.forecast(model, KNOT_LEVELS).quantiles, backtest.get_actual()
        groups = _group_rows(depths, len(actual))
        return cls(model, tuple(Copula.fit(knots[rows], actual[rows]) for rows in groups), depths)

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        parts = []
        for chunk in panel.split_chunks(horizon * KNOT_COUNT, 2**22) if self.depths is None else [panel]:
            _, mean, knots = self.model.forecast_panel(chunk, horizon, KNOT_LEVELS)
            totals = np.empty((len(chunk), horizon, 1 + len(levels)))
            for copula, rows in zip(self.copulas, _group_rows(self.depths, len(chunk)), strict=True):
                totals[rows] = copula.compute_total_quantiles(knots[rows], [0.5, *levels])
            parts.append(Forecasts(totals[..., 0], mean.cumsum(1), totals[..., 1:]))
        return Forecasts.concatenate(parts)


def _group_rows(depths: Ints | None, row_count: int) -> list[Ints]:
    """Return the rows of each level. Each node has the same number of consecutive rows."""
    row_depths = np.zeros(row_count) if depths is None else depths.repeat(row_count // len(depths))
    return [np.flatnonzero(row_depths == depth) for depth in np.unique(row_depths)]
