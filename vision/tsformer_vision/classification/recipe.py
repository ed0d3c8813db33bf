"""The defaults of `finetune`. They follow the size of the data, and are the same on every kind of device."""

import logging
import math
import time
from dataclasses import dataclass, replace

import torch

from tsformer_core import kernels
from tsformer_core.network import Tuning
from tsformer_core.training import Optimization
from tsformer_core.tuning import Freeze, LoRA, Probe
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.backbones.timm_module import TimmModule
from tsformer_vision.backbones.vit import ViT
from tsformer_vision.data.module import ImageData

log = logging.getLogger(__name__)

METHODS = ("partial", "full", "lora", "probe")
SMALL_SET_SIZE, LARGE_SET_SIZE = 1000, 10_000
TRAINING_IMAGE_BUDGET = 8000  # over all epochs
MAX_PROBE_IMAGES = 30_000
IMAGES_PER_GPU = 40_000  # over all epochs: less work would not repay starting a process


def choose_image_sizes(network: Classifier, image_count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the sizes to train and to classify at.

    A ViT loses little at a smaller size and is several times as fast. It trains on crops, which enlarge their content,
    so it classifies whole images at a larger size (Touvron et al., 2019).
    """
    size = network.preprocessing.size
    if not isinstance(network, ViT) or size[0] != size[1]:
        return size, size
    patch, sides = network.embed.patch, (160, 224) if image_count < LARGE_SET_SIZE else (128, 176)
    train_side, side = (round(min(side * max(patch / 16, 1), size[0]) / patch) * patch for side in sides)
    return (train_side, train_side), (side, side)


@dataclass(frozen=True)
class Recipe:
    """How to train. A probe takes no epochs, and `seconds` is what a time limit leaves for training."""

    method: str
    epochs: int
    batch_size: int
    seconds: float | None
    optimization: Optimization
    tuning: Tuning | None
    probe_images: int = 0
    devices: int = 1


def choose_recipe(
    network: Classifier,
    data: ImageData,
    method: str | None,
    epochs: int | None,
    devices: int | None,
    precision: str,
    deadline: float | None,
) -> Recipe:
    """Fill in the options that are None. `deadline` is a value of `time.monotonic`."""
    image_count, seconds = len(data.dataset.splits["train"]), None
    if deadline is not None:
        epoch_seconds, scoring_seconds = _estimate_seconds(network, data, precision)
        seconds = max(deadline - time.monotonic() - scoring_seconds, 1e-3)
        if method is None and seconds < epoch_seconds:
            log.info("the time limit leaves less than one epoch, so only the head is trained")
            method = "probe"
    batch_size = 16 if image_count < SMALL_SET_SIZE else 32
    if method == "probe":
        return Recipe(method, 0, batch_size, seconds, Optimization(), Probe(), MAX_PROBE_IMAGES)

    method = method or ("full" if isinstance(network, TimmModule) else "partial")
    epochs = epochs or min(max(round(TRAINING_IMAGE_BUDGET / image_count), 2), 8)
    gpu_count = kernels.count_gpus()
    devices = devices or max(min(gpu_count, image_count * epochs // IMAGES_PER_GPU), 1)
    batch_scale = devices if gpu_count else 1  # processes on a CPU share the cores, and so share one batch
    optimization = Optimization(lr=1.3e-4 * batch_scale**0.5, warmup=0.1, layer_decay=0.85, head_lr_scale=20)
    tuning: Tuning | None = Freeze(0.25) if method == "partial" else None
    probe_images = 0
    if method == "lora":
        optimization, tuning = Optimization(lr=1e-3 * batch_scale**0.5, warmup=0.1, head_lr_scale=4), LoRA()
    elif isinstance(network, TimmModule):  # its features have no known scale, so no one rate would suit a new head
        optimization, probe_images = replace(optimization, head_lr_scale=1, layer_decay=1), MAX_PROBE_IMAGES // 10
    return Recipe(method, epochs, batch_size * batch_scale, seconds, optimization, tuning, probe_images, devices)


def _estimate_seconds(network: Classifier, data: ImageData, precision: str) -> tuple[float, float]:
    """Return the time of one epoch and of the final scoring. A training step takes about three forward passes."""
    assert data.image_size and data.train_size
    device, splits = kernels.select_device(), data.dataset.splits
    images = torch.zeros(8 if device.type == "cpu" else 32, 3, *data.image_size, device=device)
    with torch.no_grad(), kernels.autocast(device, precision):
        network.to(device).eval()(images).cpu()
        started = time.monotonic()
        network(images).cpu()
    image_seconds = (time.monotonic() - started) / len(images)
    area_ratio = math.prod(data.train_size) / math.prod(data.image_size)
    scored_count = len(splits["val"]) + len(splits["test"])
    return 3 * image_seconds * area_ratio * len(splits["train"]), 1.2 * image_seconds * scored_count
