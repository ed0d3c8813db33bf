"""The examples of a point cloud data set: files in class directories, or files with a class for each point."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsformer_core.errors import require
from tsformer_core.io.text import map_to_canonical_labels
from tsformer_vision.data.examples import SPLIT_WORDS, split_words
from tsformer_vision.data.sources import Source
from tsformer_vision.datasets import Dataset, find_directory_split, list_files
from tsformer_vision.kinds import POINT_CLOUD_SUFFIXES
from tsformer_vision.point_clouds.files import Cloud

MAX_CLASSES = 1000
MIN_ALIGNMENT = 0.08  # clouds that differ only by a turn about z score at least 0.25, and random rotations 0


class Shape(NamedTuple):
    """A file and its class. Once it is read, it has canonical points, and in segmentation the class of each."""

    source: Source
    label: str | None
    points: NDArray[np.float32] = np.zeros((0, 3), np.float32)
    point_labels: NDArray[np.int64] = np.zeros(0, np.int64)


def list_shapes(path: Path, segmentation: bool) -> Dataset[Shape]:
    """The class is the outermost directory that is no split and that differs between files."""
    dataset = Dataset[Shape](path, list_files(path))
    files = {name: source for name, source in dataset.files.items() if name.suffix.lower() in POINT_CLOUD_SUFFIXES}
    require(files, f"there are no {', '.join(POINT_CLOUD_SUFFIXES)} files in {path}")
    directories = {name: [part for part in name.parent.parts if not _is_split(part)] for name in files}
    nested = [parts for parts in directories.values() if parts]
    depths = range(min(map(len, nested), default=0))
    depth = next((depth for depth in depths if len({parts[depth] for parts in nested}) > 1), len(depths) - 1)
    labels = {name: parts[depth] for name, parts in directories.items() if parts and not segmentation}
    canonical = map_to_canonical_labels(labels.values())
    for name, source in files.items():
        split = find_directory_split(Path(*filter(_is_split, name.parent.parts), name.name)) or "train"
        if segmentation or name in labels:
            dataset.splits[split].append(Shape(source, canonical.get(labels.get(name, ""))))
    require(
        any(dataset.splits.values()),
        f"{path} has no class directories: for files with a class for each point, add --task segmentation",
    )
    unlabelled = [source for name, source in files.items() if not (segmentation or name in labels)]
    dataset.add_note(unlabelled, "skipped {} files that are in no class directory")
    return dataset


def _is_split(name: str) -> bool:
    """`train_data` is a split, but `test_tube` is a class."""
    words = [word for word in split_words(name) if word not in ("data", "set", "split", "files", "clouds", "points")]
    return len(words) == 1 and words[0].removesuffix("set") in SPLIT_WORDS


def get_point_labels(cloud: Cloud, name: object) -> NDArray[np.int64]:
    """Return the class number of each point. A negative one marks a point without a label."""
    labels = cloud.labels
    require(labels is not None, f"{name} has no class for each point: add a last column, or a property named label")
    assert labels is not None
    require((np.abs(labels) < 2**31).all() and (labels % 1 == 0).all(), f"the point classes in {name} are not integers")
    return labels.astype(np.int64)


def are_upright(shapes: list[Shape]) -> bool:
    """Return whether the clouds of a class share an orientation: whether their covariances agree beyond chance."""
    tensors: dict[str | None, list[np.ndarray]] = {}
    for shape in shapes:
        covariance = shape.points.T.astype(float) @ shape.points
        anisotropy = covariance - np.eye(3) * np.trace(covariance) / 3
        tensors.setdefault(shape.label, []).append(anisotropy.ravel() / (np.linalg.norm(anisotropy) or 1))
    groups = [np.array(group) for group in tensors.values() if len(group) > 1]
    agreements = [(np.square(group.sum(0)).sum() - np.square(group).sum()) / (len(group) - 1) for group in groups]
    return not groups or bool(sum(agreements) / sum(map(len, groups)) >= MIN_ALIGNMENT)
