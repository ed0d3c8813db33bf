"""Geometry of (..., 4) boxes. Networks use centers and sizes (cxcywh), and everything else corners (xyxy).

torchvision has the conversions too, but importing it would add over a second to `detect`.
"""

import torch
from torch import Tensor

MAX_LOG_SCALE = 4.0


def convert_to_corners(boxes: Tensor) -> Tensor:
    centers, sizes = boxes.chunk(2, -1)
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def convert_to_centers(boxes: Tensor) -> Tensor:
    low, high = boxes.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def refine_boxes(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Shift cxcywh boxes by fractions of their size, and scale them by exponentials."""
    (centers, sizes), (shifts, log_scales) = boxes.chunk(2, -1), deltas.chunk(2, -1)
    return torch.cat([centers + shifts * sizes, sizes * log_scales.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()], -1)


def compute_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU (Rezatofighi et al., 2019) of cxcywh boxes, which broadcast."""
    intersection = hull = 1.0
    for axis in range(2):  # an axis at a time, since operations on a last dimension of 2 do not vectorize
        distance = (first[..., axis] - second[..., axis]).abs()
        sizes = first[..., axis + 2], second[..., axis + 2]
        mean_size = (sizes[0] + sizes[1]) / 2
        intersection = intersection * torch.minimum(mean_size - distance, torch.minimum(*sizes)).clamp(min=0)  # type: ignore[assignment]
        hull = hull * torch.maximum(mean_size + distance, torch.maximum(*sizes))  # type: ignore[assignment]
    union = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - intersection + 1e-12
    return intersection / union, intersection / union - 1 + union / (hull + 1e-12)
