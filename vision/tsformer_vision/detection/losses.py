"""The set prediction loss of DETR: Hungarian matching, and then classification, L1 and GIoU losses of each layer."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from tsformer_core.kernels import copy_to_device
from tsformer_vision.detection.boxes import compute_overlaps, convert_to_centers, convert_to_corners
from tsformer_vision.detection.detector import Denoising, Outputs, Predictions

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
BACKGROUND_WEIGHT = 0.1  # in the softmax's cross-entropy
NEGATIVE_FOCUS = 1.5  # the exponent of the focal weight of unmatched queries
LABEL_NOISE = 0.25
NO_OBJECT = -1


class Targets(NamedTuple):
    """(B, N) labels, padded at the end with `NO_OBJECT`, and (B, N, 4) cxcywh boxes as fractions of the image."""

    labels: Tensor
    boxes: Tensor


@torch.no_grad()
def match_queries(predictions: Predictions, targets: Targets, has_background_class: bool) -> Tensor:
    """Return the (N, B, T) index of each query's target, or `NO_OBJECT`, for the least total cost of each image."""
    logits, boxes = predictions.logits.float(), predictions.boxes.float()
    if has_background_class:
        class_costs = -logits.softmax(3)
    else:  # the focal loss as a positive, less that as a negative
        probabilities = logits.sigmoid()
        class_costs = 0.5 * (1 - probabilities) ** 2 * F.softplus(-logits) - 1.5 * probabilities**2 * F.softplus(logits)
    costs = class_costs.take_along_dim(targets.labels.clamp(min=0)[None, :, None], 3)
    costs += L1_WEIGHT * torch.cdist(boxes, targets.boxes[None], p=1)
    costs -= GIOU_WEIGHT * compute_overlaps(boxes[:, :, :, None], targets.boxes[:, None])[1]
    host_costs = costs.nan_to_num(0, 0, 0).cpu()  # a diverged run is reported from its loss
    matches = torch.full(costs.shape[:3], NO_OBJECT)
    for image, count in enumerate((targets.labels != NO_OBJECT).sum(1).tolist()):
        for layer in range(len(costs)):
            queries, objects = linear_sum_assignment(host_costs[layer, image, :, :count].numpy())
            matches[layer, image, queries] = torch.from_numpy(objects)
    return copy_to_device(matches, logits.device)


def compute_set_losses(
    predictions: Predictions, targets: Targets, matches: Tensor, has_background_class: bool
) -> Tensor:
    """Return the (B,) losses, summed over layers and objects.

    With sigmoids, a matched query learns the IoU of its box, so that scores rank the boxes by their quality.
    """
    logits, boxes, is_matched = predictions.logits.float(), predictions.boxes.float(), matches != NO_OBJECT
    indices = matches.clamp(min=0)
    labels = targets.labels[None].take_along_dim(indices, 2)
    target_boxes = targets.boxes[None].take_along_dim(indices[..., None], 2)
    iou, giou = compute_overlaps(boxes, target_boxes)
    losses = is_matched * (L1_WEIGHT * (boxes - target_boxes).abs().sum(3) + GIOU_WEIGHT * (1 - giou))
    if has_background_class:
        classes = labels.where(is_matched, logits.size(3) - 1)
        weights = torch.where(is_matched, 1, BACKGROUND_WEIGHT)
        weights = weights * is_matched.sum((1, 2), keepdim=True).clamp(min=1) / weights.sum((1, 2), keepdim=True)
        return (losses + weights * F.cross_entropy(logits.movedim(3, 1), classes, reduction="none")).sum((0, 2))
    is_positive = is_matched[..., None] & (labels[..., None] == torch.arange(logits.size(3), device=logits.device))
    weights = (logits.detach().sigmoid() ** NEGATIVE_FOCUS).masked_fill(is_positive, 1)
    class_losses = F.binary_cross_entropy_with_logits(
        logits, is_positive * iou.detach()[..., None], weights, reduction="none"
    )
    return (losses + 2 * class_losses.sum(3)).sum((0, 2))


def create_denoising(targets: Targets, class_count: int, query_count: int) -> tuple[Denoising, Tensor]:
    """Return noisy queries, and the (B, T) index of the target that each must recover, or `NO_OBJECT`.

    A group has two copies of a target. The corners of one move by under half of the box's size, and those of the
    other by more, which makes it a negative. An image with few objects repeats them, in further groups.
    """
    labels, boxes = (x[:, : max(query_count // 2, 1)] for x in targets)
    batch_size, object_count = labels.shape
    shape, device = (batch_size, max(query_count // (2 * object_count), 1), 2, object_count), labels.device
    is_negative = torch.arange(2, device=device)[:, None]
    signs = 2 * torch.randint(2, (*shape, 4), device=device) - 1
    shifts = signs * (torch.rand((*shape, 4), device=device) + is_negative[..., None]) / 2
    corners = (convert_to_corners(boxes)[:, None, None] + shifts * boxes[:, None, None, :, 2:].tile(2)).clamp(0, 1)
    centers, sizes = convert_to_centers(corners).chunk(2, -1)
    noisy_boxes = torch.cat([centers, sizes.abs().clamp(min=1e-3)], -1)
    is_replaced = torch.rand(shape, device=device) < LABEL_NOISE
    noisy_labels = torch.randint(class_count, shape, device=device).where(
        is_replaced, labels.clamp(min=0)[:, None, None]
    )
    is_positive = (labels != NO_OBJECT)[:, None, None] & (is_negative == 0)
    matches = torch.arange(object_count, device=device).where(is_positive, NO_OBJECT).expand(shape)
    return Denoising(noisy_labels.flatten(2), noisy_boxes.flatten(2, 3)), matches.flatten(1)


def compute_detection_losses(
    outputs: Outputs, targets: Targets, has_background_class: bool, denoising_matches: Tensor | None = None
) -> Tensor:
    """Return the (B,) sum of the losses of all `outputs`."""
    losses = torch.zeros(len(targets.labels), device=targets.labels.device)
    for predictions in filter(None, (outputs.queries, outputs.proposals)):
        matches = match_queries(predictions, targets, has_background_class)
        losses = losses + compute_set_losses(predictions, targets, matches, has_background_class)
    if outputs.denoised is not None and denoising_matches is not None:
        group_count = max(denoising_matches.size(1) // (2 * targets.labels.size(1)), 1)
        matches = denoising_matches.expand(outputs.denoised.logits.shape[:3])
        losses = losses + compute_set_losses(outputs.denoised, targets, matches, has_background_class) / group_count
    return losses
