"""The scores of a detection, restoration or point cloud model, their report, and the shared steps of `evaluate`."""

import base64
import io
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, validate_outputs
from tsformer_core.io.report import write_report_page
from tsformer_vision.data.examples import SPLIT_NAMES
from tsformer_vision.datasets import Dataset
from tsformer_vision.predictors import VisionPredictor, finish_table

log = logging.getLogger(__name__)

GALLERY_SIZE = 6
GALLERY_SIDE = 640


@dataclass
class Scores:
    """The result of scoring one split.

    Attributes:
        overall: The count of examples, and then each metric.
        classes: A row for each class: its name under `class`, and the keys of `overall`.
        gallery: Images of some predictions, by their captions.
        calibration: The fields of the predictor that would suit these examples best.
    """

    overall: dict[str, Any]
    classes: list[dict[str, Any]] = field(default_factory=list)
    gallery: dict[str, Image.Image] = field(default_factory=dict)
    calibration: dict[str, Any] = field(default_factory=dict)

    def format_summary(self) -> str:
        return ", ".join(f"{name} {value:,}" for name, value in self.overall.items())


type Scorer = Callable[[Any, Sequence[Any], list[str]], Scores]
"""Scores a predictor on examples, and adds a message to the list for each example that it cannot read."""


def select_split(dataset: Dataset, split: str | None) -> str:
    """Return `split`, or else the last split that has examples."""
    split = split or next((name for name in ("test", "val") if dataset.splits[name]), "train")
    require(dataset.splits[split], f"{dataset.path} has no labelled {SPLIT_NAMES[split]} split")
    if sum(map(bool, dataset.splits.values())) > 1:
        dataset.notes.append(f"scoring the {SPLIT_NAMES[split]} split: --split chooses another")
    elif split == "train":
        dataset.notes.append("scoring every file: any that the model was trained on inflate the scores")
    return split


def evaluate_split(
    model: object,
    predictor: VisionPredictor,
    dataset: Dataset,
    split: str,
    score: Scorer,
    output: PathLike | None,
    report: PathLike | None,
) -> pd.DataFrame:
    """Score `predictor`, which was opened from `model`, write the outputs, and return the table of `evaluate`."""
    validate_outputs(output, report, inputs=[model, *dataset.get_input_files()])
    examples, skipped = dataset.splits[split], dataset.skipped
    require(examples, f"{dataset.path} has nothing to score{f' ({skipped[0]})' if skipped else ''}")
    scores = score(predictor.optimize_for_inference(), examples, skipped)
    for note in [*dataset.notes, scores.format_summary()]:
        log.info(note)
    if report:
        settings = {"model": "a predictor" if isinstance(model, VisionPredictor) else model, "data": dataset.path}
        notes = dataset.notes + skipped[:20]
        write_report(report, predictor.kind, scores.format_summary(), settings, {SPLIT_NAMES[split]: scores}, notes)
    table = pd.DataFrame(
        [{"class": "overall"} | scores.overall, *scores.classes] if scores.classes else [scores.overall]
    )
    table.attrs = {"notes": dataset.notes, "skipped": skipped}
    return finish_table(table, output)


def write_report(
    path: PathLike,
    kind: str,
    summary: str,
    settings: dict[str, Any],
    scores: dict[str, Scores],
    notes: list[str],
    curves: dict[str, list[float]] | None = None,
) -> None:
    """Write the page of `--report`. The classes and the gallery are those of the last split in `scores`."""
    last = next(reversed(scores.values()), Scores({}))
    write_report_page(
        path,
        Path(__file__).with_name("report.html"),
        title=f"{kind.replace('-', ' ').capitalize()} report",
        summary=summary,
        notes=notes,
        settings=settings,
        splits=[{"split": split} | result.overall for split, result in scores.items()],
        classes=last.classes,
        gallery={caption: _encode_image(image) for caption, image in last.gallery.items()},
        data={name: [x if math.isfinite(x) else None for x in values] for name, values in (curves or {}).items()},
    )


def _encode_image(image: Image.Image) -> str:
    image, buffer = image.copy(), io.BytesIO()
    image.thumbnail((GALLERY_SIDE, GALLERY_SIDE))
    image.save(buffer, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
