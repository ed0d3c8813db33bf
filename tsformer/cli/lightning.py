"""`lightning fit|validate|test|predict --config`."""

import logging
import sys
import warnings
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim import Optimizer

from tsformer.cli.config_errors import summarize_config_error
from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import create_output_directory
from tsformer_core.training import Task, Trainer
from tsformer_core.training.predictions import PredictionWriter

IGNORED_WARNINGS = [
    "many workers",
    "args parameter is intended",
    "treespec",
    "dirpath has changed",
    "logging interval",
    "not supported by the model summary",
    "WeightAveraging state cannot",
    "module.s. in eval mode",
]


class _Parser(LightningArgumentParser):
    def error(self, message: str, *_: Any) -> Any:
        raise _ConfigError(message)


class _ConfigError(ValueError):
    """jsonargparse catches it in a nested parser, and adds the key of each enclosing one."""


class _CLI(LightningCLI):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.requested_subcommand = kwargs["args"][0]
        super().__init__(*args, **kwargs)

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Building the parsers of the other subcommands would only delay the start."""
        return {self.requested_subcommand: super().subcommands()[self.requested_subcommand]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--output", type=str | None, help="Where predict writes. By default, standard output.")
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args()

    def _parse_ckpt_path(self) -> None:
        """Our checkpoints carry their own architecture, which the task reads, so no option is overridden here."""

    def instantiate_classes(self) -> None:
        config = self.config[self.subcommand]
        is_task = issubclass(resolve_name(config.model.class_path), Task)
        # Lightning's own handling binds the parameters now, before a task's setup has replaced its head.
        self.auto_configure_optimizers = not is_task
        try:
            super().instantiate_classes()
        except (ValueError, ImportError, MisconfigurationException) as error:
            raise _ConfigError(str(error)) from error
        for key in ("optimizer", "lr_scheduler") if is_task else ():
            if spec := config.get(key):
                arguments = spec.get("init_args", Namespace()).as_dict() | spec.get("dict_kwargs", {})
                setattr(self.model, f"create_{key}", partial(resolve_name(spec.class_path), **arguments))

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        settings = self.config[self.subcommand]
        if self.subcommand == "predict":
            kwargs["enable_progress_bar"] = False  # Lightning would draw it among the results
        trainer: Any = super().instantiate_trainer(**kwargs)
        if self.subcommand == "predict":
            trainer.callbacks.append(PredictionWriter(settings.output))
        if settings.ckpt_path in (None, "best") and self.subcommand != "fit":
            settings.ckpt_path = self.config_init[self.subcommand].ckpt_path = _find_latest_checkpoint(trainer)
            print(f"using {settings.ckpt_path}", file=sys.stderr)
        return trainer

    def before_fit(self) -> None:
        create_output_directory(self.trainer.default_root_dir)
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_hyperparams(self.config["fit"].as_dict())

    def after_fit(self) -> None:
        saver = self.trainer.checkpoint_callback
        path = (saver.best_model_path or saver.last_model_path) if isinstance(saver, ModelCheckpoint) else None
        if path and self.trainer.is_global_zero:
            print(f"saved {path}", file=sys.stderr)


def run(arguments: list[str]) -> None:
    warnings.filterwarnings("ignore", f".*({'|'.join(IGNORED_WARNINGS)})")
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_not_advertisement)
    try:
        _run_cli(arguments)
    except _ConfigError as error:
        raise InputError(summarize_config_error(str(error))) from error


def _run_cli(arguments: list[str]) -> None:
    _CLI(
        LightningModule,
        trainer_class=Trainer,
        subclass_mode_model=True,
        subclass_mode_data=True,
        auto_configure_optimizers=False,
        seed_everything_default=0,
        save_config_kwargs={"overwrite": True},
        parser_class=_Parser,
        parser_kwargs={"prog": "lightning"},
        args=_resolve_recipe_names(arguments),
    )


def _is_not_advertisement(record: logging.LogRecord) -> bool:
    return "Tip: For seamless" not in record.getMessage()


def _resolve_recipe_names(arguments: list[str]) -> list[str]:
    """`--config` takes a path, or the name of a recipe that ships with us."""
    is_installed = find_spec("tsformer_recipes") is not None
    bundled = (files("tsformer_recipes") if is_installed else Path(__file__).parents[2] / "configs").iterdir()
    recipes = {recipe.name.removesuffix(".yaml"): str(recipe) for recipe in bundled if recipe.name.endswith(".yaml")}
    words = [
        word
        for argument in arguments
        for word in (argument.split("=", 1) if argument[:9] == "--config=" else [argument])
    ]
    for index, word in enumerate(words[1:], 1):
        if words[index - 1] in ("--config", "-c") and not Path(word).is_file():
            require(word in recipes, f"{word} is neither a file nor one of the recipes: {', '.join(sorted(recipes))}")
            words[index] = recipes[word]
    return words


def _find_latest_checkpoint(trainer: Trainer) -> str:
    """The best checkpoint of the newest run, in the directory where `fit` with the same options saves."""
    root, pattern = Path(trainer.default_root_dir), "checkpoints/*.ckpt"
    if directory := getattr(trainer.checkpoint_callback, "dirpath", None):
        root, pattern = Path(directory), "*.ckpt"
    elif logger := trainer.logger:
        root = Path(logger.save_dir or root, str(logger.name))
        version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
        # Unless it was given a version, the logger has just taken a new one, which has no checkpoints.
        pattern = f"{version if (root / version / 'checkpoints').is_dir() else '*'}/{pattern}"
    paths = sorted(root.glob(pattern), key=lambda path: path.stat().st_mtime)
    require(paths, f"there is no checkpoint in {root}: run `lightning fit` first, or give --ckpt_path")
    best = [path for path in paths if path.parent == paths[-1].parent and not path.name.startswith(("last", "resume"))]
    return str((best or paths)[-1])
