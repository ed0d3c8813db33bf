"""The data module of object detection."""

import math
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms
from torchvision.tv_tensors import BoundingBoxes

from tsformer_core.errors import require
from tsformer_core.training.batches import Random
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.images import load_image
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.data.preprocessing import parse_size
from tsformer_vision.datasets import Dataset, get_file_name
from tsformer_vision.detection.annotations import Scene, normalize_scenes
from tsformer_vision.detection.boxes import convert_to_centers
from tsformer_vision.detection.formats import list_scenes
from tsformer_vision.detection.losses import NO_OBJECT, Targets
from tsformer_vision.detection.scoring import match_classes
from tsformer_vision.predictors import map_readable
from tsformer_vision.tasks import SplitData

SMALL_OBJECT_QUANTILE, SMALL_OBJECT_SIDE = 0.05, 28
MIN_SIDE, MAX_SIDE = 336, 560  # of a square with the area of the default image size
MAX_ASPECT_RATIO = 4
MIN_CROP_SCALE, MAX_CROP_SCALE = 0.65, 1.3
MIN_VISIBLE_FRACTION = 0.3
MAX_COLOR_CHANGE = 0.25


class Batch(NamedTuple):
    """(B, 3, Y, X) bytes and their objects.

    Attributes:
        weights: (B,) 0 for a padding image, and otherwise 1.
        keys: A name for each image that will recur pixel for pixel, so that its features can be cached.
        crowds: The crowd regions.
    """

    images: Tensor
    targets: Targets
    weights: Tensor
    keys: list[str] | None = None
    crowds: Targets | None = None


