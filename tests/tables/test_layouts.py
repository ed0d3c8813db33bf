"""Random tables in random combinations of layouts read back as the same series, or are refused."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import event, given, note
from hypothesis import strategies as st

from tsformer import InputError
from tsformer.forecasting.data.read import read

# For each frequency, the ways to write a time: the header and the template of each of its columns.
TIME_FORMATS = {
    "h": [
        {"Timestamp": "{t:%F %T}"},
        {"Date + hour": "{t:%Y%m%d%H}"},
        {"MTU": "{t:%d.%m.%Y %H:%M} - {e:%d.%m.%Y %H:%M}"},
        {"Date": "{t:%F}", "Interval": "{t:%H:%M} - {e:%H:%M}"},
        {"Year": "{t:%Y}", "Month": "{t.month}", "Day": "{t.day}", "Hour": "{t.hour}"},
    ],
    "D": [{"Date": "{t:%F}"}, {"": "{t:%d/%m/%Y}"}, {"Day": "{t:%b %d, %Y}"}, {"YEAR": "{t:%Y}", "DOY": "{t:%j}"}],
    "B": [{"Date": "{t:%m/%d/%Y}"}, {"When": "{t:%Y%m%d}"}, {"Year": "{t:%Y}", "Mo": "{t:%m}", "Dy": "{t:%d}"}],
    "W-MON": [{"Week": "{t:%G-W%V}"}, {"Year": "{t:%G}", "Week": "{t:%V}"}],
    "MS": [
        {"Month": "{t:%b-%y}"},
        {"Period": "{t:%Y.%m}"},
        {"": "{t:%YM%m}"},
        {"time": "{decimal_year:.4f}"},
        {"": "{t:%Y}", " ": "{t:%B}"},
        {"Jahr": "{t:%Y}", "Label": "{t:%b}"},
    ],
    "QS": [{"Quarter": "{t:%Y} Q{t.quarter}"}, {"Year": "{t:%Y}", "Period": "Q{t.quarter}"}],
}
PREAMBLES = [[], [["Monthly report 2023"], []], [["Source", "An agency"], ["Released", "2023-07-12"], []], [["# note"]]]
FOOTERS = [
    [],
    [[], ["Source: an agency"], ["p", "provisional"]],
    [[], ["Code", "Meaning"], ["1", "Revised"], ["2", "Estimate"], ["3", "Break"]],
    [["__________"], ["created: 2023-07-20 / 10:00:00"]],
]
NUMBER_FORMATS = ["{:.1f}", "{:,.2f}", "${:,.2f}", "{:.1f} b", "{:.1f}*", "{:.2f} kWh"]
MISSING_MARKS = ["", "NA", ":", "***", "#DIV/0!", "..", "-9999"]


@st.composite
def draw_series(draw):
    """Return a frame with a column for each series, and NaN in a few inner rows."""
    freq, length = draw(st.sampled_from(list(TIME_FORMATS))), draw(st.integers(26, 40))
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=draw(st.integers(0, 7000)))
    names = draw(st.lists(st.sampled_from(["North", "South East", "aB3x", "Ab3X"]), min_size=1, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    level = draw(st.sampled_from([30, 950, 2000, 250_000]))
    values = np.round(level * (1 + rng.normal(0, 0.02, (length, len(names)))), 1)
    values[draw(st.lists(st.integers(1, length - 2), max_size=2)), 0] = np.nan
    return pd.DataFrame(values, pd.date_range(start, periods=length, freq=freq), names), freq


def build_rows(data, series, freq, format_value):
    """Return the header and the body of `series` in a random layout."""
    formats = data.draw(st.sampled_from(TIME_FORMATS[freq]))
    times = [
        [template.format(t=t, e=e, decimal_year=t.year + (t.month - 1) / 12) for template in formats.values()]
        for t, e in zip(series.index, series.index.shift(1), strict=True)
    ]
    cells = series.map(format_value).to_numpy().tolist()
    layout = data.draw(st.sampled_from(["columns", "long", "sections", *["wide"] * (len(formats) == 1)]))
    if layout == "wide":
        total = data.draw(st.booleans())
        body = [[name, *row, *["99999"] * total] for name, row in zip(series, zip(*cells, strict=True), strict=True)]
        return [["Name", *(time for (time,) in times), *["Total"] * total]], body
    step = data.draw(st.sampled_from([1, -1]))
    steps = list(zip(times, cells, strict=True))[::step]
    if layout == "columns":
        header, body = [*formats, *series], [[*time, *row] for time, row in steps]
    elif layout == "long":
        header = ["Site", *formats, "Output"]
        body = [[name, *time, row[index]] for index, name in enumerate(series) for time, row in steps]
    else:
        groups = ([[name], *([*time, row[index]] for time, row in steps)] for index, name in enumerate(series))
        return [[*formats, "Output"]], [row for group in groups for row in group]
    if data.draw(st.booleans()):
        header, body = ["No", "Station number", *header], [[i, "0123", *row] for i, row in enumerate(body, 1)]
    units = [["(kWh)" if name in ("Output", *series) else "" for name in header]]
    return [header, *units * data.draw(st.booleans())], body


@given(data=st.data())
def test_random_layout_gives_the_same_series_or_a_refusal(data):
    series, freq = data.draw(draw_series())
    delimiter, marks = data.draw(st.sampled_from([(",", ",."), ("\t", ",."), (";", ".,")]))
    number_format, missing = data.draw(st.sampled_from(NUMBER_FORMATS)), data.draw(st.sampled_from(MISSING_MARKS))

    def format_value(value):
        return missing if np.isnan(value) else number_format.format(value).translate(str.maketrans(",.", marks))

    header, body = build_rows(data, series, freq, format_value)
    rows = [*data.draw(st.sampled_from(PREAMBLES)), *header, *body, *data.draw(st.sampled_from(FOOTERS))]
    with Path("data.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    note(Path("data.csv").read_text())
    try:
        reading = read("data.csv")
    except InputError as error:
        event("refused")
        assert "two ways" in str(error) or "--time none" in str(error)
        return
    panel = reading.panel
    assert not reading.skipped and len(panel) == series.shape[1]
    for index, name in enumerate(panel.get_names()):
        expected = series[name] if len(panel) > 1 else series.iloc[:, 0]
        np.testing.assert_array_equal(panel.get_values(index), expected)
        steps = panel.starts[index] + np.arange(len(series))[None]
        assert panel.take(slice(index, index + 1)).get_timestamps(steps).tolist() == series.index.tolist()
