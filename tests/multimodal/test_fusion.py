import copy
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader

import tsformer
from recipes import SHORT, find_checkpoint
from tiny_models import add_noise
from tsformer.multimodal import FusedBackbone, PairDetectionPredictor, PairDetectionTask, PairedScenes
from tsformer.multimodal.samples import write_paired_scenes, write_pairs
from tsformer_core.errors import InputError
from tsformer_core.training import Trainer
from tsformer_core.training.batches import Random
from tsformer_vision import DETR, DeformableDETR, Swin, ViT
from tsformer_vision.samples import draw_scenes
from tuning_checks import TUNINGS, check_tuning


def build_network(name="vit", **options):
    encoders = (ViT(3, 32, 8, 16, 2, 2) if name == "vit" else Swin(3, 32, 4, 8, (1, 1), (2, 2), 4) for _ in range(2))
    return FusedBackbone(*encoders, 3, width=16, heads=2, **options)


@pytest.mark.parametrize("tuning", TUNINGS)
def test_every_tuning_trains_the_network(tuning):
    images = torch.randn(2, 6, 32, 32)
    check_tuning(build_network(), TUNINGS[tuning], lambda model: model(images))


def test_the_fused_maps_match_feature_info():
    network = build_network("swin", feature_indices=[0, 1])
    _, feature_maps = network.forward_intermediates(torch.randn(2, 6, 32, 48))
    assert [x.shape for x in feature_maps] == [
        (2, count, 32 // stride, 48 // stride) for count, stride in network.feature_info
    ]


@pytest.mark.parametrize("missing", [0, 1])
def test_a_missing_modality_and_its_backbone_do_not_affect_the_output(missing):
    network, images = add_noise(build_network()), torch.randn(2, 6, 32, 32)
    images[0, 3 * missing : 3 * missing + 3] = torch.randn(3, 1, 1)
    before = network(images)
    add_noise((network.first, network.second)[missing])
    assert_close(network(images)[0], before[0])
    assert not torch.allclose(network(images)[1], before[1])
    if missing:
        assert_close(network(images[:, :3])[0], before[0])


def test_backbones_of_different_strides_are_rejected():
    with pytest.raises(InputError, match="equal strides"):
        FusedBackbone(ViT(3, 32, 8, 16, 1, 2), ViT(3, 32, 4, 16, 1, 2))


def test_the_commands_pair_images_by_path_and_tolerate_a_missing_one(command, configs):
    pairs = write_pairs(Path("pairs"), 2, 1, 1)
    shutil.rmtree(pairs / "visible/test/circle")
    options = ["--config", configs / "fusion.yaml", *SHORT, "--data.path", pairs]
    assert "1 pairs lack one modality" in command("fit", *options).err
    assert "test_accuracy" in command("test", *options).out
    predicted = pd.read_csv(io.StringIO(command("predict", *options).out))
    table = tsformer.classify(find_checkpoint(), ["pairs/infrared/test", "pairs/visible/test"])
    assert len(table) == 3 and table["probability"].tolist() == pytest.approx(predicted["probability"], abs=0.02)
    shutil.copytree(pairs / "visible/val", "other")
    assert "directory named visible or infrared" in command("classify", find_checkpoint(), "other").err


def test_a_saved_model_gives_its_recorded_answer():
    path = Path(__file__).parent / "format-1" / "fusion.ckpt"
    for step, modality in ((7, "visible"), (11, "infrared")):
        Path("pairs", modality).mkdir(parents=True)
        Image.fromarray((np.arange(1600) * step % 256).astype(np.uint8).reshape(40, 40)).save(f"pairs/{modality}/a.png")
    actual = tsformer.classify(path, "pairs", top=3, precision="32-true").drop(columns="path")
    pd.testing.assert_frame_equal(actual, pd.read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


def test_both_images_of_a_scene_get_the_same_crop():
    scenes = draw_scenes(Path("pairs/visible"), 4, 1, 1)
    shutil.copytree(scenes, "pairs/infrared", ignore=shutil.ignore_patterns("*.json"))
    Path("pairs/infrared/train/001.png").unlink()
    data = PairedScenes("pairs", flip=True)
    data.predictor = PairDetectionPredictor(None, class_names=data.dataset.class_names, image_size=(32, 48))
    images = data.collate(data.dataset.splits["train"], torch.ones(4), Random(0, 1, 0, 0), True).images
    assert [torch.equal(*image.chunk(2)) for image in images] == [True, False, True, True] and not images[1, 3:].any()


@pytest.mark.parametrize("detector", [DETR, DeformableDETR])
def test_a_detector_trains_both_backbones_from_a_stock_dataloader(detector):
    sizes = {"embed_dim": 16, "encoder_depth": 1, "decoder_depth": 1, "num_heads": 2, "num_queries": 4}
    network = detector(build_network("swin", feature_indices=[0, 1]), 2, **sizes)
    before = copy.deepcopy(network.backbone.state_dict())
    target = {"boxes": torch.tensor([[4.0, 4, 20, 20]]), "labels": torch.tensor([1])}
    loader = DataLoader(
        [(torch.rand(6, 32, 32), target)] * 4, 2, collate_fn=lambda rows: tuple(zip(*rows, strict=True))
    )
    task = PairDetectionTask(network)
    task.predictor.image_size = 32, 32
    Trainer(max_epochs=1, logger=False, enable_checkpointing=False, devices=1).fit(task, loader)
    changed = {
        name.split(".")[0] for name, x in network.backbone.state_dict().items() if not torch.equal(x, before[name])
    }
    assert changed == {"first", "second", "fusions"}


def test_detect_gives_each_scene_its_boxes_once(command, configs):
    options = [
        "--config",
        configs / "fusion_detection.yaml",
        *SHORT,
        "--data.path",
        write_paired_scenes(Path("pairs"), 8, 2, 2),
    ]
    assert command("fit", *options).status == 0 and "test_map" in command("test", *options).out
    assert command("predict", *options).status == 0
    Path("pairs/visible/test/001.png").unlink()
    result = command(
        "detect", find_checkpoint(), "pairs/visible/test", "pairs/infrared/test", "--threshold", 0, "--draw", "out"
    )
    counts = pd.read_csv(io.StringIO(result.out))["path"].value_counts().to_dict()
    assert counts == {"pairs/visible/test/000.png": 10, "pairs/infrared/test/001.png": 10}
    assert len(list(Path("out").rglob("*.png"))) == 2


@pytest.mark.slow
def test_the_recipe_beats_what_either_modality_allows(command, configs):
    """One modality alone is right for half of the pairs, and for a third of the others."""
    for subcommand in ("fit", "test"):
        command(subcommand, "--config", configs / "fusion.yaml", "--trainer.devices", 1)
    assert pd.read_csv("runs/fusion/version_1/metrics.csv")["test_accuracy"].item() > 2 / 3 + 0.15
