"""Detection, restoration and point clouds, beside their peers. Each job prints a row of a Markdown table.

python benchmarks/vision_models.py JOB --data DIRECTORY
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from processes import TSFORMER, row, run

DETR_NAME = "facebook/detr-resnet-50"
PIPELINE = f"""
import sys
from transformers import pipeline
for objects in pipeline("object-detection", "{DETR_NAME}")(sys.argv[1:], threshold=0.5):
    print(len(objects))
"""
SIGMA = 25
PHOTOGRAPHS = ("astronaut", "coffee", "chelsea")
CURVE_EPOCHS, CURVE_INTERVAL = 20, 2
PLOT = Path(__file__).parents[1] / "docs" / "pictures" / "convergence.png"


def finetune(*arguments: object) -> None:
    result = run(*TSFORMER, "finetune", *arguments)
    row(f"{result.seconds:.0f} s", *pd.read_csv(io.StringIO(result.output)).to_dict("records"))


def time_detect(options: argparse.Namespace, scratch: Path) -> None:
    """`detect` and the pipeline of transformers, as whole processes, with the model already downloaded."""
    from tsformer_core.io.weights import download_snapshot

    download_snapshot(DETR_NAME, "*.json", "model.safetensors")
    paths = sorted((options.data / "grocery" / "test").rglob("*.jpg"))[::25][: options.count]
    result, peer = run(*TSFORMER, "detect", DETR_NAME, *paths), run(sys.executable, "-c", PIPELINE, *paths)
    row("images", "seconds", "transformers", "ratio", "objects", "transformers' objects", heading=True)
    seconds = f"{result.seconds:.1f}", f"{peer.seconds:.1f}", f"{peer.seconds / result.seconds:.2f}"
    row(len(paths), *seconds, len(result.output.splitlines()) - 1, sum(map(int, peer.output.split())))


def score_blood_cells(options: argparse.Namespace, scratch: Path) -> None:
    finetune(options.data / "blood_cells", "--output", scratch / "detector.ckpt")


def score_solids(options: argparse.Namespace, scratch: Path) -> None:
    from tsformer_vision.samples import write_solids

    finetune(write_solids(scratch / "solids", 60, 20, 50), "--output", scratch / "solids.ckpt")


def score_denoising(options: argparse.Namespace, scratch: Path) -> None:
    """Non-local means gets its best setting for each photograph, from a grid, with the clean photograph as a guide."""
    from skimage import data, metrics, restoration

    from tsformer_vision import RestorationPredictor

    checkpoint = options.checkpoint or scratch / "denoiser.ckpt"
    if not options.checkpoint:
        finetune(options.data / "grocery", "--noise", SIGMA, "--time-limit", options.seconds, "--output", checkpoint)
    predictor = RestorationPredictor.open(checkpoint).optimize_for_inference()
    row("photograph", "noisy", "Restormer", "non-local means", "its patch size, distance and h / sigma", heading=True)
    for name in PHOTOGRAPHS:
        clean = getattr(data, name)()
        noisy = (clean + np.random.default_rng(0).normal(0, SIGMA, clean.shape)).round().clip(0, 255).astype(np.uint8)
        versions = {"noisy": noisy, "restored": np.asarray(predictor.predict(Image.fromarray(noisy)))}
        for setting in [(size, distance, h) for size in (3, 5) for distance in (4, 7) for h in (0.35, 0.5, 0.65, 0.8)]:
            arguments = {"h": setting[2] * SIGMA, "sigma": SIGMA, "channel_axis": 2, "preserve_range": True}
            versions[setting] = restoration.denoise_nl_means(noisy, *setting[:2], **arguments)
        psnr = {
            key: metrics.peak_signal_noise_ratio(1.0 * clean, 1.0 * x, data_range=255) for key, x in versions.items()
        }
        best = max(list(psnr)[2:], key=psnr.get)
        row(name, *(f"{psnr[key]:.2f}" for key in ("noisy", "restored", best)), best)


def train_curve(name: str, path: Path) -> list[float]:
    """The validation mAP@0.5 of one detector, with the default backbone, width, depth and schedule of `finetune`."""
    import torch

    from tsformer_core.training import Optimization
    from tsformer_core.training.fitting import fit_task
    from tsformer_vision import DETR, DeformableDETR, DetectionData, DetectionTask, pretrained
    from tsformer_vision.detection.finetuning import DEFAULT_BACKBONE

    backbone = pretrained(DEFAULT_BACKBONE)
    torch.manual_seed(0)
    network = DETR(backbone, 3, 100, 128, 1, 3, 4, 256, 0) if name == "DETR" else DeformableDETR(backbone, 3)
    optimization = Optimization(2e-3, 0.1, schedule="linear", optimizer="muon")
    task = DetectionTask(network, freeze_backbone=True, optimization=optimization, seed=0)
    options = {"max_epochs": CURVE_EPOCHS, "check_val_every_n_epoch": CURVE_INTERVAL, "gradient_clip_val": 1.0}
    values = fit_task(task, DetectionData(str(path), num_views=3), name, **options).curves.values["val_map_50"]
    return values[::CURVE_INTERVAL]  # each value is recorded again in the epoch after it


def plot_curves(curves: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.2), layout="constrained")
    axes, epochs = figure.subplots(), range(CURVE_INTERVAL, CURVE_EPOCHS + 1, CURVE_INTERVAL)
    for name, values in curves.items():
        axes.plot(epochs, values, marker="o", label=name)
        row(name, *values)
    axes.set(xlabel="epoch", ylabel="validation mAP@0.5", ylim=(0, 1), xticks=epochs)
    axes.grid(alpha=0.3)
    axes.legend(loc="center right")
    figure.savefig(PLOT, dpi=110)


def plot_convergence(options: argparse.Namespace, scratch: Path) -> None:
    plot_curves({name: train_curve(name, options.data / "blood_cells") for name in ("Deformable DETR", "DETR")})


JOBS = {
    "detect": time_detect,
    "blood-cells": score_blood_cells,
    "convergence": plot_convergence,
    "denoising": score_denoising,
    "solids": score_solids,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--data", type=Path, help="the directory that holds grocery/ and blood_cells/")
    parser.add_argument("--count", type=int, default=50, help="the photographs that detect is timed on")
    parser.add_argument("--seconds", type=float, default=1800, help="the training time of the denoiser")
    parser.add_argument("--checkpoint", help="a denoiser to score, in place of training one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        JOBS[arguments.job](arguments, Path(directory))
