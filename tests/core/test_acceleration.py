"""The choice between eager execution, CUDA graphs and compilation. tests/gpu runs the graphs themselves."""

import copy
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tsformer.text import Decoder
from tsformer_core import kernels
from tsformer_core.context import EMPTY
from tsformer_core.experts import Experts
from tsformer_core.runtime.nested import iterate_leaves, map_tensors
from tsformer_core.stacks import enable_gradient_checkpointing
from tsformer_core.training import acceleration
from tsformer_core.training.acceleration import Acceleration
from tsformer_vision import ViT


class CustomLayer(nn.Identity):
    pass


@pytest.mark.parametrize(
    ("mode", "device", "world_size", "modify", "expected"),
    [
        ("auto", "cuda", 1, None, (False, True)),
        ("auto", "cuda", 2, None, (False, False)),
        ("auto", "cpu", 1, None, None),
        ("auto", "cuda", 1, enable_gradient_checkpointing, None),
        ("auto", "cuda", 1, lambda network: network.tune(Experts()), None),
        ("auto", "cuda", 1, lambda network: network.add_module("own", CustomLayer()), None),
        (False, "cuda", 1, None, None),
        (True, "cuda", 1, None, (True, False)),
        ("graphs", "cuda", 1, None, (True, True)),
        ("graphs", "cpu", 1, None, (True, False)),
    ],
)
def test_the_mode_selects_the_compiler_and_graphs(mode, device, world_size, modify, expected):
    network = ViT(3, 16, 8, 16, 1, 2)
    if modify:
        modify(network)
    trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)), world_size=world_size)
    selected = Acceleration.from_mode(mode, network, trainer, lambda seconds: 0)
    assert (selected and (selected.use_compiler, selected.use_graphs)) == expected


@pytest.mark.parametrize(("remaining_batches", "expected"), [(599, False), (601, True)])
def test_compilation_starts_only_if_the_rest_of_the_run_repays_it(monkeypatch, remaining_batches, expected):
    monkeypatch.setattr(acceleration, "time", SimpleNamespace(perf_counter=count().__next__))
    accelerated = Acceleration(nn.Linear(1, 1), estimate_seconds_left=lambda seconds: remaining_batches * seconds)
    for _ in range(acceleration.TIMED_BATCH_COUNT + 1):
        assert not accelerated.use_compiler
        with accelerated.apply():
            pass
    assert accelerated.use_compiler == expected


def test_fused_projections_and_redirected_stacks_give_the_same_gradients_and_leave_no_trace(monkeypatch):
    calls = []
    monkeypatch.setattr(
        torch, "compile", lambda forward: lambda *args: calls.append(forward.__self__) or forward(*args)
    )
    network, tokens = Decoder(tokens=9, width=16, depth=2, kv_heads=2, dropout=0), torch.randint(9, (2, 5))
    reference = copy.deepcopy(network)
    with Acceleration(network, use_compiler=True).apply(), monkeypatch.context() as patch:
        patch.setattr(kernels, "prefers_fused_projections", lambda x: True)
        outputs = network(tokens).square().mean() + network.decode(tokens, None, EMPTY)[..., 0].mean()
    outputs.backward()
    (reference(tokens).square().mean() + reference.decode(tokens, None, EMPTY)[..., 0].mean()).backward()
    assert calls == [network, network.decoder.stack]
    assert_close(*([weight.grad for weight in model.parameters()] for model in (network, reference)))
    assert not any("forward" in vars(module) for module in network.modules())


def test_the_compiler_still_honors_the_constant_marker():
    """`mark_constant` sets a private attribute of torch's."""
    torch.compiler.assume_constant_result(expected := lambda: 0)
    assert vars(kernels.mark_constant(lambda: 0)).items() <= vars(expected).items()


@dataclass(frozen=True)
class Pair:
    first: object
    second: object


@given(
    st.recursive(
        st.none() | st.text(max_size=2) | st.integers(0, 9).map(torch.tensor),
        lambda children: (
            st.lists(children)
            | st.tuples(children)
            | st.dictionaries(st.text(max_size=2), children)
            | st.builds(Pair, children, children)
        ),
        max_leaves=8,
    )
)
def test_mapping_tensors_visits_the_leaves_in_order_and_keeps_the_structure(value):
    visited, original = [], repr(value)
    mapped = map_tensors(lambda x: visited.append(x) or x + 1, value)
    assert visited == [leaf for leaf in iterate_leaves(value) if isinstance(leaf, torch.Tensor)]
    assert repr(map_tensors(lambda x: x - 1, mapped)) == repr(value) == original
