"""Streaming and Dask, against the results of one process on the whole table."""

import io
import os
import signal
import threading
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import InputError, SkippedSeriesWarning
from tsformer.forecasting import forecasts
from tsformer.forecasting.distributed import sources, streaming

pytestmark = pytest.mark.filterwarnings("ignore::tsformer.SkippedSeriesWarning")


def build_ragged_table(seed=0, series_count=12):
    """Shuffled rows of series with different starts. Item 1 is discontinued, 2 is invalid, and 3 has one row."""
    rng, days, parts = np.random.default_rng(seed), pd.date_range("2024", periods=70), []
    for item in range(series_count):
        own = {1: days[:40], 3: days[-1:]}.get(item, days[rng.integers(20) :])
        sales = rng.poisson(5 + item, len(own)).astype(float)
        sales[0] = np.inf if item == 2 else sales[0]
        parts.append(pd.DataFrame({"item": f"item {item:03}", "day": own, "sales": sales}))
    return pd.concat(parts).sample(frac=1, random_state=seed, ignore_index=True)


def write_parts(table, directory="parts"):
    Path(directory).mkdir(exist_ok=True)
    for index, part in enumerate((table[:0], table[::2], table[1::2])):
        part.to_parquet(f"{directory}/{index}.parquet", row_group_size=200)
    return directory


def assert_equal_rows(actual, expected):
    """float32 results depend slightly on the other series of a batch."""
    keys = list(expected.columns[:3])
    assert_frame_equal(
        *(x.sort_values(keys, ignore_index=True) for x in (actual, expected)), check_dtype=False, atol=2e-3, rtol=1e-4
    )


@pytest.fixture
def _small_partitions(monkeypatch):
    monkeypatch.setattr(sources, "MAX_UNPARTITIONED_ROWS", 0)
    monkeypatch.setattr(streaming, "PARTITION_SIZE", 150)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as own:
        yield own


@pytest.mark.usefixtures("_small_partitions")
@settings(max_examples=6)
@given(seed=st.integers(0, 99), fill=st.sampled_from([None, "zero"]), cumulative=st.booleans())
def test_streaming_equals_reading_the_whole_table(seed, fill, cumulative):
    table, options = build_ragged_table(seed, 7), {"model": "seasonal-naive", "fill": fill, "cumulative": cumulative}
    actual, expected = (tsformer.forecast(data, 4, **options) for data in (write_parts(table), table))
    assert_frame_equal(actual, expected)
    assert actual.attrs["skipped"] == expected.attrs["skipped"] == ["item 002"]


@pytest.mark.usefixtures("_small_partitions")
def test_a_streamed_backtest_equals_that_of_the_whole_table():
    table, results = build_ragged_table(), []
    for data in (write_parts(table), table):
        scores, predictions = tsformer.backtest(data, 4, model="naive", return_predictions=True, output="rows.csv")
        results.append((scores, predictions, pd.read_csv("rows.csv")))
        assert sorted(scores.attrs["skipped"]) == ["item 002", "item 003"]
    for actual, expected in zip(*results, strict=True):
        assert_frame_equal(actual, expected)


@pytest.mark.usefixtures("_small_partitions")
@pytest.mark.parametrize("output", [None, "out.csv.gz", "out.parquet", "out.xlsx"])
def test_the_command_streams_a_hive_directory_past_the_row_limit(command, monkeypatch, output):
    table = build_ragged_table(series_count=6)
    table.to_parquet("hive", partition_cols=["item"])
    expected = tsformer.forecast(table, 4, model="naive")
    monkeypatch.setattr(forecasts, "MAX_ROWS", 10)
    monkeypatch.setattr(streaming, "MAX_RETURNED_ROWS", 10)
    done = command("forecast", "hive", "--horizon", 4, "--model", "naive", *["--output", output] * bool(output))
    assert done.status == 1 and "item 002" in done.err and "the row at 2024-01" in done.err
    read = {"out.parquet": pd.read_parquet, "out.xlsx": partial(pd.read_excel, engine="openpyxl")}.get(
        output, pd.read_csv
    )
    actual = read(output or io.StringIO(done.out))
    assert_equal_rows(actual.assign(time=pd.to_datetime(actual["time"])), expected)
    with pytest.raises(InputError, match="over the limit of 10 in memory"):
        tsformer.forecast("hive", 4, model="naive")


@pytest.mark.usefixtures("_small_partitions")
def test_an_invalid_directory_is_named_and_nothing_is_written():
    Path("parts").mkdir()
    with pytest.raises(InputError, match=r"no \.parquet files in the directory parts"):
        tsformer.forecast("parts", 4, output="out.csv")
    with pytest.raises(InputError, match="inside the input directory"):
        tsformer.forecast(write_parts(build_ragged_table()), 4, output="parts/out.parquet")
    Path("parts/3.parquet").write_text("damaged")
    with pytest.raises(InputError, match=r"3\.parquet"):
        tsformer.forecast("parts", 4, output="out.csv")
    assert os.listdir() == ["parts"]  # noqa: PTH208


def test_a_dask_frame_with_empty_partitions_and_split_series_gives_a_lazy_equal_result(cluster):
    import dask.dataframe as dd

    table = build_ragged_table()
    frame = dd.concat([dd.from_pandas(part, npartitions=count) for part, count in ((table[:0], 1), (table, 15))])
    with cluster.get_client(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lazy = tsformer.forecast(frame, 4)
        assert isinstance(lazy, dd.DataFrame)
        actual = lazy.compute()
        scores = tsformer.backtest(frame, 4, model="naive")
    assert list(lazy.columns) == list(actual.columns)
    assert_equal_rows(actual, tsformer.forecast(table, 4))
    assert_frame_equal(scores, tsformer.backtest(table, 4, model="naive"))
    assert next(list(w.message.skipped) for w in caught if w.category is SkippedSeriesWarning) == ["item 002"]


def test_a_scheduler_computes_a_table_that_is_in_memory(cluster, stores):
    data = stores.assign(price=np.arange(720.0) % 5, sales=stores["sales"].where(stores["date"] < "2024-04-25"))
    options = {"hierarchy": ["region", "store"], "future": "price"}
    actual = tsformer.forecast(data, 4, scheduler=cluster.scheduler_address, **options)
    assert_frame_equal(actual, tsformer.forecast(data, 4, **options), rtol=1e-3)


@pytest.mark.usefixtures("_small_partitions")
def test_a_worker_killed_midway_does_not_change_the_result(cluster, monkeypatch, command):
    table, killed = build_ragged_table(series_count=30), threading.Event()
    victim = next(iter(cluster.workers.values())).pid

    def add_and_kill(self, result, add=streaming.ResultCollector.add):
        if not killed.is_set():
            killed.set()
            os.kill(victim, signal.SIGKILL)
        add(self, result)

    monkeypatch.setattr(streaming.ResultCollector, "add", add_and_kill)
    options = ("--horizon", 4, "--model", "naive", "--output", "out.parquet", "--scheduler", cluster.scheduler_address)
    assert command("forecast", write_parts(table), *options).status == 1 and killed.is_set()
    assert_frame_equal(pd.read_parquet("out.parquet"), tsformer.forecast(table, 4, model="naive"))
