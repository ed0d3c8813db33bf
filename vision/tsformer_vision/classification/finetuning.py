"""`finetune` for image classification and regression."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_core.training.fitting import FitResult
from tsformer_core.tuning import merge_tunings
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.classification.continuation import compute_exemplars, find_retained_classes, replace_head
from tsformer_vision.classification.evaluation import score_examples, validate_scored_size
from tsformer_vision.classification.metrics import REGRESSION_COLUMNS, SUMMARY_COLUMNS, Scores
from tsformer_vision.classification.predictor import Predictor, is_checkpoint_path
from tsformer_vision.classification.recipe import (
    METHODS,
    Recipe,
    choose_image_sizes,
    choose_recipe,
)
from tsformer_vision.classification.report import write_report
from tsformer_vision.classification.suspects import Suspect, find_suspects
from tsformer_vision.classification.task import ClassificationTask, adapt_predictor
from tsformer_vision.data.columns import LabelOptions
from tsformer_vision.data.examples import SPLIT_NAMES, TaskType
from tsformer_vision.data.module import ImageData
from tsformer_vision.data.preprocessing import parse_size
from tsformer_vision.data.scan import ScannedDataset, validate_training_set

log = logging.getLogger(__name__)

DEFAULT_MODEL = "vit_small_patch16_224.augreg_in21k_ft_in1k"
SUSPECTS_TIME_FRACTION = 0.25  # of what remains of a time limit
GPU_SCORING_BATCH_SIZE = 64


def finetune(
    run: FinetuneRun,
    path: Path,
    model: PathLike = DEFAULT_MODEL,
    method: str | None = None,
    image_size: int | Sequence[int] | None = None,
    replace_classes: bool = False,
    target: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = None,
    task: TaskType | None = None,
    image_root: PathLike | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Train a classifier or a regressor on labelled images, calibrate it, and save it."""
    size, report, deadline = parse_size(image_size), run.report, run.deadline
    require(method in (None, *METHODS), f"--method must be one of {', '.join(METHODS)}, not {method}")
    require(not (run.epochs and method == "probe"), "a probe is fitted exactly, not in epochs: leave out --epochs")
    label_options = LabelOptions(target, group, task, str(image_root) if image_root else None, encoding)  # type: ignore[arg-type]
    data = ImageData(str(path), seed=run.seed, labels=label_options)
    run.validate_outputs([model, *data.listing.get_input_files()])

    trains_backbone = bool(run.epochs) or method not in (None, "probe")
    start = replace(_prepare_start(model, data, size, replace_classes, trains_backbone), precision=run.precision)
    dataset, method = data.dataset, "probe" if start.training_record.exemplars else method
    suspects, suspect_notes = _find_suspects(start, data, deadline) if report else (None, [])
    recipe = choose_recipe(start.network, data, method, run.epochs, run.devices, run.precision, deadline)
    if not recipe.epochs:  # a frozen network cannot adapt to a change of size
        data.image_size = data.train_size = data.train_size if recipe.seconds else data.image_size
    data.batch_size = run.batch_size or recipe.batch_size
    data.workers = data.suggest_worker_count(recipe.devices) if run.workers == "auto" else run.workers
    data.overlap_copies = data.workers > 0

    settings = {"model": str(model), "method": recipe.method, "epochs": recipe.epochs, "seed": run.seed}
    settings |= {"batch_size": data.batch_size, "image_size": data.image_size, "images": dataset.summary}
    with run.track(settings):
        description = str(settings | {"method": type(recipe.tuning).__name__})  # stopped runs store this text
        fitted = _train(run, start, data, recipe, description)
        assert isinstance(fitted.network, Classifier)
        merge_tunings(fitted.network)
        predictor, skipped = adapt_predictor(replace(start, network=fitted.network), dataset)[0], [*dataset.unreadable]
        scores = _calibrate_and_score(predictor, dataset, skipped)
        run.save(predictor, {split: score.summarize() for split, score in scores.items()})

    notes = suspect_notes + _describe_validation(dataset)
    score_lines = [f"{SPLIT_NAMES[split]} {score.format_summary()}" for split, score in scores.items()]
    for note in [*score_lines, *notes, f"saved {run.output}"]:
        log.info(note)
    if report:
        shown = {"model": model, "data": path, "checkpoint": run.output} | settings | {"train_size": data.train_size}
        del shown["images"]
        named_scores = {SPLIT_NAMES[split]: score for split, score in scores.items()}
        report_notes = dataset.notes + dataset.unreadable[:20] + notes
        write_report(
            report, predictor, dataset.summary, shown, named_scores, report_notes, fitted.curves.values, suspects
        )
    columns = ["split", *(REGRESSION_COLUMNS if dataset.task_type == "regression" else SUMMARY_COLUMNS)]
    table = pd.DataFrame([{"split": split} | score.summarize() for split, score in scores.items()], columns=columns)
    table.attrs = {"summary": dataset.summary, "notes": dataset.notes + score_lines + notes, "skipped": skipped}
    if suspects is not None:
        table.attrs["suspects"] = [
            {"path": str(example.source), "labels": example.labels, "suggested": suggested, "score": score}
            for example, suggested, score in suspects
        ]
    return table


