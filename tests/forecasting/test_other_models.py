from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import tsformer
from synthetic import hourly
from tsformer.forecasting import (
    Autoformer,
    Informer,
    ParquetSeries,
    ReadOptions,
    SeriesData,
    chronos_2,
)
from tsformer.forecasting.baselines import Naive
from tsformer.forecasting.data import parquet
from tsformer.forecasting.data.batch import gather_windows
from tsformer.forecasting.data.network_inputs import InputBuilder
from tsformer.forecasting.data.read import read
from tsformer.forecasting.ensemble import repeat_season
from tsformer.forecasting.fitting import selection
from tsformer.forecasting.fitting.validation import ValidationSplit
from tsformer.forecasting.forecasts import Forecasts
from tsformer.forecasting.models.steps import compute_calendar_features
from tsformer_core import kernels
from tsformer_core.errors import InputError


@pytest.mark.parametrize("kind", [Informer, Autoformer, chronos_2])
def test_a_forecast_does_not_depend_on_the_others_in_its_batch(small_hub, kind):
    network = (kind() if kind is chronos_2 else kind(32, 8, 16)).eval()
    history, extra = torch.randn(4, 40).double(), torch.rand(4, 4, 48).double()
    history[0, :20] = torch.nan
    together = network(history, 8, None, extra)
    for row in range(4):
        assert_close(
            network(history[[row]], 8, None, extra[[row]]).quantiles[0], together.quantiles[row], atol=1e-4, rtol=0
        )
    assert not torch.allclose(together.quantiles, network(history, 8, None, extra.flip(2)).quantiles)


@pytest.mark.parametrize("model", ["informer", "autoformer"])
def test_a_model_from_scratch_fits_a_sine_and_reloads_from_its_checkpoint(monkeypatch, model):
    monkeypatch.setattr(selection, "MAX_SCRATCH_STEPS", 120)
    table = hourly(150)
    actual = tsformer.forecast(table[:-8], 8, model=model, save="model.ckpt")
    assert np.abs(actual["forecast"].to_numpy() - table["y"][-8:]).mean() < 0.35  # the mean scores 0.64
    further = tsformer.forecast(table[:-8], 20, checkpoint="model.ckpt")
    pd.testing.assert_frame_equal(further[:8], actual)


def test_chronos_reads_covariates_but_not_a_past_columns_future(small_hub):
    table = hourly(200).assign(price=np.arange(200.0) % 7, offer=list("abcb") * 50)

    def backtest(table, **roles):
        tsformer.backtest(table, 40, windows=1, model="chronos-2", target="y", output="out.csv", **roles)
        return pd.read_csv("out.csv")["forecast"].tolist()

    changed = table.assign(price=table["price"].where(table.index < 160, 99), y=table["y"].where(table.index < 160, 5))
    assert backtest(table, past="price", future="offer") == backtest(changed, past="price", future="offer")
    assert backtest(table, future="price") != backtest(changed, future="price")
    with pytest.raises(InputError, match="--future price has no value"):
        tsformer.forecast(table, 3, model="chronos-2", target="y", future="price")


def test_best_considers_chronos_only_when_asked(monkeypatch, small_hub):
    calls = []
    monkeypatch.setattr(selection, "chronos_2", lambda: calls.append(1) or chronos_2())
    alone = tsformer.forecast(hourly(200), 4, model="best")
    assert not calls
    pd.testing.assert_frame_equal(tsformer.forecast(hourly(200), 4, model="best", candidates=["chronos-2"]), alone)
    assert calls


def test_a_gain_counts_only_if_a_paired_test_supports_it():
    split = ValidationSplit.from_panel(read(hourly(600)).panel, 4)

    def forecast(errors):
        median = split.actual + np.asarray(errors)[split.blocks, None]
        return Forecasts(median, median, np.stack([median] * 3, -1))

    incumbent, noisy = np.ones(split.block_count), np.r_[np.zeros(2), np.full(split.block_count - 2, 1.02)]
    assert split.compute_significant_gain(forecast(incumbent), forecast(0.9 * incumbent)) == pytest.approx(0.1)
    assert noisy.mean() < 0.97 and split.compute_significant_gain(forecast(incumbent), forecast(noisy)) == 0


