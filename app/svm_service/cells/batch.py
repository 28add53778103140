"""A batch: rows of cells from any file, JSON body or tensor. Nothing after it knows which it was."""

import json
import math
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from svm_service.errors import located
from svm_service.svm.arrays import Floats, Ints, Matrix

Cell = Any  # text, a number, a boolean, a date or a time, Nested, Percent, or None
DateOrder = Literal["dmy", "mdy"]
WIDEST = 2**31 - 1  # columns of the matrix that `Batch.vectors` gives
NUMBER_TYPES = {float, int}
# Names a row for a message, such as "Line 4" or "instances[3]". A row that was sent alone has no name.
Locator = Callable[[int], str]


class Nested(str):
    """A list or an object where one value belongs, as its JSON."""


class Percent(float):
    """A spreadsheet's number that is shown as a percentage: it holds 0.7, and people see 70%."""


class Cells(NamedTuple):
    """A dictionary-encoded column: its distinct cells, and each row's index into them."""

    values: list[Cell]
    codes: Ints


@dataclass(frozen=True)
class Style:
    """How the text in a batch was written."""

    decimal: str | None = None  # the decimal mark; None for JSON, whose strings may use either
    decimal_by_column: Mapping[int, str] = field(default_factory=dict)  # overrides `decimal`, by place
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()  # the user's own spellings of a missing value
    fills_any_missing: bool = False  # even in a column that had none in training; a null in JSON may be a mistake
    is_workbook: bool = False  # there, a duration that has no format is a number of days

    def of_column(self, place: int) -> "Style":
        return replace(self, decimal=self.decimal_by_column[place]) if place in self.decimal_by_column else self


class Batch(ABC):
    style = Style()
    location: Locator

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def numbers(self, places: Sequence[int]) -> Floats:
        """A fast path: a new array of rows x places, with NaN for each cell that must be read by `cells`."""

    @abstractmethod
    def cells(self, place: int, rows: Ints | None = None) -> Cells: ...

    def about_row(self, row: int, sentence: str) -> str:
        """The sentence, prefixed with the row's location."""
        return located(self.location(row), sentence)

    def vectors(self) -> Matrix | None:
        """The rows as a sparse matrix if the batch is from a LIBSVM file, and else None."""
        return None


class ListBatch(Batch):
    """Python values, row after row in one list."""

    def __init__(self, values: list[Cell], width: int, location: Locator) -> None:
        self.values = values
        self.width = width
        self.location = location

    def __len__(self) -> int:
        return len(self.values) // self.width

    def numbers(self, places: Sequence[int]) -> Floats:
        if len(places) < self.width < len(self):  # column by column, so that texts do not slow the numbers down
            columns = (type(self)(self.values[place :: self.width], 1, self.location) for place in places)
            return np.hstack([np.empty((len(self), 0)), *(column.numbers([0]) for column in columns)])
        try:
            packed = self._floats()
        except struct.error:
            return np.full((len(self), len(places)), np.nan)  # an integer beyond any float
        return packed.reshape(-1, self.width).take(places, axis=1)

    def _floats(self) -> Floats:
        values = self.values
        if not NUMBER_TYPES.issuperset(map(type, values)):
            values = [value if type(value) in NUMBER_TYPES else math.nan for value in values]
        return _packed(values)

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        column = self.values[place :: self.width]
        return distinct(column if rows is None else [column[row] for row in rows.tolist()])


class JsonBatch(ListBatch):
    def _floats(self) -> Floats:
        """Of JSON's other values only true and false would pack as numbers, so only a 0 or a 1 needs a look."""
        values = self.values
        with suppress(struct.error):  # packing stops at the first text or null
            packed = _packed(values)
            doubtful = np.flatnonzero((packed == 0) | (packed == 1))
            some = values if 4 * len(doubtful) > len(values) else map(values.__getitem__, doubtful.tolist())
            if NUMBER_TYPES.issuperset(map(type, some)):
                return packed
        return super()._floats()


class NumberBatch(Batch):
    """A tensor. NaN is a missing value."""

    def __init__(self, matrix: Floats, location: Locator) -> None:
        self._matrix = matrix
        self.location = location

    def __len__(self) -> int:
        return len(self._matrix)

    def numbers(self, places: Sequence[int]) -> Floats:
        return self._matrix.take(places, axis=1)

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        values, codes = np.unique(self._matrix[slice(None) if rows is None else rows, place], return_inverse=True)
        return Cells(values.tolist(), codes)


def _packed(values: list[Cell]) -> Floats:
    return np.frombuffer(struct.pack(f"{len(values)}d", *values))  # faster than np.array


def distinct(column: Sequence[Cell]) -> Cells:
    """Dictionary-encode a column."""
    if set(map(type, column)) <= {str, type(None)}:
        code_of_text = {text: code for code, text in enumerate(dict.fromkeys(column))}
        return Cells(list(code_of_text), np.fromiter(map(code_of_text.__getitem__, column), np.int32, len(column)))
    # With its type, because Python holds 1, 1.0 and True equal.
    keys = [(type(cell), cell) if cell.__hash__ else (Nested, nested(cell)) for cell in column]
    code_of = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return Cells([cell for _, cell in code_of], np.fromiter(map(code_of.__getitem__, keys), np.int32, len(keys)))


def flattened(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """With a field for each of its objects' fields, under a dotted name such as user.age."""
    flat = {}
    for name, value in row.items():
        if type(value) is dict:
            flat.update(flattened(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def nested(value: Any) -> Nested:
    if type(value) is list and value and type(value[0]) is float:
        with suppress(TypeError):
            return Nested(orjson.dumps(value).decode())  # ten times as fast on an embedding
    return Nested(json.dumps(value, ensure_ascii=False, default=str))


def text_of(cell: Cell) -> str:
    """The cell as stripped text, which is empty for None and NaN."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else str(cell)


def shown(cell: Cell) -> str:
    """The cell as a message names it: quoted, and shortened if it is long."""
    if isinstance(cell, Nested):
        return "a list" if cell.startswith("[") else "an object"
    if isinstance(cell, bool):
        return str(cell).lower()
    return repr(re.sub(r"(?s)(?<=^.{57}).{4,}", "...", text_of(cell)))
