"""Parquet, with its own types."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from svm_service.limits import MB
from svm_service.tables.formats.arrow import TypedTable, is_text
from svm_service.tables.source import Source

_BATCH_BYTES = 64 * MB


class Parquet(TypedTable):
    format = "parquet"
    row_groups: range | None = None  # a pass over a large table reads only some at a time

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith(b"PAR1")

    @property
    def first_row(self) -> int:  # type: ignore[override]
        return 1 + sum(self.group_rows[: self.row_groups.start if self.row_groups else 0])

    def open_file(self) -> pa.Schema:
        import pyarrow.parquet as pq  # it loads the libraries of three clouds, which a service of CSV files can spare

        self._has_int128 = False
        try:
            metadata = pq.read_metadata(self.source.seekable)
        except pa.ArrowNotImplementedError:
            # Polars notes its Int128 in an Arrow schema, which Arrow refuses. Parquet's own schema calls it 16 bytes.
            self._has_int128 = True
            metadata = pq.read_metadata(io.BytesIO(self._footer().replace(b"ARROW:schema", b"other:schema")))
        # Spark's INT96 timestamps would overflow as nanoseconds after the year 2262.
        options = {"coerce_int96_timestamp_unit": "us", "buffer_size": MB, "pre_buffer": False}
        opened = partial(pq.ParquetFile, self.source.seekable, metadata=metadata, **options)
        self._file = opened()
        schema = self._file.schema_arrow
        self._texts = [field.name for field in schema if is_text(field.type)]
        self._encoded = opened(read_dictionary=self._texts)
        groups = [metadata.row_group(k) for k in range(metadata.num_row_groups)]
        self._group_bytes = [group.total_byte_size for group in groups]
        self.group_rows = [group.num_rows for group in groups]
        self.stated_rows = metadata.num_rows
        self.source.check_size(max(sum(self._group_bytes), metadata.num_rows * metadata.num_columns))
        return schema

    def _footer(self) -> bytes:
        (file := self.source.seekable).seek(-8, 2)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), 2)
        return b"PAR1" + file.read()

    def record_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        groups = self.row_groups or range(len(self.group_rows))
        for at_once, run in groupby(groups, partial(self._rows_at_once, rows)):
            for batch in self._file.iter_batches(at_once, list(run), use_threads=False):
                yield (
                    pa.record_batch(list(map(_as_int128, batch.columns)), batch.schema.names)
                    if self._has_int128
                    else batch
                )

    def _rows_at_once(self, rows: int, group: int) -> int:
        """One long value in a group's dictionary may fill millions of rows, and a first row comes with all of that."""
        if not self._texts or self._group_bytes[group] * min(rows, self.group_rows[group]) <= _BATCH_BYTES:
            return rows
        first = next(self._encoded.iter_batches(1, [group], self._texts, use_threads=False), None)
        values = [getattr(column, "dictionary", column) for column in (first.columns if first else ())]
        longest = sum(pc.max(pc.binary_length(some.cast(pa.large_binary()))).as_py() or 0 for some in values)
        if longest > self.room:
            raise self.too_large()
        return max(1, min(rows, _BATCH_BYTES // max(longest, 1)))


def _as_int128(column: Any) -> Any:
    if column.type != pa.binary(16):
        return column
    cells = column.to_pylist()
    return pa.array([cell and str(int.from_bytes(cell, "little", signed=True)) for cell in cells], pa.string())
