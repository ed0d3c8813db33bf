"""The command-line parser. An option that is not given is not passed on, so defaults live in the Python API."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from typing import Any, NoReturn

from tsformer.cli.commands import audio, deployment, forecasting, text, vision
from tsformer_core.errors import InputError

LIGHTNING_COMMANDS = {
    "fit": "train from a config",
    "validate": "score a checkpoint on the validation data of a config",
    "test": "score a checkpoint on the test data of a config",
    "predict": "predict with a checkpoint on the data of a config",
}


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="tsformer", description="Transformers for time series, images, text and audio.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, handler: Callable[..., int] | None = None) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(handler=handler)
        return command

    for domain in (forecasting, vision, text, audio, deployment):
        domain.add_commands(add_command)
    for name, summary in LIGHTNING_COMMANDS.items():
        add_command(name, summary)
    return parser
