"""A predictor as a directory that `timm.create_model("local-dir:DIRECTORY", pretrained=True)` loads."""

import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike, create_output_directory, validate_outputs, write_atomically
from tsformer_core.io.weights import Weights, rename_weights
from tsformer_vision.backbones.swin import Swin
from tsformer_vision.backbones.timm_module import TimmModule
from tsformer_vision.backbones.vit import ViT
from tsformer_vision.classification.graph import load_samples
from tsformer_vision.classification.predictor import Predictor

log = logging.getLogger(__name__)

FILE_NAMES = ("config.json", "model.safetensors")
MAX_SAMPLES = 16
VIT_SIZES = {192: "tiny", 384: "small"}
TIMM_NAMES = {
    r"\.residuals\.0\.norm\.": ".norm1.",
    r"\.residuals\.1\.norm\.": ".norm2.",
    r"\.residuals\.0\.gain": ".ls1.gamma",
    r"\.residuals\.1\.gain": ".ls2.gamma",
    r"\.residuals\.0\.layer\.bias\.table": ".attn.relative_position_bias_table",
    r"\.residuals\.0\.layer\.(attention\.)?": ".attn.",
    r"\.attn\.out\.": ".attn.proj.",
    r"\.residuals\.1\.layer\.down\.": ".mlp.fc2.",
    r"\.residuals\.1\.layer\.": ".mlp.",
    r"^stack\.": "",
    r"^stages\.(\d+)\.stack\.": r"layers.\1.",
    r"^stages\.(\d+)\.merge\.": r"layers.\1.downsample.",
    r"\.reduce\.": ".reduction.",
    r"^embed\.(0\.)?project": "patch_embed.proj",
    r"^embed\.1": "patch_embed.norm",
}


def export_to_timm(model: PathLike, directory: PathLike, images: PathLike | None, tolerance: float) -> float:
    """Write the weights with the calibration folded into the head, and return their largest difference in timm."""
    predictor = Predictor.open(model)
    predictor.validate_classes()
    network, paths = predictor.network.eval(), [Path(directory, name) for name in FILE_NAMES]
    require(not Path(directory).is_file(), f"{directory} is a file: --format timm writes a directory")
    validate_outputs(*paths if Path(directory).is_dir() else [directory], inputs=[model])
    require(
        paths[1].exists() or not paths[0].exists(), f"{paths[0]} exists and is no model's: choose another directory"
    )
    require(not network.tunings, "timm has no adapters, prefixes or experts: export this model as ONNX")
    inputs = network.preprocessing.normalize(load_samples(predictor, images, MAX_SAMPLES))

    with tempfile.TemporaryDirectory() as staging, torch.no_grad(), torch.random.fork_rng(devices=[]):
        architecture, model_args = _describe_architecture(network)
        converted: Any = timm.create_model(architecture, num_classes=len(network.class_names), **model_args)
        _copy_weights(network, converted)
        _fold_output_transform(converted, *predictor.get_output_transform())
        config = _build_config(predictor, architecture, model_args, converted.pretrained_cfg)
        Path(staging, FILE_NAMES[0]).write_text(json.dumps(config, indent=2) + "\n")
        save_file(
            {name: weight.contiguous() for name, weight in converted.state_dict().items()}, Path(staging, FILE_NAMES[1])
        )

        actual = predictor.activate(timm.create_model(f"local-dir:{staging}", pretrained=True).eval()(inputs))
        errors = (actual - predictor.postprocess(network(inputs))) / torch.tensor(predictor.output_scales)
        difference = errors.abs().max().item()
        require(
            difference <= tolerance,
            f"timm's {architecture} differs from this model by {difference:.2g}, over --tolerance {tolerance}, "
            "so nothing was written: export it as ONNX",
        )
        create_output_directory(directory)
        with write_atomically(paths[0]) as config_path, write_atomically(paths[1]) as weights_path:
            for name, path in zip(FILE_NAMES, (config_path, weights_path), strict=True):
                shutil.copyfile(Path(staging, name), path)
    log.info(f"saved {directory} as timm's {architecture}, whose outputs are within {difference:.2g} of this model's")
    return difference


def _describe_architecture(network: Any) -> tuple[str, dict[str, Any]]:
    """Return a timm architecture, and the arguments that give it the shape of `network` at its image size."""
    arguments, size = network.init_args, list(network.preprocessing.size)
    if type(network) is TimmModule:
        return arguments["name"].partition(".")[0], {"img_size": arguments["image_size"]} if arguments[
            "image_size"
        ] else {}
    if type(network) not in (ViT, Swin):
        raise InputError(f"timm has no equivalent of {type(network).__name__}: export it as ONNX")
    patch, width = arguments["patch"], arguments["width"]
    require(
        not any(side % patch for side in size), f"timm needs an image size that is a multiple of {patch}, not {size}"
    )
    shared = {"img_size": size, "patch_size": patch, "embed_dim": width, "num_heads": arguments["heads"]}
    if type(network) is Swin:
        return "swin_tiny_patch4_window7_224", shared | {
            "depths": arguments["depths"],
            "window_size": arguments["window"],
        }
    is_gated, size_name = arguments["feed_forward"] == "swiglu", VIT_SIZES.get(width, "base")
    intermediate_size = (arguments["hidden"] or 4 * width) * (2 if is_gated else 1)
    mlp_ratio = (intermediate_size + 0.5 * bool(intermediate_size % width)) / width  # timm rounds the product down
    shared |= {"depth": arguments["depth"], "mlp_ratio": mlp_ratio, "init_values": arguments["layer_scale"]}
    shared |= {"reg_tokens": arguments["registers"]}
    if arguments["class_tokens"] == 2:
        return f"deit_{size_name}_distilled_patch16_224", shared
    return "vit_giant_patch14_dinov2" if is_gated else f"vit_{size_name}_patch16_224", shared


