"""Orders the samples of an epoch, and shards each batch among the processes with nothing repeated or lost."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler, SequentialSampler

Indices = NDArray[np.int64]

MAX_IN_MEMORY_SHUFFLE = 2**20  # samples
BUCKET_BATCH_COUNT = 100  # batches that are sorted by length together

PADDING_INDEX = -1
"""The index of a padding sample, which must not count. Every process takes every step, even with an empty shard."""


@dataclass(eq=False)
class ShardedBatchSampler(DistributedSampler):
    """Yields this process's shard of each batch, with its seed. Lightning leaves a DistributedSampler in place."""

    sample_count: int
    epoch_size: int
    batch_size: int
    shuffle: bool
    lengths: Indices | None
    seed: int
    rank: int
    num_replicas: int
    epoch: int = 0
    first_step: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch if self.shuffle else 0

    def __len__(self) -> int:
        return -(-self.epoch_size // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Indices, tuple[int, ...]]]:
        rng, step_count = np.random.default_rng([self.seed, self.epoch]), len(self)
        get_samples = self._draw_permutation(rng)
        batch_order = rng.permutation(step_count) if self.shuffle and self.lengths is not None else range(step_count)
        for step in range(self.first_step, step_count):
            # Even batches: a last one of two or three samples would take as long a step on a far noisier gradient.
            start, stop = ((int(batch_order[step]) + edge) * self.epoch_size // step_count for edge in (0, 1))
            shard = np.array_split(get_samples(np.arange(start, stop)), self.num_replicas)[self.rank]
            yield (
                shard if len(shard) else np.array([PADDING_INDEX]),
                (self.seed, self.shuffle, self.epoch, step, self.rank),
            )

    def _draw_permutation(self, rng: np.random.Generator) -> Callable[[Indices], Indices]:
        """A function from positions in the epoch to sample indices."""
        count = self.sample_count
        if self.lengths is None and not self.shuffle:
            return lambda positions: positions
        if self.lengths is None and count > MAX_IN_MEMORY_SHUFFLE:
            # A stride that is coprime to the sample count visits every sample once, and needs no list.
            min_stride, offset = int(count * rng.uniform(0.3, 0.7)), int(rng.integers(count))
            stride = next(stride for stride in itertools.count(min_stride) if math.gcd(stride, count) == 1)
            return lambda positions: ((positions.astype(object) * stride + offset) % count).astype(np.int64)
        order = rng.choice(count, self.epoch_size, replace=False) if self.shuffle else np.arange(self.epoch_size)
        if self.lengths is not None:
            buckets = np.arange(self.epoch_size) // (BUCKET_BATCH_COUNT * self.batch_size)
            order = order[np.lexsort((self.lengths[order], buckets))]
        return order.take


class FixedBatchSampler(ShardedBatchSampler, SequentialSampler):  # type: ignore[misc]
    """Repeats the first epoch's batches, for `overfit_batches`. Lightning would replace any other kind of sampler."""

    def set_epoch(self, epoch: int) -> None:
        pass
