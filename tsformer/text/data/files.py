"""Texts from files: one per line, two parallel files, a table with labels, or CoNLL columns."""

from pathlib import Path

from tsformer_core.errors import InputError, require
from tsformer_core.io.delimited import read_rows
from tsformer_core.io.text import decode

MAX_FILE_SIZE = 2**30
TEXT_NAMES = ("text", "sentence", "review", "comment", "message")
LABEL_NAMES = ("label", "class", "category", "sentiment")


def read_text(path: str) -> str:
    file = Path(path).expanduser()
    try:
        require(file.stat().st_size <= MAX_FILE_SIZE, f"{path} is over the limit of 1 GiB")
        return decode(path, file.read_bytes()).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_plain_texts(path: str, separator: str) -> list[str]:
    return [text for part in read_text(path).split(separator) if (text := part.strip())]


def read_pairs(source: str, target: str) -> list[tuple[str, str]]:
    """Only a line feed ends a line: Unicode's other breaks would misalign the files."""
    sources, targets = ([line.strip() for line in read_text(path).rstrip().split("\n")] for path in (source, target))
    if len(sources) != len(targets):  # empty lines that only one file has are skipped
        sources, targets = list(filter(None, sources)), list(filter(None, targets))
    counts = f"{source} has {len(sources):,} lines of text and {target} has {len(targets):,}"
    require(len(sources) == len(targets), f"{counts}: each line must be the translation of the other file's")
    empty_lines = [{line for line, text in enumerate(side, 1) if not text} for side in (sources, targets)]
    if empty_lines[0] - empty_lines[1] and empty_lines[1] - empty_lines[0]:
        raise InputError(
            f"{source} and {target} may be misaligned: line {min(empty_lines[0] ^ empty_lines[1])} is empty in only one"
        )
    return [pair for pair in zip(sources, targets, strict=True) if all(pair)]


def read_labeled_texts(path: str) -> list[tuple[str, str]]:
    """The header is the first row that names a text column and a label column."""
    rows = read_rows(path, read_text(path), lambda row: len(_find_columns(row)) == 2)
    for index, (_, header) in enumerate(rows[:50]):
        if len(columns := _find_columns(header)) == 2:
            width = 1 + max(position for position, name in enumerate(header) if name)
            return [
                _parse_labeled_row(path, line, row, width, columns) for line, row in rows[index + 1 :] if row != header
            ]
    raise InputError(f"{path} needs a header with the columns `text` and `label`")


def read_tagged_sentences(path: str) -> list[tuple[str, str]]:
    """Read CoNLL columns, with the word first and the tag last. Return the words and the tags, joined by spaces."""
    sentences: list[list[tuple[str, str]]] = [[]]
    for number, line in enumerate(read_text(path).split("\n"), 1):
        fields = line.split()
        is_comment = line.startswith("# ") and not sentences[-1] and "\t" not in line and len(fields) != 2
        if not fields or fields[0] == "-DOCSTART-" or is_comment:
            sentences.append([])
            continue
        require(len(fields) > 1, f"{path}, line {number}: expected a word and its tag, separated by spaces or a tab")
        sentences[-1].append((fields[0], fields[-1]))
    return [(" ".join(word for word, _ in pairs), " ".join(tag for _, tag in pairs)) for pairs in sentences if pairs]


def _find_columns(header: list[str]) -> list[int]:
    """Return the indices of the text column and the label column, of those that `header` has."""
    names = [cell.lower() for cell in header]
    matches = ([names.index(name) for name in known if name in names] for known in (TEXT_NAMES, LABEL_NAMES))
    return [indices[0] for indices in matches if indices]


def _parse_labeled_row(path: str, line: int, row: list[str], width: int, columns: list[int]) -> tuple[str, str]:
    require(not any(row[width:]), f"{path}, line {line} has more cells than the header: put the text in quotes")
    text, label = (row[column] for column in columns)
    require(text and label, f"{path}, line {line}: a row needs both a text and a label")
    return text, label
