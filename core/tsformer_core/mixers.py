"""Token mixers that keep the projections of `Attention` and replace its softmax."""

import math
from typing import Any

import torch
from torch import Tensor

from tsformer_core import kernels
from tsformer_core.attention import Attention
from tsformer_core.masks import Mask


class ProbSparse(Attention):
    """Informer's attention (Zhou et al., 2021): only the queries with the most peaked scores attend.

    The others take the mean of the values or, under a causal mask, their running sum.

    Args:
        factor: `factor * log(T)` queries attend, and as many keys are sampled to select them.
    """

    def __init__(self, width: int, heads: int, factor: int = 5, **kwargs: Any) -> None:
        super().__init__(width, heads, **kwargs)
        self.factor = factor

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None) -> Tensor:
        queries, keys = q.size(2), k.size(2)
        with torch.no_grad():
            scores = q @ k[:, :, self.sample_keys(keys, k.device)].mT
            active = (
                (scores.amax(-1) - scores.sum(-1) / keys)
                .topk(self._compute_sample_count(queries), sorted=False)
                .indices[..., None]
            )
        rows, fallback, causal_bias = active.expand(-1, -1, -1, q.size(3)), v.mean(2, keepdim=True), None
        if mask.causal:
            fallback = v.cumsum(2)[:, :, -queries:]
            causal_bias = torch.where(torch.arange(keys, device=q.device) > active + keys - queries, -math.inf, 0.0)
        attended = kernels.attend(q.gather(2, rows), k, v, Mask(), causal_bias)
        return fallback.to(attended.dtype).expand_as(q).scatter(2, rows, attended)

    def sample_keys(self, keys: int, device: torch.device | None = None) -> Tensor:
        """The indices of the keys that score the queries: random in training, and otherwise evenly spaced."""
        count = self._compute_sample_count(keys)
        if self.training:
            return torch.randint(keys, (count,), device=device)
        return torch.linspace(0, keys - 1, count).long().to(device)  # the CPU's rounding, on every device

    def _compute_sample_count(self, tokens: int) -> int:
        return min(self.factor * math.ceil(math.log1p(tokens)), tokens)


class AutoCorrelation(Attention):
    """Autoformer's mixer (Wu et al., 2021): the values, shifted by the lags at which queries and keys correlate most.

    Each sample takes its own lags, in training too, where the paper's code shares them over the batch.

    Args:
        factor: The top `factor * log(T)` lags are used.
    """

    def __init__(self, width: int, factor: int = 3, **kwargs: Any) -> None:
        super().__init__(width, heads=1, scale=1 / width, **kwargs)  # the paper averages over heads, so they are one
        self.factor = factor

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None) -> Tensor:
        tokens = q.size(2)
        k, v = k[:, 0, :tokens], v[:, 0, :tokens]
        correlation = kernels.circular_correlation(q[:, 0], k)
        best, lags = correlation.topk(min(max(int(self.factor * math.log(tokens)), 1), tokens))
        weights = torch.zeros_like(correlation).scatter(1, lags, best.softmax(1))
        # All the shifts at once are one matmul with a circulant matrix.
        offsets = (torch.arange(v.size(1), device=v.device) - torch.arange(tokens, device=v.device)[:, None]) % tokens
        circulant = weights.gather(1, offsets.flatten().expand(v.size(0), -1)).unflatten(1, offsets.shape)
        return (circulant.to(v.dtype) @ v)[:, None]
