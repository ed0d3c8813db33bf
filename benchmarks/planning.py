"""The accuracy of running totals, hierarchies and anomaly scores, on a directory of tasks as suite.py takes it.

python benchmarks/planning.py cumulative|hierarchy|anomalies DIRECTORY [--development] [--without-peer] [--size N]

--development removes the test windows first, or for anomalies takes other series. Settings are chosen there.
"""

import logging
import os
import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from json import loads
from pathlib import Path

import numpy as np
import pandas as pd

import tsformer
from processes import HERE, TSFORMER, row, run
from tsformer.forecasting.anomaly.scores import DEFAULT_THRESHOLD

CREATE_PEER = (
    "uv run --quiet --no-project --isolated --with hierarchicalforecast --with statsforecast --with pyarrow python"
)
PEER = (*shlex.split(os.environ.get("PEER_PYTHON", CREATE_PEER)), HERE / "hierarchy_peer.py")
LEVELS = ["state", "industry"]
# For each task: the number of series, and their last steps.
ANOMALY_TASKS = {"aus_retail": (8, 240), "us_births_d_short": (1, 1500), "m4_hourly_h_short": (4, 700)}
ANOMALY_TASKS |= {"hospital_m_short": (16, 84), "victoria_power": (1, 1500)}


def load_task(options: Namespace, name: str) -> tuple[pd.DataFrame, dict]:
    task = loads((options.directory / "tasks.json").read_text())[name]
    table = pd.read_parquet(options.directory / task["file"]).sort_values(["id", "time"], ignore_index=True)
    if options.development:
        table = table[table.groupby("id").cumcount(ascending=False) >= task["horizon"] * task["windows"]]
    return table, task


def run_backtest(table: pd.DataFrame, task: dict, **options: object) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "rows.parquet"
        tsformer.backtest(table, task["horizon"], windows=task["windows"], target="y", output=output, **options)
        return pd.read_parquet(output)


def measure_cumulative(options: Namespace) -> None:
    row("Task", "Totals", "Covered by q0.95", "At all leads", "By summed q0.95", "Stock against summed", heading=True)
    for name in ("car_parts_m_short", "m5_sample"):
        table, task = load_task(options, name)
        given = {"id": "id", "future": task["future"], "quantiles": [0.95]}
        totals, steps = (run_backtest(table, task, cumulative=flag, **given) for flag in (True, False))
        totals = totals.assign(summed=steps.groupby(["id", "cutoff"])["q0.95"].cumsum())
        last = totals[task["horizon"] - 1 :: task["horizon"]].dropna()
        pairs = (last, "q0.95"), (totals.dropna(), "q0.95"), (last, "summed")
        coverages = [f"{(rows['actual'] <= rows[column]).mean():.1%}" for rows, column in pairs]
        row(name, len(last), *coverages, f"{last['q0.95'].sum() / last['summed'].sum():.3f}")


def measure_hierarchy(options: Namespace) -> None:
    """Each side is one process that forecasts both windows. The errors are those of the means."""
    table, task = load_task(options, "aus_retail")
    table = table.join(table.pop("id").str.split("/", n=1, expand=True).set_axis(LEVELS, axis=1))
    row("Side", "Level", "WAPE", "RMSE", "80% coverage", "Largest incoherence", "Seconds", heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch) / "data.parquet", Path(scratch) / "rows.parquet"
        table.to_parquet(source)
        arguments = ("--horizon", task["horizon"], "--windows", task["windows"], "--output", output)
        commands = {"tsformer": (*TSFORMER, "backtest", source, "--hierarchy", *LEVELS, *arguments)}
        commands |= {} if options.without_peer else {"AutoETS + MinT": (*PEER, source, *arguments[1::2])}
        for side, command in commands.items():
            seconds, rows = run(*command).seconds, pd.read_parquet(output)
            levels = rows.groupby((rows[LEVELS] != "Total").sum(axis=1).map(dict(enumerate(["total", *LEVELS]))))
            grand_total = levels.get_group("total").groupby("time")["mean"].sum()
            for level, own in levels:
                errors, is_covered = own["actual"] - own["mean"], own["actual"].between(own["q0.1"], own["q0.9"])
                gap = (own.groupby("time")["mean"].sum() - grand_total).abs().max()
                cells = f"{errors.abs().sum() / own['actual'].sum():.2%}", f"{np.sqrt((errors**2).mean()):.1f}"
                row(side, level, *cells, f"{is_covered.mean():.1%}", f"{gap:.0e}", f"{seconds:.1f}")


def measure_anomalies(options: Namespace) -> None:
    """Each series gets two spikes three steps apart, a dip and a level shift, at random steps after its first third.

    Their size is --size robust deviations of the seasonally differenced changes there, over the square root of 2. A
    shift is found if one of its first two steps is reported. Any other report is a false alarm, even of a real event.
    """
    row("Task", "Values", "Spikes", "Dips", "Level shifts", "False alarms in 200", heading=True)
    rng = np.random.default_rng(int(options.development))
    for name, (series_count, length) in ANOMALY_TASKS.items():
        table, task = load_task(Namespace(directory=options.directory, development=False), name)
        ids = table["id"].unique()
        if len(ids) > 1:
            table = table[table["id"].isin(rng.choice(ids[int(options.development) :: 2], series_count, replace=False))]
        elif options.development:
            table = table[:-length]
        parts, season = [], max(task["season"], 7 * name.endswith("d_short"))
        for _, part in table.groupby("id"):
            values, kinds = part["y"].to_numpy(float, copy=True)[-length:], np.full(length, "", object)
            changes = np.diff(values[season:] - values[:-season])[length // 3 :]
            size = options.size * 1.4826 * np.median(np.abs(changes - np.median(changes))) / np.sqrt(2)
            spike, dip, shift = length // 3 + length // 5 * np.arange(3) + rng.integers(length // 8, size=3)
            values[[spike, spike + 3, dip]] += [size, size, -size]
            values[shift:] += size
            kinds[[spike, spike + 3, dip, shift, shift + 1]] = "spike", "spike", "dip", "shift", "shift"
            parts.append(part[["id", "time"]][-length:].assign(y=values, kind=kinds))
        table = pd.concat(parts)
        scores = tsformer.anomalies(table.drop(columns="kind"), id="id", target="y", threshold=0).merge(table)
        is_reported = scores["score"] >= DEFAULT_THRESHOLD
        found = [is_reported[scores["kind"] == kind] for kind in ("spike", "dip")]
        found.append(is_reported[scores["kind"] == "shift"].groupby(scores["id"]).any())
        false_alarms = 200 * is_reported[scores["kind"] == ""].mean()
        row(name, len(scores), *(f"{x.sum()} of {len(x)}" for x in found), f"{false_alarms:.2f}")


if __name__ == "__main__":
    benchmarks = {"cumulative": measure_cumulative, "hierarchy": measure_hierarchy, "anomalies": measure_anomalies}
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--without-peer", action="store_true")
    parser.add_argument("--size", type=float, default=10)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    benchmarks[arguments.name](arguments)
