"""The DataModules of audio."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import soxr
from torch import Tensor
from torch.utils.data import DataLoader

from tsformer.audio.data.files import MAX_CLIP_SECONDS, Waveform, load_clip
from tsformer.audio.data.inputs import collect_recordings
from tsformer.audio.data.listing import Recording, list_recordings
from tsformer.audio.data.samples import SAMPLE_PATH, write_tones
from tsformer.audio.models.features import SAMPLE_RATE, pad_waveforms
from tsformer_core.errors import require
from tsformer_core.io.samples import write_sample
from tsformer_core.training.batches import Random
from tsformer_vision.data.examples import SPLIT_NAMES
from tsformer_vision.data.sources import Source
from tsformer_vision.data.splits import draw_validation_split, join_groups
from tsformer_vision.datasets import VALIDATION_FRACTION, Dataset
from tsformer_vision.predictors import map_readable
from tsformer_vision.tasks import SplitData

MAX_CACHE_BYTES = 2**31
MAX_PAUSE_SECONDS = 0.15


class Batch(NamedTuple):
    """(B, T) waveforms that are padded with zeros, their (B,) lengths, and their labels or transcripts.

    A padding row has a weight of 0, and the others of 1.
    """

    waveforms: Tensor
    lengths: Tensor
    targets: Any
    weights: Tensor


class AudioData(SplitData[Recording]):
    """Labeled recordings of up to 30 seconds. The first 2 GiB of decoded samples stay in memory.

    Args:
        path: Class directories, a table of files and labels, or `sample:tones`.
        target: The table's column of labels, if it has none of the usual names.
        group: Columns such as `speaker`: recordings that share a value stay in one split.
        encoding: The encoding of a table that is not UTF-8, UTF-16 or Windows-1252.
        augment: Randomly change the speed, the gain, the leading silence and the noise of training recordings.
        batch_size: Recordings in a step, over all devices together.
        workers: Processes that prepare batches for each device.
        seed: Fixes the split, the order and the augmentations.
    """

    noun = "recordings"
    has_transcripts: ClassVar[bool] = False

    def __init__(
        self,
        path: str,
        target: str | None = None,
        group: Sequence[str] = (),
        encoding: str | None = None,
        augment: bool = True,
        batch_size: int = 16,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(write_sample(write_tones) if path == SAMPLE_PATH else path, batch_size, workers, seed)
        self.target, self.group, self.encoding, self.augment = target, group, encoding, augment
        self.cache: dict[Source, Waveform] = {}
        self.lengths: dict[Source, int] = {}

    def list_examples(self, path: Path) -> Dataset[Recording]:
        return list_recordings(path, self.has_transcripts, self.target, self.group, self.encoding)

    def collect_inputs(self, path: Path) -> Sequence[Any]:
        """Return the test split, or else every recording."""
        if path.is_dir() and not (path / "metadata.csv").exists():
            return collect_recordings(path / "test" if (path / "test").is_dir() else path)
        splits = self.listing.splits
        return [recording.source for recording in splits["test"] or splits["train"] + splits["val"]]

    def scan(self, dataset: Dataset[Recording]) -> None:
        cached_bytes = 0
        for split, recordings in dataset.splits.items():
            dataset.splits[split] = []
            for index, waveform in map_readable(lambda x: load_clip(x.source), recordings, dataset.skipped, "reading"):
                dataset.splits[split].append(recordings[index])
                self.lengths[recordings[index].source] = len(waveform)
                if (cached_bytes := cached_bytes + waveform.nbytes) <= MAX_CACHE_BYTES:
                    self.cache[recordings[index].source] = waveform
        if self.group and dataset.splits["train"]:
            self._separate_groups(dataset)
        dataset.prepare_splits(self.seed, self._get_strata)
        if not self.has_transcripts:
            dataset.class_names = sorted({recording.target for recording in dataset.splits["train"]})
            require(len(dataset.class_names) > 1, f"{dataset.path} needs training recordings of at least two classes")

    def train_dataloader(self) -> DataLoader:
        """A batch holds recordings whose durations are within a factor of 1.4, and so little padding."""
        buckets = np.array([2 * math.log2(self.lengths[x.source] + 1) for x in self.dataset.splits["train"]], np.int64)
        return self.build_dataloader(self._bind_split("train"), len(buckets), shuffle=True, lengths=buckets)

    def collate(self, examples: list[Recording], weights: Tensor, rng: Random, is_training: bool) -> Batch:
        waveforms = [self.load_waveform(recording, rng, is_training) for recording in examples]
        return Batch(*pad_waveforms(waveforms), [recording.target for recording in examples], weights)

    def load_waveform(self, recording: Recording, rng: Random, is_training: bool) -> Waveform:
        waveform = self.cache[recording.source] if recording.source in self.cache else load_clip(recording.source)
        return augment_waveform(waveform, rng) if is_training and self.augment else waveform

    def _get_strata(self, recording: Recording) -> tuple[str, ...]:
        return ("" if self.has_transcripts else recording.target,)

    def _separate_groups(self, dataset: Dataset[Recording]) -> None:
        """Keep the training groups out of the other splits, and draw a validation split of whole groups."""
        train = dataset.splits["train"]
        training_groups = {group for recording in train for group in recording.groups}
        for split in ("val", "test"):
            shared = [x.source for x in dataset.splits[split] if training_groups.intersection(x.groups)]
            dataset.add_note(
                shared, f"not scored: {{}} {SPLIT_NAMES[split]} recordings whose group is also in training"
            )
            dataset.splits[split] = [x for x in dataset.splits[split] if training_groups.isdisjoint(x.groups)]
        if not dataset.splits["val"]:
            components = join_groups(np.arange(len(train)), train)  # type: ignore[arg-type]
            strata, is_eligible = list(map(self._get_strata, train)), np.ones(len(train), bool)
            is_held_out = draw_validation_split(strata, components, is_eligible, VALIDATION_FRACTION, self.seed)
            require(is_held_out.any(), f"no {', '.join(self.group)} can be held out: use more groups, or omit --group")
            for split, mask in (("val", is_held_out), ("train", ~is_held_out)):
                dataset.splits[split] = [train[index] for index in np.flatnonzero(mask)]
            held_out = [group for recording in dataset.splits["val"] for group in recording.groups]
            dataset.add_note(sorted(set(held_out)), "{} groups are held out for validation")


class SpeechData(AudioData):
    """Transcribed recordings of up to 30 seconds: a table with file names and a column `text`.

    Args:
        concatenate: Each example is its recording, followed by up to this many random others of the same split.
    """

    has_transcripts = True

    def __init__(self, path: str, concatenate: int = 0, **kwargs: Any) -> None:
        super().__init__(path, **kwargs)
        require(concatenate >= 0, f"concatenate must not be negative, and is {concatenate}")
        self.concatenate = concatenate

    def collate(self, examples: list[Recording], weights: Tensor, rng: Random, is_training: bool) -> Batch:
        waveforms, transcripts = [], []
        extra_count = rng.integers(self.concatenate + 1)  # one count for the batch, which then needs less padding
        for example in examples:
            pool = self.dataset.splits[self._split_names[example.source]]
            recordings = [example, *(pool[index] for index in rng.integers(len(pool), size=extra_count))]
            waveforms.append(np.concatenate([self.load_waveform(x, rng, is_training) for x in recordings]))
            transcripts.append(" ".join(recording.target for recording in recordings))
        return Batch(*pad_waveforms(waveforms), transcripts, weights)

    @cached_property
    def _split_names(self) -> dict[Source, str]:
        return {x.source: split for split, recordings in self.dataset.splits.items() for x in recordings}


def augment_waveform(waveform: Waveform, rng: np.random.Generator) -> Waveform:
    """Apply a random speed and leading silence, a gain of up to 10 dB either way, and half of the time white noise."""
    stretched = soxr.resample(waveform, rng.uniform(0.9, 1.1), 1, "QQ")
    result = np.pad(stretched, (max(int(rng.uniform(-1, 1) * MAX_PAUSE_SECONDS * SAMPLE_RATE), 0), 0))
    noise_level = waveform.std() * 10 ** rng.uniform(-2.5, -1) * rng.integers(2)
    result = (result + noise_level * rng.standard_normal(len(result), np.float32)) * 10 ** rng.uniform(-0.5, 0.5)
    return result[: MAX_CLIP_SECONDS * SAMPLE_RATE].astype(np.float32)
