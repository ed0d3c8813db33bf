"""Lists recordings with their labels or transcripts, from class directories or from a table."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tsformer_core.errors import InputError, require
from tsformer_core.io.audio_names import has_audio_suffix
from tsformer_core.io.delimited import read_rows
from tsformer_core.io.text import map_to_canonical_labels
from tsformer_vision.data.examples import find_split
from tsformer_vision.data.sources import Source
from tsformer_vision.datasets import Dataset, Files, find_directory_split, list_files, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
METADATA_FILE = Path("metadata.csv")
LABEL_COLUMNS = ("label", "class", "category")
TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")


class Recording(NamedTuple):
    """`target` is a label or a transcript. Recordings that share one of their `groups` stay in one split."""

    source: Source
    target: str
    groups: tuple[str, ...] = ()


class Entry(NamedTuple):
    """A file with its relative path, and what a table says of it. None stands for what its directories say."""

    name: Path
    source: Source
    target: str | None = None
    split: str | None = None
    groups: tuple[str, ...] = ()


@dataclass
class FileLocator:
    """Finds the files that a table names. `root` is listed only if a name is not a path from there."""

    root: Path

    @cached_property
    def files(self) -> Files:
        return list_files(self.root)

    @cached_property
    def paths_by_name(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in self.files:
            paths[path.name].append(path)
        return paths

    def locate(self, cell: str) -> tuple[Path, Source]:
        path = Path(os.path.normpath(cell.replace("\\", "/")))
        if os.path.isfile(self.root / path):  # noqa: PTH113  (it does not raise for a name that is too long)
            return Path(os.path.relpath(self.root / path, self.root)), self.root / path
        candidates = [path] if path in self.files else self.paths_by_name[path.name]
        matches = [x for x in candidates if all(a == b for a, b in zip(x.parts[::-1], path.parts[::-1], strict=False))]
        require(len(matches) == 1, f"{cell!r} {'matches several files' if matches else 'was not found'}")
        return matches[0], self.files[matches[0]]


def list_recordings(
    path: Path, has_transcripts: bool, target: str | None, groups: Sequence[str], encoding: str | None
) -> Dataset[Recording]:
    """`path` is a table, or a directory or zip archive with class directories or a metadata.csv."""
    is_table, dataset = path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir(), Dataset[Recording](path, {})
    locator = FileLocator(path.parent if is_table else path)
    if table := path if is_table else locator.files.get(METADATA_FILE):
        dataset.files[METADATA_FILE] = table
        entries = _read_table(table, locator, dataset.skipped, has_transcripts, target, groups, encoding)
    else:
        require(not has_transcripts, f"{path} needs a metadata.csv with the columns path and text")
        require(not (target or groups), f"--target and --group name columns, but {path} has no metadata.csv")
        entries = [Entry(name, source) for name, source in locator.files.items() if has_audio_suffix(name.name)]
    require(entries, f"{path} has no audio files{f' ({dataset.skipped[0]})' if dataset.skipped else ''}")
    dataset.files |= {entry.name: entry.source for entry in entries}
    targets = _find_classes(entries) if entries[0].target is None else [entry.target or "" for entry in entries]
    require(any(targets), f"{path} has no labels: use class directories, a column `label`, or --target")
    if not has_transcripts:
        targets = list(map(map_to_canonical_labels(targets).__getitem__, targets))
    unlabeled = []
    for entry, text in zip(entries, targets, strict=True):
        if text or has_transcripts:
            split = entry.split or find_directory_split(entry.name) or "train"
            dataset.splits[split].append(Recording(entry.source, text, entry.groups))
        else:
            unlabeled.append(entry.source)
    dataset.add_note(unlabeled, "skipped {} recordings that have no label")
    return dataset


def _find_classes(entries: Sequence[Entry]) -> list[str]:
    """Return the directories of each file, without those that name a split or that all files share."""
    directories = [[part for part in entry.name.parent.parts if not find_split(part)] for entry in entries]
    shared_count = len(os.path.commonprefix([parts for parts in directories if parts] or [[]]))  # noqa: RUF071
    return ["/".join(parts[shared_count:]) for parts in directories]


def _read_table(
    table: Source,
    locator: FileLocator,
    skipped: list[str],
    has_transcripts: bool,
    target: str | None,
    groups: Sequence[str],
    encoding: str | None,
) -> list[Entry]:
    """The header is the last row before the first audio file."""
    rows = read_rows(str(table), read_text(table, encoding), lambda row: any(map(has_audio_suffix, row)))
    first = next((index for index, (_, row) in enumerate(rows) if any(map(has_audio_suffix, row))), 0)
    require(first, f"{table} needs a header, and a column of audio file names with their extensions")
    header, path_column = rows[first - 1][1], list(map(has_audio_suffix, rows[first][1])).index(True)
    columns = {name.casefold(): index for index, name in reversed(list(enumerate(header))) if name}
    for name in filter(None, (target, *groups)):
        require(name.casefold() in columns, f"{table} has no column {name!r}: it has {', '.join(filter(None, header))}")
    candidates = [target.casefold()] if target else TEXT_COLUMNS if has_transcripts else LABEL_COLUMNS
    target_column = next((columns[name] for name in candidates if name in columns), None)
    require(target_column is not None or not has_transcripts, f"{table} needs a column `text`, or a target")
    entries, column_count = [], max(path_column, *columns.values()) + 1
    for line, row in (pair for pair in rows[first:] if pair[1] != header):
        require(not any(row[column_count:]), f"{table}, line {line} has more cells than the header: quote its text")
        split = row[columns["split"]] if "split" in columns else ""
        require(not split or find_split(split), f"{table}, line {line}: the split {split!r} is not train, val or test")
        values = tuple(f"{name}={cell}" for name in groups if (cell := row[columns[name.casefold()]]))
        try:
            text = None if target_column is None else row[target_column]
            entries.append(Entry(*locator.locate(row[path_column]), text, find_split(split), values))
        except InputError as error:
            skipped.append(f"{table}, line {line}: {error}")
    return entries
