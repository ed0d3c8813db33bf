"""The scores of a model's outputs on labelled images."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_vision.data.examples import Example, TaskType

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CALIBRATION_BINS = 15
MAX_PLOTTED_CLASSES = 1000
Z_95 = 1.959964
SUMMARY_COLUMNS = ["images", "accuracy", "balanced_accuracy", "calibration_error", "accuracy_low", "accuracy_high"]
REGRESSION_COLUMNS = ["images", "mae", "rmse", "r2"]


def decide_labels(logits: Tensor, task_type: TaskType) -> Tensor:
    """Return (B, K): whether each label is predicted."""
    return logits >= 0 if task_type == "multi-label" else F.one_hot(logits.argmax(1), logits.size(1)).bool()


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion, or NaN without trials."""
    if not trial_count:
        return math.nan, math.nan
    center = success_count + Z_95**2 / 2
    radius = Z_95 * math.sqrt(success_count * (1 - success_count / trial_count) + Z_95**2 / 4)
    low, high = ((center + sign * radius) / (trial_count + Z_95**2) for sign in (-1, 1))
    return 0.0 if success_count == 0 else low, 1.0 if success_count == trial_count else high


def plot_confusion(counts: Tensor, class_names: list[str]) -> "Figure":
    """Plot (K, K) image counts, with a row for each true class and a column for each predicted one."""
    from matplotlib.figure import Figure

    side = min(4 + 0.13 * len(class_names), 16)
    axis = (figure := Figure((side, side), layout="constrained")).subplots()
    axis.imshow((counts / counts.sum(1, keepdim=True).clamp(min=1)).numpy(), cmap="Blues", vmin=0, vmax=1)
    axis.set(xlabel="predicted class", ylabel="true class")
    if len(class_names) <= 100:
        axis.set_xticks(range(len(class_names)), class_names, rotation=90, fontsize=7, parse_math=False)
        axis.set_yticks(range(len(class_names)), class_names, fontsize=7, parse_math=False)
    return figure


@dataclass(frozen=True)
class Scores:
    """The (N, K) outputs, which are probabilities or regression values, and the (N, K) targets of some examples."""

    examples: list[Example]
    outputs: Tensor
    targets: Tensor
    task_type: TaskType

    @property
    def predicted(self) -> Tensor:
        return decide_labels(self.outputs - 0.5, self.task_type)

    @property
    def is_correct(self) -> Tensor:
        """(N,): whether all labels of an image are correct."""
        return (self.predicted == self.targets.bool()).all(1)

    def summarize(self) -> dict[str, Any]:
        """Balanced accuracy is the mean recall of the classes that are present. Regression averages over targets."""
        if self.task_type == "regression":
            return {"images": len(self.examples)} | {name: x.mean().item() for name, x in self._get_errors().items()}
        if self.task_type == "multi-label":
            confidence, outcomes = self.outputs.flatten(), self.targets.flatten()
        else:
            confidence, outcomes = self.outputs.amax(1), self.is_correct
        bins = (confidence * CALIBRATION_BINS).long().clamp(max=CALIBRATION_BINS - 1)
        gaps = torch.zeros(CALIBRATION_BINS).index_add(0, bins, confidence - outcomes.float())
        recalls = (self.predicted & self.targets.bool()).sum(0) / self.targets.sum(0).double()
        return _describe_accuracy(int(self.is_correct.sum()), len(self.examples)) | {
            "balanced_accuracy": recalls.nanmean().item(),
            "calibration_error": gaps.abs().sum().item() / len(outcomes),
        }

    def format_summary(self) -> str:
        if self.task_type == "regression":
            return "MAE {mae:.4g}, RMSE {rmse:.4g}, R2 {r2:.3f}, on {images:,} images".format(**self.summarize())
        line = "accuracy {accuracy:.1%}, balanced {balanced_accuracy:.1%}, on {images:,} images"
        return f"{line} (95% interval {{accuracy_low:.1%}} to {{accuracy_high:.1%}})".format(**self.summarize())

    def tabulate_classes(self, class_names: list[str]) -> pd.DataFrame:
        """Return a row for each class, whose `accuracy` is its recall, or a row for each regression target."""
        if self.task_type == "regression":
            errors = {name: values.tolist() for name, values in self._get_errors().items()}
            return pd.DataFrame({"target": class_names, "images": len(self.examples)} | errors)
        predicted, actual = self.predicted, self.targets.bool()
        hit_counts = (predicted & actual).sum(0)
        table = pd.DataFrame(map(_describe_accuracy, hit_counts.tolist(), actual.sum(0).tolist()))
        table.insert(0, "class", class_names)
        return table.assign(precision=(hit_counts.double() / predicted.sum(0)).tolist())

    def _get_errors(self) -> dict[str, Tensor]:
        errors, variances = (self.outputs - self.targets).double(), self.targets.double().var(0, correction=0)
        squared = errors.square().mean(0)
        r2 = torch.where(variances > 0, 1 - squared / variances, math.nan)
        return {"mae": errors.abs().mean(0), "rmse": squared.sqrt(), "r2": r2}


def _describe_accuracy(correct_count: int, image_count: int) -> dict[str, Any]:
    low, high = compute_wilson_interval(correct_count, image_count)
    accuracy = correct_count / image_count if image_count else math.nan
    return {"images": image_count, "accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
