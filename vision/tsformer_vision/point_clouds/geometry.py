"""The input features of a point cloud: its real size, and shape statistics that rotation does not change.

A network could learn these from coordinates, but not from a few hundred clouds.
"""

import torch
from torch import Tensor

CLOUD_FEATURE_DIM = 7
POINT_FEATURE_DIM = 12
EPSILON = 1e-6


def describe_cloud(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, N, 3) points, centered and scaled to a root mean square radius of 1, and (B, 7) features."""
    centered = points - points.mean(1, keepdim=True)
    covariance = centered.mT @ centered / points.size(1)
    shape, log_radius = _describe_covariance(covariance)
    normalized = centered / log_radius.exp()[..., None]
    height = (normalized[..., 2].amax(1) - normalized[..., 2].amin(1))[:, None]
    max_radius = normalized.norm(dim=2).amax(1, keepdim=True)
    sizes = [2 * log_radius, log_radius + (height / 2 + 0.02).log(), height - 2, max_radius - 1.5]
    return normalized, torch.cat([shape, *sizes], 1)


def describe_points(points: Tensor, offsets: Tensor) -> Tensor:
    """Return (B, N, 12) features of normalized points, from their (B, N, neighbors, 3) offsets to their neighbors."""
    mean_offset = offsets.mean(2)
    deviations = offsets - mean_offset[:, :, None]
    covariance = deviations.mT @ deviations / offsets.size(2)
    shape, log_radius = _describe_covariance(covariance)
    radius = points.norm(dim=2, keepdim=True)
    direction, local_radius = points / (radius + EPSILON), log_radius.exp()
    radial_variance = (deviations * direction[:, :, None]).sum(3).square().mean(2, keepdim=True) / local_radius**2
    convexity = (mean_offset * direction).sum(2, keepdim=True) / local_radius
    # The distance that the cloud's own elongation would predict for this direction
    axial_variance = (direction @ (points.mT @ points / points.size(1)) * direction).sum(2, keepdim=True)
    height_above_base = points[..., 2:] - points[..., 2:].amin(1, keepdim=True)
    scalars = [3 * (radius - 1), 5 * radial_variance - 1, 2 * convexity, 6 * axial_variance - 2, height_above_base - 1]
    return torch.cat([points, shape, log_radius.clamp(min=-3), *scalars], 2)


def _describe_covariance(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return (..., 3) anisotropy, flatness and verticality of (..., 3, 3) covariances, and their (..., 1) log radius.

    The first two determine the ratios of the eigenvalues, with no decomposition.
    """
    trace = covariance.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True) + EPSILON**2
    rows = covariance / trace[..., None]
    determinant = (rows[..., 0, :] * torch.linalg.cross(rows[..., 1, :], rows[..., 2, :])).sum(-1)
    anisotropy, flatness = 6 * rows.square().sum((-2, -1)) - 3, 1 - 2 * (27 * determinant).clamp(min=EPSILON).sqrt()
    return torch.stack([anisotropy, flatness, 4 * rows[..., 2, 2] - 1.3], -1), trace.log() / 2
