"""Data sets as they are downloaded: class directories, split directories, label files and archives."""

from collections.abc import Collection, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tsformer_core.errors import InputError, require
from tsformer_vision.data import columns
from tsformer_vision.data.columns import LabelOptions
from tsformer_vision.data.examples import SPLIT_WORDS, Example, Listing, find_split, split_words
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.label_files import LabelTable, read_label_table
from tsformer_vision.data.labels import add_labelled_tables, normalize_label
from tsformer_vision.data.locator import ImageLocator
from tsformer_vision.data.sources import Source, get_virtual_path
from tsformer_vision.data.tree import MAX_IMAGES, Directory, is_tree, read_tree

MAX_CLASSES = 30_000
MAX_TEXT_FILES = 20  # a directory with more holds a caption or the boxes of each image
# A directory whose name has only these words is probably a container, and no class.
CONTAINER_WORDS = set(
    "all batch data dataset files fold image images img imgs jpeg jpg part photos png seg set".split()
)
CONTAINER_WORDS |= {"shard", "unlabeled", "unlabelled", "zip"}
LABEL_FILE_WORDS = set("annotation annotations classes groundtruth label labels metadata truth".split())
IGNORED_FILE_WORDS = {"submission", "readme", "license", "prediction", "predictions"}


class ClassDirectory(NamedTuple):
    """A directory whose images share a label. `split` is None if no directory names one."""

    directory: Directory
    label: str
    split: str | None


def list_examples(path: Path, options: LabelOptions | None = None, known_classes: Collection[str] = ()) -> Listing:
    """List a directory, a zip archive or a label file, without decoding any image.

    `known_classes` are those of a model, which settle whether a cell with spaces is one label or several.
    """
    options, listing = options or LabelOptions(), Listing(path, {})
    require(path.exists(), f"cannot read {path}: there is no such file or directory")
    if is_tree(path):
        _read_data_set(read_tree(path), listing, options, known_classes)
    else:
        require(not has_image_suffix(path.name), f"{path} is a single image: name a directory or a label file")
        image_root = _get_image_root(options)
        locator = ImageLocator(partial(read_tree, image_root or path.parent))
        table = read_label_table(path, find_split(path.stem), locator, options.encoding, image_root)
        if table is None:
            raise InputError(f"{path} is neither a directory nor a table with the path or name of an image in each row")
        table.split = None
        columns.validate_column_names([table], options)
        if not add_labelled_tables(listing, [table], options, known_classes):
            _label_by_parent_directory(table, listing, options)
    examples = [example for split in listing.splits.values() for example in split]
    require(len(examples) <= MAX_IMAGES, f"{path} has more than {MAX_IMAGES:,} images")
    require(len(listing.get_class_names(examples)) <= MAX_CLASSES, f"{path} has more than {MAX_CLASSES:,} classes")
    listing.unlabelled = list(dict.fromkeys(listing.unlabelled))
    if listing.unlabelled and examples:
        listing.notes.append(
            f"skipped {len(listing.unlabelled):,} images with no label, such as {listing.unlabelled[0]}"
        )
    return listing


def _get_image_root(options: LabelOptions) -> Path | None:
    image_root = Path(options.image_root).expanduser() if options.image_root else None
    require(
        image_root is None or (image_root.exists() and is_tree(image_root)),
        f"--image-root {image_root} is no directory",
    )
    return image_root


