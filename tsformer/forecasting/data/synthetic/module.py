"""An endless supply of synthetic batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from tsformer.forecasting.data.batch import Batch
from tsformer.forecasting.data.synthetic.series import sample_series
from tsformer_core.runtime.nested import map_tensors
from tsformer_core.training import BatchData
from tsformer_core.training.batches import Indices, Random


class Bucket(NamedTuple):
    """A range of history sizes, which are drawn log-uniformly and then capped at `max_size`, and their horizon."""

    min_size: int
    max_size: int
    horizon: int
    max_drawn_size: int


SHORT, MEDIUM, LONG = Bucket(40, 144, 40, 144), Bucket(150, 640, 192, 640), Bucket(650, 2048, 720, 3600)
TINY = Bucket(16, 56, 24, 56)
BUCKET_ORDER = (SHORT, LONG, MEDIUM, LONG, TINY, LONG, SHORT, LONG, MEDIUM, LONG, SHORT, MEDIUM)
SIZE_MULTIPLE = 8
SERIES_OVERHEAD = 450  # what a series costs besides its history, in steps
COVARIATE_PROBABILITY = 0.4
LONG_HORIZON_PROBABILITY = 0.08
GPU_CHUNK_SIZE = 8  # batches that are sampled at once, which amortizes the kernel launches


class SyntheticData(BatchData):
    """Batches of synthetic series, sampled on the training device. A batch has one length and fills a fixed budget.

    Args:
        batch_size: The budget of a batch, over all devices together, in series of 128 steps.
        batches: Batches in an epoch. No epoch repeats another.
        validation_batches: Batches in the fixed validation set.
        workers: Processes that sample batches on the CPU for each device.
        seed: Fixes the series.
        repeats: How often each batch is trained on. Sampling one costs about as much as a step.
    """

    def __init__(
        self,
        batch_size: int = 256,
        batches: int = 1000,
        validation_batches: int = 60,
        workers: int = 0,
        seed: int = 0,
        repeats: int = 1,
    ) -> None:
        super().__init__(batch_size, workers, seed)
        self.batches, self.validation_batches, self.repeats = batches, validation_batches, repeats

    def train_dataloader(self) -> DataLoader:
        return self.build_dataloader(self._build_source(True), self.batches * self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self.build_dataloader(self._build_source(False), self.validation_batches * self.batch_size)

    def _build_source(self, is_training: bool) -> "BatchSource":
        device = torch.device("cpu") if self.workers else self.task.device
        chunking = (GPU_CHUNK_SIZE if device.type == "cuda" else 1, self.repeats) if is_training else (1, 1)
        transform = getattr(self.task, "transform_batch", None)
        return BatchSource(device, self.task.global_rank, self.task.network.horizon, transform, *chunking)


@dataclass
class BatchSource:
    """Takes the buckets in turn. A step's batch depends only on its position in the run, so a run can resume."""

    device: torch.device
    rank: int
    max_horizon: int
    transform: Callable[[Batch, torch.Generator], Any] | None
    chunk_size: int
    repeats: int
    chunks: dict[int, tuple[tuple[int, ...], int, Any]] = field(default_factory=dict)

    def __call__(self, indices: Indices, rng: Random) -> Any:
        position, stream = divmod(rng.step, len(BUCKET_ORDER))
        key = (*rng.epoch_key, self.rank, stream, position // (self.chunk_size * self.repeats))
        if stream not in self.chunks or self.chunks[stream][0] != key:
            self.chunks[stream] = key, *self._sample_chunk(BUCKET_ORDER[stream], len(indices), key)
        _, count, chunk = self.chunks[stream]
        start = position % self.chunk_size * count
        return map_tensors(lambda x: x[start : start + count], chunk)

    def _sample_chunk(self, bucket: Bucket, budget: int, key: tuple[int, ...]) -> tuple[int, Any]:
        """Return the series in each batch, and `chunk_size` batches as one."""
        rng = np.random.default_rng(key)
        size = min(bucket.min_size * (bucket.max_drawn_size / bucket.min_size) ** rng.random(), bucket.max_size)
        multiple = max(SIZE_MULTIPLE, 1 << int(size).bit_length() >> 4)  # few distinct shapes keep FFT plans cached
        size = round(size / multiple) * multiple
        horizon = min(bucket.horizon * (4 if rng.random() < LONG_HORIZON_PROBABILITY else 1), self.max_horizon)
        count = max(budget * (128 + SERIES_OVERHEAD) // (size + SERIES_OVERHEAD), 2)
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
        with_covariates = bool(rng.random() < COVARIATE_PROBABILITY)
        inputs, future = sample_series(count * self.chunk_size, size, horizon, generator, with_covariates)

        history = inputs.past_values
        deviation = (history - history.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True).nan_to_num().sqrt()
        scale = (history.diff().abs().nanmean(1, keepdim=True).nan_to_num() + deviation / 2) / 1.5
        # Far beyond a short history, errors are large whatever the forecast, and would dominate the loss.
        scale = scale * (1 + torch.arange(horizon, device=self.device) / size)
        batch = Batch(inputs, future.masked_fill(deviation < 1e-5, torch.nan), scale.clamp(min=1e-6))
        return count, self.transform(batch, generator) if self.transform else batch
