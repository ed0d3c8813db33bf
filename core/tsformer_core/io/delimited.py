"""The reader of delimited text, for tables of series, labelled texts and lists of images."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Callable
from itertools import islice, takewhile, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tsformer_core.errors import InputError, require

type RowPredicate = Callable[[list[str]], bool]

DELIMITERS = "\t;|,"  # on a tie the earlier wins, since a comma may also be a decimal mark
NO_DELIMITER = "\x1f"
SAMPLE_ROW_COUNT = 400
SAMPLE_SIZE = 2**22

csv.field_size_limit(max(csv.field_size_limit(), 4 * SAMPLE_SIZE))  # with a wrong delimiter, a wide row is one cell


def read_grid(name: str, data: bytes, is_expected_row: RowPredicate | None = None) -> tuple[pd.DataFrame, str]:
    """Split UTF-8 `data` into text cells, indexed by line number, and return them with the delimiter.

    The delimiter is the one that yields the most rows that satisfy `is_expected_row`, and then the most rows of equal
    length. It is `NO_DELIMITER` for a single column. Short rows are padded with empty cells.
    """
    require(data and not data.isspace(), f"{name} is empty")
    text = data[:SAMPLE_SIZE].decode(errors="ignore")
    try:
        samples = {delimiter: _split_sample(text, delimiter) for delimiter in DELIMITERS}
        scores = {
            delimiter: (sum(map(is_expected_row, rows)) if is_expected_row else 0, _count_consistent_rows(rows))
            for delimiter, rows in samples.items()
        }
        delimiter = max(scores, key=scores.__getitem__)
        if not any(scores[delimiter]):
            delimiter = NO_DELIMITER
            data = re.sub(rb'(?m)^""(?=\r?$)', b"NA", data)  # pandas writes a missing value as "" in a single column
        lengths = [len(row) for row in samples.get(delimiter, []) if row] or [1]
        return _split_rows(name, data, delimiter, statistics.mode(lengths), max(lengths)), delimiter
    except (csv.Error, pa.ArrowException) as error:
        raise InputError(f"cannot read {name} as delimited text: {error}") from error


def read_rows(name: str, text: str, is_expected_row: RowPredicate) -> list[tuple[int, list[str]]]:
    """Return the line number and the stripped cells of each non-empty row of `text`."""
    grid, _ = read_grid(name, text.encode(), is_expected_row)
    rows = grid.apply(lambda column: column.str.strip()).to_numpy().tolist()
    return [(line, row) for line, row in zip(grid.index, rows, strict=True) if any(row)]


def _split_sample(text: str, delimiter: str) -> list[list[str]]:
    """Return the first rows. Leading comments do not count toward `SAMPLE_ROW_COUNT`."""
    comment_count = sum(1 for _ in takewhile(lambda line: line.startswith("#"), io.StringIO(text)))
    rows = islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), comment_count + SAMPLE_ROW_COUNT)
    return [[cell.strip() for cell in row] for row in rows]


def _count_consistent_rows(rows: list[list[str]]) -> int:
    """Count the rows that have the modal length, or return 0 if the delimiter does not split the body."""
    rows = [row for row in rows if any(row)]
    lengths = [len(row) for row in [row for row in rows if not row[0].startswith("#")] or rows]
    length = Counter(lengths[len(lengths) // 2 :]).most_common(1)[0][0] if lengths else 0
    if length == 1:  # a short table may have a longer footer
        cell_counts = {size: size * count for size, count in Counter(lengths).items() if count > 1 and size > 1}
        length = max(cell_counts, key=cell_counts.__getitem__) if sum(cell_counts.values()) > len(lengths) else 1
    split_rows = [row for row in rows if len(row) > 1]
    # A single column of "1,5" splits evenly too, but its header does not.
    is_decimal_comma = len(split_rows) < len(rows) and all(
        len(row) == 2 and "".join(row).lstrip("-").replace(".", "").isdigit() and row[1].isdigit() for row in split_rows
    )
    return 0 if length < 2 or is_decimal_comma else lengths.count(length)


def _split_rows(name: str, data: bytes, delimiter: str, modal_length: int, max_length: int) -> pd.DataFrame:
    """Arrow parses the rows of `modal_length` cells. A few rows beyond `max_length` end in one joined cell."""
    names = [str(index) for index in range(modal_length)]
    ragged_rows: list[Any] = []

    def collect_row(row: Any) -> str:
        ragged_rows.append(row)
        return "skip"

    data = data if data.endswith(b"\n") else data + b"\n"
    grid = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # With threads, Arrow does not report row numbers.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=collect_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas()
    grid.index = pd.RangeIndex(1, len(grid) + len(ragged_rows) + 1).delete([row.number - 1 for row in ragged_rows])
    if ragged_rows:
        cells = {}
        longest = max(row.actual_columns for row in ragged_rows)
        if longest * len(grid) <= 4 * sum(row.actual_columns for row in ragged_rows):
            max_length = max(max_length, longest)
        for row in ragged_rows:
            require(row.text.count('"') % 2 == 0, f"{name}, line {row.number} opens a quote that is never closed")
            parts = next(csv.reader([row.text], delimiter=delimiter))
            excess = delimiter.join(parts[max_length:]).strip(delimiter)
            cells[row.number] = parts[:max_length] + [excess] * bool(excess)
        columns = zip_longest(*cells.values(), fillvalue="")
        ragged = pd.DataFrame({str(index): column for index, column in enumerate(columns)}, list(cells), dtype="str")
        grid = pd.concat([grid, ragged]).sort_index().fillna("")
    if b'"' in data and data.count(b"\n") > len(grid):  # quoted cells span lines
        line_breaks = sum(column.str.count("\n").to_numpy() for _, column in grid.items())
        grid.index += np.cumsum(line_breaks) - line_breaks
    return grid
