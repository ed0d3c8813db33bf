import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsformer
from tsformer import InputError
from tsformer.forecasting.data.read import read

DAYS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%a, %d %b %Y",
    "%m/%d/%y",
]
CLOCKS = [" %H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S.000"]
SUBDAILY = ["s", "10s", "min", "5min", "15min", "h", "6h", "bh"]
DAILY = [
    "D",
    "2D",
    "B",
    "W-MON",
    "W-SAT",
    "2W-WED",
    "4W-SUN",
    "MS",
    "ME",
    "BME",
    "BMS",
    "SMS",
    "2MS",
    "QS",
    "QE",
    "QS-FEB",
    "YS",
    "YE",
    "WOM-2TUE",
]


def create_frame(times, **columns):
    return pd.DataFrame({"date": times, "y": np.arange(len(times)) + 0.5, **columns})


def get_forecast_times(data, horizon=2, **options):
    return [
        time.isoformat().removesuffix("T00:00:00")
        for time in tsformer.forecast(data, horizon, model="naive", **options)["time"]
    ]


@given(data=st.data())
def test_any_calendar_in_any_format_and_order_reads_back(data):
    freq, date_format = data.draw(st.sampled_from(SUBDAILY + DAILY)), data.draw(st.sampled_from(DAYS))
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=data.draw(st.integers(0, 9000)))
    count = data.draw(st.integers(150, 200) if freq == "bh" else st.integers(26, 60))
    times = pd.date_range(start + pd.Timedelta(hours=9 * (freq == "bh")), periods=count + 3, freq=freq)
    if freq == "bh":
        times = times[times.hour < 17]
    if freq in SUBDAILY:
        date_format += data.draw(st.sampled_from(CLOCKS))
    gaps = data.draw(st.lists(st.integers(1, count - 2), max_size=2, unique=True))
    table = create_frame(times[:-3].strftime(date_format))
    expected = table["y"].mask(table.index.isin(gaps))
    table.drop(gaps).sample(frac=1, random_state=count).to_csv(
        "data.csv", index=False, sep=data.draw(st.sampled_from(",;\t"))
    )
    try:
        panel = read("data.csv").panel
    except InputError as error:
        assert "two ways" in str(error) and (times[:-3].delete(gaps).day <= 12).all()
        panel = read("data.csv", tsformer.forecasting.ReadOptions(date_format=date_format)).panel
    np.testing.assert_array_equal(panel.get_values(0), expected)
    assert panel.get_timestamps(panel.starts[:, None] + np.arange(len(times))).tolist() == times.tolist()


@pytest.mark.parametrize(
    ("cells", "next_time"),
    [
        ("2019-10|2019-11|2019-12", "2020-01-01"),
        ("10/2019|11/2019|12/2019", "2020-01-01"),
        ("44256|44257|44258", "2021-03-04"),
        ("44256.375|44256.416667|44256.458333", "2021-03-01T12:00:00"),
        ("201910|201911|201912", "2020-01-01"),
        ("2019M10|2019M11|2019M12", "2020-01-01"),
        ("Oct-49|NOV-49|dec-49", "1950-01-01"),
        ("Nov-99|Dec-99|Jan-00", "2000-02-01"),
        ("Januar 2020|Februar 2020|März 2020", "2020-04-01"),
        ("1 juin 2020|1 juillet 2020|1 août 2020", "2020-09-01"),
        ("2019-Q2|2019-Q3|2019-Q4", "2020-01-01"),
        ("Q2 2019|Q3 2019|4Q19", "2020-01-01"),
        ("2020-W52|2020-W53|2021-W01", "2021-01-11"),
        ("March 1st, 2021|March 2nd, 2021|March 3rd, 2021", "2021-03-04"),
        ("2021年3月1日|2021年3月2日|2021年3月3日", "2021-03-04"),
        ("11/3/2021|12/3/2021|2021-03-13|14/3/2021", "2021-03-15"),
        ("2020-11-30|2020-12-30|2021-01-30", "2021-02-28"),
        ("2020-12-30|2021-01-30|2021-02-28", "2021-03-30"),
        ("2021-03-01 22:00|2021-03-01 23:00|2021-03-01 24:00", "2021-03-02T01:00:00"),
        ("1614556800|1614560400|1614564000", "2021-03-01T03:00:00+00:00"),
        (
            "2021-03-26T00:00+01:00|2021-03-27T00:00+01:00|2021-03-28T00:00+01:00|2021-03-29T00:00+02:00",
            "2021-03-30T00:00:00+02:00",
        ),
    ],
)
def test_date_formats(cells, next_time):
    assert get_forecast_times(create_frame(cells.split("|")), 1) == [next_time]


def test_dates_that_stay_ambiguous_are_refused_with_formats_that_work():
    table = create_frame([f"0{day}/01/2020 9:30 PM" for day in range(1, 9)])
    with pytest.raises(InputError, match="two ways") as error:
        get_forecast_times(table)
    answers = {
        get_forecast_times(table, 1, date_format=date_format)[0] for date_format in str(error.value).split("'")[-4::2]
    }
    assert answers == {"2020-01-09T21:30:00", "2020-09-01T21:30:00"}


