"""`evaluate` for image classifiers, and the scoring that it shares with `finetune`."""

import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, validate_outputs
from tsformer_core.io.tables import write_table
from tsformer_vision.classification.fitting import fit_calibration
from tsformer_vision.classification.jobs import open_predictor
from tsformer_vision.classification.metrics import Scores
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.classification.report import write_report
from tsformer_vision.data.columns import LabelOptions
from tsformer_vision.data.examples import SPLIT_NAMES, Example, Listing, TargetEncoder
from tsformer_vision.data.layouts import list_examples
from tsformer_vision.data.scan import compute_digest

log = logging.getLogger(__name__)

MAX_SCORED_OUTPUTS = 250_000_000  # images times classes


def evaluate(
    model: PathLike | Predictor,
    images: PathLike,
    split: str | None,
    output: PathLike | None,
    report: PathLike | None,
    precision: str,
    batch_size: int = 16,
    target: str | Sequence[str] | None = None,
    image_root: PathLike | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Files that the model was trained on are not scored, unless there are no others."""
    predictor = open_predictor(model, precision, batch_size)
    predictor.validate_classes()
    class_names, is_regression = predictor.network.class_names, predictor.task_type == "regression"
    columns = [target] if isinstance(target, str) else list(target or ()) or None
    columns = columns or (class_names if is_regression and len(class_names) > 1 else None)
    options = LabelOptions(columns, [], predictor.task_type, str(image_root) if image_root else None, encoding)
    listing = list_examples(Path(images).expanduser(), options, class_names)
    validate_outputs(output, report, inputs=[model, *listing.get_input_files()])
    split = split or next((name for name in ("test", "val") if listing.splits.get(name)), "train")
    examples, notes, skipped = listing.splits.get(split, []), list(listing.notes), list[str]()
    described = f"labelled {SPLIT_NAMES[split]} images" if listing.splits else "labelled images"
    require(examples, f"{images} has no {described}: `tsformer classify` takes images without labels")
    if len(listing.splits) > 1:
        notes.append(f"scoring the {SPLIT_NAMES[split]} split: --split chooses another")
    if is_regression:
        require(len(listing.target_names) == len(class_names), f"the model has the targets {', '.join(class_names)}")
    else:
        examples = _match_classes(listing, examples, class_names, skipped)
    examples = _exclude_training_images(predictor, examples, notes)
    validate_scored_size(len(examples), len(class_names))
    scores = score_examples(predictor.optimize_for_inference(), examples, skipped)
    require(scores.examples, f"{images} has no readable labelled images ({skipped[-1] if skipped else ''})")

    for note in [*notes, scores.format_summary()]:
        log.info(note)
    for line in skipped:
        log.warning(line)
    table = scores.tabulate_classes(class_names)
    table = table[table["images"] > 0]
    table = pd.DataFrame([{table.columns[0]: "overall"} | scores.summarize(), *table.to_dict("records")])[table.columns]
    table.attrs = {"notes": notes, "skipped": skipped}
    if report:
        settings = {"model": "a Predictor" if isinstance(model, Predictor) else model, "data": images}
        write_report(report, predictor, scores.format_summary(), settings, {"evaluated": scores}, notes + skipped[:20])
    if output:
        write_table(table, output)
    return table


def validate_scored_size(image_count: int, class_count: int) -> None:
    require(
        image_count * class_count <= MAX_SCORED_OUTPUTS,
        f"{image_count:,} images of {class_count:,} classes are too many to score: "
        f"use at most {MAX_SCORED_OUTPUTS // class_count:,}",
    )


def score_examples(
    predictor: Predictor, examples: Sequence[Example], unreadable: list[str], calibrates: bool = False
) -> Scores:
    """Score from the files, exactly as `classify` reads them. With `calibrates`, set `predictor.calibration` first."""
    class_names, task_type = predictor.network.class_names, predictor.task_type
    batches = list(predictor.iterate_batches([example.source for example in examples], unreadable))
    examples = [examples[index] for indices, _ in batches for index in indices]
    logits = torch.cat([torch.zeros(0, len(class_names)), *(batch_logits for _, batch_logits in batches)])
    targets = TargetEncoder(class_names, task_type)(examples)
    if calibrates:
        predictor.calibration = fit_calibration(logits, targets, task_type, torch.tensor(predictor.output_offsets))
    return Scores(examples, predictor.postprocess(logits), targets, task_type)


def _match_classes(
    listing: Listing, examples: list[Example], class_names: list[str], skipped: list[str]
) -> list[Example]:
    """Labels match the model's classes exactly, or else in another letter case."""
    folded_names = {unicodedata.normalize("NFKC", name).casefold(): name for name in class_names if len(name) > 1}
    exact_names, labels = set(class_names), listing.get_class_names(examples)
    names = {
        label: label if label in exact_names else folded_names.get(unicodedata.normalize("NFKC", label).casefold())
        for label in labels
    }
    matched = [example._replace(labels=tuple(map(names.get, example.labels))) for example in examples]
    unknown = [label for label in labels if names[label] is None]
    require(
        len(unknown) < len(labels) or not labels,
        f"the model has none of the classes of {listing.path}, such as {labels[:1]}: it has {class_names[:5]}",
    )
    for label in unknown:
        count = sum(label in example.labels for example in examples)
        skipped.append(f"not scored: {count:,} images of the class {label}, which the model lacks")
    return [example for example in matched if None not in example.labels]


def _exclude_training_images(predictor: Predictor, examples: list[Example], notes: list[str]) -> list[Example]:
    digests = predictor.training_record.digests.numpy()
    if not len(digests):
        return examples
    is_seen = np.isin([compute_digest(example.source) for example in examples], digests)
    if is_seen.all():
        notes.append(
            "the model was trained on all of these images, so this is its training score: new images score lower"
        )
        return examples
    if is_seen.any():
        notes.append(
            f"not scored: {is_seen.sum():,} images that the model was trained on, or that are related to those"
        )
    return [example for example, seen in zip(examples, is_seen, strict=True) if not seen]
