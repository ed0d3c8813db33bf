"""COCO's mean average precision, by torchmetrics."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from tsformer_core.errors import require
from tsformer_vision.detection.annotations import Scene
from tsformer_vision.detection.drawing import draw_objects
from tsformer_vision.detection.predictor import DetectionPredictor, Detections
from tsformer_vision.scoring import GALLERY_SIDE, GALLERY_SIZE, Scores

THRESHOLDS = torch.arange(5, 96) / 100
BOX_SCALE = 1000  # IoU does not depend on the scale of an axis


class Precisions(NamedTuple):
    """`map_50` and `map`, overall and by class index, and the score threshold with the best mean F1 at IoU 0.5."""

    overall: dict[str, float]
    classes: dict[int, dict[str, float]]
    best_threshold: float


def compute_precisions(pairs: Sequence[tuple[Detections, dict[str, Tensor]]]) -> Precisions:
    """Score each image's detections against its `labels`, `boxes` and `iscrowd`. Absent classes do not count."""
    if not any((truth["iscrowd"] == 0).any() for _, truth in pairs):
        return Precisions({"map_50": 0.0, "map": 0.0}, {}, 0.5)
    metric = MeanAveragePrecision(backend="faster_coco_eval", extended_summary=True, sync_on_compute=False)
    metric.warn_on_many_detections = False
    metric.update(*([x | {"boxes": BOX_SCALE * x["boxes"]} for x in side] for side in zip(*pairs, strict=True)))
    result = metric.compute()
    # The axes are the IoU threshold, the recall and the class.
    precisions, scores = (result[name][..., 0, -1] for name in ("precision", "scores"))
    is_present = precisions[0, 0] >= 0
    precisions, scores = precisions[..., is_present], scores[..., is_present]
    recalls = torch.linspace(0, 1, precisions.size(1))[:, None]
    f1 = 2 * precisions[0] * recalls / (precisions[0] + recalls + 1e-9)
    last_indices = ((scores[0] >= THRESHOLDS[:, None, None]).sum(1) - 1).clamp(min=0)
    mean_f1 = f1.gather(0, last_indices).mean(1)
    best_thresholds = THRESHOLDS[mean_f1 >= mean_f1.max() - 1e-3]

    def summarize(values: Tensor) -> dict[str, float]:
        return {"map_50": round(values[0].mean().item(), 4), "map": round(values.mean().item(), 4)}

    labels = result["classes"].reshape(-1)[is_present].tolist()
    classes = {label: summarize(precisions[..., index]) for index, label in enumerate(labels)}
    return Precisions(summarize(precisions), classes, round(best_thresholds.median().item(), 2))


def match_classes(scenes: list[Scene], class_names: list[str], messages: list[str]) -> list[Scene]:
    """Give labels the spelling in `class_names`, and drop the objects of other classes, with a message for each."""
    known = {unicodedata.normalize("NFKC", name).casefold(): name for name in class_names if len(name) > 1}
    counts = Counter(label for scene in scenes for label in scene.labels)
    names = {
        label: label if label in class_names else known.get(unicodedata.normalize("NFKC", label).casefold(), "")
        for label in counts
    }
    messages += [
        f"not scored: {count:,} objects of the class {label}, which the model lacks"
        for label, count in counts.items()
        if not names[label]
    ]
    renamed = [scene._replace(labels=tuple(names[label] for label in scene.labels)) for scene in scenes]
    return [scene.select_objects(np.array(scene.labels, bool)) for scene in renamed]


def score_scenes(predictor: DetectionPredictor, scenes: Sequence[Scene], skipped: list[str]) -> Scores:
    """Score from the files, exactly as `detect` reads them."""
    indices, pairs, shown = {name: index for index, name in enumerate(predictor.class_names)}, [], list[tuple]()
    for index, image, detections in predictor.iterate_detections([scene.source for scene in scenes], skipped):
        scene = scenes[index]
        labels = torch.tensor([indices[label] for label in scene.labels], dtype=torch.long)
        truth = {
            "labels": labels,
            "boxes": torch.tensor(scene.boxes).float(),
            "iscrowd": torch.tensor(scene.is_crowd).long(),
        }
        pairs.append((detections, truth))
        if len(shown) < GALLERY_SIZE:
            image.thumbnail((GALLERY_SIDE, GALLERY_SIDE))
            shown.append((str(scene.source), image, detections))
    require(pairs, f"there are no readable images to score ({skipped[-1] if skipped else ''})")
    precisions = compute_precisions(pairs)
    labels_by_image = [truth["labels"][truth["iscrowd"] == 0].tolist() for _, truth in pairs]
    classes = [
        {"class": predictor.class_names[label], "images": sum(label in labels for labels in labels_by_image)}
        | {"objects": sum(labels.count(label) for labels in labels_by_image)}
        | values
        for label, values in precisions.classes.items()
    ]
    gallery = {
        name: draw_objects(image, predictor.list_objects(detections, image.size, precisions.best_threshold))
        for name, image, detections in shown
    }
    overall = {"images": len(pairs), "objects": sum(map(len, labels_by_image))} | precisions.overall
    return Scores(overall, classes, gallery, {"threshold": precisions.best_threshold})
