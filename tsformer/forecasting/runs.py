"""A forecast or a backtest of a table that is in memory."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsformer.forecasting.data.loading import JobLog
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.distributed.cluster import ClusterModel
from tsformer.forecasting.evaluation.backtest import Backtest
from tsformer.forecasting.evaluation.grouping import GroupedModel
from tsformer.forecasting.forecasts import Forecasts, Model
from tsformer.forecasting.pipeline import Pipeline
from tsformer.forecasting.plot import get_plotted_length, plot_windows, render_text_chart
from tsformer.tables.table import format_names
from tsformer_core.errors import InputError

chart_logger = logging.getLogger("tsformer.chart")  # the command enables it in a terminal

PLOTTED_SERIES = 6


class ForecastRun(NamedTuple):
    """The model as it was fitted, its forecasts, and their table."""

    base_model: Model
    forecasts: Forecasts
    table: pd.DataFrame


class BacktestRun(NamedTuple):
    """The windows, the model as it was fitted, and by name the models that were scored and their forecasts."""

    backtest: Backtest
    base_model: Model
    models: dict[str, Model]
    forecasts: dict[str, Forecasts]


def run_forecast(pipeline: Pipeline, panel: Panel, client: Any) -> ForecastRun:
    base_model = pipeline.model.fit(panel, pipeline.output.horizon)
    model = pipeline.wrap_model(ClusterModel(base_model, client) if client else base_model, panel)
    forecasts, table = pipeline.forecast(model, panel)
    if chart_logger.isEnabledFor(logging.DEBUG):
        first, (low, high) = panel.take(slice(1)), forecasts.quantiles[0].T[[0, -1]]
        history = first.get_history(get_plotted_length(len(low)))[0][: 0 if pipeline.output.cumulative else None]
        chart = render_text_chart(history, forecasts.median[0], low, high)
        chart_logger.debug(f"{format_names(first.get_names())}\n{chart}")
    return ForecastRun(base_model, forecasts, table)


def run_backtest(pipeline: Pipeline, backtest: Backtest, log: JobLog, client: Any) -> BacktestRun:
    """The current series are forecast as if the discontinued ones were absent. Those get a model of their own."""
    log.add_notes(backtest.describe())
    if pipeline.model.metadata:
        log.add_notes("if the checkpoint was trained on those steps, its scores are optimistic")

    def fit_models(training: Panel) -> tuple[Model, dict[str, Model]]:
        model = pipeline.model.fit(training, backtest.horizon)
        return model, pipeline.wrap_with_baselines(ClusterModel(model, client) if client else model, training)

    is_discontinued = backtest.panel.find_discontinued(backtest.horizon)
    base_model, models = fit_models(backtest.take(~is_discontinued).get_training_panel())
    if is_discontinued.any():
        try:
            earlier, starts = fit_models(backtest.get_training_panel(is_discontinued))[1], backtest.panel.starts
            models = {
                name: GroupedModel(active_model, earlier[name], starts[is_discontinued])
                for name, active_model in models.items()
            }
        except InputError as error:
            names = np.array(backtest.panel.get_names())[is_discontinued].tolist()
            log.add_skipped(dict.fromkeys(names, f"an early end, before which no model can be fitted ({error})"))
            backtest = backtest.take(~is_discontinued)
    forecasts = {name: backtest.forecast(model, pipeline.output.quantile_levels) for name, model in models.items()}
    return BacktestRun(backtest, base_model, models, forecasts)


def log_forecast_plot(run: Any, past: Panel, forecasts: Forecasts, actual: Floats) -> None:
    """Send a plot of the first series to the Weights & Biases `run`."""
    import wandb

    rows = slice(PLOTTED_SERIES)
    median, _, quantiles = forecasts.take(rows)
    history = past.take(rows).get_history(get_plotted_length(actual.shape[1]))
    curves = np.stack([quantiles[..., 0], median, quantiles[..., -1]], 2)
    run.log({"forecasts": wandb.Image(plot_windows(history, actual[rows], curves))})
