"""Small synthetic exports, each with the first forecast time and the last value of each series."""

import numpy as np
import pandas as pd

COUNT = 30
VALUES = np.round(100 + np.random.default_rng(0).normal(size=COUNT).cumsum(), 1)
LAST = VALUES[-1]
DAYS = pd.date_range("2023-03-06", periods=COUNT)
BUSINESS_DAYS = pd.bdate_range("2023-03-06", periods=COUNT)
WEEKS = pd.date_range("2023-01-01", periods=COUNT, freq="7D")
MONTHS = pd.date_range("2020-01", periods=COUNT, freq="MS")
QUARTERS = pd.date_range("2015-01", periods=COUNT, freq="QS")
YEARS = pd.date_range("1990", periods=COUNT, freq="YS")
HOURS = pd.date_range("2023-03-14", periods=COUNT, freq="h")
HALF_HOURS = pd.date_range("2023-03-14", periods=COUNT * 3, freq="30min")
NEXT_DAY, NEXT_BUSINESS_DAY, NEXT_WEEK = "2023-04-05", "2023-04-17", "2023-07-30"
NEXT_MONTH, NEXT_QUARTER, NEXT_YEAR, NEXT_HOUR = "2022-07-01", "2022-07-01", "2020", "2023-03-15 06:00"
MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()


def format_rows(template, times, separator="\n"):
    """Format `template` for each time `t`, with its end `e`, index `i`, and value `v` (`c` with a decimal comma)."""
    values, ends = np.resize(VALUES, len(times)), times.shift(1)
    fields = (
        {"t": t, "e": e, "v": v, "c": str(v).replace(".", ",")} for t, e, v in zip(times, ends, values, strict=True)
    )
    return separator.join(template.format(i=i, **row_fields) for i, row_fields in enumerate(fields, 1)) + separator * (
        separator == "\n"
    )


def format_year_rows(template, separator=",", blank=""):
    cells = [*map(str, VALUES), *[blank] * 6]
    return "".join(template.format(2020 + i, separator.join(cells[12 * i : 12 * i + 12])) + "\n" for i in range(3))


