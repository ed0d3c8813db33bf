"""Notes on a panel's values to check before its forecasts are used."""

from collections.abc import Iterator

import numpy as np

from tsformer.forecasting.data.panel import Panel
from tsformer.tables.table import format_names
from tsformer_core.errors import InputError
from tsformer_core.io.tables import format_iso_times

SCREENED_STEPS = 2048
MAX_OUTLIER_COUNT = 3  # in a series: more such values are part of its pattern
OUTLIER_RATIO = 4
MIN_SCREENED_VALUES = 12


def diagnose_series(panel: Panel, horizon: int, with_ends: bool = True) -> Iterator[str]:
    """Yield notes on very short series, on outliers and, `with_ends`, on discontinued series."""
    if with_ends and (is_discontinued := panel.find_discontinued(horizon)).any():
        yield f"ended well before the file, so forecast from their own ends: {_name_series(panel, is_discontinued)}"
    if (is_short := panel.lengths < 4).any():
        yield f"too few values for a trustworthy interval: {_name_series(panel, is_short)}"
    series, positions = find_outliers(panel)
    if len(series):
        shown, positions = panel.take(series[:10]), positions[:10]
        times = format_iso_times(shown.get_timestamps(positions))
        values = [
            f"{panel.values[p]:g} in {name} at {t}"
            for p, name, t in zip(positions, shown.get_names(), times, strict=True)
        ]
        others = f", and {len(series) - 10:,} more" * (len(series) > 10)
        yield f"outliers, far outside the other values of their series: {', '.join(values)}{others}"


def find_outliers(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The series and positions of values OUTLIER_RATIO times as far from the median as all but a few others."""
    found, first = [], 0
    size = int(np.clip(panel.lengths.max(), MIN_SCREENED_VALUES, SCREENED_STEPS))
    for chunk in panel.split_chunks(size):
        history = chunk.get_windows(np.arange(len(chunk)), chunk.stops, size)
        counts = (~np.isnan(history)).sum(1, keepdims=True)
        distances = np.nan_to_num(np.abs(history - np.take_along_axis(np.sort(history), counts // 2, 1)))
        usual = -np.partition(-distances, MAX_OUTLIER_COUNT)[:, MAX_OUTLIER_COUNT, None]
        rows, steps = np.nonzero((distances > OUTLIER_RATIO * usual) & (usual > 0) & (counts >= MIN_SCREENED_VALUES))
        found.append((first + rows, chunk.stops[rows] - history.shape[1] + steps))
        first += len(chunk)
    series, positions = map(np.concatenate, zip(*found, strict=True))
    return series, positions


def validate_future_covariates(panel: Panel, horizon: int) -> Iterator[str]:
    """Raise if the table has no rows for the horizon. Yield a note for each covariate with blank values in it."""
    for name in (name for name in panel.covariates if name not in panel.past):
        row_counts = np.clip(panel.ends - panel.stops, 0, horizon)
        if (row_counts < horizon).all():
            time = format_iso_times(panel.take(slice(1)).get_timestamps(panel.stops[:1] + row_counts[:1]))[0]
            fix = "add a row with it and an empty target for each step of the horizon, or name it in --past"
            raise InputError(f"--future {name} has no value at {time} for {panel.get_names()[0]}: {fix}")
        positions = panel.stops[:, None] + np.arange(horizon)
        is_blank = panel.covariates[name].isna().to_numpy().take(positions, mode="wrap")
        if (is_unknown := (is_blank | (positions >= panel.ends[:, None])).any(1)).any():
            yield f"--future {name} is blank, and so unknown, at some future steps of {_name_series(panel, is_unknown)}"


def _name_series(panel: Panel, is_selected: np.ndarray) -> str:
    return format_names(panel.take(is_selected).get_names(), 10)