@pytest.mark.parametrize("seed", range(5))
def test_readings_a_few_seconds_off_their_grid_are_snapped(seed):
    times = pd.date_range("2021-03-01", periods=50, freq="5min") + pd.to_timedelta(
        np.random.default_rng(seed).integers(-4, 9, 50), "s"
    )
    assert get_forecast_times(create_frame(times)) == ["2021-03-01T04:10:00", "2021-03-01T04:15:00"]


@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
@pytest.mark.parametrize("order", [1, -1])
def test_hours_run_through_a_daylight_saving_change(start, order):
    times = pd.date_range(start, periods=50, freq="h", tz="Europe/Berlin")
    table = create_frame(times[:48].tz_localize(None), site="a")
    table = pd.concat([table, table.assign(site="b")])[::order]
    panel = read(table, tsformer.forecasting.ReadOptions(timezone="Europe/Berlin")).panel
    assert panel.get_values(1).tolist() == (np.arange(48) + 0.5).tolist()
    assert get_forecast_times(create_frame(times[:24]), 26) == [time.isoformat() for time in times[24:]]


def test_repeated_hour_without_a_time_zone_is_kept_once():
    times = pd.date_range("2021-10-30", periods=50, freq="h", tz="Europe/Berlin")
    reading = read(create_frame(times.tz_localize(None), zone=times.strftime("%Z")))
    assert reading.panel.get_values(0).tolist() == np.delete(np.arange(50) + 0.5, 27).tolist()
    assert any("--timezone" in note for note in reading.notes)


def test_each_series_keeps_its_own_weekday_and_frequency():
    starts = {"a": ("2021-01-04", "7D"), "b": ("2021-01-06", "7D"), "c": ("2020-01-31", "ME"), "d": ("2021-01-01", "D")}
    table = pd.concat(
        create_frame(pd.date_range(start, periods=10, freq=freq), shop=name) for name, (start, freq) in starts.items()
    )
    assert get_forecast_times(table, 1) == ["2021-03-15", "2021-03-17", "2020-11-30", "2021-01-11"]


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        ("2021-03-01 05:30:00", "line 26.*off the grid"),
        ("2021-03-01 05:01:00", "line 26.*same step"),
        ("2021-03-01 05:00:00", "line 26.*repeats the time of line 7.*--aggregate"),
        ("2022-03-01 05:00:00", "line 26.*far from"),
        ("2021-02-30 05:00:00", "line 26.*not a date"),
        ("", "line 26.*empty cell"),
    ],
)
def test_a_invalid_time_is_named(invalid, cause):
    create_frame([*pd.date_range("2021-03-01", periods=24, freq="h").astype(str), invalid]).to_csv(
        "data.csv", index=False
    )
    with pytest.raises(InputError, match=f"column 'date', {cause}"):
        get_forecast_times("data.csv")


@pytest.mark.parametrize("seconds", [0, 2, 50])
def test_two_rows_a_century_apart_in_a_file_of_seconds_are_refused(seconds):
    times = [*pd.date_range("1921-03-01", periods=seconds + 1, freq="s"), pd.Timestamp("2021-03-01 00:00:07")]
    with pytest.raises(InputError, match=r"far from|limits|too few"):
        get_forecast_times(create_frame(times), freq=None if seconds else "s")


def test_irregular_times_point_to_aggregation():
    times = pd.Timestamp("2021-03-01") + pd.to_timedelta(
        np.random.default_rng(0).choice(10**6, 200, replace=False), "s"
    )
    with pytest.raises(InputError, match="--aggregate"):
        get_forecast_times(create_frame(times))


@pytest.mark.parametrize(
    ("text", "next_time"),
    [
        ("week,y\n202051,1\n202052,2\n202053,3", "2021-01-04"),
        ("Year,Month,y\n2020,11,1\n2020,12,2\n2021,1,3", "2021-02-01"),
        ("year,month,y\n2020,Nov,1\n2020,Dec,2\n2021,Jan,3", "2021-02-01"),
        ("year,quarter,y\n2020,Q3,1\n2020,Q4,2\n2021,Q1,3", "2021-04-01"),
        ("Date,Time,y\n2021-03-01,22:00,1\n2021-03-01,23:00,2\n2021-03-02,00:00,3", "2021-03-02 01:00"),
        ("item,2020-11,2020-12,2021-01\na,1,2,3\nb,4,5,3", "2021-02-01"),
    ],
)
def test_times_spread_over_columns_are_joined(forecast_text, text, next_time):
    assert forecast_text(text, 1)[["time", "forecast"]].drop_duplicates().to_numpy().tolist() == [
        [pd.Timestamp(next_time), 3]
    ]


@pytest.mark.parametrize(
    ("text", "next_time"),
    [("year,y\n1990,5\n1995,6\n2000,7", 2005), ("y\n5\n6\n7", 4), ("country,2001,2002,2003\nA,5,6,7\nB,1,2,7", 2004)],
)
def test_integer_times_stay_integers(forecast_text, text, next_time):
    assert forecast_text(text, 1)[["time", "forecast"]].drop_duplicates().to_numpy().tolist() == [[next_time, 7]]
