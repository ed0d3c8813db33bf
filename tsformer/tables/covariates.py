"""Covariate columns as numbers, flags or categories."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsformer.tables.numbers import is_missing, is_numeric
from tsformer.tables.table import is_text

MAX_CODE_COUNT = 12
FLAG_MARKS = {"true", "yes", "y", "x", "\N{CHECK MARK}"}


def is_categorical(column: pd.Series) -> bool:
    """Return whether `column` is mostly text, or has a few codes of which some are letters, as in 0, a, b."""
    if not is_numeric(column):
        return True
    if not is_text(column):
        return False
    distinct = pd.Series(column.unique())
    distinct = distinct[~is_missing(distinct)]
    return len(distinct) <= MAX_CODE_COUNT and bool(distinct.str.fullmatch(r"[A-Za-z]{1,3}").any())


def parse_categories(column: pd.Series) -> pd.Categorical | NDArray[np.float64]:
    """Return the categories, merged under their commonest letter case, or 1 and 0 for one mark among blanks."""
    counts = column[column != ""].value_counts()
    labels = pd.Series(counts.index.astype("str"), counts.index)
    folded = labels.str.normalize("NFKC").str.casefold()
    if folded.nunique() == 1 and folded.iloc[0] in FLAG_MARKS:
        return (column != "").to_numpy(np.float64)
    return pd.Categorical(column.map(labels.groupby(folded).transform("first")))


def fill_blank_flags(values: NDArray[np.float64], is_history: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Replace NaN with 0 if `values` is 1 or NaN in the history. Later rows may also spell out the 0."""
    is_flag = np.isnan(values) | (values == 1) | ((values == 0) & ~is_history)
    return np.nan_to_num(values) if is_flag.all() and (values == 1).any() else values
