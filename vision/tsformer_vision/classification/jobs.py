"""`classify` for images, and `embed`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from tsformer_core import kernels
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_vision.classification.predictor import Predictor
from tsformer_vision.data.inputs import Images, collect_images
from tsformer_vision.predictors import finish_table, validate_table_output


def classify(
    model: PathLike | Predictor,
    images: Images,
    top: int | None,
    min_probability: float | None,
    output: PathLike | None,
    batch_size: int,
    precision: str,
) -> pd.DataFrame:
    sources = collect_images(images)
    validate_table_output(output, model, images, sources)
    predictor = open_predictor(model, precision, batch_size).optimize_for_inference()
    return finish_table(predictor.tabulate_predictions(sources, top, min_probability), output)


def embed(
    model: PathLike | Predictor,
    images: Images,
    *,
    output: PathLike | None = None,
    batch_size: int = 16,
    precision: str = "auto",
) -> pd.DataFrame:
    """Compute the pooled features of images, for search and clustering.

    Args:
        model: A checkpoint, a timm name, or a `Predictor`.
        images: Anything that `classify` takes.
        output: A .parquet file that also gets the result.
        batch_size: Images in a forward pass.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.

    Returns:
        `path`, and `embedding`: the float32 vector that the head reads, which is not normalized. `attrs["skipped"]`
        names the images that could not be read.

    Raises:
        InputError: A path or an option is wrong.
    """
    require(output is None or Path(output).suffix.lower() == ".parquet", f"cannot write {output}: use .parquet")
    sources = collect_images(images)
    validate_table_output(output, model, images, sources)
    predictor = open_predictor(model, precision, batch_size).optimize_for_inference()
    return finish_table(predictor.tabulate_embeddings(sources), output)


def open_predictor(model: PathLike | Predictor, precision: str, batch_size: int) -> Predictor:
    require(batch_size >= 1, f"--batch-size must be at least 1, not {batch_size}")
    kernels.validate_precision(precision)
    predictor = model if isinstance(model, Predictor) else Predictor.open(model)
    return replace(predictor, precision=precision, batch_size=batch_size)
