import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader, TensorDataset

import tsformer
from recipes import SHORT, find_checkpoint
from tiny_models import save_whisper
from tsformer.audio import AST, AudioClassificationTask, AudioClassifier
from tsformer.audio.data.samples import write_tones
from tsformer_core.training import Trainer


@pytest.fixture
def tones():
    save_whisper("whisper")
    write_tones(Path("tones"), 4, 0, 2).joinpath("metadata.csv").unlink()
    return "tones"


def test_finetune_and_classify_take_class_directories_of_audio(command, tones):
    Path("tones/train/level/broken.wav").write_text("not audio")
    result = command("finetune", tones, "--model", "whisper", "--output", "a.ckpt", "--epochs", 1, "--report", "a.html")
    assert result.status == 1 and "broken.wav" in result.err and "falling" in Path("a.html").read_text()
    assert pd.read_csv(io.StringIO(result.out))[["split", "recordings"]].to_numpy().tolist() == [
        ["val", 3],
        ["test", 6],
    ]
    table = pd.read_csv(io.StringIO(command("classify", "a.ckpt", "tones/test", "--top", 3).out))
    assert len(table) == 18 and table["probability"].sum() == pytest.approx(6, abs=1e-3)
    assert len(tsformer.classify("a.ckpt", (np.ones(70 * 8000), 8000))) == 1
    archive = shutil.make_archive("tones", "zip", "tones/train")
    assert len(tsformer.finetune(archive, "b.ckpt", model="a.ckpt", method="lora", epochs=1, image_size=None)) == 1


def test_wrong_options_get_one_message(command, tones):
    finetune = ["finetune", tones, "--model", "whisper", "--output", "a.ckpt"]
    recognizer = Path(__file__).parent / "format-1" / "conformer.ckpt"
    for arguments, cause in (
        ([*finetune, "--image-size", 32], "--image-size does not apply to audio"),
        ([*finetune, "--group", "speaker"], "no metadata.csv"),
        ([*finetune, "--output", "tones/train/level/000.wav"], "is also an input"),
        (["transcribe", "whisper", tones, "--language", "xx"], "one of de, en"),
        (["transcribe", "whisper", "none.wav"], "no such file"),
        (["transcribe", "whisper", "whisper"], "no audio files"),
        (["transcribe", recognizer, tones, "--translate"], "multilingual Whisper"),
        (["classify", recognizer, tones], "use `tsformer transcribe`"),
        (["generate", recognizer, "a"], "not for text"),
    ):
        result = command(*arguments)
        assert result.status == 2 and cause in result.err and result.err.count("error") == 1, arguments


def test_transcribe_takes_long_recordings_and_skips_unreadable_ones(command):
    save_whisper("whisper")
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 25 * 8000)
    soundfile.write("long.flac", np.tile(np.pad(noise, (0, 4000)), 3), 8000)
    soundfile.write("silent.wav", np.zeros(8000), 8000)
    Path("broken.mp3").write_text("not audio")
    result = command("transcribe", "whisper", "long.flac", "broken.mp3", "silent.wav", "--output", "a.tsv")
    table = pd.read_csv("a.tsv", sep="\t", keep_default_na=False)
    assert result.status == 1 and "broken.mp3" in result.err and table["path"].tolist() == ["long.flac", "silent.wav"]
    assert len(table["text"][0]) > 2 * len(tsformer.transcribe("whisper", (noise, 8000))["text"][0]) > 0
    assert table["text"][1] == ""


@pytest.mark.parametrize(
    ("name", "metric", "column"), [("conformer", "test_wer", "text"), ("ast", "test_accuracy", "label")]
)
def test_the_four_commands(command, configs, name, metric, column):
    options = ["--config", configs / f"{name}.yaml", *SHORT, "--data.path", write_tones(Path("tones"), 2, 1, 1)]
    assert command("fit", *options).status == 0 and find_checkpoint()
    assert metric in command("test", *options).out
    assert pd.read_csv(io.StringIO(command("predict", *options).out))[column].size == 3


def test_a_stock_dataloader_trains_a_classifier():
    task = AudioClassificationTask(AudioClassifier(AST(16, 1, 2, mel_bins=32)))
    loader = DataLoader(TensorDataset(torch.randn(4, 4000), torch.tensor([0, 1, 0, 1])), 2)
    Trainer(max_epochs=1, logger=False, enable_checkpointing=False, devices=1).fit(task, loader, loader)
    assert task.network.head.weight.any()


def test_the_command_prints_the_text_and_imports_no_slow_library(process):
    save_whisper("whisper")
    soundfile.write("a.wav", np.sin(np.arange(4000)), 8000)
    code = "import sys, tsformer.cli; tsformer.cli.main(['transcribe', 'whisper', 'a.wav']); print(*sys.modules)"
    text, modules = process("-c", code).out.rstrip().rsplit("\n", 1)
    assert text == tsformer.transcribe("whisper", "a.wav")["text"].item() != ""
    assert not {"lightning", "transformers", "torchvision", "pandas", "sympy", "torch._dynamo"} & set(modules.split())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "metric", "low", "high"), [("ast", "accuracy", 0.9, 1), ("conformer", "wer", 0, 0.1)])
def test_the_recipes_learn(command, configs, name, metric, low, high):
    for subcommand in ("fit", "test"):
        command(subcommand, "--config", configs / f"{name}.yaml", "--trainer.devices", 1)
    assert low <= pd.read_csv(f"runs/{name}/version_1/metrics.csv")[f"test_{metric}"].item() <= high
