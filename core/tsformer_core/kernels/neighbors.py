"""Neighborhoods in point clouds. Apart from exact ties, no result depends on the order of the points."""

import torch
from torch import Tensor

from tsformer_core.kernels.hardware import disable_autocast


def gather_tokens(x: Tensor, indices: Tensor) -> Tensor:
    """Select from (B, S, D) tokens with (B, ...) indices, and return (B, ..., D).

    It copies whole rows, which is several times faster than `gather`, most of all in the backward pass.
    """
    starts = torch.arange(len(x), device=x.device) * x.size(1)
    rows = indices.flatten(1) + starts[:, None]
    return x.flatten(0, 1).index_select(0, rows.flatten()).view(*indices.shape, x.size(2))


@torch.no_grad()
def find_neighbors(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Return the (B, T, N) indices of the `count` nearest of (B, S, 3) points, or of all, for (B, T, 3) queries.

    The coordinates must be centered: the distances come from one matmul, which cancels digits of a large offset.
    """
    with disable_autocast(points.device):
        scores = torch.baddbmm(points.square().sum(2)[:, None], queries, points.mT, beta=-0.5)
    return scores.topk(min(count, points.size(1)), sorted=False).indices


@torch.no_grad()
def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Return (B, N) indices into (B, S, 3) points: the farthest from the centroid, then each farthest from the rest."""
    planes = points.mT.contiguous()  # the sum over three planes vectorizes, and that over rows of three does not
    indices = [(planes - planes.mean(2, keepdim=True)).square().sum(1).argmax(1)]
    distances = torch.full_like(planes[:, 0], torch.inf)
    for _ in range(count - 1):
        last_point = planes.gather(2, indices[-1].view(-1, 1, 1).expand(-1, planes.size(1), 1))
        distances = torch.minimum(distances, (planes - last_point).square().sum(1))
        indices.append(distances.argmax(1))
    return torch.stack(indices, 1)
