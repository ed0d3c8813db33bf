"""Label files as columns of text: delimited text, `path label` lines, JSON Lines and Parquet."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tsformer_core.errors import InputError, require
from tsformer_core.io.delimited import read_rows
from tsformer_core.io.scratch import ScratchFile
from tsformer_core.io.text import decode
from tsformer_vision.data.examples import split_words
from tsformer_vision.data.images import SUFFIXES, has_image_suffix
from tsformer_vision.data.locator import SAMPLE_SIZE, ImageLocator
from tsformer_vision.data.sources import ScratchMember, Source, get_virtual_path
from tsformer_vision.data.tree import MAX_IMAGES

IMAGE_SUFFIX = "|".join(map(re.escape, sorted(SUFFIXES)))
PATH_AND_LABEL = re.compile(rf"(.*?(?:{IMAGE_SUFFIX})|\S+)(?:\s+(.*))?", re.IGNORECASE)
PATH_WORDS = {"path", "filepath", "file", "filename", "image", "img", "photo", "id", "name"}
LIST_SEPARATOR = "|"

type Columns = dict[str, list[str]]


@dataclass
class LabelTable:
    """The rows of one label file. `columns` excludes the one that names the images."""

    file: Source
    split: str | None
    sources: list[Source]
    line_numbers: list[int]
    columns: Columns


def read_label_table(
    file: Source, split: str | None, locator: ImageLocator, encoding: str | None, image_root: Path | None
) -> LabelTable | None:
    """Return None if no column of `file` names images. Paths are relative to `image_root`, or else to the file."""
    try:
        if file.name.lower().endswith(".parquet"):
            sources, columns = _read_parquet(file)
            line_numbers = list(range(1, len(sources or next(iter(columns.values()), ())) + 1))
            if sources:
                return LabelTable(file, split, sources, line_numbers, columns)
        else:
            with file.open("rb") as stream:
                text = decode(str(file), stream.read(), encoding)
            is_json = file.name.lower().endswith(".jsonl")
            line_numbers, columns = _parse_json_lines(file, text) if is_json else _parse_text(file, text, locator)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from error
    require(len(line_numbers) <= MAX_IMAGES, f"{file} has more than {MAX_IMAGES:,} rows")
    if (path_column := _find_path_column(columns, locator)) is None:
        return None
    cells = columns.pop(path_column)
    if "" in cells:
        raise InputError(f"{file}, line {line_numbers[cells.index('')]} has no image path")
    sources = locator.locate(cells, image_root or get_virtual_path(file).parent, split, str(file))
    return LabelTable(file, split, sources, line_numbers, columns)


def _find_path_column(columns: Columns, locator: ImageLocator) -> str | None:
    """Distinct cells count, since a label such as 3 may also be the name of an image."""
    names_image: Callable[[str], bool]
    for names_image in (has_image_suffix, locator.has_image):
        ranks = {}
        for name, cells in columns.items():
            sample, words = cells[:: len(cells) // SAMPLE_SIZE + 1], set(split_words(name))
            if 2 * sum(map(names_image, sample)) > len(sample):
                ranks[name] = "mask" not in words, len(set(filter(names_image, sample))), bool(words & PATH_WORDS)
        if ranks:
            return max(ranks, key=ranks.__getitem__)
    return None


def _parse_text(file: Source, text: str, locator: ImageLocator) -> tuple[list[int], Columns]:
    """Rows before the first that names an image are a title and a header, and rows after the last are footnotes."""
    has_suffixes = re.search(rf"(?:{IMAGE_SUFFIX})\b", text, re.IGNORECASE)
    names_image = has_image_suffix if has_suffixes else locator.has_image

    def is_example(row: list[str]) -> bool:
        return any(map(names_image, row))

    rows = read_rows(str(file), text, lambda row: len(row) > 1 and is_example(row)) if text.strip() else []
    if not any(len(row) > 1 and is_example(row) for _, row in rows):
        matches = enumerate((PATH_AND_LABEL.fullmatch(line.strip()) for line in text.splitlines()), 1)
        rows = [(line, [cell.strip('"') for cell in match.groups("")]) for line, match in matches if match]
    rows = [(line, row) for line, row in rows if not row[0].startswith("#") or is_example(row)]
    indices = [index for index, (_, row) in enumerate(rows) if is_example(row)]
    if not indices:
        return [], {}
    path_index = next(index for index, cell in enumerate(rows[indices[0]][1]) if names_image(cell))
    start, stop = indices[0], indices[-1] + 1

    def is_missing_id(index: int) -> bool:
        """Whether the row has the form of an id, such as `a17`, though no image has that name."""
        cell = rows[index][1][path_index] if 0 <= index < len(rows) and not has_suffixes else ""
        return bool(re.fullmatch(r"\S*\d\S*", cell))

    while is_missing_id(start - 1):
        start -= 1
    while is_missing_id(stop):
        stop += 1
    # A row of units may come between the header and the examples.
    candidates = [row for _, row in rows[max(start - 2, 0) : start] if sum(map(bool, row)) > 1]
    header = max(reversed(candidates), key=lambda row: sum(any(map(str.isalpha, cell)) for cell in row), default=[])
    rows = [(line, row) for line, row in rows[start:stop] if row != header]  # joined files repeat their header
    header_length = max((index + 1 for index, name in enumerate(header) if name), default=len(rows[0][1]))
    for line, row in rows:
        if any(row[header_length:]):
            raise InputError(f"{file}, line {line} has more cells than the header: give each label a row of its own")
    columns: Columns = {}
    for index in range(header_length):
        name = header[index] if header and header[index] not in ("", *columns) else f"column {index + 1}"
        columns[name] = [row[index] for _, row in rows]
    return [line for line, _ in rows], columns


def _parse_json_lines(file: Source, text: str) -> tuple[list[int], Columns]:
    records = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records[line_number] = dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise InputError(f"{file}, line {line_number} is not a JSON object") from error
    names = dict.fromkeys(name for record in records.values() for name in record)
    return list(records), {name: [_format_cell(record.get(name)) for record in records.values()] for name in names}


def _read_parquet(file: Source) -> tuple[list[Source], Columns]:
    """Return the embedded images, if there are any, and the other columns. Class indices become their names."""
    try:
        with file.open("rb") as stream, pq.ParquetFile(stream) as parquet:
            require(parquet.metadata.num_rows <= MAX_IMAGES, f"{file} has more than {MAX_IMAGES:,} rows")
            schema = parquet.schema_arrow
            image_columns = [field.name for field in schema if _holds_bytes(field.type)]
            table = parquet.read([name for name in schema.names if name not in image_columns])
            sources = _extract_images(file, parquet, image_columns[0]) if image_columns else []
    except pa.ArrowException as error:
        raise InputError(f"cannot read {file} as Parquet: {error}") from error
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = {}
    for name in table.column_names:
        feature = features.get(name, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        columns[name] = [_format_cell(value, feature.get("names")) for value in table[name].to_pylist()]
    return sources, columns


def _holds_bytes(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    return pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)


def _extract_images(file: Source, parquet: pq.ParquetFile, column: str) -> list[Source]:
    scratch, archive, sources = ScratchFile(), get_virtual_path(file), list[Source]()
    for batch in parquet.iter_batches(64, columns=[column]):
        for value in batch.column(0).to_pylist():
            data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
            if data is None and path:
                sources.append(archive.parent / path)
            else:
                name = f"{len(sources)}:{path}" if path else str(len(sources))
                sources.append(ScratchMember(archive, name, scratch, scratch.file.tell(), len(data or b"")))
                scratch.file.write(data or b"")
    return sources


def _format_cell(value: Any, class_names: list[str] | None = None) -> str:
    if isinstance(value, list):
        return LIST_SEPARATOR.join(_format_cell(item, class_names) for item in value)
    if class_names and isinstance(value, int):
        return class_names[value] if 0 <= value < len(class_names) else ""  # -1 marks an unlabelled image
    return "" if value is None or value != value else str(value).strip()
