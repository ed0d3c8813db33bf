"""`forecast` and `backtest`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsformer.forecasting.baselines import BASELINES
from tsformer.forecasting.data.loading import DataOptions, JobLog
from tsformer.forecasting.distributed.cluster import connect_client, open_client
from tsformer.forecasting.distributed.partitions import BacktestOptions
from tsformer.forecasting.distributed.sources import open_source
from tsformer.forecasting.evaluation.metrics import compute_metric_sums, compute_scores
from tsformer.forecasting.fitting.options import ModelOptions, load_checkpoint
from tsformer.forecasting.forecasts import validate_row_count
from tsformer.forecasting.pipeline import OutputOptions, Pipeline, skip_short_series, validate_backtest_length
from tsformer.forecasting.runs import log_forecast_plot, run_backtest, run_forecast
from tsformer.tables.frames import match_frame_type
from tsformer.tables.sources import Source
from tsformer_core.errors import require
from tsformer_core.io.outputs import STANDARD_OUTPUT, PathLike, validate_outputs
from tsformer_core.io.tables import validate_table_format, write_table
from tsformer_core.runtime.tracking import track_run

if TYPE_CHECKING:
    from tsformer.forecasting.predictor import Predictor

MAX_WINDOWS = 10_000


def forecast(
    data: Source,
    horizon: int | None = None,
    *,
    model: str | None = None,
    quantiles: Sequence[float] | None = None,
    cumulative: bool = False,
    hierarchy: Sequence[str] | None = None,
    min: float | None = None,
    max: float | None = None,
    explain: bool = False,
    candidates: Sequence[str] = (),
    holidays: str | None = None,
    calendar: bool = False,
    seed: int = 0,
    devices: int = 1,
    time_limit: float | None = None,
    scheduler: str | None = None,
    save: PathLike | None = None,
    checkpoint: "PathLike | Predictor | None" = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    wandb: str | None = None,
    **reading: Any,
) -> Any:
    """Forecast each series of a table from its own last value.

    Args:
        data: A pandas, polars, Arrow or Dask frame, a CSV, TSV, Excel or Parquet file, or a directory of Parquet files.
        horizon: Steps to forecast. By default, the checkpoint's.
        model: `patchtst` (the pretrained default, also named `zero-shot`), `best` (which tries fine-tuning it),
            `informer`, `autoformer`, `chronos-2`, `naive` or `seasonal-naive`.
        quantiles: The quantile levels. By default, the checkpoint's, or 0.1 and 0.9.
        cumulative: Forecast the total from the first step to each step.
        hierarchy: The id columns, from the top level down. Adds rows for their totals, with coherent means.
        min: The lower bound of each series' values.
        max: The upper bound of each series' values.
        explain: Add the columns `baseline`, and `effect_NAME` for each covariate and the holidays.
        candidates: Further models for `best` to consider: `informer`, `autoformer` or `chronos-2`.
        holidays: Model the public holidays of a country, as in `US` or `DE-BY`.
        calendar: Model paydays and the turn of the month or, in monthly data, the number of weekdays.
        seed: The random seed of training.
        devices: GPUs to train on, or without any, processes.
        time_limit: The maximum training time in seconds.
        scheduler: The address of a Dask scheduler whose workers compute the forecasts.
        save: The checkpoint to write.
        checkpoint: A saved model to forecast with, or a `Predictor`. Nothing is trained then.
        output: A .csv, .tsv, .parquet or .xlsx file that also gets the result, or `-` for standard output.
        report: An HTML file that gets the forecasts and a backtest.
        wandb: The Weights & Biases project that gets the options, any training curves, and a plot or the scores.
        **reading: The fields of `ReadOptions`, such as `time`, `id`, `target`, `future`, `freq` and `aggregate`.

    Returns:
        The ids, `target`, `time`, `forecast` (the median), a column for each quantile, and `mean`, in the kind of frame
        that `data` is. A pandas frame's `attrs` hold a `summary`, `notes` on assumptions, and the series `skipped`.
        If Parquet is streamed to `output` and the result has over a million rows, the frame has none.

    Raises:
        InputError: The data or an option is wrong.
    """
    output_file = _validate_files(data, checkpoint, model, output, save, report)
    chosen = ModelOptions(model, load_checkpoint(checkpoint), candidates, seed, devices, time_limit)
    pipeline = Pipeline.from_options(
        DataOptions.from_arguments(chosen.metadata, reading, holidays, calendar),
        chosen,
        OutputOptions.from_arguments(chosen.metadata, horizon, quantiles, cumulative, hierarchy, (min, max), explain),
    )
    horizon, log = pipeline.output.horizon, JobLog()
    if _is_dask_frame(data, scheduler, output=output, save=save, report=report, wandb=wandb):
        from tsformer.forecasting.distributed.dask_frames import forecast_lazily

        return forecast_lazily(data, pipeline)
    source, schema = open_source(data, pipeline, needs_whole_table=bool(save or report or wandb))
    with open_client(scheduler) as client:
        if schema:
            from tsformer.forecasting.distributed.streaming import stream_partitions

            collector = stream_partitions(source, schema, None, output, client)
            return collector.log.attach(pd.concat(collector.tables, ignore_index=True), pipeline.data.read)
        panel = pipeline.prepare_panel(pipeline.load(source, horizon), log)
        _validate_size(len(panel) * horizon, pipeline, output_file)
        with track_run(wandb, "forecast", _get_tracked_options(data, pipeline)) as tracker:
            windows = pipeline.create_backtest(panel).drop_short_series() if report else None
            # A series that only the report's backtest skips is still forecast, so that log is not the job's.
            report_log = JobLog()
            scored = run_backtest(pipeline, windows, report_log, client) if windows and len(windows.panel) else None
            log.notes += report_log.notes
            run = run_forecast(pipeline, panel, client)
            if tracker:
                log_forecast_plot(tracker, panel, run.forecasts, np.full_like(run.forecasts.median, np.nan))
    if save:
        pipeline.save_model(run.base_model, panel, save)
    if report:
        from tsformer.forecasting.evaluation.report import write_report

        backtest_parts = (scored.backtest, scored.forecasts) if scored else (None, {})
        write_report(report, log, panel, run.forecasts, *backtest_parts, **_get_report_options(pipeline))
    if output:
        write_table(run.table, output_file)
    return match_frame_type(log.attach(run.table, pipeline.data.read), data)


def backtest(
    data: Source,
    horizon: int | None = None,
    *,
    windows: int | None = None,
    stride: int | None = None,
    return_predictions: bool = False,
    model: str | None = None,
    quantiles: Sequence[float] | None = None,
    cumulative: bool = False,
    hierarchy: Sequence[str] | None = None,
    min: float | None = None,
    max: float | None = None,
    explain: bool = False,
    candidates: Sequence[str] = (),
    holidays: str | None = None,
    calendar: bool = False,
    seed: int = 0,
    devices: int = 1,
    time_limit: float | None = None,
    scheduler: str | None = None,
    save: PathLike | None = None,
    checkpoint: "PathLike | Predictor | None" = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    wandb: str | None = None,
    **reading: Any,
) -> Any:
    """Score a model and the baselines on the end of each series, training only on what precedes it.

    The other arguments are those of `forecast`.

    Args:
        windows: Windows of `horizon` steps to hold out. By default three, or as many as leave half of the data.
        stride: Steps from one window to the next. By default, `horizon`.
        return_predictions: Also return every model's predictions, in the columns that utilsforecast reads:
            `unique_id`, `ds`, `cutoff`, `y`, and for each model `MODEL`, `MODEL-lo-80` and `MODEL-hi-80`.
        output: A file that gets the model's every prediction, with its `cutoff` and the `actual` value.

    Returns:
        A row for each model: `model`, `mae`, `rmse`, `mase`, `pinball` and `coverage`. With `return_predictions`, a
        pair of those scores and the predictions.
    """
    require(windows is None or 1 <= windows <= MAX_WINDOWS, f"--windows must be from 1 to {MAX_WINDOWS:,}")
    require(stride is None or stride >= 1, "--stride must be at least 1")
    require(output or not explain, "backtest --explain adds columns to --output: name a file")
    output_file = _validate_files(data, checkpoint, model, output, save, report)
    chosen = ModelOptions(model, load_checkpoint(checkpoint), candidates, seed, devices, time_limit)
    pipeline = Pipeline.from_options(
        DataOptions.from_arguments(chosen.metadata, reading, holidays, calendar),
        chosen,
        OutputOptions.from_arguments(chosen.metadata, horizon, quantiles, cumulative, hierarchy, (min, max), explain),
    )
    options, levels = (
        BacktestOptions(windows, stride, bool(output), return_predictions),
        pipeline.output.quantile_levels,
    )

    def build_result(log: JobLog, metric_sums: pd.DataFrame, predictions: list[pd.DataFrame]) -> Any:
        scores = match_frame_type(log.attach(compute_scores(metric_sums), pipeline.data.read), data)
        return (scores, match_frame_type(pd.concat(predictions, ignore_index=True), data)) if predictions else scores

    if _is_dask_frame(data, scheduler, output=output, save=save, report=report, wandb=wandb):
        from tsformer.forecasting.distributed.dask_frames import compute_backtest

        collector = compute_backtest(data, pipeline, options)
        return build_result(collector.log, collector.metric_sums, collector.predictions)
    source, schema = open_source(data, pipeline, needs_whole_table=bool(save or report or wandb))
    with open_client(scheduler) as client:
        if schema:
            from tsformer.forecasting.distributed.streaming import stream_partitions

            collector = stream_partitions(source, schema, options, output, client)
            return build_result(collector.log, collector.metric_sums, collector.predictions)
        log = JobLog()
        panel = pipeline.prepare_panel(pipeline.load(source), log, is_backtest=True)
        split = pipeline.create_backtest(panel, windows, stride)
        validate_backtest_length(split)
        _validate_size(len(panel) * split.window_count * split.horizon, pipeline, output_file)
        tracked = _get_tracked_options(data, pipeline) | {"windows": split.window_count, "stride": split.stride}
        with track_run(wandb, "backtest", tracked) as tracker:
            split, base_model, models, runs = run_backtest(pipeline, skip_short_series(split, log), log, client)
            metric_sums = compute_metric_sums(split, runs, levels)
            if tracker:
                tracker.summary.update(compute_scores(metric_sums).set_index("model").to_dict("index"))
                log_forecast_plot(tracker, split.get_past_panel(), runs[chosen.name], split.get_actual())
        if output:
            write_table(pipeline.build_backtest_table(split, models[chosen.name], runs[chosen.name]), output_file)
    if save:
        pipeline.save_model(base_model, panel, save)
    if report:
        from tsformer.forecasting.evaluation.report import write_report

        write_report(report, log, split.panel, None, split, runs, **_get_report_options(pipeline))
    return build_result(log, metric_sums, [split.build_nixtla_table(runs, levels)] if return_predictions else [])


def _validate_files(
    data: Source, checkpoint: object, model: str | None, output: PathLike | None, *others: PathLike | None
) -> PathLike | None:
    """Return the file that `output` names, if any. `others` are the paths of `save` and `report`."""
    output_file = None if output == STANDARD_OUTPUT else output
    require(not (others[0] and model in BASELINES), f"--model {model} has no parameters for --save to store")
    validate_table_format(output_file)
    validate_outputs(output_file, *others, inputs=[data, checkpoint])
    if output_file and isinstance(data, str | os.PathLike) and Path(output_file).suffix.lower() == ".parquet":
        is_inside = Path(data).expanduser().resolve() in Path(output_file).resolve().parents
        require(not is_inside, f"{output_file} is inside the input directory, and would be read as data: move it")
    return output_file


def _validate_size(row_count: int, pipeline: Pipeline, output_file: PathLike | None) -> None:
    validate_table_format(output_file, row_count)
    validate_row_count(row_count, pipeline.output.quantile_levels)


def _is_dask_frame(data: object, scheduler: str | None, **unsupported: object) -> bool:
    """For a Dask frame, also make `scheduler` the default, on which the lazy result is then computed."""
    if not isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
        return False
    for name, value in unsupported.items():
        require(not value, f"{name} does not apply to a Dask DataFrame: write the result, or pass data.compute()")
    if scheduler:
        connect_client(scheduler, set_as_default=True)
    return True


def _get_tracked_options(data: Source, pipeline: Pipeline) -> dict[str, Any]:
    output = asdict(pipeline.output) | {"quantiles": pipeline.output.quantile_levels}
    return {"data": data} | vars(pipeline.data) | vars(pipeline.model) | output


def _get_report_options(pipeline: Pipeline) -> dict[str, Any]:
    output = pipeline.output
    return {"levels": output.quantile_levels, "is_cumulative": output.cumulative, "has_totals": bool(output.hierarchy)}
