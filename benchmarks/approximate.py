"""What the approximate speed-ups of fine-tuning cost in accuracy, in pairs over three seeds.

python benchmarks/approximate.py DIRECTORY [CHANGE...]

DIRECTORY holds train/ and val/, with a directory for each class. Three quarters of train/ are trained on. The rest and
val/ are scored, and test/ is not read.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from processes import TSFORMER, row, run

SEEDS, EPOCHS = range(3), 4
CHANGES = {
    "none": [],
    "half-frozen": ["--model.tuning.share", "0.5"],
    "early-sizes": ["--data.early_sizes", "[112, 128]"],
    "patch-drop": ["--model.network.patch_drop", "0.33"],
}


def split(source: Path, directory: Path) -> None:
    for part in ("train", "val"):
        for number, path in enumerate(sorted((source / part).glob("*/*"))):
            link = directory / ("train" if part == "train" and number % 4 else "val") / path.parent.name
            link.mkdir(parents=True, exist_ok=True)
            (link / f"{part}-{path.name}").symlink_to(path.resolve())


def fit(images: Path, root: Path, change: str, seed: int) -> dict[str, float]:
    options = ["--data.path", images, "--data.seed", seed, "--seed_everything", seed]
    options += ["--trainer.max_epochs", EPOCHS, "--trainer.check_val_every_n_epoch", EPOCHS]
    options += ["--model.tuning.share", 0.25, *CHANGES[change]]
    done = run(*TSFORMER, "fit", "--config", "vit_finetune", "--trainer.default_root_dir", root, *options)
    scores = pd.read_csv(root / "version_0" / "metrics.csv").dropna(subset="val_accuracy").iloc[-1]
    return {"points": 100 * scores["val_accuracy"], "seconds": done.seconds}


def main(source: str, *chosen: str) -> None:
    row("Change", "Accuracy by seed", "Points lost", "Standard error", "Median seconds", heading=True)
    runs = {}
    with tempfile.TemporaryDirectory() as scratch:
        split(Path(source), images := Path(scratch, "images"))
        for name in dict.fromkeys(["none", *(chosen or CHANGES)]):
            runs[name] = pd.DataFrame([fit(images, Path(scratch, name, str(seed)), name, seed) for seed in SEEDS])
            points, seconds = runs[name]["points"], runs[name]["seconds"].median()
            lost, each = runs["none"]["points"] - points, ", ".join(points.map("{:.2f}".format))
            row(name, each, f"{lost.mean():.2f}", f"{lost.sem():.2f}", f"{seconds:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
