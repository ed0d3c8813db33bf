"""CUDA graphs and compilation against eager execution on the same GPU."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from tsformer.forecasting import Autoformer, Informer, PatchTST
from tsformer.text import EncoderDecoder
from tsformer_core.runtime.nested import iterate_leaves
from tsformer_core.training.acceleration import Acceleration
from tsformer_core.tuning import LoRA
from tsformer_vision import Swin, ViT


def build_lora_vit():
    network = ViT(3, 16, 4, 32, 2, 2)
    network.tune(LoRA())
    return network


def translate(network, x):
    """Calls the two stacks, and not the network, as the text tasks do."""
    tokens = x.abs().long()
    return network.compute_logits(network.decode(tokens, None, network.read(tokens, tokens < 2)))


# The constructor, the shape of a sample, the forward pass, and the number of graphs per input shape
NETWORKS = {
    "patchtst": (lambda: PatchTST(64, 8, depth=2), (64,), lambda network, x: network(x), 1),
    "informer": (lambda: Informer(24, 8, 16), (24,), lambda network, x: network(x, 8), 1),
    "autoformer": (lambda: Autoformer(24, 8, 16, span=5), (24,), lambda network, x: network(x, 8), 1),
    "vit": (lambda: ViT(3, 16, 4, 32, 2, 2, drop_path=0.3, patch_drop=0.2), (3, 16, 16), nn.Module.__call__, 1),
    "lora": (build_lora_vit, (3, 16, 16), nn.Module.__call__, 1),
    "swin": (lambda: Swin(3, 32, 2, 32, (2, 1), (2, 2), 4, drop_path=0.3), (3, 32, 32), nn.Module.__call__, 1),
    "translator": (lambda: EncoderDecoder(tokens=9, width=32, depth=1), (6,), translate, 2),
}


def train(network, run, batches, acceleration=None, dtype=torch.float32, before_step=lambda network, step: None):
    """Steps of SGD that each accumulate two batches. Returns all outputs and the change of the state, as vectors."""
    optimizer, outputs = torch.optim.SGD(network.parameters(), 0.01), []
    initial_state = copy.deepcopy(network.state_dict())
    for index, x in enumerate(batches):
        torch.manual_seed(index)
        before_step(network, index)
        with (
            torch.autocast(x.device.type, torch.bfloat16, dtype == torch.bfloat16),
            acceleration.apply() if acceleration else nullcontext(),
        ):
            result = list(iterate_leaves(run(network, x)))
        sum((out.float() - 1).square().mean() for out in result).backward()
        outputs += [out.detach() for out in result]
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    changes = [value - initial_state[name] for name, value in network.state_dict().items()]
    return [torch.cat([x.float().flatten() for x in tensors]) for tensors in (outputs, changes)]


def compare_with_eager(network, run, batches, tolerance, use_compiler=False, use_graphs=True, **options):
    expected = train(copy.deepcopy(network), run, batches, **options)
    acceleration = Acceleration(network, use_compiler, use_graphs)
    actual = train(network, run, batches, acceleration, **options)
    errors = [((a - e).norm() / e.norm()).item() for a, e in zip(actual, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors
    return acceleration


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)], ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_graphs_equal_eager_with_dropout_accumulation_and_two_batch_sizes(device, name, dtype, tolerance):
    build, shape, run, graph_count = NETWORKS[name]
    batches = [torch.randn(size, *shape, device=device) for size in [6, 6, 5, 6] * 4]
    acceleration = compare_with_eager(build().to(device), run, batches, tolerance, dtype=dtype)
    assert acceleration.graph_count == 2 * graph_count


@pytest.mark.parametrize("name", ["patchtst", "swin", "translator"])
def test_compiled_graphs_equal_eager(device, no_device_randomness, name):
    build, shape, run, graph_count = NETWORKS[name]
    batches = list(torch.randn(8, 6, *shape, device=device))
    acceleration = compare_with_eager(build().to(device), run, batches, 2e-3, use_compiler=True)
    assert acceleration.graph_count == graph_count


def test_compiled_graphs_serve_two_batch_sizes_and_draw_new_random_numbers(device):
    network = Swin(3, 16, 2, 32, (2,), (2,), 4, drop_path=0.5).to(device)
    acceleration, x, outputs = Acceleration(network, True, True), torch.randn(33, 3, 16, 16, device=device), []
    for size in [33, 32] * 5:
        with torch.autocast(device.type, torch.bfloat16), acceleration.apply():
            outputs.append(network(x[:size]))
        outputs[-1].sum().backward()
    assert acceleration.graph_count == 2 and not torch.equal(outputs[-1], outputs[-3])
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_two_calls_in_one_step_keep_their_own_activations(device):
    batches = list(torch.randn(8, 6, 64, device=device))
    network = PatchTST(64, 8, depth=1).to(device)
    assert compare_with_eager(network, lambda network, x: (network(x), network(x.flip(1))), batches, 1e-3).graph_count


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.stack.eval(),
        lambda network: setattr(network.dropout, "p", 0.8),
        lambda network: network.stack.requires_grad_(False),
        lambda network: network.head.register_forward_hook(lambda module, inputs, output: output / 2),
    ],
    ids=["mode", "attribute", "frozen", "hook"],
)
def test_a_change_of_the_module_takes_effect_after_capture(device, change):
    batches = list(torch.randn(12, 6, 64, device=device))
    network = PatchTST(64, 8, depth=1).to(device)
    compare_with_eager(
        network, nn.Module.__call__, batches, 1e-3, before_step=lambda network, step: step == 6 and change(network)
    )


class Synchronizing(nn.Linear):
    def forward(self, x):
        return super().forward(x) * x.max().item()


class RandomOnHost(nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.rand(()).item()


@pytest.mark.parametrize("layer_class", [Synchronizing, RandomOnHost])
def test_a_module_that_depends_on_the_host_runs_eagerly(device, layer_class):
    batches = list(torch.randn(6, 3, 4, device=device))
    assert compare_with_eager(layer_class(4, 4, device=device), nn.Module.__call__, batches, 1e-5).graph_count == 0
