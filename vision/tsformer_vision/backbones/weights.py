"""timm's pretrained weights, in our layers where we have the architecture."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tsformer_core.errors import require
from tsformer_core.io.checkpoints import Checkpoint, is_checkpoint_name
from tsformer_core.io.weights import Weights, rename_weights, report_download_errors, split_packed_weights
from tsformer_core.tuning import merge_tunings
from tsformer_vision.backbones.backbone import Classifier
from tsformer_vision.backbones.swin import Swin
from tsformer_vision.backbones.timm_module import TimmModule
from tsformer_vision.backbones.vit import ViT
from tsformer_vision.data.preprocessing import Preprocessing

# What the modules of a timm model may be, for ours to compute the same.
PLAIN_PARTS = set("Sequential Identity Dropout DropPath Linear Conv2d LayerNorm GELU Mlp PatchEmbed".split())
VIT_PARTS = set("VisionTransformer VisionTransformerDistilled Block Attention LayerScale GluMlp SiLU".split())
SWIN_PARTS = set("SwinTransformer SwinTransformerStage SwinTransformerBlock WindowAttention Softmax".split())
SWIN_PARTS |= set("PatchMerging ClassifierHead SelectAdaptivePool2d FastAdaptiveAvgPool".split())
# Unless it was fine-tuned, the last layer of such a model projects into a text embedding space, and scores no classes.
CONTRASTIVE_MODELS = r"clip|_mci|vitamin|_pe_"

BLOCK_NAMES = {
    r"\.norm1\.": ".residuals.0.norm.",
    r"\.norm2\.": ".residuals.1.norm.",
    r"\.ls1\.gamma": ".residuals.0.gain",
    r"\.ls2\.gamma": ".residuals.1.gain",
    r"\.attn\.proj\.": ".attn.out.",
    r"\.mlp\.fc1\.": ".residuals.1.layer.up.",
    r"\.mlp\.fc2\.": ".residuals.1.layer.down.",
    r"\.mlp\.(gate|up)\.": r".residuals.1.layer.\1.",
}
VIT_NAMES = BLOCK_NAMES | {
    r"\.attn\.": ".residuals.0.layer.",
    r"^(blocks|norm)\.": r"stack.\1.",
    r"^patch_embed\.proj": "embed.project",
}
SWIN_NAMES = BLOCK_NAMES | {
    r"\.attn\.relative_position_bias_table": ".residuals.0.layer.bias.table",
    r"\.attn\.": ".residuals.0.layer.attention.",
    r"^layers\.(\d+)\.blocks": r"stages.\1.stack.blocks",
    r"^layers\.(\d+)\.downsample": r"stages.\1.merge",
    r"\.reduction\.": ".reduce.",
    r"^patch_embed\.proj": "embed.0.project",
    r"^patch_embed\.norm": "embed.1",
    r"^head\.fc": "head",
}


def pretrained(
    name: str, drop_path: float = 0.0, image_size: list[int] | None = None, patch_drop: float = 0.0
) -> Classifier:
    """A pretrained network, with its preprocessing and its class names. ViT, DeiT, DINOv2 and Swin run on our core.

    Args:
        name: A timm name, such as vit_small_patch16_224.augreg_in21k_ft_in1k, or a classifier's checkpoint.
        drop_path: The rate of stochastic depth, for the architectures on our core.
        image_size: Rows and columns, for another architecture that is built for one size.
        patch_drop: For a ViT, the share of the patches that training leaves out.
    """
    if is_checkpoint_name(name):
        require(not (drop_path or image_size or patch_drop), f"{name} is a checkpoint, which takes no other arguments")
        return _load_checkpoint_network(Path(name).expanduser())
    import timm

    require(timm.is_model(name), f"{name} is neither a checkpoint nor a timm model")
    with report_download_errors(f"cannot get the weights of {name}"):
        source: Any = timm.create_model(name, pretrained=True)
    config = source.pretrained_cfg
    network = from_timm(source, drop_path)
    if network is None:
        resized = image_size if config.get("fixed_input_size") else None
        source = timm.create_model(name, pretrained=True, img_size=tuple(resized)) if resized else source
        network = TimmModule(name, source.num_classes, resized, own_head=True, fixed_statistics=True)
        network.body = source
    if isinstance(network, ViT):
        network.patch_drop = patch_drop
        network.update_config(patch_drop=patch_drop)
    require(isinstance(network, ViT) or not patch_drop, f"{name} is no ViT, and cannot drop patches")
    size = tuple(image_size or config["input_size"][1:])
    network.preprocessing = Preprocessing(size, config["mean"], config["std"], config.get("crop_pct", 1.0))
    network.preprocessing = replace(
        network.preprocessing, crop_mode=config.get("crop_mode", "center"), max_cropped_aspect=2.0
    )
    network.class_names = _get_class_names(source)
    return network


def _load_checkpoint_network(path: Path) -> Classifier:
    checkpoint = Checkpoint.load(path, "classification")
    network, metadata = checkpoint.network, checkpoint.metadata
    assert isinstance(network, Classifier)
    merge_tunings(network)
    network.class_names, network.preprocessing = metadata["classes"], Preprocessing(**metadata["preprocessing"])
    return network.train()


def from_timm(source: Any, drop_path: float = 0.0) -> Classifier | None:
    """Our network with the weights of a timm module, or None if that has a part which ours lacks."""
    parts = {type(module).__name__ for module in source.modules()} - PLAIN_PARTS
    weights = dict(source.state_dict())
    with torch.device("meta"):
        if (
            parts <= VIT_PARTS
            and getattr(source, "global_pool", "") == "token"
            and "pos_embed" in weights
            and ("SiLU" in parts) == ("GluMlp" in parts)
        ):
            network, names = _build_vit(source, weights, drop_path), VIT_NAMES
        elif parts <= SWIN_PARTS and "SwinTransformer" in parts:
            network, names = _build_swin(source, weights, drop_path), SWIN_NAMES
        else:
            return None
    split_packed_weights(weights, "qkv", ("query", "key", "value"))
    weights = rename_weights(weights, names)
    expected = network.state_dict()
    if not source.num_classes:
        weights |= {name: torch.zeros(expected[name].shape) for name in ("head.weight", "head.bias")}
    if {name: w.numel() for name, w in weights.items()} != {name: w.numel() for name, w in expected.items()}:
        return None
    network.load_state_dict({name: w.reshape(expected[name].shape).clone() for name, w in weights.items()}, assign=True)
    return network


def _build_vit(source: Any, weights: Weights, drop_path: float) -> Classifier:
    """Also rearranges `weights`: the extra tokens take their own positions in, and the class tokens go last."""
    block, gated = source.blocks[0], type(source.blocks[0].mlp).__name__ == "GluMlp"
    extra = torch.cat([weights.pop(name)[0] for name in ("cls_token", "dist_token", "reg_token") if name in weights])
    positions, class_tokens = weights.pop("pos_embed")[0], 1 + hasattr(source, "dist_token")
    if not source.no_embed_class:
        extra, positions = extra + positions[: len(extra)], positions[len(extra) :]
    weights |= {"extra_tokens": extra.roll(-class_tokens, 0), "positions.table": positions}
    if "head_dist.weight" in weights:  # the mean of two heads is one head over both tokens
        weights["head.weight"] = torch.cat([weights["head.weight"], weights.pop("head_dist.weight")], 1) / 2
        weights["head.bias"] = (weights["head.bias"] + weights.pop("head_dist.bias")) / 2
    if gated and not block.mlp.gate_last:
        split_packed_weights(weights, "fc1", ("gate", "up"))
    return ViT(
        classes=source.num_classes or 1,
        image_size=source.patch_embed.img_size[0],
        patch=source.patch_embed.patch_size[0],
        width=source.embed_dim,
        depth=len(source.blocks),
        heads=block.attn.num_heads,
        hidden=block.mlp.fc2.in_features,
        feed_forward="swiglu" if gated else "gelu",
        class_tokens=class_tokens,
        registers=len(extra) - class_tokens,
        layer_scale=None if isinstance(block.ls1, nn.Identity) else 1.0,
        drop_path=drop_path,
        eps=block.norm1.eps,
    )


def _build_swin(source: Any, weights: Weights, drop_path: float) -> Classifier:
    return Swin(
        classes=source.num_classes or 1,
        image_size=source.patch_embed.img_size[0],
        patch=source.patch_embed.patch_size[0],
        width=source.embed_dim,
        depths=[len(stage.blocks) for stage in source.layers],
        heads=[stage.blocks[0].attn.num_heads for stage in source.layers],
        window=source.layers[0].blocks[0].window_size[0],
        drop_path=drop_path,
    )


def _get_class_names(source: Any) -> list[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := source.pretrained_cfg.get("label_names"):
        return list(names)
    if subset := infer_imagenet_subset(source):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index).split(",")[0] for index in range(source.num_classes)]
    if re.search(CONTRASTIVE_MODELS, "{architecture}.{tag}".format_map(defaultdict(str, source.pretrained_cfg))):
        return []
    return [str(index) for index in range(source.num_classes)]
