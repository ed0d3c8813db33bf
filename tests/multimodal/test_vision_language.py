import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

import synthetic
import tsformer
from recipes import SHORT, find_checkpoint
from tiny_models import save_smolvlm
from tsformer.multimodal import VisionLanguageModel, VisionLanguagePredictor, VisualQuestions
from tsformer.multimodal.samples import write_questions
from tsformer.multimodal.vision_language.network import IMAGE_TOKEN
from tsformer.multimodal.vision_language.prompts import PromptFormat
from tsformer.text import Decoder
from tsformer_core.errors import InputError
from tsformer_vision import Swin, ViT
from tuning_checks import TUNINGS, check_tuning


def create_image(width=50, height=40):
    return Image.fromarray((np.arange(height * width * 3) * 7 % 256).astype(np.uint8).reshape(height, width, 3))


def prepare_reference_inputs(processor, image, question, **options):
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor(text=text, images=[image], return_tensors="pt", **options)


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("smolvlm")
    return directory, *save_smolvlm(directory)


@settings(max_examples=15)
@given(width=st.integers(1, 150), height=st.integers(1, 150), size=st.sampled_from([20, 32, 70, 96]))
def test_the_tiles_and_the_prompt_equal_those_of_transformers(smolvlm, width, height, size):
    (directory, reference, processor), image = smolvlm, create_image(width, height)
    network = VisionLanguagePredictor.open(directory).network
    network.tiled_size = size
    tokens, pixels = PromptFormat.from_network(network).encode_prompt("The dog", image)
    expected = prepare_reference_inputs(processor, image, "The dog", size={"longest_edge": size})
    assert [reference.config.image_token_id if x == IMAGE_TOKEN else x for x in tokens] == expected.input_ids[
        0
    ].tolist()
    assert_close(network.preprocessing.normalize(pixels), expected.pixel_values[0])


@pytest.mark.parametrize("beams", [1, 2])
@torch.no_grad()
def test_smolvlm_gives_the_logits_and_the_text_of_transformers(smolvlm, command, beams):
    directory, reference, processor = smolvlm
    inputs, network = (
        prepare_reference_inputs(processor, create_image(), "a"),
        tsformer.load_predictor(directory).network,
    )
    tokens = inputs.input_ids.masked_fill(inputs.input_ids == reference.config.image_token_id, IMAGE_TOKEN)
    assert_close(network(tokens, inputs.pixel_values[0]), reference(**inputs).logits, atol=1e-4, rtol=0)
    generated = reference.generate(**inputs, max_new_tokens=8, num_beams=beams)[0, tokens.size(1) :].tolist()
    expected = "".join(network.language_model.vocabulary.decode_stream(generated)).lstrip()
    assert expected and tsformer.generate(directory, "a", image=create_image(), max_tokens=8, beams=beams) == expected


def test_the_command_names_what_it_cannot_do(smolvlm, command):
    create_image().save("a.png")
    for options in ([], ["--image", "a.png", "--int8"], ["--image", "a.png", "--precision", "bf16-mixed"]):
        assert command("generate", smolvlm[0], "a", "--max-tokens", 2, *options).status == 0
    for arguments, cause in (
        ([smolvlm[0], "a", "--image", "none.png"], "cannot read none.png"),
        ([smolvlm[0], "a", "--image", "a.png", "--image-size", 500], "from 1 to 96"),
        ([synthetic.save_llama(Path("llama")), "a", "--image", "a.png"], "takes no --image"),
    ):
        result = command("generate", *arguments)
        assert result.status == 2 and cause in result.err


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("encoder", ["vit", "swin"])
def test_every_tuning_trains_the_model(tuning, encoder):
    backbone = ViT(3, 16, 4, 16, 2, 2) if encoder == "vit" else Swin(3, 16, 2, 8, (1, 1), (2, 2), 4)
    network = VisionLanguageModel(backbone, Decoder(tokens=9, width=16, depth=2), pixel_shuffle=2)
    tokens, images = torch.tensor([[1, *[IMAGE_TOKEN] * 4, 2]] * 2), torch.randn(2, 3, 16, 16)
    check_tuning(network, TUNINGS[tuning], lambda model: model(tokens, images))


