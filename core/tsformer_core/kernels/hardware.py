"""Selects the device and the precision for this machine."""

import logging
import os
import re
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from tsformer_core.errors import require

log = logging.getLogger(__name__)

PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def mark_constant[F: Callable](function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the second that importing the compiler takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def select_device() -> torch.device:
    return torch.device("cuda" if count_gpus() else "cpu")


def count_gpus() -> int:
    """The GPUs that torch can run kernels on."""
    return _detect_gpus()


@cache
def _detect_gpus() -> int:
    """With Lightning imported, `is_available()` only queries NVML, which also lists a GPU that is too old for torch."""
    if not torch.cuda.is_available():
        return 0
    try:
        with warnings.catch_warnings(action="ignore"):
            for index in range(torch.cuda.device_count()):
                _validate_architecture(*torch.cuda.get_device_capability(index))
    except (RuntimeError, AssertionError) as error:
        log.warning(
            f"using the CPU, because torch {torch.__version__} cannot use the GPU: {str(error).splitlines()[0]}"
        )
        return 0
    return torch.cuda.device_count()


def _validate_architecture(major: int, minor: int) -> None:
    """Machine code (sm) runs on later minor versions of its architecture, and PTX (compute) on any later one."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # ROCm lists neither
    if builds and not any(
        (int(build_major), int(build_minor)) <= (major, minor) and (kind == "compute" or int(build_major) == major)
        for kind, build_major, build_minor in builds
    ):
        raise RuntimeError(f"it has no kernels for compute capability {major}.{minor}")


@mark_constant
def supports_triton() -> bool:
    """Whether Triton can build kernels here: it needs a C compiler and Python's headers, and an Ampere or later GPU."""
    return _detect_triton()


@cache
def _detect_triton() -> bool:
    has_compiler = any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang"))
    has_toolchain = find_spec("triton") and has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(has_toolchain and torch.version.cuda and count_gpus()) and torch.cuda.get_device_capability() >= (8, 0)


def select_dtype(device: torch.device) -> torch.dtype:
    """The fastest dtype for matrix products. Emulated bf16 is far slower than fp32, so it must be native."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and has_cpu_feature("avx512_bf16", "amx_bf16") else torch.float32


def select_precision(device: torch.device) -> str:
    """Lightning's name for mixed precision in the best dtype."""
    return next(name for name, dtype in PRECISIONS.items() if dtype == select_dtype(device))


def validate_precision(precision: str) -> None:
    require(precision in ("auto", *PRECISIONS), f"--precision must be auto, {', '.join(PRECISIONS)}, not {precision}")


def validate_device_count(devices: int) -> None:
    """Without a GPU, a device is a process."""
    max_count, kind = (count_gpus(), "GPUs") if count_gpus() else (os.cpu_count() or 1, "cores")
    require(1 <= devices <= max_count, f"--devices must be from 1 to the {max_count} {kind} here, not {devices}")


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    validate_precision(precision)
    return PRECISIONS.get(precision) or select_dtype(device)


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    dtype = resolve_dtype(precision, device)
    return torch.autocast(device.type, None if dtype == torch.float32 else dtype, enabled=dtype != torch.float32)


def disable_autocast(device: torch.device) -> AbstractContextManager:
    """`torch.autocast(enabled=False)`, which raises for a device without autocast, such as meta."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def to_compute_dtype(x: Tensor) -> Tensor:
    """Cast as autocast would, once, ahead of several products that would each make a copy."""
    kind = "cpu" if x.is_cpu else x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if kind != "meta" and torch.is_autocast_enabled(kind) else x


@cache
def has_cpu_feature(*features: str) -> bool:
    """Whether the CPU has any of these instruction sets."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in features)
