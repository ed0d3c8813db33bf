"""What a Lightning user expects: their own loaders, modules and optimizers, the Tuner, and checkpoint loading."""

import io
import os
from functools import partial
from pathlib import Path

import lightning.pytorch as lightning
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from recipes import SHORT, find_checkpoint
from tsformer import text
from tsformer.forecasting import ForecastTask, MaskedPatchTask, PatchTST, SeriesData
from tsformer_core.errors import InputError
from tsformer_core.io import checkpoints
from tsformer_core.runtime.nested import iterate_leaves
from tsformer_core.training import Optimization, Task, Trainer
from tsformer_vision import ClassificationTask, ImageData, Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

QUIET = {"accelerator": "cpu", "devices": 1, "enable_progress_bar": False, "enable_model_summary": False}
QUIET |= {"logger": False, "precision": "32-true", "num_sanity_val_steps": 0}
SERIES = ["--config", "patchtst", *SHORT, "--model.network.depth", 1]
TEXT = {"tokens": 300, "width": 16, "depth": 1, "dropout": 0}
GENERATOR = torch.Generator().manual_seed(0)
TOKENS = torch.randint(300, (12, 6), generator=GENERATOR).index_fill(1, torch.tensor(5), -100)
LABELS = torch.arange(12) % 2
WINDOWS = torch.arange(47.0).sin().unfold(0, 36, 1)
IMAGES = torch.randn(12, 3, 16, 16, generator=GENERATOR) + LABELS.view(-1, 1, 1, 1)

