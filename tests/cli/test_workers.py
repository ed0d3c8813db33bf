"""DataLoader workers: every start method, and signals to the whole process group."""

import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer

from recipes import RECIPES, SHORT, get_small_options
from tsformer_core.io import checkpoints
from tsformer_core.training import Task

RUN = ["fit", "--config", "patchtst", "--trainer.accelerator", "cpu", "--data.batch_size", 8, "--data.workers", 2]
RUN += ["--data.windows_per_epoch", 48, "--trainer.limit_val_batches", 2, "--trainer.max_epochs", 10_000]
RUN += ["--trainer.log_every_n_steps", 1, "--trainer.enable_progress_bar", False, "--trainer.callbacks", "[]"]
LAUNCHERS = {
    "plain": ["-m", "tsformer", *RUN, "--trainer.devices", 1],
    "torchrun": [
        *[
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            2,
            "--rdzv-backend",
            "c10d",
            "--rdzv-endpoint",
            "127.0.0.1:0",
        ],
        *["--local-addr", "127.0.0.1", "-m", "tsformer", *RUN, "--trainer.devices", 2],
    ],
}


def signal_group_and_resume(command, arguments, number, delay):
    """Start a run in a new process group, signal the group `delay` seconds into training, and resume the run."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            while not list(Path().rglob("metrics.csv")):
                assert run.poll() is None, run.stderr.read()
                time.sleep(0.02)
            time.sleep(delay)
            os.killpg(run.pid, number)
            errors = run.communicate(timeout=60)[1]  # it returns only when the workers have exited too
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    assert "and saved" in errors and "DataLoader worker" not in errors, errors
    (path,) = Path().rglob("resume.ckpt")
    step = checkpoints.read(path)["global_step"]
    done = command(
        *RUN, "--trainer.devices", 1, "--data.workers", 0, "--trainer.max_steps", step + 2, "--ckpt_path", path
    )
    assert done.status == 0 and f"step={step + 2}" in done.err, done.err


def test_a_signal_to_the_process_group_saves_the_run(command):
    signal_group_and_resume(command, LAUNCHERS["plain"], signal.SIGTERM, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(20))
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_twenty_signals_to_the_process_group_give_twenty_runs_that_resume(command, launcher, trial):
    signal_group_and_resume(command, LAUNCHERS[launcher], signal.SIGTERM, random.Random(trial).uniform(0, 0.5))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_workers_of_every_start_method_outlive_the_signal(command, start_method, number):
    script = "import sys, tsformer.cli, tsformer_core.training.workers as workers\n"
    script += f"workers.get_start_method = lambda: {start_method!r}\nsys.exit(tsformer.cli.main())"
    signal_group_and_resume(command, ["-c", script, *RUN, "--trainer.devices", 1], number, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_with_two_workers(command, small_hub, monkeypatch, name, start_method):
    monkeypatch.setattr("tsformer_core.training.workers.get_start_method", lambda: start_method)
    options = [*SHORT, *get_small_options(name), "--data.workers", 2, "--trainer.limit_val_batches", 0]
    multiprocessing.set_forkserver_preload(["tsformer_core.training"])  # only to save the imports
    done = command("fit", "--config", name, *options)
    assert done.status == 0, done.err


class RestrictedPickler(pickle.Pickler):
    def reducer_override(self, value):
        assert not isinstance(value, Trainer | LightningModule | torch.nn.Module), f"workers receive a {type(value)}"
        return NotImplemented


@pytest.mark.parametrize(
    "name",
    "patchtst_parquet informer_etth1 pretrain vit translation".split(),
)
def test_workers_receive_neither_the_trainer_nor_the_network(command, small_hub, monkeypatch, name):
    datasets = []

    def collect_dataset(task):
        datasets.append(task.trainer.train_dataloader.dataset)
        task.trainer.should_stop = True

    monkeypatch.setattr(Task, "on_train_start", collect_dataset)
    command("fit", "--config", name, *SHORT, *get_small_options(name), "--trainer.limit_val_batches", 0)
    with Path("dataset.pickle").open("wb") as file:
        RestrictedPickler(file).dump(*datasets)
    assert type(pickle.loads(Path("dataset.pickle").read_bytes())) is type(datasets[0])
