"""The HTML report of `finetune` and `evaluate`."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tsformer_core.io.outputs import PathLike
from tsformer_core.io.report import write_report_page
from tsformer_vision.classification.metrics import Scores, decide_labels
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.classification.suspects import Suspect
from tsformer_vision.data.examples import Example
from tsformer_vision.data.preprocessing import stack_images

MAX_MISTAKES = 18
MAX_ATTENTION_MAPS = 12
MAX_CONFUSIONS = 25
MAX_MATRIX_CLASSES = 100  # beyond this, the matrix shows the most confused classes
MAX_LISTED_SUSPECTS = 3000
THUMBNAIL_SIDE = 192


def write_report(
    path: PathLike,
    predictor: Predictor,
    summary: str,
    settings: Mapping[str, object],
    scores: dict[str, Scores],
    notes: list[str],
    curves: Mapping[str, list[float]] | None = None,
    suspects: Sequence[Suspect] | None = None,
) -> None:
    """The details are those of the last of `scores`."""
    network, is_regression = predictor.network, predictor.task_type == "regression"
    settings = {**settings, "architecture": type(network).__name__, "image_size": network.preprocessing.size}
    settings |= {"crop_mode": network.preprocessing.crop_mode, "date": date.today()}
    split = next(reversed(scores), None)
    details = _describe_images(predictor, scores[split]) if split else {}
    if split and not is_regression:
        details |= _describe_classes(scores[split], network.class_names)
    suspect_rows = [
        {"path": str(example.source), "labels": _format_labels(example.labels), "suggested": _format_labels(suggested)}
        | {"score": score}
        for example, suggested, score in (suspects or ())[:MAX_LISTED_SUSPECTS]
    ]
    write_report_page(
        path,
        Path(__file__).with_name("report.html"),
        title="Image regressor" if is_regression else "Image classifier",
        summary=summary,
        notes=notes,
        settings={name.replace("_", " "): _format_setting(value) for name, value in settings.items()},
        is_regression=is_regression,
        scores={name: score.summarize() for name, score in scores.items()},
        split=split,
        suspects=None if suspects is None else suspect_rows,
        suspect_cards=[
            _build_card(example, predictor.network.preprocessing.load(example.source), _format_labels(suggested))
            for example, suggested, _ in (suspects or ())[:MAX_MISTAKES]
        ],
        data={"curves": curves or {}, "matrix": details.pop("matrix", None)},
        **details,
    )


def overlay_attention(image: Image.Image, attention: torch.Tensor) -> Image.Image:
    """Tint a light gray copy of `image` with the (H, W) `attention`, which shows on dark and bright objects."""
    from matplotlib import colormaps

    heat = (attention / attention.quantile(0.95)).clamp(max=1)  # a few patches take most of any ViT's attention
    heat_image = Image.fromarray((255 * heat).byte().numpy()).resize(image.size, Image.Resampling.BICUBIC)
    colors = Image.fromarray(colormaps["inferno"](np.asarray(heat_image), bytes=True)[..., :3])
    return Image.blend(image.convert("L").point(lambda level: 80 + level * 175 // 255).convert("RGB"), colors, 0.5)


def _describe_images(predictor: Predictor, scores: Scores) -> dict[str, Any]:
    network, outputs = predictor.network.eval(), scores.outputs
    if scores.task_type == "regression":
        severities = (outputs - scores.targets).abs().amax(1)
    else:
        confidences = torch.where(scores.predicted, outputs, 1 - outputs if scores.task_type == "multi-label" else 0)
        severities = (confidences * (scores.predicted != scores.targets.bool())).amax(1)

    def build_card(index: int, image: Image.Image) -> dict[str, str]:
        if scores.task_type == "regression":
            return _build_card(scores.examples[index], image, _format_labels(outputs[index].tolist()))
        predicted = decide_labels(outputs[index, None] - 0.5, scores.task_type).nonzero()[:, 1].tolist()
        labels = [f"{network.class_names[k]} ({outputs[index, k]:.0%})" for k in predicted]
        return _build_card(scores.examples[index], image, _format_labels(labels))

    worst = severities.argsort(descending=True)[: min(MAX_MISTAKES, int((severities > 0).sum()))].tolist()
    mistakes = [build_card(index, network.preprocessing.load(scores.examples[index].source)) for index in worst]
    maps, device = [], next(network.parameters()).device
    for index in np.unique(np.linspace(0, len(outputs) - 1, MAX_ATTENTION_MAPS).round().astype(int)).tolist():
        image = network.preprocessing.load(scores.examples[index].source)
        with torch.no_grad():
            attention = network.compute_attention_map(network.preprocessing.normalize(stack_images([image]).to(device)))
        if attention is not None:
            maps.append(build_card(index, overlay_attention(image, attention[0].cpu())))
    return {"mistakes": mistakes, "maps": maps}


def _describe_classes(scores: Scores, names: list[str]) -> dict[str, Any]:
    predicted, actual = scores.predicted, scores.targets.bool()
    # A confusion pairs a label that was missed with one that was wrongly predicted.
    counts = Counter(
        pair
        for missed, wrong in zip(actual & ~predicted, predicted & ~actual, strict=True)
        for pair in product(missed.nonzero().flatten().tolist(), wrong.nonzero().flatten().tolist())
    )
    confusions = [(count, *pair) for pair, count in counts.most_common()]
    shown = sorted((predicted != actual).sum(0).argsort(descending=True, stable=True)[:MAX_MATRIX_CLASSES].tolist())
    positions = {index: position for position, index in enumerate(shown)}
    hits = [(count, index, index) for index, count in enumerate((actual & predicted).sum(0).tolist()) if count]
    return {
        "classes": scores.tabulate_classes(names).sort_values("accuracy", kind="stable").to_dict("records"),
        "confusions": [(names[true], names[other], count) for count, true, other in confusions[:MAX_CONFUSIONS]],
        "matrix": {
            "names": [names[index] for index in shown],
            "sizes": actual.sum(0)[shown].tolist(),
            "cells": [(positions[a], positions[b], n) for n, a, b in hits + confusions if {a, b} <= positions.keys()],
        },
    }


def _build_card(example: Example, image: Image.Image, predicted: str) -> dict[str, str]:
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    url = "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
    return {"image": url, "file": example.source.name, "labels": _format_labels(example.labels), "predicted": predicted}


def _format_labels(labels: Sequence[Any]) -> str:
    return ", ".join(label if isinstance(label, str) else f"{label:.5g}" for label in labels) or "nothing"


def _format_setting(value: object) -> str:
    return " x ".join(map(str, value)) if isinstance(value, tuple) else str(value)
