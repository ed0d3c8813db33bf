"""Options for reading a table."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal

from tsformer_core.errors import require

Columns = list[str] | str | None

CHOICES = {
    "aggregate": ("sum", "mean", "last", "count"),
    "fill": ("zero",),
    "decimal": (".", ","),
    "layout": ("long", "wide"),
    "last_period": ("complete", "partial"),
}
# These describe one file, so a checkpoint does not apply them to the next.
FILE_OPTIONS = ("encoding", "sheet", "decimal", "date_format", "header", "layout", "last_period")


@dataclass
class ReadOptions:
    """How to read a table of series. Each option is inferred from the data unless it is given.

    Args:
        time: The time column, several joined as in `year+month`, or `none` to number the rows.
        id: The columns that identify a series. An empty list makes all rows one series.
        target: The columns to forecast.
        past: Covariates that are known only up to the present.
        future: Covariates that are known ahead, in rows after the last value of the target.
        date_format: A strptime format, such as %d/%m/%Y.
        timezone: The time zone, such as Europe/Berlin.
        freq: The frequency, such as 15min, h, D, B, W, W-SUN, M, ME, Q or Y.
        season: The steps in a season, and optionally in a longer one.
        aggregate: How to combine the rows of one period.
        fill: Read missing values as zero.
        decimal: The decimal mark.
        encoding: The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252.
        sheet: The sheet of a workbook.
        header: The line number of the header, or 0 if there is none.
        layout: `long` if time runs down the rows, or `wide` if it runs across the columns.
        last_period: Whether the last period is `complete`, or `partial` and to be ignored.
    """

    time: str | None = None
    id: Columns = None
    target: Columns = None
    past: Columns = None
    future: Columns = None
    date_format: str | None = None
    timezone: str | None = None
    freq: str | None = None
    season: list[int] | int | None = None
    aggregate: Literal["sum", "mean", "last", "count"] | None = None
    fill: Literal["zero"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    layout: Literal["long", "wide"] | None = None
    last_period: Literal["complete", "partial"] | None = None


def create_options(values: dict[str, Any]) -> ReadOptions:
    """Return the options with `values`. An unknown name is an `InputError`."""
    unknown = sorted(values.keys() - {option.name for option in fields(ReadOptions)})
    require(not unknown, f"there is no option {', '.join(unknown)}")
    return ReadOptions(**values)


def validate_options(options: ReadOptions) -> None:
    for name, choices in CHOICES.items():
        require(
            getattr(options, name) in (None, *choices), f"--{name.replace('_', '-')} must be {' or '.join(choices)}"
        )
    season = as_list(options.season)
    require(len(season) <= 2 and all(steps >= 1 for steps in season), "--season takes one or two numbers of steps")
    is_line_number = options.header is None or (isinstance(options.header, Integral) and options.header >= 0)
    require(is_line_number, f"--header must be a line number, or 0 for no header, not {options.header}")
    require(options.aggregate != "count" or not options.target, "--aggregate count counts rows, and takes no --target")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | int) else list(value)
