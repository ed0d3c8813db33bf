import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import InputError


def test_spikes_a_dip_and_a_level_shift_are_found_and_the_days_after_them_are_not(command, weekly_pattern):
    data = weekly_pattern[0].assign(shop="a")
    data.loc[[80, 81, 84, 120], "sales"] += [500, 20, 15, -15]
    data.loc[160:, "sales"] += 20
    data.to_csv("data.csv", index=False)
    done = command("anomalies", "data.csv", "--id", "shop")
    table = pd.read_csv(io.StringIO(done.out), parse_dates=["time"])
    assert done.status == 0 and list(table) == ["id", "target", "time", "actual", "forecast", "score"]
    rows = (table["time"] - data["date"][0]).dt.days
    assert rows[0] == 80 and table["score"].is_monotonic_decreasing
    assert set(rows) - {161} == {80, 81, 84, 120, 160}
    assert table["actual"].tolist() == pytest.approx(data["sales"][rows].tolist())
    assert table["forecast"][0] == pytest.approx(data["sales"][80] - 500, abs=4)


def test_noise_rare_sales_and_constants_have_no_anomalies():
    rng = np.random.default_rng(0)
    columns = {"noise": rng.normal(size=120), "rare": rng.poisson(0.1, 120), "constant": 0.1}
    table = tsformer.anomalies(pd.DataFrame(columns, pd.date_range("2024", periods=120)))
    assert table.empty and list(table) == ["target", "time", "actual", "forecast", "score"]


@settings(max_examples=10)
@given(seed=st.integers(0, 999), stop=st.integers(14, 99))
def test_a_score_does_not_depend_on_later_values(seed, stop):
    values = np.random.default_rng(seed).normal(size=100).cumsum()
    tables = [
        tsformer.anomalies(pd.DataFrame({"y": own}), model="naive", threshold=0).query(f"time <= {stop}")
        for own in (values, np.where(np.arange(100) < stop, values, 1e3))
    ]
    assert len(tables[0]) == stop - 12
    assert_frame_equal(*(table.reset_index(drop=True) for table in tables))


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [(12, {}, "more than 12 steps"), (50, {"threshold": -1}, "--threshold"), (50, {"model": "best"}, "would train")],
)
def test_invalid_input_is_named(weekly_pattern, row_count, options, message):
    with pytest.raises(InputError, match=message):
        tsformer.anomalies(weekly_pattern[0][:row_count], **options)
