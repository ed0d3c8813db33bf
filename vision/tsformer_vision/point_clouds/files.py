"""Reads point clouds from .xyz, .ply, .off and .npy files, and from arrays."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tsformer_core.errors import InputError, require
from tsformer_core.io.text import decode
from tsformer_vision.data.sources import Member
from tsformer_vision.data.tree import is_tree
from tsformer_vision.datasets import list_files, read_bytes
from tsformer_vision.kinds import POINT_CLOUD_SUFFIXES

type CloudInput = str | os.PathLike[str] | Member | np.ndarray | Tensor
type Clouds = CloudInput | Iterable[CloudInput]

MAX_POINTS = 20_000_000
MAX_FILE_BYTES = 2**30
MESH_POINT_COUNT = 4096
MAX_HEADER_LINES = 100
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
LABEL_NAMES = ("label", "labels", "class", "classification", "scalar_label", "scalar_classification", "segment")


class Cloud(NamedTuple):
    """(N, 3) coordinates, and the (N,) values that may be the class of each point."""

    points: NDArray[np.float64]
    labels: np.ndarray | None = None


def collect_clouds(clouds: Clouds) -> list[CloudInput]:
    """Expand directories, zip archives and (B, N, 3) batches. A file that is named twice counts once."""
    collected: dict[object, CloudInput] = {}
    for item in (
        [clouds] if isinstance(clouds, str | np.ndarray | Tensor) or not isinstance(clouds, Iterable) else clouds
    ):
        if isinstance(item, str | os.PathLike):
            path = Path(item).expanduser()
            require(path.exists(), f"cannot read {path}: there is no such file or directory")
            files = list_files(path).items() if is_tree(path) else [(Path("named.xyz"), path)]
            collected |= {source: source for name, source in files if name.suffix.lower() in POINT_CLOUD_SUFFIXES}
        else:
            for cloud in item if getattr(item, "ndim", 0) == 3 else [item]:  # type: ignore[union-attr]
                collected[len(collected)] = cloud
    require(collected, f"there are no {', '.join(POINT_CLOUD_SUFFIXES)} files in the input")
    return list(collected.values())


def get_cloud_name(cloud: CloudInput, index: int) -> str:
    return str(cloud) if isinstance(cloud, str | os.PathLike | Member) else f"<cloud {index}>"


def load_cloud(source: CloudInput, name: str | None = None, samples_meshes: bool = True) -> Cloud:
    """Return the points in the order of the file, in double precision. Some may be NaN, as scanners write them.

    With `samples_meshes`, a file with faces gives points on its surface, and otherwise its vertices.
    """
    name = name or str(source)
    try:
        if isinstance(source, np.ndarray | Tensor):
            cloud = _split_columns(source.double().numpy(force=True) if isinstance(source, Tensor) else source)
        else:
            require(isinstance(source, str | os.PathLike | Member), f"{name} is neither a file nor an array of points")
            cloud = _read_file(source if isinstance(source, Member) else Path(source), samples_meshes)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, EOFError, AttributeError, OSError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
    require(len(cloud.points) <= MAX_POINTS, f"{name} has more than {MAX_POINTS:,} points: cut it into tiles")
    require(np.isfinite(cloud.points).all(1).any(), f"{name} has no points")
    return cloud


def _read_file(source: Path | Member, samples_meshes: bool) -> Cloud:
    suffix = Path(source.name).suffix.lower()
    require(suffix in POINT_CLOUD_SUFFIXES, f"{source} is no point cloud: use {', '.join(POINT_CLOUD_SUFFIXES)}")
    is_small = isinstance(source, Member) or source.stat().st_size <= MAX_FILE_BYTES
    require(is_small, f"{source} has more than {MAX_FILE_BYTES:,} bytes: cut it into tiles")
    data = read_bytes(source)
    require(data.strip(), f"{source} has no points")
    if suffix == ".npy":
        require(data.startswith(b"\x93NUMPY"), f"{source} is not a NumPy array: write it with numpy.save")
        array = np.load(io.BytesIO(data), allow_pickle=False)
        return (
            _select_fields({name: array[name] for name in array.dtype.names})
            if array.dtype.names
            else _split_columns(array)
        )
    if suffix == ".xyz":
        return _parse_xyz(decode(str(source), data))
    return _parse_mesh(decode(str(source), data).encode() if suffix == ".off" else data, suffix, samples_meshes)


def _split_columns(array: np.ndarray) -> Cloud:
    """The first three columns are the coordinates, and the last of any others may be the class."""
    if array.ndim == 2 and array.shape[0] == 3 and array.shape[1] > 16:  # a row for each axis
        array = array.T
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "iuf":
        raise ValueError(f"expected rows of x, y and z, not an array of {array.dtype} with shape {array.shape}")
    return Cloud(array[:, :3].astype(np.float64), array[:, -1] if array.shape[1] > 3 else None)


def _select_fields(fields: dict[str, Any]) -> Cloud:
    fields = {name.lower(): np.ravel(values) for name, values in fields.items()}
    if not {"x", "y", "z"} <= fields.keys():
        raise ValueError(f"expected the fields x, y and z, not {', '.join(fields)}")
    labels = next((fields[name] for name in LABEL_NAMES if name in fields), None)
    return Cloud(np.stack([fields[axis] for axis in "xyz"], 1).astype(np.float64), labels)


def _parse_xyz(text: str) -> Cloud:
    """Columns are separated by spaces, tabs, commas or semicolons. Titles, a header and a count may precede them."""
    lines = [line.strip().rstrip(",;") for line in text.replace("\u2212", "-").splitlines()]
    for start, line in enumerate(lines[:MAX_HEADER_LINES]):  # noqa: B007
        has_decimal_comma = ";" in line or "\t" in line or bool(re.fullmatch(r"([^\s.]*[^\s.,] +){2,}[^.]+", line))
        delimiter = ";" if ";" in line else "," if "," in line and not has_decimal_comma else None
        cells = [cell.strip(' "') for cell in line.split(delimiter)]
        is_numeric = [bool(NUMBER.fullmatch(cell)) for cell in cells]
        if len(cells) >= 3 and sum(is_numeric[:3]) >= 2:  # a row with one faulty cell must not pass for a title
            break
    else:
        raise ValueError("expected lines of x, y and z")
    rows = [line.replace(",", ".") if has_decimal_comma else line for line in lines[start:] if line]
    columns = [index for index, is_used in enumerate(is_numeric) if is_used or index < 3]
    array = np.loadtxt(rows, delimiter=delimiter, usecols=columns, ndmin=2, quotechar='"')
    header = re.findall(r"[a-z]\w*", re.sub(r"[(\[].*?[)\]]", "", lines[start - 1].lower())) if start else []
    if not {"x", "y", "z"} <= set(header) or len(header) > len(cells):  # a name may have several words
        return _split_columns(array)
    if len(header) < len(cells):
        raise ValueError(f"its header has {len(header)} names, but line {start + 1} has {len(cells)} values")
    cloud = _select_fields({header[index]: values for index, values in zip(columns, array.T, strict=True)})
    return cloud if cloud.labels is not None or header[columns[-1]] in "xyz" else cloud._replace(labels=array[:, -1])


def _parse_mesh(data: bytes, suffix: str, samples_meshes: bool) -> Cloud:
    import trimesh
    from trimesh.exchange.load import mesh_loaders

    parsed = mesh_loaders[suffix[1:]](
        io.BytesIO(data.removeprefix(b"\xef\xbb\xbf")), skip_materials=True, fix_texture=False
    )
    vertices, faces = np.asarray(parsed.get("vertices", np.zeros((0, 3))), np.float64), parsed.get("faces")
    element = parsed.get("metadata", {}).get("_ply_raw", {}).get("vertex")
    if element and len(vertices) < element["length"]:
        raise ValueError(f"it ends after {len(vertices):,} of its {element['length']:,} vertices")
    if samples_meshes and faces is not None and len(faces):
        mesh = trimesh.Trimesh(vertices, faces, process=False)
        if mesh.area > 0:  # sorted, so that the order of the vertices and the faces does not matter
            corners = np.take_along_axis(mesh.triangles, np.lexsort(mesh.triangles.transpose(2, 0, 1))[..., None], 1)
            mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(np.unique(corners, axis=0)), process=False)
            return Cloud(np.asarray(trimesh.sample.sample_surface(mesh, MESH_POINT_COUNT, seed=0)[0]))
    if element and len(vertices):
        return _select_fields({name: element["data"][name] for name in element["properties"]})
    return Cloud(vertices)
