"""The network's inputs, as named groups of features. Nothing here is learned."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.inputs import ForecastInput
from tsformer.forecasting.models.calendar_patchtst.design import Covariates, Design, build_design
from tsformer.forecasting.models.calendar_patchtst.guides import (
    BACKTEST_COUNT,
    Queries,
    compute_event_errors,
    compute_guide_errors,
    compute_guides,
)
from tsformer.forecasting.models.calendar_patchtst.operators import (
    compress,
    compute_autocorrelation,
    compute_mean,
    gather_steps,
    shift_right,
)
from tsformer.forecasting.models.calendar_patchtst.regression import Regression, fit_regression
from tsformer.forecasting.models.calendar_patchtst.seasons import Seasons, decompose_seasons, detect_period
from tsformer.forecasting.models.calendar_patchtst.target import Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline

COVARIATE_COUNT = 6
PAST_SIZE, FUTURE_SIZE, SERIES_SIZE = 80, 280, 64
NO_FLOOR = -1000.0
PRIOR_SHARPNESS = 6  # a guide's prior weight falls with this power of its backtest error

Groups = dict[str, Tensor]


class Features(NamedTuple):
    """What the network reads. Values are in the compressed units of `Target`.

    Attributes:
        past: (B, T, PAST_SIZE).
        future: (B, Q, FUTURE_SIZE).
        series: (B, SERIES_SIZE).
        angles: (B, M, 32), for the rotation of queries and keys.
        started: (B, T), false for padding.
        base: (B, Q, 1), the guides' mean, weighted by their backtest errors.
        guides: (B, Q, G), as offsets from `base`.
        guide_errors: (B, Q, G), log backtest errors, less the best guide's.
        corrections: (B, Q, 4), recurring anomalies, which can be added to any guide.
        spread: (B, Q, 1), the backtest error of the best guides.
        closed_probability: (B, Q, 1), that the value is zero, where the calendar or a covariate predicts zeros.
        covariate_effect: (B, Q, 1), the covariates' total effect.
        noise: (B, 1, 1).
        floor: (B, 1, 1), zero for a series that has never been negative, and otherwise NO_FLOOR.
        loc: (B, 1, 1).
        scale: (B, 1, 1).
    """

    past: Tensor
    future: Tensor
    series: Tensor
    angles: Tensor
    started: Tensor
    base: Tensor
    guides: Tensor
    guide_errors: Tensor
    corrections: Tensor
    spread: Tensor
    closed_probability: Tensor
    covariate_effect: Tensor
    noise: Tensor
    floor: Tensor
    loc: Tensor
    scale: Tensor


@torch.no_grad()
def compute_features(
    inputs: ForecastInput, covariate_values: Tensor | None, steps: Tensor, dtype: torch.dtype = torch.float32
) -> Features:
    """Compute the features of the history and of some future steps.

    Args:
        inputs: The series. Their covariates are not read.
        covariate_values: (B, C, T + F), with at most COVARIATE_COUNT covariates.
        steps: (Q,) future steps, where 0 is the first.
        dtype: The dtype of `past`, `future` and `series`.
    """
    size = inputs.past_values.size(1)
    selection = torch.cat([torch.arange(size, device=steps.device), size + steps])
    target, timeline = Target.from_values(inputs.past_values), Timeline.from_inputs(inputs, selection)
    covariates = None
    if covariate_values is not None:
        covariates = Covariates.from_values(covariate_values, target, timeline, selection)
    design = build_design(target, timeline, covariates)
    fit = fit_regression(target, design)
    autocorrelation = compute_autocorrelation(fit.residuals[..., 0] * fit.weights)
    detected, prominence = detect_period(autocorrelation, target.length)
    queries = Queries.from_steps(target, steps)
    seasons = decompose_seasons(target, timeline, fit, detected, queries.rows)

    groups, recalled = compute_guides(target, fit, seasons, autocorrelation, queries)
    log_errors, evidence = compute_guide_errors(groups, target, fit, seasons, queries)
    shared, importance, unknown_variance = _describe_steps(target, timeline, design, covariates, fit)
    effect = shared["covariates"][:, size:, 2::4].sum(-1, keepdim=True)
    log_errors = log_errors.maximum(compute_event_errors(target, timeline, fit, seasons, effect).clamp(min=1e-6).log())
    guides = torch.cat([group[:, BACKTEST_COUNT:] for group in groups.values()], -1)
    guide_errors = (log_errors - log_errors.amin(-1, keepdim=True)).clamp(max=3)
    prior = (-PRIOR_SHARPNESS * guide_errors).softmax(-1)
    base, spread = (prior * guides).sum(-1, keepdim=True), (prior * log_errors).sum(-1, keepdim=True).exp()
    offsets = (guides - base).clamp(-10, 10)
    corrections = compress(seasons.anomalies[:, size + BACKTEST_COUNT :].mean(-1))

    spread = (spread.square() + unknown_variance[:, size:]).sqrt()
    past = {name: group[:, :size] for name, group in shared.items()} | _describe_past(target, fit, seasons)
    extremes = torch.stack([target.zero, *(f(target.compressed, 1, True) for f in (torch.amin, torch.amax))], -1)
    future = {name: group[:, size:] for name, group in shared.items()} | {
        "base": base,
        "guides": torch.asinh(offsets / spread) / 1.5,
        "guide_errors": (-3 * guide_errors).exp(),
        "corrections": torch.asinh(corrections / spread),
        "recalled": recalled[:, BACKTEST_COUNT:],
        "spread": (spread / target.noise[..., None]).log(),
        "evidence": evidence / 3,
        "disagreement": torch.asinh((prior * offsets.abs()).sum(-1, keepdim=True) / spread),
        "extremes": torch.asinh((base - extremes) / spread).clamp(-6, 6) / 2,
        "persistence": 2 * autocorrelation[:, (steps + 1).clamp(max=size - 1), None],
    }
    series = _describe_series(target, timeline, fit, seasons, autocorrelation)
    series |= {"prominence": 2 * prominence, "importance": importance}
    return Features(
        _concatenate(past, PAST_SIZE, dtype) * target.started[..., None],
        _concatenate(future, FUTURE_SIZE, dtype),
        _concatenate(series, SERIES_SIZE, dtype),
        timeline.compute_rotary_angles(detected) * F.pad(target.started, (0, steps.size(0)), value=True)[..., None],
        target.started,
        base,
        offsets,
        guide_errors,
        corrections,
        spread,
        (fit.zero_probability * fit.is_closed)[:, size:, None],
        effect,
        *(
            x[..., None]
            for x in (target.noise, target.zero.where(target.is_non_negative, NO_FLOOR), target.loc, target.scale)
        ),
    )


def _describe_steps(
    target: Target, timeline: Timeline, design: Design, covariates: Covariates | None, fit: Regression
) -> tuple[Groups, Tensor, Tensor]:
    """Return the (B, M, n) features that past and future steps share, the covariates' (B, 6) importance, and the
    (B, M, 1) variance of the effects of those that are unknown.
    """
    size = target.observed.size(1)
    ranked, importance = torch.zeros_like(fit.effects[..., 0]), torch.zeros_like(target.length)
    unknown_variance = ranked[..., :1]
    if covariates is not None:
        # Covariates enter in order of importance, so that the order of a table's columns does not matter.
        columns = design.get_columns("covariate")
        terms = design.matrix[..., columns] * fit.coefficients[:, None, columns, 0]
        contributions = terms.unflatten(-1, (covariates.values.size(-1), -1)).sum(-1)
        contributions = contributions - compute_mean(contributions[:, :size], target.observed)
        variances = compute_mean(contributions[:, :size].square(), target.observed)
        unknown_variance = (variances * covariates.unknown).sum(-1, keepdim=True)
        variances, order = variances.sort(dim=-1, descending=True)
        ranked = torch.stack(
            [covariates.values, covariates.short_mean, compress(contributions), covariates.unknown], -1
        )
        ranked, importance = ranked.gather(2, order[..., None].expand_as(ranked)).flatten(2), variances[:, 0].sqrt()
    distance = (timeline.time + 0.5).abs().add(0.5).expand_as(fit.leverage)
    position = [distance.log() / 2 - 1.5, 2 * distance.rsqrt(), (distance / target.length).clamp(max=3)]
    groups = {
        "day": timeline.compute_fourier_terms(0, 2),
        "weekday": timeline.weekdays,
        "year": timeline.compute_fourier_terms(2, 2),
        "month": 2 * design.matrix[..., design.groups["month"]][..., :4:2],
        "holidays": 2 * timeline.holidays.clamp(max=2),
        "covariates": F.pad(ranked, (0, 4 * COVARIATE_COUNT - ranked.size(-1))),
        "effects": compress(fit.effects.flatten(2)),
        "fit": torch.stack([fit.leverage.sqrt().clamp(max=3), 2 * fit.zero_probability, 2.0 * fit.is_closed], -1),
        "position": torch.stack(position, -1),
    }
    return (
        groups,
        target.divide_by_noise(F.pad(importance, (0, COVARIATE_COUNT - importance.size(-1)))),
        unknown_variance,
    )


def _describe_past(target: Target, fit: Regression, seasons: Seasons) -> Groups:
    """(B, T, n) features."""
    size, values, observed = target.observed.size(1), target.compressed, target.observed
    sources = [(size - 1 - target.age).clamp(min=0).long().expand_as(values)]
    is_valid = [target.age < target.length]
    for lookup in seasons.lookups:
        sources.append(lookup.source[:, :size, 0])
        is_valid.append(lookup.is_valid[:, :size, 0])
    source = torch.stack(sources, -1)
    is_known = torch.stack(is_valid, -1) * gather_steps(observed, source) * observed[..., None]
    latest = compute_mean(values, torch.where(observed > 0, -target.age / 3, -1e9).softmax(1))
    adjusted, is_open = seasons.adjusted, (fit.weights > 0).float()
    paired = is_open * shift_right(is_open) * is_valid[0]
    changes = (adjusted[:, :, 2] - shift_right(adjusted[:, :, 2])) * paired[..., None]
    return {
        "values": torch.stack([values, compress(target.views[..., 1]), observed, target.is_zero, fit.weights], -1),
        "differences": target.divide_by_noise((values[..., None] - gather_steps(values, source)) * is_known),
        "distance_from_latest": target.divide_by_noise((values - latest) * observed)[..., None] / 2,
        "residuals": target.divide_by_noise(torch.cat([fit.residuals, adjusted[:, :, 4], changes], -1)),
        "adjusted": compress(torch.cat([adjusted[:, :, 1:4, 0], adjusted[:, :, 2:4, 1]], -1)),
        "anomalies": target.divide_by_noise(seasons.anomalies[:, :size].mean(-1)),
    }


def _describe_series(
    target: Target, timeline: Timeline, fit: Regression, seasons: Seasons, autocorrelation: Tensor
) -> Groups:
    """(B, n) features."""
    size, length, recency = target.observed.size(1), target.length, target.recency
    periods = torch.cat([timeline.cycle_lengths, seasons.periods[:, 2:]], 1)
    paired = recency * shift_right(fit.weights) * fit.weights * (target.age < length)
    changes = (seasons.adjusted - shift_right(seasons.adjusted)).flatten(2)
    shocks = target.divide_by_noise(changes[..., 4:6])
    shocks = shocks - compute_mean(shocks, paired)
    momentum = compute_mean(shocks * shift_right(shocks), paired) / (compute_mean(shocks.square(), paired) + 1e-4)
    errors = torch.cat([compute_mean(fit.residuals.abs(), recency), compute_mean(changes.abs(), paired)], -1)[:, 0]
    lags = torch.cat([torch.arange(1, 4, device=length.device).expand_as(seasons.periods), seasons.periods], 1)
    holidays = timeline.holidays[:, :size, 1] * target.observed
    holiday_errors = torch.cat([fit.residuals[..., :1], seasons.adjusted[:, :, 4, :1]], -1).abs()
    return {
        "length": torch.cat([length.log() / 2 - 2.5, target.observed.sum(1, keepdim=True) / length], 1),
        "noise": target.noise.log() / 2 + 0.5,
        "zero": torch.cat([target.zero.clamp(-12, 12) / 4, 2 * compute_mean(target.is_zero, recency)], 1),
        "support": torch.cat([target.is_non_negative.float(), torch.asinh(4 * target.resolution)], 1),
        "is_dated": timeline.is_dated.float(),
        "periods": torch.cat([periods.log1p() / 3, 2 * (periods > 0) * periods.clamp(min=1).rsqrt()], 1),
        "cycle_counts": (periods > 0) * (length / periods.clamp(min=1)).log().clamp(-2, 5) / 2,
        "errors": (errors / target.noise + 0.02).log(),
        "autocorrelation": 2 * autocorrelation.gather(1, lags.round().long().clamp(max=size - 1)) * (lags > 0),
        "momentum": 3 * momentum[:, 0],
        "drift": target.divide_by_noise(compute_mean(changes[..., 4:6], paired)[:, 0]),
        "reliability": 2 * seasons.reliability,
        "holidays": holidays.amax(1, keepdim=True).clamp(max=1),
        "holiday_errors": target.divide_by_noise(compute_mean(holiday_errors, holidays)[:, 0]),
    }


def _concatenate(groups: Groups, size: int, dtype: torch.dtype) -> Tensor:
    """Join the groups, and pad them to `size`, which is a multiple of 8 for the sake of tensor cores."""
    parts = [group.to(dtype) for group in groups.values()]
    padding = parts[0].new_zeros(*parts[0].shape[:-1], size - sum(part.size(-1) for part in parts))
    return torch.cat([*parts, padding], -1)
