"""Random changes to training images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from tsformer_vision.data.batches import RawBatch
from tsformer_vision.data.preprocessing import Preprocessing


@dataclass
class Augmentation:
    """The random transforms of training images. Color jitter, Mixup and CutMix run on the training device.

    Args:
        min_area: The smallest fraction of the image's area that a crop keeps.
        stretch: The largest logarithm of the factor by which a crop's aspect ratio changes.
        flip: Mirror half of the images. It is off because left and right may be what distinguishes classes.
        jitter: The largest relative change of brightness, contrast and saturation.
        rand_augment: The magnitude of RandAugment, up to 30, or 0 for none.
        erase: The fraction of the images in which a box is replaced by noise.
        mixup: Mixup's alpha, or 0 for none.
        cutmix: CutMix's alpha, or 0 for none. With both, each takes half of the batches.
    """

    min_area: float = 0.35
    stretch: float = 0.2
    flip: bool = False
    jitter: float = 0.2
    rand_augment: int = 0
    erase: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0

    def build_batch(
        self,
        images: Sequence[NDArray[np.uint8]],
        targets: Tensor,
        weights: Tensor,
        preprocessing: Preprocessing,
        rng: np.random.Generator,
    ) -> RawBatch:
        """Crop the (H, W, 3) `images` to `preprocessing.size`, and draw the parameters of the device's transforms."""
        size = preprocessing.size
        pixels = np.stack([self._crop(image, preprocessing, rng) for image in images])
        if self.rand_augment:
            self._apply_rand_augment(pixels, rng)
        for image in pixels if self.erase else ():
            if rng.random() < self.erase:
                top, bottom, left, right = _draw_box(size, rng.uniform(0.02, 1 / 3), rng)
                image[top:bottom, left:right] = rng.integers(0, 256, (bottom - top, right - left, 3), np.uint8)
        batch = RawBatch(torch.from_numpy(pixels), targets, weights)
        if self.jitter:
            batch.color_transforms = self._draw_color_transforms(pixels, rng)
        fraction = 0.0
        if self.cutmix and (not self.mixup or rng.random() < 0.5):
            top, bottom, left, right = batch.cutmix_box = _draw_box(size, rng.beta(self.cutmix, self.cutmix), rng)
            fraction = (bottom - top) * (right - left) / math.prod(size)
        elif self.mixup:
            fraction = batch.mixup_fraction = rng.beta(self.mixup, self.mixup)
        batch.targets = targets.lerp(targets.roll(1, 0), fraction)
        return batch

    def _crop(self, image: NDArray[np.uint8], preprocessing: Preprocessing, rng: np.random.Generator) -> np.ndarray:
        image_size, size = np.array(image.shape[:2]), np.array(preprocessing.size)
        box = size * np.array([1, math.exp(rng.uniform(-self.stretch, self.stretch))])
        crop_size = box * (image_size / box).min() * math.sqrt(rng.uniform(self.min_area, 1))
        if preprocessing.crop_mode == "squash":  # an elongated image keeps all of its excess length, as at inference
            crop_size += image_size - size * (image_size / size).min()
        height, width = crop_size.round().clip(1, image_size).astype(int)
        top, left = rng.integers(image_size[0] - height + 1), rng.integers(image_size[1] - width + 1)
        crop = torch.from_numpy(image[top : top + height, left : left + width].copy())
        # On bytes in channels-last order, torch resamples with SIMD, several times as fast as Pillow.
        resized = F.interpolate(crop[None].permute(0, 3, 1, 2), preprocessing.size, mode="bicubic", antialias=True)
        if self.flip and rng.random() < 0.5:
            resized = resized.flip(3)
        return resized[0].permute(1, 2, 0).numpy()

    def _apply_rand_augment(self, pixels: NDArray[np.uint8], rng: np.random.Generator) -> None:
        from torchvision.transforms.v2 import RandAugment

        transform = RandAugment(magnitude=self.rand_augment, fill=128)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            for image in pixels:
                image[:] = transform(Image.fromarray(image))

    def _draw_color_transforms(self, pixels: NDArray[np.uint8], rng: np.random.Generator) -> Tensor:
        """Saturation, contrast and brightness are all affine in RGB, so one matrix product applies the three."""
        brightness, contrast, saturation = rng.uniform(1 - self.jitter, 1 + self.jitter, (3, len(pixels), 1, 1))
        matrices = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        mean_levels = pixels[:, ::8].mean((1, 2, 3), np.float32)[:, None, None]
        offsets = (brightness * (1 - contrast) * mean_levels).repeat(3, 1)
        return torch.from_numpy(np.concatenate([matrices, offsets], 2)).float()


def _draw_box(size: tuple[int, ...], area_fraction: float, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of a box at a random position."""
    height, width = (round(math.sqrt(area_fraction) * side) for side in size)
    top, left = int(rng.integers(size[0] - height + 1)), int(rng.integers(size[1] - width + 1))
    return top, top + height, left, left + width
