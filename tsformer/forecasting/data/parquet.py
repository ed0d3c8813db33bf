"""Series that do not fit in memory: Parquet files, read a batch of rows at a time into values on disk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tsformer.forecasting.data.calendars import Calendar, Counter, Ints
from tsformer.forecasting.data.module import SeriesData
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.read import Reading, read
from tsformer.tables.options import as_list
from tsformer_core.errors import InputError, require
from tsformer_core.io.scratch import ScratchFile

BATCH_ROWS = 2**17
MAX_SERIES = 5_000_000
MAX_STEPS_PER_ROW = 20  # steps for each row


class ParquetSeries(SeriesData):
    """`SeriesData` for a Parquet file, or a directory of them, of any size and in any order.

    The table is long: `read` names its `id` columns, its `time` and one `target`, unless they are `unique_id`, `ds` and
    `y`. All series are on the calendar of the first. Each process keeps 8 bytes a step in the temporary directory.
    """

    def load(self) -> Reading:
        source, options = Path(self.path).expanduser(), self.read
        files = sorted(source.rglob("*.parquet")) if source.is_dir() else [source]
        require(files, f"there are no .parquet files in {source}")
        is_plain = not (options.past or options.future or options.aggregate or options.fill)
        require(
            is_plain and len(as_list(options.target)) <= 1,
            "ParquetSeries takes one target, without covariates, aggregate or fill",
        )
        ids = ["unique_id"] if options.id is None else as_list(options.id)
        table = _ParquetTable(files, ids, options.time or "ds", (as_list(options.target) or ["y"])[0])
        first = read(table.read_first_series(), replace(options, id=None, time=table.time, target=table.target)).panel
        panel = replace(table.build_panel(first.calendars[0]), season=first.season)
        summary = f"{len(panel):,} series, {panel.frequency}, {len(panel.values):,} steps, target {table.target}"
        return Reading(panel, summary, [], {}, [], [])


class DiskValues:
    """A file-backed array, with the operations that `Panel` uses."""

    def __init__(self, length: int) -> None:
        self.scratch, self.length = ScratchFile(), length
        for first in range(0, length, BATCH_ROWS):
            self.scratch.file.write(np.full(min(BATCH_ROWS, length - first), np.nan).tobytes())

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, steps: slice) -> Floats:
        return self.scratch.view(np.float64)[steps]

    def take(self, positions: Ints, mode: Any) -> Floats:
        return np.asarray(self.scratch.view(np.float64).take(positions, mode=mode))


@dataclass
class _ParquetTable:
    files: list[Path]
    ids: list[str]
    time: str
    target: str

    def read_batches(self) -> Iterator[pd.DataFrame]:
        """The rows that have a value."""
        columns = [*self.ids, self.time, self.target]
        for path in self.files:
            try:
                with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                    self._validate_schema(path, file.schema_arrow)
                    for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                        rows = batch.to_pandas(date_as_object=False, ignore_metadata=True).dropna(subset=self.target)
                        require(rows.notna().all(axis=None), f"{path} has a value with no time or no id")
                        yield rows.assign(target_=self.target)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"cannot read {path} as Parquet: {error}") from error

    def read_first_series(self) -> pd.DataFrame:
        """Return enough rows of the first series to infer its calendar."""
        parts: list[pd.DataFrame] = []
        for rows in filter(len, self.read_batches()):
            key = (parts[0] if parts else rows)[self.ids].iloc[0]
            parts.append(rows[(rows[self.ids] == key).all(axis=1)])
            if sum(map(len, parts)) >= BATCH_ROWS:
                break
        require(parts, f"{self.files[0]} has no values of {self.target}")
        return pd.concat(parts)[[self.time, self.target]]

    def build_panel(self, calendar: Calendar) -> Panel:
        """One pass finds where each series begins and ends, and another writes its values."""
        keys, spans, count = [*self.ids, "target_"], [], 0
        for rows in self.read_batches():
            steps = self._compute_steps(rows, calendar)
            spans.append(rows[keys].assign(first=steps, last=steps))
            spans = [pd.concat(spans).groupby(keys, as_index=False, observed=True).agg({"first": "min", "last": "max"})]
            count += len(rows)
            require(len(spans[0]) <= MAX_SERIES, f"{self.files[0]} has more than {MAX_SERIES:,} series")
        first, index = spans[0]["first"].to_numpy(), pd.MultiIndex.from_frame(spans[0][keys])
        lengths = spans[0]["last"].to_numpy() + 1 - first
        require(
            lengths.sum() <= MAX_STEPS_PER_ROW * count,
            f"{self.files[0]} is mostly gaps, read as {calendar}: set read.freq",
        )
        stops, values = lengths.cumsum(), DiskValues(int(lengths.sum()))
        shifts = first - (stops - lengths)
        for rows in filter(len, self.read_batches()):
            positions = (
                self._compute_steps(rows, calendar) - shifts[index.get_indexer(pd.MultiIndex.from_frame(rows[keys]))]
            )
            stored, numbers = values.scratch.view(np.float64, mode="r+"), rows[self.target].to_numpy(np.float64)
            self._reject_rows(rows, np.isinf(numbers), "is infinite")
            self._reject_rows(
                rows,
                ~np.isnan(stored[positions]) | pd.Index(positions).duplicated(),
                "occurs twice: name every id column in read.id",
            )
            stored[positions] = numbers
        names = spans[0][keys].astype("str").set_axis([*(["id"] if len(self.ids) == 1 else self.ids), "target"], axis=1)
        return Panel(names, values, stops - lengths, stops, (calendar,), np.zeros_like(stops), shifts, stops)  # type: ignore[arg-type]

    def _compute_steps(self, rows: pd.DataFrame, calendar: Calendar) -> Ints:
        times = rows[self.time]
        if not isinstance(calendar, Counter):
            require(times.dtype.kind == "M", f"{self.time} must be a column of dates or timestamps")
            zoned = times.dt.tz_convert("UTC" if calendar.absolute else calendar.zone) if times.dt.tz else times
            times = zoned.dt.tz_localize(None).dt.as_unit("us")
        instants = times.to_numpy().astype(np.int64)
        steps = calendar.floor(instants)
        self._reject_rows(
            rows, calendar.get_times(steps) != instants, f"is off the first series' calendar ({calendar})"
        )
        return steps

    def _validate_schema(self, path: Path, schema: pa.Schema) -> None:
        for role, names in {"id": self.ids, "time": [self.time], "target": [self.target]}.items():
            require(set(names) <= set(schema.names), f"{path} has no column {', '.join(names)}: set read.{role}")
        time, target = schema.field(self.time).type, schema.field(self.target).type
        require(pa.types.is_temporal(time) or pa.types.is_integer(time), f"{path}: {self.time} holds {time}, not times")
        numeric = pa.types.is_floating(target) or pa.types.is_integer(target) or pa.types.is_decimal(target)
        require(numeric, f"{path}: {self.target} holds {target}, not numbers")

    def _reject_rows(self, rows: pd.DataFrame, is_invalid: np.ndarray, cause: str) -> None:
        if is_invalid.any():
            raise InputError(f"the row {', '.join(map(str, rows.iloc[is_invalid.argmax(), :-1]))} {cause}")
