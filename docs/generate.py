"""Writes the reference pages from the code: python docs/generate.py"""

import inspect
from argparse import Action, ArgumentParser
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from lightning.pytorch import LightningDataModule, LightningModule

from tsformer.cli.arguments import LIGHTNING_COMMANDS, build_parser

HEADER = "<!-- Written by docs/generate.py. -->\n\n"

# For each section: what is limited, and the constant that limits it.
LIMITS = {
    "Tables": {
        "Bytes in a file, or in its text once decompressed": "tsformer.tables.sources:MAX_BYTES",
        "Values in memory, gaps included": "tsformer.forecasting.data.assembly:MAX_VALUE_COUNT",
        "Steps per row, in a table of over a million steps": "tsformer.forecasting.data.assembly:MAX_STEPS_PER_ROW",
        "A number's magnitude": "tsformer.tables.numbers:MAX_MAGNITUDE",
        "Tables considered in one sheet or text file": "tsformer.tables.layout:MAX_TABLE_COUNT",
        "Rows written to `.xlsx`": "tsformer_core.io.tables:MAX_WORKSHEET_ROWS",
    },
    "Forecasting": {
        "Horizon": "tsformer.forecasting.forecasts:MAX_HORIZON",
        "Horizon with `--cumulative`": "tsformer.forecasting.pipeline:MAX_CUMULATIVE_HORIZON",
        "Forecast rows in memory with two quantiles, and fewer with more. Streamed Parquet has no limit.": (
            "tsformer.forecasting.forecasts:MAX_ROWS"
        ),
        "Quantiles": "tsformer.forecasting.forecasts:MAX_QUANTILES",
        "Backtest windows": "tsformer.forecasting.jobs:MAX_WINDOWS",
        "Series drawn in a report, largest first": "tsformer.forecasting.evaluation.report:MAX_SERIES",
        "Values in a hierarchy: nodes * steps * (1 + covariates)": (
            "tsformer.forecasting.hierarchy.structure:MAX_HIERARCHY_VALUES"
        ),
        "Effects with `--explain`": "tsformer.forecasting.explanation:MAX_REGRESSORS",
        "Values for `anomalies`": "tsformer.forecasting.anomaly.jobs:MAX_VALUES",
        "Series in streamed Parquet. Their ids, one row group and one series must fit in memory.": (
            "tsformer.forecasting.distributed.parquet:MAX_SERIES"
        ),
        "Series in `ParquetSeries`": "tsformer.forecasting.data.parquet:MAX_SERIES",
    },
    "Image classification": {
        "Pixels in one image": "tsformer_vision.data.images:MAX_PIXELS",
        "Images in a data set": "tsformer_vision.data.tree:MAX_IMAGES",
        "Images in `ShardedImages`": "tsformer_vision.data.shards:MAX_SHARDED_IMAGES",
        "Classes": "tsformer_vision.data.layouts:MAX_CLASSES",
        "Scored images times classes": "tsformer_vision.classification.evaluation:MAX_SCORED_OUTPUTS",
        "A side of `--image-size`": "tsformer_vision.data.preprocessing:MAX_SIDE",
        "Images in a data set that is cached after decoding": "tsformer_vision.data.scan:MAX_CACHED_IMAGES",
        "Bytes in that cache, which also takes at most half of the free space": "tsformer_vision.data.cache:MAX_BYTES",
    },
    "Detection, restoration and point clouds": {
        "Files in a data set": "tsformer_vision.datasets:MAX_FILES",
        "Classes of objects": "tsformer_vision.detection.formats:MAX_CLASSES",
        "Objects in an image": "tsformer_vision.detection.annotations:MAX_OBJECTS",
        "Bytes of cached features, which also take at most half of the free space": (
            "tsformer_vision.detection.task:MAX_CACHE_BYTES"
        ),
        "Points in a file": "tsformer_vision.point_clouds.files:MAX_POINTS",
        "Bytes in a file of points": "tsformer_vision.point_clouds.files:MAX_FILE_BYTES",
        "Classes of clouds or points": "tsformer_vision.point_clouds.dataset:MAX_CLASSES",
    },
    "Text, audio and export": {
        "Bytes in a text file": "tsformer.text.data.files:MAX_FILE_SIZE",
        "Classes of texts": "tsformer.text.data.module:MAX_CLASS_COUNT",
        "Beams": "tsformer_core.generation.decoding:MAX_BEAM_COUNT",
        "Seconds in a training recording": "tsformer.audio.data.files:MAX_CLIP_SECONDS",
        "Bytes in a table of visual questions": "tsformer.multimodal.vision_language.data:MAX_TABLE_BYTES",
        "Bytes of weights in an ONNX file": "tsformer.exporting:MAX_FILE_SIZE",
        "Covariates of an ONNX graph": "tsformer.forecasting.graph:MAX_COVARIATES",
    },
}
PACKAGES = {
    "Jobs": "tsformer",
    "Forecasting": "tsformer.forecasting",
    "Vision": "tsformer_vision",
    "Text": "tsformer.text",
    "Audio": "tsformer.audio",
    "Multimodal": "tsformer.multimodal",
    "Training": "tsformer_core.training",
    "Tunings": "tsformer_core.tuning",
}
OTHER_NAMES = """
tsformer_core.predictor:BasePredictor tsformer_core.network:Network tsformer_core.attention:Attention
tsformer_core.blocks:Block tsformer_core.stacks:Stack tsformer_core.context:Context tsformer_core.masks:Mask
tsformer_core.experts:Experts tsformer.forecasting.inputs:InputRequirements tsformer.text.tasks:TextTask
tsformer.text.data.module:TextData tsformer.text.models.parts:TextNetwork
""".split()
LIGHTNING_HOOKS = {*dir(LightningModule), *dir(LightningDataModule)} - {"load_from_checkpoint", "forward"}


