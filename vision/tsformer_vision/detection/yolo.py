"""Reads YOLO annotations: a text file for each image, and the class names and splits in `data.yaml`."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from tsformer_core.errors import InputError, require
from tsformer_vision.data.examples import SPLIT_WORDS
from tsformer_vision.datasets import Dataset, find_directory_split, read_text
from tsformer_vision.detection.annotations import ImageIndex, Scene, count_common

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels", "_classes.txt")
MAX_FRACTION = 1.5  # tools let a box exceed its image a little, but pixels exceed this


def read_yolo(
    dataset: Dataset[Scene], index: ImageIndex, encoding: str | None, named: Path | None
) -> Iterator[tuple[Path, str | None, Scene]]:
    """Yield each image with its split and its objects. An image without a file is background, as in YOLO."""
    label_files = {path: _find_label_file(path, dataset) for path in index.paths}
    labelled_directories = {path.parent for path, label_file in label_files.items() if label_file}
    if not labelled_directories:
        return
    config = _read_config(dataset, named, encoding)
    names = _read_class_names(dataset, config, encoding)
    directory_splits = _find_configured_splits(config, {path.parent for path in index.paths})
    for path, label_file in label_files.items():
        if path.parent not in labelled_directories:
            continue
        try:
            lines = read_text(dataset.files[label_file], encoding).splitlines() if label_file else []
            objects = [
                _parse_line(line, names, "kpt_shape" in config, f"{dataset.files[label_file]}, line {number}")  # type: ignore[index]
                for number, line in enumerate(lines, 1)
                if line.strip()
            ]
            yield path, directory_splits.get(path.parent), Scene.from_objects(dataset.files[path], objects, (1, 1))
        except InputError as error:
            dataset.skipped.append(str(error))


def _find_label_file(image: Path, dataset: Dataset[Scene]) -> Path | None:
    """The file is under `labels/` in place of the image's `images/`, or beside the image, or in `labels/` there."""
    parts, name = image.parent.parts, f"{image.stem}.txt"
    mirrors = [
        Path(*parts[:index], directory, *parts[index + 1 :], name)
        for index in reversed(range(len(parts)))
        if parts[index].lower() in ("images", "jpegimages")
        for directory in ("labels", "Labels", "annotations")
    ]
    candidates = [*mirrors, image.parent / name, image.parent / "labels" / name]
    candidates += [path.with_suffix(".TXT") for path in candidates]
    return next((path for path in candidates if path in dataset.files), None)


def _read_config(dataset: Dataset[Scene], named: Path | None, encoding: str | None) -> dict[str, Any]:
    for path in [named] if named else [path for path in dataset.files if path.suffix.lower() in (".yaml", ".yml")]:
        try:  # as text, or the class `no` would become False
            config = yaml.load(read_text(dataset.files[path], encoding), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{dataset.files[path]} is not valid YAML: {' '.join(str(error).split())}") from error
        if isinstance(config, dict) and isinstance(config.get("names"), list | dict):
            return config
    return {}


def _read_class_names(dataset: Dataset[Scene], config: dict[str, Any], encoding: str | None) -> dict[str, str]:
    names = config.get("names")
    if names is None:
        files = [source for path, source in dataset.files.items() if path.name in NAME_FILES or path.suffix == ".names"]
        names = read_text(files[0], encoding).strip().splitlines() if files else []
    if not names:
        dataset.notes.append("there is no data.yaml or classes.txt, so the classes are named by their numbers")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): str(name).strip() for number, name in pairs}


def _find_configured_splits(config: dict[str, Any], directories: set[Path]) -> dict[Path, str]:
    """Match the directories in `config` by their trailing names, since their root is often another computer's."""
    splits: dict[Path, str] = {}
    for key, value in sorted(config.items(), key=lambda item: item[0] != "train"):
        for entry in (value if isinstance(value, list) else [value]) if key in SPLIT_WORDS else ():
            parts = PurePosixPath(str(entry).replace("\\", "/")).parts[::-1]
            counts = {directory: count_common(parts, directory.parts[::-1]) for directory in directories}
            best = [directory for directory, count in counts.items() if count == max(1, *counts.values())]
            if len(best) == 1 and not find_directory_split(best[0] / "image"):
                splits.setdefault(best[0], SPLIT_WORDS[key])  # a directory that serves two splits is trained on
    return splits


def _parse_line(line: str, names: dict[str, str], has_keypoints: bool, location: str) -> tuple:
    """A line is a class and a box, perhaps followed by a score or keypoints, or a class and a polygon."""
    words = line.split()
    try:
        number, *values = (float(word.replace(",", ".")) for word in words)
    except ValueError:
        values = []
    require(len(values) >= 4 and number.is_integer(), f"{location}: expected a class number and x, y, width, height")
    require(not names or str(int(number)) in names, f"{location}: there is no name for the class {words[0]}")
    if len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints:
        points = np.reshape(values, (-1, 2))
        box = [*points.min(0), *points.max(0)]
    else:
        x, y, width, height = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    require(max(box) <= MAX_FRACTION, f"{location}: coordinates must be fractions of the image, not pixels")
    return names.get(str(int(number)), str(int(number))), box, False
