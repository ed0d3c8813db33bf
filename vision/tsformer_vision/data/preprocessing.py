"""From an image to the tensor that a network takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_vision.data.images import ImageInput, load_image

CropMode = Literal["squash", "center", "border"]

MIN_SIDE, MAX_SIDE = 16, 2048


@dataclass(frozen=True)
class Preprocessing:
    """Resizes an image bicubically and normalizes it. Calling it on one image returns a (3, height, width) tensor.

    Attributes:
        size: The height and the width.
        mean: Of each channel, on a scale of 0 to 1.
        std: Of each channel, on the same scale.
        crop: The fraction of each side that is kept.
        crop_mode: As in timm. `squash` resizes the whole image, `center` takes the largest central box with the aspect
            ratio of `size`, and `border` pads to that aspect ratio with the mean color.
        max_cropped_aspect: In `center` mode, an image is squashed if it is more than this many times as elongated as
            `size`. None always crops.
    """

    size: tuple[int, ...] = (224, 224)
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    crop: float = 1.0
    crop_mode: CropMode = "center"
    max_cropped_aspect: float | None = None

    def __call__(self, image: ImageInput) -> Tensor:
        return self.normalize(stack_images([self.load(image)]))[0]

    def load(self, image: ImageInput, name: str | None = None) -> Image.Image:
        """Decode and resize `image`. An error calls it `name`."""
        return self.resize(load_image(image, round(max(self.size) / self.crop), name))

    def resize(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        scale_x, scale_y = image.width / width, image.height / height
        elongation = max(scale_x / scale_y, scale_y / scale_x)
        if self.crop_mode == "border":
            padded_size = round(width / self.crop), round(height / self.crop)
            fill = tuple(round(255 * value) for value in self.mean)
            image = ImageOps.pad(image, padded_size, Image.Resampling.BICUBIC, fill)
            scale_x, scale_y = image.width / width, image.height / height
        elif self.crop_mode == "center" and elongation <= (self.max_cropped_aspect or elongation):
            scale_x = scale_y = min(scale_x, scale_y)
        left = max(image.width - width * scale_x * min(self.crop, 1), 0) / 2
        top = max(image.height - height * scale_y * min(self.crop, 1), 0) / 2
        box = left, top, image.width - left, image.height - top
        return image.resize((width, height), Image.Resampling.BICUBIC, box)

    def normalize(self, pixels: Tensor, inplace: bool = False) -> Tensor:
        """Normalize (B, 3, H, W) pixels on a scale of 0 to 255. `inplace` needs floats."""
        mean, std = self._get_statistics(pixels)
        return (pixels.sub_(mean) if inplace else pixels - mean).div_(std)

    def denormalize(self, images: Tensor) -> Tensor:
        mean, std = self._get_statistics(images)
        return images * std + mean

    def _get_statistics(self, images: Tensor) -> Tensor:
        image_count = 2 if images.shape[-3] == 6 else 1  # two modalities may be stacked along the channels
        statistics = tuple(255 * value for value in (*self.mean * image_count, *self.std * image_count))
        return kernels.get_constant(statistics, images.new_empty(0, dtype=torch.float32)).view(2, -1, 1, 1)


def stack_images(images: Sequence[Image.Image]) -> Tensor:
    """Return (B, 3, H, W) bytes."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2).contiguous()


def parse_size(size: int | Sequence[int] | None) -> tuple[int, ...] | None:
    """Return the height and the width, given those or one side."""
    if size is None:
        return None
    sides = (size,) if isinstance(size, int) else tuple(size)
    require(
        len(sides) in (1, 2) and all(MIN_SIDE <= side <= MAX_SIDE for side in sides),
        f"an image size is one or two sides of {MIN_SIDE} to {MAX_SIDE} pixels, not {size}",
    )
    return (sides * 2)[:2]
