from pathlib import Path

import numpy as np
import soundfile

from tiny_models import save_whisper
from tsformer.audio.data.samples import write_tones

SMALL = {"finetune": "--epochs 1"}


def write_files():
    save_whisper("openai/whisper-base")
    table = write_tones(Path("recordings"), 3, 1, 1) / "metadata.csv"
    Path("transcripts.csv").write_text(table.read_text().replace("\n", "\nrecordings/"))
    soundfile.write("meeting.mp3", np.sin(np.arange(8000)) / 2, 16_000)
