"""What the commands of all domains share."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

type AddCommand = Callable[[str, str, Callable[..., int]], ArgumentParser]
"""Registers a command from its name, its summary and its handler, and returns its parser."""


def add_training_options(parser: ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained report")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="the maximum training time")
    parser.add_argument("--devices", type=int, metavar="N", help="GPUs to train on, or without any, processes")
    parser.add_argument("--wandb", nargs="?", const="tsformer", metavar="PROJECT", help="log to Weights & Biases")


def add_precision_option(parser: ArgumentParser, default: str = "the fastest that the hardware has") -> None:
    choices = ["auto", "32-true", "bf16-mixed", "16-mixed"]
    parser.add_argument("--precision", choices=choices, help=f"default: {default}")


def finish_command(table: "pd.DataFrame", show: bool = True) -> int:
    from tsformer_core.io.tables import write_table

    if show:
        write_table(table)
    return 1 if table.attrs.get("skipped") else 0
