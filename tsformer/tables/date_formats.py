"""The grammar of one date or timestamp."""

import re
import unicodedata
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

Order = Literal["dmy", "mdy", "ymd"]
WeekNumbering = Literal["iso", "epidemiological", "spreadsheet", "from_zero"]

ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")
ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2}
ZONES |= {"eest": 3, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
ZONES |= {"aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}

YEAR = r"(?:1[6-9]|2[01])\d\d"
ANNOTATED_YEAR = rf"(?:fy ?)?{YEAR}(?: ?(?:\*+|\(\w+\)|\[\w+\]|[aefpr]|年度?))?"
YEAR_SPAN = f"(?:fy ?)?({YEAR}) ?[-/\N{EN DASH}] ?(?:[0-9]{{2}})?([0-9]{{2}})"
CLOCK = (
    r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[ap]\.? ?m\.?)?|\s*(?P<bare>[ap]m))"
    rf"\s*(?P<zone>(?:utc|gmt)?\s*[-+]\d\d?(?::?\d\d)?|{'|'.join(ZONES)})?"
)
TIMESTAMP = rf"^(?P<day>.*?)(?:(?:t|[\s,_]+){CLOCK})?$"
PARTIAL = r"\b(?:[mqyw]td|to[- ]date|so far|partial|incomplete)\b"
# Substitutions that reduce lower-case text to the form of TIMESTAMP. Each is valid in both `re` and RE2.
REWRITES = [
    (rf"(?:(?:month|quarter|year|week)[- ])?{PARTIAL}", ""),
    (r"(.)(?: ?(?:\*+|\([^()]*\)|\[[^\[\]]*\]|uhr))+ ?$", r"\1"),
    (r"(\d{4}) ?(?:[aefpr]|actuals?|estimate|provisional) ?$", r"\1"),
    (r"^(.*[a-z].* \d\d?) (\d\d:\d\d:\d\d(?: [a-z]{3,4}| [-+]\d{4})?) (\d{4})$", r"\1 \3 \2"),
    (r"^(\d{8})[t :_]?(\d\d):?(\d\d)(\d\d)(z?)$", r"\1 \2:\3:\4\5"),
    (r"^(\d{8})[t :_]?(\d\d):?(\d\d)(z?)$", r"\1 \2:\3\4"),
    (r"^(\d{8}|\d{4}[-/]\d\d[-/]\d\d)[t :_]?(\d\d)(z?)$", r"\1 \2:00\3"),
    (r"^(\d+[-./]\d+[-./]\d+) (\d\d?)\.(\d\d)\.(\d\d)$", r"\1 \2:\3:\4"),
    (r"^(\d+[-./]\d+[-./]\d+) (\d\d?)[.h](\d\d)$", r"\1 \2:\3"),
    (r"(\d{4}):(\d\d:\d\d)", r"\1 \2"),
    (r"^(?:w/[ec]|as of|(?:week|month|quarter|year) (?:of|ending|ended|commencing|beginning|starting)) ", ""),
    (r"^x(\d+\.\d+\.\d+)$", r"\1"),
]
_INTERVAL = re.compile(
    r"(.+?)(?: (?:-|to|bis|au|until) | ?[\N{EN DASH}~] ?"
    r"|(?<=\d{4}-\d\d-\d\d)/|(?<=z)/|(?<=:\d\d)/|(?<=^\d{8})-)(.+)"
)

