"""Decoded images, stored so that a file is decoded once and not in every epoch."""

import shutil
import tempfile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tsformer_core.io.scratch import ScratchFile
from tsformer_vision.data.images import load_image
from tsformer_vision.data.sources import Source

MAX_BYTES = 4 * 2**30


class ImageCache:
    """Raw pixels in a temporary file, reduced to a shorter side of about `min_side`.

    It takes at most `max_bytes`, and at most half of the free space. Other images are decoded when they are needed.
    """

    def __init__(self, min_side: int, max_bytes: int = MAX_BYTES) -> None:
        self.min_side = min_side
        self.free_bytes = min(max_bytes, shutil.disk_usage(tempfile.gettempdir()).free // 2)
        self.scratch = ScratchFile()
        self.entries: dict[Source, tuple[int, int, int]] = {}

    def add(self, source: Source, image: Image.Image) -> None:
        if (byte_count := 3 * image.width * image.height) <= self.free_bytes:
            self.entries[source] = self.scratch.file.tell(), image.height, image.width
            self.scratch.file.write(image.tobytes())
            self.free_bytes -= byte_count

    def load(self, source: Source) -> NDArray[np.uint8]:
        """Return read-only (H, W, 3) pixels."""
        if source not in self.entries or not self.scratch.readable:
            return np.asarray(load_image(source, self.min_side))
        offset, height, width = self.entries[source]
        return self.scratch.view(np.uint8, offset, (height, width, 3))
