from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import InputError
from tsformer.forecasting import Predictor
from tsformer.forecasting.plot import render_text_chart


def compute_mae(table, expected):
    return np.abs(table["forecast"] - expected).mean()


def test_the_default_finds_a_pattern_with_an_interval_of_the_noises_size(weekly_pattern):
    data, expected = weekly_pattern
    table = tsformer.forecast(data.assign(sales=data["sales"].mask(data.index % 5 == 2)), 14)
    assert list(table) == ["target", "time", "forecast", "q0.1", "q0.9", "mean"]
    assert compute_mae(table, expected) < 0.7
    assert 1 < (table["q0.9"] - table["q0.1"]).mean() / 2.56 < 1.5  # the noise alone needs 2.56


def test_a_rare_item_has_a_zero_median_a_positive_mean_and_nothing_negative():
    sales = np.random.default_rng(0).poisson(0.15, 400)
    table = tsformer.forecast(pd.DataFrame({"date": pd.date_range("2022", periods=400), "sales": sales}), 14)
    assert table["q0.1"].min() >= 0 and table["forecast"].max() < 0.05
    assert table["mean"].mean() == pytest.approx(0.15, abs=0.07)


def test_any_quantiles_at_any_horizon_never_cross(weekly_pattern):
    table = tsformer.forecast(weekly_pattern[0], 1500, quantiles=[0.999, 0.33, 0.001, 0.5, 0.34])
    assert len(table) == 1500 and table["q0.5"].equals(table["forecast"])
    assert (table[["q0.001", "q0.33", "q0.34", "q0.5", "q0.999"]].diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)


def test_the_baselines_follow_their_formulas():
    data = pd.DataFrame({"y": [100, 110, 120, 103, 114, np.nan, 107]})
    naive, seasonal = (tsformer.forecast(data, 4, model=name, season=3) for name in ("naive", "seasonal-naive"))
    assert naive["forecast"].tolist() == [107] * 4 and seasonal["forecast"].tolist() == [114, 120, 107, 114]
    step, season = np.sqrt(np.mean(np.square([10, 10, 17, 11]))), np.sqrt(np.mean(np.square([3, 4, 4])))
    np.testing.assert_allclose(naive["q0.9"] - 107, 1.2815516 * step * np.sqrt([1, 2, 3, 4]))
    np.testing.assert_allclose(seasonal["q0.9"] - seasonal["forecast"], 1.2815516 * season * np.sqrt([1, 2, 1, 2]))


def test_backtest_scores_equal_a_worked_example():
    data = pd.DataFrame({"y": [10, 12, 10, 12, 13, 16, np.nan, 14]})
    scores = tsformer.backtest(data, 2, windows=3, stride=1, model="naive", output="all.csv").set_index("model")
    rows = pd.read_csv("all.csv")
    assert rows[["cutoff", "time", "forecast"]].to_numpy().tolist() == [
        [4, 5, 12],
        [4, 6, 12],
        [5, 6, 13],
        [5, 7, 13],
        [6, 7, 16],
        [6, 8, 16],
    ]
    rows = rows.dropna()
    pinball = np.mean(
        [
            np.maximum(q * (rows["actual"] - rows[f"q{q}"]), (q - 1) * (rows["actual"] - rows[f"q{q}"]))
            for q in (0.1, 0.9)
        ]
    )
    assert scores.loc["naive"].tolist() == pytest.approx([2.5, 7.5**0.5, 1.25, pinball, 0.5])
    assert list(scores.index) == ["naive", "seasonal-naive"]


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    model=st.sampled_from(["patchtst"] * 8 + ["best", "seasonal-naive", "seasonal-naive"]),
    window=st.integers(0, 2),
    dated=st.booleans(),
    roles=st.sampled_from([{}, {"past": "other"}]),
)
def test_nothing_after_a_cutoff_changes_a_forecast_made_at_it(seed, model, window, dated, roles):
    """The series end at different times, and every value of every series after that moment is replaced."""
    rng = np.random.default_rng(seed)
    parts = [pd.DataFrame({"shop": name, "step": range(length)}) for name, length in (("a", 260), ("b", 300))]
    data = pd.concat(parts, ignore_index=True)
    data["other"] = rng.normal(size=len(data))
    data["y"] = (
        20
        + 5 * rng.normal(size=9)[data["step"] % 9]
        + 3 * data["other"].shift(2, fill_value=0)
        + rng.normal(size=len(data))
    )
    later = data["step"] >= 260 - 5 * (3 - window)
    if dated:
        data["step"] = pd.Timestamp("2020") + pd.to_timedelta(data["step"], "D")
    changed = data.copy()
    changed.loc[later, ["y", "other"]] = -1000 * rng.random((later.sum(), 2))

    forecasts = []
    for table in (data, changed):
        roles = {} if "naive" in model else roles
        tsformer.backtest(table, 5, windows=3, model=model, target="y", output="all.csv", **roles)
        forecasts.append(pd.read_csv("all.csv").drop(columns="actual")[: 5 * (window + 1)])
    assert_frame_equal(*forecasts, rtol=1e-12, atol=0)


