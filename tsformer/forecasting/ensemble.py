"""A stored combination of a network's forecasts with simpler ones. It is all torch, so that it can be exported."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer.forecasting.inputs import ForecastInput
from tsformer.forecasting.ridge import Ridge


class Ensemble(NamedTuple):
    """How far a checkpoint moves its network's forecasts toward each simpler one, and scales its intervals."""

    ridge: Ridge | None = None
    ridge_weight: float = 0.0
    seasonal_naive_weight: float = 0.0
    naive_weight: float = 0.0
    interval_scale: float = 1.0

    @classmethod
    def pop_from_metadata(cls, metadata: dict[str, Any]) -> "Ensemble":
        weight, weights = metadata.pop("ridge", None), metadata.pop("shares", ())
        ensemble = cls(None if weight is None else Ridge(weight), *weights)
        return ensemble._replace(interval_scale=metadata.pop("stretch", 1.0))

    def get_metadata(self) -> dict[str, Any]:
        return {"ridge": self.ridge and self.ridge.weight, "shares": tuple(self[1:4]), "stretch": self.interval_scale}

    def combine(self, inputs: ForecastInput, centers: Tensor) -> Tensor:
        """Move the network's (2, B, F) medians and means."""
        history, horizon, shift = inputs.past_values, centers.size(-1), torch.zeros_like(centers)
        length = (~history.isnan()).cumsum(1).clamp(max=1).sum(1, keepdim=True)
        if self.ridge is not None:
            linear = self.ridge.forecast(history)[:, :horizon]
            is_long_enough = length >= self.ridge.weight.size(1)
            pull = self.ridge_weight * is_long_enough * (linear - centers[..., : linear.size(1)])
            shift = shift + F.pad(pull, (0, horizon - linear.size(1)))
        if self.seasonal_naive_weight or self.naive_weight:
            last, period = repeat_season(history, torch.ones_like(length), 1), inputs.season_lengths[:, :1]
            season = repeat_season(history, period.where(period <= length, 1).clamp(min=1), horizon)
            shift = shift + self.seasonal_naive_weight * (season.where(~season.isnan(), last) - centers)
            shift = shift + self.naive_weight * (last - centers)
        return centers + shift


def repeat_season(history: Tensor, lag: Tensor, horizon: int) -> Tensor:
    """(B, F): the latest value at each step's phase in a season of `lag` (B, 1) steps, or NaN if there is none."""
    length, steps = history.size(1), torch.arange(history.size(1), device=history.device)
    indices = steps.expand_as(history).where(~history.isnan(), -1)
    latest = torch.full_like(indices, -1).scatter_reduce(1, (steps + (lag - 1) * length) % lag, indices, "amax")
    chosen = latest.gather(1, torch.arange(horizon, device=history.device) % lag)
    return history.gather(1, chosen.clamp(min=0)).where(chosen >= 0, torch.nan)
