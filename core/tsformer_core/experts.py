"""A mixture of experts in place of any feed-forward."""

import copy

import torch
from torch import Tensor, nn

from tsformer_core.blocks import Residual
from tsformer_core.context import EMPTY, Context
from tsformer_core.errors import require
from tsformer_core.feedforward import FeedForward
from tsformer_core.kernels import disable_autocast
from tsformer_core.network import Network, Tuning


class Mixture(nn.Module):
    """Sends each token through the `top` experts that a router scores highest (Shazeer et al., 2017).

    No token is dropped, so a token's result does not depend on the others.
    """

    def __init__(self, expert: FeedForward, experts: int, top: int, balance: float) -> None:
        super().__init__()
        self.top, self.balance = top, balance
        self.router = nn.Parameter(0.02 * torch.randn(expert.up.in_features, experts))
        self.experts = nn.ModuleList(copy.deepcopy(expert) for _ in range(experts))
        self.penalty: Tensor | None = None

    def forward(self, x: Tensor, context: Context = EMPTY) -> Tensor:
        tokens = x.flatten(0, -2)
        with disable_autocast(x.device):  # close scores would tie in half precision
            probabilities = (tokens.to(self.router.dtype) @ self.router).softmax(1)
        gates, chosen = probabilities.topk(self.top)
        # A single gate is 1, and still passes its gradient to the router.
        gates = gates / (gates.sum(1, keepdim=True) if self.top > 1 else gates.detach())
        loads = chosen.flatten().bincount(minlength=len(self.experts))
        if self.training:  # Fedus et al., 2021: minimal when the load is uniform
            self.penalty = self.balance * len(loads) * (loads / chosen.numel() * probabilities.mean(0)).sum()

        order = chosen.flatten().argsort(stable=True)
        expert_inputs = tokens.index_select(0, order // self.top).split(loads.tolist())
        results = torch.cat([expert(inputs) for expert, inputs in zip(self.experts, expert_inputs, strict=True)])
        results = results.index_select(0, order.argsort()).unflatten(0, (-1, self.top))
        return (results * gates[..., None]).sum(1).view(x.shape)


class Experts(Tuning):
    """Turns each feed-forward into a mixture of copies of it, which initially preserves the network's output.

    Args:
        experts: Copies of each feed-forward.
        top: How many of them each token goes through.
        balance: The weight of the load-balancing loss.
    """

    def __init__(self, experts: int = 4, top: int = 2, balance: float = 0.01) -> None:
        require(1 <= top <= experts, f"top must be from 1 to experts={experts}, not {top}")
        self.experts, self.top, self.balance = experts, top, balance

    def apply(self, network: Network) -> None:
        residuals = [layer for layer in network.modules() if isinstance(layer, Residual)]
        require(residuals, "experts need a model that is built of our blocks")
        for residual in residuals:
            if isinstance(residual.layer, FeedForward):
                residual.layer = Mixture(residual.layer, self.experts, self.top, self.balance)


def compute_balancing_loss(mixtures: list[Mixture]) -> Tensor | float:
    """The mean penalty of the last forward pass, which this call clears."""
    penalties = [mixture.penalty for mixture in mixtures if mixture.penalty is not None]
    for mixture in mixtures:
        mixture.penalty = None
    return torch.stack(penalties).mean() if penalties else 0.0
