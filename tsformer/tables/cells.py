"""Classifies the cells of the rows that determine the layout of a grid."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import ANNOTATED_YEAR, is_date
from tsformer.tables.numbers import MISSING, is_missing, is_number
from tsformer.tables.numeric_times import COMPACT_DATE
from tsformer.tables.table import Mask
from tsformer.tables.time_units import Ints

HEAD_ROW_COUNT = 400
TAIL_ROW_COUNT = 100
MAX_COLUMN_COUNT = 200
MAX_BLANK_LINE_COUNT = 1000


class Kind(IntEnum):
    EMPTY = 0
    MISSING = 1
    TEXT = 2
    MALFORMED = 3  # text that starts with a digit, which may be a mistyped value
    NUMBER = 4
    YEAR = 5  # a number that may be a time: a year, or a date such as 20210301
    DATE = 6


@dataclass(frozen=True)
class RowSample:
    """The first rows, the last rows and the unusual rows of a grid. The omitted rows are data.

    Attributes:
        positions: The position of each row in the grid.
        text: The cells. In a very wide grid, the last column stands for all further ones.
        kinds: The `Kind` of each cell.
        follows_blank: Whether a blank line precedes each row.
    """

    positions: Ints
    text: np.ndarray
    kinds: np.ndarray
    follows_blank: Mask

    @classmethod
    def from_grid(cls, grid: pd.DataFrame) -> "RowSample":
        follows_blank = np.diff(grid.index, prepend=grid.index[0] - 1) > 1
        positions = _select_rows(grid, follows_blank)
        text = grid.iloc[positions].to_numpy(object)
        if text.shape[1] > MAX_COLUMN_COUNT:
            rest = text[:, MAX_COLUMN_COUNT - 1 :][:, ::-1]
            last_filled = rest[np.arange(len(rest)), (rest != "").argmax(axis=1)]
            text = np.column_stack([text[:, : MAX_COLUMN_COUNT - 1], last_filled])
        return cls(positions, text, classify_cells(text), follows_blank[positions])

    def compute_profile(self, rows: Ints) -> Ints:
        """Return the commonest kind in each column of `rows`, ignoring empty and missing cells where possible."""
        counts = np.array([(self.kinds[rows] == kind).sum(axis=0) for kind in Kind], np.float64)
        counts[Kind.EMPTY], counts[Kind.MISSING] = 0.1, np.minimum(counts[Kind.MISSING], 0.2)
        counts[Kind.TEXT] += counts[Kind.MALFORMED]
        counts[Kind.MALFORMED] = 0
        # Years count as dates beside dates, and as numbers beside numbers.
        years, has_dates = counts[Kind.YEAR].copy(), counts[Kind.DATE] > counts[Kind.NUMBER]
        counts[Kind.DATE] += np.where(has_dates, years + 0.01, 0)
        counts[Kind.NUMBER] += np.where(~has_dates & (counts[Kind.NUMBER] > years / 4), years + 0.01, 0)
        return counts.argmax(axis=0)


def classify_cells(text: np.ndarray) -> np.ndarray:
    """Return the `Kind` of each cell of an array of text."""
    codes, distinct = pd.factorize(text.ravel())
    cells = pd.Series(distinct, dtype="str")
    kinds = np.where(cells.str.match(r"[-+]?\d"), Kind.MALFORMED, Kind.TEXT)
    # 1.3.2021 is a date, and has no thousands separators.
    kinds[is_number(cells) & ~cells.str.contains(r"\d\.\d\d?\.\d|^\d{4} \d\d?$")] = Kind.NUMBER
    others = np.flatnonzero((kinds != Kind.NUMBER) & cells.str.contains(r"[0-9０-９]"))  # noqa: RUF001
    kinds[[index for index in others if is_date(distinct[index])]] = Kind.DATE
    kinds[cells.str.fullmatch(f"{ANNOTATED_YEAR}|{COMPACT_DATE}", case=False)] = Kind.YEAR
    kinds[is_missing(cells)] = Kind.MISSING
    kinds[cells == ""] = Kind.EMPTY
    return kinds[codes].reshape(text.shape)


def _select_rows(grid: pd.DataFrame, follows_blank: Mask) -> Ints:
    """Find the unusual rows of a long grid from one numeric column, by string comparison, which needs no parsing."""
    row_count = len(grid)
    if row_count <= 2 * HEAD_ROW_COUNT:
        return np.arange(row_count)
    middle = classify_cells(
        grid.iloc[np.linspace(0, row_count - 1, 100).astype(int), :MAX_COLUMN_COUNT].to_numpy(object)
    )
    probe = grid.iloc[:, int((2 * (middle == Kind.NUMBER) + (middle >= Kind.YEAR)).sum(axis=0).argmax())]
    words = np.flatnonzero(probe >= ":")
    codes, distinct = probe.iloc[words].factorize()
    distinct = pd.Series(distinct)
    words = words[~(distinct.str.fullmatch(MISSING).to_numpy() | is_number(distinct))[codes]]
    titles = np.flatnonzero(probe == "")
    for index in range(1, grid.shape[1]):
        titles = titles[(grid.iloc[titles, index] == "").to_numpy()] if len(titles) else titles
    first_cells = grid.iloc[titles, 0]
    titles = titles[((first_cells >= ":") | (first_cells < "0") | (first_cells.str.len() == 4)).to_numpy()]
    breaks = np.flatnonzero(follows_blank)
    unusual = [words if len(words) < row_count // 4 else words[:0], titles, breaks[:MAX_BLANK_LINE_COUNT]]
    neighbors = np.add.outer(np.concatenate(unusual), np.arange(-3, 4)).ravel().clip(0, row_count - 1)
    ends = np.arange(HEAD_ROW_COUNT), np.arange(row_count - TAIL_ROW_COUNT, row_count)
    return np.unique(np.concatenate([*ends, neighbors]))
