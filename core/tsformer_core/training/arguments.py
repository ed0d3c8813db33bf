"""Converts a task's constructor arguments to primitives for a checkpoint, and back."""

import logging
import os
from dataclasses import asdict
from functools import partial
from typing import Any

import torch.optim
from lightning.pytorch.cli import ReduceLROnPlateau

from tsformer_core.training.optimization import Optimization

log = logging.getLogger(__name__)

# Reading a checkpoint imports nothing, so it can name only these optimizers and schedulers.
_FACTORY_CLASSES = {
    f"{module.__name__}.{name}": cls
    for module in (torch.optim, torch.optim.lr_scheduler)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler)
} | {"lightning.pytorch.cli.ReduceLROnPlateau": ReduceLROnPlateau}
_FACTORY_PATHS = {cls: path for path, cls in _FACTORY_CLASSES.items()}


def encode_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """`init_args` in primitives, and the names of the `unsaved` arguments, which have no such form."""
    init_args, unsaved = {}, []
    for name, value in arguments.items():
        encoded = _encode_value(value)
        if _is_primitive(encoded):
            init_args[name] = encoded
        else:
            unsaved.append(name)
    return {"init_args": init_args, "unsaved": unsaved}


def decode_arguments(saved: dict[str, Any], accepted_names: list[str], overrides: dict[str, Any]) -> dict[str, Any]:
    """The saved arguments that are in `accepted_names`, updated with `overrides`."""
    arguments = {name: value for name, value in saved.get("init_args", {}).items() if name in accepted_names}
    for name in ("optimizer", "lr_scheduler"):
        if arguments.get(name):
            arguments[name] = partial(_FACTORY_CLASSES[arguments[name]["class_path"]], **arguments[name]["init_args"])
    arguments |= overrides
    if isinstance(arguments.get("optimization"), dict):
        arguments["optimization"] = Optimization(**arguments["optimization"])
    if missing := [name for name in saved.get("unsaved", ()) if name in accepted_names and name not in overrides]:
        log.warning(f"a checkpoint cannot hold the value of {', '.join(missing)}: pass it to load_from_checkpoint")
    return arguments


def _encode_value(value: Any) -> Any:
    factory = partial(value) if isinstance(value, type) else value
    if isinstance(factory, partial) and factory.func in _FACTORY_PATHS and not factory.args:
        return {"class_path": _FACTORY_PATHS[factory.func], "init_args": dict(factory.keywords)}  # type: ignore[index]
    if isinstance(value, Optimization):
        return asdict(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_primitive(value: Any) -> bool:
    """Whether `torch.load(weights_only=True)` can read `value`. It rejects subclasses, such as NumPy's floats."""
    if type(value) in (list, tuple, dict):
        return all(map(_is_primitive, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, torch.Tensor)
