from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tsformer_vision import Predictor, ViT

COLORS = {"<b>x<b>": (200, 30, 30), "=green": (30, 200, 30), "007": (30, 30, 200)}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The checkpoint of a small random classifier, in place of a pretrained one."""
    torch.manual_seed(0)
    network, path = ViT(3, 32, 8, 32, depth=2, heads=2), tmp_path_factory.mktemp("model") / "tiny.ckpt"
    network.class_names = ["a", "b", "c"]
    Predictor(network).save(path)
    return path


@pytest.fixture
def write_color():
    """A function that writes `count` noisy images of one color into a directory, and returns their paths."""
    rng = np.random.default_rng(0)

    def write(directory, color, count=1):
        Path(directory).mkdir(parents=True, exist_ok=True)
        first_index = len(list(Path(directory).iterdir()))
        paths = [Path(directory, f"{first_index + index}.png") for index in range(count)]
        for path in paths:
            Image.fromarray((rng.normal(0, 25, (32, 32, 3)) + color).clip(0, 255).astype(np.uint8)).save(path)
        return paths

    return write


@pytest.fixture
def colors(write_color):
    """Three classes with awkward names. The class `007` is rare, and has no validation images."""
    for split, counts in {"train": (30, 30, 3), "val": (5, 5, 0), "test": (4, 4, 4)}.items():
        for (name, color), count in zip(COLORS.items(), counts, strict=True):
            write_color(f"colors/{split}/{name}", color, count)
    return Path("colors")
