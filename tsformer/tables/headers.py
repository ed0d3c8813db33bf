"""Chooses the header among the rows above a body, which may also hold titles, units, tickers and metadata."""

import re
from typing import Any

import numpy as np
import pandas as pd

from tsformer.tables.cells import Kind, RowSample
from tsformer.tables.keywords import DATE_WORDS, get_time_part, is_time_name, split_words
from tsformer.tables.table import fill_down
from tsformer.tables.time_units import Ints

TITLE_LABEL = re.compile(r"(?i)(series )?(title|name)|name of time.series|libellé|label")
DESCRIPTION_LABEL = re.compile(r"(?i)(series )?description")
METADATA_LABEL = re.compile(
    r"(?i)(pre)?units?( multiplier)?|einheit|unité|ticker|symbol|cdid|series (id|type|code)|source.*|frequency|type"
    r"|currency|data type|(last|next) .*|release.*|notes?|code|multiplier|decimals|.*:"
)
UNIT = re.compile(
    r"(?i)\(.*\)|\[.*\]|(in|en) .*|.*[=^].*|\S{0,2}[°%$€£¥]\S{0,4}|deg ?[cf]?|[kmg]?wh?|[kmc][mgv]|[hk]?pa|m/s|km/h"
    r"|pp[mb]|usd|eur|gbp|chf|per ?cent|days|hours|pieces|pcs|tonnes|thousands?|millions?|\d+[sdn]"
)


def choose_header(rows: RowSample, candidates: Ints, profile: Ints) -> int | None:
    """Return the row of `candidates` that best names the columns of a body with `profile`, if any does."""
    is_used = profile > Kind.EMPTY
    needs_name = is_used & (np.arange(len(profile)) > 0) if is_used[1:].any() else is_used
    if (needs_name & (profile == Kind.NUMBER)).any():
        needs_name &= profile == Kind.NUMBER
    candidates = candidates[(rows.kinds[candidates][:, needs_name] > Kind.EMPTY).any(axis=1)]
    candidates = candidates[(rows.kinds[candidates] >= Kind.TEXT).any(axis=1)]

    def rank(row: int) -> tuple[Any, ...]:
        """The criteria, in order of precedence."""
        text, kinds, label = rows.text[row], rows.kinds[row], rows.text[row, 0]
        coverage = (kinds[needs_name] > Kind.EMPTY).mean()
        is_metadata = bool(METADATA_LABEL.fullmatch(label))
        time_name_count = sum(is_time_name(cell) or bool(get_time_part(cell)) for cell in text[is_used])
        unit_fraction = np.mean([bool(UNIT.fullmatch(cell)) for cell in text[needs_name] if cell])
        return (
            coverage >= 0.5,
            not (label.startswith("#") and len(profile) == 1),
            (kinds[needs_name & (profile >= Kind.NUMBER)] < Kind.NUMBER).all() or row == candidates[-1],
            unit_fraction < 0.6 or row == candidates[0],
            time_name_count > 0 and not is_metadata,
            2 * bool(TITLE_LABEL.fullmatch(label)) + bool(DESCRIPTION_LABEL.fullmatch(label)),
            not is_metadata,
            row == candidates[-1] or not label or not (kinds[~is_used] > Kind.EMPTY).any(),
            coverage,
            bool(label),
            -row if time_name_count > 1 else -np.inf,
            -unit_fraction if row - 1 in candidates or row + 1 in candidates else 0,
            row if label else -row,
        )

    return max(candidates.tolist(), key=rank, default=None)


def build_names(header: pd.Series, above: pd.Series | None, below: list[pd.Series], is_value: np.ndarray) -> list[str]:
    """Return the names in `header`, completed from the adjacent rows where it is one level of several.

    `is_value` marks the columns of numbers.
    """
    names = header.copy()
    if re.match(r"#\s+\S", names.iloc[0]) or (
        names.iloc[0][:1] == "#" and (is_time_name(names.iloc[0]) or get_time_part(names.iloc[0]))
    ):
        names.iloc[0] = names.iloc[0].lstrip("# ")
    is_value = is_value & ~np.array([is_time_name(name) for name in names])
    value_names = names[is_value]
    has_years_above = (
        above is not None and above[is_value].str.fullmatch(r"|(FY ?)?\d{4}").all() and above[is_value].any()
    )
    if value_names.duplicated().any() or (value_names == "").any() or has_years_above:
        for upper, lower in ((above, names), *((names, row) for row in below[:1])):
            if upper is None or not upper[is_value].any() or not (lower[is_value] != "").mean() > 0.5:
                continue
            joined = (fill_down(upper[is_value]) + " " + lower[is_value]).str.strip()
            if joined.nunique() > value_names[value_names != ""].nunique() or has_years_above:
                names[is_value] = joined
                break
    for row in below:  # the time column may be named in another row than the values
        is_date_name = np.array([bool(split_words(cell) & DATE_WORDS) and is_time_name(cell) for cell in row])
        names = names.mask(~is_value & ((names == "") | (is_date_name & ~names.map(is_time_name))), row)
    if above is not None:
        names = names.mask(~is_value & (names == "") & above.map(is_time_name), above)
    return names.tolist()
