"""The interface of the detection networks, and the parts that they share."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.inference.precision import Float32Linear
from tsformer_core.layers import Linear
from tsformer_core.network import Network, Part
from tsformer_vision.backbones.backbone import Backbone, FeatureInfo


class Predictions(NamedTuple):
    """(N, B, T, K) logits and (N, B, T, 4) boxes of T queries, from each of N layers. The last is the result.

    A box is its center and its size, as fractions of the image.
    """

    logits: Tensor
    boxes: Tensor


class Denoising(NamedTuple):
    """Noisy copies of the targets, as further queries: (B, N, T) labels and (B, N, T, 4) boxes, in N groups."""

    labels: Tensor
    boxes: Tensor


class Outputs(NamedTuple):
    """The predictions of the object queries, of the pixels that they are selected from, and of `Denoising`."""

    queries: Predictions
    proposals: Predictions | None = None
    denoised: Predictions | None = None


class Detector(Network):
    """Predicts a set of labelled boxes from the feature maps of a backbone.

    Attributes:
        has_background_class: The logits are those of a softmax, with one more class for no object. Otherwise each
            has a sigmoid.
        denoising_query_count: The number of `Denoising` queries to train with.
    """

    has_background_class: ClassVar[bool]
    denoising_query_count = 0
    class_head: nn.Linear

    def __init__(self, backbone: Backbone, feature_indices: Sequence[int]) -> None:
        super().__init__()
        self.backbone, self.feature_indices = backbone, list(feature_indices)
        selected = [backbone.feature_info[index] for index in feature_indices]
        self.feature_info = [
            FeatureInfo(sum(info.channels for info in group), stride)
            for stride, group in groupby(selected, key=lambda info: info.stride)
        ]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the (B, Y, X, D) maps of `feature_info`. Only the backbone's weights affect them."""
        feature_maps = [
            x.permute(0, 2, 3, 1) for x in self.backbone.forward_intermediates(images, self.feature_indices)[1]
        ]
        strides = [self.backbone.feature_info[index].stride for index in self.feature_indices]
        groups = [
            [x for _, x in group] for _, group in groupby(zip(strides, feature_maps, strict=True), lambda x: x[0])
        ]
        # The blocks of a ViT have one stride, and activations of very different magnitudes.
        return [
            torch.cat([F.layer_norm(x, x.shape[3:]) for x in group], 3) if len(group) > 1 else group[0]
            for group in groups
        ]

    def forward(self, images: Tensor) -> Outputs:
        """Detect objects in (B, 3, Y, X) normalized images."""
        return self.decode_features(self.extract_features(images))

    def decode_features(self, feature_maps: list[Tensor], denoising: Denoising | None = None) -> Outputs:
        raise NotImplementedError

    def reset_head(self, num_classes: int) -> None:
        """Replace the parts that depend on the number of classes."""
        raise NotImplementedError

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Return the probability of each class of objects."""
        return logits.float().softmax(-1)[..., :-1] if self.has_background_class else logits.float().sigmoid()

    def get_head_modules(self) -> list[Part]:
        return [module for name, module in self.named_children() if name.endswith("_head")]


def build_box_head(embed_dim: int) -> nn.Sequential:
    """Three linear layers. The last stays in fp32: in bf16, a box would be off by pixels."""
    hidden_layers = [Linear(embed_dim, embed_dim), nn.ReLU(), Linear(embed_dim, embed_dim), nn.ReLU()]
    return nn.Sequential(*hidden_layers, Float32Linear(nn.Linear(embed_dim, 4)))


def encode_coordinates(coordinates: Tensor, embed_dim: int) -> Tensor:
    """Return (..., D) sinusoids of (..., N) coordinates from 0 to 1. Each takes an equal part of `embed_dim`."""
    dim = embed_dim // coordinates.size(-1)
    wavelengths = 10_000 ** (torch.arange(0, dim, 2, device=coordinates.device) / dim)
    angles = 2 * torch.pi * coordinates[..., None] / wavelengths
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)


def build_pixel_coordinates(grid: Sequence[int], offset: float, device: torch.device) -> Tensor:
    """Return the (1, Y * X, 2) x and y of each pixel, as fractions. An `offset` of 0.5 gives their centers."""
    y, x = ((torch.arange(side, device=device) + offset) / side for side in grid)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2).view(1, -1, 2)
