"""Times written as numbers: compact dates, Unix times, serial dates, decimal years, elapsed time and counters."""

from datetime import UTC

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import YEAR
from tsformer.tables.keywords import DATE_WORDS, get_time_part, split_words
from tsformer.tables.numbers import Floats
from tsformer.tables.table import Table, compute_match_fraction, sample_cells
from tsformer.tables.time_axis import NOT_A_TIME, Times, compute_regularity
from tsformer.tables.time_units import DAY, HOUR, MINUTE, SECOND, WEEK, Ints, get_first_day

DECIMAL = r"-?\d{1,19}(?:[.,]\d+)?"
DECIMAL_YEAR = rf"{YEAR}(?:[.,]\d+)?"
COMPACT_MONTH = r"(?:18|19|20)\d\d(?:0[1-9]|1[0-3])"
COMPACT_DATE = r"(?:18|19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:[0-2]\d(?:[0-5]\d){0,2})?"
UNIX_TIME = r"1\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?"
SERIAL_1970 = 25_569
ELAPSED_UNITS = {
    "ms": 1000,
    "millis": 1000,
    "min": MINUTE,
    "minutes": MINUTE,
    "h": HOUR,
    "hr": HOUR,
    "hours": HOUR,
    "days": DAY,
}


def rewrite_numeric_dates(name: str, cells: pd.Series) -> pd.Series | None:
    """Return `cells` as text that `parse_period` reads, if their digits spell dates. Otherwise return None."""
    cells = cells.str.replace(r"\.0+$", "", regex=True)
    sample, words = sample_cells(cells), split_words(name)
    if compute_match_fraction(sample, r"(?:19|20)\d\d[0-5]\d") > 0.9:
        suffixes = set(sample[sample.str.len() == 6].str[4:])
        has_week_numbers = {"01", "14", "52"} <= suffixes and "00" not in suffixes and max(suffixes) <= "53"
        if words & {"week", "yearweek"} or get_time_part(name) == "week" or has_week_numbers:
            return cells.str.replace(r"^(\d{4})(\d\d)$", r"\1-w\2", regex=True)
    if compute_match_fraction(sample, YEAR + "[1-4]") > 0.9 and sample.str[:4].nunique() > 1:
        return cells.str.replace(r"^(\d{4})(\d)$", r"\1-q\2", regex=True)
    is_unix = sample.str.len().max() == 10 and sample[sample != ""].min() < "19"
    compact_fraction = compute_match_fraction(sample, f"{COMPACT_MONTH}|{COMPACT_DATE}")
    if compact_fraction > 0.5 and compact_fraction + compute_match_fraction(sample, YEAR) > 0.7 and not is_unix:
        return cells
    if words & DATE_WORDS and compute_match_fraction(sample, rf"[0-3]?\d[0-3]\d{YEAR}|\d\d[0-3]\d\d\d") > 0.9:
        is_short = sample.str.len().max() == 6
        return cells.str.zfill(6 if is_short else 8).str.replace(r"^(\d\d)(\d\d)(\d+)$", r"\1-\2-\3", regex=True)
    return None


