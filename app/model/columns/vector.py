"""The vector kind: the numbered columns x1, x2, ... of a LIBSVM file, held as one sparse block.

They are divided by their spread but not centred, which keeps the zeros. With b free, that gives the same model.
"""

import re
from typing import Any, ClassVar, Literal, Self

import numpy as np

from app.model.batch import Cell
from app.model.columns.column import Column
from app.model.columns.feature import Feature, Fitting, Graph
from app.model.matrix import Entries, Floats, Ints, Matrix, compressed, entries_of, moments

WIDEST = 2**31 - 1
_KEPT_WHOLE = 2**16  # up to this width, columns that are always zero keep their terms


class Vector(Feature):
    watched_as: ClassVar[str] = "row sums"
    keeps_cells: ClassVar[bool] = True
    is_textual: ClassVar[bool] = False

    type: Literal["vector"] = "vector"
    indices: Ints  # the number in each term's name, rising
    spreads: Floats

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return column.batch.vectors() is not None and column.position > 0

    @classmethod
    def fit(cls, column: Column, fitting: Fitting) -> Self:
        every: Matrix = column.batch.vectors()
        rows = every[fitting.rows]
        highest = int(every.indices.max(initial=1))
        first = min(1, int(every.indices.min(initial=1)))
        indices = np.arange(first, highest + 1) if highest <= _KEPT_WHOLE else np.unique(rows.indices)
        feature = cls(name=column.name, position=1, has_gaps=False, indices=indices, spreads=np.ones(len(indices)))
        if fitting.scale != "none":
            X = compressed(feature.encode(np.empty(0), rows), (rows.shape[0], len(indices)))
            halved_range = (X.max(axis=0) - X.min(axis=0)).toarray().ravel() / 2
            spreads = np.sqrt(moments(X, fitting.weights)[1]) if fitting.scale == "standard" else halved_range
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
    def units(self) -> tuple[Floats, Floats]:
        return np.zeros(self.width), self.spreads

    def watched(self, values: Floats, cells: Any) -> Floats:
        return np.asarray(cells.sum(axis=1), dtype=float).ravel()

    def json_schema(self) -> tuple[dict[str, Any], Cell]:
        return {"type": "number", "description": "A column that is left out is 0."}, 1.0

    def to_onnx(self, graph: Graph, given: str) -> str:
        return graph.add("Div", given, self.spreads)


def index_in(name: str) -> int | None:
    match = re.fullmatch(r"[xX](\d{1,10})", name.strip())
    return int(match[1]) if match and int(match[1]) < WIDEST else None


def hashes_of(vectors: Matrix) -> Floats:
    """One number for each row, which lets a repeated row be recognised."""
    rows, indices, numbers = entries_of(vectors)
    return np.bincount(rows, np.sin(indices + 0.5) * np.cbrt(numbers), vectors.shape[0]).astype(float)