# English, German, French, Spanish, Italian, Dutch and Portuguese, without accents. These may be abbreviated.
_MONTHS = """
january januar janner janvier enero gennaio januari janeiro
february februar fevrier febrero febbraio februari fevereiro
march marz maerz mrz mars marzo maart mrt marco
april avril abril aprile
may mai mayo maggio mei maio
june juni juin junio giugno junho
july juli juillet julio luglio julho
august aout agosto augustus
september septembre septiembre settembre setembro
october oktober octobre octubre ottobre outubro
november novembre noviembre novembro
december dezember decembre diciembre dicembre dezembro
"""
# Nordic languages, Polish, Czech, Turkish, Indonesian and Russian, whose abbreviations would collide.
_FULL_MONTHS = """
tammikuu styczen leden ocak январь
helmikuu luty unor subat февраль
marts maaliskuu marzec brezen mart maret март
huhtikuu kwiecien duben nisan апрель
maj toukokuu kveten mayis маи
kesakuu czerwiec cerven haziran июнь
heinakuu lipiec cervenec temmuz июль
augusti elokuu sierpien srpen agustos agustus август
syyskuu wrzesien zari eylul сентябрь
lokakuu pazdziernik rijen ekim октябрь
marraskuu listopad kasim ноябрь
desember des joulukuu grudzien prosinec aralik декабрь
"""
MONTHS = {
    name[:length]: number
    for names, lengths in ((_MONTHS, (3, 4, None)), (_FULL_MONTHS, (None,)))
    for number, line in enumerate(names.strip().splitlines(), 1)
    for name in line.split()
    for length in lengths
    if name[:length] != "jui"
}
MONTH_NAMES = [line.split()[0] for line in _MONTHS.strip().splitlines()]
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_GERMAN_WEEKDAYS = "montag dienstag mittwoch donnerstag freitag samstag sonntag".split()
FILLERS = {name[:length] for name in WEEKDAYS + _GERMAN_WEEKDAYS for length in (2, 3, 4, 5, None)}
FILLERS |= set("st nd rd th er e o of de at m mm month monat fy cy 年 年度 月 日 년 월 일".split())
# The months in each named part of a year. A week has 0.
PART_MONTHS = dict.fromkeys("q qtr quarter quartal kwartaal trimestre trim t k kv".split(), 3)
PART_MONTHS |= dict.fromkeys("h s half semester semestre halbjahr".split(), 6)
PART_MONTHS |= dict.fromkeys("w wk week kw woche semana semaine".split(), 0)
_ROMAN_QUARTERS = {"i": 1, "ii": 4, "iii": 7, "iv": 10}
_ERAS = {"昭和": 1925, "平成": 1988, "令和": 2018}


class Period(NamedTuple):
    """The first day of a period, and its length in months (0 for a day or a week). A year below 100 has no century."""

    year: int
    month: int = 1
    day: int = 1
    month_count: int = 0


