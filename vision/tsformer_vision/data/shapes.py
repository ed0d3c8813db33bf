"""A small synthetic data set, so that the recipes run with nothing to download."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CORNER_COUNTS = {"circle": 40, "square": 4, "triangle": 3}
SIDE = 48


def draw_shapes(output_directory: Path, train: int = 500, val: int = 50, test: int = 50) -> Path:
    """Write bright shapes of random color and rotation on dark noise, this many of each class in each split."""
    rng = np.random.default_rng(0)
    for split, count in {"train": train, "val": val, "test": test}.items():
        for name, corner_count in CORNER_COUNTS.items():
            for index in range(count):
                image = Image.fromarray(rng.integers(0, 70, (SIDE, SIDE, 3), np.uint8))
                circle = (*rng.uniform(0.42 * SIDE, 0.58 * SIDE, 2), rng.uniform(0.27, 0.38) * SIDE)
                color = tuple(rng.integers(120, 256, 3).tolist())
                ImageDraw.Draw(image).regular_polygon(circle, corner_count, rng.uniform(-20, 20), color)
                (output_directory / split / name).mkdir(parents=True, exist_ok=True)
                image.save(output_directory / split / name / f"{index:03}.png")
    return output_directory


@cache
def get_sample_directory() -> Path:
    """Return a directory of shapes, which is drawn once and lasts as long as this process."""
    directory = tempfile.mkdtemp(prefix="shapes-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return draw_shapes(Path(directory))
