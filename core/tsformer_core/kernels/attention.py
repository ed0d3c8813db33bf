"""Scaled dot-product attention: several implementations of one result, and the choice between them.

Each takes queries (B, H, T, E), already scaled, and keys and values (B, G, S, E). A bias is broadcastable to
(B, H, T, S), or has N rows that repeat along the batch, as the windows of an image do.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.kernels.dropout import dropout
from tsformer_core.kernels.hardware import supports_triton
from tsformer_core.masks import Mask

Implementation = Callable[[Tensor, Tensor, Tensor, Mask, Tensor | None, float], Tensor]

MAX_MATMUL_KEY_COUNT = 1024  # beyond this, the scores that `attend_with_matmuls` keeps cost too much memory
MAX_TRITON_LENGTH = 64
MAX_TRITON_HEAD_BYTES = 128  # wider heads need more shared memory than some GPUs have
MAX_SAFE_EXPONENT = 70  # fp32 and bf16 overflow at exp(88)
VECTOR_LENGTH = 32  # half-precision numbers in an AVX-512 register

_is_triton_enabled = False


@contextmanager
def enable_triton_attention(enabled: bool = True) -> Iterator[None]:
    """In this context, training on a GPU uses the Triton kernel for short sequences."""
    global _is_triton_enabled
    was_enabled, _is_triton_enabled = _is_triton_enabled, enabled
    try:
        yield
    finally:
        _is_triton_enabled = was_enabled


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None = None, dropout_rate: float = 0.0
) -> Tensor:
    """softmax(q kᵀ + bias) v, as (B, H, T, E). A query that sees no key gives zeros."""
    is_sliding = mask.block == 1 and not mask.anchors
    start = k.size(2) - q.size(2) - mask.window + 1 if mask.window and is_sliding else 0
    if start > 0:  # a cache holds keys that no query reaches
        k, v, bias = k[:, :, start:], v[:, :, start:], None if bias is None else bias[..., start:]
        mask = mask if mask.real is None else replace(mask, real=mask.real[:, start:])
    return select_implementation(q, k, mask, bias, dropout_rate)(q, k, v, mask, bias, dropout_rate)


def select_implementation(q: Tensor, k: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float) -> Implementation:
    keys = k.size(2)
    if mask.window is not None and bias is None and q.size(2) == keys >= 8 * mask.window * mask.block:
        return attend_in_bands
    if not q.is_cpu:
        use_triton = _is_triton_enabled and not dropout_rate and _fits_triton_kernel(q, k)
        return attend_with_triton if use_triton else attend_with_sdpa
    # On the CPU the fused kernel takes neither dropout nor a learned bias, and is slow in bf16, most of all backward.
    if dropout_rate > 0 or (bias is not None and bias.requires_grad):
        return attend_with_matmuls
    if q.size(2) == 1 and not q.requires_grad:
        return attend_with_sdpa
    if keys <= MAX_MATMUL_KEY_COUNT and (q.dtype != torch.float32 or q.size(3) < 8):
        is_unmasked = mask.real is None and mask.window is None and not mask.causal
        can_defer = is_unmasked and q.dtype == torch.bfloat16 and not torch.compiler.is_compiling()
        return attend_with_deferred_softmax if can_defer else attend_with_matmuls
    return attend_with_sdpa


def _fits_triton_kernel(q: Tensor, k: Tensor) -> bool:
    """Only training repays the seconds that Triton takes to build the kernel."""
    if not (q.is_cuda and q.requires_grad and q.numel() > 0 and q.size(1) == k.size(1) and q.dtype != torch.float64):
        return False
    is_short = q.size(2) <= MAX_TRITON_LENGTH and k.size(2) <= MAX_TRITON_LENGTH
    return is_short and q.element_size() * q.size(3) <= MAX_TRITON_HEAD_BYTES and supports_triton()


def attend_with_matmuls(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float
) -> Tensor:
    weights, fully_masked_rows = _compute_softmax(q, k, mask, bias)
    return _zero_rows(_multiply_grouped(dropout(weights, dropout_rate), v), fully_masked_rows)


def attend_with_deferred_softmax(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float
) -> Tensor:
    """With no mask and no gradient, the softmax is an exponential, whose row sums divide the far smaller result."""
    if q.requires_grad or k.requires_grad or v.requires_grad:
        return attend_with_matmuls(q, k, v, mask, bias, dropout_rate)
    scores = _compute_scores(q, k)
    if bias is not None:
        scores.unflatten(0, (-1, len(bias) if bias.ndim == 4 else 1)).add_(bias.to(q.dtype))
    row_sums = scores.exp_().sum(-1, keepdim=True)
    if not row_sums.log().abs().lt(MAX_SAFE_EXPONENT).all():  # only the usual softmax keeps such scores in range
        return attend_with_matmuls(q, k, v, mask, bias, dropout_rate)
    token_major = q.new_empty(q.size(0), q.size(2), q.size(1), v.size(3))
    return torch.div(_multiply_grouped(scores, v), row_sums, out=token_major.transpose(1, 2))


def attend_with_sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float) -> Tensor:
    causal = mask.causal and mask.window is None and mask.real is None and bias is None and q.size(2) == k.size(2)
    additive_mask, fully_masked_rows = (None, None) if causal else _build_additive_mask(q, k, mask, bias)
    additive_mask = None if additive_mask is None else _repeat_along_batch(additive_mask, q)
    grouped = k.size(1) != q.size(1)
    out = F.scaled_dot_product_attention(q, k, v, additive_mask, dropout_rate, causal, scale=1.0, enable_gqa=grouped)
    return _zero_rows(out, fully_masked_rows)


def attend_in_bands(q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float) -> Tensor:
    """Sparse masks in linear time and memory: a chunk of queries reads only the keys in its window, and the anchors."""
    assert mask.window is not None and bias is None
    batch, tokens, anchors = q.size(0), q.size(2), min(mask.anchors, q.size(2))
    chunk_size = -(-max(mask.window * mask.block // 2, 16) // mask.block) * mask.block
    before, padding = (mask.window - 1) * mask.block, -tokens % chunk_size
    after = 0 if mask.causal else before

    def split_chunks(x: Tensor, left: int, right: int) -> Tensor:
        spans = F.pad(x, (0, 0, left, right + padding)).unfold(2, left + chunk_size + right, chunk_size)
        return spans.permute(0, 2, 1, 4, 3).flatten(0, 1)

    real = q.new_ones(batch, tokens, dtype=torch.bool) if mask.real is None else mask.real
    local = (real & (torch.arange(tokens, device=q.device) >= anchors))[:, None, :, None]
    keys, values, is_real_key = (split_chunks(x, before, after) for x in (k, v, local))
    span = torch.arange(before + chunk_size + after, device=q.device)
    band = torch.where(
        replace(mask, anchors=0).is_visible(span[before : before + chunk_size, None], span), 0.0, -math.inf
    )
    if anchors:
        keys, values, is_real_key = (
            torch.cat([full[:, :, :anchors].repeat_interleave(len(chunks) // batch, 0), chunks], 2)
            for full, chunks in ((k, keys), (v, values), (real[:, None, :, None], is_real_key))
        )
        band = F.pad(band, (anchors, 0))
    out = attend(split_chunks(q, 0, 0), keys, values, Mask(real=is_real_key[:, 0, :, 0]), band, dropout_rate)
    out = out.unflatten(0, (batch, -1)).transpose(1, 2).flatten(2, 3)[:, :, :tokens]
    if not anchors:
        return out
    visible_keys = slice(anchors if mask.causal else tokens)
    first = attend(
        q[:, :, :anchors],
        k[:, :, visible_keys],
        v[:, :, visible_keys],
        Mask(mask.causal, real=real[:, visible_keys]),
        None,
        dropout_rate,
    )
    return torch.cat([first, out[:, :, anchors:]], 2)


def attend_with_triton(q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None, dropout_rate: float) -> Tensor:
    from tsformer_core.kernels.triton_attention import compute_attention

    return compute_attention(q, k.to(q.dtype), v.to(q.dtype), _merge_mask(q, k, mask, bias)).transpose(1, 2)


def compute_attention_weights(q: Tensor, k: Tensor, mask: Mask, bias: Tensor | None = None) -> Tensor:
    """(B, H, T, S): the weight of each key for each query."""
    return _zero_rows(*_compute_softmax(q, k, mask, bias))


def _compute_scores(q: Tensor, k: Tensor) -> Tensor:
    return _multiply_grouped(q, k.contiguous().mT)  # or the product would copy the keys column by column


def _compute_softmax(q: Tensor, k: Tensor, mask: Mask, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    additive_mask, fully_masked_rows = _build_additive_mask(q, k, mask, bias)
    scores = _compute_scores(q, k)
    if additive_mask is not None:
        scores = (scores.unflatten(0, (-1, additive_mask.size(0))) + additive_mask).flatten(0, 1)
    # The CPU's half-precision softmax is slow on what is left of a row after whole vectors, here much of it.
    has_remainder = q.is_cpu and k.size(2) < 2 * VECTOR_LENGTH and k.size(2) % VECTOR_LENGTH and q.element_size() < 4
    return scores.softmax(-1, torch.float32 if has_remainder else None).to(q.dtype), fully_masked_rows


def _build_additive_mask(q: Tensor, k: Tensor, mask: Mask, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """The mask and the bias as one 4-D term of the scores, and the rows in which they hide every key.

    Those rows are unmasked, since their softmax would be NaN. The caller zeroes their result.
    """
    additive_mask = _merge_mask(q, k, mask, None if bias is None else bias.to(q.dtype))
    if additive_mask is None:
        return None, None
    fully_masked_rows = additive_mask.detach().amax(-1, keepdim=True).isneginf()
    # The test would synchronize a GPU, and break a compiled graph. On the CPU it saves a pass over the output.
    if q.is_cpu and not torch.compiler.is_compiling() and not fully_masked_rows.any():
        return additive_mask, None
    return additive_mask.masked_fill(fully_masked_rows, 0), fully_masked_rows


def _merge_mask(q: Tensor, k: Tensor, mask: Mask, bias: Tensor | None) -> Tensor | None:
    """The mask and the bias as one 4-D additive term of the scores."""
    visible = mask.dense(q.size(2), k.size(2), q.device)
    if visible is None and bias is None:
        return None
    merged = q.new_zeros(()) if bias is None else bias
    if mask.real is not None and merged.ndim == 4:
        merged = _repeat_along_batch(merged, q)
    if visible is not None:
        merged = torch.where(visible, merged, -math.inf)
    return merged[(None,) * (4 - merged.ndim)]


def _repeat_along_batch(additive_mask: Tensor, q: Tensor) -> Tensor:
    rows = additive_mask.size(0)
    return additive_mask if rows == 1 or rows == q.size(0) else additive_mask.repeat(q.size(0) // rows, 1, 1, 1)


def _zero_rows(x: Tensor, fully_masked_rows: Tensor | None) -> Tensor:
    return (
        x
        if fully_masked_rows is None
        else x.unflatten(0, (-1, fully_masked_rows.size(0))).masked_fill(fully_masked_rows, 0).flatten(0, 1)
    )


def _multiply_grouped(per_head: Tensor, per_group: Tensor) -> Tensor:
    """(B, H, T, N) times (B, G, N, M). The heads of a group are stacked, so that what they share is not copied."""
    if per_head.size(1) == per_group.size(1):
        return per_head @ per_group
    return (per_head.reshape(*per_group.shape[:2], -1, per_head.size(3)) @ per_group).view(*per_head.shape[:3], -1)
