"""The images and label files of a directory or a zip archive, as one tree."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tsformer_core.errors import InputError, require
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.sources import Source, ZipMember

MAX_IMAGES = 2_000_000
LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")


@dataclass(eq=False)
class Directory:
    """Inside an archive, `path` is the archive's path followed by the inner one. Hidden entries are omitted."""

    path: Path
    images: list[Source] = field(default_factory=list)
    label_files: list[Source] = field(default_factory=list)
    children: list["Directory"] = field(default_factory=list)

    @cached_property
    def image_count(self) -> int:
        return len(self.images) + sum(child.image_count for child in self.children)

    @property
    def image_directories(self) -> list["Directory"]:
        """The children that have images at any depth."""
        return [child for child in self.children if child.image_count]

    def walk(self) -> Iterator["Directory"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def list_images(self) -> list[Source]:
        return [image for directory in self.walk() for image in directory.images]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def read_tree(path: Path) -> Directory:
    """Index a directory or a zip archive. A directory without images stands for the archives in it."""
    if not path.is_dir():
        return _read_zip(path)
    root = _read_directory(path)
    if not root.image_count:
        archives = [
            file for file in sorted(path.iterdir()) if is_tree(file) and file.is_file() and not is_hidden(file.name)
        ]
        root = Directory(path, [], root.label_files, root.children + [_read_zip(file) for file in archives])
    return root


def _read_directory(path: Path) -> Directory:
    """A linked directory is followed, once."""

    def raise_error(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    directories, seen, image_count = {path: Directory(path)}, {path.resolve()}, 0
    for parent, child_names, file_names in os.walk(path, onerror=raise_error, followlinks=True):
        directory, listed_names = directories[Path(parent)], sorted(child_names)
        child_names.clear()
        for name in listed_names:
            child = directory.path / name
            if not is_hidden(name) and not (child.is_symlink() and child.resolve() in seen):
                seen.add(child.resolve())
                directory.children.append(directories.setdefault(child, Directory(child)))
                child_names.append(name)
        for name in sorted(file_names):
            _add_file(directory, name, directory.path / name)
        image_count += len(directory.images)
        require(image_count <= MAX_IMAGES, f"{path} has more than {MAX_IMAGES:,} images")
    return directories[path]


def _read_zip(path: Path) -> Directory:
    try:
        with zipfile.ZipFile(path) as archive:
            names = sorted(archive.namelist())
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"cannot read {path} as a zip archive: {getattr(error, 'strerror', None) or error}") from error
    require(sum(map(has_image_suffix, names)) <= MAX_IMAGES, f"{path} has more than {MAX_IMAGES:,} images")
    directories: dict[tuple[str, ...], Directory] = {(): Directory(path)}
    for name in names:
        *parents, file_name = parts = [part for part in name.replace("\\", "/").split("/") if part != "."]
        if any(map(is_hidden, parts)):
            continue
        for depth in range(1, len(parts)):
            if (key := tuple(parents[:depth])) not in directories:
                directories[key] = Directory(path.joinpath(*key))
                directories[key[:-1]].children.append(directories[key])
        _add_file(directories[tuple(parents)], file_name, ZipMember(path, name))
    return directories[()]


def _add_file(directory: Directory, name: str, source: Source) -> None:
    if not is_hidden(name) and has_image_suffix(name):
        directory.images.append(source)
    elif not is_hidden(name) and name.lower().endswith(LABEL_FILE_SUFFIXES):
        directory.label_files.append(source)
