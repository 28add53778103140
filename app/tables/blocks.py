"""A file's rows, a block at a time, so that memory stays bounded however long the file is.

pandas parses every block whose lines are plainly whole rows. It would pad a short row and cannot
name lines, so any other block goes through the record reader.
"""

import contextlib
import io
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from app.errors import counted
from app.model.encoder import LARGEST_NUMBER
from app.model.machine import Flags, Ints
from app.schemas import Notice
from app.tables.layout import Layout
from app.tables.records import SPACES, Record, read_records, used_width
from app.tables.source import as_utf8

_USUAL_GAPS = ["", "?", "NA", "N/A", "NaN", "nan", "null", "NULL"]


@dataclass
class Block:
    lines: Ints  # of each row
    columns: list[NDArray[Any]]  # floats where they were asked for and plain, else text
    faults: dict[int, str] = field(default_factory=dict)  # by row


def _is_empty(column: NDArray[Any]) -> Flags:
    return np.asarray((column == "") if column.dtype == object else np.isnan(column))


class BlockReader:
    def __init__(self, layout: Layout, characters: int, as_numbers: Set[int] = frozenset()) -> None:
        self.layout, self.characters, self.as_numbers = layout, characters, as_numbers
        self.width = len(layout.names)
        self.read = 0  # characters so far
        self._repeated_headers: list[int] = []
        self._rows_in_quotes: list[int] = []

    def __iter__(self) -> Iterator[Block]:
        layout = self.layout
        with layout.source.text() as stream:
            for _ in range(layout.first_line - 1):
                stream.readline()
            line = layout.first_line
            while lines := stream.readlines(self.characters):
                if line == 1:
                    lines[0] = lines[0].removeprefix("\ufeff")
                text = "".join(lines)
                self.read += len(text)
                block = self._by_pandas(lines, text, as_utf8(text, line, layout.source.encoding), line)
                if block is None:
                    block = self._by_records(list(read_records(lines, line, layout.dialect, stream.readline)))
                    as_utf8("".join(lines), line, layout.source.encoding)
                line += len(lines)
                if len(block.lines):
                    yield block

    def all_at_once(self) -> Block | None:
        """Every row, parsed on all cores, if nothing in the file needs a closer look."""
        layout = self.layout
        if not self.as_numbers or layout.dialect.escape or not (plain := layout.source.plain_file()):
            return None
        how = {"skiprows": layout.first_line - 1, "skipinitialspace": plain.has_spaces}  # skipping is slower
        columns = self._parse(plain.path, self.width, self.as_numbers, **how)
        lines = np.arange(layout.first_line, plain.last_line + 1)
        # pandas pads a short row, which then shows as a gap in the last column.
        if (
            columns is None
            or len(columns[0]) != len(lines)
            or _is_empty(columns[-1]).any()
            or self._has_odd_row(columns)
        ):
            return None
        self.read = layout.source.size
        return Block(lines, columns)

    @property
    def notices(self) -> list[Notice]:
        notices = []
        if lines := self._repeated_headers:
            message = f"Skipped {counted(len(lines), 'repeat')} of the header, from line {lines[0]}."
            notices.append(Notice(code="header_repeated", message=message))
        if lines := self._rows_in_quotes:
            message = f"A quoted cell on line {lines[0]} runs over lines that look like rows. Check for a stray quote."
            notices.append(Notice(code="rows_in_quotes", message=message))
        return notices

    def _plain_length(self, lines: list[str], text: str) -> int | None:
        """The number of cells on every line, if counting separators is sure to give it."""
        dialect = self.layout.dialect
        if dialect.escape or "\ufeff" in text:
            return None
        if dialect.quote in text:
            pieces = text.split(dialect.quote)
            inside = "".join(pieces[1::2])
            if dialect.delimiter in inside or "\n" in inside or len(pieces) % 2 == 0:
                return None
        if dialect.delimiter == SPACES:
            lengths = set(map(len, map(str.split, lines))) if text.isascii() else set()
        else:
            lengths = {count + 1 for count in set(map(str.count, lines, repeat(dialect.delimiter)))}
        return lengths.pop() if len(lengths) == 1 and min(lengths) >= self.width else None

    def _by_pandas(self, lines: list[str], text: str, data: bytes, first_line: int) -> Block | None:
        length = self._plain_length(lines, text)
        if length is None:
            return None
        how = {"low_memory": False, "skipinitialspace": True}
        tries = (self._parse(io.BytesIO(data), length, wanted, **how) for wanted in (self.as_numbers, set()))
        columns = next(filter(None, tries), None)
        if columns is None or len(columns[0]) != len(lines):
            return None
        if any((extra != "").any() for extra in columns[self.width :]) or self._has_odd_row(columns):
            return None
        return Block(np.arange(first_line, first_line + len(lines)), columns[: self.width])

    def _parse(
        self, source: io.BytesIO | str, length: int, as_numbers: Set[int], **how: Any
    ) -> list[NDArray[Any]] | None:
        dialect = self.layout.dialect
        with contextlib.suppress(ValueError):
            frame: Any = pd.read_csv(
                source,
                sep=r"\s+" if dialect.delimiter == SPACES else dialect.delimiter,
                quotechar=dialect.quote,
                decimal=self.layout.decimal,
                header=None,
                dtype={k: np.float64 if k in as_numbers else object for k in range(length)},
                keep_default_na=False,
                na_values=dict.fromkeys(as_numbers, _USUAL_GAPS),  # type: ignore[arg-type]
                compression=None,
                **how,
            )
            columns = [column.to_numpy() for _, column in frame.items()]
            if len(columns) == length and not any((np.abs(columns[k]) > LARGEST_NUMBER).any() for k in as_numbers):
                return columns
        return None

    def _has_odd_row(self, columns: list[NDArray[Any]]) -> bool:
        """Whether a row may be empty or a repeat of the header."""
        header = self.layout.header
        empty, heading = np.ones(len(columns[0]), dtype=bool), np.full(len(columns[0]), header is not None)
        for place, column in enumerate(columns[: self.width]):
            if not (empty.any() or heading.any()):
                return False
            empty &= _is_empty(column)
            heading &= (column == header[place]) if column.dtype == object and header else False
        return bool(empty.any() or heading.any())

    def _holds_rows(self, cell: str) -> bool:
        return 0 < cell.count("\n") * (self.width - 1) == cell.count(self.layout.dialect.delimiter)

    def _by_records(self, records: list[Record]) -> Block:
        width, header = self.width, self.layout.header
        rows: list[list[str]] = []
        lines, faults = [], {}
        for line, cells, fault in records:
            if (
                header
                and cells[-1].strip() in ("", header[-1])
                and [c.strip(" \ufeff") for c in cells[:width]] == header
            ):
                self._repeated_headers.append(line)
                continue
            if "\n" in "".join(cells) and any(map(self._holds_rows, cells)):
                self._rows_in_quotes.append(line)
            if len(cells) != width:
                count = max(used_width(cells), min(len(cells), width))
                if count != width:
                    fault = fault or f"has {counted(count, 'field')}, but the table has {width}"
                # Surplus cells go into the last one, so that a scored file still shows them.
                last = self.layout.dialect.delimiter.join(cells[width - 1 : count])
                cells = [*cells[: width - 1], *[""] * (width - 1 - len(cells)), last]
            if fault:
                faults[len(rows)] = fault
            lines.append(line)
            rows.append(cells)
        grid = np.array(rows, dtype=object).reshape(len(rows), width)
        return Block(np.array(lines, dtype=np.intp), list(grid.T), faults)
