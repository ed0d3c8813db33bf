"""Runs the bundled recipes at a size that trains in a moment."""

import re
from importlib import import_module
from pathlib import Path

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
OVERLAYS = ("one_node", "two_nodes", "sharded")  # tests/cli/test_devices.py runs them
RECIPES = sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml") if path.stem not in OVERLAYS)
SHORT = ["--trainer.max_epochs", 1, "--trainer.limit_train_batches", 2, "--trainer.limit_val_batches", 2]
SHORT += ["--trainer.devices", 1]


def find_checkpoint(directory="runs"):
    (path,) = Path(directory).rglob("*.ckpt")
    return path


def get_small_options(name):
    """Write the files that the recipe needs into the working directory, and return the options that shrink it."""
    return import_recipe_helpers(name).get_small_options(name, (CONFIG_DIRECTORY / f"{name}.yaml").read_text())


def import_recipe_helpers(name):
    domain = re.search(r"class_path: tsformer[._](?!core)([a-z]+)", (CONFIG_DIRECTORY / f"{name}.yaml").read_text())[1]
    return import_module(f"recipes.{domain}")
