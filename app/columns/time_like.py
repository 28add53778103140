"""Number columns that only tell the time, so that later rows are bound to leave their training range."""

from app.cells.name_hints import MONTH_WORDS, TIMESTAMP_WORDS, YEAR_WORDS
from app.cells.names import words
from app.columns.column import Column

_UNIX_SECONDS = (9e8, 4e9)  # 1998 to 2096
_MOST_YEARS = 10  # more are likelier to be years of birth or of building


def is_unix_time(column: Column) -> bool:
    if not (column.is_numbers and TIMESTAMP_WORDS.intersection(words(column.name))):
        return False
    first, last = _UNIX_SECONDS
    return any(_lies_within(column, first * unit, last * unit) for unit in (1, 1000))


def is_time_like(column: Column) -> bool:
    """Whether a number column holds Unix time, a few recent years, or only some of the twelve months."""
    name = set(words(column.name))
    if name & YEAR_WORDS and column.is_integer:
        return _lies_within(column, 1990, 2100) and column.distinct <= _MOST_YEARS
    if name & MONTH_WORDS and len(name) == 1 and column.is_integer:
        return _lies_within(column, 1, 12) and column.distinct < 12
    return is_unix_time(column)


def _lies_within(column: Column, low: float, high: float) -> bool:
    return bool(low <= column.numbers.min() and column.numbers.max() <= high)
