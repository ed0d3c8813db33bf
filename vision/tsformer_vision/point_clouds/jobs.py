"""`classify` for point clouds."""

import pandas as pd

from tsformer_core.io.outputs import PathLike
from tsformer_vision.point_clouds.files import Clouds, collect_clouds
from tsformer_vision.point_clouds.predictor import PointCloudPredictor
from tsformer_vision.predictors import finish_table, validate_table_output


def classify(
    model: PathLike | PointCloudPredictor,
    clouds: Clouds,
    top: int | None,
    min_probability: float | None,
    output: PathLike | None,
    precision: str,
) -> pd.DataFrame:
    sources = collect_clouds(clouds)
    validate_table_output(output, model, clouds, sources)
    predictor = PointCloudPredictor.open(model, precision).optimize_for_inference()
    return finish_table(predictor.tabulate(sources, top, min_probability), output)
