"""Forecasts as arrays and as the result table, and the horizon and quantile levels that they are made for."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer_core.errors import require

DEFAULT_QUANTILE_LEVELS = (0.1, 0.9)
# The midpoints of equal intervals of probability: the quantiles at these levels are a stratified sample.
STRATIFIED_LEVELS = tuple((np.arange(20) + 0.5) / 20)
MAX_HORIZON = 100_000
MAX_QUANTILES = 99
MAX_ROWS = 20_000_000  # in memory, with two quantiles


class Forecasts(NamedTuple):
    """The median (N, F), the mean (N, F) and the quantiles (N, F, Q) of each series, in its own units."""

    median: Floats
    mean: Floats
    quantiles: Floats

    @classmethod
    def concatenate(cls, parts: Iterable["Forecasts"]) -> "Forecasts":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Forecasts":
        return Forecasts(*(array[rows] for array in self))

    def restore_order(self, order: Ints) -> "Forecasts":
        """Return the forecasts in the order of the panel, given that they were made in `order`."""
        return self.take(np.argsort(order))

    def shift(self, offsets: Floats) -> "Forecasts":
        return Forecasts(self.median + offsets, self.mean + offsets, self.quantiles + offsets[..., None])

    def clip(self, low: Floats | float, high: Floats | float = np.inf) -> "Forecasts":
        """Clip to bounds that are scalars or (N, 1)."""
        quantiles = self.quantiles.clip(np.expand_dims(low, -1), np.expand_dims(high, -1))
        return Forecasts(self.median.clip(low, high), self.mean.clip(low, high), quantiles)

    def clip_non_negative(self, panel: Panel) -> "Forecasts":
        return self.clip(get_lower_bounds(panel))


class Model(Protocol):
    def forecast_panel(self, panel: Panel, horizon: int, levels: Sequence[float], /) -> Forecasts:
        """Return the forecasts for the next `horizon` steps of each series. `levels` may be in any order."""
        ...


def get_lower_bounds(panel: Panel) -> Floats:
    """Return (N, 1): zero for each series that has no negative value, and otherwise minus infinity."""
    return np.array([-np.inf if (panel.get_values(index) < 0).any() else 0 for index in range(len(panel))])[:, None]


def resolve_horizon(horizon: int | None, metadata: dict[str, Any]) -> int:
    """Return `horizon`, or else that of a checkpoint's `metadata`."""
    horizon = metadata.get("horizon") if horizon is None else horizon
    require(horizon is not None, "--horizon is required, unless --checkpoint names a model that was saved with one")
    is_valid = isinstance(horizon, Integral) and 1 <= int(horizon) <= MAX_HORIZON
    require(is_valid, f"--horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon}")
    return int(horizon or 0)


def resolve_quantile_levels(quantiles: Sequence[float] | None, metadata: dict[str, Any]) -> list[float]:
    """Return the sorted, distinct `quantiles`, or else those of a checkpoint's `metadata`, or else the default."""
    given = np.ravel(metadata.get("quantiles", DEFAULT_QUANTILE_LEVELS) if quantiles is None else quantiles)
    levels = sorted({float(f"{level:g}") if isinstance(level, Real) else np.nan for level in given})
    is_valid = all(0 < level < 1 for level in levels) and 0 < len(levels) <= MAX_QUANTILES
    require(is_valid, f"--quantiles takes up to {MAX_QUANTILES} levels between 0 and 1, such as 0.05 0.95")
    return levels


def get_max_rows(levels: Sequence[float]) -> int:
    return MAX_ROWS * 2 // max(len(levels), 2)


def validate_row_count(row_count: int, levels: Sequence[float]) -> None:
    require(
        row_count <= get_max_rows(levels),
        f"that would be {row_count:,} forecast rows, over the limit of {get_max_rows(levels):,} in memory: "
        "lower --horizon, take fewer series, or stream from Parquet to --output",
    )


def compute_normal_scores(levels: Sequence[float]) -> Floats:
    return np.array([NormalDist().inv_cdf(level) for level in levels])


def compute_pinball_loss(errors: Floats, levels: Sequence[float]) -> Floats:
    """Return the pinball loss of (..., Q) `errors`, which are the actual values minus the quantiles at `levels`."""
    return errors * (np.array(levels) - (errors < 0))


def build_forecast_table(panel: Panel, forecasts: Forecasts, levels: Sequence[float]) -> pd.DataFrame:
    horizon = forecasts.median.shape[1]
    columns = {name: pd.Series(ids.array.repeat(horizon), dtype=ids.dtype) for name, ids in panel.keys.items()}
    columns["time"] = panel.get_timestamps(panel.stops[:, None] + np.arange(horizon))
    columns["forecast"] = forecasts.median.ravel()
    columns |= {f"q{level:g}": forecasts.quantiles[..., index].ravel() for index, level in enumerate(levels)}
    return pd.DataFrame(columns | {"mean": forecasts.mean.ravel()})
