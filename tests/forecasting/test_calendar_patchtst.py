"""The default network's closed-form parts, which need no trained weights, and its synthetic training data."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tsformer.forecasting import CalendarPatchTST, ForecastInput, PretrainingTask, SyntheticData
from tsformer.forecasting.data.network_inputs import InputBuilder
from tsformer.forecasting.data.read import read
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.forecasting.data.special_days import find_holidays
from tsformer.forecasting.data.synthetic.module import BUCKET_ORDER, BatchSource
from tsformer.forecasting.data.synthetic.series import sample_series
from tsformer.forecasting.dates import Dates
from tsformer.forecasting.models.calendar_patchtst import operators
from tsformer.forecasting.models.calendar_patchtst.covariates import stack_covariates
from tsformer.forecasting.models.calendar_patchtst.guides import BACKTEST_COUNT, Queries
from tsformer.forecasting.models.calendar_patchtst.seasons import build_lookups
from tsformer.forecasting.models.calendar_patchtst.target import Target
from tsformer.forecasting.models.calendar_patchtst.timeline import Timeline, infer_cycle_lengths
from tsformer_core.training import Trainer
from tsformer_core.training.batches import Random


def build_inputs(table, horizon, holidays=None):
    panel = replace(read(table).panel, holidays=holidays)
    builder, history = (
        InputBuilder(CalendarPatchTST.requirements, 2048, horizon),
        torch.from_numpy(panel.get_history(2048)),
    )
    return builder.build_inputs(panel, np.arange(len(panel)), panel.stops, history, get_season_lengths(panel))


def find_source_times(times, horizon, lookup_index, periods):
    """For each future step, the times of the two latest steps that a lookup reads."""
    inputs, size = build_inputs(pd.DataFrame({"time": times[:-horizon], "y": 1.0}), horizon), len(times) - horizon
    rows = Queries.from_steps(Target.from_values(inputs.past_values), torch.arange(horizon)).rows
    timeline = Timeline.from_inputs(inputs, torch.arange(len(times)))
    source = build_lookups(timeline, rows, torch.tensor([periods]), size)[lookup_index].source
    return [times[index.numpy()] for index in source[0, size + BACKTEST_COUNT :, :2].T]


@given(start=st.integers(-200_000, 200_000))
def test_dates_equal_those_of_pandas(start):
    days = np.arange(start, start + 1500)
    actual, expected = Dates.from_days(torch.from_numpy(days)), pd.DatetimeIndex(days.astype("datetime64[D]"))
    assert (actual.day_of_month + 1).tolist() == expected.day.tolist()
    assert ((actual.month + 2) % 12 + 1).tolist() == expected.month.tolist()
    assert actual.weekday.tolist() == expected.day_of_week.tolist()
    assert actual.count_days_in_month().tolist() == expected.days_in_month.tolist()


def test_yearly_lookups_keep_the_date_or_the_nth_weekday_across_a_leap_day():
    times = pd.date_range("2021-06-01", "2024-11-28")  # ends on the fourth Thursday of November
    assert [x[-1].isoformat()[:10] for x in find_source_times(times, 9, 2, [7, 365.25, 0])] == [
        "2023-11-28",
        "2022-11-28",
    ]
    assert [x[-1].isoformat()[:10] for x in find_source_times(times, 9, 3, [7, 365.25, 0])] == [
        "2023-11-23",
        "2022-11-24",
    ]


@pytest.mark.parametrize("end", ["2023-03-28", "2023-10-31"])
@pytest.mark.parametrize("lookup_index", [0, 1])
def test_lookups_keep_the_local_hour_across_a_clock_change(end, lookup_index):
    times = pd.date_range(end=end, periods=600, freq="h", tz="Europe/Berlin")
    for sources in find_source_times(times, 72, lookup_index, [24, 168, 0.0]):
        assert (sources.hour != times[-72:].hour).sum() <= 2  # the hour that spring skips has no match


def test_hourly_data_gets_last_years_weekday_and_last_years_holiday():
    times = pd.date_range("2022-05-02", "2023-07-02 23:00", freq="h")
    table = pd.DataFrame({"time": times, "y": 100.0 * times.month + times.day + times.hour / 100})
    (covariate,) = build_inputs(table, 96, "US").future_covariates.values()
    np.testing.assert_allclose(covariate[0, -96 + 9 :: 24], [np.nan, 704.09, 706.09, 707.09])  # Monday 3 July onward
    assert not build_inputs(table[-5000:], 96).future_covariates


def test_holidays_are_counted_by_day_or_by_longer_step():
    days = (pd.date_range("2023-07-01", periods=8) - pd.Timestamp(0)).days.to_numpy()[None]
    assert find_holidays("US", days)[0][0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]]
    months = (pd.date_range("2022-12-01", periods=5, freq="MS") - pd.Timestamp(0)).days.to_numpy()[None]
    assert find_holidays("DE", months)[0][0].tolist() == [[2, 1, 0], [1, 0, 0]]


def test_seasons_without_dates_stand_for_their_usual_cycles():
    seasons = torch.tensor([[12, 0], [7, 0], [24, 0], [24, 168], [10, 0], [0, 0]]).float()
    expected = [[0, 0, 12], [0, 7, 365.25], [24, 168, 0], [24, 168, 0], [10, 0, 0], [0, 0, 0]]
    assert infer_cycle_lengths(seasons).tolist() == expected


@given(seed=st.integers(0, 1000), size=st.integers(2, 70))
def test_the_exported_form_of_each_operator_equals_the_eager_one(seed, size):
    x = torch.randn(3, 40, size, generator=torch.Generator().manual_seed(seed)).cumsum(2)

    def compute_all():
        whitening = operators.compute_whitening(x.mT @ x, torch.full((3, size), 0.02))
        return operators.compute_running_maximum(x), x @ whitening.mT @ whitening @ x.mT

    expected = compute_all()
    with mock.patch("torch.compiler.is_exporting", return_value=True):
        assert_close(compute_all(), expected, atol=2e-3, rtol=0)


def test_categories_become_their_effects_and_an_unseen_one_is_unknown():
    rng = np.random.default_rng(0)
    codes, ids = np.r_[rng.integers(0, 3, 300), 0, 1, 2, 7], rng.integers(0, 40, 304)
    values = torch.tensor(np.array([0, 30, 10])[codes[:300]] + 500 + rng.normal(size=300))[None]
    covariates = {"offer": torch.tensor(codes).double()[None], "irrelevant": torch.tensor(ids).double()[None]}
    inputs = ForecastInput(values, 4, torch.zeros(1, 2), future_covariates=covariates, categorical=tuple(covariates))
    offer, irrelevant = stack_covariates(inputs)[0]
    none, large, small, unseen = offer[-4:].tolist()
    assert (small - none) / (large - none) == pytest.approx(1 / 3, abs=0.06) and np.isnan(unseen)
    assert not irrelevant.any()


def test_the_effects_of_many_covariates_survive_in_any_order():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(30, 1, 420, generator=generator).double()
    expected = 100 + (torch.linspace(4, 1, 9)[:, None, None] * x[:9]).sum(0)
    values = expected[:, :400] + 0.5 * torch.randn(1, 400, generator=generator)
    network, medians = CalendarPatchTST(embed_dim=128, step_dim=8, encoder_depth=1, decoder_depth=1).eval(), []
    for order in (range(30), range(29, -1, -1)):
        inputs = ForecastInput(values, 20, torch.zeros(1, 2), future_covariates={f"x{i}": x[i] for i in order})
        medians.append(network.compute_forecast(inputs).quantiles[..., network.levels.index(0.5)])
    assert (medians[0] - expected[:, 400:]).abs().mean() < 1.3  # the five strongest alone leave 2.5
    assert_close(*medians, atol=0.01, rtol=0)


@settings(max_examples=8, deadline=None)
@given(seed=st.integers(0, 10**6), size=st.sampled_from([16, 104, 704]), with_covariates=st.booleans())
def test_synthetic_series_follow_their_seed_and_have_finite_forecasts(seed, size, with_covariates):
    (inputs, future), (again, _) = (
        sample_series(6, size, 16, torch.Generator().manual_seed(seed), with_covariates) for _ in range(2)
    )
    assert_close(inputs.past_values, again.past_values, equal_nan=True, atol=0, rtol=0)
    assert future.shape == (6, 16) and future.isfinite().all() and bool(inputs.future_covariates) == with_covariates
    network = CalendarPatchTST(embed_dim=128, step_dim=8, encoder_depth=1, decoder_depth=1)
    assert network.compute_forecast(inputs).quantiles.isfinite().all()


def test_a_resumed_source_gives_the_batches_of_an_unbroken_one():
    def sample_last(steps):
        source = BatchSource(torch.device("cpu"), 0, 8, None, chunk_size=2, repeats=1)
        return [source(np.arange(2), Random(0, 1, 0, step, 0)) for step in steps][-1].future_values

    steps = [index * len(BUCKET_ORDER) for index in range(4)]
    assert_close(sample_last(steps), sample_last(steps[-1:]), equal_nan=True)
    assert not torch.equal(sample_last(steps[:3]), sample_last(steps))


def test_pretraining_changes_every_parameter():
    network = CalendarPatchTST(embed_dim=128, step_dim=8, encoder_depth=1, decoder_depth=1)
    before = {name: x.clone() for name, x in network.named_parameters()}
    trainer = Trainer(max_epochs=1, devices=1, logger=False, enable_checkpointing=False, num_sanity_val_steps=0)
    trainer.fit(PretrainingTask(network, compile=False), SyntheticData(2, batches=4, validation_batches=1))
    assert trainer.callback_metrics["val_loss"].isfinite()
    assert [name for name, x in network.named_parameters() if torch.equal(x.cpu(), before[name])] == []
