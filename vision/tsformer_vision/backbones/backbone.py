"""The interface of the image networks, and the patch embedding that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from tsformer_core.layers import Linear
from tsformer_core.network import Network
from tsformer_vision.data.preprocessing import Preprocessing


class FeatureInfo(NamedTuple):
    """The channel count of a feature map, and its stride in pixels."""

    channels: int
    stride: int


class Backbone(Network):
    """An image encoder that other networks can take as an argument.

    Attributes:
        preprocessing: The resizing and normalization that the weights expect.
    """

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.preprocessing = Preprocessing((image_size, image_size))

    @property
    def feature_info(self) -> list[FeatureInfo]:
        """One entry for each feature map that `forward_intermediates` can return."""
        raise NotImplementedError

    def forward_features(self, images: Tensor) -> Tensor:
        """Unpooled features of (B, C, Y, X) normalized images, in the layout that `forward_head` takes."""
        raise NotImplementedError

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return `forward_features`, and the (B, D, Y, X) feature maps at `indices` of `feature_info`, or all."""
        raise NotImplementedError

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        """Pool the result of `forward_features`, and return (B, K) logits, or with `pre_logits` (B, D) embeddings."""
        raise NotImplementedError


class Classifier(Backbone):
    """A backbone with a linear head. A subclass that is only used to classify needs only `features`.

    Attributes:
        class_names: The name of each output, where the weights came with names.
    """

    head: nn.Linear

    def __init__(self, image_size: int) -> None:
        super().__init__(image_size)
        self.class_names: list[str] = []

    def features(self, images: Tensor) -> Tensor:
        """(B, C, Y, X) normalized images of any size, to (B, D) pooled embeddings."""
        return self.forward_head(self.forward_features(images), pre_logits=True)

    def forward(self, images: Tensor) -> Tensor:
        """(B, K) logits."""
        return self.head(self.features(images))

    def compute_attention_map(self, images: Tensor) -> Tensor | None:
        """(B, Y, X): the weight of each patch in the last attention. None for a network without one."""
        return None

    def reset_head(self, class_names: list[str]) -> None:
        """Replace the head with a zero-initialized one for these classes."""
        self.head = Linear(self.head.in_features, len(class_names), device=self.head.weight.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.class_names = class_names
        self.update_config(classes=len(class_names))


def select_feature_maps(feature_maps: list[Tensor], indices: Sequence[int] | None) -> list[Tensor]:
    """Select from (B, Y, X, D) feature maps, and move their channels first."""
    selected = feature_maps if indices is None else [feature_maps[index] for index in indices]
    return [x.permute(0, 3, 1, 2) for x in selected]


class PatchEmbedding(nn.Module):
    """Square patches, each through one linear layer: the same as a strided convolution, and faster on the CPU."""

    def __init__(self, channels: int, patch: int, width: int) -> None:
        super().__init__()
        self.patch = patch
        self.project = Linear(channels * patch * patch, width)

    def forward(self, images: Tensor) -> Tensor:
        """(B, C, Y, X) to (B, Y / patch, X / patch, D). Sides are padded to whole patches."""
        image_height, image_width = images.shape[2:]
        if image_height % self.patch or image_width % self.patch:
            images = F.pad(images, (0, -image_width % self.patch, 0, -image_height % self.patch))
        patches = images.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        return self.project(patches.permute(0, 2, 4, 1, 3, 5).flatten(3))
