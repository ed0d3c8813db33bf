"""UTC offsets, time zones and daylight saving changes."""

import re
from dataclasses import replace
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import ZONES
from tsformer.tables.table import Mask
from tsformer.tables.time_axis import NOT_A_TIME, Times
from tsformer.tables.time_units import DAY, HOUR, MINUTE, MONDAY, WEEK, Ints, convert_to_microseconds
from tsformer_core.errors import InputError

# Zones that represent the common daylight saving rules, in local time.
DAYLIGHT_SAVING_ZONES = "Europe/London Europe/Berlin Europe/Helsinki America/New_York Australia/Sydney Pacific/Auckland"


def apply_offsets(times: Times, zones: pd.Series) -> Times:
    """Convert to UTC with the offset or abbreviation of each row. Forecasts keep the offset of the latest time."""
    if (zones == "").all():
        return times
    codes, distinct = zones.factorize()
    offsets = np.array([parse_offset(zone) for zone in distinct])[codes]
    is_parsed, has_offset = times.wall != NOT_A_TIME, (zones != "").to_numpy()
    utc = np.where(is_parsed & has_offset, times.wall - offsets, NOT_A_TIME)
    problem = "has no offset from UTC, unlike other times: give all of them one, or none"
    return replace(
        times,
        wall=np.where(has_offset, times.wall, NOT_A_TIME),
        utc=utc,
        zone=timezone(timedelta(microseconds=int(offsets[utc.argmax()]))),
        problem=problem if (is_parsed & ~has_offset).any() else None,
    )


def parse_offset(zone: str) -> int:
    match = re.search(r"([-+])(\d\d?):?(\d\d)?$", zone)
    if not match:
        return ZONES.get(zone, 0) * HOUR
    return (min(int(match[2]), 23) * HOUR + int(match[3] or 0) % 60 * MINUTE) * (-1 if match[1] == "-" else 1)


def apply_time_zone(times: Times, zone_name: str) -> Times:
    """Convert times that have an offset to `zone_name`, and read the others as local times there."""
    try:
        zone = ZoneInfo(zone_name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"--timezone {zone_name} is not a zone: use a name such as Europe/Berlin or UTC") from error
    if times.utc is not None:
        local = pd.DatetimeIndex(times.utc.astype("datetime64[us]"), tz=UTC).tz_convert(zone)
        return replace(times, wall=convert_to_microseconds(local.tz_localize(None)), zone=zone)
    is_parsed = times.wall != NOT_A_TIME
    # A date exists even where the clocks skip midnight.
    utc = _localize(times.wall, zone, is_summer=True, shift_forward=not (times.wall[is_parsed] % DAY).any())
    is_valid = utc != NOT_A_TIME
    is_ambiguous = is_valid & (utc != _localize(times.wall, zone, is_summer=False, shift_forward=True))
    problem = f"does not exist in {zone_name}, whose clocks skipped it: correct it, or omit --timezone"
    return replace(
        times,
        wall=np.where(is_valid, times.wall, NOT_A_TIME),
        utc=utc,
        zone=zone,
        is_ambiguous=is_ambiguous if is_ambiguous.any() else None,
        problem=problem if (is_parsed & ~is_valid).any() else None,
    )


def mark_ambiguous_hours(times: Times) -> Times:
    """Without a time zone, mark the rows that a daylight saving change in one of the common zones would repeat."""
    if times.is_counter or times.utc is not None:
        return times
    into_sunday = (times.wall - MONDAY) % WEEK - 6 * DAY
    rows = np.flatnonzero((into_sunday >= HOUR) & (into_sunday < 4 * HOUR) & (times.wall != NOT_A_TIME))
    codes, distinct = pd.factorize(times.wall[rows] // HOUR * HOUR)
    is_ambiguous = np.zeros(len(times.wall), bool)
    for zone in map(ZoneInfo, DAYLIGHT_SAVING_ZONES.split() if len(rows) else ()):
        summer, winter = (_localize(distinct, zone, is_summer, True) for is_summer in (True, False))
        is_ambiguous[rows] |= (summer != winter)[codes]
    return replace(times, is_ambiguous=is_ambiguous) if is_ambiguous.any() else times


def find_second_occurrences(times: Times, series: Ints) -> Mask:
    """Return the rows that repeat an ambiguous local time of their series. The rows may run newest first."""
    is_second = np.zeros(len(series), bool)
    if times.is_ambiguous is not None:
        rows = np.flatnonzero(times.is_ambiguous)
        is_ascending = bool(np.sign(np.diff(times.wall)).sum() >= 0)
        groups = pd.Series(rows).groupby([series[rows], times.wall[rows]])
        is_second[rows] = groups.cumcount(ascending=is_ascending) == 1
    return is_second


def move_to_standard_time(times: Times, rows: Mask) -> Times:
    """Give `rows` the later of the two instants that their local time can mean."""
    utc = times.instants.copy()
    utc[rows] = _localize(times.wall[rows], times.zone, is_summer=False)
    return replace(times, utc=utc, is_ambiguous=None)


def _localize(wall: Ints, zone: tzinfo | None, is_summer: bool, shift_forward: bool = False) -> Ints:
    index = pd.DatetimeIndex(wall.astype("datetime64[us]"))
    nonexistent = "shift_forward" if shift_forward else "NaT"
    return convert_to_microseconds(index.tz_localize(zone, np.full(len(wall), is_summer), nonexistent))
