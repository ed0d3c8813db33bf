"""The base of the detection, restoration and point cloud predictors, and the steps that their jobs share."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from PIL import Image, PngImagePlugin

from tsformer_core import kernels
from tsformer_core.errors import InputError, require
from tsformer_core.inference import quicken
from tsformer_core.io.outputs import PathLike, create_output_directory, validate_outputs, write_atomically
from tsformer_core.io.tables import validate_table_format, write_table
from tsformer_core.predictor import BasePredictor
from tsformer_core.runtime.progress import create_progress_bar
from tsformer_core.tuning import merge_tunings
from tsformer_vision.data.images import MAX_PIXELS, PILLOW_ERRORS, ImageInput, load_image, map_in_threads
from tsformer_vision.data.sources import Member, get_virtual_path

log = logging.getLogger(__name__)


@dataclass
class VisionPredictor[Input, Output](BasePredictor[Input, Output]):
    """The fields that a subclass adds are the metadata of its checkpoints.

    Attributes:
        network: The model.
        precision: Lightning's name for the precision, or `auto`.
    """

    network: Any
    precision: str = "auto"

    @classmethod
    def open(cls, model: PathLike | Self, precision: str = "auto") -> Self:
        """Return a checkpoint's predictor, or a copy of a given one, which runs in `precision`."""
        kernels.validate_precision(precision)
        if isinstance(model, BasePredictor):
            require(isinstance(model, cls), f"expected a model for {cls.kind}, not one for {model.kind}")
        return replace(model if isinstance(model, cls) else cls.load(model), precision=precision)  # type: ignore[arg-type]

    @classmethod
    def from_metadata(cls, network: Any, metadata: dict[str, Any]) -> Self:
        return cls(network, **metadata)

    def get_metadata(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[len(fields(VisionPredictor)) :]}

    def optimize_for_inference(self) -> Self:
        """Return a copy on the best device, with fused and cast weights. It can be neither trained nor saved."""
        network = copy.deepcopy(self.network)
        merge_tunings(network)
        quicken(network, self.precision)
        return replace(self, network=network)

    @contextmanager
    def enter_inference(self) -> Iterator[torch.device]:
        """Yield the network's device, with autocast, without gradients, and with the network in evaluation mode."""
        device = next(self.network.eval().parameters()).device
        with torch.no_grad(), kernels.autocast(device, self.precision):
            yield device


def map_readable[T, R](
    read: Callable[[T], R], items: Sequence[T], skipped: list[str], label: str, block_size: int = 16
) -> Iterator[tuple[int, R]]:
    """Yield the index of each item with `read(item)`. The message of an `InputError` goes to `skipped` instead."""

    def try_read(item: T) -> tuple[R] | str:
        try:
            return (read(item),)
        except InputError as error:
            return str(error)

    with create_progress_bar(label, len(items)) as bar:
        for index, result in enumerate(map_in_threads(try_read, items, block_size, prefetch=False)):
            if isinstance(result, str):
                skipped.append(result)
            else:
                yield index, result[0]
            bar.update()


def validate_table_output(output: PathLike | None, model: object, named: object, sources: Iterable[object]) -> None:
    """Raise `InputError` if a table cannot be written to `output`. `named` is what the user gave for `sources`."""
    validate_table_format(output)
    validate_outputs(output, inputs=[model, *(named if isinstance(named, list | tuple) else [named]), *sources])


def finish_table(table: pd.DataFrame, output: PathLike | None) -> pd.DataFrame:
    """Log the skipped inputs, and write the table to `output` if that is given."""
    for line in table.attrs["skipped"]:
        log.warning(line)
    if output:
        write_table(table, output)
    return table


def plan_image_outputs(images: Sequence[ImageInput], directory: PathLike) -> list[Path]:
    """Create `directory`, and return a PNG path in it for each image, which mirrors the images' own directories.

    Raises:
        InputError: A path is one of `images`, or is a file that `write_image` did not write.
    """
    stored = {
        index: get_virtual_path(image).absolute()
        for index, image in enumerate(images)
        if isinstance(image, Path | Member)
    }
    root = os.path.commonpath([os.path.normpath(path.parent) for path in stored.values()] or ["."])
    names = [Path(os.path.relpath(stored[i], root) if i in stored else f"image-{i}") for i in range(len(images))]
    stem_counts = Counter(str(name.with_suffix("")).casefold() for name in names)
    is_unique = [stem_counts[str(name.with_suffix("")).casefold()] == 1 for name in names]  # a.jpg beside a.png is not
    paths = [
        Path(directory).expanduser() / f"{name.with_suffix('') if unique else name}.png"
        for name, unique in zip(names, is_unique, strict=True)
    ]
    existing = [path for path in paths if path.exists()]
    input_paths = {path.resolve() for path in images if existing and isinstance(path, Path)}
    for path in existing:
        require(path.resolve() not in input_paths, f"{path} is an input: choose another output directory")
        require(_is_our_image(path), f"{path} exists, and tsformer did not write it: choose another output directory")
    for parent in dict.fromkeys(path.parent for path in paths):
        create_output_directory(parent)
    return paths


def write_image(image: Image.Image, path: Path) -> None:
    """Write a PNG file that a later run may replace."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "tsformer")
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=metadata, compress_level=3)


def _is_our_image(path: Path) -> bool:
    with suppress(*PILLOW_ERRORS, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == "tsformer"
    return False


def load_full_image(source: ImageInput, name: str | None = None) -> Image.Image:
    """Return `source` as upright 8-bit RGB, at its own size."""
    return load_image(source, MAX_PIXELS, name)
