"""Tiny random Whisper and SmolVLM models, saved as transformers saves them."""

import json
from pathlib import Path

import torch
import transformers as hf

import synthetic

SMOLVLM_TOKENS = ["<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>"]
SMOLVLM_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
SMOLVLM_TEMPLATE = (
    "{% for message in messages %}User:{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<end_of_utterance>{% endfor %}Assistant:"
)


def add_noise(model):
    """As after pretraining, no bias is zero and no gain is one."""
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def save_whisper(directory):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"decoder_start_token_id": 300, "eos_token_id": 1, "pad_token_id": 1, "bos_token_id": 1}
    config = hf.WhisperConfig(vocab_size=306, d_model=16, max_target_positions=16, **sizes, **tokens)
    model = add_noise(hf.WhisperForConditionalGeneration(config))
    model.generation_config = hf.GenerationConfig(
        **tokens,
        max_length=16,
        is_multilingual=True,
        lang_to_id={"<|en|>": 301, "<|de|>": 302},
        task_to_id={"transcribe": 303, "translate": 304},
        no_timestamps_token_id=305,
        suppress_tokens=[*range(4, 70), *range(300, 306)],
        begin_suppress_tokens=[1],
    )
    model.save_pretrained(directory)
    synthetic.vocabulary().tokenizer.save(str(Path(directory, "tokenizer.json")))
    return model


def save_smolvlm(directory):
    tokenizer = synthetic.vocabulary("$A").tokenizer
    tokenizer.add_special_tokens(SMOLVLM_TOKENS)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.Idefics3Config(
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
        text_config=sizes | {"model_type": "llama", "vocab_size": 340, "eos_token_id": 1, "pad_token_id": 0},
        image_token_id=tokenizer.token_to_id("<image>"),
        pad_token_id=0,
    )
    model = add_noise(hf.Idefics3ForConditionalGeneration(config))
    model.lm_head.weight.data[:262] = model.lm_head.weight.data[300:] = 0  # so that it generates whole characters
    model.save_pretrained(directory)
    tokenizer.save(str(Path(directory, "tokenizer.json")))
    settings = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    settings |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    Path(directory, "preprocessor_config.json").write_text(json.dumps(settings))
    Path(directory, "chat_template.jinja").write_text(SMOLVLM_TEMPLATE)
    image_processor, wrapped = (
        hf.Idefics3ImageProcessorPil(**settings),
        hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer),
    )
    return model, hf.Idefics3Processor(image_processor, wrapped, image_seq_len=4, chat_template=SMOLVLM_TEMPLATE)
