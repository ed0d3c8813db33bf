"""What the detection, restoration and point cloud models share: tunings, checkpoints, processes and stock loaders."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import tsformer
import tsformer_vision
from recipes import SHORT, find_checkpoint, get_small_options
from tsformer_core.errors import InputError
from tsformer_core.experts import Experts
from tsformer_core.io import checkpoints
from tsformer_core.network import collect_parameters
from tsformer_core.runtime.nested import iterate_leaves
from tsformer_core.training import Optimization, Trainer
from tsformer_core.tuning import Adapters, Freeze, LoRA, Prefix, Probe, merge_tunings
from tsformer_vision import DETR, DeformableDETR, PointTransformer, Restormer
from tsformer_vision.detection.resnet import FoldedResNet
from tsformer_vision.samples import draw_scenes

FIXTURES = Path(__file__).with_name("format-1")
GENERATOR = torch.Generator().manual_seed(0)
IMAGES, POINTS = torch.rand(2, 3, 24, 32, generator=GENERATOR), torch.randn(2, 32, 3, generator=GENERATOR)
NETWORKS = {
    "detr": (lambda: DETR(FoldedResNet((1, 1), 2), 2, 3, 8, 1, 2, 2, 8, 0), IMAGES),
    "deformable-detr": (
        lambda: DeformableDETR(FoldedResNet((1, 1), 2), 2, 3, 8, 1, 2, 2, 2, 8, None, True, 0, 0),
        IMAGES,
    ),
    "restormer": (lambda: Restormer(4, (1, 1), (1, 2), 1, 2), IMAGES),
    "point-transformer": (lambda: PointTransformer(3, (4, 8), num_neighbors=4), POINTS),
    "point-segmenter": (lambda: PointTransformer(3, (4, 8), num_neighbors=4, segmentation=True), POINTS),
}
RECIPES = ["detr", "deformable_detr", "restormer", "point_transformer", "point_transformer_segmentation"]


def build_network(name):
    """With noise in every weight, as after training: a zero-initialized layer would block gradients."""
    network = NETWORKS[name][0]()
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def compute_outputs(network, name, training=False):
    outputs = iterate_leaves(network.train(training)(NETWORKS[name][1]))
    return torch.cat([x.flatten() for x in outputs if x is not None])


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    "tuning", [Probe(), Freeze(0.5), LoRA(), Adapters(4), Prefix(2), Experts(2)], ids=lambda x: type(x).__name__
)
def test_every_tuning_trains_the_head_and_its_own_parameters_and_saves(name, tuning):
    network = build_network(name)
    initial_outputs, original = compute_outputs(network, name), set(network.parameters())
    if isinstance(tuning, Prefix) and "detr" not in name:
        with pytest.raises(InputError, match="built of our blocks"):  # they have no dot-product attention over tokens
            network.tune(tuning)
        return
    network.tune(tuning)
    if not isinstance(tuning, Prefix):
        assert_close(compute_outputs(network, name), initial_outputs, atol=1e-4, rtol=1e-4)
    head, added = collect_parameters(network.get_head_modules()), set(network.parameters()) - original
    trainable = {weight for weight in network.parameters() if weight.requires_grad}
    assert head and head | added <= trainable and (trainable == head | added) == isinstance(tuning, Probe)

    optimizer = Optimization(lr=0.01, layer_decay=0.9).build(network, fused=False)
    (compute_outputs(network, name, training=True) - 1).square().mean().backward()
    optimizer.step()
    assert [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None] == []
    expected = compute_outputs(network, name)
    assert not torch.allclose(expected, initial_outputs)
    merge_tunings(network)
    checkpoints.Checkpoint("test", network, {}).save("model.ckpt")
    loaded = checkpoints.Checkpoint.load("model.ckpt", "test").network
    assert_close(compute_outputs(loaded, name), expected, atol=1e-4, rtol=1e-4)


def predict_fixture(path):
    predictor, values = tsformer.load_predictor(path), np.arange(20 * 24 * 3) ** 2 % 251
    predictor.precision = "32-true"
    if predictor.kind == "point-cloud":
        return predictor.predict(np.sin(np.arange(90).reshape(30, 3) ** 1.5), top=2).drop(columns="path").head(10)
    image = values.astype(np.uint8).reshape(20, 24, 3)
    if predictor.kind == "detection":
        return predictor.predict(image, threshold=0).drop(columns="path")
    return pd.DataFrame(np.asarray(predictor.predict(image)).mean(0), columns=list("rgb")).round(2)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_stored_checkpoint_gives_its_recorded_answer(name):
    """Never regenerate these files."""
    actual, expected = predict_fixture(FIXTURES / f"{name}.ckpt"), pd.read_csv(FIXTURES / f"{name}.csv")
    tolerance = 0.11 if name == "restormer" else 0.011 if "detr" in name else 1e-4  # of rounded bytes and pixels
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=tolerance)


@pytest.mark.parametrize("name", ["detr", "deformable-detr", "restormer", "point-transformer"])
def test_each_task_trains_from_a_stock_dataloader_and_reloads(name):
    network, collate_fn = build_network(name), None
    if "detr" in name:
        boxes = [torch.tensor([[2.0, 3, 20, 14]]), torch.zeros(0, 4)]
        targets = [{"boxes": x, "labels": torch.ones(len(x), dtype=torch.long)} for x in boxes]
        task, samples = tsformer_vision.DetectionTask(network), list(zip(IMAGES, targets, strict=True))
        collate_fn = lambda batch: tuple(zip(*batch, strict=True))  # noqa: E731
    elif name == "restormer":
        task, samples = tsformer_vision.RestorationTask(network), list(zip(IMAGES, 1 - IMAGES, strict=True))
    else:
        task, samples = tsformer_vision.PointCloudTask(network), list(zip(POINTS, (0, 2), strict=True))
    loader, before = DataLoader(samples, 2, collate_fn=collate_fn), compute_outputs(network, name)
    trainer = Trainer("32-true", max_epochs=2, devices=1, num_sanity_val_steps=0, enable_progress_bar=False)
    trainer.fit(task, loader, loader)
    assert trainer.callback_metrics["val_loss"] > 0
    loaded = type(task).load_from_checkpoint(find_checkpoint())
    assert loaded.optimization == task.optimization
    assert_close(compute_outputs(loaded.network, name), compute_outputs(network.cpu(), name))
    assert not torch.allclose(compute_outputs(loaded.network, name), before)


@pytest.mark.slow
def test_each_task_trains_on_two_processes_in_mixed_precision(process, configs, monkeypatch):
    commands = []
    for name in RECIPES:
        (directory := Path(name).absolute()).mkdir()
        with monkeypatch.context() as context:
            context.chdir(directory)
            options = [directory / x if isinstance(x, Path) else x for x in get_small_options(name)]
        options = ["--config", configs / f"{name}.yaml", *SHORT, *options, "--trainer.devices", 2]
        options += ["--trainer.accelerator", "cpu", "--data.batch_size", 3]
        options += ["--trainer.precision", "bf16-mixed", "--trainer.default_root_dir", directory / "runs"]
        commands.append(["fit", *map(str, options), "--trainer.check_val_every_n_epoch", "1"])
    Path("driver.py").write_text(f"import sys; from tsformer.cli import main; sys.exit(any(map(main, {commands!r})))")
    done = process("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "driver.py")
    assert done.status == 0, done.err
    for name in RECIPES:
        assert pd.read_csv(next(Path(name).rglob("metrics.csv")))["val_loss"].max() > 0
        assert all(x.isfinite().all() for x in checkpoints.read(find_checkpoint(name))["state_dict"].values())


@pytest.mark.slow
def test_finetune_trains_a_backbone_on_two_processes(small_hub):
    scenes, options = draw_scenes(Path("scenes"), 5, 2, 0), {"epochs": 1, "image_size": 42, "precision": "bf16-mixed"}
    table = tsformer.finetune(scenes, "m.ckpt", method="full", devices=2, report="report.html", **options)
    assert table["images"].tolist() == [2] and tsformer.load_predictor("m.ckpt").network.box_head[-1].weight.any()


@pytest.mark.parametrize("network", [DETR, DeformableDETR, Restormer, PointTransformer])
def test_each_network_is_a_short_file(network):
    assert len(Path(sys.modules[network.__module__].__file__).read_text().splitlines()) < 200
