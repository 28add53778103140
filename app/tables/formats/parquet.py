"""Parquet, with its own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.codes.errors import Errors
from app.settings import MB
from app.tables.batches import ArrowBatch, FileBatch, cell_text, no_rows
from app.tables.header import TableHead, check_width
from app.tables.source import Source
from app.tables.table import BATCH_CELLS, SAMPLE_ROWS, Table, text_cells_only


class Parquet(Table):
    format = "parquet"
    unused_options = ("delimiter", "encoding", "sheet", "skip_rows")
    unit = "Row"
    is_text = False
    may_have_non_data_rows = False

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith(b"PAR1")

    def open(self) -> None:
        with _reporting_parquet_errors():
            parquet_file = pq.ParquetFile(self.source.seekable)
            metadata = parquet_file.metadata
            # pandas adds its index under such a name.
            self._kept_columns = [
                k for k, name in enumerate(parquet_file.schema_arrow.names) if not name.startswith("__index_level_")
            ]
            check_width(len(self._kept_columns), self.source.limits.max_columns)
            sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
            self.source.check_size(max(sum(sizes), metadata.num_rows * metadata.num_columns))
            # Text stays dictionary-encoded until its size is known: one long value may fill millions of rows.
            texts = [field.name for field in parquet_file.schema_arrow if _is_text(field.type)]
            self._file = pq.ParquetFile(self.source.seekable, read_dictionary=texts, buffer_size=MB, pre_buffer=False)
            rows = min(SAMPLE_ROWS, max(5, BATCH_CELLS // max(len(self._kept_columns), 1)))
            first = next(self._file.iter_batches(rows), None)
            if first is None or not self._kept_columns:
                raise no_rows()
            batch = self._batch(first, 1)
            typed = list(zip(*map(batch.typed, range(len(self._kept_columns))), strict=True))
        header = [parquet_file.schema_arrow.names[k].strip() for k in self._kept_columns]
        head = TableHead(header, len(header), 1, [list(map(cell_text, row)) for row in typed], [])
        self.set_layout(head, [text_cells_only(list(row)) for row in typed])

    def read(self) -> Iterator[FileBatch]:
        row = 1
        size = 0
        with _reporting_parquet_errors():
            for part in self._file.iter_batches(max(64, BATCH_CELLS // len(self.names)), use_threads=False):
                batch = self._batch(part, row)
                batch.style = self.style
                row += len(batch)
                size += sum(column.nbytes for column in batch.columns if column.type == pa.string())
                self.source.check_size(size)
                yield batch

    def _batch(self, part: pa.RecordBatch, first_row: int) -> ArrowBatch:
        columns = [part.column(k) for k in self._kept_columns]
        if sum(map(_decoded_size, columns)) > min(self.source.limits.whole_file_memory, 1024 * MB):
            raise Errors.upload_too_large("A few rows of the Parquet file unpack to more than can be held.")
        columns = [column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in columns]
        columns = [column.cast(pa.string()) if _is_text(column.type) else column for column in columns]
        return ArrowBatch(columns, np.arange(first_row, first_row + part.num_rows), ArrowBatch.style, self.unit)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _decoded_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type) and _is_text(column.type.value_type):
        return int(pa.compute.sum(pa.compute.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


@contextmanager
def _reporting_parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise Errors.broken_file(f"The Parquet file is damaged or cut short: {cause}") from None
