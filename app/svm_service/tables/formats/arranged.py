"""A part with the columns of its table: those that its folder's name holds, and those that a lake table has now."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import pyarrow as pa

from svm_service.cells import numbers
from svm_service.tables.batches import ArrowBatch, FileBatch, ValueBatch
from svm_service.tables.folders import LakeColumn, PartFile
from svm_service.tables.formats.arrow import TypedTable
from svm_service.tables.table import Table


def arranged(table: Table, part: PartFile, columns: list[LakeColumn] | None) -> Table:
    sources: dict[str, int | None] = {name: place for place, name in enumerate(table.names)}
    if columns is not None and isinstance(table, TypedTable):
        ids = [int((field.metadata or {}).get(b"PARQUET:field_id", -1)) for field in table.fields]
        sources = {}
        for name, field_id in columns:
            by_id = field_id is not None and max(ids) >= 0
            places = [
                k for k, field in enumerate(table.fields) if (ids[k] == field_id if by_id else field.name == name)
            ]
            sources |= {} if places else {name: None}
            sources.update([(name + table.names[k][len(table.fields[k].name) :], k) for k in places])
    sources |= {name: None for name in part.values if name not in sources}
    if list(sources.items()) == [(name, place) for place, name in enumerate(table.names)]:
        return table
    return cast(Table, _Arranged(table, sources, part.values))


class _Arranged:
    """It stands in for the table. A column that has no place in the file has one value in all rows, or none."""

    def __init__(self, table: Table, sources: dict[str, int | None], values: dict[str, str | None]) -> None:
        self._table = table
        self._columns = [(place, values.get(name)) for name, place in sources.items()]
        moved = {place: new for new, place in enumerate(sources.values()) if place is not None}
        self.names = list(sources)
        self.header = table.header and self.names
        self.index_names = ()
        self.sample = [
            [value or "" if place is None else row[place] for place, value in self._columns] for row in table.sample
        ]
        constant_numbers = [
            new for new, (place, value) in enumerate(self._columns) if place is None and numbers.is_number(value or "")
        ]
        self.number_places = sorted(
            [*(moved[place] for place in table.number_places if place in moved), *constant_numbers]
        )
        self.index_places = {moved[place] for place in table.index_places if place in moved}
        marks = {moved[place]: mark for place, mark in table.style.decimal_by_column.items() if place in moved}
        self.style = replace(table.style, decimal_by_column=marks | dict.fromkeys(constant_numbers, "."))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def read(self) -> Iterator[FileBatch]:
        return map(self._batch, self._table.read())

    def batches(self) -> Iterator[FileBatch]:
        return map(self._batch, self._table.batches())

    def data_batches(self, *arguments: Any) -> Iterator[FileBatch]:
        return map(self._batch, self._table.data_batches(*arguments))

    def _batch(self, batch: FileBatch) -> FileBatch:
        found: FileBatch
        if isinstance(batch, ArrowBatch):
            columns = [
                pa.repeat(value, len(batch)) if place is None else batch.columns[place]
                for place, value in self._columns
            ]
            found = ArrowBatch(columns, batch.lines, self.style, batch.line_name)
        else:
            columns = [[value] * len(batch) if place is None else batch.typed(place) for place, value in self._columns]
            cells = list(chain.from_iterable(zip(*columns, strict=True)))
            found = ValueBatch(cells, len(columns), batch.lines, self.style, batch.line_name)
        found.issues = batch.issues
        return found
