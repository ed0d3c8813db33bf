"""A synthetic data set of tones, so that the recipes run with nothing to download."""

from pathlib import Path

import numpy as np
import soundfile

from tsformer.audio.models.features import SAMPLE_RATE

SAMPLE_PATH = "sample:tones"
CONTOURS = {"falling": (1, -1), "level": (0, 0), "rising": (-1, 1)}  # the pitch at the start and at the end


def write_tones(output_directory: Path, train: int = 60, val: int = 10, test: int = 10) -> Path:
    """Write this many tones of each contour for each split, and a metadata.csv whose `text` is the contour."""
    rng, lines = np.random.default_rng(0), ["path,text"]
    for split, count in {"train": train, "val": val, "test": test}.items():
        for name, contour in CONTOURS.items():
            (output_directory / split / name).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                length = int(rng.uniform(0.25, 0.5) * SAMPLE_RATE)
                phases = (
                    np.cumsum(rng.uniform(400, 900) * 1.5 ** np.linspace(*contour, length)) * 2 * np.pi / SAMPLE_RATE
                )
                tone = 0.3 * np.hanning(length) * (np.sin(phases) + np.sin(2 * phases) / 2)
                file = f"{split}/{name}/{index:03}.wav"
                soundfile.write(output_directory / file, tone + rng.normal(0, 0.003, length), SAMPLE_RATE)
                lines.append(f"{file},{name}")
    (output_directory / "metadata.csv").write_text("\n".join(lines))
    return output_directory
