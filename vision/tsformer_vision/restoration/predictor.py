"""A restoration network, applied to images of any size in overlapping tiles. It needs no Lightning."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tsformer_vision.data.images import ImageInput
from tsformer_vision.predictors import VisionPredictor, load_full_image
from tsformer_vision.restoration.pairs import is_gray

OVERLAP_FRACTION = 0.2  # of the side of a tile
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 2**15, 2**19


@dataclass
class RestorationPredictor(VisionPredictor[ImageInput, Image.Image]):
    """Restores images.

    Attributes:
        noise: The standard deviation of the noise in training, or None for a model that was trained on pairs.
        tile_size: The side of a tile.
    """

    kind = "restoration"
    noise: float | None = None
    tile_size: int = 160

    def predict(self, inputs: ImageInput, name: str | None = None) -> Image.Image:
        """Return one restored image, upright and of the same size. Gray stays gray. An error calls it `name`."""
        image = load_full_image(inputs, name)
        pixels, profile = np.asarray(image), image.info.get("icc_profile") or b""
        restored = Image.fromarray(self.restore_pixels(pixels))
        if is_gray(pixels):
            return restored.convert("L")
        if profile[16:20] == b"RGB ":  # without it, a phone's wide-gamut photograph would look dull
            restored.info["icc_profile"] = profile
        return restored

    def restore_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Restore (Y, X, 3) bytes. Only one row of tiles is held as floats."""
        height, width = pixels.shape[:2]
        rows, columns = _plan_tiles(height, self.tile_size), _plan_tiles(width, self.tile_size)
        tile_height, tile_width = min(height, self.tile_size), min(width, self.tile_size)
        restored, pending = np.empty_like(pixels), torch.zeros(3, 0, width)
        with self.enter_inference() as device:
            batch_pixels = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
            for (top, row_weights), next_top in zip(rows.items(), [*list(rows)[1:], height], strict=True):
                inputs = torch.tensor(pixels[top : top + tile_height]).permute(2, 0, 1) / 255
                band = torch.zeros(inputs.shape)
                for lefts in batched(columns, max(batch_pixels // (tile_height * tile_width), 1)):
                    tiles = torch.stack([inputs[..., left : left + tile_width] for left in lefts])
                    for left, tile in zip(lefts, self.network(tiles.to(device)).float().cpu(), strict=True):
                        band[..., left : left + tile_width] += tile * columns[left] * row_weights[:, None]
                band[:, : pending.size(1)] += pending
                finished, pending = band[:, : next_top - top], band[:, next_top - top :]
                restored[top:next_top] = (255 * finished).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
        return restored


def _plan_tiles(length: int, tile_size: int) -> dict[int, Tensor]:
    """Return the start of each tile along one axis, with its blending weights. These sum to 1 at every pixel.

    A weight falls smoothly to 0 at the edge of its tile, where the network lacks context, so no seam appears.
    """
    size, overlap = min(length, tile_size), max(round(OVERLAP_FRACTION * tile_size), 1)
    count = -(-(length - size) // max(size - overlap, 1)) + 1
    starts = np.linspace(0, length - size, count).round().astype(int).tolist()
    edge_distances = torch.minimum(torch.arange(size), torch.arange(size).flip(0)) + 0.5
    window = torch.sin(torch.pi / 2 * (edge_distances / overlap).clamp(max=1)).square()
    totals = torch.zeros(length)
    for start in starts:
        totals[start : start + size] += window
    return {start: window / totals[start : start + size] for start in starts}
