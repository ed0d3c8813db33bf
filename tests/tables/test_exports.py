"""Synthetic files in the layouts that agencies, applications and loggers export, read without options."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from table_exports import (
    BUSINESS_DAYS,
    DAYS,
    EXPORTS,
    LAST,
    MONTHS,
    NEXT_BUSINESS_DAY,
    NEXT_DAY,
    NEXT_MONTH,
    NEXT_QUARTER,
    QUARTERS,
    VALUES,
    YEARS,
    format_rows,
)
from tsformer import InputError
from tsformer.forecasting import ReadOptions
from tsformer.forecasting.data.read import read


def summarize(source, **options):
    """Return the first forecast time and the last value of each series."""
    reading = read(source, ReadOptions(**options))
    panel = reading.panel
    assert not reading.skipped
    times = (str(time).removesuffix(":00").removesuffix(" 00:00") for time in panel.get_timestamps(panel.stops))
    return dict(zip(panel.get_names(), zip(times, panel.values[panel.stops - 1].tolist(), strict=True), strict=True))


@pytest.mark.parametrize("kind", EXPORTS)
def test_export_is_read_without_options(kind):
    text, expected = EXPORTS[kind]
    Path("data.csv").write_text(text, encoding="utf-8")
    assert summarize("data.csv") == expected


def write_file(text):
    Path("data.csv").write_text(text, encoding="utf-8")
    return "data.csv"


def read_cells(cells, **options):
    frame = pd.DataFrame({"date": DAYS[: len(cells)], "y": cells})
    return read(frame, ReadOptions(**options)).panel.get_values(0).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("7.4 b|7.5p|7.6*|7.7 (P)|7.8¹|7.9 ep", [7.4, 7.5, 7.6, 7.7, 7.8, 7.9]),
        ("11|***|:|: c|#DIV/0!|x|n/e|12", [11, *[np.nan] * 6, 12]),
        ("950|1.2K|3.45M|1.1B", [950, 1200, 3_450_000, 1_100_000_000]),
        ("5 m|6 m|7 m", [5, 6, 7]),
        ("273.1 K|274.2 K", [273.1, 274.2]),
        ("3|<1|>100|T", [3, 0.5, 100, 0]),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}|▲3", [12, -3]),
        ("$100|USD 101|102", [100, 101, 102]),
        ("12.5|-9999|13.5", [12.5, np.nan, 13.5]),
        ("-120|-99|15", [-120, -99, 15]),
        ("1,200|-|(300)|-", [1200, 0, -300, 0]),
        ("5|-|-|10|-|5|-", [5, 0, 0, 10, 0, 5, 0]),
        ("101|102|-|103|102", [101, 102, np.nan, 103, 102]),
        ("5|0|-|-|-|10", [5, 0, np.nan, np.nan, np.nan, 10]),
    ],
)
def test_annotated_numbers(cells, expected):
    np.testing.assert_array_equal(read_cells(cells.split("|")), expected)


@pytest.mark.parametrize("cells", ["$100|$101|¥15000", "5%|6%|0.05", "5 kWh|6 kWh|1 MWh"])
def test_mixed_units_are_refused(cells):
    with pytest.raises(InputError, match=r"row 3.*another unit or currency"):
        read_cells(cells.split("|"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "year,zone,y\n" + "".join(f"{year},{zone},1.5\n" for year in range(2010, 2020) for zone in range(1, 13)),
            ["1 series, monthly", "12 series by zone"],
        ),
        (
            "date," + ",".join(map(str, range(1, 25))) + "\n" + format_rows("{t:%F}" + ",{v}" * 24, DAYS),
            ["24 series, daily", "1 series, hourly"],
        ),
        (
            "name,V1,V2,V3,V4\na,1,5,2,7\nb,6,2,8,1\nc,3,9,1,5\n",
            ["4 series, in steps of 1", "3 series by name"],
        ),
        (
            "Month,y\n" + format_rows("{t:%d/%m/%Y} (UTC),{v}", DAYS[:6]),
            ["1 series, daily", "1 series, monthly"],
        ),
        (
            "date,y\n" + format_rows("{t:%F},{v}", DAYS[:20]) + "\ndate,sales\n" + format_rows("{t:%F},{v}", DAYS[20:]),
            ["1 series, daily, 2023-03-06 to 2023-03-25", "1 series, daily, 2023-03-26"],
        ),
        ("Date,y\n" + format_rows("{t:%b %d},{v}", DAYS), ["1 series, in steps of 1"]),
        ("y\tx\n1.155\t1\n70\t2\n2.345\t4\n", ["2 series", "2 series"]),
        (
            "Year,Kk,y\n"
            + "".join(f"{y},{m},1.5\n" for y in (2020, 2021) for m in "ian fev apr mai iun iul noi".split()),
            ["7 series by Kk"],
        ),
    ],
)
def test_each_option_that_a_refusal_names_works(command, text, expected):
    error = command("inspect", write_file(text))
    assert error.status == 2
    options = re.findall(r"(--(?:time|layout|date-format|decimal|id|header)) ('[^']*'|[^\s,]\S*|,)", error.err)
    options = [
        (name, int(value) if value.isdigit() else value.strip("'")) for name, value in options if value != "or"
    ] or [("--time", "none")]
    summaries = [read("data.csv", ReadOptions(**{n[2:].replace("-", "_"): value})).summary for n, value in options]
    assert [summary[: len(start)] for summary, start in zip(summaries, expected, strict=True)] == expected


def test_stacked_periods_give_the_finest_or_the_one_that_freq_names():
    years, quarters = format_rows("{t:%Y},1", YEARS), format_rows("{t.year} Q{t.quarter},2", QUARTERS)
    path = write_file("Title,Output\nCDID,ZZ01\n" + years + quarters + format_rows("{t:%Y %b},3", MONTHS))
    assert summarize(path) == {"Output": (NEXT_MONTH, 3)}
    assert summarize(path, freq="Q") == {"Output": (NEXT_QUARTER, 2)}
    assert summarize(path, freq="Y", target="ZZ01") == {"Output": ("2020-01-01", 1)}


def test_contents_sheet_is_skipped_and_a_second_table_can_be_chosen():
    with pd.ExcelWriter("data.xlsx") as writer:
        contents = pd.DataFrame({"Table": [1, 2, 3], "Title": list("abc"), "Updated": "2023-07-12"})
        contents.to_excel(writer, sheet_name="Contents", index=False)
        pd.DataFrame({"Period": MONTHS.year + MONTHS.month / 100, "y": VALUES}).round(2).to_excel(
            writer, sheet_name="Data", index=False
        )
        pd.DataFrame({"Date": DAYS, "z": 2}).to_excel(writer, sheet_name="Data", index=False, startrow=33)
    assert summarize("data.xlsx") == {"y": (NEXT_MONTH, LAST)}
    assert "ignored rows 34-64: another table; --header 34 reads it" in read("data.xlsx").notes
    assert summarize("data.xlsx", header=34) == {"z": (NEXT_DAY, 2)}


def test_rare_weekend_rows_do_not_change_business_days():
    path = write_file("Date,y\n" + format_rows("{t:%F},{v}", BUSINESS_DAYS) + "2023-03-19,99.5\n")
    assert summarize(path) == {"y": (NEXT_BUSINESS_DAY, LAST)}
    assert summarize(path, freq="D") == {"y": ("2023-04-15", LAST)}


def test_last_period_option_overrides_the_evidence():
    path = write_file(EXPORTS["month to date by its value"][0])
    assert summarize(path, last_period="complete") == {"Orders": ("2022-08-01", 20)}
    assert summarize(pd.read_csv(path)) == {"Orders": ("2022-08-01", 20)}
    assert summarize(pd.read_csv(path), last_period="partial") == {"Orders": (NEXT_MONTH, LAST)}


def test_epidemiological_week_53():
    weeks = [(2014, week) for week in range(40, 54)] + [(2015, week) for week in range(1, 6)]
    panel = read(pd.DataFrame(weeks, columns=["YEAR", "WEEK"]).assign(y=1.5)).panel
    assert panel.lengths.tolist() == [len(weeks)] and panel.get_timestamps(panel.stops)[0] == pd.Timestamp("2015-02-08")


def test_milliseconds_are_not_months():
    frame = pd.DataFrame({"time": pd.date_range("2023", periods=50, freq="100ms"), "y": 1.0})
    assert summarize(frame, freq="500ms", aggregate="sum") == {"y": ("2023-01-01 00:00:05", 5)}
    with pytest.raises(InputError, match="15min for minutes, or 15M for months"):
        read(frame, ReadOptions(freq="15m"))


def test_long_file_has_the_same_layout_rules():
    hours = pd.date_range("2023-01-01", periods=900, freq="h")
    sections = "".join(f"{name}\nTime,y\n" + format_rows("{t:%F %T},{v}", hours) + "\n" for name in ("East", "West"))
    expected = ("2023-02-07 12:00", LAST)
    path = write_file("# a comment, with a comma\n" * 500 + sections + "Key,Meaning,Since\np,provisional,2020\n")
    assert summarize(path) == {"East": expected, "West": expected}


def test_invalid_series_are_skipped_and_named(command):
    faults = ["b,2023-03-07,1", "c,2023-13-45,1", "d,2023-04-05,1e999", "e,2203-04-05,1", "f,2023-04-05,1O"]
    rows = "".join(format_rows(name + ",{t:%F},{v}", DAYS) for name in "abcdef")
    done = command("forecast", write_file("id,date,y\n" + rows + "\n".join(faults)), "--horizon", 1, "--model", "naive")
    assert done.status == 1 and [line[:19] for line in done.out.splitlines()[1:]] == [f"a,y,{NEXT_DAY},{LAST}"]
    causes = ["repeats the time", "not a date", "infinite", "far from", "not a number"]
    skipped = read("data.csv").skipped
    assert list(skipped) == list("bcdef")
    assert all(
        cause in message and message in done.err for cause, message in zip(causes, skipped.values(), strict=True)
    )


def test_inspect_prints_the_reading_without_importing_torch(process):
    write_file("Report\n\nshop,date,y,remark\n" + format_rows("a,{t:%F},{v},ok", DAYS).replace(",100.6,", ",,", 1))
    done = process(
        "-c",
        "import sys; from tsformer.cli import main; main(['inspect', 'data.csv']); assert 'torch' not in sys.modules",
    )
    assert done.status == 0
    assert [" ".join(line.split()) for line in done.out.splitlines()[:10]] == [
        "time date",
        "target y",
        "series 1",
        "frequency daily",
        "span 2023-03-06 to 2023-04-04",
        "values 29",
        "missing 1",
        "longest gaps y: 2023-03-08",
        "notes ignored line 1: title, units or metadata",
        "not used: shop, remark",
    ]


def test_rare_remark_does_not_make_a_repeated_row_a_series():
    rows = "".join(format_rows(name + ",{t:%F},{v},", DAYS) for name in "ab")
    reading = read(write_file("shop,date,y,remark\n" + rows + "b,2023-03-07,5,corrected\n"))
    assert reading.panel.get_names() == ["a"] and "repeats the time" in reading.skipped["b"]
