"""Convolutions for inference on a CPU, with their bias, residual and ReLU fused."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tsformer_core.kernels.hardware import select_dtype
from tsformer_core.kernels.linear import can_pack, pack_weight, packed_linear

type PackedConvolution = Callable[[Tensor, Tensor | None], Tensor]

MIN_WINOGRAD_CHANNELS = 128  # with fewer, the transforms cost what the products save
MIN_MATMUL_WEIGHT_SIZE = 2**19  # from here, oneDNN's AVX2 convolution takes up to six times as long as a matmul
NOMINAL_SIDE = 64
# F(4, 3) interpolates at these points and at infinity. The usual 0, 1 and 2 give several times the rounding error.
WINOGRAD_POINTS = (0.0, 2**-0.5, -(2**-0.5), 2**0.5, -(2**0.5))


@torch.no_grad()
def pack_convolution(
    weight: Tensor, bias: Tensor, stride: int, relu: bool, dtype: torch.dtype
) -> PackedConvolution | None:
    """Return a fast function of `x` and `residual`, or None if this device and dtype have none.

    It computes relu(conv2d(x, weight, bias) + residual) with half padding and no gradient, and overwrites `residual`.
    """
    is_native = dtype in (torch.float32, select_dtype(weight.device))
    if not (weight.is_cpu and is_native and torch.backends.mkldnn.is_available()):
        return None
    weight, bias = weight.detach().to(dtype), bias.detach().to(dtype)
    is_wide = min(weight.shape[:2]) >= MIN_WINOGRAD_CHANNELS
    if dtype == torch.float32 and is_wide and weight.shape[2:] == (3, 3) and stride == 1:
        return _pack_winograd(weight, bias, relu)
    if dtype == torch.float32 and weight.numel() >= MIN_MATMUL_WEIGHT_SIZE:
        return _pack_matmul(weight, bias, stride, relu)
    geometry, activation = ([weight.size(2) // 2] * 2, [stride] * 2, [1, 1], 1), "relu" if relu else None
    nominal_shape = [1, weight.size(1), NOMINAL_SIDE, NOMINAL_SIDE]
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, nominal_shape)

    def convolve(x: Tensor, residual: Tensor | None) -> Tensor:
        inputs = x.to(dtype).contiguous(memory_format=torch.channels_last), packed, bias, *geometry
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*inputs, activation or "none", [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(residual, *inputs, "add", 1.0, activation, [], None)

    return convolve


def _pack_matmul(weight: Tensor, bias: Tensor, stride: int, relu: bool) -> PackedConvolution:
    """The patches of the input are the rows of one matrix product."""
    size, matrix = weight.size(2), weight.permute(0, 2, 3, 1).flatten(1)
    multiply, matrix = (packed_linear, pack_weight(matrix)) if can_pack(matrix) else (F.linear, matrix)

    def convolve(x: Tensor, residual: Tensor | None) -> Tensor:
        pixels = x.float().permute(0, 2, 3, 1)
        pixels = F.pad(pixels, (0, 0, *[size // 2] * 4)) if size > 1 else pixels
        patches = pixels.unfold(1, size, stride).unfold(2, size, stride).permute(0, 1, 2, 4, 5, 3).flatten(3)
        return _finish(multiply(patches.contiguous(), matrix, bias), residual, relu)

    return convolve


def _finish(pixels: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    """Move the channels of (B, Y, X, C) pixels first, add `residual`, and apply the ReLU, all in place."""
    x = pixels.permute(0, 3, 1, 2) if residual is None else residual.add_(pixels.permute(0, 3, 1, 2))
    return x.relu_() if relu else x


def _pack_winograd(weight: Tensor, bias: Tensor, relu: bool) -> PackedConvolution:
    """Each 4 x 4 tile of the output takes 36 matrix products, in place of 144 (Lavin and Gray, 2016)."""

    def build_vandermonde(size: int) -> Tensor:
        powers = torch.tensor(WINOGRAD_POINTS, dtype=torch.float64)[:, None] ** torch.arange(size)
        return torch.cat([powers, torch.eye(size)[-1:]])

    matrices = build_vandermonde(6).inverse().T, build_vandermonde(3), build_vandermonde(4).T
    input_transform, weight_transform, output_transform = (
        torch.kron(matrix.contiguous(), matrix.contiguous()).float() for matrix in matrices
    )
    kernels = (weight_transform @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.size(1), len(weight))

    def convolve(x: Tensor, residual: Tensor | None) -> Tensor:
        batch_size, channels, height, width = x.shape
        padded = F.pad(x.float().permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = (input_transform @ tiles.reshape(36, -1)).view(36, -1, channels) @ kernels
        outputs = (output_transform @ products.flatten(1)).view(4, 4, *tiles.shape[2:5], -1).permute(2, 3, 0, 4, 1, 5)
        result = torch.add(outputs, bias, out=outputs.new_empty(outputs.shape))
        pixels = result.view(batch_size, 4 * tiles.size(3), 4 * tiles.size(4), -1)
        return _finish(pixels[:, :height, :width], residual, relu)

    return convolve
