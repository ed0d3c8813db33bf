"""Result tables, written as CSV, TSV, Parquet or Excel."""

import io
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, write_atomically

FORMULA = r"^(?![-+]?[0-9.]+$)(?=\s*[-+=@]|[\t\r\n])"
DELIMITERS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zip"}
MAX_WORKSHEET_ROWS = 2**20 - 1


def validate_table_format(path: PathLike | None, row_count: int = 0) -> None:
    """Raise `InputError` unless the suffix of `path` names a format that can hold `row_count` rows."""
    if path is None:
        return
    suffix = Path(path).suffix.lower()
    require(
        suffix in (".parquet", ".xlsx") or get_delimiter(path),
        f"cannot write {path}: use .csv, .tsv, .parquet or .xlsx",
    )
    require(
        suffix != ".xlsx" or row_count <= MAX_WORKSHEET_ROWS,
        f"cannot write {row_count:,} rows to {path}: a worksheet holds {MAX_WORKSHEET_ROWS:,}. Use .csv or .parquet",
    )


def write_table(frame: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write `frame` atomically to `path`, or as UTF-8 CSV to standard output."""
    if path is None:
        sys.stdout.flush()
        format_as_text(frame).to_csv(sys.stdout.buffer, index=False, lineterminator="\n", errors="surrogateescape")
        sys.stdout.buffer.flush()
        return
    validate_table_format(path, len(frame))
    with write_atomically(path) as temporary_path:
        if delimiter := get_delimiter(path):
            format_as_text(frame).to_csv(temporary_path, sep=delimiter, index=False, errors="surrogateescape")
        elif Path(path).suffix.lower() == ".xlsx":
            temporary_path.write_bytes(_build_workbook(frame))
        else:
            frame.to_parquet(temporary_path, index=False)


def format_iso_times(times: pd.Index) -> pd.Index:
    """Format `times` as ISO 8601, without the time of day if that is always midnight. Integers are unchanged."""
    if not isinstance(times, pd.DatetimeIndex):
        return times
    codes, distinct = times.factorize()
    dates_only = distinct.tz is None and distinct.is_normalized
    return pd.Index([(time.date() if dates_only else time).isoformat() for time in distinct], dtype="str")[codes]


def get_delimiter(path: PathLike) -> str | None:
    name = Path(Path(path).name.lower())
    return DELIMITERS.get(Path(name.stem).suffix if name.suffix in COMPRESSION_SUFFIXES else name.suffix)


def format_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Format timestamps, and prefix an apostrophe to text that a spreadsheet would run as a formula."""
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            columns[name] = format_iso_times(pd.Index(column))
        elif column.dtype.kind in "OU":
            codes, distinct = column.factorize(use_na_sentinel=False)
            columns[name] = _escape_formulas(distinct)[codes]
        else:
            columns[name] = column.array
    return pd.DataFrame(columns).set_axis(_escape_formulas(frame.columns), axis=1)


def _escape_formulas(values: pd.Index) -> pd.Index:
    return values.astype("str").fillna("").astype(object).str.replace(FORMULA, "'", regex=True)


def _build_workbook(frame: pd.DataFrame) -> bytes:
    """Excel has no time zones and no dates before March 1900: it gets local times, and ISO text for earlier dates."""
    from xlsxwriter import Workbook

    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column_index, (name, column) in enumerate(frame.items()):
            values: Any = pd.Index(column)
            cell_format = None
            if values.dtype.kind == "M" and (values.year > 1900).all():
                values, write = values.tz_localize(None), sheet.write_datetime
                cell_format = book.add_format({"num_format": "yyyy-mm-dd" + " hh:mm:ss" * (not values.is_normalized)})
            elif values.dtype.kind == "f" or (values.dtype.kind in "iu" and (abs(values) < 10**15).all()):
                write = sheet.write_number
            else:  # includes integer ids of more digits than Excel keeps
                values, write = format_iso_times(values).astype("str"), sheet.write_string
            sheet.set_column(column_index, column_index, 19 if cell_format else 13)
            sheet.write_string(0, column_index, str(name), bold)
            for row_index, (value, is_present) in enumerate(zip(values, column.notna(), strict=True), 1):
                if is_present:
                    write(row_index, column_index, value, cell_format)
    return buffer.getvalue()
