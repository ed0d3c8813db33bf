import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tsformer.forecasting import CalendarPatchTST, ForecastTask, GuidedPatchTST, PatchTST, SeriesData
from tsformer.forecasting.data.read import read
from tsformer.forecasting.data.seasons import detect_season_lengths
from tsformer.forecasting.data.windows import Windows
from tsformer.forecasting.models import guides
from tsformer.forecasting.ridge import Ridge
from tsformer_core.training import Trainer

PERIODS = torch.tensor([[7, 0], [4, 12], [0, 0]])


@pytest.fixture(scope="module", params=["paper", "guided", "calendar"])
def network(request):
    torch.manual_seed(0)
    network = {
        "paper": lambda: PatchTST(64, 20),
        "guided": lambda: GuidedPatchTST(width=24, depth=2, hidden=32),
        "calendar": lambda: CalendarPatchTST(embed_dim=128, step_dim=16, encoder_depth=1, decoder_depth=1),
    }[request.param]()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network.eval()


def sample_history():
    x = torch.randn(3, 50, dtype=torch.float64).cumsum(1)
    x[0, :30] = x[1, 10:14] = torch.nan
    return x


def test_patchtst_equals_transformers():
    from transformers import PatchTSTConfig, PatchTSTForPrediction

    network = PatchTST(64, 8, depth=2, linear_skip=False, quantiles=()).eval()
    shape = {"d_model": 16, "num_attention_heads": 4, "ffn_dim": 128, "num_hidden_layers": 2, "num_input_channels": 3}
    steps = {"context_length": 72, "prediction_length": 8, "patch_length": 16, "patch_stride": 8}
    reference = PatchTSTForPrediction(
        PatchTSTConfig(**shape, **steps, pooling_type=None, pre_norm=False, scaling=None)
    ).eval()
    encoder = reference.model.encoder
    encoder.embedder.input_embedding, encoder.positional_encoder.position_enc = network.embed, network.positions.table
    for layer, block in zip(encoder.layers, network.stack.blocks, strict=True):
        (attention, first), (feed_forward, second) = ((part.layer, part.norm) for part in block.residuals)
        for name, part in zip(("q", "k", "v", "out"), attention.children(), strict=True):
            setattr(layer.self_attn, f"{name}_proj", part)
        layer.ff[0], layer.ff[3] = feed_forward.up, feed_forward.down
        for norm, other in ((first, layer.norm_sublayer1), (second, layer.norm_sublayer3)):
            norm.running_mean.normal_()
            other.batchnorm.load_state_dict(norm.state_dict())
    reference.head.projection = network.head

    x = 5 * torch.randn(2, 3, 64) + 9
    mean, deviation = x.mean(2, True), x.std(2, correction=0, keepdim=True)
    padded = torch.nn.functional.pad((x - mean) / deviation, (0, 8), "replicate")
    assert_close(network(x).mean, reference(padded.mT).prediction_outputs.mT * deviation + mean, atol=1e-4, rtol=1e-4)


def test_a_series_forecast_depends_on_neither_its_batch_nor_its_padding_nor_the_horizon(network):
    x = sample_history()
    together = network(x, 20, PERIODS)
    alone = network(x[:1, 30:], 5, PERIODS[:1])
    assert_close(alone.quantiles, together.quantiles[:1, :5], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1, 1e9), (1e30, 1e34)])
def test_units_do_not_matter_even_in_bf16(network, factor, offset):
    x = sample_history() + 1e4  # far from zero, whose distance matters to a network with multiplicative effects
    with torch.autocast("cpu", torch.bfloat16):
        plain, scaled = network(x, 20, PERIODS), network(x * factor + offset, 20, PERIODS)
    assert_close((scaled.quantiles - offset) / factor, plain.quantiles, atol=0.3, rtol=0)


@given(length=st.integers(1, 80), missing=st.floats(0, 1))
def test_quantiles_are_finite_and_never_cross(network, length, missing):
    x = torch.randn(3, length).masked_fill(torch.rand(3, length) < missing, torch.nan)
    mean, quantiles = network(x, 20, PERIODS)
    assert mean.isfinite().all() and quantiles.isfinite().all() and (quantiles.diff() >= 0).all()


def test_a_constant_is_forecast_as_itself(network):
    quantiles = network(torch.full((3, 37), 0.1, dtype=torch.float64), 20, PERIODS).quantiles
    assert_close(quantiles, torch.full_like(quantiles, 0.1), atol=1e-12, rtol=0)


def test_every_parameter_gets_a_gradient(network):
    sum(out.sum() for out in network(sample_history(), 20, PERIODS)).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_the_guides_average_each_phase_of_the_season():
    x, observed = torch.randn(1, 1, 20), (torch.arange(20) != 17).float()[None]
    seasonal_means, _ = guides._average_seasons(x, observed, torch.tensor([[3]]), (0.5,), 4)
    for step in range(3, 24):
        earlier = torch.arange(step % 3, min(step, 20), 3)
        weights = observed[0, earlier] * 2.0 ** (earlier // 3)
        assert_close(seasonal_means[0, 0, step], weights @ x[0, 0, earlier] / weights.sum())


@pytest.mark.parametrize("period", [4, 7, 12, 24, 52])
def test_a_season_is_detected_under_a_trend_and_not_in_noise(period):
    rng, time = np.random.default_rng(0), np.arange(10 * period)
    noise = rng.normal(size=(100, len(time)))
    assert (detect_season_lengths(0.3 * time + 5 * np.sin(2 * np.pi * time / period) + noise) == period).mean() > 0.9
    assert detect_season_lengths(np.vstack([noise, noise.cumsum(1)])).astype(bool).mean() < 0.2


def test_the_ridge_continues_sines_exactly():
    time = np.arange(620)
    values = 100 + np.sin(time / 3) + 2 * np.cos(time / 7)
    panel = read(pd.DataFrame({"y": values[:600]})).panel
    np.testing.assert_allclose(Ridge.fit(panel, 48, 20).predict(panel)[0], values[600:], atol=0.02)


def test_windows_are_views_that_stay_inside_their_series():
    panel = read(pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [None, 6, 7, 8]})).panel
    early = panel.truncate(panel.stops - 1)
    assert np.shares_memory(early.values, panel.values)
    windows = Windows.from_first_origins(early, early.starts, 1)
    actual = early.get_windows(*windows.get_origins(np.arange(len(windows))), 2, 2)
    np.testing.assert_array_equal(actual, [[np.nan, 1, 2, 3], [1, 2, 3, np.nan], [np.nan, 6, 7, np.nan]])


@pytest.mark.parametrize("batch_size", [1, 7, 500])
def test_test_metrics_cover_every_window_in_training_deviations_at_any_batch_size(batch_size):
    values = np.random.default_rng(0).normal(size=(100, 2)).cumsum(0)
    values[92, 0] = np.nan
    pd.DataFrame(values, columns=["a", "b"]).to_csv("data.csv", index=False)
    network = PatchTST(16, 4, quantiles=()).eval()
    data = SeriesData("data.csv", val=20, test=20, batch_size=batch_size)
    (actual,) = Trainer(precision="32-true", devices=1, logger=False).test(ForecastTask(network), data)
    windows = torch.tensor(values / values[:60].std(0))[64:].unfold(0, 20, 1)
    errors = network.eval()(windows[..., :16]).mean - windows[..., 16:]
    assert (actual["test_mse"], actual["test_mae"]) == pytest.approx(
        (errors.square().nanmean().item(), errors.abs().nanmean().item()), rel=1e-4
    )
