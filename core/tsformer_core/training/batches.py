"""The base of the data modules, which collate a whole batch at a time from its sample indices."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tsformer_core.errors import require
from tsformer_core.kernels import copy_to_device
from tsformer_core.runtime.nested import map_tensors
from tsformer_core.training import workers
from tsformer_core.training.samplers import PADDING_INDEX, FixedBatchSampler, Indices, ShardedBatchSampler

__all__ = ["PADDING_INDEX", "BatchData", "CollateFn", "Indices", "Random"]

CollateFn = Callable[[Indices, "Random"], Any]


class Random(np.random.Generator):
    """Random numbers for one process's shard of one batch. It knows that batch's `epoch`, and its `step` in it."""

    def __init__(self, *key: int) -> None:
        super().__init__(np.random.PCG64(key))
        self.epoch_key, (self.epoch, self.step) = key[:3], key[2:4]

    def get_sample_seeds(self, indices: Indices) -> Indices:
        """A seed for each sample in this epoch, independent of its batch and rank."""
        return (int(np.random.SeedSequence(self.epoch_key).generate_state(1)[0]) << 30) + indices + 1


class BatchData(LightningDataModule):
    """The base of our data modules.

    Args:
        batch_size: Samples in a step, over all devices together. A run is thus the same on any number of them.
        workers: Processes that prepare batches for each device.
        seed: Fixes the order of the samples and their random augmentations.
    """

    def __init__(self, batch_size: int, workers: int = 0, seed: int = 0) -> None:
        super().__init__()
        require(batch_size >= 1, f"the batch size must be at least 1, not {batch_size}")
        self.batch_size = batch_size
        self.workers = workers
        self.seed = seed

    @property
    def task(self) -> Any:
        """The task that this data is attached to."""
        assert self.trainer is not None, "the data module is not attached to a trainer"
        return self.trainer.lightning_module

    @property
    def rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    @property
    def world_size(self) -> int:
        return self.trainer.world_size if self.trainer else 1

    def schedule_collate_fns(self, collate_fns: Sequence[CollateFn], sample_count: int) -> CollateFn:
        """Each of `collate_fns` builds the training batches of an equal part of the run.

        `sample_count` is the size of an epoch. If the run may end at any step, as under a time limit, the last
        function builds all batches.
        """
        trainer, epoch_steps = self.trainer, -(-sample_count // self.batch_size)
        if trainer is None or getattr(self.task, "time_limit", None) is not None:
            return collate_fns[-1]
        limits = (trainer.max_epochs or 0) * epoch_steps, trainer.max_steps * trainer.accumulate_grad_batches
        if max(limits) <= 0:
            return collate_fns[-1]
        return partial(_collate_by_progress, collate_fns, epoch_steps, min(limit for limit in limits if limit > 0))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if device.type == "cpu":  # Lightning would still traverse the batch, which may hold long lists
            return batch
        if isinstance(batch, Tensor | tuple | list | dict) or is_dataclass(batch):
            return map_tensors(partial(copy_to_device, device=device), batch)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def build_index_dataloader(self, sample_count: int) -> DataLoader:
        """Batches of plain indices, for a task that passes them to its predictor."""
        return self.build_dataloader(_collate_indices, sample_count)

    def build_dataloader(
        self,
        collate_fn: CollateFn,
        sample_count: int,
        shuffle: bool = False,
        max_epoch_size: int | None = None,
        lengths: Indices | None = None,
    ) -> DataLoader:
        """Batches that `collate_fn` builds from indices below `sample_count`.

        An epoch draws at most `max_epoch_size` samples. Given their `lengths`, a batch holds samples of similar length.
        """
        trainer, epoch_size = self.trainer, min(sample_count, max_epoch_size or sample_count)
        sampler_class = FixedBatchSampler if getattr(trainer, "overfit_batches", 0) else ShardedBatchSampler
        loader = _ResumableLoader(
            _BatchDataset(collate_fn, epoch_size),
            batch_size=None,
            sampler=sampler_class(
                sample_count, epoch_size, self.batch_size, shuffle, lengths, self.seed, self.rank, self.world_size
            ),
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            worker_init_fn=workers.initialize_worker,
            multiprocessing_context=workers.get_start_method() if self.workers else None,
            pin_memory=self.workers > 0 and trainer is not None and trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # or each epoch would draw from, and so shift, the global random state
        )
        loader.trainer = trainer if shuffle else None
        return loader


def _collate_by_progress(
    collate_fns: Sequence[CollateFn], epoch_steps: int, total_steps: int, indices: Indices, rng: Random
) -> Any:
    part = (rng.epoch * epoch_steps + rng.step) * len(collate_fns) // total_steps
    return collate_fns[min(part, len(collate_fns) - 1)](indices, rng)


def _collate_indices(indices: Indices, rng: Random) -> list[int]:
    return indices[indices != PADDING_INDEX].tolist()


class _ResumableLoader(DataLoader):
    """Starts at the trainer's position in the epoch. That is read at the first batch, after a run has been restored."""

    sampler: ShardedBatchSampler
    trainer: Any

    def __iter__(self) -> Any:
        is_training = getattr(self.trainer, "training", False)
        self.sampler.first_step = self.trainer.fit_loop.epoch_loop.batch_progress.current.ready if is_training else 0
        with workers.prepare_start() if self.num_workers else nullcontext():
            batches = super().__iter__()
        yield from batches

    def state_dict(self) -> dict[str, Any]:
        """There is no state to save, but Lightning recognizes a resumable loader by these two methods."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


@dataclass(eq=False)
class _BatchDataset(Dataset):
    collate_fn: CollateFn
    sample_count: int

    def __len__(self) -> int:
        """Lightning's Tuner stops raising the batch size here."""
        return self.sample_count

    def __getitem__(self, key: tuple[Indices, tuple[int, ...]]) -> Any:
        indices, seed = key
        return self.collate_fn(indices, Random(*seed))
