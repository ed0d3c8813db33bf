"""Builds the tables in a grid of text: each header and body, without titles, section rows and footers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsformer.tables.blocks import Block, split_blocks
from tsformer.tables.body import Body
from tsformer.tables.cells import Kind, RowSample
from tsformer.tables.headers import build_names, choose_header
from tsformer.tables.table import SECTION, UNNAMED, Table, deduplicate_names
from tsformer.tables.time_units import Ints

MAX_TABLE_COUNT = 30
MAX_HEADER_ROW_COUNT = 30
ACCOUNTING_ZERO = " -   "  # how Excel saves a zero in its accounting format


def find_tables(grid: Table, header_line: int | None = None) -> Iterator[Table]:
    """Yield each table in `grid`, from the top. With `header_line`, yield only the table whose header is there."""
    grid = replace(grid, frame=_strip_cells(grid.frame))
    if grid.frame.empty:
        grid.raise_error("the file is empty")
    rows = RowSample.from_grid(grid.frame)
    header = None
    if header_line:
        if header_line not in (lines := grid.frame.index[rows.positions]):
            grid.raise_error(f"--header {header_line} names a {grid.row_word} that is empty or holds data")
        header = lines.get_loc(header_line)
    blocks, has_value = split_blocks(rows, 0 if header is None else header + 1)
    if not blocks or (len(has_value) == 1 and (rows.kinds == Kind.TEXT).any()):  # only text, or only a header
        blocks, header = [Block(0, 0, len(has_value))], header or 0
        has_value = np.arange(len(has_value)) > header
    for block in blocks[: MAX_TABLE_COUNT if header_line is None else 1]:
        value_rows = block.start + np.flatnonzero(has_value[block.start : block.stop])
        if not len(value_rows):
            grid.raise_error("there are no rows of data below the header")
        body = Body(rows, value_rows)
        yield _build_table(grid.copy(), block, body, header if header_line is not None else _find_header(block, body))


def _strip_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Strip each cell, and drop the rows and columns that are then empty."""
    columns, is_filled = {}, np.zeros(len(frame), bool)
    for name, column in frame.items():
        cells = pa.table([column.array], ["cells"])[
            "cells"
        ].combine_chunks()  # each `take` would concatenate the chunks
        stripped = pc.utf8_trim_whitespace(cells)
        if stripped.nbytes < cells.nbytes:
            stripped = pc.if_else(pc.equal(cells, ACCOUNTING_ZERO), pa.scalar("0", stripped.type), stripped)
        if (is_cell_filled := pc.binary_length(stripped).to_numpy(zero_copy_only=False) > 0).any():
            columns[name] = pd.array(stripped, "str")
            is_filled |= is_cell_filled
    frame = pd.DataFrame(columns, frame.index)
    return frame if is_filled.all() else frame[is_filled]


def _find_header(block: Block, body: Body) -> int | None:
    if block.timeline is not None:
        return block.timeline
    header = choose_header(body.rows, np.arange(block.top, body.first), body.profile)
    is_numeric = header is None and len(body.value_rows) > 1 and body.is_numeric_header(body.first)
    return body.first if is_numeric else header


def _build_table(table: Table, block: Block, body: Body, header: int | None) -> Table:
    """Reduce `table`, which holds the whole grid, to the body of `block`."""
    grid, rows = table.frame, body.rows
    first = body.first + (header == body.first)
    start, stop = body.find_start(first, header, block.top), body.find_stop(first, block.stop)
    positions = np.append(rows.positions, len(grid))
    above = np.arange(block.top, start)
    preamble = above[above != header]
    table.remarks = " ".join(rows.text[[*preamble, *range(stop, block.stop)]].ravel())
    table.note_ignored_lines(grid.index[positions[preamble]], "title, units or metadata")
    table.note_ignored_lines(grid.index[positions[stop] : positions[block.stop]], "footer")
    headers = [""] * grid.shape[1] if header is None else _read_header(table, body, header, above)
    table.frame = grid.iloc[positions[start] : positions[stop]].set_axis(deduplicate_names(headers), axis=1)
    _remove_inner_rows(table, body, np.arange(start, stop), above, preamble)
    if table.frame.empty:
        table.raise_error("there are no rows of data below the header")
    is_used = [not UNNAMED.fullmatch(name) or (column != "").any() for name, column in table.frame.items()]
    table.frame = table.frame.loc[:, is_used]
    _validate_row_lengths(table, headers)
    return table


