"""What a long table needs only now and then, in temporary files whose pages the system can take back.

The cells of its number columns, as they were written, serve to quote one or to take a column for categories. Their
parsed values lie idle while the solver works on the encoded rows.
"""

import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa

from app.arrays import Floats, Ints
from app.cells.batch import Cells
from app.tables.batches import ArrowBatch, FileBatch

_FEWEST_ROWS = 500  # in a batch. A wide table has fewer, and a fixed cost for each column of each batch.
_MAPPED_FROM = 2**24  # numbers


class ParsedNumbers:
    def __init__(self, columns: int, rows: int) -> None:
        self._mapping = None
        if columns * rows >= _MAPPED_FROM and hasattr(os, "posix_fallocate"):
            with tempfile.TemporaryFile() as file:
                os.posix_fallocate(file.fileno(), 0, 8 * columns * rows)  # or a full disk would kill the process
                self._mapping = mmap.mmap(file.fileno(), 0)
        self.values: Floats = np.ndarray((columns, rows), buffer=self._mapping)

    def page_out(self) -> None:
        if self._mapping:
            self._mapping.madvise(mmap.MADV_DONTNEED)


class Spill:
    def __init__(self, places: Sequence[int]) -> None:
        self._places = places
        self._file: IO[bytes] | None = None
        self._spans: dict[int, tuple[int, int]] = {}  # in the file, by the id of a batch

    def without_numbers(self, batch: FileBatch) -> FileBatch:
        """A copy that lacks those columns, until it is `joined`."""
        if not (isinstance(batch, ArrowBatch) and self._places) or batch.vectors() is not None:
            return batch
        if len(batch) < _FEWEST_ROWS:
            return batch
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - closed when it is mapped
        start = self._file.tell()
        numbers = pa.table([batch.columns[place] for place in self._places], list(map(str, self._places)))
        with pa.ipc.new_stream(self._file, numbers.schema) as writer:
            writer.write(numbers)
        columns = list(batch.columns)
        for place in self._places:
            columns[place] = None
        rest = ArrowBatch(columns, batch.lines, batch.style, batch.line_name)
        self._spans[id(rest)] = start, self._file.tell()
        return rest

    def joined(self, parts: list[FileBatch]) -> FileBatch:
        if self._file is None:
            return type(parts[0]).join(parts)
        with self._file as file:
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        content = pa.py_buffer(mapping)
        for part in parts:
            if isinstance(part, ArrowBatch) and (span := self._spans.get(id(part))):
                numbers = pa.ipc.open_stream(content[slice(*span)]).read_all()
                for place, column in zip(self._places, numbers.columns, strict=True):
                    part.columns[place] = column
                mapping.madvise(mmap.MADV_DONTNEED)
        whole = _MappedBatch.join(cast(list[_MappedBatch], parts))
        whole.mapping = mapping
        return whole


class _MappedBatch(ArrowBatch):
    mapping: Any = None

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        found = super().cells(place, rows)
        if self.mapping:
            self.mapping.madvise(mmap.MADV_DONTNEED)  # pages that were read would count as this process's memory
        return found
