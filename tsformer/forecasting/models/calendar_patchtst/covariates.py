"""Reduces any number of covariates, of any kind, to the few numeric ones that the network reads.

Each decision uses what is left of a series after its trend and calendar are regressed out, so that a season which a
covariate merely shares with the target does not count as an effect.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.inputs import ForecastInput
from tsformer.forecasting.models.calendar_patchtst.design import build_design
from tsformer.forecasting.models.calendar_patchtst.features import COVARIATE_COUNT
from tsformer.forecasting.models.calendar_patchtst.operators import compress, compute_mean, shift_right
from tsformer.forecasting.models.calendar_patchtst.regression import PILOT_PENALTY, solve_ridge
from tsformer.forecasting.models.calendar_patchtst.target import Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline

MAX_LAG = 60
LAG_THRESHOLD = 4  # standard errors by which a past covariate's correlation at its best lag must stand out
BACKFIT_COUNT = 3


class Detrender:
    """Regresses the trend and the calendar out of a batch of series, and out of their covariates."""

    def __init__(self, inputs: ForecastInput) -> None:
        self.size = inputs.past_values.size(1)
        target = Target.from_values(inputs.past_values)
        timeline = Timeline.from_inputs(inputs, torch.arange(self.size, device=target.age.device))
        self.matrix, self.observed = build_design(target, timeline, None).matrix, target.observed
        self.values = compress(target.views[..., 1:])
        penalty = torch.full_like(self.matrix[:, 0], PILOT_PENALTY)
        self.whitening = solve_ridge(self.matrix, self.values, self.observed, penalty)[1]
        self.residuals = self.compute_residuals(self.values)

    def compute_residuals(self, x: Tensor) -> Tensor:
        """(B, T, n), and 0 where the target is missing."""
        observed = self.observed[..., None]
        coefficients = self.whitening.mT @ (self.whitening @ (self.matrix.mT @ (x * observed)))
        return (x - self.matrix @ coefficients) * observed

    def standardize(self, x: Tensor) -> Tensor:
        """Scale (B, N, n) covariates by their past steps. An unknown value becomes 0."""
        past = x[:, : self.size]
        centered = x - past.nanmean(1, keepdim=True)
        deviation = centered[:, : self.size].square().nanmean(1, keepdim=True).sqrt()
        return compress((centered / deviation).nan_to_num(0, 0, 0).float())


@torch.no_grad()
def stack_covariates(inputs: ForecastInput) -> Tensor | None:
    """(B, C, T + F) with at most COVARIATE_COUNT covariates, or None if there are none."""
    columns = {name: F.pad(x, (0, inputs.horizon), value=torch.nan) for name, x in inputs.past_covariates.items()}
    columns |= inputs.future_covariates
    if not columns:
        return None
    if not inputs.past_covariates and not inputs.categorical and len(columns) <= COVARIATE_COUNT:
        return torch.stack(list(columns.values()), 1)
    detrender = Detrender(inputs)
    columns |= {name: encode_categories(columns[name], detrender) for name in inputs.categorical}
    columns |= {name: apply_best_lag(columns[name], detrender) for name in inputs.past_covariates}
    stacked = torch.stack(list(columns.values()), -1)
    return (stacked if len(columns) <= COVARIATE_COUNT else combine_weakest(stacked, detrender)).mT


def encode_categories(codes: Tensor, detrender: Detrender) -> Tensor:
    """Replace (B, N) codes by each category's shrunken effect. A category that the past lacks is unknown."""
    size, step_count = detrender.size, codes.size(1)
    ordered, order = codes.nan_to_num(-1).sort(1)
    index = torch.zeros_like(order).scatter(1, order, (ordered != shift_right(ordered)).cumsum(1))
    weights = detrender.observed * ~codes[:, :size].isnan()

    def sum_by_category(x: Tensor) -> Tensor:
        return x.new_zeros(x.size(0), step_count).scatter_add(1, index[:, :size], x * weights)

    counts, effects = sum_by_category(weights), torch.zeros_like(weights)
    for _ in range(BACKFIT_COUNT):
        residuals = detrender.compute_residuals(detrender.values - effects[..., None])[..., 0]
        means = sum_by_category(residuals + effects) / counts.clamp(min=1)
        remainder = residuals + effects - means.gather(1, index[:, :size])
        effects = means.gather(1, index[:, :size]) * weights

    # A one-way analysis of variance. Many categories that differ by chance alone would overfit.
    category_count, row_count = (counts > 0).sum(1, keepdim=True), counts.sum(1, keepdim=True)
    noise = (remainder.square() * weights).sum(1, keepdim=True) / (0.8 * row_count - category_count).clamp(min=1) + 1e-9
    null_variation = noise * (category_count + 2 * (2 * category_count).sqrt()) * (category_count > 2)
    between = ((counts * means.square()).sum(1, keepdim=True) - null_variation).clamp(min=0) / row_count.clamp(min=1)
    encoded = (means * counts * between / (counts * between + noise)).gather(1, index)
    return encoded.to(codes.dtype).masked_fill(codes.isnan() | (counts.gather(1, index) == 0), torch.nan)


