"""Finds the rows of a body that are not observations: totals, remarks, events and coarser periods."""

import numpy as np
import pandas as pd

from tsformer.tables.ids import combine_codes
from tsformer.tables.keywords import SUMMARY, is_code_name
from tsformer.tables.numbers import is_missing, is_number, is_numeric, parse_numbers
from tsformer.tables.table import Mask, Table, convert_to_text, is_text
from tsformer.tables.time_axis import NOT_A_TIME, Times, compute_regularity
from tsformer.tables.time_units import DAY, Ints
from tsformer_core.errors import InputError


def remove_undated_rows(table: Table, times: Times) -> Times:
    """Remove the rows without a valid time that are totals or have no values. Return the times of the others."""
    is_undated = times.wall == NOT_A_TIME
    if not is_undated.any() or is_undated.all():
        return times
    assert table.time_column is not None
    undated = table.frame[is_undated]
    numeric = list(table.value_columns) or [
        name
        for name in table.frame
        if name != table.time_column and not is_code_name(name) and is_numeric(table.frame[name])
    ]
    has_values = np.zeros(len(undated), bool)
    for name in numeric:
        cells = convert_to_text(undated[name])
        has_values |= is_number(cells) & ~cells.str.fullmatch(r"-99+(?:\.[09]+)?").to_numpy()
    labels = convert_to_text(undated[table.time_column])
    is_total = np.zeros(len(undated), bool)
    for name, column in undated.items():
        if is_text(column) and name not in numeric:
            is_total |= column.str.fullmatch(SUMMARY.pattern, case=False).to_numpy() & (
                name == table.time_column or is_missing(labels)
            )
    positions = np.flatnonzero(is_undated)
    for index in np.flatnonzero(
        np.isin(positions, (0, len(is_undated) - 1)) & is_missing(labels) & has_values & ~is_total
    ):
        is_total[index] = _is_sum(table, numeric, int(positions[index]), ~is_undated)

    for is_removed, reason in ((is_total, "total"), (~has_values & ~is_total, "no time and no values")):
        if not table.value_columns or reason == "total":
            table.note_ignored_lines(undated.index[is_removed], reason)
    is_kept = ~is_undated
    is_kept[positions[has_values & ~is_total]] = True
    table.frame = table.frame[is_kept]
    return times.take(is_kept)


def _is_sum(table: Table, numeric: list[str], row: int, others: Mask) -> bool:
    """Return whether `row` holds the sum of some column, or at least far more than any one of its rows."""
    try:
        columns = [numbers.values for numbers in parse_numbers(table, numeric).values()]
    except InputError:
        return False
    return any(
        np.isclose(values[row], np.nansum(values[others]), rtol=1e-3) or values[row] > 2 * np.nanmax(values[others]) > 0
        for values in columns
        if values[row] and not np.isnan(values[others]).all()
    )


def find_coarser_rows(month_counts: Ints, series: Ints, preferred: int | None) -> Mask:
    """Where a series stacks years, quarters and months, return the rows that are not of its finest period.

    With `preferred`, keep the periods of that many months instead, if there are any.
    """
    if preferred in month_counts:
        return (month_counts != preferred) & np.isin(series, series[month_counts == preferred])
    counts = pd.crosstab(series, month_counts)
    # A few full dates among months are the same periods in another format.
    is_eligible = counts.ge(3) & ((counts.columns > 0) | counts.eq(counts.max(axis=1), axis=0))
    finest = is_eligible.idxmax(axis=1).where(is_eligible.any(axis=1), counts.idxmax(axis=1)).loc[series].to_numpy()
    return month_counts > finest


def find_event_rows(times: Times, series: Ints, is_empty: Mask) -> Mask:
    """Return the rows without values that repeat the time of another row, or lie between the steps of the others."""
    ranks, distinct = times.factorized
    keys = combine_codes([series, ranks])
    is_event = np.zeros(len(keys), bool)
    empty_keys = pd.Series(keys[is_empty])
    is_event[is_empty] = empty_keys.duplicated() | empty_keys.isin(keys[~is_empty])
    observed = distinct[np.bincount(ranks[~is_empty], minlength=len(distinct)) > 0]
    if (
        len(observed) > 2
        and not times.is_counter
        and compute_regularity(observed) > max(compute_regularity(distinct), 0.6)
    ):
        step = int(np.quantile(np.diff(observed), 0.5, method="lower"))
        previous = observed[np.maximum(observed.searchsorted(distinct, "right") - 1, 0)]
        if step < DAY:
            is_event |= is_empty & ((distinct - previous) % step != 0)[ranks]
        else:
            is_event |= is_empty & ~np.isin(distinct % DAY, observed % DAY)[ranks]
    return is_event
