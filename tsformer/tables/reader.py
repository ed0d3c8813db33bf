"""Reads a source into typed observations."""

import numpy as np
import pandas as pd

from tsformer.tables import roles
from tsformer.tables.covariates import fill_blank_flags, is_categorical, parse_categories
from tsformer.tables.ids import number_series
from tsformer.tables.numbers import MAX_MAGNITUDE, Numbers, parse_numbers
from tsformer.tables.observations import Observations
from tsformer.tables.options import ReadOptions, validate_options
from tsformer.tables.rows import find_coarser_rows, find_event_rows
from tsformer.tables.selection import Candidate, select_reading
from tsformer.tables.sources import Source, load_tables
from tsformer.tables.table import SECTION, UNNAMED, Mask, Table, format_names
from tsformer.tables.time_axis import NOT_A_TIME, Times
from tsformer.tables.time_units import Ints
from tsformer.tables.time_zones import find_second_occurrences, move_to_standard_time
from tsformer.tables.values import find_other_units, find_sentinel, find_total_columns, is_code_column, is_dash_zero


def read_observations(source: Source, options: ReadOptions, month_count: int | None = None) -> Observations:
    """Read `source`. Where it stacks years, quarters and months, prefer periods of `month_count` months."""
    validate_options(options)
    reading = select_reading(load_tables(source, options), options)
    table, given = reading.table, reading.given
    if reading.times is not None and (reading.times.wall == NOT_A_TIME).all():
        assert table.time_column is not None
        table.raise_cell_error(
            table.time_column, 0, _describe_invalid_time(reading.times, options, is_whole_column=True)
        )
    series, keys = number_series(table, reading.ids, None if reading.times is None else reading.times.factorized[0])
    times = reading.times or _number_rows(table, series)
    data = Observations(table, times, series, keys, reading.ids, [], given["past"], given["future"])
    if times.month_counts is not None:
        data.remove_rows(find_coarser_rows(times.month_counts, series, month_count), "a period of another length")
    if data.times.is_partial is not None and options.last_period is None:
        data.remove_rows(data.times.is_partial, "a partial period; --last-period complete keeps it")
    _parse_columns(data, reading, options)
    data.reject_rows(data.times.wall == NOT_A_TIME, data.time_column, _describe_invalid_time(times, options))
    data.remove_rows(data.times.wall == NOT_A_TIME)
    if not options.aggregate and reading.times is not None and (is_empty := _find_empty_rows(data)).any():
        data.remove_rows(
            find_event_rows(data.times, data.series, is_empty) & (not is_empty.all()),
            "no values, and no step of its own",
        )
    _resolve_repeated_hours(data, options)
    _resolve_values(data, options)
    return data


def _describe_invalid_time(times: Times, options: ReadOptions, is_whole_column: bool = False) -> str:
    if times.problem:
        return times.problem
    if options.date_format:
        return f"does not match --date-format {options.date_format}: correct the one or the other"
    if is_whole_column:
        return (
            "is not a date in a known format: give its format with --date-format, or number the rows with --time none"
        )
    return "is not a date like the others: correct it, or remove its row"


def _number_rows(table: Table, series: Ints) -> Times:
    table.notes.append("there is no time column, so rows are numbered from 1; --time names one")
    if (blank_count := table.frame.index[-1] - table.frame.index[0] + 1 - len(series)) > 0:
        table.notes.append(f"{blank_count:,} empty rows are not counted as steps: write NA for a missing value")
    return Times(pd.Series(series).groupby(series).cumcount().to_numpy() + 1, is_counter=True)


