"""From the tags of words to named entities."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from tokenizers import Encoding

OUTSIDE = "O"


class Word(NamedTuple):
    """The index of a word's first token, and its character offsets."""

    token_index: int
    start: int
    end: int


class Entity(NamedTuple):
    """`text[start:end]` is `entity`. `probability` is the mean over its words."""

    entity: str
    label: str
    start: int
    end: int
    probability: float


def find_words(text: str, encoding: Encoding) -> list[Word]:
    """Return the words of the pre-tokenizer, without the space that a byte-level token begins with."""
    words: dict[int, Word] = {}
    for index, (word_id, (start, end)) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        if word_id is not None:
            words[word_id] = words.get(word_id, Word(index, start, end))._replace(end=end)
    stripped = (word._replace(start=word.end - len(text[word.start : word.end].lstrip())) for word in words.values())
    return [word for word in stripped if word.start < word.end]


def split_tag(tag: str) -> tuple[str, str]:
    """Return the prefix and the label. A tag with no IOB, IOBES or BILOU prefix continues an entity."""
    prefix, separator, label = tag.partition("-")
    return (prefix, label) if separator and prefix in tuple("BIESLU") else ("I", tag)


def find_spans(tags: Iterable[str]) -> list[tuple[str, int, int]]:
    """Return the label, the first index and the end index of each entity in a sequence of tags."""
    spans: list[tuple[str, int, int]] = []
    open_label = None
    for index, tag in enumerate(tags):
        prefix, label = split_tag(tag)
        if tag != OUTSIDE:
            is_continuation = label == open_label and prefix in "IEL"
            spans.append((label, spans.pop()[1] if is_continuation else index, index + 1))
        open_label = label if tag != OUTSIDE and prefix in "BI" else None
    return spans


def build_entities(
    text: str, words: Sequence[Word], tags: Sequence[str], probabilities: Sequence[float]
) -> list[Entity]:
    entities = []
    for label, first, stop in find_spans(tags):
        start, end = words[first].start, words[stop - 1].end
        entities.append(Entity(text[start:end], label, start, end, round(fmean(probabilities[first:stop]), 6)))
    return entities