# A task, and the tensors of a dataset for it
TASKS = {
    "series": lambda **options: (
        ForecastTask(PatchTST(32, 4, depth=1, dropout=0), **options),
        WINDOWS.split([32, 4], 1),
    ),
    "next-token": lambda **options: (text.LanguageModelTask(text.Decoder(**TEXT), **options), (TOKENS,)),
    "translation": lambda **options: (text.TranslationTask(text.EncoderDecoder(**TEXT), **options), (TOKENS, TOKENS)),
    "text-labels": lambda **options: (
        text.TextClassificationTask(text.Encoder(("a", "b"), **TEXT), **options),
        (TOKENS, LABELS),
    ),
    "images": lambda **options: (ClassificationTask(ViT(2, 16, 8, 16, 1, 2), **options), (IMAGES, LABELS)),
}
# A task, and one of our data modules for it
PAIRS = {
    "series": lambda: (ForecastTask(PatchTST(32, 4, depth=1)), SeriesData("sample:co2", steps=150, batch_size=8)),
    "images": lambda: (
        ClassificationTask(ViT(2, 16, 8, 16, 1, 2)),
        ImageData(str(draw_shapes(Path("images"), 6, 2, 0)), batch_size=4),
    ),
    "text": lambda: (text.LanguageModelTask(text.Decoder(**TEXT)), text.PlainText("sample:sentences", 8, batch_size=4)),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_task_learns_from_a_stock_data_loader_and_its_checkpoint_loads(name):
    task, tensors = TASKS[name](optimization=Optimization(lr=0.02))
    loader, trainer = DataLoader(TensorDataset(*tensors), 6), lightning.Trainer(max_epochs=10, **QUIET)
    (initial,) = trainer.validate(task, loader, verbose=False)
    trainer.fit(task, loader)
    (final,) = trainer.test(type(task).load_from_checkpoint(find_checkpoint(".")), loader, verbose=False)
    assert final["test_loss"] < 0.8 * initial["val_loss"]


def test_series_data_serves_a_module_of_your_own_and_a_forecast_task_predicts_from_a_stock_loader():
    data = SeriesData("sample:co2", context=32, horizon=4, batch_size=8)
    data.setup("fit")
    batch = next(iter(data.train_dataloader()))
    assert (batch.inputs.past_values.size(1), batch.future_values.size(1)) == (32, 4)
    task, (past_values, _) = TASKS["series"]()
    (means,) = lightning.Trainer(**QUIET).predict(task, DataLoader(past_values, batch_size=12))
    assert_close(means, task.network.eval()(past_values).mean)


class CustomData(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(TOKENS, LABELS), 12 // self.trainer.world_size)

    def predict_dataloader(self):
        return DataLoader(TensorDataset(TOKENS[:7]), batch_size=2)


class CustomTask(text.TextClassificationTask):
    def loss(self, batch):
        assert len(batch[0]) * self.trainer.num_training_batches * self.trainer.world_size == 12
        return super().loss(batch)

    def predict_step(self, batch, index):
        return batch[0][:, 0]


@pytest.mark.slow
def test_ddp_shards_a_data_module_of_your_own_and_predictions_keep_their_order(command, process):
    options = ["--model", "test_native_lightning.CustomTask", "--data", "test_native_lightning.CustomData"]
    options += [
        "--model.network",
        "tsformer.text.Encoder",
        "--model.network.init_args",
        str(TEXT | {"classes": ["a", "b"]}),
    ]
    options += ["--optimizer", "SGD", "--optimizer.lr", 0.1, "--trainer.max_epochs", 2, "--trainer.accelerator", "cpu"]
    options += ["--trainer.precision", "32-true"]
    Path("script.py").write_text(
        "import sys; from tsformer.cli import main\n"
        "sys.exit(main(['fit', *sys.argv[1:]]) or main(['predict', *sys.argv[1:], '--output', 'out.csv']))"
    )
    search_path = [str(Path(__file__).parent), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    done = process(
        "script.py", *options, "--trainer.devices", 2, env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    )
    assert done.status == 0, done.err
    assert pd.read_csv("out.csv")["0"].tolist() == TOKENS[:7, 0].tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        assert command("fit", *options, "--trainer.devices", 1, "--trainer.default_root_dir", "one").status == 0
    assert_close(*(checkpoints.read(find_checkpoint(name))["state_dict"] for name in ("runs", "one")))


class CustomModule(lightning.LightningModule):
    def __init__(self, vocab_size: int = 8000):
        super().__init__()
        self.embed = nn.EmbeddingBag(vocab_size, 2)

    def training_step(self, batch, index):
        return F.cross_entropy(self.embed(batch.tokens.clamp(min=0)), batch.targets[:, 0])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index), batch_size=len(batch.tokens))


def test_a_module_of_your_own_trains_on_our_data_module_from_the_command_line(command, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    options = ["--model", "test_native_lightning.CustomModule", "--data", "tsformer.text.LabelledText"]
    options += ["--data.path", "sample:sentences", "--trainer.devices", 1, "--optimizer", "Adam", "--optimizer.lr", 0.3]
    assert command("fit", *options, "--trainer.max_epochs", 2).status == command("validate", *options).status == 0
    assert pd.read_csv("runs/version_1/metrics.csv")["val_loss"].item() < 0.4


@pytest.mark.parametrize("name", PAIRS)
def test_the_tuner_sets_the_rate_and_the_batch_size_and_leaves_the_run_unchanged(name, tmp_path):
    def fit(tune):
        torch.manual_seed(0)
        task, data = PAIRS[name]()
        trainer = Trainer(max_steps=3, limit_val_batches=0, enable_checkpointing=False, **QUIET)
        tune(task, data, Tuner(trainer))
        trainer.fit(task, data)
        return task, data

    def search(task, data, tuner):
        assert (
            tuner.lr_find(task, datamodule=data, num_training=30, max_lr=1e12, early_stop_threshold=None).suggestion()
            == task.lr
            != 1e-3
        )
        assert tuner.scale_batch_size(task, datamodule=data, max_trials=2) == data.batch_size

    def assign(task, data, tuner):
        task.lr, data.batch_size = tuned.lr, tuned_data.batch_size

    tuned, tuned_data = fit(search)
    assert tuned.trainer.optimizers[0].param_groups[0]["initial_lr"] == tuned.lr
    assert_close(tuned.state_dict(), fit(assign)[0].state_dict())


@pytest.mark.parametrize("optimizer", [None, torch.optim.Adam, lambda parameters: torch.optim.Adam(parameters, 0.5)])
def test_the_finder_as_a_callback_sets_the_rate_of_the_same_run(optimizer):
    task, tensors = TASKS["next-token"](optimization=Optimization(schedule="constant", warmup=0), optimizer=optimizer)
    finder = LearningRateFinder(num_training_steps=20)
    trainer = Trainer(max_steps=3, callbacks=[finder], enable_checkpointing=False, **QUIET)
    trainer.fit(task, DataLoader(TensorDataset(*tensors)))
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(task.lr)
    assert task.lr == finder.optimal_lr.suggestion()


def test_optimizer_and_scheduler_options_override_the_recipe_and_are_restored(command):
    options = ["--optimizer", "SGD", "--optimizer.lr", 0.25, "--optimizer.momentum", 0.5, "--trainer.max_epochs", 2]
    done = command(
        "fit",
        *SERIES,
        *options,
        "--lr_scheduler",
        "ExponentialLR",
        "--lr_scheduler.gamma",
        0.1,
        "--trainer.callbacks",
        "[]",
    )
    assert done.status == 0, done.err
    (group,) = checkpoints.read(find_checkpoint())["optimizer_states"][0]["param_groups"]
    assert (group["momentum"], group["lr"]) == pytest.approx((0.5, 0.0025))
    task = ForecastTask.load_from_checkpoint(find_checkpoint())
    assert task.lr == 0.25 and task.create_lr_scheduler.func is torch.optim.lr_scheduler.ExponentialLR


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=1, total_steps=8), ("step", None)),
        (torch.optim.lr_scheduler.ReduceLROnPlateau, ("epoch", "val_loss")),
    ],
)
def test_a_scheduler_steps_at_its_own_interval(scheduler, expected):
    task, tensors = TASKS["next-token"](lr_scheduler=scheduler)
    trainer, loader = Trainer(max_epochs=2, **QUIET), DataLoader(TensorDataset(*tensors), 6)
    trainer.fit(task, loader, loader)
    assert [(config.interval, config.monitor) for config in trainer.lr_scheduler_configs] == [expected]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(TOKENS)


