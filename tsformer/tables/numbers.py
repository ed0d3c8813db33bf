"""Numbers as text: decimal commas, thousands separators, units, magnitude suffixes, flags and missing marks."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsformer.tables.table import SAMPLE_SIZE, Mask, Table, is_text, match_cells, sample_cells

type Floats = NDArray[np.float64]

MAX_MAGNITUDE = 1e100

_DASHES = "\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{FULLWIDTH HYPHEN-MINUS}\\-"
_GROUP = " '\N{RIGHT SINGLE QUOTATION MARK}_"
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|RUB|TRY|HKD|SGD"
_CURRENCY = rf"(?:US|NZ|HK|[ACR])?\$|[€£¥₹₩₽₺₪円元]|{_CURRENCY_CODES}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
_UNIT = r"%(?: ?RH)?|° ?[CF]?|[kMG]?Wh?|[mk]?V|mA|[mck]m|[mk]?g|lbs?"
_UNIT += r"|[hk]?Pa|m?bar|pp[mb]|[kKMGT]i?B|ms|km/h|m/s|mph|lx|dBm?"
_SIGN = f"[+(){_DASHES}▲△ ]"
_FLAG = (
    r" ?(?:[*#†‡]+|\([A-Za-z][A-Za-z. ]{0,11}\)|\(\d\)|\[\w{1,11}\]|[beprsACDEFPR])"
    r"| (?:[a-fnprsuvz]{1,3}|[SU]|\d\)|(?i:provisional|preliminary|estimated?|revised|est\.))"
)
_SCALES = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "mn": 1e6, "Mio": 1e6, "B": 1e9, "bn": 1e9, "Mrd": 1e9, "T": 1e12}
_SCALES |= {"万": 1e4, "億": 1e8, "亿": 1e8}
NUMBER = (
    rf"(?P<bound>[<>≤≥~]=?)?(?P<prefix>(?:{_CURRENCY}|%|{_SIGN})*)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUP}]*[0-9])?[.,]?(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<scale> ?(?:{'|'.join(_SCALES)}))??(?P<suffix>(?:{_CURRENCY}|{_UNIT}|{_SIGN})*?)(?P<flag>{_FLAG})?"
)
DASH = f"(?:{_CURRENCY})? *[{_DASHES}] *(?:{_CURRENCY})?"
MISSING = (
    rf"(?i:|[*.:?_/…{_DASHES}]+|#{{2,}}|: ?[a-z]{{1,3}}|{DASH}|\\n|\[[a-z]{{1,3}}\]|\((?:na|[dsxz])\)|<na>|-?nan|nat"
    r"|n[./]?[ad]\.?|n/e|null|none|nil|missing|unknown|unavailable|not available|no data|k\.a\."
    r"|#(?:n/a.*|nv|div/0!|value!|wert!|ref!|num!|null!|name\?|error!))"
)
# These are values only in a column of numbers. Elsewhere they are labels.
MISSING_LETTERS = {"x", "X", "M", "MM", "F", "S", "NR", "NC", "NV"}
TRACE_LETTERS = {"T", "Tr", "tr", "Trace", "trace", "TRACE"}
_CURRENCY_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "円": "¥", "INR": "₹"}


def _build_grammar(decimal: str, group: str) -> str:
    """Digit groups have three digits, or two before the last group, as in India."""
    integer_part = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_GROUP}][0-9]{{2,3}})*[{group}{_GROUP}][0-9]{{3}}"
    return f"[-+]?(?:(?:{integer_part})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


GRAMMARS = {".": _build_grammar(".", ","), ",": _build_grammar(",", ".")}
_AMBIGUOUS = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}"


@dataclass
class Numbers:
    """A parsed column.

    Attributes:
        values: The numbers, NaN where missing or invalid.
        codes: For each row, its index in `cells`. None if every cell is a plain number or empty.
        cells: For each distinct cell: `text`, `unit`, `is_invalid`, `is_dash` and `is_accounting`.
    """

    values: Floats
    codes: NDArray[np.int64] | None = None
    cells: pd.DataFrame | None = None

    def take(self, rows: Mask) -> "Numbers":
        return Numbers(self.values[rows], None if self.codes is None else self.codes[rows], self.cells)

    def get_mask(self, attribute: str) -> Mask:
        """Return a Boolean column of `cells` for each row."""
        if self.cells is None:
            return np.zeros(len(self.values), bool)
        return self.cells[attribute].to_numpy(bool)[self.codes]


def is_missing(column: pd.Series) -> Mask:
    return match_cells(column, MISSING) if is_text(column) else column.isna().to_numpy()


def is_number(cells: pd.Series) -> Mask:
    return match_cells(normalize_digits(cells), NUMBER)


def normalize_digits(cells: pd.Series) -> pd.Series:
    """Remove superscript footnotes, and convert full-width characters and typographic spaces to ASCII."""
    if cells.str.isascii().all():
        return cells
    return cells.str.replace("[⁰¹²³⁴-⁹⁽⁾ᵃ-ᶻʳ]+$", "", regex=True).str.normalize("NFKC").str.strip()


def is_numeric(column: pd.Series) -> bool:
    """Return whether at least half of the non-missing cells are numbers, and at least one."""
    cells = sample_cells(column)
    if is_text(cells) and (plain := _parse_plain(cells)) is not None and not np.isnan(plain).all():
        return True
    if is_missing(cells).all():
        cells = sample_cells(column[~is_missing(column)])
    cells = cells[~is_missing(cells)]
    if not is_text(cells):
        return len(cells) > 0 and cells.dtype.kind != "M"
    cells = cells[~cells.isin(MISSING_LETTERS | TRACE_LETTERS)]
    return len(cells) > 0 and bool(is_number(cells).mean() >= 0.5)


def parse_numbers(table: Table, names: list[str], decimal: str | None = None) -> dict[str, Numbers]:
    """Parse the columns `names`. A column whose decimal mark is ambiguous follows the others."""
    numbers: dict[str, Numbers] = {}
    pending: dict[str, tuple[np.ndarray, pd.DataFrame]] = {}
    marks: set[str | None] = set()
    for name in names:
        column = table.frame[name]
        if column.dtype.kind == "M":
            table.raise_cell_error(name, 0, "is a time, not a number")
        if not is_text(column):
            numbers[name] = Numbers(column.to_numpy(np.float64, na_value=np.nan))
        elif decimal != "," and (plain := _parse_unambiguous(column)) is not None:
            numbers[name] = Numbers(plain)
            marks.add("." if (np.floor(plain[:SAMPLE_SIZE]) < plain[:SAMPLE_SIZE]).any() else None)
        else:
            codes, distinct = column.factorize()
            pending[name] = codes, _split_annotations(pd.Series(distinct))
    evident = {name: decimal or _find_evident_mark(cells["digits"]) for name, (_, cells) in pending.items()}
    marks = (marks | set(evident.values())) - {None}
    for name, (codes, cells) in pending.items():
        mark = evident[name] or _infer_mark(table, name, cells["digits"], marks)
        is_valid = cells["digits"].str.fullmatch(GRAMMARS[mark])
        digits = cells["digits"].where(is_valid).str.replace(f"[^-0-9eE{mark}]", "", regex=True).str.replace(mark, ".")
        values = pc.cast(pa.array(digits), pa.float64()).to_numpy(zero_copy_only=False) * cells["factor"].to_numpy()
        values = np.where(cells["factor"] > 1, np.round(values, 4), values)
        cells["is_invalid"] = ~is_valid & ~cells["is_missing"]
        numbers[name] = Numbers(values[codes], codes, cells)
    return {name: numbers[name] for name in names}


def _parse_plain(column: pd.Series) -> Floats | None:
    """Return the values if Arrow can cast every non-empty cell."""
    try:
        cells = pa.array(column.array)
        if pc.min(pc.binary_length(cells)).as_py() == 0:
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _parse_unambiguous(column: pd.Series) -> Floats | None:
    """The fast path: plain numbers and missing marks, unless every point could be a thousands separator."""
    cells = set(sample_cells(column).tolist())
    marks = set(filter(re.compile(MISSING).fullmatch, cells)) - {""}
    pointed = [cell for cell in cells - marks if "." in cell]
    if any(re.fullmatch(DASH, mark) for mark in marks):
        return None
    if pointed and all(re.fullmatch(_AMBIGUOUS, cell) for cell in pointed):
        return None
    return _parse_plain(column.mask(column.isin(marks)) if marks else column)


def _split_annotations(text: pd.Series) -> pd.DataFrame:
    """Split distinct cells into bare `digits`, the `factor` that their annotations imply, and their `unit`."""
    cells = pd.DataFrame({"text": text, "digits": text, "factor": 1.0, "unit": ""})
    cells[["is_missing", "is_dash", "is_accounting"]] = False
    annotated = normalize_digits(text[~text.str.fullmatch(f"[-+]?[.,]?[0-9][0-9.,{_GROUP}]*")])
    if annotated.empty:
        return cells
    annotated = annotated.mask(annotated.isin(TRACE_LETTERS), "0").str.removeprefix("'")
    parts = pa.Table.from_struct_array(pc.extract_regex(pa.array(annotated), f"^{NUMBER}$")).to_pandas()
    parts = parts.fillna("").set_axis(annotated.index)
    affixes = parts["prefix"] + parts["suffix"]
    unit = affixes.str.replace(_SIGN, "", regex=True).replace(_CURRENCY_SYMBOLS)
    is_parenthesized = parts["prefix"].str.contains("(", regex=False) & parts["suffix"].str.contains(")", regex=False)
    is_negative = is_parenthesized | affixes.str.contains(f"[{_DASHES}▲△]")
    is_malformed = affixes.str.count(f"[{_DASHES}+]").gt(1) | (affixes.str.contains("[()]") & ~is_parenthesized)
    is_censored = parts["bound"].str.contains("[<≤]") & ~is_negative  # the midpoint of zero and the bound
    is_dash = annotated.str.fullmatch(DASH)
    is_whole_column = (parts["digits"] != "").sum() + is_missing(annotated).sum() == len(text)
    columns = {
        "digits": parts["digits"].mask(is_malformed, ""),
        "factor": _get_scales(parts, unit, is_whole_column) * (1 - 2 * is_negative) / (1 + is_censored),
        "unit": unit,
        "is_missing": is_missing(annotated) | annotated.isin(MISSING_LETTERS),
        "is_dash": is_dash,
        "is_accounting": is_parenthesized | (is_dash & (annotated.str.len() > 1)),
    }
    for name, values in columns.items():
        cells.loc[annotated.index, name] = values
    return cells


def _get_scales(parts: pd.DataFrame, unit: pd.Series, is_whole_column: bool) -> pd.Series:
    """Return the factor of each magnitude suffix. The column decides whether a letter is one, or a unit or a flag."""
    scale = parts["scale"].str.strip()
    used = set(parts["scale"][parts["digits"] != ""])
    is_uniform = is_whole_column and len(used) == 1
    has_others = bool(scale.isin(["k", "K", "M", "bn"]).any() or unit.str.fullmatch(_CURRENCY).any())
    if is_uniform and used == {" K"} and not unit.any():  # kelvins
        scale = scale.replace("K", "")
    if not has_others and (is_uniform or "m" not in used):  # meters
        scale = scale.replace("m", "")
    if parts["flag"].str.strip().isin(["A", "C", "D"]).any():  # quality grades
        scale = scale.replace("B", "")
    if scale.isin(["k", "m"]).any():
        scale = scale.mask(parts["flag"] == "b", "bn")
    return scale.map(_SCALES).astype(np.float64).fillna(1.0)


def _find_evident_mark(digits: pd.Series) -> str | None:
    """Return the decimal mark that parses more cells than the other, if one does."""
    for cells in (sample_cells(digits), digits):
        point_count, comma_count = (int(cells.str.fullmatch(grammar).sum()) for grammar in GRAMMARS.values())
        if point_count != comma_count:
            return "." if point_count > comma_count else ","
    return None


def _infer_mark(table: Table, name: str, digits: pd.Series, other_marks: set[str | None]) -> str:
    """Return the decimal mark of a column in which every mark precedes exactly three digits."""
    marked, integer_part = digits[digits.str.fullmatch(_AMBIGUOUS)], digits[digits.str.fullmatch("-?[1-9][0-9]{0,2}")]
    if marked.empty:
        return "."
    mark, other = (",", ".") if "," in marked.iloc[0] else (".", ",")
    if len(other_marks) == 1 and (other_marks == {other} or integer_part.empty):
        return str(next(iter(other_marks)))
    if mark == "," and table.delimiter not in (";", "\t", "|") and not other_marks:
        return "."
    if integer_part.empty:
        if mark == "." and table.delimiter != ";":
            return "."
    else:
        # A program that writes 987 without decimals would not write 1.150 with a trailing zero.
        has_trailing_zero = marked.str.endswith("0").any()
        smallest = marked.str.replace(mark, ".").astype(np.float64).abs().min()
        integers = integer_part.astype(np.float64).abs()
        if not other_marks and (has_trailing_zero or integers.median() > 100 * smallest):
            return other
        if not has_trailing_zero and (other_marks == {mark} or integers.max() < 30 * smallest):
            return mark
        if other_marks == {mark} and integers.max() < 30 * smallest:
            return mark
    rows = table.frame[name].str.contains("[0-9][.,]").to_numpy()
    problem = "may have a decimal mark or a thousands separator: name the decimal mark with --decimal . or --decimal ,"
    table.raise_cell_error(name, int(rows.argmax()), problem)
