"""Splits text whose columns are separated or aligned by spaces."""

import re
import statistics
from dataclasses import dataclass

import numpy as np

from tsformer.tables.date_formats import is_date
from tsformer.tables.keywords import is_time_name
from tsformer_core.io.delimited import NO_DELIMITER, SAMPLE_ROW_COUNT, SAMPLE_SIZE

WORD = re.compile(r'"[^"]*"|\S+')
WORD_OR_TIMESTAMP = re.compile(r'"[^"]*"|\d+[-/.]\w+[-/.]\d+ \d\d?:\d\d\S*(?: [AP]M)?|\S+')
PHRASE = re.compile(r"\S+(?: \S+)*")
SPACED_NUMBER = re.compile(r"\D*\d{1,3}(?:\s\d{3})*(?:[.,]\d+)?\D*|\D*[\d.,]+\D*")


def convert_to_delimited(data: bytes, delimiter: str) -> bytes | None:
    """Return `data` with tabs between its columns, or None if spaces do not separate them.

    `delimiter` is the one that was detected. Spaces take precedence only over commas that are decimal marks.
    """
    if delimiter not in (NO_DELIMITER, ","):
        return None
    lines = data[:SAMPLE_SIZE].decode(errors="ignore").splitlines()[: 10 * SAMPLE_ROW_COUNT]
    lines = [line for line in lines if line.strip()]
    uncommented = [line for line in lines if not line.startswith("#")][:SAMPLE_ROW_COUNT]
    body = [line for line in uncommented[len(uncommented) // 3 :] if _is_data_line(line)]
    if (
        len(body) < max(len(uncommented) // 3, 2)
        or (word_count := statistics.mode(len(line.split()) for line in body)) < 2
    ):
        return None
    headers = [line.lstrip("#") for line in lines[: lines.index(body[0])] if not _is_data_line(line)]
    names = headers[-1].split() if headers else []
    if delimiter == "," and (
        len(names) < 2 or "," in "".join(headers) or any(re.search(r"\D,|,\D", line) for line in body)
    ):
        return None
    # `1 234` is one number and `2021 03` one date, unless the header has two names.
    has_names = len(names) == word_count and (is_time_name(names[0]) or len(PHRASE.findall(headers[-1])) > 1)
    if not has_names and np.mean([bool(SPACED_NUMBER.fullmatch(line)) or is_date(line.strip()) for line in body]) > 0.8:
        return None

    header_lengths = {len(PHRASE.findall(line)) for line in headers}
    header_lengths |= {len(line.split()) for line in headers if len(PHRASE.findall(line)) == 1}
    splitter = _Splitter.from_lines(body, WORD if word_count in header_lengths else WORD_OR_TIMESTAMP)
    return "\n".join("\t".join(splitter.split(line)) for line in data.decode().splitlines()).encode()


def _is_data_line(line: str) -> bool:
    """Return whether at least a third of the words start like numbers."""
    words = line.split()
    number_count = sum(bool(re.match(r'"?[-+.<$]*\d', word)) for word in words)
    return not line.startswith("#") and 3 * number_count >= len(words)


@dataclass(frozen=True)
class _Splitter:
    """`spans` are the ranges of character positions of the columns. It is empty unless they are aligned."""

    token: re.Pattern[str]
    column_count: int
    spans: list[list[int]]

    @classmethod
    def from_lines(cls, lines: list[str], token: re.Pattern[str]) -> "_Splitter":
        is_occupied = np.zeros(max(map(len, lines)) + 2, bool)
        for line in lines:
            for match in token.finditer(line):
                is_occupied[match.start() + 1 : match.end() + 1] = True
        spans = np.flatnonzero(np.diff(is_occupied)).reshape(-1, 2).tolist()
        column_count = statistics.mode(len(token.findall(line)) for line in lines)
        return cls(token, max(column_count, len(spans)), spans if len(spans) >= column_count else [])

    def split(self, line: str) -> list[str]:
        """Return the cells of `line`. A title or a comment stays one cell."""
        words = self.token.findall(line)
        if not line.startswith("#") and len(words) in (0, self.column_count):
            return words
        is_data, is_comment = _is_data_line(line), line.startswith("#")
        text = line.lstrip("#").rjust(len(line))
        words, phrases = self.token.findall(text), PHRASE.findall(text)
        if not is_data:
            for cells in (words, phrases):
                if len(cells) == self.column_count and (not is_comment or len(phrases) > 1 or is_time_name(words[0])):
                    return cells
            if len(words) == self.column_count - 1 and (
                line.startswith('"') or not self.spans
            ):  # R has no header for its row names
                return ["", *words]
            if is_comment or not self.spans or (len(phrases) == 1 and not line.startswith(" ")):
                return [line.strip().replace('"', "'")]
        return self._assign_to_spans(line) if self.spans else words

    def _assign_to_spans(self, line: str) -> list[str]:
        cells: list[list[str]] = [[] for _ in range(len(self.spans) + 1)]
        for match in self.token.finditer(line):
            overlaps = [min(stop, match.end()) - max(start, match.start()) for start, stop in self.spans]
            is_remark = match.start() > self.spans[-1][1] and cells[-2] and _is_data_line(line)
            cells[-1 if is_remark else overlaps.index(max(overlaps))].append(match[0])
        return [" ".join(cell) for cell in (cells if cells[-1] else cells[:-1])]
