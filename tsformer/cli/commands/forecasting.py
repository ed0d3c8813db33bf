"""The forecasting commands."""

import logging
import sys
from argparse import ArgumentParser
from typing import Any

import tsformer
from tsformer.cli.commands.base import AddCommand, add_training_options, finish_command


def add_commands(add_command: AddCommand) -> None:
    _add_forecasting_options(add_command("forecast", "forecast the series in a table", _run_forecast))
    backtest = add_command("backtest", "score forecasts on the end of a table, beside the baselines", _run_backtest)
    _add_forecasting_options(backtest)
    backtest.add_argument("--windows", type=int, metavar="N", help="windows to hold out (default: 3, if they fit)")
    backtest.add_argument("--stride", type=int, metavar="S", help="steps between them (default: the horizon)")
    anomalies = add_command("anomalies", "find the values that their own past did not predict", _run_anomalies)
    anomalies.add_argument("--threshold", type=float, metavar="SCORE", help="the minimum score to report (default: 4)")
    _add_model_options(anomalies, "patchtst (the default), chronos-2, naive or seasonal-naive")
    _add_reading_options(anomalies)
    _add_reading_options(add_command("inspect", "show how a table is read", _run_inspect))


def _add_forecasting_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--horizon", type=int, metavar="H", help="steps to forecast (required, unless the checkpoint has them)")
    _add_model_options(
        parser, "patchtst (the default), zero-shot, informer, autoformer, chronos-2, best, naive or seasonal-naive"
    )
    add("--candidates", nargs="+", metavar="NAME", help="further models for best to consider, such as chronos-2")
    add("--quantiles", type=float, nargs="+", metavar="Q", help="quantiles to forecast (default: 0.1 0.9)")
    add("--cumulative", action="store_true", help="forecast the total from the first step to each step")
    add("--hierarchy", nargs="+", metavar="COL", help="the id columns, top level first: adds coherent totals")
    add("--min", type=float, metavar="VALUE", help="the lower bound of the values")
    add("--max", type=float, metavar="VALUE", help="the upper bound of the values")
    add("--explain", action="store_true", help="add the effect of each covariate and of the holidays")
    add("--scheduler", metavar="ADDRESS", help="compute on a running Dask cluster, such as tcp://host:8786")
    add("--save", metavar="CKPT", help="save the model, with its column roles, horizon and quantiles")
    add_training_options(parser)
    _add_reading_options(parser)


def _add_model_options(parser: ArgumentParser, models: str) -> None:
    add = parser.add_argument
    add("--model", metavar="NAME", help=models)
    add("--checkpoint", metavar="CKPT", help="use a saved model, without training")
    add("--output", metavar="FILE", help="write the rows to a .csv, .tsv, .parquet or .xlsx file")
    add("--holidays", metavar="COUNTRY", help="allow for public holidays, as in US or DE-BY")
    add("--calendar", action="store_true", help="allow for paydays, month ends and the weekdays in a month")


def _add_reading_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="FILE", help="CSV, TSV, Excel or Parquet; - for standard input; or sample:co2")
    add = parser.add_argument_group("reading, inferred from the file unless given").add_argument
    add("--time", metavar="COL", help="the time column, several as in year+month, or none to number the rows")
    add("--id", nargs="*", action="extend", metavar="COL", help="the columns that tell series apart, or none for one")
    for name, purpose in {
        "target": "the columns to forecast",
        "past": "columns that may predict the target, known only up to the present",
        "future": "columns that are known ahead, in rows after the target's last value",
    }.items():
        add(f"--{name}", nargs="+", action="extend", metavar="COL", help=purpose)
    add("--date-format", metavar="FMT", help="a strptime format, such as %%d/%%m/%%Y")
    add("--timezone", metavar="ZONE", help="the zone of the times, such as Europe/Berlin")
    add("--freq", metavar="F", help="the frequency, such as 15min, h, D, B, W, W-SUN, M, ME, Q or Y")
    add("--season", type=int, nargs="+", metavar="N", help="the steps in a season, and perhaps in a longer one")
    add("--aggregate", choices=["sum", "mean", "last", "count"], help="combine the rows of each --freq period")
    add("--fill", choices=["zero"], help="read missing values as zero")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="E", help="for text that is not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--header", type=int, metavar="LINE", help="the line number of the header, or 0 for none")
    add("--layout", choices=["long", "wide"], help="whether time runs down the rows or across the columns")
    add("--last-period", choices=["complete", "partial"], help="keep the last period, or ignore it")


def _run_forecast(**options: Any) -> int:
    if sys.stderr.isatty():
        logging.getLogger("tsformer.chart").setLevel(logging.DEBUG)
    options.setdefault("output", "-")  # the job writes the rows itself, so that it can stream them
    return finish_command(tsformer.forecast(**options), show=False)


def _run_anomalies(**options: Any) -> int:
    return finish_command(tsformer.anomalies(**options), show="output" not in options)


def _run_backtest(**options: Any) -> int:
    return finish_command(tsformer.backtest(**options))


def _run_inspect(**options: Any) -> int:
    result = tsformer.inspect(**options)
    result["skipped"] = [f"{name}: {cause}" for name, cause in result["skipped"].items()]
    for key, value in result.items():
        separator = "\n" + " " * 14 if key in ("longest_gaps", "notes", "skipped") else ", "
        if text := separator.join(value) if isinstance(value, list) else str(value):
            sys.stdout.buffer.write(f"{key.replace('_', ' '):14}{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()
    return 1 if result["skipped"] else 0