def _read_data_set(root: Directory, listing: Listing, options: LabelOptions, known_classes: Collection[str]) -> None:
    """Class directories give the labels, unless there are none or a label file that covers them declares its own."""
    directory_notes: list[str] = []
    class_directories = list(_find_class_directories(root, directory_notes))
    has_classes = _are_class_names({entry.label for entry in class_directories}, known_classes)
    label_tables = tables = _read_label_tables(root, options, has_classes)
    columns.validate_column_names(tables, options)
    if has_classes:
        label_tables = [table for table in tables if columns.find_named_label_columns(table, options)]
        covered_count = sum(len(table.sources) for table in label_tables)
        if not options.target and 2 * covered_count <= sum(entry.directory.image_count for entry in class_directories):
            label_tables = []

    if add_labelled_tables(listing, label_tables, options, known_classes):
        file_names = ", ".join(map(str, listing.label_files[:3])) + ", ..." * (len(listing.label_files) > 3)
        listing.notes.insert(0, f"the labels are from {file_names}")
        if has_classes and listing.task_type == "classification":  # a split may have directories in place of a file
            unlisted = [entry for entry in class_directories if entry.split and entry.split not in listing.splits]
            _add_class_directories(listing, unlisted, [], options)
    else:
        require(options.task != "regression", f"{root.path} has no label file with the targets of a regression")
        listing.notes += directory_notes
        _add_class_directories(listing, class_directories, tables, options)

    labelled = {example.source for examples in listing.splits.values() for example in examples}
    test_directories = [child for child, split in _find_split_directories(_unwrap(root)).items() if split == "test"]
    candidates = [
        image for directory in (test_directories if labelled else [root]) for image in directory.list_images()
    ]
    listing.unlabelled = [image for image in listing.unlabelled + candidates if image not in labelled]


def _are_class_names(names: set[str], known_classes: Collection[str]) -> bool:
    """`images_001` and `images_002` are parts of one collection, and so are `HAM_part_1` and `HAM_part_2`."""
    word_sets = {frozenset(split_words(name)) for name in names}
    are_parts = len(word_sets) == 1 and bool(CONTAINER_WORDS.intersection(*word_sets))
    return not are_parts and sum(not _is_container_name(name) for name in names) > (0 if known_classes else 1)


def _add_class_directories(
    listing: Listing, class_directories: list[ClassDirectory], tables: list[LabelTable], options: LabelOptions
) -> None:
    """`tables` contribute only splits and groups."""
    splits: dict[Source, str | None] = {}
    groups: dict[Source, tuple[str, ...]] = {}
    for table in tables:
        splits.update(pair for pair in zip(table.sources, columns.read_splits(table), strict=True) if pair[1])
        if names := columns.find_group_columns(table, options, []):
            groups.update(zip(table.sources, columns.read_groups(table, names), strict=True))
            listing.notes.append(f"images with the same {' or '.join(names)} in {table.file} stay in one split")
        listing.label_files.append(table.file)
    for directory, label, split in class_directories:
        labels = (normalize_label(label),)
        for image in directory.list_images():
            example = Example(image, labels, groups.get(image, ()))
            listing.splits.setdefault(split or splits.get(image) or "train", []).append(example)
    if options.task == "multi-label":
        listing.task_type = options.task


def _label_by_parent_directory(table: LabelTable, listing: Listing, options: LabelOptions) -> None:
    """A list of paths without labels, such as `cat/1.jpg`, stands for class directories."""
    labels = [get_virtual_path(source).parent.name for source in table.sources]
    if len({label for label in labels if not _is_container_name(label)}) > 1:
        table.columns["label"] = labels
        add_labelled_tables(listing, [table], options, labels)
    else:
        listing.unlabelled += table.sources


def _find_class_directories(root: Directory, notes: list[str]) -> Iterator[ClassDirectory]:
    root = _unwrap(root)
    split_directories = _find_split_directories(root)
    others = [child for child in root.image_directories if child not in split_directories]
    found: dict[str, Directory] = {}
    for directory, split in split_directories.items():
        parent = _unwrap(directory, is_split=True)
        children = _select_classes(parent, parent.image_directories, notes)
        if children and (other := found.setdefault(split, directory)) is not directory:
            raise InputError(f"{root.path} has two directories for one split: {other.path.name}, {directory.path.name}")
        yield from (ClassDirectory(child, child.path.name, split) for child in children)
    if "train" in split_directories.values():
        if others:
            notes.append(f"skipped directories that are no split: {', '.join(other.path.name for other in others)}")
        return
    nested = []
    for directory in _select_classes(root, others, notes):
        inner_splits = _find_split_directories(directory)  # as in cat/train and cat/test
        if inner_splits and len(inner_splits) == len(directory.image_directories) and not directory.images:
            yield from (ClassDirectory(child, directory.path.name, split) for child, split in inner_splits.items())
        else:
            nested += directory.image_directories
            yield ClassDirectory(directory, directory.path.name, None)
    if nested:
        notes.append(f"only top-level directories are classes, and not those like {nested[0].path}")


