"""An image with its boxes, and the step from the coordinates in an annotation file to those of the upright image."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from tsformer_core.errors import InputError, require
from tsformer_vision.data.images import EXIF_ERRORS, FORMATS, PILLOW_ERRORS, has_image_suffix
from tsformer_vision.data.sources import Source
from tsformer_vision.datasets import Dataset, Files, find_directory_split
from tsformer_vision.predictors import map_readable

MAX_OBJECTS = 1000  # in one image
ASPECT_TOLERANCE = 0.02


class Scene(NamedTuple):
    """An annotated image.

    Attributes:
        source: The image.
        labels: The class of each object.
        boxes: (N, 4) corners. After `normalize_scenes`, they are fractions of the upright image.
        is_crowd: (N,) marks COCO's crowd regions, which are not trained on, and in which no detection counts.
        size: The width and the height that `boxes` refer to, or None for the image's own pixels. After
            `normalize_scenes`, the size of the upright image.
    """

    source: Source
    labels: tuple[str, ...]
    boxes: NDArray[np.float64]
    is_crowd: NDArray[np.bool_]
    size: tuple[float, float] | None

    @classmethod
    def from_objects(cls, source: Source, objects: list[tuple], size: tuple[float, float] | None) -> "Scene":
        """Each object is a label, four coordinates, and whether it is a crowd."""
        require(len(objects) <= MAX_OBJECTS, f"{source} has more than {MAX_OBJECTS:,} objects: cut it into tiles")
        labels, boxes, is_crowd = zip(*objects, strict=True) if objects else ((), (), ())
        return cls(source, labels, np.array(boxes, float).reshape(len(labels), 4), np.array(is_crowd, bool), size)

    def select_objects(self, mask: NDArray[np.bool_]) -> "Scene":
        labels = tuple(label for label, is_kept in zip(self.labels, mask, strict=True) if is_kept)
        return self._replace(labels=labels, boxes=self.boxes[mask], is_crowd=self.is_crowd[mask])


class ImageIndex:
    """Finds the image that an annotation names, although that path may be from another computer."""

    def __init__(self, files: Files) -> None:
        self.paths = [path for path in files if has_image_suffix(path.name)]
        self.paths_by_stem = defaultdict(list)
        for path in self.paths:
            self.paths_by_stem[path.stem.casefold()].append(path)

    def find_image(self, name: str, annotation: Path, split: str | None) -> Path | None:
        """Return the best match of `name`: by its trailing directories, the split, and nearness to `annotation`."""
        named = PurePosixPath(name.strip().replace("\\", "/").casefold())

        def compute_rank(path: Path) -> tuple[int, ...]:
            parts = [part.casefold() for part in path.parts]
            return (
                count_common(reversed(parts[:-1]), reversed(named.parts[:-1])),
                find_directory_split(path) == split,
                count_common(path.parts[:-1], annotation.parts[:-1]),
                count_common(reversed(path.parts[:-1]), reversed(annotation.parts[:-1])),
                parts[-1] == named.name,
            )

        stem = named.stem if has_image_suffix(named.name) else named.name
        ranked = sorted(((compute_rank(path), path) for path in self.paths_by_stem.get(stem, ())), reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise InputError(f"{annotation} names {name}, which may be {ranked[1][1]} or {ranked[0][1]}")
        return ranked[0][1] if ranked else None


def count_common(first: Iterable[str], second: Iterable[str]) -> int:
    """Return the length of the common prefix."""
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def normalize_scenes(dataset: Dataset[Scene], splits: Iterable[str]) -> None:
    """Read the image headers of `splits`, convert the boxes, and note what was corrected."""
    findings: dict[str, list[Source]] = defaultdict(list)
    for split in splits:
        results = list(map_readable(_normalize_scene, dataset.splits[split], dataset.skipped, "reading"))
        dataset.splits[split] = [scene for _, (scene, _) in results]
        for _, (scene, messages) in results:
            for message in messages:
                findings[message].append(scene.source)
    for message, sources in findings.items():
        dataset.add_note(sources, message)


def _normalize_scene(scene: Scene) -> tuple[Scene, list[str]]:
    stored_size, orientation = _read_header(scene.source)
    is_transposed, messages = orientation in (5, 6, 7, 8), []
    size = stored_size[::-1] if is_transposed else stored_size
    frame = scene.size or size
    boxes = scene.boxes / np.tile(frame, 2)
    is_declared = frame != (1, 1)  # YOLO's fractions do not tell the shape of the image
    if is_declared and not _has_same_aspect(frame, size):
        if not (is_transposed and _has_same_aspect(frame, stored_size)):
            sizes = f"{size[0]} x {size[1]} pixels, but is annotated as {frame[0]:g} x {frame[1]:g}"
            raise InputError(f"{scene.source} is {sizes}: correct the annotation")
        boxes = boxes[:, [1, 0, 3, 2]]
        boxes = np.where([orientation in (6, 7), orientation in (7, 8)] * 2, 1 - boxes, boxes)
        messages.append("{} images have an EXIF rotation that their annotation ignores, so the boxes were rotated too")
    elif orientation in range(2, 9):
        messages.append("{} images have an EXIF rotation, and their boxes are taken to fit the upright image")
    if is_declared and max(frame) != max(size):
        messages.append("{} images were resized after annotation, so the boxes were scaled")
    corners = boxes.reshape(-1, 2, 2)
    boxes = np.concatenate([corners.min(1), corners.max(1)], 1).clip(0, 1)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    messages += ["skipped {} boxes that are empty or outside their image"] * int((~has_area).sum())
    messages += ["{} images have no objects, and serve as background"] * (not has_area.any())
    return scene._replace(boxes=boxes, size=size).select_objects(has_area), messages


def _read_header(source: Source) -> tuple[tuple[int, int], object]:
    """Return the stored width and height, and the EXIF orientation."""
    try:
        with source.open("rb") as stream, Image.open(stream, formats=FORMATS) as image:
            size, orientation = image.size, None
            with suppress(*EXIF_ERRORS):
                orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow reports a TIFF's upright size.
            return size[::-1] if image.format == "TIFF" and orientation in (5, 6, 7, 8) else size, orientation
    except (*PILLOW_ERRORS, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, too large, or not an image"
        raise InputError(f"cannot read {source}: {reason}") from error


def _has_same_aspect(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= ASPECT_TOLERANCE
