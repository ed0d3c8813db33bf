"""Multi-scale deformable attention (Zhu et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.kernels.hardware import disable_autocast


def attend_deformable(values: Tensor, grids: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor) -> Tensor:
    """Return the (B, T, H, E) weighted sums of values that are sampled bilinearly, with zeros outside the maps.

    Args:
        values: (B, S, H, E): the pixels of all feature maps, each in row order.
        grids: The height and the width of each map.
        locations: (B, T, H, levels, points, 2): x and y, where 0 and 1 are the outer edges of a map.
        weights: (B, T, H, levels, points).
    """
    batch_size, head_count = values.size(0), values.size(2)
    with disable_autocast(values.device):  # half precision cannot address the pixels of a large map
        dtype = torch.promote_types(values.dtype, torch.float32)
        maps = values.to(dtype).permute(0, 2, 3, 1).flatten(0, 1).split([y * x for y, x in grids], 2)
        # Points come before queries, so that the weighted sum vectorizes along the long axis.
        coordinates = (2 * locations.to(dtype) - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2)
        factors = weights.to(dtype).permute(3, 0, 2, 4, 1).flatten(1, 2)
        sums = [
            (F.grid_sample(pixels.unflatten(2, grid), points, align_corners=False) * factor[:, None]).sum(2)
            for pixels, grid, points, factor in zip(maps, grids, coordinates, factors, strict=True)
        ]
    return sum(sums[1:], sums[0]).unflatten(0, (batch_size, head_count)).permute(0, 3, 1, 2).to(values.dtype)
