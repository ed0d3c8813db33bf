"""`finetune` for audio."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import pandas as pd
import torch

from tsformer.audio.classifier import AudioPredictor
from tsformer.audio.data.listing import Recording
from tsformer.audio.data.module import AudioData
from tsformer.audio.models.encoder import AudioClassifier
from tsformer.audio.models.weights import pretrained
from tsformer.audio.tasks import AudioClassificationTask
from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike
from tsformer_core.training import Optimization
from tsformer_core.training.finetuning import FinetuneRun
from tsformer_core.tuning import Freeze, LoRA, Probe
from tsformer_vision.classification import metrics
from tsformer_vision.classification.fitting import fit_calibration
from tsformer_vision.finetuning import train_and_score
from tsformer_vision.scoring import Scores

DEFAULT_MODEL = "openai/whisper-base"
METHODS = {"partial": (Freeze(0.25), 2e-4), "full": (None, 2e-4), "lora": (LoRA(), 1e-3), "probe": (Probe(), 1e-3)}
HEAD_LR = 5e-3
SAMPLE_BUDGET, MIN_EPOCHS, MAX_EPOCHS = 3500, 3, 30


def finetune(
    audio: PathLike,
    output: PathLike,
    *,
    model: PathLike = DEFAULT_MODEL,
    method: str | None = None,
    target: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = None,
    encoding: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Train a classifier on labeled recordings, calibrate it, and save it. `tsformer.finetune` calls this for audio.

    Args:
        audio: Class directories, a zip archive of them, or a table of files and labels.
        output: Where to save the checkpoint.
        model: The encoder: an audio checkpoint, or the hub name or the directory of a Whisper or AST model.
        method: `partial`, the default, `full`, `lora` or `probe`.
        target: The table's column of labels.
        group: Columns such as `speaker`: recordings that share a value stay in one split.
        encoding: The encoding of a table that is not UTF-8, UTF-16 or Windows-1252.
        options: As for images: `epochs`, `time_limit`, `batch_size`, `precision`, `seed`, `devices`, `resume`,
            `report`, `wandb` and `workers`.

    Returns:
        The table of `finetune` for images, with `recordings` in place of `images`.

    Raises:
        InputError: The data or an option is wrong.
    """
    for name in options.keys() - {field.name for field in fields(FinetuneRun)}:
        raise InputError(f"--{name.replace('_', '-')} does not apply to audio")
    run, method = FinetuneRun(output, **options), method or "partial"
    require(method in METHODS, f"--method must be one of {', '.join(METHODS)}, not {method}")
    targets, groups = ([names] if isinstance(names, str) else list(names or ()) for names in (target, group))
    require(len(targets) <= 1, "a recording has one label: give --target one column")
    data = AudioData(
        str(audio), next(iter(targets), None), groups, encoding, batch_size=run.batch_size or 16, seed=run.seed
    )
    run.validate_outputs([model, *data.listing.get_input_files()])
    epochs = run.epochs or min(max(round(SAMPLE_BUDGET / len(data.dataset.splits["train"])), MIN_EPOCHS), MAX_EPOCHS)
    tuning, lr = METHODS[method]
    with torch.random.fork_rng(devices=[]):
        network = AudioClassifier(pretrained(str(model)))
        optimization = Optimization(lr, warmup=0.1, head_lr_scale=HEAD_LR / lr)
        task = AudioClassificationTask(network, optimization=optimization, tuning=tuning, seed=run.seed)
        task.adapt_to_data(data)
    return train_and_score(run, task, data, score_recordings, epochs, {"model": str(model), "method": method})


def score_recordings(predictor: AudioPredictor, recordings: Sequence[Recording], skipped: list[str]) -> Scores:
    """A recording of a class that the model lacks counts as an error."""
    logits = predictor.compute_logits([recording.source for recording in recordings], skipped)
    labels = [recordings[index].target for index in logits]
    targets = torch.tensor([[label == name for name in predictor.class_names] for label in labels]).float()
    outputs, examples = torch.stack(list(logits.values())), [recordings[index] for index in logits]
    scale, _ = fit_calibration(outputs, targets, "classification")
    scores = metrics.Scores(examples, (outputs * predictor.logit_scale).softmax(1), targets, "classification")  # type: ignore[arg-type]
    summary, classes = scores.summarize(), scores.tabulate_classes(predictor.class_names)
    overall = {"recordings": summary["images"]} | {
        name: round(summary[name], 4) for name in metrics.SUMMARY_COLUMNS[1:]
    }
    rows = classes.rename(columns={"images": "recordings"}).round(4).to_dict("records")
    return Scores(overall, rows, calibration={"logit_scale": scale})
