"""Collects a task's predictions from every process, and writes them once."""

from itertools import chain, zip_longest
from typing import Any

import pandas as pd
import torch.distributed
from lightning.pytorch import Callback, LightningModule, Trainer

from tsformer_core.errors import require
from tsformer_core.io.outputs import validate_outputs
from tsformer_core.io.tables import validate_table_format, write_table


def gather[T](value: T) -> list[T]:
    """Each process's `value`, in the order of their ranks."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    values = [value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


class PredictionWriter(Callback):
    """Writes the tables that `predict_step` returns as one, in the order of the data.

    Args:
        path: A CSV or Parquet file. By default, standard output.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self.tables: list[pd.DataFrame] = []
        self.is_indexed = False  # whether the tables' indices are sample indices

    def on_predict_start(self, trainer: Trainer, task: LightningModule) -> None:
        validate_table_format(self.path)
        validate_outputs(self.path, inputs=[trainer.ckpt_path, getattr(trainer.datamodule, "path", None)])  # type: ignore[attr-defined]
        self.tables = []

    def on_predict_batch_end(
        self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        if isinstance(outputs, torch.Tensor):  # from a DataLoader of the user's own: one row per sample
            rows = outputs.reshape(len(outputs), -1).cpu()
            batch_sampler = getattr(trainer.predict_dataloaders, "batch_sampler", None)  # Lightning wraps it
            indices = batch_sampler.seen_batch_indices[index] if batch_sampler is not None else None
            outputs = pd.DataFrame((rows.float() if rows.dtype == torch.bfloat16 else rows).numpy(), indices).rename(
                columns=str
            )
            self.is_indexed = indices is not None
        require(isinstance(outputs, pd.DataFrame), "predict_step must return a tensor or a DataFrame")
        self.tables.append(outputs)

    def on_predict_end(self, trainer: Trainer, task: LightningModule) -> None:
        shards = gather(self.tables)
        if trainer.is_global_zero:
            tables = [table for table in chain.from_iterable(zip_longest(*shards, fillvalue=())) if len(table)]
            table = pd.concat(tables or self.tables[:1] or [pd.DataFrame()])  # an empty table still has a header
            write_table(
                (table.sort_index(kind="stable") if self.is_indexed else table).reset_index(drop=True), self.path
            )
