"""The examples of a restoration data set: pairs of `input/` and `target/` images, or clean images with noise."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsformer_core.errors import InputError, require
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.sources import Source
from tsformer_vision.datasets import Dataset, find_directory_split, list_files
from tsformer_vision.kinds import PAIR_ROLES
from tsformer_vision.predictors import load_full_image


class Pair(NamedTuple):
    """A target image, and its degraded version. Without one, the input is the target with noise."""

    source: Source
    degraded: Source | None = None


def list_pairs(path: Path, noise: float | None) -> Dataset[Pair]:
    """With `noise`, every image outside `input/` is a target. Otherwise, files pair by name, without extension."""
    require(noise is None or 0 < noise <= 255, f"--noise must be above 0 and at most 255 levels, not {noise}")
    dataset = Dataset[Pair](path, list_files(path))
    images: dict[str | None, dict[Path, Source]] = {"input": {}, "target": {}, None: {}}
    for name, source in dataset.files.items():
        if has_image_suffix(name.name):
            role, key = _split_role(name)
            require(
                not (role and key in images[role]), f"{source} and {images[role].get(key)} have one name: rename one"
            )
            images[role][key] = source
    inputs, targets = images["input"], images["target"]
    if noise is not None:
        pairs = {key: Pair(source) for key, source in (targets | images[None]).items()}
        dataset.add_note(list(inputs.values()), "--noise makes its own inputs, so {} images in input/ are not used")
    else:
        pairs = {key: Pair(source, inputs[key]) for key, source in targets.items() if key in inputs}
        require(pairs, f"{path} has no images of one name in input/ and target/: for clean images, add --noise SIGMA")
        dataset.skipped += [f"{source} has no target" for key, source in inputs.items() if key not in targets]
        dataset.skipped += [f"{source} has no input" for key, source in targets.items() if key not in inputs]
    require(pairs, f"there are no images in {path}")
    for key, pair in pairs.items():
        dataset.splits[find_directory_split(key) or "train"].append(pair)
    return dataset


def _split_role(path: Path) -> tuple[str | None, Path]:
    """Return the role that a directory of `path` names, and the path without that directory and the extension."""
    parts = path.with_suffix("").parts
    for index in reversed(range(len(parts) - 1)):
        if role := PAIR_ROLES.get(parts[index].lower()):
            return role, Path(*parts[:index], *parts[index + 1 :])
    return None, path


def load_pair(pair: Pair) -> list:
    """Return the target image, and the degraded image if there is one."""
    images = [load_full_image(source) for source in pair if source is not None]
    if images[0].size != images[-1].size:
        sizes = [" x ".join(map(str, image.size)) for image in images]
        raise InputError(f"{pair.degraded} is {sizes[1]} pixels, but its target is {sizes[0]}: resize it to match")
    return images


def add_noise(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise to (Y, X, 3) bytes, rounded and clipped as in a file. A gray image stays gray."""
    shape = (*pixels.shape[:2], 1) if is_gray(pixels) else pixels.shape
    return (pixels + sigma * rng.standard_normal(shape, np.float32)).round().clip(0, 255).astype(np.uint8)


def is_gray(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def compute_psnr(images: Tensor, targets: Tensor) -> Tensor:
    """Return the (B,) PSNR in dB of images on a scale of 0 to 1. It is at most 100, which equal images score."""
    squared_errors = (images.clamp(0, 1) - targets).square().flatten(1).mean(1)
    return -10 / math.log(10) * torch.log(squared_errors.clamp(min=1e-10))