def test_a_table_json_lines_and_llava_conversations_give_the_same_examples():
    create_image().save("a.png")
    records = [
        {"image": "a.png", "question": "Why, é?", "answer": "007"},
        {"image": "a.png", "question": "b", "answer": "NA"},
    ]
    turns = [{"value": text} for text in ("<image>\nWhy, é?", "007", "b", "NA")]
    Path("a.csv").write_bytes(f"Title\r\n{pd.DataFrame(records).to_csv(sep=';')}".encode("utf-16"))
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("a.json").write_text(json.dumps([{"image": "a.png", "conversations": turns}]))
    for name in ("a.csv", "a.jsonl", "a.json"):
        assert [x[1:] for x in VisualQuestions(name).listing.splits["train"]] == [("Why, é?", "007"), ("b", "NA")]
    Path("a.json").write_text("[1]")
    with pytest.raises(InputError, match="as JSON records"):
        VisualQuestions("a.json").list_examples(Path("a.json"))


def test_swapping_gives_every_held_out_question_another_image():
    path = str(write_questions(Path("data"), 2, 2, 5))
    original, swapped = (VisualQuestions(path, swap).dataset.splits for swap in (False, True))
    assert original["train"] == swapped["train"]
    assert all(a.source != b.source and a[1:] == b[1:] for a, b in zip(original["test"], swapped["test"], strict=True))


def test_the_first_stage_trains_the_projector_and_the_second_the_language_model(command, configs, small_hub):
    options = [*SHORT, "--data.path", write_questions(Path("data"), 4, 2, 2)]
    assert command("fit", "--config", configs / "llava_projector.yaml", *options).status == 0
    options = ["--config", configs / "llava_lora.yaml", *options]
    assert command("fit", *options).status == 0 and "test_accuracy" in command("test", *options).out
    assert pd.read_csv(io.StringIO(command("predict", *options).out)).columns.tolist() == [
        "image",
        "question",
        "answer",
    ]
    before, after = (
        tsformer.load_predictor(find_checkpoint(f"runs/llava_{x}")).network.state_dict() for x in ("projector", "lora")
    )
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"projector", "language_model"}


def test_the_lora_recipe_fine_tunes_smolvlm_on_tiles(command, configs, smolvlm):
    options = [*SHORT, "--data.path", write_questions(Path("data"), 4, 2, 2), "--model.network.name", smolvlm[0]]
    assert command("fit", "--config", configs / "llava_lora.yaml", *options).status == 0
    predictor = tsformer.load_predictor(find_checkpoint())
    assert predictor.network.tiled_size == 96 and predictor.predict([(create_image(), "a")], max_tokens=2) != [""]


def test_a_saved_model_gives_its_recorded_answer():
    path = Path(__file__).parent / "format-1" / "llava.ckpt"
    assert tsformer.generate(path, "The dog", image=create_image(), max_tokens=8) == json.loads(
        path.with_suffix(".json").read_text()
    )


@pytest.mark.slow
@torch.no_grad()
def test_the_published_smolvlm_gives_the_logits_and_the_text_of_transformers(hub, shared):
    directory = hub("HuggingFaceTB/SmolVLM-256M-Instruct")
    image, question = Image.open(min(shared.glob("grocery/test/**/*.jpg"))).resize((256, 120)), "What is in this image?"
    processor, predictor = (
        hf.AutoProcessor.from_pretrained(directory, backend="pil"),
        VisionLanguagePredictor.open(directory),
    )
    reference = hf.AutoModelForImageTextToText.from_pretrained(directory, dtype=torch.float32)
    inputs, network = (
        prepare_reference_inputs(processor, image, question, size={"longest_edge": 1024}),
        predictor.network,
    )
    network.tiled_size = 1024
    tokens, pixels = PromptFormat.from_network(network).encode_prompt(question, image)
    expected = reference.generate(**inputs, max_new_tokens=20, output_logits=True, return_dict_in_generate=True)
    logits = network(torch.tensor([tokens]), network.preprocessing.normalize(pixels))[:, -1]
    assert (logits - expected.logits[0]).abs().max() < 1e-4
    text = processor.decode(expected.sequences[0, len(tokens) :], skip_special_tokens=True).lstrip()
    assert predictor.predict([(image, question)], max_tokens=20) == [text]
