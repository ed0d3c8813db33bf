"""The windows of a panel, indexed without copying their values."""

from dataclasses import dataclass

import numpy as np

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel

MAX_SCALE_LENGTH = 2**20


@dataclass(frozen=True)
class Windows:
    """For each series, `counts` forecast origins from `first` on. Nothing outside the panel is ever read."""

    panel: Panel
    first: Ints
    counts: Ints

    @classmethod
    def from_first_origins(cls, panel: Panel, first: Ints, horizon: int) -> "Windows":
        """Every origin from `first` whose horizon lies in the panel, or just `first` where less than that is left."""
        first = np.maximum(first, panel.starts + 1)
        return cls(panel, first, np.maximum(panel.stops - horizon + 1 - first, first < panel.stops))

    @classmethod
    def from_training_panel(cls, panel: Panel, context: int, horizon: int) -> "Windows":
        """The training windows. They have a full context, except in series that would leave too few."""
        return cls.from_first_origins(panel, panel.starts + np.minimum(context, panel.lengths // 4), horizon)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def get_origins(self, indices: Ints) -> tuple[Ints, Ints]:
        """The series and the origin of each window."""
        ends = self.counts.cumsum()
        series = ends.searchsorted(indices, "right")
        return series, self.first[series] + indices - (ends - self.counts)[series]

    def sample_origins(self, max_count: int) -> tuple[Ints, Ints]:
        """The series and origins of up to `max_count` windows, sampled with a fixed seed."""
        return self.get_origins(
            np.sort(np.random.default_rng(0).choice(len(self), min(max_count, len(self)), replace=False))
        )


def compute_scales(panel: Panel) -> Floats:
    """The standard deviation of each series, and 1 for a constant one."""
    latest = (panel.get_values(index)[-MAX_SCALE_LENGTH:] for index in range(len(panel)))
    known = (values[~np.isnan(values)] for values in latest)
    return np.array([(values.std() if len(values) and np.ptp(values) else 1.0) for values in known])
