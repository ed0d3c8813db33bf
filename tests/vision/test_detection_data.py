"""COCO, Pascal VOC and YOLO data sets, as people save them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tsformer_core.errors import InputError
from tsformer_vision import DetectionData, DetectionPredictor
from tsformer_vision.data.images import load_image
from tsformer_vision.detection.annotations import normalize_scenes
from tsformer_vision.detection.formats import list_scenes
from tsformer_vision.kinds import find_data_kind

WIDTH, HEIGHT, BOX = 40, 20, (4, 2, 20, 12)
OBJECTS = {"a": ("train", ["no"]), "b": ("train", []), "c": ("val", ["Käfer", "no"]), "d": ("test", ["Käfer"])}
NAMES = ["no", "Käfer"]


def write_file(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def write_image(path, orientation=1):
    """A white box on black, in the stored frame."""
    image, exif = Image.new("RGB", (WIDTH, HEIGHT)), Image.Exif()
    image.paste("white", BOX)
    exif[0x0112] = orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif)


def format_voc(labels, box=BOX, size=(WIDTH, HEIGHT)):
    corners = "".join(f"<{tag}>{x}</{tag}>" for tag, x in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    objects = "".join(f"<object><name>{label}</name><bndbox>{corners}</bndbox></object>" for label in labels)
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return (
        f'<?xml version="1.0" encoding="utf-8"?><annotation><filename>old.jpg</filename>{sides}{objects}</annotation>'
    )


def write_voc(image_pattern, annotation_pattern, has_lists=False, encoding="utf-8"):
    for name, (split, labels) in OBJECTS.items():
        write_image("data/" + image_pattern.format(split=split, name=name))
        write_file("data/" + annotation_pattern.format(split=split, name=name), format_voc(labels), encoding)
    for split, names in {"train": "a\r\nb\r\n", "val": "c", "test": "d\n\n", "trainval": "a\nb\nc"}.items():
        if has_lists:
            write_file(f"data/ImageSets/Main/{split}.txt", names)


def write_coco(image_pattern, annotation_pattern, prefix="", encoding="utf-8"):
    for split in ("train", "val", "test"):
        names = [name for name, (own_split, _) in OBJECTS.items() if own_split == split]
        images = [{"id": name, "file_name": f"{prefix}{name}.png", "width": WIDTH, "height": HEIGHT} for name in names]
        annotations = [
            {"image_id": name, "category_id": 7 * NAMES.index(label), "bbox": [4, 2, 16, 10]}
            for name in names
            for label in OBJECTS[name][1]
        ]
        categories = [{"id": 7 * index, "name": name} for index, name in enumerate([*NAMES, "unused"])]
        text = json.dumps({"images": images, "annotations": annotations, "categories": categories}, ensure_ascii=False)
        write_file("data/" + annotation_pattern.format(split=split), text, encoding)
        for name in names:
            write_image("data/" + image_pattern.format(split=split, name=name))


def write_yolo(image_pattern, label_pattern, names_file, names_text, values="0.3 0.35 0.4 0.5"):
    write_file(f"data/{names_file}", names_text)
    for name, (split, labels) in OBJECTS.items():
        fields = {"split": split, "name": name, "code": split[:2]}
        write_image("data/" + image_pattern.format(**fields))
        if labels:
            text = "".join(f"{NAMES.index(label)} {values}\r\n" for label in labels)
            write_file("data/" + label_pattern.format(**fields), text)


LAYOUTS = {
    "voc": lambda: write_voc("JPEGImages/{name}.png", "Annotations/{name}.xml", has_lists=True),
    "voc-beside": lambda: write_voc("{split}/{name}.png", "{split}/{name}.xml", encoding="utf-8-sig"),
    "voc-utf-16": lambda: write_voc("x/{split}/images/{name}.png", "x/{split}/boxes/{name}.xml", encoding="utf-16"),
    "coco": lambda: write_coco("{split}2017/{name}.png", "annotations/instances_{split}2017.json"),
    "coco-roboflow": lambda: write_coco("{split}/{name}.png", "{split}/_annotations.coco.json", encoding="utf-8-sig"),
    "coco-windows": lambda: write_coco("images/{name}.png", "{split}.json", "C:\\Users\\x\\", "cp1252"),
    "yolo": lambda: write_yolo(
        "images/{split}/{name}.png", "labels/{split}/{name}.txt", "data.yaml", "names:\n  0: no\n  1: Käfer"
    ),
    "yolo-configured": lambda: write_yolo(
        "{code}/images/{name}.png",
        "{code}/labels/{name}.txt",
        "data.yaml",
        "train: ../tr/images\nval: /home/x/va/images\ntest: [te/images]\nnames: [no, Käfer]",
    ),
    "yolo-polygons": lambda: write_yolo(
        "{split}/{name}.png", "{split}/{name}.txt", "classes.txt", "no\nKäfer\n", "0.1 0.1 0.5 0.1 0.3 0.6"
    ),
}


def read_dataset(path="data"):
    dataset = list_scenes(Path(path))
    normalize_scenes(dataset, dataset.splits)
    return dataset


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_every_layout_is_recognized_and_gives_the_same_boxes_and_splits(layout, is_zipped):
    LAYOUTS[layout]()
    path = Path(shutil.make_archive("download", "zip", ".", "data") if is_zipped else "data")
    assert find_data_kind(path) == "detection"
    dataset = read_dataset(path)
    scenes = {Path(x.source.name).stem: (split, x) for split, scenes in dataset.splits.items() for x in scenes}
    assert {name: (split, list(scene.labels)) for name, (split, scene) in scenes.items()} == OBJECTS
    boxes = np.concatenate([scene.boxes for _, scene in scenes.values()])
    np.testing.assert_allclose(boxes * [WIDTH, HEIGHT, WIDTH, HEIGHT], [BOX] * 4)
    assert not dataset.skipped and any("no objects" in note and "b.png" in note for note in dataset.notes)


def test_one_annotation_file_can_be_named():
    LAYOUTS["coco"]()
    assert [len(x) for x in read_dataset("data/annotations/instances_val2017.json").splits.values()] == [0, 1, 0]


def find_white_box(pixels):
    left, top, right, bottom = Image.fromarray(np.asarray(pixels)[..., 0] > 110).getbbox()
    return np.array([left, top, right, bottom])


@pytest.mark.parametrize(
    ("orientation", "is_stored_frame"), [*((x, False) for x in range(1, 9)), *((x, True) for x in range(5, 9))]
)
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_boxes_fit_the_upright_image_whichever_frame_they_were_drawn_in(orientation, is_stored_frame, suffix):
    write_image(f"data/a.{suffix}", orientation)
    upright = load_image(Path(f"data/a.{suffix}"), 1000)
    expected = find_white_box(upright)
    write_file("data/a.xml", format_voc(["x"]) if is_stored_frame else format_voc(["x"], expected, upright.size))
    dataset = read_dataset()
    np.testing.assert_allclose(dataset.splits["train"][0].boxes[0] * np.tile(upright.size, 2), expected)
    assert any("EXIF" in note and f"a.{suffix}" in note for note in dataset.notes) == (orientation > 1)


def test_faulty_boxes_and_files_are_named_and_the_rest_is_kept():
    annotations = {
        "empty": format_voc(["x"], (5, 5, 5, 9)),
        "reversed": format_voc(["x"], (20, 12, 4, 2)),
        "resized": format_voc(["x"], (8, 4, 40, 24), (80, 40)),
        "other-shape": format_voc(["x"], size=(40, 40)),
        "truncated": format_voc(["x"])[:-30],
        "damaged": format_voc(["x"]),
    }
    for name, text in annotations.items():
        write_image(f"data/{name}.png")
        write_file(f"data/{name}.xml", text)
    write_file("data/damaged.png", "no image")
    write_file("data/orphan.xml", format_voc(["x"]))
    dataset = read_dataset()
    boxes = {scene.source.stem: (scene.boxes * [40, 20, 40, 20]).round().tolist() for scene in dataset.splits["train"]}
    assert boxes == {"empty": [], "reversed": [list(BOX)], "resized": [list(BOX)]}
    assert any("empty or outside" in note and "empty.png" in note for note in dataset.notes)
    for name in ("other-shape.png", "truncated.xml", "damaged.png", "orphan.xml"):
        assert sum(name in line for line in dataset.skipped) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 12 7 16 10", "line 1: coordinates must be fractions"),
        ("a.txt", "\ncat 0.5 0.5 0.1 0.1", "line 2: expected a class number"),
        ("x.json", '{"images": [], "annotations": [', "not valid JSON"),
        ("x.json", '{"images": [], "annotations": []}', "no entry for 'categories'"),
        ("notes.md", "", "expected COCO JSON, Pascal VOC XML or YOLO"),
    ],
)
def test_an_unusable_data_set_gets_one_message(name, text, message):
    write_image("data/a.png")
    write_file(f"data/{name}", text)
    with pytest.raises(InputError, match=message):
        read_dataset()


def test_class_directories_with_boxes_beside_them_stay_a_classification():
    for name in ("cat/a", "dog/b"):
        write_image(f"data/{name}.png")
        write_file(f"data/{name}.xml", format_voc(["x"]))
    write_file("data/info.json", '{"title": "pets"}')
    assert find_data_kind(Path("data")) == "classification"


@given(st.integers(0, 10**6))
def test_an_augmented_box_stays_on_its_object(seed):
    if not Path("data").exists():
        write_image("data/a.png")
        write_file("data/a.xml", format_voc(["x"]))
    data = DetectionData("data", flip=True)
    data.predictor = DetectionPredictor(None, class_names=["x"], image_size=(60, 80))
    image, scene = data._transform_scene(data.dataset.splits["train"][0], np.random.default_rng(seed))
    if scene.labels:
        np.testing.assert_allclose(scene.boxes[0] * [80, 60, 80, 60], find_white_box(image.permute(1, 2, 0)), atol=2)
