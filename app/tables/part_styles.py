"""How each part of a table writes a column, and the one style and type into which all parts are brought."""

import json
import re
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from app.cells import dates, numbers
from app.cells.batch import Cell, DateOrder, Style
from app.cells.gaps import is_number_gap
from app.tables.returned_types import SHORTEST_NUMBER
from app.tables.table import Table

_SAMPLED_ROWS = 100
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_AMOUNT = r"^[^\d.,]*\d[\d., ']*(?:[eE][-+]?\d+)?[^\d.,]*$"  # one number, perhaps with a sign or a unit


class Writing(NamedTuple):
    content: str | None  # in words, such as "numbers in kg"; None if the column is empty
    decimal: str | None  # None if no number shows it
    date_order: DateOrder | None
    fault: str | None  # why the column cannot be used


def writing_of(table: Table, place: int) -> Writing:
    cells = [row[place].strip() for row in table.sample[:_SAMPLED_ROWS] if place < len(row)]
    cells = [cell for cell in cells if not is_number_gap(cell)]
    fault = table.faults[place].detail if place in table.faults else None
    units = Counter(unit for digits, unit in map(numbers.split_unit, cells) if numbers.is_number(digits))
    if units.total() > len(cells) / 2:
        unit = units.most_common(1)[0][0]
        return Writing(f"numbers in {unit}" if unit else "numbers", _decimal_mark(table, place), None, fault)
    orders = dates.orders_in(row[place] for row in table.sample if place < len(row))
    return Writing("text" if cells else None, None, max(orders, key=orders.__getitem__, default=None), fault)


def _decimal_mark(table: Table, place: int) -> str | None:
    """The mark of a text part whose separator or numbers show one. A part of whole numbers may still hide some."""
    if table.format != "csv":
        return None
    mark = table.style.of_column(place).decimal
    return mark if mark == "," or table.delimiter == "," or _shows_point(table, place) else None


def _shows_point(table: Table, place: int) -> bool:
    return numbers.count_decimal_votes(row[place] for row in table.sample).points > 0


def common_style(first: Style, writings: list[dict[int, Writing]]) -> Style:
    """For each column, the decimal mark of the first part that shows one."""
    marks = {place: own.decimal for part in reversed(writings) for place, own in part.items() if own.decimal}
    usual = "," if "," in marks.values() else first.decimal
    return replace(first, decimal=usual, decimal_by_column={k: mark for k, mark in marks.items() if mark != usual})


def common_type(types: list[dict[int, Any] | None], place: int) -> Any:
    """The Arrow type that holds a column of every part, or None if there is none."""
    if None in types:
        return None
    schemas = [pa.schema({"": part[place]}) for part in types if part and place in part]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def with_other_mark(column: Any) -> Any:
    """An Arrow column or a list of texts, with the points and commas in its numbers exchanged."""
    if isinstance(column, list):
        return [cell.translate(_SWAPPED_MARKS) if numbers.is_quantity(cell) else cell for cell in column]
    swapped = column
    for old, new in ((",", "\0"), (".", ","), ("\0", ".")):
        swapped = pc.replace_substring(swapped, old, new)
    return pc.if_else(pc.match_substring_regex(column, _AMOUNT), swapped, column)


def as_typed(texts: list[str]) -> list[Cell]:
    """A text part's cells, to stand beside those of parts whose numbers are typed."""
    return [json.loads(text) if re.match(SHORTEST_NUMBER, text) else text for text in texts]
