"""The nodes of a hierarchy, and the panel that has a series for each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from tsformer.forecasting.data.assembly import MAX_VALUE_COUNT, NO_VALUES
from tsformer.forecasting.data.calendars import Ints
from tsformer.forecasting.data.panel import Floats, Panel
from tsformer.forecasting.data.read import Reading
from tsformer.tables.table import convert_to_text, format_names
from tsformer_core.errors import require

TOTAL = "Total"
MAX_IMPUTED_FRACTION = 0.1  # of a total, beyond which it is missing
MAX_HIERARCHY_VALUES = MAX_VALUE_COUNT // 6  # building the totals takes several dense copies


@dataclass(frozen=True)
class Hierarchy:
    """A tree for each target. The nodes are ordered by depth, from the grand totals to the M leaves.

    Attributes:
        keys: The ids and the target of each of the N nodes, with `TOTAL` in the summed id columns.
        ancestors: (D + 1, M), the node at each depth on the path to each leaf. The last row holds the leaves.
    """

    keys: pd.DataFrame
    ancestors: Ints

    @classmethod
    def from_keys(cls, keys: pd.DataFrame) -> Self:
        """`keys` has the text ids and the target of each leaf. Rows of totals are ignored."""
        ids = list(keys.columns[:-1])
        leaves, levels, ancestors = keys[keys[ids[-1]] != TOTAL], list[pd.DataFrame](), []
        for depth in range(len(ids) + 1):
            level = leaves.assign(**dict.fromkeys(ids[depth:], TOTAL))
            ancestors.append(level.groupby(list(keys), sort=False).ngroup().to_numpy() + sum(map(len, levels)))
            levels.append(level.drop_duplicates())
        return cls(pd.concat(levels, ignore_index=True), np.array(ancestors))

    @property
    def depths(self) -> Ints:
        return self.ancestors[:, 0].searchsorted(np.arange(len(self.keys)), "right") - 1

    @property
    def leaves(self) -> slice:
        return slice(int(self.ancestors[-1, 0]), None)

    def build_summing_matrix(self) -> sparse.csr_array:
        """Return (N, M), with 1 where a leaf belongs to a node."""
        columns = np.indices(self.ancestors.shape)[1].ravel()
        return sparse.csr_array((np.ones(len(columns)), (self.ancestors.ravel(), columns)))


def add_totals(reading: Reading, horizon: int) -> Reading:
    """Return `reading` with a series for each node, all over the same steps. Series without values become leaves."""
    panel = replace(reading.panel, keys=_convert_keys(reading.panel.keys))
    is_subtotal = _find_subtotals(panel.keys)
    cause = f"the id {TOTAL!r}, which --hierarchy computes itself"
    require(not is_subtotal.all(), f"every series has {cause}: remove that column from --hierarchy")
    skipped = reading.skipped | dict.fromkeys(np.array(panel.get_names())[is_subtotal].tolist(), cause)
    panel = panel.take(~is_subtotal)
    problem = f"--hierarchy needs all series on one calendar, not {panel.frequency} with different offsets or steps"
    require(len(np.unique(panel.calendar_of)) == 1, f"{problem}: use --freq and --aggregate")

    new_keys = _convert_keys(reading.skipped_keys)
    new_keys = new_keys[np.array([skipped[name] == NO_VALUES for name in new_keys.index], bool)]
    new_keys = new_keys[~_find_subtotals(new_keys) & new_keys["target"].isin(panel.keys["target"])]
    skipped = {name: cause for name, cause in skipped.items() if name not in new_keys.index}
    is_discontinued, notes = panel.find_discontinued(horizon), list(reading.notes)
    if len(new_keys):
        notes.append(f"no history, so forecast from their siblings: {format_names(new_keys.index, 10)}")
    if is_discontinued.any():
        notes.append(f"discontinued, so forecast as zero: {format_names(panel.take(is_discontinued).get_names(), 10)}")
    if skipped:
        notes.append("the totals exclude the series that are left out")
    hierarchy = Hierarchy.from_keys(pd.concat([panel.keys, new_keys]))
    return replace(reading, panel=_build_panel(panel, hierarchy, is_discontinued), notes=notes, skipped=skipped)


def _convert_keys(keys: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: convert_to_text(column) for name, column in keys.items()})


def _find_subtotals(keys: pd.DataFrame) -> np.ndarray:
    return np.any([keys[name].str.casefold() == TOTAL.casefold() for name in keys.columns[:-1]], axis=0)


def _build_panel(panel: Panel, hierarchy: Hierarchy, is_discontinued: np.ndarray) -> Panel:
    """The leaves beyond those of `panel` have no rows."""
    first, stop, end = (
        (panel.starts + panel.shifts).min(),
        *(np.max(x + panel.shifts) for x in (panel.stops, panel.ends)),
    )
    node_count, length = len(hierarchy.keys), int(end - first)
    value_count = node_count * length * (1 + panel.covariates.shape[1])
    problem = f"--hierarchy would hold {value_count:,} values, over the limit of {MAX_HIERARCHY_VALUES:,}"
    require(value_count <= MAX_HIERARCHY_VALUES, f"{problem}: shorten the history, or aggregate to a coarser --freq")
    summing = hierarchy.build_summing_matrix()[:, : len(panel)]
    positions = np.arange(first, end) - panel.shifts[:, None]
    leaf_values = panel.get_windows(np.arange(len(panel)), positions[:, 0], 0, length)
    values = _sum_values(summing, leaf_values, is_discontinued[:, None] & (positions >= panel.stops[:, None]))
    values[hierarchy.leaves][: len(panel)] = leaf_values
    has_row = (positions >= panel.starts[:, None]) & (positions < panel.ends[:, None])
    covariates = {name: _average_covariate(summing, x, positions, has_row) for name, x in panel.covariates.items()}
    starts = length * np.arange(node_count)
    return replace(
        panel,
        keys=hierarchy.keys,
        values=values.ravel(),
        starts=starts,
        stops=starts + stop - first,
        ends=starts + length,
        shifts=first - starts,
        calendar_of=np.full(node_count, panel.calendar_of[0]),
        covariates=pd.DataFrame(covariates),
    )


def _sum_values(summing: sparse.csr_array, values: Floats, has_ended: np.ndarray) -> Floats:
    """Sum (M, T) values. A leaf adds zero before it starts and once it `has_ended`, and its last value in a gap."""
    filled = np.where(has_ended, 0, pd.DataFrame(values.T).ffill().to_numpy().T)
    magnitudes = np.abs(np.nan_to_num(filled))
    is_valid = summing @ (magnitudes * np.isnan(values)) <= MAX_IMPUTED_FRACTION * (summing @ magnitudes)
    return np.where(is_valid & (summing @ ~np.isnan(values) > 0), summing @ np.nan_to_num(filled), np.nan)


def _average_covariate(
    summing: sparse.csr_array, column: pd.Series, positions: Ints, has_row: np.ndarray
) -> Floats | pd.Categorical:
    """Return the mean over each node's leaves. A category is known only where they all have the same one."""
    is_numeric = column.dtype.kind == "f"
    values = (column if is_numeric else column.cat.codes.where(column.notna())).to_numpy(float)
    values = np.where(has_row, values.take(positions, mode="wrap"), np.nan)
    counts = summing @ ~np.isnan(values)
    counts, values = np.where(counts > 0, counts, np.nan), np.nan_to_num(values)
    means = summing @ values / counts
    if is_numeric:
        return means.ravel()
    codes = np.where(summing @ values**2 / counts == means**2, means, -1)
    return pd.Categorical.from_codes(codes.astype(np.int64).ravel(), dtype=column.dtype)
