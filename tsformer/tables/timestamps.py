"""Parses a column of times as a whole: its cells together resolve what each one leaves ambiguous."""

import re
from dataclasses import replace
from datetime import date
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsformer.tables.date_formats import (
    CLOCK,
    MONTH_NAMES,
    MONTHS,
    ORDERS,
    PARTIAL,
    REWRITES,
    TIMESTAMP,
    YEAR_SPAN,
    Order,
    Period,
    WeekNumbering,
    parse_part_of_year,
    parse_period,
    split_interval,
)
from tsformer.tables.keywords import is_code_name
from tsformer.tables.numbers import is_numeric, normalize_digits
from tsformer.tables.numeric_times import DECIMAL, parse_numeric_times, rewrite_numeric_dates
from tsformer.tables.options import ReadOptions
from tsformer.tables.table import Mask, Table, compute_match_fraction, convert_to_text, sample_text
from tsformer.tables.time_axis import NOT_A_TIME, Times, compute_density
from tsformer.tables.time_units import DAY, HOUR, MINUTE, SECOND, Ints, convert_to_microseconds, get_first_day
from tsformer.tables.time_zones import apply_offsets, apply_time_zone, mark_ambiguous_hours, parse_offset
from tsformer_core.errors import InputError

MIN_TIME, MAX_TIME = np.array(["0001-01-02", "9999-12-31"], "datetime64[us]").astype(np.int64)
LABELED_STEP = r"([^\W\d]+)[ _.#-]*(\d{1,9})"


def parse_times(table: Table, name: str, options: ReadOptions) -> Times:
    """Parse the column `name`. Raise `InputError` only if the whole column is ambiguous or an option is invalid."""
    column, codes = table.frame[name], None
    if column.dtype.kind == "M":
        zone = column.dt.tz
        wall = convert_to_microseconds(column.dt.tz_localize(None))
        times = Times(wall, convert_to_microseconds(column) if zone else None, zone)
    else:
        codes, distinct = column.factorize(use_na_sentinel=False)
        times = _parse_distinct(table, name, convert_to_text(pd.Series(distinct)), options.date_format)
        if (cycle_length := times.cycle_length) and not _has_labels(table, name):  # one series, whose labels recur
            times, codes = times.take(codes), None
            is_valid = times.wall != NOT_A_TIME
            times.wall[is_valid] = np.unwrap(times.wall[is_valid].astype(np.float64), period=cycle_length)
    if not times.is_counter and (is_outside := (times.wall < MIN_TIME) | (times.wall >= MAX_TIME)).any():
        times = replace(times, wall=np.where(is_outside, NOT_A_TIME, times.wall))
    if options.timezone and not times.is_counter:
        times = apply_time_zone(times, options.timezone)
    else:
        times = mark_ambiguous_hours(times)
    return times if codes is None else times.take(codes)


def _has_labels(table: Table, time_column: str) -> bool:
    others = (name for name in table.frame if name != time_column)
    return any(
        (is_code_name(name) or not is_numeric(table.frame[name])) and table.frame[name].nunique() > 1 for name in others
    )


def _parse_distinct(table: Table, name: str, cells: pd.Series, date_format: str | None) -> Times:
    """Parse distinct `cells`, which are in the order of their first rows."""
    if date_format:
        times = _parse_with_format(cells, date_format)
        if (times.wall != NOT_A_TIME).all():
            return times
    else:
        try:  # most files have ISO timestamps without an offset
            return Times(pc.cast(pa.array(cells), pa.timestamp("us")).to_numpy(zero_copy_only=False).astype(np.int64))
        except pa.ArrowInvalid:
            pass
    text = normalize_digits(cells).str.lower().str.replace(r"\s\s+|[\t\n]", " ", regex=True)
    is_partial = text.str.contains(PARTIAL).to_numpy()
    if not date_format and compute_match_fraction(sample_text(text), DECIMAL) > 0.8:
        if (dates := rewrite_numeric_dates(name, text)) is None:
            return replace(parse_numeric_times(table, name, _apply_rewrites(text, 3)), is_partial=is_partial)
        text = dates
    text = _apply_rewrites(text)
    if any(map(split_interval, sample_text(text, 20))):
        starts, ends = zip(*(split_interval(cell) or (cell, "") for cell in text), strict=True)
        text = pd.Series(starts, dtype="str")
        is_partial = is_partial | _is_short_interval(starts, ends)
    if date_format:
        fallback = _parse_text(table, name, text, cells, date_format)
        return max(
            times, replace(fallback, is_partial=is_partial), key=lambda parsed: (parsed.wall != NOT_A_TIME).sum()
        )
    times = _parse_without_dates(table, name, text) or _parse_text(table, name, _expand_labels(text), cells)
    return replace(times, is_partial=is_partial)


