"""The validation split of the user's series, on which every choice between models is made."""

from dataclasses import dataclass

import numpy as np

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.windows import Windows, compute_scales
from tsformer.forecasting.forecasts import Forecasts, Model, compute_pinball_loss

VALIDATION_DIVISOR = 5  # the last fifth of each series
MAX_WINDOWS = 500
QUANTILE_LEVELS = (0.1, 0.5, 0.9)
MIN_GAIN = 0.01
MIN_T_STATISTIC = 2
MIN_BLOCKS = 6
INTERVAL_SCALES = sorted(
    2 ** np.linspace(-3, 1, 41), key=lambda scale: abs(scale - 1)
)  # a tie selects the scale nearest 1


@dataclass(frozen=True)
class ValidationSplit:
    """Forecast origins in the last fifth of each series.

    Attributes:
        training: The series without that fifth, which is all that may be trained on.
        past: For each origin, a series that stops there.
        actual: (N, F), the values after each origin.
        scales: (N, 1), the divisor of each origin's errors.
        blocks: (N,), an index for each series and span of one horizon. Windows in a block overlap.
    """

    training: Panel
    past: Panel
    actual: Floats
    scales: Floats
    blocks: Ints

    @classmethod
    def from_panel(cls, panel: Panel, horizon: int) -> "ValidationSplit":
        """The series are sorted by their values first, so that no result depends on their names or order."""
        panel = panel.take(np.lexsort([[np.nansum(panel.get_values(i)) for i in range(len(panel))], panel.lengths]))
        sizes = np.maximum(panel.lengths // VALIDATION_DIVISOR, np.minimum(horizon, panel.lengths // 3))
        training = panel.truncate(panel.stops - sizes)
        series, origins = Windows.from_first_origins(panel, training.stops, horizon).sample_origins(
            min(MAX_WINDOWS, 200_000 // horizon)
        )
        spans = np.stack([series, (origins - training.stops[series]) // horizon])
        blocks = np.unique(spans, axis=1, return_inverse=True)[1].ravel()
        actual = panel.get_windows(series, origins, 0, horizon)
        return cls(training, panel.take(series).truncate(origins), actual, compute_scales(panel)[series, None], blocks)

    @property
    def block_count(self) -> int:
        return int(self.blocks.max(initial=-1)) + 1

    def predict(self, model: Model) -> Forecasts:
        return model.forecast_panel(self.past, self.actual.shape[1], QUANTILE_LEVELS)

    def compute_losses(self, quantiles: Floats) -> Floats:
        """The mean pinball loss of each block. A missing value adds nothing."""
        errors = np.nan_to_num((self.actual[..., None] - quantiles) / self.scales[..., None])
        return np.bincount(self.blocks, compute_pinball_loss(errors, QUANTILE_LEVELS).mean((1, 2))) / np.bincount(
            self.blocks
        )

    def compute_significant_gain(self, incumbent: Forecasts, challenger: Forecasts) -> float:
        """The fraction of the loss that `challenger` saves, or 0 unless a paired t-test over the blocks supports it."""
        losses = self.compute_losses(incumbent.quantiles)
        savings = losses - self.compute_losses(challenger.quantiles)
        gain = savings.mean() / (losses.mean() + 1e-12)
        is_significant = savings.mean() * np.sqrt(len(savings) - 1) > MIN_T_STATISTIC * savings.std()
        return float(gain) if is_significant and gain > MIN_GAIN else 0.0

    def fit_interval_scale(self, forecasts: Forecasts) -> float:
        """The factor on the intervals with the least pinball loss, shrunk toward 1 by the exponent n / (n + 15)."""
        median, count = forecasts.median[..., None], self.block_count
        losses = [self.compute_losses(median + x * (forecasts.quantiles - median)).mean() for x in INTERVAL_SCALES]
        return float(INTERVAL_SCALES[np.argmin(losses)] ** (count / (count + 15)))
