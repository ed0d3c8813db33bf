"""Tells the kind of a model or a data set quickly, without loading either."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch

from tsformer_core.errors import InputError
from tsformer_core.predictor import BasePredictor
from tsformer_vision.data.examples import find_split, split_words
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.sources import Source, ZipMember
from tsformer_vision.data.tree import is_tree
from tsformer_vision.datasets import iterate_files

log = logging.getLogger(__name__)

POINT_CLOUD_SUFFIXES = (".xyz", ".ply", ".off", ".npy")
PAIR_ROLES = {"input": "input", "inputs": "input", "target": "target", "targets": "target"}
MAX_LISTED_FILES = 50_000
MAX_OPENED_FILES = 40  # of each suffix
# What a file with boxes contains, and the bytes to search. COCO lists its images before its boxes.
BOX_PATTERNS = {
    ".json": (rb'"bbox"\s*:', 2**26),
    ".yaml": (rb"(?m)^names\s*:", 2**16),
    ".xml": (rb"<bndbox>", 2**16),
    ".txt": (rb"\A\W*\d+(\.0*)?([ \t]+-?\d+([.,]\d+)?(e-\d+)?){4}", 2**8),
}
CONTAINER_WORDS = {"images", "image", "img", "imgs", "jpeg", "data", "obj", "batch", "part", "photos", "dataset"}


def find_model_kind(model: object) -> str | None:
    """Return the kind of a predictor or a checkpoint, `detection` for a hub name, and otherwise None."""
    if isinstance(model, BasePredictor):
        return model.kind
    path = Path(str(model)).expanduser()
    if path.is_file():
        with suppress(Exception):  # the job that loads the file reports what is wrong with it
            return torch.load(path, "meta", weights_only=True, mmap=True)["tsformer"]["kind"]
        return None
    is_hub_name = re.fullmatch(r"[\w-][\w.-]*/[\w.-]*detr[\w.-]*", str(model), re.IGNORECASE) and path.suffix != ".ckpt"
    return "detection" if is_hub_name or (path / "config.json").is_file() else None


def find_data_kind(path: Path) -> str:
    """Return `detection`, `restoration` or `point-cloud` if the first files look so, and else `classification`."""
    if not is_tree(path):
        return "detection" if path.suffix.lower() in (".json", ".yaml", ".yml") else "classification"
    image_directories, cloud_count, image_count = set[str](), 0, 0
    candidates: dict[str, list[Source]] = defaultdict(list)
    with suppress(InputError):
        for directory, name in islice(iterate_files(path), MAX_LISTED_FILES):
            suffix = name[name.rfind(".") :].lower().replace(".yml", ".yaml")
            if has_image_suffix(name):
                image_directories.add(directory)
                image_count += 1
            elif suffix in BOX_PATTERNS and len(candidates[suffix]) < MAX_OPENED_FILES:
                candidates[suffix].append(
                    path / directory / name if path.is_dir() else ZipMember(path, directory + name)
                )
            cloud_count += suffix in POINT_CLOUD_SUFFIXES
    if cloud_count > image_count:
        return "point-cloud"
    directories = [Path(directory).parts for directory in image_directories]
    roles = [{PAIR_ROLES.get(part.lower()) for part in parts} - {None} for parts in directories]
    if all(roles) and set().union(*roles) == {"input", "target"}:
        return "restoration"
    box_suffixes = {suffix for suffix, sources in candidates.items() if any(_has_boxes(x, suffix) for x in sources)}
    names = {parts[-1] for parts in directories if parts}
    class_names = {name for name in names if not (find_split(name) or set(split_words(name)) & CONTAINER_WORDS)}
    if len(class_names) > 1 and ".json" not in box_suffixes and not {".yaml", ".txt"} <= box_suffixes:
        if box_suffixes - {".yaml"}:
            log.info(f"{path} has class directories, and also boxes: to train on the boxes, add --task detection")
        return "classification"
    return "detection" if box_suffixes else "classification"


def _has_boxes(source: Source, suffix: str) -> bool:
    pattern, byte_count = BOX_PATTERNS[suffix]
    with suppress(OSError), source.open("rb") as stream:
        return bool(re.search(pattern, stream.read(byte_count).replace(b"\0", b"")))  # UTF-16 then reads as ASCII
    return False
