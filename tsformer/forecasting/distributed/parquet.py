"""Splits Parquet files, in any order of rows, into partitions of whole series."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from tsformer.forecasting.data.panel import hash_ids
from tsformer.tables.sources import MAX_CELLS, PARQUET
from tsformer_core.errors import InputError, require

BATCH_ROWS = 2**18
HEAD_FILES, HEAD_ROWS = 8, 2**15
MAX_SERIES = 20_000_000  # their ids are held in memory


@dataclass(frozen=True)
class ParquetSource:
    """A Parquet file, or a directory of them. Directories named `column=value` add a column."""

    path: Path
    dataset: ds.FileSystemDataset
    schema: pa.Schema
    row_count: int

    @classmethod
    def open(cls, path: Path) -> Self:
        files = [path]
        if path.is_dir():  # Spark and others keep their temporary files under names that start with _ or .
            files = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in PARQUET and file.is_file()]
            files = [file for file in files if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        require(files, f"there are no .parquet files in the directory {path}")
        with _name_read_errors(path):
            options = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
            dataset = ds.dataset(list(map(str, files)), format="parquet", **options)
            schemas = [dataset.schema, *(fragment.physical_schema for fragment in dataset.get_fragments())]
            schema = pa.unify_schemas(list(map(_decode_schema, schemas)), promote_options="permissive")
            source = cls(path, dataset, schema, dataset.count_rows())
        require(source.row_count, f"{path} has no rows")
        return source

    def read_all(self) -> pd.DataFrame:
        require(self.row_count * len(self.schema) <= MAX_CELLS, f"{self.path} is over the limit of {MAX_CELLS:,} cells")
        return _convert_batches(list(self._read_batches(self.schema.names)))

    def read_head(self) -> pd.DataFrame:
        """Return the first rows of the first and the last files, from which to infer the roles of the columns."""
        fragments = [fragment for fragment in self.dataset.get_fragments() if fragment.metadata.num_rows]
        del fragments[HEAD_FILES // 2 : -HEAD_FILES // 2]
        row_count = HEAD_ROWS * HEAD_FILES // len(fragments)
        return _convert_batches(
            [next(self._read_batches(self.schema.names, [fragment], row_count)) for fragment in fragments]
        )

    def count_rows_by_series(self, ids: list[str]) -> pd.Series:
        """Return the row counts, indexed by the hash of each series' ids, in the order of the ids."""
        parts: list[pd.DataFrame] = []

        def merge_parts() -> pd.DataFrame:
            return pd.concat(parts).groupby(level=0, sort=False).agg({0: "sum"} | dict.fromkeys(ids, "first"))

        for batch in self._read_batches(ids):
            keys = _convert_batches([batch])
            _, first, counts = np.unique(hashes := hash_ids(keys), return_index=True, return_counts=True)
            parts.append(keys.iloc[first].set_axis(hashes[first]))
            parts[-1][0] = counts  # an integer label cannot be the name of an id column
            if sum(map(len, parts[1:])) > max(len(parts[0]), BATCH_ROWS):
                parts = [merge_parts()]
                require(len(parts[0]) <= MAX_SERIES, f"{self.path} has more than {MAX_SERIES:,} series")
        return merge_parts().sort_values(ids)[0]

    @contextmanager
    def shuffle(self, ids: list[str], partitions: pd.Series) -> Iterator["SpilledPartitions"]:
        """Copy the rows to a temporary file, grouped by `partitions`, which maps the hash of ids to a number."""
        batch_indices: list[list[int]] = [[] for _ in range(partitions.max() + 1)]
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_file(file, self.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                for batch in self._read_batches(self.schema.names):
                    hashes = hash_ids(_convert_batches([batch.select(ids)]))
                    numbers = partitions.iloc[partitions.index.get_indexer(hashes)].reset_index(drop=True)
                    for number, rows in numbers.groupby(numbers).indices.items():
                        batch_indices[number].append(writer.stats.num_record_batches)
                        writer.write_batch(batch.take(rows))
            yield SpilledPartitions(pa.ipc.open_file(file), batch_indices)

    def _read_batches(
        self, columns: list[str], fragments: list[ds.Fragment] | None = None, row_count: int = BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        """Arrow's own scan reads ahead without a bound on memory, so each row group is scanned on its own."""
        for fragment in fragments or self.dataset.get_fragments():
            with _name_read_errors(fragment.path):
                for group in fragment.split_by_row_group():
                    options = {"batch_size": row_count, "batch_readahead": 0, "use_threads": False}
                    yield from filter(len, group.to_batches(self.schema, columns, **options))


@dataclass(frozen=True)
class SpilledPartitions:
    """Yields each partition as a frame, any number of times."""

    reader: pa.ipc.RecordBatchFileReader
    batch_indices: list[list[int]]

    def __len__(self) -> int:
        return len(self.batch_indices)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (_convert_batches(list(map(self.reader.get_batch, indices))) for indices in self.batch_indices)


def _decode_schema(schema: pa.Schema) -> pa.Schema:
    """Drop pandas' unnamed index, and decode categories, whose dictionaries differ between files."""
    fields = [
        field for field in schema if not field.name.startswith("__index_level_") and field.name != "__null_dask_index__"
    ]
    types = [field.type.value_type if pa.types.is_dictionary(field.type) else field.type for field in fields]
    return pa.schema(zip((field.name for field in fields), types, strict=True))


def _convert_batches(batches: list[pa.RecordBatch]) -> pd.DataFrame:
    return pa.Table.from_batches(batches).to_pandas(date_as_object=False, use_threads=False)


@contextmanager
def _name_read_errors(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error
