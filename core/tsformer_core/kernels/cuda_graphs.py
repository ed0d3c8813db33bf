"""Replays a module's forward and backward passes as CUDA graphs, so that each costs the host one launch.

`torch.cuda.make_graphed_callables` returns views of the graph's own buffers, which the next replay overwrites. That
corrupts accumulated gradients. Here every output and gradient is a copy.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from tsformer_core.runtime.memory import pause_garbage_collector
from tsformer_core.runtime.nested import iterate_leaves, map_tensors

log = logging.getLogger(__name__)

EAGER_CALL_COUNT = 2  # calls with one input signature before it is captured
MAX_GRAPH_COUNT = 8  # per module
MAX_MEMORY_FRACTION = 0.25  # of the free device memory, for the activations that one graph keeps allocated


class GraphedForward:
    """Calls `forward`, which reads the weights of `module`, through one pair of graphs per input signature.

    A `forward` that synchronizes with the host, draws random numbers there or needs too much memory runs eagerly.
    """

    def __init__(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        self.module, self.forward = module, forward
        self.graphs: dict[Hashable, _GraphPair | None] = {}
        self._submodules = list(module.modules())
        self._call_counts: Counter[Hashable] = Counter()
        self._module_state: list[Any] = []

    def start_step(self) -> None:
        """Release the graphs for a new step, and discard them if the module has changed since their capture."""
        state = self._get_module_state()
        if state != self._module_state:
            self._submodules = list(self.module.modules())
            self._module_state, self.graphs, self._call_counts = self._get_module_state(), {}, Counter()
        for graph in self.graphs.values():
            if graph is not None:
                graph.is_in_use = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = list(iterate_leaves((args, kwargs)))
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        has_plain_arguments = all(isinstance(leaf, Tensor | int | float | str | None) for leaf in leaves)
        if not (torch.is_grad_enabled() and has_plain_arguments and inputs and all(x.is_cuda for x in inputs)):
            return self.forward(*args, **kwargs)
        signature = (
            torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
            *((x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else x for x in leaves),
        )
        if signature not in self.graphs and len(self.graphs) < MAX_GRAPH_COUNT:
            self._call_counts[signature] += 1
            if self._call_counts[signature] > EAGER_CALL_COUNT:
                self.graphs[signature] = self._capture(args, kwargs)
        graph = self.graphs.get(signature)
        # A second call in one step would overwrite the activations that the first call's backward pass needs.
        return self.forward(*args, **kwargs) if graph is None or graph.is_in_use else graph.replay(inputs)

    def _get_module_state(self) -> list[Any]:
        """What a graph treats as constant: scalar attributes such as `training`, children, and tensor addresses."""
        state: list[Any] = []
        for module in self._submodules:
            state += [value for value in vars(module).values() if type(value) in (bool, int, float)]
            state += module._modules.values()
            for tensors in (module._parameters, module._buffers):
                state += [(x.data_ptr(), x.requires_grad) for x in tensors.values() if x is not None]
            state.append(_has_hooks(module))
        return state

    def _capture(self, args: tuple, kwargs: dict[str, Any]) -> "_GraphPair | None":
        if any(map(_has_hooks, self._submodules)):
            return None
        graph = _GraphPair(self.module, self.forward, args, kwargs)
        if obstacle := graph.warm_up():
            log.debug(f"not capturing {type(self.module).__name__} as a CUDA graph: {obstacle}")
            return None
        graph.capture()
        return graph


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


class _Caller(nn.Module):
    """Lets `functional_call` substitute the parameters of `module` around any function."""

    def __init__(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.forward = module, forward


class _GraphPair:
    """The forward and the backward graph for one input signature, and their static buffers."""

    def __init__(self, module: nn.Module, forward: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> None:
        self.caller = _Caller(module, forward)
        trainable = {name: weight for name, weight in self.caller.named_parameters() if weight.requires_grad}
        self.parameters = list(trainable.values())
        # The aliases share storage with the parameters, but not their autograd nodes, which belong to another stream.
        self.aliases: dict[str, Tensor] = {name: nn.Parameter(weight.detach()) for name, weight in trainable.items()}
        self.arguments = map_tensors(lambda x: x.detach().clone().requires_grad_(x.requires_grad), (args, kwargs))
        self.inputs = _list_tensors(self.arguments)
        self.stream = torch.cuda.Stream()
        self.is_in_use, self.replay_count = False, 0

    def warm_up(self) -> str | None:
        """Run both passes on the capture stream, undo their effects, and return what prevents capture, if anything."""
        buffers = {buffer: buffer.clone() for buffer in self.caller.buffers()}
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng(devices=[torch.cuda.current_device()]), torch.cuda.stream(self.stream):
            obstacle = self._find_obstacle()
        torch.cuda.current_stream().wait_stream(self.stream)
        for buffer, saved in buffers.items():
            buffer.data.copy_(saved)
        return obstacle

    def _find_obstacle(self) -> str | None:
        allocated_bytes = torch.cuda.memory_allocated()
        free_bytes = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - allocated_bytes
        result = self._run_forward()
        activation_bytes = torch.cuda.memory_allocated() - allocated_bytes
        if not all(isinstance(leaf, Tensor | int | float | str | None) for leaf in iterate_leaves(result)):
            return "it returns an object that is neither a tensor nor a container"
        if not any(x.requires_grad for x in _list_tensors(result)):
            return "no output needs a gradient"
        if activation_bytes > MAX_MEMORY_FRACTION * free_bytes:
            return f"its activations take {activation_bytes:,} of {free_bytes:,} free bytes"
        self._run_backward(result)  # the first pass may compile kernels and fill caches
        rng_state = torch.get_rng_state()
        with record_synchronizations() as synchronizations:
            self._run_backward(self._run_forward())
        if synchronizations:
            return f"it synchronizes with the host at {synchronizations[0]}"
        return None if torch.equal(rng_state, torch.get_rng_state()) else "it draws random numbers on the host"

    def capture(self) -> None:
        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # With the default error mode, a CUDA call from the DataLoader's pinning thread would invalidate the capture.
        options: dict[str, Any] = {"stream": self.stream, "capture_error_mode": "thread_local"}
        with pause_garbage_collector():  # freeing another graph during a capture invalidates it too
            with torch.cuda.graph(self.forward_graph, **options):
                result = self._run_forward()
            self.output_grads = [torch.zeros_like(x) for x in _list_tensors(result) if x.requires_grad]
            with torch.cuda.graph(self.backward_graph, self.forward_graph.pool(), **options):
                grads = self._run_backward(result, self.output_grads)
                self.flat_grads = torch.cat([grad.flatten() for grad in grads if grad is not None])
        self.grad_shapes = [None if grad is None else grad.shape for grad in grads]
        self.grad_sizes = [grad.numel() for grad in grads if grad is not None]
        self.is_differentiable = [x.requires_grad for x in _list_tensors(result)]
        self.result = map_tensors(Tensor.detach, result)
        self.outputs = _list_tensors(self.result)

    def replay(self, inputs: list[Tensor]) -> Any:
        self.is_in_use = True
        outputs = iter(_Replay.apply(self, *inputs, *self.parameters))
        return map_tensors(lambda _: next(outputs), self.result)

    def _run_forward(self) -> Any:
        with disable_autocast_cache():
            return torch.func.functional_call(self.caller, self.aliases, *self.arguments)

    def _run_backward(self, result: Any, output_grads: list[Tensor] | None = None) -> list[Tensor | None]:
        """The gradient of each input and each parameter, or None where it has none."""
        outputs = [x for x in _list_tensors(result) if x.requires_grad]
        sources = [*self.inputs, *self.aliases.values()]
        output_grads = output_grads or [torch.zeros_like(x) for x in outputs]
        with torch.autocast("cuda", enabled=False):
            grads = iter(
                torch.autograd.grad(outputs, [x for x in sources if x.requires_grad], output_grads, allow_unused=True)
            )
        return [next(grads) if x.requires_grad else None for x in sources]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _GraphPair, *sources: Tensor) -> tuple[Tensor, ...]:
        for static_input, x in zip(graph.inputs, sources, strict=False):  # the parameters follow, and need no copy
            static_input.copy_(x)
        graph.forward_graph.replay()
        graph.replay_count += 1
        ctx.graph, ctx.replay_count = graph, graph.replay_count
        outputs = tuple(x.clone() for x in graph.outputs)
        ctx.mark_non_differentiable(*(x for x, keep in zip(outputs, graph.is_differentiable, strict=True) if not keep))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        graph = ctx.graph
        if ctx.replay_count != graph.replay_count:
            raise RuntimeError("a CUDA graph supports one backward pass per forward pass: set compile=False")
        graph.replay_count += 1
        for static_grad, grad in zip(graph.output_grads, compress(output_grads, graph.is_differentiable), strict=True):
            static_grad.copy_(grad)
        graph.backward_graph.replay()
        grads = iter(graph.flat_grads.clone().split_with_sizes(graph.grad_sizes))
        return None, *(None if shape is None else next(grads).view(shape) for shape in graph.grad_shapes)


def _list_tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in iterate_leaves(value) if isinstance(leaf, Tensor)]


@contextmanager
def record_synchronizations() -> Iterator[list[str]]:
    """Yield a list that on exit holds the file and line of each call that made the host wait for the GPU."""
    locations: list[str] = []
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield locations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    locations += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)]


@contextmanager
def disable_autocast_cache() -> Iterator[None]:
    """A graph must cast the weights itself: a cached cast would be freed, and would miss the optimizer's updates."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)
