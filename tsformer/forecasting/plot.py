"""Plots of forecasts: in a terminal, and with matplotlib."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tsformer.forecasting.data.panel import Floats
from tsformer.forecasting.data.read import read
from tsformer.tables.options import ReadOptions
from tsformer.tables.sources import Source
from tsformer_core.errors import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(forecast: pd.DataFrame, history: Source | None = None, series: int = 6) -> "Figure":
    """Plot the first `series` of what `forecast` returned, after the end of the data it was given, if any."""
    from matplotlib import pyplot

    require({"target", "time", "forecast"} <= set(forecast), "plot takes the table that tsformer.forecast returns")
    keys = list(forecast.columns[: forecast.columns.get_loc("time")])
    bounds = [name for name in forecast if name.startswith("q0") and name not in keys]
    groups = [group for _, group in zip(range(series), forecast.groupby(keys, sort=False), strict=False)]
    panel = None if history is None else read(history, ReadOptions(**forecast.attrs.get("read", {}))).panel
    figure, axes = pyplot.subplots(len(groups), figsize=(9, 2.6 * len(groups)), squeeze=False, layout="constrained")
    for axis, (key, rows) in zip(axes[:, 0], groups, strict=True):
        # The ids of a hierarchy are text, and its totals have no history in the data.
        if panel and (past := panel.take((panel.keys.astype("str") == list(map(str, key))).all(axis=1).to_numpy())):
            values = past.get_history(get_plotted_length(len(rows)))[0]
            axis.plot(
                past.get_timestamps(past.stops[:, None] + np.arange(-len(values), 0)), values, "0.25", label="history"
            )
        axis.plot(rows["time"], rows["forecast"], label="forecast")
        if len(bounds) > 1:
            axis.fill_between(
                rows["time"], rows[bounds[0]], rows[bounds[-1]], alpha=0.2, label=f"{bounds[0]} to {bounds[-1]}"
            )
        axis.set_title(" / ".join(map(str, key)), loc="left", parse_math=False)
    axes[0, 0].legend(frameon=False)
    return figure


def plot_windows(history: Floats, actual: Floats, quantiles: Floats) -> "Figure":
    """(N, L) histories, the actual values (N, F), and the quantiles (N, F, Q) that were forecast."""
    from matplotlib.figure import Figure

    figure, lead = Figure((9, 2 * len(actual)), layout="constrained"), np.arange(actual.shape[1])
    for row, axis in enumerate(figure.subplots(len(actual), squeeze=False)[:, 0]):
        past = history[row, -get_plotted_length(len(lead)) :]
        axis.plot(np.arange(-len(past), len(lead)), np.append(past, actual[row]), "0.25")
        axis.plot(lead, quantiles[row, :, quantiles.shape[2] // 2])
        axis.fill_between(lead, quantiles[row, :, 0], quantiles[row, :, -1], alpha=0.2)
    return figure


def get_plotted_length(horizon: int) -> int:
    return max(4 * horizon, 60)


def render_text_chart(
    history: Floats, median: Floats, low: Floats, high: Floats, columns: int = 66, rows: int = 10
) -> str:
    """Text for a terminal: the history as dots, and the forecast as stars in a shaded interval."""
    unknown = np.full(len(history), np.nan)
    curves = np.array([np.append(history, median), np.append(unknown, low), np.append(unknown, high)])
    steps = np.unique(np.linspace(0, curves.shape[1] - 1, columns).round().astype(int))
    bottom, top = np.nanmin(curves[:, steps]), np.nanmax(curves[:, steps])
    value, lower, upper = ((curves[:, steps] - bottom) / (top - bottom or 1) * (rows - 1)).round()
    lines = []
    for row in reversed(range(rows)):
        marks = np.where(
            value == row, np.where(steps < len(history), "•", "*"), np.where((lower <= row) & (row <= upper), "░", " ")
        )
        label = {0: f"{bottom:.6g}", rows - 1: f"{top:.6g}"}.get(row, "")
        lines.append(f"{label:>11} │{''.join(marks)}".rstrip())
    return "\n".join(lines)