def test_a_season_that_the_calendar_lacks_is_detected_and_a_saved_model_repeats_the_forecast():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=37)[np.arange(3020) % 37]
    data = pd.DataFrame(
        {"date": pd.date_range("2010", periods=3010), "y": expected[:3010] + rng.normal(0, 0.1, 3010), "x": 0}
    )
    table = tsformer.forecast(data[:3000], 10, target="y", save="model.ckpt")
    assert compute_mae(table, expected[3000:3010]) < 0.15
    assert_frame_equal(table, tsformer.forecast(data[:3000], 10, target="y"), check_exact=True)
    assert_frame_equal(table, tsformer.forecast(data[:3000], 10, checkpoint="model.ckpt"), check_exact=True)
    assert compute_mae(tsformer.forecast(data, 10, checkpoint=Predictor.load("model.ckpt")), expected[3010:]) < 0.15
    with pytest.raises(InputError, match=r"daily.*weekly"):
        tsformer.forecast(data[::7], 10, checkpoint="model.ckpt")


@pytest.mark.parametrize("labels", [[0, 1], ["none", "half price"]])
def test_a_known_future_offer_lifts_its_own_days(weekly_pattern, labels):
    data, expected = weekly_pattern
    offer = np.random.default_rng(0).random(214) < 0.3
    data = data.set_index("date").reindex(pd.date_range("2022-01-03", periods=214))
    data = data.assign(sales=data["sales"] + 20 * offer, offer=np.take(labels, offer.astype(int)))
    assert compute_mae(tsformer.forecast(data, 14, future="offer"), expected + 20 * offer[200:]) < 1
    assert tsformer.backtest(data.drop(data.index[195]), 14, future="offer")["mae"][0] < 1.5
    with pytest.raises(InputError, match="--future offer has no value at 2022-08-05"):
        tsformer.forecast(data, 15, future="offer")


def test_a_past_covariate_predicts_the_target_up_to_its_lag(weekly_pattern):
    data, expected = weekly_pattern
    orders = np.random.default_rng(0).normal(size=205)
    data = data.assign(sales=data["sales"] + 8 * orders[:200], orders=orders[5:])
    assert compute_mae(tsformer.forecast(data, 5, past="orders"), expected[:5] + 8 * orders[200:]) < 1


def test_holidays_are_estimated_from_earlier_ones():
    days = pd.date_range("2020-01-01", "2023-11-30")
    thanksgiving = (days.month == 11) & (days.day_of_week == 3) & (days.day >= 22) & (days.day <= 28)
    expected = 100 - 60 * thanksgiving
    data = pd.DataFrame({"date": days, "y": expected + np.random.default_rng(0).normal(size=len(days))})
    assert compute_mae(tsformer.forecast(data[:-14], 14, holidays="US"), expected[-14:]) < 1


def test_plot_draws_the_history_and_the_forecast(weekly_pattern):
    data = weekly_pattern[0].rename(columns={"sales": "$_$"})
    table = tsformer.forecast(data, 7, model="naive")
    figure = tsformer.plot(table, data)
    figure.savefig("plot.png")
    history, forecast = (line.get_ydata() for line in figure.axes[0].lines)
    assert (list(history), list(forecast)) == (data["$_$"].tolist()[-60:], table["forecast"].tolist())


def test_the_text_chart_marks_history_median_and_interval():
    lines = render_text_chart(np.array([0, np.nan, 2]), np.ones(1), np.zeros(1), np.full(1, 2), rows=3).splitlines()
    assert [line.strip() for line in lines] == ["2 │  •░", "│   *", "0 │•  ░"]


def test_the_output_never_replaces_the_input(weekly_pattern):
    weekly_pattern[0].to_csv("data.csv")
    before = Path("data.csv").read_bytes()
    for option in ("output", "report", "save"):
        with pytest.raises(InputError, match="also an input"):
            tsformer.forecast("data.csv", 3, **{option: Path("data.csv").resolve()})
    assert Path("data.csv").read_bytes() == before
