"""Image batches, which workers build as bytes and the training device finishes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor

from tsformer_core import kernels
from tsformer_vision.data.preprocessing import Preprocessing


@dataclass
class Batch:
    """What a task receives. It unpacks as `images, targets`.

    Attributes:
        images: (B, 3, H, W), normalized.
        targets: (B, K) class probabilities, or regression targets.
        weights: (B,). 0 marks a padding row, which gives a process without any examples a step to take.
    """

    images: Tensor
    targets: Tensor
    weights: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.images, self.targets))


@dataclass
class RawBatch:
    """Bytes, a quarter of the size of floats, with the random parameters of the augmentations that remain to be done.

    Attributes:
        pixels: (B, H, W, 3) bytes.
        targets: As in `Batch`, and already mixed.
        weights: As in `Batch`.
        color_transforms: (B, 3, 4), an affine map of the RGB values of each image.
        mixup_fraction: How much of the previous image is blended into each.
        cutmix_box: The top, bottom, left and right of the box that each image takes from the previous one.
    """

    pixels: Tensor
    targets: Tensor
    weights: Tensor
    color_transforms: Tensor | None = None
    mixup_fraction: float = 0.0
    cutmix_box: tuple[int, ...] | None = None

    def pin_memory(self) -> Self:
        return self._map_tensors(Tensor.pin_memory)

    def copy_to(self, device: torch.device, overlap: bool = False) -> Self:
        """With `overlap`, copy on a CUDA stream of its own, while the kernels of the previous step run."""
        copy = partial(kernels.copy_to_device, device=device)
        if not overlap or device.type != "cuda":
            return self._map_tensors(copy)
        copy_stream, compute_stream = _get_copy_stream(device), torch.cuda.current_stream(device)
        with torch.cuda.stream(copy_stream):
            batch = self._map_tensors(copy)
        compute_stream.wait_stream(copy_stream)
        for tensor in batch._get_tensors().values():
            tensor.record_stream(compute_stream)  # or the next copy could reuse its memory too early
        return batch

    def finish(self, preprocessing: Preprocessing) -> Batch:
        """Apply color jitter, Mixup, CutMix and normalization, with no host synchronization."""
        pixels = self.pixels.permute(0, 3, 1, 2).contiguous().float()
        if self.color_transforms is not None:
            matrices, offsets = self.color_transforms.split(3, 2)
            pixels = torch.baddbmm(offsets, matrices, pixels.flatten(2)).clamp_(0, 255).view_as(pixels)
        images = preprocessing.normalize(pixels, inplace=True)
        if self.cutmix_box:
            top, bottom, left, right = self.cutmix_box
            box = images[..., top:bottom, left:right]
            box.copy_(box.roll(1, 0))
        if self.mixup_fraction:
            images.lerp_(images.roll(1, 0), self.mixup_fraction)
        return Batch(images, self.targets, self.weights)

    def _map_tensors(self, function: Callable[[Tensor], Any]) -> Self:
        return replace(self, **{name: function(tensor) for name, tensor in self._get_tensors().items()})

    def _get_tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
