"""A ridge regression from a window's history to its future."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.windows import Windows, compute_scales
from tsformer.forecasting.models.parts import Scale, last_steps
from tsformer_core.kernels import linear

MAX_WINDOWS = 60_000
CHUNK_SIZE = 4096
PENALTIES = np.logspace(-4, 1, 11)  # as fractions of the mean eigenvalue


@dataclass(frozen=True)
class Ridge:
    """One (F, L) map for all series, between values less the mean of their history."""

    weight: Tensor

    @classmethod
    def fit(cls, panel: Panel, context: int, horizon: int) -> "Ridge":
        """The penalty is the one under which the first four fifths of each series best forecast the rest."""
        scales = compute_scales(panel)
        training = panel.truncate(panel.stops - panel.lengths // 5)
        moments = [
            _compute_moments(windows, scales, context, horizon, MAX_WINDOWS * fifths // 5)
            for windows, fifths in (
                (Windows.from_training_panel(training, context, horizon), 4),
                (Windows.from_first_origins(panel, training.stops - horizon + 1, horizon), 1),
            )
        ]
        (gram, cross), (validation_gram, validation_cross) = moments
        values, vectors = torch.linalg.eigh(gram)
        projected, rotated_gram, rotated_cross = (
            vectors.T @ cross,
            vectors.T @ validation_gram @ vectors,
            vectors.T @ validation_cross,
        )

        def compute_validation_error(penalty: float) -> float:
            weight = projected / (values[:, None] + penalty)
            return float((weight * (rotated_gram @ weight - 2 * rotated_cross)).sum())

        penalty = min(
            PENALTIES * float(values.mean() + validation_gram.diag().mean() / 100) + 1e-9, key=compute_validation_error
        )
        weight = torch.linalg.solve(gram + validation_gram + penalty * torch.eye(context), cross + validation_cross)
        return cls(weight.T.float().contiguous())

    def predict(self, panel: Panel) -> Floats:
        """(N, F)."""
        context = self.weight.size(1)
        return torch.cat(
            [self.forecast(torch.from_numpy(part.get_history(context))) for part in panel.split_chunks(context)]
        ).numpy()

    def forecast(self, history: Tensor) -> Tensor:
        """(B, L) to (B, F)."""
        history = last_steps(history, self.weight.size(1))
        scale = Scale.of(history)
        return linear(scale.normalise(history), self.weight.to(history.device)) * scale.deviation + scale.mean


def _compute_moments(
    windows: Windows, scales: Floats, context: int, horizon: int, max_count: int
) -> tuple[Tensor, Tensor]:
    """XᵀX and XᵀY, a chunk of windows at a time. A missing value is imputed with its window's mean."""
    total = torch.zeros(context, context + horizon, dtype=torch.float64)
    series, origins = windows.sample_origins(max_count)
    for first in range(0, len(series), CHUNK_SIZE):
        chunk = slice(first, first + CHUNK_SIZE)
        values = torch.from_numpy(windows.panel.get_windows(series[chunk], origins[chunk], context, horizon))
        centered = (values - values[:, :context].nanmean(1, keepdim=True)) / torch.from_numpy(
            scales[series[chunk], None]
        )
        steps = centered.nan_to_num().float().T.contiguous()
        total += linear(steps[:context], steps)
    return total[:, :context], total[:, context:]
