import pytest
import timm
import torch
from torch.testing import assert_close

from tsformer_core.errors import InputError
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_vision import Predictor, Swin, TimmModule, ViT, pretrained
from tsformer_vision.backbones.weights import from_timm

SMALL_VIT = {"embed_dim": 48, "depth": 2, "num_heads": 3, "img_size": 64, "patch_size": 8, "dynamic_img_size": True}
SMALL_SWIN = {"embed_dim": 16, "depths": (2, 2, 2), "num_heads": (2, 2, 4), "window_size": 4}


def random_timm(name, **options):
    model = timm.create_model(name, num_classes=5, **options).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("size", [(64, 64), (40, 96)])
@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_224",
        "deit_tiny_distilled_patch16_224",
        "deit3_small_patch16_224",
        "vit_small_patch14_dinov2",
        "vit_giant_patch14_reg4_dinov2",
    ],
)
def test_vit_equals_timm(name, size):
    reference, images = random_timm(name, **SMALL_VIT), torch.randn(2, 3, *size)
    module = from_timm(reference).eval()
    assert isinstance(module, ViT)
    assert_close(module(images), reference(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(64, 64), (64, 128), (88, 104)])
def test_swin_equals_timm(size):
    reference = random_timm("swin_tiny_patch4_window7_224", img_size=size, **SMALL_SWIN)
    module, images = from_timm(reference).eval(), torch.randn(2, 3, *size, requires_grad=True)
    assert isinstance(module, Swin)
    assert_close(module(images), reference(images), atol=1e-4, rtol=0)
    assert_close(
        *(torch.autograd.grad(model(images).sum(), images) for model in (module, reference)), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    "change",
    [
        {"pre_norm": True},
        {"global_pool": "avg"},
        {"qk_norm": True},
        {"act_layer": "silu"},
        {"act_layer": "gelu_tanh"},
        {"qkv_bias": False},
    ],
)
def test_a_variant_that_we_would_compute_differently_is_left_to_timm(change):
    assert from_timm(random_timm("vit_small_patch16_224", **SMALL_VIT, **change)) is None


@pytest.mark.parametrize("size", [(32, 32), (17, 70)])
@pytest.mark.parametrize(
    "make",
    [lambda: ViT(3, 32, 8, 16, 2, 2, registers=1, layer_scale=0.1), lambda: Swin(3, 32, 4, 8, (2, 2), (2, 2), 3)],
)
def test_every_parameter_learns_at_any_size(make, size):
    network, images = make(), torch.randn(2, 3, *size)
    with torch.inference_mode():
        heat = network.compute_attention_map(images)
    network(images).square().sum().backward()
    assert [name for name, p in network.named_parameters() if p.grad is None] == []
    assert heat.shape == (2, -(-size[0] // 8), -(-size[1] // 8)) and (heat > 0).all()


def test_dropped_patches_differ_by_image_and_come_back_for_inference():
    network, seen = ViT(3, 32, 8, 16, 1, 2, patch_drop=0.25), []
    network.stack.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for training in (True, False):
        network.train(training)(torch.randn(1, 3, 32, 32, generator=torch.manual_seed(0)).expand(2, -1, -1, -1))
    indices = torch.cdist(*seen).argmin(2)
    assert_close(seen[0], seen[1].take_along_dim(indices[..., None], 1))
    assert seen[1].size(1) == 17 and [len(set(row)) for row in indices.tolist()] == [13, 13]
    assert set(indices[0].tolist()) != set(indices[1].tolist()) and (indices[:, -1] == 16).all()


def test_another_timm_architecture_takes_a_new_head_and_is_saved_whole():
    network, images = TimmModule("test_resnet", own_head=True, fixed_statistics=True).train(), torch.randn(2, 3, 64, 64)
    features = network.body.forward_head(network.body.forward_features(images), pre_logits=True)
    network.reset_head(["a", "b"])
    Checkpoint("test", network, {}).save("model.ckpt")
    again = Checkpoint.load("model.ckpt", "test").network
    assert_close(again.features(images), features)
    assert again(images).shape == (2, 2)


def test_a_checkpoint_cannot_name_a_model_to_download():
    with pytest.raises(InputError, match="no model named"):
        TimmModule("hf-hub:timm/resnet18.a1_in1k")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_224.augreg_in21k_ft_in1k",
        "swin_tiny_patch4_window7_224.ms_in1k",
        "deit_tiny_patch16_224.fb_in1k",
        "vit_small_patch14_dinov2.lvd142m",
    ],
)
@torch.no_grad()
def test_pretrained_weights_give_timms_outputs(name):
    try:
        module = pretrained(name).eval()
    except InputError as error:
        pytest.skip(str(error))
    reference, images = timm.create_model(name, pretrained=True).eval(), torch.randn(2, 3, *module.preprocessing.size)
    assert isinstance(module, ViT | Swin)
    assert_close(
        module(images) if module.class_names else module.features(images), reference(images), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "class_count"),
    [("vit_base_patch32_clip_224.openai", 0), ("vit_base_patch32_clip_224.openai_ft_in1k", 1000)],
)
def test_a_clip_projection_gets_no_class_names(monkeypatch, name, class_count):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, pretrained=False, **options: create_model(name, embed_dim=24, depth=1, **options),
    )
    assert len(pretrained(name).class_names) == class_count


def test_pretrained_takes_a_checkpoint():
    network = ViT(2, 16, 8, 16, 1, 2)
    network.class_names = ["a", "b"]
    Predictor(network).save("model.ckpt")
    loaded = pretrained("model.ckpt")
    assert (loaded.class_names, loaded.preprocessing) == (network.class_names, network.preprocessing)
    assert_close(loaded.state_dict(), network.state_dict())
