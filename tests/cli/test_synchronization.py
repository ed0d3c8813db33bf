"""Finds, without a GPU, what would make the host wait for one in a training step. tests/gpu checks the real thing."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from recipes import SHORT, get_small_options
from tsformer_core.runtime.nested import map_tensors
from tsformer_core.training import Task

META = torch.device("meta")
OTHER_RECIPES = ["patchtst_masked", "informer_etth1", "autoformer_etth1", "chronos_2_lora", "pretrain", "vit"]
OTHER_RECIPES += ["language_model", "text_classification"]


class RejectBlockingCopies(TorchFunctionMode):
    """Reading a meta tensor on the host raises an error by itself. This mode rejects the other direction."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            is_copy = function is torch.Tensor.to and args[0].is_cpu and not kwargs.get("non_blocking")
            assert not is_copy and function not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor), function
        return result


class StepCheckedError(Exception):
    pass


@pytest.mark.parametrize(
    "name",
    [
        "patchtst",
        "swin",
        "translation",
        "masked_language_model",
        *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_RECIPES),
    ],
)
def test_the_loss_needs_no_value_from_the_device_and_no_blocking_copy(command, small_hub, monkeypatch, name):
    def check_step(task, batch, index):
        task.to(META)
        batch = map_tensors(lambda x: x.to(META), batch)
        task.loss(batch)  # the first step may fill caches
        with RejectBlockingCopies():
            total, count = task.loss(batch)
            total.backward()
        assert total.is_meta and count.is_meta
        task.to_empty(device="cpu")
        raise StepCheckedError

    monkeypatch.setattr(Task, "training_step", check_step)
    options = [*SHORT, *get_small_options(name), "--trainer.accelerator", "cpu", "--trainer.precision", "32-true"]
    with pytest.raises(StepCheckedError):
        command("fit", "--config", name, *options, "--trainer.num_sanity_val_steps", 0)
