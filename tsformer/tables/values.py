"""What the marks in a column of numbers mean for each series: dashes, sentinels, units, codes and totals."""

import re

import numpy as np
import pandas as pd

from tsformer.tables.keywords import SUMMARY
from tsformer.tables.numbers import MISSING_LETTERS, Floats, Numbers
from tsformer.tables.table import Mask
from tsformer.tables.time_units import Ints

SENTINELS = (-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32768)
MAX_COMPARED_ROWS = 500


def find_total_columns(columns: dict[str, Floats]) -> list[str]:
    """Return the columns that are named like totals, and are the sum or the mean of several adjacent columns."""
    names, totals = list(columns), []
    for index, name in enumerate(names):
        if not (SUMMARY.fullmatch(name) or re.fullmatch(r"(?i)fy ?\d*|all", name)):
            continue
        total = columns[name][:MAX_COMPARED_ROWS]
        for neighbors in (names[:index][::-1], names[index + 1 :]):
            parts = [columns[other][:MAX_COMPARED_ROWS] for other in neighbors if other not in totals]
            if len(parts) > 1 and name not in totals and _is_running_total(total, np.array(parts)):
                totals.append(name)
    return totals


def _is_running_total(total: Floats, parts: Floats) -> bool:
    """Return whether `total` is the sum or the mean of the first two or more `parts`, up to their rounding."""
    is_known = np.isfinite(total) & (total != 0)
    total, parts = total[is_known], np.nan_to_num(parts[:, is_known], posinf=0, neginf=0)
    sums, counts = parts.cumsum(0)[1:], np.arange(2, len(parts) + 1)[:, None]
    decimals = next((count for count in range(6) if np.allclose(total, total.round(count), 0, 1e-9)), 6)
    tolerance = np.minimum(0.51 * 10.0**-decimals * (counts + 1), 0.02 * np.abs(total))
    matches = np.abs(np.concatenate([sums, sums / counts]) - total) <= np.tile(tolerance, (2, 1))
    return len(total) > 2 and bool((matches.mean(1) >= 0.95).any())


def is_code_column(numbers: Numbers) -> bool:
    """Return whether a column has a few single digits and letters, such as 0, a and b."""
    if numbers.cells is None:
        return False
    text = numbers.cells["text"]
    is_letter = text.str.fullmatch(r"[A-Za-z]{1,3}") & (numbers.cells["is_invalid"] | text.isin(MISSING_LETTERS))
    digits = text[~numbers.cells["is_missing"] & ~is_letter]
    return bool(is_letter.any() and digits.str.fullmatch(r"\d").all() and (len(digits) <= 3 or is_letter.sum() > 1))


def find_sentinel(values: Floats) -> float | None:
    """Return the minimum of `values` if it is a conventional code for a missing value, far below all the others."""
    if (lowest := np.fmin.reduce(values)) not in SENTINELS:
        return None
    others = values[values > lowest]
    if not len(others):
        return float(lowest) if lowest < -99.5 else None
    is_far = others.min() - lowest > max(np.ptp(others), -lowest / 2)
    is_only_negative = others.min() >= 0 and (lowest <= -999 or (values == lowest).sum() > 1)
    return float(lowest) if is_far or is_only_negative else None


def is_dash_zero(numbers: Numbers, series: Ints, ranks: Ints) -> bool:
    """Return whether a dash stands for zero, as in accounts, rather than for a missing value.

    It does if no zero is spelled out, and the column has accounting formats or zero is an ordinary value of its series.
    """
    is_dash = numbers.get_mask("is_dash")
    if numbers.cells is None or not is_dash.any() or (numbers.values == 0).any():
        return False
    if numbers.cells["is_accounting"].any():
        return True
    order = np.lexsort((ranks, series))
    rows = pd.DataFrame({"series": series, "value": numbers.values, "is_dash": is_dash}).iloc[order]
    groups = rows.groupby("series")["value"]
    rows = rows[groups.ffill().notna() & groups.bfill().notna()]
    known = rows.dropna()
    levels = known["value"].abs().groupby(known["series"]).median()
    changes = known.groupby("series")["value"].diff().abs().groupby(known["series"]).median()
    dashes = rows.groupby("series")["is_dash"]
    is_plausible = (dashes.mean() > 1 / 3) | ((levels < 4 * changes) & (dashes.mean() > 0.05))
    return bool(is_plausible[dashes.any()].mean() >= 0.5)


def find_other_units(numbers: Numbers, series: Ints) -> Mask:
    """Return the rows whose unit or currency is not the commonest one of their series."""
    is_other = np.zeros(len(series), bool)
    if numbers.cells is None or not numbers.cells["unit"].any():
        return is_other
    codes, units = numbers.cells["unit"].factorize()
    codes, magnitudes = codes[numbers.codes], np.abs(numbers.values)
    is_bare, is_percent = (codes == units.get_indexer([unit])[0] for unit in ("", "%"))
    # A bare number has the unit of the others, except that 0.05 beside 5% is a fraction.
    is_fraction = (
        is_bare & np.isin(series, series[is_percent & (magnitudes >= 1)]) & (magnitudes > 0) & (magnitudes < 1)
    )
    rows = np.flatnonzero(
        (magnitudes > 0) & (~is_bare | (is_fraction & ~np.isin(series, series[is_bare & (magnitudes > 1)])))
    )
    counts = pd.DataFrame({"series": series[rows], "unit": codes[rows]}).value_counts().reset_index()
    commonest = counts.drop_duplicates("series").set_index("series")["unit"]
    is_other[rows] = codes[rows] != commonest.loc[series[rows]].to_numpy()
    return is_other
