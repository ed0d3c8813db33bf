"""The files and the splits of a detection, restoration or point cloud data set."""

import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from tsformer_core.errors import InputError, require
from tsformer_core.io.text import decode
from tsformer_vision.data.examples import SPLIT_NAMES, find_split
from tsformer_vision.data.scan import compute_digest
from tsformer_vision.data.sources import Source, ZipMember, get_virtual_path
from tsformer_vision.data.splits import draw_validation_split
from tsformer_vision.data.tree import is_hidden
from tsformer_vision.predictors import map_readable

log = logging.getLogger(__name__)

MAX_FILES = 1_000_000
VALIDATION_FRACTION = 0.15

type Files = dict[Path, Source]
"""The files of a data set, by their path relative to its root."""


class HasSource(Protocol):
    @property
    def source(self) -> Source: ...


def iterate_files(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the relative directory and the name of each visible file. A linked directory is followed, once."""
    if not root.is_dir():
        try:
            with zipfile.ZipFile(root) as archive:
                names = sorted(name for name in archive.namelist() if not name.endswith("/"))
        except (zipfile.BadZipFile, OSError) as error:
            raise InputError(f"cannot read {root}: it is neither a directory nor a zip archive") from error
        for name in names:
            if not any(is_hidden(part) for part in Path(name.replace("\\", "/")).parts):
                yield name[: name.rfind("/") + 1], name.rpartition("/")[2]
        return
    visited = set()
    for parent, directory_names, file_names in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            directory_names.clear()
            continue
        visited.add(real_path)
        directory_names[:] = sorted(name for name in directory_names if not is_hidden(name))
        directory = os.path.relpath(parent, root)
        yield from ((directory, name) for name in sorted(file_names) if not is_hidden(name))


def list_files(root: Path) -> Files:
    """Return the files of a directory or a zip archive."""
    require(root.exists(), f"cannot read {root}: there is no such file or directory")
    files: Files = {}
    is_directory = root.is_dir()
    for directory, name in iterate_files(root):
        path = Path(directory, name) if is_directory else Path((directory + name).replace("\\", "/").lstrip("/"))
        files[path] = root / path if is_directory else ZipMember(root, directory + name)
        require(len(files) <= MAX_FILES, f"{root} has more than {MAX_FILES:,} files")
    return files


def read_bytes(source: Source) -> bytes:
    try:
        return source.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from error


def read_text(source: Source, encoding: str | None = None) -> str:
    return decode(str(source), read_bytes(source), encoding)


def find_directory_split(path: Path) -> str | None:
    """Return the split that the innermost directory of the relative `path` names, if any does."""
    return next(filter(None, map(find_split, reversed(path.parent.parts))), None)


@dataclass
class Dataset[E: HasSource]:
    """The examples of each split.

    Attributes:
        path: What the user named.
        files: All files of the data set, which no output may overwrite.
        splits: Examples that the data set assigns to no split are in `train`.
        class_names: The name of each class index in the examples.
        notes: Messages for the user.
        skipped: A message for each input that could not be read.
    """

    path: Path
    files: Files
    splits: dict[str, list[E]] = field(default_factory=lambda: {split: [] for split in SPLIT_NAMES})
    class_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def get_input_files(self) -> list[Path]:
        return [self.path, *(source for source in self.files.values() if isinstance(source, Path))]

    def add_note(self, subjects: Sequence[object], message: str) -> None:
        """If there are `subjects`, add `message` with their count in place of `{}`, and name the first three."""
        if subjects:
            names = list(dict.fromkeys(map(str, subjects)))
            self.notes.append(
                f"{message.format(f'{len(subjects):,}')}: {', '.join(names[:3] + ['...'][: len(names) > 3])}"
            )

    def read_examples(self, read: Callable[[E], E], splits: Iterable[str] = SPLIT_NAMES) -> None:
        """Replace each example of `splits` with `read(example)`, and skip those for which it raises `InputError`."""
        for split in splits:
            self.splits[split] = [x for _, x in map_readable(read, self.splits[split], self.skipped, "reading")]

    def prepare_splits(self, seed: int, get_strata: Callable[[E], tuple[str, ...]] = lambda _: ("",)) -> None:
        """Draw a validation split if there is none, and keep copies of one file within one split."""
        train, cause = self.splits["train"], f" ({self.skipped[0]})" if self.skipped else ""
        require(train, f"{self.path} has nothing to train on{cause}")
        digests = np.array([compute_digest(example.source) for example in train])
        seen = set(digests.tolist())
        for split in ("val", "test"):
            pairs = [(example, compute_digest(example.source)) for example in self.splits[split]]
            self.splits[split] = [example for example, digest in pairs if digest not in seen]
            copies = [example.source for example, digest in pairs if digest in seen]
            self.add_note(copies, f"not scored: {{}} {SPLIT_NAMES[split]} files that are copies of training files")
        if not self.splits["val"]:
            strata, components = list(map(get_strata, train)), np.unique(digests, return_inverse=True)[1]
            is_held_out = draw_validation_split(
                strata, components, np.ones(len(train), bool), VALIDATION_FRACTION, seed
            )
            for split, mask in (("val", is_held_out), ("train", ~is_held_out)):
                self.splits[split] = [train[index] for index in np.flatnonzero(mask)]
            self.notes.append(f"there is no validation split, so {is_held_out.sum():,} training files are held out")

    def summarize(self, noun: str) -> str:
        counts = [f"{len(examples):,} {SPLIT_NAMES[split]}" for split, examples in self.splits.items() if examples]
        return f"{', '.join(counts)} {noun}" + f" of {len(self.class_names):,} classes" * bool(self.class_names)

    def log_messages(self) -> None:
        for note in self.notes:
            log.info(note)
        for line in self.skipped:
            log.warning(line)


def get_file_name(source: Source) -> str:
    return get_virtual_path(source).name
