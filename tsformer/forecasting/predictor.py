"""A forecasting network with its preprocessing and postprocessing. It needs no Lightning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tsformer.forecasting.baselines import Naive
from tsformer.forecasting.covariate_regression import forecast_with_regression
from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.diagnostics import validate_future_covariates
from tsformer.forecasting.data.loading import DataOptions, JobLog
from tsformer.forecasting.data.network_inputs import InputBuilder
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.forecasting.ensemble import Ensemble
from tsformer.forecasting.forecasts import (
    Forecasts,
    build_forecast_table,
    compute_normal_scores,
    resolve_horizon,
    resolve_quantile_levels,
    validate_row_count,
)
from tsformer.forecasting.inputs import ForecastInput
from tsformer.forecasting.models.parts import Forecaster
from tsformer.tables.frames import match_frame_type
from tsformer.tables.sources import Source
from tsformer_core.attention import record_attention
from tsformer_core.inference.attention_maps import AttentionMaps, select_layer
from tsformer_core.inference.export_graph import ExportGraph
from tsformer_core.io.outputs import PathLike
from tsformer_core.predictor import BasePredictor
from tsformer_core.runtime.nested import map_tensors
from tsformer_core.runtime.progress import create_progress_bar

KIND = "forecasting"
PRETRAINED = Path(__file__).parent / "models" / "pretrained.ckpt"
BATCH_STEPS = {"cpu": 2**14, "cuda": 2**17}  # a CPU is fastest while a batch stays in its cache
SERIES_OVERHEAD = 64  # the fixed cost of a series, in steps
MAX_COUNTED_LENGTH = 2048


@dataclass
class Predictor(BasePredictor[Source, Any]):
    """Forecasts the series of a table.

    Attributes:
        network: The forecaster.
        ensemble: What a checkpoint combines the network's forecasts with. By default, nothing.
        metadata: The read options, the frequency, the seasons, the horizon and the quantiles that it was saved with.
    """

    kind = KIND
    network: Forecaster
    ensemble: Ensemble = field(default_factory=Ensemble)
    metadata: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: PathLike = PRETRAINED, classes: tuple[type, ...] = ()) -> Self:
        """Read a checkpoint, by default the pretrained one. `classes` are your own network and tuning classes."""
        return super().load(path, classes)

    @classmethod
    def from_metadata(cls, network: Forecaster, metadata: dict[str, Any]) -> Self:
        metadata = dict(metadata)
        return cls(network, Ensemble.pop_from_metadata(metadata), metadata)

    def get_metadata(self) -> dict[str, Any]:
        return self.metadata | self.ensemble.get_metadata()

    def predict(
        self,
        data: Source,
        horizon: int | None = None,
        quantiles: Sequence[float] | None = None,
        *,
        holidays: str | None = None,
        calendar: bool = False,
        **reading: Any,
    ) -> Any:
        """Forecast a pandas, polars or Arrow frame, or a file. The arguments and the result are those of `forecast`.

        The horizon, the quantiles, the column roles and the special days default to those of the checkpoint.
        """
        horizon, levels = resolve_horizon(horizon, self.metadata), resolve_quantile_levels(quantiles, self.metadata)
        options, log = DataOptions.from_arguments(self.metadata, reading, holidays, calendar), JobLog()
        result = options.load(data, horizon)
        validate_row_count(len(result.panel) * horizon, levels)
        log.add_reading(result)
        log.add_notes(*validate_future_covariates(result.panel, horizon))
        table = build_forecast_table(result.panel, self.forecast_panel(result.panel, horizon, levels), levels)
        return match_frame_type(log.attach(table, options.read), data)

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        """A regression accounts for the covariates and the special days that the network does not read."""
        requirements = self.network.requirements
        if requirements.special_days or not panel.has_regressors:
            return self._forecast_unclipped(panel, horizon, levels).clip_non_negative(panel)
        covariate_model = None if requirements.covariates else Predictor(self.network)
        forecasts = forecast_with_regression(self._forecast_unclipped, covariate_model, panel, horizon, levels)
        return forecasts.clip_non_negative(panel)

    def _forecast_unclipped(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        """Series of similar length share a batch, so that short ones are not padded to the length of long ones."""
        network = self.network.eval() if self.network.training else self.network
        device = next(network.parameters()).device
        lengths = np.minimum(panel.lengths, min(network.context, MAX_COUNTED_LENGTH))
        order, seasons, parts, done = np.argsort(-lengths, kind="stable"), get_season_lengths(panel), [], 0
        max_steps = BATCH_STEPS.get(device.type, 2**14) // (
            1 + panel.covariates.shape[1] // 4 * network.requirements.covariates
        )
        with create_progress_bar("forecasting", len(order)) as bar:
            while done < len(order):
                series = order[done : done + max(max_steps // (lengths[order[done]] + horizon + SERIES_OVERHEAD), 1)]
                parts.append(self._predict_batch(panel.take(series), seasons[series], horizon, levels, device))
                done += len(series)
                bar.update(len(series))
        median, mean, spread = Forecasts.concatenate(parts).restore_order(order)
        if not network.levels:  # a point forecaster borrows the baseline's intervals
            naive = Naive(seasonal=True).forecast_panel(panel, horizon, levels)
            spread = naive.quantiles - naive.median[..., None]
        return Forecasts(median, mean, median[..., None] + spread)

    def compute_forecast(self, inputs: ForecastInput, horizon: int, levels: Sequence[float]) -> tuple[Tensor, ...]:
        """Return the (B, F) median and mean, and the (B, F, Q) offsets of the quantiles from the median."""
        network = self.network
        length = self.network.get_prediction_length(horizon)
        interpolation = inputs.past_values.new_tensor(_build_interpolation(network.levels, levels))

        def run_network(window: ForecastInput) -> tuple[Tensor, Tensor, Tensor]:
            mean, quantiles = network.compute_forecast(window.select_steps(network.context, length))
            quantiles = quantiles if network.levels else mean[..., None]
            median = quantiles[..., network.levels.index(0.5) if network.levels else 0]
            return median, mean - median, (quantiles - median[..., None]) @ interpolation

        median, skew, spread = run_network(inputs)
        # Past the network's horizon, its medians are fed back, and its last interval widens as a random walk's would.
        while median.size(1) < horizon:
            median = torch.cat([median, run_network(inputs.append_values(median))[0]], 1)
        lead = torch.arange(horizon, device=median.device)
        median, step = median[:, :horizon], lead.clamp(max=length - 1)
        median, mean = self.ensemble.combine(inputs, torch.stack([median, median + skew[:, step]])).unbind()
        return median, mean, self.ensemble.interval_scale * spread[:, step] * ((lead + 1) / (step + 1)).sqrt()[:, None]

    def build_export_graph(self, **options: Any) -> ExportGraph:
        from tsformer.forecasting.graph import build_forecast_graph

        return build_forecast_graph(self, **options)

    @torch.no_grad()
    def compute_attention_maps(self, example: Any, layer: int = -1, season: int | None = None) -> AttentionMaps:
        """`example` holds the values of one series. Tokens are labeled with their indices."""
        network, device = self.network.eval(), next(self.network.parameters()).device
        history = torch.tensor(np.asarray(example, float).reshape(1, -1), device=device)
        with record_attention(network) as recorded_weights:
            network(history, min(network.horizon, 48), torch.tensor([[season or 0, 0]], device=device))
        weights = select_layer(recorded_weights, layer)
        query_count, key_count = weights.shape[1:]
        query_labels = list(map(str, range(key_count - query_count, key_count)))
        return AttentionMaps(weights, query_labels, list(map(str, range(key_count))))

    @torch.inference_mode()
    def _predict_batch(
        self, panel: Panel, seasons: Ints, horizon: int, levels: Sequence[float], device: torch.device
    ) -> Forecasts:
        length = self.network.get_prediction_length(horizon)
        builder = InputBuilder(self.network.requirements, self.network.context, -(-horizon // length) * length)
        history = torch.from_numpy(panel.get_history(builder.context))
        inputs = builder.build_inputs(panel, np.arange(len(panel)), panel.stops, history, seasons)
        parts = self.compute_forecast(map_tensors(lambda x: x.to(device), inputs), horizon, levels)
        return Forecasts(*(part.cpu().numpy() for part in parts))


def load_network(path: str | None = None) -> Forecaster:
    """The network of a checkpoint, for a config to train further.

    Args:
        path: The checkpoint. By default, the pretrained one that ships with tsformer.
    """
    return Predictor.load(path or PRETRAINED).network


def _build_interpolation(known: Sequence[float], requested: Sequence[float]) -> Floats:
    """The matrix from quantiles at `known` levels to `requested` ones: linear in normal scores, so that none cross."""
    weights = np.zeros((max(len(known), 1), len(requested)))
    if len(known) > 1:
        knots, scores = compute_normal_scores(known), compute_normal_scores(requested)
        below = np.clip(knots.searchsorted(scores) - 1, 0, len(knots) - 2)
        fraction = (scores - knots[below]) / (knots[below + 1] - knots[below])
        weights[below, range(len(requested))], weights[below + 1, range(len(requested))] = 1 - fraction, fraction
    return weights
