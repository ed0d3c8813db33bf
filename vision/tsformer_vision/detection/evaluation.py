"""`evaluate` for detection."""

from pathlib import Path

import pandas as pd

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_vision.detection.annotations import normalize_scenes
from tsformer_vision.detection.formats import list_scenes
from tsformer_vision.detection.predictor import DetectionPredictor
from tsformer_vision.detection.scoring import match_classes, score_scenes
from tsformer_vision.detection.weights import open_detector
from tsformer_vision.scoring import evaluate_split, select_split


def evaluate(
    model: PathLike | DetectionPredictor,
    path: Path,
    split: str | None,
    output: PathLike | None,
    report: PathLike | None,
    precision: str,
    image_root: PathLike | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    dataset = list_scenes(path, Path(image_root).expanduser() if image_root else None, encoding)
    predictor, split = open_detector(model, precision), select_split(dataset, split)
    normalize_scenes(dataset, [split])
    labels = sorted({label for scene in dataset.splits[split] for label in scene.labels})
    scenes = dataset.splits[split] = match_classes(dataset.splits[split], predictor.class_names, dataset.skipped)
    require(
        not scenes or any(scene.labels for scene in scenes),
        f"the model has none of the classes of {path}, such as {labels[:1]}: it has {predictor.class_names[:5]}",
    )
    return evaluate_split(model, predictor, dataset, split, score_scenes, output, report)