def parse_numeric_times(table: Table, name: str, cells: pd.Series) -> Times:
    """Parse distinct `cells`, most of which are decimal numbers."""
    is_valid = cells.str.fullmatch(DECIMAL).to_numpy()
    text = cells[is_valid].str.replace(",", ".")
    values, words = text.astype("float64[pyarrow]").to_numpy(np.float64), split_words(name)
    sample, is_fractional = sample_cells(text), (values % 1 != 0).mean() > 0.3
    size = int(sample.str.replace(r"\..*", "", regex=True).str.len().median())
    is_serial = compute_match_fraction(sample, r"[1-6]\d{4}(?:\.\d+)?") > 0.9
    is_unix, is_counter = size in (10, 13, 16, 19), False
    if is_serial and (
        words & (DATE_WORDS | {"month", "week"}) or (is_fractional and np.ptp(values) < values.min() / 2)
    ):
        table.notes.append(f"read {name} as spreadsheet serial dates, which count days from 1900")
        wall = _convert_to_integers(np.round((values - SERIAL_1970) * 86_400) * SECOND)
    elif is_unix:
        in_range = (values >= 10.0 ** (size - 2)) & (values < min(10.0**size, 9e18))
        wall = _convert_to_integers(np.where(in_range, values * 10.0 ** (16 - size), np.nan))
    elif not is_fractional and not _has_jitter(values):
        is_counter, is_whole = True, (values % 1 == 0) & (np.abs(values) < 1e18)
        wall = text.str.replace(r"\..*", "", regex=True).where(is_whole, str(NOT_A_TIME)).astype(np.int64).to_numpy()
    elif is_fractional and compute_match_fraction(sample, DECIMAL_YEAR) > 0.9:
        in_range = (values >= 1000) & (values < 3000)
        wall = np.where(in_range, _convert_decimal_years(np.where(in_range, values, np.median(values))), NOT_A_TIME)
    else:
        unit = next((ELAPSED_UNITS[word] for word in sorted(words) if word in ELAPSED_UNITS), SECOND)
        table.notes.append(f"read {name} as elapsed time in units of {unit / SECOND:g} s, from 1970-01-01")
        is_monotonic = abs(np.sign(np.diff(values)).sum()) >= 0.8 * (len(values) - 1)
        wall = _convert_to_integers(values * unit if is_monotonic else values * np.nan)
    result = np.full(len(cells), NOT_A_TIME)
    result[is_valid] = wall
    return Times(result, result, UTC) if is_unix else Times(result, is_counter=is_counter)


def _has_jitter(values: Floats) -> bool:
    """Return whether integers are nearly evenly spaced on a grid far finer than their step, as a clock's ticks are."""
    distinct = np.unique(values[np.abs(values) < 1e15]).astype(np.int64)
    gaps = np.diff(distinct)
    return (
        len(gaps) > 3 and float(np.median(gaps)) > 20 * int(np.gcd.reduce(gaps)) and compute_regularity(distinct) > 0.9
    )


def _convert_to_integers(microseconds: Floats) -> Ints:
    is_valid = np.abs(microseconds) < 2.5e17
    return np.where(is_valid, np.round(np.where(is_valid, microseconds, 0)).astype(np.int64), NOT_A_TIME)


def _convert_decimal_years(values: Floats) -> Ints:
    """The digits after the point are a quarter (2017.3), a month (2017.03) or a fraction of the year (2017.1667)."""
    years, fractions = values.astype(np.int64) - 1970, values % 1
    tenths, hundredths = np.round(fractions * 10, 6), np.round(fractions * 100, 6)
    step = float(np.median(np.diff(np.unique(values)))) if len(np.unique(values)) > 1 else 1.0
    if np.isin(tenths, range(1, 5)).all():
        months = (tenths - 1) * 3
    elif np.isin(hundredths, range(1, 13)).all():
        months = hundredths - 1
    elif step > 0.07:
        month_count = max(round(step * 12), 1)
        months = np.floor(fractions * 12 + 0.1)
        is_centered = np.allclose((fractions * 12) % month_count, month_count / 2, atol=0.15)
        months = months // month_count * month_count if is_centered else months
    else:
        first_day, next_first_day = get_first_day(years * 12), get_first_day(years * 12 + 12)
        wall = (first_day + fractions * (next_first_day - first_day)) * DAY
        # R spaces weeks by 1/52 and days by 1/365 of any year, so the steps are counted.
        unit = min((WEEK, DAY, HOUR), key=lambda unit: abs(np.log(step * 365.25 * DAY / unit)))
        origin = int(wall.min() + min(unit, DAY) // 4) // min(unit, DAY) * min(unit, DAY)
        order = np.argsort(values)
        steps = np.empty(len(values), np.int64)
        steps[order] = np.append(0, np.round(np.diff(values[order]) * 365.25 * DAY / unit)).cumsum()
        return origin + steps * unit
    return get_first_day(years * 12 + months.astype(np.int64)) * DAY
