"""`lightning fit` on the GPU."""

import signal
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from recipes import RECIPES, SHORT, find_checkpoint, get_small_options
from tsformer_core.io import checkpoints
from tsformer_core.kernels.cuda_graphs import record_synchronizations
from tsformer_core.training import Task


@pytest.fixture
def fit(command, small_hub):
    """Train for eight steps into `directory`, and return the logged losses: training, then validation."""

    def run(directory, name, *options):
        fixed = ["--trainer.limit_train_batches", 8, "--data.batch_size", 3, "--trainer.log_every_n_steps", 1]
        fixed += ["--trainer.default_root_dir", directory, "--trainer.num_sanity_val_steps", 0]
        done = command("fit", "--config", name, *SHORT, *fixed, "--model.compile", "auto", *options)
        assert done.status == 0, done.err
        metrics = pd.read_csv(max(Path(directory).glob("version_*")) / "metrics.csv")
        return [loss for column in ("train_loss", "val_loss") if column in metrics for loss in metrics[column].dropna()]

    return run


@pytest.fixture
def accelerations(monkeypatch):
    """The `Acceleration` of each run that has ended."""
    collected, on_train_end = [], Task.on_train_end
    monkeypatch.setattr(Task, "on_train_end", lambda task: (collected.append(task.acceleration), on_train_end(task)))
    return collected


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_follows_the_cpu_in_every_precision(fit, hide_gpus, no_device_randomness, name):
    options = [name, *get_small_options(name), "--model.optimization.lr", 1e-4]
    if name in ("masked_language_model", "text_classification"):  # WordPiece training is not deterministic
        options += ["--model.tokenizer", "bpe"]
    with hide_gpus():
        expected = fit("cpu", *options, "--trainer.precision", "32-true")
    assert len(expected) >= 8
    for precision, tolerance in {"32-true": 3e-3, "bf16-mixed": 0.1, "16-mixed": 0.05}.items():
        assert fit(precision, *options, "--trainer.precision", precision) == pytest.approx(expected, rel=tolerance), (
            precision
        )


@pytest.mark.parametrize(
    # Hungarian matching runs on the host, so the DETRs wait for the device.
    ("name", "mode"),
    # The Hungarian matching and torch's CTC loss run on the host.
    [
        *(
            (name, False)
            for name in RECIPES
            if name not in ("detr", "deformable_detr", "fusion_detection", "conformer")
        ),
        ("patchtst", "auto"),
        ("vit", "auto"),
    ],
)
def test_training_steps_never_synchronize_with_the_host(fit, monkeypatch, name, mode):
    on_train_batch_start, recording, recordings = Task.on_train_batch_start, ExitStack(), []

    def record_steps(task, batch, index):
        if index == 4:
            recordings.append(recording.enter_context(record_synchronizations()))
        if index == 7:
            recording.close()
        on_train_batch_start(task, batch, index)

    monkeypatch.setattr(Task, "on_train_batch_start", record_steps)
    options = [
        *get_small_options(name),
        "--data.batch_size",
        2,
        "--trainer.log_every_n_steps",
        8,
        "--model.compile",
        mode,
    ]
    with recording:
        fit("run", name, *options, "--trainer.callbacks", "[tsformer_core.training.EMA]")
    assert [sorted(set(locations)) for locations in recordings] == [[]]


@pytest.mark.parametrize("name", ["patchtst", "informer_etth1", "swin", "language_model"])
def test_a_small_model_replays_graphs_by_default_with_the_eager_losses(fit, accelerations, name):
    options = [name, *get_small_options(name), "--trainer.precision", "32-true", "--data.batch_size", 2]
    assert fit("auto", *options) == pytest.approx(fit("eager", *options, "--model.compile", False), rel=5e-3)
    assert accelerations[0].graph_count and not accelerations[0].use_compiler and accelerations[1] is None


@pytest.mark.parametrize("name", ["vit", "language_model"])
def test_a_long_run_starts_compiling_by_default(fit, accelerations, no_device_randomness, monkeypatch, name):
    options = [name, *get_small_options(name), "--data.batch_size", 2, "--model.network.depth", 1]
    options += ["--model.optimization.lr", 1e-4]
    expected = fit("eager", *options, "--model.compile", False)
    monkeypatch.setattr("tsformer_core.training.acceleration.TIMED_BATCH_COUNT", 3)
    monkeypatch.setattr("tsformer_core.training.acceleration.MIN_SECONDS_TO_COMPILE", 0)
    assert fit("compiled", *options) == pytest.approx(expected, rel=0.03)
    assert accelerations[1].use_compiler and accelerations[1].graph_count


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.strategy", "ddp"],
        ["--trainer.strategy", "fsdp"],
        ["--model.gradient_checkpointing", True],
        ["--data.workers", 2],
    ],
    ids=["nccl", "fsdp", "checkpointing", "workers"],
)
def test_an_option_leaves_the_losses_unchanged(fit, options):
    common = [
        "swin",
        *get_small_options("swin"),
        "--trainer.precision",
        "32-true",
        "--model.optimization.optimizer",
        "sgd",
    ]
    try:
        assert fit("option", *common, *options) == pytest.approx(fit("plain", *common), rel=1e-3)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def test_a_mixture_of_experts_follows_the_cpu(fit, hide_gpus):
    options = ["vit", *get_small_options("vit"), "--trainer.precision", "32-true", "--model.optimization.lr", 1e-4]
    options += ["--model.tuning", "tsformer_core.experts.Experts"]
    with hide_gpus():
        expected = fit("cpu", *options)
    assert fit("gpu", *options) == pytest.approx(expected, rel=3e-3)


def test_a_stopped_run_with_ema_resumes_to_the_same_weights(command, monkeypatch):
    run = ["fit", "--config", "patchtst", *SHORT, "--trainer.limit_train_batches", 12, "--model.compile", "auto"]
    run += ["--trainer.callbacks", "[tsformer_core.training.EMA]", "--model.optimization.optimizer", "sgd"]
    assert command(*run, "--trainer.default_root_dir", "whole").status == 0
    with monkeypatch.context() as patch:
        patch.setattr(
            Task, "on_after_backward", lambda task: task.global_step == 5 and signal.raise_signal(signal.SIGTERM)
        )
        assert command(*run, "--trainer.default_root_dir", "stopped").status == 143
    assert command(*run, "--trainer.default_root_dir", "resumed", "--ckpt_path", find_checkpoint("stopped")).status == 0
    assert_close(
        *(checkpoints.read(find_checkpoint(name))["state_dict"] for name in ("resumed", "whole")), atol=1e-5, rtol=1e-4
    )


def test_a_diverged_run_stops_before_it_saves(command):
    done = command(
        "fit", "--config", "patchtst", *SHORT, "--model.optimization.lr", 1e30, "--trainer.limit_val_batches", 0
    )
    assert done.status == 2 and "lower the learning rate" in done.err and not list(Path().rglob("*.ckpt"))
