"""The losses, the scores, the weights and the jobs of detection."""

import io
import signal
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close
from torchvision import ops

import tsformer
from recipes import SHORT, find_checkpoint
from tsformer_core.errors import Interrupted
from tsformer_core.training import Optimization
from tsformer_core.training.fitting import fit_task
from tsformer_vision import DETR, DeformableDETR, DetectionData, DetectionPredictor, DetectionTask, ViT
from tsformer_vision.detection.boxes import compute_overlaps, convert_to_centers, convert_to_corners
from tsformer_vision.detection.detector import Predictions
from tsformer_vision.detection.losses import (
    NO_OBJECT,
    Targets,
    compute_detection_losses,
    create_denoising,
    match_queries,
)
from tsformer_vision.detection.scoring import compute_precisions
from tsformer_vision.detection.weights import open_detector
from tsformer_vision.samples import draw_scenes

CORNERS = ["x_min", "y_min", "x_max", "y_max"]


def draw_boxes(seed, *shape):
    return 0.05 + 0.6 * torch.rand(*shape, 4, generator=torch.Generator().manual_seed(seed))


def build_detector():
    return DeformableDETR(ViT(1, 48, 8, 24, 1, 2), 3, 12, 32, 0, 2, 2, 2, 32, dropout=0, num_denoising_queries=12)


@pytest.fixture
def detector():
    DetectionPredictor.from_network(build_detector(), class_names=["circle", "=x", "y"], image_size=(48, 64)).save(
        "a.ckpt"
    )
    return "a.ckpt"


@given(st.integers(0, 999))
def test_box_geometry_equals_torchvision(seed):
    boxes = draw_boxes(seed, 5)
    corners = ops.box_convert(boxes, "cxcywh", "xyxy")
    assert_close((convert_to_corners(boxes), convert_to_centers(corners)), (corners, boxes))
    expected = ops.box_iou(corners, corners), ops.generalized_box_iou(corners, corners)
    assert_close(compute_overlaps(boxes[:, None], boxes), expected)


@given(st.integers(0, 999), st.integers(0, 3))
def test_matching_finds_the_cheapest_of_all_assignments(seed, count):
    logits, boxes = 9 * draw_boxes(seed, 4)[:, :3], draw_boxes(seed + 1, 4)
    targets = Targets(torch.tensor([[1, 0, 1][:count] + [NO_OBJECT] * (3 - count)]), draw_boxes(seed + 2, 1, 3))
    giou = ops.generalized_box_iou(convert_to_corners(boxes), convert_to_corners(targets.boxes[0]))
    costs = 5 * (boxes[:, None] - targets.boxes).abs().sum(2) - 2 * giou - logits.softmax(1)[:, targets.labels[0]]
    matches = match_queries(Predictions(logits[None, None], boxes[None, None]), targets, True)[0, 0].tolist()
    assert sorted(index for index in matches if index != NO_OBJECT) == list(range(count))
    totals = [sum(costs[query, index].item() for index, query in enumerate(x)) for x in permutations(range(4), count)]
    assert sum(costs[matches.index(index), index].item() for index in range(count)) == pytest.approx(
        min(totals), abs=1e-5
    )


def test_the_set_loss_teaches_detr_the_objects_of_a_batch():
    network, features = DETR(ViT(1, 16, 8, 16, 1, 1), 2, 4, 16, 1, 2, 2, 16, 0), [torch.randn(2, 2, 2, 16)]
    targets = Targets(torch.tensor([[0, 1], [1, NO_OBJECT]]), 0.1 + draw_boxes(0, 2, 2) / 2)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / 400)
        optimizer.zero_grad()
        compute_detection_losses(network.decode_features(features), targets, True).sum().backward()
        optimizer.step()
    logits, boxes = (x[-1] for x in network.decode_features(features).queries)
    for image, label, box in [(0, 0, 0), (0, 1, 1), (1, 1, 0)]:
        probability, query = logits[image].softmax(1)[:, label].max(0)
        assert probability > 0.5
        assert_close(boxes[image, query], targets.boxes[image, box], atol=0.02, rtol=0)
    assert logits[1].softmax(1)[:, 0].max() < 0.2  # the second image has no such object


def test_denoising_queries_do_not_leak_into_the_object_queries():
    network = build_detector()
    features = network.extract_features(torch.randn(2, 3, 48, 48))
    denoising, matches = create_denoising(Targets(torch.tensor([[0, 2], [1, NO_OBJECT]]), draw_boxes(0, 2, 2)), 3, 12)
    assert matches.tolist() == [[0, 1, -1, -1] * 3, [0, -1, -1, -1] * 3]
    assert_close(network.decode_features(features, denoising).queries, network.decode_features(features).queries)


