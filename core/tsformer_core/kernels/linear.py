"""Linear layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.kernels.hardware import has_cpu_feature, select_dtype, to_compute_dtype

# torch sends fp32 matmuls to MKL, which is slow on AMD: oneDNN is a fifth faster with AVX2, and twice with AVX-512.
# In bf16 it saves a pass over the output for the bias. Only AMD's processors have SSE4a.
PREFER_ONEDNN = torch.backends.mkldnn.is_available() and has_cpu_feature("sse4a") and has_cpu_feature("avx2")
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
MIN_WEIGHT_SIZE, LARGE_WEIGHT_SIZE = 64 * 64, 2**16
MIN_MATMUL_SIZE = 2**23
MAX_INT8_ROW_COUNT, LARGE_ROW_COUNT = 32, 8192

_is_fusion_enabled = False


@contextmanager
def enable_fused_projections(enabled: bool = True) -> Iterator[None]:
    """In this context, a GPU computes the queries, keys and values of a self-attention in one matmul."""
    global _is_fusion_enabled
    was_enabled, _is_fusion_enabled = _is_fusion_enabled, enabled
    try:
        yield
    finally:
        _is_fusion_enabled = was_enabled


def prefers_fused_projections(x: Tensor) -> bool:
    return _is_fusion_enabled and x.is_cuda


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if PREFER_ONEDNN and x.is_cpu and not torch.compiler.is_compiling() and (size := weight.numel()) >= MIN_WEIGHT_SIZE:
        if x.numel() // x.size(-1) * size >= MIN_MATMUL_SIZE:
            x, weight = to_compute_dtype(x), to_compute_dtype(weight)
            if x.dtype == weight.dtype and x.dtype in (torch.float32, select_dtype(x.device)):
                return onednn_linear(x, weight, None if bias is None else bias.to(x.dtype))
        elif (
            size >= LARGE_WEIGHT_SIZE
            and x.numel()
            and x.dtype == weight.dtype == to_compute_dtype(x).dtype == torch.float32
        ):
            return onednn_linear(x, weight, bias)  # decoding, where MKL reads the weights at under half the speed
    return F.linear(x, weight, bias)


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` with an int8 weight and a scale for each output channel."""
    if x.is_cpu and x.numel() <= MAX_INT8_ROW_COUNT * x.size(-1) and x.size(-1) % 16 == 0:
        # Decoding is bound by reading the weights, which this kernel reads as int8. It is fast only in bf16.
        rows = x.reshape(-1, x.size(-1)).bfloat16().contiguous()
        out = torch._weight_int8pack_mm(rows, weight, scales.bfloat16()).view(*x.shape[:-1], len(weight)).to(x.dtype)
        return out if bias is None else out + bias
    return linear(x, weight * scales[:, None], bias)


def can_pack(weight: Tensor) -> bool:
    """Whether `packed_linear` is the faster way to use this weight."""
    is_faster = PREFER_ONEDNN if weight.dtype == torch.float32 else weight.dtype == select_dtype(weight.device)
    return is_faster and weight.is_cpu and torch.backends.mkldnn.is_available() and weight.numel() >= MIN_WEIGHT_SIZE


def pack_weight(weight: Tensor) -> Tensor:
    """The weight in oneDNN's blocked layout, to which it would otherwise be converted in every matmul."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), LARGE_ROW_COUNT)


def packed_linear(x: Tensor, packed: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """`linear` with no gradient. The GELU is applied to each tile of the output while that is still in registers."""
    if not x.numel():
        return x.new_empty((*x.shape[:-1], len(packed)), dtype=packed.dtype)
    return _compute_matmul(x.to(packed.dtype), packed, bias, gelu)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not torch.is_grad_enabled():
        return _compute_matmul(x, weight, bias)
    return _OneDNNLinear.apply(x.reshape(-1, x.size(-1)), weight, bias).view(*x.shape[:-1], len(weight))


def _compute_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "gelu" if gelu else "none", [], "none")


def _compute_weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype == torch.float32:  # oneDNN needs contiguous copies, which only AVX-512 amortizes
        return _compute_matmul(grad.T, x.T) if AVX512 and len(x) < LARGE_ROW_COUNT * 2 else grad.T @ x
    # With many rows and a small result, a split-K matmul parallelizes better.
    thread_count = torch.get_num_threads()
    if thread_count == 1 or len(x) < LARGE_ROW_COUNT or len(x) % thread_count:
        return grad.T @ x
    if grad.size(1) > x.size(1):  # the left operand is transposed in memory, so it should be the narrower
        return _compute_weight_gradient(x, grad).T
    return (grad.unflatten(0, (thread_count, -1)).mT @ x.unflatten(0, (thread_count, -1))).sum(0)


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _compute_matmul(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            _compute_matmul(grad, weight.T) if needs_x else None,
            _compute_weight_gradient(grad, x.contiguous()) if needs_weight else None,
            grad.sum(0) if needs_bias else None,
        )
