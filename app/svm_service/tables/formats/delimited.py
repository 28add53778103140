"""Delimited text. pyarrow parses every chunk whose lines are plainly whole rows; the csv module reads the others."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from svm_service.cells import numbers
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import match_names
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.limits import MB, usable_cores
from svm_service.tables.batches import ArrowBatch, FileBatch, RowIssue
from svm_service.tables.header import find_head
from svm_service.tables.records import DELIMITERS, SPACES, Dialect, Record, find_dialect, read_records, used_width
from svm_service.tables.source import Source, count_byte, lines_of
from svm_service.tables.table import BATCH_CELLS, Table

_SAMPLE_BYTES = 2**16
_SAMPLE_LINES = 30
_MAX_SAMPLE_BYTES = 4 * MB
_ROWS_IN_QUOTES = RowIssue(
    "has a quoted cell that runs over lines that look like rows; check for a stray quote", Warnings.rows_in_quotes, True
)


class Delimited(Table):
    format = "csv"
    unused_options = ("sheet",)

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return True

    def open(self) -> None:
        chunks = self.source.line_chunks(_SAMPLE_BYTES)
        lines = self._first_lines(chunks)
        below_skipped = lines[self.options.skip_rows or 0 :]
        delimiter = self.options.delimiter or self._delimiter_of_one_column(below_skipped)
        self._dialect = find_dialect(below_skipped, delimiter, self.source.limits.max_columns)
        self.delimiter = self._dialect.delimiter
        if delimiter is None and self.delimiter != ",":
            message = f"Split the columns at {DELIMITERS[self.delimiter]}. Give `delimiter` to change that."
            self.add_notice(Warnings.delimiter_guessed(message))
        first = len(lines) - len(below_skipped) + 1
        records = read_records(below_skipped, first, self._dialect, lambda: lines_of(next(chunks, b"")))
        sampled = list(islice(records, min(len(below_skipped), 2000)))
        self.set_layout(find_head(sampled, self.options, self.source.limits.max_columns, self.hints.judge))

    def _first_lines(self, chunks: Iterator[bytes]) -> list[str]:
        lines: list[str] = []
        size = 0
        for chunk in chunks:
            if len(re.findall(rb"[\x01-\x08\x0e-\x19]", chunk)) > len(chunk) / 100:
                raise Errors.not_text("The file is binary, not a text table. Send a CSV.")
            lines += lines_of(chunk)
            size += len(chunk)
            is_enough = sum(map(bool, lines[self.options.skip_rows or 0 :])) >= _SAMPLE_LINES
            if is_enough or size > _MAX_SAMPLE_BYTES:
                break
        if re.match(r"\s*<[?!h]", "".join(lines[:5])):
            raise Errors.not_a_table("The file looks like XML or HTML, not a table. Send a CSV.")
        if re.match(r'\s*((```|//|/\*).*+\s++)+(\[\s*)?\{\s*"', "\n".join(line[:200] for line in lines[:10])):
            raise Errors.invalid_json("The file starts with a comment or a ``` fence. Send only the JSON below it.")
        return lines

    def _delimiter_of_one_column(self, lines: list[str]) -> str | None:
        """A delimiter that leaves the lines whole, if the header is just the model's only feature; otherwise None.

        Detection would mistake the spaces or commas inside that column's cells for separators.
        """
        heading = next(filter(None, lines), "").rstrip()
        name = self.hints.only_column
        if name and self.hints.holds_text and _are_messages(lines, name):
            self.options = self.options.model_copy(update={"header": bool(self.options.header)})
            return "\t"
        if name is None or heading.endswith(tuple(",;|")) or match_names([name], [heading]) != [0]:
            return None
        has_commas = any("," in line and not line.startswith('"') for line in lines)
        return "," if not has_commas else ";" if self.hints.holds_numbers else "\t"

    def read(self) -> Iterator[FileBatch]:
        chunks = self._chunks_of_data()
        ahead: deque[tuple[int, bytes, Future[FileBatch | None]]] = deque()
        with ThreadPoolExecutor(threads := min(usable_cores(), 4)) as pool:

            def next_chunk() -> tuple[int, bytes, Future[FileBatch | None]] | None:
                for line, chunk in islice(chunks, threads + 1 - len(ahead)):
                    ahead.append((line, chunk, pool.submit(self._parse_with_arrow, line, chunk)))
                return ahead.popleft() if ahead else None

            def more_lines() -> list[str]:
                return lines_of(taken[1]) if (taken := next_chunk()) else []

            while taken := next_chunk():
                line, chunk, parsing = taken
                if (batch := parsing.result()) is not None:
                    yield batch
                elif not chunk.isspace():
                    records = read_records(lines_of(chunk), line, self._dialect, more_lines)
                    while batch_records := list(islice(records, max(10, BATCH_CELLS // len(self.names)))):
                        yield self._from_records(batch_records)

    def _chunks_of_data(self) -> Iterator[tuple[int, bytes]]:
        """The text below the header in chunks, each with the number of its first line.

        A wide table gets longer chunks, because each column of each chunk has a fixed cost.
        """
        line = 1
        for chunk in self.source.line_chunks(min(max(MB, 2000 * len(self.names)), 2 * MB)):
            count = count_byte(b"\n", chunk)
            if line + count > self.first_line:
                above = max(self.first_line - line, 0)
                yield line + above, chunk.split(b"\n", above)[-1] if above else chunk
            line += count

    def _parse_with_arrow(self, line: int, chunk: bytes) -> FileBatch | None:
        """The chunk as a batch, or None if it needs the csv module because a line may not be one whole row."""
        dialect = self._dialect
        delimiter = dialect.delimiter.encode()
        quote = (dialect.quote or "\0").encode()
        if dialect.delimiter == SPACES and quote not in chunk and (b"  " in chunk or b"\t" in chunk or b" \n" in chunk):
            chunk = b"".join(b" ".join(text.split()) + b"\n" for text in chunk.split(b"\n")[:-1])
        count = count_byte(b"\n", chunk)
        length = chunk.count(delimiter, 0, chunk.index(b"\n")) + 1
        width = len(self.names)
        has_quotes = quote in chunk
        has_spaces = b" " in chunk
        has_awkward_quotes = has_quotes and (count_byte(quote, chunk) % 2 or dialect.delimiter == SPACES)
        has_escapes = dialect.escape or (has_quotes and b"\\" in chunk and b'\\"' in chunk)
        if has_escapes or has_awkward_quotes or len(chunk) < count * width or (length < width and not has_quotes):
            return None
        names = list(map(str, range(length if length == width + 1 and dialect.delimiter != SPACES else width)))
        try:
            table = csv.read_csv(
                pa.BufferReader(chunk),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(chunk) + 1),
                csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quote or False),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        columns: list[Any] = table.columns
        # A separator may end each line.
        if table.num_rows != count or any(pc.max(pc.binary_length(extra)).as_py() for extra in columns[width:]):
            return None
        if has_spaces and dialect.delimiter != SPACES and (delimiter + b" " in chunk or b"\n " in b"\n" + chunk):
            # To pyarrow, a quote that follows a space is only text.
            opening = rf"^ +\x{ord(quote):02x}"
            if has_quotes and any(pc.any(pc.match_substring_regex(column, opening)).as_py() for column in columns):
                return None
            columns = [pc.ascii_ltrim(column, " ") for column in columns]
        return ArrowBatch(columns[:width], np.arange(line, line + count), self.style, self.line_name)

    def _from_records(self, records: list[Record]) -> FileBatch:
        width = len(self.names)
        records = [row for record in records for row in (self._swallowed_rows(record) if record.lines else [record])]
        cells: list[str] = []
        issues = {}
        for line, row, fault, lines in records:
            if lines and any(map(self._holds_rows, row)):
                issues[line] = _ROWS_IN_QUOTES
            if len(row) != width:
                count = max(used_width(row), min(len(row), width))
                if count != width:
                    fault = fault or f"has {counted(count, 'field')}, but the table has {width}"
                # Surplus cells go into the last one, so that a scored file still shows them.
                last = self.delimiter.join(row[width - 1 : count])
                row = [*row[: width - 1], *[""] * (width - 1 - len(row)), last]
            if fault:
                issues[line] = RowIssue(fault)
            cells += row
        by_column = pa.array(cells, pa.string()).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
        columns = [by_column.slice(place * len(records), len(records)) for place in range(width)]
        batch = ArrowBatch(columns, np.array([record.line for record in records]), self.style, self.line_name)
        batch.issues = issues
        return batch

    def _swallowed_rows(self, record: Record) -> list[Record]:
        """Two stray quotes, as in "12 inch and pipe 3", make one cell of all the rows between them."""
        if not any(map(self._holds_rows, record.cells)):
            return [record]
        literal = replace(self._dialect, quote=None)
        dialects = [literal, *[self._dialect] * (len(record.lines) - 2), literal]
        texts = enumerate(zip(dialects, record.lines, strict=True), record.line)
        rows = [Record(line, dialect.split([text])) for line, (dialect, text) in texts if text]
        whole = [row.cells for row in rows if len(row.cells) == len(self.names)]
        checks = [
            all(is_missing_number(row[place]) or numbers.is_quantity(row[place]) for row in whole)
            for place in self.number_places
        ]
        for place, known in enumerate(map(set, zip(*self.sample, strict=False))):
            if len(known) <= len(self.sample) / 2:
                checks.append(sum(row[place] in known for row in whole) > len(whole) / 2)
        return rows if len(whole) == len(rows) and sum(checks) > len(checks) / 2 else [record]

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell that spans lines has about as many separators as rows would, which suggests a stray quote."""
        breaks = cell.count("\n")
        width = len(self.names)
        if not breaks or width == 1:
            return False
        inner = cell.split("\n")[1:-1]
        is_exact = breaks * (width - 1) == cell.count(self.delimiter)
        return is_exact or (bool(inner) and all(line.count(self.delimiter) == width - 1 for line in inner))


def _are_messages(lines: list[str], name: str) -> bool:
    """Whether the lines have no header with that name, and no separator gives them all the same columns."""
    lines = [line for line in lines if line.strip()]
    if any(match_names([name], [cell.strip('" ')]) == [0] for line in lines[:5] for cell in re.split("[,;\t|]", line)):
        return False
    lengths = ({len(record.cells) for record in read_records(lines, 1, Dialect(mark))} for mark in ",;\t|")
    return not any(len(found) == 1 and found != {1} and len(lines) > 1 for found in lengths)
