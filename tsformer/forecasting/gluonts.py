"""A GluonTS predictor, for evaluation harnesses such as GIFT-Eval's. Importing this module needs GluonTS."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from gluonts.model.forecast import QuantileForecast
from gluonts.model.predictor import Predictor as BasePredictor

from tsformer.forecasting.data.calendars import Calendar
from tsformer.forecasting.data.frequency import infer_calendar
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.fitting.options import TRAINED_MODELS, ModelOptions, load_checkpoint
from tsformer.forecasting.forecasts import Model, resolve_horizon, resolve_quantile_levels
from tsformer.forecasting.predictor import Predictor
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike

DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
BATCH_SIZE = 256


class GluonTSPredictor(BasePredictor):
    """Forecasts the `target` of each entry from its `start` on. The variates of a (D, T) target are independent.

    Args:
        prediction_length: Steps to forecast.
        quantiles: The quantile levels of the forecasts, which also hold the mean.
        model: A model that needs no training: `patchtst` (the default), `chronos-2`, `naive` or `seasonal-naive`.
        checkpoint: A saved model, or a `Predictor`, in place of `model`.
    """

    def __init__(
        self,
        prediction_length: int,
        quantiles: Sequence[float] = DECILES,
        model: str | None = None,
        checkpoint: PathLike | Predictor | None = None,
    ) -> None:
        super().__init__(resolve_horizon(prediction_length, {}))
        require(model not in TRAINED_MODELS, f"model {model} needs training: pass a checkpoint")
        self.levels = resolve_quantile_levels(quantiles, {})
        self.options = ModelOptions(model, load_checkpoint(checkpoint))
        self.model: Model | None = None

    def predict(self, dataset: Iterable[dict[str, Any]], **_: Any) -> Iterator[QuantileForecast]:
        keys = ["mean", *map(str, self.levels)]
        for entries in batched(dataset, BATCH_SIZE):
            targets = [np.asarray(entry["target"], np.float64) for entry in entries]
            panel = _build_panel(targets, [entry["start"] for entry in entries])
            self.model = self.model or self.options.fit(panel, self.prediction_length)
            forecasts = self.model.forecast_panel(panel, self.prediction_length, self.levels)
            rows = np.concatenate([forecasts.mean[..., None], forecasts.quantiles], -1)
            splits = np.cumsum([len(np.atleast_2d(target)) for target in targets])[:-1]
            for entry, target, entry_rows in zip(entries, targets, np.split(rows, splits), strict=True):
                arrays = entry_rows.T if target.ndim == 2 else entry_rows[0].T
                yield QuantileForecast(arrays, entry["start"] + target.shape[-1], keys, item_id=entry.get("item_id"))


def _build_panel(targets: list[np.ndarray], starts: list[pd.Period]) -> Panel:
    """An infinite value is missing, and a series with no values at all is forecast as zero."""
    arrays, grids = [], []
    for target, start in zip(targets, starts, strict=True):
        for values in np.atleast_2d(target):
            is_finite = np.isfinite(values)
            arrays.append(np.where(is_finite, values, np.nan) if is_finite.any() else np.zeros(max(len(values), 1)))
            grids.append(_infer_grid(start))
    calendars, first_steps = zip(*grids, strict=True)
    return Panel.from_arrays(pd.DataFrame({"target": ["target"] * len(arrays)}), arrays, calendars, first_steps)


@lru_cache(maxsize=4096)
def _infer_grid(start: pd.Period) -> tuple[Calendar, int]:
    """Return the calendar of the periods from `start` on, and the step of `start`."""
    times = pd.period_range(start, periods=32).to_timestamp().as_unit("us").asi8
    calendar = infer_calendar(times).calendar
    return calendar, int(calendar.find_nearest_steps(times[:1])[0][0])
