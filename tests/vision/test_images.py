"""Decoding and preprocessing."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torch.testing import assert_close

from tsformer_core.errors import InputError
from tsformer_vision import pretrained
from tsformer_vision.data.images import load_image
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.data.preprocessing import Preprocessing

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48))
GRAY = PHOTO.convert("L")


def measure_difference(source, expected):
    return np.abs(np.asarray(load_image(source, 48), float) - np.asarray(expected.convert("RGB"))).mean()


def encode(image, image_format="PNG", **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "image", "expected", "tolerance"),
    [
        ("alpha.png", PHOTO.convert("RGBA"), PHOTO, 0),
        ("clear.png", Image.new("RGBA", (64, 48)), Image.new("L", (64, 48), 255), 0),
        ("gray.PNG", GRAY, GRAY, 0),
        ("palette.gif", GRAY, GRAY, 0),
        ("deep.png", Image.fromarray(np.asarray(GRAY, np.uint16) * 257), GRAY, 0),
        ("float.tif", Image.fromarray(np.asarray(GRAY, np.float32) / 255), GRAY, 0),
        ("print.tif", PHOTO.convert("CMYK"), PHOTO, 0),
        ("print.jpg", PHOTO.convert("CMYK"), PHOTO, 3),
        ("web.webp", PHOTO, PHOTO, 5),
        ("phone.HEIC", PHOTO, PHOTO, 5),
    ],
)
def test_every_file_format_decodes_to_the_same_pixels(name, image, expected, tolerance):
    image.save(name)
    assert collect_images(".") == [Path(name)]
    assert measure_difference(name, expected) <= tolerance


@pytest.mark.parametrize(
    "convert",
    [
        lambda: PHOTO,
        lambda: PHOTO.convert("RGBA"),
        lambda: encode(PHOTO),
        lambda: io.BytesIO(encode(PHOTO)),
        lambda: np.asarray(PHOTO),
        lambda: np.asarray(PHOTO, np.int64),
        lambda: np.asarray(PHOTO, np.uint16) * 257,
        lambda: np.asarray(PHOTO) / 255,
        lambda: np.asarray(PHOTO, np.float32),
        lambda: np.asarray(PHOTO).transpose(2, 0, 1),
        lambda: torch.tensor(np.asarray(PHOTO)),
        lambda: torch.tensor(np.asarray(PHOTO) / 255).permute(2, 0, 1).requires_grad_(),
    ],
)
def test_every_type_in_memory_decodes_to_the_same_pixels(convert):
    (image,) = collect_images(convert())
    assert measure_difference(image, PHOTO) == 0


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (torch.linspace(-2.1, 2.6, 192).view(3, 8, 8), "not normalized"),
        (np.full((8, 8), np.nan), "values from nan"),
        (np.zeros((5, 8, 8)), r"shape \(5, 8, 8\)"),
        (np.zeros((0, 8, 3)), "shape"),
        (np.zeros((8, 8), str), "dtype"),
        (b"text", "not an image"),
        (3, "int, which is no image"),
    ],
)
def test_a_value_that_is_no_image_gets_its_cause(image, cause):
    with pytest.raises(InputError, match=cause):
        load_image(image, 8)


@pytest.mark.parametrize(("color", "background"), [("white", 0), ("black", 255), ("red", 255)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_shape_on_transparency_contrasts_with_its_background(mode, color, background):
    image = Image.new("RGBA", (64, 48), (255, 255, 255, 0))
    ImageDraw.Draw(image).ellipse((16, 8, 48, 40), color)
    loaded = load_image(encode(image.convert(mode)), 48).convert("L")
    assert loaded.getpixel((0, 0)) == background and abs(loaded.getpixel((32, 24)) - background) > 150


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    ("tag", "turn"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_exif_orientation_is_undone(suffix, tag, turn):
    exif = Image.Exif()
    exif[0x0112] = tag
    PHOTO.transpose(Image.Transpose[turn]).save(f"turned.{suffix}", exif=exif)
    assert measure_difference(f"turned.{suffix}", PHOTO) < 5
    with Image.open(f"turned.{suffix}") as opened:
        assert measure_difference(opened, PHOTO) < 5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@given(
    tag=st.sampled_from([0x0100, 0x010F, 0x011B, 0x0128, 0x0132, 0x0213, 0x8769, 0x8825]),
    value_type=st.integers(1, 13),
    count=st.integers(0, 4),
    value=st.binary(min_size=4, max_size=4),
)
def test_a_damaged_exif_entry_does_not_hide_the_image_or_its_orientation(image_format, tag, value_type, count, value):
    """Pillow cannot open a JPEG file whose XResolution entry is empty, so that tag is not drawn."""
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI", tag, value_type, count) + value
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    encoded = encode(PHOTO.transpose(Image.Transpose.ROTATE_90), image_format, exif=exif)
    assert measure_difference(encoded, PHOTO) < 5


def test_a_large_photograph_is_reduced():
    PHOTO.resize((1600, 1200)).save("large.jpg")
    assert measure_difference("large.jpg", PHOTO) < 4


def test_unreadable_and_oversized_images_are_named():
    Path("short.jpg").write_bytes(encode(PHOTO, "JPEG")[:700])
    Path("empty.png").touch()
    png = encode(PHOTO)
    header = b"IHDR" + struct.pack(">II", 13_300, 13_300) + png[24:29]
    Path("large.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    for name, cause in {"short.jpg": "truncated", "empty.png": "not an image", "large.png": "175,000,000"}.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_image(Path(name), 48)


def test_hidden_files_other_files_and_loops_are_skipped():
    for name in ("a/deep/b.JPG", "a/._b.jpg", "a/notes.txt", ".cache/c.jpg", "__MACOSX/d.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("a/loop").symlink_to("..")
    assert collect_images(Path()) == [Path("a/deep/b.JPG")]


@pytest.mark.parametrize(
    ("options", "white_fraction"),
    [
        ({}, 1),
        ({"size": (20, 60)}, 0.4),
        ({"max_cropped_aspect": 3.5}, 1),
        ({"max_cropped_aspect": 2}, 0.4),
        ({"crop_mode": "squash"}, 0.4),
        ({"crop_mode": "squash", "crop": 0.5}, 0.8),
        ({"crop_mode": "border", "size": (30, 30), "mean": (0, 0, 0)}, 0.4 / 3),
    ],
)
def test_each_crop_mode_keeps_its_part_of_a_wide_image(options, white_fraction):
    wide = Image.new("RGB", (300, 100))
    wide.paste("white", (90, 0, 210, 100))
    resized = Preprocessing(**{"size": (20, 20)} | options).resize(wide)
    assert np.asarray(resized).mean() / 255 == pytest.approx(white_fraction, abs=0.01)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_pretrained_network_preprocesses_as_timm_does(monkeypatch, crop_mode):
    import timm

    source = timm.create_model("vit_tiny_patch16_224", embed_dim=24, depth=1)
    source.pretrained_cfg |= {"crop_mode": crop_mode, "crop_pct": 0.875}
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: source)
    image = PHOTO.resize((512, 384))
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(source))(image)
    assert (pretrained("vit_tiny_patch16_224").preprocessing(image) - expected).abs().mean() < 0.01


def test_denormalize_inverts_normalize():
    preprocessing, pixels = Preprocessing(mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.1)), 255 * torch.rand(2, 3, 4, 4)
    assert_close(preprocessing.denormalize(preprocessing.normalize(pixels)), pixels, atol=1e-4, rtol=0)
