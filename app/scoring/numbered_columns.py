"""Matching what callers send to a LIBSVM model, whose columns are x1, x2, ... and are 0 where they are left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from app.arrays import Ints
from app.cells.batch import Batch, ListBatch, Locator, Style
from app.codes.errors import Errors
from app.columns.encoder import Rows
from app.columns.input_warnings import InputWarnings
from app.columns.vector import VectorEncoder, index_in
from app.errors import located, quoted
from app.model.model import Model
from app.scoring.binding import Binding
from app.scoring.row_reader import RowReader

if TYPE_CHECKING:  # it loads pyarrow, which JSON requests do without
    from app.tables.table import Table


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
        return _read_columns(self._encoder, batch, range(len(indices)), indices)


@dataclass(frozen=True)
class _NumberedBinding(Binding):
    indices: Ints  # the number in the name of each column in `features`

    def read(self, batch: Batch) -> Rows:
        return _read_columns(cast(VectorEncoder, self.model.encoder), batch, self.features, self.indices)


def bind_numbered(model: Model, table: "Table") -> Binding:
    if table.label_place is not None:
        return Binding(model, table, [model.encoder.features[0].position], table.label_place)
    indices = {place: index for place, name in enumerate(table.names) if (index := index_in(name)) is not None}
    if not indices or (table.header is None and len(table.names) != model.encoder.width):
        raise Errors.missing_column("This model takes a LIBSVM file, or a table with columns named x1, x2, ...")
    return _NumberedBinding(model, table, list(indices), model.locate(table.names)[0], np.array([*indices.values()]))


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
        return _read_columns(encoder, batch, list(indices), np.array([*indices.values()]))
    raise Errors.missing_column(f"The rows lack some of {quoted(encoder.inputs)}.")


def _read_columns(encoder: VectorEncoder, batch: Batch, places: Sequence[int], indices: Ints) -> Rows:
    return encoder.read_numbered(batch, places, indices, np.arange(len(batch))[:, None], len(batch))
