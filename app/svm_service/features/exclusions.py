"""Why a column may be left out of a model, and the rules that find row numbers, identifiers and constants."""

from dataclasses import dataclass

import numpy as np

from svm_service.cells import dates
from svm_service.cells.names import (
    MONTH_WORDS,
    TIMESTAMP_WORDS,
    YEAR_WORDS,
    suggests_identifier,
    suggests_period,
    suggests_quantity,
    words,
)
from svm_service.features.column import Column

_UNIX_SECONDS = (9e8, 4e9)  # 1998 to 2096
_MAX_YEARS = 10  # more are likelier to be years of birth or of building
MIN_ROWS_TO_JUDGE = 10  # in fewer rows, all values differ by chance


def is_numeric_time(column: Column) -> bool:
    """Whether a number column holds Unix time, or numbers such as 202401011700."""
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


@dataclass(frozen=True)
class Exclusion:
    code: str  # for programs
    reason: str  # for people


EMPTY = Exclusion("empty", "empty")

NESTED = Exclusion("nested", "lists or objects of no one shape")

CONSTANT = Exclusion("constant", "constant")

ROW_NUMBER = Exclusion("row_number", "row number")

INDEX = Exclusion("index", "the index of a data frame")
IDENTIFIER = Exclusion("identifier", "identifier")

TIME_LIKE = Exclusion("time_like", "a time, by which every later row would be odd")

UNREADABLE_DATE = Exclusion("unreadable_date", "named like a date, but its numbers are no known form of one")

IGNORED = Exclusion("ignored", "named in `ignore`")

NOT_IN_FEATURES = Exclusion("not_in_features", "not named in `features`")

FORMAT_LABEL = Exclusion("format_label", "the label of a LIBSVM file")


def named_in(option: str) -> Exclusion:
    """The exclusion of a column that the option names as the weights, the groups or the times."""
    return Exclusion("auxiliary", f"named in `{option}`")


def default_exclusion(column: Column) -> Exclusion | None:
    """Why the column is left out unless the user asks for it, or None if it is used."""
    if column.missing_count == column.rows:
        return EMPTY
    if column.is_nested:
        return NESTED
    return _number_exclusion(column) if column.is_numbers else _text_exclusion(column)


def could_be_identifier(column: Column) -> bool:
    """Whether it is named like an identifier, or is a first column with no heading."""
    return suggests_identifier(column.name) or (column.position == 0 and not column.heading)


def _number_exclusion(column: Column) -> Exclusion | None:
    numbers = column.numbers
    if column.sample_distinct == 1 and numbers.min() == numbers.max():
        return None if column.missing_count > 1 and numbers[0] else CONSTANT  # 1 or blank is a flag, not a constant
    suspect = could_be_identifier(column)
    if not column.is_integer or (not suspect and column.sample_distinct < 0.9 * len(column.sample)):
        return None
    is_unique = column.distinct == len(numbers)
    low = numbers.min()
    places = np.arange(len(numbers)) if column.places_in_table is None else column.places_in_table
    goes_with_rows = np.array_equal(numbers - low, places)
    if goes_with_rows or (is_unique and numbers.max() - low + 1 == len(numbers)):
        counts_rows = goes_with_rows or low in (0, 1)
        # Ages and years may come one to a row too.
        is_measured = (
            column.unit
            or suggests_quantity(column.name)
            or suggests_period(column.name)
            or (low > 1 and low % 1000 != 1 and numbers.max() < 2200)
        )
        if counts_rows and (suspect or (len(numbers) >= MIN_ROWS_TO_JUDGE and not is_measured)):
            return ROW_NUMBER
    if suggests_identifier(column.name) and column.distinct > 0.5 * len(numbers):
        return IDENTIFIER
    if suspect and len(numbers) >= 2 * MIN_ROWS_TO_JUDGE:
        # An unnamed first column: an index that lost some rows, or long serial numbers.
        is_first_under_header = column.position == 0 and column.heading is not None
        if is_unique and (is_first_under_header or (np.diff(numbers) > 0).all()):
            return ROW_NUMBER
        if column.distinct >= 0.9 * len(numbers) and low >= 10_000:
            return IDENTIFIER
    return None


def _text_exclusion(column: Column) -> Exclusion | None:
    filled = column.rows - column.missing_count
    if column.distinct == 1:
        return None if column.missing_count > 1 else CONSTANT  # X or blank is a flag, not a constant
    if column.distinct == filled and (suggests_identifier(column.name) or column.heading == ""):
        return IDENTIFIER
    if filled >= MIN_ROWS_TO_JUDGE and column.distinct > (0.9 if filled < 100 else 0.5) * filled:
        return IDENTIFIER
    return None
