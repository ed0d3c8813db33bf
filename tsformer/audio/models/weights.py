"""Converts Whisper and AST from Hugging Face's files to our layers."""

import re
from pathlib import Path

import torch

from tsformer.audio.models.ast import AST, CLASS_TOKEN_COUNT
from tsformer.audio.models.encoder import AudioEncoder
from tsformer.audio.models.whisper import Whisper, WhisperEncoder
from tsformer_core.errors import require
from tsformer_core.io.checkpoints import Checkpoint, is_checkpoint_name
from tsformer_core.io.weights import (
    BART_LAYER_PATTERNS,
    HubConfig,
    Weights,
    build_from_weights,
    read_hub_config,
    read_hub_weights,
    read_json,
    validate_hub_config,
)
from tsformer_core.tuning import merge_tunings

AST_TYPE = "audio-spectrogram-transformer"


def pretrained(name: str) -> AudioEncoder:
    """Return a pretrained audio encoder, for a config to fine-tune.

    Args:
        name: An audio checkpoint, or the hub name or the directory of a Whisper or AST model.
    """
    if is_checkpoint_name(path := Path(name).expanduser()):
        network = Checkpoint.load(path, None).network
        encoder = getattr(network, "encoder", None)
        require(isinstance(encoder, AudioEncoder), f"{name} holds no audio encoder")
        merge_tunings(network)
        require(not network.tunings, f"{name} has adapters or prefixes, so its encoder cannot be used alone")
        return encoder.train()  # type: ignore[union-attr, return-value]
    config = read_hub_config(name)
    model_type = config.get("model_type")
    require(model_type in ("whisper", AST_TYPE), f"{name} is of the type {model_type}: audio needs Whisper or AST")
    directory, weights = read_hub_weights(name, needs_tokenizer=False)
    if model_type == AST_TYPE:
        return convert_ast(config | read_json(directory / "preprocessor_config.json"), weights).train()
    return convert_whisper(config, weights).encoder.train()


def convert_whisper(config: HubConfig, weights: Weights) -> Whisper:
    validate_hub_config(config, activation_function="gelu", scale_embedding=False, tie_word_embeddings=True)
    weights = {name.removeprefix("model."): w.flatten(1) if w.ndim == 3 else w for name, w in weights.items()}
    # Whisper's keys have no bias, which would not change the softmax.
    weights |= {
        name[:-6] + "bias": torch.zeros(len(w)) for name, w in weights.items() if name.endswith("k_proj.weight")
    }
    patterns = BART_LAYER_PATTERNS | {
        r"^proj_out.*": "",
        r"\.conv1\.": ".stem.layers.0.",
        r"\.conv2\.": ".stem.layers.1.",
        r"\.embed_positions\.weight": ".positions.table",
        r"\.layer_norm\.": ".stack.norm.",
        r"\.embed_tokens\.": ".embed.",
        r"^decoder\.": "",
    }

    def get_sizes(stack: str) -> tuple[int, int, int]:
        return config[f"{stack}_layers"], config[f"{stack}_attention_heads"], config[f"{stack}_ffn_dim"]

    def build() -> Whisper:
        encoder = WhisperEncoder(
            config["d_model"], *get_sizes("encoder"), config["num_mel_bins"], config["max_source_positions"]
        )
        return Whisper(encoder, config["vocab_size"], config["max_target_positions"], *get_sizes("decoder"))

    return build_from_weights(build, weights, patterns)


def convert_ast(config: HubConfig, weights: Weights) -> AST:
    """The positions of the class tokens are added to those tokens. A classification head is dropped."""
    patch, stride = config["patch_size"], config["time_stride"]
    validate_hub_config(config, hidden_act="gelu", qkv_bias=True, frequency_stride=stride, do_normalize=True)
    weights = {
        re.sub(r"^(audio_spectrogram_transformer\.)?(embeddings\.)?", "", name): w for name, w in weights.items()
    }
    positions = weights.pop("position_embeddings")[0].float()
    class_tokens = torch.cat([weights.pop("cls_token")[0], weights.pop("distillation_token")[0]])
    weights["class_tokens"] = class_tokens + positions[:CLASS_TOKEN_COUNT]
    row_count = (config["num_mel_bins"] - patch) // stride + 1
    weights["positions.table"] = positions[CLASS_TOKEN_COUNT:].unflatten(0, (row_count, -1))
    weights["embed.weight"] = weights.pop("patch_embeddings.projection.weight").flatten(1)
    patterns = {
        r"^classifier.*": "",
        r"^patch_embeddings\.projection": "embed",
        r"\.attention\.attention\.": ".residuals.0.layer.",
        r"\.attention\.output\.dense": ".residuals.0.layer.out",
        r"\.intermediate\.dense": ".residuals.1.layer.up",
        r"\.output\.dense": ".residuals.1.layer.down",
        r"\.layernorm_before": ".residuals.0.norm",
        r"\.layernorm_after": ".residuals.1.norm",
        r"^encoder\.layer\.": "stack.blocks.",
        r"^layernorm": "stack.norm",
    }
    keys = "hidden_size num_hidden_layers num_attention_heads intermediate_size num_mel_bins max_length".split()
    options = {key: config[key] for key in ("mean", "std") if key in config} | {"eps": config["layer_norm_eps"]}
    return build_from_weights(lambda: AST(*(config[key] for key in keys), patch, stride, **options), weights, patterns)  # type: ignore[arg-type, call-arg, misc]
