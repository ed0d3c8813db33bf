"""The DETR checkpoints of transformers, in our layers."""

import json
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from tsformer_core.errors import InputError, require
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.weights import Weights, download_snapshot, load_renamed_weights
from tsformer_core.predictor import BasePredictor
from tsformer_vision.detection.detector import Detector
from tsformer_vision.detection.detr import DETR
from tsformer_vision.detection.predictor import DetectionPredictor
from tsformer_vision.detection.resnet import FoldedResNet

BATCH_NORM_EPSILON = 1e-5
NAMES = {
    r"^model\.": "",
    r"^backbone\.(conv_encoder\.)?model\.conv1": "backbone.stem",
    **{rf"^backbone\.(conv_encoder\.)?model\.layer{level + 1}": f"backbone.stages.{level}" for level in range(4)},
    r"\.conv1\.": ".reduce.",
    r"\.conv2\.": ".spatial.",
    r"\.conv3\.": ".expand.",
    r"\.downsample\.0\.": ".shortcut.",
    r"^input_projection": "project",
    r"^query_position_embeddings\.weight": "queries",
    r"^class_labels_classifier": "class_head",
    **{rf"^bbox_predictor\.layers\.{index}": f"box_head.{2 * index}" for index in range(3)},
    r"^decoder\.layernorm": "decoder.norm",
    r"\.layers\.": ".blocks.",
    r"\.(mlp\.)?fc1\.": ".final.up.",
    r"\.(mlp\.)?fc2\.": ".final.down.",
    r"\.(self_attn|encoder_attn|final)\.": r".\1.layer.",
    r"_layer_norm\.": ".norm.",
    r"\.self_attn\.": ".residuals.0.",
    r"\.encoder_attn\.": ".residuals.1.",
    r"^(encoder\.blocks\.\d+)\.final\.": r"\1.residuals.1.",
    r"\.final\.": ".residuals.2.",
    r"\.q_proj\.": ".query.",
    r"\.k_proj\.": ".key.",
    r"\.v_proj\.": ".value.",
    r"\.o(ut)?_proj\.": ".out.",
}


def open_detector(model: PathLike | DetectionPredictor, precision: str = "auto") -> DetectionPredictor:
    """Return the predictor of a checkpoint, or of the hub name or directory of a DETR from transformers."""
    if isinstance(model, BasePredictor) or is_checkpoint_name(Path(model).expanduser()):
        return DetectionPredictor.open(model, precision)
    return DetectionPredictor.open(_convert_detr(str(model)), precision)


def pretrained_detector(name: str) -> Detector:
    """A pretrained detector, for a config.

    Args:
        name: The hub name or the directory of a DETR, such as facebook/detr-resnet-50, or a detector's checkpoint.
    """
    return open_detector(name).network.train()


def _convert_detr(name: str) -> DetectionPredictor:
    directory = download_snapshot(name, "config.json")  # another architecture is rejected before its weights download
    try:
        config = json.loads((directory / "config.json").read_bytes())
        is_plain = config.get("position_embedding_type", "sine") == "sine" and not config.get("dilation")
        is_plain = is_plain and config.get("activation_function", "relu") == "relu"
        require(config.get("model_type") == "detr" and is_plain, f"{name} is not a DETR with an undilated ResNet")
        directory = download_snapshot(name, "*.json", "model.safetensors")
        weights = _fold_batch_norms(load_file(directory / "model.safetensors"))
        processor_path = directory / "preprocessor_config.json"
        processor = json.loads(processor_path.read_bytes()) if processor_path.exists() else {}
    except (OSError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"cannot read the config.json and model.safetensors of {name}: {error}") from error
    depths = [
        sum(bool(re.search(rf"layer{level}\.\d+\.conv1\.weight", key)) for key in weights) for level in range(1, 5)
    ]
    weights["model.input_projection.weight"] = weights["model.input_projection.weight"].flatten(1)
    class_count, stem_dim = (
        len(weights["class_labels_classifier.bias"]) - 1,
        weights["model.input_projection.weight"].size(1) // 32,
    )
    keys = "num_queries d_model encoder_layers decoder_layers encoder_attention_heads encoder_ffn_dim dropout".split()
    with torch.device("meta"):
        network = DETR(FoldedResNet(depths, stem_dim), class_count, *(config[key] for key in keys))
    load_renamed_weights(network, weights, NAMES)

    names, size = config.get("id2label", {}), processor.get("size", 800)
    size = size if isinstance(size, dict) else {"shortest_edge": size, "longest_edge": processor.get("max_size", 1333)}
    metadata = {key: tuple(processor[f"image_{key}"]) for key in ("mean", "std") if f"image_{key}" in processor}
    return DetectionPredictor.from_metadata(
        network.eval(),
        metadata
        | {
            "class_names": [names.get(str(index), str(index)) for index in range(class_count)],
            "image_size": (
                size.get("height") or size.get("shortest_edge", 800),
                size.get("width") or size.get("longest_edge") or 1333,
            ),
            "keeps_aspect_ratio": "height" not in size,
        },
    )


def _fold_batch_norms(weights: Weights) -> Weights:
    for norm in [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]:
        convolution = re.sub(r"downsample\.1$", "downsample.0", re.sub(r"bn(\d)$", r"conv\1", norm))
        gain, bias, mean, variance = (
            weights.pop(f"{norm}.{key}").float() for key in ("weight", "bias", "running_mean", "running_var")
        )
        require(f"{convolution}.weight" in weights, "this DETR is not supported: its backbone is not timm's ResNet")
        scale = gain * (variance + BATCH_NORM_EPSILON).rsqrt()
        weights[f"{convolution}.weight"] = weights[f"{convolution}.weight"] * scale.view(-1, 1, 1, 1)
        weights[f"{convolution}.bias"] = bias - mean * scale
        weights.pop(f"{norm}.num_batches_tracked", None)
    return weights
