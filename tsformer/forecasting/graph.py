"""A forecaster as one graph, from raw histories to forecasts in the same units."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.forecasts import DEFAULT_QUANTILE_LEVELS
from tsformer.forecasting.inputs import ForecastInput
from tsformer.forecasting.models.calendar_patchtst.network import CalendarPatchTST
from tsformer.forecasting.models.guided import GuidedPatchTST
from tsformer.forecasting.predictor import Predictor
from tsformer.tables.options import as_list
from tsformer_core.errors import require
from tsformer_core.inference.export_graph import ExportGraph

SAMPLE_COUNT = 16
MAX_COVARIATES = 100


class ForecastGraph(ExportGraph):
    input, axes = "history", ("batch", "steps")

    def __init__(
        self, predictor: Predictor, horizon: int, periods: list[int], levels: list[float], covariates: list[str]
    ) -> None:
        super().__init__()
        self.predictor, self.network = predictor, predictor.network
        self.horizon, self.periods, self.levels = horizon, periods, levels if self.network.levels else []
        self.outputs = ["forecast", "mean", *["quantiles"] * bool(self.levels)]
        self.metadata = {"horizon": horizon, "quantiles": self.levels, "context": self.network.context}
        self.metadata |= {"periods": periods, "frequency": predictor.metadata.get("frequency")}
        self.samples, covariate_samples = _sample_inputs(self.network.context + 7, horizon, periods[0], len(covariates))
        if covariates:
            self.metadata["covariates"], self.extra_samples = covariates, {"covariates": covariate_samples}

    def forward(self, history: Tensor, covariates: Tensor | None = None) -> tuple[Tensor, ...]:
        """(B, L) and (B, L + F, C) float64 values, oldest first. NaN marks a gap, and pads a series in front."""
        context, columns = self.network.context, {}
        floor = torch.zeros_like(history[:, :1]).masked_fill((history < 0).any(1, keepdim=True), -torch.inf)
        if covariates is not None:
            stacked = _take_last(covariates.mT, context + self.horizon)
            columns = dict(zip(self.metadata["covariates"], stacked.unbind(1), strict=True))
        periods = torch.tensor(self.periods).expand(history.size(0), 2)
        inputs = ForecastInput(_take_last(history, context), self.horizon, periods, future_covariates=columns)
        median, mean, spread = self.predictor.compute_forecast(inputs, self.horizon, self.levels or [0.5])
        quantiles = (median[..., None] + spread).maximum(floor[..., None])
        return (median.maximum(floor), mean.maximum(floor), quantiles)[: len(self.outputs)]

    def compare(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> tuple[float, str]:
        scales = np.nanstd(self.samples.numpy(), 1)
        gaps = np.concatenate([(np.abs(a - b).T / scales).ravel() for a, b in zip(expected, actual, strict=True)])
        within = f"within {gaps.max():.2g} standard deviations of torch's ({gaps.mean():.2g} on average)"
        return float(gaps.max()), f"forecasts of {len(scales)} synthetic series are {within}"


def build_forecast_graph(
    predictor: Predictor,
    horizon: int | None = None,
    season: Sequence[int] | int | None = None,
    quantiles: Sequence[float] = DEFAULT_QUANTILE_LEVELS,
    future: Sequence[str] | None = None,
) -> ExportGraph:
    saved, network = predictor.metadata, predictor.network
    reads_covariates = isinstance(network, CalendarPatchTST)
    is_exportable = reads_covariates or not any(network.requirements)
    require(is_exportable, f"{type(network).__name__} cannot be exported: only PatchTST can")
    roles = saved.get("read", {})
    is_unsupported = roles.get("past") or saved.get("holidays") or saved.get("calendar")
    require(not is_unsupported, "a forecaster that uses past covariates or special days cannot be exported")
    covariates = as_list(future or roles.get("future"))
    require(reads_covariates or not covariates, f"{type(network).__name__} cannot be exported with covariates")
    is_valid = len(set(covariates)) == len(covariates) <= MAX_COVARIATES
    require(is_valid, f"--future takes up to {MAX_COVARIATES} distinct names")
    horizon = saved.get("horizon") if horizon is None else horizon
    require(horizon and 1 <= horizon <= network.horizon, f"give a --horizon from 1 to the network's {network.horizon}")
    given = [steps * (steps > 1) for steps in sorted(as_list(season))]
    periods = [*given, 0][:2] if given else saved.get("periods")
    is_seasonal = reads_covariates or isinstance(network, GuidedPatchTST) or predictor.ensemble.seasonal_naive_weight
    require(periods or not is_seasonal, "give the steps in a season with --season, as in 12 or 24 168, or 1 for none")
    require(quantiles and all(0 < level < 1 for level in quantiles), "--quantiles takes levels between 0 and 1")
    return ForecastGraph(predictor, horizon or 0, periods or [0, 0], sorted(set(quantiles)), covariates)


def _take_last(x: Tensor, count: int) -> Tensor:
    """Exactly `count` steps, padded in front, by operations that do not branch on the input's length."""
    return F.pad(x, (count, 0), value=torch.nan)[..., -count:]


def _sample_inputs(size: int, horizon: int, period: int, covariate_count: int) -> tuple[Tensor, Tensor]:
    """Seasonal random walks of many lengths, with gaps and with effects of their covariates."""
    rng, time = np.random.default_rng(0), np.arange(size)
    covariates = rng.normal(size=(SAMPLE_COUNT, size + horizon, covariate_count))
    walk, noise = rng.normal(size=(2, SAMPLE_COUNT, size))
    season = rng.normal(size=(SAMPLE_COUNT, max(period, 1)))[:, time % max(period, 1)]
    values = 100 + 0.3 * walk.cumsum(1) + noise + 3 * season + 2 * covariates[:, :size, :2].sum(-1)
    lengths = np.geomspace(min(24, size), size, SAMPLE_COUNT)[:, None]
    values[(time < size - lengths) | (rng.random(values.shape) < 0.03)] = np.nan
    return torch.from_numpy(values), torch.from_numpy(covariates)
