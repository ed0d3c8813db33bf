"""Device, precision and backend selection, on mocked hardware."""

import pickle
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tsformer_core import inference, kernels
from tsformer_core.errors import InputError
from tsformer_core.io import scratch
from tsformer_core.kernels import hardware
from tsformer_core.layers import Linear
from tsformer_core.runtime import processes
from tsformer_core.training import Trainer


@pytest.fixture
def mock_gpus(monkeypatch):
    """Two GPUs that NVML lists, with the given `get_device_capability`."""

    def install(get_capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", get_capability)
        monkeypatch.setattr(hardware, "_detect_gpus", hardware._detect_gpus.__wrapped__)

    return install


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), 0), ((7, 0), 0), ((7, 5), 2), ((8, 9), 2), ((9, 0), 0), ((10, 3), 2), ((13, 0), 2)],
)
def test_a_gpu_counts_only_if_torch_has_kernels_for_it(mock_gpus, capability, expected):
    mock_gpus(lambda index: capability)
    assert kernels.count_gpus() == expected


def test_a_gpu_with_an_outdated_driver_falls_back_to_the_cpu_with_a_warning(mock_gpus, monkeypatch):
    def fail(index):
        raise RuntimeError("the driver is too old\nupdate it")

    mock_gpus(fail)
    monkeypatch.setattr(hardware.log, "warning", (messages := []).append)
    assert kernels.select_device().type == "cpu" and messages[0].endswith("the driver is too old")
    assert Trainer().strategy.root_device.type == "cpu"


def test_fsdp_avoids_fp16_where_the_hardware_has_no_bf16(monkeypatch):
    monkeypatch.setattr(kernels, "select_precision", lambda device: "16-mixed")
    assert Trainer(accelerator="cpu", strategy="fsdp").precision == "32-true"
    with pytest.raises(InputError, match="does not support the precision 16-mixed"):
        Trainer(accelerator="cpu", strategy="fsdp", precision="16-mixed")


@pytest.mark.parametrize("strategy", ["auto", "ddp", "fsdp"])
def test_gloo_is_selected_where_torch_has_no_nccl(monkeypatch, strategy):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    assert Trainer(accelerator="cpu", devices=2, strategy=strategy).strategy.process_group_backend == "gloo"


def test_ctrl_c_is_not_forwarded_on_windows(monkeypatch):
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    with processes._forward_signals([SimpleNamespace(send_signal=(forwarded := []).append)]):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
    assert forwarded == [signal.SIGTERM]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_pickled_scratch_file_is_readable_until_the_original_is_deleted(monkeypatch, platform):
    monkeypatch.setattr(scratch, "sys", SimpleNamespace(platform=platform))
    original = scratch.ScratchFile()
    original.file.write(b"abc")
    copy = pickle.loads(pickle.dumps(original))
    assert copy.view(np.uint8).tobytes() == b"abc"
    del original
    assert not copy.readable


@pytest.mark.parametrize(
    ("options", "dtype"), [({"precision": "bf16-mixed"}, torch.bfloat16), ({"int8": True}, torch.int8)]
)
def test_weights_shrink_before_they_move_to_the_device(options, dtype):
    model, moved_dtypes = torch.nn.Sequential(Linear(8, 8)), []
    model.to = lambda device: moved_dtypes.append(model[0].weight.dtype)
    inference.quicken(model, **options)
    assert moved_dtypes == [dtype]