def _select_classes(parent: Directory, children: list[Directory], notes: list[str]) -> list[Directory]:
    """An only child with a name like `images` is no class."""
    if len(children) == 1 and _is_container_name(children[0].path.name):
        return []
    if parent.images and children:
        notes.append(f"skipped {len(parent.images):,} images in {parent.path} that are in no class directory")
    return children


def _unwrap(directory: Directory, is_split: bool = False) -> Directory:
    """Descend through wrapper directories, each of which holds nothing but the next."""
    while len(children := directory.image_directories) == 1 and children[0].image_count > len(directory.images):
        child, name = children[0], children[0].path.name
        if is_split:
            is_wrapper = _is_container_name(name) or name == directory.path.name
        else:
            is_wrapper = name.lower() not in SPLIT_WORDS
        if not (is_wrapper and child.image_directories):
            break
        directory = child
    return directory


def _find_split_directories(directory: Directory) -> dict[Directory, str]:
    """Among cars and boats, `train` is a class, and so is `valid` beside `invalid`."""
    children = directory.image_directories
    named = {child: split for child in children if (split := find_split(child.path.name))}
    if 2 * len(named) > len(children) and (len(set(named.values())) > 1 or len(children) == 1):
        return named
    plain = {child: split for child, split in named.items() if _is_container_name(child.path.name)}
    certain = {
        child: split
        for child, split in plain.items()
        if child.image_directories
        or child.path.name.lower() not in SPLIT_WORDS
        or (len(children) > 2 and child.path.name.lower() in ("test", "val", "validation"))
    }
    return plain if "train" in certain.values() else certain


def _is_container_name(name: str) -> bool:
    """Return whether `name` has only words like `images`, `part` and `train`."""
    words = {word.removesuffix("set") or word for word in split_words(name)}
    return bool(words) and name.isascii() and words <= CONTAINER_WORDS | SPLIT_WORDS.keys()


def _read_label_tables(root: Directory, options: LabelOptions, has_classes: bool) -> list[LabelTable]:
    """Beside class directories, only files with a name like `labels` or `train` count."""
    image_root, tables = _get_image_root(options), []
    get_locator = cache(lambda scope: ImageLocator(partial(read_tree, image_root) if image_root else lambda: scope))
    for file, scope, split in _find_label_files(root, None):
        words = set(split_words(get_virtual_path(file).stem))
        is_named = bool(words & LABEL_FILE_WORDS or words & SPLIT_WORDS.keys())
        if words & IGNORED_FILE_WORDS or (has_classes and not is_named and not (options.target or options.group)):
            continue
        try:
            table = read_label_table(file, split, get_locator(scope), options.encoding, image_root)
        except InputError:
            if is_named or not file.name.lower().endswith(".txt"):
                raise
            continue
        if table is not None and "probability" not in table.columns:  # that would be the output of `classify`
            tables.append(table)
    return tables


def _find_label_files(directory: Directory, split: str | None) -> Iterator[tuple[Source, Directory, str | None]]:
    """Yield each label file with the directory to find its images in, and with the split that its path names."""
    owners = [directory, *(inner for child in directory.children if not child.image_count for inner in child.walk())]
    for owner in owners:
        is_crowded = sum(file.name.lower().endswith(".txt") for file in owner.label_files) > MAX_TEXT_FILES
        owner_split = (find_split(owner.path.name) if owner is not directory else None) or split
        for file in owner.label_files:
            if not (is_crowded and file.name.lower().endswith(".txt")):
                yield file, directory, find_split(get_virtual_path(file).stem) or owner_split
    children, split_directories = directory.image_directories, _find_split_directories(directory)
    for child in children:
        is_split = child in split_directories and (len(children) > 1 or _is_container_name(child.path.name))
        if is_split or len(children) == 1 or _is_container_name(child.path.name):
            yield from _find_label_files(child, split_directories[child] if is_split else split)
