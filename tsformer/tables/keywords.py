"""What the words of a header or a row label say about its role."""

import re
from functools import lru_cache

TIME_PART_WORDS = {
    "year": "year yr yy yyyy fy jahr año ano anno année annee jaar år rok vuosi 年",
    "quarter": "quarter qtr q quartal trimestre kwartaal kvartal",
    "month": "month mo mon mm mn mth mnth monat mes mês mois mese maand månad måned 月",
    "week": "week wk ww epiweek kw woche semana semaine settimana vecka uke",
    "day": "day dd dy tag dia día jour giorno dag 日",
    "day_of_year": "doy dayofyear yday jday julian",
    "weekday": "weekday dayofweek dow",
    "hour": "hour hr hh he stunde hora heure ora uur 時",
    "minute": "minute mi",
}
TIME_PARTS = {word: part for part, words in TIME_PART_WORDS.items() for word in words.split()}
DATE_WORDS = set("date dates datetime datum fecha dato 日付 日期".split())
TIME_WORDS = DATE_WORDS | set("time timestamp ds t period step epoch yearweek yearmonth zeit zeitraum".split())
TIME_WORDS |= set(
    "période periode periodo período perioden tijd tid zeitstempel uhrzeit elapsed millis years months weeks".split()
)
TIME_QUALIFIERS = set("unix utc gmt local fiscal financial calendar idx index no nr num number key id s ms sec".split())
TIME_QUALIFIERS |= set("seconds min h nth of the ref reference reporting report iso mmwr epi ending name stamp".split())
TIME_QUALIFIERS |= set("obs observation decimal settlement trading delivery".split())

KEY_WORDS = set("id code key sku".split())
ENTITY_WORDS = set("store shop item product article dept department branch site region station stations stn".split())
ENTITY_WORDS |= set("sensor meter series category warehouse location filiale artikel".split())
CODE_WORDS = KEY_WORDS | ENTITY_WORDS | {"no", "nr", "nbr"}
MEASURE_WORDS = set("y target value sales sold qty quantity units count amount price revenue demand cost".split())
MEASURE_WORDS |= set("total volume menge anzahl umsatz preis".split())
TRANSACTION_WORDS = set("order invoice transaction txn receipt ticket customer user line row".split())

NUMBERED = re.compile(r"[^\W\d][ _]?\d|^\d")  # Q1, T2, Day 3 and 10 Yr are not names of a time
TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|average|mean|合計)(\W.*)?", re.IGNORECASE
)
SUMMARY = re.compile(
    rf"{TOTAL.pattern}|.*\W(total|average)|(annual|year|jahr|ytd|avg|min|max|minimum|maximum|median)(\W.*)?",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def split_words(name: str) -> frozenset[str]:
    """Return the lower-case words of `name`, whether it is written `store_id`, `StoreID` or `Store ID`."""
    return frozenset(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def has_time_word(name: str) -> bool:
    """Return whether any word of `name` is about time. Abbreviations of two letters, such as mm, do not count."""
    return any(
        word in TIME_WORDS or (word in TIME_PARTS and (len(word) > 2 or not word.isascii() or word in ("yr", "fy")))
        for word in split_words(name)
    )


def is_time_name(name: str) -> bool:
    """Return whether `name` names a time and nothing else: `Fiscal Year` does, and `Sales per year` does not."""
    return (
        not NUMBERED.search(name)
        and has_time_word(name)
        and all(word in TIME_WORDS or word in TIME_PARTS or word in TIME_QUALIFIERS for word in split_words(name))
    )


def get_time_part(name: str) -> str | None:
    """Return the one part of a timestamp that `name` names, such as `month`, or None."""
    if NUMBERED.search(name):
        return None
    words = split_words(name) - TIME_QUALIFIERS
    parts = {TIME_PARTS.get(word) for word in words}
    if "of" in split_words(name) and len(parts) == 2:
        if parts == {"day", "year"}:
            return "day_of_year"
        if parts == {"day", "week"}:
            return "weekday"
        return next((part for part in reversed(TIME_PART_WORDS) if part in parts and None not in parts), None)
    return parts.pop() if len(parts) == 1 else None


def is_code_name(name: str) -> bool:
    words = split_words(name)
    return bool(words & CODE_WORDS) and (not words & MEASURE_WORDS or "id" in words)
