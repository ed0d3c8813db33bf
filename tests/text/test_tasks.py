import io
from pathlib import Path

import pandas as pd
import pytest
import torch

import tsformer
from tsformer.text import Encoder, LabelledText, PlainText, Predictor
from tsformer.text.data import files
from tsformer_core.errors import InputError
from tsformer_core.io import checkpoints

QUICK = ["--trainer.max_epochs", 1, "--trainer.devices", 1, "--trainer.limit_val_batches", 1]
LABELED = [("good, very", "yes"), ("café\nbad", "no")]


def find_latest_checkpoint():
    return max(Path("runs").rglob("*.ckpt"), key=lambda path: path.stat().st_mtime)


def test_a_translator_learns_and_needs_only_its_checkpoint(command):
    options = ["--config", "translation", *QUICK, "--trainer.max_epochs", 3, "--model.network.dropout", 0]
    command("fit", *options)
    command("test", *options)
    assert pd.read_csv("runs/translation/version_1/metrics.csv")["test_bleu"].item() > 60
    table = pd.read_csv(io.StringIO(command("predict", *options, "--model.beams", 1).out))
    assert (
        len(table) == 101 and tsformer.generate(find_latest_checkpoint(), table["text"][0]) == table["translation"][0]
    )
    figure = tsformer.plot_attention(find_latest_checkpoint(), table["text"][0])
    assert "hat" in [label.get_text() for label in figure.axes[0].get_xticklabels()]


@pytest.mark.parametrize("tuning", ["LoRA", "Adapters", "Prefix"])
def test_a_tuning_trains_only_its_own_weights_and_the_head(command, tuning):
    command("fit", "--config", "masked_language_model", *QUICK, "--trainer.limit_train_batches", 1)
    start = find_latest_checkpoint()
    network = f"{{class_path: tsformer.text.pretrained, init_args: {{name: '{start}'}}}}"
    options = ["--config", "text_classification", "--model.network", network, *QUICK]
    command("fit", *options, "--model.tuning", f"tsformer_core.tuning.{tuning}", "--trainer.limit_train_batches", 3)
    before, after = (checkpoints.read(path)["state_dict"] for path in (start, find_latest_checkpoint()))
    assert len(set(after) - set(before)) > 2
    assert all(torch.equal(before[name], after[name]) for name in set(before) & set(after))
    assert Predictor.load(find_latest_checkpoint()).classify(["The dog"])[0][0] in ("kind", "unkind")


def test_block_sparse_attention_reaches_only_its_blocks_and_the_global_token():
    network = Encoder(tokens=20, width=16, depth=1, window=2, block=4, anchors=1).eval()
    tokens = torch.randint(19, (1, 80))
    changed = (network(tokens) - network(tokens.index_fill(1, torch.tensor([42]), 19)))[0].abs().amax(1) > 1e-5
    assert changed.nonzero()[:, 0].tolist() == [0, *range(36, 48)]


def test_duplicates_of_a_text_are_in_the_same_split():
    Path("lines.txt").write_text("".join(f"line {number % 50}\n" for number in range(400)))
    splits = PlainText("lines.txt", val_share=0.3).splits
    assert (
        len(splits["val"]) + len(splits["train"]) == 400
        and splits["val"]
        and not set(splits["val"]) & set(splits["train"])
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_labeled_table_reads_the_same_however_it_was_saved(encoding, separator):
    table = pd.DataFrame(LABELED, columns=["Text", "LABEL"]).iloc[:, ::-1]
    Path("a.csv").write_bytes(f"Reviews\r\n\r\n{table.to_csv(sep=separator)}\r\n".encode(encoding))
    assert files.read_labeled_texts("a.csv") == LABELED


def test_labels_in_another_letter_case_are_one_class_unless_they_are_letters():
    Path("a.csv").write_text("text,label\n" + "".join(f"t,{label}\n" for label in "yes YES yes No a A".split()))
    assert LabelledText("a.csv").classes == ("A", "No", "a", "yes")


def test_parallel_files_stay_aligned_or_are_rejected():
    def read_pairs(source, target):
        Path("s").write_bytes(source.encode())
        Path("t").write_bytes(target.encode())
        return files.read_pairs("s", "t")

    assert read_pairs("a\u2028b\r\n\r\nc\r\n\r\n", "x\n\ny") == [("a\u2028b", "x"), ("c", "y")]
    assert read_pairs("a\n\nb\n", "x\ny\n") == [("a", "x"), ("b", "y")]
    assert read_pairs("a\n\nc", "x\ny\nz") == [("a", "x"), ("c", "z")]
    for source, target, cause in (("a\nb", "x", "2 lines of text"), ("a\n\nb\nc", "x\ny\n\nz", "line 2")):
        with pytest.raises(InputError, match=cause):
            read_pairs(source, target)


def test_forecasting_and_vision_do_not_import_the_text_libraries(process):
    code = (
        "import sys, tsformer.forecasting.fitting.selection, tsformer_vision.classification.jobs; print(*sys.modules)"
    )
    assert not {"tokenizers", "sacrebleu", "transformers", "lightning", "torch._dynamo"} & set(
        process("-c", code).out.split()
    )
