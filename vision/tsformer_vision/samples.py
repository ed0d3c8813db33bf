"""Small synthetic detection and point cloud data sets, so that the recipes run with nothing to download."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tsformer_core.errors import require
from tsformer_vision.data.shapes import CORNER_COUNTS, draw_shapes

SCENE_HEIGHT, SCENE_WIDTH = 96, 128
SOLIDS = ("cone", "cube", "cylinder", "pyramid", "sphere", "torus")


def draw_scenes(output_directory: Path, train: int = 200, val: int = 30, test: int = 30) -> Path:
    """Write this many images of one to three shapes for each split, with their boxes as COCO JSON."""
    rng = np.random.default_rng(0)
    for split, count in {"train": train, "val": val, "test": test}.items():
        images, annotations = [], list[dict]()
        (output_directory / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = Image.fromarray(rng.integers(0, 70, (SCENE_HEIGHT, SCENE_WIDTH, 3), np.uint8))
            for column in rng.choice(3, rng.integers(1, 4), replace=False):
                category, mask = int(rng.integers(3)), Image.new("1", image.size)
                circle = (
                    22 + 42 * column + rng.uniform(-4, 4),
                    rng.uniform(20, SCENE_HEIGHT - 20),
                    rng.uniform(11, 19),
                )
                corner_count = list(CORNER_COUNTS.values())[category]
                ImageDraw.Draw(mask).regular_polygon(circle, corner_count, rng.uniform(-20, 20), 1)
                image.paste(tuple(rng.integers(120, 256, 3).tolist()), mask=mask)
                left, top, right, bottom = mask.getbbox() or (0, 0, 0, 0)
                box = [left, top, right - left, bottom - top]
                annotations.append({"id": len(annotations), "image_id": index, "category_id": category, "bbox": box})
            images.append({"id": index, "file_name": f"{index:03}.png", "width": SCENE_WIDTH, "height": SCENE_HEIGHT})
            image.save(output_directory / split / f"{index:03}.png")
        categories = [{"id": index, "name": name} for index, name in enumerate(CORNER_COUNTS)]
        contents = {"images": images, "annotations": annotations, "categories": categories}
        (output_directory / split / "annotations.json").write_text(json.dumps(contents))
    return output_directory


def sample_solid(name: str, point_count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return (N, 3) points on one of `SOLIDS`, of random proportions, size and rotation, with Gaussian noise."""
    from scipy.spatial.transform import Rotation
    from trimesh import creation, sample

    height = rng.uniform(1.5, 2.5)
    mesh = {
        "cone": lambda: creation.cone(1, height),
        "cube": lambda: creation.box((1.6, 1.6, 0.8 * height)),
        "cylinder": lambda: creation.cylinder(1, height),
        "pyramid": lambda: creation.cone(1.3, height, sections=4),
        "sphere": lambda: creation.icosphere(2),
        "torus": lambda: creation.torus(1, height / 6),
    }[name]()
    points = sample.sample_surface(mesh, point_count, seed=int(rng.integers(2**31)))[0]
    noisy = points + rng.normal(0, 0.03, points.shape)
    return rng.uniform(0.7, 1.4) * Rotation.random(rng=rng).apply(noisy)


def write_solids(output_directory: Path, train: int = 60, val: int = 10, test: int = 50) -> Path:
    """Write this many clouds of 200 to 1,000 points for each of `SOLIDS` in each split, in class directories."""
    rng = np.random.default_rng(0)
    for split, count in {"train": train, "val": val, "test": test}.items():
        for name in SOLIDS:
            (output_directory / split / name).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                points = sample_solid(name, int(rng.integers(200, 1001)), rng)
                np.savetxt(output_directory / split / name / f"{index:03}.xyz", points, "%.4f")
    return output_directory


def write_solid_pairs(output_directory: Path, train: int = 200, val: int = 20, test: int = 20) -> Path:
    """Write this many clouds of two adjacent solids for each split. The fourth column is each point's class."""
    rng, names = np.random.default_rng(0), ("cube", "sphere", "torus")
    for split, count in {"train": train, "val": val, "test": test}.items():
        (output_directory / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            parts = [
                np.insert(sample_solid(names[label], 256, rng) + np.array([offset, 0, 0]), 3, label, 1)
                for label, offset in zip(rng.choice(3, 2, replace=False), (-2, 2), strict=True)
            ]
            np.savetxt(output_directory / split / f"{index:03}.xyz", np.concatenate(parts), "%.4f %.4f %.4f %d")
    return output_directory


SAMPLES: dict[str, Callable[[Path], Path]] = {
    "sample:shapes": draw_shapes,
    "sample:scenes": draw_scenes,
    "sample:solids": write_solids,
    "sample:solid-pairs": write_solid_pairs,
}


def get_sample_path(path: str) -> Path:
    """Return `path`, or for a name in `SAMPLES` a directory that lasts as long as this process."""
    return _write_sample(path) if path.startswith("sample:") else Path(path).expanduser()


@cache
def _write_sample(name: str) -> Path:
    require(name in SAMPLES, f"there is no {name}: the samples are {', '.join(SAMPLES)}")
    directory = tempfile.mkdtemp(prefix="sample-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return SAMPLES[name](Path(directory))
