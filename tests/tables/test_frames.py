import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tsformer
from tsformer.forecasting import ReadOptions
from tsformer.forecasting.data.read import read

DATES = pd.date_range("2021-03-01", periods=10)


def create_stores(ids):
    index = np.repeat(np.arange(len(ids)), len(DATES))
    return pd.DataFrame(
        {"store": ids.take(index).reset_index(drop=True), "date": np.tile(DATES, len(ids)), "y": index + 0.5}
    )


def get_first_times(data, **options):
    panel = read(data, ReadOptions(**options)).panel
    return panel.get_timestamps(panel.stops).strftime("%d").tolist()


@pytest.mark.parametrize(
    "ids",
    [
        *(pd.Series([10, 2, 1], dtype=dtype) for dtype in ("int16", "Int64", "int32[pyarrow]", float, "category")),
        *(pd.Series(["b", " a", "07"], dtype=dtype) for dtype in ("str", object, "category")),
        pd.Series([True, False]),
    ],
)
def test_ids_keep_their_dtype_and_merge_back(ids):
    frame = create_stores(ids)
    result = tsformer.forecast(frame, 1, model="naive")
    assert result["id"].dtype == ids.dtype
    merged = frame.merge(result, left_on="store", right_on="id")
    assert len(merged) == len(frame) and merged["y"].equals(merged["forecast"])


@pytest.mark.parametrize("dtype", ["Int16", "String", "Categorical", "Enum"])
def test_polars_frame_gives_a_polars_frame_that_joins_back(dtype):
    polars = pytest.importorskip("polars")
    frame = polars.from_pandas(create_stores(pd.Series(["2", "1"])))
    frame = frame.cast({"store": polars.Enum(["2", "1"]) if dtype == "Enum" else getattr(polars, dtype)})
    frame = frame.cast({"date": polars.Date})
    result = tsformer.forecast(frame, 1, model="naive")
    assert (result["id"].dtype, result["time"].dtype) == (frame["store"].dtype, polars.Date)
    joined = frame.join(result, left_on="store", right_on="id")
    assert joined["forecast"].to_list() == joined["y"].to_list() and len(joined) == len(frame)


def test_arrow_table_gives_an_arrow_table():
    frame = create_stores(pd.Series([2, 1], dtype="int32"))
    result = tsformer.forecast(pa.table(frame), 2, model="naive")
    pd.testing.assert_frame_equal(result.to_pandas(), tsformer.forecast(frame, 2, model="naive"))
    assert isinstance(tsformer.backtest(pa.table(frame), 2, model="naive"), pa.Table)


def test_trailing_blanks_are_history_but_absent_rows_and_padding_are_not():
    frame = create_stores(pd.Series(["a", "b", "c"]))
    frame.loc[17:19, "y"] = np.nan
    frame = frame[:-2]
    assert get_first_times(frame) == ["11", "11", "09"]
    np.testing.assert_array_equal(read(frame).panel.get_values(1), [1.5] * 7 + [np.nan] * 3)
    assert tsformer.forecast(frame, 1, model="naive")["forecast"].tolist() == [0.5, 1.5, 2.5]
    assert get_first_times(frame.pivot(index="store", columns="date", values="y")) == ["11", "08", "09"]


def test_future_rows_of_an_earlier_series_stay_its_horizon():
    frame = create_stores(pd.Series(["a", "b", "c"])).assign(price=np.arange(30) / 4)
    frame.loc[[7, 8, 9, 15, 16, 17, 18, 19, 25, 26, 27], "y"] = np.nan
    assert get_first_times(frame[:-2], future="price") == ["08", "08", "06"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, None, None, 1, None], [1, 0, 0, 1, 0]),
        ([1, None, None, 1, 0], [1, 0, 0, 1, 0]),
        (["x", "", "", "X", ""], [1, 0, 0, 1, 0]),
        ([True, None, None, True, None], [1, 0, 0, 1, 0]),
        ([1, 0, None, 1, None], [1, 0, np.nan, 1, np.nan]),
        ([2.5, None, 3, 1, None], [2.5, np.nan, 3, 1, np.nan]),
        (["sale", "none", "", "Sale ", "sale"], ["sale", "none", np.nan, "sale", "sale"]),
        (["0", "0", "a", "0", "b"], ["0", "0", "a", "0", "b"]),
    ],
)
def test_covariate_values(cells, expected):
    frame = pd.DataFrame({"date": DATES[:5], "y": [1, 2, 3, 4, None], "offer": cells})
    actual = read(frame, ReadOptions(future="offer")).panel.covariates["offer"]
    assert actual.tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_skipped_series_are_named_in_a_typed_warning(convert):
    frame = create_stores(pd.Series([1, 2]))
    frame.loc[15, "y"] = np.inf
    with pytest.warns(tsformer.SkippedSeriesWarning, match="skipped 1 series") as records:
        result = tsformer.forecast(convert(frame), 1, model="naive")
    assert pa.table(result)["id"].to_pylist() == [1]
    assert list(records[0].message.skipped) == ["2"] and "row 16: 'inf'" in records[0].message.skipped["2"]
