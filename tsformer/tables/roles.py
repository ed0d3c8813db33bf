"""Infers which columns hold the ids and the targets."""

from collections import Counter
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from tsformer.tables.ids import count_repeats, find_first_rows
from tsformer.tables.keywords import (
    ENTITY_WORDS,
    KEY_WORDS,
    MEASURE_WORDS,
    TRANSACTION_WORDS,
    get_time_part,
    has_time_word,
    is_code_name,
    split_words,
)
from tsformer.tables.numbers import is_missing, is_numeric
from tsformer.tables.numeric_times import COMPACT_DATE
from tsformer.tables.options import ReadOptions, as_list
from tsformer.tables.table import (
    SECTION,
    UNNAMED,
    Mask,
    Table,
    compute_match_fraction,
    convert_to_text,
    fill_down,
    format_names,
    is_text,
    sample_cells,
    sample_text,
)
from tsformer.tables.time_axis import Times
from tsformer.tables.time_parts import holds_part
from tsformer.tables.time_units import DAY, Ints

CONVENTIONS = [("unique_id", "ds", "y"), ("item_id", "timestamp", "target")]
MAX_ID_COUNT = 4
MAX_CANDIDATE_COUNT = 12
COUNTER_WORDS = set(
    "no nr num number n index idx id record rec row line scan sample seq sequence obs rownames s x".split()
)
FLAG_WORDS = set("id code cd flag flags flg qc qn attributes".split())
CONSTANT_WORDS = set(
    "number num no nr nbr wmo wban usaf elevation elev altitude alt decimals magnitude multiplier".split()
)
CONSTANT_WORDS |= set(
    "mult scalar coordinate zip postcode fips uid order version ptid lat lon long easting northing".split()
)
LATITUDE_WORDS, LONGITUDE_WORDS = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
AMBIGUOUS_PART_NAMES = {"mm", "hr", "he", "q", "kw", "mi", "mon", "mo"}  # also units, measures or weekdays
COORDINATE_WORDS = LATITUDE_WORDS | LONGITUDE_WORDS


def resolve_given_columns(table: Table, options: ReadOptions) -> dict[str, list[str]]:
    """Return the columns that the options, or the naming conventions of other libraries, give each role."""
    given = {
        role: list(dict.fromkeys(table.get_column(str(name), f"--{role}") for name in as_list(getattr(options, role))))
        for role in ("id", "target", "past", "future")
    }
    given["time"] = as_list(table.find_column(str(options.time)) if options.time else None)
    uses = Counter(name for names in given.values() for name in names)
    if repeated := [name for name, count in uses.items() if count > 1]:
        table.raise_error(f"{format_names(repeated)} is named by two options: a column has one role")
    names = {name.casefold(): name for name in table.frame}
    for convention in CONVENTIONS:
        for role, name in zip(("id", "time", "target"), convention, strict=True):
            if set(convention) <= set(names) and getattr(options, role) is None and names[name] not in uses:
                given[role] = [names[name]]
    return given


