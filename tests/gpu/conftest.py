"""Every test in this directory needs a CUDA GPU, and is skipped without one."""

import os
from contextlib import contextmanager
from inspect import signature
from pathlib import Path

import pytest
import torch

from tsformer_core import kernels
from tsformer_core.training import Task


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.gpu)
            item.add_marker(pytest.mark.skipif(not kernels.count_gpus(), reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True)
def _reset_gpu_state(monkeypatch):
    defaults = {name: parameter.default for name, parameter in list(signature(Task.__init__).parameters.items())[2:]}
    monkeypatch.setattr(Task.__init__, "__defaults__", tuple((defaults | {"compile": "auto"}).values()))  # for the jobs
    yield
    torch.compiler.reset()
    try:
        torch.rand(1, device=kernels.select_device()).item()
    except RuntimeError:  # a CUDA error would fail every later test of this process
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)  # pytest-xdist starts a new worker
        raise


@pytest.fixture
def device():
    return kernels.select_device()


@pytest.fixture
def hide_gpus():
    """A context in which the package selects the CPU, for reference results."""

    @contextmanager
    def hide():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tsformer_core.kernels.hardware._detect_gpus", lambda: 0)
            yield

    return hide


@pytest.fixture
def no_device_randomness(monkeypatch):
    """A CPU and a GPU draw different random numbers, so a comparison of the two must draw none on the device."""
    monkeypatch.setattr("tsformer_core.kernels.dropout", lambda x, rate: x)
    monkeypatch.setattr("tsformer_core.blocks.add_with_drop_path", lambda base, branch, x, *_: base + branch(x))
    monkeypatch.setattr(
        "tsformer_core.mixers.ProbSparse.sample_keys", lambda _, keys, device: torch.arange(keys, device=device)
    )