ROW = format_rows("{v}", MONTHS, ",")
EXPORTS = {
    "ticker rows": (
        "Price,Close,Volume\nTicker,ABC,ABC\nDate,,\n" + format_rows("{t:%F},{v},700", BUSINESS_DAYS),
        {"Close": (NEXT_BUSINESS_DAY, LAST), "Volume": (NEXT_BUSINESS_DAY, 700)},
    ),
    "two header levels": (
        "Price,Close,Close\nTicker,ABC,XYZ\nDate,,\n" + format_rows("{t:%F},{v},7", BUSINESS_DAYS),
        {"Close ABC": (NEXT_BUSINESS_DAY, LAST), "Close XYZ": (NEXT_BUSINESS_DAY, 7)},
    ),
    "merged header cells": (
        ",North,,South,\nDate,Sales,Cost,Sales,Cost\n" + format_rows("{t:%F},{v},1,2,3", DAYS),
        {
            name: (NEXT_DAY, value)
            for name, value in {"North Sales": LAST, "North Cost": 1, "South Sales": 2, "South Cost": 3}.items()
        },
    ),
    "metadata rows with numbers and dates": (
        ",Employed,Idle\nUnit,000,000\nSeries Type,Trend,Trend\nCollection Month,1,1\nSeries Start,Jan-2020,Jan-2020\n"
        "Series End,Jun-2022,Jun-2022\nNo. Obs,30,30\nSeries ID,A1X,A2Y\n" + format_rows("{t:%b-%Y},{v},5", MONTHS),
        {"Employed": (NEXT_MONTH, LAST), "Idle": (NEXT_MONTH, 5)},
    ),
    "title among metadata rows": (
        "F1 RATES\nTitle,Cash Rate\nDescription,The target\nFrequency,Daily\nUnits,Per cent\n\n\nSource,Bank\n"
        "Publication date,17-Apr-2023\nSeries ID,FIRM\n" + format_rows("{t:%d-%b-%Y},{v}", BUSINESS_DAYS),
        {"Cash Rate": (NEXT_BUSINESS_DAY, LAST)},
    ),
    "key and value preamble": (
        'Series Description,Yield\nUnit:,Percent\nMultiplier:,1\n"Currency:","NA"\n"Time Period","RIF_N.B"\n'
        + format_rows("{t:%F},{v}", BUSINESS_DAYS).replace(f",{VALUES[3]}\n", ",ND\n"),
        {"RIF_N.B": (NEXT_BUSINESS_DAY, LAST)},
    ),
    "flag column and footer": (
        ",BB.D.USD,BB.D.USD_FLAGS\n,Reference rate,\nunit,USD,\nDecimals,4,\nlast update,2023-04-04 16:00:00,\n"
        + format_rows("{t:%F},{v},", DAYS).replace(f",{VALUES[3]},\n", ",.,No value available\n")
        + ",Methodology: see the notes.,\n",
        {"BB.D.USD": (NEXT_DAY, LAST)},
    ),
    "table of series above the observations": (
        '"TERMS"\n"See web"\n\n"SERIES"\n"id","label","description"\n"FX1","A/B","Daily rate"\n\n"OBSERVATIONS"\n'
        '"date","FX1"\n' + format_rows('"{t:%F}","{v}"', BUSINESS_DAYS),
        {"FX1": (NEXT_BUSINESS_DAY, LAST)},
    ),
    "table of coordinates above the observations": (
        "latitude,longitude,elevation,timezone\n52.5,13.4,38.0,GMT\n\ntime,temperature_2m (°C)\n"
        + format_rows("{t:%FT%H:%M},{v}", HOURS),
        {"temperature_2m (°C)": (NEXT_HOUR, LAST)},
    ),
    "logger with four header rows": (
        '"TOA5","Site","CR1000","1234","Std.32"\n"TIMESTAMP","RECORD","AirT"\n"TS","RN","Deg C"\n"","","Avg"\n'
        + format_rows('"{t:%F %T}",{i},{v}', HOURS),
        {"AirT": (NEXT_HOUR, LAST)},
    ),
    "header in a comment, and an hour column": (
        "# SOURCE: an institute\n# T: temperature, in 0.1 degrees\n# STN,YYYYMMDD,   HH,    T\n#\n"
        + format_rows("  260,{t:%Y%m%d},{t.hour:5},{v:6}", HOURS),
        {"T": (NEXT_HOUR, LAST)},
    ),
    "sentinels, quality levels and a record terminator": (
        "STATIONS_ID;MESS_DATUM;QN_9;TT_TU;RF;eor\n" + format_rows("  44;{t:%Y%m%d%H};  3; {v};-999;eor", HOURS),
        {"TT_TU": (NEXT_HOUR, LAST)},
    ),
    "station attributes": (
        "STATION,NAME,LATITUDE,LONGITUDE,ELEVATION,DATE,TMAX\n"
        + format_rows('US1,"A, B",40.7,-73.9,42.7,{t:%F},{v}', DAYS),
        {"TMAX": (NEXT_DAY, LAST)},
    ),
    "day of the year": (
        "-BEGIN HEADER-\nDates: 03/06/2023 through 04/04/2023\n-END HEADER-\nYEAR,DOY,T2M\n"
        + format_rows("{t:%Y,%j},{v}", DAYS),
        {"T2M": (NEXT_DAY, LAST)},
    ),
    "spaces, with commented header and units": (
        "#YY  MM DD hh mm WSPD  GST\n#yr  mo dy hr mn  m/s  m/s\n"
        + format_rows("{t:%Y %m %d %H} 00 {v:5}   MM", HOURS),
        {"WSPD": (NEXT_HOUR, LAST)},
    ),
    "spaces, with timestamps": ("time value\n" + format_rows("{t:%F %T} {v}", HOURS), {"value": (NEXT_HOUR, LAST)}),
    "spaces, with decimal commas": ("Datum Wert\n" + format_rows("{t:%d.%m.%Y} {c}", DAYS), {"Wert": (NEXT_DAY, LAST)}),
    "aligned, with blank cells": (
        "Date        Low flow   High flow\n"
        + format_rows("{t:%F}    {v:6}         7.5", DAYS).replace(f"{VALUES[4]:6}", " " * 6),
        {"Low flow": (NEXT_DAY, LAST), "High flow": (NEXT_DAY, 7.5)},
    ),
    "row of field widths": (
        "# retrieved: today\n#\nagency_cd\tsite_no\tdatetime\t1_00060\t1_00060_cd\n5s\t15s\t20d\t14n\t10s\n"
        + format_rows("GS\t01646500\t{t:%F}\t{v}\tA", DAYS),
        {"1_00060": (NEXT_DAY, LAST)},
    ),
    "no header, with a decimal year": (
        "".join(f"{t:%Y;%m};{t.year + (t.month - 0.5) / 12:.3f};{v}\n" for t, v in zip(MONTHS, VALUES, strict=True)),
        {"column 4": (NEXT_MONTH, LAST)},
    ),
    "years by months, with summaries": (
        f"Global means\nYear,{','.join(MONTH_NAMES)},J-D,DJF\n" + format_year_rows("{},{},1.5,***", blank="***"),
        {"value": (NEXT_MONTH, LAST)},
    ),
    "years by months, aligned": (
        f"Year {' '.join(MONTH_NAMES)} Annual\n" + format_year_rows("{} {} 9.9", " ", "-99.9"),
        {"value": (NEXT_MONTH, LAST)},
    ),
    "fiscal years by months": (
        f"Year,{','.join(MONTH_NAMES[3:] + MONTH_NAMES[:3])}\n"
        + format_year_rows("{0}/X,{1}").replace("0/X", "0/21").replace("1/X", "1/22").replace("2/X", "2/23"),
        {"value": ("2022-10-01", LAST)},
    ),
    "month codes with annual averages": (
        "series_id\tyear\tperiod\tvalue\tfootnote_codes\n"
        + format_rows("CU1\t{t:%Y\tM%m}\t{v}\t", MONTHS)
        + "CU1\t2021\tM13\t5\t\n",
        {"value": (NEXT_MONTH, LAST)},
    ),
    "year only in its first row": (
        "Jahr;Monat;Index\n"
        + "".join(f"{t.year if t.month == 1 else ''};{t:%B};{v}\n" for t, v in zip(MONTHS, VALUES, strict=True)),
        {"Index": (NEXT_MONTH, LAST)},
    ),
    "years as section titles": (
        "Month,Sales\n"
        + "".join(f"{t.year},\n" * (t.month == 1) + f"{t:%b},{v}\n" for t, v in zip(MONTHS, VALUES, strict=True)),
        {"Sales": (NEXT_MONTH, LAST)},
    ),
    "month names under another header": (
        "Zeit,Label,Wert\n" + format_rows("{t:%Y,%B},{v}", MONTHS),
        {"Wert": (NEXT_MONTH, LAST)},
    ),
    "SDMX": (
        "DATAFLOW,LAST UPDATE,freq,geo,TIME_PERIOD,OBS_VALUE,UNIT_MULT,OBS_FLAG\n"
        + "".join(
            format_rows("E:X(1.0),12/07/23 23:00:00,Q," + geo + ",{t.year}-Q{t.quarter},{v},0,", QUARTERS)
            for geo in ("AA", "BB")
        ),
        {"AA": (NEXT_QUARTER, LAST), "BB": (NEXT_QUARTER, LAST)},
    ),
    "constant attributes of each series": (
        "REF_DATE,GEO,UOM_ID,SCALAR_ID,VECTOR,COORDINATE,VALUE,STATUS,DECIMALS\n"
        + "".join(
            format_rows(f"{{t:%Y-%m}},{geo},17,0,v{n},{n}.2,{{v}},,1", MONTHS) for n, geo in enumerate(("A", "B"))
        ),
        {"A": (NEXT_MONTH, LAST), "B": (NEXT_MONTH, LAST)},
    ),
    "years across, with an empty row": (
        '"Data Source","Indicators",\n\n"Last Updated Date","2023-06-29",\n\n"Country Name","Code",'
        + format_rows('"{t:%Y}"', YEARS, ",")
        + f',\n"Aland","ALA",{ROW},\n"Nowhere","NOW"{"," * COUNT},\n"Borduria","BOR",{ROW},\n',
        {"Aland": (NEXT_YEAR, LAST), "Borduria": (NEXT_YEAR, LAST)},
    ),
    "annotated years across": (
        "Country,"
        + format_rows("{t:%Y} [YR{t:%Y}]", YEARS, ",")
        + f"\nA,{ROW}\nB,{ROW}\n,,\nData from a database\nLast Updated: 06/29/2023\n",
        {"A": (NEXT_YEAR, LAST), "B": (NEXT_YEAR, LAST)},
    ),
    "years above months": (
        ","
        + ",".join(str(t.year) * (t.month == 1) for t in MONTHS)
        + "\nItem,"
        + format_rows("{t:%B}", MONTHS, ",")
        + f"\nA,{ROW}\nB,{ROW}\n",
        {"A": (NEXT_MONTH, LAST), "B": (NEXT_MONTH, LAST)},
    ),
    "months above measures": (
        ",Jan 2023,,Feb 2023,,Mar 2023,\nItem,Units,Price,Units,Price,Units,Price\n"
        "A,1,2.5,3,4.5,5,6.5\nB,1,1.5,1,1.5,7,8.5\n",
        {
            name: ("2023-04-01", value)
            for name, value in {"A / Units": 5, "A / Price": 6.5, "B / Units": 7, "B / Price": 8.5}.items()
        },
    ),
    "finance sheet": (
        "Acme Ltd\nProfit and loss\n\n,Jan-23,Feb-23,Mar-23,Q1 2023,Apr-23,FY2023,Total\nIncome,,,,,,,\n"
        'Sales,"1,200","1,300","1,250","3,750","1,400","5,150","5,150"\nOther,-,50,-,50,-,50,50\n\nExpenses,,,,,,,\n'
        "Other,(20),(30),(25),(75),(35),(110),(110)\n\nPrepared on the accrual basis\n",
        {
            "Other / Expenses": ("2023-05-01", -35),
            "Other / Income": ("2023-05-01", 0),
            "Sales / Income": ("2023-05-01", 1400),
        },
    ),
    "months across, with the year in the title": (
        "Budget 2023\nItem,Jan,Feb,Mar,Apr,Total\nRent,5,5,5,6,21\nFuel,1,2,3,4,10\nTotal,6,7,8,10,31\n",
        {"Fuel": ("2023-05-01", 4), "Rent": ("2023-05-01", 6)},
    ),
    "outline of labels": (
        "Region,Product,2019,2020,2021\nNorth,A,1,2,3\n,B,4,5,6\nSouth,A,7,8,9\n,B,1,1,2\n",
        {
            name: ("2022", value)
            for name, value in {"North / A": 3, "North / B": 6, "South / A": 9, "South / B": 2}.items()
        },
    ),
    "stores as section titles": (
        "Date,Sales\n"
        + "".join(f"{name},\n" + format_rows("{t:%F},{v}", DAYS) + "Subtotal,3000\n" for name in ("East", "West")),
        {"East": (NEXT_DAY, LAST), "West": (NEXT_DAY, LAST)},
    ),
    "annual table below a monthly one": (
        "This file was made from a database.\n\n,Mkt,RF\n"
        + format_rows("{t:%Y%m},{v},0.2", MONTHS)
        + "\n Annual Factors: January-December\n,Mkt,RF\n  2020,5.5,1\n  2021,6.5,2\n\nCopyright 2023 Someone\n",
        {"Mkt": (NEXT_MONTH, LAST), "RF": (NEXT_MONTH, 0.2)},
    ),
    "second table below": (
        "# Report\nNth day,Users\n"
        + format_rows("{i:04},{v}", DAYS)
        + "\n# Channels\nChannel,Sessions\nDirect,5\nSearch,9\nMail,2\n",
        {"Users": ("31", LAST)},
    ),
    "ranking above the days, and an unlabeled total": (
        "Page,Views\n/,900\n/a,50\n/b,40\n,990\n\nDay Index,Views\n"
        + format_rows("{t.month}/{t.day}/{t:%y},{v}", DAYS)
        + ',"3,001"\n',
        {"Views": (NEXT_DAY, LAST)},
    ),
    "grand total first": (
        "Date,Users\n,2500,Grand total\n" + format_rows("{t:%Y%m%d},{v}", DAYS),
        {"Users": (NEXT_DAY, LAST)},
    ),
    "durations beside ids": (
        "Date,Channel,Users,Avg. Session Duration\n"
        + "".join(format_rows("{t:%F}," + name + ",{v},00:01:{i:02}", DAYS) for name in "ab"),
        {"a": (NEXT_DAY, LAST), "b": (NEXT_DAY, LAST)},
    ),
    "legend with numbers": (
        "Year,Rate\n" + format_rows("{t:%Y},{v}", YEARS) + '\nFootnotes:\n1,"Revised in 2019."\n2,Provisional\n',
        {"Rate": (NEXT_YEAR, LAST)},
    ),
    "tables side by side": (
        "Date,A,,Date,B\n" + "".join(f"{a:%F},{v},,{b:%F},1\n" for a, b, v in zip(DAYS, WEEKS, VALUES, strict=True)),
        {"A": (NEXT_DAY, LAST)},
    ),
    "start and end columns": (
        "Datum;Anfang;Ende;Last [MWh]\n" + format_rows("{t:%d.%m.%Y;%H:%M};{e:%H:%M};{c}", HOURS),
        {"Last [MWh]": (NEXT_HOUR, LAST)},
    ),
    "intervals of the day": (
        "Date,Period,Price\n" + format_rows("{t:%d/%m/%Y,%H:%M} - {e:%H:%M},{v}", HOURS),
        {"Price": (NEXT_HOUR, LAST)},
    ),
    "intervals of hours": (
        "Date,Hours,Price\n" + format_rows("{t:%F,%H} - {e:%H},{v}", HOURS),
        {"Price": (NEXT_HOUR, LAST)},
    ),
    "settlement periods": (
        "SETTLEMENT_DATE,SETTLEMENT_PERIOD,ND\n"
        + "".join(f"{t:%d-%b-%Y},{i % 48 + 1},{i}.5\n" for i, t in enumerate(HALF_HOURS)),
        {"ND": ("2023-03-15 21:00", 89.5)},
    ),
    "hours across": (
        "Date," + ",".join(f"H{hour}" for hour in range(24)) + "\n" + format_rows("{t:%F}" + ",{v}" * 24, DAYS),
        {"value": (NEXT_DAY, LAST)},
    ),
    "weeks as intervals, the last one short": (
        "Week,Orders\n"
        + "".join(
            f'"{t:%b %d} - {t + pd.Timedelta(days=6):%b %d, %Y}",{v}\n' for t, v in zip(WEEKS, VALUES, strict=True)
        )
        + '"Jul 30 - Aug 01, 2023",80\n',
        {"Orders": (NEXT_WEEK, LAST)},
    ),
    "month to date by its label": (
        "Month,Orders\n" + format_rows("{t:%b %Y},{v}", MONTHS) + "Jul 2022 (MTD),90\n",
        {"Orders": (NEXT_MONTH, LAST)},
    ),
    "month to date by its value": (
        "Month,Orders\n" + format_rows("{t:%Y-%m},{v}", MONTHS) + "2022-07,20\n",
        {"Orders": (NEXT_MONTH, LAST)},
    ),
    "month to date by the export date": (
        "# 20200101-20220722\nMonth,Orders\n" + format_rows("{t:%Y-%m},{v}", MONTHS) + "2022-07,70\n",
        {"Orders": (NEXT_MONTH, LAST)},
    ),
    "month to date by its date": (
        "Date,Orders\n"
        + format_rows("{t:%F},{v}", pd.date_range("2020-01", periods=COUNT, freq="ME"))
        + "2022-07-12,90\n",
        {"Orders": ("2022-07-31", LAST)},
    ),
    "event text in the value column": (
        "Time,Temp\n" + format_rows("{t:%F %T},{v} °C", HOURS) + "2023-03-14 03:17:09,Door opened\n",
        {"Temp": (NEXT_HOUR, LAST)},
    ),
    "serial number in the first row": (
        "Logger,Time,Celsius(°C),Serial Number\n"
        + format_rows("{i},{t:%F %T},{v}", HOURS).replace("\n", ",010203\n", 1),
        {"Celsius(°C)": (NEXT_HOUR, LAST)},
    ),
    "elapsed seconds": (
        "Time (s),Volts\n" + "".join(f"{i / 2},{v}\n" for i, v in enumerate(VALUES)),
        {"Volts": ("1970-01-01 00:00:15", LAST)},
    ),
    "times of day past midnight": (
        "Time,Volts\n" + format_rows("{t:%T},{v}", HOURS),
        {"Volts": ("1970-01-02 06:00", LAST)},
    ),
    "full-width digits": (
        "年月,指数\n"
        + format_rows("{t.year}年{t.month}月,{v}", MONTHS).translate({0x30 + d: 0xFF10 + d for d in range(10)}),
        {"指数": (NEXT_MONTH, LAST)},
    ),
    "spans of two years": (
        "Year,Pupils\n" + format_rows("{t:%Y}-{e:%y},{v}", YEARS),
        {"Pupils": (NEXT_YEAR, LAST)},
    ),
    "two-digit years over most of a century": (
        "Month,y\n" + format_rows("{t:%b-%y},{v}", pd.date_range(end="2020-12", periods=1020, freq="MS")),
        {"y": ("2021-01-01", LAST)},
    ),
    "dots between thousands": (
        "Datum\tUmsatz\n" + "".join(f"{t:%d.%m.%Y}\t{('987', '1.155')[i % 2]} €\n" for i, t in enumerate(DAYS)),
        {"Umsatz": (NEXT_DAY, 1155)},
    ),
    "a currency for each series": (
        "date,shop,sales\n" + format_rows("{t:%F},a,${v}", DAYS) + format_rows("{t:%F},b,¥{v}", DAYS),
        {"a": (NEXT_DAY, LAST), "b": (NEXT_DAY, LAST)},
    ),
    "ids that follow one another": (
        "id,date,y\n" + format_rows("aB3x,{t:%F},{v}", DAYS[:15]) + format_rows("Ab3X,{t:%F},7", DAYS[15:]),
        {"Ab3X": (NEXT_DAY, 7), "aB3x": ("2023-03-21", VALUES[14])},
    ),
    "stations under key and value rows": (
        "".join(f"Station,{name}\ndate,y\n" + format_rows("{t:%F},{v}", DAYS) + "\n" for name in "AB"),
        {"Station A": (NEXT_DAY, LAST), "Station B": (NEXT_DAY, LAST)},
    ),
    "remark inside the body": (
        "date,y\n" + format_rows("{t:%F},{v}", DAYS).replace("\n2023-03-20", "\n\nNote:,meter replaced\n2023-03-20"),
        {"y": (NEXT_DAY, LAST)},
    ),
    "repeated years above quarters": (
        ",2022,2022,2022,2022,2022,2023\nItem,Q1,Q2,Q3,Q4,FY,Q1\nA,1,2,3,4,10,5\nB,1,2,3,4,10,6\n",
        {"A": ("2023-04-01", 5), "B": ("2023-04-01", 6)},
    ),
    "years across, with flag columns": (
        "Dataset:,Jobs\n\nTIME,2019,,2020,,2021,\nGEO,,,,,,\nA,1.5,,2.5,b,3.5,p\nB,4.5,,:,,6.5,\n\n:,not available\n",
        {"A": ("2022", 3.5), "B": ("2022", 6.5)},
    ),
    "months across, beside a launch date": (
        "Item,Launched,"
        + format_rows("{t:%Y-%m}", MONTHS, ",")
        + "\n"
        + format_rows("item {i},{t:%F}," + ROW, DAYS[:6]),
        {f"item {number}": (NEXT_MONTH, LAST) for number in range(1, 7)},
    ),
    "months by two years": (
        "Month,2021,2022\n" + "".join(f"{name},{index},{index + 12}\n" for index, name in enumerate(MONTH_NAMES)),
        {"value": ("2023-01-01", 23)},
    ),
    "times of day with dots": (
        "Date;Time;CO\n" + format_rows("{t:%d/%m/%Y;%H.%M.%S};{c}", HOURS),
        {"CO": (NEXT_HOUR, LAST)},
    ),
    "weeks with a prefix": ("Week,y\n" + format_rows("w/e {t:%d/%m/%Y},{v}", WEEKS), {"y": (NEXT_WEEK, LAST)}),
    "maturities as headers": (
        "Date,1 Mo,10 Yr\n" + format_rows("{t:%m/%d/%Y},{v},4", BUSINESS_DAYS),
        {"1 Mo": (NEXT_BUSINESS_DAY, LAST), "10 Yr": (NEXT_BUSINESS_DAY, 4)},
    ),
    "start and end as compact dates": (
        "BEGINN;ENDE;TT\n" + format_rows("{t:%Y%m%d};{e:%Y%m%d};{v}", MONTHS),
        {"TT": (NEXT_MONTH, LAST)},
    ),
    "milliseconds with jitter": (
        "millis,temp\n" + "".join(f"{1000 * i + i % 3},{v}\n" for i, v in enumerate(VALUES)),
        {"temp": ("1970-01-01 00:00:30", LAST)},
    ),
    "years by months, without a header": (format_year_rows(" {} {}", " ", "-99.99"), {"value": (NEXT_MONTH, LAST)}),
    "total beside its parts": (
        "Date,North,South,Total,Price\n"
        + "".join(f"{t:%F},{v},7,{v + 7:.1f},3\n" for t, v in zip(DAYS, VALUES, strict=True)),
        {"North": (NEXT_DAY, LAST), "South": (NEXT_DAY, 7), "Price": (NEXT_DAY, 3)},
    ),
    "total that is no sum": (
        "Date,Total,North,South\n" + format_rows("{t:%F},{v},7,3", DAYS),
        {"Total": (NEXT_DAY, LAST), "North": (NEXT_DAY, 7), "South": (NEXT_DAY, 3)},
    ),
    "fiscal year beside dates": ("Date,FY,y\n" + format_rows("{t:%F},{t:%Y},{v}", MONTHS), {"y": (NEXT_MONTH, LAST)}),
    "overlapping seasons": (
        "SEAS  YR  ANOM\n"
        + "".join(f"{'DJFMAMJJASONDJ'[t.month - 1 :][:3]} {t.year} {v}\n" for t, v in zip(MONTHS, VALUES, strict=True)),
        {"ANOM": (NEXT_MONTH, LAST)},
    ),
    "elapsed time under any header": (
        "Uptime,temp\n" + "".join(f"{i / 2},{v}\n" for i, v in enumerate(VALUES)),
        {"temp": ("1970-01-01 00:00:15", LAST)},
    ),
    "days across, numbered": (
        "id,dept," + format_rows("d_{i}", DAYS, ",") + f"\nA_1,x,{ROW}\nA_2,x,{ROW}\n",
        {"A_1": ("31", LAST), "A_2": ("31", LAST)},
    ),
}