def find_ids(
    table: Table, free: list[str], ranks: Ints, rows: Mask | None, needs_target: bool
) -> tuple[list[str], int]:
    """Return the fewest columns that make the times unique, and the number of rows that still repeat a time.

    `ranks` numbers the distinct times. Only `rows` count, if given. Outlined columns of `table` are filled down.
    """
    rows_used = slice(None) if rows is None else rows
    ranks = ranks[rows_used]
    repeat_count = count_repeats([ranks])
    if not repeat_count:
        return _find_consecutive_ids(table, free, ranks, rows_used), 0
    labels = [name for name in free if _is_label(table.frame[name]) and not _is_remark(table.frame[name], ranks)]
    evident = [name for name in labels if is_code_name(name) or not _is_quantity(table.frame[name])]
    # One repeated day must not turn a column of small counts into an id.
    doubtful = [name for name in labels if name not in evident and not split_words(name) & MEASURE_WORDS]
    numeric = {name for name in free if is_numeric(table.frame[name])} if needs_target else set()
    best: tuple[list[str], int] = [], repeat_count
    for is_outline in (False, True):
        columns = {name: table.frame[name] for name in evident + doubtful * (repeat_count > len(ranks) / 5)}
        if is_outline:
            outlined = [
                name for name in free if _is_outlined(table.frame[name]) and not _is_quantity(table.frame[name])
            ]
            if not outlined or repeat_count < len(ranks) / 5:
                break
            columns |= {name: fill_down(table.frame[name]) for name in outlined}
        factorized = {name: pd.factorize(column, use_na_sentinel=False) for name, column in columns.items()}
        codes = {
            name: column_codes[rows_used]
            for name, (column_codes, distinct) in factorized.items()
            if 1 < len(distinct) <= (len(column_codes) + 1) / 2
        }
        names, count = _search_ids(codes, ranks, [name for name in codes if name not in doubtful], numeric)
        if count < best[1] and (not is_outline or count == 0):
            best = [name for name in free if name in names], count
            table.frame = table.frame.assign(**{name: columns[name] for name in names})
        if best[1] == 0:
            break
    return best


def count_repeated_times(table: Table, ids: list[str], ranks: Ints) -> int:
    return count_repeats([ranks, *(pd.factorize(table.frame[name], use_na_sentinel=False)[0] for name in ids)])


def _search_ids(codes: dict[str, Ints], ranks: Ints, evident: list[str], numeric: set[str]) -> tuple[list[str], int]:
    """Return the smallest set that leaves no repeats, or else the smallest that leaves about as few as any."""
    sizes, time_count = (
        {name: int(column_codes.max()) + 1 for name, column_codes in codes.items()},
        int(ranks.max()) + 1,
    )
    subsets = [
        names for size in range(1, MAX_ID_COUNT + 1) for names in combinations(list(codes)[:MAX_CANDIDATE_COUNT], size)
    ]
    subsets = [names for names in subsets if not (numeric and numeric <= set(names))]
    min_repeat_count = count_repeats([ranks, *codes.values()]) if len(codes) > 1 else 0
    evident_count = count_repeats([ranks, *(codes[name] for name in evident)])
    # A quantity that merely separates a few repeated rows is no id.
    if evident_count < len(ranks) / 20:
        subsets, min_repeat_count = [names for names in subsets if set(names) <= set(evident)], evident_count
    for names in subsets:
        if time_count * prod(sizes[name] for name in names) >= len(ranks) - min_repeat_count:
            count = (
                evident_count if list(names) == evident else count_repeats([ranks, *(codes[name] for name in names)])
            )
            if count <= min_repeat_count and (count < len(ranks) / 20 or set(names) <= set(evident)):
                return list(names), count
    return evident, evident_count


def _find_consecutive_ids(table: Table, free: list[str], ranks: Ints, rows: Mask | slice) -> list[str]:
    """No time repeats, but a column named as an id may still hold series that follow one another."""
    for name in free:
        if name[-1].isalpha() and split_words(name) <= {"id", "sku", "series", "item", "product", "store", "unique"}:
            column = table.frame[name][rows].iloc[np.argsort(ranks)]
            if _is_label(column) and _is_in_blocks(column) and column.value_counts().min() > 2:
                return [name]
    return []


def find_block_ids(table: Table, free: list[str]) -> list[str]:
    """Without times, return the columns that are named like codes, or whose text is in consecutive blocks."""
    labels = [
        name for name in free if _is_label(table.frame[name]) and _has_repeats(table.frame[name]) and name != SECTION
    ]
    return [
        name
        for name in labels
        if is_code_name(name) or (not is_numeric(table.frame[name]) and _is_in_blocks(table.frame[name]))
    ][:MAX_ID_COUNT]


