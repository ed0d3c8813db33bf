"""Running totals, bounds and explanations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import tsformer
from tsformer import InputError
from tsformer.forecasting import PatchTST, Predictor
from tsformer.forecasting.evaluation.cumulative import KNOT_LEVELS, Copula

Z_95 = 1.6448536


def build_long_table(values):
    ids, steps = np.indices(values.shape)
    return pd.DataFrame({"unique_id": ids.ravel(), "ds": steps.ravel(), "y": values.ravel()})


@pytest.mark.parametrize(("level_fraction", "autocorrelation"), [(0, 0), (0.3, 0), (0, 0.8), (0.9, 0.4)])
def test_totals_of_normal_errors_follow_the_formula_and_their_dependence_is_recovered(level_fraction, autocorrelation):
    lags = np.abs(np.subtract.outer(range(10), range(10)))
    covariance = level_fraction + (1 - level_fraction) * autocorrelation**lags
    expected = Z_95 * np.sqrt(covariance.cumsum(0).cumsum(1).diagonal())
    knots = np.tile(special.ndtri(KNOT_LEVELS), (600, 10, 1))
    fitted = Copula.fit(knots, np.random.default_rng(0).multivariate_normal(np.zeros(10), covariance, 600))
    for copula, tolerance in ((Copula(level_fraction, autocorrelation), 0.1), (fitted, 0.2)):
        assert_allclose(copula.compute_total_quantiles(knots[:1], [0.95])[0, :, 0], expected, rtol=tolerance)


@pytest.mark.parametrize(("model", "is_walk"), [("patchtst", False), ("naive", True)])
def test_cumulative_intervals_cover_totals_of_noise_and_of_random_walks(model, is_walk):
    noise = np.random.default_rng(0).normal(size=(150, 60))
    data = build_long_table(100 + (noise.cumsum(1) if is_walk else noise))
    _, rows = tsformer.backtest(data, 8, windows=1, model=model, cumulative=True, return_predictions=True)
    totals = rows[rows["ds"] == 59]
    assert_allclose(totals["y"], data[data["ds"] >= 52].groupby("unique_id")["y"].sum())
    assert 0.7 < totals["y"].between(totals[f"{model}-lo-80"], totals[f"{model}-hi-80"]).mean() < 0.92


def test_cumulative_means_are_sums_and_an_order_needs_less_than_the_summed_quantiles():
    data = build_long_table(np.random.default_rng(0).poisson(0.3, (20, 60)))
    steps, totals = (tsformer.forecast(data, 12, quantiles=[0.95], cumulative=flag) for flag in (False, True))
    assert_allclose(totals["mean"], steps.groupby("id")["mean"].cumsum())
    assert_allclose(totals["q0.95"][::12], steps["q0.95"][::12], atol=0.1)
    assert (totals.groupby("id")[["forecast", "q0.95"]].diff().dropna() >= 0).all(axis=None)
    assert 7 * 0.8 < totals["q0.95"][11::12].mean() < 0.65 * steps.groupby("id")["q0.95"].sum().mean()


@settings(max_examples=20)
@given(
    values=st.lists(st.floats(-50, 150), min_size=1, max_size=30),
    low=st.floats(-10, 50),
    width=st.floats(0, 60),
    cumulative=st.booleans(),
)
def test_every_column_stays_within_the_bounds(values, low, width, cumulative):
    options = {"model": "naive", "min": low, "max": low + width, "cumulative": cumulative, "time": "ds"}
    table = tsformer.forecast(build_long_table(np.array([values])), 4, **options)
    columns = table[["q0.1", "forecast", "q0.9", "mean"]].to_numpy() / (np.arange(1, 5)[:, None] if cumulative else 1)
    assert (columns >= low - 1e-9).all() and (columns <= low + width + 1e-9).all()
    assert (np.diff(columns[:, :3]) >= -1e-9).all()


def test_a_rising_score_stops_at_its_maximum(command):
    pd.DataFrame({"month": pd.date_range("2020", periods=40, freq="MS"), "score": np.arange(59, 99)}).to_csv("a.csv")
    assert tsformer.forecast("a.csv", 12)["forecast"].max() > 102
    assert command("forecast", "a.csv", "--horizon", 12, "--min", -1, "--max", 100, "--output", "b.csv").status == 0
    assert pd.read_csv("b.csv")[["forecast", "q0.9", "mean"]].max(axis=None) == 100


def test_the_mean_is_that_of_the_censored_distribution():
    table = tsformer.forecast(pd.DataFrame({"y": [99, 100] * 10}), 1, model="naive", max=100)
    assert table["mean"][0] == pytest.approx(100 - 1 / np.sqrt(2 * np.pi), abs=0.02)


@pytest.mark.parametrize("network", [None, PatchTST(32, 14)], ids=["pretrained", "regression"])
def test_effects_match_the_generating_ones_and_add_up_to_the_forecast(network):
    rng, days = np.random.default_rng(0), pd.date_range("2021-01-01", "2023-11-30")
    price, offer = rng.choice([3.0, 4, 5], len(days)), rng.choice(["none", "flyer"], len(days), p=[0.7, 0.3])
    holidays = pytest.importorskip("holidays").US(years=range(2021, 2024))
    effects = {"price": -10 * (price - 4), "offer": 25 * (offer == "flyer")}
    effects["holidays"] = -40 * np.array([day in holidays for day in days])
    sales = np.where(days > days[-15], np.nan, 100 + sum(effects.values()) + rng.normal(size=len(days)))
    data = pd.DataFrame({"day": days, "price": price, "offer": offer, "sales": sales})
    options = {"future": ["price", "offer"], "holidays": "US", "checkpoint": network and Predictor(network)}
    table = tsformer.forecast(data, 14, explain=True, **options)
    assert_allclose(table.filter(regex="^(baseline|effect_)").sum(axis=1), table["forecast"])
    assert table["forecast"].equals(tsformer.forecast(data, 14, **options)["forecast"])
    for name, expected in effects.items():
        assert_allclose(table[f"effect_{name}"], expected[-14:], atol=2, rtol=0.15)


def test_a_past_covariate_is_explained_up_to_its_lag(weekly_pattern):
    orders = np.random.default_rng(0).normal(size=205)
    data = weekly_pattern[0].assign(sales=lambda table: table["sales"] + 8 * orders[:200], orders=orders[5:])
    table = tsformer.forecast(data, 5, past="orders", explain=True)
    assert np.abs(table["effect_orders"] - 8 * orders[200:]).mean() < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min": 2, "max": 1}, "--min 2 is above --max 1"),
        ({"max": np.nan}, "--max must be a finite number"),
        ({"explain": True}, "add --future, --past or --holidays"),
        ({"cumulative": True, "horizon": 10_001}, "up to 10,000"),
        ({"horizon": None}, "--horizon is required"),
        ({"quantiles": ["high"]}, "--quantiles takes"),
        ({"hierarchy": ["country"]}, "--hierarchy names 'country'"),
        ({"hierarchy": ["region"], "id": "store"}, "--hierarchy names all the id columns"),
    ],
)
def test_invalid_options_are_named(stores, options, message):
    with pytest.raises(InputError, match=message):
        tsformer.forecast(stores, **{"horizon": 3} | options)
