"""From the rows of label files to examples: single labels, several labels, or regression targets."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tsformer_core.errors import InputError, require
from tsformer_core.io.text import map_to_canonical_labels
from tsformer_vision.data import columns
from tsformer_vision.data.columns import BOOLEANS, ID_WORDS, LABEL_WORDS, MISSING_CELLS, LabelOptions
from tsformer_vision.data.examples import Example, Listing, TaskType, split_words
from tsformer_vision.data.label_files import LIST_SEPARATOR, LabelTable
from tsformer_vision.data.numbers import parse_numbers
from tsformer_vision.data.sources import Source

MAX_ORDINAL_CLASSES = 10  # a numeric column with no more distinct values than this holds classes
MAX_CONFLICT_FRACTION = 0.02  # more images than this with several labels make a data set multi-label
QUANTITY_WORDS = set(
    "age angle area count depth diameter distance height length mass price rating score size weight width year".split()
)
MAX_TARGET = 1e18  # its square fits float32


class Row(NamedTuple):
    file: Source
    line_number: int
    source: Source
    split: str
    groups: tuple[str, ...]
    cells: tuple[str, ...]

    @property
    def location(self) -> str:
        return f"{self.file}, line {self.line_number}"


def normalize_label(text: str) -> str:
    """macOS stores the ö of a directory name as two code points, and other systems as one."""
    return unicodedata.normalize("NFC", text.strip())


def add_labelled_tables(
    listing: Listing, tables: Sequence[LabelTable], options: LabelOptions, known_classes: Collection[str]
) -> bool:
    """Add the rows of `tables` to `listing`, and return whether any has a label."""
    ordered = sorted(tables, key=lambda table: table.split not in (None, "train"))
    # The training table determines the columns of labels.
    names = next(filter(None, (columns.find_label_columns(table, options) for table in ordered)), [])
    rows: list[Row] = []
    for table in ordered if names else ():
        cells = [columns.get_column(table, name) for name in names]
        if None in cells:
            listing.unlabelled += table.sources
            continue
        group_names = columns.find_group_columns(table, options, names)
        splits, groups = columns.read_splits(table), columns.read_groups(table, group_names)
        row_cells = zip(*filter(None, cells), strict=True)
        fields = zip(table.line_numbers, table.sources, splits, groups, row_cells, strict=True)
        rows += [Row(table.file, line, source, split or "train", *rest) for line, source, split, *rest in fields]  # type: ignore[arg-type]
        listing.label_files.append(table.file)
        if group_names and table is ordered[0]:
            listing.notes.append(f"images with the same {' or '.join(group_names)} stay in one split")
    # A test split without any label is there to be predicted.
    if not any(any(row.cells) for row in rows if row.split == "test"):
        listing.unlabelled += [row.source for row in rows if row.split == "test"]
        rows = [row for row in rows if row.split != "test"]
    if not any(any(row.cells) for row in rows):
        return False

    if _is_regression(names, rows, options.task):
        listing.task_type, listing.target_names = "regression", names
        labels = _parse_targets(names, rows)
    else:
        labels = (
            _parse_indicators(names, rows)
            if len(names) > 1
            else _parse_labels(names[0], rows, options.task, known_classes)
        )
    _add_examples(listing, rows, labels, options.task, allows_empty=len(names) > 1)
    return True


def _is_regression(names: list[str], rows: list[Row], task_type: TaskType | None) -> bool:
    if task_type:
        return task_type == "regression"
    values = {cell for row in rows for cell in row.cells if cell.casefold() not in MISSING_CELLS}
    if len(names) > 1:
        return not columns.is_binary(list(values))
    words, numbers = set(split_words(names[0])), parse_numbers(values)
    # A few cells of text among numbers are errors, which `_parse_targets` names.
    if len(numbers) <= MAX_ORDINAL_CLASSES or len(numbers) < 0.8 * len(values):
        return False
    if words & {"labels", "tags", "classes"} and any("," in cell or " " in cell for cell in numbers):
        return False
    distinct = set(numbers.values())
    if words & QUANTITY_WORDS or not all(number.is_integer() for number in distinct):
        return True
    is_class_index = min(distinct) in (0, 1) and max(distinct) - min(distinct) < 1.05 * len(distinct)
    is_class_name = bool(words & (LABEL_WORDS - {"target", "targets"} | ID_WORDS)) or "column" in words
    is_sparse = len(distinct) > len(rows) / 2  # most classes would have a single image
    if is_class_index or (is_class_name and not is_sparse):
        return False
    require(
        is_sparse,
        f"{rows[0].file}: column {names[0]} has {len(distinct):,} distinct integers, which may be classes or a numeric "
        "target: add --task classification or --task regression",
    )
    return True


def _parse_targets(names: list[str], rows: list[Row]) -> list[tuple[Any, ...]]:
    numbers = [parse_numbers({row.cells[index] for row in rows}) for index in range(len(names))]
    for row in rows:
        for name, cell, values in zip(names, row.cells, numbers, strict=True):
            if math.isnan(value := values.get(cell, math.inf)):
                raise InputError(f"{row.location}: the comma in {cell!r} may mark decimals or thousands: write 1234.5")
            if not abs(value) < MAX_TARGET:
                raise InputError(f"{row.location}: the regression target {name} must be a number, not {cell!r}")
    return [tuple(values[cell] for cell, values in zip(row.cells, numbers, strict=True)) for row in rows]


def _parse_indicators(names: list[str], rows: list[Row]) -> list[tuple[Any, ...]]:
    for row in rows:
        if not columns.is_binary(list(row.cells)):
            raise InputError(f"{row.location}: with several columns of labels, each cell must be 0 or 1")
    classes = list(map(normalize_label, names))
    return [
        tuple(name for name, cell in zip(classes, row.cells, strict=True) if BOOLEANS.get(cell.casefold()))
        for row in rows
    ]


def _parse_labels(
    name: str, rows: list[Row], task_type: TaskType | None, known_classes: Collection[str]
) -> list[tuple[Any, ...]]:
    cells = [normalize_label(row.cells[0]) for row in rows]
    values = set(cells) - {""}
    if all(value.startswith("[") and value.endswith("]") for value in values):  # lists, as pandas writes them
        tokens = {value: [token.strip(" '\"") for token in value[1:-1].split(",")] for value in values}
    else:
        separators = () if task_type == "classification" else (LIST_SEPARATOR, ";", ",", " ")
        splittings = ({value: value.split(separator) for value in values} for separator in separators)
        lists = (tokens for tokens in splittings if _is_label_list(name, tokens, known_classes))
        tokens = next(lists, {value: [value] for value in values})
    labels = [[token.strip() for token in tokens.get(cell, ()) if token.strip()] for cell in cells]
    label_formats = map_to_canonical_labels(label for row_labels in labels for label in row_labels)
    return [tuple(label_formats[label] for label in row_labels) for row_labels in labels]


def _is_label_list(column: str, tokens: dict[str, list[str]], known_classes: Collection[str]) -> bool:
    """Return whether the tokens of each value are labels, and not the words of one class name such as `Granny Smith`.

    Labels combine freely: there are fewer of them than combinations, and they also occur alone.
    """
    distinct = {token.strip() for parts in tokens.values() for token in parts} - {""}
    if not (lists := [value for value, parts in tokens.items() if len(parts) > 1]):
        return False
    if distinct <= set(known_classes) or set(lists) & set(known_classes):
        return not set(lists) & set(known_classes)
    if all(LIST_SEPARATOR in value for value in lists):
        return True
    is_plural = bool(set(split_words(column)) & {"labels", "tags", "classes", "categories", "targets"})
    occur_alone = 2 * len(distinct & tokens.keys()) > len(distinct)
    combine_freely = 2 * len(distinct) < len(tokens) and len(set(map(len, tokens.values()))) > 2
    return len(distinct) < len(tokens) and (is_plural or occur_alone or combine_freely)


def _add_examples(
    listing: Listing, rows: list[Row], labels: list[tuple[Any, ...]], task_type: TaskType | None, allows_empty: bool
) -> None:
    """Merge the rows of each image, and decide whether several labels of one image are the rule or a conflict."""
    merged: dict[tuple[str, Source], list[int]] = {}
    for index, row in enumerate(rows):
        merged.setdefault((row.split, row.source), []).append(index)
    if listing.task_type == "regression":
        label_sets = {key: sorted({labels[index] for index in indices}) for key, indices in merged.items()}
    else:
        label_sets = {
            key: sorted({label for index in indices for label in labels[index]}) for key, indices in merged.items()
        }
        multiple_count = sum(len(label_set) > 1 for label_set in label_sets.values())
        empty_count = sum(not label_set for label_set in label_sets.values()) * allows_empty
        is_multi_label = multiple_count + empty_count > max(
            MAX_CONFLICT_FRACTION * len(merged), min(len(merged) / 4, 2)
        )
        listing.task_type = task_type or ("multi-label" if is_multi_label else "classification")

    conflicts = []
    for (split, source), indices in merged.items():
        label_set, row = label_sets[split, source], rows[indices[-1]]
        if listing.task_type == "multi-label" or len(label_set) == 1:
            groups = tuple(dict.fromkeys(group for index in indices for group in rows[index].groups))
            example_labels = label_set[0] if listing.task_type == "regression" else tuple(label_set)
            listing.splits.setdefault(split, []).append(Example(source, example_labels, groups))
        elif label_set or allows_empty:
            lines = " and ".join(str(rows[index].line_number) for index in indices)
            found = " and ".join(map(str, label_set)) or "no label"
            conflicts.append(
                f"{row.file}, line{'s' * (len(indices) > 1)} {lines}: {source} has {found}, and is not used"
            )
        else:
            raise InputError(f"{row.location}: {source} has no label")
    listing.notes += conflicts[:20]
    if conflicts and listing.task_type == "classification":
        listing.notes.append(
            f"{len(conflicts):,} images lack a single label. If that is intended, add --task multi-label"
        )
