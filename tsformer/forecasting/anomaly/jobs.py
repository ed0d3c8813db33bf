"""`anomalies`."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsformer.forecasting.anomaly.scores import DEFAULT_THRESHOLD, MIN_HISTORY, compute_scores
from tsformer.forecasting.data.loading import DataOptions, JobLog
from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.fitting.options import TRAINED_MODELS, ModelOptions, load_checkpoint
from tsformer.forecasting.forecasts import Model
from tsformer.tables.frames import match_frame_type
from tsformer.tables.sources import Source
from tsformer_core.errors import require
from tsformer_core.io.outputs import PathLike, validate_outputs
from tsformer_core.io.tables import validate_table_format, write_table

if TYPE_CHECKING:
    from tsformer.forecasting.predictor import Predictor

MAX_VALUES = 20_000_000


def anomalies(
    data: Source,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    model: str | None = None,
    checkpoint: "PathLike | Predictor | None" = None,
    holidays: str | None = None,
    calendar: bool = False,
    output: PathLike | None = None,
    **reading: Any,
) -> Any:
    """Find the values that their own past did not predict: spikes, dips and the first steps of level shifts.

    The other arguments are those of `forecast`.

    Args:
        data: A pandas, polars or Arrow frame, or a CSV, TSV, Excel or Parquet file.
        threshold: The minimum score to report. With 0, every scored value is returned.
        model: A model that needs no training: `patchtst` (the default), `chronos-2`, `naive` or `seasonal-naive`.

    Returns:
        The ids, `target`, `time`, `actual`, `forecast` and `score`, by descending score. The score is the absolute
        error in robust standard deviations of the series' earlier errors.

    Raises:
        InputError: The data or an option is wrong.
    """
    is_valid = isinstance(threshold, Real) and math.isfinite(threshold) and threshold >= 0
    require(is_valid, f"--threshold must be a number from 0 up, not {threshold!r}")
    require(model not in TRAINED_MODELS, f"--model {model} would train on the values to score: use --checkpoint")
    validate_table_format(output)
    validate_outputs(output, inputs=[data, checkpoint])
    chosen, log = ModelOptions(model, load_checkpoint(checkpoint)), JobLog()
    options = DataOptions.from_arguments(chosen.metadata, reading, holidays, calendar)
    result = options.load(data)
    panel, is_short = result.panel, result.panel.lengths <= MIN_HISTORY
    require(not is_short.all(), f"anomalies needs a series of more than {MIN_HISTORY} steps")
    problem = f"anomalies takes up to {MAX_VALUES:,} values, not {panel.lengths.sum():,}: split the table by series"
    require(panel.lengths.sum() <= MAX_VALUES, problem)
    log.add_reading(result)
    log.add_skipped(dict.fromkeys(np.array(panel.get_names())[is_short].tolist(), f"no more than {MIN_HISTORY} steps"))
    panel, fitted = panel.take(~is_short), chosen.fit(panel, 1)
    parts = [_find_anomalies(fitted, chunk, threshold) for chunk in panel.split_chunks(int(panel.lengths.mean()))]
    table = pd.concat(parts).sort_values("score", ascending=False, kind="stable", ignore_index=True)
    if output:
        write_table(table, output)
    return match_frame_type(log.attach(table, options.read), data)


def _find_anomalies(model: Model, panel: Panel, threshold: float) -> pd.DataFrame:
    scores = compute_scores(model, panel)
    scores = scores[scores["score"] >= threshold]
    series, positions, expected, score = (
        scores[name].to_numpy() for name in ("series", "position", "expected", "score")
    )
    flagged = panel.take(series)
    times = flagged.get_timestamps(positions) if len(series) else panel.get_timestamps(panel.starts)[:0]
    keys = flagged.keys.rename(columns={"score": "score_id"})
    return keys.assign(time=times, actual=panel.values[positions], forecast=expected, score=score)
