"""Many series, concatenated in one array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsformer.forecasting.data.calendars import Calendar, Ints
from tsformer.tables.table import convert_to_text

Floats = NDArray[np.float64]

HOLIDAY_COVARIATE = "tsformer/holiday"


@dataclass(frozen=True)
class Panel:
    """Series on regular calendars. Truncating a panel, or taking some of its series, copies no values.

    Attributes:
        keys: A row for each series: its ids, and the name of its `target`.
        values: Every series' steps, NaN where missing. A position is an index into it.
        starts: The position of each series' first value.
        stops: The position after its last.
        calendars: The calendars in use. Usually there is one.
        calendar_of: Which of them each series is on.
        shifts: What to add to a position of each series to get its step on that calendar.
        covariates: Columns of the same steps, once for all targets: index them by position modulo their length.
        ends: The position after the last row of each series, which may hold only covariates.
        season: Season lengths that the user gave.
        past: The covariates that are known only up to the present.
        holidays: The region whose public holidays the user asked for, such as US or DE-BY.
        paydays: Whether the user asked for the effects of each day of the month.
        neutralized: Covariates, or HOLIDAY_COVARIATE, whose effect a forecast must omit. A future covariate then stays
            at its usual value, a past covariate is ignored, and no holiday lies ahead.
    """

    keys: pd.DataFrame
    values: Floats
    starts: Ints
    stops: Ints
    calendars: tuple[Calendar, ...]
    calendar_of: Ints
    shifts: Ints
    ends: Ints
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    season: tuple[int, ...] = ()
    past: tuple[str, ...] = ()
    holidays: str | None = None
    paydays: bool = False
    neutralized: frozenset[str] = frozenset()

    @classmethod
    def from_arrays(
        cls, keys: pd.DataFrame, arrays: Sequence[Floats], calendars: Sequence[Calendar], first_steps: Sequence[int]
    ) -> "Panel":
        """Each series has its values, its calendar, and the step of its first value on that calendar."""
        lengths, indices = np.array([len(values) for values in arrays]), dict[Calendar, int]()
        calendar_of = np.array([indices.setdefault(calendar, len(indices)) for calendar in calendars])
        starts, stops = lengths.cumsum() - lengths, lengths.cumsum()
        return cls(
            keys, np.concatenate(arrays), starts, stops, tuple(indices), calendar_of, first_steps - starts, stops
        )

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Ints:
        return self.stops - self.starts

    @property
    def frequency(self) -> str:
        return " and ".join(list(dict.fromkeys(map(str, self.calendars)))[:3])

    @property
    def has_regressors(self) -> bool:
        return bool(len(self.covariates.columns) or self.holidays or self.paydays)

    def drop_regressors(self) -> "Panel":
        return replace(self, covariates=pd.DataFrame(), past=(), holidays=None, paydays=False)

    def find_discontinued(self, horizon: int) -> NDArray[np.bool_]:
        """Return the mask of the series that end well before the latest one."""
        return self.get_times(self.stops + get_discontinued_gap(horizon) - 1) <= self.get_times(self.stops - 1).max()

    def copy_values(self) -> "Panel":
        """Return a panel that holds only the rows of its own series, to send to another process."""
        sizes = self.ends - self.starts
        positions, offsets = concatenate_ranges(self.starts, sizes), sizes.cumsum() - sizes - self.starts
        covariates = self.covariates
        if len(covariates.columns):
            covariates = covariates.iloc[positions % len(covariates)].reset_index(drop=True)
        arrays = {name: getattr(self, name) + offsets for name in ("starts", "stops", "ends")}
        return replace(
            self, values=self.values[positions], covariates=covariates, shifts=self.shifts - offsets, **arrays
        )

    def get_names(self) -> list[str]:
        """Return the name of each series in messages and plots."""
        keys = self.keys if self.keys.shape[1] == 1 or self.keys["target"].nunique() > 1 else self.keys.iloc[:, :-1]
        return [" / ".join(row) for row in keys.astype("str").fillna("").to_numpy().tolist()]

    def take(self, series: Ints | NDArray[np.bool_] | slice) -> "Panel":
        """Return the selected series, which may be reordered or repeated."""
        arrays = {name: getattr(self, name)[series] for name in ("starts", "stops", "calendar_of", "shifts", "ends")}
        return replace(self, keys=self.keys.iloc[series].reset_index(drop=True), **arrays)

    def truncate(self, stops: Ints) -> "Panel":
        """Return the panel truncated before the positions `stops`."""
        return replace(self, stops=np.clip(stops, self.starts, self.stops))

    def split_chunks(self, steps: int, max_values: int = 2**20) -> Iterator["Panel"]:
        """Yield consecutive groups of series, with at most `max_values` values at `steps` for each series."""
        size = max(max_values // max(steps, 1), 1)
        return (self.take(slice(first, first + size)) for first in range(0, len(self), size))

    def get_windows(self, series: Ints, origins: Ints, before: int, after: int = 0) -> Floats:
        """Return (N, before + after) values around `origins`, with NaN outside each series."""
        positions = origins[:, None] + np.arange(-before, after)
        inside = (positions >= self.starts[series, None]) & (positions < self.stops[series, None])
        return np.where(inside, self.values.take(positions, mode="clip"), np.nan)

    def get_history(self, max_length: int) -> Floats:
        """Return up to `max_length` last steps of each series, (N, L). An all-NaN row gets the last known value."""
        history = self.get_windows(np.arange(len(self)), self.stops, max(min(max_length, int(self.lengths.max())), 1))
        for series in np.flatnonzero(np.isnan(history).all(1)).tolist():
            known = self.get_values(series)
            history[series, 0] = next(iter(known[~np.isnan(known)][-1:]), np.nan)
        return history

    def get_values(self, index: int) -> Floats:
        return self.values[self.starts[index] : self.stops[index]]

    def get_times(self, positions: Ints) -> Ints:
        """Return the times of (N,) or (N, F) positions, as integers that are comparable between series."""
        steps, times = (positions.T + self.shifts).T, np.empty_like(positions)
        for calendar, series in self.group_by_calendar():
            times[series] = calendar.get_times(steps[series])
        return times

    def get_timestamps(self, positions: Ints) -> pd.Index:
        """Return the timestamps of (N,) or (N, F) positions, flattened."""
        steps = (positions.T + self.shifts).T
        if len(self.calendars) == 1:
            return self.calendars[0].get_timestamps(steps.ravel())
        order = np.arange(positions.size).reshape(positions.shape)
        first, *others = (
            calendar.get_timestamps(steps[series].ravel()) for calendar, series in self.group_by_calendar()
        )
        return first.append(others)[np.argsort(np.concatenate([order[s].ravel() for _, s in self.group_by_calendar()]))]

    def group_by_calendar(self) -> Iterator[tuple[Calendar, Ints]]:
        """Yield each calendar in use with the indices of its series."""
        if len(self.calendars) == 1 and len(self):
            return iter([(self.calendars[0], np.arange(len(self)))])
        groups = pd.Series(self.calendar_of).groupby(self.calendar_of).indices
        return ((self.calendars[index], series) for index, series in groups.items())


def get_discontinued_gap(horizon: int) -> int:
    """Return the steps without a value, up to the end of the table, from which a series counts as discontinued."""
    return min(max(horizon, 3), 30)


def hash_ids(ids: pd.DataFrame) -> NDArray[np.uint64]:
    """Return a hash of each row. Like the reader, it ignores dtypes, letter case and surrounding spaces."""
    hashes = np.zeros(len(ids), np.uint64)
    for _, column in ids.items():
        codes, distinct = column.factorize(use_na_sentinel=False)
        text = convert_to_text(pd.Series(distinct)).fillna("").str.strip().str.lower()
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(text.to_numpy(object), categorize=False)[codes]
    return hashes


def find_usual_value(values: Floats, is_categorical: bool) -> float:
    """Return the mode of category codes or the lower median of numbers, ignoring NaN."""
    known = values[~np.isnan(values)]
    if not len(known):
        return np.nan
    return float(
        np.bincount(known.astype(np.int64)).argmax() if is_categorical else np.quantile(known, 0.5, method="lower")
    )


def concatenate_ranges(starts: Ints, counts: Ints) -> Ints:
    """Return the concatenation of `arange(start, start + count)` for each pair."""
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
