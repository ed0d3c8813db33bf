"""Reads COCO JSON and Pascal VOC annotations, and lists a detection data set of any format with its splits."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tsformer_core.errors import InputError, require
from tsformer_core.io.text import map_to_canonical_labels
from tsformer_vision.data.examples import SPLIT_NAMES, SPLIT_WORDS, find_split
from tsformer_vision.data.tree import is_tree
from tsformer_vision.datasets import Dataset, find_directory_split, list_files, read_bytes, read_text
from tsformer_vision.detection.annotations import ImageIndex, Scene
from tsformer_vision.detection.yolo import read_yolo

MAX_CLASSES = 2000
SPLIT_PRIORITY = ("test", "val", "train")

type Entry = tuple[Path, str | None, Scene]
"""The relative path of an image, the split that its annotation file gives it, and its objects."""


def list_scenes(path: Path, image_root: Path | None = None, encoding: str | None = None) -> Dataset[Scene]:
    """List a directory, a zip archive, a COCO JSON file or a YOLO YAML file, without opening any image."""
    require(path.exists(), f"cannot read {path}: there is no such file or directory")
    root = path if is_tree(path) else path.absolute().parent
    if not is_tree(path) and root.name.lower() in ("annotations", "labels"):
        root = root.parent
    dataset = Dataset[Scene](path, list_files(root))
    named = None if is_tree(path) else path.absolute().relative_to(root)
    if image_root is not None:
        dataset.files |= {Path(image_root.name, name): source for name, source in list_files(image_root).items()}
    index = ImageIndex(dataset.files)
    readers = {
        "COCO": partial(_read_coco, named=named),
        "Pascal VOC": _read_voc,
        "YOLO": partial(read_yolo, named=named),
    }
    for format_name, read in readers.items():
        is_named = named is None or format_name == ("COCO" if named.suffix.lower() == ".json" else "YOLO")
        if is_named and (entries := list(read(dataset, index, encoding))):  # type: ignore[operator]
            dataset.notes.insert(0, f"the boxes are in {format_name} format")
            _assign_splits(dataset, index, entries, encoding)
            return dataset
    cause = dataset.skipped[0] if dataset.skipped else "expected COCO JSON, Pascal VOC XML or YOLO text files"
    raise InputError(f"{path} has no images with boxes: {cause}")


def _assign_splits(dataset: Dataset[Scene], index: ImageIndex, entries: list[Entry], encoding: str | None) -> None:
    """A split comes from the annotation file, or else from a list such as `train.txt`, or else from a directory."""
    listed: dict[Path | None, str] = {}
    lists = [path for path in dataset.files if path.suffix.lower() == ".txt" and "Segmentation" not in path.parts]
    for split in SPLIT_PRIORITY[::-1]:
        for path in (path for path in lists if SPLIT_WORDS.get(path.stem.lower().rstrip("0123456789")) == split):
            for line in read_text(dataset.files[path], encoding).splitlines():
                with suppress(InputError):
                    listed[index.find_image(line, path, split)] = split
    canonical = map_to_canonical_labels(label for *_, scene in entries for label in scene.labels)
    require(len(set(canonical.values())) <= MAX_CLASSES, f"{dataset.path} has more than {MAX_CLASSES:,} classes")
    scenes: dict[Path, tuple[str, Scene]] = {}
    # A file for all images may stand beside a file for each split, so those that name a split come last, and win.
    for path, named_split, scene in sorted(entries, key=lambda entry: [None, *SPLIT_PRIORITY[::-1]].index(entry[1])):
        split = named_split or listed.get(path) or find_directory_split(path) or "train"
        scenes[path] = split, scene._replace(labels=tuple(canonical[label] for label in scene.labels))
    for split, scene in scenes.values():
        dataset.splits[split].append(scene)
    for split in ("val", "test"):
        if dataset.splits[split] and not any(scene.labels for scene in dataset.splits[split]):
            dataset.notes.append(f"skipped the {SPLIT_NAMES[split]} split, which has no boxes")
            dataset.splits[split] = []
    unannotated = [dataset.files[path] for path in index.paths if path not in scenes]
    dataset.add_note(unannotated, "skipped {} images that have no annotation")


def _read_coco(dataset: Dataset[Scene], index: ImageIndex, encoding: str | None, named: Path | None) -> Iterator[Entry]:
    paths = [named] if named else [path for path in dataset.files if path.suffix.lower() == ".json"]
    paths = [path for path in paths if "instances" in path.name] or paths  # and not COCO's captions or keypoints
    for path in paths:
        source = dataset.files[path]
        if b'"annotations"' not in (data := read_bytes(source)).replace(b"\0", b""):
            continue
        try:
            contents = json.loads(data if data.isascii() and b"\0" not in data[:4] else read_text(source, encoding))
            if isinstance(contents, dict) and {"images", "annotations"} <= contents.keys():
                yield from _parse_coco(contents, path, dataset, index)
        except InputError:
            raise
        except json.JSONDecodeError as error:
            raise InputError(f"{source} is not valid JSON: {error}") from error
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no entry for {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{source} is not valid COCO JSON: {cause}") from error


def _parse_coco(contents: dict[str, Any], path: Path, dataset: Dataset[Scene], index: ImageIndex) -> Iterator[Entry]:
    names = {
        str(category["id"]): str(category["name"] or category["id"]).strip() for category in contents["categories"]
    }
    objects: dict[str, list[tuple]] = {str(image["id"]): [] for image in contents["images"]}
    require(len(objects) == len(contents["images"]), f"{dataset.files[path]} gives several images the same id")
    for annotation in contents["annotations"]:
        x, y, width, height = map(float, annotation["bbox"] or (0, 0, 0, 0))
        label, is_crowd = names[str(annotation["category_id"])], bool(int(annotation.get("iscrowd") or 0))
        objects.get(str(annotation["image_id"]), []).append((label, (x, y, x + width, y + height), is_crowd))
    split = find_split(path.stem) or find_directory_split(path)
    for image in contents["images"]:
        if found := index.find_image(image["file_name"], path, split):
            size = _parse_size(image.get("width"), image.get("height"))
            yield found, split, Scene.from_objects(dataset.files[found], objects[str(image["id"])], size)
        else:
            dataset.skipped.append(f"cannot find {image['file_name']}, which {dataset.files[path]} names")


def _read_voc(dataset: Dataset[Scene], index: ImageIndex, encoding: str | None) -> Iterator[Entry]:
    for path in (path for path in dataset.files if path.suffix.lower() == ".xml"):
        source = dataset.files[path]
        try:
            root = ElementTree.fromstring(read_text(source, encoding).lstrip())
            if root.tag != "annotation":
                continue
            # Files are often renamed after annotation, so their own name counts before the one that they hold.
            names, split = (f"{path.stem}.jpg", root.findtext("filename", "")), find_directory_split(path)
            found = next(filter(None, (index.find_image(name, path, split) for name in names)), None)
            if found is None:
                raise InputError(f"cannot find the image of {source}")
            objects = [_parse_voc_object(element) for element in root.findall("object")]
            size = _parse_size(root.findtext("size/width"), root.findtext("size/height"))
            yield found, None, Scene.from_objects(dataset.files[found], objects, size)
        except InputError as error:
            dataset.skipped.append(str(error))
        except (ElementTree.ParseError, ValueError) as error:
            dataset.skipped.append(f"{source} is not valid Pascal VOC XML: {error}")


def _parse_voc_object(element: ElementTree.Element) -> tuple:
    texts = {tag: element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")}
    texts = {"name": element.findtext("name")} | texts
    if missing := [tag for tag, text in texts.items() if not (text or "").strip()]:
        raise ValueError(f"an object has no <{missing[0]}>")
    label, *coordinates = (str(text).strip() for text in texts.values())
    return label, [float(text.replace(",", ".")) for text in coordinates], False


def _parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools write 0 or nothing for a size that they do not know."""
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None
