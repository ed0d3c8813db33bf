"""The time of each row, and measures of how much such times resemble a time axis."""

from dataclasses import dataclass, fields
from datetime import tzinfo
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tsformer.tables.table import Mask
from tsformer.tables.time_units import Ints

NOT_A_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Times:
    """The time of each row.

    Attributes:
        wall: Microseconds since 1970 in local time, or integers if `is_counter`. `NOT_A_TIME` where invalid.
        utc: The same in UTC, if the time zone is known.
        zone: That time zone.
        is_counter: The times are years or other integers.
        month_counts: The length of each row's period in months, if the lengths differ. A day or a week has 0.
        is_partial: Rows whose label says that their period is incomplete.
        is_ambiguous: Rows in the hour that a daylight saving change repeats. `utc` assumes its first occurrence.
        cycle_length: The period after which the labels recur, if they lack a year or a date.
        problem: What is wrong with the invalid rows, if not their format.
    """

    wall: Ints
    utc: Ints | None = None
    zone: tzinfo | None = None
    is_counter: bool = False
    month_counts: Ints | None = None
    is_partial: Mask | None = None
    is_ambiguous: Mask | None = None
    cycle_length: int | None = None
    problem: str | None = None

    @property
    def instants(self) -> Ints:
        return self.wall if self.utc is None else self.utc

    @cached_property
    def factorized(self) -> tuple[Ints, Ints]:
        """The rank of each row among the distinct instants, and those instants in order."""
        if (self.instants[1:] > self.instants[:-1]).all():
            return np.arange(len(self.instants)), self.instants
        return pd.factorize(self.instants, sort=True)

    def take(self, rows: Ints | Mask) -> "Times":
        values = (getattr(self, item.name) for item in fields(self))
        arguments: list[Any] = [value[rows] if isinstance(value, np.ndarray) else value for value in values]
        return Times(*arguments)


def sort_distinct(times: Ints) -> Ints:
    """Return `np.unique(times)`, without the hash table that is slow on long time axes."""
    times = np.sort(times)
    return times[np.append(True, times[1:] != times[:-1])[: len(times)]]


def compute_density(timestamps: Ints) -> float:
    """Return the fraction of the span of `timestamps` that is covered at their median spacing, from 0 to 1."""
    gaps = np.diff(sort_distinct(timestamps)).astype(np.float64)
    return min(len(gaps) * float(np.quantile(gaps, 0.5, method="lower")) / gaps.sum(), 1.0) if len(gaps) else 1.0


def compute_regularity(distinct: Ints) -> float:
    """Return the fraction of the gaps between sorted, distinct times that are within 12% of the median gap."""
    gaps = np.diff(distinct[-50_000:]).astype(np.float64)
    return float((np.abs(gaps / np.quantile(gaps, 0.5, method="lower") - 1) < 0.12).mean()) if len(gaps) else 1.0
