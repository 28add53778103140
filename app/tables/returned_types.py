"""The type in which each of a file's own columns goes back in a scored workbook or Parquet file.

A CSV's column becomes numbers only if that changes no cell: 1.10 and 2E10 may be codes.
"""

from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from app.cells.batch import Percent
from app.tables.batches import ArrowBatch, FileBatch
from app.tables.table import Table

# A number that fits a spreadsheet's: no leading zero or plus, and at most 15 digits before the point.
SAFE_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d{1,20})?([eE][+-]?\d\d?)?$"
# One that is written as programs print a float, and so comes back the same.
SHORTEST_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.0|\.\d{0,19}[1-9])?(e[+-]\d\d)?$"
_MAX_DIGITS = 17
_BY_CELL_TYPES = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
    frozenset({date}): pa.date32(),
    frozenset({datetime}): pa.timestamp("us"),
    frozenset({date, datetime}): pa.timestamp("us"),
    frozenset({time}): pa.time64("us"),
    frozenset({timedelta}): pa.duration("us"),
}


def column_types(table: Table, places: Collection[int], measured: Collection[int]) -> dict[int, Any]:
    """Each column's one Arrow type, or None for text. It takes a pass of its own, as the last row may differ.

    The `measured` columns are those that the model reads as numbers, so that 1.10 there is no code.
    """
    found: dict[int, set[type]] = {place: set() for place in places}
    for batch in table.batches() if places else ():
        for place in places:
            if str not in found[place]:
                found[place] |= _cell_types(batch, place, place in measured)
    return {place: _BY_CELL_TYPES.get(frozenset(types)) for place, types in found.items()}


def with_points(batch: FileBatch, place: int) -> Any:
    """A column's texts, with points for any decimal commas."""
    texts = batch.texts(place)
    if batch.style.of_column(place).decimal != ",":
        return texts
    return pc.replace_substring(pc.replace_substring(texts, ".", " "), ",", ".")  # 1.234 is then no number


def _cell_types(batch: FileBatch, place: int, is_measured: bool) -> set[type]:
    if not isinstance(batch, ArrowBatch):
        cells = (cell for cell in batch.typed(place) if cell not in (None, ""))
        types = {str if type(cell) is int and abs(cell) >= 2**53 else type(cell) for cell in cells}
        return {float if kind is Percent else kind for kind in types}
    texts = with_points(batch, place)
    texts = texts.filter(pc.not_equal(texts, ""))
    if not len(texts):
        return set()
    if not pc.all(pc.match_substring_regex(texts, SAFE_NUMBER if is_measured else SHORTEST_NUMBER)).as_py():
        return {str}
    if not is_measured and pc.max(pc.binary_length(texts)).as_py() > _MAX_DIGITS:
        digits = pc.replace_substring_regex(texts, r"^[-0.]+|\.|e.*", "")
        if pc.max(pc.binary_length(digits)).as_py() > _MAX_DIGITS:
            return {str}
    return {float if pc.any(pc.match_substring_regex(texts, "[.eE]")).as_py() else int}
