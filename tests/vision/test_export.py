"""`export --format timm`, and the tolerance of `--int8`."""

from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

import tsformer
from tsformer_core.tuning import Adapters, LoRA
from tsformer_vision import Predictor, Swin, TimmModule, ViT
from tsformer_vision.data.preprocessing import Preprocessing

NETWORKS = {
    "vit": lambda: ViT(3, 32, 8, 16, 2, 2, hidden=37),
    "deit": lambda: ViT(3, 32, 8, 16, 1, 2, class_tokens=2),
    "dinov2": lambda: ViT(3, 32, 8, 16, 1, 2, 24, "swiglu", registers=2, layer_scale=0.5),
    "swin": lambda: Swin(3, 32, 2, 8, (2, 2), (1, 2), 4),
    "swin with a window beyond its grid": lambda: Swin(3, 32, 4, 8, (2, 2), (1, 2), 7),
    "resnet": lambda: TimmModule("test_resnet", 3),
    "convnext with its own head": lambda: TimmModule("test_convnext", 3, own_head=True),
}


def save_model(network, size=(48, 48), tuning=None, **options):
    if tuning:
        network.tune(tuning)
    for weight in network.parameters():
        weight.data += (0.02 if isinstance(network, TimmModule) else 0.2) * torch.randn_like(weight)
    network.class_names = ["a", "b", "é"]
    network.preprocessing = Preprocessing(size, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), crop_mode="squash")
    Predictor(network, calibration=(1.5, 0.0), output_offsets=[0.5, 0.0, -1.0], **options).save("model.ckpt")


@pytest.mark.parametrize("name", NETWORKS)
def test_timm_loads_the_directory_and_gives_the_probabilities_of_classify(colors, command, name):
    save_model(NETWORKS[name](), *[(32, 48), LoRA()] * (name == "vit"))
    done = command("export", "model.ckpt", "--output", "exported", "--format", "timm", "--images", colors)
    assert done.status == 0, done.err
    model, path = timm.create_model("local-dir:exported", pretrained=True).eval(), "wide.png"
    Image.open(colors / "test/007/0.png").resize((90, 40)).save(path)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    probabilities = model(transform(Image.open(path))[None]).softmax(1)[0].tolist()
    expected = tsformer.classify("model.ckpt", path, top=3, precision="32-true").set_index("label")["probability"]
    actual = dict(zip(model.pretrained_cfg["label_names"], probabilities, strict=True))
    assert actual == pytest.approx(expected.to_dict(), abs=1e-4)


def test_timm_gives_the_values_of_a_regressor(colors):
    save_model(NETWORKS["vit"](), task_type="regression", output_scales=[2.0, 30.0, 400.0])
    tsformer.export("model.ckpt", "exported", format="timm", images=colors)
    predictor, path = Predictor.load("model.ckpt"), colors / "test/007/0.png"
    actual = timm.create_model("local-dir:exported", pretrained=True).eval()(
        predictor.network.preprocessing(path)[None]
    )
    expected = tsformer.classify(predictor, path, precision="32-true")["prediction"]
    assert actual[0].tolist() == pytest.approx(expected.tolist(), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "output", "cause"),
    [
        ({"tuning": Adapters(4)}, "exported", "no adapters"),
        ({"size": (36, 36)}, "exported", "multiple of 8"),
        ({}, "model.ckpt", "is a file"),
        ({}, "project", "choose another directory"),
    ],
)
def test_a_refused_export_writes_nothing(command, options, output, cause):
    save_model(NETWORKS["vit"](), **options)
    Path("project").mkdir()
    Path("project/config.json").write_text("{}")
    done = command("export", "model.ckpt", "--output", output, "--format", "timm")
    assert done.status == 2 and cause in done.err
    assert sorted(map(str, Path().rglob("*"))) == ["model.ckpt", "project", "project/config.json"]


def test_int8_is_refused_when_it_changes_the_probabilities(colors, command):
    pytest.importorskip("onnxruntime")
    network = ViT(3, 32, 8, 16, 1, 2)
    network.embed.project.weight.data[:, :2] = torch.tensor([3000.0, -3000.0])  # outliers leave no bits for the rest
    save_model(network, (32, 32))
    for path in colors.glob("test/*/*"):
        Image.open(path).resize((1, 1)).save(path)
    done = command("export", "model.ckpt", "--output", "model.onnx", "--int8", "--images", colors / "test")
    assert done.status == 2 and "leave out --int8, or raise --tolerance" in done.err and not Path("model.onnx").exists()
