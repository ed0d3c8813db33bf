"""Decodes audio files to mono waveforms at 16 kHz."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tsformer.audio.models.features import SAMPLE_RATE
from tsformer_core.errors import InputError, require
from tsformer_vision.data.sources import Member

type Waveform = NDArray[np.float32]
type AudioInput = str | os.PathLike[str] | Member | bytes | tuple[Any, int]
"""A file, its bytes, or (samples, sample_rate), where `samples` is (T,), (T, C) or (C, T) and spans -1 to 1."""
type Recordings = AudioInput | Iterable[AudioInput]

BLOCK_SECONDS = 10
MAX_CLIP_SECONDS = 30
PAUSE_LENGTH = SAMPLE_RATE // 4
UNSUPPORTED_SUFFIXES = {".m4a", ".aac", ".mp4", ".wma", ".webm", ".amr"}


def iterate_blocks(source: AudioInput, name: str) -> Iterator[Waveform]:
    """Yield consecutive parts of a recording, so that memory does not grow with its duration."""
    try:
        with soundfile.SoundFile(_open_stream(source, name)) as file:
            resampler, frame_count = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, 1), 0
            while len(block := file.read(BLOCK_SECONDS * file.samplerate, "float32", always_2d=True)):
                require(np.isfinite(block).all(), f"{name} has samples that are NaN or infinite")
                frame_count += len(block)
                yield resampler.resample_chunk(block.mean(1))
            require(frame_count, f"{name} has no samples")
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    except soundfile.SoundFileError as error:
        reason = (
            "it is damaged, or is not" if Path(name).suffix.lower() not in UNSUPPORTED_SUFFIXES else "convert it to"
        )
        raise InputError(f"cannot read {name}: {reason} WAV, FLAC, MP3 or Ogg") from error


def load_clip(source: AudioInput, name: str | None = None) -> Waveform:
    """Return a whole recording of up to `MAX_CLIP_SECONDS`."""
    name, waveform = name or str(source), np.zeros(0, np.float32)
    for block in iterate_blocks(source, name):
        waveform = np.concatenate([waveform, block])
        is_short = len(waveform) <= (MAX_CLIP_SECONDS + 0.5) * SAMPLE_RATE  # encoders round a duration up
        require(is_short, f"{name} is longer than {MAX_CLIP_SECONDS} seconds, the limit in training: split it")
    return waveform[: MAX_CLIP_SECONDS * SAMPLE_RATE]


def iterate_segments(blocks: Iterable[Waveform], max_length: int) -> Iterator[Waveform]:
    """Regroup `blocks` into segments of up to `max_length` samples.

    A segment ends at the time of least energy in its last third, which in speech is a pause.
    """
    pending = np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > max_length:
            start = 2 * max_length // 3
            size = min(PAUSE_LENGTH, (max_length - start) // 2)
            energy = np.square(pending[start:max_length], dtype=np.float64).cumsum()
            end = start + int((energy[size:] - energy[:-size]).argmin()) + size // 2
            yield pending[:end]
            pending = pending[end:]
    yield pending


def get_recording_name(source: AudioInput, index: int) -> str:
    """Return the path of a file, or `<audio INDEX>` for a recording in memory."""
    return str(source) if isinstance(source, str | os.PathLike | Member) else f"<audio {index}>"


def _open_stream(source: Any, name: str) -> Any:
    if isinstance(source, str | os.PathLike):
        Path(source).open("rb").close()  # libsndfile does not tell why it cannot open a file
        return os.fsencode(source) if os.name == "posix" else source
    if isinstance(source, bytes | Member):
        return io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
    require(isinstance(source, tuple), f"{name} must be a file, bytes or (samples, sample_rate)")
    samples, buffer = np.asarray(source[0]), io.BytesIO()
    is_valid = samples.ndim in (1, 2) and samples.size and samples.dtype in ("float32", "float64", "int16", "int32")
    require(is_valid and source[1] > 0, f"{name} needs 1-D or 2-D float, int16 or int32 samples, and a positive rate")
    frames = samples.T if len(samples) < samples.shape[-1] else samples
    soundfile.write(buffer, frames, source[1], "FLOAT" if samples.dtype.kind == "f" else "PCM_32", format="W64")
    return io.BytesIO(buffer.getvalue())
