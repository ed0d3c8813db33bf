"""Splits a grid into blocks of rows, one for each table in it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tsformer.tables.cells import Kind, RowSample
from tsformer.tables.keywords import has_time_word
from tsformer.tables.table import Mask
from tsformer.tables.time_units import Ints
from tsformer.tables.timelines import MIN_TIME_COUNT, is_numbered, is_time_label, is_timeline

MIN_ROW_COUNT = 3
MAX_TIMELINE_TESTS = 300


@dataclass
class Block:
    """Indices into a `RowSample`.

    Attributes:
        top: The first row that may hold a title or the header.
        start: The first row that has a number or a date.
        stop: The row after the last.
        timeline: The header row, if its cells are times.
    """

    top: int
    start: int
    stop: int
    timeline: int | None = None


def split_blocks(rows: RowSample, first_row: int = 0) -> tuple[list[Block], Mask]:
    """Return the blocks from `first_row` on, and the mask of rows that hold values."""
    has_value = (rows.kinds >= Kind.NUMBER).any(axis=1)
    has_value[:first_row] = False
    timelines = _find_timelines(rows, has_value)
    has_value[timelines] = False
    value_rows = np.flatnonzero(has_value)
    is_run_start = (np.diff(value_rows, prepend=-2) > 1) | rows.follows_blank[value_rows]
    runs = [value_rows[start:stop] for start, stop in pairwise([*np.flatnonzero(is_run_start), len(value_rows)])]
    blocks: list[Block] = []
    for run in runs:
        start, stop, previous = int(run[0]), int(run[-1]) + 1, blocks[-1] if blocks else None
        gap = np.arange(previous.stop if previous else 0, start)
        timeline = max((row for row in timelines if row in gap), default=None)
        if previous is None:
            blocks.append(Block(0, start, stop, timeline))
        elif _starts_table(rows, has_value, previous, gap, run, timeline):
            # A few rows of mixed kinds are metadata, and the header of the next table may be above them.
            top = previous.stop if _is_table(rows, has_value, previous) else previous.top
            if top == previous.top and len(run) > len(_get_value_rows(has_value, previous)):
                blocks.pop()
            blocks.append(Block(top, start, stop, timeline))
        else:
            previous.stop = stop
    if blocks:
        blocks[-1].stop = len(has_value)
    return blocks, has_value


def _find_timelines(rows: RowSample, has_value: Mask) -> list[int]:
    """Return the rows whose cells are times or step numbers, above rows of numbers."""
    is_number = rows.kinds == Kind.NUMBER
    continues_numbers = np.append(False, (is_number[1:] & is_number[:-1]).any(axis=1))
    has_times = (rows.kinds >= Kind.YEAR).sum(axis=1) >= MIN_TIME_COUNT
    is_first = ~continues_numbers | rows.follows_blank
    candidates = np.flatnonzero((has_value & (has_times | is_first))[:-1])
    timelines = []
    for row in candidates[:MAX_TIMELINE_TESTS].tolist():
        columns = np.flatnonzero(rows.kinds[row] >= Kind.NUMBER)
        cells, is_after_numbers = rows.text[row, columns], row and is_number[row - 1, columns].mean() > 0.5
        if (rows.kinds[row + 1, columns] == Kind.DATE).any() or (is_after_numbers and not rows.follows_blank[row]):
            continue
        times = [cell for cell in cells if is_time_label(cell)]
        has_header_above = row and (rows.kinds[row - 1, columns] == Kind.TEXT).all()
        steps = [int(cell) if cell.isascii() and cell.isdigit() else -1 for cell in cells[: MAX_TIMELINE_TESTS // 2]]
        is_first_row = not has_value[:row].any() and not has_header_above
        has_steps = is_first_row and steps[0] in (0, 1) and is_numbered(steps) and rows.kinds[row, 0] < Kind.NUMBER
        if has_steps or (len(times) >= 0.8 * len(cells) and is_timeline(times)):
            timelines.append(row)
    return timelines


def _get_value_rows(has_value: Mask, block: Block) -> Ints:
    return block.start + np.flatnonzero(has_value[block.start : min(block.stop, block.start + 100)])


def _is_table(rows: RowSample, has_value: Mask, block: Block) -> bool:
    """Return whether `block` has a timeline, or several consecutive rows with values of the same kinds."""
    kinds = np.maximum(rows.kinds[_get_value_rows(has_value, block)], Kind.MALFORMED)
    is_like_previous = (kinds[1:] == kinds[:-1]).all(axis=1)
    return block.timeline is not None or bool((is_like_previous[1:] & is_like_previous[:-1]).any())


def _fold_row(cells: np.ndarray) -> str:
    return "\t".join(cells).casefold()


def _starts_table(rows: RowSample, has_value: Mask, block: Block, gap: Ints, run: Ints, timeline: int | None) -> bool:
    """Return whether the rows of `run`, which follow `block` after the rows of `gap`, are another table."""
    if not len(gap) and len(run) < MIN_ROW_COUNT:
        return False
    above = rows.text[max(block.top, block.start - 20) : block.start]
    if timeline is not None:
        return not (above == rows.text[timeline]).all(axis=1).any()
    previous, following = rows.compute_profile(_get_value_rows(has_value, block)), rows.compute_profile(run[:100])
    is_value, shares_dates = following >= Kind.NUMBER, ((previous == Kind.DATE) & (following == Kind.DATE)).any()
    has_conflict = ((previous == Kind.TEXT) & is_value) | ((following == Kind.TEXT) & (previous >= Kind.NUMBER))
    needs_name = is_value & (np.arange(len(is_value)) > 0) if is_value[1:].any() else is_value
    is_word = np.isin(rows.kinds[gap][:, needs_name], (Kind.TEXT, Kind.MALFORMED))
    headers = gap[is_word.mean(axis=1) >= 0.5]
    if not len(headers):
        return bool(has_conflict.any()) and len(run) >= MIN_ROW_COUNT and not shares_dates and len(is_value) > 1
    if {_fold_row(cells) for cells in above} & {_fold_row(cells) for cells in rows.text[headers]}:
        return False
    has_other_shape = has_conflict.any() or ((previous >= Kind.NUMBER) != is_value).any()
    if len(is_value) == 1 or (not _is_table(rows, has_value, block) and (has_other_shape or not shares_dates)):
        return len(is_value) > 1
    # A remark between two parts of one table must not cut it short, so a header needs more evidence there.
    cells = rows.text[headers[0], following == Kind.DATE]
    if shares_dates and not any(not cell or has_time_word(cell) or cell in above for cell in cells):
        return False
    is_set_apart = rows.follows_blank[gap[0] : headers[0] + 1].any() or headers[0] > gap[0]
    return bool(has_other_shape or is_set_apart)
