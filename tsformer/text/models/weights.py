"""Converts GPT-2, LLaMA, BERT, RoBERTa, T5 and BART from Hugging Face's files to our layers."""

import re
from collections.abc import Callable
from typing import Any

import torch

from tsformer.text.models.architectures import Decoder, Encoder, EncoderDecoder
from tsformer.text.models.parts import TextNetwork
from tsformer_core.errors import require
from tsformer_core.generation.vocabulary import Vocabulary
from tsformer_core.io.weights import (
    BART_LAYER_PATTERNS,
    HubConfig,
    Weights,
    build_from_weights,
    read_hub_config,
    read_hub_weights,
    split_packed_weights,
    validate_hub_config,
)

Conversion = tuple[Callable[..., TextNetwork], dict[str, Any], dict[str, str]]
"""The network's class, its arguments, and the patterns that rename the weights."""

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu-tanh", "gated-silu": "swiglu", "gated-gelu": "geglu"}
LLAMA3_SCALING_KEYS = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
ROPE_SCALING_KEYS = {"default": (), "linear": ("factor",), "llama3": LLAMA3_SCALING_KEYS}
POSITION_OFFSET = 2  # RoBERTa and BART do not use the first rows of their position tables


def load_from_hub(name: str, config: HubConfig | None = None) -> TextNetwork:
    """Load a model by its hub name, or from a directory of its files. `config` is its config.json, if already read."""
    config = config or read_hub_config(name)
    model_type = config.get("model_type")
    require(
        model_type in CONVERTERS, f"{name} is of the type {model_type}, and only these load: {', '.join(CONVERTERS)}"
    )
    directory, weights = read_hub_weights(name)
    network = convert_model(config, weights)
    network.vocabulary = Vocabulary.from_directory(directory, config)
    return network


def convert_model(config: HubConfig, weights: Weights) -> TextNetwork:
    """Build our network from a config and weights as transformers saves them."""
    weights = {re.sub(r"^(transformer|model|bert|roberta)\.", "", name): tensor for name, tensor in weights.items()}
    network_class, arguments, patterns = CONVERTERS[config["model_type"]](config, weights)
    return build_from_weights(lambda: network_class(tokens=config["vocab_size"], **arguments), weights, patterns)


def _convert_gpt2(config: HubConfig, weights: Weights) -> Conversion:
    validate_hub_config(
        config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, tie_word_embeddings=True
    )
    weights |= {name: w.T for name, w in weights.items() if re.search(r"\.c_\w+\.weight", name)}
    split_packed_weights(weights, "c_attn", ("query", "key", "value"))
    arguments = {"longest": config["n_positions"], "width": config["n_embd"], "depth": config["n_layer"]}
    arguments |= {"heads": config["n_head"], "hidden": config.get("n_inner"), "eps": config["layer_norm_epsilon"]}
    arguments |= {"positions": "learned", "feed_forward": _get_feed_forward(config["activation_function"])}
    patterns = {
        r"^(lm_head\.weight|.*\.attn\.(masked_)?bias)$": "",
        r"\.ln_1\.": ".residuals.0.norm.",
        r"\.ln_2\.": ".residuals.1.norm.",
        r"\.attn\.c_proj\.": ".attn.out.",
        r"\.attn\.": ".residuals.0.layer.",
        r"\.mlp\.c_fc\.": ".residuals.1.layer.up.",
        r"\.mlp\.c_proj\.": ".residuals.1.layer.down.",
        r"^h\.": "decoder.stack.blocks.",
        r"^ln_f": "decoder.stack.norm",
        r"^wte": "embed",
        r"^wpe\.weight": "decoder.positions.table",
    }
    return Decoder, arguments, patterns


