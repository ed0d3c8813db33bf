from pathlib import Path

import transformers as hf

import synthetic


def write_files():
    directory, sizes = (
        Path("dslim/bert-base-NER"),
        {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
    )
    hf.BertForTokenClassification(hf.BertConfig(vocab_size=300, intermediate_size=16, **sizes)).save_pretrained(
        directory
    )
    synthetic.vocabulary("[START] $A [END]").tokenizer.save(str(directory / "tokenizer.json"))
