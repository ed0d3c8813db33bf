"""Training images that are probably mislabelled, from out-of-fold predictions."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_vision.classification.fitting import compute_log_priors, fit_probe
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.data.examples import Example, TargetEncoder, TaskType
from tsformer_vision.data.splits import interleave_classes

FOLD_COUNT = 5
MAX_CHECKED_IMAGES = 30_000
MAX_CHECKED_OUTPUTS = 50_000_000  # images times classes
MIN_RESIDUAL_RATIO = 5  # to the median absolute residual, for a regression target to be suspect


class Suspect(NamedTuple):
    """`suggested` holds the predicted labels or values. A higher `score` is stronger evidence against the label."""

    example: Example
    suggested: tuple[Any, ...]
    score: float


def find_suspects(
    predictor: Predictor, examples: Sequence[Example], task_type: TaskType, size: tuple[int, ...], deadline: float
) -> tuple[list[Suspect], int]:
    """Return the suspects, strongest first, and how many of `examples` were checked by `deadline`.

    `predictor` must not have been trained on `examples`, or its features would agree with their wrong labels.
    """
    max_count = min(MAX_CHECKED_IMAGES, MAX_CHECKED_OUTPUTS // len(predictor.network.class_names))
    predictor, examples = predictor.optimize_for_inference(), interleave_classes(examples)[:max_count]
    network, checked, feature_batches = predictor.network, [], []
    network.preprocessing = replace(network.preprocessing, size=size)
    for indices, features in predictor.iterate_batches([example.source for example in examples], [], pre_logits=True):
        checked += [examples[index] for index in indices]
        feature_batches.append(features)
        if time.monotonic() > deadline:
            break
    if len(checked) < FOLD_COUNT:
        return [], 0
    targets = TargetEncoder(network.class_names, task_type)(checked)
    outputs, scores = score_labels(torch.cat(feature_batches), targets, task_type)
    suspects = []
    for index in scores.argsort(descending=True, stable=True)[: int((scores > 0).sum())].tolist():
        if task_type == "regression":
            suggested = tuple(outputs[index].tolist())
        else:
            is_predicted = outputs[index] >= (0.5 if task_type == "multi-label" else outputs[index].max())
            suggested = tuple(network.class_names[k] for k in is_predicted.nonzero()[:, 0].tolist())
        suspects.append(Suspect(checked[index], suggested, scores[index].item()))
    return suspects, len(checked)


def score_labels(features: Tensor, targets: Tensor, task_type: TaskType) -> tuple[Tensor, Tensor]:
    """Return the (N, K) out-of-fold predictions of a linear probe, and (N,) scores that are positive for suspects.

    A score is the margin by which a prediction contradicts the label: in logits, or in median residuals.
    """
    # Sorting by class first makes the folds stratified.
    folds = targets.argmax(1).argsort(stable=True).argsort() % FOLD_COUNT
    if task_type == "regression":
        means, deviations = targets.mean(0), targets.std(0).clamp(min=1e-12)
        targets = (targets - means) / deviations
    logits = torch.empty_like(targets)
    for fold in range(FOLD_COUNT):
        head = fit_probe(features[folds != fold], targets[folds != fold], task_type)
        logits[folds == fold] = F.linear(features[folds == fold], *head)
    if task_type == "regression":
        residuals = (logits - targets).abs()
        ratios = residuals / residuals.median(0).values.clamp(min=1e-6)
        return logits * deviations + means, ratios.amax(1) - MIN_RESIDUAL_RATIO
    if task_type == "multi-label":
        logits += compute_log_priors(targets.sum(0), len(targets), task_type)
        return logits.sigmoid(), (logits * (1 - 2 * targets)).amax(1)
    is_learnable = targets @ targets.sum(0) > 1  # the only image of a class is always predicted wrongly
    return logits.softmax(1), (logits.amax(1) - (logits * targets).sum(1)) * is_learnable
