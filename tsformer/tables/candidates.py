"""Evaluates one proposed reading: parses its times, finds its ids, and measures the time axis that results."""

from dataclasses import dataclass, field, replace

from tsformer.tables import roles
from tsformer.tables.date_formats import MONTHS
from tsformer.tables.keywords import get_time_part, is_time_name
from tsformer.tables.numbers import is_numeric
from tsformer.tables.options import ReadOptions
from tsformer.tables.rows import remove_undated_rows
from tsformer.tables.table import Mask, Table, convert_to_text
from tsformer.tables.time_axis import NOT_A_TIME, Times, compute_density, compute_regularity
from tsformer.tables.timestamps import parse_times
from tsformer_core.errors import InputError


@dataclass
class Candidate:
    """An evaluated reading.

    Attributes:
        table: The table as the proposal builds it.
        times: The time of each row, or None if the rows are to be numbered.
        ids: The id columns.
        given: The columns that the options name, by role.
        prior: The prior of the proposal.
        quality: The product of the measures of its time axis, from 0 to 1.
        time_count: The number of distinct times.
        error: What makes this reading unusable. It is raised if the reading wins.
    """

    table: Table
    times: Times | None = None
    ids: list[str] = field(default_factory=list)
    given: dict[str, list[str]] = field(default_factory=dict)
    prior: float = 0.0
    quality: float = 0.0
    time_count: int = 0
    error: InputError | None = None


def evaluate_reading(table: Table, options: ReadOptions, time_parts: set[str]) -> Candidate:
    """Evaluate `table` with its `time_column`. The columns `time_parts` are not considered as ids."""
    if options.aggregate == "count":
        name = table.create_name("count")
        table.frame[name], options = 1, replace(options, target=name)
    candidate = Candidate(table, time_count=len(table.frame))
    try:
        candidate.given = roles.resolve_given_columns(table, options)
        taken = {table.time_column, *table.value_columns}.union(*candidate.given.values())
        free = [name for name in table.frame if name not in taken and name not in time_parts]
        has_targets = bool(candidate.given["target"] or table.value_columns)
        candidate.quality = 1.0 if has_targets or any(is_numeric(table.frame[name]) for name in free) else 0.1
        candidate.ids = candidate.given["id"]
        id_candidates = None if candidate.ids or options.id == [] else free
        if table.time_column is not None:
            _measure_time_axis(candidate, table.time_column, options, id_candidates, has_targets)
        elif options.aggregate:
            table.raise_error("--aggregate needs a time column: name it with --time")
        elif id_candidates:
            candidate.ids = roles.find_block_ids(table, id_candidates)
    except InputError as error:
        candidate.error = error
    return candidate


def _measure_time_axis(
    candidate: Candidate, column: str, options: ReadOptions, id_candidates: list[str] | None, has_targets: bool
) -> None:
    """Scale the quality by how far the times are valid, numerous, regular and unique within each series."""
    table = candidate.table
    candidate.times = times = remove_undated_rows(table, parse_times(table, column, options))
    is_valid = times.wall != NOT_A_TIME
    candidate.quality *= max(is_valid.mean(), 0.01)
    if not is_valid.any():
        return
    distinct = times.factorized[1][int(not is_valid.all()) :]
    candidate.time_count = len(distinct)
    candidate.quality *= min(len(distinct) / 5, 1) ** 0.5 if len(distinct) > 1 else 0.2
    if options.aggregate:  # transactions are neither regular nor unique
        if id_candidates:
            candidate.ids = roles.find_transaction_ids(table, id_candidates, has_targets)
        return
    if times.month_counts is None:
        candidate.quality *= (1 + max(compute_regularity(distinct), compute_density(distinct[-50_000:]))) / 2
    candidate.quality *= 1 - 0.6 * _find_ids(candidate, times, is_valid, id_candidates, has_targets) / len(is_valid)
    if times.is_counter and id_candidates and not options.time:
        _validate_ids(table, candidate.ids)


def _find_ids(candidate: Candidate, times: Times, rows: Mask, free: list[str] | None, has_targets: bool) -> int:
    """Set the ids of `candidate` from the `free` columns, and return the number of rows that still repeat a time."""
    table = candidate.table
    ranks = times.factorized[0] if times.month_counts is None else times.factorized[0] * 13 + times.month_counts
    if free is None:
        return roles.count_repeated_times(table, candidate.ids, ranks)
    if times.is_ambiguous is not None and (rows & ~times.is_ambiguous).any():
        rows = rows & ~times.is_ambiguous  # the repeated hour of a daylight saving change says nothing about ids
    candidate.ids, repeat_count = roles.find_ids(table, free, ranks, None if rows.all() else rows, not has_targets)
    if repeat_count and table.has_series_in_rows:
        candidate.ids = _number_repeated_labels(table, candidate.ids)
        return roles.count_repeated_times(table, candidate.ids, ranks)
    return repeat_count


def _number_repeated_labels(table: Table, ids: list[str]) -> list[str]:
    """Make the `ids` of a wide table distinct by numbering the repeats, or without ids, identify rows by line."""
    if not ids:
        name = table.create_name(table.row_word)
        table.frame[name] = table.frame.index.astype("str")
        return [name]
    occurrences = table.frame[~table.frame.index.duplicated()].groupby(ids, dropna=False).cumcount() + 1
    suffixes = (" (" + occurrences.astype("str") + ")").where(occurrences > 1, "")
    table.frame[ids[0]] = table.frame[ids[0]].astype("str") + suffixes.loc[table.frame.index].array
    if table.original is not None:
        table.original = table.original.drop(columns=ids[0])
    return ids


def _validate_ids(table: Table, ids: list[str]) -> None:
    """Beside years or step numbers, an id that resembles a time is probably a part of it that was not understood."""
    for name in ids:
        labels = convert_to_text(table.frame[name].drop_duplicates())
        has_month_names = len(labels) <= 13 and sum(label.casefold() in MONTHS for label in labels) > 2
        if has_month_names or (not table.value_columns and (get_time_part(name) or is_time_name(name))):
            problem = f"is not understood as a part of the time: correct it, or give --id {name!r} if it names a series"
            table.raise_cell_error(name, 0, problem)
