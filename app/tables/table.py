"""What every file format provides: its columns' names, and its rows a batch at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from app.errors import BadData, counted
from app.model import numbers
from app.model.batch import Cell, Style
from app.options import ReadOptions, split_list
from app.schemas import Notice
from app.tables.batches import Fault, FileBatch, ValueBatch, no_rows, spelled
from app.tables.header import HeaderJudge, Top, check_width, column_names, find_top
from app.tables.marks import find_marks
from app.tables.odd_rows import OddRows
from app.tables.records import Record, used_width
from app.tables.source import Source

BATCH_CELLS = 2**17
SAMPLE_ROWS = 500


@dataclass(frozen=True)
class Hints:
    """What a trained model knows that helps to read a later file."""

    judge: HeaderJudge | None = None
    decimal: str | None = None
    only_column: str | None = None
    holds_numbers: bool = False


class Table(ABC):
    format: ClassVar[str]
    unit = "Line"  # what a row's number counts
    is_text: ClassVar[bool] = True
    is_typed_by_hand: ClassVar[bool] = True  # whether it may have notes, totals and empty rows

    header: list[str] | None  # as written in the file
    names: list[str]  # unique, and never blank
    sample: list[list[str]]  # the first sound rows
    style: Style
    delimiter = ","
    category_places: Set[int] = frozenset()  # the columns that the file itself calls categories

    def __init__(self, source: Source, options: ReadOptions, hints: Hints) -> None:
        self.source = source
        self.options = options
        self.hints = hints
        self._notices: list[Notice] = []
        self._first_faults: dict[str, tuple[int, Fault]] = {}
        self._fault_counts: Counter[str] = Counter()
        self.open()

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    @abstractmethod
    def open(self) -> None:
        """Read enough to call `settle`."""

    @abstractmethod
    def read(self) -> Iterator[FileBatch]: ...

    def settle(self, top: Top, written: list[list[str]] | None = None, decimal: str | None = None) -> None:
        """`written` is the sample with only its text cells, if others are typed. `decimal` is the format's own."""
        check_width(top.width, self.source.limits.max_columns)
        self.header = None if self.options.header is False else top.header
        self.names, renamed = column_names(self.header or [""] * top.width)
        self.sample = top.sample
        self.first_line = top.first_line
        decimal = self.options.decimal or decimal
        others: dict[int, str] = {}
        if decimal is None:
            # Where numbers are typed, a separator says nothing of the mark.
            separator = self.delimiter if written is None else ","
            decimal, others, doubts = find_marks(
                top.sample if written is None else written, separator, self.hints.decimal
            )
            self._notices += doubts
        missing = tuple(split_list(self.options.missing))
        self.style = Style(decimal, others, self.options.date_order, missing, fills_any_gap=True)
        self._notices += top.notices + renamed

    def settle_grid(self, rows: Iterable[tuple[int, list[Cell]]]) -> None:
        """For numbered rows of typed cells, among which the header has yet to be found."""
        first = first_rows(rows)
        records = [Record(line, list(map(spelled, cells))) for line, cells in first]
        records = [record for record in records if used_width(record.cells)]
        top = find_top(records, self.options, self.source.limits.max_columns, self.hints.judge)
        self.settle(top, [only_text(cells) for line, cells in first if line >= top.first_line])

    def value_batches(self, rows: Iterable[tuple[int, list[Cell]]]) -> Iterator[FileBatch]:
        width = len(self.names)
        data = (row for row in rows if row[0] >= self.first_line)
        while some := list(islice(data, max(1, BATCH_CELLS // width))):
            values: list[Cell] = []
            faults = {}
            for line, cells in some:
                values += cells[:width] + [None] * (width - len(cells))
                if any(cell not in (None, "") for cell in cells[width:]):
                    faults[line] = Fault(f"has a cell beyond the table's {counted(width, 'column')}")
            batch = ValueBatch(values, width, np.array([line for line, _ in some]), self.style, self.unit)
            batch.faults = faults
            yield batch

    @cached_property
    def number_places(self) -> list[int]:
        """The columns whose first cells are mostly numbers."""
        rows = self.sample[: max(5, min(50, 20_000 // len(self.names)))]
        found = []
        for place, cells in enumerate(zip(*rows, strict=False)):
            are_numbers = sum(bool(numbers.PLAIN.fullmatch(cell) or numbers.is_number(cell)) for cell in cells)
            if are_numbers and (are_numbers == len(cells) or are_numbers > sum(map(_is_word, cells))):
                found.append(place)
        return found

    def batches(self) -> Iterator[FileBatch]:
        """Every row, with the odd ones among their batch's faults."""
        self._first_faults.clear()
        self._fault_counts.clear()
        batches = self.read()
        if self.is_typed_by_hand:
            batches = OddRows(self.header, len(self.names), self.number_places).tidied(batches)
        for batch in batches:
            self.source.leash.check()
            for line, fault in sorted(batch.faults.items()):
                if fault.code:
                    self._first_faults.setdefault(fault.code, (line, fault))
                    self._fault_counts[fault.code] += 1
            yield batch

    def sound_batches(self) -> Iterator[FileBatch]:
        """Only the rows of data. One that cannot be read is an error."""
        is_empty = True
        for batch in self.batches():
            for line, fault in sorted(batch.faults.items()):
                if fault.code is None:
                    advice = ", or give `delimiter` if the separator is wrong" * (self.format == "csv")
                    raise BadData("broken_row", f"{self.unit} {line} {fault.text}. Mend it{advice}.")
            if skipped := [line for line, fault in batch.faults.items() if not fault.is_data]:
                batch = batch.take(np.flatnonzero(~np.isin(batch.lines, skipped)))
            if len(batch):
                is_empty = False
                yield batch
        if is_empty:
            raise no_rows()

    def note(self, notice: Notice) -> None:
        self._notices.append(notice)

    @property
    def notices(self) -> list[Notice]:
        """What was guessed or skipped in the rows read so far."""
        found = list(self._notices)
        if self.is_text and self.options.encoding is None and self.source.encoding not in (None, "utf-8"):
            message = f"Read the text as {self.source.encoding}. Give `encoding` to change that."
            found.insert(0, Notice(code="encoding_guessed", message=message))
        for code, (line, fault) in self._first_faults.items():
            others = self._fault_counts[code] - 1
            message = f"{self.unit} {line} {fault.text}{'' if fault.is_data else ', and was skipped'}."
            found.append(Notice(code=code, message=message + f" The same goes for {others:,} more." * bool(others)))
        return found

    @property
    def resolved(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "delimiter": self.delimiter,
            "decimal": self.style.decimal,
            "header": self.header is not None,
            "encoding": self.source.encoding or "utf-8",
        }


def first_rows(rows: Iterable[tuple[int, list[Cell]]]) -> list[tuple[int, list[Cell]]]:
    found = []
    cells = 0
    for line, row in rows:
        if any(cell not in (None, "") for cell in row):
            found.append((line, row))
            cells += len(row)
        if len(found) >= SAMPLE_ROWS or (cells > BATCH_CELLS and len(found) >= 10):
            break
    return found


def only_text(cells: list[Cell]) -> list[str]:
    return [cell if isinstance(cell, str) else "" for cell in cells]


def _is_word(cell: str) -> bool:
    return not (numbers.is_number(cell) or numbers.is_number_gap(cell))
