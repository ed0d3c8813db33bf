"""Text decoding and label normalization."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import charset_normalizer

from tsformer_core.errors import InputError, require


def decode(name: str, data: bytes | bytearray, encoding: str | None = None) -> str:
    """Decode `data` with `encoding`, or else with the first of UTF-8, UTF-16 and Windows-1252 that fits."""
    try:
        if encoding is None:
            matches = charset_normalizer.from_bytes(data, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"])
            text = str(min(matches, key=lambda match: match.encoding == "cp1252"))
        else:
            text = data.decode(encoding)
    except (LookupError, ValueError) as error:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(f"{name} is not text in {expected}: save it as UTF-8, or name its --encoding") from error
    require("\0" not in text[:4096], f"{name} is not plain text: give it its own extension, or save it as UTF-8")
    return text.removeprefix("\ufeff")


def map_to_canonical_labels(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the commonest that differs only in letter case or width. Single letters stay distinct."""
    canonical: dict[str, str] = {}
    return {
        label: canonical.setdefault(unicodedata.normalize("NFKC", label).casefold(), label) if len(label) > 1 else label
        for label, _ in Counter(labels).most_common()
    }
