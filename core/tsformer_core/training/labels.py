"""The loss and the metrics of single-label classification."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.errors import require
from tsformer_core.kernels import copy_to_device
from tsformer_core.training.task import Task


class LabelTask(Task):
    """A task that gives each sample one label. A subclass adds `compute_outputs`, and sets `label_smoothing`."""

    metrics = ("loss", "accuracy")
    label_smoothing: float

    def compute_outputs(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B, K) logits, (B,) class indices, and (B,) weights that are 0 for padding."""
        raise NotImplementedError

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        logits, targets, weights = self.compute_outputs(batch)
        losses = F.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=self.label_smoothing)
        return (losses * weights).sum(), weights.sum()

    def log_scores(self, stage: str, batch: Any) -> None:
        logits, targets, weights = self.compute_outputs(batch)
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        self.log_means(stage, {"loss": losses, "accuracy": logits.argmax(1) == targets}, weights)

    def encode_labels(self, labels: Tensor | Sequence[str], class_names: Sequence[str]) -> Tensor:
        """Return the class indices of `labels`, which are names or already indices."""
        if isinstance(labels, Tensor):
            return labels.long()
        indices = {name: index for index, name in enumerate(class_names)}
        unknown = set(labels) - indices.keys()
        require(not unknown, f"the data has classes that the model lacks, such as {min(unknown, default='')}")
        return copy_to_device(torch.tensor([indices[name] for name in labels]), self.device)
