"""The role of each column of a label file: labels, split, fold or group."""

from dataclasses import dataclass

from tsformer_core.errors import InputError, require
from tsformer_vision.data.examples import SPLIT_WORDS, TaskType, split_words
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.label_files import LabelTable

LABEL_WORDS = {"label", "labels", "class", "classes", "category", "categories", "tag", "tags", "target", "targets"}
GROUP_WORDS = set(
    "group patient subject participant person individual user lesion study case specimen slide video session".split()
)
ID_WORDS = {"id", "ids", "idx", "index", "no", "nr", "number", "num", "name", "code", "uid"}
NOTE_WORDS = {"comment", "comments", "description", "note", "notes", "remark", "remarks", "url"}
MISSING_CELLS = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
BOOLEANS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


@dataclass
class LabelOptions:
    """How to read a label file. Each option is inferred unless it is given.

    Args:
        target: The column of labels, or several columns of 0 and 1 or of regression targets.
        group: Columns such as `patient`: images that share a value stay in one split. An empty list means none.
        task: `classification`, `multi-label` or `regression`.
        image_root: The directory that the paths are relative to. By default, the images are found beside the file.
        encoding: The encoding of a file that is not UTF-8, UTF-16 or Windows-1252.
    """

    target: list[str] | None = None
    group: list[str] | None = None
    task: TaskType | None = None
    image_root: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        self.target, self.group = ([names] if isinstance(names, str) else names for names in (self.target, self.group))
        require(
            self.task in (None, "classification", "multi-label", "regression"),
            f"--task must be classification, multi-label or regression, not {self.task}",
        )


def get_column(table: LabelTable, name: str) -> list[str] | None:
    """Return the cells of the column that is called `name` in any letter case."""
    if name in table.columns:
        return table.columns[name]
    return next((cells for other, cells in table.columns.items() if other.casefold() == name.casefold()), None)


def find_named_label_columns(table: LabelTable, options: LabelOptions) -> list[str]:
    """Return the columns that `--target` or their own header declare to be labels."""
    if options.target:
        return options.target if all(get_column(table, name) is not None for name in options.target) else []
    words = {name: set(split_words(name)) for name, cells in table.columns.items() if any(cells)}
    names = [name for name in words if words[name] & LABEL_WORDS and words[name] <= LABEL_WORDS | ID_WORDS]
    return names or [name for name in words if words[name] & LABEL_WORDS]


def find_label_columns(table: LabelTable, options: LabelOptions) -> list[str]:
    """Return one column of labels, several columns of 0 and 1, or none if the table has no labels.

    Raises:
        InputError: Several columns could hold the labels.
    """
    names = find_named_label_columns(table, options)
    if options.target:
        return names
    if not names:
        reserved = {*find_split_columns(table), *(options.group or ())}
        names = [
            name for name, cells in table.columns.items() if name not in reserved and not _is_metadata(name, cells)
        ]
        if len(table.columns) > 1:  # an only column holds the labels, whatever its header
            names = [name for name in names if not (_is_group_name(name) or NOTE_WORDS & set(split_words(name)))]
    if len(names) < 2 or all(is_binary(table.columns[name]) for name in names):
        return names
    rows = set(zip(*(table.columns[name] for name in names), strict=True))
    if len(rows) <= len(table.sources) / 2 and all(len(set(table.columns[name])) == len(rows) for name in names):
        return [min(names, key=lambda name: all(map(str.isdigit, table.columns[name])))]  # a class's name and its index
    raise InputError(f"{table.file}: name the column of labels with --target: it could be any of {_join(names)}")


