"""The metadata that a checkpoint stores about its training data."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.tables.options import ReadOptions


def build_metadata(panel: Panel, options: ReadOptions, horizon: int) -> dict[str, Any]:
    """Return the metadata. It has `periods` only if all series have the same season lengths."""
    seasons = np.unique(get_season_lengths(panel), axis=0).tolist()
    shared = {"periods": seasons[0]} if len(seasons) == 1 else {}
    return {"read": asdict(options), "frequency": panel.frequency, "horizon": horizon} | shared
