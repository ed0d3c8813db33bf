"""`check-devices`: compares the weights and the throughput of distributed training with those of one device."""

import numpy as np
import pandas as pd
import torch
from torch.nn.utils import parameters_to_vector

from tsformer.forecasting import ForecastTask, PatchTST, SeriesData
from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.training import BatchData, Optimization, Task
from tsformer_core.training.fitting import fit_task
from tsformer_vision import Augmentation, ClassificationTask, ImageData, ViT

STEP_COUNT, WARMUP_STEP_COUNT = 12, 4
TOLERANCE = 1e-5


def check_devices(devices: int | None = None) -> pd.DataFrame:
    """Train a forecaster and a classifier for a few steps of SGD in fp32, on one device and on `devices`.

    Args:
        devices: By default all GPUs or, without any, two processes, which share the cores that one would have.

    Returns:
        A row for each model: the largest `difference` between the weights, whether they are the `same` within 1e-5,
        the samples per second on `one` device and on `all`, and the `speedup`. Both take the same global batch.
    """
    gpu_count = kernels.count_gpus()
    devices = devices or gpu_count or 2
    kernels.validate_device_count(devices)
    require(devices > 1, "there is only one device to check")
    rows = []
    for name, build_run in {"patchtst": _build_forecasting_run, "vit": _build_classification_run}.items():
        weights, rates = [], []
        for count in (1, devices):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                task, data = build_run(bool(gpu_count), devices)
            result = fit_task(task, data, name, count, precision="32-true", max_steps=STEP_COUNT, limit_val_batches=0)
            weights.append(parameters_to_vector(result.network.cpu().parameters()).detach())
            rates.append(data.batch_size / float(np.median(np.diff(result.curves.times[WARMUP_STEP_COUNT:]))))
        difference = float((weights[0] - weights[1]).abs().max())
        speeds = {"one": round(rates[0]), "all": round(rates[1]), "speedup": round(rates[1] / rates[0], 2)}
        rows.append(
            {"model": name, "devices": devices, "difference": difference, "same": difference <= TOLERANCE} | speeds
        )
    return pd.DataFrame(rows)


def _build_forecasting_run(is_large: bool, devices: int) -> tuple[Task, BatchData]:
    network = PatchTST(width=256 if is_large else 32, horizon=26, dropout=0, norm="layer", linear_skip=False)
    task = ForecastTask(network, optimization=Optimization(optimizer="sgd", lr=0.01))
    return task, SeriesData("sample:co2", batch_size=128 * devices if is_large else 64)


def _build_classification_run(is_large: bool, devices: int) -> tuple[Task, BatchData]:
    network = ViT() if is_large else ViT(image_size=32, patch=4, width=64, depth=2, heads=2)
    task = ClassificationTask(network, optimization=Optimization(optimizer="sgd", lr=0.01))
    augmentation = Augmentation(min_area=1, stretch=0, jitter=0)
    return task, ImageData(
        "sample:shapes", augmentation=augmentation, batch_size=min(25 * devices, 100), workers=4 * is_large
    )
