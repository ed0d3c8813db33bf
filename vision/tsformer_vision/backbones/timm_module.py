"""Any other timm architecture, as timm's own module."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn

from tsformer_core.errors import require
from tsformer_core.layers import Linear
from tsformer_core.network import Part, collect_parameters, find_linear_layers
from tsformer_vision.backbones.backbone import Classifier, FeatureInfo


class TimmModule(Classifier):
    """timm's features under our head.

    Args:
        name: A name that timm lists.
        classes: The number of classes.
        image_size: The height and width of the input, for an architecture that is built for one size.
        own_head: Keep timm's classifier, whatever its form, until `reset_head` replaces it.
        fixed_statistics: BatchNorm keeps its pretrained statistics, which small batches would only disturb.
    """

    def __init__(
        self,
        name: str,
        classes: int = 1000,
        image_size: list[int] | None = None,
        own_head: bool = False,
        fixed_statistics: bool = False,
    ) -> None:
        import timm

        super().__init__(224)
        # A prefix such as hf-hub: would let a checkpoint reach the network.
        require(re.fullmatch(r"[\w.]+", name) and timm.is_model(name), f"timm has no model named {name!r}")
        options: dict[str, Any] = {"img_size": tuple(image_size)} if image_size else {}
        self.body: Any = timm.create_model(name, num_classes=classes if own_head else 0, **options)
        self.head = Linear(self._get_feature_dim(), classes) if not own_head else torch.nn.Identity()  # type: ignore[assignment]
        self.register_load_state_dict_pre_hook(_drop_unused_adapters)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules() if self.init_args["fixed_statistics"] else ():
            if getattr(layer, "track_running_stats", False):
                layer.eval()
        return self

    @property
    def feature_info(self) -> list[FeatureInfo]:
        require(
            hasattr(self.body, "forward_intermediates"),
            f"{self.init_args['name']} has no intermediate feature maps: choose another backbone",
        )
        return [FeatureInfo(info["num_chs"], info["reduction"]) for info in self.body.feature_info]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.body.forward_features(images)

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        features, feature_maps = self.body.forward_intermediates(images)
        return features, feature_maps if indices is None else [feature_maps[index] for index in indices]

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        if self.init_args["own_head"]:
            return self.body.forward_head(features, pre_logits=pre_logits)
        pooled = self.body.forward_head(features)
        return pooled if pre_logits else self.head(pooled)

    def features(self, images: Tensor) -> Tensor:
        return super().features(images) if self.init_args["own_head"] else self.body(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images) if self.init_args["own_head"] else super().forward(images)

    def reset_head(self, class_names: list[str]) -> None:
        if self.init_args["own_head"]:
            self.update_config(own_head=False)
            weights, headless = self.body.state_dict(), TimmModule(**self.init_args)
            for tuning in self.tunings:
                headless.tune(tuning)
            headless.body.load_state_dict(weights, strict=False)
            self.body, self.head = headless.body, headless.head
        super().reset_head(class_names)

    def get_head_modules(self) -> list[Part]:
        classifier = self.body.get_classifier() if self.init_args["own_head"] else self.head
        return list(classifier) if isinstance(classifier, tuple) else [classifier]  # a distilled model has two

    def get_stages(self) -> list[list[Part]]:
        """timm's own groups for layer decay, of which the first is the stem."""
        from timm.models import group_parameters

        if not hasattr(self.body, "group_matcher"):
            return []
        groups = group_parameters(self.body, self.body.group_matcher(coarse=False), return_values=True)
        head_parameters = collect_parameters(self.get_head_modules())
        stages = [[weight for weight in groups[depth] if weight not in head_parameters] for depth in sorted(groups)[1:]]
        return [stage for stage in stages if stage]

    def get_adapter_targets(self) -> dict[str, nn.Linear]:
        """The linear layers that a forward pass calls. Some of timm's modules only read a layer's weight."""
        for module in self.body.modules():
            if hasattr(module, "qkv_bias_separate"):  # SwinV2, BEiT and EVA then call qkv, with the same result
                module.qkv_bias_separate = True
        layers, called = find_linear_layers(self.body), set()
        size = self.init_args["image_size"] or self.body.pretrained_cfg["input_size"][1:]
        with ExitStack() as stack, torch.enable_grad():  # without gradients, torch's attention takes a fused path
            stack.callback(self.train, self.training)
            for layer in layers.values():
                stack.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.add(layer)))
            self.eval().body(next(self.parameters()).new_zeros(1, 3, *size).requires_grad_())
        return {f"body.{name}": layer for name, layer in layers.items() if layer in called}

    def _get_feature_dim(self) -> int:
        return int(getattr(self.body, "head_hidden_size", self.body.num_features))


def _drop_unused_adapters(network: TimmModule, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Format 1 checkpoints hold LoRA weights for layers that are never called. Those are untrained, so `up` is zero."""
    expected = network.state_dict(prefix=prefix)
    for name in [name for name in weights if name.startswith(prefix) and name.endswith(".up.weight")]:
        if name not in expected and not weights[name].any():
            del weights[name], weights[name.removesuffix("up.weight") + "down.weight"]
