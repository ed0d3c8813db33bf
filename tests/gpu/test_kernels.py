"""Each kernel on the GPU, in each precision, against the CPU in fp64."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tsformer_core import kernels
from tsformer_core.kernels import attention
from tsformer_core.masks import Mask
from tsformer_core.training.muon import orthogonalize

TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)

# (B, H, G, T, S, E), the leading dimensions of the bias, the mask, and whether keys are padded
ATTENTION_CASES = {
    "shifted-windows": ((1200, 3, 3, 49, 49, 32), (4, 3), Mask(), False),
    "windows": ((700, 6, 6, 49, 49, 32), (6,), Mask(), False),
    "patches": ((64, 4, 4, 42, 42, 4), None, Mask(), True),
    "causal-tail": ((5, 2, 2, 7, 20, 24), (2,), Mask(causal=True), True),
    "full-tile": ((3, 2, 2, 64, 64, 64), None, Mask(), False),
    "grouped-causal": ((2, 4, 2, 130, 130, 16), None, Mask(causal=True), False),
    "long-bias": ((2, 4, 4, 197, 197, 64), (4,), Mask(), True),
    "sliding-window": ((2, 4, 2, 300, 300, 16), None, Mask(True, 2, block=8, anchors=3), True),
}


def assert_matches_cpu(function, reference, inputs, device, dtype):
    """Compare the output and every gradient by relative norm."""
    inputs = [x.to(dtype) for x in inputs]
    exact_inputs = [x.double().requires_grad_() for x in inputs]
    device_inputs = [x.to(device).requires_grad_() for x in inputs]
    expected, actual = reference(*exact_inputs), function(*device_inputs)
    direction = torch.randn_like(expected)
    expected = [expected, *torch.autograd.grad(expected, exact_inputs, direction)]
    actual = [actual, *torch.autograd.grad(actual, device_inputs, direction.to(actual))]
    errors = [((a.cpu() - e).norm() / e.norm()).item() for a, e in zip(actual, expected, strict=True)]
    assert all(error < TOLERANCES[dtype] for error in errors), errors


def check_attention(path, case, device, dtype):
    (batch, heads, kv_heads, queries, keys, head_dim), bias_shape, mask, is_padded = ATTENTION_CASES[case]
    shapes = [(queries, heads), (keys, kv_heads), (keys, kv_heads)]
    inputs = [torch.randn(batch, *shape, head_dim).transpose(1, 2) * head_dim**-0.25 for shape in shapes]
    if bias_shape:
        bias = torch.randn(*bias_shape, queries, keys)
        inputs.append(bias.masked_fill(torch.rand_like(bias) < 0.2, -math.inf))
    real = torch.rand(batch, keys) < torch.linspace(0, 1, batch)[:, None]  # the first sample is fully masked

    def attend(path, q, k, v, bias=None):
        return path(q, k, v, replace(mask, real=real.to(q.device) if is_padded else None), bias, 0.0)

    assert_matches_cpu(
        lambda *x: attend(path, *x), lambda *x: attend(attention.attend_with_matmuls, *x), inputs, device, dtype
    )


@each_dtype
@pytest.mark.parametrize("case", ATTENTION_CASES)
@pytest.mark.parametrize(
    "path", [kernels.attend, attention.attend_with_sdpa, attention.attend_with_matmuls], ids=lambda path: path.__name__
)
def test_attention(device, path, case, dtype):
    with kernels.enable_triton_attention():
        check_attention(path, case, device, dtype)


@each_dtype
@pytest.mark.parametrize("case", list(ATTENTION_CASES)[:5])
def test_triton_attention(device, case, dtype):
    assert kernels.supports_triton()
    check_attention(attention.attend_with_triton, case, device, dtype)


@each_dtype
def test_linear(device, dtype):
    inputs = [torch.randn(shape) for shape in [(3, 100, 96), (80, 96), (80,)]]
    assert_matches_cpu(kernels.linear, F.linear, inputs, device, dtype)


@each_dtype
def test_circular_correlation(device, dtype):
    inputs = [torch.randn(3, tokens, 8) for tokens in (45, 30)]
    assert_matches_cpu(kernels.circular_correlation, kernels.circular_correlation, inputs, device, dtype)


@each_dtype
def test_reorder(device, dtype):
    order = torch.randperm(20)
    indices = order.to(device), order.argsort().to(device)
    assert_matches_cpu(
        lambda x: kernels.reorder(x, *indices), lambda x: x[:, order], [torch.randn(2, 20, 8)], device, dtype
    )


def test_int8_linear(device):
    x, weight, scales = torch.randn(2, 64), torch.randint(-126, 127, (48, 64), dtype=torch.int8), torch.rand(48) / 100
    actual = kernels.int8_linear(x.to(device), weight.to(device), scales.to(device), None)
    torch.testing.assert_close(actual.cpu(), F.linear(x, weight * scales[:, None]), atol=1e-4, rtol=1e-4)


def test_dropout_and_drop_path_keep_the_mean(device):
    x = torch.ones(100_000, 4, device=device)
    for out in (kernels.dropout(x, 0.3), kernels.add_with_drop_path(0 * x, torch.clone, x, 0.3, True)):
        assert [(out == 0).float().mean().item(), out.mean().item()] == pytest.approx([0.3, 1], abs=0.01)


def test_orthogonalization(device):
    matrices = torch.randn(2, 48, 16)
    expected = orthogonalize(matrices).float()
    assert (orthogonalize(matrices.to(device)).cpu() - expected).norm() < 0.1 * expected.norm()
