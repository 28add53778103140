"""The vector kind: the numbered columns x1, x2, ... of a LIBSVM file, held as one sparse block.

They are divided by their spread but not centred, which keeps the zeros. The bias absorbs the shift.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np

from svm_service.cells.batch import WIDEST, Batch, Cell, ListBatch, shown
from svm_service.cells.numbers import LARGEST, read_number
from svm_service.errors.codes import Errors
from svm_service.features.bulk import bulk_ranges, clipped
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder, Rows
from svm_service.features.feature import Feature, FitContext, RowError
from svm_service.svm.arrays import Entries, Flags, Floats, Ints, Matrix, compressed, dense, entries_of, moments

_MAX_ONE_VS_ONE_WEIGHTS = 2_000_000
_MAX_LISTED = 1000
_WIDEST_UNPRUNED = 2**16  # up to this width, columns that are always zero keep their terms


class Vector(Feature):
    drift_noun: ClassVar[str] = "row sums"
    is_sparse: ClassVar[bool] = True
    needs_cells: ClassVar[bool] = True
    fitting_options: ClassVar[tuple[str, ...]] = ("scale",)
    is_textual: ClassVar[bool] = False
    max_coordinates: ClassVar[int] = 300

    type: Literal["vector"] = "vector"
    indices: Ints  # the number in each term's name, rising
    spreads: Floats

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return column.batch.vectors() is not None and column.position > 0

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        all_rows: Matrix = column.batch.vectors()
        rows = all_rows[context.rows]
        highest = int(all_rows.indices.max(initial=1))
        first = min(1, int(all_rows.indices.min(initial=1)))
        indices = np.arange(first, highest + 1) if highest <= _WIDEST_UNPRUNED else np.unique(rows.indices)
        feature = cls(name=column.name, position=1, has_missing=False, indices=indices, spreads=np.ones(len(indices)))
        if context.scale != "none":
            X = compressed(feature.encode(np.empty(0), rows), (rows.shape[0], len(indices)))
            if context.detects_novelty:
                X = clipped(X, *bulk_ranges(X, np.ones(len(indices), dtype=bool)))
            halved_range = (X.max(axis=0) - X.min(axis=0)).toarray().ravel() / 2
            spreads = np.sqrt(moments(X, context.weights)[1]) if context.scale == "standard" else halved_range
            feature.spreads = np.where((halved_range > 0) & (spreads > 1e-100), spreads, 1.0)
        return feature

    def encode(self, values: Floats, cells: Any) -> Entries:
        rows, indices, numbers = entries_of(cells)
        columns = np.searchsorted(self.indices, indices).clip(max=len(self.indices) - 1)
        is_known = self.indices[columns] == indices
        return Entries(rows[is_known], columns[is_known], (numbers / self.spreads[columns])[is_known])

    @property
    def terms(self) -> list[str]:
        return [f"x{index}" for index in self.indices.tolist()]

    @property
    def width(self) -> int:
        return len(self.indices)

    @property
    def inputs(self) -> list[str]:
        return self.terms

    @property
    def input_type(self) -> str:
        return "number"

    def needs_one_vs_rest(self, class_pairs: int) -> bool:
        return self.width * class_pairs > _MAX_ONE_VS_ONE_WEIGHTS

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        return np.zeros(self.width), self.spreads

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        return np.asarray(cells.sum(axis=1), dtype=float).ravel()

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        return {"type": "number", "description": "A column that is left out is 0."}, 1.0


class VectorEncoder(Encoder):
    """For a model whose one feature is a `Vector`. Each of its terms is an input, which a caller may leave out."""

    @property
    def indices(self) -> Ints:
        return cast(Vector, self.features[0]).indices

    @cached_property
    def input_starts(self) -> Ints:
        return np.arange(self.width)

    @property
    def most_listed(self) -> int:
        return min(self.width, _MAX_LISTED)

    def read(self, batch: Batch, places: Sequence[int]) -> Rows:
        """Read a batch that came from a LIBSVM file. Any other goes to `read_numbered`."""
        return _as_rows(batch.vectors())

    def read_numbered(self, batch: Batch, places: Sequence[int], indices: Ints, owners: Ints, count: int) -> Rows:
        """Gather the cells of a batch that is not from a LIBSVM file into `count` sparse rows.

        `indices` gives each cell's LIBSVM index, and `owners` the sparse row that it belongs to. Both are broadcast
        to the shape of the batch's rows x places.
        """
        values = batch.numbers(places)
        indices, owners = np.broadcast_arrays(indices, owners)
        errors: dict[int, list[RowError]] = {}
        is_unread = ~(np.abs(values) <= LARGEST)
        for k in np.flatnonzero(is_unread.any(axis=0)).tolist():
            unread = np.flatnonzero(is_unread[:, k])
            cells = batch.cells(places[k], unread)
            found = [read_number(cell, batch.style.of_column(places[k]).decimal or ".") for cell in cells.values]
            values[unread, k] = np.nan_to_num(np.array(found, dtype=float))[cells.codes]
            for row, code in zip(unread.tolist(), cells.codes.tolist(), strict=True):
                if found[code] is None:
                    name = f"x{indices[row, k]}"
                    message = f"{name!r} must be a number, not {shown(cells.values[code])}."
                    errors.setdefault(int(owners[row, k]), []).append(RowError(Errors.not_a_number, name, message))
        is_filled = values != 0
        rows = _as_rows(compressed(Entries(owners[is_filled], indices[is_filled], values[is_filled]), (count, WIDEST)))
        rows.errors = errors
        return rows

    def row_schema(self, is_shown: Flags | None) -> dict[str, Any]:
        details, typical = self.features[0].json_schema(is_shown)
        return {"patternProperties": {r"^x\d+$": details}, "examples": [{self.inputs[0]: typical}]}

    def typical_row(self) -> Rows:
        return self.read_numbered(ListBatch([1.0], 1, str), [0], np.ones((1, 1), int), np.zeros((1, 1), int), 1)

    def restore(self, X: Matrix) -> list[dict[str, Any]]:
        return [self.decode(dense(X[[row]])[0]) for row in range(X.shape[0])]

    def decode(self, terms: Floats) -> dict[str, Any]:
        values = terms * self.term_scaling[1]
        return {self.inputs[k]: float(f"{values[k]:.9g}") for k in np.flatnonzero(terms)[:200].tolist() or [0]}


def index_in(name: str) -> int | None:
    """The LIBSVM index in an input's name, such as 7 for x7. None for any other name."""
    match = re.fullmatch(r"[xX](\d{1,10})", name.strip())
    return int(match[1]) if match and int(match[1]) < WIDEST else None


def _as_rows(vectors: Matrix) -> Rows:
    """Wrap sparse vectors as `Rows`. Each row's one value is a hash, by which a repeated row is recognised."""
    rows, indices, numbers = entries_of(vectors)
    hashes = np.bincount(rows, np.sin(indices + 0.5) * np.cbrt(numbers), vectors.shape[0]).astype(float)
    return Rows(hashes[:, None], {0: vectors}, is_in_range=True)