def find_transaction_ids(table: Table, free: list[str], has_targets: bool) -> list[str]:
    """In a list of transactions nothing makes the times unique, so every recurring label is an id."""
    labels = [name for name in free if not split_words(name) & TRANSACTION_WORDS and name != SECTION]
    labels = [name for name in labels if _is_label(table.frame[name]) and _has_repeats(table.frame[name])]
    ids = [name for name in labels if is_code_name(name) or not is_numeric(table.frame[name])]
    unclear = [
        name for name in labels if name not in ids and not split_words(name) & MEASURE_WORDS and not get_time_part(name)
    ]
    if unclear and not has_targets and sum(is_numeric(table.frame[name]) for name in free if name not in ids) > 1:
        table.raise_error(f"{format_names(unclear)} may hold codes or amounts: name the columns with --id and --target")
    return ids


def find_targets(table: Table, free: list[str], times: Times | None, series: Ints, is_transactions: bool) -> list[str]:
    """Return the numeric columns that are measurements, and not counters, codes, coordinates or parts of the time."""
    if table.value_columns:
        return [name for name in table.value_columns if is_numeric(table.frame[name])] or list(table.value_columns)
    numeric = [name for name in free if is_numeric(table.frame[name])]
    if observed := [name for name in numeric if name.casefold() == "obs_value"]:  # SDMX
        return observed
    words = set().union(*map(split_words, numeric))
    coordinate_words = COORDINATE_WORDS if words & LATITUDE_WORDS and words & LONGITUDE_WORDS else set()
    if is_transactions:
        numeric = [name for name in numeric if not (is_code_name(name) or name.casefold() in TRANSACTION_WORDS)]
    measured = [
        name
        for name in numeric
        if not split_words(name) & coordinate_words
        and not _is_row_counter(table, name)
        and not _is_code(table, name, series)
        and not _is_time_copy(table, name, times)
    ]
    if (
        targets := measured
        or numeric[-1:] * (len(free) == len(numeric))
        or [name for name in numeric if not UNNAMED.fullmatch(name)]
    ):
        return targets
    filled = [
        name for name in free if name not in numeric and name != SECTION and not is_missing(table.frame[name]).all()
    ]
    if len(filled) != 1:
        table.raise_error(f"no column holds numbers to forecast; the columns are {format_names(table.frame, 30)}")
    return filled  # parsing it names the first cell that is not a number


def _is_quantity(column: pd.Series) -> bool:
    """Return whether `column` is numeric, and not a set of codes such as 12B or 3M."""
    return is_numeric(column) and compute_match_fraction(sample_text(column, 200), r"\d+[A-Za-z]") < 0.5


def _is_label(column: pd.Series) -> bool:
    """Return whether `column` holds text or integers. Decimals are measurements."""
    cells = sample_text(column)
    if column.dtype.kind == "M" or (cells.empty and not is_text(column)):
        return False
    is_sparse = len(cells) < 0.5 * min(len(column), 2000)
    if not is_numeric(column):
        return True
    return not is_sparse and not cells.str.contains(r"[.,]\d*[1-9]").any()


def _is_remark(column: pd.Series, ranks: Ints) -> bool:
    """Return whether `column` is mostly blank, and its labels cover too few of the times to name series."""
    if len(sample_text(column)) > 0.5 * min(len(column), 2000):
        return False
    labels = column[column != ""]
    return len(labels) < 0.5 * labels.nunique() * (ranks.max() + 1)


def _has_repeats(column: pd.Series) -> bool:
    """Return whether `column` is mostly filled, with each value in two rows on average."""
    return len(sample_text(column)) >= 0.5 * min(len(column), 2000) and column.nunique() <= (len(column) + 1) / 2


def _is_outlined(column: pd.Series) -> bool:
    return is_text(column) and column.iloc[0] != "" and bool((column == "").any())


def _is_in_blocks(column: pd.Series) -> bool:
    codes, distinct = column.factorize(use_na_sentinel=False)
    return 1 < len(distinct) == np.count_nonzero(np.diff(codes)) + 1


