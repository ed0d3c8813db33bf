"""The attentions and kernels of detection, restoration and point clouds, each against its plain formula."""

import math
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from tsformer_core import kernels
from tsformer_core.context import Context
from tsformer_core.convolutional import ChannelAttention, GatedConvFeedForward
from tsformer_core.deformable import DeformableAttention
from tsformer_core.vector_attention import VectorAttention


def randomize(layer):
    for weight in layer.double().parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return layer


def assert_same_outputs_and_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    direction = torch.randn_like(actual)
    assert_close(*(torch.autograd.grad(output, inputs, direction) for output in (actual, expected)))


def interpolate_bilinearly(image, x, y):
    """One point of a (Y, X, E) image, which is zero outside. Pixel centers are at half-integers."""
    total = 0 * (x + y) * image[0, 0]
    for row, column in product(range(image.size(0)), range(image.size(1))):
        total = total + (1 - (x - 0.5 - column).abs()).relu() * (1 - (y - 0.5 - row).abs()).relu() * image[row, column]
    return total


@pytest.mark.parametrize("reference_size", [2, 4])
def test_deformable_attention_equals_a_loop_over_its_sampling_points(reference_size):
    layer, grids = randomize(DeformableAttention(4, 2, 2, 2, cross=True)), ((2, 3), (1, 2))
    x, memory, positions = (torch.randn(2, count, 4, dtype=torch.double, requires_grad=True) for count in (2, 8, 2))
    references = torch.rand(2, 2, reference_size, dtype=torch.double)
    actual = layer(x, Context(memory=memory, level_grids=grids, references=references, query_positions=positions))

    offsets, values = layer.offsets(x + positions).view(2, 2, 2, 2, 2, 2), layer.value(memory).view(2, 8, 2, 2)
    weights = layer.scores(x + positions).view(2, 2, 2, 4).softmax(3).view(2, 2, 2, 2, 2)
    sums = torch.zeros(2, 2, 2, 2, dtype=torch.double)
    for index in product(range(2), repeat=5):
        batch, query, head, level, _ = index
        extent, reference = torch.tensor(grids[level][::-1]).double(), references[batch, query]
        location = reference[:2] + offsets[index] * (reference[2:] / 4 if reference_size == 4 else 1 / extent)
        image = values[batch, :, head].split([6, 2])[level].view(*grids[level], 2)
        sums[batch, query, head] += weights[index] * interpolate_bilinearly(image, *(location * extent))
    assert_same_outputs_and_gradients(actual, layer.out(sums.flatten(2)), [x, memory, *layer.parameters()])


def project_locally(projection, image):
    pointwise = F.conv2d(image, projection.pointwise.weight[..., None, None])
    return F.conv2d(pointwise, projection.depthwise.weight, padding=1, groups=pointwise.size(1)).flatten(2)


@pytest.mark.parametrize("head_count", [1, 3])
def test_channel_attention_equals_the_transposed_attention_of_the_paper(head_count):
    layer, x = randomize(ChannelAttention(6, head_count)), torch.randn(2, 20, 6, dtype=torch.double, requires_grad=True)
    image = x.mT.unflatten(2, (4, 5))
    parts = *project_locally(layer.query_key, image).chunk(2, 1), project_locally(layer.value, image)
    q, k, v = (part.unflatten(1, (head_count, -1)) for part in parts)
    weights = (F.normalize(q, dim=3) @ F.normalize(k, dim=3).mT * layer.temperature[:, None, None]).softmax(3)
    expected = layer.out((weights @ v).flatten(1, 2).mT)
    assert_same_outputs_and_gradients(layer(x, Context(grid=(4, 5))), expected, [x, *layer.parameters()])


def test_channel_attention_does_not_overflow_in_fp16():
    layer, x = ChannelAttention(2, 1), 100 + torch.randn(1, 1024, 2)
    with torch.autocast("cpu", torch.float16):
        actual = layer(x, Context(grid=(32, 32)))
    assert_close(actual.float(), layer(x, Context(grid=(32, 32))), atol=0.1, rtol=0.05)


def test_the_gated_feed_forward_equals_its_convolutions():
    layer, x = randomize(GatedConvFeedForward(4, 6)), torch.randn(2, 6, 4, dtype=torch.double, requires_grad=True)
    image = x.mT.unflatten(2, (2, 3))
    expected = layer.down((F.gelu(project_locally(layer.gate, image)) * project_locally(layer.up, image)).mT)
    assert_same_outputs_and_gradients(layer(x, Context(grid=(2, 3))), expected, [x, *layer.parameters()])


def test_vector_attention_equals_a_loop_over_points():
    layer, x = randomize(VectorAttention(8, 2)), torch.randn(2, 5, 8, dtype=torch.double, requires_grad=True)
    neighbors, offsets = torch.randint(5, (2, 5, 3)), torch.randn(2, 5, 3, 3, dtype=torch.double)
    rows = []
    for batch, point in product(range(2), range(5)):
        others, encoding = x[batch, neighbors[batch, point]], layer.position(offsets[batch, point])
        scores = layer.weighting(layer.relation(layer.query(x[batch, point]) - layer.key(others) + encoding).relu())
        rows.append(layer.out((scores.softmax(0).tile(2) * (layer.value(others) + encoding)).sum(0)))
    actual = layer(x, Context(neighbors=neighbors, neighbor_offsets=offsets))
    assert_same_outputs_and_gradients(actual, torch.stack(rows).view(2, 5, 8), [x, *layer.parameters()])


@given(st.integers(0, 999), st.integers(3, 30), st.integers(1, 40))
def test_neighbors_and_farthest_points_equal_a_search_of_all_distances(seed, point_count, count):
    points = np.random.default_rng(seed).normal(size=(point_count, 3))
    distances, batch = cdist(points, points), torch.from_numpy(points)[None]
    actual = kernels.find_neighbors(batch, batch, count)[0].sort().values
    assert actual.tolist() == np.sort(distances.argsort()[:, :count]).tolist()
    expected = [cdist(points, points.mean(0)[None]).argmax()]
    while len(expected) < min(count, point_count):
        expected.append(distances[expected].min(0).argmax())
    assert kernels.sample_farthest_points(batch, len(expected))[0].tolist() == expected


@pytest.mark.parametrize(
    ("channels", "size", "stride"), [(3, 7, 2), (8, 3, 1), (8, 1, 2), (128, 3, 1), (256, 3, 2), (768, 1, 2)]
)
@pytest.mark.parametrize("has_residual", [False, True])
def test_each_packed_convolution_equals_conv2d(channels, size, stride, has_residual):
    dtype, x = kernels.select_dtype(torch.device("cpu")), torch.randn(2, channels, 7, 10)
    weight, bias = torch.randn(channels, channels, size, size) / size / math.sqrt(channels), torch.randn(channels)
    expected = F.conv2d(x, weight, bias, stride, size // 2)
    residual = torch.randn_like(expected).contiguous(memory_format=torch.channels_last)
    for compute_dtype in {torch.float32, dtype}:
        convolve = kernels.pack_convolution(weight, bias, stride, has_residual, compute_dtype)
        if convolve is None:
            pytest.skip("this build of torch has no oneDNN")
        actual = convolve(x, residual.to(compute_dtype, copy=True) if has_residual else None).float()
        tolerance = 3e-5 if compute_dtype == torch.float32 else 0.1
        assert_close(actual, (expected + residual).relu() if has_residual else expected, atol=tolerance, rtol=0)