def _parse_columns(data: Observations, reading: Candidate, options: ReadOptions) -> None:
    """Choose the targets, and parse them and the covariates."""
    table, named, covariates = data.table, reading.given["target"], data.past + data.future
    taken = {table.time_column, *data.ids, *covariates}
    free = [name for name in table.frame if name not in taken]
    times = data.times if reading.times else None
    targets = named or roles.find_targets(
        table, _select_own_columns(table, free), times, data.series, bool(options.aggregate)
    )
    categorical = [name for name in covariates if is_categorical(table.frame[name])]
    numbers = parse_numbers(table, [name for name in targets + covariates if name not in categorical], options.decimal)
    if not named:
        targets = [name for name in targets if not is_code_column(numbers[name])] or targets
        targets = [name for name in targets if not _holds_only_sentinel(numbers[name])] or targets
        totals = [] if options.aggregate else find_total_columns({name: numbers[name].values for name in targets})
        table.notes += [f"{name} sums other columns, and is not forecast; --target selects it" for name in totals]
        free, targets = ([name for name in names if name not in totals] for names in (free, targets))
        if unused := [name for name in free if name not in targets and name != SECTION and not UNNAMED.fullmatch(name)]:
            table.notes.append(f"not used: {format_names(unused)}")
    data.targets = targets
    for name in targets + covariates:
        parsed = numbers[name] if name in numbers else parse_categories(table.frame[name])
        data.columns[name] = Numbers(parsed) if isinstance(parsed, np.ndarray) else parsed


def _holds_only_sentinel(numbers: Numbers) -> bool:
    return (sentinel := find_sentinel(numbers.values)) is not None and not (numbers.values > sentinel).any()


def _select_own_columns(table: Table, free: list[str]) -> list[str]:
    """Where tables stand side by side, each with its own dates, return the `free` columns of the chosen one."""
    time, columns = table.time_column or "", list(table.frame)
    starts = [index for index, name in enumerate(columns) if name.split(" (")[0] == time.split(" (")[0]]
    if len(starts) < 2 or all(table.frame[time].equals(table.frame.iloc[:, index]) for index in starts):
        return free
    start = columns.index(time)
    table_columns = columns[start : next((index for index in starts if index > start), None)]
    return [name for name in free if name in table_columns] or free if len(table_columns) > 1 else free


def _find_empty_rows(data: Observations) -> Mask:
    is_empty = np.ones(len(data.series), bool)
    for column in data.columns.values():
        is_empty &= np.isnan(column.values) if isinstance(column, Numbers) else column.isna()
    return is_empty


def _resolve_repeated_hours(data: Observations, options: ReadOptions) -> None:
    """Give the hour that a daylight saving change repeats its own instants, or without a time zone, keep it once."""
    if data.times.is_ambiguous is None or (options.aggregate and data.times.zone is None):
        return
    is_second = find_second_occurrences(data.times, data.series)
    if data.times.zone is not None:
        data.times = move_to_standard_time(data.times, is_second)
    else:
        data.remove_rows(is_second, "the hour that a daylight saving change repeats; --timezone keeps it")


def _resolve_values(data: Observations, options: ReadOptions) -> None:
    """Interpret dashes, sentinels and blank flags, and exclude the series that have invalid values."""
    table, is_history = data.table, np.zeros(len(data.series), bool)
    for name, column in data.columns.items():
        if not isinstance(column, Numbers):
            continue
        remedy = "correct it, or leave it empty if unknown"
        data.reject_rows(column.get_mask("is_invalid"), name, f"is not a number like the others: {remedy}")
        is_huge = np.abs(column.values) > MAX_MAGNITUDE
        data.reject_rows(is_huge, name, f"is infinite or over {MAX_MAGNITUDE:g}: {remedy}")
        data.reject_rows(
            find_other_units(column, data.series),
            name,
            "has another unit or currency than the rest of its series: convert it",
        )
        if is_huge.any():
            column.values = np.where(is_huge, np.nan, column.values)
        is_money = options.aggregate == "sum" or (column.cells is not None and column.cells["unit"].any())
        if (sentinel := find_sentinel(column.values)) is not None and not (is_money and sentinel > -1000):  # a refund
            table.notes.append(f"read {sentinel:g} in {name} as a missing value")
            column.values = np.where(column.values == sentinel, np.nan, column.values)
        if column.cells is not None and is_dash_zero(column, data.series, data.times.factorized[0]):
            table.notes.append(f"read - in {name} as zero")
            column.values = np.where(column.get_mask("is_dash"), 0, column.values)
        if name not in data.targets:
            column.values = fill_blank_flags(column.values, is_history)
        elif data.past or data.future:
            is_history |= ~np.isnan(column.values)
