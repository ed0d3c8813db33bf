import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import SkippedSeriesWarning
from tsformer.forecasting.hierarchy.reconciliation import ErrorCorrelation, reconcile_means
from tsformer.forecasting.hierarchy.structure import Hierarchy

LEVELS = ["region", "store"]


def assert_coherent(table, keys=("target", "time")):
    means = table.set_index([*LEVELS, *keys])["mean"].sort_index()
    leaves = means.drop("Total", level="store")
    regions = means.xs("Total", level="store")
    assert_allclose(regions.drop("Total").sort_index(), leaves.groupby(["region", *keys]).sum(), atol=1e-9)
    assert_allclose(regions["Total"].sort_index(), leaves.groupby(list(keys)).sum(), atol=1e-9)


def test_reconciliation_equals_the_dense_mint_formula():
    rng = np.random.default_rng(0)
    keys = pd.DataFrame({"region": list("aabbb"), "store": list("12123"), "target": "y"})
    summing = Hierarchy.from_keys(keys).build_summing_matrix()
    errors = rng.normal(size=(8, 30)) + 0.25 * rng.normal(size=30)
    means, stds = rng.uniform(1, 9, (2, 8, 1))
    scores = errors / np.sqrt((errors**2).mean(1, keepdims=True))
    products, is_pair = scores[:, None] * scores, ~np.eye(8, dtype=bool)
    shrinkage = (products.var(-1, ddof=1) / 30)[is_pair].sum() / np.square(products.mean(-1))[is_pair].sum()
    assert 0.6 < shrinkage < 1
    precision = np.linalg.inv(stds * (shrinkage * np.eye(8) + (1 - shrinkage) * products.mean(-1)) * stds.T)
    dense = summing.toarray()
    expected = np.linalg.solve(dense.T @ precision @ dense, dense.T @ precision @ means)
    assert_allclose(reconcile_means(summing, means, stds, ErrorCorrelation.from_errors(errors)), expected)


def test_each_level_has_text_ids_coherent_means_and_its_own_interval(stores):
    table = tsformer.forecast(stores, 7, hierarchy=LEVELS)
    leaves = [[region, store] for region in ("east", "west") for store in "123"]
    assert table[LEVELS][::7].to_numpy().tolist() == [["Total"] * 2, ["east", "Total"], ["west", "Total"], *leaves]
    assert_coherent(table)
    widths = (table["q0.9"] - table["q0.1"]).to_numpy().reshape(9, 7).mean(1)
    assert widths[0] == pytest.approx(2.563 * np.hypot(0.05 * 270, 3 * 6**0.5), rel=0.25)
    assert widths[0] < 0.8 * widths[3:].sum()
    assert [len(axis.lines) for axis in tsformer.plot(table, stores, series=4).axes] == [1, 1, 1, 2]


def test_a_new_item_starts_from_its_siblings_and_a_discontinued_one_is_zero(stores):
    stores = stores[(stores["store"] != 1) | (stores["region"] != "west") | (stores["date"] < "2024-02")]
    new = pd.DataFrame({"region": ["east", "north"], "store": 9, "date": stores["date"].max(), "sales": np.nan})
    table = tsformer.forecast(pd.concat([stores, new]), 7, hierarchy=LEVELS)
    assert_coherent(table)
    means = table.groupby(LEVELS)[["mean", "q0.1", "q0.9"]].mean()
    assert means.loc[("east", "9")].tolist() == pytest.approx([40, 20, 60], abs=4)
    assert means.loc[("north", "9"), "mean"] == pytest.approx(48, abs=3)
    assert means.loc[("west", "1")].tolist() == [0, 0, 0] and not table.attrs["skipped"]
    assert means.loc[("east", "Total"), "q0.9"] > 160 + 15


def test_subtotals_and_invalid_series_are_skipped(stores):
    subtotal = stores.groupby(["region", "date"], as_index=False)["sales"].sum().assign(store="TOTAL")
    data = pd.concat([stores.astype({"store": str}), subtotal], ignore_index=True)
    data.loc[5, "sales"] = np.inf
    with pytest.warns(SkippedSeriesWarning) as caught:
        actual = tsformer.forecast(data, 3, hierarchy=LEVELS, model="naive")
    assert sorted(caught[0].message.skipped) == ["east / 1", "east / TOTAL", "west / TOTAL"]
    assert_frame_equal(actual, tsformer.forecast(stores[120:], 3, hierarchy=LEVELS, model="naive"))


def test_totals_have_the_effects_of_covariates(stores):
    is_event = (stores["date"].dt.day_of_year % 11 == 0).to_numpy()
    sales = (stores["sales"] + 30 * is_event).where(stores["date"] < "2024-04-16")
    data = stores.assign(event=np.where(is_event, "fair", "none"), sales=sales)
    table = tsformer.forecast(data, 7, hierarchy=LEVELS, future="event", explain=True)
    assert_allclose(table["effect_event"][:7], 180 * is_event[106:113], atol=30)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), model=st.sampled_from(["naive", "seasonal-naive"]), cumulative=st.booleans())
def test_ragged_counts_of_two_targets_give_coherent_bounded_backtests(seed, model, cumulative):
    rng, parts = np.random.default_rng(seed), []
    for store in range(rng.integers(1, 7)):
        days = pd.date_range("2024", periods=40)[rng.integers(0, 36) * (store > 0) : 40 - store * rng.integers(0, 2)]
        units, returns = rng.poisson(rng.choice([0, 0.3, 9]), (2, len(days))).astype(float)
        units[1:-1][rng.random(len(units[1:-1])) < 0.1] = np.nan
        parts.append(pd.DataFrame({"region": store % 2, "store": store, "day": days, "a": units, "b": returns}))
    options = {"hierarchy": LEVELS, "model": model, "cumulative": cumulative, "max": 10, "target": ["a", "b"]}
    tsformer.backtest(pd.concat(parts), 3, windows=2, output="rows.parquet", **options)
    table = pd.read_parquet("rows.parquet")
    assert_coherent(table, ("target", "time", "cutoff"))
    assert (table["mean"] >= 0).all() and table.loc[table["store"] != "Total", "q0.9"].max() <= (
        30 if cumulative else 10
    ) + 1e-9
    assert (table[["q0.1", "forecast", "q0.9"]].diff(axis=1).iloc[:, 1:] >= -1e-9).all(axis=None)
