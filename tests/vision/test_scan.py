"""Duplicates, groups and the validation split."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from tsformer_vision import ImageData, LabelOptions
from tsformer_vision.data import duplicates
from tsformer_vision.data.examples import Example
from tsformer_vision.data.splits import draw_validation_split


def draw_photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (7, 7, 3), np.uint8)).resize((100, 100))


def write_photos(directory, seeds):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        draw_photo(seed).save(f"{directory}/{seed}.png")


def scan(path="photos", **options):
    return ImageData(path, **options).scan((32, 32))


def get_scenes(examples):
    return {example.source.stem.split("-")[0] for example in examples}


def test_the_split_is_stratified_and_seeded_and_keeps_a_lone_image_for_training():
    write_photos("photos/007", range(40))
    write_photos("photos/größe", range(40, 60))
    write_photos("photos/train", [60])
    dataset = scan()
    assert dataset.class_names == ["007", "größe", "train"]
    assert Counter(example.labels[0] for example in dataset.splits["val"]) == {"007": 6, "größe": 3}
    assert scan().splits == dataset.splits != scan(seed=1).splits


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 12)), min_size=1, max_size=60), st.integers(0, 5))
def test_a_split_takes_whole_eligible_components_and_under_half_of_each_class(rows, seed):
    labels, components = map(np.array, zip(*rows, strict=True))
    is_held_out = draw_validation_split([(label,) for label in labels], components, components != 0, 0.3, seed)
    assert not set(components[is_held_out]) & {0, *components[~is_held_out]}
    assert all(2 * is_held_out[labels == label].sum() < (labels == label).sum() for label in labels)


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_stays_in_one_split(seed):
    for scene in range(16):
        Path(f"photos/{scene % 2}").mkdir(parents=True, exist_ok=True)
        for shot in range(3):
            frame = draw_photo(scene).crop((2 * shot, shot, 2 * shot + 94, shot + 94))
            ImageEnhance.Brightness(frame).enhance(1 - shot / 20).save(f"photos/{scene % 2}/{scene}-{shot}.jpg")
    splits = scan(seed=seed).splits
    assert len(get_scenes(splits["val"])) == 4 and not get_scenes(splits["train"]) & get_scenes(splits["val"])


def test_mirrored_and_rotated_copies_stay_in_one_split():
    for scene in range(56):
        write_photos(f"photos/{scene % 2}", [scene])
        draw_photo(scene).transpose(Image.Transpose(scene % 7)).save(f"photos/{scene % 2}/{scene}-turned.jpg")
    splits = scan().splits
    assert len(splits["val"]) == 16 and not get_scenes(splits["train"]) & get_scenes(splits["val"])


@pytest.mark.parametrize(("header", "options"), [("patient", {}), ("PatientID", {}), ("tray", {"group": ["Tray"]})])
def test_a_group_stays_in_one_split(header, options):
    write_photos("photos", range(80))
    rows = [f"photos/{index}.png,{'ab'[index % 2]},p{index // 4}\n" for index in range(80)]
    Path("labels.csv").write_text(f"path,label,{header}\n" + "".join(rows))
    splits = scan("labels.csv", labels=LabelOptions(**options)).splits
    train, val = ({int(example.source.stem) // 4 for example in splits[split]} for split in ("train", "val"))
    assert len(val) == 3 and not train & val


def test_images_of_a_training_patient_are_not_scored_in_a_given_split():
    write_photos("photos", range(8))
    rows = zip(range(8), "abababab", [1, 2, 3, 4, 4, 5, 5, 6], ["train"] * 4 + ["val"] * 2 + ["test"] * 2, strict=True)
    Path("labels.csv").write_text(
        "path,label,patient,split\n" + "".join("photos/{}.png,{},{},{}\n".format(*r) for r in rows)
    )
    dataset = scan("labels.csv")
    assert (get_scenes(dataset.splits["val"]), get_scenes(dataset.splits["test"])) == ({"5"}, {"7"})
    assert "1 validation images that share a group with training images" in " ".join(dataset.notes)


def test_images_that_are_too_similar_to_split_are_counted_in_a_note():
    write_photos("photos/a", range(10))
    write_photos("photos/b", range(10, 20))
    assert "similar" not in " ".join(scan().notes)
    for shot in range(25):
        ImageEnhance.Brightness(draw_photo(0)).enhance(1 - shot / 200).save(f"photos/a/shot-{shot}.png")
    assert "26 images are too similar to be split" in " ".join(scan().notes)


@pytest.mark.parametrize("max_cached_images", [0, 100])
def test_duplicates_across_given_splits_are_reported_and_not_scored(monkeypatch, max_cached_images):
    monkeypatch.setattr("tsformer_vision.data.scan.MAX_CACHED_IMAGES", max_cached_images)
    write_photos("photos/Train/a", range(4))
    write_photos("photos/Train/b", range(4, 8))
    write_photos("photos/validation/b", [8])
    write_photos("photos/validation/new", [9])
    draw_photo(5).resize((70, 70)).save("photos/validation/b/copy.jpg", quality=70)
    shutil.copytree("photos/Train/a", "photos/test/a")
    dataset = scan()
    assert dataset.splits["val"] == [Example(Path("photos/validation/b/8.png"), ("b",))] and not dataset.splits["test"]
    for note in ("1 validation images that duplicate", "4 test images that duplicate", "class with no training images"):
        assert note in " ".join(dataset.notes)


def test_plain_images_that_differ_only_in_color_or_noise_are_not_duplicates():
    noise = np.random.default_rng(0).integers(0, 40, (20, 32, 32, 3), np.uint8) + np.array([200, 0, 0], np.uint8)
    images = [*(Image.new("RGB", (32, 32), (200 + shade, 0, 0)) for shade in range(20)), *map(Image.fromarray, noise)]
    near, same = duplicates.find_duplicates(duplicates.compute_fingerprints(images))
    assert len(set(near)) == len(set(same)) == 40


def test_duplicates_are_found_in_a_set_too_large_to_compare_in_pairs(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_LEAF_SIZE", 4)
    originals = [draw_photo(seed) for seed in range(200)]
    copies = [image.resize((60, 60)).transpose(Image.Transpose(index % 7)) for index, image in enumerate(originals)]
    for components in duplicates.find_duplicates(duplicates.compute_fingerprints(originals + copies)):
        assert (components[:200] == components[200:]).all() and len(set(components)) == 200
