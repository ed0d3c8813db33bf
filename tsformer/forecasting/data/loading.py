"""The options that turn a source into a job's panel, and the log of what the job assumed and skipped."""

import logging
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tsformer.forecasting.data.calendars import Counter
from tsformer.forecasting.data.read import Reading, read
from tsformer.tables.options import FILE_OPTIONS, ReadOptions, create_options
from tsformer.tables.sources import Source
from tsformer.tables.table import format_names
from tsformer_core.errors import SkippedSeriesWarning, require

logger = logging.getLogger(__name__)

MAX_TIME = np.datetime64("9999-12-31", "us").astype(np.int64)


@dataclass
class JobLog:
    """The summary, the notes and the skipped series of a job. Unless `is_quiet`, each is logged as it is added."""

    is_quiet: bool = False
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def add_reading(self, reading: Reading) -> None:
        self.set_summary(reading.summary)
        self.add_notes(*reading.notes)
        self.add_skipped(reading.skipped)

    def set_summary(self, summary: str) -> None:
        self.summary = summary
        if not self.is_quiet:
            logger.info(summary)

    def add_notes(self, *notes: str, level: int = logging.INFO) -> None:
        self.notes += notes
        for note in () if self.is_quiet else notes:
            logger.log(level, note)

    def add_skipped(self, causes: dict[str, str]) -> None:
        """`causes` maps the name of each series to a phrase that follows "with"."""
        self.skipped |= causes
        names_by_cause: dict[str, list[str]] = {}
        for name, cause in causes.items():
            names_by_cause.setdefault(cause, []).append(name)
        for cause, names in names_by_cause.items():
            note = f"left out {len(names):,} series with {cause}: {format_names(names, len(names))}"
            self.add_notes(note, level=logging.WARNING)

    def attach(self, table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
        """Store the log in `table.attrs`, and warn of skipped series, since other kinds of frame have no `attrs`."""
        skipped = list(self.skipped)
        table.attrs = {"summary": self.summary, "notes": self.notes, "skipped": skipped, "read": asdict(options)}
        if skipped:
            warnings.warn(SkippedSeriesWarning(self.skipped), skip_file_prefixes=(str(Path(__file__).parents[1]),))
        return table


@dataclass(frozen=True)
class DataOptions:
    """How to read a source, which special days to add, and the frequency that a checkpoint requires."""

    read: ReadOptions
    holidays: str | None = None
    calendar: bool = False
    frequency: str | None = None

    @classmethod
    def from_arguments(
        cls, metadata: dict[str, Any], reading: dict[str, Any], holidays: str | None, calendar: bool
    ) -> Self:
        """A checkpoint's `metadata` supplies each option that is not given."""
        create_options(reading)
        stored = {name: value for name, value in metadata.get("read", {}).items() if name not in FILE_OPTIONS}
        return cls(
            create_options(stored | {name: value for name, value in reading.items() if value is not None}),
            holidays or metadata.get("holidays"),
            calendar or metadata.get("calendar", False),
            metadata.get("frequency"),
        )

    def load(self, source: Source, horizon: int = 0) -> Reading:
        """Read `source`, and validate that its series can be forecast for `horizon` steps."""
        reading = read(source, self.read)
        panel = replace(reading.panel, holidays=self.holidays, paydays=self.calendar)
        is_dated = not any(isinstance(calendar, Counter) for calendar in panel.calendars)
        require(is_dated or not (self.holidays or self.calendar), "--holidays and --calendar need a column of dates")
        require(
            self.frequency in (None, panel.frequency),
            f"checkpoint frequency {self.frequency!r} does not match data frequency {panel.frequency!r}: "
            "resample with --freq and --aggregate, or omit --checkpoint",
        )
        for calendar, series in panel.group_by_calendar() if is_dated else ():
            last_step = int((panel.stops + panel.shifts)[series].max())
            start, stop = calendar.get_times(np.array([last_step, last_step + 1])).tolist()
            require(start + (stop - start) * horizon < MAX_TIME, f"--horizon {horizon} runs past the year 9999")
        return replace(reading, panel=panel)
