import io
from pathlib import Path

import pandas as pd
import pytest
import torch

import tsformer
from recipes import RECIPES, SHORT, find_checkpoint, get_small_options, import_recipe_helpers
from synthetic import write_series
from tsformer.forecasting import ForecastTask, load_network
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.io import checkpoints
from tsformer_core.kernels.hardware import PRECISIONS, to_compute_dtype
from tsformer_core.training import Task
from tsformer_vision import ClassificationTask, Predictor
from tsformer_vision.data.shapes import draw_shapes


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_at_a_small_size_and_its_checkpoint_serves_the_job(command, configs, small_hub, name):
    done = command("fit", "--config", configs / f"{name}.yaml", *SHORT, *get_small_options(name))
    assert done.status == 0, done.err
    kind = checkpoints.read(find_checkpoint())["tsformer"]["kind"]
    if kind == "forecasting":
        assert tsformer.forecast(write_series(300), 5, checkpoint=find_checkpoint())["forecast"].abs().max() < 10
    elif kind == "text":
        assert command("generate", find_checkpoint(), "The [MASK] dog", "--max-tokens", 3).out.endswith("\n")
    elif kind in ("detection", "restoration", "point-cloud"):
        assert tsformer.evaluate(find_checkpoint(), "images").notna().all(axis=None)
    elif hasattr(helpers := import_recipe_helpers(name), "run_job"):
        assert len(helpers.run_job(kind, find_checkpoint())) > 0
    else:
        assert set(tsformer.classify(find_checkpoint(), "images")["label"]) <= {"circle", "square", "triangle"}


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize(
    "name",
    "patchtst patchtst_masked informer_etth1 autoformer_etth1 chronos_2_lora vit swin vit_distil translation "
    "language_model masked_language_model text_classification".split(),
)
def test_half_precision_with_every_saving_of_memory_follows_full_precision(
    command, configs, small_hub, monkeypatch, name, precision
):
    step, dtypes, train_vocabulary, vocabularies = Task.training_step, [], Vocabulary.train, []
    # WordPiece breaks ties at random, so the second run reuses the first one's vocabulary.
    monkeypatch.setattr(
        Vocabulary, "train", lambda *args: vocabularies.append(train_vocabulary(*args)) or vocabularies[0]
    )
    monkeypatch.setattr(
        Task,
        "training_step",
        lambda *given: dtypes.append(to_compute_dtype(torch.ones(1, device=given[0].device)).dtype) or step(*given),
    )
    options = ["--config", name, *SHORT, "--trainer.limit_train_batches", 4, "--trainer.limit_val_batches", 0]
    options += [*get_small_options(name), "--data.batch_size", 4, "--trainer.accumulate_grad_batches", 2]
    options += ["--trainer.gradient_clip_val", 1, "--trainer.log_every_n_steps", 1, "--model.optimization.lr", 1e-5]
    experts = ["--model.tuning", "tsformer_core.experts.Experts"] * (name in ("vit", "language_model"))
    for more in (
        ["--trainer.precision", "32-true"],
        ["--trainer.precision", precision, "--model.gradient_checkpointing", True],
    ):
        done = command("fit", *options, *experts, *more)
        assert done.status == 0, done.err
    full, half = (pd.read_csv(f"runs/{name}/version_{n}/metrics.csv")["train_loss"] for n in range(2))
    assert len(full) == 2 and half.tolist() == pytest.approx(full.tolist(), rel=0.03)
    assert dtypes[-1] == PRECISIONS[precision]


def test_masked_pretraining_learns_to_fill_in_and_hands_its_encoder_on(command, configs):
    data = ["--data.path", write_series(1500), "--trainer.devices", 1]
    command("fit", "--config", configs / "patchtst_masked.yaml", *data, "--trainer.max_epochs", 20)
    assert pd.read_csv("runs/patchtst_masked/version_0/metrics.csv")["val_loss"].min() < 0.5  # the mean scores 1
    command(
        "fit",
        "--config",
        configs / "patchtst_masked_finetune.yaml",
        *data,
        *SHORT,
        "--model.tuning",
        "tsformer_core.tuning.Probe",
    )
    before, after = (load_network(find_checkpoint(f"runs/patchtst_{name}")) for name in ("masked", "masked_finetune"))
    assert torch.equal(before.embed.weight, after.embed.weight) and not torch.equal(
        before.head.weight, after.head.weight
    )


def test_the_four_commands_on_a_bundled_series_recipe(command):
    command("fit", "--config", "patchtst", *SHORT)
    for name, metric in (("validate", "val_mse"), ("test", "test_coverage")):
        assert metric in command(name, "--config", "patchtst", *SHORT).out
    predicted = pd.read_csv(io.StringIO(command("predict", "--config", "patchtst", *SHORT).out), parse_dates=["time"])
    pd.testing.assert_frame_equal(predicted, tsformer.forecast("sample:co2", 26, checkpoint=find_checkpoint()))
    assert ForecastTask.load_from_checkpoint(find_checkpoint()).network.horizon == 26


def test_the_four_commands_on_images_match_classes_by_name(command):
    images = draw_shapes(Path("images"), 6, 2, 2)
    options = ["--config", "vit", "--data.path", images, *SHORT, "--model.tuning", "tsformer_core.tuning.LoRA"]
    command("fit", *options, "--trainer.callbacks+", "tsformer_core.training.EMA", "--data.augmentation.mixup", 0.8)
    for directory in list(images.glob("*/circle")):
        directory.rename(directory.with_name(".circle"))
    for name, metric in (("validate", "val_accuracy"), ("test", "test_accuracy")):
        assert metric in command(name, *options).out
    command("predict", *options, "--output", "labels.csv")
    labels = tsformer.classify(find_checkpoint(), images / "test")
    pd.testing.assert_frame_equal(pd.read_csv("labels.csv"), labels.astype({"path": "str", "label": "str"}), atol=0.01)
    assert ClassificationTask.load_from_checkpoint(find_checkpoint()).network.class_names == [
        "circle",
        "square",
        "triangle",
    ]
    assert Predictor.load(find_checkpoint()).calibration != (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "low", "high"),
    [
        ("vit", "accuracy", 0.9, 1),
        ("swin", "accuracy", 0.9, 1),
        ("patchtst", "mae", 0, 0.1),
        ("translation", "bleu", 95, 101),
        ("text_classification", "accuracy", 0.95, 1),
        ("language_model", "loss", 0, 1.2),
        ("masked_language_model", "accuracy", 0.45, 1),
    ],
)
def test_the_starter_recipes_learn(command, name, metric, low, high):
    for subcommand in ("fit", "test"):
        command(subcommand, "--config", name, "--trainer.devices", 1)
    assert low <= pd.read_csv(f"runs/{name}/version_1/metrics.csv")[f"test_{metric}"].item() <= high
