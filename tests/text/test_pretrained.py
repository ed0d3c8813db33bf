from dataclasses import replace

import pytest
import torch
import transformers as hf
from PIL import Image

import synthetic
import tsformer
from tsformer.text import Decoder, Encoder, EncoderDecoder, Predictor, Sampling
from tsformer.text.models.weights import convert_model
from tsformer_core.errors import InputError
from tsformer_core.generation import generate_sequences

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
T5 = {"vocab_size": 50, "d_model": 32, "d_kv": 6, "d_ff": 40, "num_layers": 2, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0}
BART = {"vocab_size": 50, "d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "scale_embedding": True}
BART |= {"encoder_ffn_dim": 40, "decoder_ffn_dim": 40, "decoder_start_token_id": 0, "forced_eos_token_id": None}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE |= {"original_max_position_embeddings": 128, "rope_theta": 10_000.0}
SMALL = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES, bos_token_id=1, eos_token_id=1)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, num_key_value_heads=2, intermediate_size=40)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**SIZES, intermediate_size=40)),
    "llama-3.1": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**SIZES, intermediate_size=40, rope_parameters=LLAMA3_ROPE)
    ),
    "llama-linear": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**SIZES, intermediate_size=40, rope_parameters={"rope_type": "linear", "factor": 4.0})
    ),
    "roberta": lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**SIZES, intermediate_size=40)),
    "bert-tagger": lambda: hf.BertForTokenClassification(
        hf.BertConfig(**SIZES, intermediate_size=40, num_labels=5, architectures=["BertForTokenClassification"])
    ),
    "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(**BART)),
    "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**T5)),
    "t5-gated": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(**T5, num_decoder_layers=1, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    ),
}
PUBLISHED = {
    "openai-community/gpt2": (hf.AutoModelForCausalLM, "The capital of France is"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (hf.AutoModelForCausalLM, "Gravity is"),
    "google-t5/t5-small": (hf.AutoModelForSeq2SeqLM, "translate English to German: The house is wonderful."),
    "google-bert/bert-base-uncased": (hf.AutoModelForMaskedLM, "The capital of France is [MASK]."),
    "FacebookAI/roberta-base": (hf.AutoModelForMaskedLM, "The capital of France is <mask>."),
    "facebook/bart-large-cnn": (hf.AutoModelForSeq2SeqLM, "The bridge opened in May. It took nine years to build."),
}


def build_pair(name):
    reference = SMALL[name]().eval()
    for weight in reference.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return convert_model(reference.config.to_dict(), reference.state_dict()), reference


@torch.no_grad()
def compute_logit_error(network, reference, tokens, attention_mask, is_relative=True):
    """The largest difference of the logits, by default divided by their largest magnitude."""
    if isinstance(network, Decoder | Encoder):
        actual, expected = (
            network(tokens, attention_mask)[attention_mask],
            reference(tokens, attention_mask=attention_mask).logits[attention_mask],
        )
    else:
        actual, expected = (
            network(tokens, attention_mask, tokens),
            reference(tokens, attention_mask, decoder_input_ids=tokens).logits,
        )
    return ((actual - expected).abs().max() / (expected.abs().max() if is_relative else 1)).item()


@pytest.mark.parametrize("name", SMALL)
def test_logits_equal_transformers(name):
    attention_mask = torch.arange(150) < torch.tensor([[150], [9]])
    assert compute_logit_error(*build_pair(name), torch.randint(2, 50, (2, 150)), attention_mask) < 1e-4


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "bart"])
@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5}, {"num_beams": 3}], ids=str)
@torch.no_grad()
def test_a_left_padded_batch_gets_the_tokens_that_transformers_generates_for_each_prompt(name, options):
    (network, reference), prompts = build_pair(name), torch.randint(2, 50, (3, 7))
    attention_mask = torch.arange(7) >= torch.tensor([[0], [4], [2]])
    sampling = Sampling(repetition_penalty=options.get("repetition_penalty", 1))
    rows = generate_sequences(
        network.prepare_prompt(prompts, attention_mask), 10, [1], sampling, options.get("num_beams", 1)
    )
    for row, prompt, row_mask in zip(rows, prompts, attention_mask, strict=True):
        expected = reference.generate(
            prompt[row_mask][None], max_new_tokens=10, eos_token_id=1, pad_token_id=0, **options
        )[0]
        expected = expected[int(row_mask.sum()) if isinstance(network, Decoder) else 1 :].tolist()
        assert [*row, 1][:10] == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"rope_parameters": {"rope_type": "yarn"}}, "yarn"), ({"num_hidden_layers": 3}, "differs in")],
)
def test_a_variant_that_would_be_computed_wrongly_is_rejected(change, cause):
    reference = SMALL["llama"]()
    with pytest.raises(InputError, match=cause):
        convert_model(reference.config.to_dict() | change, reference.state_dict())


