import os
import random
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from torch.testing import assert_close

import tsformer
from tsformer_core.errors import InputError
from tsformer_core.io import checkpoints
from tsformer_core.runtime.processes import launch_processes
from tsformer_core.training import Task
from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

RUN = ["fit", "--config", "patchtst", "--trainer.devices", 1, "--trainer.max_epochs", 3, "--data.batch_size", 8]
RUN += ["--data.windows_per_epoch", 48, "--trainer.limit_val_batches", 2, "--trainer.accelerator", "cpu"]
RESUME = Path("cut/version_0/checkpoints/resume.ckpt")


def signal_at(monkeypatch, number, batches):
    """The signal arrives during that batch, counted over all epochs."""
    step, seen = Task.training_step, iter(range(1, 10**6))

    def signalling(self, *arguments):
        if next(seen) == batches:
            signal.raise_signal(number)
        return step(self, *arguments)

    monkeypatch.setattr(Task, "training_step", signalling)


def final(directory):
    (path,) = sorted(Path(directory).glob("version_*"))[-1].rglob("epoch*.ckpt")
    return checkpoints.read(path)["state_dict"]


@pytest.mark.parametrize(
    ("number", "batches", "options"),
    [
        (signal.SIGINT, 2, []),
        (signal.SIGTERM, 6, []),
        (signal.SIGTERM, 9, ["--data.workers", 1]),
        (signal.SIGINT, 7, ["--trainer.accumulate_grad_batches", 2]),
    ],
)
def test_a_run_stopped_anywhere_resumes_to_the_same_weights(command, monkeypatch, number, batches, options):
    run = [*RUN, *options, "--trainer.callbacks", "[tsformer_core.training.EMA]"]
    command(*run, "--trainer.default_root_dir", "whole")
    signal_at(monkeypatch, number, batches)
    handler = signal.getsignal(signal.SIGINT)
    stopped = command(*run, "--trainer.default_root_dir", "cut")
    assert stopped.status == 128 + number and f"--ckpt_path {RESUME}" in stopped.err
    assert signal.getsignal(signal.SIGINT) is handler
    assert command(*run, "--trainer.default_root_dir", "cut", "--ckpt_path", RESUME, "--seed_everything", 5).status == 0
    assert_close(final("cut"), final("whole"), atol=0, rtol=0)


@pytest.fixture
def finetune():
    network = ViT(3, 16, 8, 16, 2, 2, drop_path=0.2)
    network.class_names = list("abc")
    Predictor(network).save("start.ckpt")
    return ["finetune", draw_shapes(Path("images"), 8, 2, 0), "--model", "start.ckpt", "--epochs", 3, "--batch-size", 5]


def test_finetune_resumes_to_the_same_weights_and_only_the_same_run(command, monkeypatch, finetune):
    command(*finetune, "--output", "whole.ckpt")
    signal_at(monkeypatch, signal.SIGINT, 7)
    stopped = command(*finetune, "--output", "cut.ckpt")
    assert stopped.status == 130 and "--resume" in stopped.err and not Path("cut.ckpt").exists()
    assert "holds a run that was stopped" in command(*finetune, "--output", "cut.ckpt").err
    assert "needs the options" in command(*finetune, "--output", "cut.ckpt", "--resume", "--epochs", 4).err
    assert command(*finetune, "--output", "cut.ckpt", "--resume").status == 0
    assert_close(*(checkpoints.read(name)["state_dict"] for name in ("cut.ckpt", "whole.ckpt")), atol=0, rtol=0)
    assert not Path("cut.ckpt.resume").exists()


class Terminate(Callback):
    number = signal.SIGTERM

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 8 and trainer.global_rank == 1:
            signal.raise_signal(self.number)


class Kill(Terminate):
    number = signal.SIGKILL


@pytest.mark.slow
def test_a_dead_rank_ends_a_run_from_a_config(process):
    here = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = process(
        "-m", "tsformer", *RUN, "--trainer.devices", 2, "--trainer.callbacks", "[test_faults.Kill]", env=here
    )
    assert done.status != 0 and "Traceback" not in done.err


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_signal_to_one_process_saves_a_run_that_two_resume(process, strategy):
    run = partial(process, "-m", "tsformer", *RUN, "--trainer.devices", 2, "--trainer.strategy", strategy)
    run("--trainer.default_root_dir", "whole", "--trainer.callbacks", "[]")
    here = {"env": os.environ | {"PYTHONPATH": str(Path(__file__).parent)}}
    stopped = run("--trainer.default_root_dir", "cut", "--trainer.callbacks", "[test_faults.Terminate]", **here)
    assert stopped.status == 143, stopped.err
    done = run("--trainer.default_root_dir", "cut", "--trainer.callbacks", "[]", "--ckpt_path", RESUME)
    assert done.status == 0, done.err
    assert_close(final("cut"), final("whole"), atol=1e-6, rtol=0)


