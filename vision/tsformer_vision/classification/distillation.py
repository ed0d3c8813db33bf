"""Knowledge distillation (Hinton et al., 2015): a small classifier learns from a larger one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.errors import require
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.classification.fitting import compute_losses
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.classification.task import ClassificationTask
from tsformer_vision.data.batches import Batch


class DistillationTask(ClassificationTask):
    """Trains toward a teacher's probabilities for the same augmented images. Checkpoints hold only the student.

    Args:
        network: The student.
        teacher: A checkpoint, or a timm name. It must have all of the data's classes.
        temperature: Divides the logits of both networks, which gives weight to the teacher's less likely classes.
        teacher_share: The teacher's fraction of the loss. The labels have the rest.
    """

    def __init__(
        self, network: Classifier, teacher: str, temperature: float = 2.0, teacher_share: float = 0.9, **kwargs: Any
    ) -> None:
        super().__init__(network, **kwargs)
        self.teacher_name, self.temperature, self.teacher_share = teacher, temperature, teacher_share

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            require(self.predictor.task_type != "regression", "distillation needs class labels, not numeric targets")
            self.teacher = Predictor.open(self.teacher_name)  # not a module, so neither saved nor synchronized
            teacher_classes = self.teacher.network.class_names
            unknown = set(self.network.class_names) - set(teacher_classes)
            require(not unknown, f"the teacher lacks classes of the data, such as {min(unknown, default='')}")
            self.teacher_indices = torch.tensor([teacher_classes.index(name) for name in self.network.class_names])

    def on_train_start(self) -> None:
        super().on_train_start()
        self.teacher.network.to(self.device).eval()
        self.teacher_indices = self.teacher_indices.to(self.device)

    def compute_image_losses(self, batch: Batch, logits: Tensor) -> Tensor:
        preprocessing, task_type = self.teacher.network.preprocessing, self.predictor.task_type
        with torch.no_grad():
            pixels = self.network.preprocessing.denormalize(batch.images)
            pixels = F.interpolate(pixels, preprocessing.size, mode="bilinear", antialias=True)
            teacher_logits = self.teacher.network(preprocessing.normalize(pixels)).float()[:, self.teacher_indices]
            teacher_logits = teacher_logits / self.temperature
        soft_targets = teacher_logits.sigmoid() if task_type == "multi-label" else teacher_logits.softmax(1)
        teacher_losses = compute_losses(logits / self.temperature, soft_targets, task_type) * self.temperature**2
        return torch.lerp(super().compute_image_losses(batch, logits), teacher_losses, self.teacher_share)
