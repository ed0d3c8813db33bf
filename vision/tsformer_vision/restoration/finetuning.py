"""`finetune` for restoration."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_core.training import Optimization
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_vision.data.preprocessing import parse_size
from tsformer_vision.finetuning import train_and_score
from tsformer_vision.restoration.evaluation import score_pairs
from tsformer_vision.restoration.predictor import RestorationPredictor
from tsformer_vision.restoration.restormer import Restormer
from tsformer_vision.restoration.task import RestorationData, RestorationTask

DEFAULT_PATCH_COUNT = 40_000
UNLIMITED_EPOCHS = 100_000
MAX_SCORED_IMAGES = 50  # of each split


def finetune(
    run: FinetuneRun,
    path: Path,
    model: PathLike | None = None,
    noise: float | None = None,
    image_size: int | Sequence[int] | None = None,
) -> pd.DataFrame:
    """Train a small Restormer, or continue a checkpoint. With a time limit and no epoch count, it uses all the time."""
    height, width = parse_size(image_size) or (48, 48)
    require(height == width, "for restoration, --image-size is the side of the square training patches: give one")
    data = RestorationData(str(path), noise, height, batch_size=run.batch_size or 4, seed=run.seed)
    run.validate_outputs([model, *data.listing.get_input_files()])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        network = RestorationPredictor.load(model).network if model else Restormer(16, (1, 2, 2), (1, 2, 4), 0, 2)
    optimization = Optimization(1e-3 if model else 4e-3, 0.01, (0.9, 0.99), "linear", 0.02, optimizer="muon")
    optimization.head_lr_scale = 0.25
    task = RestorationTask(network, optimization=optimization, seed=run.seed)
    epoch_size = max(len(data.dataset.splits["train"]), data.min_epoch_size)
    epochs = run.epochs or (UNLIMITED_EPOCHS if run.time_limit else -(-DEFAULT_PATCH_COUNT // epoch_size))
    settings = {"model": str(model or "Restormer"), "noise": noise, "patch_size": height}
    return train_and_score(run, task, data, score_pairs, epochs, settings, MAX_SCORED_IMAGES)
