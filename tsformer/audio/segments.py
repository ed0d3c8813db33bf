"""Runs a network on recordings of any length."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from torch import Tensor

from tsformer.audio.data.files import AudioInput, Waveform, get_recording_name, iterate_blocks, iterate_segments
from tsformer.audio.models.features import pad_waveforms
from tsformer_core.errors import InputError, require
from tsformer_core.inference import get_device, run_inference
from tsformer_core.runtime.progress import create_progress_bar


def map_segments[R](
    predictor: Any,
    function: Callable[[Tensor, Tensor], Iterable[R]],
    recordings: Sequence[AudioInput],
    skipped: list[str],
) -> dict[int, list[R]]:
    """Return `function(waveforms, lengths)` of each segment, by the index of each readable recording.

    Segments fit the encoder of `predictor.network`, and are batched across recordings. Errors are added to `skipped`.
    """
    require(predictor.batch_size >= 1, f"--batch-size must be at least 1, not {predictor.batch_size}")
    network, results, unreadable = predictor.network, defaultdict(list), set()

    def iterate_all_segments() -> Iterator[tuple[int, Waveform]]:
        for index, source in enumerate(recordings):
            try:
                blocks = iterate_blocks(source, get_recording_name(source, index))
                yield from ((index, segment) for segment in iterate_segments(blocks, network.encoder.max_length))
            except InputError as error:
                skipped.append(str(error))
                unreadable.add(index)

    with create_progress_bar("processing", len(recordings)) as bar:
        done_count = 0
        for batch in batched(iterate_all_segments(), predictor.batch_size):
            indices, segments = zip(*batch, strict=True)
            with run_inference(network, predictor.precision):
                outputs = function(*(x.to(get_device(network)) for x in pad_waveforms(segments)))
            for index, output in zip(indices, outputs, strict=True):
                results[index].append(output)
            bar.update(indices[-1] - done_count)
            done_count = indices[-1]
    return {index: outputs for index, outputs in results.items() if index not in unreadable}
