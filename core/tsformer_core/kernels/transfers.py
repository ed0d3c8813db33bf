"""Moves data between the host and a device without making the host wait for the device's queued kernels."""

from collections import deque
from functools import cache

import torch
from torch import Tensor


def copy_to_device(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`. A copy from pageable memory would synchronize the stream, so the source is pinned first."""
    if x.is_cpu and device.type == "cuda" and not x.is_pinned():
        x = torch.empty_like(x, pin_memory=True).copy_(x)
    return x.to(device, non_blocking=x.is_cpu)


def get_constant(values: tuple[float, ...], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, copied to the device only once. The result must not be modified."""
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return like.new_tensor(values)
    return _create_constant(values, like.dtype, like.device)


@cache  # never evicted: a CUDA graph may hold the address
@torch.inference_mode(False)
def _create_constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return copy_to_device(torch.tensor(values, dtype=dtype), device)


def select_rows(x: Tensor, targets: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """(..., D) and (...) flattened to rows. A CPU drops those whose target is `ignore_index`.

    A GPU keeps them, because the host would have to wait for the row count.
    """
    if not x.is_cpu:
        return x.flatten(0, -2), targets.flatten()
    is_counted = targets != ignore_index
    return x[is_counted], targets[is_counted]


class ScalarQueue:
    """Reads one scalar per step. A GPU's value is returned `DELAY` steps later, so that its queue never runs empty."""

    DELAY = 2

    def __init__(self) -> None:
        self._pending: deque[tuple[int, Tensor, torch.cuda.Event]] = deque()

    def push(self, step: int, value: Tensor) -> list[tuple[int, float]]:
        """Start copying `value` to the host, and return the steps and values that are due."""
        if not value.is_cuda:
            return [(step, value.item())]
        copy, event = value.to("cpu", non_blocking=True), torch.cuda.Event()
        event.record()
        self._pending.append((step, copy, event))
        return self.flush(keep_count=self.DELAY)

    def flush(self, keep_count: int = 0) -> list[tuple[int, float]]:
        """Wait for all values except the last `keep_count`, and return them with their steps."""
        values = []
        while len(self._pending) > keep_count:
            step, copy, event = self._pending.popleft()
            event.synchronize()
            values.append((step, copy.item()))
        return values
