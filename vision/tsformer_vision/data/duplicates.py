"""Duplicates and near-duplicates, also mirrored or rotated by right angles, found by comparing thumbnails."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

SIDE = 24
FINGERPRINT_SIZE = SIDE * SIDE + 3
NEAR_CORRELATION = 0.93  # of half-size thumbnails in a burst: the same scene, slightly shifted or brighter
SAME_CORRELATION = 0.985  # of whole thumbnails after resizing or recompression
MAX_LEAF_SIZE = 512
ROUND_COUNT = 16
CHUNK_SIZE = 8192


def compute_fingerprints(images: Sequence[Image.Image]) -> NDArray[np.uint8]:
    """Return a gray thumbnail and the mean color of each image, as (N, FINGERPRINT_SIZE)."""
    thumbnails = b"".join(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes() for image in images)
    pixels = np.frombuffer(thumbnails, np.uint8).reshape(len(images), SIDE * SIDE, 3).astype(np.float32)
    gray = (pixels * np.array([0.299, 0.587, 0.114], np.float32)).sum(2)
    return np.concatenate([gray, pixels.mean(1)], 1).round().astype(np.uint8)


def find_duplicates(fingerprints: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return two component ids for each image: one shared with its near-duplicates, and one with its duplicates."""
    keys = np.ascontiguousarray(fingerprints).view(f"V{FINGERPRINT_SIZE}")[:, 0]
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    distinct = torch.from_numpy(fingerprints[first_indices])
    patterns = torch.cat([_normalize_thumbnails(chunk, 2).half() for chunk in distinct.split(CHUNK_SIZE)])
    near, same = np.arange(len(distinct)), np.arange(len(distinct))
    for first, second, orientations in _find_similar_pairs(patterns):
        is_new = torch.from_numpy(same[first.numpy()] != same[second.numpy()])
        first, second = first[is_new], second[is_new]
        color_gaps = distinct[first, -3:].float() - distinct[second, -3:]
        hue_gaps = (color_gaps - color_gaps.mean(1, keepdim=True)).abs().amax(1)  # a burst may vary in exposure only
        one, other = (
            _normalize_thumbnails(distinct[indices], 1).gather(1, _build_orientations(SIDE)[orientations[indices]])
            for indices in (first, second)
        )
        is_same = ((one * other).sum(1) > SAME_CORRELATION) & (color_gaps.abs().amax(1) < 6)
        for components, is_linked in ((near, hue_gaps < 12), (same, is_same)):
            merge_components(components, first[is_linked].numpy(), second[is_linked].numpy())
    return first_indices[near[inverse]], first_indices[same[inverse]]


def merge_components(components: NDArray[np.int64], first: NDArray[np.int64], second: NDArray[np.int64]) -> None:
    """Merge in place the components of each pair of indices. A component's id is the index of one of its members."""
    while (components[first] != components[second]).any():
        pairs = components[first], components[second]
        np.minimum.at(components, np.maximum(*pairs), np.minimum(*pairs))
        while (components[components] != components).any():
            components[:] = components[components]


def _normalize_thumbnails(fingerprints: Tensor, pool_size: int) -> Tensor:
    """Center the thumbnails and scale them to unit length. An almost flat one stays short, and so matches nothing."""
    gray = F.avg_pool2d(fingerprints[:, :-3].float().view(-1, 1, SIDE, SIDE), pool_size).flatten(1)
    return F.normalize(gray - gray.mean(1, keepdim=True), eps=1.5 * SIDE / pool_size)


def _build_orientations(side: int) -> Tensor:
    """Return the (8, side * side) pixel permutations that mirror and rotate a square."""
    grid = torch.arange(side * side).view(side, side)
    return torch.stack([variant.rot90(turns).flatten() for variant in (grid, grid.T) for turns in range(4)])


def _find_similar_pairs(patterns: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield index pairs above `NEAR_CORRELATION`, with the orientation of every pattern in which they were compared.

    Each round turns every pattern to its orientation that best fits a random vector, which aligns similar patterns
    with high probability. A random projection tree then limits the comparisons to its leaves, so time is O(N log N).
    """
    generator, permutations = torch.Generator().manual_seed(0), _build_orientations(SIDE // 2)
    depth = ((len(patterns) - 1) // MAX_LEAF_SIZE).bit_length()
    for round_index in range(ROUND_COUNT):
        direction = torch.randn(patterns.size(1), generator=generator)[permutations.argsort(1)]
        normals = torch.randn(patterns.size(1), depth, generator=generator)
        orientation_chunks, oriented_chunks, height_chunks = [], [], []
        for chunk in patterns.split(CHUNK_SIZE):
            # The first rounds keep the stored orientation, in which most duplicates already agree.
            orientation_chunks.append((chunk.float() @ direction.T).argmax(1) * (round_index >= 3))
            oriented_chunks.append(chunk.gather(1, permutations[orientation_chunks[-1]]))
            height_chunks.append(oriented_chunks[-1].float() @ normals)
        orientations, oriented = torch.cat(orientation_chunks), torch.cat(oriented_chunks)
        leaves = [torch.arange(len(patterns))]
        for heights in torch.cat(height_chunks).T:
            leaves = [half for leaf in leaves for half in leaf[heights[leaf].argsort()].chunk(2)]
        pairs = torch.cat([_link_leaf(leaf, oriented[leaf].float()) for leaf in leaves])
        for pair_chunk in pairs.split(CHUNK_SIZE):
            yield pair_chunk[:, 0], pair_chunk[:, 1], orientations


def _link_leaf(indices: Tensor, patterns: Tensor) -> Tensor:
    """Return (P, 2) similar pairs. A few links from each image are enough to connect a component."""
    correlations = (patterns @ patterns.T).triu_(1)
    rows = (correlations.amax(1) > NEAR_CORRELATION).nonzero()[:, 0]
    best = correlations[rows].topk(min(2, len(indices)))
    row, rank = (best.values > NEAR_CORRELATION).nonzero().T
    return torch.stack([indices[rows[row]], indices[best.indices[row, rank]]], 1)
