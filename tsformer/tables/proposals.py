"""Proposes the columns that may hold the time when it runs down the rows."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tsformer.tables.date_formats import ANNOTATED_YEAR, CLOCK, YEAR, is_date
from tsformer.tables.keywords import DATE_WORDS, MEASURE_WORDS, has_time_word, is_code_name, is_time_name, split_words
from tsformer.tables.numbers import is_missing, is_number, is_numeric
from tsformer.tables.numeric_times import COMPACT_DATE, COMPACT_MONTH, DECIMAL_YEAR, UNIX_TIME
from tsformer.tables.table import (
    Table,
    compute_match_fraction,
    convert_to_text,
    is_text,
    match_cells,
    sample_cells,
    sample_text,
)
from tsformer.tables.time_axis import compute_regularity
from tsformer.tables.time_joins import join_time_parts
from tsformer.tables.time_parts import (
    Parts,
    find_subdivisions,
    find_times_of_day,
    find_year_columns,
    holds_part_labels,
)

# The prior of a proposal, by the evidence for it. Priors that differ by less than the margin in `selection` are tied.
DATES = 1.0
PARTS = 0.8
NUMERIC_DATES = 0.75
LESSER_DATES = 0.55
YEARS = 0.55
NAMED = 0.4
UNRECOGNIZED = 0.3
ROW_NUMBERS = 0.2

PLAIN_CELL = r"-?\d*\.?\d*"
MAX_NUMERIC_TIME_INDEX = 8


@dataclass(frozen=True)
class Proposal:
    """One way to read a table.

    Attributes:
        prior: The strength of the evidence in the header and a sample of cells. It bounds the score.
        description: The reading, for a message.
        option: The command-line option that selects it.
        columns: The columns that make up the time.
        build: Returns a copy of the table with its `time_column` set.
    """

    prior: float
    description: str
    option: str
    columns: tuple[str, ...]
    build: Callable[[], Table]


def propose_time_columns(table: Table, free: list[str]) -> list[Proposal]:
    """Return the proposals whose time is in `free` columns, in no particular order."""
    priors = {name: prior for index, name in enumerate(free) if (prior := _compute_prior(table, name, index))}
    dated = [name for name, prior in priors.items() if prior >= NUMERIC_DATES]
    # Of an order date and a birth date, or the start and end of a period, the first of the most varied is the time.
    variety = {name: sample_cells(table.frame[name]).nunique() for name in dated}
    leading = next((name for name in dated if variety[name] >= 0.7 * max(variety.values())), None)
    proposals = []
    for name, prior in priors.items():
        proposals += _propose_column(table, free, name, prior if name == leading else min(prior, LESSER_DATES))
    for year in find_year_columns(table, free) if len(free) > 1 else ():
        for parts, strength in find_subdivisions(table, free, year):
            proposals.append(create_proposal(table, parts, PARTS * strength))
    return proposals


def propose_given_time(table: Table, free: list[str], time: str) -> list[Proposal]:
    """Return the proposals that `--time` allows."""
    if (name := table.find_column(time)) is not None:
        return _propose_column(table, free, name, DATES)
    if time.casefold() == "none":
        return [propose_row_numbers(table)]
    names = [table.get_column(part, "--time") for part in time.split("+")]
    candidates = [parts for parts, _ in find_subdivisions(table, names, names[0])]
    candidates += [{"date": names[0]} | parts for parts in find_times_of_day(table, names[1:], {"date": names[0]})]
    positional = dict(zip(("year", "month", "day", "hour", "minute", "second"), names, strict=False))
    return [
        create_proposal(table, next((parts for parts in candidates if len(parts) == len(names)), positional), DATES)
    ]


def propose_row_numbers(table: Table) -> Proposal:
    return Proposal(ROW_NUMBERS, "each row is a step", "--time none", (), table.copy)


def create_proposal(table: Table, parts: Parts, prior: float) -> Proposal:
    names = tuple(parts.values())
    option = f"--time {shlex.quote(names[0] if 'date' in parts else '+'.join(names))}"
    return Proposal(prior, f"the time is {' + '.join(names)}", option, names, partial(_build_table, table, parts))


def _build_table(table: Table, parts: Parts) -> Table:
    table = table.copy()
    table.time_column = join_time_parts(table, parts)
    return table


def _propose_column(table: Table, free: list[str], name: str, prior: float) -> list[Proposal]:
    """Propose the column `name`, and if it holds days, that column with each time of day beside it."""
    cells = sample_text(table.frame[name], 50)
    is_days = len(cells) > 0 and is_date(cells.iloc[len(cells) // 2])
    others = [other for other in free if other != name]
    has_clock = cells.str.replace(r"[T ]00:00(?::00)?$", "", regex=True).str.contains(r":|^\d{10}").any()
    is_repeated = is_days and not has_clock and _has_repeats(table.frame[name])
    clocks = list(find_times_of_day(table, others, {"date": name})) if is_repeated else []
    joined = [create_proposal(table, {"date": name} | parts, prior * 0.99**index) for index, parts in enumerate(clocks)]
    return [*joined, create_proposal(table, {"date": name}, prior * (0.75 if clocks else 1))]


def _has_repeats(column: pd.Series) -> bool:
    return not sample_cells(column).is_unique or not column.is_unique


def _compute_prior(table: Table, name: str, index: int) -> float:
    """Return the prior that the column `name`, at `index` among the free columns, is the time by itself."""
    column = table.frame[name]
    if column.dtype.kind == "M":
        return DATES
    is_named = is_time_name(name) and len(table.frame.columns) > 1
    may_be_numeric_time = (
        (index < MAX_NUMERIC_TIME_INDEX or has_time_word(name))
        and len(table.frame.columns) > 1
        and not is_code_name(name)
    )
    if not may_be_numeric_time and (not is_text(column) or match_cells(sample_cells(column, 60), PLAIN_CELL).all()):
        return 0
    cells = sample_text(column, 60)
    cells = cells[~is_missing(cells)]
    words = cells[~is_number(cells) | cells.str.contains(r"\d\.\d\d?\.\d")]
    if sum(map(is_date, words)) > len(cells) / 3:
        return DATES
    prior = _compute_numeric_prior(column, cells, has_time_word(name)) if may_be_numeric_time else 0
    if prior and (
        has_time_word(name) or any(is_numeric(values) for other, values in table.frame.items() if other != name)
    ):
        return prior
    has_date_word = bool(split_words(name) & (DATE_WORDS | {"ds"}))
    if is_named and len(cells) and (cells.str.contains(r"\d").any() or has_date_word or holds_part_labels(table, name)):
        return NAMED * (1.25 if has_date_word else 1) * (0.99 if index else 1)
    is_elapsed_time = index == 0 and may_be_numeric_time and words.empty and _is_elapsed_time(table, name)
    return UNRECOGNIZED if is_elapsed_time or _resembles_time(table, name, words, len(cells)) else 0


def _is_elapsed_time(table: Table, name: str) -> bool:
    """Return whether the column `name` rises in even steps beside a measurement. Steps of 1 only count the rows."""
    cells = convert_to_text(table.frame[name].iloc[:200]).str.replace(",", ".")
    steps = np.diff(pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan))
    if len(steps) < 5 or not (steps > 0).all() or split_words(name) & MEASURE_WORDS:
        return False
    step = np.median(steps)
    is_even = step != 1 and (np.abs(steps - step) < 0.02 * step).mean() > 0.9
    return is_even and any(is_numeric(column) for other, column in table.frame.items() if other != name)


def _compute_numeric_prior(column: pd.Series, cells: pd.Series, is_named: bool) -> float:
    """Numbers under an uninformative header are times only if they are evenly spaced."""
    patterns = {f"{COMPACT_MONTH}|{COMPACT_DATE}|{UNIX_TIME}": NUMERIC_DATES, f"(?i){ANNOTATED_YEAR}": YEARS}
    if compute_match_fraction(cells, DECIMAL_YEAR) > 0.8 and compute_match_fraction(cells, r"\d+") < 0.6:
        patterns = {DECIMAL_YEAR: LESSER_DATES}
    for pattern, prior in patterns.items():
        if compute_match_fraction(cells, pattern) > 0.7:
            if is_named:
                return prior
            distinct = convert_to_text(pd.Series(column.unique())).str.replace(",", ".")
            numbers = np.unique(pd.to_numeric(distinct.str.extract(r"^([\d.]+)")[0], errors="coerce").dropna())
            is_compact = compute_match_fraction(cells, COMPACT_DATE) > 0.9
            if is_compact or (len(numbers) > 2 and compute_regularity(numbers) > 0.7):
                return prior
    return 0


def _resembles_time(table: Table, name: str, words: pd.Series, cell_count: int) -> bool:
    """Return whether a column that is not recognized may still be the time, so that rows must not be numbered."""
    pattern = rf"\d+(?:[-/:.]\d+)+(?:\D.*)?|\d+[- ][a-z]{{3}}|(?:.*\D)?{YEAR}(?:\D.*)?|{CLOCK}|(?:week|day|month) ?\d+"
    if (
        len(words) > cell_count / 2
        and not is_code_name(name)
        and compute_match_fraction(words.str.lower(), pattern) > 0.5
    ):
        return True
    return len(words) > 2 and holds_part_labels(table, name)
