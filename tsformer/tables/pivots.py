"""Proposes readings in which time runs across the columns. They unpivot the table to one row for each value."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import YEAR, parse_part_of_year
from tsformer.tables.keywords import get_time_part, has_time_word, is_code_name
from tsformer.tables.numbers import is_missing, is_numeric
from tsformer.tables.proposals import DATES, LESSER_DATES, NAMED, ROW_NUMBERS, Proposal
from tsformer.tables.table import UNNAMED, Table, convert_to_text, format_names, is_text
from tsformer.tables.time_joins import join_time_parts
from tsformer.tables.time_parts import Parts, find_subdivisions, find_year_columns, holds_part_labels
from tsformer.tables.timelines import MIN_TIME_COUNT, is_numbered, is_timeline, split_time_label

type Headers = dict[str, tuple[str, str]]  # the time label and the measure of each column

TIMELINE = 0.9
TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:00)?( ?- ?\d\d?:\d\d)?( ?[AP]M)?")
HOUR_PREFIXES = {"", "h", "he", "hr", "hour", "period", "sp"}
STEP_PREFIXES = {"d", "w", "wk", "m", "p", "t"}


def propose_pivot(table: Table, free: list[str], long_proposals: list[Proposal]) -> Proposal | None:
    """Return the wide reading of `table`, if any. `long_proposals` supply the dates that columns of hours subdivide."""
    dates = max(long_proposals, key=lambda proposal: proposal.prior, default=None)
    return (
        _propose_timeline(table, free, {name for proposal in long_proposals for name in proposal.columns})
        or _propose_parts_of_year(table, free)
        or _propose_times_of_day(table, free, dates)
        or _propose_numbered(table, free, dates)
    )


def _propose_timeline(table: Table, free: list[str], time_columns: set[str]) -> Proposal | None:
    headers = {name: split for name in free if (split := split_time_label(name))}
    others = [name for name in free if name not in headers]
    is_two_years = len(headers) == 2 and all(re.fullmatch(YEAR, name) for name in headers)
    has_months_in_rows = is_two_years and any(holds_part_labels(table, name) for name in others)
    if not (has_months_in_rows or is_timeline([time for time, _ in headers.values()])):
        return None
    prior = LESSER_DATES if all(measure for _, measure in headers.values()) else TIMELINE
    # Beside a column of unique names, a column of dates is an attribute such as a launch date.
    if time_columns and _has_unique_labels(table, [name for name in others if name not in time_columns]):
        prior *= 1.4
    return _create_proposal(table, free, headers, prior, "time", {})


def _propose_parts_of_year(table: Table, free: list[str]) -> Proposal | None:
    periods = {name: period for name in free if len(name) < 20 and (period := parse_part_of_year(name))}
    month_count = min((period.month_count for period in periods.values()), default=0)
    headers = {name: (name, "") for name, period in periods.items() if period.month_count == month_count}
    years = find_year_columns(table, free) if headers else []
    is_coded = all(re.fullmatch(r"[^Qq]\d+", name) for name in headers)  # M1, M2 and M3 may be measures
    fills_years = bool(years) and len(headers) * month_count == 12
    if not fills_years and (is_coded or len(headers) < MIN_TIME_COUNT):
        return None
    if not years:
        return _create_proposal(table, free, _add_year_from_title(table, headers), NAMED, "time", {})
    days = next(({"day": name} for name in free if get_time_part(name) == "day"), {})
    return _create_proposal(table, free, headers, DATES, "period", {"year": years[0], "month": ""} | days)


def _propose_times_of_day(table: Table, free: list[str], dates: Proposal | None) -> Proposal | None:
    headers = {name: (name, "") for name in free if TIME_OF_DAY.fullmatch(name)}
    if len(headers) <= MIN_TIME_COUNT or not dates or len(dates.columns) != 1:
        return None
    parts = {"date": dates.columns[0], "clock": ""}
    return _create_proposal(table, free, headers, 1.3 * dates.prior, "time of day", parts)


def _propose_numbered(table: Table, free: list[str], dates: Proposal | None) -> Proposal | None:
    """Numbered columns may be months, days or hours of the row's date, steps of a series, or just several series."""
    matches = {name: match for name in free if (match := re.fullmatch(r"(\D*?)[ _.-]*(\d{1,9})", name))}
    if not matches:
        return None
    prefix = Counter(match[1] for match in matches.values()).most_common(1)[0][0]
    numbers = {name: int(match[2]) for name, match in matches.items() if match[1] == prefix}
    if not is_numbered(list(numbers.values())):
        return None
    leading = next(iter(numbers))
    if not is_numeric(table.frame[leading]) or (UNNAMED.fullmatch(leading) and find_year_columns(table, [leading])):
        # V1 holds the labels, so V2 is step 1.
        numbers = {name: step for step, name in enumerate(numbers) if step}
    headers = {name: (str(number), "") for name, number in numbers.items()}
    first, last, prefix = min(numbers.values()), max(numbers.values()), prefix.casefold()
    others = [name for name in free if name not in numbers]
    years = find_year_columns(table, others)
    months = [parts for year in years for parts, _ in find_subdivisions(table, others, year) if len(parts) == 2]
    is_time_prefix = prefix in STEP_PREFIXES or has_time_word(prefix)
    if months and (first, last) == (1, 31):
        return _create_proposal(table, free, headers, DATES, "day", months[0] | {"day": ""})
    if years and not months and first == 1 and last in (12, 52, 53) and (prefix in ("", "column") or is_time_prefix):
        part = "month" if last == 12 else "week"
        return _create_proposal(table, free, headers, DATES, part, {"year": years[0], part: ""})
    is_day = (first, last) in ((0, 23), (1, 24), (1, 25), (1, 48), (1, 96)) and prefix in HOUR_PREFIXES
    if is_day and dates and dates.prior > NAMED and len(dates.columns) == 1:
        part, prior = "hour" if last < 48 else "slot", dates.prior * (1.3 if prefix or first == 0 else 1)
        return _create_proposal(table, free, headers, prior, part, {"date": dates.columns[0], part: ""})
    prior = _compute_orientation_prior(table, list(numbers), others, is_time_prefix)
    return _create_proposal(table, free, headers, prior, "time", {})


