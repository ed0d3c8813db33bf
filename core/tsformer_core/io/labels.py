"""The result table of a single-label classifier."""

from collections.abc import Iterable, Sequence

import pandas as pd
from torch import Tensor

from tsformer_core.errors import require


def validate_label_options(top: int | None, min_probability: float | None, batch_size: int) -> None:
    require(top is None or top >= 1, f"--top must be at least 1, not {top}")
    require(0 <= (min_probability or 0) <= 1, "--min-probability must be between 0 and 1")
    require(batch_size >= 1, f"--batch-size must be at least 1, not {batch_size}")


def tabulate_labels(
    results: Iterable[tuple[str, Tensor]],
    class_names: Sequence[str],
    top: int | None,
    min_probability: float | None,
    skipped: list[str],
) -> pd.DataFrame:
    """Return the `top` labels of each path with its (K,) probabilities, or else one row with no label."""
    rows = list[tuple]()
    for path, probabilities in results:
        values, indices = (x.tolist() for x in probabilities.topk(min(top or 1, len(class_names))))
        kept = [
            (class_names[k], value) for k, value in zip(indices, values, strict=True) if value >= (min_probability or 0)
        ]
        rows += [(path, label, round(value, 6)) for label, value in kept or [(None, values[0])]]
    table = pd.DataFrame(rows, columns=["path", "label", "probability"], dtype=object).astype({"probability": float})
    table.attrs["skipped"] = skipped
    return table
