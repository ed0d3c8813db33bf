"""`--min` and `--max`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.forecasts import STRATIFIED_LEVELS, Forecasts, Model


@dataclass(frozen=True)
class BoundedModel:
    """Censors the predictive distribution of `model` at `low` and `high`."""

    model: Model
    low: float
    high: float

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        """The mean moves by the expected value of what is clipped, even if it lies within the bounds itself."""
        parts = []
        for chunk in panel.split_chunks(horizon):
            median, mean, quantiles = self.model.forecast_panel(chunk, horizon, [*levels, *STRATIFIED_LEVELS])
            sample = quantiles[..., len(levels) :]
            mean = mean + (sample.clip(self.low, self.high) - sample).mean(-1)
            parts.append(Forecasts(median, mean, quantiles[..., : len(levels)]).clip(self.low, self.high))
        return Forecasts.concatenate(parts)
