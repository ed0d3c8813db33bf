"""The DataModule of a table of series."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tsformer.forecasting.data.batch import Batch, gather_windows
from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.metadata import build_metadata
from tsformer.forecasting.data.network_inputs import InputBuilder
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.data.read import Reading, read
from tsformer.forecasting.data.seasons import get_season_lengths
from tsformer.forecasting.data.windows import Windows, compute_scales
from tsformer.forecasting.inputs import InputConsumer, InputRequirements
from tsformer.tables.options import ReadOptions
from tsformer_core.errors import require
from tsformer_core.training import BatchData
from tsformer_core.training.batches import PADDING_INDEX, Indices, Random

log = logging.getLogger(__name__)

MAX_DEVICE_BYTES = 2**30  # bytes


class SeriesData(BatchData):
    """Windows of each series, split in time into training, validation and test.

    A window's history may reach back into an earlier split, and its future never leaves its own. Errors are measured
    in each series' standard deviation over the training split.

    Args:
        path: A table, as `tsformer forecast` takes it.
        read: How to read it.
        val: The steps of each series to validate on, or their fraction if less than 1.
        test: The same for testing. They come last.
        steps: Use only this many first steps of each series.
        horizon: Steps to forecast. By default, the network's.
        context: The maximum number of steps of history in a window. By default, all that the network reads.
        windows_per_epoch: Training windows drawn in an epoch. By default, all.
        batch_size: Windows in a step, over all devices together.
        workers: Processes that collate batches for each device.
        seed: Fixes the order of the windows.
    """

    def __init__(
        self,
        path: str,
        read: ReadOptions | None = None,
        val: float = 0.1,
        test: float = 0.1,
        steps: int | None = None,
        horizon: int | None = None,
        context: int | None = None,
        windows_per_epoch: int | None = None,
        batch_size: int = 128,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, workers, seed)
        self.path, self.read = path, read or ReadOptions()
        self.val, self.test, self.steps = val, test, steps
        self._horizon, self._context, self.windows_per_epoch = horizon, context, windows_per_epoch
        self.splits: dict[str, Panel] = {}
        self._device_values: Tensor | None = None

    @property
    def network(self) -> InputConsumer | None:
        """None without a trainer, and with a LightningModule that has no forecaster as its `network`."""
        network = getattr(self.trainer and self.trainer.lightning_module, "network", None)
        return network if isinstance(network, InputConsumer) else None

    @property
    def horizon(self) -> int:
        limit = self._get_limit("horizon", self._horizon)
        require((self._horizon or 0) <= limit, f"the data's horizon, {self._horizon}, is over the network's, {limit}")
        return self._horizon or limit

    @property
    def context(self) -> int:
        limit = self._get_limit("context", self._context)
        return min(self._context or limit, limit)

    def _get_limit(self, name: str, own_value: int | None) -> int:
        limit = getattr(self.network, name, own_value)
        require(limit, f"{type(self).__name__} needs a {name}, since there is no forecaster to take it from")
        return limit or 0

    def load(self) -> Reading:
        return read(self.path, self.read)

    def setup(self, stage: str) -> None:
        if self.splits:
            return
        reading = self.load()
        for line in (reading.summary, *reading.notes):
            log.info(line)
        for name, cause in reading.skipped.items():
            log.warning(f"skipped {name}, which has {cause}")
        panel = reading.panel.truncate(reading.panel.starts + self.steps) if self.steps else reading.panel

        def count_steps(size: float) -> Ints:
            return (np.full(len(panel), size) if size >= 1 else np.ceil(size * panel.lengths)).astype(np.int64)

        val = panel.truncate(panel.stops - count_steps(self.test))
        self.set_splits(val.truncate(val.stops - count_steps(self.val)), val, panel, reading.panel)

    def set_splits(self, train: Panel, val: Panel, test: Panel, predict: Panel) -> None:
        """Each split holds the same series as the previous one, with later stops."""
        self.splits = {"train": train, "val": val, "test": test, "predict": predict}
        self.scales, self.season_lengths = compute_scales(train), get_season_lengths(train)

    def get_metadata(self) -> dict[str, Any]:
        return build_metadata(self.splits["train"], self.read, self.horizon)

    def train_dataloader(self) -> DataLoader:
        windows = Windows.from_training_panel(self.splits["train"], self.context, self.horizon)
        require(len(windows), f"{self.path} has too few steps to train on, after val={self.val} and test={self.test}")
        return self.build_dataloader(
            self._build_collator(windows), len(windows), shuffle=True, max_epoch_size=self.windows_per_epoch
        )

    def val_dataloader(self) -> DataLoader:
        return self._build_evaluation_loader("val", "train")

    def test_dataloader(self) -> DataLoader:
        return self._build_evaluation_loader("test", "val")

    def predict_dataloader(self) -> DataLoader:
        return self.build_index_dataloader(len(self.splits["predict"]))

    def _build_collator(self, windows: Windows) -> "WindowCollator":
        """A small model's step on a GPU takes less time than collating its batch on the CPU and copying it."""
        network, values = self.network, windows.panel.values
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        is_small = isinstance(values, np.ndarray) and values.nbytes <= MAX_DEVICE_BYTES
        if self._device_values is None and device.type != "cpu" and not self.workers and is_small:
            self._device_values = torch.tensor(values, device=device)
        context = min(self.context, int(windows.panel.lengths.max()))
        requirements = InputRequirements() if network is None else network.requirements
        horizon = self.horizon if network is None else network.get_prediction_length(self.horizon)
        builder = InputBuilder(requirements, context, horizon)
        return WindowCollator(windows, builder, self.horizon, self.season_lengths, self.scales, self._device_values)

    def _build_evaluation_loader(self, split: str, earlier: str) -> DataLoader:
        windows = Windows.from_first_origins(self.splits[split], self.splits[earlier].stops, self.horizon)
        return self.build_dataloader(self._build_collator(windows), len(windows))


@dataclass
class WindowCollator:
    """Builds a batch from window indices. It holds no reference to the trainer, so workers can receive it pickled."""

    windows: Windows
    builder: InputBuilder
    horizon: int
    season_lengths: np.ndarray
    scales: np.ndarray
    device_values: Tensor | None

    def __call__(self, indices: Indices, rng: Random) -> Batch:
        panel, context = self.windows.panel, self.builder.context
        series, origins = self.windows.get_origins(indices.clip(0))
        if self.device_values is None:
            values = torch.from_numpy(panel.get_windows(series, origins, context, self.horizon))
        else:
            values = gather_windows(
                self.device_values, origins, panel.starts[series], panel.stops[series], context, self.horizon
            )
        if indices[0] == PADDING_INDEX:
            values[:, context:] = torch.nan
        inputs = self.builder.build_inputs(panel, series, origins, values[:, :context], self.season_lengths[series])
        scale = torch.from_numpy(self.scales[series, None])
        return Batch(inputs, values[:, context:], scale, rng.get_sample_seeds(indices).tolist())
