"""Rolling windows at the end of each series, and the tables of the forecasts made before them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tsformer.forecasting.baselines import get_seasonal_lags
from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.forecasts import Forecasts, Model, build_forecast_table

DEFAULT_WINDOW_COUNT = 3


@dataclass(frozen=True)
class Backtest:
    """The last `window_count` windows of `horizon` steps of each series, `stride` apart.

    Arrays have a row for each series and window, series by series. If `is_cumulative`, values are running totals.
    """

    panel: Panel
    horizon: int
    window_count: int
    stride: int
    is_cumulative: bool = False

    @classmethod
    def from_panel(
        cls,
        panel: Panel,
        horizon: int,
        window_count: int | None = None,
        stride: int | None = None,
        max_window_count: int = DEFAULT_WINDOW_COUNT,
    ) -> Self:
        """By default, the windows leave half of the median length. Discontinued series do not count toward it."""
        stride = stride or horizon
        count = int(np.median(panel.lengths[~panel.find_discontinued(horizon)]) // 2 - horizon) // stride + 1
        return cls(panel, horizon, window_count or min(max(count, 1), max_window_count), stride)

    @property
    def held_out_length(self) -> int:
        return self.horizon + (self.window_count - 1) * self.stride

    @property
    def is_long_enough(self) -> np.ndarray:
        return self.panel.lengths > self.held_out_length

    def describe(self) -> str:
        return f"backtest on the last {self.window_count} x {self.horizon} steps of each series, {self.stride} apart"

    def take(self, series: np.ndarray) -> Self:
        return replace(self, panel=self.panel.take(series))

    def drop_short_series(self) -> Self:
        return self.take(self.is_long_enough)

    def get_cutoffs(self, window: int) -> Ints:
        """Return the position after the last value that the forecasts of `window` may read."""
        return self.panel.stops - self.held_out_length + window * self.stride

    def get_training_panel(self, series: np.ndarray | slice = slice(None)) -> Panel:
        """Return all values up to the earliest cutoff of `series`: later values of one series leak those of another."""
        panel, earliest = self.panel, self.panel.get_times(self.get_cutoffs(0) - 1)[series].min()
        stops = np.empty_like(panel.stops)
        for calendar, indices in panel.group_by_calendar():
            stops[indices] = calendar.floor(np.array([earliest])) + 1 - panel.shifts[indices]
        return panel.truncate(stops).take(stops > panel.starts)

    def get_past_panel(self) -> Panel:
        """Return, for each row, its series up to its cutoff."""
        series, origins = self._get_origins()
        return self.panel.take(series).truncate(origins)

    def get_actual(self) -> Floats:
        values = self.panel.get_windows(*self._get_origins(), 0, self.horizon)
        return values.cumsum(1) if self.is_cumulative else values

    def forecast(self, model: Model, levels: Sequence[float]) -> Forecasts:
        return model.forecast_panel(self.get_past_panel(), self.horizon, levels)

    def compute_scales(self) -> Floats:
        """Return MASE's divisor, the error of seasonal naive before the first cutoff. NaN if it is zero or unknown."""
        past, scales = self.panel.truncate(self.get_cutoffs(0)), []
        for index, lag in enumerate(get_seasonal_lags(past)):
            values = past.get_values(index)
            lag = lag if lag < len(values) else 1
            errors = np.abs(values[lag:] - values[:-lag])
            scales.append(np.nanmean(errors) if (errors > 0).any() else np.nan)
        step_counts = np.arange(1, self.horizon + 1) if self.is_cumulative else 1
        return np.repeat(scales, self.window_count)[:, None] * step_counts

    def build_table(self, forecasts: Forecasts, levels: Sequence[float]) -> pd.DataFrame:
        """Return the columns of a forecast, then `cutoff` and `actual`."""
        past = self.get_past_panel()
        cutoff = past.get_timestamps(past.stops - 1).repeat(self.horizon)
        return build_forecast_table(past, forecasts, levels).assign(cutoff=cutoff, actual=self.get_actual().ravel())

    def build_nixtla_table(self, runs: dict[str, Forecasts], levels: Sequence[float]) -> pd.DataFrame:
        """Return every model's forecasts in the columns that utilsforecast reads, for each observed value."""
        table, keys = self.build_table(next(iter(runs.values())), levels), self.panel.keys
        has_one_id = keys.shape[1] == 2 and keys["target"].nunique() == 1
        ids = keys["id"].array if has_one_id else pd.array(self.panel.get_names())
        columns = {"unique_id": ids.repeat(self.window_count * self.horizon), "ds": table["time"]}
        columns |= {"cutoff": table["cutoff"], "y": table["actual"]}
        for name, forecasts in runs.items():
            columns[name] = forecasts.median.ravel()
            for index, level in enumerate(levels):
                suffix = f"{'lo' if level <= 0.5 else 'hi'}-{abs(200 * level - 100):g}"
                columns[f"{name}-{suffix}"] = forecasts.quantiles[..., index].ravel()
        return pd.DataFrame(columns).dropna(subset="y", ignore_index=True)

    def _get_origins(self) -> tuple[Ints, Ints]:
        series = np.repeat(np.arange(len(self.panel)), self.window_count)
        return series, np.column_stack([self.get_cutoffs(window) for window in range(self.window_count)]).ravel()


def create_calibration_backtest(panel: Panel, horizon: int, max_window_count: int) -> Backtest:
    """Return the windows whose errors estimate dependence. They are shortened to a third of the median length."""
    horizon = int(np.clip(np.median(panel.lengths) // 3, 1, horizon))
    return Backtest.from_panel(panel, horizon, None, -(-horizon // 2), max_window_count).drop_short_series()
