"""The array kind: a cell holds a fixed number of numbers, as an embedding or a pair of coordinates does."""

import math
import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import orjson

from svm_service.cells.batch import Cell, Style, shown, text_of
from svm_service.cells.missing import is_missing_number
from svm_service.cells.numbers import LARGEST
from svm_service.errors.codes import Errors
from svm_service.features.column import Column
from svm_service.features.feature import BadCell, Feature, FitContext
from svm_service.features.number import scaling
from svm_service.svm.arrays import Entries, Flags, Floats, entries_of

_BRACKETED = re.compile(r"(?:point|array)? ?[\[({]+(.*?)[\])}]+", re.IGNORECASE | re.DOTALL)
_BARE = re.compile(r"[-+]?\d+\.\d+(?:(?:[,;] ?| )[-+]?\d+\.\d+)+")  # without brackets, only decimals are sure to be
_FULL_WEIGHT = 16  # so many numbers count as that many columns; a longer list, such as an embedding, counts no more
_USUAL = 0.9  # of the cells


def numbers_in(cell: Cell) -> Floats | None:
    """As JSON, Python, NumPy, PostgreSQL and WKT write them. None for any other cell."""
    if not isinstance(cell, str):
        return None
    text = cell.strip()
    with suppress(ValueError, TypeError):
        if text.startswith("[") and '"' not in text and "true" not in text and "false" not in text:
            return np.array(orjson.loads(text), dtype=float).ravel()
    with suppress(ValueError):
        if (found := _BRACKETED.fullmatch(text)) or _BARE.fullmatch(text):
            return np.array(re.split(r"[\s,;]+", (found[1] if found else text).strip()), dtype=float)
    return None


class Array(Feature):
    fitting_options: ClassVar[tuple[str, ...]] = ("scale",)
    noun: ClassVar[str | None] = "lists of numbers"
    drift_noun: ClassVar[str] = "first numbers"
    reads_lists: ClassVar[bool] = True
    max_coordinates: ClassVar[int] = 128

    type: Literal["array"] = "array"
    centres: Floats
    spreads: Floats

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return bool(length_of(column))

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        length = length_of(column)
        bare = cls(
            name=column.name,
            position=column.position,
            has_missing=True,
            centres=np.zeros(length),
            spreads=np.ones(length),
        )
        found, numbers = bare.read_with_rest(column.cells.values, column.style)
        codes = column.cells.codes
        for code, value in enumerate(found):
            if isinstance(value, BadCell):
                location = column.batch.location(int((codes == code).argmax()))
                raise value.code(f"{location}: {column.name!r} {value.fault}.", [column.name])
        counts = np.bincount(codes[context.rows], context.weights, len(numbers))
        for place, values in enumerate(numbers.T):
            if (is_known := ~np.isnan(values) & (counts > 0)).any():
                bare.centres[place], spread = scaling(values[is_known], counts[is_known], context.scale)
                bare.spreads[place] = spread if spread > 1e-9 * abs(bare.centres[place]) else 1.0
        if context.scale != "none":
            bare.spreads *= math.sqrt(max(1, length / _FULL_WEIGHT))
        return bare.model_copy(update={"has_missing": bool(np.isnan(numbers).any())})

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        return self.read_with_rest(cells, style)[0]

    def read_with_rest(self, cells: list[Cell], style: Style) -> tuple[list[float | BadCell], Floats]:
        """A cell's one value is a mix of its numbers, by which a repeated row is recognised."""
        numbers = np.full((len(cells), self.width), np.nan)
        faults = {}
        for place, cell in enumerate(cells):
            found = numbers_in(cell)
            if found is not None and len(found) == self.width and not (np.abs(found) > LARGEST).any():
                numbers[place] = found
            elif not is_missing_number(text_of(cell)) and text_of(cell) != "[]":
                what = shown(cell) if found is None or len(found) == self.width else f"one of {len(found)}"
                faults[place] = BadCell(Errors.invalid_row, f"must be a list of {self.width} numbers, not {what}")
        mixes = np.where(np.isnan(numbers).all(axis=1), np.nan, (np.nan_to_num(numbers) * self._mix).sum(axis=1))
        return [faults.get(place, mix) for place, mix in enumerate(mixes.tolist())], numbers

    @cached_property
    def _mix(self) -> Floats:
        return np.asarray(np.sin(np.arange(self.width) + 0.5))

    def encode(self, values: Floats, cells: Any) -> Entries:
        return entries_of(np.nan_to_num((cells - self.centres) / self.spreads))

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}[{place}]" for place in range(self.width)]

    @property
    def width(self) -> int:
        return len(self.centres)

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        return self.centres, self.spreads

    @property
    def blank_is_a_value(self) -> bool:
        return False

    def filling(self) -> str:
        return "the training means"

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        return np.asarray(cells[:, 0])

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        schema = {
            "type": ["array", "string"],
            "items": {"type": "number"},
            "minItems": self.width,
            "maxItems": self.width,
        }
        return schema, [float(f"{centre:.3g}") for centre in self.centres]

    def decode(self, terms: Floats) -> Cell:
        return [float(f"{value:.9g}") for value in terms * self.spreads + self.centres]


def length_of(column: Column) -> int:
    """How many numbers its cells hold, or 0 if they are not such lists. Lists of ids in any number are tags."""
    if len(column.word_rows) <= column.number_count or all(
        numbers_in(cell) is None for cell in column.probe_cells[:10]
    ):
        return 0
    found = [numbers_in(cell) for cell in column.probe_cells if text_of(cell) != "[]"]
    lists = [numbers for numbers in found if numbers is not None]
    length, count = Counter(map(len, lists)).most_common(1)[0] if lists else (0, 0)
    are_sets = all((numbers == np.rint(numbers)).all() and (np.diff(numbers) > 0).all() for numbers in lists)
    return length if count >= _USUAL * len(found) and not are_sets else 0
