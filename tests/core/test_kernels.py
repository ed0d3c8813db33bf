import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tsformer_core import kernels
from tsformer_core.kernels import attention
from tsformer_core.kernels.linear import onednn_linear
from tsformer_core.masks import Mask

DEVICE = kernels.select_device()


def compute_reference(q, k, v, mask, bias):
    """One query at a time, over just the keys that it may see."""
    batch, heads, queries, _ = q.shape
    keys, rows = k.size(2), []
    bias = torch.zeros(1, 1, queries, keys, device=q.device) if bias is None else bias[(None,) * (4 - bias.ndim)]
    group = torch.arange(heads) // (heads // k.size(1))
    for b in range(batch):
        for t in range(queries):
            at = t + keys - queries
            seen = [
                s
                for s in range(keys)
                if (mask.real is None or mask.real[b, s])
                and not (mask.causal and s > at)
                and (abs(at // mask.block - s // mask.block) < (mask.window or math.inf) or min(at, s) < mask.anchors)
            ]
            scores = torch.einsum("he,hse->hs", q[b, :, t], k[b, group][:, seen]) + bias[b % len(bias), :, t][:, seen]
            rows.append(torch.einsum("hs,hse->he", scores.softmax(-1), v[b, group][:, seen]))
    return torch.stack(rows).view(batch, queries, heads, -1).transpose(1, 2)


def assert_same_with_gradients(actual, expected, inputs):
    assert_close(actual, expected, atol=2e-5, rtol=1e-4)
    direction = torch.randn_like(expected)
    gradients = (torch.autograd.grad(out, inputs, direction, retain_graph=True) for out in (actual, expected))
    assert_close(*gradients, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "path", [attention.attend_with_matmuls, attention.attend_with_sdpa, attention.attend_in_bands, kernels.attend]
)
@given(data=st.data())
def test_every_attention_path_equals_the_formula(path, data):
    banded = path is attention.attend_in_bands
    keys = data.draw(st.integers(1, 40 if banded else 12))
    queries = keys if banded else data.draw(st.integers(1, keys))
    groups = data.draw(st.sampled_from([1, 2, 4]))
    q, k, v = (
        torch.randn(4, *shape, 8, device=DEVICE, requires_grad=True)
        for shape in ((4, queries), (groups, keys), (groups, keys))
    )
    real = (
        torch.rand(4, keys, device=DEVICE) < data.draw(st.sampled_from([0.2, 0.8]))
        if data.draw(st.booleans())
        else None
    )
    window = data.draw(st.integers(1, 6) if banded else st.none() | st.integers(1, 6))
    mask = Mask(data.draw(st.booleans()), window, real, data.draw(st.integers(1, 3)), data.draw(st.integers(0, 3)))
    leading = None if banded else data.draw(st.sampled_from([None, (4,), (2, 4), (4, 1)]))
    bias = leading and torch.randn(*leading, queries, keys, device=DEVICE, requires_grad=True)
    inputs = [q, k, v] + [bias] * bool(leading)
    assert_same_with_gradients(path(q, k, v, mask, bias, 0.0), compute_reference(q, k, v, mask, bias), inputs)


@pytest.mark.parametrize("path", [attention.attend_with_matmuls, attention.attend_with_sdpa])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("by_bias", [False, True])
def test_a_fully_masked_row_gives_zeros(path, dtype, by_bias):
    q = torch.randn(2, 2, 3, 8, dtype=dtype, device=DEVICE, requires_grad=True)
    real = torch.tensor([[False] * 3, [True] * 3], device=DEVICE)
    bias = torch.where(real, 0, -math.inf)[:, None, None]
    out = path(q, q, q, Mask(), bias, 0.0) if by_bias else path(q, q, q, Mask(real=real), None, 0.0)
    out.sum().backward()
    assert not out[0].any() and out[1].all() and q.grad.isfinite().all()


@pytest.mark.parametrize("keys", [32, 49, 70])
def test_the_plain_path_in_bf16_is_near_the_formula_at_any_length(keys):
    q, k, v = inputs = [torch.randn(2, 2, keys, 8).div(2).requires_grad_() for _ in range(3)]
    direction, half = (
        torch.randn_like(q),
        attention.attend_with_matmuls(*(x.bfloat16() for x in inputs), Mask(), None, 0.0),
    )
    actual, expected = (
        [out, *torch.autograd.grad(out, inputs, direction)] for out in (half, compute_reference(q, k, v, Mask(), None))
    )
    assert half.dtype == torch.bfloat16
    assert all(
        (approximate - exact).norm() < 0.02 * exact.norm() for approximate, exact in zip(actual, expected, strict=True)
    )


def test_a_long_sliding_window_never_builds_the_square():
    q = torch.randn(1, 1, 200_000, 4)  # the square would take 160 GB
    out = kernels.attend(q, q, q, Mask(causal=True, window=4))
    assert_close(out[:, :, -1:], compute_reference(q[:, :, -1:], q[:, :, -4:], q[:, :, -4:], Mask(), None))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("biased", [False, True])
def test_onednn_equals_linear(biased):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5, 3, 24), (7, 24), (7,)][: 2 + biased]]
    x, weight, bias = inputs[0].transpose(0, 1), inputs[1], inputs[2] if biased else None
    assert_same_with_gradients(onednn_linear(x, weight, bias), F.linear(x, weight, bias), inputs)


