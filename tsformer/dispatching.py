"""`finetune`, `classify` and `detect`: those of `tsformer_vision`, which also take audio and pairs of images here."""

import inspect
import re
import time
from contextlib import suppress
from functools import wraps
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from tsformer_core.errors import InputError, require
from tsformer_core.io.audio_names import AUDIO_SUFFIXES, has_audio_suffix
from tsformer_vision import jobs
from tsformer_vision.data.images import has_image_suffix
from tsformer_vision.data.tree import is_tree
from tsformer_vision.datasets import iterate_files
from tsformer_vision.kinds import find_model_kind

CLASSIFY_JOBS = {
    "audio-classification": "tsformer.audio.classifier:classify",
    "pair-classification": "tsformer.multimodal.fusion.predictor:classify",
}
OTHER_COMMANDS = {"speech-recognition": "transcribe", "vision-language": "generate", "text": "generate"}
OTHER_COMMANDS["pair-detection"] = "detect"
MAX_INSPECTED_FILES = 200
MAX_INSPECTED_BYTES = 2**14


@wraps(jobs.finetune, assigned=("__name__", "__doc__"))
def finetune(images: Any, output: Any, **options: Any) -> pd.DataFrame:
    start_time = time.monotonic()
    if not is_audio_data(Path(images).expanduser()):
        return jobs.finetune(images, output, **options)
    signature = inspect.signature(jobs.finetune)
    signature.bind(images, output, **options)
    given = {name: value for name, value in options.items() if value != signature.parameters[name].default}
    if given.get("task") == "classification":
        del given["task"]
    return resolve_name("tsformer.audio.finetuning:finetune")(images, output, **given, start_time=start_time)


@wraps(jobs.classify, assigned=("__name__", "__doc__"))
def classify(model: Any, images: Any, **options: Any) -> pd.DataFrame:
    kind = find_model_kind(model) or ""
    require(kind not in OTHER_COMMANDS, f"this is a {kind} model: use `tsformer {OTHER_COMMANDS.get(kind)}`")
    return (resolve_name(CLASSIFY_JOBS[kind]) if kind in CLASSIFY_JOBS else jobs.classify)(model, images, **options)


def detect(model: Any, images: Any, **options: Any) -> pd.DataFrame:
    """Find objects in images, or with a fused model in pairs of images. See `tsformer_vision.detect`."""
    if find_model_kind(model) == "pair-detection":
        model = resolve_name("tsformer.multimodal:PairDetectionPredictor").open(model)
    return resolve_name("tsformer_vision:detect")(model, images, **options)


def is_audio_data(path: Path) -> bool:
    """Whether the first files of a directory or an archive, or rows of a table, name more audio than images."""
    with suppress(InputError, OSError):  # the job reports a path that cannot be read
        if is_tree(path):
            names = (name for _, name in iterate_files(path) if has_audio_suffix(name) or has_image_suffix(name))
            is_audio = list(map(has_audio_suffix, islice(names, MAX_INSPECTED_FILES)))
            return 2 * sum(is_audio) > len(is_audio)
        if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
            with path.open("rb") as file:
                text = file.read(MAX_INSPECTED_BYTES).replace(b"\0", b"").decode("latin-1").lower()
            extensions = re.findall(r"\.\w+", text)
            return sum(x in AUDIO_SUFFIXES for x in extensions) > sum(map(has_image_suffix, extensions))
    return False
