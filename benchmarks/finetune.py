"""Image training beside timm, as Markdown tables.

python benchmarks/finetune.py accuracy DIRECTORY [--seeds 3]   test accuracy and seconds; needs train/ and test/
python benchmarks/finetune.py mislabels DIRECTORY              how many changed labels the suspects include
python benchmarks/finetune.py pipeline [DIRECTORY]             images per CPU second of the input pipeline alone
python benchmarks/finetune.py synthetic [--images 6400]        whole jobs on synthetic JPEG files, with random weights
python benchmarks/finetune.py startup [--images 100000]        seconds and memory until the first training step

A DIRECTORY holds train/ with a directory for each class. Without one, the images are synthetic. `finetune` runs
with `--workers auto`, which changes nothing on a CPU.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from processes import HERE, Run, row, run

TIMM = (sys.executable, HERE / "images.py", "finetune")
CLASS_COUNT = 10
EQUAL_WORK = {"method": "full", "image_size": 224, "epochs": 3, "batch_size": 32}
LONG_EPOCHS = 8

# Calls `finetune` with the JSON arguments of argv[1]. With argv[2], it exits when the first training step starts.
FINETUNE = """
import json, os, sys, time, tsformer
finetune, started = tsformer.finetune, time.perf_counter()
if sys.argv[2:]:
    sys.modules["tsformer_vision"].ClassificationTask.on_train_batch_start = lambda *_: os._exit(0)
scores = finetune(**json.loads(sys.argv[1]))
print(json.dumps({"accuracy": scores["accuracy"].iloc[-1], "seconds": time.perf_counter() - started}))
"""


def run_finetune(scratch: Path, images: Path, *flags: str, **options: object) -> Run:
    arguments = {"images": images, "output": scratch / "model.ckpt", "workers": "auto"} | options
    return run(sys.executable, "-c", FINETUNE, json.dumps(arguments, default=str), *flags)


def write_jpegs(root: Path, counts: dict[str, int], size: tuple[int, int] = (500, 375)) -> Path:
    """Write distinct smooth images under grain, which compress about as images do. The class is the hue."""
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8))
    colors = np.random.default_rng(0).integers(0, 100, (CLASS_COUNT, 3))

    def write(index: int, split: str) -> None:
        pattern = np.random.default_rng(index).integers(0, 156, (9, 12, 3)) + colors[index % CLASS_COUNT]
        image = Image.fromarray(pattern.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
        Image.blend(image, grain, 0.15).save(root / split / str(index % CLASS_COUNT) / f"{index}.jpg", quality=90)

    splits = [split for split, count in counts.items() for _ in range(count)]
    for split in counts:
        for label in range(CLASS_COUNT):
            (root / split / str(label)).mkdir(parents=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(len(splits)), splits))
    return root


def save_random_model(path: Path) -> Path:
    """Write ViT-S/16 from a child process, whose memory does not count toward later measurements."""
    run(sys.executable, "-c", f"from tsformer_vision import Predictor, ViT; Predictor(ViT()).save({str(path)!r})")
    return path


def compare_accuracy(scratch: Path, options: Namespace) -> None:
    """The sides alternate. The longer run has the mean time of timm's runs so far as its limit."""
    run(sys.executable, "-m", "tsformer", "classify", _get_default_model(), next(options.directory.glob("test/*/*")))
    runs: dict[str, list[Run]] = {"The timm recipe": [], "`finetune`": [], f"`finetune --epochs {LONG_EPOCHS}`": []}
    peer, default, long = runs.values()
    for seed in range(options.seeds):
        peer.append(run(*TIMM, options.directory, "--seed", seed))
        default.append(run_finetune(scratch, options.directory, seed=seed))
        time_limit = max(statistics.mean(result.seconds for result in peer) - 10, 1)  # less the imports
        long.append(run_finetune(scratch, options.directory, seed=seed, epochs=LONG_EPOCHS, time_limit=time_limit))
    row("Recipe", "Test accuracy by seed", "Mean", "Median seconds", heading=True)
    for name, results in runs.items():
        accuracies = [json.loads(result.output)["accuracy"] for result in results]
        seconds = statistics.median(result.seconds for result in results)
        row(name, ", ".join(map("{:.1%}".format, accuracies)), f"{statistics.mean(accuracies):.2%}", f"{seconds:.0f}")


