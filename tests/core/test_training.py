import gc
import math
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tsformer_core.errors import InputError
from tsformer_core.kernels import hardware
from tsformer_core.network import Network
from tsformer_core.training import EMA, BatchData, Optimization, Task, Trainer
from tsformer_core.training.batches import PADDING_INDEX
from tsformer_core.training.fitting import fit_task
from tsformer_core.training.muon import orthogonalize
from tsformer_vision import ViT

X = torch.linspace(-1, 1, 64 * 4).view(64, 4).sin()


class Line(Network):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)


class Regression(Task):
    kind = "test"

    def loss(self, x):
        errors = self.network.head(self.network.body(x)).float()[:, 0] - 30 * x.sum(1)
        return errors.square().sum(), torch.tensor(len(x))


class Rows(BatchData):
    def train_dataloader(self):
        return self.build_dataloader(lambda indices, rng: X[indices], len(X), shuffle=True)


def trained(batch_size=16, task=None, **options):
    task = task or Regression(Line())
    fit_task(task, Rows(batch_size), "", **{"max_epochs": 2, "precision": "32-true"} | options)
    return task


def test_the_schedules_follow_their_formulas():
    cosine, noam = Optimization(warmup=10), Optimization(schedule="noam", warmup=4000)
    assert [cosine.compute_lr_factor(step, 110) for step in (0, 9, 60, 110)] == pytest.approx([0.1, 1, 0.5, 0])
    for step in (1, 100, 4000, 50_000):
        assert noam.compute_lr_factor(step - 1, math.inf) == pytest.approx(
            min(step**-0.5, step * 4000**-1.5) * 4000**0.5
        )
    held = Optimization(schedule="linear", warmup=0.1, hold=0.6)
    assert [held.compute_lr_factor(step, 100) for step in (4, 60, 90)] == pytest.approx([0.5, 1, 0.25])


def test_only_weight_matrices_decay_and_lower_layers_learn_slower():
    network = ViT(3, 16, 8, 16, depth=2, heads=2)
    groups = Optimization(lr=1, weight_decay=0.1, layer_decay=0.5, head_lr_scale=3).build_parameter_groups(network)
    settings = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    first = network.stack.blocks[0].residuals[0]
    assert len(settings) == len(list(network.parameters()))
    assert settings[network.positions.table] == settings[network.extra_tokens] == (0.25, 0)
    assert (settings[first.layer.query.weight], settings[first.norm.weight]) == ((0.5, 0.1), (0.5, 0))
    assert (settings[network.head.weight], settings[network.head.bias]) == ((3, 0.1), (3, 0))


def test_accumulating_two_batches_equals_one_of_twice_the_size():
    assert_close(trained(8, accumulate_grad_batches=2).state_dict(), trained(16).state_dict())


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_gradients_are_clipped(precision, optimizer):
    task = trained(
        task=Regression(Line(), Optimization(optimizer=optimizer)), precision=precision, gradient_clip_val=0.01
    )
    assert torch.nn.utils.get_total_norm([p.grad for p in task.parameters()]).item() == pytest.approx(0.01, rel=1e-3)


def test_muon_steps_along_the_polar_factor():
    matrices = torch.randn(2, 24, 8) * torch.logspace(0, -1, 8)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert_close(left.mT @ orthogonalize(matrices).float() @ right.mT, torch.eye(8).expand(2, 8, 8), atol=0.35, rtol=0)


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_the_precision_follows_the_hardware(monkeypatch, native, precision):
    monkeypatch.setattr(hardware, "has_cpu_feature", lambda *_: native)
    assert Trainer(accelerator="cpu").precision == precision


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_resumed_after_an_epoch_ends_with_the_same_weights(optimizer):
    from lightning.pytorch.callbacks import ModelCheckpoint

    def run(**options):
        task = Regression(Line(), Optimization(lr=0.1, optimizer=optimizer))
        callbacks = [ModelCheckpoint(".", "{epoch}", save_top_k=-1), EMA(0.9)]
        Trainer(precision="32-true", devices=1, max_epochs=3, callbacks=callbacks).fit(task, Rows(16), **options)
        return task.state_dict()

    assert_close(run(), run(ckpt_path="epoch=0.ckpt"))


