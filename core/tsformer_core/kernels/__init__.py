"""Operators that select an implementation by device, dtype and shape. No other module makes that choice."""

from tsformer_core.kernels.attention import attend, compute_attention_weights, enable_triton_attention
from tsformer_core.kernels.convolution import pack_convolution
from tsformer_core.kernels.correlation import circular_correlation
from tsformer_core.kernels.deformable import attend_deformable
from tsformer_core.kernels.dropout import add_with_drop_path, dropout
from tsformer_core.kernels.hardware import (
    autocast,
    count_gpus,
    disable_autocast,
    mark_constant,
    resolve_dtype,
    select_device,
    select_dtype,
    select_precision,
    supports_triton,
    to_compute_dtype,
    validate_device_count,
    validate_precision,
)
from tsformer_core.kernels.linear import (
    can_pack,
    enable_fused_projections,
    int8_linear,
    linear,
    pack_weight,
    packed_linear,
    prefers_fused_projections,
)
from tsformer_core.kernels.neighbors import find_neighbors, gather_tokens, sample_farthest_points
from tsformer_core.kernels.reorder import reorder
from tsformer_core.kernels.transfers import ScalarQueue, copy_to_device, get_constant, select_rows

__all__ = [
    "ScalarQueue",
    "add_with_drop_path",
    "attend",
    "attend_deformable",
    "autocast",
    "can_pack",
    "circular_correlation",
    "compute_attention_weights",
    "copy_to_device",
    "count_gpus",
    "disable_autocast",
    "dropout",
    "enable_fused_projections",
    "enable_triton_attention",
    "find_neighbors",
    "gather_tokens",
    "get_constant",
    "int8_linear",
    "linear",
    "mark_constant",
    "pack_convolution",
    "pack_weight",
    "packed_linear",
    "prefers_fused_projections",
    "reorder",
    "resolve_dtype",
    "sample_farthest_points",
    "select_device",
    "select_dtype",
    "select_precision",
    "select_rows",
    "supports_triton",
    "to_compute_dtype",
    "validate_device_count",
    "validate_precision",
]
