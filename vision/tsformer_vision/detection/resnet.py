"""DETR's backbone: a bottleneck ResNet (He et al., 2016) whose frozen BatchNorm is folded into its convolutions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core import kernels
from tsformer_core.kernels.convolution import PackedConvolution
from tsformer_core.network import Part
from tsformer_vision.backbones.backbone import Backbone, FeatureInfo


class FoldedResNet(Backbone):
    """It has no normalization layers and no head, so it suits pretrained weights only.

    Args:
        depths: The blocks of each stage. The default is ResNet-50.
        stem_dim: The channels of the stem.
    """

    def __init__(self, depths: Sequence[int] = (3, 4, 6, 3), stem_dim: int = 64) -> None:
        super().__init__(224)
        self.stem, self.stages, input_dim = _Convolution(3, stem_dim, 7, 2), nn.ModuleList(), stem_dim
        for level, depth in enumerate(depths):
            dim = stem_dim * 2**level
            first = _Bottleneck(input_dim, dim, 2 if level else 1)
            self.stages.append(nn.Sequential(first, *(_Bottleneck(4 * dim, dim, 1) for _ in range(depth - 1))))
            input_dim = 4 * dim

    @property
    def feature_info(self) -> list[FeatureInfo]:
        return [FeatureInfo(4 * self.stem.out_channels * 2**level, 4 * 2**level) for level in range(len(self.stages))]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward_intermediates(images, [])[0]

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        x, feature_maps = F.max_pool2d(self.stem(images.contiguous(memory_format=torch.channels_last)), 3, 2, 1), []
        for stage in self.stages:
            feature_maps.append(x := stage(x))
        return x, feature_maps if indices is None else [feature_maps[index] for index in indices]

    def get_stages(self) -> list[list[Part]]:
        return [[stage] for stage in self.stages]

    def pack_convolutions(self, dtype: torch.dtype) -> None:
        """Switch to the fused kernels for inference, where the device has them."""
        for layer in self.modules():
            if isinstance(layer, _Convolution) and layer.bias is not None:
                layer.packed = kernels.pack_convolution(layer.weight, layer.bias, layer.stride[0], layer.relu, dtype)


class _Convolution(nn.Conv2d):
    def __init__(self, input_dim: int, output_dim: int, kernel_size: int, stride: int = 1, relu: bool = True) -> None:
        super().__init__(input_dim, output_dim, kernel_size, stride, kernel_size // 2)
        self.relu = relu
        self.packed: PackedConvolution | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.packed is not None:
            return self.packed(x, residual)
        x = super().forward(x) if residual is None else super().forward(x) + residual
        return x.relu() if self.relu else x


class _Bottleneck(nn.Module):
    def __init__(self, input_dim: int, dim: int, stride: int) -> None:
        super().__init__()
        self.reduce = _Convolution(input_dim, dim, 1)
        self.spatial = _Convolution(dim, dim, 3, stride)
        self.expand = _Convolution(dim, 4 * dim, 1)
        self.shortcut = nn.Identity() if input_dim == 4 * dim else _Convolution(input_dim, 4 * dim, 1, stride, False)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(self.spatial(self.reduce(x)), self.shortcut(x))
