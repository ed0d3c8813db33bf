"""The images that the argument of `classify`, `embed` or `Predictor.predict` stands for."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tsformer_core.errors import require
from tsformer_vision.data.examples import find_split
from tsformer_vision.data.images import ImageInput
from tsformer_vision.data.label_files import read_label_table
from tsformer_vision.data.locator import ImageLocator
from tsformer_vision.data.sources import Member, Source, get_virtual_path
from tsformer_vision.data.tree import LABEL_FILE_SUFFIXES, Directory, is_tree, read_tree

type Images = ImageInput | Iterable[ImageInput]


def collect_images(images: Images) -> list[ImageInput]:
    """Expand directories, archives, tables of images and 4-D batches. A file that is named twice counts once."""
    is_single = isinstance(images, str | bytes | bytearray | memoryview | np.ndarray | Tensor) or hasattr(
        images, "read"
    )
    items: list[Any] = [images] if is_single or not isinstance(images, Iterable) else list(images)
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    collected: dict[object, ImageInput] = {}
    for item in items:
        if isinstance(item, str | os.PathLike):
            # A shell pattern may match a stray table among the images.
            sources = _expand_path(Path(item).expanduser(), reads_tables=len(paths) == 1)
            collected |= {source: source for source in sources}
        else:
            for image in item if isinstance(item, np.ndarray | Tensor) and item.ndim == 4 else [item]:
                collected[len(collected)] = image
    require(collected, f"there are no images in {', '.join(map(str, paths)) or 'the input'}")
    return list(collected.values())


def get_image_name(image: ImageInput, index: int) -> str:
    """Return the path of a stored image, or `<image INDEX>` for one in memory."""
    return str(image) if isinstance(image, str | os.PathLike | Member) else f"<image {index}>"


def _expand_path(path: Path, reads_tables: bool) -> Sequence[Source]:
    require(path.exists(), f"cannot read {path}: there is no such file or directory")
    if is_tree(path):
        root = read_tree(path)
        files = [file for directory in root.walk() for file in directory.label_files] if not root.image_count else []
        shards = [_read_table(file, lambda: root) for file in files if file.name.lower().endswith(".parquet")]
        return root.list_images() or [source for shard in shards for source in shard]
    if reads_tables and path.suffix.lower() in LABEL_FILE_SUFFIXES:
        return _read_table(path, partial(read_tree, path.parent))
    return [path]


def _read_table(file: Source, read_scope: Callable[[], Directory]) -> list[Source]:
    table = read_label_table(file, find_split(get_virtual_path(file).stem), ImageLocator(read_scope), None, None)
    return table.sources if table else []