def test_average_precision_has_its_known_value_and_ignores_crowds():
    boxes = torch.tensor([[0.0, 0, 0.2, 0.2], [0.3, 0.3, 0.5, 0.5], [0.6, 0.6, 1, 1], [0.8, 0, 0.9, 0.1]])
    truth = {"boxes": boxes[:3], "labels": torch.tensor([2, 2, 2]), "iscrowd": torch.tensor([0, 0, 1])}
    # In the order of their scores: in a crowd, correct, wrong, correct
    found = {"boxes": boxes[[2, 0, 3, 1]], "labels": torch.full((4,), 2), "scores": torch.tensor([0.9, 0.8, 0.6, 0.4])}
    precisions = compute_precisions([(found, truth)])
    expected = round((51 + 50 * 2 / 3) / 101, 4)
    assert precisions.overall == precisions.classes[2] == {"map_50": expected, "map": expected}
    assert precisions.best_threshold <= 0.4


def assert_equals_transformers(directory, image):
    transformers = pytest.importorskip("transformers")
    reference = transformers.DetrForObjectDetection.from_pretrained(directory).eval()
    inputs = transformers.AutoImageProcessor.from_pretrained(directory)(image, return_tensors="pt")
    with torch.no_grad():
        outputs = reference(**inputs)
    predictor = open_detector(directory, "32-true")
    for network in (predictor.network, predictor.optimize_for_inference().network):
        with torch.no_grad():
            logits, boxes = network(inputs["pixel_values"].to(network.queries.device)).queries
        assert_close(logits[-1].softmax(2).cpu(), outputs.logits.softmax(2), atol=1e-4, rtol=0)
        assert_close(boxes[-1].cpu(), outputs.pred_boxes, atol=1e-4, rtol=0)
    scores, labels = outputs.logits[0].softmax(1)[:, :-1].max(1)
    best = tsformer.detect(directory, image, threshold=0, precision="32-true").iloc[0]
    expected = convert_to_corners(outputs.pred_boxes[0, scores.argmax()]).clamp(0, 1).numpy() * np.tile(image.size, 2)
    assert best["score"] == pytest.approx(scores.max().item(), abs=1e-4)
    assert best["label"] == reference.config.id2label[labels[scores.argmax()].item()]
    np.testing.assert_allclose(best[CORNERS].to_numpy(float), expected, atol=0.06)


@pytest.mark.slow
def test_pretrained_detr_equals_transformers(hub):
    photographs = pytest.importorskip("skimage.data")
    assert_equals_transformers(hub("facebook/detr-resnet-50"), Image.fromarray(photographs.coffee()))


def test_detect_gives_boxes_in_the_pixels_of_the_upright_image_and_draws_them(command, detector):
    pixels, exif = np.random.default_rng(0).integers(0, 256, (30, 200, 3), np.uint8), Image.Exif()
    exif[0x0112] = 6
    Path("photos").mkdir()
    Image.fromarray(pixels).save("photos/upright.png")
    Image.fromarray(np.rot90(pixels)).save("photos/rotated.png", exif=exif)
    Path("photos/damaged.jpg").write_text("no image")
    done = command("detect", detector, "photos", "--threshold", 0, "--draw", "drawn")
    table = pd.read_csv(io.StringIO(done.out))
    assert done.status == 1 and "damaged.jpg" in done.err and list(table) == ["path", "label", "score", *CORNERS]
    first, second = (rows.drop(columns="path").reset_index(drop=True) for _, rows in table.groupby("path"))
    pd.testing.assert_frame_equal(first, second)
    assert 30 < first["x_max"].max() <= 200 and first["y_max"].max() <= 30 and first["score"].is_monotonic_decreasing
    assert (np.asarray(Image.open("drawn/rotated.png")) != pixels).any()
    assert command("detect", detector, "photos/upright.png", "--threshold", 1).out.splitlines() == [",".join(table)]
    assert "is an input" in command("detect", detector, "photos", "--draw", "photos").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect a.ckpt scenes --threshold 2", "--threshold must be between 0 and 1"),
        ("classify a.ckpt scenes", "use `tsformer detect`"),
        ("restore a.ckpt scenes --output out", "holds a model for detection, not for restoration"),
        ("finetune scenes --output b.ckpt --replace-classes", "--replace-classes does not apply to a detection model"),
        ("finetune scenes --output scenes/train/annotations.json", "is also an input"),
        ("evaluate a.ckpt scenes --split test", "has no labelled test split"),
    ],
)
def test_a_wrong_option_gets_one_message(command, detector, arguments, message):
    draw_scenes(Path("scenes"), 2, 1, 0)
    done = command(*arguments.split())
    assert done.status == 2 and message in done.err


