"""Data sets as they are downloaded. Listing decodes nothing, so most images here are empty files."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tsformer_core.errors import InputError
from tsformer_vision import LabelOptions
from tsformer_vision.data.images import load_image
from tsformer_vision.data.inputs import collect_images
from tsformer_vision.data.layouts import list_examples
from tsformer_vision.data.sources import get_virtual_path


def write_files(images="", files=None):
    for name, text in (dict.fromkeys(images.split(), "") | (files or {})).items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(text, "utf-8")


def describe(listing):
    """Return each example as `split:path=label+label`, with the path relative to the data set."""
    return {
        f"{split}:{'/'.join(get_virtual_path(example.source).parts[1:])}={'+'.join(map(str, example.labels))}"
        for split, examples in listing.splits.items()
        for example in examples
    }


def list_column(header, cells, **options):
    Path("labels.csv").write_text(
        pd.DataFrame({"path": [f"{i}.png" for i in range(len(cells))], header: cells}).to_csv()
    )
    return list_examples(Path("labels.csv"), LabelOptions(**options))


LAYOUTS = {
    "wrappers": (
        "x/data/cat/1.jpg x/data/dog/deep/2.jpg",
        {},
        "train:x/data/cat/1.jpg=cat train:x/data/dog/deep/2.jpg=dog",
    ),
    "repeated split names": (
        "seg_train/seg_train/a/1.jpg seg_train/seg_train/b/2.jpg seg_test/seg_test/a/3.jpg seg_pred/seg_pred/4.jpg",
        {},
        "train:seg_train/seg_train/a/1.jpg=a train:seg_train/seg_train/b/2.jpg=b test:seg_test/seg_test/a/3.jpg=a",
    ),
    "split suffixes": (
        "training_set/a/1.jpg training_set/b/2.jpg ValidationSet/b/3.jpg test_set/test/4.jpg",
        {},
        "train:training_set/a/1.jpg=a train:training_set/b/2.jpg=b val:ValidationSet/b/3.jpg=b",
    ),
    "splits inside classes": (
        "cat/train/1.jpg cat/test/2.jpg dog/train/3.jpg",
        {},
        "train:cat/train/1.jpg=cat test:cat/test/2.jpg=cat train:dog/train/3.jpg=dog",
    ),
    "a test directory among classes": ("a/1.jpg b/2.jpg test/3.jpg", {}, "train:a/1.jpg=a train:b/2.jpg=b"),
    "classes named like splits": ("car/1.jpg train/2.jpg", {}, "train:car/1.jpg=car train:train/2.jpg=train"),
    "valid and invalid": ("valid/1.jpg invalid/2.jpg", {}, "train:valid/1.jpg=valid train:invalid/2.jpg=invalid"),
    "classes named like containers": (
        "photos/1.jpg scans/2.jpg",
        {},
        "train:photos/1.jpg=photos train:scans/2.jpg=scans",
    ),
    "numbered parts without a label file": (
        "train/part_1/1.jpg train/part_2/2.jpg",
        {},
        "train:train/part_1/1.jpg=part_1 train:train/part_2/2.jpg=part_2",
    ),
    "kaggle": (
        "train_images/1.jpg train_images/2.jpg test_images/1.jpg test_images/2.jpg",
        {"train.csv": "id,breed\n1,a\n2,b", "test.csv": "id\n1\n2", "sample_submission.csv": "id,breed\n1,a\n2,a"},
        "train:train_images/1.jpg=a train:train_images/2.jpg=b",
    ),
    "labels that are also image names": (
        "train/0.png train/1.png train/2.png test/0.png test/1.png test/2.png",
        {"trainLabels.csv": "label,id\n1,2\n1,0\n0,1"},
        "train:train/2.png=1 train:train/0.png=1 train:train/1.png=0",
    ),
    "images in parts, with metadata": (
        "HAM_images_part_1/ISIC_1.jpg HAM_images_part_2/ISIC_2.jpg",
        {"HAM_metadata.csv": "lesion_id,image_id,dx\nh1,ISIC_1,nv\nh2,ISIC_2,mel"},
        "train:HAM_images_part_1/ISIC_1.jpg=nv train:HAM_images_part_2/ISIC_2.jpg=mel",
    ),
    "paths of another machine": (
        "im/a/1.jpg im/b/1.jpg",
        {"labels.csv": "path,label\nC:\\data\\a\\1.JPG,x\nC:\\data\\b\\1.JPG,y"},
        "train:im/a/1.jpg=x train:im/b/1.jpg=y",
    ),
    "roboflow": (
        "train/1.jpg train/2.jpg valid/1.jpg",
        {
            "train/_classes.csv": "filename, a, b\n1.jpg, 1, 1\n2.jpg, 0, 0",
            "valid/_classes.csv": "filename, b, a\n1.jpg, 1, 0",
            "README.roboflow.txt": "Shapes - v1",
        },
        "train:train/1.jpg=a+b train:train/2.jpg= val:valid/1.jpg=b",
    ),
    "imagefolder": (
        "train/1.jpg train/2.jpg test/1.jpg",
        {
            "train/metadata.jsonl": '{"file_name": "1.jpg", "label": "a"}\n{"file_name": "2.jpg", "label": "b"}\n',
            "test/metadata.csv": "file_name,label\n1.jpg,b",
        },
        "train:train/1.jpg=a train:train/2.jpg=b test:test/1.jpg=b",
    ),
    "lists in their own directory": (
        "images/1.jpg images/2.jpg images/3.jpg",
        {"lists/train.txt": "# path label\nimages/1.jpg 0\nimages/2.jpg  1", "lists/val.txt": "images/3.jpg 1"},
        "train:images/1.jpg=0 train:images/2.jpg=1 val:images/3.jpg=1",
    ),
    "lists that only split class directories": (
        "images/pie/1.jpg images/pie/2.jpg images/soup/3.jpg",
        {"meta/train.txt": "pie/1\nsoup/3", "meta/test.txt": "pie/2", "meta/classes.txt": "pie\nsoup"},
        "train:images/pie/1.jpg=pie train:images/soup/3.jpg=soup test:images/pie/2.jpg=pie",
    ),
    "stray tables beside class directories": (
        "a/1.jpg b/2.jpg",
        {
            "labels.csv": "path,label,probability\na/1.jpg,b,1\nb/2.jpg,b,1",
            "metadata.csv": "file,size\n1.jpg,3\n2.jpg,4",
        },
        "train:a/1.jpg=a train:b/2.jpg=b",
    ),
    "a label file that overrides directories": (
        "monday/1.jpg friday/2.jpg",
        {"labels.csv": "path,label\nmonday/1.jpg,a\nfriday/2.jpg,b"},
        "train:monday/1.jpg=a train:friday/2.jpg=b",
    ),
    "a split column": (
        "1.jpg 2.jpg 3.jpg 4.jpg",
        {"data.csv": "file,kind,data set\n1.jpg,a,Train\n2.jpg,b,train\n3.jpg,a,valid\n4.jpg,,test"},
        "train:1.jpg=a train:2.jpg=b val:3.jpg=a",
    ),
    "a fold column": (
        "1.jpg 2.jpg 3.jpg",
        {"data.csv": "file,kind,fold\n1.jpg,a,10\n2.jpg,b,2\n3.jpg,a,3"},
        "train:1.jpg=a val:2.jpg=b train:3.jpg=a",
    ),
    "a validation flag, and a class index beside its name": (
        "1.jpg 2.jpg 3.jpg 4.jpg",
        {"data.csv": "file,class id,class,is_valid\n1.jpg,7,a,False\n2.jpg,8,b,False\n3.jpg,7,a,True\n4.jpg,8,b,False"},
        "train:1.jpg=a train:2.jpg=b val:3.jpg=a train:4.jpg=b",
    ),
}


@pytest.mark.parametrize("is_zipped", [False, True], ids=["directory", "zip"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_its_splits_and_labels(name, is_zipped):
    images, files, expected = LAYOUTS[name]
    write_files(images, files)
    if is_zipped:
        shutil.make_archive("set", "zip", "set")
        shutil.rmtree("set")
    assert describe(list_examples(Path("set.zip" if is_zipped else "set"))) == set(expected.split())


def test_images_without_labels_are_listed_for_prediction():
    write_files(*LAYOUTS["kaggle"][:2])
    assert list_examples(Path("set")).unlabelled == [Path("set/test_images/1.jpg"), Path("set/test_images/2.jpg")]
    Path("set/train.csv").unlink()
    assert not list_examples(Path("set")).splits


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split():
    write_files("train/1.jpg train/2.jpg test/1.jpg test/2.jpg test/3.jpg", {"labels.csv": "id,label\n3,a\n1,a\n2,b"})
    assert describe(list_examples(Path("set"))) == {"train:3=a", "train:train/1.jpg=a", "train:train/2.jpg=b"}


def test_names_that_fit_two_directories_need_the_image_root():
    write_files("left/1.jpg left/2.jpg right/1.jpg right/2.jpg", {"labels.csv": "id,label\n1,a\n2,b"})
    with pytest.raises(InputError, match="--image-root"):
        list_examples(Path("set/labels.csv"))
    listing = list_examples(Path("set/labels.csv"), LabelOptions(image_root="set/right"))
    assert describe(listing) == {"train:right/1.jpg=a", "train:right/2.jpg=b"}


def test_parquet_shards_give_their_images_and_the_names_of_their_classes():
    def write_shard(name, levels, labels):
        images = []
        for level in levels:
            Image.new("L", (4, 4), level).save(buffer := io.BytesIO(), "PNG")
            images.append({"bytes": buffer.getvalue(), "path": None})
        features = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
        table = pa.table({"image": images, "label": labels}, metadata={"huggingface": json.dumps(features)})
        Path("set/data").mkdir(parents=True, exist_ok=True)
        pq.write_table(table, f"set/data/{name}.parquet")

    write_shard("train-00000-of-00002", [10, 20], [1, 0])
    write_shard("train-00001-of-00002", [30], [1])
    write_shard("validation-00000-of-00001", [40], [0])
    write_shard("test-00000-of-00001", [50], [-1])
    listing = list_examples(Path("set"))
    actual = {
        split: [(load_image(example.source, 4).getpixel((0, 0))[0], *example.labels) for example in examples]
        for split, examples in listing.splits.items()
    }
    assert actual == {"train": [(10, "dog"), (20, "cat"), (30, "dog")], "val": [(40, "cat")]}
    assert len(listing.unlabelled) == 1 and len(collect_images("set")) == 5
    assert len(list_examples(Path("set/data/train-00000-of-00002.parquet")).splits["train"]) == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label\na.png,007\nb.png,größe\nb.png,007\n", "utf-8"),
        ("a.png,007\nb.png,größe\n./b.png,007", "utf-8-sig"),
        ("My photos\r\n\r\nLabel;Note;Path\r\n007;;a.png\r\n;;\r\n größe ;x;b.png\r\n007;;b.png\r\nTotal;3;", "cp1252"),
        ("file\tspecies\na.png\t007\nfile\tspecies\nb.png\tgröße\nb.png\t007\n", "utf-16"),
        ("id,species,remarks\n,(name),\na,007,\nb,größe,blurred\nb,007,\nTotal,3,\n", "utf-8"),
        ("path label\na.png 007\nb.png größe\nb.png 007\n", "utf-8"),
        ("path,tags\na.png,007\nb.png,größe|007\n", "utf-8"),
        ("path,tags\na.png,['007']\nb.png,\"['größe', '007']\"\n", "utf-8"),
        ("path,007,größe\na.png,1,0\nb.png,TRUE,1.0\n", "utf-8"),
    ],
)
def test_a_label_file_reads_alike_however_it_was_saved(text, encoding):
    write_files("a.png b.png")
    Path("set/labels.csv").write_bytes(text.encode(encoding))
    assert describe(list_examples(Path("set/labels.csv"))) == {"train:a.png=007", "train:b.png=007+größe"}


@given(
    st.lists(st.from_regex(r"[a-zé<&][a-zé,;\"']{0,5}[a-z]x", fullmatch=True), min_size=2, max_size=6),
    st.sampled_from(",;\t"),
    st.booleans(),
    st.booleans(),
)
def test_any_table_that_pandas_writes_gives_its_labels_back(labels, delimiter, has_index, is_reversed):
    table = pd.DataFrame({"file": [f"im {index}.png" for index in range(len(labels))], "label": labels})
    table.iloc[:, :: -1 if is_reversed else 1].to_csv("labels.csv", sep=delimiter, index=has_index)
    examples = list_examples(Path("labels.csv")).splits["train"]
    assert [(example.source.name, *example.labels) for example in examples] == list(table.itertuples(index=False))


@pytest.mark.parametrize(
    ("header", "cells", "task_type", "class_count"),
    [
        ("label", ["a", "b", "c", "a b", "c a"], "multi-label", 3),
        ("tags", ["hazy road", "clear road", "clear water road", "hazy water", "clear"], "multi-label", 4),
        ("label", ["a", "b", "a;b", "b; a"], "multi-label", 2),
        ("Target", [f"{a} {b}" for a in range(6) for b in range(a)] + list("012345"), "multi-label", 6),
        ("label", [f"{index}{letter}" for index in range(1, 9) for letter in "abc"], "classification", 24),
        ("labels", ["Granny Smith", "Red Delicious", "Pink Lady"], "classification", 3),
        ("label", ["dog", "hot dog"], "classification", 2),
        ("label", [f"{plant} {state}" for plant in "PQR" for state in ("ill", "well", "dry")], "classification", 9),
        ("label", ["tench, Tinca tinca", "goldfish, Carassius"], "classification", 2),
        ("label", ["cat", "Cat", "cat", "dog"], "classification", 2),
        ("species", list(range(1, 40)) * 2, "classification", 39),
        ("label", list(range(100, 500, 10)) * 3, "classification", 40),
        ("grade", [0.5, 1.0, 1.5] * 9, "classification", 3),
        ("label", [f"{code:03}" for code in range(0, 99, 3)], "classification", 33),
        ("label", [index / 7 for index in range(30)], "regression", 1),
        ("label", [f"{index},25" for index in range(30)], "regression", 1),
        ("label", [index * 37 for index in range(30)], "regression", 1),
        ("age", list(range(1, 40)) * 3, "regression", 1),
    ],
)
def test_the_task_follows_the_values_and_the_header(header, cells, task_type, class_count):
    listing = list_column(header, cells)
    assert (listing.task_type, len(listing.get_class_names(listing.splits["train"]))) == (task_type, class_count)


def test_integers_that_may_be_classes_or_a_quantity_need_the_task():
    cells = list(range(100, 500, 10)) * 3
    with pytest.raises(InputError, match="--task classification or --task regression"):
        list_column("value", cells)
    assert list_column("value", cells, task="regression").splits["train"][1].labels == (110.0,)
    assert list_column("value", cells, task="classification").splits["train"][1].labels == ("110",)


@pytest.mark.parametrize(
    "format_number",
    [
        "{:,.2f}".format,
        "{:.6e}".format,
        "${:,.2f}".format,
        "{:.2f} kg".format,
        lambda value: f"{value:,.2f}".translate(str.maketrans(",.-", ".,\N{MINUS SIGN}")),
        lambda value: f"{value:,.2f}".translate(str.maketrans(",.", "\N{NO-BREAK SPACE},")),
        lambda value: f"({-value:.2f})" if value < 0 else f"{value:.2f}",
        lambda value: f"{-value:.2f}-" if value < 0 else f"{value:.2f}",
    ],
)
def test_regression_targets_read_alike_however_they_are_written(format_number):
    values = [137.25 * index for index in range(-9, 12)]
    examples = list_column("value", list(map(format_number, values))).splits["train"]
    assert [example.labels for example in examples] == [(value,) for value in values]


def test_a_group_column_does_not_stand_in_for_empty_labels():
    Path("labels.csv").write_text("path,label,patient\na.png,,1\nb.png,,2\n")
    assert not list_examples(Path("labels.csv")).splits


def test_a_declared_classification_keeps_each_cell_whole():
    listing = list_column("label", ["a", "b", "a b"], task="classification")
    assert listing.get_class_names(listing.splits["train"]) == ["a", "a b", "b"]


def test_one_conflicting_row_is_named_and_keeps_the_model_single_label():
    rows = [f"{index}.png,{'ab'[index % 2]}\n" for index in range(40)]
    Path("labels.csv").write_text("path,label\n" + "".join(rows) + "0.png,b\n1.png,b\n")
    listing = list_examples(Path("labels.csv"))
    assert listing.task_type == "classification" and len(listing.splits["train"]) == 39
    assert "labels.csv, lines 2 and 42: 0.png has a and b" in listing.notes[0]
    assert list_examples(Path("labels.csv"), LabelOptions(task="multi-label")).splits["train"][0].labels == ("a", "b")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("path,label\na.png,x\nb.png,\n", {}, "line 3"),
        ("path,label\na.png,x\n,y\nb.png,z\nc.png,z\n", {}, "line 3 has no image path"),
        ("path,label\na.png,x,y\nb.png,z\n", {}, "line 2 has more cells"),
        ("path,kind,size\na.png,x,5\n", {}, "--target: it could be any of kind, size"),
        ("path,kind\na.png,x\n", {"target": "knid"}, "--target knid.*The columns are: kind"),
        ("path,kind\na.png,x\n", {"group": "tray"}, "--group tray"),
        ("path,label,split\na.png,x,train\nb.png,y,holdout\n", {}, "line 3: column split must be train, val or test"),
        ("path,size\na.png,1.5\nb.png,big\n", {"task": "regression"}, "line 3.*must be a number, not 'big'"),
        ('path,size\na.png,"1,250"\nb.png,900\n', {"task": "regression"}, "line 2.*decimals or thousands"),
        ("date,sales\n2020-01-01,1\n", {}, "neither a directory nor"),
        ("", {}, "neither a directory nor"),
    ],
)
def test_a_bad_label_file_is_refused_with_its_cause(text, options, cause):
    Path("labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        list_examples(Path("labels.csv"), LabelOptions(**options))


@pytest.mark.parametrize(
    ("name", "cause"), [("set.zip", "as a zip archive"), ("set.parquet", "as Parquet"), ("set.png", "single image")]
)
def test_a_file_that_is_no_data_set_is_refused(name, cause):
    Path(name).write_text("truncated")
    with pytest.raises(InputError, match=cause):
        list_examples(Path(name))
