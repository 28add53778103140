"""Parquet, with its own types."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.tables.batches import ArrowBatch, FileBatch, cell_text, no_rows
from svm_service.tables.header import TableHead
from svm_service.tables.records import check_width
from svm_service.tables.source import Source
from svm_service.tables.table import BATCH_CELLS, SAMPLE_ROWS, Table, text_cells_only

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class Parquet(Table):
    format = "parquet"
    unused_options = ("delimiter", "encoding", "sheet", "skip_rows")
    unit = "Row"
    is_text = False
    may_have_non_data_rows = False
    # A pass over a large table reads only some row groups at a time, in larger batches.
    row_groups: range | None = None
    batch_cells = BATCH_CELLS

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith(b"PAR1")

    def open(self) -> None:
        import pyarrow.parquet as pq  # it loads the libraries of three clouds, which a service of CSV files can spare

        with _reporting_parquet_errors():
            # Spark's INT96 timestamps would overflow as nanoseconds after the year 2262.
            opened = partial(pq.ParquetFile, self.source.seekable, coerce_int96_timestamp_unit="us")
            parquet_file = opened()
            self._schema = parquet_file.schema_arrow
            self.arrow_metadata = self._schema.metadata
            metadata = parquet_file.metadata
            # pandas adds an unnamed index under such a name. It is no column of the table, but is written back.
            self._index_columns = [k for k, name in enumerate(self._schema.names) if name.startswith("__index_level_")]
            self._kept_columns = sorted({*range(len(self._schema.names))} - {*self._index_columns})
            self.index_names = tuple(self._schema.field(k).name for k in self._index_columns)
            check_width(len(self._kept_columns), self.source.limits.max_columns)
            sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
            self.group_rows = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
            self.stated_rows = metadata.num_rows
            self.source.check_size(max(sum(sizes), metadata.num_rows * metadata.num_columns))
            # Text stays dictionary-encoded until its size is known: one long value may fill millions of rows.
            texts = [field.name for field in self._schema if _is_text(field.type)]
            self._file = opened(read_dictionary=texts, buffer_size=MB, pre_buffer=False)
            rows = min(SAMPLE_ROWS, max(5, BATCH_CELLS // max(len(self._kept_columns), 1)))
            first = next(self._file.iter_batches(rows), None)
            if first is None or not self._kept_columns:
                raise no_rows()
            batch = self._batch(first, 1)
            typed = list(zip(*map(batch.typed, range(len(self._kept_columns))), strict=True))
        header = [self._schema.field(k).name.strip() for k in self._kept_columns]
        head = TableHead(header, len(header), 1, [list(map(cell_text, row)) for row in typed], [])
        self.set_layout(head, [text_cells_only(list(row)) for row in typed])

    def read(self) -> Iterator[FileBatch]:
        groups = self.row_groups or range(len(self.group_rows))
        row = 1 + sum(self.group_rows[: groups.start])
        rows_at_once = max(64, self.batch_cells // len(self.names))
        size = 0
        with _reporting_parquet_errors():
            for part in self._file.iter_batches(rows_at_once, list(groups), use_threads=False):
                batch = self._batch(part, row)
                batch.style = self.style
                row += len(batch)
                size += sum(column.nbytes for column in batch.columns if _is_text(column.type))
                self.source.check_size(size)
                yield batch

    def _batch(self, part: pa.RecordBatch, first_row: int) -> ArrowBatch:
        places = [*self._kept_columns, *self._index_columns]
        columns = [part.column(k) for k in places]
        if sum(map(_decoded_size, columns)) > min(self.source.limits.whole_file_memory, 1024 * MB):
            raise Errors.upload_too_large("A few rows of the Parquet file unpack to more than can be held.")
        columns = [column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in columns]
        columns = [column.cast(pa.string()) if column.type in _STRINGS else column for column in columns]
        columns = [_dated(column, self._schema.field(k)) for k, column in zip(places, columns, strict=True)]
        return ArrowBatch(columns, np.arange(first_row, first_row + part.num_rows), ArrowBatch.style, self.line_name)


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


def _is_text(kind: Any) -> bool:
    return kind in (*_STRINGS, pa.binary(), pa.large_binary())


def _decoded_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type) and _is_text(column.type.value_type):
        return int(pa.compute.sum(pa.compute.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


@contextmanager
def _reporting_parquet_errors() -> Iterator[None]:
    try:
        yield
    except ServiceError:
        raise
    except (pa.ArrowException, OSError, OverflowError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise Errors.broken_file(f"The Parquet file is damaged or cut short: {cause}") from None