def test_calendar_features_follow_the_local_clock():
    times = pd.date_range("2021-03-27 22:00", periods=9, freq="h", tz="Europe/Berlin")
    panel = read(pd.DataFrame({"time": times, "y": 1.0})).panel
    builder, first = InputBuilder(Informer.requirements, 6, 3), np.array([0])
    inputs = builder.build_inputs(panel, first, panel.stops - 3, torch.zeros(1, 6), np.zeros((1, 2)))
    hour, weekday, day, _ = compute_calendar_features(inputs.timestamps)[0].numpy() + 0.5
    np.testing.assert_allclose(
        [hour * 24, weekday * 6, day * 30], [times.hour, times.day_of_week, times.day - 1], atol=1e-5
    )


def test_windows_gathered_on_a_device_equal_the_panels():
    panel = read(hourly(30).assign(other=np.arange(30.0))).panel
    series, origins = np.array([0, 1, 1]), np.array([2, 33, 58])
    values = torch.tensor(panel.values, device=kernels.select_device())
    actual = gather_windows(values, origins, panel.starts[series], panel.stops[series], 6, 4)
    np.testing.assert_array_equal(actual.cpu(), panel.get_windows(series, origins, 6, 4))


def test_the_calendar_option_finds_paydays():
    days = pd.date_range("2020", periods=760)
    sales = 50 + 30 * days.is_month_end + np.random.default_rng(0).normal(0, 1, 760)
    actual = tsformer.forecast(pd.DataFrame({"day": days, "sales": sales}), 30, calendar=True)
    assert np.abs(actual["forecast"] - 50 - 30 * actual["time"].dt.is_month_end).max() < 3.5


@given(st.lists(st.floats(0, 9) | st.just(np.nan), min_size=6, max_size=30), st.integers(1, 6))
def test_the_ensemble_repeats_a_season_as_the_baseline_does(values, lag):
    panel = read(pd.DataFrame({"t": range(len(values) + 2), "y": [1, *values, 2]}), ReadOptions("t", season=lag)).panel
    actual = repeat_season(torch.from_numpy(panel.get_history(99)), torch.tensor([[lag]]), 8).nan_to_num(2)
    np.testing.assert_array_equal(actual, Naive(seasonal=True).forecast_panel(panel, 8, [0.5]).median)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2021-03-25", periods=120, freq="h", tz="Europe/Berlin"),
        pd.date_range("2001", periods=120, freq="ME").date,
        np.arange(120) * 5,
    ],
)
def test_parquet_read_in_batches_equals_the_table_read_whole(monkeypatch, times):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 70)
    table = pd.concat(
        pd.DataFrame({"unique_id": name, "ds": times[n:], "y": np.arange(n, 120.0)}) for n, name in enumerate("abc")
    )
    table = table.sample(frac=0.9, random_state=0)
    Path("parts").mkdir()
    table.to_parquet("whole.parquet")
    for number, part in enumerate((table[:100], table[100:])):
        part.to_parquet(f"parts/{number}.parquet")
    actual, expected = ParquetSeries("parts").load().panel, SeriesData("whole.parquet").load().panel
    expected = expected.take(np.argsort(expected.get_names()))
    assert actual.keys.to_dict() == expected.keys.to_dict() and actual.get_timestamps(actual.stops).equals(
        expected.get_timestamps(expected.stops)
    )
    np.testing.assert_array_equal(actual.get_history(200), expected.get_history(200))

    pd.concat([table, table[table["unique_id"] != table["unique_id"].iloc[0]][:1]]).to_parquet("twice.parquet")
    for data, cause in (
        (ParquetSeries("twice.parquet"), "twice"),
        (ParquetSeries("parts", ReadOptions("t")), "read.time"),
    ):
        with pytest.raises(InputError, match=cause):
            data.load()
