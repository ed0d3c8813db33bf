import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsformer
from tsformer import InputError
from tsformer.forecasting import ReadOptions
from tsformer.forecasting.data.read import read

DATES = pd.date_range("2021-03-01", periods=12)
TABLE = pd.DataFrame({"date": DATES, "Erlös": np.arange(12) * 101.125 + 995, "units": np.arange(12) % 5})
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


def forecast_naive(data, **options):
    return tsformer.forecast(data, 2, model="naive", **options)


def read_column(cells, separator=",", **options):
    pd.DataFrame({"date": DATES[: len(cells)], "y": cells}).to_csv("data.csv", index=False, sep=separator)
    return read("data.csv", ReadOptions(**options)).panel.get_values(0).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Sales, by day\nExported:,2021-04-01,\n\n" + CLEAN,
        "Report,,\n2021-04-01,,\n" + CLEAN,
        "# a comment\n" + CLEAN + "# another\n",
        CLEAN + "Total,18614.25,21\n\nSource: our tills\n",
        "\n".join([HEADER, ",EUR,pieces", *ROWS]),
        "\n".join([HEADER, *ROWS[6:], HEADER, *ROWS[:6]]),
        TABLE.to_csv(),
        TABLE.to_csv(index=False, quoting=1),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(forecast_text, text):
    assert_frame_equal(forecast_text(text), forecast_naive(TABLE))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(forecast_text, encoding):
    assert_frame_equal(forecast_text(CLEAN, file_encoding=encoding), forecast_naive(TABLE))


def test_every_kind_of_source_gives_the_same_result(monkeypatch):
    TABLE.to_parquet("data.parquet")
    TABLE.to_excel("data.xlsx", index=False, startrow=2, startcol=1)
    Path("data.csv.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    frames = [
        TABLE.set_index("date"),
        TABLE.set_index("date").to_period("D"),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
    ]
    for source in [
        "data.parquet",
        "data.xlsx",
        Path("data.csv.GZ"),
        "-",
        *frames,
        TABLE.astype(object),
        TABLE.astype(str),
    ]:
        assert_frame_equal(forecast_naive(source), forecast_naive(TABLE))


@given(
    values=st.lists(st.integers(-(10**11), 10**11), min_size=3, max_size=12),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\N{NO-BREAK SPACE},"]),
    pattern=st.sampled_from(["{}", "${}", "{} €", "EUR {}", "{}%"]),
    negative=st.sampled_from(["-{}", "({})", "\N{MINUS SIGN}{}"]),
    separator=st.sampled_from(",;\t"),
)
def test_numbers_in_any_format_read_back(values, marks, pattern, negative, separator):
    cells = [pattern.format(f"{abs(value) / 100:,.2f}".translate(str.maketrans(",.", marks))) for value in values]
    cells = [negative.format(cell) if value < 0 else cell for cell, value in zip(cells, values, strict=True)]
    assert read_column(cells, separator) == [value / 100 for value in values]


def test_a_mark_before_three_digits_is_resolved_by_the_file_or_refused():
    assert read_column(["1,234", "987", "12,000"]) == [1234, 987, 12000]
    assert read_column(["1.234", "987", "12.000"]) == [1234, 987, 12000]
    assert read_column(["1.234", "2", "12.125"]) == [1.234, 2, 12.125]
    assert read_column(["1.234", "987", "1.012.000"], ";") == [1234, 987, 1012000]
    assert read_column(["1.234", "987", "12.000"], ";", decimal=",") == [1234, 987, 12000]
    with pytest.raises(InputError, match="--decimal"):
        read_column(["1.234", "1.987", "12.000"], ";")


MONTHS = pd.DataFrame({"time": pd.date_range("2018-01", "2021-08", freq="MS"), "value": np.arange(44) + 0.5})


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
        "JANUAR FEBRUAR MÄRZ APRIL MAI JUNI JULI AUGUST SEPTEMBER OKTOBER NOVEMBER DEZEMBER",
        "Q1 Q2 Q3 Q4",
    ],
)
def test_a_table_of_years_by_months_or_quarters_is_one_series(forecast_text, names, is_transposed):
    month_count = 12 // len(names := names.split())
    long = MONTHS[::month_count]
    wide = long.assign(Year=long["time"].dt.year, part=long["time"].dt.month).pivot(
        index="Year", columns="part", values="value"
    )
    wide = wide.set_axis(names, axis=1)
    wide = wide.assign(Total=wide.sum(axis=1))
    wide = wide.T.rename_axis("Period") if is_transposed else wide.assign(Annual=wide["Total"])
    expected = forecast_naive(long)
    assert_frame_equal(forecast_text(wide.to_csv()), expected)
    assert_frame_equal(forecast_naive(wide), expected)


