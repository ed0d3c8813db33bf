from pathlib import Path

import tsformer
from tsformer.audio.data.samples import write_tones


def get_small_options(name, text):
    options = ["--data.path", write_tones(Path("tones"), 11, 1, 1), "--data.batch_size", 4]
    return [*options, "--model.network.encoder.spec_augment", 0]  # a CPU and a GPU would draw different masks


def run_job(kind, checkpoint):
    return (tsformer.transcribe if kind == "speech-recognition" else tsformer.classify)(checkpoint, "tones/test")
