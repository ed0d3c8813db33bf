"""Durations in microseconds, the unit of every timestamp."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Ints = NDArray[np.int64]

SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
MONDAY = 4 * DAY  # the first Monday of 1970


def get_first_day(months: Ints) -> Ints:
    """Return the first day of each month. Days and months count from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def convert_to_microseconds(times: pd.Series | pd.DatetimeIndex) -> Ints:
    return pd.DatetimeIndex(times).as_unit("us").asi8
