"""`finetune` and `classify`."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import tsformer
from tsformer_core.training.fitting import fit_task
from tsformer_vision import ClassificationTask, ImageData, Predictor, Swin, TimmModule, ViT
from tsformer_vision.classification import recipe


@pytest.mark.parametrize("method", ["partial", "full", "lora", "probe"])
def test_a_checkpoint_alone_gives_the_answers_that_training_scored(colors, tiny, method):
    epochs = None if method == "probe" else 30  # a head this narrow is slow to outweigh the rare class's prior
    scores = tsformer.finetune(colors, "model.ckpt", model=tiny, method=method, epochs=epochs).set_index("split")
    shutil.move(colors / "test", "new")
    shutil.rmtree(colors)
    table = tsformer.classify("model.ckpt", "new")
    assert scores["accuracy"].to_dict() == {"val": 1, "test": 1}
    assert table["label"].tolist() == [Path(path).parent.name for path in table["path"]]
    assert 1 - table["probability"].mean() == pytest.approx(scores.loc["test", "calibration_error"], abs=1e-4)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_the_seed_fixes_the_model_and_the_test_split_changes_nothing(colors, tiny, method):
    tsformer.finetune(colors, "first.ckpt", model=tiny, method=method, epochs=1)
    shutil.rmtree(colors / "test")
    torch.manual_seed(1)
    tsformer.finetune(colors, "second.ckpt", model=tiny, method=method, epochs=1)
    pd.testing.assert_frame_equal(
        *(tsformer.classify(name, colors / "val", top=3) for name in ("first.ckpt", "second.ckpt"))
    )


@pytest.mark.parametrize(("method", "trains_embedding"), [("full", True), (None, False)])
def test_only_the_method_full_trains_every_weight(colors, tiny, method, trains_embedding):
    tsformer.finetune(colors, "model.ckpt", model=tiny, method=method, epochs=1)
    before, after = (Predictor.load(path).network.embed.project.weight for path in (tiny, "model.ckpt"))
    assert torch.equal(before, after) != trains_embedding


@pytest.mark.parametrize(("devices", "device_count", "batch_size"), [(1, 1, 16), (2, 2, 32), (None, 4, 64)])
def test_the_batch_grows_with_the_gpus_in_use(colors, monkeypatch, devices, device_count, batch_size):
    monkeypatch.setattr(recipe.kernels, "count_gpus", lambda: 4)
    chosen = recipe.choose_recipe(ViT(3, 32, 8, 8, 1, 1), ImageData(str(colors)), None, 9000, devices, "auto", None)
    assert (chosen.devices, chosen.batch_size) == (device_count, batch_size)


@pytest.mark.parametrize("method", ["partial", "probe"])
def test_uninformative_images_get_the_class_priors(tiny, write_color, method):
    write_color("noise/common", (120, 120, 120), 270)
    write_color("noise/rare", (120, 120, 120), 30)
    tsformer.finetune("noise", "model.ckpt", model=tiny, method=method, epochs=None if method == "probe" else 2)
    table = tsformer.classify("model.ckpt", write_color("new", (120, 120, 120), 50), top=2)
    assert table.groupby("label")["probability"].mean()["rare"] == pytest.approx(0.1, abs=0.04)


def test_a_subject_at_the_end_of_a_wide_image_is_classified(tiny, write_color):
    for split, count in {"train": 12, "test": 4}.items():
        for name, color in {"red": (250, 0, 0), "blue": (0, 0, 250)}.items():
            for path in write_color(f"wide/{split}/{name}", color, count):
                wide = Image.fromarray(
                    np.random.default_rng(int(path.stem) + count * 9).integers(90, 160, (4, 16, 3), np.uint8)
                )
                wide = wide.resize((128, 32))
                wide.paste(Image.open(path))
                wide.save(path)
    assert tsformer.finetune("wide", "model.ckpt", model=tiny, method="probe")["accuracy"].tolist()[-1] == 1


@pytest.mark.parametrize(
    ("limits", "time_limit", "sides"),
    [
        ({"max_epochs": 3}, None, [16, 16, 24, 24, 32, 32]),
        ({"max_epochs": 2}, None, [16, 16, 24, 32]),
        ({"max_epochs": 9, "max_steps": 3}, None, [16, 24, 32]),
        ({"max_epochs": 1}, 1000, [32, 32]),
    ],
)
def test_early_sizes_take_equal_parts_of_a_run_that_has_a_known_length(colors, limits, time_limit, sides):
    network, actual = ViT(3, 32, 8, 16, 1, 2), []
    network.register_forward_pre_hook(lambda _, inputs: actual.append(inputs[0].size(2)))
    task, data = ClassificationTask(network, time_limit=time_limit), ImageData(str(colors), early_sizes=[16, 24])
    fit_task(task, data, "training", limit_val_batches=0, **limits)
    assert actual == sides


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-5), ("bf16-mixed", 0.03)])
@pytest.mark.parametrize("build", [lambda: ViT(3, 32, 8, 64, 2, 2), lambda: Swin(3, 32, 4, 64, (2, 2), (2, 2), 3)])
def test_an_optimized_predictor_gives_the_logits_of_the_plain_one(colors, build, precision, tolerance):
    network, paths = build(), sorted(colors.glob("test/*/*"))
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    plain = Predictor(network, precision="32-true")
    optimized = Predictor(network, precision=precision).optimize_for_inference()
    ((_, expected),), ((_, actual),) = (predictor.iterate_batches(paths, []) for predictor in (plain, optimized))
    assert (actual - expected).norm() < tolerance * expected.norm()


def test_a_pretrained_name_needs_timm_only_once(colors, small_hub, monkeypatch):
    first = tsformer.classify("deit_tiny_patch16_224", colors / "test", top=3)
    monkeypatch.delattr("timm.create_model")
    pd.testing.assert_frame_equal(tsformer.classify("deit_tiny_patch16_224", colors / "test", top=3), first)


def test_images_in_memory_and_in_archives_get_the_probabilities_of_their_files(colors, tiny):
    paths, predictor = sorted(colors.glob("test/*/*")), Predictor.load(tiny)
    expected, pixels = predictor.predict(paths), np.stack([Image.open(path) for path in paths])
    Path("list.csv").write_text("".join(f"{path},x\n" for path in paths))
    in_memory = [
        pixels,
        torch.tensor(pixels).permute(0, 3, 1, 2) / 255,
        map(Image.open, paths),
        list(map(Path.read_bytes, paths)),
    ]
    for images in (*in_memory, "list.csv", shutil.make_archive("test", "zip", colors / "test")):
        actual = tsformer.classify(predictor, images, precision=predictor.precision)
        pd.testing.assert_frame_equal(actual.drop(columns="path"), expected.drop(columns="path"), atol=0.01)
    table = predictor.predict([paths[0], b"text", pixels[0]])
    assert table["path"].tolist() == [str(paths[0]), "<image 2>"] and "<image 1>" in table.attrs["skipped"][0]


def test_a_saved_predictor_predicts_as_the_loaded_one(colors, tiny):
    tsformer.finetune(colors, "model.ckpt", model=tiny, method="probe")
    (predictor := Predictor.load("model.ckpt")).save("copy.ckpt")
    pd.testing.assert_frame_equal(*(p.predict(colors, top=3) for p in (predictor, Predictor.load("copy.ckpt"))))


def test_embeddings_are_the_inputs_of_the_head(colors, tiny, command):
    done = command("embed", tiny, colors / "test", "--output", "vectors.parquet", "--precision", "32-true")
    table, network = pd.read_parquet("vectors.parquet"), Predictor.load(tiny).network
    expected = network(torch.stack([network.preprocessing(path) for path in table["path"]]))
    assert (done.status, done.out, len(table)) == (0, "", 12)
    torch.testing.assert_close(network.head(torch.tensor(np.stack(table["embedding"]))), expected)


def test_a_timm_architecture_embeds_its_features_and_not_its_logits(colors):
    network, path = TimmModule("test_resnet", 5, own_head=True), colors / "test/007/0.png"
    (embedding,) = tsformer.embed(Predictor(network), path, precision="32-true")["embedding"]
    expected = network.eval()(network.preprocessing(path)[None])[0]
    torch.testing.assert_close(network.body.get_classifier()(torch.tensor(embedding)), expected)


def test_repeated_paths_train_a_model_that_gives_every_label_that_applies(tiny, write_color):
    rows = []
    for index in range(120):
        is_lit = [bool((index % 7 + 1) >> bit & 1) for bit in range(3)]
        (path,) = write_color("images", 30 + 170 * np.array(is_lit))
        rows += [(str(path), name) for name, lit in zip(("red", "green", "blue"), is_lit, strict=True) if lit]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv("labels.csv", index=False)
    tsformer.finetune("labels.csv", "model.ckpt", model=tiny, report="report.html")
    assert set(tsformer.classify("model.ckpt", "images")[["path", "label"]].itertuples(index=False)) == set(rows)


@pytest.mark.parametrize("method", ["partial", "probe"])
def test_a_continuous_target_trains_a_regressor(tiny, write_color, method):
    levels = np.random.default_rng(0).uniform(40, 210, 130)
    paths = [write_color("images", (level, 120, 250 - level))[0] for level in levels]
    table = pd.DataFrame({"path": paths, "grams": 5000 + 3 * levels})
    table[:100].to_csv("train.csv", index=False)
    table[100:].to_csv("new.csv", index=False)
    scores = tsformer.finetune("train.csv", "model.ckpt", model=tiny, method=method, report="report.html")
    predictions, evaluated = tsformer.classify("model.ckpt", paths[100:]), tsformer.evaluate("model.ckpt", "new.csv")
    assert list(predictions) == ["path", "target", "prediction"] and scores["r2"].item() > 0.9
    assert evaluated["target"].tolist() == ["overall", "grams"] and evaluated["r2"][0] > 0.9
    errors = predictions["prediction"].to_numpy() - table["grams"][100:].to_numpy()
    assert evaluated["mae"][0] == pytest.approx(np.abs(errors).mean(), rel=1e-3)


def test_the_commands_name_an_unreadable_image_and_do_the_rest(colors, tiny, command, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "scratch")
    (colors / "train/007/bad.jpg").write_text("not an image")
    done = command(
        "finetune", colors, "--output", "model.ckpt", "--model", tiny, "--image-size", 32, 48, "--time-limit", 600
    )
    assert done.status == 1 and "bad.jpg" in done.err and "validation accuracy 100.0%" in done.err
    assert not [path for path in Path("scratch").rglob("*") if path.is_file()]
    done = command("classify", "model.ckpt", colors / "train/007", "--top", 3)
    table = pd.read_csv(io.StringIO(done.out), dtype={"label": str})
    assert done.status == 1 and "bad.jpg" in done.err and "bad.jpg" not in done.out
    assert set(table["label"]) == {"007", "'=green", "<b>x<b>"}
    assert table.groupby("path")["probability"].sum().tolist() == pytest.approx([1] * 3, abs=1e-4)


def test_a_time_limit_too_short_for_an_epoch_still_gives_a_working_model(colors, tiny, command):
    done = command("finetune", colors, "--output", "model.ckpt", "--model", tiny, "--time-limit", 1e-6)
    assert "only the head" in done.err and "test accuracy 100.0%" in done.err


def test_an_uncertain_image_keeps_its_row_and_gets_no_label(colors, tiny):
    table = tsformer.classify(tiny, colors / "val", min_probability=0.9)
    assert len(table) == 10 and table["label"].isna().all() and (table["probability"] < 0.9).all()


def test_lightning_predicts_and_validates_the_images_that_it_is_given(colors, write_color, command):
    def run(subcommand, path):
        done = command(
            subcommand, "--config", "vit", "--data.path", path, "--trainer.max_epochs", 1, "--trainer.devices", 1
        )
        assert done.status == 0, done.err
        return done

    run("fit", colors)
    shutil.rmtree(colors / "test")
    unlabelled = list(map(str, write_color(colors / "test", (9, 9, 9), 3)))
    for path in (colors, colors / "test"):
        assert pd.read_csv(io.StringIO(run("predict", path).out))["path"].tolist() == unlabelled
    write_color("new/007", (30, 30, 200), 9)
    shutil.copytree(colors / "train/=green", "new/=green")
    assert "; 30 training, 9 validation images" in run("validate", "new").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("finetune absent --output m.ckpt", "no such file"),
        ("finetune colors/train/007 --output m.ckpt", "two classes"),
        ("finetune colors --output absent/m.ckpt", "cannot write"),
        ("finetune colors --output colors/train/007/1.png", "is also an input"),
        ("finetune colors --output m.ckpt --report colors/test/007/1.png", "is also an input"),
        ("finetune colors --output m.ckpt --model nonsense", "nor a timm model"),
        ("finetune colors --output m.ckpt --epochs 0", "--epochs"),
        ("finetune colors --output m.ckpt --image-size 100000", "2048"),
        ("finetune colors --output m.ckpt --task regression", "no label file"),
        ("finetune colors --output m.ckpt --group patient", "--group patient"),
        ("finetune colors --output m.ckpt --workers many", "--workers"),
        ("classify absent.ckpt colors", "No such file"),
        ("classify absent.ckpt colors --top 0", "--top"),
        ("embed absent.ckpt colors --output vectors.csv", ".parquet"),
    ],
)
def test_mistakes_get_one_line(colors, command, arguments, cause):
    done = command(*arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1) and cause in done.err
