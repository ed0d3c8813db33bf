"""The LightningModule that trains any forecaster."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.data.batch import Batch, convert_batch, convert_past_values
from tsformer.forecasting.data.module import SeriesData
from tsformer.forecasting.forecasts import DEFAULT_QUANTILE_LEVELS, build_forecast_table
from tsformer.forecasting.models.parts import Forecaster, Prediction
from tsformer.forecasting.models.patchtst import PatchTST
from tsformer.forecasting.plot import plot_windows
from tsformer.forecasting.predictor import KIND, Predictor
from tsformer.forecasting.ridge import Ridge
from tsformer_core.kernels import get_constant
from tsformer_core.training import Task

MEAN_WEIGHT = 0.02  # of the mean's squared loss, beside the pinball loss of the quantiles
PLOTTED_WINDOWS = 4


class ForecastTask(Task):
    """Trains quantiles by the pinball loss, and point forecasts by `point_loss`.

    Losses and metrics skip missing values, and are divided by the scale that the data module gives each series.

    Args:
        network: The forecaster.
        point_loss: The loss of a network without quantiles.
    """

    kind = KIND
    metrics = ("loss", "mse", "mae", "coverage")
    network: Forecaster

    def __init__(self, network: Forecaster, point_loss: Literal["mse", "mae"] = "mse", **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.point_loss = point_loss
        self.data_metadata: dict[str, Any] = {}
        self.plotted_tensors: list[Tensor] = []

    def initialize_weights(self) -> None:
        network = self.network
        if isinstance(self.data, SeriesData):
            if isinstance(network, PatchTST) and network.skip is not None and not network.skip.weight.any():
                network.initialize_from_linear(
                    Ridge.fit(self.data.splits["train"], network.context, network.horizon).weight
                )
            self.data_metadata = self.data.get_metadata()

    def get_metadata(self) -> dict[str, Any]:
        return self.data_metadata

    def load_metadata(self, metadata: dict[str, Any]) -> None:
        self.data_metadata = metadata

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        errors, is_observed = self._compute_errors(convert_batch(batch))
        return (self._compute_step_losses(errors) * is_observed).sum(), is_observed.sum()

    def create_figures(self) -> dict[str, Any]:
        return (
            {"forecasts": plot_windows(*(part.numpy() for part in self.plotted_tensors))}
            if self.plotted_tensors
            else {}
        )

    def validation_step(self, batch: Any, index: int) -> None:
        batch = convert_batch(batch)
        errors = self._log_metrics("val", batch)
        if index == 0:
            actual, scale = batch.future_values[:PLOTTED_WINDOWS], batch.scale[:PLOTTED_WINDOWS]
            curves = (
                errors.quantiles[:PLOTTED_WINDOWS] if self.network.levels else errors.mean[:PLOTTED_WINDOWS, :, None]
            )
            self.plotted_tensors = [
                part.cpu()
                for part in (
                    batch.inputs.past_values[:PLOTTED_WINDOWS],
                    actual,
                    actual[..., None] - curves * scale[..., None],
                )
            ]

    def test_step(self, batch: Any, index: int) -> None:
        self._log_metrics("test", convert_batch(batch))

    def predict_step(self, series: Any, index: int) -> pd.DataFrame | Tensor:
        """The dated forecasts of these series, as `tsformer forecast` gives them. For other data, the (B, F) means."""
        if not isinstance(self.data, SeriesData):
            past_values = series if isinstance(series, Tensor) else series[0]
            return self.network.compute_forecast(convert_past_values(past_values, self.network.horizon)).mean
        if not series:
            return pd.DataFrame()
        panel = self.data.splits["predict"].take(np.array(series))
        return build_forecast_table(
            panel,
            Predictor(self.network).forecast_panel(panel, self.data.horizon, DEFAULT_QUANTILE_LEVELS),
            DEFAULT_QUANTILE_LEVELS,
        )

    def _compute_errors(self, batch: Batch) -> tuple[Prediction, Tensor]:
        """Return the scaled errors, actual minus forecast, and the mask of observed future values."""
        mean, quantiles = (
            part[:, : batch.future_values.size(1)] for part in self.network.compute_forecast(batch.inputs)
        )
        is_observed = ~batch.future_values.isnan() & ~batch.inputs.past_values.isnan().all(1, keepdim=True)
        actual = torch.where(is_observed, batch.future_values, mean.detach())
        errors = (actual - mean) / batch.scale, (actual[..., None] - quantiles) / batch.scale[..., None]
        return Prediction(*(error.float() for error in errors)), is_observed

    def _compute_step_losses(self, errors: Prediction) -> Tensor:
        if not self.network.levels:
            return errors.mean.square() if self.point_loss == "mse" else errors.mean.abs()
        levels = get_constant(self.network.levels, errors.quantiles)
        pinball = errors.quantiles * (levels - (errors.quantiles < 0).float())
        squared = F.huber_loss(errors.mean, torch.zeros_like(errors.mean), reduction="none", delta=10)
        return 2 * pinball.mean(-1) + MEAN_WEIGHT * squared

    def _log_metrics(self, stage: str, batch: Batch) -> Prediction:
        errors, is_observed = self._compute_errors(batch)
        scores = {"loss": self._compute_step_losses(errors), "mse": errors.mean.square(), "mae": errors.mean.abs()}
        if levels := self.network.levels:
            scores["mae"] = errors.quantiles[..., levels.index(0.5)].abs()
            scores["coverage"] = (errors.quantiles[..., 0] >= 0) & (errors.quantiles[..., -1] <= 0)
        self.log_means(stage, scores, is_observed)
        return errors
