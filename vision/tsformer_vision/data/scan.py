"""One pass over every image before training: which are readable, which are duplicates, and which are held out."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tsformer_core.errors import InputError, require
from tsformer_core.runtime.progress import create_progress_bar
from tsformer_vision.data import duplicates
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.examples import SPLIT_NAMES, Example, Listing, Splits, TaskType
from tsformer_vision.data.images import load_image, map_in_threads
from tsformer_vision.data.sources import Source
from tsformer_vision.data.splits import draw_validation_split, join_groups

MAX_CACHED_IMAGES = 30_000  # of a larger set the cache would hold too little to repay a full decode before training
CHUNK_SIZE = 16

type Digests = NDArray[np.int64]
NO_DIGESTS: Digests = np.zeros(0, np.int64)


@dataclass(frozen=True)
class ScannedDataset:
    """The examples to use, with what the user should know about them.

    Attributes:
        splits: `train`, `val` and `test`, of which the last two may be empty.
        class_names: The name of each output.
        task_type: What the labels are.
        summary: One line with the sizes.
        notes: Further messages.
        unreadable: One message for each image that cannot be decoded.
        is_validation_drawn: `val` was drawn from the training images.
        training_digests: Of the files that the model is or was trained on, their duplicates and their groups.
    """

    splits: Splits
    class_names: list[str]
    task_type: TaskType
    summary: str
    notes: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    is_validation_drawn: bool = False
    training_digests: Digests = field(default_factory=NO_DIGESTS.copy)


def compute_digest(source: Source) -> int:
    """Return 64 bits of the SHA-256 of the file, or 0 if it cannot be read."""
    with suppress(OSError), source.open("rb") as stream:
        return int.from_bytes(hashlib.file_digest(stream, "sha256").digest()[:8], signed=True)  # type: ignore[call-overload]
    return 0


def scan_dataset(
    listing: Listing,
    cache: ImageCache,
    val_fraction: float | None,
    seed: int,
    earlier_digests: Digests = NO_DIGESTS,
    retained_classes: Sequence[str] = (),
) -> ScannedDataset:
    """Decode every image, fill `cache`, and choose the splits.

    No image is held out if it is related to a training image, or to one of `earlier_digests`, which the model has
    already been trained on. A `val_fraction` of None holds out all that are unrelated to `earlier_digests`.
    `retained_classes` stay outputs of the model even if they have no images.
    """
    examples, splits, fingerprints, digests, unreadable = _read_images(listing.splits, cache)
    require(examples, f"{listing.path} has no readable labelled images{f' ({unreadable[0]})' if unreadable else ''}")
    training_examples = [examples[index] for index in np.flatnonzero(splits == "train")]
    class_names = listing.get_class_names(training_examples)
    class_names = listing.target_names or sorted({*class_names, *retained_classes})
    near, same = duplicates.find_duplicates(fingerprints)
    is_regression, is_earlier = listing.task_type == "regression", np.isin(digests, earlier_digests)
    notes = listing.notes + _describe_duplicates(examples, near, same)

    known_classes, grouped = set(class_names), join_groups(same, examples)
    is_unknown = np.array([not (is_regression or known_classes.issuperset(example.labels)) for example in examples])
    for split, earlier_splits in (("test", ["train", "val"]), ("val", ["train"])):
        earlier_names, is_used = (
            " or ".join(map(SPLIT_NAMES.__getitem__, earlier_splits)),
            np.isin(splits, earlier_splits),
        )
        for is_excluded, reason in (
            (np.isin(same, same[is_used]), f"duplicate {earlier_names} images"),
            (np.isin(grouped, grouped[is_used]), f"share a group with {earlier_names} images"),
            (np.isin(grouped, grouped[is_earlier]), "the checkpoint was trained on"),
            (is_unknown, "are of a class with no training images"),
        ):
            if len(indices := np.flatnonzero(is_excluded & (splits == split))):
                example = examples[indices[0]].source
                notes.append(
                    f"not scored: {len(indices):,} {SPLIT_NAMES[split]} images that {reason}, such as {example}"
                )
                splits[indices] = ""

    if is_drawn := "val" not in splits and bool(training_examples):
        indices, components = np.flatnonzero(splits == "train"), join_groups(near, examples)
        strata = [("",) if is_regression else example.labels or ("",) for example in training_examples]
        is_eligible = ~np.isin(components[indices], components[is_earlier])
        if val_fraction is not None:
            is_eligible = draw_validation_split(strata, components[indices], is_eligible, val_fraction, seed)
        splits[indices[is_eligible]] = "val"
        is_crowded = (splits == "train") & (np.bincount(near)[near] > max(len(indices) / len(class_names) / 2, 20))
        if is_crowded.sum() > len(indices) / 5:
            notes.append(
                f"{is_crowded.sum():,} images are too similar to be split, and are only trained on: "
                "validation uses the atypical ones, and a val/ directory would be more representative"
            )
        if is_earlier.any():
            notes.append(f"the checkpoint was trained on {is_earlier.sum():,} of the images, so those are not held out")

    chosen = {split: [examples[index] for index in np.flatnonzero(splits == split)] for split in SPLIT_NAMES}
    is_drawn = is_drawn and bool(chosen["val"])
    summary = summarize_splits(chosen, class_names, listing.task_type) + " (validation drawn from yours)" * is_drawn
    notes += [] if is_regression else _describe_balance(chosen, class_names)
    training_digests = np.union1d(digests[np.isin(grouped, grouped[splits == "train"])], earlier_digests)
    return ScannedDataset(
        chosen, class_names, listing.task_type, summary, notes, unreadable, is_drawn, training_digests
    )


def validate_training_set(
    listing: Listing, examples: Sequence[Example], retained_classes: Sequence[str] = (), unreadable: Sequence[str] = ()
) -> None:
    cause = f" ({unreadable[0]})" if unreadable else ""
    if listing.task_type == "regression":
        is_varied = len({example.labels for example in examples}) > 1
        require(is_varied, f"{listing.path} needs training images with at least two different targets{cause}")
    else:
        require(
            examples and len({*listing.get_class_names(examples), *retained_classes}) > 1,
            f"{listing.path} needs readable training images of at least two classes, "
            f"in a directory for each class or in a CSV file of path,label{cause}",
        )


def summarize_splits(splits: Splits, class_names: list[str], task_type: TaskType) -> str:
    outputs = f"{len(class_names):,} classes{', several to an image' * (task_type == 'multi-label')}"
    outputs = f"regression on {', '.join(class_names)}" if task_type == "regression" else outputs
    sizes = ", ".join(f"{len(splits[split]):,} {name}" for split, name in SPLIT_NAMES.items() if splits.get(split))
    return f"{outputs}; {sizes} images"


def _read_images(
    listed_splits: Splits, cache: ImageCache
) -> tuple[list[Example], NDArray[np.str_], NDArray[np.uint8], Digests, list[str]]:
    """Return the readable examples with their splits, fingerprints and digests, and a message for each other one."""
    listed = [(split, example) for split in SPLIT_NAMES for example in listed_splits.get(split, ())]
    is_cached = len(listed) - len(listed_splits.get("test", ())) <= MAX_CACHED_IMAGES
    min_side = cache.min_side if is_cached else duplicates.SIDE

    def read_chunk(chunk: Sequence[tuple[str, Example]]) -> tuple[list, list[Image.Image], np.ndarray, list[str]]:
        rows, images, errors = [], [], []
        for split, example in chunk:
            try:
                images.append(load_image(example.source, min_side))
                rows.append((split, example, compute_digest(example.source)))
            except InputError as error:
                errors.append(str(error))
        return rows, images, duplicates.compute_fingerprints(images), errors

    examples: list[Example] = []
    splits, digests, unreadable = [], [], []
    fingerprints = np.empty((len(listed), duplicates.FINGERPRINT_SIZE), np.uint8)
    block_size = min(max(2**21 // min_side**2, 1), 16)  # bounds the decoded pixels in memory
    with create_progress_bar("reading", len(listed)) as bar:
        for rows, images, chunk_fingerprints, errors in map_in_threads(
            read_chunk, batched(listed, CHUNK_SIZE), block_size, prefetch=True
        ):
            fingerprints[len(examples) : len(examples) + len(rows)] = chunk_fingerprints
            for (split, example, digest), image in zip(rows, images, strict=True):
                if is_cached and split != "test":
                    cache.add(example.source, image)
                examples.append(example)
                splits.append(split)
                digests.append(digest)
            unreadable += errors
            bar.update(len(rows) + len(errors))
    return examples, np.array(splits, "U5"), fingerprints[: len(examples)], np.array(digests, np.int64), unreadable


def _describe_duplicates(examples: list[Example], near: NDArray[np.int64], same: NDArray[np.int64]) -> list[str]:
    duplicate_count, notes = len(same) - len(np.unique(same)), []
    near_count = max(len(np.unique(same)) - len(np.unique(near)), 0)
    if duplicate_count or near_count:
        notes.append(f"{duplicate_count:,} images duplicate another, and {near_count:,} are near-duplicates")
    pairs = ((examples[index], example) for example, index in zip(examples, same.tolist(), strict=True))
    if conflicts := [(one.source, other.source) for one, other in pairs if one.labels != other.labels]:
        one_source, other_source = conflicts[0]
        notes.append(f"{len(conflicts):,} duplicates differ in their labels, such as {one_source} and {other_source}")
    return notes


def _describe_balance(splits: Splits, class_names: list[str]) -> list[str]:
    counts, notes = Counter(label for example in splits["train"] for label in example.labels).most_common(), []
    if counts and counts[0][1] > counts[-1][1]:
        (common, max_count), (rare, min_count) = counts[0], counts[-1]
        notes.append(f"classes have from {min_count:,} ({rare}) to {max_count:,} ({common}) training images")
    scored = {label for example in splits["val"] for label in example.labels}
    if absent := [name for name in class_names if name not in scored]:
        notes.append(f"{len(absent):,} classes have no validation images and are not scored, such as {absent[0]}")
    return notes
