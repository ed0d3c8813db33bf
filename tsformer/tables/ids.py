"""Numbers the series from their id columns."""

import numpy as np
import pandas as pd

from tsformer.tables.table import Table, convert_to_text
from tsformer.tables.time_units import Ints

OUTPUT_COLUMNS = {"target", "time", "forecast", "mean", "cutoff", "actual"}


def number_series(table: Table, ids: list[str], ranks: Ints | None) -> tuple[Ints, pd.DataFrame]:
    """Return the series of each row, and the ids of each series, sorted. `ranks` numbers the distinct times."""
    if not ids:
        return np.zeros(len(table.frame), np.int64), pd.DataFrame(index=[0])
    columns = {name: _sort_labels(table.frame[name]) for name in ids}
    if all((labels == "").any() for _, labels in columns.values()):
        is_blank = np.logical_and.reduce([(labels == "").to_numpy()[codes] for codes, labels in columns.values()])
        if is_blank.any():
            table.raise_cell_error(ids[0], is_blank, "is no id: fill it in")
    for name in ids:
        _merge_letter_cases(table, name, columns, ranks)
    series = pd.factorize(combine_codes([codes for codes, _ in columns.values()]), sort=True)[0]
    rows = find_first_rows(series)
    names = ["id"] if len(ids) == 1 else [f"{name}_id" if name in OUTPUT_COLUMNS else name for name in ids]
    keys = [_restore_dtype(table, name, labels, codes[rows]) for name, (codes, labels) in columns.items()]
    return series, pd.DataFrame(dict(zip(names, keys, strict=True)))


def _restore_dtype(table: Table, name: str, labels: pd.Series, codes: Ints) -> pd.Series:
    """Return the labels of `codes` as the source holds them."""
    if table.original is not None and name in table.original:
        first = table.frame[name].drop_duplicates()
        indices = pd.Index(convert_to_text(first)).get_indexer(labels)
        labels = table.original[name].loc[first.index[indices]]
    return labels.iloc[codes].reset_index(drop=True)


def _sort_labels(column: pd.Series) -> tuple[Ints, pd.Series]:
    """Return a code for each row, and the text of each code. Numbers sort numerically."""
    codes, distinct = column.factorize(use_na_sentinel=False)
    text = convert_to_text(pd.Series(distinct))
    order = pd.DataFrame({"number": pd.to_numeric(text, errors="coerce"), "text": text}).sort_values(["number", "text"])
    return np.argsort(order.index)[codes], order["text"].reset_index(drop=True)


def _merge_letter_cases(
    table: Table, name: str, columns: dict[str, tuple[Ints, pd.Series]], ranks: Ints | None
) -> None:
    """Merge labels such as Leeds and LEEDS under the commoner one, unless both have a row for the same time."""
    codes, labels = columns[name]
    folded = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if ranks is None or folded.is_unique or _is_case_sensitive(labels):
        return
    commonest = pd.Series(np.bincount(codes)).groupby(folded).transform("idxmax").to_numpy()
    others = [ranks, *(other for key, (other, _) in columns.items() if key != name)]
    if len(pd.unique(combine_codes([commonest[codes], *others]))) == len(pd.unique(combine_codes([codes, *others]))):
        rare = np.flatnonzero(commonest != np.arange(len(labels)))
        example = f"{labels[rare[0]]!r} as {labels[commonest[rare[0]]]!r}"
        table.notes.append(f"read {example} in {name}" + f", and {len(rare) - 1:,} more like it" * (len(rare) > 1))
        columns[name] = commonest[codes], labels


def _is_case_sensitive(labels: pd.Series) -> bool:
    """Return whether `labels` are generated keys, such as aB3x, whose letter case follows no convention of writing."""
    has_inner_capital = labels.str.contains(r"[a-z]\d*[A-Z]") & ~labels.str.contains(" ")
    is_camel_case = labels.str.fullmatch(r"[A-Za-z]?[a-z]*(?:[-_]?[A-Z][a-z]{2,})+[-_]?\d*")
    return bool((has_inner_capital & ~is_camel_case).mean() > 0.2)


def count_repeats(codes: list[Ints]) -> int:
    """Return the number of rows that repeat the combination of `codes` of another row."""
    combined = combine_codes(codes)
    if combined.max() < 8 * len(combined):
        is_seen = np.zeros(combined.max() + 1, bool)
        is_seen[combined] = True
        return len(combined) - int(np.count_nonzero(is_seen))
    return int(np.count_nonzero(np.diff(np.sort(combined)) == 0))


def combine_codes(codes: list[Ints]) -> Ints:
    """Return one code for each combination of `codes`, in lexicographic order."""
    combined = codes[0].astype(np.int64, copy=False)
    for code in codes[1:]:
        if float(combined.max() + 1) * float(code.max() + 1) >= 2**62:
            combined = pd.factorize(combined, sort=True)[0]
        combined = combined * (code.max() + 1) + code
    return combined


def find_first_rows(codes: Ints) -> Ints:
    """Return the first row that has each code."""
    rows = np.empty(codes.max() + 1, np.int64)
    rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return rows
