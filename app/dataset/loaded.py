"""A whole table in memory, column by column."""

import ctypes
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import pyarrow as pa

from app.arrays import Floats, Ints, Matrix
from app.cells.batch import Batch, Cells
from app.columns.column import Column
from app.machine_limits import usable_cores
from app.tables.batches import FileBatch
from app.tables.spill import ParsedNumbers, Spill
from app.tables.table import Table

_SPILL_FROM = 2**22  # cells
_TIDIED_FROM = 2**21
_MAX_AHEAD = 8  # batches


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
    """Past `max_cells` it gives up. Past `enough_cells` it keeps what it has, and is not complete."""

    def __init__(
        self,
        table: Table,
        progress: Callable[[float], None] = lambda _: None,
        max_cells: float = math.inf,
        enough_cells: float = math.inf,
    ) -> None:
        self.table = table
        self.is_complete = True
        self.cells = 0
        width = len(table.names)
        places = table.number_places
        parts: list[FileBatch] = []
        parsing: list[Future[Floats]] = []
        spill = Spill(places)
        with ThreadPoolExecutor(usable_cores()) as pool:
            for part in table.data_batches():
                if self.cells > max_cells:
                    raise TooManyCells
                if self.cells > enough_cells:
                    self.is_complete = False
                    break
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
