"""Audio on the Free Spoken Digit Dataset: recordings 5 to 9 train, and 0 to 4 test.

python benchmarks/audio.py digits DIRECTORY       `finetune` with default options
python benchmarks/audio.py speaker DIRECTORY      the same, tested on a speaker who is not in training
python benchmarks/audio.py conformer DIRECTORY    the recipe `conformer`, tested on strings of 3 to 7 digits
python benchmarks/audio.py transcribe DIRECTORY   Whisper beside transformers, as whole processes
"""

import shutil
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr

from processes import HERE, TSFORMER, row, run

WORDS = "zero one two three four five six seven eight nine".split()
HELD_OUT_SPEAKER = "theo"
REFERENCE = """
import sys, soundfile, torch, transformers
model = transformers.WhisperForConditionalGeneration.from_pretrained(sys.argv[1], dtype=torch.float32)
processor = transformers.WhisperProcessor.from_pretrained(sys.argv[1])
inputs = processor(soundfile.read(sys.argv[2], dtype="float32")[0], sampling_rate=16000, return_tensors="pt")
with torch.inference_mode():
    print(processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)[0].strip())
"""


def list_recordings(directory: Path) -> pd.DataFrame:
    table = pd.DataFrame([(path, *path.stem.split("_")) for path in sorted(directory.glob("*.wav"))])
    table.columns = ["path", "digit", "speaker", "number"]
    return table.assign(
        text=[WORDS[int(digit)] for digit in table["digit"]],
        split=np.where(table["number"].astype(int) >= 5, "train", "test"),
    )


def copy_recordings(table: pd.DataFrame) -> None:
    """Write class directories under `data`."""
    for path, split, text in table[["path", "split", "text"]].to_numpy():
        Path("data", split, text).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("data", split, text))


def measure_classification(table: pd.DataFrame) -> None:
    copy_recordings(table)
    result = run(*TSFORMER, "finetune", "data", "--output", "model.ckpt")
    print(f"{result.output}{result.seconds:.0f} s")


def measure_held_out_speaker(table: pd.DataFrame) -> None:
    measure_classification(table[(table["speaker"] == HELD_OUT_SPEAKER) == (table["split"] == "test")])


def measure_conformer(table: pd.DataFrame) -> None:
    from torchmetrics.functional.text import word_error_rate

    train, rng, references = table[table["split"] == "train"], np.random.default_rng(0), []
    copy_recordings(train)
    train.assign(path=[path.name for path in train["path"]]).to_csv("data/metadata.csv", index=False)
    Path("strings").mkdir()
    for _, recordings in table[table["split"] == "test"].groupby("speaker"):  # each test recording is used once
        shuffled = recordings.sample(frac=1, random_state=rng)
        for indices in np.split(np.arange(50), np.cumsum([3, 4, 5, 6, 7] * 2)[:-1]):
            samples = np.concatenate([soundfile.read(path)[0] for path in shuffled["path"].iloc[indices]])
            soundfile.write(f"strings/{len(references):03}.wav", samples, 8000)
            references.append(" ".join(shuffled["text"].iloc[indices]))
    config = HERE.parent / "configs" / "conformer.yaml"
    fit = run(*TSFORMER, "fit", "--config", config, "--data.path", "data", "--trainer.enable_progress_bar", "false")
    run(*TSFORMER, "transcribe", next(Path("runs").rglob("*.ckpt")), "strings", "--output", "texts.csv")
    rate = word_error_rate(pd.read_csv("texts.csv", keep_default_na=False)["text"].tolist(), references)
    print(f"word error rate {rate:.1%} on {len(references)} strings, after {fit.seconds:.0f} s of training")


def measure_transcription(table: pd.DataFrame) -> None:
    paths = table.query("speaker == 'jackson' and number in ('0', '1')").sort_values(["number", "digit"])["path"]
    samples = np.concatenate([np.pad(soundfile.read(path)[0], 1500) for path in paths])
    soundfile.write("speech.wav", soxr.resample(samples, 8000, 16_000), 16_000)
    row("Model", "tsformer", "transformers", "Ratio", "Same text", heading=True)
    for model in ("openai/whisper-tiny", "openai/whisper-base"):
        commands = (
            (*TSFORMER, "transcribe", model, "speech.wav"),
            (sys.executable, "-c", REFERENCE, model, "speech.wav"),
        )
        actual, expected = zip(*([run(*command) for command in commands] for _ in range(3)), strict=True)
        seconds = [statistics.median(result.seconds for result in results) for results in (actual, expected)]
        is_same = actual[0].output.strip() == expected[0].output.strip()
        row(model, *(f"{x:.1f} s" for x in seconds), f"{seconds[1] / seconds[0]:.2f}", is_same)


CASES = {
    "digits": measure_classification,
    "speaker": measure_held_out_speaker,
    "conformer": measure_conformer,
    "transcribe": measure_transcription,
}

if __name__ == "__main__":
    recordings = list_recordings(Path(sys.argv[2]).resolve())
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        CASES[sys.argv[1]](recordings)
