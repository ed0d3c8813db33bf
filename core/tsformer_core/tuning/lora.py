"""Low-rank adaptation."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tsformer_core.errors import require
from tsformer_core.kernels import to_compute_dtype
from tsformer_core.layers import Linear
from tsformer_core.network import Network, find_linear_layers
from tsformer_core.tuning.freezing import Freeze, Probe

log = logging.getLogger(__name__)


class LoRA(Probe):
    """Trains a low-rank update of linear layers (Hu et al., 2022), which `merge_tunings` folds into their weights.

    Args:
        rank: The rank of each update.
        alpha: Each update is scaled by `alpha / rank`.
        layers: The last names of the linear layers to adapt, such as `query` and `value`. By default, all.
    """

    def __init__(self, rank: int = 8, alpha: float = 16, layers: Sequence[str] = ()) -> None:
        self.rank, self.alpha, self.layers = rank, alpha, layers

    def apply(self, network: Network) -> None:
        super().apply(network)
        targets = network.get_adapter_targets()
        require(
            not any(isinstance(layer, LowRankLinear) for layer in targets.values()),
            "this network already has LoRA weights: call merge_tunings first",
        )
        require(targets, "LoRA found no linear layer to change in this model: train it in full, or as a probe")
        short_names = {name: name.rpartition(".")[2] for name in targets}
        selected = [name for name in targets if not self.layers or short_names[name] in self.layers]
        choices = ", ".join(sorted(set(short_names.values())))
        require(selected, f"LoRA's layers {list(self.layers)} match none of this model's linear layers: {choices}")
        if unmatched := set(self.layers) - set(short_names.values()):
            log.warning(f"LoRA skips {', '.join(sorted(unmatched))}: this model's linear layers are {choices}")
        for name in selected:
            network.set_submodule(name, LowRankLinear(targets[name], self.rank, self.alpha / self.rank))


class LowRankLinear(Linear):
    """A linear layer plus a low-rank update that is initialized to zero."""

    def __init__(self, base: nn.Linear, rank: int, scale: float) -> None:
        super().__init__(base.in_features, base.out_features, device="meta")
        self.weight, self.bias, self.scale = base.weight, base.bias, scale
        self.down = Linear(base.in_features, rank, bias=False, device=base.weight.device)
        self.up = Linear(rank, base.out_features, bias=False, device=base.weight.device)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = to_compute_dtype(x)
        return super().forward(x) + self.up(self.down(x) * self.scale)

    @torch.no_grad()
    def merge_weights(self) -> Linear:
        return Linear.from_weights(self.weight + self.scale * self.up.weight @ self.down.weight, self.bias)


def merge_tunings(network: Network) -> None:
    """Fold LoRA into plain weights and unfreeze everything. Adapters and prefixes cannot be merged, and remain."""
    for name, layer in find_linear_layers(network).items():
        if isinstance(layer, LowRankLinear):
            network.set_submodule(name, layer.merge_weights())
    for module in network.modules():
        if isinstance(module, Network):
            module.tunings = [tuning for tuning in module.tunings if type(tuning) not in (Probe, Freeze, LoRA)]
    network.requires_grad_(True)
