"""Runs a network's training passes through `torch.compile` and CUDA graphs, and decides when each is worthwhile."""

import logging
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import nn

from tsformer_core import kernels
from tsformer_core.experts import Mixture
from tsformer_core.kernels.cuda_graphs import GraphedForward, disable_autocast_cache
from tsformer_core.network import OUR_PACKAGES
from tsformer_core.stacks import Stack

log = logging.getLogger(__name__)

CompileMode = bool | Literal["auto", "graphs"]

TIMED_BATCH_COUNT = 30
MIN_SECONDS_TO_COMPILE = 600  # of remaining training


class Acceleration:
    """Inside `apply()`, redirects calls of the network or, where a task calls its parts, of its stacks.

    Outside that context the network is unchanged, so validation, saving and copying see a plain module.

    Args:
        network: The model.
        use_compiler: Compile the forward and backward passes.
        use_graphs: Replay them as CUDA graphs where that is possible.
        estimate_seconds_left: Maps the duration of a batch to that of the remaining run. If given, compilation starts
            after `TIMED_BATCH_COUNT` batches when the result exceeds `MIN_SECONDS_TO_COMPILE`.
    """

    def __init__(
        self,
        network: nn.Module,
        use_compiler: bool = False,
        use_graphs: bool = False,
        estimate_seconds_left: Callable[[float], float] | None = None,
    ) -> None:
        self.modules = [module for module in network.modules() if module is network or isinstance(module, Stack)]
        self.use_graphs, self.estimate_seconds_left = use_graphs, estimate_seconds_left
        # A checkpointed block is recomputed outside `apply()`, and must run the same kernels both times.
        self.use_triton = self.fuse_projections = not _uses_checkpointing(network)
        self._batch_times: list[float] = []
        self._build_forwards(use_compiler)

    @classmethod
    def from_mode(
        cls, mode: CompileMode, network: nn.Module, trainer: Any, estimate_seconds_left: Callable[[float], float]
    ) -> "Acceleration | None":
        """The acceleration that `Task(compile=mode)` selects, or None for eager execution."""
        modules, on_gpu = list(network.modules()), trainer.strategy.root_device.type == "cuda"
        is_sharded = any(type(weight) is not nn.Parameter for weight in network.parameters())
        can_capture = on_gpu and not is_sharded and not _uses_checkpointing(network)
        if mode != "auto":
            return cls(network, True, mode == "graphs" and can_capture) if mode else None
        # A graph skips the Python code of a module, which for a third-party class may have side effects.
        is_builtin = all(type(module).__module__.partition(".")[0] in ("torch", *OUR_PACKAGES) for module in modules)
        if not (can_capture and is_builtin) or any(isinstance(module, Mixture) for module in modules):
            return None
        # One backward graph yields all gradients at once, so DDP could not overlap their reduction with it.
        return cls(
            network, False, trainer.world_size == 1, estimate_seconds_left if kernels.supports_triton() else None
        )

    @property
    def graph_count(self) -> int:
        """The pairs of forward and backward graphs that have been captured."""
        graphed = [forward for forward in self.forwards.values() if isinstance(forward, GraphedForward)]
        return sum(graph is not None for forward in graphed for graph in forward.graphs.values())

    @contextmanager
    def apply(self) -> Iterator[None]:
        """The context of one forward pass in training."""
        self._compile_if_worthwhile()
        self._started_modules: set[nn.Module] = set()
        self._redirect_calls()
        try:
            # The cache is disabled outside graphs too, or the compiler would see two configurations.
            with (
                disable_autocast_cache(),
                kernels.enable_triton_attention(self.use_triton),
                kernels.enable_fused_projections(self.fuse_projections),
            ):
                yield
        finally:
            self._restore_calls()

    def _build_forwards(self, use_compiler: bool) -> None:
        self.use_compiler = use_compiler
        self.forwards: dict[nn.Module, Callable[..., Any]] = {}
        for module in self.modules:
            if "forward" not in vars(module):  # another library may have replaced it
                forward = torch.compile(module.forward) if use_compiler else module.forward
                self.forwards[module] = GraphedForward(module, forward) if self.use_graphs else forward

    def _compile_if_worthwhile(self) -> None:
        if self.estimate_seconds_left is None or len(self._batch_times) > TIMED_BATCH_COUNT:
            return
        self._batch_times.append(time.perf_counter())
        if len(self._batch_times) > TIMED_BATCH_COUNT:
            seconds = self.estimate_seconds_left(statistics.median(b - a for a, b in pairwise(self._batch_times)))
            if seconds > MIN_SECONDS_TO_COMPILE:
                log.info("compiling the network, which takes a minute or two")
                self._build_forwards(use_compiler=True)

    def _redirect_calls(self) -> None:
        for module in self.forwards:
            vars(module)["forward"] = partial(self._call_module, module)

    def _restore_calls(self) -> None:
        for module in self.forwards:
            vars(module).pop("forward", None)

    def _call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Only the outermost call is redirected: the stacks inside a network are part of its graph."""
        forward = self.forwards[module]
        if isinstance(forward, GraphedForward) and module not in self._started_modules:
            self._started_modules.add(module)
            forward.start_step()
        self._restore_calls()
        try:
            return forward(*args, **kwargs)
        finally:
            self._redirect_calls()


def _uses_checkpointing(network: nn.Module) -> bool:
    return any(isinstance(module, Stack) and module.checkpointing for module in network.modules())
