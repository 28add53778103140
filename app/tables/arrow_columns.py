"""Arrow's columns of any type as Python cells, and as floats."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from app.cells.batch import Cell

_PLAIN_NUMBER = r"^ *[+-]?(\d+(\{0}\d*)?|\{0}\d+)([eE][+-]?\d+)? *$"


def chunks_of(column: Any) -> list[pa.Array]:
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def in_usual_type(column: Any) -> Any:
    """The column in a type that Arrow's functions take, and that Python has a value for."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return in_usual_type(column.cast(kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name in ("arrow.uuid", "arrow.bool8"):
            return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
        return in_usual_type(pa.chunked_array([chunk.storage for chunk in chunks_of(column)], kind.storage_type))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return column.cast(pa.decimal128(kind.precision, kind.scale))
    if kind in (pa.float32(), pa.float16()):
        return as_floats(column, ".")[0]
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    if kind in (pa.duration("ns"), pa.time64("ns")):
        return column.cast(pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us"), safe=False)
    return column


def python_cells(column: Any) -> list[Cell]:
    column = in_usual_type(column)
    try:
        cells: list[Cell] = column.to_pylist()
    except (OverflowError, ValueError):
        cells = list(map(_cell_or_word, column))
    if pa.types.is_decimal(column.type):
        return [None if cell is None else format(cell, "f") for cell in cells]
    if column.type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(column.type):
        return [None if cell is None else _text_or_hex(cell) for cell in cells]
    return cells


def _cell_or_word(scalar: Any) -> Cell:
    """Databases write an infinite date as the largest number, which no calendar holds."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return "(out of range)"


def _text_or_hex(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.hex()


def as_floats(cells: Any, decimal: str) -> tuple[Any, bool]:
    """The cells as float64, with null where one is not a plain number, and whether all are known to be plain."""
    kind = cells.type
    if pa.types.is_integer(kind) or kind == pa.float64():
        return cells.cast(pa.float64(), safe=False), True
    if kind == pa.float16():
        return cells.cast(pa.float64()), True
    if pa.types.is_decimal(kind):
        return in_usual_type(cells).cast(pa.string()).cast(pa.float64()), True
    if kind == pa.float32():
        # Cast by way of text, so that a float32 0.1 becomes the same float64 as the 0.1 in a CSV.
        return cells.cast(pa.string()).cast(pa.float64()), True
    if kind != pa.string():
        return pa.nulls(len(cells), pa.float64()), False
    if decimal == ".":
        try:
            cells[:: max(1, len(cells) // 256)].cast(pa.float64())  # a sample first: failing on many is slow
            return cells.cast(pa.float64()), True
        except pa.ArrowInvalid:
            pass
    plain = pc.if_else(pc.match_substring_regex(cells, _PLAIN_NUMBER.format(decimal)), cells, None)
    plain = pc.ascii_trim(plain, " ")
    return (plain if decimal == "." else pc.replace_substring(plain, ",", ".")).cast(pa.float64()), False
