import copy
import itertools
from collections import Counter

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import synthetic
from tsformer.text import Decoder, EncoderDecoder, Sampling
from tsformer_core.experts import Experts
from tsformer_core.generation import Constraints, DecodeState, sample_speculatively, sample_tokens, search_beams
from tsformer_core.inference import fuse_layers, quantize
from tsformer_core.tuning import Prefix

SMALL = {"tokens": 20, "width": 16, "depth": 2, "longest": 32}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def compute_uncached_logits(network, prompt, generated):
    """The logits after each generated token, with no cache and no padding."""
    if isinstance(network, Decoder):
        return network(torch.cat([prompt, generated])[None])[0, len(prompt) - 1 :]
    return network(prompt[None], None, torch.cat([torch.tensor([0]), generated])[None])[0]


@pytest.mark.parametrize("network_class", [Decoder, EncoderDecoder])
@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rotary", "alibi", "relative"])
@pytest.mark.parametrize(
    "variant", [{"kv_heads": 2, "feed_forward": "swiglu"}, {"window": 3, "kv_heads": 1}, {"pre_norm": False}], ids=str
)
def test_a_cached_left_padded_batch_equals_each_text_alone_and_uncached(network_class, positions, variant):
    network = network_class(positions=positions, **SMALL, **variant).eval()
    if "pre_norm" in variant:
        network.tune(Prefix(2))
    prompts, generated = torch.randint(20, (3, 6)), torch.randint(20, (3, 8))
    attention_mask = torch.arange(6) >= torch.tensor([[0], [5], [2]])
    fused = copy.deepcopy(network)
    fuse_layers(fused)
    state = DecodeState((fused if "kv_heads" in variant else network).prepare_prompt(prompts, attention_mask), 9)
    text = torch.cat([state.prompt_tokens, generated], 1)
    steps = [
        state.compute_logits(text[:, : text.size(1) - remaining], count)
        for remaining, count in ((8, 1), (7, 1), (4, 3), (0, 4))
    ]
    for actual, prompt, row_mask, row in zip(torch.cat(steps, 1), prompts, attention_mask, generated, strict=True):
        assert_close(actual, compute_uncached_logits(network, prompt[row_mask], row), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("network_class", [Decoder, EncoderDecoder])
@pytest.mark.parametrize("penalty", [1, 2])
def test_speculative_decoding_generates_the_greedy_text_of_the_model(network_class, penalty):
    network, draft, prompt = (
        network_class(**SMALL, tied=False).eval(),
        network_class(**SMALL).eval(),
        torch.randint(20, (1, 4)),
    )
    draft.load_state_dict({name: w + 0.04 * torch.randn_like(w) for name, w in network.state_dict().items()}, False)
    draft.unembed, sampling = network.unembed, Sampling(repetition_penalty=penalty)
    prompts = network.prepare_prompt(prompt), draft.prepare_prompt(prompt)
    expected = torch.cat(list(sample_tokens(prompts[0], 25, [], sampling)))
    assert torch.equal(torch.cat(list(sample_speculatively(*prompts, 25, [], sampling))), expected)


def test_speculative_decoding_samples_with_the_probabilities_of_the_model():
    network, draft = (Decoder(tokens=3, width=8, depth=1, heads=1, tied=False).eval() for _ in range(2))
    prompt, sampling, draws = torch.tensor([[0, 1]]), Sampling(temperature=1), 1200
    prompts = network.prepare_prompt(prompt), draft.prepare_prompt(prompt)
    counts = Counter(tuple(map(int, sample_speculatively(*prompts, 3, [], sampling)))[:2] for _ in range(draws))

    def compute_chi_squared(model):
        total = 0
        for pair in itertools.product(range(3), repeat=2):
            expected = (
                draws * compute_uncached_logits(model, prompt[0], torch.tensor(pair)).softmax(1)[[0, 1], pair].prod()
            )
            total += (counts[pair] - expected) ** 2 / expected
        return total

    assert (
        compute_chi_squared(network) < 26 < compute_chi_squared(draft) / 5
    )  # chi-squared of 8 degrees is over 26 once in a thousand


def test_a_beam_as_wide_as_all_texts_finds_the_best():
    network, prompt = Decoder(tokens=4, width=8, depth=1, heads=1, tied=False).eval(), torch.tensor([1, 2])
    texts = list(itertools.product(range(4), repeat=3))
    best = max(
        texts, key=lambda t: compute_uncached_logits(network, prompt, torch.tensor(t)).log_softmax(1)[range(3), t].sum()
    )
    assert search_beams(network.prepare_prompt(prompt[None]), 3, [], Sampling(), 16) == [list(best)]


@given(temperature=st.floats(0.1, 3), k=st.integers(1, 40), p=st.floats(0.05, 1), penalty=st.floats(0.5, 3))
def test_the_probabilities_equal_those_of_transformers(temperature, k, p, penalty):
    logits, text = torch.randn(2, 30), torch.randint(30, (2, 5))
    steps = [hf.RepetitionPenaltyLogitsProcessor(penalty), hf.TemperatureLogitsWarper(temperature)]
    expected = hf.LogitsProcessorList([*steps, hf.TopKLogitsWarper(k), hf.TopPLogitsWarper(p)])(text, logits).softmax(1)
    assert_close(
        Sampling(temperature, k, p, penalty).compute_probabilities(logits, text), expected, atol=1e-5, rtol=1e-4
    )


@given(size=st.integers(1, 4), length=st.integers(1, 12), min_length=st.integers(0, 8))
def test_the_constraints_equal_those_of_transformers(size, length, min_length):
    logits, tokens = torch.randn(3, 9), torch.randint(3, (3, length))
    steps = [hf.NoRepeatNGramLogitsProcessor(size), hf.MinLengthLogitsProcessor(min_length, 5)]
    steps += [hf.SuppressTokensLogitsProcessor([7]), hf.ForcedBOSTokenLogitsProcessor(4)]
    assert_close(
        Constraints([7], [5], min_length, 4, size).apply(logits, tokens), hf.LogitsProcessorList(steps)(tokens, logits)
    )


@pytest.mark.parametrize("length", [1, 60])
def test_int8_weights_take_a_quarter_of_the_memory_and_change_little(length):
    network, tokens = Decoder(tokens=200, width=128, depth=1).eval(), torch.randint(200, (1, length))

    def count_bytes():
        return sum(weight.nbytes for weight in network.state_dict().values())

    expected, before = network(tokens), count_bytes()
    quantize(network)
    assert count_bytes() < 0.28 * before and (network(tokens) - expected).norm() < 0.02 * expected.norm()


def test_int8_takes_experts_that_get_no_token():
    network, token = Decoder(tokens=64, width=32, depth=1, feed_forward="swiglu"), torch.tensor([[3]])
    network.tune(Experts())
    expected = network.eval()(token)
    fuse_layers(network)
    quantize(network)
    assert (network(token) - expected).norm() < 0.03 * expected.norm()


@given(st.text(st.sampled_from("The dog é€😀\n中"), max_size=20))
def test_streamed_chunks_join_to_the_text(text):
    vocabulary = synthetic.vocabulary()
    assert "".join(vocabulary.decode_stream(vocabulary.encode([text])[0])) == text
