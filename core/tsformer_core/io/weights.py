"""Downloads pretrained weights, and converts their names."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tsformer_core.errors import InputError, require

Weights = dict[str, Tensor]
HubConfig = dict[str, Any]

MODEL_FILES = ("*.json", "model*.safetensors", "chat_template.jinja", "vocab.txt")
# Renames the layers of BART, and of Whisper and SigLIP, which follow it. A decoder has one more sublayer.
BART_LAYER_PATTERNS = {
    **{rf"\.{name[0]}(ut)?_proj\.": f".{name}." for name in ("query", "key", "value", "out")},
    r"\.(self_attn_layer_norm|layer_norm1)\.": ".residuals.0.norm.",
    r"\.self_attn\.": ".residuals.0.layer.",
    r"\.encoder_attn_layer_norm\.": ".residuals.1.norm.",
    r"\.encoder_attn\.": ".residuals.1.layer.",
    r"\.(final_layer_norm|layer_norm2)\.": ".residuals.LAST.norm.",
    r"(\.mlp)?\.fc1\.": ".residuals.LAST.layer.up.",
    r"(\.mlp)?\.fc2\.": ".residuals.LAST.layer.down.",
    r"^(decoder\..*)\.LAST\.": r"\1.2.",
    r"\.LAST\.": ".1.",
    r"\.layers\.": ".stack.blocks.",
}


def download_snapshot(name: str, *patterns: str) -> Path:
    """`name` if that is a directory, and otherwise the cached copy of these files of a Hugging Face model.

    The cache is locked while it fills, so of several processes only one downloads.
    """
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class DelayedProgress(tqdm):
        """Draws nothing for files that are already there."""

        __init__ = partialmethod(tqdm.__init__, delay=2)  # type: ignore[assignment]

    with report_download_errors(f"{name} is not a file or directory, and cannot be downloaded from the hub"):
        path = snapshot_download(name, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=DelayedProgress)
    return Path(path)


def read_hub_config(name: str) -> HubConfig:
    """Return the config.json of a model, without downloading its weights."""
    return read_json(download_snapshot(name, "config.json") / "config.json")


def read_hub_weights(name: str, needs_tokenizer: bool = True) -> tuple[Path, Weights]:
    """Return the directory of a model, and its weights."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    directory = download_snapshot(name, *MODEL_FILES)
    files = sorted(directory.glob("model*.safetensors"))
    require(files, f"{name} has no model.safetensors")
    has_tokenizer = any((directory / file).exists() for file in ("tokenizer.json", "vocab.txt"))
    require(has_tokenizer or not needs_tokenizer, f"{name} has no tokenizer.json")
    try:
        return directory, {key: tensor for file in files for key, tensor in load_file(file).items()}
    except SafetensorError as error:
        raise InputError(f"the weights in {directory} are truncated or damaged: {error}") from error


def read_json(path: Path) -> HubConfig:
    """A missing file counts as empty."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def validate_hub_config(config: HubConfig, **supported: object) -> None:
    """Reject a variant that our layers would compute wrongly. A missing key has its default value."""
    for name, value in supported.items():
        require(config.get(name) in (None, value), f"a model with {name} = {config.get(name)} is not supported")


@contextmanager
def report_download_errors(message: str) -> Iterator[None]:
    """Raise `InputError` for any failure. The hub's HTTP clients raise exceptions that share no narrower base class."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{message}: {reason}") from error


def split_packed_weights(weights: Weights, packed: str, parts: tuple[str, ...]) -> None:
    """Replace each layer named `packed` by equal slices of its outputs."""
    for name in [name for name in weights if f".{packed}." in name]:
        for part, tensor in zip(parts, weights.pop(name).chunk(len(parts)), strict=True):
            weights[name.replace(f".{packed}.", f".{part}.")] = tensor.clone()


def rename_weights(weights: Weights, names: dict[str, str]) -> Weights:
    """Every pattern of `names` is replaced, in turn. A weight whose name becomes empty is dropped."""
    result = {}
    for name, tensor in weights.items():
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        result[name] = tensor
    result.pop("", None)
    return result


def load_renamed_weights(network: nn.Module, weights: Weights, names: dict[str, str]) -> None:
    """Fill a network on the meta device. The renamed weights must match its state dict in names and shapes."""
    weights, expected = rename_weights(weights, names), network.state_dict()
    mismatches = {(name, w.shape) for name, w in weights.items()} ^ {(name, w.shape) for name, w in expected.items()}
    require(
        not mismatches, f"this variant of the model is not supported: it differs in {min(mismatches, default=[''])[0]}"
    )
    network.load_state_dict({name: w.float().contiguous() for name, w in weights.items()}, assign=True)


def build_from_weights[M: nn.Module](build: Callable[[], M], weights: Weights, names: dict[str, str]) -> M:
    """Build a network, and assign it the renamed weights."""
    with skip_allocation():
        network = build()
    load_renamed_weights(network, weights, names)
    return network.eval()


@contextmanager
def skip_allocation() -> Iterator[None]:
    """Create parameters on the meta device, without random fills: there they would import sympy, which is slow."""
    with torch.device("meta"), _SkipRandomFills():
        yield


class _SkipRandomFills(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (nn.init.normal_, nn.init.kaiming_uniform_, nn.init.uniform_):
            return kwargs["tensor"]
        if function is torch.randn:
            return torch.empty(*args, **kwargs or {})
        if function is Tensor.mul and args[0].is_meta:  # as in `0.02 * torch.randn(...)`
            return args[0]
        return function(*args, **kwargs or {})
