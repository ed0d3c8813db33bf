"""Matches the images of two modalities by their paths, and loads them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsformer_core.errors import InputError, require
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.preprocessing import Preprocessing, stack_images
from tsformer_vision.data.sources import Member, Source, get_virtual_path
from tsformer_vision.datasets import Files


class ImagePair(NamedTuple):
    """The files of one scene, with None for a missing modality. `key` is their path without the modality."""

    sources: tuple[Source | None, ...]
    key: Path

    @property
    def source(self) -> Source:
        return next(filter(None, self.sources))


def match_pairs(files: Files, modalities: Sequence[str]) -> list[ImagePair]:
    """Pair the images whose paths differ only in their extension, and in a directory that is one of `modalities`."""
    pairs: dict[Path, list[Source | None]] = {}
    for path, source in files.items():
        parts = list(path.with_suffix("").parts)
        depth = max((index for index, part in enumerate(parts[:-1]) if part in modalities), default=None)
        if depth is not None and has_image_suffix(path.name):
            modality = modalities.index(parts.pop(depth))
            sources = pairs.setdefault(Path(*parts), [None, None])
            require(sources[modality] is None, f"{source} and {sources[modality]} are the same scene: remove one")
            sources[modality] = source
    require(pairs, f"no image is in a directory named {' or '.join(modalities)}")
    return [ImagePair(tuple(sources), key) for key, sources in pairs.items()]


def match_named_pairs(images: Sequence[Any], modalities: Sequence[str]) -> list[ImagePair]:
    """`match_pairs` for the result of `collect_images`. Every image must belong to one of `modalities`."""
    require(all(isinstance(x, Path | Member) for x in images), "a fused model pairs images by their paths: give files")
    pairs = match_pairs({Path(get_virtual_path(x)).absolute(): x for x in images}, modalities)
    for image in set(images).difference(*(pair.sources for pair in pairs)):
        raise InputError(f"{image} is not an image in a directory named {' or '.join(modalities)}")
    return pairs


def load_pair(sources: Iterable[Source | None], preprocessing: Preprocessing) -> Tensor:
    """Return (6, Y, X) bytes. A missing image is black."""
    blank = torch.zeros(3, *preprocessing.size, dtype=torch.uint8)
    return torch.cat([blank if x is None else stack_images([preprocessing.load(x)])[0] for x in sources])
