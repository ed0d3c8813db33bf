"""Loads files, standard input and data frames as tables."""

import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsformer.tables.frames import convert_to_pandas, is_foreign_frame
from tsformer.tables.layout import find_tables
from tsformer.tables.options import ReadOptions
from tsformer.tables.table import Table, deduplicate_names, format_names
from tsformer.tables.whitespace import convert_to_delimited
from tsformer_core.errors import InputError, require
from tsformer_core.io.delimited import read_grid
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.text import decode

type Source = PathLike | pd.DataFrame | pd.Series

MAX_BYTES = 2 * 2**30
MAX_CELLS = 300_000_000
SAMPLES = Path(__file__).parents[1] / "samples"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def load_tables(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Yield the tables of a data frame, a path, `-` for standard input, or `sample:NAME` for a bundled file."""
    if is_foreign_frame(source):
        source = convert_to_pandas(source)
    if isinstance(source, pd.DataFrame | pd.Series):
        yield _load_frame("the DataFrame", pd.DataFrame(source))
        return
    is_path = isinstance(source, str | os.PathLike)
    require(is_path, f"the data must be a path, or a pandas, polars or Arrow frame, not {type(source).__name__}")
    name = "standard input" if source == "-" else str(source)
    path = SAMPLES / f"{name[7:]}.csv" if name.startswith("sample:") else Path(source).expanduser()
    suffix = path.suffix.lower()
    try:
        if source == "-":
            yield from _load_text(name, sys.stdin.buffer, options)
            return
        with path.open("rb") as file:
            _validate_size(name, path.stat().st_size)
            if suffix in PARQUET:
                yield _load_parquet(name, file)
            elif suffix in WORKBOOKS:
                yield from _load_workbook(name, file, options)
            elif suffix == ".zip":
                yield from _load_archive(name, file, options)
            else:
                stream = pa.CompressedInputStream(file, COMPRESSIONS[suffix]) if suffix in COMPRESSIONS else file
                yield from _load_text(name, stream, options)
    except (OSError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _validate_size(name: str, byte_count: int) -> None:
    require(byte_count <= MAX_BYTES, f"{name} is over the limit of 2 GiB: split it by series")


def _load_text(name: str, stream: Any, options: ReadOptions) -> Iterator[Table]:
    data = _read_as_utf8(name, stream, options.encoding)
    cells, delimiter = read_grid(name, data)
    if delimited := convert_to_delimited(data, delimiter):
        cells, delimiter = read_grid(name, delimited)
    return find_tables(Table(name, cells, delimiter=delimiter), options.header)


def _read_as_utf8(name: str, stream: Any, encoding: str | None) -> bytes:
    data = bytearray()
    while chunk := stream.read(2**24):
        data += chunk
        _validate_size(name, len(data))
    return decode(name, data, encoding).encode()


def _load_archive(name: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    with zipfile.ZipFile(file) as archive:
        members = [entry for entry in archive.namelist() if not entry.endswith("/") and Path(entry).name[:1] != "."]
        is_one_text = len(members) == 1 and Path(members[0]).suffix.lower() not in {*WORKBOOKS, *PARQUET}
        require(
            is_one_text, f"{name} must hold one text file, and holds {format_names(members) or 'nothing'}: unpack it"
        )
        try:
            stream = archive.open(members[0])
        except RuntimeError as error:  # a password, or an unsupported compression
            raise InputError(f"cannot open {members[0]} in {name}: unpack it") from error
        return _load_text(name, stream, options)


def _load_workbook(name: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    """Yield the tables of each sheet, hidden sheets last. Raise the first sheet's error if no sheet has a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    errors: list[InputError] = []
    table = None
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = sorted(book.sheets_metadata, key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
        titles = [sheet.name for sheet in sheets]
        require(
            options.sheet in (None, *titles), f"{name} has no sheet {options.sheet!r}, only {format_names(titles, 30)}"
        )
        for title in [options.sheet] if options.sheet else titles:
            rows = book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            if not rows:
                continue
            cells = pd.DataFrame([[_format_cell(cell) for cell in row] for row in rows], range(1, len(rows) + 1))
            grid = Table(name, cells, "row", sheet=title if len(titles) > 1 and not options.sheet else None)
            try:
                for table in find_tables(grid, options.header):
                    yield table
            except InputError as error:
                errors.append(error)
    except CalamineError as error:
        raise InputError(f"cannot read {name} as a workbook: {error}") from error
    if table is None:
        raise errors[0] if errors else InputError(f"{name} is empty")


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        # With a fourth decimal, the point in 1.234 cannot be a thousands separator.
        return str(int(cell)) if cell.is_integer() else np.format_float_positional(cell, min_digits=4)
    return cell.isoformat() if isinstance(cell, datetime | time) else str(cell)


def _load_parquet(name: str, file: Any) -> Table:
    import pyarrow.parquet

    shape = pyarrow.parquet.read_metadata(file)
    require(shape.num_rows * shape.num_columns <= MAX_CELLS, f"{name} is over the limit of {MAX_CELLS:,} cells")
    return _load_frame(name, pd.read_parquet(file))


def _load_frame(name: str, frame: pd.DataFrame) -> Table:
    require(len(frame), f"{name} has no rows")
    require(frame.size <= MAX_CELLS, f"{name} is over the limit of {MAX_CELLS:,} cells")
    frame = frame.set_axis([" ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in frame.columns], axis=1)
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        is_redundant = all(level in frame.columns for level in frame.index.names)
        frame = frame.reset_index(drop=is_redundant, allow_duplicates=True)
    frame = frame.set_axis(deduplicate_names(map(str, frame.columns)), axis=1).set_axis(
        pd.RangeIndex(1, len(frame) + 1)
    )
    columns = {header: _normalize_dtype(column) for header, column in frame.items()}
    return Table(name, pd.DataFrame(columns), "row", original=frame)


def _normalize_dtype(column: pd.Series) -> pd.Series:
    """Return `column` as numbers, timestamps or stripped text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False).set_axis(column.index)
    column = column.infer_objects() if column.dtype == object else column
    return column if column.dtype.kind in "iufM" else column.astype("str").fillna("").str.strip()
