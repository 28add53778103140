"""What every file format provides: its columns' names, and its rows a batch at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from app.cells import numbers
from app.cells.batch import Cell, Style
from app.cells.gaps import is_number_gap
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.errors import counted
from app.options import ReadOptions, split_list
from app.schemas import Notice
from app.tables.batches import FileBatch, RowIssue, ValueBatch, no_rows, spelled
from app.tables.decimal_marks import find_decimal_marks
from app.tables.header import HeaderJudge, TableHead, check_width, column_names, find_head
from app.tables.non_data_rows import NonDataRows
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
    may_have_notes: ClassVar[bool] = True  # whether it may have notes, totals and empty rows

    header: list[str] | None  # as written in the file
    names: list[str]  # unique, and never blank
    sample: list[list[str]]  # the first sound rows
    style: Style
    delimiter = ","
    category_places: Set[int] = frozenset()  # the columns that the file itself calls categories
    label_place: int | None = (
        None  # set by a format that fixes which column is the label, and that the rest are features
    )

    def __init__(self, source: Source, options: ReadOptions, hints: Hints) -> None:
        self.source = source
        self.options = options
        self.hints = hints
        self._notices: list[Notice] = []
        self._first_issues: dict[Warnings, tuple[int, RowIssue]] = {}
        self._issue_counts: Counter[Warnings] = Counter()
        self.open()

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    @abstractmethod
    def open(self) -> None:
        """Read enough to call `settle`."""

    @abstractmethod
    def read(self) -> Iterator[FileBatch]: ...

    def settle(self, head: TableHead, written: list[list[str]] | None = None, decimal: str | None = None) -> None:
        """`written` is the sample with only its text cells, if others are typed. `decimal` is the format's own."""
        check_width(head.width, self.source.limits.max_columns)
        self.header = None if self.options.header is False else head.header
        self.names, renamed = column_names(self.header or [""] * head.width)
        self.sample = head.sample
        self.first_line = head.first_line
        decimal = self.options.decimal or decimal
        others: dict[int, str] = {}
        if decimal is None:
            # Where numbers are typed, a separator says nothing of the mark.
            separator = self.delimiter if written is None else ","
            decimal, others, guesses = find_decimal_marks(
                head.sample if written is None else written, separator, self.hints.decimal
            )
            self._notices += guesses
        missing = tuple(split_list(self.options.missing))
        self.style = Style(decimal, others, self.options.date_order, missing, fills_any_gap=True)
        self._notices += head.notices + renamed

    def settle_grid(self, rows: Iterable[tuple[int, list[Cell]]]) -> None:
        """For numbered rows of typed cells, among which the header has yet to be found."""
        first = first_rows(rows)
        records = [Record(line, list(map(spelled, cells))) for line, cells in first]
        records = [record for record in records if used_width(record.cells)]
        head = find_head(records, self.options, self.source.limits.max_columns, self.hints.judge)
        self.settle(head, [only_text(cells) for line, cells in first if line >= head.first_line])

    def value_batches(self, rows: Iterable[tuple[int, list[Cell]]]) -> Iterator[FileBatch]:
        width = len(self.names)
        data = (row for row in rows if row[0] >= self.first_line)
        while some := list(islice(data, max(1, BATCH_CELLS // width))):
            values: list[Cell] = []
            issues = {}
            for line, cells in some:
                values += cells[:width] + [None] * (width - len(cells))
                if any(cell not in (None, "") for cell in cells[width:]):
                    issues[line] = RowIssue(f"has a cell beyond the table's {counted(width, 'column')}")
            batch = ValueBatch(values, width, np.array([line for line, _ in some]), self.style, self.unit)
            batch.issues = issues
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
        self._first_issues.clear()
        self._issue_counts.clear()
        batches = self.read()
        if self.may_have_notes:
            batches = NonDataRows(self.header, len(self.names), self.number_places).tidied(batches)
        for batch in batches:
            self.source.cancellation.check()
            for line, issue in sorted(batch.issues.items()):
                if issue.code:
                    self._first_issues.setdefault(issue.code, (line, issue))
                    self._issue_counts[issue.code] += 1
            yield batch

    def data_batches(self) -> Iterator[FileBatch]:
        """Only the rows of data. One that cannot be read is an error."""
        is_empty = True
        for batch in self.batches():
            for line, issue in sorted(batch.issues.items()):
                if issue.code is None:
                    advice = ", or give `delimiter` if the separator is wrong" * (self.format == "csv")
                    raise Errors.broken_row(f"{self.unit} {line} {issue.text}. Mend it{advice}.", options=["delimiter"])
            if skipped := [line for line, issue in batch.issues.items() if not issue.is_data]:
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
            found.insert(0, Warnings.encoding_guessed(message))
        for code, (line, issue) in self._first_issues.items():
            others = self._issue_counts[code] - 1
            message = f"{self.unit} {line} {issue.text}{'' if issue.is_data else ', and was skipped'}."
            found.append(code(message + f" The same goes for {others:,} more." * bool(others)))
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
    return not (numbers.is_number(cell) or is_number_gap(cell))
