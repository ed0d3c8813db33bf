"""Public holidays and paydays."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import DAY, Ints
from tsformer.forecasting.data.panel import HOLIDAY_COVARIATE, Floats, Panel
from tsformer_core.errors import InputError


@lru_cache(maxsize=8)
def load_holidays(region: str, first_year: int, last_year: int) -> pd.Series:
    """The names of the holidays by date, for a `region` such as US or DE-BY."""
    import holidays

    country, _, subdivision = region.upper().partition("-")
    try:
        found = holidays.country_holidays(country, subdiv=subdivision or None, years=range(first_year, last_year + 1))
    except NotImplementedError as error:
        raise InputError(f"--holidays {region} is not known: use an ISO code, such as US, GB-SCT or DE-BY") from error
    return pd.Series(list(found.values()), pd.DatetimeIndex(list(found)).as_unit("us"), "str").sort_index()


def find_holidays(region: str, days: Ints) -> tuple[Ints, Ints]:
    """Return (B, N, 3) counts of holidays, and a (B, N) code for the name of each step's first one, or 0.

    The counts are for the previous, the same and the next day, or step if that spans a week or more. `days` (B, N + 3)
    count from 1970, and have one extra step in front and two behind.
    """
    first, last = np.array([days.min(), days.max()]).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    names = load_holidays(region, max(first // 10 * 10 - 1, 1), min(last // 10 * 10 + 10, 9999))
    if np.diff(days).min() >= 7:
        edges = np.lib.stride_tricks.sliding_window_view(days, 4, axis=1)
    else:
        edges = days[:, 1:-2, None] + np.arange(-1, 3)
    indices = (names.index.asi8 // DAY).searchsorted(edges)
    counts, codes = np.diff(indices), np.append(names.factorize()[0] + 1, 0)
    return counts, codes[indices[..., 1]] * (counts[..., 1] > 0)


def build_special_day_columns(series: Panel, horizon: int) -> Iterator[Floats]:
    """Regressors for one series and `horizon` further steps: how many days of each kind every step holds."""
    if not (series.holidays or series.paydays):
        return
    steps = np.arange(series.starts[0], series.stops[0] + horizon + 1) + series.shifts[0]
    days = pd.DatetimeIndex(series.calendars[series.calendar_of[0]].get_timestamps(steps)).tz_localize(None).normalize()
    spans = np.diff(days.as_unit("us").asi8) // DAY
    ends = days[:-1] + pd.to_timedelta(spans if spans.min() >= 7 else 1, "D")
    kinds = _group_holidays(load_holidays(series.holidays, days[0].year, days[-1].year)) if series.holidays else []
    if HOLIDAY_COVARIATE in series.neutralized:
        kinds = [dates[dates < days[series.lengths[0]]] for dates in kinds]
    kinds += _group_month_days(pd.date_range(days[0], days[-1]), spans.min() >= 28) if series.paydays else []
    yield from ((dates.searchsorted(ends) - dates.searchsorted(days[:-1])).astype(float) for dates in kinds)


def _group_holidays(names: pd.Series) -> list[pd.DatetimeIndex]:
    """Any holiday, each by name, and the days before and after one."""
    kinds = [names.index, *(dates.index for _, dates in names.groupby(names))]
    return kinds + [names.index + pd.Timedelta(days=shift) for shift in (-1, 1)]


def _group_month_days(days: pd.DatetimeIndex, is_monthly: bool) -> list[pd.DatetimeIndex]:
    """Monthly steps differ in their weekdays. Shorter ones differ in paydays and the turn of the month."""
    if is_monthly:
        return [days[days.day_of_week < 5], days[days.day_of_week == 5], days[days.day_of_week == 6]]
    days_left = days.days_in_month - days.day
    return [days[days.day == day] for day in (1, 2, 3, 15, 16, 25)] + [days[days_left == day] for day in (0, 1, 2)]
