"""Builds a panel from aligned rows. Rows on one step are aggregated, and steps without a row are missing or zero."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tsformer.forecasting.data.alignment import Alignment
from tsformer.forecasting.data.panel import Floats, Panel, concatenate_ranges
from tsformer.tables.observations import Observations
from tsformer.tables.options import ReadOptions, as_list
from tsformer.tables.table import Table, format_names
from tsformer.tables.time_units import Ints

NO_VALUES = "no values"
MAX_VALUE_COUNT = 300_000_000
MAX_STEPS_PER_ROW = 1000  # in a table of over a million steps


def assemble_panel(
    data: Observations, alignment: Alignment, options: ReadOptions
) -> tuple[Panel, dict[str, str], pd.DataFrame]:
    """Return the panel, and by name the cause and the keys of each series that it omits."""
    table, keys, targets = data.table, data.keys, data.targets
    aggregate = "sum" if options.aggregate == "count" else options.aggregate
    steps, sizes = alignment.steps, np.diff(alignment.bounds)
    first = steps[np.minimum(alignment.bounds[:-1], len(steps) - 1)]
    last = np.where(sizes > 0, steps[alignment.bounds[1:] - 1], first - 1)
    fills_zeros = aggregate == "sum" or options.fill == "zero"
    if fills_zeros:  # an item that has stopped selling continues at zero to the end of the file
        last = np.where(sizes > 0, pd.Series(last).groupby(alignment.calendar_of).transform("max"), last)
    lengths = last - first + 1
    _validate_size(table, alignment, lengths, len(data.columns))
    offsets, total = lengths.cumsum() - lengths, int(lengths.sum())
    positions = steps + np.repeat(offsets - first, sizes)

    def scatter_column(column: Any, method: str | None) -> pd.Series:
        cells = pd.Series(column[alignment.rows], positions)
        if aggregate:
            groups = cells.groupby(level=0, sort=False)
            cells = groups.sum(min_count=1) if method == "sum" else groups.agg(method)
        return cells

    values = np.full((len(targets), total), np.nan)
    for row, name in zip(values, targets, strict=True):
        cells = scatter_column(data.get_values(name), aggregate)
        row[cells.index] = cells
        if fills_zeros:
            _fill_zeros(row, cells, offsets, lengths, options.fill == "zero", bool(options.future))
    covariates = {
        name: scatter_column(data.get_values(name), "last" if isinstance(column, pd.Categorical) else "mean").reindex(
            pd.RangeIndex(total)
        )
        for name, column in data.columns.items()
        if name not in targets
    }

    origins = (offsets[:, None] + total * np.arange(len(targets))).ravel()
    group = np.repeat(np.arange(len(keys)), len(targets))
    flat, ends = values.ravel(), origins + lengths[group]
    starts, stops = find_known_span(flat, origins, ends)
    panel = Panel(
        keys.iloc[group].assign(target=targets * len(keys)).reset_index(drop=True),
        flat,
        starts,
        stops,
        alignment.calendars,
        alignment.calendar_of[group],
        first[group] - origins,
        ends,
        pd.DataFrame(covariates),
        tuple(as_list(options.season)),
        tuple(data.past),
    )
    causes = dict.fromkeys(np.flatnonzero(stops <= starts).tolist(), NO_VALUES)
    causes |= {series * len(targets) + targets.index(target): cause for (series, target), cause in data.errors.items()}
    if len(causes) == len(panel):
        table.raise_error(next(iter(data.errors.values()), f"{format_names(targets)} has no values to forecast from"))
    names = panel.get_names() if causes else []
    skipped = {names[index]: causes[index] for index in sorted(causes)}
    skipped_keys = panel.keys.iloc[sorted(causes)].set_axis([names[index] for index in sorted(causes)])
    panel = panel.take(np.delete(np.arange(len(panel)), list(causes)))
    if not table.value_columns:  # the blanks that end a row of a wide table are padding
        panel = _include_trailing_blanks(panel, bool(options.future))
    known_counts = np.add.reduceat(
        np.append(~np.isnan(flat), False), np.column_stack([panel.starts, panel.stops]).ravel()
    )[::2]
    if missing_count := int(panel.lengths.sum() - known_counts.sum()):
        advice = "" if options.fill else "; --fill zero reads them as zero"
        table.notes.append(
            f"{missing_count:,} of {panel.lengths.sum():,} steps have no value, and count as unknown{advice}"
        )
    return panel, skipped, skipped_keys


def _include_trailing_blanks(panel: Panel, has_future_rows: bool) -> Panel:
    """Extend each series over its blank rows to the latest value of any series, if its rows reach that far.

    With `has_future_rows`, its rows must end no earlier than those of the latest series, or they are its horizon.
    """
    last_values, last_rows = panel.get_times(panel.stops - 1), panel.get_times(panel.ends - 1)
    stops = np.empty_like(panel.stops)
    for calendar, series in panel.group_by_calendar():
        stops[series] = calendar.floor(last_values.max(keepdims=True)) + 1 - panel.shifts[series]
    is_extended = (panel.stops < stops) & (stops <= panel.ends)
    if has_future_rows:
        is_extended &= last_rows >= last_rows[last_values == last_values.max()].min()
    return replace(panel, stops=np.where(is_extended, stops, panel.stops))


def find_known_span(values: Floats, origins: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Return the position of the first value in each range, and the position after the last."""
    known = np.concatenate([[-1], np.flatnonzero(~np.isnan(values)), [len(values)]])
    return known[known.searchsorted(origins)], known[known.searchsorted(ends) - 1] + 1


def _fill_zeros(
    row: Floats, cells: pd.Series, offsets: Ints, lengths: Ints, fill_blanks: bool, has_future_rows: bool
) -> None:
    """Set the steps without a row to zero, and with `fill_blanks` empty cells too. Future rows stay unknown."""
    starts, stops = find_known_span(row, offsets, offsets + lengths)
    stops = np.where(stops > starts, stops if has_future_rows else offsets + lengths, starts)
    inside = concatenate_ranges(starts, stops - starts)
    row[inside] = np.nan_to_num(row[inside])
    if not fill_blanks:
        row[cells.index[cells.isna()]] = np.nan


def _validate_size(table: Table, alignment: Alignment, lengths: Ints, column_count: int) -> None:
    steps = lengths.astype(np.float64).sum()
    if steps * column_count > MAX_VALUE_COUNT or steps > max(MAX_STEPS_PER_ROW * len(alignment.rows), 10**6):
        series = int(lengths.argmax())
        span = slice(alignment.bounds[series], alignment.bounds[series + 1])
        lines = [table.format_line(row) for row in alignment.rows[span][[0, -1]]]
        table.raise_error(
            f"from {lines[0]} to {lines[1]}, {alignment.calendars[alignment.calendar_of[series]]}, "
            f"{len(alignment.rows):,} rows would become {steps * column_count:,.0f} values. "
            f"The limits are {MAX_VALUE_COUNT:,} values and {MAX_STEPS_PER_ROW:,} steps to a row: "
            "correct a stray time, or use --aggregate with a coarser --freq"
        )
