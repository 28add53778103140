"""Columns that a model should not learn from unless asked to: row numbers, identifiers and constants."""

import numpy as np

from app.model.columns.column import Column
from app.model.vocabulary import names_identifier

MIN_ROWS_TO_JUDGE = 10  # in fewer rows, all values differ by chance


def flaw_of(column: Column) -> str | None:
    if column.gaps == column.rows:
        return "empty"
    if column.is_nested:
        return "nested values (give each its own column)"
    return _number_flaw(column) if column.is_numbers else _text_flaw(column)


def is_suspect(column: Column) -> bool:
    """Whether its name or its place is that of an identifier."""
    return names_identifier(column.name) or (column.position == 0 and not column.heading)


def _number_flaw(column: Column) -> str | None:
    numbers = column.numbers
    if column.glance_distinct == 1 and numbers.min() == numbers.max():
        return None if column.gaps > 1 and numbers[0] else "constant"  # a 1 or nothing is a tick box
    suspect = is_suspect(column)
    if not column.is_whole or (not suspect and column.glance_distinct < 0.9 * len(column.glance)):
        return None
    is_unique = column.distinct == len(numbers)
    low = numbers.min()
    if is_unique and numbers.max() - low + 1 == len(numbers):
        counts_rows = bool((np.diff(numbers) == 1).all()) or low in (0, 1)
        if counts_rows and (suspect or len(numbers) >= MIN_ROWS_TO_JUDGE):
            return "row number"
    if names_identifier(column.name) and column.distinct > 0.5 * len(numbers):
        return "identifier"
    if suspect and len(numbers) >= 2 * MIN_ROWS_TO_JUDGE:
        # An unnamed first column: an index that lost some rows, or long serial numbers.
        is_first_under_header = column.position == 0 and column.heading is not None
        if is_unique and (is_first_under_header or (np.diff(numbers) > 0).all()):
            return "row number"
        if column.distinct >= 0.9 * len(numbers) and low >= 10_000:
            return "identifier"
    return None


def _text_flaw(column: Column) -> str | None:
    filled = column.rows - column.gaps
    if column.distinct == 1:
        return None if column.gaps > 1 else "constant"  # an X or nothing is a tick box
    if column.distinct == filled and (names_identifier(column.name) or column.heading == ""):
        return "identifier"
    if filled >= MIN_ROWS_TO_JUDGE and column.distinct > (0.9 if filled < 100 else 0.5) * filled:
        return "identifier"
    return None
