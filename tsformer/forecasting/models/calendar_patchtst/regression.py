"""Ridge regressions of each series on its design matrix, in levels and in first differences.

A pilot fit finds the outliers, the steps at which the series is predictably zero, and how strongly to shrink each
group of coefficients. The two final fits use all three.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tsformer.forecasting.models.calendar_patchtst.design import Design, difference_design
from tsformer.forecasting.models.calendar_patchtst.operators import compute_mean, compute_whitening, shift_right
from tsformer.forecasting.models.calendar_patchtst.target import Target

PILOT_PENALTY = 0.7
OUTLIER_THRESHOLD = 2  # a residual of this many times the typical size gets half the weight


class Regression(NamedTuple):
    """The fitted effects.

    Attributes:
        coefficients: (B, K, V), of the fit in levels.
        effects: (B, M, 2, V), all but the trend, from the fit in levels and from the fit in differences.
        yearly_effects: (B, M, V), the yearly harmonics' part of the first of those.
        residuals: (B, T, V), leave-one-out, and 0 where `weights` is.
        weights: (B, T), near 0 for an outlier, and 0 for a missing or a closed step.
        leverage: (B, M), the variance of the fit relative to the noise.
        inflation: (B, T), the ratio of a leave-one-out residual to the fitted one.
        zero_probability: (B, M).
        is_closed: (B, M), true where the calendar or a covariate predicts a zero, as for a shop's closed days.
    """

    coefficients: Tensor
    effects: Tensor
    yearly_effects: Tensor
    residuals: Tensor
    weights: Tensor
    leverage: Tensor
    inflation: Tensor
    zero_probability: Tensor
    is_closed: Tensor


def solve_ridge(matrix: Tensor, targets: Tensor, weights: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, K, n) coefficients for (B, T, n) `targets`, and the whitening of the penalized Gram matrix."""
    weighted = (matrix * weights[..., None]).mT
    whitening = compute_whitening(weighted @ matrix, penalty)
    return whitening.mT @ (whitening @ (weighted @ targets)), whitening


def compute_robust_weights(errors: Tensor, weights: Tensor, optimism: Tensor) -> Tensor:
    """(B, T): near 0 where (B, T, V) `errors` are far above their typical size in both views, and otherwise near 1."""
    typical = compute_mean(errors.abs().sqrt(), weights).square() * optimism[..., None] + 2e-3
    return 1 / (1 + (errors.abs() / (OUTLIER_THRESHOLD * typical)).amin(-1).square())


def fit_regression(target: Target, design: Design) -> Regression:
    size, trend_end = target.observed.size(1), design.get_columns("trend").stop
    matrix, past, views = design.matrix, design.matrix[:, :size], target.views
    decay = torch.exp(-target.age / (0.6 * target.length + 30))

    pilot_weights = 1 / (1 + views[..., 0].square() / 16)
    for name, columns in design.groups.items():
        if name.startswith("covariate") and name.endswith("linear"):  # a rare event may explain an extreme value
            pilot_weights = pilot_weights.maximum((past[..., columns.start].abs() - 3).clamp(0.0, 0.5))
    pilot_weights = pilot_weights * decay * target.observed
    targets, pilot_penalty = (
        torch.cat([views, target.is_zero[..., None]], -1),
        torch.full_like(past[:, 0], PILOT_PENALTY),
    )
    pilot, whitening = solve_ridge(past, targets, pilot_weights, pilot_penalty)
    variances = whitening.square().sum(1)
    determined = (1 - PILOT_PENALTY * variances).clamp(min=0)
    optimism = 1 / (1 - determined.sum(1, keepdim=True) / target.observed.sum(1, keepdim=True).clamp(min=1)).clamp(0.3)
    fitted = matrix @ pilot
    errors = (targets - fitted[:, :size]) * target.observed[..., None]

    zero_effects = (past[..., trend_end:] @ pilot[:, trend_end:, 2:])[..., 0]
    explained = compute_mean((zero_effects - compute_mean(zero_effects, pilot_weights)).square(), pilot_weights)
    is_predictable = explained > 1.5 * compute_mean(errors[..., 2].square(), pilot_weights) * optimism**2 + 1e-3
    is_closed = (fitted[..., 2] > 0.5) & is_predictable
    is_open = target.observed * (1 - target.is_zero * is_closed[:, :size])

    errors = errors[..., :2]
    weights = compute_robust_weights(errors, pilot_weights, optimism) * is_open
    level_weights, differences = decay * weights, difference_design(past)
    change_weights = level_weights * shift_right(weights) * (target.age < target.length)
    noise = compute_mean(errors.square(), level_weights).sqrt().prod(-1) * optimism + 1e-6
    change_noise = compute_mean((errors - shift_right(errors)).square(), change_weights).sqrt().prod(-1) + 1e-6

    # Autocorrelated noise misleads a smooth regressor more than a rough one.
    roughness = (change_weights[:, None] @ differences.square()) / (level_weights[:, None] @ past.square() + 1e-6)
    correlation = (1 - change_noise * optimism / (2 * noise)).clamp(0.0, 0.9) * (1 - roughness[:, 0] / 2).clamp(
        -0.5, 1.0
    )
    column_noise = noise * (1 + correlation) / (1 - correlation)
    prior = _estimate_prior_variances(design, pilot[..., :2].square().mean(-1), variances * column_noise, determined)

    def compute_penalty(noise: Tensor) -> Tensor:
        """The trend keeps the pilot's penalty, so that it absorbs what no effect explains."""
        return torch.cat([pilot_penalty[:, :trend_end], (noise / prior)[:, trend_end:].clamp(0.02, 1e4)], 1)

    coefficients, whitening = solve_ridge(past, views, level_weights, compute_penalty(column_noise))
    changes = solve_ridge(differences, views - shift_right(views), change_weights, compute_penalty(change_noise))[0]
    effects = matrix[..., trend_end:] @ torch.cat([coefficients, changes], -1)[:, trend_end:]
    yearly = design.get_columns("yearly")
    leverage = (matrix @ whitening.mT).square().sum(-1)
    inflation = 1 / (1 - (leverage[:, :size] * level_weights).clamp(max=0.9))
    return Regression(
        coefficients,
        effects.unflatten(-1, (2, 2)),
        matrix[..., yearly] @ coefficients[:, yearly],
        (views - past @ coefficients) * (inflation * is_open)[..., None],
        weights,
        leverage,
        inflation,
        fitted[..., 2].clamp(0, 1),
        is_closed,
    )


def _estimate_prior_variances(design: Design, squares: Tensor, errors: Tensor, determined: Tensor) -> Tensor:
    """(B, K): one step of evidence maximization, from the pilot's squared coefficients and their error variances."""
    parts = torch.stack([squares, errors * determined, determined], 1)
    sums = [parts[..., group].sum(-1, keepdim=True).expand_as(parts[..., group]) for group in design.groups.values()]
    squares, errors, determined = torch.cat(sums, -1).unbind(1)
    return ((squares - 0.7 * errors).maximum(0.15 * squares) / (determined + 0.05)).clamp(min=1e-9)
