"""Converts SmolVLM from Hugging Face's files to our layers."""

from dataclasses import replace

import torch

from tsformer.multimodal.backbones import remove_head
from tsformer.multimodal.vision_language.network import VisionLanguageModel
from tsformer.text.models.weights import convert_model
from tsformer_core.errors import require
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.io.weights import (
    BART_LAYER_PATTERNS,
    HubConfig,
    Weights,
    build_from_weights,
    read_hub_config,
    read_hub_weights,
    read_json,
    skip_allocation,
    validate_hub_config,
)
from tsformer_vision.backbones.vit import ViT

MODEL_TYPES = ("idefics3", "smolvlm")
# A config omits the values that are transformers' defaults.
VISION_DEFAULTS = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16}
VISION_DEFAULTS |= {"image_size": 224, "patch_size": 32}
TEXT_DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "num_attention_heads": 32, "num_hidden_layers": 32}


def load_from_hub(name: str, config: HubConfig | None = None) -> VisionLanguageModel:
    """Load SmolVLM by its hub name, or from a directory of its files. `config` is its config.json, if already read."""
    config = config or read_hub_config(name)
    require(config.get("model_type") in MODEL_TYPES, f"{name} is of the type {config.get('model_type')}, not SmolVLM")
    directory, weights = read_hub_weights(name)
    processor = read_json(directory / "processor_config.json").get("image_processor")
    processor = processor or read_json(directory / "preprocessor_config.json")
    require("size" in processor, f"{name} has no preprocessor_config.json")
    network = convert_smolvlm(config, weights, processor["size"]["longest_edge"])
    validate_hub_config(
        processor, do_image_splitting=True, resample=1, max_image_size={"longest_edge": network.preprocessing.size[0]}
    )
    statistics = {"mean": tuple(processor["image_mean"]), "std": tuple(processor["image_std"])}
    network.preprocessing = replace(network.preprocessing, **statistics)  # type: ignore[arg-type]
    network.language_model.vocabulary = Vocabulary.from_directory(directory, config["text_config"])
    return network


def convert_smolvlm(config: HubConfig, weights: Weights, tiled_size: int) -> VisionLanguageModel:
    def select_weights(prefix: str) -> Weights:
        return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}

    text_config = TEXT_DEFAULTS | config["text_config"] | {"tie_word_embeddings": "lm_head.weight" not in weights}
    validate_hub_config(text_config, model_type="llama")
    text_weights = select_weights("model.text_model.") | {
        f"lm_head.{k}": w for k, w in select_weights("lm_head.").items()
    }
    language_model = convert_model(text_config | {"model_type": "llama"}, text_weights)
    image_encoder = _convert_siglip(VISION_DEFAULTS | config["vision_config"], select_weights("model.vision_model."))
    with skip_allocation():
        network = VisionLanguageModel(
            image_encoder, language_model, "linear", config.get("scale_factor", 2), tiled_size=tiled_size
        )
    projection = weights["model.connector.modality_projection.proj.weight"].float()
    network.projector.load_state_dict({"0.weight": projection}, assign=True)
    return network.eval()


def _convert_siglip(config: HubConfig, weights: Weights) -> ViT:
    validate_hub_config(config, hidden_act="gelu_pytorch_tanh", num_channels=3)
    side = config["image_size"] // config["patch_size"]
    weights["embed.project.weight"] = weights.pop("embeddings.patch_embedding.weight").flatten(1)
    weights["positions.table"] = weights.pop("embeddings.position_embedding.weight").unflatten(0, (side, side))
    weights["extra_tokens"] = torch.zeros(0, config["hidden_size"])
    patterns = BART_LAYER_PATTERNS | {
        r"^encoder\.": "",
        r"^embeddings\.patch_embedding": "embed.project",
        r"^post_layernorm": "stack.norm",
    }
    keys = "image_size patch_size hidden_size num_hidden_layers num_attention_heads intermediate_size".split()
    sizes = dict(
        zip(("image_size", "patch", "width", "depth", "heads", "hidden"), map(config.__getitem__, keys), strict=True)
    )
    options = {"feed_forward": "gelu-tanh", "class_tokens": 0, "eps": config.get("layer_norm_eps", 1e-6)}
    return build_from_weights(lambda: remove_head(ViT(**sizes, **options)), weights, patterns)  # type: ignore[arg-type]
