"""Tensors inside tuples, lists, dicts and dataclasses."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """A copy of the containers in `value`, with `function` applied to each tensor, in the order of `iterate_leaves`."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple | list):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if is_dataclass(value):
        value = copy.copy(value)
        for field in fields(value):  # object.__setattr__ also serves a frozen dataclass
            object.__setattr__(value, field.name, map_tensors(function, getattr(value, field.name)))
    return value


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield every value that is not a container, and the keys of dicts."""
    if isinstance(value, tuple | list):
        children = value
    elif isinstance(value, dict):
        children = list(value.items())
    elif is_dataclass(value):
        children = [getattr(value, field.name) for field in fields(value)]
    else:
        yield value
        return
    for child in children:
        yield from iterate_leaves(child)