def test_a_stopped_run_resumes_to_the_same_weights_and_evaluate_repeats_its_scores(detector, monkeypatch, visit):
    scenes, options = draw_scenes(Path("scenes"), 8, 3, 2), {"model": detector, "epochs": 2, "precision": "32-true"}
    expected = tsformer.finetune(scenes, "whole.ckpt", report="report.html", **options)
    assert list(expected) == ["split", "images", "objects", "map_50", "map"] and list(expected["images"]) == [3, 2]
    page = visit("report.html")
    assert page.locator("#gallery img").count() == 2 and page.locator("#curves svg").count() == 4
    with monkeypatch.context() as context, pytest.raises(Interrupted):
        stop = lambda task, *_: task.global_step == 1 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        context.setattr(DetectionTask, "on_train_batch_end", stop)
        tsformer.finetune(scenes, "resumed.ckpt", **options)
    tsformer.finetune(scenes, "resumed.ckpt", resume=True, **options)
    whole, resumed = (DetectionPredictor.load(name) for name in ("whole.ckpt", "resumed.ckpt"))
    assert_close(resumed.network.state_dict(), whole.network.state_dict(), atol=1e-3, rtol=1e-3)
    assert resumed.class_names == ["circle", "square", "triangle"] and not Path("resumed.ckpt.resume").exists()
    actual = tsformer.evaluate("whole.ckpt", scenes, precision="32-true").iloc[0]
    assert actual.tolist() == ["overall", *expected.iloc[1, 1:]]


@pytest.mark.parametrize(("method", "is_frozen"), [("probe", True), ("lora", False), ("partial", False)])
def test_the_method_decides_whether_the_backbone_trains(detector, method, is_frozen):
    tsformer.finetune(draw_scenes(Path("scenes"), 8, 1, 0), "b.ckpt", model=detector, method=method, epochs=1)
    before, after = (DetectionPredictor.load(name).network.backbone.state_dict() for name in (detector, "b.ckpt"))
    assert all(torch.equal(before[name], after[name]) for name in before) == is_frozen


def test_continuing_keeps_the_head_of_shared_classes():
    network = DETR(ViT(1, 32, 8, 8, 1, 1), 2, 4, 8, 1, 1, 2, 8)
    DetectionPredictor.from_network(network, class_names=["other", "Square"], image_size=(32, 32)).save("a.ckpt")
    tsformer.finetune(draw_scenes(Path("scenes"), 4, 1, 0), "b.ckpt", model="a.ckpt", epochs=1)
    predictor = DetectionPredictor.load("b.ckpt")
    actual = predictor.network.class_head.weight[[predictor.class_names.index("square"), -1]]
    assert_close(actual, network.class_head.weight[1:], atol=2e-3, rtol=0)


def test_a_config_starts_from_a_detector_and_a_short_time_limit_scores_fewer_images(command, configs, detector):
    scenes, network = draw_scenes(Path("scenes"), 4, 12, 0), {"class_path": "tsformer_vision.pretrained_detector"}
    config = yaml.safe_load((configs / "deformable_detr.yaml").read_text())
    config["model"]["init_args"]["network"] = network | {"init_args": {"name": detector}}
    Path("config.yaml").write_text(yaml.safe_dump(config))
    done = command("fit", "--config", "config.yaml", *SHORT, "--data.path", scenes, "--data.image_size", 32)
    assert done.status == 0, done.err
    table = tsformer.finetune(scenes, "b.ckpt", model=find_checkpoint(), time_limit=1e-3)
    assert table["images"].tolist() == [10] and any("only 10 validation" in note for note in table.attrs["notes"])


@pytest.mark.slow
def test_deformable_detr_learns_to_find_shapes():
    scenes = draw_scenes(Path("scenes"), 100, 20, 0)
    task = DetectionTask(build_detector(), backbone_lr_scale=1, optimization=Optimization(5e-3, optimizer="muon"))
    fit_task(task, DetectionData(str(scenes), [48, 64]), "training", max_epochs=10, limit_val_batches=0)
    found = tsformer.detect(task.predictor, scenes / "val", threshold=0).groupby("path").head(1)
    truth = pd.read_json(scenes / "val/annotations.json", typ="series")["annotations"]
    hits = 0
    for index, box in enumerate(found[CORNERS].to_numpy()):
        boxes = ops.box_convert(torch.tensor([x["bbox"] for x in truth if x["image_id"] == index]), "xywh", "xyxy")
        hits += ops.box_iou(torch.tensor(box)[None], boxes).max() > 0.5
    assert hits >= 15
