"""Keeps discontinued series from changing the backtest of the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.forecasts import Forecasts, Model


@dataclass(frozen=True)
class GroupedModel:
    """Forecasts the series whose first positions are `discontinued_starts` with a model fitted at their own cutoff."""

    current: Model
    discontinued: Model
    discontinued_starts: Ints

    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float]) -> Forecasts:
        is_discontinued = np.isin(panel.starts, self.discontinued_starts)
        groups = (self.current, ~is_discontinued), (self.discontinued, is_discontinued)
        parts = [model.forecast_panel(panel.take(rows), horizon, levels) for model, rows in groups]
        return Forecasts.concatenate(parts).restore_order(np.argsort(is_discontinued, kind="stable"))
