"""Finds times that are spread over several columns: a date and a time of day, or a year and its subdivisions."""

from collections.abc import Iterator

import pandas as pd

from tsformer.tables.date_formats import (
    ANNOTATED_YEAR,
    CLOCK,
    WEEKDAYS,
    YEAR_SPAN,
    parse_part_of_year,
)
from tsformer.tables.keywords import SUMMARY, get_time_part, is_code_name, is_time_name, split_words
from tsformer.tables.table import (
    UNNAMED,
    Table,
    compute_match_fraction,
    convert_to_text,
    is_text,
    sample_text,
)

type Parts = dict[str, str]  # the column of each part

RANGES = {"quarter": (1, 4), "month": (1, 13), "week": (0, 54), "day_of_year": (1, 366), "day": (1, 31)}
RANGES |= {"weekday": (1, 7), "hour": (0, 25), "minute": (0, 59), "second": (0, 59)}
SEASON_MONTHS = {"DJFMAMJJASONDJ"[index : index + 3]: f"M{index + 1:02}" for index in range(12)}
SLOT_COUNTS = (24, 48, 96, 144, 288)
CLOCK_OR_INTERVAL = CLOCK + "(?: ?(?:-|\N{EN DASH}|to) ?[0-9].*| uhr)?|[0-9]{2} ?- ?[0-9]{2}"
DURATION_WORDS = {"duration", "avg", "average", "length", "pace", "dauer"}
CLOCK_NAMES = {"time", "zeit", "uhrzeit", "tid", "heure", "hora", "ora"}
SLOT_WORDS = {"period", "interval", "slot", "sp", "periode", "periodo"}


def find_year_columns(table: Table, free: list[str]) -> list[str]:
    """Return the columns that hold years: those named so, or else the first that has only years."""
    named = [name for name in free if get_time_part(name) == "year"]
    named = [name for name in named if _holds_years(table, name, rf"{ANNOTATED_YEAR}|{YEAR_SPAN}|\d\d")]
    outer = dict.fromkeys(free[:6] + free[-2:])
    return named or [name for name in outer if _holds_years(table, name, ANNOTATED_YEAR)][:1]


def _holds_years(table: Table, name: str, pattern: str) -> bool:
    return compute_match_fraction(sample_text(table.frame[name], 200).str.lower(), pattern) > 0.8


def find_subdivisions(table: Table, free: list[str], year: str) -> Iterator[tuple[Parts, float]]:
    """Yield each way to subdivide the years of column `year`, with the strength of its evidence, from 0 to 1."""
    others = [name for name in free if name != year]
    following = free[free.index(year) + 1 :][:1]
    for name in others:
        named_part = get_time_part(name)
        if named_part in ("month", "quarter", "week", "day_of_year") and holds_part(table, name, named_part):
            part, strength = named_part, 1.0
        elif holds_part_labels(table, name):
            part, strength = "month", 1.0
        elif named_part == "day" and _get_range(table, name)[1] > 31 and holds_part(table, name, "day_of_year"):
            part, strength = "day_of_year", 1.0
        elif name in following and not named_part and (guess := _guess_part(table, year, name)):
            part, strength = guess
        else:
            continue
        parts = {"year": year, part: name}
        remaining = [other for other in others if other != name]
        day_part = {"month": "day", "week": "weekday"}.get(part)
        if day_part and (day := _find_part(table, remaining, day_part, parts)):
            parts[day_part] = day
        if {"day", "weekday", "day_of_year"} & set(parts):
            remaining = [other for other in remaining if other not in parts.values()]
            parts |= next(find_times_of_day(table, remaining, parts), {})
        yield parts, strength


def find_times_of_day(table: Table, free: list[str], date_parts: Parts) -> Iterator[Parts]:
    """Yield each set of columns that may subdivide the days of `date_parts`."""
    for name in free:
        if is_text(table.frame[name]) and not split_words(name) & DURATION_WORDS:
            pattern = CLOCK_OR_INTERVAL + r"|[0-2]?\d[.h][0-5]\d(?:\.[0-5]\d)?" * (name.casefold() in CLOCK_NAMES)
            if compute_match_fraction(sample_text(table.frame[name], 50).str.lower(), pattern) > 0.5:
                yield {"clock": name}
    if hour := _find_part(table, free, "hour", date_parts):
        parts = {"hour": hour}
        for part in ("minute", "second"):
            if not (column := _find_part(table, free[free.index(hour) + len(parts) :][:1], part, date_parts | parts)):
                break
            parts[part] = column
        yield parts
    for name in free:
        is_slot_name = split_words(name) & SLOT_WORDS
        is_named = is_slot_name or is_time_name(name) or name.casefold() in ("hhmm", "hrmn")
        low, high = _get_range(table, name) if is_named else (0, 0)
        if 300 <= high <= 2400 and compute_match_fraction(sample_text(table.frame[name]), r"\d|\d{0,2}[0-5]\d") == 1:
            yield {"hhmm": name}
        elif low == 1 and get_slot_count(high) and (is_slot_name or (high < 26 and not get_time_part(name))):
            yield {"slot": name}


