"""Labels recordings. It needs no Lightning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from tsformer.audio.data.files import AudioInput, Recordings, get_recording_name
from tsformer.audio.data.inputs import collect_recordings
from tsformer.audio.segments import map_segments
from tsformer_core.generation.decoding import validate_logits
from tsformer_core.io.labels import tabulate_labels, validate_label_options
from tsformer_core.io.outputs import PathLike
from tsformer_vision.predictors import VisionPredictor, finish_table, validate_table_output


@dataclass
class AudioPredictor(VisionPredictor[Recordings, pd.DataFrame]):
    """Labels recordings with an `AudioClassifier`. A long recording gets the mean logits of its segments.

    Attributes:
        class_names: The name of each output.
        logit_scale: The calibration of the probabilities.
        batch_size: Segments in a forward pass.
    """

    kind = "audio-classification"
    class_names: list[str] = field(default_factory=list)
    logit_scale: float = 1.0
    batch_size: int = 8

    def predict(self, inputs: Recordings, **options: Any) -> pd.DataFrame:
        """Return the table of `tsformer.classify`, which documents `top` and `min_probability`."""
        return self.tabulate(collect_recordings(inputs), **options)

    def tabulate(
        self, recordings: Sequence[AudioInput], top: int | None = None, min_probability: float | None = None
    ) -> pd.DataFrame:
        validate_label_options(top, min_probability, self.batch_size)
        skipped = list[str]()
        results = [
            (get_recording_name(recordings[index], index), (logits * self.logit_scale).softmax(0))
            for index, logits in self.compute_logits(recordings, skipped).items()
        ]
        return tabulate_labels(results, self.class_names, top, min_probability, skipped)

    def compute_logits(self, recordings: Sequence[AudioInput], skipped: list[str]) -> dict[int, Tensor]:
        """Return the uncalibrated (K,) logits of each readable recording, by its index."""

        def classify_segments(waveforms: Tensor, lengths: Tensor) -> Iterable[tuple[Tensor, int]]:
            return zip(validate_logits(self.network(waveforms, lengths)).cpu(), lengths.tolist(), strict=True)

        return {
            index: torch.stack([logits * length for logits, length in parts]).sum(0) / sum(n for _, n in parts)
            for index, parts in map_segments(self, classify_segments, recordings, skipped).items()
        }


def classify(
    model: PathLike | AudioPredictor,
    audio: Recordings,
    *,
    top: int | None = None,
    min_probability: float | None = None,
    output: PathLike | None = None,
    batch_size: int = 16,
    precision: str = "auto",
) -> pd.DataFrame:
    """`tsformer.classify` for an audio model. `audio` is as in `transcribe`."""
    recordings = collect_recordings(audio)
    validate_table_output(output, model, audio, recordings)
    predictor = replace(AudioPredictor.open(model, precision), batch_size=batch_size).optimize_for_inference()
    return finish_table(predictor.tabulate(recordings, top, min_probability), output)
