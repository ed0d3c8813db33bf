"""`finetune`, `classify` and `evaluate`, which import and call the job for the kind of data or model."""

import inspect
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import pandas as pd

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.tables import validate_table_format
from tsformer_core.predictor import BasePredictor
from tsformer_vision.data.examples import SPLIT_NAMES
from tsformer_vision.data.inputs import Images
from tsformer_vision.kinds import find_data_kind, find_model_kind

PACKAGES = {
    "classification": "tsformer_vision.classification",
    "detection": "tsformer_vision.detection",
    "restoration": "tsformer_vision.restoration",
    "point-cloud": "tsformer_vision.point_clouds",
}
TASK_KINDS = dict.fromkeys(("classification", "multi-label", "regression"), "classification")
TASK_KINDS |= {"detection": "detection", "restoration": "restoration", "segmentation": "point-cloud"}


def finetune(
    images: PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    method: str | None = None,
    epochs: int | None = None,
    time_limit: float | None = None,
    image_size: int | Sequence[int] | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    seed: int = 0,
    devices: int | None = None,
    resume: bool = False,
    report: PathLike | None = None,
    wandb: str | None = None,
    workers: int | Literal["auto"] = 0,
    replace_classes: bool = False,
    target: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = None,
    task: str | None = None,
    image_root: PathLike | None = None,
    encoding: str | None = None,
    noise: float | None = None,
) -> pd.DataFrame:
    """Train a model on labelled images, boxes, image pairs or point clouds, and save it.

    The defaults below are those for image classification. The manual has those of the other tasks.

    Args:
        images: A directory, a zip archive or a label file, in any of the layouts in the manual.
        output: Where to save the checkpoint.
        model: The timm name of the pretrained model, or a checkpoint of ours to continue from.
        method: `partial` trains all but the first quarter of the blocks, `full` every weight, `lora` low-rank changes,
            and `probe` only the head. By default `partial`, or `probe` if the time limit leaves less than one epoch.
        epochs: Passes over the images. By default, more for fewer images.
        time_limit: Seconds for the whole job. The schedule is shortened to what reading and scoring leave.
        image_size: The side, or the height and width, to train and classify at.
        batch_size: Images in a step, over all devices together.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.
        seed: Fixes the split, the order and the augmentations.
        devices: GPUs to train on, or without any, processes. By default, one GPU for each 40,000 images trained on.
        resume: Resume a run that was stopped. It is saved beside `output` every minute, and when it is stopped.
        report: An HTML file that gets the curves, the mistakes, the suspect training labels and attention maps.
        wandb: The Weights & Biases project that gets the options, the curves and the confusion matrix.
        workers: Processes that prepare batches for each device, whose copies to a GPU then overlap with its work.
            `auto` chooses a number for a GPU under Linux, and otherwise none.
        replace_classes: Drop the classes of a checkpoint that the data has no images of.
        target: The column of labels in a label file, or several columns of 0 and 1 or of regression targets.
        group: Columns such as `patient`: images that share a value stay in one split. An empty list means none.
        task: `classification`, `multi-label`, `regression`, `detection`, `restoration`, or for the points of clouds
            `segmentation`. By default, inferred from the data.
        image_root: The directory that the paths in a label file are relative to.
        encoding: The encoding of a label file that is not UTF-8, UTF-16 or Windows-1252.
        noise: Train to remove Gaussian noise of this standard deviation, from 0 to 255, on clean images.

    Returns:
        A row for the validation images, and one for the test images if there are any: `split`, `images`, `accuracy`,
        `balanced_accuracy`, `calibration_error`, and the 95% interval `accuracy_low` to `accuracy_high`. For
        regression: `mae`, `rmse` and `r2`. `attrs["skipped"]` names the images that could not be read. With `report`,
        `attrs["suspects"]` lists the training images that are probably mislabelled. The other tasks give `split` and
        the metrics of `evaluate`.

    Raises:
        InputError: The images or an option is wrong.
    """
    start_time, path = time.monotonic(), Path(images).expanduser()
    from tsformer_core.training.finetuning import FinetuneRun

    require(task is None or task in TASK_KINDS, f"--task must be one of {', '.join(TASK_KINDS)}, not {task}")
    run = FinetuneRun(
        output, epochs, time_limit, batch_size, precision, seed, devices, resume, report, wandb, workers, start_time
    )
    kind = "restoration" if noise is not None and task is None else _choose_kind(path, model, task, bool(target))
    options: dict[str, Any] = {
        "model": model,
        "method": method,
        "image_size": image_size,
        "replace_classes": replace_classes or None,
    }
    options |= {"target": target, "group": group, "image_root": image_root, "encoding": encoding, "noise": noise}
    return _call_job(
        kind, "finetuning:finetune", run, path, task=None if task == kind != "classification" else task, **options
    )


