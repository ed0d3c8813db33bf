"""`detect`."""

import pandas as pd
from PIL import Image

from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike
from tsformer_vision.data.inputs import Images, collect_images
from tsformer_vision.detection.drawing import draw_objects
from tsformer_vision.detection.predictor import DetectionPredictor
from tsformer_vision.detection.weights import open_detector
from tsformer_vision.predictors import finish_table, plan_image_outputs, validate_table_output, write_image


def detect(
    model: PathLike | DetectionPredictor,
    images: Images,
    *,
    threshold: float | None = None,
    draw: PathLike | None = None,
    output: PathLike | None = None,
    precision: str = "auto",
) -> pd.DataFrame:
    """Find objects in images.

    Args:
        model: A detection checkpoint, a DETR's hub name, such as facebook/detr-resnet-50, or a `DetectionPredictor`.
        images: Anything that `classify` takes.
        threshold: The minimum score. By default, the one with the best F1 in the model's validation, or else 0.5.
        draw: A directory that gets each image with its boxes, as a PNG file. No input is ever overwritten.
        output: A .csv, .tsv or .parquet file that also gets the result.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.

    Returns:
        A row for each object: `path`, `label`, `score`, and `x_min`, `y_min`, `x_max` and `y_max` in the pixels of the
        upright image. `attrs["skipped"]` names the images that could not be read.

    Raises:
        InputError: A path or an option is wrong.
    """
    require(threshold is None or 0 <= threshold <= 1, f"--threshold must be between 0 and 1, not {threshold}")
    sources = collect_images(images)
    validate_table_output(output, model, images, sources)
    predictor = open_detector(model, precision).optimize_for_inference()
    paths = [] if draw is None else plan_image_outputs(sources, draw)

    def write_drawing(index: int, image: Image.Image, objects: list[tuple]) -> None:
        write_image(draw_objects(image, objects), paths[index])

    return finish_table(predictor.tabulate(sources, threshold, write_drawing if paths else None), output)