def count_found_mislabels(scratch: Path, options: Namespace) -> None:
    """Change 5% of the training labels. The suspects depend on the size in training, and not on the method."""
    import tsformer

    paths, rng = sorted(options.directory.resolve().glob("train/*/*")), np.random.default_rng(0)
    labels, classes = [path.parent.name for path in paths], sorted({path.parent.name for path in paths})
    changed = rng.choice(len(paths), round(0.05 * len(paths)), replace=False).tolist()
    for index in changed:
        labels[index] = rng.choice([name for name in classes if name != labels[index]])
    (scratch / "labels.csv").write_text("".join(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True)))
    scores = tsformer.finetune(
        scratch / "labels.csv", scratch / "model.ckpt", method="probe", image_size=160, report=scratch / "report.html"
    )
    suspects = [suspect["path"] for suspect in scores.attrs["suspects"]]
    found_count = len({str(paths[index]) for index in changed} & set(suspects[: len(changed)]))
    row("Changed labels", "Among as many suspects", "Fraction", "Suspects listed", heading=True)
    row(len(changed), found_count, f"{found_count / len(changed):.1%}", len(suspects))


def compare_pipelines(scratch: Path, options: Namespace) -> None:
    """One thread takes files to normalized float batches at 224 pixels, with a random crop and color jitter."""
    import timm
    import torch
    from torchvision.datasets import ImageFolder

    from images import AUGMENTATION, BATCH_SIZE
    from tsformer_core.runtime.memory import keep_freed_memory
    from tsformer_vision import ImageData

    torch.set_num_threads(1)
    keep_freed_memory()
    directory = (options.directory or write_jpegs(scratch, {"train": options.images or 960})) / "train"
    config = {"input_size": (3, 224, 224), "interpolation": "bicubic", "device": torch.device("cpu"), **AUGMENTATION}
    peer = timm.data.create_loader(
        ImageFolder(directory),
        batch_size=BATCH_SIZE,
        is_training=True,
        num_workers=0,
        persistent_workers=False,
        **config,
    )
    start_time, loaders = time.process_time(), {"timm": peer}
    data = ImageData(str(directory), image_size=224, val_share=0, batch_size=BATCH_SIZE)
    loaders["From the cache"] = data.train_dataloader()
    scan_seconds = (time.process_time() - start_time) / len(data.dataset.splits["train"])
    data = ImageData(str(directory), image_size=224, val_share=0, batch_size=BATCH_SIZE)
    loaders["From the files"] = data.train_dataloader()
    data.cache.entries.clear()

    seconds: dict[str, list[float]] = {name: [] for name in loaders}
    for _ in range(3):
        for name, loader in loaders.items():
            start_time = time.process_time()
            image_count = sum(len(images) for images, _ in loader)
            seconds[name].append((time.process_time() - start_time) / image_count)
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    medians["Three epochs, with the scan that fills the cache"] = medians["From the cache"] + scan_seconds / 3
    row("Pipeline", "Images per CPU second", "Ratio", heading=True)
    for name, value in medians.items():
        row(name, f"{1 / value:.0f}", f"{medians['timm'] / value:.2f}")


def compare_synthetic_jobs(scratch: Path, options: Namespace) -> None:
    count = options.images or 6400
    with ThreadPoolExecutor() as pool:
        model = pool.submit(save_random_model, scratch / "start.ckpt")
        images = write_jpegs(
            scratch / "images", {"train": count, "val": CLASS_COUNT, "test": max(count // 10, CLASS_COUNT)}
        )
    row("Job", "Seconds", "Ratio", "After imports", "Ratio", heading=True)
    peer = run(*TIMM, images, "--random-weights")

    def show(name: str, result: Run) -> None:
        peer_seconds, seconds = (json.loads(side.output)["seconds"] for side in (peer, result))
        ratios = f"{peer.seconds / result.seconds:.2f}", f"{peer_seconds / seconds:.2f}"
        row(name, f"{result.seconds:.1f}", ratios[0], f"{seconds:.1f}", ratios[1])

    show("The timm recipe", peer)
    show("`finetune`", run_finetune(scratch, images, model=model.result()))
    show(
        "`finetune` at timm's size and epochs, with every weight",
        run_finetune(scratch, images, model=model.result(), **EQUAL_WORK),
    )


def measure_startup(scratch: Path, options: Namespace) -> None:
    count = options.images or 100_000
    images = options.directory or write_jpegs(scratch / "images", {"train": count}, (256, 256))
    result = run_finetune(scratch, images, "exit", model=save_random_model(scratch / "start.ckpt"))
    row("Images", "Seconds to the first step", "Peak GiB", heading=True)
    row(options.directory or f"{count:,} JPEG files of 256 pixels", f"{result.seconds:.1f}", f"{result.gibibytes:.2f}")


def _get_default_model() -> str:
    from tsformer_vision.classification.finetuning import DEFAULT_MODEL

    return DEFAULT_MODEL


BENCHMARKS = {
    "accuracy": compare_accuracy,
    "mislabels": count_found_mislabels,
    "pipeline": compare_pipelines,
    "synthetic": compare_synthetic_jobs,
    "startup": measure_startup,
}

if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--images", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.name in ("accuracy", "mislabels") and not arguments.directory:
        parser.error(f"{arguments.name} needs a DIRECTORY")
    with tempfile.TemporaryDirectory() as directory:
        BENCHMARKS[arguments.name](Path(directory), arguments)
