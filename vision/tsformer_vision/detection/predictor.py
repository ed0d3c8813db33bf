"""A detector with its preprocessing and class names. It needs no Lightning."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from tsformer_core import kernels
from tsformer_vision.data.images import ImageInput
from tsformer_vision.data.inputs import Images, collect_images, get_image_name
from tsformer_vision.data.preprocessing import Preprocessing
from tsformer_vision.detection.boxes import convert_to_corners
from tsformer_vision.detection.detector import Detector, Outputs
from tsformer_vision.detection.resnet import FoldedResNet
from tsformer_vision.predictors import VisionPredictor, load_full_image, map_readable

COLUMNS = ["path", "label", "score", "x_min", "y_min", "x_max", "y_max"]

type Detections = dict[str, Tensor]
"""The (N,) `scores` in descending order, (N,) `labels`, and (N, 4) `boxes`, as corners and fractions of the image."""


@dataclass
class DetectionPredictor(VisionPredictor[Images, pd.DataFrame]):
    """Finds objects in images.

    Attributes:
        class_names: The name of each class.
        image_size: The height and the width that an image is resized to.
        keeps_aspect_ratio: `image_size` is instead the length of the shorter side, and the limit of the longer.
        mean: Of each channel, on a scale of 0 to 1.
        std: Of each channel, on the same scale.
        threshold: The default minimum score. Training sets the one with the best F1 on the validation images.
        max_iou: A box is suppressed if it overlaps a better one of its class by more. Hungarian matching removes such
            duplicates too, but only after far longer training than fine-tuning takes.
    """

    kind = "detection"
    network: Detector
    class_names: list[str] = field(default_factory=list)
    image_size: tuple[int, ...] = (448, 448)
    keeps_aspect_ratio: bool = False
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    threshold: float = 0.5
    max_iou: float = 1.0

    @classmethod
    def from_network(cls, network: Detector, **options: Any) -> Self:
        """Return a predictor with the normalization of the network's backbone. The classes default to numbers."""
        preprocessing, numbers = network.backbone.preprocessing, range(network.init_args["num_classes"])
        defaults: dict[str, Any] = {
            "class_names": list(map(str, numbers)),
            "mean": preprocessing.mean,
            "std": preprocessing.std,
        }
        return cls(network, **defaults | options)

    @classmethod
    def from_metadata(cls, network: Detector, metadata: dict[str, Any]) -> Self:
        predictor = super().from_metadata(network, metadata)
        network.backbone.preprocessing = predictor.preprocessing
        return predictor

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.image_size, self.mean, self.std, crop_mode="squash")

    def optimize_for_inference(self) -> Self:
        optimized = super().optimize_for_inference()
        if isinstance(backbone := optimized.network.backbone, FoldedResNet):
            backbone.pack_convolutions(kernels.resolve_dtype(self.precision, kernels.select_device()))
        return optimized

    def predict(self, inputs: Images, threshold: float | None = None) -> pd.DataFrame:
        """Return the table of `tsformer.detect`, which documents the arguments."""
        return self.tabulate(collect_images(inputs), threshold)

    def tabulate(
        self, images: Sequence[ImageInput], threshold: float | None = None, on_image: Callable[..., None] | None = None
    ) -> pd.DataFrame:
        """`on_image` is called with the index of each image, the image, and its rows without their path."""
        rows, skipped = [], list[str]()
        for index, image, detections in self.iterate_detections(images, skipped):
            objects = self.list_objects(detections, image.size, self.threshold if threshold is None else threshold)
            rows += [(get_image_name(images[index], index), *row) for row in objects]
            if on_image:
                on_image(index, image, objects)
        table = pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype(dict.fromkeys(COLUMNS[2:], float))
        table.attrs["skipped"] = skipped
        return table

    def list_objects(self, detections: Detections, size: tuple[int, int], threshold: float) -> list[tuple]:
        """Return the label, the score and the corners in pixels of each detection that reaches `threshold`."""
        scores, labels, boxes = (detections[name].numpy() for name in ("scores", "labels", "boxes"))
        corners = (boxes * np.tile(size, 2)).round(2).tolist()
        rows = zip(labels, scores.tolist(), corners, strict=True)
        return [(self.class_names[label], round(score, 6), *box) for label, score, box in rows if score >= threshold]

    def iterate_detections(
        self, images: Sequence[ImageInput], skipped: list[str]
    ) -> Iterator[tuple[int, Image.Image, Detections]]:
        """Yield the index of each image, the upright image, and all its detections. Errors are added to `skipped`."""

        def load(index: int) -> tuple[Image.Image, Tensor]:
            image = load_full_image(images[index], get_image_name(images[index], index))
            pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
            return image, F.interpolate(pixels, self._compute_size(image), mode="bilinear", antialias=True)

        for index, (image, pixels) in map_readable(load, range(len(images)), skipped, "detecting", block_size=4):
            with self.enter_inference() as device:
                (detections,) = self.postprocess(self.network(self.preprocessing.normalize(pixels.to(device))))
            yield index, image, detections

    def postprocess(self, outputs: Outputs) -> list[Detections]:
        """Return the most probable class of each query, with its box clipped to the image."""
        scores, labels = self.network.compute_probabilities(outputs.queries.logits[-1]).cpu().max(2)
        boxes = convert_to_corners(outputs.queries.boxes[-1].float().cpu()).clamp(0, 1)
        orders = list(scores.argsort(dim=1, descending=True, stable=True))
        if self.max_iou < 1:
            from torchvision.ops import batched_nms

            orders = [batched_nms(*parts, self.max_iou) for parts in zip(boxes, scores, labels, strict=True)]
        return [
            {"scores": scores[row, order], "labels": labels[row, order], "boxes": boxes[row, order]}
            for row, order in enumerate(orders)
        ]

    def _compute_size(self, image: Image.Image) -> tuple[int, ...]:
        if not self.keeps_aspect_ratio:
            return tuple(self.image_size)
        (short_side, max_side), (short, long) = self.image_size, sorted(image.size)
        side = min(short_side, max_side * short / long)
        sides = max(round(side), 1), int(side * long / short)
        return sides if image.height <= image.width else sides[::-1]
