"""Circular cross-correlation."""

import torch
from torch import Tensor

MAX_MATMUL_LENGTH = 512


def circular_correlation(q: Tensor, k: Tensor) -> Tensor:
    """(B, T) in fp32: for each lag, the sum of q[t + lag] · k[t], from (B, T, D) and (B, S, D), where S <= T."""
    return (correlate_with_matmul if q.is_cpu and q.size(1) <= MAX_MATMUL_LENGTH else correlate_with_fft)(q, k)


def correlate_with_fft(q: Tensor, k: Tensor) -> Tensor:
    tokens = q.size(1)
    spectrum = torch.fft.rfft(q.float(), dim=1) * torch.fft.rfft(k.float(), tokens, dim=1).conj()
    return torch.fft.irfft(spectrum.sum(2), tokens)


def correlate_with_matmul(q: Tensor, k: Tensor) -> Tensor:
    """On a CPU, one small matmul is faster than an FFT of every feature. Its diagonals are the lags."""
    products = (k @ q.mT).float()
    steps = torch.arange(q.size(1), device=q.device)
    return products.gather(2, ((steps[: k.size(1), None] + steps) % len(steps)).expand_as(products)).sum(1)
