import io
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import synthetic
import tsformer
from recipes import find_checkpoint
from tsformer.text import Encoder, Predictor, TaggedText
from tsformer.text.entities import find_spans
from tsformer_core.errors import InputError


def build_tagger(**options):
    network = Encoder(("O", "B-X", "I-X"), classify_tokens=True, width=16, depth=1, **options)
    network.set_vocabulary(synthetic.vocabulary(Encoder.input_template))
    return Predictor(network)


@pytest.mark.parametrize(
    "tags", ["O B-A I-A B-A B-B O", "O I-A I-A B-A I-B O", "O B-A E-A S-A S-B O", "O B-A L-A U-A U-B O"]
)
def test_every_tagging_scheme_gives_the_same_spans(tags):
    assert find_spans(tags.split()) == [("A", 1, 3), ("A", 3, 4), ("B", 4, 5)]


@given(st.text(st.sampled_from("The dog, é😀\n中"), max_size=60))
def test_offsets_index_the_original_text(text):
    entities = build_tagger(longest=16).tag(text)
    assert all(text[entity.start : entity.end] == entity.entity == entity.entity.strip() != "" for entity in entities)
    assert all(first.end <= second.start for first, second in pairwise(entities))


def test_windows_give_a_local_model_the_tags_of_one_pass():
    short, long = build_tagger(longest=34, window=3, anchors=0), build_tagger(window=3, anchors=0)
    long.network.load_state_dict(short.network.state_dict())
    text = "The small dog fed the old fox today. " * 12
    assert long.tag(text) and [entity[:4] for entity in short.tag(text)] == [entity[:4] for entity in long.tag(text)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_conll_columns_give_a_target_to_the_first_token_of_each_word(encoding):
    lines = "-DOCSTART- -X- O\r\n\r\n# id = 1\r\nJean-Luc NNP B-PER\r\ncafé\tO\r\n\r\n\r\n#\tO\r\n"
    Path("a.conll").write_bytes(lines.encode(encoding))
    data = TaggedText("a.conll", val_share=0)
    assert data.splits["train"] == [("Jean-Luc café", "B-PER O"), ("#", "O")]
    _, targets = data.tokenize_rows(data.splits["train"][:1])
    assert [data.classes[index] for index in targets.tokens if index >= 0] == ["B-PER", "I-PER", "I-PER", "O"]


def test_a_line_without_a_tag_is_rejected():
    Path("a.conll").write_text("a O\nb\n")
    with pytest.raises(InputError, match="line 2: expected a word and its tag"):
        TaggedText("a.conll").iterate_texts()


def test_the_recipe_learns_and_the_command_gives_offsets(command, configs):
    options = ["--config", configs / "token_classification.yaml", "--trainer.devices", 1, "--trainer.max_epochs", 1]
    for subcommand in ("fit", "test"):
        command(subcommand, *options)
    assert pd.read_csv("runs/token_classification/version_1/metrics.csv")["test_f1"].item() > 0.95
    assert len(pd.read_csv(io.StringIO(command("predict", *options).out))) == 303
    Path("texts.txt").write_text("\nThe old fox bit the big dog today.\n")
    table = pd.read_csv(io.StringIO(command("tag", find_checkpoint(), "--file", "texts.txt").out))
    assert table.iloc[0].tolist()[:5] == [1, "old fox", "AGENT", 4, 11]
    assert "give either texts or a --file" in command("tag", find_checkpoint()).err


def test_a_saved_tagger_gives_its_recorded_entities():
    path = Path(__file__).parent / "format-1" / "tagger.ckpt"
    actual = tsformer.tag(path, "The small dog fed the old fox today.")
    pd.testing.assert_frame_equal(actual, pd.read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


@pytest.mark.slow
def test_the_published_tagger_gives_the_logits_and_the_entities_of_transformers(hub):
    name, text = "dslim/bert-base-NER", "Zoë Saldaña flew from São Paulo to the United Nations in New York."
    directory, predictor = hub(name), Predictor.open(name)
    pipeline = hf.pipeline("ner", str(directory), aggregation_strategy="first")
    tokens = pipeline.tokenizer(text, return_tensors="pt").input_ids
    assert predictor.encode([text]) == tokens.tolist()
    with torch.no_grad():
        assert (predictor.network(tokens) - pipeline.model(tokens).logits).abs().max() < 1e-4
    expected = [(entity["entity_group"], entity["start"], entity["end"]) for entity in pipeline(text)]
    assert len(expected) == 4 and [entity[1:4] for entity in predictor.tag(text)] == expected
