"""Jobs on a Dask DataFrame, as a lazy graph: shuffle by series, fit on a sample, and run each partition."""

from itertools import batched
from typing import Any

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd

from tsformer.forecasting.data.loading import JobLog
from tsformer.forecasting.data.panel import hash_ids
from tsformer.forecasting.distributed.partitions import BacktestOptions, PartitionJob, PartitionResult, TableSchema
from tsformer.forecasting.distributed.streaming import ResultCollector
from tsformer.forecasting.explanation import get_effect_columns
from tsformer.forecasting.pipeline import Pipeline
from tsformer.tables.options import as_list
from tsformer_core.errors import SkippedSeriesWarning, require

HASH_COLUMN = "tsformer/series"
HEAD_PARTITIONS, HEAD_ROWS = 8, 2**15
REDUCTION_FAN_IN = 8


def forecast_lazily(frame: Any, pipeline: Pipeline) -> dd.DataFrame:
    schema, results = _build_graph(frame, pipeline, None)
    names = ["forecast", *(f"q{level:g}" for level in pipeline.output.quantile_levels), "mean"]
    if pipeline.output.explain:
        given = [*as_list(pipeline.data.read.past), *as_list(pipeline.data.read.future)]
        columns = {str(name).casefold(): name for name in frame.columns}
        covariates = [name if name in frame.columns else columns.get(name.casefold(), name) for name in given]
        names += ["baseline", *get_effect_columns(covariates, bool(pipeline.data.holidays)).values()]
    meta = schema.keys.assign(**dict.fromkeys(names, np.zeros(0)))
    return dd.from_delayed([dask.delayed(_get_table)(result, meta) for result in results], meta, verify_meta=False)


def compute_backtest(frame: Any, pipeline: Pipeline, options: BacktestOptions) -> ResultCollector:
    collector = ResultCollector(JobLog())
    for result in dask.compute(*_build_graph(frame, pipeline, options)[1]):
        collector.add(result)
    collector.log.set_summary(f"{collector.series_count:,} series")
    return collector


def _build_graph(
    frame: dd.DataFrame, pipeline: Pipeline, options: BacktestOptions | None
) -> tuple[TableSchema, list[Any]]:
    """Return the schema, which reads the first rows at once, and a delayed `PartitionResult` for each partition."""
    option = pipeline.get_whole_table_option()
    require(not option, f"{option} needs all series in one process: pass data.compute(), with scheduler= if you like")
    frame = frame.reset_index(drop=frame.index.name is None)
    schema = TableSchema.infer(pipeline, _read_head(frame))
    if schema.ids:
        hashed = frame.map_partitions(_add_hashes, schema.ids, meta=_add_hashes(frame._meta, schema.ids))
        frame = hashed.shuffle(HASH_COLUMN, ignore_index=True).drop(columns=HASH_COLUMN)
    partitions = (frame if schema.ids else frame.repartition(npartitions=1)).to_delayed()
    select = dask.delayed(schema.select_series)
    samples = list(map(select, partitions))
    while len(samples) > 1:
        samples = [select(*group) for group in batched(samples, REDUCTION_FAN_IN)]
    # Dask would otherwise search these dataclasses for collections, and rebuild them.
    arguments = (dask.delayed(x, traverse=False) for x in (schema, options))
    job = dask.delayed(PartitionJob.fit)(next(arguments), samples[0], next(arguments))
    return schema, [dask.delayed(PartitionJob.run)(job, partition) for partition in partitions]


def _read_head(frame: dd.DataFrame) -> pd.DataFrame:
    """Return the first rows of the first few partitions that have any."""
    heads, parts = frame.map_partitions(pd.DataFrame.head, HEAD_ROWS, meta=frame._meta), list[pd.DataFrame]()
    for indices in batched(range(frame.npartitions), HEAD_PARTITIONS):
        parts += filter(len, dask.compute(*heads.partitions[list(indices)].to_delayed()))
        if len(parts) >= HEAD_PARTITIONS // 2:
            break
    require(parts, "the Dask DataFrame has no rows")
    return pd.concat(parts, ignore_index=True)


def _add_hashes(frame: pd.DataFrame, ids: list[str]) -> pd.DataFrame:
    return frame.assign(**{HASH_COLUMN: hash_ids(frame[ids])})


def _get_table(result: PartitionResult, meta: pd.DataFrame) -> pd.DataFrame:
    """`distributed.warn` forwards the warning from a worker to its clients."""
    if result.log.skipped:
        distributed.warn(SkippedSeriesWarning(result.log.skipped))
    return meta if result.table is None else result.table
