"""The HTML report of a forecast or a backtest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsformer.forecasting.baselines import BASELINES
from tsformer.forecasting.data.loading import JobLog
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.evaluation.backtest import Backtest
from tsformer.forecasting.evaluation.metrics import compute_metric_sums, compute_scores, compute_wape
from tsformer.forecasting.forecasts import Forecasts
from tsformer.forecasting.plot import get_plotted_length
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.report import write_report_page
from tsformer_core.io.tables import format_iso_times

MAX_SERIES = 20_000
LARGEST_COUNT = 10
# Beyond these numbers of points, for one chart and for the page, only every nth step is shown.
MAX_CHART_POINTS, MAX_HISTORY_POINTS, MAX_FORECAST_POINTS = 600, 1_000_000, 300_000
MIN_DIFFERENCE = 0.01  # between two errors, as a fraction, below which they tie


def write_report(
    path: PathLike,
    log: JobLog,
    panel: Panel,
    forecasts: Forecasts | None,
    backtest: Backtest | None,
    runs: dict[str, Forecasts],
    *,
    levels: Sequence[float],
    is_cumulative: bool,
    has_totals: bool,
) -> None:
    """Show `forecasts`, or without them the last window of the `backtest`. The first of `runs` is the chosen model."""
    title, model = "Forecast" if forecasts else "Backtest", next(iter(runs), "")
    is_leaf = (panel.keys.iloc[:, -2] != "Total").to_numpy() if has_totals else np.ones(len(panel), bool)
    series, scores, by_step = pd.DataFrame({"name": panel.get_names(), "wape": np.nan}), [], []
    if backtest:
        is_scored = np.isin(backtest.panel.starts, panel.starts[is_leaf])
        rows, actual = is_scored.repeat(backtest.window_count), backtest.get_actual()
        leaf_runs = {name: run.take(rows) for name, run in runs.items()}
        table = compute_scores(compute_metric_sums(backtest.take(is_scored), leaf_runs, levels))
        scores = table.assign(wape=[compute_wape(actual[rows], run.median) for run in leaf_runs.values()]).to_dict(
            "records"
        )
        for name, run in leaf_runs.items():
            by_step.append({"name": name, "y": _round_values(100 * compute_wape(actual[rows], run.median, 0))})
        shape = (len(backtest.panel), -1)
        errors = compute_wape(actual.reshape(shape), runs[model].median.reshape(shape), 1)
        series["wape"] = pd.Series(errors, backtest.panel.starts).reindex(panel.starts).to_numpy()
    origins = panel.stops
    if forecasts is None:
        assert backtest is not None
        forecasts = runs[model].take(slice(backtest.window_count - 1, None, backtest.window_count))
        origins = panel.stops - backtest.horizon
    horizon = forecasts.mean.shape[1]
    series["total"] = forecasts.mean[:, -1] if is_cumulative else forecasts.mean.sum(1)
    series["actual"] = np.nansum(panel.get_windows(np.arange(len(panel)), panel.stops, horizon), 1)
    series = series.assign(target=panel.keys["target"], is_summed=is_leaf & ~panel.find_discontinued(horizon))
    order = np.lexsort([-series["total"].abs(), is_leaf])[:MAX_SERIES]
    totals = series[series["is_summed"]].groupby("target", sort=False)
    charts = _describe_charts(panel.take(order), forecasts.take(order), origins[order], is_cumulative)
    for chart, row in zip(charts["series"], series.iloc[order].itertuples(), strict=True):
        chart |= {"name": row.name, "wape": None if np.isnan(row.wape) else round(row.wape, 4)}
    write_report_page(
        path,
        Path(__file__).with_name("report.html"),
        title=title,
        summary=log.summary,
        notes=[],
        job_notes=log.notes + [f"only the {MAX_SERIES:,} largest series are drawn"] * (len(panel) > MAX_SERIES),
        horizon=horizon,
        is_cumulative=is_cumulative,
        verdict=describe_comparison(scores),
        totals=totals[["total", "actual"]].sum().assign(count=totals.size()).reset_index().to_dict("records"),
        largest=series.iloc[order[is_leaf[order]][:LARGEST_COUNT]].to_dict("records"),
        model=model,
        levels=levels,
        scores=scores,
        data=charts | {"byStep": by_step, "columns": ["forecast", f"q{levels[0]:g}", f"q{levels[-1]:g}", "mean"]},
    )


def describe_comparison(scores: list[dict[str, Any]]) -> str:
    """Return one sentence on whether the first model of `scores` beat the best of the other baselines."""
    if not scores:
        return "No series is long enough to hold out a whole horizon, so there is no backtest."
    chosen, best = scores[0], min(scores[1:], key=lambda row: row["mae"])
    if np.isnan(chosen["wape"]):
        return "The held-out values are all zero or missing, so the backtest cannot compare the models."
    is_better = chosen["mae"] < (1 - MIN_DIFFERENCE) * best["mae"]
    is_worse = chosen["mae"] > (1 + MIN_DIFFERENCE) * best["mae"]
    outcome = "beat" if is_better else "did not beat" if is_worse else "tied with"
    others = "the other baseline" if chosen["model"] in BASELINES else "the baselines"
    errors = f"its error (WAPE) was {chosen['wape']:.1%}, against {best['wape']:.1%} for {best['model']}"
    return f"In the backtest, {chosen['model']} {outcome} {others}: {errors}."


def _describe_charts(panel: Panel, forecasts: Forecasts, origins: np.ndarray, is_cumulative: bool) -> dict[str, Any]:
    """Steps are counted from each forecast's first. Series with the same origin share one entry of `times`."""
    horizon = forecasts.median.shape[1]
    length = 0 if is_cumulative else get_plotted_length(horizon)
    stride = -(-max(length, horizon) // min(MAX_CHART_POINTS, MAX_HISTORY_POINTS // len(panel)))
    forecast_stride = -(-horizon // min(MAX_CHART_POINTS, MAX_FORECAST_POINTS // len(panel)))
    firsts = np.maximum(origins - length, panel.starts)
    first_labels = format_iso_times(panel.get_timestamps(firsts)).astype(str).tolist()
    axes = np.stack([panel.calendar_of, origins + panel.shifts])
    _, examples, axis_indices = np.unique(axes, axis=1, return_index=True, return_inverse=True)
    times = panel.take(examples).get_timestamps(origins[examples, None] + np.arange(0, horizon, forecast_stride))
    columns = np.stack([forecasts.median, forecasts.quantiles[..., 0], forecasts.quantiles[..., -1], forecasts.mean], 1)
    series = []
    for index, (first, stop, origin) in enumerate(zip(firsts, panel.stops, origins, strict=True)):
        history = panel.values[first:stop]
        series.append(
            {
                "first": int(first - origin),
                "firstTime": first_labels[index],
                "times": int(axis_indices.flat[index]),
                "history": _round_values((history.cumsum() if is_cumulative else history)[::stride]),
                "forecast": _round_values(columns[index, :, ::forecast_stride]),
                "missing": int(np.isnan(panel.get_values(index)).sum()),
            }
        )
    labels = np.asarray(format_iso_times(times)).astype(str).reshape(len(examples), -1).tolist()
    return {"series": series, "times": labels, "stride": stride, "forecastStride": forecast_stride}


def _round_values(values: Floats) -> list[Any]:
    """Round to four digits of the values' range, and at most to integers. JSON has null for NaN."""
    known = values[~np.isnan(values)]
    spread = (np.ptp(known) or abs(known[0]) or 1) if known.size else 1
    rounded = values.round(max(3 - int(np.floor(np.log10(spread))), 0))
    return np.where(np.isnan(values), None, rounded).tolist()  # type: ignore[call-overload]
