"""The steps of `finetune` that detection, restoration and point clouds share."""

import logging
import sys
import time
from dataclasses import replace
from typing import Any

import pandas as pd
from lightning.fabric.utilities import suggested_max_num_workers

from tsformer_core import kernels
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_core.tuning import merge_tunings
from tsformer_vision.data.examples import SPLIT_NAMES
from tsformer_vision.scoring import Scorer, write_report
from tsformer_vision.tasks import PredictorTask, SplitData

log = logging.getLogger(__name__)

MAX_CURVE_POINTS = 10
MAX_CURVE_BATCHES = 16
MAX_SCORING_FRACTION = 0.3  # of what remains of a time limit
MIN_SCORED_COUNT = 10
SAVING_SECONDS = 2
MAX_AUTO_WORKERS = 4


def train_and_score(
    run: FinetuneRun,
    task: PredictorTask,
    data: SplitData,
    score: Scorer,
    epochs: int,
    settings: dict[str, Any],
    max_scored_count: int = sys.maxsize,
) -> pd.DataFrame:
    """Train `task`, score the held-out splits, write the outputs of `run`, and return the table of `finetune`.

    `settings` are the options that are particular to the task. A split is scored on at most `max_scored_count`
    evenly spaced examples, or on fewer if the time limit requires it.
    """
    task.adapt_to_data(data)
    dataset, devices, summary = data.dataset, run.devices or 1, data.dataset.summarize(data.noun)
    held_out = {split: examples for split in ("val", "test") if (examples := dataset.splits[split])}
    if run.workers != "auto":
        data.workers = run.workers
    elif kernels.count_gpus():
        data.workers = min(suggested_max_num_workers(devices), MAX_AUTO_WORKERS)
    predictor = replace(task.predictor, precision=run.precision)
    if run.deadline is not None:
        example_seconds = _time_scoring(predictor, score, [x for part in held_out.values() for x in part])
        seconds_left = max(run.deadline - time.monotonic() - SAVING_SECONDS, 1e-3)
        affordable_count = int(MAX_SCORING_FRACTION * seconds_left / example_seconds) // max(len(held_out), 1)
        max_scored_count = min(max_scored_count, max(affordable_count, MIN_SCORED_COUNT))
        scored_count = sum(min(len(examples), max_scored_count) for examples in held_out.values())
        task.time_limit = max(seconds_left - example_seconds * scored_count, (1 - MAX_SCORING_FRACTION) * seconds_left)
    for split, examples in held_out.items():
        if len(examples) > max_scored_count:
            held_out[split] = [examples[i * len(examples) // max_scored_count] for i in range(max_scored_count)]
            note = f"only {max_scored_count:,} {SPLIT_NAMES[split]} {data.noun} are scored: `evaluate` scores all"
            dataset.notes.append(note)
            log.info(note)

    settings = settings | {"epochs": epochs, "seed": run.seed, "batch_size": data.batch_size, "examples": summary}
    options = {"limit_val_batches": MAX_CURVE_BATCHES if "val" in held_out else 0}
    with run.track(settings):
        interval = -(-epochs // MAX_CURVE_POINTS) if run.deadline is None else 1
        fitted = run.fit(task, data, str(settings), devices, epochs, check_val_every_n_epoch=interval, **options)
        merge_tunings(fitted.network)
        predictor = replace(predictor, network=fitted.network)
        optimized, skipped = predictor.optimize_for_inference(), list(dataset.skipped)
        scores = {split: score(optimized, examples, skipped) for split, examples in held_out.items()}
        predictor = replace(predictor, **(scores["val"].calibration if "val" in scores else {}))
        run.save(predictor, {split: result.overall for split, result in scores.items()})

    lines = [f"{SPLIT_NAMES[split]}: {result.format_summary()}" for split, result in scores.items()]
    lines = lines or ["nothing could be held out, so the model has no score"]
    for line in [*lines, f"saved {run.output}"]:
        log.info(line)
    if run.report:
        shown = {"data": data.path, "checkpoint": run.output} | settings
        named_scores = {SPLIT_NAMES[split]: result for split, result in scores.items()}
        notes = dataset.notes + skipped[:20]
        write_report(run.report, predictor.kind, summary, shown, named_scores, notes, fitted.curves.values)
    table = pd.DataFrame([{"split": split} | result.overall for split, result in scores.items()])
    table = table if scores else pd.DataFrame(columns=["split"])
    table.attrs = {"summary": summary, "notes": dataset.notes + lines, "skipped": skipped}
    return table


def _time_scoring(predictor: Any, score: Scorer, examples: list) -> float:
    """Return the seconds that one example takes, after another has warmed up the kernels, with a margin."""
    if not examples:
        return 1
    optimized = predictor.optimize_for_inference()
    score(optimized, examples[:1], [])
    start_time = time.monotonic()
    score(optimized, examples[-1:], [])
    return 1.2 * (time.monotonic() - start_time) + 1e-3
