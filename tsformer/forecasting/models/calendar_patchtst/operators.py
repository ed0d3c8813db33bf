"""Tensor operations that the features share. Some have a second form for export, where ONNX lacks an operator."""

import torch
import torch.nn.functional as F
from torch import Tensor

NEWTON_SCHULZ_STEPS = 24  # converges for the condition numbers that DIAGONAL_LOADING allows
DIAGONAL_LOADING = 1e-4


def compress(x: Tensor) -> Tensor:
    """The identity near zero, and a logarithm in both tails."""
    return 2 * torch.asinh(x / 2)


def expand(x: Tensor) -> Tensor:
    """The inverse of `compress`."""
    return 2 * torch.sinh(x / 2)


def shift_right(x: Tensor) -> Tensor:
    """Each step's previous value along dimension 1. The first step keeps its own."""
    return torch.cat([x[:, :1], x[:, :-1]], 1)


def compute_mean(x: Tensor, weights: Tensor) -> Tensor:
    """The mean of (B, T, ...) over dimension 1, which is kept, with (B, T) `weights`. It is 0 where they all are."""
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-12)
    return (x * weights[(...,) + (None,) * (x.ndim - 2)]).sum(1, keepdim=True)


def gather_steps(x: Tensor, index: Tensor) -> Tensor:
    """`x[b, index[b]]` for (B, T) or (B, T, C) values and a (B, ...) index."""
    flat = index.flatten(1)
    gathered = x.gather(1, flat if x.ndim == 2 else flat[..., None].expand(-1, -1, x.size(2)))
    return gathered.unflatten(1, index.shape[1:])


def compute_moving_average(x: Tensor, weights: Tensor, window: Tensor, length: Tensor) -> Tensor:
    """The weighted mean of (B, T, C) over a centered (B, 1) `window`, shifted to lie within the last `length` steps."""
    size = x.size(1)
    window = window.round().clamp(min=1).minimum(length).long()
    start = (torch.arange(size, device=x.device) - window // 2).maximum(size - length.long()).minimum(size - window)
    weighted = torch.cat([x * weights[..., None], weights[..., None]], -1)
    sums = F.pad(weighted.mT.double().cumsum(-1), (1, 0)).mT  # a GPU scans the last dimension far faster
    totals = (gather_steps(sums, start + window) - gather_steps(sums, start)).float()
    return totals[..., :-1] / totals[..., -1:].clamp(min=1e-3)


def compute_running_maximum(x: Tensor) -> Tensor:
    """The cumulative maximum along the last dimension."""
    if not torch.compiler.is_exporting():
        return x.cummax(-1).values
    for power in range(x.size(-1).bit_length()):
        x = x.maximum(torch.cat([x[..., : 2**power], x[..., : -(2**power)]], -1))
    return x


def compute_median(x: Tensor, is_known: Tensor) -> Tensor:
    """The median of the known values along the last, short dimension."""
    ordered = x.masked_fill(~is_known, 1e9).sort(-1).values
    count = is_known.sum(-1, keepdim=True).clamp(min=1)
    return ordered.gather(-1, torch.cat([(count - 1) // 2, count // 2], -1)).mean(-1)


def compute_autocorrelation(x: Tensor) -> Tensor:
    """(B, T): the autocorrelation of (B, T) centered values at lags 0 to T - 1."""
    size = x.size(1)
    fft_size = 1 << (2 * size - 1).bit_length()
    power = torch.view_as_real(torch.fft.rfft(F.pad(x, (0, fft_size - size)))).square().sum(-1)
    covariance = torch.view_as_real(torch.fft.rfft(torch.cat([power, power[:, 1:-1].flip(1)], 1)))[:, :size, 0]
    return covariance / covariance[:, :1].clamp(min=1e-9)


def compute_whitening(gram: Tensor, penalty: Tensor) -> Tensor:
    """(B, K, K): a matrix W such that `W.mT @ W` inverts `gram` with (B, K) `penalty` added to its diagonal."""
    identity = torch.eye(gram.size(-1), dtype=gram.dtype, device=gram.device)
    gram = gram + identity * (DIAGONAL_LOADING * gram + penalty[..., None])
    if not torch.compiler.is_exporting():
        factor = torch.linalg.cholesky_ex(gram).L
        return torch.linalg.solve_triangular(factor, identity.expand_as(factor), upper=False).nan_to_num(0, 0, 0)
    scale = ((gram * identity).sum(-1).double() * gram.size(-1)).rsqrt()[:, None]
    root, inverse_root = scale.mT * gram.double() * scale, identity.double()
    for _ in range(NEWTON_SCHULZ_STEPS):
        step = 1.5 * identity.double() - 0.5 * inverse_root @ root
        root, inverse_root = root @ step, step @ inverse_root
    return (inverse_root * scale).to(gram.dtype)
