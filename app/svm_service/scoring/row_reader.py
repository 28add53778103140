"""Rows as callers send them in JSON or tensors, matched to a model's columns and read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from svm_service.cells.batch import Batch, JsonBatch, ListBatch, Locator, Style, flattened
from svm_service.cells.names import lookalikes
from svm_service.errors import BadData, ServiceError, counted, located, quoted
from svm_service.errors.codes import Errors
from svm_service.features.encoder import Failures, InputWarnings, Rows
from svm_service.features.vector import VectorEncoder, index_in
from svm_service.model.model import Model
from svm_service.svm.arrays import Ints

_REMEMBERED_SPELLINGS = 128
_MAX_COMPARED = 200
_MAX_SHAPES = 20


Picker = Callable[[dict[Any, Any]], Sequence[Any]]  # from a row to its features' cells


def _lacking(row: dict[str, Any]) -> Sequence[Any]:
    """For a row that lacks some name. Its objects may hold it."""
    return ()


class RowReader:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoder = model.encoder
        self._width = len(model.encoder.features)
        self._places = list(range(self._width))
        self._longest_spelling = 5000 + 2 * sum(map(len, model.columns))
        self._pickers: dict[tuple[str | None, ...], Picker] = {}  # by a row's names, with a None if flattened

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
                picked = (pickers.get(names) or self._picker(names, ""))(row)
                cells += picked or self._nested_cells(row, location(len(cells) // width))
            else:
                raise self._wrong_shape(row, location(len(cells) // width))
        return cells

    def places_of(self, names: Sequence[str], location: str = "", may_lack: bool = False) -> list[int | None]:
        """Each feature's place among the names, of which any others are passed over.

        If the row `may_lack` one, it is null, unless that column takes no null or another name looks like it.
        """
        places = self._model.locate(list(names))
        features = self._encoder.features
        found = [places[feature.position] for feature in features]
        absent = [feature for feature, at in zip(features, found, strict=True) if at is None]
        known = set(places)
        unknown = [name for at, name in enumerate(names) if at not in known][:_MAX_COMPARED]
        alike = {feature.name: lookalikes(feature.name, unknown) for feature in absent[:_MAX_COMPARED]}
        if may_lack and len(absent) < len(features):
            absent = [feature for feature in absent if not feature.has_missing or alike.get(feature.name)]
        if absent:
            missing = [feature.name for feature in absent]
            meant = [name for feature in missing for name in alike.get(feature, ())]
            guess = f", and has unknown {quoted(meant or unknown)}" * bool(unknown)
            detail = f"The row lacks {quoted(missing)}{guess}. The model takes {quoted(self._encoder.inputs, 30)}."
            raise Errors.missing_column(located(location, detail), missing + meant)
        return found

    def _picker(self, names: tuple[str, ...], location: str, is_flat: bool = False) -> Picker:
        picker: Picker
        places = self._model.locate(names)
        found = [places[feature.position] for feature in self._encoder.features]
        if None not in found:
            keys = [names[at] for at in found if at is not None]
            picker = itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)
        elif is_flat:
            some = [None if at is None else names[at] for at in self.places_of(names, location, may_lack=True)]
            picker = lambda row: list(map(row.get, some))  # noqa: E731
        else:
            picker = _lacking
        if len(self._pickers) >= _REMEMBERED_SPELLINGS:
            self._pickers.clear()
        if sum(map(len, names)) <= self._longest_spelling:
            self._pickers[(*names, *[None] * is_flat)] = picker
        return picker

    def _nested_cells(self, row: dict[str, Any], location: str) -> Sequence[Any]:
        row = flattened(row)
        names = tuple(row)
        return (self._pickers.get((*names, None)) or self._picker(names, location, is_flat=True))(row)

    def faults_in(self, rows: list[Any], location: Locator, style: Style) -> dict[int, ServiceError]:
        """The error of each row that has one, by its place."""
        faults: dict[int, ServiceError] = {}
        for place, row in enumerate(rows):
            try:
                self.check_shape(row, location(place))
            except BadData as error:
                faults[place] = error
        places = [place for place in range(len(rows)) if place not in faults]
        if places:
            read = self.read([rows[place] for place in places], str, style, InputWarnings(self._encoder))
            for at, ((code, column, message), *_) in read.errors.items():
                faults[places[at]] = code(located(location(places[at]), message), [column])
        return faults

    def check_shape(self, row: Any, location: str) -> None:
        self.cells_of([row], lambda _: location)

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

    def check_shape(self, row: Any, location: str) -> None:
        self.read([row], lambda _: location, Style(), InputWarnings(self._encoder))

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
