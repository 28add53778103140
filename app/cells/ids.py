"""The ids by which callers name predictions, so that they can send the true labels later."""

from typing import Any

from app.cells.batch import Cell, Nested, shown, text_of
from app.codes.errors import Errors
from app.errors import located

LONGEST = 200
_LONGEST_LABEL = 1000
_NOT_PLAIN = (list, dict, bool, Nested)


def id_text(cell: Cell) -> str | None:
    """The id in its canonical spelling, or None if the cell is not a valid id. 7, 7.0 and "7.0" all give "7"."""
    text = text_of(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        text = text[:-2]  # as pandas writes a column of whole numbers that has a gap
    is_plain = not isinstance(cell, _NOT_PLAIN)
    return text if is_plain and 0 < len(text) <= LONGEST and text.isprintable() else None


def checked_id(cell: Any, location: str) -> str:
    if (text := id_text(cell)) is None:
        raise Errors.invalid_id(
            located(location, f"An id is a number or 1 to {LONGEST} characters, not {shown(cell)}.")
        )
    return text


def checked_label(cell: Any, location: str) -> str:
    text = str(cell).lower() if isinstance(cell, bool) else text_of(cell)
    if isinstance(cell, list | dict) or not 0 < len(text) <= _LONGEST_LABEL or "\0" in text:
        raise Errors.invalid_label(located(location, f"A label is a number or a short text, not {shown(cell)}."))
    return text
