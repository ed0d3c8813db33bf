"""`evaluate` for restoration, and the scoring that it shares with `finetune`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike
from tsformer_vision.predictors import map_readable
from tsformer_vision.restoration.pairs import Pair, add_noise, compute_psnr, list_pairs, load_pair
from tsformer_vision.restoration.predictor import RestorationPredictor
from tsformer_vision.scoring import GALLERY_SIZE, Scores, evaluate_split, select_split

GALLERY_PATCH_SIZE = 200


def evaluate(
    model: PathLike | RestorationPredictor,
    path: Path,
    split: str | None,
    output: PathLike | None,
    report: PathLike | None,
    precision: str,
    noise: float | None = None,
) -> pd.DataFrame:
    """Score on pairs, or else on clean images with `noise`, which defaults to that of training."""
    predictor = RestorationPredictor.open(model, precision)
    try:
        dataset = list_pairs(path, noise)
    except InputError:
        if noise is not None or predictor.noise is None:
            raise
        dataset = list_pairs(path, predictor.noise)
    predictor.noise = noise or predictor.noise
    return evaluate_split(model, predictor, dataset, select_split(dataset, split), score_pairs, output, report)


def score_pairs(predictor: RestorationPredictor, pairs: Sequence[Pair], skipped: list[str]) -> Scores:
    """Return the mean PSNR of whole restored images, and that of their inputs. The noise is the same in every run."""
    values, gallery = [], dict[str, Image.Image]()
    for index, images in map_readable(load_pair, pairs, skipped, "scoring", block_size=2):
        target, degraded = np.asarray(images[0]), np.asarray(images[-1])
        if pairs[index].degraded is None:
            degraded = add_noise(target, predictor.noise or 0, np.random.default_rng(index))
        versions = [degraded, predictor.restore_pixels(degraded), target]
        values.append([_compute_image_psnr(pixels, target) for pixels in versions[:2]])
        if len(gallery) < GALLERY_SIZE:
            top, left = (max(side - GALLERY_PATCH_SIZE, 0) // 2 for side in target.shape[:2])
            patches = [pixels[top:, left:][:GALLERY_PATCH_SIZE, :GALLERY_PATCH_SIZE] for pixels in versions]
            gallery[f"{pairs[index].source}: input, restored, target"] = Image.fromarray(np.hstack(patches))
    require(values, f"there are no readable images to score ({skipped[-1] if skipped else ''})")
    input_psnr, psnr = np.mean(values, 0).round(3).tolist()
    return Scores({"images": len(values), "psnr": psnr, "input_psnr": input_psnr}, gallery=gallery)


def _compute_image_psnr(pixels: np.ndarray, target: np.ndarray) -> float:
    return compute_psnr(*(torch.tensor(image)[None] / 255 for image in (pixels, target))).item()
