"""Detects objects in pairs of images. It needs no Lightning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from tsformer.multimodal.fusion.pairs import ImagePair, match_named_pairs
from tsformer_vision.data.preprocessing import stack_images
from tsformer_vision.detection.predictor import DetectionPredictor, Detections
from tsformer_vision.predictors import load_full_image, map_readable


@dataclass
class PairDetectionPredictor(DetectionPredictor):
    """A detector on a `FusedBackbone`. A scene's boxes are reported for its first image, or else for its second.

    Attributes:
        modalities: The names of the two modalities' directories.
    """

    kind = "pair-detection"
    modalities: Sequence[str] = ("visible", "infrared")

    def tabulate(self, images: Sequence[Any], *args: Any, **options: Any) -> pd.DataFrame:
        """`images` are files, or the `ImagePair` objects of `lightning predict`."""
        sources = [
            x for item in images for x in (item.sources if isinstance(item, ImagePair) else [item]) if x is not None
        ]
        return super().tabulate(sources, *args, **options)

    def iterate_detections(
        self, images: Sequence[Any], skipped: list[str]
    ) -> Iterator[tuple[int, Image.Image, Detections]]:
        pairs, indices = match_named_pairs(images, self.modalities), {source: i for i, source in enumerate(images)}

        def resize(image: Image.Image | None) -> Tensor:
            pixels = torch.zeros(1, 3, 1, 1, dtype=torch.uint8) if image is None else stack_images([image])
            return F.interpolate(pixels, tuple(self.image_size), mode="bilinear", antialias=True)

        def load(pair: ImagePair) -> tuple[Any, Tensor]:
            first, second = (None if source is None else load_full_image(source) for source in pair.sources)
            return second if first is None else first, torch.cat([resize(first), resize(second)], 1)

        for index, (image, pixels) in map_readable(load, pairs, skipped, "detecting", block_size=4):
            with self.enter_inference() as device:
                (detections,) = self.postprocess(self.network(self.preprocessing.normalize(pixels.to(device))))
            yield indices[pairs[index].source], image, detections
