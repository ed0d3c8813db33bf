"""The image decoder, for files and for images in memory."""

import io
import os
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import batched
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener
from torch import Tensor

from tsformer_core.errors import InputError, require
from tsformer_vision.data.sources import Member

type ImageInput = str | os.PathLike[str] | Member | bytes | IO[bytes] | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 175_000_000
SUFFIXES = set(".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .heic .heif .avif .ppm .pgm .pbm .jp2".split())
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM", "JPEG2000"]
PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)
EXIF_ERRORS = (*PILLOW_ERRORS, AttributeError, LookupError, ArithmeticError)
MIN_WHITE_LEVEL = 224
CHANNEL_COUNTS = (1, 3, 4)

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS applies instead
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # damaged EXIF blocks


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def load_image(source: ImageInput, min_side: int, name: str | None = None) -> Image.Image:
    """Return `source` as upright 8-bit RGB. A larger image is reduced until its shorter side is about `min_side`.

    Raises:
        InputError: `source` cannot be decoded. The message calls it `name`, by default its path.
    """
    name = name or (str(source) if isinstance(source, str | os.PathLike | Member) else "the image")
    try:
        image = _convert_to_rgb(_decode(source, min_side, name))
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels: make it smaller") from error
    except PILLOW_ERRORS as error:
        reason = getattr(error, "strerror", None) or "it is truncated, damaged, or not an image"
        raise InputError(f"cannot read {name}: {reason}") from error
    scale = min_side / min(image.size)
    if scale > 0.75:  # not worth a second resampling
        return image
    size = round(image.width * scale), round(image.height * scale)
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def _decode(source: Any, min_side: int, name: str) -> Image.Image:
    if isinstance(source, np.ndarray | Tensor):
        return _convert_array(source, name)
    if isinstance(source, Image.Image):
        return _undo_orientation(source.copy())
    if isinstance(source, str | os.PathLike):
        source = source if isinstance(source, Path) else Path(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    is_stored = isinstance(source, Path | Member)
    require(is_stored or hasattr(source, "read"), f"{name} is a {type(source).__name__}, which is no image type")
    with (
        source.open("rb") if is_stored else nullcontext(source) as stream,
        Image.open(stream, formats=FORMATS) as image,
    ):
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (min_side, min_side))  # a JPEG then decodes at down to an eighth of its size
        image.load()
        return _undo_orientation(image)


def _undo_orientation(image: Image.Image) -> Image.Image:
    """Pillow transposes first and then serializes the EXIF block again, which raises for a damaged one."""
    with suppress(*EXIF_ERRORS):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _convert_array(array: np.ndarray | Tensor, name: str) -> Image.Image:
    """Where both ends of the shape could be the channels, a tensor has them first and an array last."""
    shape, channel_axes = tuple(array.shape), (0, -1) if isinstance(array, Tensor) else (-1, 0)
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    array = array[None] if array.ndim == 2 else array
    axes = [axis for axis in channel_axes if array.ndim == 3 and array.shape[axis] in CHANNEL_COUNTS]
    require(axes and array.size, f"{name} has shape {shape}: expected height and width, with 1, 3 or 4 channels")
    require(array.dtype.kind in "buif", f"{name} has dtype {array.dtype}: expected numbers")
    pixels = np.moveaxis(array, 0 if len(shape) == 2 else axes[0], -1)
    if pixels.dtype != np.uint8:
        low, high = pixels.min(), pixels.max()
        full_scale = 65535 if pixels.dtype == np.uint16 else 1 if pixels.dtype.kind in "bf" and high <= 1.01 else 255
        require(
            low >= -0.01 * min(max(float(high), 1), full_scale) and high <= 1.01 * full_scale,
            f"{name} has values from {low:.3g} to {high:.3g}: expected pixels of 0 to 1 or 0 to 255, not normalized",
        )
        pixels = (pixels.astype(np.float32) * (255 / full_scale)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels))


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        # Integers span 16 bits. Floats state no range: 0 to 1 and 0 to 255 are the usual ones.
        top = 65535 if image.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray((values * (255 / max(top, float(values.max())))).round().clip(0).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        histogram = image.convert("L").histogram(image.getchannel("A"))  # of the visible pixels
        background = "black" if 2 * sum(histogram[MIN_WHITE_LEVEL:]) > sum(histogram) else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], block_size: int, prefetch: bool
) -> Iterator[R]:
    """Yield `function` of each item in order, computing `block_size` items at a time on all cores.

    With `prefetch`, the next block is computed while the caller consumes this one. That suits a caller that waits for
    a GPU, and would only compete with one that uses the cores.
    """
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        pending: Iterable[R] = ()
        for block in batched(items, block_size):
            results = pool.map(function, block)
            yield from pending if prefetch else list(results)
            pending = results
        yield from pending
