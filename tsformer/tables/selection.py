"""Scores the proposed readings of each table, and takes the clear winner."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tsformer.tables import roles
from tsformer.tables.candidates import Candidate, evaluate_reading
from tsformer.tables.options import ReadOptions, as_list
from tsformer.tables.pivots import propose_pivot
from tsformer.tables.proposals import (
    LESSER_DATES,
    NAMED,
    ROW_NUMBERS,
    Proposal,
    propose_given_time,
    propose_row_numbers,
    propose_time_columns,
)
from tsformer.tables.table import Table
from tsformer_core.errors import InputError

MARGIN = 1.2  # the ratio of scores that makes a clear winner
MIN_QUALITY = 0.6  # of a reading that is worth offering
CONCLUSIVE_TIME_COUNT = 24  # later sheets are not read after a time axis of this length


def select_reading(tables: Iterable[Table], options: ReadOptions) -> Candidate:
    """Return the best reading of the first of `tables` that is about as good and as long as any."""
    candidates: list[Candidate] = []
    for table in tables:
        if candidates and table.sheet != candidates[-1].table.sheet and any(map(_is_conclusive, candidates)):
            break
        try:
            candidates.append(_select_proposal(table, options))
        except InputError as error:
            candidates.append(Candidate(table, error=error))
    weights = [_compute_weight(candidate) for candidate in candidates]
    if max(weights) == 0:
        weights = [len(candidate.table.frame) for candidate in candidates]
    best = next(
        candidate for candidate, weight in zip(candidates, weights, strict=True) if weight >= 0.7 * max(weights)
    )
    if best.error:
        raise best.error
    if best.table.sheet:
        best.table.notes.insert(0, f"read the sheet {best.table.sheet!r}; --sheet chooses another")
    for other in candidates:
        if other is not best and other.table.sheet == best.table.sheet:
            _validate_no_continuation(best, other)
            _note_other_table(best.table, other)
    return best


def _is_conclusive(candidate: Candidate) -> bool:
    is_long = candidate.times is not None and candidate.time_count >= CONCLUSIVE_TIME_COUNT
    return is_long and candidate.quality > MIN_QUALITY


def _compute_weight(candidate: Candidate) -> float:
    """A table with three times the steps of an earlier one outweighs it. One with numbered steps counts a tenth."""
    return candidate.quality * candidate.time_count ** (1 / 3) * (1 if candidate.prior > 0.9 * NAMED else 0.1)


def _validate_no_continuation(best: Candidate, other: Candidate) -> None:
    """Raise an error if `other` may continue `best` under a new header: omitting it would lose the latest data."""
    if best.times is None or other.times is None or other.error or other.time_count < 2:
        return
    lines = best.table.header_line, other.table.header_line
    is_alike = (
        best.table.frame.shape[1] == other.table.frame.shape[1] and best.times.is_counter == other.times.is_counter
    )
    last, step = best.times.instants.max(), np.diff(best.times.factorized[1][-8:]).max(initial=0)
    if is_alike and all(lines) and 0 < other.times.instants.min() - last <= 2 * step:
        choices = f"give both one header, or read one of them with --header {lines[0]} or --header {lines[1]}"
        best.table.raise_error(f"the table at {best.table.row_word} {lines[1]} may continue the one above: {choices}")


def _note_other_table(table: Table, other: Candidate) -> None:
    lines, header_line = other.table.frame.index, other.table.header_line
    if len(lines) and (lines[0] > table.frame.index[0] or other.time_count > 2):
        is_readable = header_line and other.times and not other.error and other.quality > MIN_QUALITY
        advice = f"; --header {header_line} reads it" if is_readable else ""
        table.note_ignored_lines(range(header_line or lines[0], lines[-1] + 1), f"another table{advice}")


def _select_proposal(table: Table, options: ReadOptions) -> Candidate:
    """Evaluate the proposals in the order of their priors, until none of the others can come within the margin."""
    proposals = sorted(_collect_proposals(table, options), key=lambda proposal: -proposal.prior)
    # A column that clearly subdivides the time in one reading is no id in another.
    time_parts = {
        name for proposal in proposals if proposal.prior > 1.1 * LESSER_DATES for name in proposal.columns[1:]
    }
    scored: list[tuple[float, Proposal, Candidate]] = []
    for proposal in proposals:
        if scored and scored[0][0] >= MARGIN * proposal.prior:
            break
        candidate = evaluate_reading(proposal.build(), options, time_parts)
        candidate.prior = proposal.prior
        scored.append((proposal.prior * candidate.quality, proposal, candidate))
        scored.sort(key=lambda entry: -entry[0])
    best_score, best_proposal, best = scored[0]
    readings = {best_proposal.option: best_proposal.description}
    for score, proposal, candidate in scored[1:]:
        is_close = score * MARGIN > best_score and min(best.quality, candidate.quality) > MIN_QUALITY
        if is_close and not _is_equivalent(best, candidate):
            readings.setdefault(proposal.option, proposal.description)
    if len(readings) > 1:
        choices = "; or ".join(f"give {option} if {description}" for option, description in readings.items())
        best.error = InputError(f"{table.name} can be read in {len(readings)} ways: {choices}")
    return best


def _is_equivalent(first: Candidate, second: Candidate) -> bool:
    """Return whether two readings put the same rows in the same order."""
    if first.times is None or second.times is None:
        return False
    return np.array_equal(first.times.factorized[0], second.times.factorized[0])


def _collect_proposals(table: Table, options: ReadOptions) -> list[Proposal]:
    # A target that is a column rules out unpivoting. Any other target may be one that unpivoting creates.
    may_unpivot = not any(table.find_column(str(name)) for name in as_list(options.target))
    given = roles.resolve_given_columns(table, replace(options, target=None) if may_unpivot else options)
    taken = set().union(*given.values())
    free = [name for name in table.frame if name not in taken]
    time = next(iter(given["time"]), options.time)
    long = propose_given_time(table, free, str(time)) if time else propose_time_columns(table, free)
    if options.layout == "long" or (time and not options.layout):
        return long or [propose_row_numbers(table)]
    wide = [pivot] if may_unpivot and (pivot := propose_pivot(table, free + given["time"], long)) else []
    if options.layout == "wide":
        if not wide:
            table.raise_error("--layout wide needs headers that are times or consecutive numbers, and not --target")
        return wide
    # Rows are numbered only if nothing resembles a time.
    evident = [proposal for proposal in wide if proposal.prior > ROW_NUMBERS]
    return long + evident or [propose_row_numbers(table), *wide]
