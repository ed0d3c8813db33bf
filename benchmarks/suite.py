"""The default forecaster beside the chronos-forecasting package, on a directory of backtest tasks.

python benchmarks/suite.py DIRECTORY [--only TASK...] [--model NAME] [--without-peer]

DIRECTORY/tasks.json maps each task's name to its `file` (Parquet with id, time, y and covariates), `horizon`, `windows`
and `future` covariates. The loss is the weighted quantile loss over the nine deciles. Neither side's time includes
imports or loading the weights of Chronos-2.
"""

import json
import logging
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas as pd

import tsformer
from processes import PEERS, row, run

DECILES = np.arange(1, 10) / 10


def compute_scores(actual: np.ndarray, quantiles: np.ndarray) -> tuple[float, float]:
    """The weighted quantile loss, and the coverage of the 80% interval."""
    errors = (actual[:, None] - quantiles)[~np.isnan(actual)]
    loss = 2 * np.maximum(errors * DECILES, errors * (DECILES - 1)).mean(1).sum() / np.nansum(np.abs(actual))
    return loss, ((errors[:, 0] >= 0) & (errors[:, -1] <= 0)).mean()


def backtest_tsformer(directory: Path, task: dict, model: str | None) -> tuple[float, float, float]:
    options = {"id": "id", "target": "y", "future": task["future"], "quantiles": DECILES, "windows": task["windows"]}
    with tempfile.TemporaryDirectory() as scratch:
        output, start = Path(scratch) / "predictions.parquet", time.perf_counter()
        tsformer.backtest(directory / task["file"], task["horizon"], model=model, output=output, **options)
        seconds, table = time.perf_counter() - start, pd.read_parquet(output)
    return *compute_scores(table["actual"].to_numpy(), table[[f"q{q:g}" for q in DECILES]].to_numpy()), seconds


if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--without-peer", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    tsformer.forecast("sample:co2", 1)  # imports torch
    row("Task", "Loss", "Coverage", "Seconds", "Peer's loss", "Peer's seconds", heading=True)
    results = []
    for name, task in json.loads((options.directory / "tasks.json").read_text()).items():
        if options.only and name not in options.only:
            continue
        result = [*backtest_tsformer(options.directory, task, options.model), np.nan, np.nan]
        if not options.without_peer:
            peer = json.loads(run(*PEERS, "suite", options.directory / task["file"], json.dumps(task)).output)
            result[3:] = compute_scores(np.array(peer["actual"]), np.array(peer["quantiles"]))[0], peer["seconds"]
        results.append(result)
        row(name, *(f"{value:.4g}" for value in result))
    loss, _, seconds, peer_loss, peer_seconds = np.array(results).T
    print(f"\nloss: {np.exp(np.log(loss / peer_loss).mean()):.3f} of the peer's, as a geometric mean")
    print(f"time: {seconds.sum():.0f} s against {peer_seconds.sum():.0f} s")