def apply_best_lag(x: Tensor, detrender: Detrender) -> Tensor:
    """Delay a (B, N) past covariate by the lag at which it clearly leads the target, if there is one."""
    size, observed = detrender.size, detrender.observed
    residuals = torch.cat(
        [detrender.compute_residuals(detrender.standardize(x[:, :size, None])), detrender.residuals], -1
    )
    cause, effect = ((residuals - shift_right(residuals)) * (observed * shift_right(observed))[..., None]).unbind(-1)
    products = (F.pad(cause, (MAX_LAG, 0)).unfold(1, size, 1) * effect[:, None]).sum(-1).abs().flip(1)
    count = observed.sum(1, keepdim=True)
    best, lag = (products * (torch.arange(MAX_LAG + 1, device=x.device) <= count / 4)).max(1, keepdim=True)
    # Differencing correlates neighboring steps, which inflates the variance of a product by half.
    error = cause.norm(dim=1, keepdim=True) * effect.norm(dim=1, keepdim=True) * (1.5 / count.clamp(min=1)).sqrt()
    source = torch.arange(x.size(1), device=x.device) - lag * (best > LAG_THRESHOLD * error)
    return x.gather(1, source.clamp(min=0)).masked_fill(source < 0, torch.nan)


def combine_weakest(x: Tensor, detrender: Detrender) -> Tensor:
    """Keep the most significant of (B, N, C) covariates, and replace the others by the sum of their fitted effects."""
    standardized = detrender.standardize(x)
    terms = torch.stack([standardized, 0.5 * standardized.square()], -1).flatten(2)
    matrix = detrender.compute_residuals(terms[:, : detrender.size])
    penalty = torch.full_like(matrix[:, 0], 2)
    coefficients, whitening = solve_ridge(matrix, detrender.residuals, detrender.observed, penalty)
    noise = compute_mean((detrender.residuals - matrix @ coefficients)[..., 0].square(), detrender.observed)
    optimism = 1 / (0.9 - matrix.size(-1) / detrender.observed.sum(1, keepdim=True).clamp(min=1)).clamp(min=0.2)
    t_squared = coefficients[..., 0].square() / (whitening.square().sum(1) * noise * optimism).clamp(min=1e-12)
    shrunken = coefficients[..., 0] * (1 - 6 / t_squared).clamp(min=0)
    effects = (terms * shrunken[:, None]).unflatten(-1, (-1, 2)).sum(-1)
    order = t_squared.unflatten(-1, (-1, 2)).sum(-1).sort(dim=-1, descending=True).indices[:, None].expand_as(x)
    rest = effects.gather(-1, order[..., COVARIATE_COUNT - 1 :]).sum(-1, keepdim=True)
    return torch.cat([x.gather(-1, order[..., : COVARIATE_COUNT - 1]), rest.to(x.dtype)], -1)
