"""The DataModule of labelled images."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.training import BatchData
from tsformer_vision.data.augmentation import Augmentation
from tsformer_vision.data.batches import RawBatch
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.collation import Collator
from tsformer_vision.data.columns import LabelOptions
from tsformer_vision.data.examples import Example, Listing, TargetEncoder
from tsformer_vision.data.layouts import list_examples
from tsformer_vision.data.preprocessing import Preprocessing, parse_size
from tsformer_vision.data.scan import NO_DIGESTS, Digests, ScannedDataset, scan_dataset, validate_training_set
from tsformer_vision.data.shapes import get_sample_directory
from tsformer_vision.data.sources import Source

log = logging.getLogger(__name__)

CACHE_SCALE = 1.4  # images are cached this much larger than the network's input, so that crops are seldom enlarged
MAX_CACHE_WORKERS, MAX_DECODING_WORKERS = 4, 16
REGRESSION_AUGMENTATION = Augmentation(min_area=0.9, stretch=0, jitter=0)  # size or color may be the target


class ImageData(BatchData):
    """Labelled images. Classes are matched by name, and duplicates of training images are never scored.

    A batch unpacks as `images, targets`: normalized (B, 3, H, W) images, and (B, K) class probabilities.

    Args:
        path: A data set in any layout that `finetune` reads, or `sample:shapes` for synthetic images.
        image_size: The side, or the height and width, that images are classified at. By default, the network's.
        train_size: The same for training, where smaller crops are faster. By default, `image_size`.
        early_sizes: Smaller sizes to train at first. Each, and then `train_size`, takes an equal part of the run.
            A run with a time limit skips them.
        augmentation: The random transforms of training images. For regression, the default only shifts them.
        val_share: The fraction of each class to validate on, if the data set has no validation split.
        batch_size: Images in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the order and the augmentations.
        crop_mode: `squash` resizes the whole image. `center` crops it to the aspect ratio of `image_size`.
        labels: How to read a label file: its columns, its kind of task, and where its images are.
        overlap_copies: Copy batches to a GPU on a CUDA stream of their own, during the previous step.
    """

    def __init__(
        self,
        path: str,
        image_size: int | list[int] | None = None,
        train_size: int | list[int] | None = None,
        early_sizes: Sequence[int | list[int]] = (),
        augmentation: Augmentation | None = None,
        val_share: float = 0.15,
        batch_size: int = 32,
        workers: int = 0,
        seed: int = 0,
        crop_mode: Literal["squash", "center"] = "squash",
        labels: LabelOptions | None = None,
        overlap_copies: bool = False,
    ) -> None:
        super().__init__(batch_size, workers, seed)
        self.path, self.val_share, self.augmentation, self.crop_mode = path, val_share, augmentation, crop_mode
        self.image_size, self.train_size = parse_size(image_size), parse_size(train_size)
        self.early_sizes = [sides for size in early_sizes if (sides := parse_size(size))]
        self.labels, self.overlap_copies = labels, overlap_copies
        self._dataset: ScannedDataset | None = None

    @cached_property
    def listing(self) -> Listing:
        path = get_sample_directory() if self.path == "sample:shapes" else Path(self.path).expanduser()
        return list_examples(path, self.labels)

    @property
    def dataset(self) -> ScannedDataset:
        """Scanned on first use: `validate` and `test` restore the checkpoint, which the scan needs, after `setup`."""
        if self._dataset is not None:
            return self._dataset
        size = self.image_size or self._get_preprocessing().size
        digests = getattr(self.trainer and self.trainer.lightning_module, "training_digests", NO_DIGESTS)
        if self.trainer is None or self.trainer.state.fn == "fit":
            return self.scan(size, digests)
        return self.scan(size, digests, self._get_network_classes(), is_training=False)

    def scan(
        self,
        size: tuple[int, ...],
        earlier_digests: Digests = NO_DIGESTS,
        retained_classes: Sequence[str] = (),
        is_training: bool = True,
    ) -> ScannedDataset:
        """Read every image once, and log what was found. The arguments are those of `scan_dataset`."""
        self.cache = ImageCache(round(CACHE_SCALE * max(*size, *(self.train_size or size))))
        dataset = self._dataset = self._build_dataset(earlier_digests, retained_classes, is_training)
        for line in (dataset.summary, *dataset.notes):
            log.info(line)
        for line in dataset.unreadable:
            log.warning(line)
        return dataset

    def _build_dataset(self, digests: Digests, retained_classes: Sequence[str], is_training: bool) -> ScannedDataset:
        listing, val_fraction = self.listing, self.val_share if is_training or not len(digests) else None
        if is_training:
            validate_training_set(listing, listing.splits.get("train", ()), retained_classes)
        dataset = scan_dataset(listing, self.cache, val_fraction, self.seed, digests, retained_classes)
        if is_training:
            validate_training_set(listing, dataset.splits["train"], retained_classes, dataset.unreadable)
        return dataset

    def suggest_worker_count(self, device_count: int) -> int:
        """Return the loader processes for each device. On a CPU they would only compete with the network for cores.

        Only Linux forks them: elsewhere each would run the caller's script again.
        """
        if not kernels.count_gpus() or sys.platform != "linux":
            return 0
        is_cached = all(example.source in self.cache.entries for example in self.dataset.splits["train"])
        return min(suggested_max_num_workers(device_count), MAX_CACHE_WORKERS if is_cached else MAX_DECODING_WORKERS)

    def adapt_preprocessing(self, preprocessing: Preprocessing) -> Preprocessing:
        """Keep a network's normalization. No border is cut off, since training crops reach the edges."""
        size = self.image_size or preprocessing.size
        return Preprocessing(size, preprocessing.mean, preprocessing.std, crop_mode=self.crop_mode)

    def train_dataloader(self) -> DataLoader:
        examples, is_regression = self.dataset.splits["train"], self.dataset.task_type == "regression"
        augmentation = self.augmentation or (REGRESSION_AUGMENTATION if is_regression else Augmentation())
        collators = [self.build_collator(examples, size, augmentation) for size in (*self.early_sizes, self.train_size)]
        collate_fn = self.schedule_collate_fns(collators, len(examples)) if self.early_sizes else collators[0]
        return self.build_dataloader(collate_fn, len(examples), shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._build_evaluation_loader(self.dataset.splits["val"])

    def test_dataloader(self) -> DataLoader:
        examples = self.dataset.splits["test"]
        require(examples, f"{self.path} has no labelled test split: `tsformer evaluate` scores any labelled images")
        return self._build_evaluation_loader(examples)

    def predict_dataloader(self) -> DataLoader:
        return self.build_index_dataloader(len(self.prediction_sources))

    @cached_property
    def prediction_sources(self) -> list[Source]:
        """The unlabelled images and the test split. Without either, the validation split, or else all images."""
        splits = {name: [example.source for example in examples] for name, examples in self.listing.splits.items()}
        sources = self.listing.unlabelled + splits.get("test", []) or splits.get("val") or splits.get("train")
        require(sources, f"there are no images in {self.path}")
        return sources or []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, RawBatch):
            return batch.copy_to(device, self.overlap_copies)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return batch.finish(self._get_preprocessing()) if isinstance(batch, RawBatch) else batch

    def build_collator(
        self, examples: list[Example], size: tuple[int, ...] | None = None, augmentation: Augmentation | None = None
    ) -> Collator:
        class_names, task_type = self._get_network_classes() or self.dataset.class_names, self.dataset.task_type
        unknown = set(self.listing.get_class_names(examples)) - set(class_names)
        require(not unknown, f"{self.path} has classes that the model lacks, such as {min(unknown, default='')}")
        preprocessing = self._get_preprocessing()
        preprocessing = replace(preprocessing, size=size or preprocessing.size)
        encoder = TargetEncoder(class_names, task_type)
        return Collator(self.cache, examples, encoder, preprocessing, augmentation, finishes=self.trainer is None)

    def _build_evaluation_loader(self, examples: list[Example]) -> DataLoader:
        return self.build_dataloader(self.build_collator(examples), len(examples))

    def _get_network(self) -> Any:
        """Return None without a trainer, and for a user's own module that has no `network`."""
        return getattr(self.trainer and self.trainer.lightning_module, "network", None)

    def _get_network_classes(self) -> list[str]:
        return getattr(self._get_network(), "class_names", [])

    def _get_preprocessing(self) -> Preprocessing:
        return getattr(self._get_network(), "preprocessing", None) or self.adapt_preprocessing(Preprocessing())