def _copy_weights(network: Any, model: Any) -> None:
    if isinstance(network, TimmModule):
        weights = dict(network.body.state_dict())
        if not network.init_args["own_head"]:
            names = {module: name for name, module in model.named_modules()}
            for head in _get_heads(model):
                weights |= {f"{names[head]}.{name}": weight for name, weight in network.head.state_dict().items()}
    else:
        weights = _pack_projections(rename_weights(dict(network.state_dict()), TIMM_NAMES))
        (_arrange_vit_weights if isinstance(network, ViT) else _arrange_swin_weights)(network, model, weights)
    expected = model.state_dict()
    require(
        {name: weight.numel() for name, weight in weights.items()} == {name: w.numel() for name, w in expected.items()},
        "timm has no architecture with the layers of this model: export it as ONNX",
    )
    model.load_state_dict({name: weight.reshape(expected[name].shape) for name, weight in weights.items()})


def _pack_projections(weights: Weights) -> Weights:
    """timm stores the query, key and value as one matrix, and so the two inputs of a gated feed-forward."""
    for packed_name, part_names in (("qkv", ("query", "key", "value")), ("fc1", ("gate", "up")), ("fc1", ("up",))):
        for name in [name for name in weights if f".{part_names[0]}." in name]:
            parts = [weights.pop(name.replace(f".{part_names[0]}.", f".{part}.")) for part in part_names]
            weights[name.replace(f".{part_names[0]}.", f".{packed_name}.")] = torch.cat(parts)
    return weights


def _arrange_vit_weights(network: Any, model: Any, weights: Weights) -> None:
    """timm puts the class tokens first, and takes positions at one size. Ours already include the tokens' positions."""
    tokens, class_token_count = weights.pop("extra_tokens"), network.class_tokens
    register_count, width = len(tokens) - class_token_count, tokens.size(1)
    weights |= dict(zip(("cls_token", "dist_token"), tokens[register_count:], strict=False))
    weights |= {"reg_token": tokens[:register_count]} if register_count else {}
    positions = network.positions(torch.zeros(1, *model.patch_embed.grid_size, width))
    weights["pos_embed"] = torch.cat([torch.zeros_like(tokens), positions.reshape(-1, width)])
    del weights["positions.table"]
    if class_token_count == 2:  # timm averages a head for each token
        weights["head.weight"], weights["head_dist.weight"] = (2 * weights["head.weight"]).chunk(2, 1)
        weights["head_dist.bias"] = weights["head.bias"]


def _arrange_swin_weights(network: Any, model: Any, weights: Weights) -> None:
    """timm shrinks a window that is larger than its grid, and with it the table of relative positions."""
    weights["head.fc.weight"], weights["head.fc.bias"] = weights.pop("head.weight"), weights.pop("head.bias")
    for name in [name for name in weights if name.endswith("relative_position_bias_table")]:
        window_size, side = model.get_submodule(name.rpartition(".")[0]).window_size, 2 * network.window - 1
        top, left = (network.window - length for length in window_size)
        weights[name] = weights[name].reshape(side, side, -1)[top : side - top, left : side - left]


def _get_heads(model: Any) -> tuple[Any, ...]:
    heads = model.get_classifier()
    heads = heads if isinstance(heads, tuple) else (heads,)
    is_affine = all(isinstance(head, nn.Linear | nn.Conv2d) and head.bias is not None for head in heads)
    require(is_affine, "the head of this timm architecture is no linear layer: export the model as ONNX")
    return heads


def _fold_output_transform(model: Any, scale: Tensor, offset: Tensor) -> None:
    for head in _get_heads(model):
        head.weight *= scale.view(-1, *[1] * (head.weight.ndim - 1))
        head.bias.copy_(head.bias * scale + offset)


def _build_config(
    predictor: Predictor, architecture: str, model_args: dict[str, Any], defaults: dict[str, Any]
) -> dict[str, Any]:
    preprocessing, class_names = predictor.network.preprocessing, predictor.network.class_names
    pretrained_cfg = {name: defaults.get(name) for name in ("fixed_input_size", "first_conv", "classifier")}
    pretrained_cfg |= {"input_size": [3, *preprocessing.size], "mean": preprocessing.mean, "std": preprocessing.std}
    pretrained_cfg |= {"interpolation": "bicubic", "crop_pct": preprocessing.crop, "crop_mode": preprocessing.crop_mode}
    config = {"architecture": architecture, "num_classes": len(class_names), "label_names": class_names}
    return config | {"task_type": predictor.task_type, "model_args": model_args, "pretrained_cfg": pretrained_cfg}
