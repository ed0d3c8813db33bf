"""Synthetic multimodal data sets, so that the recipes need no data to be downloaded."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tsformer_core.io.samples import write_sample
from tsformer_vision.data.shapes import CORNER_COUNTS
from tsformer_vision.samples import draw_scenes

COLORS = ("red", "green", "blue", "yellow", "white", "purple")
QUESTIONS = {
    "color": ("What color is the shape?", "Which color does it have?"),
    "shape": ("What shape is it?", "Which shape do you see?"),
}


def _draw_image(
    rng: np.random.Generator, side: int, shape: str | None, color: str | tuple[int, ...], pose: tuple
) -> Image.Image:
    image, (x, y, radius, angle) = Image.fromarray(rng.integers(0, 70, (side, side, 3), np.uint8)), pose
    if shape:
        ImageDraw.Draw(image).regular_polygon((x * side, y * side, radius * side), CORNER_COUNTS[shape], angle, color)
    return image


def _draw_pose(rng: np.random.Generator) -> tuple:
    return *rng.uniform(0.42, 0.58, 2), rng.uniform(0.27, 0.38), rng.uniform(-20, 20)


def write_questions(output_directory: Path, train: int = 1200, val: int = 60, test: int = 200) -> Path:
    """Write this many images of one colored shape for each split, and a metadata.csv with a question about each."""
    rng, lines = np.random.default_rng(0), ["image,question,answer"]
    for split, count in {"train": train, "val": val, "test": test}.items():
        (output_directory / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            answers = {"color": str(rng.choice(COLORS)), "shape": str(rng.choice(list(CORNER_COUNTS)))}
            file, topic = f"{split}/{index:04}.png", list(QUESTIONS)[index % 2]
            _draw_image(rng, 64, answers["shape"], answers["color"], _draw_pose(rng)).save(output_directory / file)
            lines.append(f"{file},{rng.choice(QUESTIONS[topic])},{answers[topic]}")
    (output_directory / "metadata.csv").write_text("\n".join(lines))
    return output_directory


def write_pairs(output_directory: Path, train: int = 400, val: int = 40, test: int = 100) -> Path:
    """Write this many pairs of each shape for each split. In each pair, one image at random holds only noise."""
    rng = np.random.default_rng(0)
    for split, count in {"train": train, "val": val, "test": test}.items():
        for shape in CORNER_COUNTS:
            for index in range(count):
                pose, informative = _draw_pose(rng), rng.choice(["visible", "infrared"])
                for modality, mode in (("visible", "RGB"), ("infrared", "L")):
                    path = output_directory / modality / split / shape / f"{index:03}.png"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    color = tuple(rng.integers(120, 256, 3).tolist())
                    _draw_image(rng, 32, shape if modality == informative else None, color, pose).convert(mode).save(
                        path
                    )
    return output_directory


def write_paired_scenes(output_directory: Path, train: int = 200, val: int = 30, test: int = 30) -> Path:
    """Write scenes with boxes under visible/, and gray copies under infrared/. One of each pair becomes only noise."""
    rng, root = np.random.default_rng(0), draw_scenes(output_directory / "visible", train, val, test)
    for path in sorted(root.rglob("*.png")):
        with Image.open(path) as image:
            images = [image.copy(), Image.fromarray(rng.integers(0, 70, (image.height, image.width, 3), np.uint8))]
        visible, infrared = images if rng.integers(2) else images[::-1]
        (other_path := output_directory / "infrared" / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        visible.save(path)
        infrared.convert("L").save(other_path)
    return output_directory


def resolve_sample_path(path: str) -> str:
    """Return `path`, or the directory of the synthetic data set that it names."""
    writers = {
        "sample:questions": write_questions,
        "sample:pairs": write_pairs,
        "sample:paired-scenes": write_paired_scenes,
    }
    return write_sample(writers[path]) if path in writers else path
