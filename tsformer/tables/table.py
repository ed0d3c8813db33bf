"""A table of named columns that keeps the source line of each row."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsformer_core.errors import InputError

type Mask = NDArray[np.bool_]

UNNAMED = re.compile(r"column \d+|Unnamed: \d+")
SECTION = "section"
SAMPLE_SIZE = 2000


@dataclass
class Table:
    """Columns of stripped text, or of numbers or timestamps if the source has types.

    Attributes:
        name: The name of the source in messages.
        frame: The columns, indexed by line or row number.
        row_word: The word for a row in messages.
        delimiter: The delimiter of a text file, which is evidence for its decimal mark.
        notes: Assumptions and ignored rows, for the user.
        original: The columns of a typed source with their own dtypes.
        sheet: The worksheet, if the workbook has several.
        header_line: The line of the header, if there is one.
        aliases: The column name for each cell of the other header rows.
        remarks: The text above the header and below the body.
        time_column: The column of timestamps, once it is chosen.
        value_columns: The columns that hold the cells of a wide table after unpivoting.
        has_series_in_rows: Whether each row of that wide table was a whole series.
    """

    name: str
    frame: pd.DataFrame
    row_word: str = "line"
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    original: pd.DataFrame | None = None
    sheet: str | None = None
    header_line: int | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    remarks: str = ""
    time_column: str | None = None
    value_columns: tuple[str, ...] = ()
    has_series_in_rows: bool = False

    def copy(self) -> "Table":
        return replace(self, frame=self.frame.copy(deep=False), notes=list(self.notes))

    def find_column(self, name: str) -> str | None:
        """Return the column that `name` refers to, in any letter case, or None."""
        if name in self.frame:
            return name
        matches = [column for column in self.frame if column.casefold() == name.strip().casefold()]
        if len(matches) == 1:
            return matches[0]
        return alias if (alias := self.aliases.get(name)) in self.frame else None

    def get_column(self, name: str, option: str) -> str:
        """Return the column that `name` refers to, or raise an error that cites `option`."""
        if (column := self.find_column(name)) is None:
            self.raise_error(f"{option} names {name!r}, but the columns are {format_names(self.frame, 30)}")
        return column

    def create_name(self, name: str) -> str:
        """Return `name`, with underscores appended until no column has it."""
        return self.create_name(name + "_") if name in self.frame else name

    def ignore_rows(self, rows: Mask, reason: str) -> None:
        """Remove `rows`, and note their lines with `reason`."""
        if rows.any():
            self.note_ignored_lines(self.frame.index[rows], reason)
            self.frame = self.frame[~rows]

    def note_ignored_lines(self, lines: Iterable[int], reason: str) -> None:
        numbers = np.unique(np.fromiter(lines, np.int64))
        if len(numbers):
            runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
            spans = format_names(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)
            self.notes.append(f"ignored {self.row_word}{'s' * (len(numbers) > 1)} {spans}: {reason}")

    def format_line(self, row: int) -> str:
        return f"{self.row_word} {self.frame.index[row]}"

    def format_cell(self, column: str, row: int) -> str:
        """Return the location and the content of a cell, for a message."""
        cell = self.frame[column].iloc[row]
        content = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell)[:60])
        return f"column {column!r}, {self.format_line(row)}: {content}"

    def raise_error(self, problem: str) -> NoReturn:
        raise InputError(f"{self.name}: {problem}")

    def raise_cell_error(self, column: str, rows: Mask | int, problem: str) -> NoReturn:
        """Raise an error for one row, or for the first row of a mask."""
        row, count = (int(rows.argmax()), int(rows.sum())) if isinstance(rows, np.ndarray) else (rows, 1)
        others = f" ({count - 1:,} more like it)" if count > 1 else ""
        raise InputError(f"{self.name}, {self.format_cell(column, row)} {problem}{others}")


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as text. Whole floats have no `.0`, and missing values are empty."""
    return column if is_text(column) else column.astype("str").str.removesuffix(".0").fillna("")


def sample_cells(column: pd.Series, size: int = SAMPLE_SIZE) -> pd.Series:
    """Return up to `size` cells from the whole length of `column`, in order."""
    return column if len(column) <= size else column.take(_sample_indices(len(column), size))


def sample_text(column: pd.Series, size: int = SAMPLE_SIZE) -> pd.Series:
    """Return the non-empty cells of a sample as text."""
    cells = convert_to_text(sample_cells(column, size))
    return cells[cells != ""]


def compute_match_fraction(cells: pd.Series, pattern: str) -> float:
    """Return the fraction of `cells` that match `pattern` in full, or 0 if there are none."""
    return float(match_cells(cells, pattern).mean()) if len(cells) else 0.0


def match_cells(cells: pd.Series, pattern: str) -> Mask:
    """Return which `cells` match `pattern`. Arrow compiles it on each call, so `re` is quicker on a sample."""
    if len(cells) > SAMPLE_SIZE:
        return cells.str.fullmatch(pattern).to_numpy()
    values, match = cells.tolist(), re.compile(pattern, re.ASCII).fullmatch
    matching = {value for value in set(values) if isinstance(value, str) and match(value)}
    return np.fromiter((value in matching for value in values), bool, len(values))


def fill_down(column: pd.Series) -> pd.Series:
    """Fill each empty cell from the cell above, as merged cells and outlines imply."""
    return column.mask(column == "").ffill().fillna("") if is_text(column) else column.ffill()


@lru_cache(maxsize=8)
def _sample_indices(row_count: int, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(row_count, size, replace=False))


def deduplicate_names(headers: Iterable[str]) -> list[str]:
    """Return names that are distinct and non-empty."""
    counts: dict[str, int] = {}
    names = []
    for number, header in enumerate(headers, 1):
        name = " ".join(header.split()) or f"column {number}"
        counts[name] = counts.get(name, 0) + 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def format_names(names: Iterable[str], max_count: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(name if name.isprintable() else repr(name) for name in names[:max_count]) + rest
