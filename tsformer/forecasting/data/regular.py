"""A fast path for a frame that holds one clean series. The general reader takes longer than the network on those."""

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import DAY, HOUR, WEEK, Fixed, Monthly
from tsformer.forecasting.data.panel import Panel
from tsformer.tables.keywords import get_time_part, has_time_word
from tsformer.tables.numbers import MAX_MAGNITUDE
from tsformer.tables.options import ReadOptions, as_list
from tsformer.tables.values import find_sentinel

MIN_LENGTH = 8
CALENDARS = (Monthly(), Fixed(DAY), Fixed(WEEK), Fixed(HOUR), Monthly(3))


def read_regular_series(source: object, options: ReadOptions) -> tuple[Panel, dict[str, list[str]]] | None:
    """Return the panel and the column roles that the general reader would, or None if it has anything to decide.

    The frame must have a time column or index without gaps, one column of finite numbers, and at most a constant id.
    """
    given = {name for name, value in vars(options).items() if value is not None}
    if not isinstance(source, pd.DataFrame) or source.shape[1] > 3 or given - {"time", "id", "target"}:
        return None
    if len(source) < MIN_LENGTH or not source.columns.is_unique:
        return None
    columns = dict(source.items())
    if isinstance(source.index, pd.DatetimeIndex) and source.index.name not in (None, *columns):
        columns[source.index.name] = source.index
    elif source.index.name is not None or source.index.dtype.kind != "i":
        return None
    if not all(isinstance(name, str) and name.isidentifier() for name in columns):
        return None
    time, target = (
        [name for name, column in columns.items() if isinstance(column.dtype, np.dtype) and column.dtype.kind in kinds]
        for kinds in ("M", "fi")
    )
    ids = [name for name in columns if name not in (*time, *target)]
    is_conventional = options.id is None and (ids, time, target) == (["unique_id"], ["ds"], ["y"])
    has_roles = len(ids) <= len(time) == len(target) == 1 and (is_conventional or as_list(options.id) == ids)
    if not has_roles or as_list(options.time) not in ([], time) or as_list(options.target) not in ([], target):
        return None
    values, times = columns[target[0]].to_numpy(np.float64), columns[time[0]].to_numpy()
    is_clean = (np.abs(values) <= MAX_MAGNITUDE).all() and find_sentinel(values) is None and not np.isnat(times).any()
    if not is_clean or get_time_part(target[0]) or has_time_word(target[0]):
        return None
    if ids and ((labels := columns[ids[0]]).hasnans or labels.nunique() > 1 or not str(labels.iloc[0]).strip()):
        return None
    times = times.astype("datetime64[us]").astype(np.int64)
    for calendar in (candidate.shift_through(int(times[0])) for candidate in CALENDARS):
        first_step = int(calendar.floor(times[:1])[0])
        if np.array_equal(calendar.get_times(first_step + np.arange(len(times))), times):
            keys = {"id": columns[ids[0]].iloc[:1].reset_index(drop=True)} if ids else {}
            roles = {"time": time, "id": ids, "target": target, "past": [], "future": []}
            return Panel.from_arrays(pd.DataFrame(keys | {"target": target}), [values], [calendar], [first_step]), roles
    return None
