"""Batches that come from files. They know each row's line number and issue, and can be written back."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svm_service.cells.batch import Batch, Cell, Cells, ListBatch, Locator, Style, nested
from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.svm.arrays import Floats, Ints, Matrix, stacked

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


class RowIssue(NamedTuple):
    """What is wrong or unusual about a row. With a code it is a warning; without, the row cannot be read."""

    text: str  # completes a sentence that starts "Line 12"
    code: Warnings | None = None
    is_data: bool = False  # whether the row is used in spite of the issue


class FileBatch(Batch):
    def __init__(self, lines: Ints, style: Style, line_name: Locator) -> None:
        self.lines = lines
        self.style = style
        self.line_name = line_name  # what messages call a number in `lines`
        self.issues: dict[int, RowIssue] = {}  # by line
        self.location = lambda row: line_name(int(lines[row]))

    def __len__(self) -> int:
        return len(self.lines)

    @abstractmethod
    def texts(self, place: int) -> pa.Array:
        """A column's cells as strings, with an empty one for a null."""

    @abstractmethod
    def typed(self, place: int) -> list[Cell]:
        """A column's cells as Python values, of the types that the file gave them."""

    @abstractmethod
    def take(self, rows: Ints) -> Self: ...

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Self: ...

    def is_plain(self, place: int) -> bool:
        """Whether an earlier call of `numbers` found only plain numbers in this column: no units or separators."""
        return False

    def size_in_cells(self, width: int) -> int:
        """The batch's size as a number of cells, where a long text may count as several."""
        return len(self) * width

    def row(self, row: int, width: int) -> list[str]:
        """One row's cells as stripped strings."""
        one = self.take(np.array([row]))
        return [cell_text(one.typed(place)[0]).strip() for place in range(width)]


class ValueBatch(FileBatch):
    """Typed cells from a workbook or from JSON, where one column can mix types."""

    def __init__(self, values: list[Cell], width: int, lines: Ints, style: Style, line_name: Locator) -> None:
        super().__init__(lines, style, line_name)
        self._list = ListBatch(values, width, self.location)

    def numbers(self, places: Sequence[int]) -> Floats:
        return self._list.numbers(places)

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        return self._list.cells(place, rows)

    def typed(self, place: int) -> list[Cell]:
        return self._list.values[place :: self._list.width]

    def texts(self, place: int) -> pa.Array:
        return pa.array(map(cell_text, self.typed(place)), pa.string(), size=len(self))

    def take(self, rows: Ints) -> Self:
        width = self._list.width
        values = chain.from_iterable(self._list.values[row * width : (row + 1) * width] for row in rows.tolist())
        return type(self)(list(values), width, self.lines[rows], self.style, self.line_name)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        values = list(chain.from_iterable(part._list.values for part in parts))
        lines = np.concatenate([part.lines for part in parts])
        return cls(values, parts[0]._list.width, lines, parts[0].style, parts[0].line_name)


class ArrowBatch(FileBatch):
    """Text from a delimited file, or Parquet's typed columns. A LIBSVM file also brings `vectors`."""

    def __init__(
        self, columns: list[Any], lines: Ints, style: Style, line_name: Locator, vectors: Matrix = None
    ) -> None:
        super().__init__(lines, style, line_name)
        self.columns = columns
        self._vectors = vectors
        self._plain_places: set[int] = set()

    def vectors(self) -> Matrix | None:
        return self._vectors

    def numbers(self, places: Sequence[int]) -> Floats:
        """Columns of one type are cast together, so that a wide table costs no more than a long one."""
        by_type_and_mark: dict[tuple[Any, str | None], list[int]] = {}
        for k, place in enumerate(places):
            mark = self.style.decimal_by_column.get(place, self.style.decimal)
            by_type_and_mark.setdefault((self.columns[place].type, mark), []).append(k)
        found = np.empty((len(places), len(self)))
        for (kind, mark), group in by_type_and_mark.items():
            if kind == pa.float64():  # it needs no cast, and so no copy in between
                for k in group:
                    found[k] = self.columns[places[k]].to_numpy(zero_copy_only=False)
                self._plain_places.update(places[k] for k in group)
                continue
            cells = pa.chunked_array(list(chain.from_iterable(chunks_of(self.columns[places[k]]) for k in group)))
            values, are_plain = as_floats(cells.combine_chunks() if len(self) < 1000 else cells, mark or ".")
            found[group] = values.to_numpy(zero_copy_only=False).reshape(len(group), -1)
            if are_plain:
                self._plain_places.update(places[k] for k in group)
        return found.T

    def size_in_cells(self, width: int) -> int:
        return max(len(self) * width, sum(column.nbytes for column in self.columns) // 16)

    def is_plain(self, place: int) -> bool:
        return place in self._plain_places

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        column = self.columns[place] if rows is None else self.columns[place].take(rows)
        column = in_usual_type(column)
        if pa.types.is_nested(column.type):
            return ListBatch(python_cells(column), 1, self.location).cells(0)
        if pa.types.is_null(column.type):
            return Cells([None], np.zeros(len(column), dtype=np.int32))
        coded = pa.chunked_array(chunks_of(column)).dictionary_encode().combine_chunks()
        values = python_cells(coded.dictionary)
        codes = coded.indices.cast(pa.int32()).fill_null(len(values)).to_numpy()
        if coded.null_count:
            used, codes = np.unique(codes, return_inverse=True)
            values = [values[code] if code < len(values) else None for code in used.tolist()]
        return Cells(values, codes)

    def typed(self, place: int) -> list[Cell]:
        return python_cells(self.columns[place])

    def texts(self, place: int) -> pa.Array:
        column = self.columns[place]
        if column.type == pa.string():
            return column.fill_null("") if column.null_count else column
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.cast(pa.string()).fill_null("")
        return pa.array(list(map(cell_text, self.typed(place))), pa.string())

    def take(self, rows: Ints) -> Self:
        vectors = None if self._vectors is None else self._vectors[rows]
        is_slice = len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
        chosen = pa.array(rows)
        columns = [column.slice(rows[0], len(rows)) if is_slice else column.take(chosen) for column in self.columns]
        taken = type(self)(columns, self.lines[rows], self.style, self.line_name, vectors)
        taken._plain_places = set(self._plain_places)
        return taken

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        if len(parts) == 1:
            return first
        pieces = zip(*(part.columns for part in parts), strict=True)
        columns = [pa.chunked_array(list(chain.from_iterable(map(chunks_of, column)))) for column in pieces]
        vectors = None if first._vectors is None else stacked([part._vectors for part in parts])
        return cls(columns, np.concatenate([part.lines for part in parts]), first.style, first.line_name, vectors)


def cell_text(cell: Cell) -> str:
    """A cell as a string: JSON for a list or an object, and empty for None or NaN."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | dict):
        return nested(cell)
    return "" if cell is None or cell != cell else str(cell)


def no_rows() -> ServiceError:
    return Errors.no_rows("The file has no rows of data.")
