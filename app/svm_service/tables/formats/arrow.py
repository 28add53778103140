"""Tables of typed columns, as Arrow holds them: what all such formats share, and Arrow's own files, or Feather."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.tables.batches import ArrowBatch, FileBatch, cell_text, no_rows
from svm_service.tables.header import TableHead
from svm_service.tables.records import check_width
from svm_service.tables.source import Source
from svm_service.tables.table import BATCH_CELLS, SAMPLE_ROWS, Table, text_cells_only

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")


class TypedTable(Table):
    unused_options = ("delimiter", "encoding", "sheet", "skip_rows")
    unit = "Row"
    is_text = False
    may_have_non_data_rows = False
    batch_cells = BATCH_CELLS  # a pass over a large table takes more
    first_row = 1
    fields: list[Any]  # for each column, the file's own field that it is, or is inside

    @abstractmethod
    def open_file(self) -> pa.Schema: ...

    @abstractmethod
    def record_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        """Of at most so many rows."""

    def open(self) -> None:
        with self._reporting_errors():
            self._schema = schema = self.open_file()
            self.arrow_metadata = schema.metadata
            # An unnamed index is no column of the table, but is written back.
            indexes = [k for k, name in enumerate(schema.names) if name.startswith(_UNNAMED_INDEXES)]
            self.index_names = tuple(schema.field(k).name for k in indexes)
            own = sorted({*range(len(schema))} - {*indexes})
            self._places = own + indexes
            leaves = [(name, schema.field(k)) for k in own for name in _leaf_names(schema.field(k))]
            check_width(len(leaves), self.source.limits.max_columns)
            first = next(self.record_batches(min(SAMPLE_ROWS, max(5, BATCH_CELLS // max(len(leaves), 1)))), None)
            if first is None or not leaves:
                raise no_rows()
            typed = list(zip(*map(self._batch(first, 1).typed, range(len(leaves))), strict=True))
            named_indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self.fields = [field for _, field in leaves]
        self.index_places = {place for place, field in enumerate(self.fields) if field.name in named_indexes}
        header = [name.strip() for name, _ in leaves]
        head = TableHead(header, len(header), 1, [list(map(cell_text, row)) for row in typed], [])
        self.set_layout(head, [text_cells_only(list(row)) for row in typed])

    def read(self) -> Iterator[FileBatch]:
        row = self.first_row
        size = 0
        with self._reporting_errors():
            for part in self.record_batches(max(64, self.batch_cells // len(self.names))):
                batch = self._batch(part, row)
                batch.style = self.style
                row += len(batch)
                size += sum(column.nbytes for column in batch.columns if is_text(column.type))
                self.source.check_size(size)
                yield batch

    @property
    def room(self) -> float:
        """The bytes that a batch may take."""
        return min(self.source.limits.whole_file_memory, 1024 * MB)

    def too_large(self) -> ServiceError:
        return Errors.upload_too_large(f"A few rows of the {self.format} file unpack to more than can be held.")

    def _batch(self, part: pa.RecordBatch, first_row: int) -> ArrowBatch:
        columns = [leaf for k in self._places for leaf in _leaves(_dated(part.column(k), self._schema.field(k)))]
        if sum(map(_decoded_size, columns)) > self.room:
            raise self.too_large()
        columns = [column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in columns]
        columns = [column.cast(pa.string()) if column.type in _STRINGS else column for column in columns]
        return ArrowBatch(columns, np.arange(first_row, first_row + part.num_rows), ArrowBatch.style, self.line_name)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except ServiceError:
            raise
        except (pa.ArrowException, OSError, OverflowError, ValueError, KeyError) as error:
            cause = str(error).partition("\n")[0][:200]
            if isinstance(error, pa.ArrowNotImplementedError):
                raise Errors.not_a_table(
                    f"The file has a type that cannot be read ({cause}). Save it as Parquet."
                ) from None
            raise Errors.broken_file(f"The {self.format.title()} file is damaged or cut short: {cause}") from None


class Arrow(TypedTable):
    format = "arrow"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith((b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"))

    def _reader(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        (file := self.source.seekable).seek(0)
        if self.source.head.startswith(b"FEA1"):
            from pyarrow import feather

            table = feather.read_table(file)
            return table.schema, iter(table.to_batches())
        if self.source.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        stream = pa.ipc.open_stream(file)
        return stream.schema, iter(stream)

    def open_file(self) -> pa.Schema:
        return self._reader()[0]

    def record_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        size = 0
        for batch in self._reader()[1]:
            self.source.check_size(size := size + batch.nbytes)
            batch.validate(full=True)  # its buffers are used as they are written
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def _leaf_names(field: Any) -> list[str]:
    return (
        [name for inner in field.flatten() for name in _leaf_names(inner)]
        if pa.types.is_struct(field.type)
        else [field.name]
    )


def _leaves(column: Any) -> list[Any]:
    return (
        [leaf for inner in column.flatten() for leaf in _leaves(inner)] if pa.types.is_struct(column.type) else [column]
    )


def is_text(kind: Any) -> bool:
    return kind in (*_STRINGS, pa.binary(), pa.large_binary())


def _decoded_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type) and is_text(column.type.value_type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
        return int(pc.sum(lengths.take(column.indices)).as_py() or 0)
    return int(column.nbytes) if column.type != pa.string_view() else 0


def _dated(column: Any, field: Any) -> Any:
    """A column of pandas periods as the moments at which they start. Any other column is returned as it is."""
    # Arrow knows the type only in a process where pandas has written one.
    if getattr(column.type, "extension_name", None) == "pandas.period":
        frequency = column.type.freq
        column = column.storage
    elif field.metadata and field.metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return column
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(column.fill_null(0).to_numpy(), freq=frequency)
    return pa.array(periods.to_timestamp().to_numpy("datetime64[us]"), mask=np.asarray(column.is_null()))
