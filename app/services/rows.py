"""Rows as callers send them in JSON or tensors, matched to a model's columns and read."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from app.errors import BadData, counted, quoted
from app.model.batch import Batch, ListBatch
from app.model.columns.vector import index_in
from app.model.doubts import Doubts
from app.model.encoder import Rows, read_as_vectors
from app.model.model import Model

Where = Callable[[int], str]  # how a message begins that is about a row, by its number
_REMEMBERED_SPELLINGS = 16


class RowReader:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoder = model.encoder
        self._width = len(model.encoder.features)
        self._places = list(range(self._width))
        self._longest_spelling = 1000 + 2 * sum(map(len, model.columns))
        self._pickers: dict[tuple[str, ...], Callable[[dict[str, Any]], Sequence[Any]]] = {}

    def read(self, rows: list[Any], where: Where, doubts: Doubts) -> Rows:
        """Each row is an object of named values, or a list in order."""
        if self._encoder.takes_vectors:
            return _checked(self._read_vectors(rows, where), where)
        return self.read_batch(ListBatch(self.cells_of(rows, where), self._width, where), doubts)

    def read_batch(self, batch: Batch, doubts: Doubts) -> Rows:
        """Its columns are the model's inputs, in order."""
        if self._encoder.takes_vectors:
            indices = self._encoder.features[0].indices  # type: ignore[attr-defined]
            owners = np.arange(len(batch))[:, None]
            return _checked(read_as_vectors(batch, range(len(indices)), indices, owners, len(batch)), batch.where)
        rows = _checked(self._encoder.read(batch, self._places), batch.where)
        doubts.add(rows, batch, self._places)
        return rows

    def cells_of(self, rows: list[Any], where: Where) -> list[Any]:
        """The features' values, row after row."""
        width = self._width
        pickers = self._pickers
        cells: list[Any] = []
        for row in rows:
            if type(row) is list and len(row) == width:
                cells += row
            elif type(row) is dict:
                names = tuple(row)
                cells += (pickers.get(names) or self._picker(names, where(len(cells) // width)))(row)
            else:
                raise self._wrong_shape(row, where(len(cells) // width))
        return cells

    def _read_vectors(self, rows: list[Any], where: Where) -> Rows:
        """A row for a LIBSVM model may leave out its zeros."""
        values: list[Any] = []
        indices: list[int | None] = []
        sizes = []
        for number, row in enumerate(rows):
            if type(row) is dict:
                row = {name: value for name, value in row.items() if name != "label"}
                own = list(map(index_in, row))
                if None in own or len(set(own)) < len(own):
                    unknown = quoted([name for name in row if index_in(name) is None] or list(row))
                    raise BadData(
                        "unknown_column", f"{where(number)}The row has {unknown}. The model takes x1, x2, ..."
                    )
                indices += own
                values += row.values()
            elif type(row) is list and len(row) == self._encoder.width:
                indices += self._encoder.features[0].indices.tolist()  # type: ignore[attr-defined]
                values += row
            else:
                raise self._wrong_shape(row, where(number))
            sizes.append(len(row))
        owners = np.repeat(np.arange(len(rows)), sizes)[:, None]
        return read_as_vectors(ListBatch(values, 1, where), [0], np.array(indices, int)[:, None], owners, len(rows))

    def places_of(self, names: Sequence[str], where: str = "") -> list[int]:
        """Each feature's place among the names. The label and dropped columns are let through."""
        places = self._model.locate(list(names))
        found = [places[feature.position] for feature in self._encoder.features]
        missing = [name for name, at in zip(self._encoder.names, found, strict=True) if at is None]
        known = set(places)
        unknown = [name for at, name in enumerate(names) if at not in known]
        if missing or unknown:
            faults = [f"lacks {quoted(missing)}"] * bool(missing) + [f"has unknown {quoted(unknown)}"] * bool(unknown)
            raise BadData(
                "missing_column" if missing else "unknown_column",
                f"{where}The row {' and '.join(faults)}. The model takes {quoted(self._encoder.inputs, 30)}.",
            )
        return [at for at in found if at is not None]

    def _picker(self, names: tuple[str, ...], where: str) -> Callable[[dict[str, Any]], Sequence[Any]]:
        keys = [names[at] for at in self.places_of(names, where)]
        picker = itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)
        if len(self._pickers) >= _REMEMBERED_SPELLINGS:
            self._pickers.clear()
        if sum(map(len, names)) <= self._longest_spelling:
            self._pickers[names] = picker
        return picker

    def _wrong_shape(self, row: Any, where: str) -> BadData:
        wanted = f"{counted(len(self._encoder.inputs), 'value')}: {quoted(self._encoder.inputs, 30)}"
        if hasattr(row, "__len__") and not isinstance(row, str):
            return BadData("wrong_feature_count", f"{where}The row has {len(row)}, but the model takes {wanted}.")
        return BadData("invalid_row", f"{where}A row must be an object or a list, with {wanted}.")


def _checked(rows: Rows, where: Where) -> Rows:
    if rows.errors:
        row = min(rows.errors)
        raise BadData(rows.errors[row].code, where(row) + rows.errors[row].fault)
    return rows
