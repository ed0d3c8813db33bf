"""The recordings that the argument of `classify` or `transcribe` stands for."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from tsformer.audio.data.files import AudioInput, Recordings
from tsformer_core.errors import require
from tsformer_core.io.audio_names import has_audio_suffix


def collect_recordings(recordings: Recordings) -> list[AudioInput]:
    """Expand directories and zip archives. A file that is named twice counts once."""
    is_samples = isinstance(recordings, tuple) and len(recordings) == 2 and isinstance(recordings[1], Integral)
    require(not hasattr(recordings, "shape"), "an array needs its sample rate: pass (samples, sample_rate)")
    is_single = is_samples or isinstance(recordings, str | bytes) or not isinstance(recordings, Iterable)
    items: list[Any] = [recordings] if is_single else list(recordings)  # type: ignore[arg-type]
    collected: dict[object, AudioInput] = {}
    for item in items:
        if isinstance(item, str | os.PathLike):
            collected |= {source: source for source in _expand_path(Path(item).expanduser())}
        else:
            collected[len(collected)] = item
    require(collected, f"there are no audio files in {', '.join(map(str, items)) or 'the input'}")
    return list(collected.values())


def _expand_path(path: Path) -> list[AudioInput]:
    require(path.exists(), f"cannot read {path}: there is no such file or directory")
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [path]
    from tsformer_vision.datasets import list_files

    return [source for name, source in list_files(path).items() if has_audio_suffix(name.name)]