@pytest.mark.parametrize("rows", [600, 9000])
def test_linear_under_autocast_equals_torchs_in_outputs_and_gradients(rows):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(rows, 128), (192, 128), (192,)]]
    direction, results = torch.randn(rows, 192), []
    for linear in (kernels.linear, F.linear):
        with torch.autocast("cpu", torch.bfloat16):
            out = linear(*inputs)
        results.append([out, *torch.autograd.grad(out, inputs, direction, retain_graph=True)])
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == expected.dtype and (actual - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("rate", [1e-6, 0.5, 0.999])
def test_skipping_dropped_samples_equals_masking_them(rate):
    x, weight, outputs = torch.randn(6, 3, 4, requires_grad=True), torch.randn(4, 4, requires_grad=True), []
    for separable in (True, False):
        torch.manual_seed(0)
        outputs.append(kernels.add_with_drop_path(x, lambda x: x @ weight, x, rate, separable))
    assert_same_with_gradients(*outputs, [x, weight])


def test_reorder_equals_indexing():
    x, order = torch.randn(2, 9, 3, requires_grad=True), torch.randperm(9)
    assert_same_with_gradients(kernels.reorder(x, order, order.argsort()), x[:, order], [x])


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_dropout_drops_its_rate_independently_and_keeps_the_mean(rate):
    x = torch.ones(100_001, 4, requires_grad=True)
    out = kernels.dropout(x, rate)
    out.sum().backward()
    dropped = (out == 0).float()
    assert_close(dropped.mean(0), torch.full((4,), rate), atol=0.006, rtol=0)
    assert_close(dropped.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)
    assert out.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert_close(x.grad, out.detach())


def test_dropout_masks_share_no_segment_and_repeat_with_the_seed():
    x = torch.ones(2**21)
    first, second = (kernels.dropout(x, 0.5).bool().numpy().tobytes() for _ in range(2))
    assert first[2**20 : 2**20 + 100] not in second
    torch.manual_seed(0)
    assert kernels.dropout(x, 0.5).bool().numpy().tobytes() == first


def test_compiled_dropout_on_a_cpu_draws_the_eager_mask():
    x, outputs = torch.randn(100, 50), []
    for dropout in (kernels.dropout, torch.compile(kernels.dropout, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(0)
        outputs.append([dropout(x, 0.3), dropout(x, 0.3)])
    assert_close(*outputs)


@pytest.mark.parametrize(
    ("shape", "leading", "padded"),
    [
        ((6, 2, 49, 32), (2, 2), False),
        ((3, 4, 42, 4), None, True),
        ((5, 2, 9, 24), (2,), False),
        ((1, 1, 16, 16), None, False),
    ],
    ids=["shifted-windows", "patches", "plain-windows", "bare"],
)
def test_the_triton_kernel_equals_the_plain_path(monkeypatch, shape, leading, padded):
    """Without a GPU it runs in Triton's interpreter."""
    pytest.importorskip("triton")
    monkeypatch.setattr("tsformer_core.kernels.triton_attention.PROGRAM_COUNT", 8 if leading == (2, 2) else 4)
    q, k, v = inputs = [torch.randn(shape, device=DEVICE).div(2).requires_grad_() for _ in range(3)]
    tokens, bias = shape[2], None
    if leading:
        inputs.append(torch.randn(*leading, tokens, tokens, device=DEVICE, requires_grad=True))
        bias = inputs[-1].masked_fill(torch.rand_like(inputs[-1]) < 0.3, -math.inf)
    mask = Mask(
        real=torch.arange(tokens, device=DEVICE) < torch.tensor([[0], [5], [99]], device=DEVICE) if padded else None
    )
    actual, expected = (
        path(q[:, :, -40:], k, v, mask, bias if bias is None else bias[..., -40:, :] + 0, 0.0)
        for path in (attention.attend_with_triton, attention.attend_with_matmuls)
    )
    assert_same_with_gradients(actual, expected, inputs)


@pytest.mark.parametrize("name", ["patchtst", "vit", "swin", "decoder"])
def test_a_stack_compiles_as_one_graph_and_computes_the_same(name):
    from tsformer.forecasting import PatchTST
    from tsformer.text import Decoder
    from tsformer_core.stacks import Stack
    from tsformer_vision import Swin, ViT

    network, x = {
        "patchtst": lambda: (PatchTST(32, 4, depth=1, dropout=0), torch.randn(3, 32)),
        "vit": lambda: (ViT(3, 16, 8, 16, 2, 2, drop_path=1e-9), torch.randn(2, 3, 16, 16)),
        "swin": lambda: (Swin(3, 16, 2, 8, (2,), (2,), 4), torch.randn(2, 3, 16, 16)),
        "decoder": lambda: (Decoder(tokens=9, width=16, depth=1, dropout=0), torch.randint(9, (2, 5))),
    }[name]()
    expected = network.to(DEVICE)(x.to(DEVICE))
    for stack in (layer for layer in network.modules() if isinstance(layer, Stack)):
        stack.compile(fullgraph=True, backend="eager" if DEVICE.type == "cpu" else "inductor")
    assert_close(network(x.to(DEVICE)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spread", [0.3, 6], ids=["usual-scores", "scores-past-the-exponentials-range"])
@pytest.mark.parametrize("leading", [None, (4,), (2, 4)])
@pytest.mark.parametrize("groups", [2, 4])
def test_the_deferred_softmax_equals_the_formula(spread, leading, groups):
    q, k, v = (spread * torch.randn(4, *shape, 8, dtype=torch.float64) for shape in ((4, 5), (groups, 9), (groups, 9)))
    bias = leading and torch.randn(*leading, 5, 9, dtype=torch.float64).index_fill(-1, torch.tensor(3), -math.inf)
    expected = compute_reference(q, k, v, Mask(), bias)
    assert_close(attention.attend_with_deferred_softmax(q, k, v, Mask(), bias, 0.0), expected)
    with torch.no_grad():
        half = [x.bfloat16() for x in (q, k, v)]
        actual, plain = (path(*half, Mask(), bias, 0.0) for path in (kernels.attend, attention.attend_with_matmuls))
    assert (actual - expected).norm() < 1.5 * (plain - expected).norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_packed_weight_gives_what_the_plain_one_does(gelu, rows):
    x, weight, bias = torch.randn(rows, 2, 70).transpose(0, 1), torch.randn(90, 70) / 8, torch.randn(90)
    expected = F.linear(x, weight, bias)
    actual = kernels.packed_linear(x, kernels.pack_weight(weight), bias, gelu)
    assert_close(actual, F.gelu(expected) if gelu else expected, atol=1e-5, rtol=1e-5)
