"""`restore`."""

import pandas as pd

from tsformer_core.errors import InputError, require
from tsformer_core.io.outputs import PathLike
from tsformer_core.runtime.progress import create_progress_bar
from tsformer_vision.data.inputs import Images, collect_images, get_image_name
from tsformer_vision.predictors import finish_table, plan_image_outputs, write_image
from tsformer_vision.restoration.predictor import RestorationPredictor

MIN_TILE_SIZE, MAX_TILE_SIZE = 32, 2048


def restore(
    model: PathLike | RestorationPredictor,
    images: Images,
    output: PathLike,
    *,
    tile_size: int | None = None,
    precision: str = "auto",
) -> pd.DataFrame:
    """Restore images of any size, and write each as a PNG file.

    Args:
        model: A restoration checkpoint, or a `RestorationPredictor`.
        images: Anything that `classify` takes.
        output: The directory to write to. Only files that an earlier run wrote are replaced, and never an input.
        tile_size: The side of the overlapping tiles. By default, the checkpoint's.
        precision: `auto`, `32-true`, `bf16-mixed` or `16-mixed`.

    Returns:
        `path` and `output` for each image. `attrs["skipped"]` names the images that could not be read.

    Raises:
        InputError: A path or an option is wrong.
    """
    require(
        tile_size is None or MIN_TILE_SIZE <= tile_size <= MAX_TILE_SIZE,
        f"--tile-size must be from {MIN_TILE_SIZE} to {MAX_TILE_SIZE:,} pixels, not {tile_size}",
    )
    sources, rows, skipped = collect_images(images), [], []
    predictor = RestorationPredictor.open(model, precision).optimize_for_inference()
    predictor.tile_size = tile_size or predictor.tile_size
    paths = plan_image_outputs(sources, output)
    with create_progress_bar("restoring", len(sources)) as bar:
        for index, (source, path) in enumerate(zip(sources, paths, strict=True)):
            name = get_image_name(source, index)
            try:
                image = predictor.predict(source, name)
            except InputError as error:
                skipped.append(str(error))
            else:
                write_image(image, path)
                rows.append((name, str(path)))
            bar.update()
    table = pd.DataFrame(rows, columns=["path", "output"], dtype=object)
    table.attrs["skipped"] = skipped
    return finish_table(table, None)
