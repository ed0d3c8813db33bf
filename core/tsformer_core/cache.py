"""The KV cache of a decoder."""

from collections.abc import Callable

from torch import Tensor, nn

Pair = tuple[Tensor, Tensor]


class Cache:
    """Holds the keys and values of every attention of a model, in preallocated buffers.

    Attributes:
        capacity: The maximum token count.
        length: The cached token count. The model increases it after each pass. Decreasing it discards the last tokens.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self._buffers: dict[nn.Module, Pair] = {}
        self._memory: dict[nn.Module, Pair] = {}

    def extend(self, layer: nn.Module, k: Tensor, v: Tensor) -> Pair:
        """Append (B, G, T, E) keys and values, and return those of all tokens."""
        if layer not in self._buffers:
            shape = (*k.shape[:2], self.capacity, k.size(3))
            self._buffers[layer] = k.new_empty(shape), v.new_empty(shape)
        (keys, values), new_count = self._buffers[layer], k.size(2)
        keys.narrow(2, self.length, new_count).copy_(k)
        values.narrow(2, self.length, new_count).copy_(v)
        return keys.narrow(2, 0, self.length + new_count), values.narrow(2, 0, self.length + new_count)

    def get_memory(self, layer: nn.Module, project: Callable[[], Pair]) -> Pair:
        """Cross-attention reads the same memory at every step, so it is projected once."""
        if layer not in self._memory:
            k, v = project()
            self._memory[layer] = k.contiguous(), v.contiguous()
        return self._memory[layer]

    def reorder_rows(self, rows: Tensor) -> None:
        """Row i continues from `rows[i]`, as in beam search. Both must have the same memory."""
        for pair in self._buffers.values():
            for buffer in pair:
                buffer[:, :, : self.length] = buffer[rows, :, : self.length]