def _convert_llama(config: HubConfig, weights: Weights) -> Conversion:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    require(rope_type in ROPE_SCALING_KEYS, f"a model with rope_type = {rope_type} is not supported")
    validate_hub_config(config, attention_bias=False, mlp_bias=False)
    arguments = _get_sizes(config) | {"kv_heads": config.get("num_key_value_heads"), "norm": "rms"}
    arguments |= {"feed_forward": _get_feed_forward(f"gated-{config['hidden_act']}"), "bias": False, "dropout": 0.0}
    arguments |= {"rotary_base": (config | rope).get("rope_theta", 10_000.0), "head_width": config.get("head_dim")}
    arguments |= {"rotary_scaling": {key: float(rope[key]) for key in ROPE_SCALING_KEYS[rope_type]} or None}
    arguments |= {"eps": config["rms_norm_eps"], "tied": config.get("tie_word_embeddings", False)}
    patterns = {
        r".*rotary_emb.*": "",
        r"^lm_head\.weight": "" if arguments["tied"] else "unembed.weight",
        r"\.input_layernorm\.": ".residuals.0.norm.",
        r"\.post_attention_layernorm\.": ".residuals.1.norm.",
        **{rf"\.self_attn\.{name[0]}_proj": f".residuals.0.layer.{name}" for name in ("query", "key", "value", "out")},
        r"\.mlp\.(\w+)_proj": r".residuals.1.layer.\1",
        r"^layers\.": "decoder.stack.blocks.",
        r"^norm": "decoder.stack.norm",
        r"^embed_tokens": "embed",
    }
    return Decoder, arguments, patterns


def _convert_bert(config: HubConfig, weights: Weights) -> Conversion:
    """Also RoBERTa. Every token has type 0, so the embedding of that type is added to the position table."""
    validate_hub_config(config, position_embedding_type="absolute", is_decoder=False, tie_word_embeddings=True)
    validate_hub_config(config, hidden_act="gelu")
    classify_tokens = any(name.endswith("ForTokenClassification") for name in config.get("architectures") or ())
    require(
        classify_tokens or weights.keys() & {"cls.predictions.bias", "lm_head.bias"},
        "a BERT or RoBERTa loads only with its masked language modeling head or a token classification head",
    )
    key, offset = "embeddings.position_embeddings.weight", 0 if config["model_type"] == "bert" else POSITION_OFFSET
    weights[key] = weights[key][offset:].float() + weights.pop("embeddings.token_type_embeddings.weight")[0]
    arguments = _get_sizes(config) | {"positions": "learned", "pre_norm": False, "eps": config["layer_norm_eps"]}
    arguments |= {"longest": len(weights[key])}
    if classify_tokens:
        labels = {int(index): label for index, label in config.get("id2label", {}).items()}
        classes = tuple(labels.get(index, f"LABEL_{index}") for index in range(len(weights["classifier.bias"])))
        arguments |= {"classes": classes, "classify_tokens": True}
    patterns = {
        r"^(pooler|cls\.seq_relationship|(cls\.predictions|lm_head)\.decoder|embeddings\.position_ids).*": "",
        r"\.gamma$": ".weight",
        r"\.beta$": ".bias",
        r"\.attention\.self\.": ".residuals.0.layer.",
        r"\.attention\.output\.dense": ".residuals.0.layer.out",
        r"\.attention\.output\.LayerNorm": ".residuals.0.norm",
        r"\.intermediate\.dense": ".residuals.1.layer.up",
        r"\.output\.dense": ".residuals.1.layer.down",
        r"\.output\.LayerNorm": ".residuals.1.norm",
        r"^encoder\.layer\.": "encoder.stack.blocks.",
        r"^embeddings\.word_embeddings": "embed",
        r"^embeddings\.position_embeddings\.weight": "encoder.positions.table",
        r"^embeddings\.LayerNorm": "encoder.entry.0",
        r"^(cls\.predictions\.transform|lm_head)\.dense": "head.0",
        r"^(cls\.predictions\.transform\.LayerNorm|lm_head\.layer_norm)": "head.2",
        r"^(cls\.predictions|lm_head)\.bias": "token_bias",
        r"^classifier": "head",
    }
    return Encoder, arguments, patterns


