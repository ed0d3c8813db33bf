"""Detects a last period that is incomplete, such as the month to date."""

import re

import numpy as np
import pandas as pd

from tsformer.forecasting.data.frequency import infer_calendar
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.tables.observations import Observations
from tsformer.tables.time_units import DAY, WEEK
from tsformer_core.io.tables import format_iso_times

MIN_HISTORY = 6
MAX_HISTORY = 60
REASON = "a partial period; --last-period complete keeps it"


def remove_early_last_rows(data: Observations) -> None:
    """Remove the latest rows if they are dated well inside a week or a longer period of an otherwise exact calendar."""
    ranks, distinct = data.times.factorized
    if data.times.is_counter or len(distinct) <= MIN_HISTORY or np.median(np.diff(distinct[-MAX_HISTORY:])) < WEEK:
        return
    wall = np.sort(pd.unique(data.times.wall))
    fit = infer_calendar(wall[:-1])
    steps, offsets = fit.calendar.floor(wall[-2:]), fit.calendar.find_nearest_steps(wall[-1:])[1]
    is_soon_after = fit.calendar.find_nearest_steps(wall[-1:])[0][0] == steps[0]
    if (
        fit.exact_fraction == 1
        and steps[0] == steps[1]
        and (offsets[0] > 0.2 or is_soon_after)
        and wall[-1] - wall[-2] >= DAY
    ):
        data.remove_rows(ranks == len(distinct) - 1, REASON)


def remove_partial_last_step(panel: Panel, data: Observations, is_known_partial: bool) -> Panel:
    """Return `panel` without its latest step if `is_known_partial`, or if the values of a file show that it is."""
    last_times = panel.get_times(panel.stops - 1)
    is_latest = (last_times == last_times.max()) & (panel.lengths > 1)
    if not is_latest.any() or not (is_known_partial or _is_partial(panel.take(is_latest), data)):
        return panel
    latest = panel.take(is_latest)
    data.table.notes.append(f"ignored {format_iso_times(latest.get_timestamps(latest.stops - 1))[0]}: {REASON}")
    return panel.truncate(panel.stops - is_latest)


def _is_partial(panel: Panel, data: Observations) -> bool:
    """A data frame is taken as it is: the caller expects the forecast to follow its last row."""
    start, stop = panel.take(slice(1)).get_times(panel.stops[:1, None] + np.array([-1, 0]))[0]
    if data.table.original is not None or data.times.is_counter or stop - start < WEEK:
        return False
    dates = re.findall(r"\b(20\d\d)-?([01]\d)-?([0-3]\d)\b", data.table.remarks)
    exported = pd.to_datetime(["-".join(parts) for parts in dates], errors="coerce", format="%Y-%m-%d").max()
    is_exported_early = pd.notna(exported) and start < exported.value // 1000 < stop - 2 * DAY
    if stop - start > 100 * DAY and not is_exported_early:  # a year that collapses is more often a real one
        return False
    history = panel.get_history(MAX_HISTORY)
    votes = [_has_collapsed(history[rows], is_exported_early) for rows in panel.keys.groupby("target").indices.values()]
    return bool(np.mean(votes) >= 0.5)


def _has_collapsed(history: Floats, is_exported_early: bool) -> bool:
    """Return whether the last values are below every recent one, after a fall far larger than the earlier changes."""
    totals = np.nansum(history, axis=0)[~np.isnan(history).all(axis=0)]
    if len(totals) <= MIN_HISTORY or np.isnan(history[:, -1]).all() or (totals[:-1] <= 0).any() or totals[-1] < 0:
        return False
    changes, last_ratio = np.abs(np.diff(np.log(totals[:-1]))), totals[-1] / totals[-2]
    is_widespread = (history[:, -1] > 0.9 * history[:, -2]).mean() < 0.25
    if is_exported_early:
        return bool(is_widespread and last_ratio < np.exp(-2 * np.median(changes)) and totals[-1] < totals[-4:-1].min())
    return bool(
        is_widespread
        and last_ratio < np.exp(-1.5 * np.quantile(changes, 0.95))
        and totals[-1] < 0.6 * totals[-13:-1].min()
    )
