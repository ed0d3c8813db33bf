"""The real Weights & Biases client, offline."""

from pathlib import Path

import pandas as pd
import pytest

from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes


@pytest.fixture
def recorded(monkeypatch, tmp_path):
    """Gives the bytes of the run's record, and the names of its pictures."""
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    def read():
        wandb.teardown()
        (record,) = Path().glob("**/offline-run-*/*.wandb")
        return record.read_bytes(), {path.name.split("_")[0] for path in record.parent.rglob("*.png")}

    yield read
    wandb.teardown()


def test_one_config_line_logs_the_config_curves_throughput_and_plots(command, recorded):
    options = ["--trainer.max_epochs", 1, "--trainer.limit_train_batches", 2, "--trainer.log_every_n_steps", 1]
    assert command("fit", "--config", "patchtst", *options, "--trainer.devices", 1, "--trainer.wandb", "p").status == 0
    record, images = recorded()
    assert all(word in record for word in (b"windows_per_epoch", b"val_mse", b"train_loss", b"samples_per_second"))
    assert images == {"forecasts"} and "val_mse" in pd.read_csv("runs/patchtst/version_0/metrics.csv")


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_finetune_logs_its_curves_and_confusion_matrix(command, recorded, devices):
    Predictor(ViT(3, 16, 8, 16, 1, 2)).save("start.ckpt")
    images = draw_shapes(Path("images"), 4, 2, 0)
    done = command("finetune", images, "--model", "start.ckpt", "--output", "a.ckpt", "--wandb", "--devices", devices)
    record, images = recorded()
    assert done.status == 0 and b"val_accuracy" in record and b"batch_size" in record and images == {"confusion"}


def test_a_backtest_logs_its_scores_only_when_asked(command, recorded):
    backtest = ["backtest", "sample:co2", "--horizon", 4, "--model", "naive"]
    plain = command(*backtest)
    assert not list(Path().glob("wandb*")) and command(*backtest, "--wandb").out == plain.out
    record, images = recorded()
    assert b"mase" in record and images == {"forecasts"}
