"""Point cloud files, invariances and jobs."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import tsformer
from tsformer_core.errors import InputError
from tsformer_vision import PointCloudPredictor, PointTransformer
from tsformer_vision.point_clouds.dataset import Shape, are_upright, list_shapes
from tsformer_vision.point_clouds.files import load_cloud
from tsformer_vision.point_clouds.predictor import draw_rotations

SURVEY_ORIGIN = np.array([512_345.0, 5_412_345.0, 230.0])
POINTS = SURVEY_ORIGIN + np.array([[0.125, 0.25, 0.5], [1.5, -2.125, 3.25], [4, 5, 6.625], [0, 1, 0]])
LABELS = [2, 6, 2, 9]
PLY_HEADER = "ply\nformat {} 1.0\nelement vertex 4\n{}property uchar label\nend_header\n"
PLY_PROPERTIES = "".join(f"property double {axis}\n" for axis in "xyz")


def format_rows(pattern):
    return "".join(pattern.format(*point, label) for point, label in zip(POINTS.tolist(), LABELS, strict=True))


def encode_array(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


RECORDS = np.rec.fromarrays([*POINTS.T, np.array(LABELS, np.uint8)], names="x,y,z,label")
FILES = {
    "plain.xyz": format_rows("{} {} {} {}\n").encode(),
    "count.XYZ": ("4\r\nscan of 3 May\r\n" + format_rows("  {}\t{}\t{}\t{}\r\n") + "\r\n").encode("utf-16"),
    "header.xyz": ("//Label,Y,X,Z\n" + format_rows("{3}, {1}, {0}, {2},\n")).encode("utf-8-sig"),
    "german.xyz": ("X [m];Y [m];Z [m];Klasse\n" + format_rows("{};{};{};{}\n").replace(".", ",")).encode(),
    "comma.xyz": format_rows("{} {} {} {} checked\n").replace(".", ",").encode(),
    "text.ply": (PLY_HEADER.format("ascii", PLY_PROPERTIES) + format_rows("{} {} {} {}\n")).encode(),
    "binary.ply": PLY_HEADER.format("binary_little_endian", PLY_PROPERTIES).encode() + RECORDS.tobytes(),
    "vertices.off": ("OFF\n# a comment\n4 0 0\n" + format_rows("{} {} {}\n")).encode(),
    "modelnet.off": ("OFF4 1 0\n" + format_rows("{} {} {}\n") + "3 0 1 2\n").encode(),
    "matrix.npy": encode_array(np.c_[POINTS, LABELS]),
    "records.npy": encode_array(RECORDS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_keeps_survey_coordinates_and_labels(name):
    Path(name).write_bytes(FILES[name])
    cloud = load_cloud(name, samples_meshes=False)
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert cloud.labels is None if name.endswith(".off") else cloud.labels.tolist() == LABELS


def test_a_mesh_is_sampled_by_area_whatever_the_order_of_its_faces():
    vertices, faces = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n3 0 1\n0 1 1\n", ["3 0 1 2\n", "3 3 4 5\n"]
    Path("a.off").write_text(f"OFF\n6 2 0\n{vertices}{faces[0]}{faces[1]}")
    Path("b.off").write_text(f"OFF\n6 2 0\n{vertices}3 5 3 4\n{faces[0]}")
    np.testing.assert_array_equal(load_cloud("a.off").points, load_cloud("b.off").points)
    assert load_cloud("a.off").points[:, 2].mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("empty.xyz", b""),
        ("flat.xyz", b"1 2\n3 4\n"),
        ("ragged.xyz", b"1 2 3\n4 5\n"),
        ("first-row.xyz", b"x,y,z\nn/a,2,3\n4,5,6\n"),
        ("thousands.xyz", b'x,y,z\n"512,345.1","5,412,345.2",230.5\n'),
        ("missing.xyz", b"nan nan nan\n"),
        ("cut.ply", FILES["binary.ply"][:-9]),
        ("short.ply", FILES["text.ply"].rsplit(b"\n", 2)[0]),
        ("text.off", b"hello"),
        ("objects.npy", encode_array(np.array([{}]))),
        ("cut.npy", FILES["matrix.npy"][:-9]),
    ],
)
def test_a_faulty_file_is_named(name, data):
    Path(name).write_bytes(data)
    with pytest.raises(InputError, match=name):
        load_cloud(name)


@pytest.mark.parametrize("pattern", ["{label}/{split}", "set/{split}_data/{label}", "{split}/{label}/scans"])
def test_classes_and_splits_come_from_the_directories(pattern):
    expected = {(split, label) for split in ("train", "test") for label in ("test_tube", "car")}
    for split, label in expected:
        (directory := Path("data", pattern.format(split=split, label=label))).mkdir(parents=True)
        (directory / "a.xyz").touch()
    splits = list_shapes(Path("data"), segmentation=False).splits
    assert {(split, shape.label) for split, shapes in splits.items() for shape in shapes} == expected


def build_predictor(segmentation=False):
    torch.manual_seed(0)
    network = PointTransformer(2, (8, 16), num_neighbors=4, segmentation=segmentation)
    return PointCloudPredictor(network, "32-true", ["a", "b"], num_points=32)


@given(st.integers(0, 999), st.integers(1, 300), st.booleans())
def test_neither_the_order_nor_the_origin_of_the_points_matters(seed, count, segmentation):
    predictor, rng = build_predictor(segmentation), np.random.default_rng(seed)
    points, order = rng.normal(size=(count, 3)).round(3), rng.permutation(count)
    expected = predictor.compute_probabilities(points)
    assert expected.shape == (count if segmentation else 1, 2) and expected.isfinite().all()
    assert torch.equal(predictor.compute_probabilities(points[order]), expected[order] if segmentation else expected)
    assert_close(predictor.compute_probabilities(points + SURVEY_ORIGIN), expected, atol=0.02, rtol=0)


def test_the_network_itself_ignores_the_order_of_the_points():
    network, points, order = PointTransformer(3, segmentation=True), torch.randn(2, 200, 3), torch.randperm(200)
    assert_close(network(points[:, order]), network(points)[:, order], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("is_upright", [False, True])
def test_upright_clouds_are_told_from_randomly_rotated_ones(is_upright):
    rng = np.random.default_rng(0)
    clouds = rng.normal(size=(40, 100, 3)) * [4, 2, 1] @ draw_rotations(40, is_upright, rng)
    assert are_upright([Shape(Path(), str(index % 2), cloud) for index, cloud in enumerate(clouds)]) == is_upright


def draw_sphere(rng, radius, count):
    points = rng.normal(size=(count, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


def test_two_classes_of_one_shape_are_told_apart_by_size(command):
    rng = np.random.default_rng(0)
    for name, radius in {"=small": 1, "large": 1.6}.items():
        Path("data", name).mkdir(parents=True)
        for index in range(16):
            points = draw_sphere(rng, radius, rng.integers(20, 99)) + SURVEY_ORIGIN + 100 * index
            np.savetxt(f"data/{name}/{index}.xyz", points, "%.3f")
    Path("data/large/empty.xyz").touch()
    done = command("finetune", "data", "--output", "m.ckpt", "--epochs", 8, "--batch-size", 7)
    assert done.status == 1 and "empty.xyz" in done.err
    assert done.out.splitlines() == ["split,clouds,accuracy,balanced_accuracy", "val,4,1.0,1.0"]
    table = tsformer.classify("m.ckpt", [draw_sphere(rng, 1, 5000), draw_sphere(rng, 1.6, 50)])
    assert table["label"].tolist() == ["=small", "large"] and list(table) == ["path", "label", "probability"]
    assert tsformer.classify("m.ckpt", "data/large/0.xyz", top=2, min_probability=1)["label"].isna().tolist() == [True]
    assert tsformer.evaluate("m.ckpt", "data")["class"].tolist() == ["overall", "=small", "large"]


def test_segmentation_labels_every_point_in_the_order_of_the_file(command):
    rng = np.random.default_rng(0)
    Path("data").mkdir()
    for index in range(12):
        points = rng.uniform(-1, 1, (100, 3)) * [3, 3, 0.1]
        points[:50] = draw_sphere(rng, 0.5, 50) + np.array([0, 0, 3])
        np.save(f"data/{index}.npy", rng.permutation(np.c_[points, [5] * 50 + [2] * 50]))
    assert "add --task segmentation" in command("finetune", "data", "--output", "m.ckpt").err
    scores = tsformer.finetune("data", "m.ckpt", task="segmentation", epochs=8)
    assert scores["mean_iou"].item() > 0.9
    cloud = np.load("data/0.npy")
    cloud[3, 0] = np.nan
    np.save("new.npy", cloud[:, :3])
    table = pd.read_csv(io.StringIO(command("classify", "m.ckpt", "new.npy").out))
    assert table["point"].tolist() == list(range(100)) and table["label"].isna().tolist() == [
        x == 3 for x in range(100)
    ]
    assert (table["label"] == cloud[:, 3]).mean() > 0.9
