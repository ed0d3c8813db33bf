"""MinT reconciliation (Wickramasuriya, Athanasopoulos and Hyndman, 2019), with a shrunk error covariance.

The covariance is a diagonal plus a low-rank term and is never formed, so the cost is linear in the number of series.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tsformer.forecasting.data.panel import Floats

MIN_SHRINKAGE = 0.6  # the errors of one window are correlated, so the formula overrates the sample


class ErrorCorrelation(NamedTuple):
    """The (N, N) matrix `diag(diagonal) + factors @ factors.T`, where `factors` is (N, K)."""

    diagonal: Floats
    factors: Floats

    @classmethod
    def from_errors(cls, errors: Floats) -> Self:
        """Shrink the correlation of (N, K) standardized errors toward zero, as Schäfer and Strimmer (2005) do."""
        errors, count = np.nan_to_num(errors), errors.shape[1]
        if count < 3:
            return cls(np.ones(len(errors)), np.zeros((len(errors), 0)))
        scores = errors / np.sqrt(np.square(errors).mean(1, keepdims=True) + 1e-12)
        squares = scores**2
        # Sums over all pairs of distinct series, from (K, K) products.
        squared_correlations = (np.square(scores.T @ scores).sum() - np.square(squares.sum(1)).sum()) / count**2
        squared_products = (np.square(squares.sum(0)).sum() - np.square(squares).sum()) / count
        variances = (squared_products - squared_correlations) / (count - 1)
        shrinkage = np.clip(variances / max(squared_correlations, 1e-12), MIN_SHRINKAGE, 1)
        factors = scores * np.sqrt((1 - shrinkage) / count)
        return cls(1 - np.square(factors).sum(1), factors)


def reconcile_means(summing: sparse.csr_array, means: Floats, stds: Floats, correlation: ErrorCorrelation) -> Floats:
    """Return the (M, F) means of the leaves, from the (N, F) base means and error deviations of all nodes."""
    total_count = summing.shape[0] - summing.shape[1]
    constraints = sparse.hstack([sparse.eye_array(total_count), -summing[:total_count]], format="csr")
    reconciled = np.empty_like(means)
    for step, (mean, std) in enumerate(zip(means.T, stds.T, strict=True)):
        variances, factors = std**2 * correlation.diagonal, std[:, None] * correlation.factors
        solve = splu(sparse.csc_array((constraints * variances) @ constraints.T)).solve
        # The Woodbury identity adds the low-rank term to the sparse factorization.
        projected = constraints @ factors
        multipliers, solved = solve(constraints @ mean), solve(projected)
        capacitance = np.eye(factors.shape[1]) + projected.T @ solved
        weights = constraints.T @ (multipliers - solved @ np.linalg.solve(capacitance, projected.T @ multipliers))
        reconciled[:, step] = mean - variances * weights - factors @ (factors.T @ weights)
    return reconciled[total_count:]