def format_option(action: Action) -> str:
    value = f"{{{','.join(action.choices)}}}" if action.choices else action.metavar or action.dest.upper()
    value = {0: "", "+": f"{value}...", "*": f"[{value}...]", "?": f"[{value}]"}.get(action.nargs, value)
    usage = " ".join([*action.option_strings, value]).strip().replace("|", " or ")
    description = (action.help or "").replace("%%", "%").replace("|", "\\|")
    return f"| `{usage}` | {description}{' (required)' * bool(action.required and action.option_strings)} |\n"


def build_command_page() -> str:
    page = "# Command reference\n\nThe Python function of the same name takes the same options. "
    page += f"For `{'`, `'.join(LIGHTNING_COMMANDS)}`, see [Configs](configs.md).\n"
    commands: dict[str, ArgumentParser] = build_parser()._actions[-1].choices
    for name, parser in commands.items():
        if name not in LIGHTNING_COMMANDS:
            page += f"\n## {name}\n\n{parser.description}\n\n| Argument | Meaning |\n|---|---|\n"
            page += "".join(map(format_option, sorted(parser._actions[1:], key=lambda x: bool(x.option_strings))))
    return page


def format_limit(path: str) -> str:
    value = resolve_name(path)
    return f"{value:g}" if isinstance(value, float) else f"{value >> 30} GiB" if value % 2**30 == 0 else f"{value:,}"


def build_limit_page() -> str:
    page = "# Limits\n\nInput past a limit is rejected with an error, except that a cache or a report is truncated.\n"
    for title, limits in LIMITS.items():
        page += f"\n## {title}\n\n| What | At most |\n|---|---|\n"
        page += "".join(f"| {description} | {format_limit(path)} |\n" for description, path in limits.items())
    return page


def format_api_entry(value: object) -> str:
    """A class lists its documented public methods, except for Lightning's hooks."""
    attributes = vars(value).items() if inspect.isclass(value) else ()
    methods = [
        name
        for name, member in attributes
        if inspect.isroutine(member) and member.__doc__ and name[0] != "_" and name not in LIGHTNING_HOOKS
    ]
    options = f"    options:\n      members: [{', '.join(methods)}]\n" * bool(methods)
    return f"::: {value.__module__}.{value.__name__}\n{options}"


def build_api_page() -> str:
    page, listed = "# API reference\n", set()
    for title, name in PACKAGES.items():
        package = import_module(name)
        values = [value for key in package.__all__ if (value := getattr(package, key)) not in listed]
        listed.update(values)
        page += f"\n## {title}\n\nImport these from `{name}`.\n\n" + "".join(map(format_api_entry, values))
    page += "\n## Base classes and layers\n\n"
    for path in OTHER_NAMES:
        page += f"From `{path.partition(':')[0]}`:\n\n{format_api_entry(resolve_name(path))}\n"
    return page.rstrip() + "\n"


PAGES = {"commands.md": build_command_page, "limits.md": build_limit_page, "api.md": build_api_page}

if __name__ == "__main__":
    for file_name, build_page in PAGES.items():
        Path(__file__).with_name(file_name).write_text(HEADER + build_page(), "utf-8")
