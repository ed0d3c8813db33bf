"""Each job on the GPU against the same job on the CPU."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import synthetic
import tsformer
from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

FIXTURES = Path(__file__).parents[1] / "core" / "format-1"
PRECISIONS = {"32-true": 1e-4, "bf16-mixed": 0.03, "16-mixed": 0.01}


@pytest.fixture
def run_on_both(hide_gpus):
    """Return the results of `job` on the GPU and on the CPU."""

    def run(job):
        with hide_gpus():
            expected = job("cpu")
        allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        actual = job("gpu")
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count, "the job left the GPU unused"
        return actual, expected

    return run


@pytest.mark.parametrize("name", ["patchtst", "guided", "informer", "autoformer", "chronos"])
def test_forecast_from_a_checkpoint(run_on_both, name):
    results = run_on_both(lambda _: tsformer.forecast("sample:co2", 4, checkpoint=FIXTURES / f"{name}.ckpt"))
    pd.testing.assert_frame_equal(*results, rtol=1e-3)


def test_default_forecast(run_on_both):
    actual, expected = run_on_both(lambda _: tsformer.forecast(synthetic.write_series(300), 12)["forecast"])
    assert (actual - expected).abs().max() < 0.15  # the noise has a standard deviation of 0.1


def test_backtest(run_on_both):
    results = run_on_both(lambda _: tsformer.backtest(synthetic.write_series(300), 12, model="zero-shot"))
    pd.testing.assert_frame_equal(*results, rtol=0.03, atol=0.03)


def test_a_forecaster_trained_from_scratch_learns_the_signal():
    forecast = tsformer.forecast(synthetic.write_series(600), 12, model="informer")["forecast"]
    assert np.abs(forecast - np.sin(np.arange(600, 612) / 3)).mean() < 0.3


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["vit", "swin"])
def test_classify(run_on_both, name, precision):
    images, precisions = draw_shapes(Path("images"), 2, 0, 0), {"cpu": "32-true", "gpu": precision}
    results = run_on_both(lambda side: tsformer.classify(FIXTURES / f"{name}.ckpt", images, precision=precisions[side]))
    np.testing.assert_allclose(*(table["probability"] for table in results), atol=PRECISIONS[precision])


@pytest.mark.parametrize("method", ["full", "lora", "probe"])
def test_finetune(run_on_both, no_device_randomness, method):
    network, images = ViT(3, 32, 8, 32, 2, 2), draw_shapes(Path("images"), 16, 4, 4)
    network.class_names = list("abc")
    Predictor(network).save("start.ckpt")

    def finetune(side):
        options = {"model": "start.ckpt", "method": method, "precision": "32-true", "image_size": 32}
        options |= {} if method == "probe" else {"epochs": 2, "batch_size": 8}
        tsformer.finetune(images, f"{side}.ckpt", report=f"{side}.html", **options)
        return tsformer.classify(f"{side}.ckpt", images / "test", precision="32-true")["probability"]

    np.testing.assert_allclose(*run_on_both(finetune), atol=0.05)


@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"int8": True}, {"repetition_penalty": 1.5}], ids=str)
@pytest.mark.parametrize("name", ["text-decoder", "text-translator", "text-encoder"])
def test_generate(run_on_both, name, options):
    actual, expected = run_on_both(
        lambda _: tsformer.generate(FIXTURES / f"{name}.ckpt", "The [MASK] dog", max_tokens=4, **options)
    )
    assert actual == expected


@pytest.mark.parametrize("precision", PRECISIONS)
def test_sampling_repeats_with_a_seed_and_speculation_keeps_the_greedy_text(precision):
    model, options = synthetic.save_llama(Path("llama")), {"max_tokens": 6, "precision": precision}
    assert (
        len({tsformer.generate(model, "The dog", temperature=1, top_p=0.9, seed=1, **options) for _ in range(2)}) == 1
    )
    assert tsformer.generate(model, "The dog", draft=model, **options) == tsformer.generate(model, "The dog", **options)


@pytest.mark.parametrize("name", ["vit", "patchtst"])
def test_export_passes_its_own_comparison_with_torch(command, name):
    pytest.importorskip("onnxruntime")
    done = command("export", FIXTURES / f"{name}.ckpt", "--output", "model.onnx")
    assert done.status == 0 and Path("model.onnx").exists(), done.err


def test_plot_attention(hide_gpus):
    def compute_map():
        return tsformer.plot_attention(FIXTURES / "text-decoder.ckpt", "The dog").axes[0].images[0].get_array()

    with hide_gpus():
        expected = compute_map()
    np.testing.assert_allclose(compute_map(), expected, atol=1e-4)
