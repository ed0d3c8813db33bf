import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers.models.autoformer.modeling_autoformer import AutoformerAttention, AutoformerSeriesDecompositionLayer
from transformers.models.informer.modeling_informer import InformerProbSparseAttention

from tsformer.forecasting import Autoformer, PatchTST
from tsformer.forecasting.models.autoformer import Detrend
from tsformer.text import Decoder
from tsformer_core.context import Context
from tsformer_core.experts import Experts, Mixture, compute_balancing_loss
from tsformer_core.feedforward import FeedForward
from tsformer_core.kernels import correlation
from tsformer_core.masks import Mask
from tsformer_core.mixers import AutoCorrelation, ProbSparse
from tsformer_vision import Swin


def with_weights_of(module, reference):
    for name in ("query", "key", "value", "out"):
        getattr(reference, f"{'out' if name == 'out' else name[0]}_proj").load_state_dict(
            getattr(module, name).state_dict()
        )
    return reference.eval()


@pytest.mark.parametrize("causal", [False, True])
def test_probsparse_equals_transformers_given_the_same_sample_of_keys(monkeypatch, causal):
    module, x = ProbSparse(16, 2, factor=2).eval(), torch.randn(3, 40, 16)
    reference = with_weights_of(module, InformerProbSparseAttention(16, 2, is_decoder=causal, sampling_factor=2))
    monkeypatch.setattr(torch, "randint", lambda *_: module.sample_keys(40))
    mask = torch.full((40, 40), -torch.inf).triu(1).expand(3, 1, -1, -1) if causal else None
    assert_close(module(x, Context(Mask(causal))), reference(x, attention_mask=mask)[0], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("keys", [None, 20, 50])
def test_autocorrelation_equals_transformers(keys):
    module, x = AutoCorrelation(16, cross=bool(keys), bias=False), torch.randn(3, 36, 16)
    reference, memory = (
        with_weights_of(module, AutoformerAttention(16, 4, bias=False)),
        keys and torch.randn(3, keys, 16),
    )
    # transformers mixes up the lags of a batch's samples, so it gets one at a time, and a memory that is long enough.
    padded = keys and torch.cat([memory, torch.zeros_like(memory)], 1)
    expected = [reference(x[[n]], key_value_states=keys and padded[[n]])[0] for n in range(3)]
    assert_close(module(x, Context(memory=memory)), torch.cat(expected), atol=1e-5, rtol=1e-4)


def test_the_decomposition_equals_transformers():
    x, config = torch.randn(2, 30, 4), type("Config", (), {"moving_average": 7})
    assert_close(Detrend(30, 7)(x), AutoformerSeriesDecompositionLayer(config)(x)[0])


@given(queries=st.integers(1, 20), fewer=st.integers(0, 19))
def test_both_paths_of_the_correlation_agree(queries, fewer):
    q, k = (torch.randn(2, tokens, 3, requires_grad=True) for tokens in (queries, max(queries - fewer, 1)))
    direction = torch.randn(2, queries)
    results = [
        (out := path(q, k), torch.autograd.grad(out, (q, k), direction))
        for path in (correlation.correlate_with_fft, correlation.correlate_with_matmul)
    ]
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("top", [1, 2])
def test_a_mixture_equals_its_formula_and_trains_every_part(top):
    mixture, x = Mixture(FeedForward(8, 12), 4, top, balance=1), torch.randn(2, 9, 8)
    for weight in mixture.parameters():
        weight.data += torch.randn_like(weight)
    actual, probabilities = mixture(x), (x @ mixture.router).softmax(2)
    gates = probabilities * (probabilities >= probabilities.topk(top).values[..., -1:])
    each = torch.stack([expert(x) for expert in mixture.experts], 3)
    assert_close(actual, (each * (gates / gates.sum(2, keepdim=True))[:, :, None]).sum(3), atol=1e-4, rtol=1e-4)
    assert_close(
        compute_balancing_loss([mixture]), 4 * ((gates > 0).float().mean((0, 1)) / top) @ probabilities.mean((0, 1))
    )
    mixture(x[:1, :1]).sum().backward()  # DDP waits for the gradient of an idle expert too
    assert all(weight.grad is not None for weight in mixture.parameters()) and mixture.router.grad.any()


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: PatchTST(32, 4), lambda: (torch.randn(2, 32),)),
        (lambda: Autoformer(16, 4, 8), lambda: (torch.randn(2, 16), 4)),
        (lambda: Swin(3, 16, 2, 8, (2,), (2,), 4), lambda: (torch.randn(2, 3, 16, 16),)),
        (lambda: Decoder(tokens=9, width=16), lambda: (torch.randint(9, (2, 5)),)),
    ],
)
def test_any_model_takes_experts_and_at_first_computes_what_it_did(make, inputs):
    network, given_inputs = make().eval(), inputs()
    before = network(*given_inputs)
    network.tune(Experts())
    assert any(isinstance(layer, Mixture) for layer in network.modules())
    assert_close(network.eval()(*given_inputs), before, atol=1e-5, rtol=1e-4)