@pytest.mark.slow
def test_finetune_on_two_devices_saves_when_stopped_and_resumes(process, finetune):
    run = [sys.executable, "-m", "tsformer", *map(str, finetune), "--output", "cut.ckpt", "--devices", "2"]
    with subprocess.Popen([*run, "--epochs", "300"], stderr=subprocess.PIPE, text=True) as running:
        while "classes" not in running.stderr.readline():
            pass
        time.sleep(15)
        running.terminate()
        assert "add --resume" in running.stderr.read() and running.wait() == 143
    done = process(*run[1:], "--epochs", 300, "--resume")
    assert done.status == 0 and len(tsformer.classify("cut.ckpt", "images/val")) == 6


KILLER = """
import os, random, signal, sys, time
from pathlib import Path
import tsformer.cli.lightning, tsformer.forecasting.task
from tsformer.cli import main
for number in range(20):
    if (child := os.fork()) == 0:
        os._exit(main([*sys.argv[1:], "--trainer.default_root_dir", f"run{number}"]))
    while not Path(f"run{number}/version_0/checkpoints/resume.ckpt").exists():
        assert os.waitpid(child, os.WNOHANG) == (0, 0)
        time.sleep(0.01)
    time.sleep(random.Random(number).uniform(0, 0.3))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


@pytest.mark.slow
def test_twenty_kills_at_random_moments_leave_twenty_usable_checkpoints(process, command):
    done = process("-c", KILLER, *RUN, "--trainer.max_epochs", 1000, "--trainer.save_seconds", 0)
    saved = list(Path().glob("run*/version_0/checkpoints/resume.ckpt"))
    assert len(saved) == 20, done.err
    for path in saved:
        assert tsformer.forecast("sample:co2", 2, checkpoint=path)["forecast"].between(300, 400).all()
    assert command(*RUN, "--trainer.max_epochs", 12, "--ckpt_path", random.Random(0).choice(saved)).status == 0


def test_a_full_disk_leaves_the_earlier_checkpoint_whole():
    checkpoints.write({"tsformer": {"format": 1}}, "model.ckpt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.ckpt"):
            checkpoints.write({"weights": torch.zeros(100_000)}, "model.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.read("model.ckpt") == {"tsformer": {"format": 1}} and len(list(Path().iterdir())) == 1


def test_an_unwritable_output_is_found_before_training(command, monkeypatch):
    Path("file").touch()
    monkeypatch.delattr(Task, "on_train_start")
    done = command(*RUN, "--trainer.default_root_dir", "file/runs")
    assert done.status == 2 and "cannot write file/runs" in done.err


def test_running_out_of_memory_names_the_option_to_lower(command, monkeypatch, finetune):
    monkeypatch.setattr(Task, "training_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "lower --data.batch_size" in command(*RUN).err
    assert "lower --batch-size" in command(*finetune, "--output", "a.ckpt").err


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        ("os.kill(os.getpid(), 9)", ChildProcessError, "process 1 was ended by SIGKILL"),
        ("require(0, 'no')", InputError, "no"),
    ],
)
def test_a_dead_process_ends_the_others_with_its_cause(monkeypatch, fault, error, cause):
    monkeypatch.setattr("tsformer_core.runtime.processes.EXIT_TIMEOUT", 0)
    code = "import os, time; from tsformer_core.errors import require\n"
    code += f"{fault} if os.environ['RANK'] == '1' else time.sleep(999)"
    with pytest.raises(error, match=cause):
        launch_processes(partial(exec, code, {}), 2)


def test_a_run_that_version_0_1_0_stopped_resumes_to_the_weights_of_its_uninterrupted_run(command):
    fixture = Path(__file__).parents[1] / "core" / "stopped-run"
    done = command("fit", "--config", fixture / "config.yaml", "--ckpt_path", fixture / "resume.ckpt")
    assert done.status == 0, done.err
    actual, expected = final("runs"), torch.load(fixture / "final.pt")
    # A key bias has a zero gradient, so Adam amplifies its rounding errors.
    assert_close(*({name: x for name, x in state.items() if "key.bias" not in name} for state in (actual, expected)))