def _apply_rewrites(text: pd.Series, count: int | None = None) -> pd.Series:
    """Apply the first `count` of `REWRITES` to the cells that match any of them."""
    pattern = "|".join(pattern for pattern, _ in REWRITES[:count])
    rewritten = text[pc.match_substring_regex(pa.array(text), pattern).to_numpy(zero_copy_only=False)]
    for pattern, replacement in REWRITES[:count]:
        rewritten = rewritten.str.replace(pattern, replacement, regex=True)
    return text.mask(text.index.isin(rewritten.index), rewritten.str.strip()) if len(rewritten) else text


def _is_short_interval(starts: tuple[str, ...], ends: tuple[str, ...]) -> Mask:
    """Return whether each interval is the latest, and is clearly shorter than the others."""
    for order in ORDERS if ":" not in starts[0] and len(starts) > 2 else ():
        first, last = (_convert_periods([parse_period(cell, order) for cell in side]) for side in (starts, ends))
        lengths = last - first + DAY
        if (first != NOT_A_TIME).all() and 0.8 < np.median(lengths) / max(np.median(np.diff(np.sort(first))), 1) < 1.2:
            return (first == first.max()) & (lengths < 0.88 * np.median(lengths))
    return np.zeros(len(starts), bool)


def _parse_without_dates(table: Table, name: str, text: pd.Series) -> Times | None:
    """Parse fiscal years, labeled steps such as `week 7`, months without a year, or times of day without a date."""
    sample = sample_text(text)
    if compute_match_fraction(sample, YEAR_SPAN) > 0.8:
        years = text.str.extract(f"^{YEAR_SPAN}$").astype(float).to_numpy()
        is_consecutive = (years[:, 0] + 1) % 100 == years[:, 1]
        if is_consecutive.sum() > 0.8 * len(sample) and is_consecutive.sum() > 1:
            table.notes.append(f"read each span of two years in {name} as its first year")
            return _create_counter(np.where(is_consecutive, years[:, 0], np.nan))
    if compute_match_fraction(sample, CLOCK) > 0.8:
        parts = _split_timestamps("1970-01-01 " + text)
        clock, is_valid = _parse_clock(parts)
        is_valid &= (parts["day"] == "1970-01-01").to_numpy()
        clock[is_valid] = np.unwrap(clock[is_valid], period=DAY)
        table.notes.append(f"{name} has no dates, so its first day is read as 1970-01-01")
        return Times(np.where(is_valid, clock, NOT_A_TIME), cycle_length=DAY)
    if len(sample) <= 30 and np.mean([bool(parse_part_of_year(cell)) for cell in sample] or [False]) > 0.7:
        periods = [parse_part_of_year(cell) for cell in text]
        if not any(map(parse_period, sample)):
            month_count = min(period.month_count for period in periods if period)
            steps = np.array(
                [(p.month - 1) / month_count if p and p.month_count == month_count else np.nan for p in periods]
            )
            steps[~np.isnan(steps)] = np.unwrap(steps[~np.isnan(steps)], period=12 // month_count)
            table.notes.append(f"{name} has no year, so its periods are numbered from the start of a year")
            return replace(_create_counter(steps + 1), cycle_length=12 // month_count)
    if compute_match_fraction(sample, LABELED_STEP) > 0.8 and not all(map(parse_period, sample[:20])):
        parts = text.str.extract(f"^{LABELED_STEP}$")
        prefix = parts[0].mode()[0]
        if prefix not in MONTHS and (parts[0] == prefix).mean() > 0.8:
            return _create_counter(parts[1].where(parts[0] == prefix).astype(float).to_numpy())
    return None


def _create_counter(steps: np.ndarray) -> Times:
    return Times(np.where(np.isnan(steps), NOT_A_TIME, np.nan_to_num(steps).astype(np.int64)), is_counter=True)


def _expand_labels(text: pd.Series) -> pd.Series:
    """Rewrite the labels whose meaning only the whole column shows."""
    sample = sample_text(text)
    if len(sample) > 4 and sample.str.fullmatch(r"\d{4}(?:kw0[1-4]|jj00|mm\d\d)").all():  # Dutch quarters, not weeks
        return text.str.replace("kw", "q")
    if compute_match_fraction(sample, r"\d\d?[-/. ](?:\d\d?|[a-z]{3,9})|[a-z]{3,9}\.?[-/ ]\d\d?") <= 0.8:
        return text
    parts = text.str.extract(r"^(\d\d?|[a-z]+)\.?[-/. ](\d\d?|[a-z]+)$")
    numbers = parts.map(lambda part: MONTHS.get(part, part)).apply(pd.to_numeric, errors="coerce")
    for year, month in ((0, 1), (1, 0)):
        steps = np.abs(np.diff((numbers[year] * 12 + numbers[month]).dropna()))
        is_monthly = len(steps) > 1 and numbers[month].max() <= 12 and np.isin(steps, (1, 3)).mean() > 0.8
        if is_monthly and not parts[year].isin(MONTHS).any():
            names = numbers[month].map(dict(enumerate(MONTH_NAMES, 1))).astype("str")
            return (names + "-" + parts[year].str.zfill(2)).fillna(text)
    # In Jan 30, Jan 31, Feb 01 the number is a day, so the year is absent.
    is_daily = parts[0].nunique() > 1 and numbers[1].max() <= 31 and (numbers[1].diff().abs().isin((1, 7))).mean() > 0.6
    return text.where(~parts[0].isin(MONTHS), "") if is_daily else text


def _parse_text(table: Table, name: str, text: pd.Series, cells: pd.Series, day_format: str | None = None) -> Times:
    """Parse normalized `text`, whose source is `cells`. `day_format` applies to the part before the time of day."""
    parts = _split_timestamps(text)
    clock, is_valid = _parse_clock(parts)
    codes, days = parts["day"].factorize()

    def add_clock(midnights: Ints) -> Ints:
        return np.where(is_valid & (midnights[codes] != NOT_A_TIME), midnights[codes] + clock, NOT_A_TIME)

    if day_format:
        midnights = _parse_with_format(pd.Series(days), re.split(r"[ T,_]*%[HI]", day_format)[0]).wall
        return apply_offsets(Times(add_clock(midnights)), parts["zone"])
    periods = {order: _parse_periods(days, order) for order in ORDERS}
    walls = {order: add_clock(_convert_periods(parsed)) for order, parsed in periods.items()}
    order = _choose_order(table, name, cells, parts["day"], walls)
    month_counts = np.array([period.month_count if period else 0 for period in periods[order]])[codes]
    distinct_counts = set(month_counts[walls[order] != NOT_A_TIME])
    if distinct_counts == {12}:
        years = walls[order].astype("datetime64[us]").astype("datetime64[Y]").astype(np.int64) + 1970
        return Times(np.where(walls[order] != NOT_A_TIME, years, NOT_A_TIME), is_counter=True)
    return apply_offsets(
        Times(walls[order], month_counts=month_counts if len(distinct_counts) > 1 else None), parts["zone"]
    )


def _split_timestamps(text: pd.Series) -> pd.DataFrame:
    return pa.Table.from_struct_array(pc.extract_regex(pa.array(text), TIMESTAMP)).to_pandas().fillna("")


def _parse_periods(days: pd.Index, order: Order) -> list[Period | None]:
    """Parse `days`. Week numbers are ISO weeks, unless another numbering explains more of them."""
    has_weeks = days.str.contains(r"(?:w|wk|week) ?(?:5[34]|00?)\b").any()
    numberings = get_args(WeekNumbering)[: None if has_weeks else 1]
    readings = ([parse_period(day, order, numbering) for day in days] for numbering in numberings)
    return min(readings, key=lambda periods: periods.count(None))


def _parse_with_format(cells: pd.Series, date_format: str) -> Times:
    try:
        parsed = convert_to_microseconds(pd.to_datetime(cells, format=date_format, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {date_format} is not a strptime format, such as %d/%m/%Y") from error
    if "%z" not in date_format:
        return Times(parsed)
    zones = cells.str.lower().str.extract(r"(z|[-+]\d\d:?\d\d)\W*$")[0].fillna("z")
    offsets = zones.map({zone: parse_offset(zone) for zone in zones.unique()}).to_numpy()
    return apply_offsets(Times(np.where(parsed == NOT_A_TIME, parsed, parsed + offsets)), zones)


def _parse_clock(parts: pd.DataFrame) -> tuple[Ints, Mask]:
    """Return the time of day, and whether it is valid."""
    hour, minute, second = (
        parts[field].replace("", "0").str.replace(",", ".").astype("float64[pyarrow]").to_numpy(np.float64)
        for field in ("hour", "minute", "second")
    )
    half = (parts["half"] + parts["bare"]).str[:1].to_numpy(str)
    is_valid = (minute < 60) & (second < 61) & np.where(half == "", hour + minute / 60 <= 24, hour <= 12)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    return np.round(hour * HOUR + minute * MINUTE + second * SECOND).astype(np.int64), is_valid


def _convert_periods(periods: list[Period | None]) -> Ints:
    """Return the start of each period. Two-digit years get the latest century in which they are history."""
    year, month, day, _ = np.array([period or Period(1970) for period in periods], np.int64).T
    if len(short := np.unique(year[year < 100])):
        first = short[np.diff(short, prepend=short[-1] - 100).argmax()]  # the data starts after the widest gap
        this_year = date.today().year
        latest_start = min(this_year + 1, this_year + 15 - int(((short - first) % 100).max()))
        year = np.where(year < 100, latest_start - (latest_start - first) % 100 + (year - first) % 100, year)
    midnights = (get_first_day((year - 1970) * 12 + month - 1) + day - 1) * DAY
    return np.where([period is None for period in periods], NOT_A_TIME, midnights)


def _choose_order(table: Table, name: str, cells: pd.Series, days: pd.Series, walls: dict[Order, Ints]) -> Order:
    """Return the order of day, month and year that parses the most cells, or on a tie, the far more regular one."""
    failures = {order: int((wall == NOT_A_TIME).sum()) for order, wall in walls.items()}
    best = min(failures, key=failures.__getitem__)
    tied = [order for order in walls if failures[order] == failures[best]]
    orders = [order for order in tied if order == best or not np.array_equal(walls[order], walls[best])]
    if len(orders) == 1:
        return best
    density = {order: compute_density(walls[order][walls[order] != NOT_A_TIME]) for order in orders}
    example = days[int(np.argmax(walls[best] != NOT_A_TIME))]
    # 21/03/01 rarely starts with its year, and 01.03.2021 rarely with its month. Such a reading must be clearly best.
    unusual: dict[Order, bool] = {"ymd": "-" not in example, "mdy": "." in example and "dmy" in orders}
    for order, is_unusual in unusual.items():
        rivals = [value for other, value in density.items() if other != order]
        if is_unusual and rivals and density.get(order, 0) < 2 * max(rivals):
            density = {other: value for other, value in density.items() if other != order}
    first, *others = sorted(density, key=density.__getitem__, reverse=True)
    if not others or density[first] >= max(0.2, 2 * density[others[0]]):
        return first
    index = int(np.argmax(walls[first] != walls[others[0]]))
    formats = " or ".join(f"--date-format '{_build_day_format(days[index], order)}'" for order in (first, others[0]))
    row = int((convert_to_text(table.frame[name]) == cells[index]).to_numpy().argmax())
    table.raise_cell_error(name, row, f"can be read in two ways, and so can the whole column: give {formats}")


def _build_day_format(day: str, order: Order) -> str:
    """Return the strptime format that reads the numeric date `day` in `order`."""
    year = "%Y" if re.search(r"\d{4}", day) else "%y"
    fields = iter({"d": "%d", "m": "%m", "y": year}[field] for field in order)
    day = re.sub(r"\b(?:mon|tue|wed|thu|fri|sat|sun)([a-z]*)", lambda name: "%A" if name[1] else "%a", day)
    return re.sub(r"\d+", lambda _: next(fields, ""), day)