def _convert_t5(config: HubConfig, weights: Weights) -> Conversion:
    validate_hub_config(config, relative_attention_num_buckets=32, relative_attention_max_distance=128)
    is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    tied = torch.equal(weights.get("lm_head.weight", weights["shared.weight"]), weights["shared.weight"])
    arguments = {"width": config["d_model"], "depth": config["num_layers"], "heads": config["num_heads"]}
    arguments |= {"decoder_depth": config.get("num_decoder_layers"), "head_width": config["d_kv"], "longest": 4096}
    arguments |= {"hidden": config["d_ff"], "feed_forward": _get_feed_forward(config.get("feed_forward_proj", "relu"))}
    arguments |= {"positions": "relative", "norm": "rms", "eps": config["layer_norm_epsilon"], "bias": False}
    arguments |= {"tied": tied, "output_scale": config["d_model"] ** -0.5 if is_scaled else 1.0, "attention_scale": 1.0}
    patterns = {
        r".*(embed_tokens|EncDecAttention\.relative_attention_bias).*": "",
        r"^lm_head\.weight": "" if tied else "unembed.weight",
        r"block\.0\.layer\.0\.SelfAttention\.relative_attention_bias\.weight": "positions.table",
        r"\.block\.(\d+)\.layer\.": r".stack.blocks.\1.residuals.",
        **{rf"\.\w+Attention\.{name[0]}\.": f".layer.{name}." for name in ("query", "key", "value", "out")},
        r"\.DenseReluDense\.wi_0\.": ".layer.gate.",
        r"\.DenseReluDense\.wi(_1)?\.": ".layer.up.",
        r"\.DenseReluDense\.wo\.": ".layer.down.",
        r"\.final_layer_norm": ".stack.norm",
        r"\.layer_norm": ".norm",
        r"^shared": "embed",
    }
    return EncoderDecoder, arguments, patterns


def _convert_bart(config: HubConfig, weights: Weights) -> Conversion:
    heads, hidden, width = config["encoder_attention_heads"], config["encoder_ffn_dim"], config["d_model"]
    validate_hub_config(config, decoder_attention_heads=heads, decoder_ffn_dim=hidden, tie_word_embeddings=True)
    require(
        not weights.pop("final_logits_bias", torch.zeros(1)).any(), "a BART with final_logits_bias is not supported"
    )
    require("classification_head.dense.weight" not in weights, "a BART loads only for generation, not as a classifier")
    weights |= {name: w[POSITION_OFFSET:] for name, w in weights.items() if "embed_positions" in name}
    arguments = {"width": width, "heads": heads, "hidden": hidden, "longest": config["max_position_embeddings"]}
    arguments |= {"depth": config["encoder_layers"], "decoder_depth": config["decoder_layers"], "pre_norm": False}
    arguments |= {"feed_forward": _get_feed_forward(config["activation_function"]), "positions": "learned"}
    arguments |= {"input_scale": width**0.5 if config.get("scale_embedding") else 1.0, "embedding_norm": True}
    patterns = {
        r"^(shared|lm_head|\w+\.embed_tokens)\.weight": "embed.weight",  # a file holds any of these tied copies
        r"\.embed_positions\.weight": ".positions.table",
        r"\.layernorm_embedding": ".entry.0",
    }
    return EncoderDecoder, arguments, patterns | BART_LAYER_PATTERNS


CONVERTERS = {"gpt2": _convert_gpt2, "llama": _convert_llama, "t5": _convert_t5, "bart": _convert_bart}
CONVERTERS |= dict.fromkeys(("bert", "roberta", "xlm-roberta"), _convert_bert)


def _get_sizes(config: HubConfig) -> dict[str, Any]:
    keys = {"longest": "max_position_embeddings", "width": "hidden_size", "depth": "num_hidden_layers"}
    keys |= {"heads": "num_attention_heads", "hidden": "intermediate_size"}
    return {argument: config[key] for argument, key in keys.items()}


def _get_feed_forward(activation: str) -> str:
    require(activation in ACTIVATIONS, f"a model with the activation {activation} is not supported")
    return ACTIVATIONS[activation]
