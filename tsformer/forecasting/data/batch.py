"""What a data module hands to the forecasting task."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.inputs import ForecastInput
from tsformer_core.errors import require
from tsformer_core.kernels import copy_to_device


class Batch(NamedTuple):
    """Windows of single series, in their own units, NaN where a value is missing.

    Attributes:
        inputs: What is known at each window's origin.
        future_values: (B, F).
        scale: (B, 1) or (B, F), the divisor of the errors, so that large series do not dominate the loss.
        seeds: A seed for each window.
    """

    inputs: ForecastInput
    future_values: Tensor
    scale: Tensor
    seeds: list[int] | None = None


def convert_batch(batch: Any) -> Batch:
    """Accept `(past_values, future_values)` from any DataLoader. Errors are then in the values' own units."""
    if isinstance(batch, Batch):
        return batch
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2 and all(getattr(x, "ndim", 0) == 2 for x in batch)
    require(is_pair, "a forecasting task needs batches of (past_values, future_values), shaped (B, L) and (B, F)")
    past_values, future_values = (x if x.is_floating_point() else x.float() for x in batch)
    inputs = convert_past_values(past_values, future_values.size(1))
    return Batch(
        inputs, future_values, torch.ones_like(future_values), torch.randint(2**31, (len(past_values),)).tolist()
    )


def convert_past_values(past_values: Tensor, horizon: int) -> ForecastInput:
    """(B, L) values with no known seasons or dates."""
    return ForecastInput(past_values, horizon, past_values.new_zeros(len(past_values), 2, dtype=torch.long))


def gather_windows(values: Tensor, origins: Ints, starts: Ints, stops: Ints, before: int, after: int) -> Tensor:
    """`Panel.windows`, on the device that holds the values."""
    origin, start, stop = copy_to_device(torch.from_numpy(np.stack([origins, starts, stops])), values.device)[..., None]
    positions = origin + torch.arange(-before, after, device=values.device)
    return values[positions.clamp(0, len(values) - 1)].where((positions >= start) & (positions < stop), torch.nan)
