"""Joins the columns that make up a time into one column of text, which `parse_times` reads."""

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import WEEKDAYS, normalize_timestamp, parse_part_of_year
from tsformer.tables.ids import combine_codes, find_first_rows
from tsformer.tables.keywords import SUMMARY
from tsformer.tables.table import Table, convert_to_text, fill_down
from tsformer.tables.time_parts import Parts, extract_integers, get_slot_count, replace_season_codes


def join_time_parts(table: Table, parts: Parts) -> str:
    """Replace the columns of `parts` with one column of text, and return its name."""
    columns = {part: table.frame[name] for part, name in parts.items()}
    for part in set(columns) & {"year", "date"} | ({"month"} if "day" in columns else set()):
        if _is_outline(columns[part]):
            columns[part] = fill_down(columns[part])
    if len(parts) == 1:
        (name,) = parts.values()
        table.frame[name] = columns["date"]
        return name
    part_codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in columns.values()]
    codes = pd.factorize(combine_codes(part_codes))[0]
    rows = find_first_rows(codes)
    distinct = pd.DataFrame({part: convert_to_text(column.iloc[rows]).array for part, column in columns.items()})
    text = _format_dates(table, distinct)
    if (clock := _format_times_of_day(distinct, text)) is not None:
        text = text + " " + clock
    # A row that is labeled as a total keeps that label, and a row that lacks a part has no time.
    for _, cells in distinct.items():
        text = text.mask(cells == "", "").mask(cells.str.fullmatch(SUMMARY.pattern, case=False), cells)
    name = " + ".join(parts.values())
    index = min(map(table.frame.columns.get_loc, parts.values()))
    table.frame = table.frame.drop(columns=list(parts.values()))
    table.frame.insert(index, name, text.array.take(codes))
    return name


def _is_outline(column: pd.Series) -> bool:
    """Return whether `column` is filled only in the first row of each group."""
    is_empty = convert_to_text(column.iloc[:2000]) == ""
    return not is_empty.iloc[0] and is_empty.mean() > 0.3


def _format_dates(table: Table, parts: pd.DataFrame) -> pd.Series:
    if "date" in parts:
        return parts["date"].str.replace(r"[T ]00:00(?::00)?$", "", regex=True)
    years = parts["year"].str.extract(r"(\d{4}|\d\d)")[0].fillna(parts["year"])
    for part, template in (("week", "-W"), ("day_of_year", "-")):
        if part in parts:
            numbers = convert_to_text(extract_integers(parts[part])).str.zfill(2 if part == "week" else 3)
            text = years + template + numbers
            if "weekday" in parts:
                names = {day[:3]: str(number) for number, day in enumerate(WEEKDAYS, 1)}
                text += "-" + parts["weekday"].str.lower().str[:3].replace(names)
            return text
    part = "month" if "month" in parts else "quarter"
    labels = replace_season_codes(parts[part]).str.replace(r"^(\d\d?)$", part[0].upper() + r"\1", regex=True)
    periods = labels.map({label: parse_part_of_year(label) for label in labels.unique()})
    months = periods.map(lambda period: period.month, na_action="ignore").astype(float)
    years = _shift_fiscal_years(table, years, months)
    if "day" in parts:
        text = years + "-" + convert_to_text(months).str.zfill(2) + "-" + parts["day"].str.zfill(2)
        return text.mask(months.isna(), years + " " + labels + " " + parts["day"])
    labels = labels.map(normalize_timestamp).astype("str").replace("m13", "fy")  # month 13 is the whole year
    return labels.str.title() + " " + years


def _shift_fiscal_years(table: Table, years: pd.Series, months: pd.Series) -> pd.Series:
    """If every year starts in the same month after January, its later months are in the next calendar year."""
    numbers = pd.to_numeric(years[months.notna()], errors="coerce")
    steps = np.diff((numbers * 12 + months.dropna()).to_numpy())
    first_months = set(months.dropna().iloc[1:][steps == 13])
    if len(first_months) != 1 or not np.isin(steps, (1, 13, -11)).all() or (steps == -11).sum() < 1:
        return years
    table.notes.append(f"read each year as a fiscal year that starts in its month {min(first_months):.0f}")
    return convert_to_text(numbers + (months.dropna() < min(first_months))).reindex(years.index).fillna(years)


def _format_times_of_day(parts: pd.DataFrame, dates: pd.Series) -> pd.Series | None:
    if "clock" in parts:
        starts = parts["clock"].str.replace(r"^(\d\d) ?- ?\d\d$", r"\1:00", regex=True)
        return starts.str.replace(
            "(?i)^(.+?)(?: (?:-|to) | ?\N{EN DASH} ?)\\d.*$|^(\\d\\d?:\\d\\d)-\\d\\d?:\\d\\d$", r"\1\2", regex=True
        )
    if "hhmm" in parts:
        return parts["hhmm"].str.zfill(4).str.replace(r"^(\d\d)", r"\1:", regex=True)
    if "slot" not in parts and "hour" not in parts:
        return None
    numbers = extract_integers(parts["slot" if "slot" in parts else "hour"])
    slot_count = get_slot_count(int(numbers.max())) or 24
    if numbers.min() == 1:  # slots count elapsed time, so on the day of a clock change they are an hour off after 02:00
        excess = numbers.groupby(dates).transform("max") - slot_count
        is_change = (excess.abs() == slot_count // 24) & (dates != dates.iloc[-1]) & (dates != dates.iloc[0])
        numbers -= excess.where(is_change & (numbers > slot_count // 24 * np.where(excess > 0, 2, 1)), 0)
    minutes = (numbers - 1) * 1440 // slot_count if "slot" in parts else numbers * 60
    hours, minutes = convert_to_text(minutes // 60), parts.get("minute", convert_to_text(minutes % 60))
    text = hours.str.zfill(2) + ":" + minutes.str.zfill(2)
    return text + ":" + parts["second"].str.zfill(2) if "second" in parts else text
