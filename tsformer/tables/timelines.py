"""Recognizes headers that are times, as in a table with a column for each month."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tsformer.tables.date_formats import is_date, normalize_timestamp
from tsformer.tables.numeric_times import COMPACT_DATE, COMPACT_MONTH, DECIMAL_YEAR

MIN_TIME_COUNT = 3
_NUMERIC_TIME = re.compile(f"{DECIMAL_YEAR}|{COMPACT_MONTH}|{COMPACT_DATE}")


def is_time_label(cell: str) -> bool:
    return bool(_NUMERIC_TIME.fullmatch(cell)) or is_date(cell)


def is_timeline(labels: Sequence[str]) -> bool:
    """Return whether time `labels` form an axis. Plain numbers do only if they are in order and evenly spaced."""
    labels = list(dict.fromkeys(labels))
    if len(labels) < MIN_TIME_COUNT:
        return False
    texts = (normalize_timestamp(label).replace(",", ".") for label in labels)
    numbers = [float(text) for text in texts if re.fullmatch(r"\d+(\.\d+)?", text)]
    if len(labels) - len(numbers) >= MIN_TIME_COUNT:
        return True
    steps = np.diff(numbers)
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    steps = np.abs(steps)
    return bool((np.abs(steps / np.median(steps) - 1) < 0.15).mean() >= 0.6 or np.isin(steps, (1, 5, 10)).all())


def is_numbered(numbers: Sequence[int]) -> bool:
    """Return whether `numbers` count up by one."""
    return len(numbers) > MIN_TIME_COUNT and all(after == before + 1 for before, after in pairwise(numbers))


def split_time_label(header: str) -> tuple[str, str] | None:
    """Split a header such as `Jan 2023`, `Jan 2023 Budget` or `sales_2019` into its time and its measure."""
    if not re.search(r"\d\d", header):
        return None
    if is_time_label(header):
        return header, ""
    breaks = list(re.finditer(r"[ _]+|(?<=[a-z]{3})\.?(?=\d{4}$)", header))
    splits = [(header[: match.start()], header[match.end() :]) for match in breaks]
    candidates = [
        (time, measure) for time, measure in (*splits, *(split[::-1] for split in splits)) if is_time_label(time)
    ]
    if not candidates:
        return None
    time, measure = max(candidates, key=lambda split: len(split[0]))
    return time, measure.strip(" -:,")