def normalize_timestamp(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return text.strip()


@lru_cache(maxsize=2**16)
def is_date(text: str) -> bool:
    """Return whether `text` is a date, a timestamp, a period or an interval. A plain year is only a number."""
    if len(text) > 90 or re.fullmatch(r"\D*|\d{1,5}", text):
        return False
    text = normalize_timestamp(text)
    return bool(re.fullmatch(YEAR_SPAN, text) or _is_timestamp(text) or split_interval(text))


def split_interval(text: str) -> tuple[str, str] | None:
    """Return the start and the end of normalized `text` if it is an interval. A start without a year gets one."""
    if not (match := _INTERVAL.fullmatch(text)):
        return None
    start, end = normalize_timestamp(match[1]), match[2]
    if ":" in start and ":" in end:
        return (start, end) if _is_timestamp(start) else None
    year = re.search(r"\d{4}$", end)
    if year and re.search("[a-z]", start) and not re.search(r"\d{4}", start):
        first, last = parse_period(f"{start} {year[0]}"), parse_period(end)
        if first:
            return f"{start} {int(year[0]) - bool(last and first > last)}", end
    return (start, end) if _is_timestamp(start) and _is_timestamp(end) else None


def _is_timestamp(text: str) -> bool:
    match = re.match(TIMESTAMP, text)
    return match is not None and any(parse_period(match["day"], order) for order in ORDERS)


def parse_part_of_year(label: str) -> Period | None:
    """Return the month, quarter or half that a label such as `März`, `M03` or `Q1` names, in the year 2000."""
    text = normalize_timestamp(label)
    if not re.search(r"[^\W\d]", text) or re.search(r"\d{3}", text):
        return None
    period = parse_period(f"2000 {text}")
    return period if period and period.year == 2000 and 0 < period.month_count < 12 else None


def parse_period(text: str, order: Order = "dmy", numbering: WeekNumbering = "iso") -> Period | None:
    """Parse normalized `text` without a time of day. `order` applies only if the text is ambiguous."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        text = (
            unicodedata.normalize("NFC", text).replace("元年", "1年").replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
        )
        text = re.sub(rf"({'|'.join(_ERAS)}) ?(\d+)", lambda era: str(_ERAS[era[1]] + int(era[2])), text)
    if match := re.fullmatch(rf"(?:[fc]?y|yr|x|year)? ?({YEAR})(?: ?(?:fy|年度?|jj00|m13|-?13))?|fy ?'?(\d\d)", text):
        return Period(int(match[1] or match[2]), month_count=12)
    tokens = [token for token in re.findall(r"[0-9]+|[^\W\d_]+", text) if token not in FILLERS]
    numbers = [token for token in tokens if token.isdigit()]
    names = [token for token in tokens if not token.isdigit()]
    try:
        if not names:
            period = _parse_numeric(numbers, order)
        elif len(names) == 1 and names[0] in MONTHS:
            period = _parse_named_month(MONTHS[names[0]], numbers, is_month_first=not text[0].isdigit())
        elif len(names) == 1 and names[0] in PART_MONTHS:
            period = _parse_numbered_part(tokens, names[0], numbering)
        elif len(numbers) == 1 and re.search(rf"\b{YEAR}\b", text):
            period = _parse_named_span(_parse_year(numbers[0]), names)
        else:
            period = None
        if period:
            date(period.year if period.year >= 100 else 2000 + period.year, period.month, period.day)
    except (ValueError, IndexError, OverflowError):
        return None
    return period


def _parse_numeric(numbers: list[str], order: Order) -> Period | None:
    sizes = [len(number) for number in numbers]
    if sizes in ([6], [8]):
        return Period(_parse_year(numbers[0][:4]), int(numbers[0][4:6]), int(numbers[0][6:] or 1), int(sizes == [6]))
    if sorted(sizes) in ([1, 4], [2, 4]):
        month, year = sorted(numbers, key=len)
        return Period(_parse_year(year), int(month), month_count=1)
    if sizes == [4, 3] and re.fullmatch(YEAR, numbers[0]):
        day = date(int(numbers[0]), 1, 1) + timedelta(int(numbers[1]) - 1)
        return Period(day.year, day.month, day.day) if day.year == int(numbers[0]) else None
    if len(numbers) != 3:
        return None
    fields = dict(zip("ymd" if sizes[0] == 4 else order, numbers, strict=True))
    if max(len(fields["m"]), len(fields["d"])) > 2:
        return None
    return Period(_parse_year(fields["y"]), int(fields["m"]), int(fields["d"]))


def _parse_named_month(month: int, numbers: list[str], is_month_first: bool) -> Period | None:
    if len(numbers) == 1:  # a spreadsheet shows January 2020 as Jan-20, and a day without its year as 20-Jan
        return Period(_parse_year(numbers[0]), month, month_count=1) if is_month_first or len(numbers[0]) == 4 else None
    day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    return Period(_parse_year(year), month, int(day))


def _parse_named_span(year: int, names: list[str]) -> Period | None:
    """Parse `2020 III`, or `Jan-Mar 2020`. A span that crosses New Year ends in `year`."""
    if len(names) == 1 and names[0] in _ROMAN_QUARTERS:
        return Period(year, _ROMAN_QUARTERS[names[0]], month_count=3)
    if len(names) != 2 or not set(names) <= set(MONTHS):
        return None
    first, last = (MONTHS[name] for name in names)
    return Period(year - (first > last), first, month_count=(last - first) % 12 + 1)


def _parse_numbered_part(tokens: list[str], name: str, numbering: WeekNumbering) -> Period | None:
    """Parse 2015-Q1, Q1 2015, 1Q15, 2015 1st quarter, 2015-H2, 2015-W07 or 2015-W07-3."""
    index = tokens.index(name)
    is_number_first = index == len(tokens) - 1 or (index == 1 and len(tokens[0]) == 1)
    number = int(tokens.pop(index - 1 if is_number_first else index + 1))
    year, *weekday = (token for token in tokens if token.isdigit())
    if months := PART_MONTHS[name]:
        return None if weekday else Period(_parse_year(year), (number - 1) * months + 1, month_count=months)
    if len(year) != 4 or weekday not in ([], *([str(day)] for day in range(1, 8))):
        return None
    day = _get_week_start(_parse_year(year), number, numbering) + timedelta(int(weekday[0]) - 1 if weekday else 0)
    return Period(day.year, day.month, day.day)


def _get_week_start(year: int, week: int, numbering: WeekNumbering) -> date:
    """Epidemiological weeks start on Sunday, and week 1 holds 4 January. A spreadsheet's week 1 holds 1 January."""
    if numbering == "iso":
        return date.fromisocalendar(year, week, 1)
    anchor = date(year, 1, {"epidemiological": 4, "spreadsheet": 1, "from_zero": 7}[numbering])
    start = anchor + timedelta(7 * (week - 1) - anchor.isoweekday() % 7)
    is_valid = (start + timedelta(3)).year == year if numbering == "epidemiological" else start.year <= year
    if not is_valid or week < (numbering != "from_zero"):
        raise ValueError(f"{year} has no week {week}")
    return start


def _parse_year(digits: str) -> int:
    if len(digits) != 2 and not (len(digits) == 4 and int(digits) >= 1000):
        raise ValueError(digits)
    return int(digits)
