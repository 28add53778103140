"""Rows as callers send them in JSON or tensors, matched to a model's columns and read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from svm_service.cells.batch import Batch, JsonBatch, ListBatch, Locator, Style
from svm_service.errors import BadData, ServiceError, counted, located, quoted
from svm_service.errors.codes import Errors
from svm_service.features.encoder import Failures, InputWarnings, Rows
from svm_service.features.vector import VectorEncoder, index_in
from svm_service.model.model import Model
from svm_service.svm.arrays import Ints

_REMEMBERED_SPELLINGS = 16
_MAX_SHAPES = 20


class RowReader:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoder = model.encoder
        self._width = len(model.encoder.features)
        self._places = list(range(self._width))
        self._longest_spelling = 1000 + 2 * sum(map(len, model.columns))
        self._pickers: dict[tuple[str, ...], Callable[[dict[str, Any]], Sequence[Any]]] = {}

    def read(self, rows: list[Any], location: Locator, style: Style, input_warnings: InputWarnings) -> Rows:
        """Each row is an object of named values, or a list in order. A wrong shape raises; a bad cell does not."""
        batch = JsonBatch(self.cells_of(rows, location), self._width, location)
        batch.style = style
        return self.read_batch(batch, input_warnings)

    def read_batch(self, batch: Batch, input_warnings: InputWarnings) -> Rows:
        """Its columns are the model's inputs, in order."""
        rows = self._encoder.read(batch, self._places)
        if not rows.errors:
            input_warnings.add(rows, batch, self._places)
        return rows

    def failures_in(self, rows: list[Any], style: Style) -> Failures:
        """Of a request that was refused at its first fault: every row that has one."""
        by_shape: dict[Any, list[Any]] = defaultdict(list)
        for row in rows:
            by_shape[tuple(row) if type(row) is dict else len(row) if type(row) is list else None].append(row)
        failures = []
        for alike in sorted(by_shape.values(), key=len, reverse=True)[:_MAX_SHAPES]:
            try:
                read = self.read(alike, str, style, InputWarnings(self._encoder))
                failures += list(map(read.failed_columns, read.errors))
            except BadData as error:
                failures += [error.columns] * len(alike)
        return failures

    def cells_of(self, rows: list[Any], location: Locator) -> list[Any]:
        """The features' values, row after row."""
        width = self._width
        pickers = self._pickers
        cells: list[Any] = []
        for row in rows:
            if type(row) is list and len(row) == width:
                cells += row
            elif type(row) is dict:
                names = tuple(row)
                cells += (pickers.get(names) or self._picker(names, location(len(cells) // width)))(row)
            else:
                raise self._wrong_shape(row, location(len(cells) // width))
        return cells

    def places_of(self, names: Sequence[str], location: str = "") -> list[int]:
        """Each feature's place among the names. The label and dropped columns are let through."""
        places = self._model.locate(list(names))
        found = [places[feature.position] for feature in self._encoder.features]
        missing = [name for name, at in zip(self._encoder.names, found, strict=True) if at is None]
        known = set(places)
        unknown = [name for at, name in enumerate(names) if at not in known]
        if missing or unknown:
            faults = [f"lacks {quoted(missing)}"] * bool(missing) + [f"has unknown {quoted(unknown)}"] * bool(unknown)
            raise (Errors.missing_column if missing else Errors.unknown_column)(
                located(
                    location, f"The row {' and '.join(faults)}. The model takes {quoted(self._encoder.inputs, 30)}."
                ),
                missing + unknown,
            )
        return [at for at in found if at is not None]

    def _picker(self, names: tuple[str, ...], location: str) -> Callable[[dict[str, Any]], Sequence[Any]]:
        keys = [names[at] for at in self.places_of(names, location)]
        picker = itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)
        if len(self._pickers) >= _REMEMBERED_SPELLINGS:
            self._pickers.clear()
        if sum(map(len, names)) <= self._longest_spelling:
            self._pickers[names] = picker
        return picker

    def _wrong_shape(self, row: Any, location: str) -> ServiceError:
        wanted = f"{counted(len(self._encoder.inputs), 'value')}: {quoted(self._encoder.inputs, 30)}"
        if hasattr(row, "__len__") and not isinstance(row, str):
            return Errors.wrong_feature_count(
                located(location, f"The row has {len(row)}, but the model takes {wanted}.")
            )
        return Errors.invalid_row(located(location, f"A row must be an object or a list, with {wanted}."))


def refuse_errors(rows: Rows, location: Locator) -> None:
    """A request is answered whole or not at all, so its first bad cell is its error."""
    if rows.errors:
        row = min(rows.errors)
        code, column, message = rows.errors[row][0]
        raise code(located(location(row), message), [column])


class NumberedRowReader(RowReader):
    _encoder: VectorEncoder

    def read(self, rows: list[Any], location: Locator, style: Style, input_warnings: InputWarnings) -> Rows:
        values: list[Any] = []
        indices: list[int | None] = []
        sizes = []
        for number, row in enumerate(rows):
            if type(row) is dict:
                row = {name: value for name, value in row.items() if name != "label"}
                row_indices = list(map(index_in, row))
                if None in row_indices or len(set(row_indices)) < len(row_indices):
                    unknown = [name for name in row if index_in(name) is None] or list(row)
                    detail = f"The row has {quoted(unknown)}. The model takes x1, x2, ..."
                    raise Errors.unknown_column(located(location(number), detail), unknown)
                indices += row_indices
                values += row.values()
            elif type(row) is list and len(row) == self._encoder.width:
                indices += self._encoder.indices.tolist()
                values += row
            else:
                raise self._wrong_shape(row, location(number))
            sizes.append(len(row))
        # The rows differ in length, so all their cells go as one column.
        owners = np.repeat(np.arange(len(rows)), sizes)[:, None]
        cells = ListBatch(values, 1, location)
        return self._encoder.read_numbered(cells, [0], np.array(indices, int)[:, None], owners, len(rows))

    def read_batch(self, batch: Batch, input_warnings: InputWarnings) -> Rows:
        indices = self._encoder.indices
        return read_numbered_columns(self._encoder, batch, range(len(indices)), indices)


def row_reader_for(model: Model) -> RowReader:
    return (NumberedRowReader if isinstance(model.encoder, VectorEncoder) else RowReader)(model)


def read_by_names(model: Model, names: Sequence[str], batch: Batch) -> Rows:
    """For any model, a batch whose columns have these names. Those that it does not take are passed over."""
    encoder = model.encoder
    if not isinstance(encoder, VectorEncoder):
        places = model.locate(names)
        found = [place for feature in encoder.features if (place := places[feature.position]) is not None]
        if len(found) == len(encoder.features):
            return encoder.read(batch, found)
    elif batch.vectors() is not None:
        return encoder.read(batch, [])
    elif indices := {place: index for place, name in enumerate(names) if (index := index_in(name)) is not None}:
        return read_numbered_columns(encoder, batch, list(indices), np.array([*indices.values()]))
    raise Errors.missing_column(f"The rows lack some of {quoted(encoder.inputs)}.")


def read_numbered_columns(encoder: VectorEncoder, batch: Batch, places: Sequence[int], indices: Ints) -> Rows:
    return encoder.read_numbered(batch, places, indices, np.arange(len(batch))[:, None], len(batch))
