"""The bases of the detection, restoration and point cloud tasks and data modules."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tsformer_core.errors import require
from tsformer_core.training import BatchData, Task
from tsformer_core.training.batches import PADDING_INDEX, Indices, Random
from tsformer_vision.data.examples import SPLIT_NAMES
from tsformer_vision.datasets import Dataset, HasSource
from tsformer_vision.samples import get_sample_path

log = logging.getLogger(__name__)


class SplitData[E: HasSource](BatchData):
    """A data set with a training, a validation and a test split. A subclass lists, reads and collates examples.

    Attributes:
        predictor: In `collate`, the task's predictor, which has the class names and the preprocessing of the model.
    """

    predictor: Any
    noun: ClassVar[str] = "images"
    min_epoch_size: ClassVar[int] = 1  # a smaller training set is repeated

    def __init__(self, path: str, batch_size: int, workers: int, seed: int) -> None:
        super().__init__(batch_size, workers, seed)
        self.path = path

    def list_examples(self, path: Path) -> Dataset[E]:
        """Find the examples, without reading their images or points."""
        raise NotImplementedError

    def scan(self, dataset: Dataset[E]) -> None:
        """Read each example once, and prepare the splits."""
        raise NotImplementedError

    def collate(self, examples: list[E], weights: Tensor, rng: Random, is_training: bool) -> Any:
        """Build a batch. `weights` is 0 for a padding example, and 1 for the others."""
        raise NotImplementedError

    def collect_inputs(self, path: Path) -> Sequence[Any]:
        """Find the files that `lightning predict` passes to the predictor."""
        raise NotImplementedError

    @cached_property
    def listing(self) -> Dataset[E]:
        return self.list_examples(get_sample_path(self.path))

    @cached_property
    def dataset(self) -> Dataset[E]:
        """`listing`, after `scan`."""
        self.scan(self.listing)
        log.info(self.listing.summarize(self.noun))
        self.listing.log_messages()
        return self.listing

    @cached_property
    def prediction_inputs(self) -> Sequence[Any]:
        return self.collect_inputs(get_sample_path(self.path))

    def train_dataloader(self) -> DataLoader:
        count = len(self.dataset.splits["train"])
        return self.build_dataloader(self._bind_split("train"), -(-self.min_epoch_size // count) * count, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        count = len(self.dataset.splits["val"])
        return self.build_dataloader(self._bind_split("val"), count)

    def test_dataloader(self) -> DataLoader:
        require(self.dataset.splits["test"], f"{self.path} has no labelled {SPLIT_NAMES['test']} split")
        return self.build_dataloader(self._bind_split("test"), len(self.dataset.splits["test"]))

    def predict_dataloader(self) -> DataLoader:
        return self.build_index_dataloader(len(self.prediction_inputs))

    def _bind_split(self, split: str) -> Callable[[Indices, Random], Any]:
        """The result holds a copy of this module without the trainer and the network, for the loader processes."""
        detached = copy.copy(self)
        detached.trainer, detached.predictor = None, replace(self.task.predictor, network=None)
        return partial(detached._collate_indices, split)

    def _collate_indices(self, split: str, indices: Indices, rng: Random) -> Any:
        examples = self.dataset.splits[split]
        weights = torch.from_numpy((indices != PADDING_INDEX).astype(np.float32))
        return self.collate([examples[index % len(examples)] for index in indices], weights, rng, split == "train")


class PredictorTask(Task):
    """A task whose checkpoints hold the metadata of its `predictor`. A subclass adds `loss` and `log_scores`."""

    predictor: Any

    def adapt_to_data(self, data: Any) -> None:
        """Fit the head and the predictor to a `SplitData`. A second call changes nothing."""

    def log_scores(self, stage: str, batch: Any) -> None:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if stage == "fit" and isinstance(self.data, SplitData):
            self.adapt_to_data(self.data)

    def validation_step(self, batch: Any, index: int) -> None:
        self.log_scores("val", batch)

    def test_step(self, batch: Any, index: int) -> None:
        self.log_scores("test", batch)

    def predict_step(self, batch: Any, index: int) -> Any:
        """Return the predictor's table for our data modules, and otherwise the outputs of the network."""
        if not isinstance(self.data, SplitData):
            return self(batch if isinstance(batch, Tensor) else batch[0])
        predictor = replace(self.predictor, precision=str(self.trainer.precision))
        return predictor.tabulate([self.data.prediction_inputs[index] for index in batch])

    def get_metadata(self) -> dict[str, Any]:
        return self.predictor.get_metadata()

    def load_metadata(self, metadata: dict[str, Any]) -> None:
        self.predictor = self.predictor.from_metadata(self.network, metadata)