def _read_header(table: Table, body: Body, header: int, above: Ints) -> list[str]:
    """Return the header of each column, and record the cells of the other rows `above` the body as aliases."""
    grid, rows = table.frame, body.rows
    cells = {row: grid.iloc[rows.positions[row]] for row in [*above[-MAX_HEADER_ROW_COUNT:].tolist(), header]}
    profile = np.pad(body.profile, (0, grid.shape[1] - len(body.profile)), "edge")
    upper = None if rows.follows_blank[header] else cells.get(header - 1)
    lower = [row_cells for row, row_cells in cells.items() if row > header]
    headers = build_names(cells[header], upper, lower, np.isin(profile, (Kind.NUMBER, Kind.MISSING)))
    names = deduplicate_names(headers)
    table.aliases = {cell: name for row_cells in cells.values() for cell, name in zip(row_cells, names, strict=True)}
    table.header_line = int(grid.index[rows.positions[header]])
    if len(names) == 1 and header > above[0]:  # a stray word below the header looks the same
        table.notes.append(f"took {table.row_word} {table.header_line}, {names[0]!r}, for the header below a title")
    return headers


def _remove_inner_rows(table: Table, body: Body, inner: Ints, above: Ints, preamble: Ints) -> None:
    """Remove repeated headers, comments and section titles from the `inner` rows. The titles become a column.

    A title is a single cell, or a pair such as `Station, B` whose key is also in the `preamble`.
    """
    text, offsets = body.rows.text, body.rows.positions - body.rows.positions[inner[0]]
    header_rows = {tuple(cells) for cells in text[above[-MAX_HEADER_ROW_COUNT:]]}
    keyed_rows = {text[row, 0]: row for row in preamble if text[row, 0] and text[row, 0] not in body.labels}
    titles, is_removed = {}, np.zeros(len(table.frame), bool)
    for row in inner.tolist():
        is_noise = body.is_comment(row) or tuple(text[row]) in header_rows
        is_keyed = text[row, 0] in keyed_rows and not body.is_data[row]
        if not is_noise and (body.is_title(row) or (is_keyed and offsets[row] - 1 not in titles)):
            titles[offsets[row]] = row
        is_removed[offsets[row]] = is_noise or is_keyed or offsets[row] in titles
    if titles:
        first = keyed_rows.get(text[next(iter(titles.values())), 0], max(filter(body.is_title, preamble), default=None))
        labels = {
            start: "" if row is None else " ".join(filter(None, text[row]))
            for start, row in ({0: first} | titles).items()
        }
        codes = np.repeat(np.arange(len(labels)), np.diff([*labels, len(table.frame)]))
        table.frame[table.create_name(SECTION)] = pd.array(list(labels.values()), "str").take(codes)
    table.ignore_rows(is_removed, "section title, comment or repeated header")


def _validate_row_lengths(table: Table, headers: list[str]) -> None:
    """An unquoted `1,234` spills into a column that has no header, and would be read as two numbers."""
    if table.delimiter != "," or not any(headers):
        return
    named_count = max(number for number, header in enumerate(headers, 1) if header)
    for name in table.frame.columns.intersection(deduplicate_names(headers)[named_count:]):
        if (is_spilled := table.frame[name].str.fullmatch(r"\d[\d.,]*").to_numpy()).any():
            problem = "has no header: add one, or put quotes around numbers that hold a comma"
            table.raise_cell_error(name, is_spilled, problem)
