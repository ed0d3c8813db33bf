"""`transcribe`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsformer.audio.data.files import AudioInput, Recordings
from tsformer.audio.data.inputs import collect_recordings
from tsformer.audio.transcriber import Transcriber, tabulate_transcripts
from tsformer_core import kernels
from tsformer_core.generation.decoding import validate_beam_count
from tsformer_core.inference import quicken
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike

if TYPE_CHECKING:
    import pandas as pd


def transcribe(
    model: PathLike,
    audio: Recordings,
    *,
    language: str | None = None,
    translate: bool = False,
    beams: int = 1,
    output: PathLike | None = None,
    batch_size: int = 8,
    precision: str = "32-true",
) -> "pd.DataFrame":
    """Transcribe recordings of any length.

    Args:
        model: A speech recognition checkpoint, or the hub name or the directory of a Whisper model.
        audio: One or several of: a file, a directory, a zip archive, encoded bytes, or `(samples, sample_rate)`.
        language: Whisper's code of the spoken language, such as `de`. By default it is detected in each segment.
        translate: Make Whisper translate the speech to English.
        beams: Above 1, the width of Whisper's beam search.
        output: A .csv, .tsv, .parquet or .xlsx file that also gets the result.
        batch_size: Segments in a forward pass.
        precision: `32-true`, `bf16-mixed`, `16-mixed` or `auto`. Half precision is faster, and may change the text.

    Returns:
        `path` and `text`. `attrs["skipped"]` names the recordings that could not be read.

    Raises:
        InputError: The model, a path or an option is wrong.
    """
    from tsformer_vision.predictors import finish_table, validate_table_output

    recordings = collect_recordings(audio)
    validate_table_output(output, model, audio, recordings)
    result = transcribe_recordings(
        model, recordings, batch_size, precision, language=language, translate=translate, beams=beams
    )
    return finish_table(tabulate_transcripts(*result), output)


def transcribe_recordings(
    model: PathLike, recordings: Sequence[AudioInput], batch_size: int = 8, precision: str = "32-true", **options: Any
) -> tuple[dict[str, str], list[str]]:
    """Open `model`, and return `Transcriber.transcribe`. It does not import pandas, which takes as long as a clip."""
    validate_beam_count(options.get("beams", 1))
    kernels.validate_precision(precision)
    is_checkpoint = is_checkpoint_name(Path(model).expanduser())
    predictor = Transcriber.load(model) if is_checkpoint else Transcriber.from_hub(str(model))
    quicken(predictor.network, precision)
    return replace(predictor, precision=precision, batch_size=batch_size).transcribe(recordings, **options)
