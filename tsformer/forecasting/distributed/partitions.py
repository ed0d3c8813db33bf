"""Runs a pipeline on a table in partitions, each of which holds whole series.

How a series is read depends on the others: the longest sets the frequency, and the latest sets the end of the table.
So each partition is read together with those reference series, and gives the results of the whole table.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tsformer.forecasting.data.loading import JobLog
from tsformer.forecasting.data.panel import hash_ids
from tsformer.forecasting.evaluation.metrics import compute_metric_sums
from tsformer.forecasting.forecasts import Model
from tsformer.forecasting.pipeline import Pipeline, skip_short_series, validate_backtest_length
from tsformer.tables.reader import read_observations

REFERENCE_COUNT = 2  # of the longest and of the latest series: one of them may be invalid
SAMPLE_SERIES, SAMPLE_ROWS = 512, 2**20


class BacktestOptions(NamedTuple):
    """The windows of a backtest, and which tables it builds besides the metrics."""

    window_count: int | None
    stride: int | None
    with_table: bool
    with_predictions: bool


class PartitionResult(NamedTuple):
    """The forecasts of a partition, or for a backtest its metric sums and the tables that were requested."""

    log: JobLog
    series_count: int = 0
    table: pd.DataFrame | None = None
    metric_sums: pd.DataFrame | None = None
    predictions: pd.DataFrame | None = None


@dataclass(frozen=True)
class TableSchema:
    """The roles of a long table's columns, inferred once for all partitions.

    Attributes:
        pipeline: With those roles in its read options.
        ids: The id columns. Empty if the table has none, or is not long.
        time: The time column, unless the time is composed of several.
        keys: An empty table with the id, `target` and `time` columns of the result.
    """

    pipeline: Pipeline
    ids: list[str]
    time: str | None
    keys: pd.DataFrame

    @classmethod
    def infer(cls, pipeline: Pipeline, head: pd.DataFrame) -> Self:
        data, read = read_observations(head, pipeline.data.read), pipeline.data.read
        ids = data.ids if set(data.ids) <= set(head) and not data.table.value_columns else []
        time = data.table.time_column if data.table.time_column in head else None
        if ids:
            targets = data.targets if set(data.targets) <= set(head) else read.target
            read = replace(read, id=ids, time=time or read.time, target=targets, layout="long")
        times = (
            pd.Index([], np.int64) if data.times.is_counter else pd.DatetimeIndex([], tz=data.times.zone).as_unit("us")
        )
        keys = data.keys[:0].assign(target=pd.array([], "str"), time=times)
        return cls(replace(pipeline, data=replace(pipeline.data, read=read)), ids, time, keys)

    def select_series(self, *frames: pd.DataFrame, sample_count: int = SAMPLE_SERIES) -> pd.DataFrame:
        """Return the rows of the reference series and of a sample. Selecting from selections gives the same result."""
        frame = pd.concat(frames, ignore_index=True)
        hashes = hash_ids(frame[self.ids])
        sizes = pd.Series(hashes).value_counts().sort_index()
        selected = [sizes.nlargest(REFERENCE_COUNT), sizes[sizes.cumsum() <= SAMPLE_ROWS].iloc[:sample_count]]
        if self.time:
            ends = frame[self.time].dropna().groupby(pd.Series(hashes)).max()
            selected.append(ends.sort_values(kind="stable").iloc[-REFERENCE_COUNT:])
        return frame[pd.Index(hashes).isin(np.concatenate([part.index for part in selected]))]


@dataclass(frozen=True)
class PartitionJob:
    """Everything that a process needs to forecast or backtest a partition.

    Attributes:
        schema: The columns, and the pipeline.
        reference: The rows of the reference series.
        models: By name. The first is the chosen one, and a backtest adds the baselines.
        backtest: None for a forecast.
        frequency: That of the reference series.
    """

    schema: TableSchema
    reference: pd.DataFrame
    models: dict[str, Model]
    backtest: BacktestOptions | None
    frequency: str

    @classmethod
    def fit(cls, schema: TableSchema, sample: pd.DataFrame, options: BacktestOptions | None) -> Self:
        """Estimate what all partitions share from `sample`, a result of `TableSchema.select_series`."""
        pipeline, horizon = schema.pipeline, schema.pipeline.output.horizon
        panel = pipeline.prepare_panel(pipeline.load(sample, horizon), JobLog(is_quiet=True), bool(options))
        model = pipeline.model.fit(panel, horizon)
        if options:
            backtest = pipeline.create_backtest(panel, options.window_count, options.stride)
            validate_backtest_length(backtest)
            options = options._replace(window_count=backtest.window_count, stride=backtest.stride)
            backtest = backtest.drop_short_series()
            current = backtest.take(~backtest.panel.find_discontinued(horizon))
            models = pipeline.wrap_with_baselines(model, current.get_training_panel())
        else:
            models = {pipeline.model.name: pipeline.wrap_model(model, panel)}
        return cls(schema, schema.select_series(sample, sample_count=0), models, options, panel.frequency)

    def run(self, partition: pd.DataFrame) -> PartitionResult:
        log, pipeline, ids = JobLog(is_quiet=True), self.schema.pipeline, self.schema.ids
        if partition.empty:
            return PartitionResult(log)
        partition_hashes = pd.unique(hash_ids(partition[ids]))
        reference = self.reference[~np.isin(hash_ids(self.reference[ids]), partition_hashes)]
        frame = pd.concat([partition, reference], ignore_index=True)
        reading = pipeline.load(frame, pipeline.output.horizon)

        def select_partition_keys(keys: pd.DataFrame) -> np.ndarray:
            return np.isin(hash_ids(keys.iloc[:, :-1]), partition_hashes)

        names = reading.skipped_keys.index[select_partition_keys(reading.skipped_keys)]
        skipped = {name: self._cite_times(reading.skipped[name], frame) for name in names}
        panel = pipeline.prepare_panel(replace(reading, skipped={}), log, bool(self.backtest))
        notes, panel = log.notes, panel.take(select_partition_keys(panel.keys))
        log = JobLog(is_quiet=True, skipped=skipped)
        model = self.models[pipeline.model.name]
        result = PartitionResult(log, len(panel))
        if len(panel) and self.backtest is None:
            result = result._replace(table=pipeline.forecast(model, panel)[1])
        elif len(panel) and self.backtest is not None:
            levels, (window_count, stride, with_table, with_predictions) = (
                pipeline.output.quantile_levels,
                self.backtest,
            )
            backtest = skip_short_series(pipeline.create_backtest(panel, window_count, stride), log)
            notes.append(backtest.describe())
            if len(backtest.panel):
                runs = {name: backtest.forecast(model, levels) for name, model in self.models.items()}
                result = result._replace(
                    table=pipeline.build_backtest_table(backtest, model, runs[pipeline.model.name])
                    if with_table
                    else None,
                    metric_sums=compute_metric_sums(backtest, runs, levels),
                    predictions=backtest.build_nixtla_table(runs, levels) if with_predictions else None,
                )
        log.notes = notes
        return result

    def _cite_times(self, cause: str, frame: pd.DataFrame) -> str:
        """The number of a row within a partition would not locate it for the user, and its time does."""
        if self.schema.time is None:
            return cause
        times = frame[self.schema.time]
        return re.sub(r"\brow (\d+)", lambda match: f"the row at {times.get(int(match[1]) - 1)}", cause)
