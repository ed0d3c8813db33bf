"""Decides whether a source is read whole or in partitions."""

import os
from pathlib import Path
from typing import Any

from tsformer.forecasting.distributed.partitions import TableSchema
from tsformer.forecasting.forecasts import get_max_rows
from tsformer.forecasting.pipeline import Pipeline
from tsformer.tables.sources import PARQUET, Source

MAX_UNPARTITIONED_ROWS = 2**20


def open_source(data: Source, pipeline: Pipeline, needs_whole_table: bool) -> tuple[Any, TableSchema | None]:
    """Return a `ParquetSource` and its schema if it is to be streamed, or else a source to read whole and None."""
    if not isinstance(data, str | os.PathLike):
        return data, None
    path = Path(data).expanduser()
    is_directory = os.path.isdir(path)  # noqa: PTH112 (a name that is too long must not raise here)
    needs_whole_table |= bool(pipeline.get_whole_table_option())
    if not is_directory and (needs_whole_table or path.suffix.lower() not in PARQUET or not path.is_file()):
        return data, None
    from tsformer.forecasting.distributed.parquet import ParquetSource

    source = ParquetSource.open(path)
    # No table has more series than rows, so a table under both limits also has a forecast that fits in memory.
    max_rows = min(MAX_UNPARTITIONED_ROWS, get_max_rows(pipeline.output.quantile_levels) / pipeline.output.horizon)
    if source.row_count > max_rows and not needs_whole_table:
        schema = TableSchema.infer(pipeline, source.read_head())
        if schema.ids:
            return source, schema
    return source.read_all() if is_directory else data, None
