import pytest
import torch
from torch.testing import assert_close

import tsformer
from tsformer import forecasting
from tsformer_core.attention import Attention
from tsformer_core.context import Context
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.layers import Linear
from tsformer_core.network import Network
from tsformer_core.tuning import Freeze, LoRA, merge_tunings
from tsformer_vision import Predictor, Swin, TimmModule, ViT

BACKBONES = {
    "vit": lambda: ViT(3, 32, 8, 16, 3, 2, registers=2),
    "swin": lambda: Swin(3, 32, 4, 8, (2, 2), (1, 2), 4),
    "resnet": lambda: TimmModule("test_resnet", 3),
    "resnet-own-head": lambda: TimmModule("test_resnet", 3, own_head=True),
}


class Regressor(Network):
    def __init__(self, backbone, output_count=2):
        super().__init__()
        self.backbone, self.head = backbone, Linear(3, output_count)

    def forward(self, images):
        return self.head(self.backbone(images))


@pytest.mark.parametrize("name", BACKBONES)
def test_a_nested_network_is_saved_with_the_tunings_of_both_levels(name):
    network, images = Regressor(BACKBONES[name]()).eval(), torch.randn(2, 3, 32, 32)
    network.backbone.tune(Freeze(0.5))
    network.tune(Freeze(0.25) if name == "resnet" else LoRA(2))
    assert len(network.get_stages()) == len(network.backbone.get_stages())
    Checkpoint("test", network, {}).save("nested.ckpt")
    loaded = Checkpoint.load("nested.ckpt", "test", (Regressor,)).network
    assert loaded.get_config() == network.get_config()
    merge_tunings(loaded)
    assert loaded.get_config()["init_args"]["backbone"]["tunings"] == []
    assert_close(loaded(images), network(images))


def test_a_nested_class_must_be_allowed():
    Checkpoint("test", Regressor(Regressor(BACKBONES["vit"](), 3)), {}).save("nested.ckpt")
    with pytest.raises(tsformer.InputError, match="pass it in `classes`"):
        Checkpoint.load("nested.ckpt", "test")


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_describes_its_feature_maps(name):
    backbone, images = BACKBONES[name]().eval(), torch.randn(2, 3, 32, 64)
    features, feature_maps = backbone.forward_intermediates(images)
    expected_shapes = [(2, channels, 32 // stride, 64 // stride) for channels, stride in backbone.feature_info]
    assert [x.shape for x in feature_maps] == expected_shapes
    assert_close(backbone.forward_intermediates(images, [-1])[1], feature_maps[-1:])
    assert_close(features, backbone.forward_features(images))
    assert_close(backbone.forward_head(features), backbone(images))
    assert_close(backbone.forward_head(features, pre_logits=True), backbone.features(images))


@pytest.mark.parametrize("positions", [None, torch.linspace(0, 1, 80).view(5, 16)])
def test_fused_projections_give_the_same_output(positions):
    attention, x, context = Attention(16, 4, 2), torch.randn(2, 5, 16), Context(query_positions=positions)
    expected = attention(x, context)
    attention.fuse_projections()
    assert not hasattr(attention, "query")
    assert_close(attention(x, context), expected)


def test_load_predictor_selects_the_class_by_kind():
    Predictor(BACKBONES["vit"]()).save("images.ckpt")
    forecasting.Predictor(forecasting.PatchTST(32, 4)).save("series.ckpt")
    actual = [type(tsformer.load_predictor(name)) for name in ("images.ckpt", "series.ckpt", "patchtst")]
    assert actual == [Predictor, forecasting.Predictor, forecasting.Predictor]
