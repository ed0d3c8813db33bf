"""`evaluate` for point clouds, and the scoring that it shares with `finetune`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_vision.point_clouds.dataset import Shape, get_point_labels, list_shapes
from tsformer_vision.point_clouds.files import load_cloud
from tsformer_vision.point_clouds.predictor import PointCloudPredictor
from tsformer_vision.predictors import map_readable
from tsformer_vision.scoring import Scores, evaluate_split, select_split


def evaluate(
    model: PathLike | PointCloudPredictor,
    path: Path,
    split: str | None,
    output: PathLike | None,
    report: PathLike | None,
    precision: str,
) -> pd.DataFrame:
    predictor = PointCloudPredictor.open(model, precision)
    dataset = list_shapes(path, predictor.network.segmentation)
    return evaluate_split(model, predictor, dataset, select_split(dataset, split), score_shapes, output, report)


def score_shapes(predictor: PointCloudPredictor, shapes: Sequence[Shape], skipped: list[str]) -> Scores:
    """Score from the files, exactly as `classify` reads them. Segmentation counts points, and not clouds."""
    class_names, is_segmentation = predictor.class_names, predictor.network.segmentation
    indices = {name.casefold(): i for i, name in enumerate(class_names)} | {
        name: i for i, name in enumerate(class_names)
    }
    confusion, unknown = np.zeros((len(class_names),) * 2, int), Counter[str]()

    def load(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        cloud = load_cloud(shape.source, samples_meshes=not is_segmentation)
        return cloud.points, get_point_labels(cloud, shape.source) if is_segmentation else np.array([shape.label])

    for _, (points, labels) in map_readable(load, shapes, skipped, "scoring", block_size=4):
        probabilities = predictor.compute_probabilities(points).numpy()
        for label in np.unique(labels[labels >= 0] if is_segmentation else labels):
            predictions = probabilities[(labels == label) & np.isfinite(probabilities[:, 0])].argmax(1)
            if (index := indices.get(str(label), indices.get(str(label).casefold()))) is None:
                unknown[str(label)] += len(predictions)
            else:
                confusion[index] += np.bincount(predictions, minlength=len(class_names))
    noun = "points" if is_segmentation else "clouds"
    skipped += [
        f"not scored: {count:,} {noun} of the class {name}, which the model lacks" for name, count in unknown.items()
    ]
    require(confusion.any(), f"there is nothing to score ({skipped[-1] if skipped else 'no point has a class'})")
    counts, correct = confusion.sum(1), confusion.diagonal()
    present = np.flatnonzero(counts)
    recalls, ious = (
        correct[present] / counts[present],
        correct[present] / (counts + confusion.sum(0) - correct)[present],
    )
    mean_name, class_values = ("mean_iou", ious) if is_segmentation else ("balanced_accuracy", recalls)

    def build_row(count: int, accuracy: float, mean: float) -> dict[str, float]:
        return {noun: int(count), "accuracy": round(float(accuracy), 4), mean_name: round(float(mean), 4)}

    classes = [
        {"class": class_names[index]} | build_row(counts[index], *values)
        for index, *values in zip(present, recalls, class_values, strict=True)
    ]
    return Scores(build_row(counts.sum(), correct.sum() / counts.sum(), class_values.mean()), classes)