def test_a_named_column_beside_the_quarters_is_kept():
    wide = pd.DataFrame({"Year": [2019, 2020, 2021], "Q1": 1, "Q2": 2, "Q3": 3, "Q4": 4, "Total": [10, 11, 12]})
    assert forecast_naive(wide, target="Total")[["time", "forecast"]].to_numpy().tolist() == [[2022, 12], [2023, 12]]
    assert read(wide, ReadOptions(past="Total")).panel.covariates["Total"].tolist() == [10] * 4 + [11] * 4 + [12] * 4


def test_years_by_numbered_months_keep_their_ids(forecast_text):
    rows = [f"{store},{year}," + ",".join([str(year + store)] * 12) for store in (1, 2) for year in (2020, 2021)]
    table = forecast_text("\n".join(["store,year," + ",".join(map(str, range(1, 13))), *rows]), 1)
    assert table[["id", "forecast"]].to_numpy().tolist() == [["1", 2022], ["2", 2023]]
    assert (table["time"] == "2022-01-01").all()


def test_the_header_of_a_single_column_below_other_text_is_named(forecast_text):
    assert (
        "took line 2, 'closed', for the header below a title"
        in forecast_text("sales\nclosed\n1\n2\n3\n").attrs["notes"]
    )


def test_a_zip_file_holds_one_table():
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/data.csv", CLEAN)
        archive.writestr("__MACOSX/export/._data.csv", "")
    assert_frame_equal(forecast_naive("data.zip"), forecast_naive(TABLE))
    with zipfile.ZipFile("data.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match=r"holds export/data\.csv, other\.csv: unpack it"):
        forecast_naive("data.zip")
    Path("data.zip").write_text(CLEAN)
    with pytest.raises(InputError, match="not a zip file"):
        forecast_naive("data.zip")


def test_the_parts_of_a_date_beside_it_are_no_targets():
    table = forecast_naive(TABLE.assign(Year=DATES.year, day=DATES.day))
    assert_frame_equal(table, forecast_naive(TABLE))
    assert "not used: Year, day" in table.attrs["notes"]


def test_transactions_are_counted_by_item_or_all_together(command):
    orders = pd.DataFrame({"date": DATES.repeat(3), "item": ["tea", "tea", "jam"] * 12, "count": 2.5})
    orders.to_csv("orders.csv", index=False)
    assert forecast_naive(orders, aggregate="count").groupby("id")["forecast"].max().to_dict() == {"jam": 1, "tea": 2}
    assert forecast_naive(orders, aggregate="sum", id=[])["forecast"].tolist() == [7.5, 7.5]
    done = command("forecast", "orders.csv", "--id", "--aggregate", "count", "--horizon", 1, "--model", "naive")
    assert done.out.splitlines()[1].startswith("count_,2021-03-13,3.0,")


def test_a_single_column_with_decimal_commas_is_one_column(forecast_text):
    assert forecast_text("price\n1,5\n2,25\n3\n4,75\n")[["target", "time", "forecast"]].iloc[0].tolist() == [
        "price",
        5,
        4.75,
    ]


def test_without_a_time_column_a_missing_value_keeps_its_step():
    frame = pd.DataFrame({"y": [1, None, 3, 4]})
    frame.to_csv("data.csv", index=False)
    for source in (frame, "data.csv"):
        np.testing.assert_array_equal(read(source).panel.get_values(0), frame["y"])


def test_blanks_and_absent_rows_are_missing_unless_filled():
    table = pd.DataFrame({"date": DATES[:7].delete(4), "y": ["1", "", "n/a", "4", "6", ""]})
    np.testing.assert_array_equal(read(table).panel.get_values(0), [1, np.nan, np.nan, 4, np.nan, 6])
    assert read(table, ReadOptions(fill="zero")).panel.get_values(0).tolist() == [1, 0, 0, 4, 0, 6, 0]


@pytest.mark.parametrize("row", [0, 1, 6, 11])
@pytest.mark.parametrize("invalid", ["12O.5", "closed", "1,5", "inf"])
def test_invalid_text_is_named_with_its_column_and_line(forecast_text, row, invalid):
    table = TABLE[["date", "Erlös"]].astype(str)
    table.loc[row, "Erlös"] = invalid
    with pytest.raises(InputError, match=f"column 'Erlös', line {row + 4}: '{invalid}'"):
        forecast_text("Title\n\n" + table.to_csv(index=False))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("date,sales\n", "no rows"),
        ("date,sales\n2021-03-01,\n2021-03-02,\n", "no column holds numbers"),
        ("date,sales\n2021-03-01,999\n2021-03-02,1,234\n2021-03-03,998\n2021-03-04,997\n", "line 3.*quotes"),
        ("date,sales\n2021-03-01,1,200\n2021-03-02,1,234\n2021-03-03,1,998\n", "line 2.*quotes"),
        ('date,sales\n2021-03-01,1\n"2021-03-02,2\n2021-03-03,3\n', "line 3.*quote"),
        (
            "shop,date,y\na,2021-03-01,1\na,2021-03-02,1\nb,2021-03-01,1\nb,2021-03-02,1\n,2021-03-03,1\n",
            "line 6.*no id",
        ),
        ("PK\3\4\0\0\0", "text"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(forecast_text, text, cause):
    with pytest.raises(InputError, match=cause):
        forecast_text(text)


def test_ids_are_the_fewest_columns_that_make_the_times_unique():
    index = pd.MultiIndex.from_product([[3, 10], ["007", "7", "NA"], DATES], names=["outlet", "code", "date"])
    table = (
        pd.DataFrame({"country": "DE", "sold": np.arange(72) % 7}, index).reset_index().sample(frac=1, random_state=0)
    )
    table.to_csv("data.csv", index=False)
    keys = read("data.csv").panel.keys
    assert keys.to_dict("list") == {
        "outlet": ["3"] * 3 + ["10"] * 3,
        "code": ["007", "7", "NA"] * 2,
        "target": ["sold"] * 6,
    }


def test_an_id_in_another_letter_case_is_the_same_series_unless_both_have_the_same_time():
    table = pd.concat(TABLE.assign(shop=name) for name in ("Köln", "Leeds")).reset_index(drop=True)
    assert_frame_equal(
        forecast_naive(table.assign(shop=table["shop"].mask(table.index == 3, "KO\u0308LN"))), forecast_naive(table)
    )
    assert set(forecast_naive(table.replace("Köln", "leeds"))["id"]) == {"Leeds", "leeds"}


def test_without_times_series_in_consecutive_blocks_stay_apart(forecast_text):
    table = forecast_text("city,y\na,1\na,2\na,3\nb,4\nb,5\n", 1)
    assert table[["id", "time", "forecast"]].to_numpy().tolist() == [["a", 4, 3], ["b", 3, 5]]


def test_one_repeated_day_does_not_make_a_count_an_id():
    table = pd.DataFrame({"date": [*DATES, DATES[3]], "visits": [1, 2] * 6 + [1], "x": np.arange(13) / 2})
    with pytest.raises(InputError, match="repeats the time"):
        read(table)


def test_series_differ_in_start_end_and_length_and_one_may_be_empty(command):
    spans = {"long": slice(0, 12), "old": slice(0, 5), "single": slice(11, 12), "void": slice(3, 6)}
    table = pd.concat(TABLE[span][["date", "units"]].assign(shop=name) for name, span in spans.items())
    table.assign(units=table["units"].mask(table["shop"] == "void")).to_csv("data.csv", index=False)
    done = command("forecast", "data.csv", "--horizon", 1)
    assert pd.read_csv(io.StringIO(done.out))[["id", "time"]].to_numpy().tolist() == [
        ["long", "2021-03-13"],
        ["old", "2021-03-06"],
        ["single", "2021-03-13"],
    ]
    assert done.status == 1 and all(f": {name}\n" in done.err for name in ("old", "single", "void"))


@pytest.fixture
def transactions():
    """From Monday 1 March to Wednesday 14 April, between nine and five."""
    rng, count = np.random.default_rng(0), 900
    times = (
        DATES[0]
        + pd.to_timedelta(rng.integers(0, 45, count), "D")
        + pd.to_timedelta(rng.integers(540, 1020, count), "min")
    )
    codes = {"store": rng.choice([1, 20], count), "item": rng.choice([101, 102, 103], count, p=[0.6, 0.38, 0.02])}
    return pd.DataFrame({"order_id": np.arange(count) // 3, "when": times, **codes, "qty": rng.integers(1, 4, count)})


@pytest.mark.parametrize(("freq", "rule", "last"), [("W", "W-MON", "2021-04-05"), ("M", "MS", "2021-03-01")])
@pytest.mark.parametrize("method", ["sum", "mean", "last"])
def test_transactions_become_whole_periods(transactions, freq, rule, last, method):
    transactions = transactions.drop_duplicates("when")
    panel = read(transactions, ReadOptions(aggregate=method, freq=freq)).panel
    assert list(panel.keys) == ["store", "item", "target"] and set(panel.keys["target"]) == {"qty"}
    for index, (store, item, _) in enumerate(panel.keys.to_numpy()):
        rows = transactions.query(f"store == {store} and item == {item}").set_index("when").sort_index()
        expected = rows["qty"].resample(rule, closed="left", label="left").agg(method)[:last]
        expected = (
            expected.reindex(pd.date_range(expected.index[0], last, freq=rule), fill_value=0)
            if method == "sum"
            else expected[: expected.last_valid_index()]
        )
        np.testing.assert_allclose(panel.get_values(index), expected)
        assert panel.get_timestamps(panel.starts)[index] == expected.index[0]


def test_a_last_day_that_stops_at_noon_is_left_out_and_a_whole_one_is_kept(transactions):
    for end, next_time in (("2021-04-14 12:00", "2021-04-14"), ("2021-04-15", "2021-04-15")):
        table = forecast_naive(transactions[transactions["when"] < end], aggregate="sum", freq="D")
        assert set(table["time"][::2]) == {pd.Timestamp(next_time)}


@pytest.mark.parametrize(
    ("recorded", "last", "freq", "next_time"),
    [
        ("D", "2021-07-31", "M", "2021-08-01"),
        ("D", "2021-07-29", "M", "2021-07-01"),
        ("B", "2021-07-30", "ME", "2021-08-31"),
        ("B", "2021-08-30", "M", "2021-08-01"),
        ("B", "2021-08-27", "W-SUN", "2021-09-05"),
        ("MS", "2021-09-01", "Q", "2021-10-01"),
        ("MS", "2021-08-01", "Q", "2021-07-01"),
        ("h", "2021-08-01 23:00", "D", "2021-08-02"),
        ("h", "2021-08-01 22:00", "D", "2021-08-01"),
    ],
)
def test_the_last_period_is_whole_when_no_more_rows_are_due_in_it(recorded, last, freq, next_time):
    times = pd.date_range("2020-01-01", last, freq=recorded)
    table = pd.DataFrame({"date": times, "y": 1.5})[(times.month < 12) | (times.day < 24)]
    assert forecast_naive(table, aggregate="sum", freq=freq)["time"][0] == pd.Timestamp(next_time)


def test_transactions_without_aggregate_and_unclear_codes_are_refused(transactions):
    with pytest.raises(InputError, match="--aggregate"):
        read(transactions)
    with pytest.raises(InputError, match="--id and --target"):
        read(transactions.rename(columns={"store": "x"}), ReadOptions(aggregate="sum", freq="D"))


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("AirPassengers", "1 series, monthly, 1949-01-01 to 1960-12-01"),
        ("ausbeer", "1 series, quarterly, 1956-01-01"),
        ("ETTh1", "7 series, hourly"),
        ("ice_cream_heater", "2 series, monthly"),
        ("ILINet", "11 series, weekly, 1997-10-12"),
        ("monthly-milk-incomplete", "1 series, monthly"),
        ("temps", "1 series, daily, 1981-01-01 to 1990-12-31"),
        ("us_gasoline", "1 series, weekly, 1991-02-08 to 2021-04-30"),
    ],
)
def test_public_files(shared, name, summary):
    assert read(shared / "series" / f"{name}.csv").summary.startswith(summary)
