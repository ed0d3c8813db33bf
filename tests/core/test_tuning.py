import copy

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

import tsformer.forecasting
import tsformer.text
import tsformer_vision
from tsformer.forecasting import Autoformer, CalendarPatchTST, Chronos2, GuidedPatchTST, Informer, PatchTST
from tsformer.text import Decoder, Encoder, EncoderDecoder
from tsformer_core.errors import InputError
from tsformer_core.experts import Experts
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.network import Network, collect_parameters
from tsformer_core.runtime.nested import iterate_leaves
from tsformer_core.training import Optimization
from tsformer_core.tuning import Adapters, Freeze, LoRA, Prefix, Probe, merge_tunings
from tsformer_core.tuning.lora import LowRankLinear
from tsformer_vision import Swin, TimmModule, ViT

GENERATOR = torch.Generator().manual_seed(0)
IMAGES = (torch.randn(2, 3, 32, 32, generator=GENERATOR),)
SERIES = (torch.randn(2, 32, generator=GENERATOR), 4, torch.tensor([[4, 0]] * 2))
TOKENS = (torch.randint(9, (2, 5), generator=GENERATOR),)
TEXT = {"tokens": 9, "width": 16, "depth": 2}
TIMM_SIZES = {
    "swinv2_tiny_window8_256": {"embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4},
    "beit_base_patch16_224": {"embed_dim": 16, "depth": 3, "num_heads": 2},
    "eva02_tiny_patch14_224": {"embed_dim": 16, "depth": 3, "num_heads": 2, "patch_size": 8},
}

# The constructor, the arguments of the forward pass, and the names of the head's parameters begin with these
NETWORKS = {
    "vit": (lambda: ViT(3, 32, 8, 16, depth=2, heads=2), IMAGES, ("head",)),
    "swin": (lambda: Swin(3, 32, 4, 8, (2, 1), (2, 2), 4), IMAGES, ("head",)),
    **{name: (lambda name=name: TimmModule(name, 3, [32, 32]), IMAGES, ("head",)) for name in TIMM_SIZES},
    "timm-head": (lambda: TimmModule("beit_base_patch16_224", 3, [32, 32], own_head=True), IMAGES, ("body.head",)),
    "patchtst": (lambda: PatchTST(32, 4, depth=2), SERIES, ("head", "skip")),
    "guided": (lambda: GuidedPatchTST(32, 32, 16, 8, 16, 2, 2, 16), SERIES, ("head",)),
    "calendar": (lambda: CalendarPatchTST(32, 4, 128, 8, 1, 1), SERIES, ("head",)),
    "informer": (lambda: Informer(16, 4, 16), SERIES, ("head",)),
    "autoformer": (lambda: Autoformer(16, 4, 16, span=3), SERIES, ("head", "trend_head")),
    "chronos": (lambda: Chronos2(32, 8, 8, 16, 2, 2, 16), SERIES, ("unembed",)),
    "decoder": (lambda: Decoder(**TEXT), TOKENS, ("decoder.stack.norm",)),
    "untied-decoder": (lambda: Decoder(**TEXT, tied=False), TOKENS, ("decoder.stack.norm", "unembed")),
    "encoder": (lambda: Encoder(**TEXT), TOKENS, ("head", "token_bias")),
    "text-classifier": (lambda: Encoder(("a", "b"), **TEXT), TOKENS, ("head",)),
    "translator": (lambda: EncoderDecoder(**TEXT), (*TOKENS, None, *TOKENS), ("decoder.stack.norm",)),
}
COVERED_BY_VISION_TESTS = ("DETR", "DeformableDETR", "Restormer", "PointTransformer", "FoldedResNet")
TUNINGS = [Probe(), Freeze(0.5), LoRA(), Adapters(4), Prefix(2), Experts(2)]


@pytest.fixture(autouse=True)
def _shrink_timm_models(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create_model(name, **options, **TIMM_SIZES.get(name, {}))
    )


def build_network(name):
    """With noise in every weight, as after pretraining: a zero-initialized layer would block gradients."""
    network = NETWORKS[name][0]()
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def compute_outputs(network, name, training=False):
    return torch.cat([x.flatten() for x in iterate_leaves(network.train(training)(*NETWORKS[name][1]))])


def test_every_public_network_is_covered():
    exports = [
        getattr(package, name)
        for package in (tsformer.forecasting, tsformer.text, tsformer_vision)
        for name in package.__all__
    ]
    classes = {cls for cls in exports if isinstance(cls, type) and issubclass(cls, Network)}
    concrete_classes = {cls for cls in classes if not classes & set(cls.__subclasses__())}
    concrete_classes -= {getattr(tsformer_vision, name) for name in COVERED_BY_VISION_TESTS}
    assert concrete_classes <= {type(build()) for build, _, _ in NETWORKS.values()}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("tuning", TUNINGS, ids=lambda tuning: type(tuning).__name__)
def test_every_tuning_of_every_network_trains_the_head_and_its_own_parameters_and_saves(name, tuning):
    network = build_network(name)
    initial_outputs, original = compute_outputs(network, name), set(network.parameters())
    head = {weight for key, weight in network.named_parameters() if key.startswith(NETWORKS[name][2])}
    if isinstance(network, TimmModule) and isinstance(tuning, Adapters | Prefix | Experts):
        with pytest.raises(InputError, match="built of our blocks"):
            network.tune(tuning)
        return
    network.tune(tuning)
    if not isinstance(tuning, Prefix):
        assert_close(compute_outputs(network, name), initial_outputs, atol=1e-4, rtol=1e-4)

    trainable = {weight for weight in network.parameters() if weight.requires_grad}
    added = set(network.parameters()) - original
    assert head and head | added <= trainable and bool(added) == (type(tuning) not in (Probe, Freeze))
    if isinstance(tuning, Probe):
        assert trainable == head | added
    if isinstance(tuning, Freeze):
        first, *_, last = map(collect_parameters, network.get_stages())
        assert last <= trainable and not first & trainable and trainable - head

    optimizer = Optimization(lr=0.01, layer_decay=0.9).build(network, fused=False)
    for _ in range(2):
        (compute_outputs(network, name, training=True) - 1).square().mean().backward()
        optimizer.step()
    assert [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None] == []

    trained_outputs = compute_outputs(network, name)
    assert not torch.allclose(trained_outputs, initial_outputs)
    for merge in (False, True):
        if merge:
            merge_tunings(network)
        Checkpoint("test", network, {}).save("model.ckpt")
        loaded = Checkpoint.load("model.ckpt", "test").network
        assert_close(compute_outputs(loaded, name), trained_outputs, atol=1e-4, rtol=1e-4)
    if isinstance(tuning, LoRA):
        assert network.state_dict().keys() == build_network(name).state_dict().keys()


@pytest.mark.parametrize("name", TIMM_SIZES)
def test_lora_trains_the_packed_projections_of_timm_models(name):
    network = build_network(name)
    network.tune(LoRA(layers=["qkv"]))
    compute_outputs(network, name, training=True).sum().backward()
    layers = [layer for key, layer in network.named_modules() if key.endswith(".qkv")]
    assert layers and all(layer.up.weight.grad.any() for layer in layers)


def test_lora_skips_a_layer_that_is_never_called_and_still_loads_format_1_weights_for_it():
    network = build_network("beit_base_patch16_224")
    network.body.unused = nn.Linear(4, 4)
    format_1 = copy.deepcopy(network)
    format_1.tune(LoRA())
    assert type(format_1.body.unused) is nn.Linear
    format_1.body.unused = LowRankLinear(format_1.body.unused, 8, 2)
    network.tune(LoRA())
    assert not any(network.load_state_dict(format_1.state_dict()))


def test_a_tuning_of_a_timm_model_outlives_the_replacement_of_its_head():
    network = build_network("timm-head")
    network.tune(LoRA())
    network.reset_head(["a", "b"])
    trainable = [key for key, weight in network.named_parameters() if weight.requires_grad]
    assert len(trainable) > 2 and all(key.startswith("head.") or ".up." in key or ".down." in key for key in trainable)
    Checkpoint("test", network, {}).save("model.ckpt")
    assert_close(Checkpoint.load("model.ckpt", "test").network.state_dict(), network.state_dict())


def test_lora_names_the_layers_when_none_matches():
    with pytest.raises(InputError, match=r"\['q_proj'\] match none .* key, out, project, query"):
        build_network("vit").tune(LoRA(layers=["q_proj"]))


def test_layer_decay_gives_two_stacks_the_same_rates():
    network = EncoderDecoder(decoder_depth=1, **TEXT)
    groups = Optimization(lr=1, layer_decay=0.5).build_parameter_groups(network)
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    modules = [network.embed, *network.encoder.stack.blocks, *network.decoder.stack.blocks]
    assert [{rates[weight] for weight in module.parameters()} for module in modules] == [{0.25}, {0.5}, {1}, {1}]
