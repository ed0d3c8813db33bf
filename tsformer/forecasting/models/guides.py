"""Classical forecasts of a series, which the pretrained network reads and then mixes step by step.

They carry seasons of any length, so the network need not find them among its patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.kernels import get_constant

CHANNEL_COUNT = 11
GUIDE_COUNT = 12
STATISTIC_COUNT = 7


class GuideFeatures(NamedTuple):
    """The network's inputs.

    Attributes:
        steps: (B, CHANNEL_COUNT, L + F) inputs for each step, past and future.
        guides: (B, F, GUIDE_COUNT) terms to be weighted and added to `level`.
        level: (B, 1), the recent level without its seasons.
        statistics: (B, STATISTIC_COUNT) about the whole series.
        noise: (B, 1), the typical change in one step, without the seasons.
    """

    steps: Tensor
    guides: Tensor
    level: Tensor
    statistics: Tensor
    noise: Tensor


def compute_guides(z: Tensor, observed: Tensor, periods: Tensor, horizon: int) -> GuideFeatures:
    """From normalized values (B, L), zero where `observed` is, and their `periods` (B, 2), which are zero if absent."""
    length = z.size(1)
    time = torch.arange(1 - length, horizon + 1, device=z.device).float()
    past, lead = time[:length], time[length:]
    count = observed.sum(1, keepdim=True).clamp(min=1)
    centered = (past - (past * observed).sum(1, keepdim=True) / count) * observed
    slope = (centered * z).sum(1, keepdim=True) / centered.square().sum(1, keepdim=True).clamp(min=1)
    detrended = z - slope * centered

    short, long = periods[:, :1], periods[:, 1:]
    seasonal_deviation = detrended - _compute_moving_average(detrended, observed, short)
    seasonal_means, tiled = _average_seasons(
        torch.stack([z, seasonal_deviation, seasonal_deviation], 1), observed, short, (0.05, 0.65, 0.95), horizon
    )
    remainder = (detrended - tiled[:, 2, :length]) * observed
    long_deviation = remainder - _compute_moving_average(remainder, observed, long)
    long_means, _ = _average_seasons(long_deviation[:, None], observed, long, (0.85,), horizon)

    adjusted = (z - tiled[:, 2, :length]) * observed
    paired = observed * F.pad(observed, (1, -1))
    change = (adjusted - F.pad(adjusted, (1, -1))) * paired
    noise = (change.abs().sum(1, keepdim=True) + 1e-3) / (paired.sum(1, keepdim=True) + 1e-3)
    level, last, medium_level, long_level = (
        _compute_recent_mean(adjusted, observed, past, time_constant) for time_constant in (3, 0.2, 15, 150)
    )
    has_changes = paired.sum(1, keepdim=True) > 0
    recent_slope, momentum = (
        _compute_recent_mean(change, paired, past, time_constant) * has_changes for time_constant in (8, 1.5)
    )
    detrended_change = (change - slope) * paired
    smoothness = (detrended_change * F.pad(detrended_change, (1, -1))).sum(1, keepdim=True) / (
        detrended_change.square().sum(1, keepdim=True) + 1e-6
    )

    seasons = torch.cat(
        [seasonal_means[:, :1] - level[:, None] * (short > 0)[:, None], seasonal_means[:, 1:], long_means], 1
    )
    errors = (adjusted + tiled[:, 2, :length] - seasonal_means[:, 2, :length] - level) * observed
    channels = [observed, (z - level) * observed, (adjusted - level) * observed, errors, (change / noise).asinh()]
    channels.append(((adjusted - level) / noise).asinh() * observed / 2)
    clock = (time / count).asinh()[:, None]
    steps = torch.cat([F.pad(torch.stack(channels, 1), (0, horizon)), seasons, clock], 1)
    steps = (
        steps * F.pad(compute_started_mask(observed), (0, horizon), value=1)[:, None]
    )  # padding must not affect the features

    damped = 12 * (1 - torch.exp(-lead / 12))
    terms = [last - level, medium_level - level, long_level - level, noise, torch.ones_like(noise) / 4]
    terms += [slope * lead, recent_slope * damped, momentum * 3 * (1 - torch.exp(-lead / 3))]
    guides = torch.cat([seasons[..., length:].mT, torch.stack(torch.broadcast_tensors(*terms), -1)], -1)
    statistics = [noise.log() / 2, count.log() / 3 - 1, level, slope * count / 3, (recent_slope / noise).asinh()]
    statistics += [2 * smoothness, (slope / noise).asinh()]
    return GuideFeatures(steps, guides, level, torch.cat(statistics, 1), noise)


def compute_started_mask(observed: Tensor) -> Tensor:
    """(B, L): 1 from each series' first value on."""
    return observed.cumsum(1).clamp(max=1)


def _compute_recent_mean(x: Tensor, observed: Tensor, past: Tensor, time_constant: float) -> Tensor:
    """(B, 1): a mean whose weights fall by a factor of e every `time_constant` steps back."""
    return (x * torch.where(observed > 0, past / time_constant, -1e9).softmax(1)).sum(1, keepdim=True)


def _compute_moving_average(x: Tensor, observed: Tensor, period: Tensor) -> Tensor:
    """(B, L): the mean over one whole period around each step, or over the nearest one at either end."""
    length = x.size(1)
    first = length - compute_started_mask(observed).sum(1, keepdim=True).long()
    low = torch.maximum(torch.arange(length, device=x.device) - period // 2, first)
    low = torch.minimum(low, length - period)[:, None].expand(-1, 2, -1)
    sums = F.pad(torch.stack([x, observed], 1).cumsum(2), (1, 0))
    total, count = (sums.gather(2, low + period[:, None]) - sums.gather(2, low)).unbind(1)
    return total / count.clamp(min=1)


def _average_seasons(
    x: Tensor, observed: Tensor, period: Tensor, decays: tuple[float, ...], horizon: int
) -> tuple[Tensor, Tensor]:
    """Means of (B, C, L) over the same point of up to 32 seasons, each season weighing `decays` times the next.

    Returns two of (B, C, L + F). The first gives each step the mean of the seasons before it, which shows how well
    that has forecast so far. The second repeats the final means over all steps.
    """
    channels, length = x.shape[1:]
    lag = period.clamp(min=1)[:, None]
    step = torch.arange(length + horizon, device=x.device)
    weights = observed[:, None].expand_as(x)
    sums = F.pad(torch.cat([x * weights, weights], 1), (1, 0))  # index 0 stands for all that precedes the history
    decay = get_constant(decays * 2, x)[:, None]

    def gather_steps(values: Tensor, index: Tensor) -> Tensor:
        return values.gather(2, index.clamp(min=0).expand(-1, values.size(1), -1))

    for cycle_count in (1, 2, 4, 8, 16):
        sums = sums.addcmul(gather_steps(sums, step[: length + 1] - cycle_count * lag), decay**cycle_count)
    means = sums[:, :channels] / sums[:, channels:].clamp(min=1e-30) * (period > 0)[:, None]
    final = length - lag + (step - length) % lag + 1
    return gather_steps(means, torch.minimum(step - lag + 1, final)), gather_steps(means, final)