def _prepare_start(
    model: PathLike, data: ImageData, size: tuple[int, ...] | None, replace_classes: bool, trains_backbone: bool
) -> Predictor:
    """Open `model`, scan `data` at a size that suits it, and give it the head and the preprocessing of the data.

    The result has exemplars only of the classes that it retains without images.
    """
    listing, is_checkpoint = data.listing, is_checkpoint_path(model)
    examples = listing.splits.get("train", [])
    if not (is_checkpoint and examples):  # before a download
        validate_training_set(listing, examples)
    with torch.random.fork_rng(devices=[]):
        start = Predictor.open(model, size)
        network, record, retained = start.network, start.training_record, []
        if is_checkpoint and not replace_classes:
            retained = find_retained_classes(
                start, listing, trains_backbone or size not in (None, network.preprocessing.size)
            )
        size = network.preprocessing.size if retained else size
        data.train_size, data.image_size = (size, size) if size else choose_image_sizes(network, len(examples))
        if listing.task_type == "regression":  # it trains on whole images
            data.train_size = data.image_size
        dataset = data.scan(data.image_size, record.digests.numpy(), retained)
        validate_scored_size(max(len(dataset.splits[split]) for split in ("val", "test")), len(dataset.class_names))
        replace_head(network, dataset.class_names, keeps_rows=is_checkpoint and start.task_type == dataset.task_type)
    if is_checkpoint and not len(record.digests):
        log.info(f"{model} does not record its training images: any that are in this data set may inflate the scores")
    network.preprocessing = data.adapt_preprocessing(network.preprocessing)
    record = replace(record, exemplars={name: record.exemplars[name] for name in retained})
    return Predictor(network, dataset.task_type, training_record=record)


def _find_suspects(start: Predictor, data: ImageData, deadline: float | None) -> tuple[list[Suspect], list[str]]:
    assert data.train_size
    dataset, now = data.dataset, time.monotonic()
    examples = dataset.splits["train"] + dataset.splits["val"] * dataset.is_validation_drawn
    deadline = math.inf if deadline is None else now + SUSPECTS_TIME_FRACTION * (deadline - now)
    suspects, checked_count = find_suspects(start, examples, dataset.task_type, data.train_size, deadline)
    return suspects, [
        f"{len(suspects):,} of {checked_count:,} checked training images may be mislabelled: see the report"
    ]


def _train(run: FinetuneRun, start: Predictor, data: ImageData, recipe: Recipe, description: str) -> FitResult:
    settings: dict[str, Any] = {"optimization": recipe.optimization, "tuning": recipe.tuning, "seed": data.seed}
    task = ClassificationTask(start.network, probe_images=recipe.probe_images, time_limit=recipe.seconds, **settings)
    task.predictor = start
    validation_fraction = 1.0 if data.dataset.splits["val"] else 0
    return run.fit(task, data, description, recipe.devices, recipe.epochs, limit_val_batches=validation_fraction)


def _calibrate_and_score(predictor: Predictor, dataset: ScannedDataset, skipped: list[str]) -> dict[str, Scores]:
    """Score the held-out splits, and complete `predictor` with its calibration and its exemplars."""
    optimized, scores = predictor.optimize_for_inference(), {}
    if kernels.select_device().type != "cpu":
        optimized.batch_size = GPU_SCORING_BATCH_SIZE
    for split in ("val", "test"):
        if dataset.splits[split]:
            scores[split] = score_examples(optimized, dataset.splits[split], skipped, calibrates=split == "val")
    predictor.calibration = optimized.calibration
    if dataset.task_type == "classification":
        predictor.training_record.exemplars |= compute_exemplars(
            optimized, dataset.splits["train"], dataset.class_names
        )
    return scores


def _describe_validation(dataset: ScannedDataset) -> list[str]:
    if not dataset.splits["val"]:
        return ["no images could be held out for validation, so the model is not calibrated"]
    notes = ["the last weights are kept, so the validation images selected nothing"]
    if dataset.is_validation_drawn and not dataset.splits["test"]:
        notes.append("they come from the same source as the training images: expect less in other conditions")
    return notes
