"""Self-contained, versioned checkpoints, read and written without Lightning.

A checkpoint is Lightning's dictionary with one more key, `tsformer`, and may lack everything that only resuming
needs. It holds tensors and primitives alone, so opening one runs no code.
"""

import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike, write_atomically
from tsformer_core.network import Network, build_network

FORMAT = 1
PREFIX = "network."


@dataclass(frozen=True)
class Checkpoint:
    """A network, and its predictor's metadata: class names, column roles, preprocessing."""

    kind: str
    network: Network
    metadata: dict[str, Any]

    def get_header(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self.kind, "network": self.network.get_config(), "metadata": self.metadata}

    def save(self, path: PathLike) -> None:
        weights = {PREFIX + name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        write({"tsformer": self.get_header(), "state_dict": weights}, path)

    @classmethod
    def load(cls, path: PathLike, kind: str | None, classes: tuple[type, ...] = ()) -> "Checkpoint":
        """Read a checkpoint of `kind`, or of any if that is None. `classes` are the caller's own classes."""
        contents = read(path)
        header = get_header(contents, path, kind)
        network = build_uninitialized(header["network"], classes)
        load_network_weights(network, contents)
        return cls(header["kind"], network.eval(), header["metadata"])


def get_header(contents: dict[str, Any], path: object, kind: str | None) -> dict[str, Any]:
    require("tsformer" in contents, f"{path} is not a tsformer checkpoint")
    header = contents["tsformer"]
    require(kind in (None, header["kind"]), f"{path} holds a model for {header['kind']}, not for {kind}")
    return header


def build_uninitialized(config: dict[str, Any], classes: tuple[type, ...]) -> Network:
    with torch.random.fork_rng(devices=[]), _SkipInitialization():
        return build_network(config, classes)


def load_network_weights(network: Network, contents: dict[str, Any], strict: bool = True) -> None:
    weights = contents["state_dict"].items()
    network.load_state_dict({name.removeprefix(PREFIX): x for name, x in weights if name.startswith(PREFIX)}, strict)


class _SkipInitialization(TorchFunctionMode):
    """Skips random initialization, which takes longer than reading the weights that replace it."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (torch.nn.init.kaiming_uniform_, torch.nn.init.normal_):
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


def is_checkpoint_name(model: PathLike) -> bool:
    """Whether `model` is the path of a checkpoint, which may be missing, and not the name of a pretrained model."""
    return Path(model).is_file() or Path(model).suffix == ".ckpt"


def write(contents: dict[str, Any], path: PathLike) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch hides an OSError behind zip offsets
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read(path: PathLike, allow_foreign: bool = False) -> dict[str, Any]:
    """The contents of a checkpoint. With `allow_foreign`, it may be that of any LightningModule."""
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not verify them
            damaged_entry = archive.testzip() if any(entry.CRC for entry in archive.infolist()) else None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is cut short, or is not a tsformer checkpoint") from error
    require(damaged_entry is None, f"{path} is damaged: the checksum of {damaged_entry} does not match")
    is_ours = isinstance(contents, dict) and "tsformer" in contents
    require(is_ours or (allow_foreign and isinstance(contents, dict)), f"{path} is not a tsformer checkpoint")
    version = contents["tsformer"]["format"] if is_ours else FORMAT
    require(version <= FORMAT, f"{path} has format {version}, and this version reads up to {FORMAT}: upgrade tsformer")
    return contents
