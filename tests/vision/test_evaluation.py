"""`evaluate`, the metrics, the calibration and the report."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tsformer
from tsformer_vision.classification.fitting import fit_calibration, fit_probe
from tsformer_vision.classification.metrics import Scores, compute_wilson_interval
from tsformer_vision.classification.report import overlay_attention
from tsformer_vision.classification.suspects import score_labels


@pytest.fixture
def model(colors, tiny):
    tsformer.finetune(colors, "model.ckpt", model=tiny, method="probe")
    return "model.ckpt"


def test_evaluate_prints_the_overall_row_and_then_each_class(colors, model, command):
    (colors / "test/007/0.png").rename(colors / "test/=green/wrong.png")
    done = command("evaluate", model, colors, "--report", "report.html")
    table = pd.read_csv(io.StringIO(done.out))
    assert done.status == 0 and list(table)[:5] == ["class", "images", "accuracy", "accuracy_low", "accuracy_high"]
    assert table["class"].tolist() == ["overall", "007", "<b>x<b>", "'=green"]
    assert table["images"].tolist() == [12, 3, 4, 5] and table["precision"][1:].tolist() == [0.75, 1, 1]
    assert table["accuracy"].tolist() == pytest.approx([11 / 12, 1, 1, 0.8])
    assert table.loc[0, ["accuracy_low", "accuracy_high"]].tolist() == pytest.approx([0.6461, 0.9851], abs=1e-4)
    assert all(text in Path("report.html").read_text("utf-8") for text in ("wrong.png", "model.ckpt", "32 x 32"))


def test_evaluate_takes_a_single_class_a_split_or_a_label_file(colors, model):
    shutil.copytree(colors / "test/=green", "one/test/=GREEN")
    Path("labels.csv").write_text("".join(f"{path},007\n" for path in colors.glob("test/007/*")))
    for path, options, count in (
        ("one", {}, 4),
        ("one/test", {}, 4),
        ("labels.csv", {}, 4),
        (colors, {"split": "val"}, 10),
    ):
        assert tsformer.evaluate(model, path, **options)[["images", "accuracy"]].iloc[0].tolist() == [count, 1]


def test_evaluate_names_what_it_cannot_score(colors, model, command, write_color):
    write_color(colors / "test/unknown", (0, 0, 0), 2)
    (colors / "test/007/bad.jpg").touch()
    shutil.copy(colors / "train/007/0.png", colors / "test/007/trained.png")
    done = command("evaluate", model, colors / "test")
    assert done.status == 1 and "overall,12,1.0" in done.out
    assert all(text in done.err for text in ("2 images of the class unknown", "bad.jpg", "1 images that the model was"))
    assert "training score" in command("evaluate", model, colors / "train").err
    assert "no labelled images" in command("evaluate", model, colors / "test/007").err
    write_color("other/unknown", (0, 0, 0))
    assert "none of the classes" in command("evaluate", model, "other").err


def test_evaluate_excludes_the_leaked_images_that_finetune_excluded(colors, tiny):
    rows = [(path, path.parent.name, path.parts[1], path.stem + path.parts[1]) for path in colors.glob("t*/*/*")]
    table = pd.DataFrame(rows, columns=["path", "label", "split", "patient"]).replace({"patient": {"0test": "0train"}})
    table.to_csv("labels.csv", index=False)
    scores = tsformer.finetune("labels.csv", "model.ckpt", model=tiny, method="probe")
    assert scores["images"].iloc[-1] == tsformer.evaluate("model.ckpt", "labels.csv")["images"][0] == 9


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_the_wilson_bounds_solve_the_score_equation(count, fraction):
    correct_count = round(fraction * count)
    low, high = compute_wilson_interval(correct_count, count)
    assert 0 <= low <= correct_count / count <= high <= 1
    for bound in (low, high):
        assert (correct_count / count - bound) ** 2 == pytest.approx(1.96**2 * bound * (1 - bound) / count, rel=1e-3)


def test_scores_equal_a_worked_example():
    probabilities = torch.tensor([[0.9, 0.1, 0], [0.9, 0.1, 0], [0.3, 0.7, 0], [0.3, 0.7, 0]])
    scores = Scores([None] * 4, probabilities, torch.eye(3)[[0, 0, 0, 1]], "classification")
    expected = {"images": 4, "accuracy": 0.75, "balanced_accuracy": 5 / 6, "calibration_error": 0.15}
    assert {name: scores.summarize()[name] for name in expected} == pytest.approx(expected)
    assert scores.tabulate_classes(list("abc"))["precision"][:2].tolist() == [1, 0.5]


@pytest.mark.parametrize(("task_type", "expected_offset"), [("classification", 0), ("multi-label", -0.5)])
def test_calibration_recovers_the_true_temperature(task_type, expected_offset):
    logits, log_priors = 2 * torch.randn(5000, 4), torch.tensor([1.0, 0, 0, -1])
    if task_type == "multi-label":
        targets = (logits + log_priors).sigmoid().bernoulli()
    else:
        targets = torch.eye(4)[(logits + log_priors).softmax(1).multinomial(1)[:, 0]]
    calibration = fit_calibration(3 * logits + 1.5, targets, task_type, log_priors)
    assert calibration == pytest.approx((1 / 3, expected_offset), rel=0.1, abs=0.01)


def test_a_few_correct_answers_do_not_imply_certainty():
    scale, _ = fit_calibration(5 * torch.eye(2).repeat(2, 1), torch.eye(2).repeat(2, 1), "classification")
    assert 0.75 < torch.tensor(5 * scale).sigmoid() < 0.95


def test_the_logits_of_a_probe_exclude_the_priors():
    labels = (torch.arange(4000) < 200).long()
    weight, bias = fit_probe(torch.randn(4000, 1) + 2 * labels[:, None], torch.eye(2)[labels], "classification")
    assert ((bias[0] - bias[1]) / (weight[1] - weight[0])).item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("task_type", ["classification", "multi-label", "regression"])
def test_changed_labels_get_the_highest_scores(task_type):
    targets = torch.eye(4)[torch.arange(400) % 4]
    features = torch.cat([targets, torch.zeros(400, 8)], 1) + 0.1 * torch.randn(400, 12)
    targets[:10] = targets[:10].roll(1, 1)
    _, scores = score_labels(features, targets, task_type)
    assert set(scores.topk(10).indices.tolist()) == set(range(10)) and scores[:10].min() > 0


def test_the_report_lists_mislabelled_training_images(colors, tiny):
    moved = [
        (colors / f"train/=green/{index}.png").rename(colors / f"train/<b>x<b>/moved-{index}.png") for index in (0, 1)
    ]
    suspects = tsformer.finetune(colors, "model.ckpt", model=tiny, epochs=1, report="report.html").attrs["suspects"]
    assert {(row["path"], row["suggested"]) for row in suspects} == {(str(path), ("=green",)) for path in moved}
    table = re.search(r'<table id="suspects">.*?</table>', page := Path("report.html").read_text("utf-8"), re.S)[0]
    assert table.count("&lt;b&gt;x&lt;b&gt;/moved-") == 2 and "<b>x<b>" not in page
    assert all(text in page for text in ("tiny.ckpt", "partial", "colors"))


@pytest.mark.parametrize("level", [0, 255])
def test_attention_is_visible_on_black_and_on_white(level):
    attention = torch.tensor([[1.0, 0], [0, 0]])
    shown = np.asarray(overlay_attention(Image.new("RGB", (32, 32), (level,) * 3), attention).convert("L"), int)
    assert shown[2, 2] - shown[-2, -2] > 100


def test_the_report_works_in_a_browser_and_keeps_names_as_text(colors, tiny, visit):
    name = "</script><b>x</b>"
    rows = [(path, name if path.parent.name == "007" else path.parent.name) for path in sorted(colors.glob("t*/*/*"))]
    rows[:12] = [(path, "=green") for path, _ in rows[:12]]
    rows += [(path, name) for path in colors.glob("val/=green/*")]
    pd.DataFrame(rows).to_csv("labels.csv", index=False, header=False)
    tsformer.finetune("labels.csv", "model.ckpt", model=tiny, epochs=3, report="report.html")
    page = visit("report.html")
    assert name in page.locator("#classes").inner_text() and name in page.locator("#matrix").text_content()
    assert name in page.locator("#suspects").inner_text() and page.locator("b:text-is('x')").count() == 0
    assert page.locator("#curves svg").count() == 2 and page.locator("#maps img").count() >= 8
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
