"""The loss, and two small convex fits: a linear head on frozen features, and the calibration of probabilities."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_vision.data.examples import TaskType


def compute_losses(outputs: Tensor, targets: Tensor, task_type: TaskType) -> Tensor:
    """Return the (B,) cross-entropies, or for regression half of the squared errors."""
    if task_type == "classification":
        return F.cross_entropy(outputs, targets, reduction="none")
    if task_type == "regression":
        return F.mse_loss(outputs, targets, reduction="none").sum(1) / 2
    return F.binary_cross_entropy_with_logits(outputs, targets, reduction="none").sum(1) / outputs.size(1) ** 0.5


def compute_log_priors(class_counts: Tensor, image_count: int, task_type: TaskType) -> Tensor:
    """Return (K,) offsets that are added to the logits, so that the network need not learn how common a class is.

    In training this is the logit adjustment of Menon et al. (2021).
    """
    if task_type == "regression":
        return torch.zeros(len(class_counts))
    counts = class_counts.float().clamp(min=1)
    if task_type == "multi-label":
        return (counts / (image_count - counts).clamp(min=1)).log()
    return counts.log() - counts.log().mean()


def fit_probe(
    features: Tensor, targets: Tensor, task_type: TaskType, base_outputs: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the (K, D) weight and the (K,) bias of an L2-regularized logistic or linear regression.

    Its logits exclude the class priors. With `base_outputs`, it is a correction to the head that gave those.
    """
    mean = features.mean(0)
    deviation = (features - mean).square().mean().sqrt().clamp(min=1e-6)
    inputs = (features - mean) / deviation
    offsets = compute_log_priors(targets.sum(0), len(targets), task_type) + (
        0 if base_outputs is None else base_outputs
    )
    weight, bias = torch.zeros(targets.size(1), inputs.size(1)), torch.zeros(targets.size(1))
    penalty = inputs.size(1) / 50 / len(inputs)

    def compute_objective() -> Tensor:
        losses = compute_losses(F.linear(inputs, weight, bias) + offsets, targets, task_type)
        return losses.mean() + penalty * weight.square().sum() / 2

    _minimize(compute_objective, weight, bias)
    return weight.detach() / deviation, (bias - weight @ mean / deviation).detach()


def fit_calibration(
    logits: Tensor, targets: Tensor, task_type: TaskType, log_priors: Tensor | float = 0.0
) -> tuple[float, float]:
    """Return the scale and the offset of `logits` that, with `log_priors` added, best fit held-out `targets`.

    As in Platt (1999), each target is smoothed by 1 / (N + 2), so that a few correct images do not imply certainty.
    """
    if task_type == "regression":
        return 1.0, 0.0
    smoothing = 1 / (len(targets) + 2)
    negative = 1 / (targets.numel() + 2) if task_type == "multi-label" else smoothing / (targets.size(1) - 1)
    soft_targets = targets * (1 - smoothing) + (1 - targets) * negative
    log_scale, offset, logits = torch.zeros(()), torch.zeros(()), logits.float().clone()

    def compute_objective() -> Tensor:
        losses = compute_losses(logits * log_scale.exp() + offset + log_priors, soft_targets, task_type)
        return losses.sum() + log_scale.square() + offset.square()

    _minimize(compute_objective, log_scale, offset)
    return log_scale.exp().item(), offset.item()


@torch.enable_grad()
def _minimize(compute_objective: Callable[[], Tensor], *parameters: Tensor) -> None:
    optimizer = torch.optim.LBFGS(
        [p.requires_grad_() for p in parameters], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        objective = compute_objective()
        objective.backward()
        return objective

    optimizer.step(compute_gradients)
