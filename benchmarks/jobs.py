"""Whole jobs, beside the peers. None is compiled: these jobs are too short to repay it."""

import csv
import json
import sys
import time
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import torch
from lightning.pytorch import Callback
from PIL import Image

import epochs
from accuracy import forecast, write_etth1, write_m3
from processes import HERE, PEERS, TSFORMER, Run, row, run
from tsformer.forecasting import ForecastTask, PatchTST, SeriesData
from tsformer_core.training import Optimization
from tsformer_core.training.fitting import fit_task
from tsformer_vision.classification.finetuning import DEFAULT_MODEL

TIMM = (sys.executable, HERE / "images.py")
TARGET = 0.385


def print_comparison(job: str, result: Run, name: str, peer: Run) -> None:
    seconds = f"{result.seconds:.1f}", f"{peer.seconds:.1f} ({name})", f"{peer.seconds / result.seconds:.2f}"
    row(job, *seconds, *(f"{side.gibibytes:.1f}" if side.gibibytes else "" for side in (result, peer)))


def classify(scratch: Path, options) -> None:
    """The images as they are, and a few enlarged to the 12 megapixels of a phone."""
    paths = sorted(Path(options.images).rglob("*.jpg"))
    run(*TSFORMER, "classify", DEFAULT_MODEL, paths[0])  # the download and the conversion are not timed
    for count, size in ((20, None), (2000, None), (100, (4000, 3000))):
        (directory := scratch / f"{count}" / "all").mkdir(parents=True)
        for index, path in enumerate(islice(cycle(paths), count)):
            copy = directory / f"{index}.jpg"
            Image.open(path).resize(size).save(copy, quality=90) if size else copy.symlink_to(path.resolve())
        result = run(*TSFORMER, "classify", DEFAULT_MODEL, directory)
        print_comparison(
            f"classify {count:,} {'large ' * bool(size)}images",
            result,
            "timm",
            run(*TIMM, "classify", directory.parent),
        )


def finetune(scratch: Path, options) -> None:
    result = run(*TSFORMER, "finetune", options.images, "--output", scratch / "model.ckpt")
    peer, test = run(*TIMM, "finetune", options.images), list(csv.DictReader(result.output.splitlines()))[-1]
    print_comparison(
        f"finetune, to {float(test['accuracy']):.1%}",
        result,
        f"timm, to {json.loads(peer.output)['accuracy']:.1%}",
        peer,
    )


def epoch(scratch: Path, options) -> None:
    """PatchTST on synthetic tables: an epoch in Python, and a whole run from a config, with its imports."""
    for rows in (2000, 20_000):
        path = epochs.write_table(scratch / "walks.csv", rows)
        result, peer = (run(sys.executable, epochs.__file__, side, path) for side in ("ours", "transformers"))
        inside = [side._replace(seconds=float(side.output)) for side in (result, peer)]
        print_comparison(f"a PatchTST epoch on {rows:,} rows, in Python", inside[0], "transformers", inside[1])
        if find_spec("jsonargparse"):
            fit = run(*epochs.FIT, "--data.path", path, "--trainer.default_root_dir", scratch / "runs")
            print_comparison(f"`lightning fit`, two epochs on {rows:,} rows", fit, "transformers", peer)


def m3(scratch: Path, options) -> None:
    write_m3("monthly", path := scratch / "m3.csv")
    peer = forecast("Chronos-2", path, 18, 12)[1]
    for model in ("patchtst", "chronos-2"):
        print_comparison(f"forecast M3 monthly, `--model {model}`", forecast(model, path, 18, 12)[1], "Chronos-2", peer)


class TargetMonitor(Callback):
    """Times all but the scoring, which follows the first step and every fiftieth, and stops at the target."""

    def __init__(self, windows: torch.Tensor) -> None:
        self.windows, self.seconds, self.error, self.start_time = windows, 0.0, float("inf"), time.perf_counter()

    @torch.no_grad()
    def on_train_batch_end(self, trainer, task, *_) -> None:
        if trainer.global_step == 1 or trainer.global_step % 50 == 0:
            self.seconds += time.perf_counter() - self.start_time
            parts = [
                task.network.eval()(part[:, :336]).mean - part[:, 336:]
                for part in self.windows.to(task.device).split(512)
            ]
            self.error, self.start_time = torch.cat(parts).square().mean().item(), time.perf_counter()
            trainer.should_stop = self.error <= TARGET
            task.network.train()


def etth1(scratch: Path, options) -> None:
    """Seconds of training until the test MSE at horizon 96 is 0.385, through Python. Imports are not counted."""
    values = write_etth1(options.etth1, path := scratch / "scaled.csv").iloc[-2880 - 336 :, 1:].to_numpy().T
    seconds, error = json.loads(run(*PEERS, "etth1", path, TARGET, 240).output)
    for skip in (True, False):
        torch.manual_seed(0)
        monitor = TargetMonitor(torch.tensor(values).unfold(1, 432, 1).flatten(0, 1))
        task = ForecastTask(
            PatchTST(linear_skip=skip, quantiles=()), "mae", optimization=Optimization(lr=2e-3, warmup=10)
        )
        data = SeriesData(str(path), val=2880, test=2880, batch_size=256)
        fit_task(task, data, "training", max_steps=350, precision="32-true", limit_val_batches=0, callbacks=[monitor])
        job = f"ETTh1 to {monitor.error:.3f}, {'by default' if skip else 'from scratch with no skip'}"
        print_comparison(job, Run(monitor.seconds, 0, ""), f"neuralforecast, to {error:.3f}", Run(seconds, 0, ""))
