"""The base class of the models, and their serializable configs."""

import inspect
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any, Self

from torch import nn

from tsformer_core.blocks import Block
from tsformer_core.errors import InputError

OUR_PACKAGES = ("tsformer", "tsformer_vision", "tsformer_core")
VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

Config = dict[str, Any]
Part = nn.Module | nn.Parameter


def _iterate_init_signatures(cls: type) -> Iterator[inspect.Signature]:
    """The signature of `cls.__init__`, and of each base's that receives its variadic keywords, without `self`."""
    for base in (base for base in cls.__mro__[:-1] if "__init__" in vars(base)):
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
        yield inspect.Signature(parameters)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return


def list_init_parameters(cls: type) -> list[str]:
    """The names of the keyword arguments that `cls` accepts."""
    parameters = [
        parameter for signature in _iterate_init_signatures(cls) for parameter in signature.parameters.values()
    ]
    return [parameter.name for parameter in parameters if parameter.kind not in VARIADIC_KINDS]


def _bind_init_args(cls: type, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `cls(*args, **kwargs)` by name, with defaults: a later change of one must not affect them."""
    init_args: dict[str, Any] = {}
    for signature in _iterate_init_signatures(cls):
        bound = signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = (), {}
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                kwargs = value
            elif kind is inspect.Parameter.VAR_POSITIONAL:
                args = value
            else:
                init_args.setdefault(name, value)
    return init_args


class RecordsArguments:
    """Keeps the arguments that it was constructed with in `init_args`. Variadic keywords go to its base."""

    init_args: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.init_args = _bind_init_args(cls, args, kwargs)
        return self


class Configurable(RecordsArguments):
    """Can be rebuilt from `get_config()`, so its arguments must be primitives or networks."""

    def get_config(self) -> Config:
        init_args = {name: x.get_config() if isinstance(x, Network) else x for name, x in self.init_args.items()}
        return {"class_path": get_class_path(type(self)), "init_args": init_args}

    def update_config(self, **changes: Any) -> None:
        """Record that the object now matches these arguments, as after the replacement of a head."""
        assert changes.keys() <= self.init_args.keys(), changes
        self.init_args = self.init_args | changes


class Tuning(Configurable):
    """A fine-tuning method, which adds parameters to a network, freezes some, or both."""

    def apply(self, network: "Network") -> None:
        raise NotImplementedError


class Network(Configurable, nn.Module):
    """The base of every model: a plain module that a checkpoint can rebuild. Its arguments may be other networks."""

    def __init__(self) -> None:
        super().__init__()
        self.tunings: list[Tuning] = []

    def tune(self, tuning: Tuning) -> None:
        tuning.apply(self)
        self.tunings.append(tuning)

    def get_head_modules(self) -> list[Part]:
        """The parts that are specific to the task, which no tuning freezes. By default, the child named `head`."""
        return [module for name, module in self.named_children() if name == "head"]

    def get_stages(self) -> list[list[Part]]:
        """The parts at each depth, from the input to the output, for `Freeze` and layer-wise learning rate decay.

        A parameter in no stage and not in the head is an input embedding, below the first stage. The default suits a
        network that registers its modules in the order that they run: see `collect_stages`.
        """
        return collect_stages(self)

    def get_adapter_targets(self) -> dict[str, nn.Linear]:
        """The linear layers that `LoRA` may wrap, by qualified name. The forward pass must call each of them.

        By default, all outside the head. A nested network declares its own.
        """
        head_parameters = collect_parameters(self.get_head_modules())
        return {name: layer for name, layer in _collect_adapter_targets(self) if layer.weight not in head_parameters}

    def get_config(self) -> Config:
        return super().get_config() | {"tunings": [tuning.get_config() for tuning in self.tunings]}


def collect_stages(module: nn.Module) -> list[list[Part]]:
    """One stage per `Block` of `module`: the block, and the modules that are registered between it and the next.

    A nested network contributes its own stages.
    """
    stages: list[list[Part]] = []

    def visit(child: nn.Module) -> None:
        if isinstance(child, Block):
            stages.append([child])
        elif isinstance(child, Network) and child is not module:
            stages.extend(map(list, child.get_stages()))
        elif any(isinstance(descendant, Block | Network) for descendant in child.modules()):
            for grandchild in child.children():
                visit(grandchild)
        elif stages:
            stages[-1].append(child)

    visit(module)
    return stages


def _collect_adapter_targets(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Linear]]:
    for name, child in module.named_children():
        if isinstance(child, Network):
            yield from ((f"{prefix}{name}.{key}", layer) for key, layer in child.get_adapter_targets().items())
        elif isinstance(child, nn.Linear):
            yield prefix + name, child
        else:
            yield from _collect_adapter_targets(child, f"{prefix}{name}.")


def collect_parameters(parts: Iterable[Part]) -> set[nn.Parameter]:
    return {weight for part in parts for weight in (part.parameters() if isinstance(part, nn.Module) else [part])}


def find_linear_layers(module: nn.Module) -> dict[str, nn.Linear]:
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear)}


def get_class_path(cls: type) -> str:
    """The shortest import path of a class, which stays the same when its file moves within its package."""
    parts = cls.__module__.split(".")
    for end in range(1, len(parts)):
        package = import_module(".".join(parts[:end]))
        if cls.__name__ in getattr(package, "__all__", ()) and getattr(package, cls.__name__) is cls:
            return f"{package.__name__}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def build_network(config: Config, allowed_classes: tuple[type, ...] = ()) -> Network:
    """A network with new weights. `config` may name tsformer's classes and `allowed_classes`, and imports no others."""
    init_args = {
        name: build_network(value, allowed_classes) if isinstance(value, dict) and "tunings" in value else value
        for name, value in config["init_args"].items()
    }
    network = _resolve_class(config["class_path"], Network, allowed_classes)(**init_args)
    for tuning in config["tunings"]:
        network.tune(_resolve_class(tuning["class_path"], Tuning, allowed_classes)(**tuning["init_args"]))
    return network


def list_classes(network: Network) -> tuple[type, ...]:
    """The classes that the config of `network` names."""
    networks = [module for module in network.modules() if isinstance(module, Network)]
    return tuple(type(part) for nested in networks for part in (nested, *nested.tunings))


def _resolve_class(path: str, base: type, allowed_classes: tuple[type, ...]) -> Any:
    module, _, name = path.rpartition(".")
    found = next((cls for cls in allowed_classes if get_class_path(cls) == path), None)
    if found is None and module.split(".")[0] in OUR_PACKAGES and not module.endswith("__main__"):
        try:
            found = getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise InputError(f"the checkpoint needs {path}, which this version lacks: upgrade tsformer") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"the checkpoint needs {path}, which is not ours: in Python, pass it in `classes`")
    return found