def test_the_command_reads_a_directory_and_names_what_it_cannot_do(command, tmp_path):
    directory = synthetic.save_llama(tmp_path / "model")
    text = tsformer.generate(directory, "The dog", max_tokens=8)
    assert command("generate", directory, "The dog", "--max-tokens", 8).out == text + "\n"
    assert tsformer.generate(directory, "The dog", max_tokens=8, draft=directory) == text
    assert tsformer.generate(directory, "a", chat=True, max_tokens=8) == tsformer.generate(
        directory, "Q: a A:", max_tokens=8
    )
    for options in (["--int8"], ["--precision", "bf16-mixed"], ["--beams", 2], ["--temperature", 1, "--top-p", 0.5]):
        assert (
            command("generate", directory, "", "--max-tokens", 500 if "--int8" in options else 3, *options).status == 0
        )
    hf.MambaConfig().save_pretrained("mamba")
    for arguments, cause in (
        ([directory, "dog " * 200], "reads at most 128"),
        (["mamba", "a"], "of the type mamba"),
        ([directory, "a", "--top-k", 3], "need a --temperature"),
        (["none.ckpt", "a"], "cannot read"),
    ):
        result = command("generate", *arguments)
        assert result.status == 2 and cause in result.err


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models_give_the_logits_and_the_text_of_transformers(hub, name):
    (model_class, prompt), directory = PUBLISHED[name], hub(name)
    predictor, reference = Predictor.open(name), model_class.from_pretrained(directory, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(directory)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    assert predictor.encode([prompt]) == tokens.tolist()
    is_relative = not any(family in name for family in ("roberta", "bart"))
    assert compute_logit_error(predictor.network, reference, tokens, tokens >= 0, is_relative) < 1e-4
    if isinstance(predictor.network, Encoder):
        assert predictor.fill("The capital of France is [MASK].").lower() == "the capital of france is paris."
    else:
        generated = reference.generate(
            tokens, max_new_tokens=30, do_sample=False, num_beams=1, forced_eos_token_id=None
        )[0]
        expected = tokenizer.decode(generated, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert "".join(predictor.stream(prompt, 30)) == expected.removeprefix(
            prompt if isinstance(predictor.network, Decoder) else ""
        )


def test_t5_generates_in_fp16_although_its_feed_forward_overflows_fp16():
    network = EncoderDecoder(width=32, depth=1, positions="relative", norm="rms", feed_forward="geglu", tied=False)
    network.set_vocabulary(synthetic.vocabulary("$A [END]"))
    for weight in (weight for name, weight in network.named_parameters() if ".down." in name):
        weight.data *= 500_000
    Predictor(network).save("t5.ckpt")
    expected = tsformer.generate("t5.ckpt", "The dog", max_tokens=3)
    assert expected and tsformer.generate("t5.ckpt", "The dog", max_tokens=3, precision="16-mixed") == expected
    with pytest.raises(InputError, match="logits are not finite"):
        Predictor(network, "16-mixed").complete(["The dog"])


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}{{ m | tojson }}{% break %}{% endfor %}{{ strftime_now('%Y') }}",
        "{% generation %}{{ messages[0] | tojson(indent=1) }}{% endgeneration %}{{ bos_token }}",
        "{% if tools is not none %}tools{% endif %}{{ eos_token if add_generation_prompt }}",
    ],
)
def test_a_chat_template_renders_as_in_transformers(template):
    vocabulary, message = replace(synthetic.vocabulary(), chat_template=template), "<é & ü>"
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=vocabulary.tokenizer, bos_token="[START]", eos_token="[END]"
    )
    messages, options = [{"role": "user", "content": message}], {"tokenize": False, "add_generation_prompt": True}
    assert vocabulary.apply_chat_template(message) == tokenizer.apply_chat_template(
        messages, chat_template=template, **options
    )


def test_an_exception_in_a_chat_template_is_an_input_error():
    with pytest.raises(InputError, match="needs a system message"):
        replace(
            synthetic.vocabulary(), chat_template="{{ raise_exception('needs a system message') }}"
        ).apply_chat_template("a")


class TransportError(Exception):
    """Like httpx's errors, it is no OSError."""


@pytest.mark.parametrize("arguments", [["generate", "org/model", "a"], ["classify", "resnet18", "."]], ids=str)
def test_a_failed_download_gives_one_line(command, monkeypatch, tmp_path, arguments):
    def fail(*_, **__):
        raise TransportError("peer closed the connection\nmore detail")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("timm.create_model", fail)
    Image.new("RGB", (8, 8)).save("image.png")
    result = command(*arguments)
    assert result.status == 2 and result.err.endswith("peer closed the connection\n") and result.err.count("\n") == 1
