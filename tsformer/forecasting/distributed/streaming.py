"""Runs a job on Parquet one partition at a time, and writes each result as it arrives."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tsformer.forecasting.data.loading import JobLog
from tsformer.forecasting.distributed.cluster import count_threads, map_on_cluster
from tsformer.forecasting.distributed.parquet import ParquetSource
from tsformer.forecasting.distributed.partitions import BacktestOptions, PartitionJob, PartitionResult, TableSchema
from tsformer.forecasting.evaluation.backtest import DEFAULT_WINDOW_COUNT
from tsformer.forecasting.forecasts import validate_row_count
from tsformer.tables.options import as_list
from tsformer.tables.table import format_names
from tsformer_core.errors import require
from tsformer_core.io.outputs import STANDARD_OUTPUT, PathLike, write_atomically
from tsformer_core.io.tables import format_as_text, get_delimiter, validate_table_format, write_table
from tsformer_core.runtime.progress import create_progress_bar

PARTITION_SIZE = 2**20  # input rows, plus an equivalent for the output
PARTITIONS_PER_THREAD = 8
MAX_RETURNED_ROWS = 1_000_000  # when the rows also go to a file


@dataclass
class ResultCollector:
    """Adds up the results of partitions. It keeps the first note of each kind, and at most `max_rows` rows."""

    log: JobLog
    max_rows: float = float("inf")
    series_count: int = 0
    row_count: int = 0
    metric_sums: Any = 0
    note_kinds: set[str] = field(default_factory=set)
    tables: list[pd.DataFrame] = field(default_factory=list)
    predictions: list[pd.DataFrame] = field(default_factory=list)

    def add(self, result: PartitionResult) -> None:
        for note in result.log.notes:
            kind = re.sub(r"[\d, -]+", " ", note.partition(":")[0])
            if kind not in self.note_kinds:
                self.note_kinds.add(kind)
                self.log.add_notes(note)
        self.log.add_skipped(result.log.skipped)
        self.series_count += result.series_count
        if result.metric_sums is not None:
            self.metric_sums = self.metric_sums + result.metric_sums
        if result.predictions is not None:
            self.predictions.append(result.predictions)
        if result.table is not None:
            self.row_count += len(result.table)
            self.tables = [*self.tables, result.table] if self.row_count <= self.max_rows else [result.table[:0].copy()]


def stream_partitions(
    source: ParquetSource, schema: TableSchema, backtest: BacktestOptions | None, output: PathLike | None, client: Any
) -> ResultCollector:
    """Run the job of `schema` on each partition, on the Dask `client` if there is one."""
    options, sizes = schema.pipeline.output, source.count_rows_by_series(schema.ids)
    rows_per_series = options.horizon * max(len(as_list(schema.pipeline.data.read.target)), 1)
    rows_per_series *= backtest.window_count or DEFAULT_WINDOW_COUNT if backtest else 1
    validate_table_format(None if output == STANDARD_OUTPUT else output, len(sizes) * rows_per_series)
    if backtest.with_predictions if backtest else output is None:
        validate_row_count(len(sizes) * rows_per_series, options.quantile_levels)
    costs = sizes + rows_per_series * (len(options.quantile_levels) + 4) // 4
    max_cost = (
        min(PARTITION_SIZE, costs.sum() / (PARTITIONS_PER_THREAD * count_threads(client))) if client else PARTITION_SIZE
    )
    numbers = pd.Series(pd.factorize((costs.cumsum() - costs) // max_cost)[0], sizes.index)
    collector = ResultCollector(JobLog(), MAX_RETURNED_ROWS if output else float("inf"))
    with source.shuffle(schema.ids, numbers) as partitions:
        sample = pd.DataFrame()
        for partition in partitions:
            sample = schema.select_series(sample, partition) if len(sample) else schema.select_series(partition)
        job = PartitionJob.fit(schema, sample, backtest)
        del sample, partition
        ids = format_names(schema.ids)
        collector.log.set_summary(f"{len(sizes):,} series by {ids}, {job.frequency}, {source.row_count:,} rows")

        def generate_tables() -> Iterator[pd.DataFrame]:
            results = map_on_cluster(client, PartitionJob.run, job, partitions) if client else map(job.run, partitions)
            with create_progress_bar("partitions", len(partitions)) as bar:
                for result in results:
                    collector.add(result)
                    bar.update()
                    if result.table is not None:
                        yield result.table

        write_tables(generate_tables(), output)
    if collector.row_count > collector.max_rows and backtest is None:
        note = f"wrote {collector.row_count:,} rows to {output}, and returned none: that is over {MAX_RETURNED_ROWS:,}"
        collector.log.notes.append(note)
    return collector


def write_tables(tables: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write consecutive parts of one table atomically, holding one part at a time. With no `path`, discard them."""
    suffix = Path(path or "").suffix.lower()
    if suffix in (".xlsx", ".zip"):  # these formats cannot be appended to
        return write_table(pd.concat(tables, ignore_index=True), path)
    with ExitStack() as stack:
        is_file = path not in (None, STANDARD_OUTPUT)
        destination: Any = stack.enter_context(write_atomically(path or "")) if is_file else sys.stdout
        writer, index = None, -1
        for index, table in enumerate(tables):
            if suffix == ".parquet":
                part = pa.Table.from_pandas(table, preserve_index=False)
                writer = writer or stack.enter_context(pq.ParquetWriter(destination, part.schema))
                writer.write_table(part.cast(writer.schema))
            elif path is not None:
                options = {"sep": get_delimiter(path), "header": not index, "lineterminator": "\n", "index": False}
                target = destination if is_file else sys.stdout.buffer
                format_as_text(table).to_csv(target, mode="a" if is_file else "wb", errors="surrogateescape", **options)
        require(index >= 0 or not is_file, "no series could be forecast")
        sys.stdout.flush()
