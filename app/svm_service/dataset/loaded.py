"""A whole table in memory, column by column.

What a long table needs only now and then lies in temporary files, whose pages the system can take back: the cells of
its number columns as they were written, and their parsed values, which lie idle while the solver works.
"""

import ctypes
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa

from svm_service.cells.batch import Batch, Cells
from svm_service.features.column import Column
from svm_service.limits import usable_cores
from svm_service.svm.arrays import Floats, Ints, Matrix
from svm_service.tables.batches import ArrowBatch, FileBatch
from svm_service.tables.sample import TableSample
from svm_service.tables.table import Table

_FEWEST_ROWS = 500  # in a batch. A wide table has fewer, and a fixed cost for each column of each batch.
_MAPPED_FROM = 2**24  # numbers
_SPILL_FROM = 2**22  # cells
_TIDIED_FROM = 2**21
_MAX_AHEAD = 8  # batches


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


def release_memory() -> None:
    """Give freed memory back to the system, which the allocators would keep for later."""
    pa.default_memory_pool().release_unused()
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _is_time_to_release(cells_before: int, added: int) -> bool:
    """True once in every `_SPILL_FROM` cells."""
    return cells_before // _SPILL_FROM < (cells_before + added) // _SPILL_FROM


class TooManyCells(Exception):
    """The table cannot be held whole."""


class LoadedTable:
    """Past `max_cells` it gives up. With a `sample`, it holds only that."""

    def __init__(
        self,
        table: Table,
        progress: Callable[[float], None] = lambda _: None,
        max_cells: float = math.inf,
        sample: TableSample | None = None,
    ) -> None:
        self.table = table
        self.cells = 0
        width = len(table.names)
        places = table.number_places
        parts: list[FileBatch] = []
        parsing: list[Future[Floats]] = []
        spill = Spill(places)
        with ThreadPoolExecutor(usable_cores()) as pool:
            for part in [sample.batch] if sample else table.data_batches():
                if self.cells > max_cells:
                    raise TooManyCells
                parsing.append(pool.submit(part.numbers, places))
                wait(parsing[-_MAX_AHEAD - 1 : -_MAX_AHEAD])  # or unparsed text would pile up
                size = part.size_in_cells(width)
                self.cells += size
                parts.append(spill.without_numbers(part) if self.cells > _SPILL_FROM else part)
                if _is_time_to_release(self.cells - size, size):
                    release_memory()
                progress(table.share_read)
        self.batch = spill.joined(parts)
        self.rows = len(self.batch)
        # One row for each number column, and a last one of NaN for all the others.
        self._parsed = ParsedNumbers(len(places) + 1, self.rows)
        self._parsed.values[-1] = np.nan
        start = 0
        parsing.reverse()
        for part in parts:
            self._parsed.values[:-1, start : start + len(part)] = parsing.pop().result().T
            if _is_time_to_release(start * width, len(part) * width):
                release_memory()  # or the parts would still count beside their copy
                self._parsed.page_out()
            start += len(part)
        if self.cells > _SPILL_FROM:
            release_memory()
        self._slot_of_column = np.full(width, -1)
        self._slot_of_column[places] = np.arange(len(places))
        headings: Sequence[str | None] = table.header or (None,) * width
        self.columns = [
            Column(self.batch, place, name, heading, self._parsed.values[self._slot_of_column[place]])
            for place, (name, heading) in enumerate(zip(table.names, headings, strict=True))
        ]
        for column in self.columns if sample else ():
            column.places_in_table = sample and sample.places

    def tidy_up(self) -> None:
        """Between the stages of a long table's job, so that their peaks do not add up."""
        if self.cells > _TIDIED_FROM:
            for column in self.columns:
                column.forget_documents()
            release_memory()

    @property
    def possible_targets(self) -> list[Column]:
        """The columns that could be a target or a group."""
        label = self.table.label_place
        return self.columns if label is None else [self.columns[label]]

    def numbers(self, places: Sequence[int], rows: Ints) -> Floats:
        found = np.empty((len(places), len(rows)))
        for k, slot in enumerate(self._slot_of_column[list(places)].tolist()):
            self._parsed.values[slot].take(rows, out=found[k], mode="clip")
            if k % (1 + _SPILL_FROM // self.rows) == 0:
                self._parsed.page_out()
        self._parsed.page_out()
        return found.T

    def batch_of(self, rows: Ints) -> Batch:
        return _RowSubset(self, rows)


class _RowSubset(Batch):
    """Some rows of a loaded table as a batch, which reuses what the columns have already parsed."""

    def __init__(self, loaded: LoadedTable, rows: Ints) -> None:
        self._loaded = loaded
        self._rows = rows
        self.style = loaded.batch.style
        self.location = lambda row: loaded.batch.location(rows[row])

    def __len__(self) -> int:
        return len(self._rows)

    def numbers(self, places: Sequence[int]) -> Floats:
        return self._loaded.numbers(places, self._rows)

    def cells(self, place: int, rows: Ints | None = None) -> Cells:
        column = self._loaded.columns[place]
        wanted = self._rows if rows is None else self._rows[rows]
        if rows is not None and column.is_numbers:
            return self._loaded.batch.cells(place, wanted)
        return column.cells_of(wanted)

    def vectors(self) -> Matrix | None:
        vectors = self._loaded.batch.vectors()
        return None if vectors is None else vectors[self._rows]
