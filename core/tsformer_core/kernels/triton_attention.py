"""A Triton kernel for attention over short sequences, such as Swin's windows and PatchTST's patches.

One program holds all the scores of a head, so the softmax needs no running sums, and the backward pass recomputes the
scores instead of saving them. Unlike FlashAttention it takes a bias and computes its gradient. A program loads its bias
plane once, and loops over the samples that share it.

Sequence lengths are run-time arguments, so only a new power of two causes another compilation.
"""

# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

PROGRAM_COUNT = 1024  # enough to fill a GPU
LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 2}
FP32_PRECISION = "tf32x3"  # three tensor-core products that together have fp32's accuracy


@torch.library.custom_op("tsformer::short_attention", mutates_args=())
def compute_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    """softmax(q kᵀ + bias) v as (B, T, H, E), from (B, H, T, E) queries and (B, H, S, E) keys and values.

    `bias` is broadcastable to (N, H, T, S), and repeats along the batch. A fully masked row gives zeros.
    """
    out = _allocate_token_major(q)
    grid, arguments = _get_launch_arguments(q, k, v, bias)
    with torch.cuda.device_of(q):
        _forward_kernel[grid](out, **arguments)
    return out


@torch.library.custom_op("tsformer::short_attention_backward", mutates_args=())
def _compute_gradients(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, needs_bias_grad: bool
) -> list[Tensor]:
    grads = [_allocate_token_major(x) for x in (q, k, v)]
    grid, arguments = _get_launch_arguments(q, k, v, bias)
    shape = (grid[1], arguments["bias_rows"], *q.shape[1:3], k.size(2))
    partial_sums = q.new_empty(shape if needs_bias_grad else (1,), dtype=torch.float32)
    with torch.cuda.device_of(q):
        _backward_kernel[grid](grad.contiguous(), *grads, partial_sums, NEEDS_BIAS_GRAD=needs_bias_grad, **arguments)
    if bias is not None and needs_bias_grad:
        grads.append(partial_sums.sum(0).sum_to_size(bias.shape).to(bias.dtype))
    return grads


def _allocate_token_major(x: Tensor) -> Tensor:
    """(B, T, H, E), which is the layout that the projections read and write."""
    return x.new_empty(x.size(0), x.size(2), x.size(1), x.size(3))


