"""The typed rows of a table, and the errors that exclude single series."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tsformer.tables.numbers import Numbers
from tsformer.tables.table import Mask, Table
from tsformer.tables.time_axis import Times
from tsformer.tables.time_units import Ints

MAX_INVALID_FRACTION = 0.1


@dataclass
class Observations:
    """A row for each series and time.

    Attributes:
        table: The source of the rows, for notes and messages.
        times: The time of each row.
        series: The index in `keys` of each row's series.
        keys: The ids of each series.
        ids: The names of the id columns in `table`.
        targets: The names of the target columns.
        past: The names of the past covariates.
        future: The names of the future covariates.
        columns: The parsed targets and covariates.
        errors: The message for each pair of series index and target that cannot be forecast.
    """

    table: Table
    times: Times
    series: Ints
    keys: pd.DataFrame
    ids: list[str]
    targets: list[str]
    past: list[str]
    future: list[str]
    columns: dict[str, Numbers | pd.Categorical] = field(default_factory=dict)
    errors: dict[tuple[int, str], str] = field(default_factory=dict)

    @property
    def time_column(self) -> str:
        """The column that messages about times cite."""
        return self.table.time_column or self.targets[0]

    def get_values(self, name: str) -> Any:
        column = self.columns[name]
        return column.values if isinstance(column, Numbers) else column

    def remove_rows(self, rows: Mask, reason: str | None = None) -> None:
        """Remove `rows`, with a note if there is a `reason`."""
        if not rows.any():
            return
        if rows.all():
            self.table.raise_error(f"every row has {reason or next(iter(self.errors.values()))}")
        if reason and self.table.value_columns:
            labels = self.table.frame[self.time_column][rows].unique()
            self.table.notes.append(f"ignored {', '.join(labels[:5])}{' and more' * (len(labels) > 5)}: {reason}")
        elif reason:
            self.table.note_ignored_lines(self.table.frame.index[rows], reason)
        self.table.frame, self.times, self.series = self.table.frame[~rows], self.times.take(~rows), self.series[~rows]
        self.columns = {
            name: column.take(~rows) if isinstance(column, Numbers) else column[~rows]
            for name, column in self.columns.items()
        }

    def remove_rejected_series(self) -> bool:
        """Remove the rows of each series that has an error for every target. Return whether there were any."""
        if not self.errors:
            return False
        error_counts = np.bincount([series for series, _ in self.errors], minlength=len(self.keys))
        is_rejected = (error_counts == len(self.targets))[self.series]
        self.remove_rows(is_rejected)
        return bool(is_rejected.any())

    def reject_rows(self, rows: Mask, column: str, problem: str, previous: Ints | None = None) -> None:
        """Exclude the series that have `rows`: only for that target, if `column` is one.

        Raise `InputError` if no series remains, or if the fault is so common that it belongs to the whole table.
        `{previous}` in `problem` is replaced with the line of the row that `previous` gives.
        """
        if not rows.any():
            return

        def describe(row: int) -> str:
            return problem if previous is None else problem.replace("{previous}", self.table.format_line(previous[row]))

        indices = np.flatnonzero(rows)
        series, first = np.unique(self.series[indices], return_index=True)
        targets = [column] if column in self.targets and column != self.table.time_column else self.targets
        pair_count = len(self.keys) * len(self.targets)
        is_common = len(indices) > MAX_INVALID_FRACTION * len(rows) and len(series) * len(targets) > pair_count / 2
        pairs = {
            (index, target): row
            for index, row in zip(series.tolist(), indices[first].tolist(), strict=True)
            for target in targets
        }
        if is_common or len(pairs.keys() | self.errors.keys()) == pair_count:
            self.table.raise_cell_error(column, rows, describe(int(indices[0])))
        for pair, row in pairs.items():
            self.errors.setdefault(pair, f"an error in {self.table.format_cell(column, row)} {describe(row)}")
