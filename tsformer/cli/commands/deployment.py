"""The commands that export a model and check the hardware."""

from argparse import ArgumentParser
from typing import Any

import tsformer
from tsformer.cli.commands.base import AddCommand, finish_command


def add_commands(add_command: AddCommand) -> None:
    _add_export_options(
        add_command("export", "write a classifier or a forecaster as ONNX, or a classifier for timm", _run_export)
    )
    check = add_command(
        "check-devices", "check that several devices train as one does, and how much faster", _run_check_devices
    )
    check.add_argument("--devices", type=int, metavar="N", help="default: all GPUs, or without any, two processes")


def _add_export_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="CKPT_OR_NAME", help="a checkpoint, a timm name, or patchtst for the pretrained forecaster")
    add("--output", required=True, metavar="PATH", help="an .onnx file, or for timm a directory")
    add("--format", choices=["onnx", "timm"], help="default: onnx")
    add("--int8", action="store_true", help="keep the weights as bytes, and report what that changes")
    add("--tolerance", type=float, metavar="T", help="the largest difference to accept (default: 0.001; int8: 0.25)")
    add("--images", metavar="DIRECTORY", help="images to check a classifier on (default: synthetic ones)")
    add("--horizon", type=int, metavar="H", help="steps to forecast (default: the checkpoint's)")
    add("--season", type=int, nargs="+", metavar="N", help="the steps in a season (default: the checkpoint's)")
    add("--future", nargs="+", metavar="NAME", help="covariates that the graph takes (default: the checkpoint's)")
    add("--quantiles", type=float, nargs="+", metavar="Q", help="quantiles to forecast (default: 0.1 0.9)")


def _run_export(**options: Any) -> int:
    tsformer.export(**options)
    return 0


def _run_check_devices(**options: Any) -> int:
    table = tsformer.check_devices(**options)
    finish_command(table)
    return 0 if table["same"].all() else 1