def _compute_orientation_prior(table: Table, numbered: list[str], others: list[str], is_time_prefix: bool) -> float:
    """Adjacent steps of one series are more alike than adjacent series. Rows that are series have unique labels."""
    corner = table.frame[numbered[:200]].iloc[:200]
    values = corner.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    across, down = (np.abs(np.diff(values, axis=axis)) for axis in (1, 0))
    across, down = (np.median(known) if len(known := side[~np.isnan(side)]) else np.inf for side in (across, down))
    has_labels = _has_unique_labels(table, others)
    if has_labels and is_time_prefix:
        return 0.8 * NAMED
    if across < 0.4 * down:
        return 0.8 * NAMED if has_labels or len(numbered) > len(table.frame) else ROW_NUMBERS / 2
    is_plausible = (has_labels or len(numbered) > 2 * len(table.frame)) and not down < 0.4 * across
    return ROW_NUMBERS if is_plausible else ROW_NUMBERS / 2


def _has_unique_labels(table: Table, names: list[str]) -> bool:
    return any(
        table.frame[name].is_unique and (is_code_name(name) or not is_numeric(table.frame[name])) for name in names
    )


def _add_year_from_title(table: Table, headers: Headers) -> Headers:
    """Date the months with the year in the title, if it names just one and they start in January."""
    years, first = set(re.findall(rf"\b(?:FY ?)?({YEAR})\b", table.remarks)), parse_part_of_year(next(iter(headers)))
    if len(years) != 1 or not first or first.month != 1:
        return headers
    return {name: (f"{name} {min(years)}", "") for name in headers}


def _create_proposal(
    table: Table, free: list[str], headers: Headers, prior: float, name: str, parts: Parts
) -> Proposal:
    first, *_, last = headers
    build = partial(_unpivot, table, free, headers, name, parts)
    return Proposal(prior, f"time runs across the columns {first} to {last}", "--layout wide", (), build)


def _unpivot(table: Table, free: list[str], headers: Headers, name: str, parts: Parts) -> Table:
    """Stack the columns of `headers`. Their labels become the column `name`, which fills the empty entry of `parts`."""
    table = table.copy()
    first_index = list(table.frame).index(next(iter(headers)))
    following = table.frame.columns[first_index:].intersection(free).difference([*headers, *parts.values()], sort=False)
    summaries = [other for other in following if is_numeric(table.frame[other]) and not is_code_name(other)]
    if summaries:
        table.notes.append(f"not used: {format_names(summaries)}")
        table.frame = table.frame.drop(columns=summaries)
    is_empty = np.ones(len(table.frame), bool)
    for header in reversed(headers):
        if is_empty.any():
            is_empty[is_empty] = is_missing(table.frame[header][is_empty])
    if not is_empty.all():
        table.ignore_rows(is_empty, "no values")

    cells, table.frame = table.frame[list(headers)], table.frame.drop(columns=list(headers))
    if any(map(is_text, (column for _, column in cells.items()))):
        cells = pd.DataFrame({header: convert_to_text(column) for header, column in cells.items()})
    times = list(dict.fromkeys(time for time, _ in headers.values()))
    measures = list(dict.fromkeys(measure for _, measure in headers.values()))
    columns = {split: header for header, split in headers.items()}
    if len(columns) < len(headers):
        table.raise_error(f"two columns have the time {Counter(headers.values()).most_common(1)[0][0][0]}: remove one")
    row_count = len(cells)
    by_row = np.arange(row_count * len(times)).reshape(len(times), row_count).T.ravel()
    table.frame = table.frame.iloc[np.repeat(np.arange(row_count), len(times))]
    name = table.create_name(name)
    table.frame[name] = pd.array(times, "str").take(np.tile(np.arange(len(times)), row_count))
    empty = pd.Series("" if is_text(cells.iloc[:, 0]) else np.nan, cells.index)
    for measure in measures:
        stacked = pd.concat([cells[columns[time, measure]] if (time, measure) in columns else empty for time in times])
        table.value_columns += (table.create_name(measure or "value"),)
        table.frame[table.value_columns[-1]] = stacked.array.take(by_row)

    parts = {part: column or name for part, column in parts.items()}
    if not parts and all(re.fullmatch(YEAR, time) for time in times):  # the rows may be the months of those years
        labels = [name, *(other for other in free if other in table.frame)]
        parts = next((found for found, strength in find_subdivisions(table, labels, name) if strength == 1), {})
    table.has_series_in_rows = not parts
    table.time_column = join_time_parts(table, parts) if parts else name
    return table
