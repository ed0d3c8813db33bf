"""The past values in units that suit any series."""

from typing import NamedTuple

import torch
from torch import Tensor

from tsformer.forecasting.models.calendar_patchtst.operators import compress, compute_mean, shift_right

MAX_COMPRESSED = 13
# Values are clipped this many 5%-to-95% ranges outside that range: for the scale, and for the regressions.
SCALE_MARGIN, VIEW_MARGIN = 10, 60


class Target(NamedTuple):
    """A normalized batch of series. Missing steps hold 0.

    Attributes:
        compressed: (B, T), the standardized values after `compress`. The network reads and predicts these units.
        views: (B, T, V), the standardized values and their logarithm, for additive and for multiplicative effects.
        observed: (B, T), 1 where there is a value.
        is_zero: (B, T), 1 where that value is 0.
        started: (B, T), true from the first value on.
        age: (1, T), from T down to 1.
        recency: (B, T), weights that fall slowly with age.
        length: (B, 1), the started steps.
        noise: (B, 1), the mean absolute first difference of `compressed`.
        loc: (B, 1), in the input's dtype.
        scale: (B, 1), in the input's dtype.
        radius: (B, 1), the standardized distance from `loc` to the pole of the logarithm.
        zero: (B, 1), 0 in compressed units.
        is_non_negative: (B, 1).
        resolution: (B, 1), 1 in standardized units for a series of integers, and otherwise 0.
    """

    compressed: Tensor
    views: Tensor
    observed: Tensor
    is_zero: Tensor
    started: Tensor
    age: Tensor
    recency: Tensor
    length: Tensor
    noise: Tensor
    loc: Tensor
    scale: Tensor
    radius: Tensor
    zero: Tensor
    is_non_negative: Tensor
    resolution: Tensor

    @classmethod
    def from_values(cls, past_values: Tensor) -> "Target":
        age = torch.arange(past_values.size(1), 0, -1, device=past_values.device).float()[None]
        observed, values = (~past_values.isnan()).float(), past_values.nan_to_num()
        started = (observed.cumsum(1) > 0) | (age == 1)
        length = started.sum(1, keepdim=True).float()
        recency = observed / (age + 0.1 * length + 4)

        clipped, viewed = _clip_extremes(values, observed)
        loc = compute_mean(clipped, recency.to(values.dtype))
        scale = 1.25 * compute_mean((clipped - loc).abs(), recency.to(values.dtype))
        scale = scale.maximum(30 * torch.finfo(values.dtype).eps * loc.abs()).clamp(min=1e-30)
        linear, origin = ((clipped - loc) / scale).float() * observed, (loc / scale).float()
        viewed = ((viewed - loc) / scale).clamp(-600.0, 600.0).float() * observed
        radius = origin.clamp(0.05, 100.0).maximum(-1.06 * viewed.amin(1, keepdim=True))
        views = torch.stack([viewed, radius * (viewed / radius).log1p()], -1)
        compressed = compress(((values - loc) / scale).clamp(-1e6, 1e6).float())
        compressed = compressed.clamp(-MAX_COMPRESSED, MAX_COMPRESSED) * observed

        paired = observed * shift_right(observed) * (age < length)
        noise = compute_mean((compress(linear) - shift_right(compress(linear))).abs(), paired * recency)
        noise = noise + 0.004 + (paired.sum(1, keepdim=True) == 0).float()
        is_integer = (values - values.round()).abs().amax(1, keepdim=True) == 0
        return cls(
            compressed, views, observed, (past_values == 0).float(), started, age, recency, length, noise, loc, scale,
            radius, compress(-origin), values.amin(1, keepdim=True) >= 0, is_integer / scale.float().clamp(min=0.05),
        )  # fmt: skip

    def convert_views(self, x: Tensor) -> Tensor:
        """(B, J, n, V) values of the two views to (B, J, 2 * n) compressed ones."""
        radius = self.radius[..., None]
        return compress(torch.cat([x[..., 0], radius * (x[..., 1] / radius).clamp(max=6).expm1()], -1))

    def divide_by_noise(self, x: Tensor) -> Tensor:
        """(B, ...) differences relative to `noise`, with compressed tails."""
        return torch.asinh(x / self.noise[(...,) + (None,) * (x.ndim - 2)])


def _clip_extremes(values: Tensor, observed: Tensor) -> list[Tensor]:
    """A sentinel such as 999999 must not set the scale."""
    ordered = values.masked_fill(observed == 0, torch.inf).sort(1).values.nan_to_num(posinf=0)
    last = observed.sum(1, keepdim=True).clamp(min=1) - 1
    low, high = (ordered.gather(1, index.long()) for index in ((0.05 * last).ceil(), (0.95 * last).floor()))
    margins = [count * (high - low) for count in (SCALE_MARGIN, VIEW_MARGIN)]
    return [torch.where(margin > 0, values.maximum(low - margin).minimum(high + margin), values) for margin in margins]
