"""The pretrained default, on series whose generating mean is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tsformer


def build_table(times, mean, horizon, noise=1.0, **columns):
    """`mean` with noise, and with blank targets over the last `horizon` times."""
    values = np.asarray(mean) + noise * np.random.default_rng(0).normal(size=len(times))
    values[-horizon:] = np.nan
    return pd.DataFrame({"time": times, "y": values, **columns})


def compute_error(table, mean, horizon, **options):
    known = table if "future" in options else table[:-horizon]
    return np.abs(tsformer.forecast(known, horizon, target="y", **options)["forecast"] - np.asarray(mean)[-horizon:])


@pytest.mark.parametrize(("index", "value"), [(-1, 0), (-1, 1000), (-2, 1000), (-30, -5000), (-200, 999_999)])
def test_one_bad_value_is_named_and_does_not_move_the_forecast(index, value):
    mean = 100 + 10 * np.sin(2 * np.pi * np.arange(414) / 7)
    table = build_table(pd.date_range("2023", periods=414), mean, 14, noise=2)[:-14]
    assert not tsformer.forecast(table, 14).attrs["notes"]
    table.loc[400 + index, "y"] = value
    result = tsformer.forecast(table, 14)
    assert np.abs(result["forecast"] - mean[400:]).mean() < 2
    assert f"{value} in y at {table['time'].iloc[index]:%F}" in result.attrs["notes"][0]


@pytest.mark.parametrize("end", ["2024-04-01 23:00", "2024-04-04 23:00", "2024-10-28 23:00"])
def test_a_daily_pattern_follows_the_local_clock(end):
    times = pd.date_range(end=end, periods=24 * 42, freq="h", tz="Europe/Berlin")
    mean = 10 + 90 * ((times.hour >= 9) & (times.hour < 17))
    assert compute_error(build_table(times, mean, 48), mean, 48).max() < 5


@pytest.mark.parametrize("model", ["patchtst", "seasonal-naive"])
def test_a_weekly_roster_repeats(model):
    times = pd.date_range("2024-01-01", periods=168 * 5, freq="h")
    mean = 10 + 90 * ((times.hour >= 9) & (times.hour < 17) & (times.day_of_week < 5))
    assert compute_error(build_table(times, mean, 168), mean, 168, model=model).mean() < 1


def test_an_hourly_holiday_is_forecast_as_a_day_off():
    times = pd.date_range("2023-03-01", "2023-07-05 23:00", freq="h")
    is_off = (times.day_of_week >= 5) | times.strftime("%m-%d").isin(["05-29", "06-19", "07-04"])
    mean = 30 + np.where(is_off, 20, 100) * np.sin(np.pi * times.hour / 24) ** 4
    assert compute_error(build_table(times, mean, 48, noise=2), mean, 48, holidays="US").mean() < 3


def test_closed_days_are_zero_and_a_blank_covariate_is_unknown():
    rng = np.random.default_rng(1)
    is_open, price = np.r_[rng.random(300) > 0.1, [1, 0] * 7], rng.uniform(3, 5, 314)
    mean = is_open * (200 - 20 * price)
    price[[50, 302]] = np.nan
    table = build_table(pd.date_range("2023", periods=314), mean, 14, noise=2 * is_open, open=is_open, price=price)
    errors = compute_error(table, mean, 14, future=["open", "price"])
    assert errors[1::2].max() < 0.5 and errors[::2].drop(2).mean() < 2.5
    result = tsformer.forecast(table, 14, target="y", future=["open", "price"])
    widths = result["q0.9"] - result["q0.1"]
    assert widths[2] > 2 * widths[0] and "--future price is blank" in result.attrs["notes"][-1]


@pytest.mark.parametrize("model", ["patchtst", "best"])
def test_a_forecast_does_not_depend_on_the_names_or_the_order_of_the_series(model):
    rng = np.random.default_rng(0)
    parts = [
        build_table(pd.date_range("2020", periods=n, freq="MS"), rng.uniform(20, 90), 1)[:-1] for n in range(70, 78)
    ]

    def forecast(names):
        table = pd.concat(part.assign(shop=name) for name, part in zip(names, parts, strict=True))
        result = tsformer.forecast(table.sort_values(["shop", "time"]), 3, model=model, id="shop")
        return result.set_index("id").loc[names, ["forecast", "q0.1", "q0.9"]].to_numpy()

    np.testing.assert_allclose(forecast(list("abcdefgh")), forecast(list("hdgcfbea")), atol=1e-3)


def test_other_series_do_not_change_a_forecast(weekly_pattern):
    own = weekly_pattern[0].assign(shop="own")
    other = pd.DataFrame({"date": pd.date_range(end="2022-07-21", periods=900), "sales": np.arange(900.0), "shop": "z"})
    alone, together = (tsformer.forecast(table, 14, id="shop")[:14] for table in (own, pd.concat([own, other])))
    assert_frame_equal(alone, together, atol=1e-3, check_dtype=False)


def test_a_format_1_checkpoint_with_covariates_gives_its_recorded_forecast():
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-02", periods=204)
    price, orders, offer = rng.uniform(3, 5, 204), rng.normal(size=207), rng.choice(["none", "sale"], 204)
    sales = 100 - 9 * price + 4 * orders[:204] + 12 * (offer == "sale") + rng.normal(size=204)
    table = pd.DataFrame({"date": days, "price": price, "offer": offer, "sales": sales, "orders": orders[3:]})
    table.loc[200:, ["sales", "orders"]] = np.nan
    path = Path(__file__).parent / "format-1" / "covariates.ckpt"
    actual = tsformer.forecast(table, 4, checkpoint=path).drop(columns="time")
    assert_frame_equal(actual, pd.read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("cutoff", ["1998-08-15", "1998-08-22", "1998-08-29"])
def test_a_trending_series_just_longer_than_the_context_has_no_jumps(cutoff):
    record = pd.read_csv(Path(tsformer.__file__).parent / "samples" / "co2.csv")
    history = record[record["date"] <= cutoff]
    actual = tsformer.forecast(history, 14)["forecast"]
    np.testing.assert_allclose(actual, record["co2"][len(history) :][:14], atol=1.5)
