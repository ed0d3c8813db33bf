"""Muon (Jordan et al., 2024) for the matrices inside blocks, and AdamW for the rest, as one optimizer."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

from tsformer_core.kernels import select_dtype

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)  # five iterations bring every singular value to about 1


class MuonAdamW(AdamW):
    """Groups marked `muon` step along their orthogonalized momentum, scaled to the size of an AdamW step.

    torch's own Muon is a second optimizer, which Lightning's automatic optimization does not take.
    """

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("muon"):
                self._step_muon(group)
        return loss

    @torch.no_grad()
    def _step_muon(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                state = self.state[weight]
                if not state:
                    state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, MOMENTUM)))
        for shape, pairs in by_shape.items():
            weights, directions = zip(*pairs, strict=True)
            for weight, update in zip(weights, orthogonalize(torch.stack(directions)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Each of (N, rows, columns) with its singular values near 1, by a Newton-Schulz iteration."""
    is_tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)).to(select_dtype(x.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2]), x, beta=QUINTIC[0])
    return x.mT if is_tall else x
