"""The optimizer, its parameter groups, and the schedule of its learning rate."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from lightning.pytorch import Trainer
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from tsformer_core.errors import require
from tsformer_core.network import Network, collect_parameters
from tsformer_core.training.muon import MuonAdamW

NOMINAL_STEP_COUNT = 10**9  # of a schedule that follows only the clock


@dataclass
class Optimization:
    """An optimizer with a warm-up and a decay.

    Args:
        lr: The peak learning rate.
        weight_decay: Applies to the weights of linear and convolutional layers, not to biases, norms or positions.
        betas: Adam's decay rates.
        schedule: After the warm-up, `cosine` and `linear` fall to zero, `noam` falls with the inverse root of the
            step, and `constant` stays.
        warmup: The steps of warm-up, or their fraction of the run if less than 1.
        hold: The fraction of the run before a `cosine` or `linear` decay begins, if later than the warm-up's end.
        layer_decay: Each stage of the network, usually a block, learns this many times as fast as the one above it.
        head_lr_scale: The head learns this many times as fast as `lr`.
        optimizer: `muon` trains the weights of linear layers, except the head's, with Muon, which learns more
            from each step when training from scratch. `sgd` takes the first of `betas` as its momentum.
    """

    lr: float = 1e-3
    weight_decay: float = 0.05
    betas: tuple[float, float] = (0.9, 0.999)
    schedule: Literal["cosine", "linear", "noam", "constant"] = "cosine"
    warmup: float = 0.05
    hold: float = 0.0
    layer_decay: float = 1.0
    head_lr_scale: float = 1.0
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"

    def compute_lr_factor(self, step: float, total: float) -> float:
        """The fraction of the peak rate at `step`, counted from 0, of `total` steps."""
        warmup = max(self.warmup if self.warmup >= 1 else self.warmup * total, 1)
        if step + 1 <= warmup:
            return (step + 1) / warmup
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "noam":
            return math.sqrt(warmup / (step + 1))
        start = max(warmup, self.hold * total)
        done = min(max(step - start, 0) / max(total - start, 1), 1)
        return 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2

    def get_schedule_length(self, total_steps: float, has_time_limit: bool) -> float:
        """The `total` for `compute_lr_factor`, which must be finite although the run's `total_steps` may be unknown."""
        if math.isfinite(total_steps):
            return total_steps
        needs_total = self.schedule in ("cosine", "linear") or 0 < self.warmup < 1
        require(
            has_time_limit or not needs_total,
            "the learning rate schedule needs the length of the run: set max_steps or time_limit, "
            "or use the schedule constant or noam with a warmup in steps",
        )
        return NOMINAL_STEP_COUNT if needs_total else 0

    def build(self, model: nn.Module, fused: bool) -> Optimizer:
        if self.optimizer == "sgd":
            return SGD(self.build_parameter_groups(model), momentum=self.betas[0])
        return (MuonAdamW if self.optimizer == "muon" else AdamW)(
            self.build_parameter_groups(model), betas=self.betas, fused=fused
        )

    def build_parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """The trainable parameters, grouped by their learning rate and weight decay."""
        networks = [module for module in model.modules() if isinstance(module, Network)]
        head_parameters = collect_parameters(part for network in networks for part in network.get_head_modules())
        scales: dict[nn.Parameter, float] = {}
        for network in networks if self.layer_decay != 1 else ():
            stages = network.get_stages()
            scales |= dict.fromkeys(network.parameters(), self.layer_decay ** len(stages))  # the embeddings keep this
            for depth, stage in enumerate(stages, 1):
                scales |= dict.fromkeys(collect_parameters(stage), self.layer_decay ** (len(stages) - depth))
        scales |= dict.fromkeys(head_parameters, self.head_lr_scale)
        groups: dict[tuple[float, float, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                owner, _, attribute = name.rpartition(".")
                decays = attribute == "weight" and isinstance(
                    model.get_submodule(owner), nn.Linear | nn.Conv1d | nn.Conv2d
                )
                muon = self.optimizer == "muon" and decays and parameter.ndim == 2 and parameter not in head_parameters
                groups[self.lr * scales.get(parameter, 1), self.weight_decay * decays, muon].append(parameter)
        keys = ("lr", "weight_decay", "muon")
        return [dict(zip(keys, settings, strict=True), params=params) for settings, params in groups.items()]


def count_total_steps(trainer: Trainer) -> float:
    """The optimizer steps of the whole run, or infinity if they are unknown, as with an IterableDataset."""
    total_steps = trainer.estimated_stepping_batches
    return math.inf if total_steps < 0 else total_steps


def get_scheduler_config(scheduler: LRScheduler) -> dict[str, Any]:
    """A user's scheduler steps once per epoch, as in Lightning, unless it is defined in terms of batches."""
    config = {"scheduler": scheduler, "interval": "step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch"}
    return (
        config | {"monitor": getattr(scheduler, "monitor", "val_loss")}
        if isinstance(scheduler, ReduceLROnPlateau)
        else config
    )
