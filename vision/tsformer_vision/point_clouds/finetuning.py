"""`finetune` for point clouds."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_core.training import Optimization
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_vision.finetuning import train_and_score
from tsformer_vision.point_clouds.evaluation import score_shapes
from tsformer_vision.point_clouds.point_transformer import PointTransformer
from tsformer_vision.point_clouds.predictor import PointCloudPredictor
from tsformer_vision.point_clouds.task import PointCloudData, PointCloudTask

log = logging.getLogger(__name__)

MIN_POINTS = 64
STEP_BUDGET, MIN_EPOCHS, MAX_EPOCHS = 1000, 10, 200


def finetune(run: FinetuneRun, path: Path, model: PathLike | None = None, task: str | None = None) -> pd.DataFrame:
    """Train a Point Transformer from scratch, or continue a checkpoint, which gets a head for the data's classes."""
    require(task in (None, "classification", "segmentation"), f"--task {task} does not apply to point clouds")
    start = PointCloudPredictor.load(model) if model else None
    segmentation = task == "segmentation" or bool(task is None and start and start.network.segmentation)
    require(not start or start.network.segmentation == segmentation, f"{model} is not a model for {task}")
    point_count, batch_size = (1024, 4) if segmentation else (256, 16)
    point_count = start.num_points if start else point_count
    data = PointCloudData(str(path), segmentation, point_count, batch_size=run.batch_size or batch_size, seed=run.seed)
    run.validate_outputs([model, *data.listing.get_input_files()])
    class_names, shapes = data.dataset.class_names, data.dataset.splits["train"]
    if not start:  # repeated points would crowd the real neighbors out
        data.num_points = int(np.clip(np.median([len(shape.points) for shape in shapes]), MIN_POINTS, point_count))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        network = start.network if start else PointTransformer(len(class_names), segmentation=segmentation)
        if start and start.class_names != class_names:
            network.reset_head(len(class_names))
    optimization = Optimization(1e-3 if start else 4e-3, 0.1, schedule="linear", optimizer="muon")
    training = PointCloudTask(network, optimization=optimization, seed=run.seed)
    training.unit_length = start.unit_length if start else None
    training.adapt_to_data(data)
    data.upright = training.predictor.is_upright
    log.info(f"training rotates the clouds about {'the z axis' if data.upright else 'every axis'}")
    epochs = run.epochs or int(np.clip(STEP_BUDGET * batch_size // len(shapes), MIN_EPOCHS, MAX_EPOCHS))
    settings = {"model": str(model or "PointTransformer"), "num_points": data.num_points, "upright": data.upright}
    return train_and_score(run, training, data, score_shapes, epochs, settings)
