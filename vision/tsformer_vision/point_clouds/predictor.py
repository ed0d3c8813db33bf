"""A point cloud network with its preprocessing and class names. It needs no Lightning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsformer_vision.point_clouds.files import CloudInput, Clouds, collect_clouds, get_cloud_name, load_cloud
from tsformer_vision.point_clouds.point_transformer import PointTransformer
from tsformer_vision.predictors import VisionPredictor, map_readable

VIEW_COUNT = 6
BATCH_POINTS = 2**14


def canonicalize_points(points: NDArray[np.float64]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the distinct finite points, sorted and centered, and each input point's index in them, or -1.

    Centering precedes the cast, since fp32 resolves survey coordinates only to half a meter.
    """
    is_finite, indices = np.isfinite(points).all(1), np.full(len(points), -1)
    distinct, indices[is_finite] = np.unique(points[is_finite], axis=0, return_inverse=True)
    return (distinct - distinct.mean(0)).astype(np.float32), indices


def draw_subsets(point_count: int, subset_size: int, subset_count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return (subset_count, subset_size) random indices, in which each point occurs equally often, or once more."""
    total = subset_size * subset_count
    if total <= point_count:
        return rng.choice(point_count, total, replace=False).reshape(subset_count, -1)
    return np.resize(rng.permutation(point_count), (subset_count, subset_size))


def draw_rotations(count: int, is_upright: bool, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return (count, 3, 3) uniformly random rotations: about the z axis if `is_upright`, and otherwise about any."""
    from scipy.spatial.transform import Rotation

    quaternions = rng.standard_normal((count, 4)) * ([0, 0, 1, 1] if is_upright else 1)
    return Rotation.from_quat(quaternions).as_matrix().astype(np.float32)


@dataclass
class PointCloudPredictor(VisionPredictor[Clouds, pd.DataFrame]):
    """Labels point clouds, or each of their points.

    Attributes:
        class_names: The name of each class.
        num_points: The points in one pass of the network.
        unit_length: The typical radius of a training cloud, which the coordinates are divided by.
        is_upright: The z axis of the clouds is vertical, so they may be rotated only about it.
    """

    kind = "point-cloud"
    network: PointTransformer
    class_names: list[str] = field(default_factory=list)
    num_points: int = 256
    unit_length: float = 1.0
    is_upright: bool = True

    def predict(self, inputs: Clouds, top: int | None = None, min_probability: float | None = None) -> pd.DataFrame:
        """Return the table of `tsformer.classify`, for files, directories or (N, 3) arrays."""
        return self.tabulate(collect_clouds(inputs), top, min_probability)

    def tabulate(
        self, clouds: Sequence[CloudInput], top: int | None = None, min_probability: float | None = None
    ) -> pd.DataFrame:
        """A segmentation has the further column `point`: the index of the point in its file."""
        names, tables, skipped = np.array([*self.class_names, None], object), [], list[str]()
        for index, probabilities in self.iterate_probabilities(clouds, skipped):
            best = probabilities.topk(min(top or 1, len(self.class_names)))
            is_labelled = (best.values >= (min_probability or 0)).numpy()
            rows, ranks = np.nonzero(is_labelled | (np.arange(is_labelled.shape[1]) == 0))
            labels = names[np.where(is_labelled, best.indices, -1)[rows, ranks]]
            columns = {"path": get_cloud_name(clouds[index], index), "point": rows, "label": labels}
            tables.append(pd.DataFrame(columns | {"probability": best.values.double().numpy()[rows, ranks].round(6)}))
        table = pd.concat(
            tables or [pd.DataFrame(columns=["path", "point", "label", "probability"])], ignore_index=True
        )
        table = table if self.network.segmentation else table.drop(columns="point")
        table.attrs["skipped"] = skipped
        return table

    def iterate_probabilities(self, clouds: Sequence[CloudInput], skipped: list[str]) -> Iterator[tuple[int, Tensor]]:
        """Yield the index of each cloud with its `compute_probabilities`. Errors are added to `skipped`."""

        def load(index: int) -> NDArray[np.float64]:
            return load_cloud(clouds[index], get_cloud_name(clouds[index], index), not self.network.segmentation).points

        for index, points in map_readable(load, range(len(clouds)), skipped, "classifying", block_size=4):
            yield index, self.compute_probabilities(points)

    def compute_probabilities(self, points: NDArray[np.float64]) -> Tensor:
        """Return (1, K) probabilities of (N, 3) points, or for segmentation (N, K), with NaN for a point that is NaN.

        They are the mean over several rotated subsets, which in segmentation together cover every point.
        """
        (distinct, indices), rng = canonicalize_points(points), np.random.default_rng(0)
        is_segmentation = self.network.segmentation
        count = max(VIEW_COUNT, -(-len(distinct) // self.num_points) * is_segmentation)
        subsets = draw_subsets(len(distinct), self.num_points, count, rng)
        views = torch.from_numpy(distinct[subsets] @ draw_rotations(count, self.is_upright, rng) / self.unit_length)
        with self.enter_inference() as device:
            batches = views.split(max(BATCH_POINTS // self.num_points, 1))
            probabilities = torch.cat([self.network(batch.to(device)).float().softmax(-1).cpu() for batch in batches])
        if not is_segmentation:
            return probabilities.mean(0, keepdim=True)
        totals = torch.zeros(len(distinct) + 1, probabilities.size(2))
        totals.index_add_(0, torch.from_numpy(subsets).flatten(), probabilities.flatten(0, 1))
        return (totals / totals.sum(1, keepdim=True))[indices]
