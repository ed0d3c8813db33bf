"""The image commands."""

import time
from argparse import ArgumentParser
from typing import Any

import tsformer
from tsformer.cli.commands.base import AddCommand, add_precision_option, add_training_options, finish_command


def add_commands(add_command: AddCommand) -> None:
    _add_finetune_options(
        add_command("finetune", "train a model on your own images, point clouds or recordings", _run_finetune)
    )
    _add_classify_options(add_command("classify", "label images, point clouds or recordings", _run_classify))
    _add_evaluate_options(add_command("evaluate", "score a model on labelled images or point clouds", _run_evaluate))
    _add_embed_options(add_command("embed", "write a feature vector for each image", _run_embed))
    _add_detect_options(add_command("detect", "find objects in images", _run_detect))
    _add_restore_options(add_command("restore", "remove noise or blur from images", _run_restore))


def _add_finetune_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", metavar="IMAGES", help="a directory, a zip archive, or a file of labels or boxes")
    add("--output", required=True, metavar="CKPT", help="where to save the model")
    add("--model", metavar="NAME", help="a timm or hub name, or a checkpoint (default: by the task)")
    add("--method", choices=["partial", "full", "lora", "probe"], help="what trains (default: by the task)")
    add("--epochs", type=int, metavar="N", help="passes over the images (default: by their number)")
    add("--image-size", type=int, nargs="+", metavar="PIXELS", help="one side, or the height and the width")
    add("--batch-size", type=int, metavar="N", help="images in a step")
    add("--resume", action="store_true", help="resume the run that was stopped")
    add("--workers", type=_parse_count, metavar="N|auto", help="loader processes for each device (default: 0)")
    add("--replace-classes", action="store_true", help="drop the classes of --model that IMAGES lacks")
    add(
        "--noise", type=float, metavar="SIGMA", help="train a denoiser for Gaussian noise of this deviation, out of 255"
    )
    add_precision_option(parser)
    add_training_options(parser)
    add = _add_label_options(parser).add_argument
    add("--group", nargs="*", action="extend", metavar="COL", help="columns such as patient to split by, or none")
    tasks = ["classification", "multi-label", "regression", "detection", "restoration", "segmentation"]
    add("--task", choices=tasks, help="what the labels are; segmentation is of point clouds")


def _add_classify_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or the timm name of a pretrained classifier")
    add("images", nargs="+", metavar="IMAGES", help="files, directories and zip archives")
    add("--top", type=int, metavar="K", help="the K most probable labels of each image (default: 1)")
    add("--min-probability", type=float, metavar="P", help="leave an image unlabelled below this probability")
    add("--output", metavar="FILE", help="write the labels to a .csv, .tsv or .parquet file")
    add("--batch-size", type=int, metavar="N", help="images in a step")
    add_precision_option(parser)


def _add_evaluate_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or the timm name of a pretrained classifier")
    add("images", metavar="IMAGES", help="labelled images, in any layout that finetune reads")
    add("--split", choices=["train", "val", "test"], help="default: the last of these that has labels")
    add("--output", metavar="FILE", help="write the scores to a .csv, .tsv or .parquet file")
    add("--report", metavar="FILE.html", help="write a self-contained report")
    add("--batch-size", type=int, metavar="N", help="images in a step")
    add("--noise", type=float, metavar="SIGMA", help="for restoration, the noise to add (default: as in training)")
    add_precision_option(parser)
    _add_label_options(parser)


def _add_embed_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or a timm name")
    add("images", nargs="+", metavar="IMAGES", help="files, directories and zip archives")
    add("--output", required=True, metavar="FILE.parquet", help="where to write path and embedding")
    add("--batch-size", type=int, metavar="N", help="images in a step")
    add_precision_option(parser)


def _add_detect_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, or a DETR on the hub, such as facebook/detr-resnet-50")
    add("images", nargs="+", metavar="IMAGES", help="files, directories and zip archives")
    add("--threshold", type=float, metavar="T", help="the minimum score (default: the best in validation, or 0.5)")
    add("--draw", metavar="DIRECTORY", help="also write each image with its boxes")
    add("--output", metavar="FILE", help="write the objects to a .csv, .tsv or .parquet file")
    add_precision_option(parser)


def _add_restore_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT", help="a checkpoint from finetune --task restoration")
    add("images", nargs="+", metavar="IMAGES", help="files, directories and zip archives")
    add("--output", required=True, metavar="DIRECTORY", help="where to write the restored images, as PNG")
    add("--tile-size", type=int, metavar="PIXELS", help="the side of the overlapping tiles (default: 160)")
    add_precision_option(parser)


def _add_label_options(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("label files, all inferred unless given")
    group.add_argument("--target", nargs="+", action="extend", metavar="COL", help="the columns of labels")
    group.add_argument("--image-root", metavar="DIRECTORY", help="what the paths in the file are relative to")
    group.add_argument("--encoding", metavar="E", help="for text that is not UTF-8, UTF-16 or Windows-1252")
    return group


def _parse_count(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _run_finetune(**options: Any) -> int:
    started, job = time.monotonic(), tsformer.finetune
    if options.get("time_limit", 0) > 0:  # the limit is on the whole command, and importing the job took seconds
        options["time_limit"] = max(options["time_limit"] - (time.monotonic() - started), 1e-3)
    return finish_command(job(**options))


def _run_classify(**options: Any) -> int:
    return finish_command(tsformer.classify(**options), show="output" not in options)


def _run_evaluate(**options: Any) -> int:
    return finish_command(tsformer.evaluate(**options), show="output" not in options)


def _run_embed(**options: Any) -> int:
    return finish_command(tsformer.embed(**options), show=False)


def _run_detect(**options: Any) -> int:
    return finish_command(tsformer.detect(**options), show="output" not in options)


def _run_restore(**options: Any) -> int:
    return finish_command(tsformer.restore(**options))
