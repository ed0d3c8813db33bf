"""Finds the rows of a block that are its body, from the kinds of cells that its data rows have."""

from functools import cached_property

import numpy as np

from tsformer.tables.cells import Kind, RowSample
from tsformer.tables.keywords import SUMMARY, TOTAL, is_time_name
from tsformer.tables.table import Mask
from tsformer.tables.time_units import Ints

MAX_TIME_LENGTH = 25


class Body:
    """Classifies the rows of a `RowSample` against the `value_rows` of one block, which have a number or a date.

    Attributes:
        profile: The usual `Kind` of each column.
        time_index: The first column of dates, or a column of years that precedes all numbers. None if there is none.
        is_data: Whether each row fits the profile.
        first: The first such row of the block.
    """

    def __init__(self, rows: RowSample, value_rows: Ints) -> None:
        self.rows, self.value_rows = rows, value_rows
        late, max_count = (rows.compute_profile(value_rows[len(value_rows) // divisor :]) for divisor in (4, 20))
        self.profile = np.where(late > Kind.MISSING, late, max_count)
        self.is_value, self.is_label = self.profile >= Kind.NUMBER, self.profile == Kind.TEXT
        dates, values = np.flatnonzero(self.profile == Kind.DATE), np.flatnonzero(self.is_value)
        has_years = len(values) > 1 and self.profile[values[0]] == Kind.YEAR
        self.time_index = int(dates[0]) if len(dates) else int(values[0]) if has_years else None
        self.is_data = self._find_data_rows()
        self.first = int(value_rows[self.is_data[value_rows].argmax()])

    @cached_property
    def labels(self) -> set[str]:
        """The text in the data rows."""
        return set(self.rows.text[self.value_rows[self.is_data[self.value_rows]]][:, self.is_label].ravel()) - {""}

    def _find_data_rows(self) -> Mask:
        """A row with a time is data, whatever else it holds. So is a row whose only fault may be a typing error."""
        kinds = self.rows.kinds[:, self.is_value]
        if not kinds.size:
            return np.ones(len(kinds), bool)
        expects_date = self.profile[self.is_value] == Kind.DATE
        fit_counts = ((kinds >= Kind.NUMBER) & ((kinds == Kind.DATE) == expects_date)).sum(axis=1)
        word_counts = (kinds == Kind.TEXT).sum(axis=1)
        if self.time_index is None:
            is_mistyped = (kinds == Kind.MALFORMED).any(axis=1) & (word_counts == 0)
            return is_mistyped | ((fit_counts > 0) & (fit_counts >= word_counts))
        times, time_kinds = self.rows.text[:, self.time_index], self.rows.kinds[:, self.time_index]
        has_time = (time_kinds == self.profile[self.time_index]) | ((time_kinds >= Kind.YEAR) & (word_counts == 0))
        has_digit = np.array([len(cell) < MAX_TIME_LENGTH and any(map(str.isdigit, cell)) for cell in times])
        is_word = time_kinds == Kind.TEXT
        return has_time | ((~is_word | has_digit) & (fit_counts > 0) & (word_counts <= is_word))

    def is_numeric_header(self, row: int) -> bool:
        """Return whether `row` names its columns with numbers: above the times it has a word or nothing."""
        text, kinds = self.rows.text[row], self.rows.kinds[row]
        if self.time_index is not None:
            return not text[self.time_index]
        return any(map(is_time_name, text)) or bool((kinds[self.is_value] == Kind.TEXT).any())

    def is_title(self, row: int) -> bool:
        """Return whether `row` has a single cell, which is neither a time nor the label of a series."""
        columns = np.flatnonzero(self.rows.kinds[row] > Kind.EMPTY)
        if len(columns) != 1 or (self.profile > Kind.EMPTY).sum() < 2 or self.is_value[: columns[0]].any():
            return False
        text, kind = self.rows.text[row, columns[0]], self.rows.kinds[row, columns[0]]
        return text not in self.labels and (kind == Kind.TEXT or (kind > Kind.TEXT and not self.is_value[columns[0]]))

    def is_comment(self, row: int) -> bool:
        cell = self.rows.text[row, 0]
        return cell.startswith("#") and self.rows.kinds[row, 0] == Kind.TEXT and cell not in self.labels

    def find_start(self, first: int, header: int | None, top: int) -> int:
        """Extend the body upward from `first`, over series without values and the section titles among labels."""
        may_have_sections = header is not None and self.time_index is None and self.is_label.any()
        while first > (top if header is None else header + 1):
            has_no_values = (self.rows.kinds[first - 1, self.is_value] <= Kind.MISSING).all()
            if not (self._belongs_to_series(first - 1) or (may_have_sections and has_no_values)):
                break
            first -= 1
        return first

    def find_stop(self, first: int, stop: int) -> int:
        """Return the row after the body, which ends above any totals, legend or remarks before `stop`."""
        # Where each section has a total, the last one is a series like the others.
        keeps_totals = self.time_index is None and any(
            self._is_total(row) and not self._is_total(row + 1) and self.is_data[row + 1]
            for row in range(max(first, stop - 200), stop - 1)
        )
        while stop - 1 > first and self._is_footer(stop - 1, keeps_totals):
            stop -= 1
        return stop

    def _is_footer(self, row: int, keeps_totals: bool) -> bool:
        if self.time_index is not None:
            is_dated = self.rows.kinds[row, self.time_index] >= Kind.YEAR
            return not self.is_data[row] or (self._is_total(row) and not is_dated)
        if self._is_total(row):
            return not (keeps_totals and self.is_data[row])
        cell = self.rows.text[row, 0]
        is_stray_word = len(self.profile) == 1 and " " not in cell and cell[-1] != ":" and not self.is_comment(row)
        return not (self.is_data[row] or self._belongs_to_series(row) or is_stray_word)

    def _is_total(self, row: int) -> bool:
        text = self.rows.text[row]
        return any(map(TOTAL.fullmatch, text[self.is_label])) or any(map(SUMMARY.fullmatch, text[self.is_value]))

    def _belongs_to_series(self, row: int) -> bool:
        """Return whether a row without values is a step of a series: it has a known label, or only missing marks."""
        is_all_missing = (self.rows.kinds[row, self.profile > Kind.EMPTY] == Kind.MISSING).all()
        return bool(self.labels & set(self.rows.text[row, self.is_label])) or is_all_missing
