"""Regression targets, as spreadsheets and people write numbers."""

import math
import re
import statistics
import unicodedata
from collections.abc import Collection

SYMBOLS = str.maketrans("\N{MINUS SIGN}", "-", "$€£¥")
DIGITS = r"\d{1,3}(?:(?P<separator>[ ,.'])\d{3})(?:(?P=separator)\d{3})*(?:[.,]\d+)?|\d+[.,]?\d*|\.\d+"
NUMBER = re.compile(
    rf"(?P<sign>[-+(]?)(?P<digits>{DIGITS})(?P<exponent>[eE][-+]?\d+)?(?P<unit> ?[^\d)-]*)(?P<end>[-)]?)"
)


def parse_numbers(cells: Collection[str]) -> dict[str, float]:
    """Return the value of each cell that is a number. The cells share one decimal mark, and one unit such as `kg`.

    A code with a leading zero is no number. A comma that may mark decimals or thousands gives NaN.
    """
    texts = {cell: unicodedata.normalize("NFKC", cell).translate(SYMBOLS).strip() for cell in cells}
    matches = {cell: match for cell, text in texts.items() if (match := NUMBER.fullmatch(text))}
    units = [match["unit"].strip() for match in matches.values()]
    unit = statistics.mode(units) if units else ""
    matches = {
        cell: match
        for cell, match in matches.items()
        if match["unit"].strip() in (unit, "") and not re.fullmatch(r"0\d+", match["digits"])
    }
    decimal_mark, numbers = _find_decimal_mark([match["digits"] for match in matches.values()]), {}
    for cell, match in matches.items():
        integer_part, _, fraction = match["digits"].partition(decimal_mark or ".")
        if decimal_mark is None and "," in integer_part:
            numbers[cell] = math.nan
        elif re.fullmatch(r"\d*|\d{1,3}(\D\d{3})+", integer_part) and re.fullmatch(r"\d*", fraction):
            value = float(f"0{re.sub(r'\D', '', integer_part)}.{fraction}{match['exponent'] or ''}")
            numbers[cell] = -value if match["sign"] in ("-", "(") or match["end"] == "-" else value
    return numbers


def _find_decimal_mark(digit_strings: list[str]) -> str | None:
    """Return the mark that most strings prove to be decimal, or None if all could have commas between thousands."""
    votes = []
    for digits in digit_strings:
        marks = re.findall("[.,]", digits)
        if len(marks) > 1 and len(set(marks)) == 1:
            votes.append("," if marks[0] == "." else ".")
        elif marks and (len(marks) > 1 or not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits)):
            votes.append(marks[-1])
    return statistics.mode(votes) if votes else None
