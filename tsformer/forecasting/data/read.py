"""Reads a file or a data frame into a panel."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tsformer.forecasting.data.aggregation import align_to_periods
from tsformer.forecasting.data.alignment import align_timestamps
from tsformer.forecasting.data.assembly import assemble_panel
from tsformer.forecasting.data.calendars import Monthly
from tsformer.forecasting.data.frequency import Frequency
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.data.partial_periods import remove_early_last_rows, remove_partial_last_step
from tsformer.forecasting.data.regular import read_regular_series
from tsformer.tables.options import ReadOptions
from tsformer.tables.reader import read_observations
from tsformer.tables.sources import Source
from tsformer.tables.table import format_names
from tsformer_core.io.tables import format_iso_times


@dataclass(frozen=True)
class Reading:
    """A panel, and how it was read.

    Attributes:
        panel: The series.
        summary: One line with their number, frequency, span and targets.
        notes: Assumptions and ignored rows.
        skipped: The cause for each series that is not in `panel`.
        past: The names of the past covariates.
        future: The names of the future covariates.
        roles: The columns of each role: `time`, `id`, `target`, `past` and `future`.
        skipped_keys: The ids and the target of each skipped series, indexed by its name.
    """

    panel: Panel
    summary: str
    notes: list[str]
    skipped: dict[str, str]
    past: list[str]
    future: list[str]
    roles: dict[str, list[str]] = field(default_factory=dict)
    skipped_keys: pd.DataFrame = field(default_factory=pd.DataFrame)


def read(source: Source, options: ReadOptions | None = None) -> Reading:
    options = options or ReadOptions()
    if regular := read_regular_series(source, options):
        panel, roles = regular
        return Reading(panel, _summarize(panel, roles), [], {}, [], [], roles, panel.keys[:0])
    calendar = Frequency.parse(options.freq).labels if options.freq else None
    month_count = calendar.months if isinstance(calendar, Monthly) and not options.aggregate else None
    data = read_observations(source, options, month_count)
    if options.aggregate:
        panel, skipped, skipped_keys = assemble_panel(data, align_to_periods(data, options), options)
    else:
        row_count = len(data.series)
        if options.last_period is None:
            remove_early_last_rows(data)
        is_decided = len(data.series) < row_count or options.last_period == "complete"
        panel, skipped, skipped_keys = assemble_panel(data, align_timestamps(data, options.freq), options)
        if not is_decided:
            panel = remove_partial_last_step(panel, data, options.last_period == "partial")
    time = [data.table.time_column] if data.table.time_column else []
    roles = {"time": time, "id": data.ids, "target": data.targets, "past": data.past, "future": data.future}
    return Reading(
        panel, _summarize(panel, roles), data.table.notes, skipped, data.past, data.future, roles, skipped_keys
    )


def format_span(panel: Panel) -> str:
    times = panel.get_timestamps(np.column_stack([panel.starts, panel.stops - 1]))
    first, last = format_iso_times(times[[times.argmin(), times.argmax()]])
    return f"{first} to {last}"


def _summarize(panel: Panel, roles: dict[str, list[str]]) -> str:
    ids = f" by {format_names(roles['id'])}" if roles["id"] else ""
    targets = f"target{'s' * (len(roles['target']) > 1)} {format_names(roles['target'])}"
    return f"{len(panel):,} series{ids}, {panel.frequency}, {format_span(panel)}, {targets}"
