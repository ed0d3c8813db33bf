"""Public names that are imported on first use: torch takes two seconds to import, and Lightning five."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def create_lazy_getattr(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, from the module that defines each name."""

    def import_name(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return import_name