def classify(
    model: PathLike | BasePredictor,
    images: Images,
    *,
    top: int | None = None,
    min_probability: float | None = None,
    output: PathLike | None = None,
    batch_size: int = 16,
    precision: str = "auto",
) -> pd.DataFrame:
    """Label images, or with a point cloud model, point clouds.

    Args:
        model: A checkpoint, the timm name of a pretrained classifier, or a `Predictor`.
        images: One or several of: a file, a directory to search recursively, a zip archive, a table of images, a PIL
            image, encoded bytes, or an array or tensor of pixels, which may be a batch. For point clouds:
            files, directories, zip archives or (N, 3) arrays.
        top: How many of the most probable labels to give. By default one, or for a multi-label model all that apply.
        min_probability: Labels below this are omitted. An image with none left has a row with no label.
        output: A .csv, .tsv or .parquet file that also gets the result.
        batch_size: Images in a forward pass.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.

    Returns:
        `path`, `label` and `probability`, or for regression `path`, `target` and `prediction`. The path of an image in
        memory is `<image INDEX>`. `attrs["skipped"]` names the images that could not be read. A segmentation of
        point clouds has a row for each point, whose index in its file is `point`.

    Raises:
        InputError: A path or an option is wrong.
    """
    require(top is None or top >= 1, f"--top must be at least 1, not {top}")
    require(min_probability is None or 0 <= min_probability <= 1, "--min-probability must be between 0 and 1")
    kind = find_model_kind(model)
    for other_kind, command in (("detection", "detect"), ("restoration", "restore")):
        require(kind != other_kind, f"this is a model for {kind}, and not for classification: use `tsformer {command}`")
    if kind == "point-cloud":
        return _call_job(kind, "jobs:classify", model, images, top, min_probability, output, precision)
    return _call_job(
        "classification", "jobs:classify", model, images, top, min_probability, output, batch_size, precision
    )


def evaluate(
    model: PathLike | BasePredictor,
    images: PathLike,
    *,
    split: str | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    target: str | Sequence[str] | None = None,
    image_root: PathLike | None = None,
    encoding: str | None = None,
    noise: float | None = None,
) -> pd.DataFrame:
    """Score a model on labelled data. An image classifier skips its training files, unless there are no others.

    Args:
        model: A checkpoint, the timm name of a pretrained classifier, or a `Predictor`.
        images: A data set in any layout that `finetune` reads.
        split: `train`, `val` or `test`. By default, the last of these that the data set has labels for.
        output: A .csv, .tsv or .parquet file that also gets the result.
        report: An HTML file that gets the scores, the confusions, the mistakes and attention maps.
        batch_size: Images in a forward pass of a classifier. By default, 16.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.
        target: The column of labels in a label file, or several columns.
        image_root: The directory that the paths in a label file are relative to.
        encoding: The encoding of a label file that is not UTF-8, UTF-16 or Windows-1252.
        noise: For restoration, the standard deviation of the noise to add to clean images. By default, as in training.

    Returns:
        The row `overall` and then one for each class: `class`, `images`, `accuracy` as a fraction, its 95% confidence
        interval as `accuracy_low` and `accuracy_high`, and `precision`. For regression: `target`, `images`, `mae`,
        `rmse` and `r2`. `attrs["skipped"]` names the images that are unreadable or of a class that the model lacks.
        A detector has `map_50` and `map`, restoration `psnr` and `input_psnr`, and point clouds `accuracy` with
        `balanced_accuracy` or `mean_iou`.

    Raises:
        InputError: The images or an option is wrong.
    """
    require(split in (None, *SPLIT_NAMES), f"--split must be train, val or test, not {split}")
    validate_table_format(output)
    kind = kind if (kind := find_model_kind(model)) in PACKAGES else "classification"
    options = {"batch_size": batch_size, "target": target, "image_root": image_root, "encoding": encoding}
    arguments = model, Path(images).expanduser(), split, output, report, precision
    return _call_job(kind, "evaluation:evaluate", *arguments, noise=noise, **options)


def _choose_kind(path: Path, model: PathLike | None, task: str | None, has_label_column: bool) -> str:
    """`task` decides, then the kind of a checkpoint to continue, and then the data."""
    if has_label_column or task not in (None, "classification"):
        return TASK_KINDS[task or "classification"]
    data_kind = find_data_kind(path)
    if task is not None:
        return "point-cloud" if data_kind == "point-cloud" else "classification"
    model_kind = model and find_model_kind(model)
    return model_kind if model_kind in PACKAGES and model_kind != "classification" else data_kind


def _call_job(kind: str, name: str, *arguments: Any, **options: Any) -> pd.DataFrame:
    """Options that are None keep the job's defaults. Any other that it lacks is an error, and is not ignored."""
    job: Callable[..., pd.DataFrame] = resolve_name(f"{PACKAGES[kind]}.{name}")
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        require(
            option in inspect.signature(job).parameters,
            f"--{option.replace('_', '-')} does not apply to a {kind} model",
        )
    return job(*arguments, **given)
