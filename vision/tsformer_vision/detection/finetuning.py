"""`finetune` for detection."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.training import Optimization
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_core.tuning import Freeze, LoRA
from tsformer_vision.backbones.timm_module import TimmModule
from tsformer_vision.backbones.weights import pretrained
from tsformer_vision.detection.data import SMALL_OBJECT_SIDE, DetectionData
from tsformer_vision.detection.deformable_detr import DeformableDETR
from tsformer_vision.detection.detector import Detector
from tsformer_vision.detection.scoring import score_scenes
from tsformer_vision.detection.task import DetectionTask
from tsformer_vision.detection.weights import open_detector
from tsformer_vision.finetuning import train_and_score

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
METHODS = ("probe", "partial", "full", "lora")
# Pixels that pass through the detector in a run, and on a CPU through the frozen backbone
TRAINING_PIXELS, BACKBONE_PIXELS = 5.8e8, 1e8
FULL_BUDGET_SECONDS = 900  # a shorter time limit reduces BACKBONE_PIXELS in proportion
MIN_EPOCHS, MAX_EPOCHS = 8, 60
MAX_VIEWS = 8
BACKBONE_LR = 2e-5
MIN_QUERIES = 100


def finetune(
    run: FinetuneRun,
    path: Path,
    model: PathLike = DEFAULT_BACKBONE,
    method: str = "probe",
    image_size: int | Sequence[int] | None = None,
    image_root: PathLike | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Train a Deformable DETR on the timm backbone `model`, or continue a detector. `method` tunes its backbone."""
    require(method in METHODS, f"--method must be one of {', '.join(METHODS)}, not {method}")
    options = {"batch_size": run.batch_size or 4, "seed": run.seed, "encoding": encoding}
    data = DetectionData(str(path), image_size, image_root=image_root and str(image_root), **options)  # type: ignore[arg-type]
    run.validate_outputs([model, *data.listing.get_input_files()])
    image_count, is_detector = len(data.dataset.splits["train"]), "/" in str(model) or is_checkpoint_name(model)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        network = _continue_detector(model, data) if is_detector else _build_detector(str(model), data)
        if method in ("partial", "lora"):
            network.backbone.tune(Freeze() if method == "partial" else LoRA())
    data.image_size = data.image_size or data.choose_image_size(network.feature_info[-1].stride)
    epoch_pixels = image_count * np.prod(data.image_size)
    epochs = run.epochs or int(np.clip(TRAINING_PIXELS // epoch_pixels, MIN_EPOCHS, MAX_EPOCHS))
    if method == "probe" and not kernels.count_gpus():
        budget = BACKBONE_PIXELS * min((run.time_limit or FULL_BUDGET_SECONDS) / FULL_BUDGET_SECONDS, 1)
        data.num_views = int(np.clip(budget // epoch_pixels, 1, MAX_VIEWS))
    if isinstance(network, DeformableDETR):
        optimization = Optimization(5e-4 if is_detector else 2e-3, 0.1, schedule="linear", optimizer="muon")
    else:
        optimization = Optimization(1e-4, 1e-4, head_lr_scale=10)
    backbone_lr_scale = BACKBONE_LR * (10 if method == "lora" else 1) / optimization.lr
    task = DetectionTask(network, method == "probe", backbone_lr_scale, optimization=optimization, seed=run.seed)
    settings = {"model": str(model), "method": method, "image_size": data.image_size}
    return train_and_score(run, task, data, score_scenes, epochs, settings)


def _build_detector(name: str, data: DetectionData) -> Detector:
    backbone, scenes = pretrained(name), data.dataset.splits["train"]
    size = data.image_size = data.image_size or data.choose_image_size(backbone.feature_info[-1].stride)
    if isinstance(backbone, TimmModule) and backbone.body.pretrained_cfg.get("fixed_input_size"):
        backbone = pretrained(name, image_size=list(size))
    has_one_stride = len({info.stride for info in backbone.feature_info}) == 1
    has_small_objects = data.measure_small_objects() * np.sqrt(np.prod(size)) < 0.7 * SMALL_OBJECT_SIDE
    query_count = max(MIN_QUERIES, round(1.5 * max(len(scene.labels) for scene in scenes)))
    upsample = bool(has_one_stride and has_small_objects)
    return DeformableDETR(backbone, len(data.dataset.class_names), query_count, upsample=upsample)


def _continue_detector(model: PathLike, data: DetectionData) -> Detector:
    """The head keeps the weights of the classes that the data shares with `model`."""
    predictor, class_names = open_detector(model), data.dataset.class_names
    network, old_names = predictor.network, [name.casefold() for name in predictor.class_names]
    if not predictor.keeps_aspect_ratio:
        data.image_size = data.image_size or predictor.image_size
    old_weights = {
        name: weight
        for name, weight in network.named_parameters()
        if name.split(".")[0].endswith(("class_head", "label_head"))
    }
    network.reset_head(len(class_names))
    rows = {
        row: old_names.index(name.casefold()) for row, name in enumerate(class_names) if name.casefold() in old_names
    }
    if dropped_count := len(old_names) - len(rows):
        log.info(f"the new model drops {dropped_count:,} classes of {model} that have no training boxes")
    rows |= {-1: -1} if network.has_background_class else {}
    for name, weight in old_weights.items():
        network.get_parameter(name).data[list(rows)] = weight.data[list(rows.values())]
    return network.train()
