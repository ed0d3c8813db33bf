"""Labelled images, and their labels as tensors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsformer_vision.data.sources import Source

TaskType = Literal["classification", "multi-label", "regression"]

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev"), "val")


class Example(NamedTuple):
    """`labels` holds class names, or for regression one number per target. Sharing a group means sharing a split."""

    source: Source
    labels: tuple[Any, ...]
    groups: tuple[str, ...] = ()


type Splits = dict[str, list[Example]]


@dataclass
class Listing:
    """A data set before any image is decoded.

    Attributes:
        path: What the user named.
        splits: The labelled images. Those that the data set assigns to no split are in `train`.
        task_type: What the labels are.
        target_names: The columns of a regression.
        unlabelled: Images without a label, such as a competition's test set.
        label_files: The files that the labels were read from.
        notes: Messages for the user.
    """

    path: Path
    splits: Splits
    task_type: TaskType = "classification"
    target_names: list[str] = field(default_factory=list)
    unlabelled: list[Source] = field(default_factory=list)
    label_files: list[Source] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def get_class_names(self, examples: Sequence[Example]) -> list[str]:
        """Return the name of each output of a model that is trained on `examples`."""
        return self.target_names or sorted({label for example in examples for label in example.labels})

    def get_input_files(self) -> list[Path]:
        """Return everything that an output must not overwrite."""
        labelled = (example.source for examples in self.splits.values() for example in examples)
        sources = (self.path, *self.label_files, *self.unlabelled, *labelled)
        return [source if isinstance(source, Path) else source.archive for source in sources]


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a file or column name, in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def find_split(name: str) -> str | None:
    """Return the one split that `name` mentions, as `seg_train` and `val2017` do."""
    splits = {SPLIT_WORDS.get(word.removesuffix("set")) for word in split_words(name)} - {None}
    return splits.pop() if len(splits) == 1 else None


class TargetEncoder:
    """Converts examples to (N, K) targets: multi-hot rows, or for regression the values."""

    def __init__(self, class_names: Sequence[str], task_type: TaskType) -> None:
        self.class_indices: Mapping[str, int] = {name: index for index, name in enumerate(class_names)}
        self.class_count, self.task_type = len(class_names), task_type

    def __call__(self, examples: Sequence[Example]) -> Tensor:
        targets = np.zeros((len(examples), self.class_count), np.float32)
        for row, example in zip(targets, examples, strict=True):
            if self.task_type == "regression":
                row[:] = example.labels
            else:
                row[[self.class_indices[label] for label in example.labels]] = 1
        return torch.from_numpy(targets)
