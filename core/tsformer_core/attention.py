"""Multi-head attention."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.cache import Pair
from tsformer_core.context import EMPTY, Context
from tsformer_core.encodings import rotate
from tsformer_core.errors import require
from tsformer_core.layers import Linear
from tsformer_core.masks import Mask
from tsformer_core.norms import Norm


class Attention(nn.Module):
    """Self- or cross-attention, with multiple, grouped or single key-value heads.

    Args:
        width: The embedding dimension.
        heads: Query heads.
        kv_heads: Key-value heads: fewer than `heads` for grouped-query attention, and 1 for multi-query.
        head_width: The dimension of each head. By default, `width / heads`.
        cross: Read keys and values from `Context.memory`.
        dropout: The dropout rate of the attention weights.
        bias: Whether the projections have biases.
        scale: The factor of the scores. By default, `head_width ** -0.5`.
        memory_dim: The width of `Context.memory`. By default, `width`.
        qk_norm: Builds the norms of each head's queries and keys, which precede the rotation. By default, none.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        kv_heads: int | None = None,
        head_width: int | None = None,
        cross: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        scale: float | None = None,
        memory_dim: int | None = None,
        qk_norm: Norm | None = None,
    ) -> None:
        super().__init__()
        kv_heads = kv_heads or heads
        require(head_width or width % heads == 0, f"width={width} must be a multiple of heads={heads}")
        require(heads % kv_heads == 0, f"heads={heads} must be a multiple of kv_heads={kv_heads}")
        self.head_width = head_width or width // heads
        self.scale = scale or self.head_width**-0.5
        self.heads, self.kv_heads, self.cross = heads, kv_heads, cross
        self.dropout = dropout
        self.query = Linear(width, heads * self.head_width, bias)
        self.key = Linear(memory_dim or width, kv_heads * self.head_width, bias)
        self.value = Linear(memory_dim or width, kv_heads * self.head_width, bias)
        self.out = Linear(heads * self.head_width, width, bias)
        self.query_norm, self.key_norm = (qk_norm and qk_norm(self.head_width) for _ in range(2))
        self.qkv: nn.Module | None = None
        self.prefix: nn.Parameter | None = None
        self._recorded_weights: list[Tensor] | None = None

    def add_prefix(self, token_count: int) -> None:
        """Prepend `token_count` trainable keys and values to those of the tokens."""
        self.prefix = nn.Parameter(0.02 * torch.randn(2, 1, token_count, self.key.out_features))

    @torch.no_grad()
    def fuse_projections(self) -> None:
        """For inference, replace the three input projections of a self-attention with one."""
        if self._has_plain_projections():
            self.qkv = Linear.from_weights(*self._concatenate_projections())
            del self.query, self.key, self.value

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        """(B, T, D) to (B, T, D), or to the last `context.tail` of those tokens."""
        q, k, v = self._project(kernels.to_compute_dtype(x), context)
        mask, bias = (context.memory_mask, None) if self.cross else (context.mask, context.bias)
        bias = bias[..., -context.tail :, :] if context.tail and bias is not None else bias
        if self.prefix is not None:
            k, v, mask, bias = self._prepend_prefix(self.prefix, k, v, mask, bias)
        if self._recorded_weights is not None:
            self._recorded_weights.append(kernels.compute_attention_weights(q, k, mask, bias))
        return self.out(self.mix(q, k, v, mask, bias).transpose(1, 2).flatten(2))

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None) -> Tensor:
        """(B, H, T, E), from scaled queries (B, H, T, E), and keys and values (B, G, S, E)."""
        return kernels.attend(q, k, v, mask, bias, self.dropout if self.training else 0.0)

    def _project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        """Scaled queries, keys and values, rotated, with the cached keys and values prepended."""
        cache, key_rotation = context.cache, context.memory_rotation if self.cross else context.rotation
        query_rotation = None if key_rotation is None else context.rotation
        if (qkv := self._project_jointly(x, context)) is not None:
            qk, v = self._split_heads(qkv).split_with_sizes((self.heads + self.kv_heads, self.kv_heads), 1)
            q, k = _encode_heads(qk, None, key_rotation).split_with_sizes((self.heads, self.kv_heads), 1)
            q = q[:, :, -context.tail :] if context.tail else q
            return q, *(cache.extend(self, k, v) if cache else (k, v))

        def project_keys_and_values(source: Tensor | None, positions: Tensor | None) -> Pair:
            assert source is not None, "cross-attention needs Context.memory"
            keys = self._split_heads(self.key(source if positions is None else source + positions))
            return _encode_heads(keys, self.key_norm, key_rotation), self._split_heads(self.value(source))

        queries = x if context.query_positions is None else x + context.query_positions
        q = self._split_heads(self.query(queries[:, -context.tail :] if context.tail else queries))
        q = _encode_heads(q, self.query_norm, query_rotation) * self.scale
        if self.cross:
            project_memory = partial(project_keys_and_values, context.memory, context.key_positions)
            return q, *(cache.get_memory(self, project_memory) if cache else project_memory())
        k, v = project_keys_and_values(x, context.query_positions)
        return q, *(cache.extend(self, k, v) if cache else (k, v))

    def _project_jointly(self, x: Tensor, context: Context) -> Tensor | None:
        """The scaled queries, the keys and the values from one matmul, or None if they need separate ones."""
        if self.qkv is not None:
            if context.query_positions is None:
                return self.qkv(x)
            value_dim = self.kv_heads * self.head_width  # the values must not receive positions
            return torch.cat(
                [self.qkv(x + context.query_positions)[..., :-value_dim], self.qkv(x)[..., -value_dim:]], -1
            )
        if kernels.prefers_fused_projections(x) and context.query_positions is None and self._has_plain_projections():
            return kernels.linear(x, *self._concatenate_projections())
        return None

    def _has_plain_projections(self) -> bool:
        if self.cross or self.query_norm is not None or self.qkv is not None:
            return False
        return all(type(layer) is Linear for layer in (self.query, self.key, self.value))

    def _concatenate_projections(self) -> tuple[Tensor, Tensor | None]:
        query, key, value = self.query, self.key, self.value
        weight = torch.cat([query.weight * self.scale, key.weight, value.weight])
        return weight, None if query.bias is None else torch.cat([query.bias * self.scale, key.bias, value.bias])

    def _prepend_prefix(
        self, prefix: Tensor, k: Tensor, v: Tensor, mask: Mask, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Mask, Tensor | None]:
        prefix_k, prefix_v = (self._split_heads(part).expand(k.size(0), -1, -1, -1).to(k.dtype) for part in prefix)
        padding = (prefix.size(2), 0)
        real = None if mask.real is None else F.pad(mask.real, padding, value=True)
        mask = replace(mask, real=real, anchors=mask.anchors + prefix.size(2))
        bias = None if bias is None else F.pad(bias, padding)
        return torch.cat([prefix_k, k], 2), torch.cat([prefix_v, v], 2), mask, bias

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], x.size(-1) // self.head_width, self.head_width).transpose(1, 2)


def _encode_heads(heads: Tensor, norm: nn.Module | None, rotation: Tensor | None) -> Tensor:
    """Normalize and rotate (B, H, T, E) queries or keys, keeping their dtype."""
    encoded = heads if norm is None else norm(heads)
    return (encoded if rotation is None else rotate(encoded, rotation)).to(heads.dtype)


@contextmanager
def record_attention(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that receives the (B, H, T, S) weights of each attention in `model`, in the order they run."""
    weights: list[Tensor] = []
    layers = [layer for layer in model.modules() if isinstance(layer, Attention)]
    for layer in layers:
        layer._recorded_weights = weights
    try:
        yield weights
    finally:
        for layer in layers:
            layer._recorded_weights = None