def _find_part(table: Table, free: list[str], part: str, found: Parts) -> str | None:
    """Return the column named like `part`, or else an unnamed one that follows `found` and makes it finer."""
    aliases = {"minute": {"mm", "mn", "min"}, "second": {"ss", "s", "sec", "second"}, "hour": {"h"}}.get(part, set())
    for name in free:
        named_part = get_time_part(name)
        is_named = named_part == part or name.casefold() in aliases or (part, named_part) == ("weekday", "day")
        if is_named and holds_part(table, name, part):
            return name
    columns = list(table.frame)
    for name in columns[max(map(columns.index, found.values())) + 1 :][:1]:
        if name in free and (UNNAMED.fullmatch(name) or name.casefold() == part[0]) and holds_part(table, name, part):
            head = table.frame[[*found.values(), name]].iloc[:2000]
            if len(head.drop_duplicates()) >= 2 * len(head.iloc[:, :-1].drop_duplicates()) and name != columns[-1]:
                return name
    return None


def _get_range(table: Table, name: str) -> tuple[int, int]:
    """Return the extremes of a column of small integers, or (-1, -1) for any other column."""
    if compute_match_fraction(sample_text(table.frame[name], 200), r"[a-zA-Z]{0,5} ?\d{1,4}") <= 0.8:
        return -1, -1
    numbers = extract_integers(convert_to_text(pd.Series(table.frame[name].unique())))
    return int(numbers.min()), int(numbers.max())


def extract_integers(cells: pd.Series) -> pd.Series:
    return cells.str.extract(r"^[a-zA-Z]{0,5} ?(\d{1,4})$")[0].astype(float)


def holds_part(table: Table, name: str, part: str) -> bool:
    names = [day[:3] for day in WEEKDAYS]
    if part == "weekday" and sample_text(table.frame[name], 50).str.lower().str[:3].isin(names).all():
        return True
    low, high = _get_range(table, name)
    return RANGES[part][0] <= low and high <= RANGES[part][1]


def replace_season_codes(labels: pd.Series) -> pd.Series:
    """If all `labels` are three-month seasons such as DJF, return the code of each one's middle month, such as M01."""
    months = labels.str.upper().map(SEASON_MONTHS)
    return labels if months[labels != ""].isna().any() else months.fillna("").astype("str")


def holds_part_labels(table: Table, name: str) -> bool:
    """Return whether a column holds names of months or quarters, perhaps among labels of totals."""
    if table.frame[name].dtype.kind in "iufM":
        return False
    labels = sample_text(table.frame[name], 500).unique()
    if len(labels) > 60:
        return False
    if len(labels) > 3 and all(label.upper() in SEASON_MONTHS for label in labels):
        return True
    labels = [label for label in labels if not SUMMARY.fullmatch(label)]
    periods = {label: period for label in labels if (period := parse_part_of_year(label))}
    # Codes such as S1, S2 or M1, M2 are parts of a year only if they fill it, or their header is about time.
    is_coded = all(len(label) <= 3 and not label.isalpha() and label[0] not in "Qq" for label in periods)
    month_count = sum(period.month_count for period in set(periods.values()))
    is_convincing = is_time_name(name) or (
        not is_code_name(name) and (not is_coded or (month_count >= 12 and len(periods) > 2))
    )
    return len(periods) >= max(0.7 * len(labels), 1) and is_convincing


def _guess_part(table: Table, year: str, name: str) -> tuple[str, float] | None:
    """Return the part of a year that integers under an uninformative header may be, and the evidence for it."""
    low, high = _get_range(table, name)
    part = {4: "quarter", 12: "month", 52: "week", 53: "week", 365: "day_of_year", 366: "day_of_year"}.get(high)
    is_eligible = name != table.frame.columns[-1] and not is_code_name(name)
    if low != 1 or not part or not is_eligible or not sample_text(table.frame[name]).str.isdigit().all():
        return None
    counts = table.frame.groupby(year)[name].nunique()
    if UNNAMED.fullmatch(name) or is_time_name(name) or name.casefold() == part[0]:
        return part, 0.95
    if counts.max() < 0.9 * high:
        return None
    is_ragged = counts.nunique() > 1 and (counts.iloc[1:-1] >= high - 1).all()  # ids would have a row in every year
    return (part, 0.95) if is_ragged else (part, 0.7) if part != "quarter" else None


def get_slot_count(highest: int) -> int | None:
    """Return the slots in a day, given the highest slot number. A daylight saving change adds an hour of them."""
    return next((count for count in SLOT_COUNTS if highest in (count, count + count // 24)), None)