def _is_row_counter(table: Table, name: str) -> bool:
    """Return whether the column `name` numbers the rows. They may have been filtered or sorted since."""
    words, columns = split_words(name), table.frame.columns
    is_named = words <= COUNTER_WORDS and (bool(words) or not name[-1].isdigit())
    if not is_named and name != columns[0]:
        return False
    cells = convert_to_text(table.frame[name].iloc[:2000])
    if not cells.str.fullmatch(r"\d{1,15}").all():
        return False
    has_header = not all(map(UNNAMED.fullmatch, columns))
    if name == columns[0] and has_header and (UNNAMED.fullmatch(name) or name in ("index", "#")):
        return True
    numbers = cells.astype(np.int64).to_numpy()
    is_consecutive = len(numbers) > 2 and (np.abs(np.diff(numbers)) == 1).mean() > 0.8 and len(set(numbers)) > 2
    if is_named:
        return is_consecutive or (words <= {"id", "record", "row", "rownames"} and cells.is_unique)
    return is_consecutive and numbers[0] <= 1 and cells.is_unique and not words & MEASURE_WORDS


def _is_code(table: Table, name: str, series: Ints) -> bool:
    """Return whether the column `name` is a quality flag, or an attribute that is constant within each series."""
    words, column = split_words(name), table.frame[name]
    if words & MEASURE_WORDS and not words & KEY_WORDS:
        return False
    is_suggestive = words & (FLAG_WORDS | KEY_WORDS | CONSTANT_WORDS | COORDINATE_WORDS | {"quality", "status"})
    if not (is_suggestive or (words <= ENTITY_WORDS and name[-1].isalpha()) or str(column.iloc[0]).startswith("0")):
        return False
    cells = sample_text(column, 200)
    is_integer = compute_match_fraction(cells, r"-?\d+") > 0.9
    if is_integer and (words & FLAG_WORDS or words in ({"quality"}, {"status"})):
        return True
    has_leading_zeros = compute_match_fraction(cells, r"0\d+") > 0.9
    is_entity = is_integer and bool(words) and words <= ENTITY_WORDS and not any(map(str.isdigit, name))
    if not (words & (CONSTANT_WORDS | KEY_WORDS | COORDINATE_WORDS) or has_leading_zeros or is_entity):
        return False
    is_filled = (convert_to_text(column) != "").to_numpy() if is_text(column) else column.notna().to_numpy()
    codes, groups = pd.factorize(column[is_filled])[0], pd.factorize(series[is_filled])[0]
    return bool((codes == codes[find_first_rows(groups)][groups]).all())


def _is_time_copy(table: Table, name: str, times: Times | None) -> bool:
    """Return whether the column `name` repeats the time: as a part, another date or a linear function of it."""
    part = get_time_part(name)
    if (
        part
        and name.casefold() not in AMBIGUOUS_PART_NAMES
        and (part in ("year", "weekday") or holds_part(table, name, part))
    ):
        return True
    is_long = len(str(table.frame[name].iloc[0])) >= 8
    if is_long and compute_match_fraction(sample_text(table.frame[name]), COMPACT_DATE) == 1:
        return True
    if times is None or not (has_time_word(name) or UNNAMED.fullmatch(name)) or split_words(name) & MEASURE_WORDS:
        return False
    values = pd.to_numeric(sample_cells(table.frame[name]), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    instants = sample_cells(pd.Series(times.instants)).to_numpy(np.float64)
    if UNNAMED.fullmatch(name):  # a decimal year
        return not times.is_counter and bool((np.abs(instants / (365.2425 * DAY) + 1970 - values) < 0.15).all())
    return (
        len(values) > 3 and np.ptp(values) > 0 and np.ptp(instants) > 0 and np.corrcoef(values, instants)[0, 1] > 0.9999
    )
