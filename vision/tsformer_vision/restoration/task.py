"""The LightningModule and the data module of image restoration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsformer_core.errors import require
from tsformer_core.network import Network
from tsformer_core.training.batches import Random
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.images import MAX_PIXELS
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.datasets import Dataset
from tsformer_vision.predictors import map_readable
from tsformer_vision.restoration.pairs import Pair, add_noise, compute_psnr, list_pairs, load_pair
from tsformer_vision.restoration.predictor import RestorationPredictor
from tsformer_vision.tasks import PredictorTask, SplitData


class RestorationData(SplitData[Pair]):
    """Square patches of image pairs. A batch is `(inputs, targets, weights)`, with images on a scale of 0 to 1.

    An epoch has at least 2,000 patches, and the same number from each image. Validation takes central patches.

    Args:
        path: A directory or zip archive with `input/` and `target/`, or of clean images if `noise` is given.
        noise: The standard deviation of the Gaussian noise that makes the inputs, on a scale of 0 to 255.
        patch_size: The side of a patch. A smaller image is extended by reflection.
        rotate: Also mirror patches and rotate them by right angles. By default, only with `noise`, since other
            degradations, such as rain or motion blur, may have a direction.
        batch_size: Patches in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the patches and the noise.
    """

    min_epoch_size = 2000

    def __init__(
        self,
        path: str,
        noise: float | None = None,
        patch_size: int = 48,
        rotate: bool | None = None,
        batch_size: int = 8,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(path, batch_size, workers, seed)
        require(patch_size >= 8, f"patch_size must be at least 8, not {patch_size}")
        self.noise, self.patch_size = noise, patch_size
        self.rotate = noise is not None if rotate is None else rotate

    def list_examples(self, path: Path) -> Dataset[Pair]:
        return list_pairs(path, self.noise)

    def collect_inputs(self, path: Path) -> Sequence[Any]:
        return collect_images(path)

    def scan(self, dataset: Dataset[Pair]) -> None:
        self.cache = ImageCache(MAX_PIXELS)
        for split, pairs in dataset.splits.items():
            dataset.splits[split] = []
            for index, images in map_readable(load_pair, pairs, dataset.skipped, "reading"):
                dataset.splits[split].append(pairs[index])
                for source, image in zip(pairs[index], images, strict=False):
                    self.cache.add(source, image)  # type: ignore[arg-type]
        dataset.prepare_splits(self.seed)

    def collate(self, examples: list[Pair], weights: Tensor, rng: Random, is_training: bool) -> tuple[Tensor, ...]:
        patches = np.stack([self._crop_pair(pair, rng, is_training) for pair in examples], 1)
        targets, inputs = torch.from_numpy(patches).permute(0, 1, 4, 2, 3) / 255
        return inputs, targets, weights

    def _crop_pair(self, pair: Pair, rng: Random, is_training: bool) -> np.ndarray:
        """Return (2, Y, X, 3) bytes: the target and the input."""
        images, size = [self.cache.load(source) for source in pair if source is not None], self.patch_size
        margins = np.maximum(np.array(images[0].shape[:2]) - size, 0)
        top, left = rng.integers(margins + 1) if is_training else margins // 2
        patches = np.stack([image[top : top + size, left : left + size] for image in images])
        padding = [(0, 0), *((0, size - side) for side in patches.shape[1:3]), (0, 0)]
        patches = np.pad(patches, padding, "symmetric")
        if is_training and self.rotate:
            patches = np.rot90(patches[:, :: rng.choice([-1, 1])], int(rng.integers(4)), (1, 2))
        return patches if self.noise is None else np.stack([patches[0], add_noise(patches[0], self.noise, rng)])


class RestorationTask(PredictorTask):
    """Minimizes the mean absolute error. It takes `(inputs, targets)` on a scale of 0 to 1 from any DataLoader.

    Args:
        network: Maps (B, 3, Y, X) images to images of the same shape.
    """

    kind = RestorationPredictor.kind
    metrics = ("loss", "psnr")

    def __init__(self, network: Network, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.predictor = RestorationPredictor(network)

    def adapt_to_data(self, data: RestorationData) -> None:
        self.predictor.noise = data.noise
        self.predictor.tile_size = max(self.predictor.tile_size, data.patch_size)

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        inputs, targets, weights = _unpack_batch(batch)
        return ((self(inputs) - targets).abs().mean((1, 2, 3)) * weights).sum(), weights.sum()

    def log_scores(self, stage: str, batch: Any) -> None:
        inputs, targets, weights = _unpack_batch(batch)
        outputs = self(inputs)
        scores = {"loss": (outputs - targets).abs().mean((1, 2, 3)), "psnr": compute_psnr(outputs, targets)}
        self.log_means(stage, scores, weights)

    def predict_step(self, batch: Any, index: int) -> Any:
        require(not isinstance(self.data, SplitData), "predict writes tables: for images, use `tsformer restore`")
        return super().predict_step(batch, index)


def _unpack_batch(batch: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    return batch[0], batch[1], batch[2] if len(batch) > 2 else batch[0].new_ones(len(batch[0]))
