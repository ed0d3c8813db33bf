"""Tiling, outputs and training of restoration."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from torch import nn

import tsformer
from tsformer_vision import RestorationPredictor, Restormer


class AddTileMean(nn.Conv2d):
    """Like channel attention, it depends on the whole tile, so adjacent tiles disagree."""

    def forward(self, tiles):
        return torch.zeros_like(tiles) + tiles.mean((2, 3), keepdim=True)


def write_image(path, size=(20, 24), seed=0, offset=0):
    coarse = np.random.default_rng(seed).integers(50, 150, (3, 3, 3), np.uint8) + np.uint8(offset)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(coarse).resize(size).save(path)


@pytest.fixture
def identity():
    RestorationPredictor(Restormer(4, (1, 1), (1, 1), 0, 1)).save("identity.ckpt")
    return "identity.ckpt"


def test_the_default_network_has_the_size_in_the_paper():
    with torch.device("meta"):
        assert sum(weight.numel() for weight in Restormer().parameters()) / 1e6 == pytest.approx(26.12, abs=0.02)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(16, 40))
def test_tiles_of_any_image_add_up_to_the_whole(height, width, tile_size):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    predictor = RestorationPredictor(Restormer(2, (0, 0, 0), (1, 1, 1), 0), "32-true", tile_size=tile_size)
    np.testing.assert_array_equal(predictor.restore_pixels(pixels), pixels)


def test_tiles_that_disagree_leave_no_seam():
    ramp = np.add.outer(np.arange(400), np.arange(500))[..., None].repeat(3, 2) // 4
    restored = RestorationPredictor(AddTileMean(1, 1, 1), "32-true").restore_pixels(ramp.astype(np.uint8)).astype(int)
    assert np.ptp(restored) > 100 and max(np.abs(np.diff(restored, axis=axis)).max() for axis in (0, 1)) <= 2


def test_restore_mirrors_directories_and_keeps_size_and_gray(command, identity):
    for name in ("a.png", "a.bmp", "deep/a.png"):
        write_image(f"photos/{name}", (33, 7), len(name))
    Image.open("photos/a.png").convert("L").save("photos/gray.png")
    Path("photos/damaged.jpg").write_text("no image")
    for _ in range(2):  # a second run replaces the first one's files
        done = command("restore", identity, "photos", "--output", "out")
        assert done.status == 1 and "damaged.jpg" in done.err
    table = pd.read_csv(io.StringIO(done.out))
    assert list(map(Path, table["output"])) == [
        Path("out", x) for x in ("a.bmp.png", "a.png.png", "gray.png", "deep/a.png")
    ]
    for row in table.itertuples():
        np.testing.assert_array_equal(Image.open(row.output), Image.open(row.path))


def test_restore_keeps_the_color_profile(identity):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (9, 9), "red").save("a.jpg", icc_profile=profile)
    assert Image.open(tsformer.restore(identity, "a.jpg", "out")["output"][0]).info["icc_profile"] == profile


def test_restore_overwrites_neither_an_input_nor_another_file(command, identity):
    for path in ("photos/a.png", "targets/a.png"):
        write_image(path)
    Path("link").symlink_to("photos")
    before = Path("photos/a.png").read_bytes()
    for directory, message in {"photos": "is an input", "link": "is an input", "targets": "did not write it"}.items():
        done = command("restore", identity, "photos", "--output", directory)
        assert done.status == 2 and message in done.err and Path(directory, "a.png").read_bytes() == before


def test_pairs_are_recognized_and_learned_and_faulty_ones_named(command, identity):
    for index in range(8):
        write_image(f"data/input/{index}.bmp", seed=index)
        write_image(f"data/target/{index}.png", seed=index, offset=30)
    write_image("data/input/alone.png")
    write_image("data/input/small.png", (10, 10))
    write_image("data/target/small.png")
    options = "--model", identity, "--image-size", 16, "--epochs", 1, "--batch-size", 64
    done = command("finetune", "data", "--output", "m.ckpt", *options)
    assert done.status == 1 and "alone.png has no target" in done.err and "small.png is 10 x 10" in done.err
    scores = pd.read_csv(io.StringIO(done.out)).iloc[0]
    assert scores["input_psnr"] == pytest.approx(20 * np.log10(255 / 30), abs=0.01) and scores["psnr"] > 19


def test_evaluate_adds_the_noise_of_training_to_clean_images(identity, command):
    write_image("clean/a.png", (100, 100))
    assert "add --noise SIGMA" in command("evaluate", identity, "clean").err
    assert "add --noise SIGMA" in command("finetune", "clean", "--task", "restoration", "--output", "m.ckpt").err
    assert "--noise must be above 0" in command("finetune", "clean", "--noise", 0, "--output", "m.ckpt").err
    predictor = RestorationPredictor.load(identity)
    predictor.noise = 10
    for noise, sigma in ((None, 10), (20, 20)):
        actual = tsformer.evaluate(predictor, "clean", noise=noise).iloc[0]
        assert actual["psnr"] == actual["input_psnr"] == pytest.approx(20 * np.log10(255 / sigma), abs=0.15)
