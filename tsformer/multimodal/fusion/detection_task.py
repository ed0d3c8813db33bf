"""The DataModule and the LightningModule that train a detector on pairs of images."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsformer.multimodal.fusion.detection_predictor import PairDetectionPredictor
from tsformer.multimodal.fusion.network import FusedBackbone
from tsformer.multimodal.fusion.pairs import ImagePair, match_pairs
from tsformer.multimodal.samples import resolve_sample_path
from tsformer_core.errors import require
from tsformer_vision.data.images import load_image
from tsformer_vision.datasets import Dataset
from tsformer_vision.detection.annotations import Scene
from tsformer_vision.detection.data import DetectionData
from tsformer_vision.detection.detector import Detector
from tsformer_vision.detection.task import DetectionTask


class PairedScenes(DetectionData):
    """Boxes on pairs of aligned images. The annotations name the images of one modality, and both get the same crops.

    Args:
        path: A detection data set that holds both modalities, or `sample:paired-scenes`.
        modalities: The names of the two modalities' directories.
    """

    def __init__(self, path: str, modalities: tuple[str, str] = ("visible", "infrared"), **kwargs: Any) -> None:
        super().__init__(resolve_sample_path(path), **kwargs)
        self.modalities = modalities

    def scan(self, dataset: Dataset[Scene]) -> None:
        self.pairs = {x: pair for pair in match_pairs(dataset.files, self.modalities) for x in pair.sources if x}
        scenes = [scene for scenes in dataset.splits.values() for scene in scenes]
        for scene in scenes:
            require(scene.source in self.pairs, f"{scene.source} is in neither {' nor '.join(self.modalities)}")
        dataset.add_note(
            [x.source for x in scenes if None in self.pairs[x.source].sources], "{} pairs lack one modality"
        )
        dataset.read_examples(self._validate_pair)
        super().scan(dataset)

    def collect_inputs(self, path: Path) -> Sequence[ImagePair]:
        return match_pairs(self.listing.files, self.modalities)

    def _validate_pair(self, scene: Scene) -> Scene:
        """Both images must be readable, and of one size, so that a crop selects the same region of each."""
        sizes = {load_image(source, 64).size for source in self.pairs[scene.source].sources if source}
        require(len(sizes) == 1, f"{scene.source} and its pair differ in their aspect ratio: align them")
        return scene

    def _transform_scene(self, scene: Scene, rng: np.random.Generator | None) -> tuple[Tensor, Scene]:
        (other,) = set(sources := self.pairs[scene.source].sources) - {scene.source}
        other_image = other and super()._transform_scene(scene._replace(source=other), copy.deepcopy(rng))[0]
        image, transformed = super()._transform_scene(scene, rng)
        images = [image, torch.zeros_like(image) if other_image is None else other_image]
        return torch.cat(images if sources[0] == scene.source else images[::-1]), transformed  # type: ignore[arg-type]


class PairDetectionTask(DetectionTask):
    """A `DetectionTask` whose detector has a `FusedBackbone`. From your own DataLoader, images have six channels."""

    kind = PairDetectionPredictor.kind

    def __init__(self, network: Detector, **kwargs: Any) -> None:
        require(isinstance(network.backbone, FusedBackbone), "PairDetectionTask needs a detector on a FusedBackbone")
        super().__init__(network, **kwargs)
        self.predictor = PairDetectionPredictor(**vars(self.predictor))

    def adapt_to_data(self, data: Any) -> None:
        require(isinstance(data, PairedScenes), "PairDetectionTask needs PairedScenes")
        super().adapt_to_data(data)
        self.predictor = PairDetectionPredictor(**vars(self.predictor) | {"modalities": list(data.modalities)})
