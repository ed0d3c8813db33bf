import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsformer
from tsformer.forecasting import ReadOptions
from tsformer.forecasting.data import read as reader
from tsformer.forecasting.data.regular import read_regular_series


@settings(max_examples=30)
@given(
    start=st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    freq=st.sampled_from(["MS", "ME", "QS", "QE", "W", "D", "h"]),
    length=st.integers(8, 40),
    dtype=st.sampled_from([float, int]),
    layout=st.sampled_from(["columns", "index", "nixtla"]),
)
def test_the_fast_path_equals_the_general_reader(start, freq, length, dtype, layout):
    values = np.random.default_rng(length).normal(50, 20, length).astype(dtype)
    table = pd.DataFrame({"ds": pd.date_range(start, periods=length, freq=freq), "y": values})
    table = {"columns": table, "index": table.set_index("ds"), "nixtla": table.assign(unique_id="a")}[layout]
    assert read_regular_series(table, ReadOptions())
    actual = tsformer.forecast(table, 30, model="seasonal-naive")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "read_regular_series", lambda *_: None)
        expected = tsformer.forecast(table, 30, model="seasonal-naive")
    assert_frame_equal(actual, expected)
    assert actual.attrs == expected.attrs


@pytest.mark.parametrize("value", [np.nan, np.inf, -9999])
def test_the_fast_path_declines_what_needs_a_decision(weekly_pattern, value):
    table = weekly_pattern[0]
    assert read_regular_series(table, ReadOptions())
    declined = table.assign(sales=table["sales"].mask(table.index == 9, value)), table.drop(9), table[::-1]
    assert not any(read_regular_series(own, ReadOptions()) for own in declined)
    assert not read_regular_series(table, ReadOptions(freq="W", aggregate="sum"))