def test_a_stream_of_unknown_length_needs_a_schedule_without_an_end():
    with pytest.raises(InputError, match="set max_steps"):
        Trainer(max_epochs=1, **QUIET).fit(TASKS["next-token"]()[0], DataLoader(Stream(), 2))
    trainer = Trainer(max_epochs=1, **QUIET)
    trainer.fit(
        TASKS["next-token"](optimization=Optimization(schedule="constant", warmup=2))[0], DataLoader(Stream(), 2)
    )
    assert trainer.optimizers[0].param_groups[0]["lr"] == 1e-3


@pytest.mark.parametrize("name", PAIRS)
def test_overfit_batches_repeats_the_same_batches(name, monkeypatch):
    (task, data), batch_sums, training_step = PAIRS[name](), [], Task.training_step
    monkeypatch.setattr(
        Task,
        "training_step",
        lambda task, batch, index: (
            batch_sums.append(next(iterate_leaves(batch)).nansum()) or training_step(task, batch, index)
        ),
    )
    Trainer(max_epochs=2, overfit_batches=2, **QUIET).fit(task, data)
    assert batch_sums[:2] == batch_sums[2:] and batch_sums[0] != batch_sums[1]


def test_load_from_checkpoint_restores_arguments_and_task_weights(command):
    options = ["--config", "patchtst_masked", *SHORT, "--model.hidden", 0.25, "--model.optimization.lr", 0.0123]
    assert command("fit", *options).status == 0
    path = find_checkpoint()
    task = MaskedPatchTask.load_from_checkpoint(path, "cpu")
    assert (task.hidden, task.lr, task.optimization.optimizer) == (0.25, 0.0123, "muon")
    assert_close(task.state_dict(), checkpoints.read(path)["state_dict"])
    Path("hparams.yaml").write_text("{hidden: 0.5, time_limit: 9, optimization: {lr: 0.5}}")
    task = MaskedPatchTask.load_from_checkpoint(io.BytesIO(path.read_bytes()), hparams_file="hparams.yaml", hidden=0.75)
    assert (task.hidden, task.time_limit, task.lr) == (0.75, 9, 0.5)
    assert ForecastTask.load_from_checkpoint(checkpoint_path=path).lr == 0.0123


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "own"],
        ["--trainer.logger", False, "--trainer.default_root_dir", "own"],
        ["--trainer.callbacks", "[{class_path: ModelCheckpoint, init_args: {dirpath: own}}]"],
        ["--trainer.default_root_dir", "."],
    ],
    ids=["logger", "no-logger", "dirpath", "parent-directory"],
)
def test_test_uses_the_checkpoint_that_fit_saved_with_the_same_options(command, options):
    assert "there is no checkpoint" in command("test", *SERIES, *options).err
    saved_path = command("fit", *SERIES, *options).err.split()[-1]
    unrelated_path = Path("runs/patchtst/version_9/checkpoints/newer.ckpt")
    unrelated_path.parent.mkdir(parents=True)
    unrelated_path.touch()
    done = command("test", *SERIES, *options)
    assert done.status == 0 and Path(done.err.split("using ")[-1].split()[0]).samefile(saved_path), done.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.network.widht 3", "unknown key model.network.widht: did you mean model.network.width?"),
        ("--model.optimization.lrr 3", "unknown key model.optimization.lrr: did you mean model.optimization.lr?"),
        ("--data.pth x", "unknown key data.pth: did you mean data.path?"),
        ("--modle x", "unknown key modle: did you mean model?"),
        ("--config typo.yaml", "unknown key trainer.max_epohcs: did you mean trainer.max_epochs?"),
        ("--model.network tsformer_vision.Vit", "did you mean ViT?"),
        ("--model.network.width x", "model.network.width: Expected a int. Got value: x"),
        ("--model.network.heads 5", "must be a multiple of heads=5"),
        ("--trainer.strategy dpp", "invalid strategy name"),
    ],
)
def test_a_mistake_in_a_config_gets_one_line(command, options, message):
    Path("typo.yaml").write_text("trainer: {max_epohcs: 2}")
    done = command("fit", "--config", "vit", *options.split())
    (line,) = [line for line in done.err.splitlines() if not line.startswith("Seed set")]
    assert done.status == 2 and message in line


def test_a_checkpoint_of_a_predictor_can_be_tested(command):
    images = draw_shapes(Path("images"), 2, 1, 1)
    network = ViT(3, 16, 8, 16, 1, 2)
    network.class_names = ["circle", "square", "triangle"]
    Predictor(network).save("model.ckpt")
    done = command("predict", "--config", "vit", "--data.path", images, "--ckpt_path", "model.ckpt")
    assert done.status == 0 and len(pd.read_csv(io.StringIO(done.out))) == 3