class DetectionData(SplitData[Scene]):
    """Images with boxes, resized to one size. Training adds random crops, zooms and color changes.

    Args:
        path: A COCO JSON, Pascal VOC or YOLO data set, or `sample:scenes` for synthetic images.
        image_size: The side, or the height and the width. By default, it follows the sizes of the objects.
        num_views: Each image has this many fixed augmentations, of which the first is none, so that the features of
            a frozen backbone can be cached. By default, every epoch draws a new one.
        flip: Also mirror images. It is off by default, since the class of an object may depend on its direction.
        batch_size: Images in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the order and the augmentations.
        image_root: Where the images are, if they are outside `path`.
        encoding: That of annotation files that are not UTF-8, UTF-16 or Windows-1252.
    """

    def __init__(
        self,
        path: str,
        image_size: int | list[int] | None = None,
        num_views: int | None = None,
        flip: bool = False,
        batch_size: int = 4,
        workers: int = 0,
        seed: int = 0,
        image_root: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(path, batch_size, workers, seed)
        require(num_views is None or num_views >= 1, f"num_views must be at least 1, not {num_views}")
        self.image_size, self.num_views, self.flip = parse_size(image_size), num_views, flip
        self.image_root, self.encoding = image_root, encoding

    def list_examples(self, path: Path) -> Dataset[Scene]:
        return list_scenes(path, Path(self.image_root).expanduser() if self.image_root else None, self.encoding)

    def collect_inputs(self, path: Path) -> Sequence[Any]:
        return collect_images(path)

    def scan(self, dataset: Dataset[Scene]) -> None:
        normalize_scenes(dataset, dataset.splits)
        self.cache = ImageCache(max(self.image_size or (MAX_SIDE,)))
        read = partial(load_image, min_side=self.cache.min_side)
        for split, scenes in dataset.splits.items():
            dataset.splits[split] = []
            for index, image in map_readable(read, [scene.source for scene in scenes], dataset.skipped, "decoding"):
                dataset.splits[split].append(scenes[index])
                self.cache.add(scenes[index].source, image)
        dataset.prepare_splits(self.seed, lambda scene: tuple(set(scene.labels)) or ("",))
        dataset.class_names = sorted({label for scene in dataset.splits["train"] for label in scene.labels})
        require(dataset.class_names, f"{dataset.path} has no boxes to train on")
        for split in ("val", "test"):
            dataset.splits[split] = match_classes(dataset.splits[split], dataset.class_names, dataset.notes)

    def measure_small_objects(self) -> float:
        """Return the side of a small training object, as a fraction of its image's side."""
        boxes = np.concatenate([scene.boxes for scene in self.dataset.splits["train"]])
        return float(np.quantile(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), SMALL_OBJECT_QUANTILE))

    def choose_image_size(self, stride: int) -> tuple[int, ...]:
        """Return a size with the median aspect ratio, at which small objects span `SMALL_OBJECT_SIDE` pixels."""
        width, height = np.array([scene.size for scene in self.dataset.splits["train"]]).T
        side = np.clip(SMALL_OBJECT_SIDE / self.measure_small_objects(), MIN_SIDE, MAX_SIDE)
        side = min(side, 2 * np.median(np.sqrt(width * height)))
        stretch = math.sqrt(np.clip(np.median(width / height), 1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO))
        return tuple(max(round(length / stride), 2) * stride for length in (side / stretch, side * stretch))

    def collate(self, examples: list[Scene], weights: Tensor, rng: Random, is_training: bool) -> Batch:
        images, scenes, keys = [], [], []
        for scene in examples:
            generator: np.random.Generator | None = rng if is_training else None
            image_hash = zlib.crc32(scene.boxes.tobytes() + get_file_name(scene.source).encode(errors="replace"))
            view = (rng.epoch + image_hash) % self.num_views if is_training and self.num_views else 0
            if is_training and self.num_views:
                generator = np.random.default_rng([self.seed, image_hash, view]) if view else None
            image, scene = self._transform_scene(scene, generator)
            images.append(image)
            scenes.append(scene)
            keys.append(f"{view} {scene.source}")
        targets = self._pad_objects([scene.select_objects(~scene.is_crowd) for scene in scenes])
        crowds = None if is_training else self._pad_objects([scene.select_objects(scene.is_crowd) for scene in scenes])
        return Batch(torch.stack(images), targets, weights, keys if self.num_views else None, crowds)

    def _transform_scene(self, scene: Scene, rng: np.random.Generator | None) -> tuple[Tensor, Scene]:
        """Resize an image, with a random crop, zoom and color change if there is an `rng`."""
        image, size = torch.tensor(self.cache.load(scene.source)).permute(2, 0, 1), list(self.predictor.image_size)
        if rng is None:
            return transforms.resize(image, size), scene
        canvas = np.array(image.shape[1:])
        log_scale = rng.uniform(math.log(MIN_CROP_SCALE), math.log(MAX_CROP_SCALE))
        crop_size = np.maximum(canvas * np.exp(log_scale + rng.uniform(-0.1, 0.1, 2)), 1).astype(int)
        window = [*(rng.random(2) * (canvas - crop_size)).astype(int).tolist(), *crop_size.tolist()]
        corners = torch.from_numpy(scene.boxes * np.tile(canvas[::-1], 2))
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=tuple(canvas.tolist()))
        image, boxes = (transforms.resized_crop(x, *window, size=size) for x in (image, boxes))
        if self.flip and rng.random() < 0.5:
            image, boxes = transforms.horizontal_flip(image), transforms.horizontal_flip(boxes)
        for adjust in (transforms.adjust_brightness, transforms.adjust_contrast, transforms.adjust_saturation):
            image = adjust(image, 1 + rng.uniform(-MAX_COLOR_CHANGE, MAX_COLOR_CHANGE))
        cropped = (boxes.numpy() / np.tile(size[::-1], 2)).clip(0, 1)
        areas, full_areas = ((x[:, 2:] - x[:, :2]).prod(1) for x in (cropped, scene.boxes))
        is_visible = areas * crop_size.prod() > MIN_VISIBLE_FRACTION * full_areas * canvas.prod()
        scene = scene._replace(boxes=cropped).select_objects(is_visible)
        return image, scene

    def _pad_objects(self, scenes: list[Scene]) -> Targets:
        indices = {name: index for index, name in enumerate(self.predictor.class_names)}
        labels = torch.full((len(scenes), max(1, *(len(scene.labels) for scene in scenes))), NO_OBJECT)
        boxes = torch.full((*labels.shape, 4), 0.5)
        for row, scene in enumerate(scenes):
            scene = scene.select_objects(np.array([label in indices for label in scene.labels], bool))
            labels[row, : len(scene.labels)] = torch.tensor([indices[label] for label in scene.labels])
            boxes[row, : len(scene.labels)] = convert_to_centers(torch.from_numpy(scene.boxes))
        return Targets(labels, boxes)