def find_split_columns(table: LabelTable) -> list[str]:
    """Return the columns that assign rows to splits or folds, the most explicit first."""
    ranks = {}
    for name, cells in table.columns.items():
        words, values = set(split_words(name)), {cell.casefold() for cell in cells} - {""}
        is_label = bool(words & LABEL_WORDS)
        if words & {"split", "partition", "subset"} and len(words) <= 2 and not is_label:
            ranks[name] = 0
        elif values & {"train", "training"} and values <= SPLIT_WORDS.keys() and not is_label:
            ranks[name] = 1
        elif "is" in words and len(words) == 2 and words & SPLIT_WORDS.keys() and is_binary(cells):
            ranks[name] = 2
        elif words & {"fold", "kfold"}:
            ranks[name] = 3
    return sorted((name for name in ranks if any(table.columns[name])), key=ranks.__getitem__)


def read_splits(table: LabelTable) -> list[str | None]:
    """Return the split of each row, or None where the table names none. The lowest fold is the validation split."""
    for name in find_split_columns(table)[:1]:
        words, cells = split_words(name), [cell.casefold() for cell in table.columns[name]]
        if "is" in words and is_binary(cells):
            split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), "train")
            other = "test" if split == "train" else "train"
            return [split if BOOLEANS.get(cell) else other for cell in cells]
        if {"fold", "kfold"} & set(words) and not set(cells) & SPLIT_WORDS.keys():
            folds = sorted(set(cells) - {"", "-1"}, key=lambda fold: (len(fold), fold))
            return ["val" if len(folds) > 1 and cell == folds[0] else table.split for cell in cells]
        for line, cell in zip(table.line_numbers, cells, strict=True):
            if cell and cell not in SPLIT_WORDS:
                raise InputError(f"{table.file}, line {line}: column {name} must be train, val or test, not {cell!r}")
        return [SPLIT_WORDS.get(cell, table.split) for cell in cells]
    return [table.split] * len(table.sources)


def find_group_columns(table: LabelTable, options: LabelOptions, label_columns: list[str]) -> list[str]:
    if options.group is not None:
        return [name for name in options.group if get_column(table, name) is not None]
    names = [name for name in table.columns if _is_group_name(name) and name not in label_columns]
    labels = table.columns.get(label_columns[0], ()) if len(label_columns) == 1 else ()

    def is_superclass(name: str) -> bool:
        pairs = set(zip(labels, table.columns[name], strict=False))
        return name.casefold() == "group" and 0 < len(pairs) == len(set(labels))

    return [name for name in names if not is_superclass(name)]


def read_groups(table: LabelTable, names: list[str]) -> list[tuple[str, ...]]:
    """pandas writes the id 12 as 12.0 in a column that has gaps."""
    columns = [
        (name.casefold(), [cell.casefold().removesuffix(".0") for cell in get_column(table, name) or ()])
        for name in names
    ]
    return [
        tuple(f"{name}={cells[index]}" for name, cells in columns if cells[index] not in MISSING_CELLS)
        for index in range(len(table.sources))
    ]


def validate_column_names(tables: list[LabelTable], options: LabelOptions) -> None:
    """Raise `InputError` for a column in `options` that no table has."""
    for option, names in (("--target", options.target), ("--group", options.group)):
        for name in names or ():
            if all(get_column(table, name) is None for table in tables):
                known = _join([column for table in tables for column in table.columns]) or "none"
                raise InputError(f"{option} {name}: no label file has that column. The columns are: {known}")


def is_binary(cells: list[str]) -> bool:
    return all(not cell or cell.casefold() in BOOLEANS for cell in set(cells))


def _is_group_name(name: str) -> bool:
    words = {word if word in GROUP_WORDS else word.removesuffix("id") or word for word in split_words(name)} - ID_WORDS
    return len(words) == 1 and words <= GROUP_WORDS


def _is_metadata(name: str, cells: list[str]) -> bool:
    """Return whether a column is empty, a row number, an id of each row, or the path of another image."""
    words = set(split_words(name))
    is_row_number = cells in ([str(index + first) for index in range(len(cells))] for first in (0, 1))
    is_id = bool(words & {"id", "index", "idx", "uid", "unnamed"}) and len(set(cells)) == len(cells)
    return not any(cells) or (is_row_number and len(cells) > 2) or is_id or has_image_suffix(cells[0])


def _join(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)