def test_the_moving_average_warms_up():
    task = Regression(Line(), Optimization(lr=0.1, schedule="constant"))
    history = []
    task.on_train_batch_end = lambda *_: history.append(task.network.head.bias.item())
    trained(task=task, callbacks=[EMA(0.4)])
    average = history[0]
    for steps, value in enumerate(history[1:], 1):
        average += (value - average) * (1 - min(0.4, (1 + steps) / (10 + steps)))
    assert task.network.head.bias.item() == pytest.approx(average, rel=1e-5)


def test_a_time_limit_ends_the_run():
    assert trained(task=Regression(Line(), time_limit=1e-9), max_epochs=10_000).trainer.global_step == 1


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(InputError, match="lower the learning rate"):
        trained(task=Regression(Line(), Optimization(lr=1e30)))


@given(samples=st.integers(1, 60), size=st.integers(1, 20), ranks=st.integers(1, 5), shuffle=st.booleans())
def test_processes_share_each_sample_exactly_once_in_as_many_steps(samples, size, ranks, shuffle):
    shards = []
    for rank in range(ranks):
        data = BatchData(size)
        data.trainer = SimpleNamespace(
            global_rank=rank, world_size=ranks, strategy=SimpleNamespace(root_device=torch.device("cpu"))
        )
        shards.append(list(data.build_dataloader(lambda indices, rng: indices.tolist(), samples, shuffle)))
    seen = [index for step in zip(*shards, strict=True) for shard in step for index in shard if index != PADDING_INDEX]
    assert (sorted(seen) if shuffle else seen) == np.arange(samples).tolist()


def test_a_shuffle_too_large_to_list_still_visits_each_sample_once(monkeypatch):
    monkeypatch.setattr("tsformer_core.training.samplers.MAX_IN_MEMORY_SHUFFLE", 10)
    seen = np.concatenate(list(BatchData(7).build_dataloader(lambda indices, rng: indices, 360, shuffle=True)))
    assert sorted(seen) == list(range(360)) != seen.tolist()
    first = next(iter(BatchData(4).build_dataloader(lambda indices, rng: indices.tolist(), 10**13, shuffle=True)))
    assert len(set(first)) == 4 and min(first) >= 0 and 10**10 < max(first) < 10**13


def test_batches_hold_samples_of_like_length_in_no_order_of_length():
    lengths = np.random.default_rng(0).integers(1, 50, 1000)
    batches = list(BatchData(10).build_dataloader(lambda indices, rng: indices.tolist(), 1000, True, lengths=lengths))
    longest = [lengths[batch].max() for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(1000)) and longest != sorted(longest)
    assert 10 * sum(longest) < 1.02 * lengths.sum()


def test_each_process_draws_its_own_numbers():
    drawn = set()
    for rank in range(3):
        data = BatchData(6)
        data.trainer = SimpleNamespace(global_rank=rank, world_size=3, strategy=SimpleNamespace(root_device=X.device))
        drawn |= set(data.build_dataloader(lambda indices, rng: rng.random(), 24, shuffle=True))
    assert len(drawn) == 12


class Garbage:
    """Stands for a native object whose threads a forked worker lacks."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        Path("freed-by").write_text(str(os.getpid()))


def collecting(indices, rng):
    gc.collect()
    return indices


def test_a_data_worker_frees_nothing_that_it_inherits():
    gc.disable()
    try:
        Garbage()
        assert len(list(BatchData(2, workers=1).build_dataloader(collecting, 4))) == 2
        assert not Path("freed-by").exists()
    finally:
        gc.enable()
    gc.collect()
    assert Path("freed-by").read_text() == str(os.getpid())