def _get_launch_arguments(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> tuple[tuple[int, int], dict]:
    batch_size, num_heads, query_count, head_dim = q.shape
    key_count, bias_rows = k.size(2), 1 if bias is None else len(bias)
    plane_count, repeat_count = bias_rows * num_heads, batch_size // bias_rows
    arguments: dict[str, Any] = {"bias_rows": bias_rows, "repeat_count": repeat_count}
    for name, x in {"q": q, "k": k, "v": v}.items():
        x = x if x.stride(3) == 1 else x.contiguous()
        arguments |= {f"{name}_ptr": x, f"{name}_strides": x.stride()[:3]}
    planes = q if bias is None else bias.expand(-1, num_heads, query_count, key_count)
    arguments |= {"bias_ptr": planes, "HAS_BIAS": bias is not None}
    arguments |= {f"bias_stride_{axis}": stride for axis, stride in zip("nhts", planes.stride(), strict=True)}
    arguments |= {"T": query_count, "S": key_count, "H": num_heads, "E": head_dim}
    arguments |= {f"BLOCK_{name}": max(triton.next_power_of_2(arguments[name]), 16) for name in "TSE"}
    arguments |= {"PRECISION": FP32_PRECISION if q.dtype == torch.float32 else "ieee"} | LAUNCH_OPTIONS
    repeats_per_program = triton.cdiv(repeat_count, max(PROGRAM_COUNT // plane_count, 1))
    return (plane_count, triton.cdiv(repeat_count, repeats_per_program)), arguments


@compute_attention.register_fake
def _infer_output(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    return _allocate_token_major(q)


@_compute_gradients.register_fake
def _infer_gradients(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, needs_bias_grad: bool
) -> list[Tensor]:
    bias_grad = [bias.new_empty(bias.shape)] if bias is not None and needs_bias_grad else []
    return [*map(_allocate_token_major, (q, k, v)), *bias_grad]


def _save_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _run_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grads = _compute_gradients(grad, *ctx.saved_tensors, ctx.needs_input_grad[3])
    return *(x.transpose(1, 2) for x in grads[:3]), grads[3] if ctx.needs_input_grad[3] else None


compute_attention.register_autograd(_run_backward, setup_context=_save_inputs)

_UNSPECIALIZED = ["T", "S", "bias_rows", "repeat_count", *(f"bias_stride_{axis}" for axis in "nhts")]


# fmt: off
@triton.jit
def _locate_tile(pointer, strides, sample, head, length, E: tl.constexpr, BLOCK: tl.constexpr, BLOCK_E: tl.constexpr):
    """The pointers to the (length, E) values of one head, and the mask of the padded tile."""
    token, feature = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK_E)[None, :]
    start = pointer + sample.to(tl.int64) * strides[0] + head * strides[1]
    return start + (token * strides[2] + feature), (token < length) & (feature < E)


@triton.jit
def _load_tile(pointer, strides, sample, head, length, E: tl.constexpr, BLOCK: tl.constexpr, BLOCK_E: tl.constexpr):
    pointers, mask = _locate_tile(pointer, strides, sample, head, length, E, BLOCK, BLOCK_E)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def _store_tile(
    pointer, tile, sample, head, length, H: tl.constexpr, E: tl.constexpr, BLOCK: tl.constexpr, BLOCK_E: tl.constexpr,
):
    pointers, mask = _locate_tile(pointer, (length * (H * E), E, H * E), sample, head, length, E, BLOCK, BLOCK_E)
    tl.store(pointers, tile, mask)


@triton.jit
def _load_bias(
    plane_ptr, stride_t, stride_s, T, S, HAS_BIAS: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_S: tl.constexpr,
):
    """The bias in fp32, with minus infinity for the keys that pad the tile."""
    query, key = tl.arange(0, BLOCK_T)[:, None], tl.arange(0, BLOCK_S)[None, :]
    bias = tl.zeros((BLOCK_T, BLOCK_S), tl.float32)
    if HAS_BIAS:
        bias = tl.load(plane_ptr + query * stride_t + key * stride_s, (query < T) & (key < S), 0.0).to(tl.float32)
    return tl.where(key < S, bias, -float("inf"))


@triton.jit
def _compute_weights(q, k, bias, PRECISION: tl.constexpr):
    scores = tl.dot(q, tl.trans(k), input_precision=PRECISION) + bias
    row_max = tl.max(scores, 1)
    weights = tl.exp(scores - tl.where(row_max == -float("inf"), 0.0, row_max)[:, None])
    row_sum = tl.sum(weights, 1)
    return weights * (1 / tl.where(row_sum == 0, 1.0, row_sum))[:, None]


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def _forward_kernel(
    out_ptr,
    q_ptr, k_ptr, v_ptr, bias_ptr, q_strides, k_strides, v_strides,
    bias_stride_n, bias_stride_h, bias_stride_t, bias_stride_s, bias_rows, repeat_count, T, S,
    H: tl.constexpr, E: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_S: tl.constexpr, BLOCK_E: tl.constexpr,
    HAS_BIAS: tl.constexpr, PRECISION: tl.constexpr,
):
    row, head = tl.program_id(0) // H, tl.program_id(0) % H
    plane_ptr = bias_ptr + row.to(tl.int64) * bias_stride_n + head * bias_stride_h
    bias = _load_bias(plane_ptr, bias_stride_t, bias_stride_s, T, S, HAS_BIAS, BLOCK_T, BLOCK_S)
    for repeat in range(tl.program_id(1), repeat_count, tl.num_programs(1)):
        sample = repeat * bias_rows + row
        q = _load_tile(q_ptr, q_strides, sample, head, T, E, BLOCK_T, BLOCK_E)
        k = _load_tile(k_ptr, k_strides, sample, head, S, E, BLOCK_S, BLOCK_E)
        v = _load_tile(v_ptr, v_strides, sample, head, S, E, BLOCK_S, BLOCK_E)
        out = tl.dot(_compute_weights(q, k, bias, PRECISION).to(v.dtype), v, input_precision=PRECISION)
        _store_tile(out_ptr, out, sample, head, T, H, E, BLOCK_T, BLOCK_E)


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def _backward_kernel(
    grad_ptr, q_grad_ptr, k_grad_ptr, v_grad_ptr, bias_grad_ptr,
    q_ptr, k_ptr, v_ptr, bias_ptr, q_strides, k_strides, v_strides,
    bias_stride_n, bias_stride_h, bias_stride_t, bias_stride_s, bias_rows, repeat_count, T, S,
    H: tl.constexpr, E: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_S: tl.constexpr, BLOCK_E: tl.constexpr,
    HAS_BIAS: tl.constexpr, PRECISION: tl.constexpr, NEEDS_BIAS_GRAD: tl.constexpr,
):
    row, head = tl.program_id(0) // H, tl.program_id(0) % H
    plane_ptr = bias_ptr + row.to(tl.int64) * bias_stride_n + head * bias_stride_h
    bias = _load_bias(plane_ptr, bias_stride_t, bias_stride_s, T, S, HAS_BIAS, BLOCK_T, BLOCK_S)
    bias_grad = tl.zeros((BLOCK_T, BLOCK_S), tl.float32)
    for repeat in range(tl.program_id(1), repeat_count, tl.num_programs(1)):
        sample = repeat * bias_rows + row
        q = _load_tile(q_ptr, q_strides, sample, head, T, E, BLOCK_T, BLOCK_E)
        k = _load_tile(k_ptr, k_strides, sample, head, S, E, BLOCK_S, BLOCK_E)
        v = _load_tile(v_ptr, v_strides, sample, head, S, E, BLOCK_S, BLOCK_E)
        grad = _load_tile(grad_ptr, (T * (H * E), E, H * E), sample, head, T, E, BLOCK_T, BLOCK_E)
        weights = _compute_weights(q, k, bias, PRECISION)
        weights_grad = tl.dot(grad, tl.trans(v), input_precision=PRECISION)
        scores_grad = weights * (weights_grad - tl.sum(weights * weights_grad, 1)[:, None])
        if NEEDS_BIAS_GRAD:
            bias_grad += scores_grad
        v_grad = tl.dot(tl.trans(weights.to(v.dtype)), grad, input_precision=PRECISION)
        _store_tile(v_grad_ptr, v_grad, sample, head, S, H, E, BLOCK_S, BLOCK_E)
        q_grad = tl.dot(scores_grad.to(k.dtype), k, input_precision=PRECISION)
        _store_tile(q_grad_ptr, q_grad, sample, head, T, H, E, BLOCK_T, BLOCK_E)
        k_grad = tl.dot(tl.trans(scores_grad.to(q.dtype)), q, input_precision=PRECISION)
        _store_tile(k_grad_ptr, k_grad, sample, head, S, H, E, BLOCK_S, BLOCK_E)
    if NEEDS_BIAS_GRAD:
        plane = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
        query, key = tl.arange(0, BLOCK_T)[:, None], tl.arange(0, BLOCK_S)[None, :]
        tl.store(bias_grad_ptr + (plane * T + query) * S + key, bias_grad, (query < T) & (key < S))
# fmt: on
