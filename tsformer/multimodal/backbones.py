"""Uses any image backbone as a part of another network."""

from collections.abc import Sequence

from torch import Tensor, nn

from tsformer_vision.backbones.backbone import Backbone
from tsformer_vision.backbones.vit import ViT


def remove_head[B: Backbone](backbone: B) -> B:
    """The head would get no gradient, which DDP rejects."""
    heads = backbone.get_head_modules()
    for name, module in list(backbone.named_modules()):
        if any(module is head for head in heads):
            backbone.set_submodule(name, nn.Identity())
    return backbone


def compute_feature_maps(backbone: Backbone, images: Tensor, indices: Sequence[int] = (-1,)) -> list[Tensor]:
    """Return the (B, Y, X, D) maps at `indices` of `feature_info`. The backbone's last map has its final norm."""
    features, feature_maps = backbone.forward_intermediates(images, indices)
    feature_maps = [x.permute(0, 2, 3, 1) for x in feature_maps]
    last = feature_maps[-1]
    if features.ndim == 3:  # our ViT has its class tokens last, and timm's have them first
        count = last.size(1) * last.size(2)
        features = (features[:, :count] if isinstance(backbone, ViT) else features[:, -count:]).unflatten(
            1, last.shape[1:3]
        )
    elif features.shape != last.shape:
        features = features.permute(0, 2, 3, 1)
    is_final = indices[-1] in (-1, len(backbone.feature_info) - 1) and features.shape == last.shape
    return [*feature_maps[:-1], features if is_final else last]
