import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import tsformer
from tsformer import forecasting
from tsformer.forecasting.ensemble import Ensemble
from tsformer.forecasting.ridge import Ridge
from tsformer_core.tuning import LoRA
from tsformer_vision import Predictor, Swin, ViT
from tsformer_vision.data.preprocessing import Preprocessing
from tsformer_vision.data.shapes import draw_shapes

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8"), re.S)
ALONE = "\nimport sys; assert not {'torch', 'tsformer', 'pandas'} & set(sys.modules)"


def noisy(network):
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


@pytest.mark.parametrize("name", ["vit", "swin"])
def test_the_documented_example_gives_the_labels_of_classify(command, process, name):
    network = ViT(5, 32, 8, 64, 1, 2) if name == "vit" else Swin(5, 32, 2, 8, (2, 1), (1, 2), 4)
    network.tune(LoRA())
    network.class_names, network.preprocessing = list("abcdé"), Preprocessing((24, 32), crop=0.9)
    Predictor(noisy(network), calibration=(2.0, 0.0)).save("model.ckpt")
    paths = sorted(draw_shapes(Path("images"), 2, 0, 0).rglob("*.png"))
    assert command("export", "model.ckpt", "--output", "model.onnx").status == 0
    done, expected = (
        process("-c", EXAMPLES[0] + ALONE, *paths),
        tsformer.classify("model.ckpt", paths, precision="32-true"),
    )
    labels, probabilities = zip(*(line.split()[1:] for line in done.out.splitlines()), strict=True)
    assert done.status == 0 and list(labels) == expected["label"].tolist()
    assert list(map(float, probabilities)) == pytest.approx(expected["probability"].tolist(), abs=0.02)
    assert str(Path(tsformer.__file__).parent.parent).encode() not in Path("model.onnx").read_bytes()
    if name == "vit":
        assert "labels change" in command("export", "model.ckpt", "--output", "small.onnx", "--int8").err
        assert Path("small.onnx").stat().st_size < Path("model.onnx").stat().st_size / 2


@pytest.mark.parametrize("name", [pytest.param("pretrained", marks=pytest.mark.slow), "paper"])
def test_the_documented_example_gives_the_forecast_of_the_command(command, process, name):
    sales = 1e9 + 30 * np.sin(np.arange(70) * np.pi / 6) + np.random.default_rng(0).normal(0, 3, 70)
    sales[-5] = np.nan
    pd.DataFrame({"step": range(70), "sales": sales}).to_csv("sales.csv", index=False)
    network = forecasting.load_network() if name == "pretrained" else noisy(forecasting.PatchTST(48, 12, depth=1))
    metadata = {"horizon": 6, "periods": [12, 0]}
    forecasting.Predictor(network, Ensemble(Ridge(torch.rand(6, 8) / 8), 0.25, 0.25, 0.25, 0.8), metadata).save(
        "a.ckpt"
    )
    assert command("export", "a.ckpt", "--output", "forecaster.onnx").status == 0
    done, expected = (
        process("-c", EXAMPLES[1] + ALONE),
        tsformer.forecast("sales.csv", 6, checkpoint="a.ckpt", season=12),
    )
    assert done.status == 0, done.err
    np.testing.assert_allclose(np.loadtxt(done.out.splitlines()), expected[["forecast", "q0.1", "q0.9"]], 0, 1e-2)
    session = onnxruntime.InferenceSession("forecaster.onnx")
    assert session.run(["forecast"], {"history": np.ones((5, 3000))})[0].tolist() == [[1] * 6] * 5


@pytest.mark.slow
def test_a_graph_with_covariates_gives_the_forecast_of_the_command(command):
    rng = np.random.default_rng(0)
    price, offer = rng.uniform(3, 5, 106), (rng.random(106) < 0.3).astype(float)
    sales = np.r_[(100 - 9 * price + 20 * offer + rng.normal(size=106))[:100], np.full(6, np.nan)]
    table = pd.DataFrame({"step": range(106), "sales": sales, "price": price, "offer": offer})
    expected = tsformer.forecast(table, 6, target="sales", future=["price", "offer"], season=7, save="a.ckpt")
    assert command("export", "a.ckpt", "--output", "a.onnx").status == 0
    inputs = {"history": sales[None, :100], "covariates": np.stack([price, offer], 1)[None]}
    (actual,) = onnxruntime.InferenceSession("a.onnx").run(["forecast"], inputs)
    np.testing.assert_allclose(actual[0], expected["forecast"], atol=0.02)


def test_what_cannot_be_exported_is_named_and_nothing_is_written(command):
    forecasting.Predictor(forecasting.Informer(8, 4, 8)).save("informer.ckpt")
    forecasting.Predictor(forecasting.PatchTST(32, 4), metadata={"holidays": "US"}).save("holidays.ckpt")
    for arguments, cause in (
        (["informer.ckpt"], "only PatchTST"),
        (["holidays.ckpt"], "special days"),
        (["patchtst"], "--horizon"),
        (["patchtst", "--horizon", 3], "--season"),
    ):
        done = command("export", *arguments, "--output", "a.onnx")
        assert done.status == 2 and cause in done.err and not Path("a.onnx").exists()
