"""`inspect`: how a table is read, without any model."""

from typing import Any

import numpy as np

from tsformer.forecasting.data.panel import Panel
from tsformer.forecasting.data.read import format_span, read
from tsformer.tables.options import create_options
from tsformer.tables.sources import Source
from tsformer_core.io.tables import format_iso_times

MAX_GAP_COUNT = 5


def inspect(data: Source, **reading: Any) -> dict[str, Any]:
    """Read a table as `forecast` does, and return what was understood.

    Args:
        data: A data frame, or the path of a CSV, TSV, Excel or Parquet file.
        **reading: The fields of `ReadOptions`.

    Returns:
        The columns of each role (`time`, `id`, `target`, `past`, `future`), the number of `series`, their `frequency`
        and `span`, the number of `values` and of `missing` steps, the `longest_gaps`, `notes` on assumptions and
        ignored rows, and the cause for each series that is `skipped`.

    Raises:
        InputError: The data or an option is wrong.
    """
    result = read(data, create_options(reading))
    panel = result.panel
    missing_count, gaps = _find_gaps(panel)
    return result.roles | {
        "series": len(panel),
        "frequency": panel.frequency,
        "span": format_span(panel),
        "values": int(panel.lengths.sum()) - missing_count,
        "missing": missing_count,
        "longest_gaps": gaps,
        "notes": result.notes,
        "skipped": result.skipped,
    }


def _find_gaps(panel: Panel) -> tuple[int, list[str]]:
    """Return the number of missing steps, and a description of the longest runs of them."""
    positions = np.flatnonzero(np.isnan(panel.values))
    order = np.argsort(panel.starts)
    series = order[np.maximum(panel.starts[order].searchsorted(positions, "right") - 1, 0)]
    is_inside = (positions >= panel.starts[series]) & (positions < panel.stops[series])
    positions, series = positions[is_inside], series[is_inside]
    starts = np.flatnonzero(np.diff(positions, prepend=-2) > 1)
    lengths, names, gaps = np.diff(starts, append=len(positions)), panel.get_names(), []
    for index in np.argsort(-lengths, kind="stable")[:MAX_GAP_COUNT]:
        start, length = starts[index], lengths[index]
        first, last = format_iso_times(
            panel.take(series[[start, start]]).get_timestamps(positions[[start, start + length - 1]])
        )
        gaps.append(f"{names[series[start]]}: {first}" + f" to {last} ({length:,} steps)" * int(length > 1))
    return len(positions), gaps
