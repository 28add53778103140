"""Number columns that only tell the time, so that later rows are bound to leave their training range."""

from app.cells import dates
from app.cells.name_hints import MONTH_WORDS, TIMESTAMP_WORDS, YEAR_WORDS
from app.cells.names import words
from app.columns.column import Column

_UNIX_SECONDS = (9e8, 4e9)  # 1998 to 2096
_MAX_YEARS = 10  # more are likelier to be years of birth or of building


def is_numeric_time(column: Column) -> bool:
    """Whether dates=auto takes a number column for dates: it holds Unix time, or numbers such as 202401011700."""
    is_long = column.is_integer and column.number_count >= 4 and column.numbers.min() > 1e9
    return (is_long and all(map(dates.is_compact, column.sample))) or _is_unix_time(column, dates.UNIX_UNITS)


def _is_unix_time(column: Column, units: tuple[int, ...]) -> bool:
    if not (column.is_numbers and TIMESTAMP_WORDS.intersection(words(column.name))):
        return False
    first, last = _UNIX_SECONDS
    return any(_lies_within(column, first * unit, last * unit) for unit in units)


def is_time_like(column: Column) -> bool:
    """Whether a number column holds Unix time, a few recent years, or only some of the twelve months."""
    name = set(words(column.name))
    if name & YEAR_WORDS and column.is_integer:
        return _lies_within(column, 1990, 2100) and column.distinct <= _MAX_YEARS
    if name & MONTH_WORDS and len(name) == 1 and column.is_integer:
        return _lies_within(column, 1, 12) and column.distinct < 12
    return _is_unix_time(column, (1, 1000))


def _lies_within(column: Column, low: float, high: float) -> bool:
    return bool(low <= column.numbers.min() and column.numbers.max() <= high)
