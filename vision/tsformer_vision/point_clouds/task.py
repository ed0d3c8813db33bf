"""The LightningModule and the data module of point cloud classification and segmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.errors import require
from tsformer_core.training.batches import Random
from tsformer_vision.datasets import Dataset
from tsformer_vision.point_clouds.dataset import MAX_CLASSES, Shape, are_upright, get_point_labels, list_shapes
from tsformer_vision.point_clouds.files import collect_clouds, load_cloud
from tsformer_vision.point_clouds.point_transformer import PointTransformer
from tsformer_vision.point_clouds.predictor import (
    PointCloudPredictor,
    canonicalize_points,
    draw_rotations,
    draw_subsets,
)
from tsformer_vision.tasks import PredictorTask, SplitData

IGNORE_INDEX = -1
MAX_KEPT_SUBSETS = 16  # of each cloud's points, in memory
MAX_SCALE_CHANGE = 0.05  # small, since size may tell two classes apart
JITTER = 0.01  # of a cloud's radius
THINNING_PROBABILITY = 0.2


class PointCloudData(SplitData[Shape]):
    """Random subsets of point clouds. A batch is (B, N, 3) points, and (B,) or (B, N) class indices.

    Training rotates each cloud, stretches it by up to 5%, adds jitter, and sometimes thins it.

    Args:
        path: Class directories of .xyz, .ply, .off or .npy files, or `sample:solids` or `sample:solid-pairs`.
        segmentation: The files hold a class for each point, and their directories are no classes.
        num_points: The points that are drawn from a cloud.
        upright: Rotate only about the z axis. By default, if the clouds of each class share an orientation.
        batch_size: Clouds in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the order and the augmentations.
    """

    noun = "clouds"

    def __init__(
        self,
        path: str,
        segmentation: bool = False,
        num_points: int = 256,
        upright: bool | None = None,
        batch_size: int = 16,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(path, batch_size, workers, seed)
        require(num_points >= 1, f"num_points must be at least 1, not {num_points}")
        self.segmentation, self.num_points, self.upright = segmentation, num_points, upright

    def list_examples(self, path: Path) -> Dataset[Shape]:
        return list_shapes(path, self.segmentation)

    def collect_inputs(self, path: Path) -> Sequence[Any]:
        return collect_clouds(path)

    def scan(self, dataset: Dataset[Shape]) -> None:
        dataset.read_examples(self._read_shape)
        dataset.prepare_splits(self.seed, lambda shape: (shape.label or "",))
        shapes = dataset.splits["train"]
        if self.segmentation:
            numbers = np.unique(np.concatenate([shape.point_labels for shape in shapes]))
            dataset.class_names = list(map(str, numbers[numbers >= 0]))
        else:
            dataset.class_names = sorted({str(shape.label) for shape in shapes})
        count = len(dataset.class_names)
        require(2 <= count <= MAX_CLASSES, f"{dataset.path} must have 2 to {MAX_CLASSES:,} classes, not {count:,}")

    def collate(self, examples: list[Shape], weights: Tensor, rng: Random, is_training: bool) -> tuple[Tensor, Tensor]:
        predictor, clouds, labels = self.predictor, [], []
        indices = {name: index for index, name in enumerate(predictor.class_names)}
        for shape in examples:
            subset = draw_subsets(len(shape.points), predictor.num_points, 1, rng)[0]
            if is_training and rng.random() < THINNING_PROBABILITY:  # as a cloud with few points would be repeated
                subset = np.resize(subset[: rng.integers(len(subset) // 3, len(subset)) + 1], len(subset))
            points = shape.points[subset] / predictor.unit_length
            if is_training:
                distinct, inverse = np.unique(subset, return_inverse=True)  # copies of a point must stay equal
                points += JITTER * np.sqrt(points.var(0).sum()) * rng.standard_normal((len(distinct), 3))[inverse]
                points *= 1 + rng.uniform(-MAX_SCALE_CHANGE, MAX_SCALE_CHANGE, 3)
                points = points @ draw_rotations(1, predictor.is_upright, rng)[0]
            clouds.append(points)
            names = map(str, shape.point_labels[subset].tolist()) if self.segmentation else [shape.label]
            labels.append([indices.get(name, IGNORE_INDEX) for name in names])
        targets = torch.tensor(labels).masked_fill(weights[:, None] == 0, IGNORE_INDEX)
        return torch.from_numpy(np.stack(clouds)), targets if self.segmentation else targets[:, 0]

    def _read_shape(self, shape: Shape) -> Shape:
        cloud = load_cloud(shape.source, samples_meshes=not self.segmentation)
        points, indices = canonicalize_points(cloud.points)
        kept = np.random.default_rng(0).permutation(len(points))[: MAX_KEPT_SUBSETS * self.num_points]
        if not self.segmentation:
            return shape._replace(points=points[kept])
        labels = np.empty(len(points) + 1, np.int64)  # the last is for points that are NaN
        labels[indices] = get_point_labels(cloud, shape.source)
        return shape._replace(points=points[kept], point_labels=labels[kept])


class PointCloudTask(PredictorTask):
    """Trains on a class for each cloud, or for each point. With `PointCloudData`, the head follows the data.

    It also takes `(points, targets)` from any DataLoader: (B, N, 3) points, and class indices, where -1 is ignored.

    Args:
        network: The model.
        label_smoothing: The fraction of each target that is spread over all classes.
    """

    kind = PointCloudPredictor.kind
    metrics = ("loss", "accuracy")
    network: PointTransformer

    def __init__(self, network: PointTransformer, label_smoothing: float = 0.1, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.label_smoothing = label_smoothing
        self.predictor = PointCloudPredictor(network, class_names=list(map(str, range(network.head.out_features))))
        self.unit_length: float | None = None  # that of a checkpoint which training continues

    def adapt_to_data(self, data: PointCloudData) -> None:
        require(data.segmentation == self.network.segmentation, "set segmentation in both the network and the data")
        class_names, shapes = data.dataset.class_names, data.dataset.splits["train"]
        if len(class_names) != self.network.head.out_features:
            self.network.reset_head(len(class_names))
        radius = self.unit_length or float(np.median([np.sqrt(shape.points.var(0).sum()) for shape in shapes])) or 1.0
        is_upright = are_upright(shapes) if data.upright is None else data.upright
        self.predictor = PointCloudPredictor(self.network, "auto", class_names, data.num_points, radius, is_upright)

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        points, targets = batch
        return self._compute_losses(self(points), targets, self.label_smoothing).sum(), (targets != IGNORE_INDEX).sum()

    def log_scores(self, stage: str, batch: Any) -> None:
        points, targets = batch
        logits = self(points)
        scores = {
            "loss": self._compute_losses(logits, targets, 0),
            "accuracy": (logits.argmax(-1) == targets).flatten(),
        }
        self.log_means(stage, scores, targets.flatten() != IGNORE_INDEX)

    def _compute_losses(self, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        options: dict[str, Any] = {"ignore_index": IGNORE_INDEX, "reduction": "none", "label_smoothing": smoothing}
        return F.cross_entropy(logits.flatten(0, -2).float(), targets.flatten().long(), **options)
