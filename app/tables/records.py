"""Splitting lines into records of cells, each with its line number. An unclosed quote spoils only its own line."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from app.tables.source import LONGEST_LINE

SPACES = " "  # as a delimiter, any run of spaces and tabs
csv.field_size_limit(LONGEST_LINE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = '"'
    escape: str | None = None

    def split(self, lines: Iterable[str], strict: bool = False) -> list[str]:
        """The cells of the first record in `lines`. A quoted cell may span several lines."""
        if self.delimiter == SPACES:
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(
            (f"{line}\n" for line in lines),
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        return next(reader, [])


class Record(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None  # why it cannot be read; completes a sentence that starts "Line 12"
    last_line: int = 0  # later than `line` if a quoted cell spans lines


def used_width(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def read_records(
    lines: Iterable[str], line_number: int, dialect: Dialect, more_lines: Callable[[], list[str]] = list
) -> Iterator[Record]:
    """Yield the non-empty records of `lines`, the first of which has the number `line_number`.

    If a quoted cell runs past the last line, `more_lines` is called, and all that it returns is read too.
    """
    unread = deque(lines)

    def feed(taken: list[str]) -> Iterator[str]:
        while True:
            unread.extend(() if unread else more_lines())
            if not unread:
                return
            taken.append(unread.popleft())
            yield taken[-1]

    while unread:
        if not unread[0]:
            unread.popleft()
            line_number += 1
            continue
        taken: list[str] = []
        fault = None
        try:
            cells = dialect.split(feed(taken))
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                dialect.split(taken, strict=True)  # the lenient reader would let an open quote swallow rows
        except csv.Error:
            unread.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].split(dialect.delimiter)
            # Between tabs, quotation marks are often plain text.
            fault = None if dialect.delimiter == "\t" else "has a quote that is never closed"
        if used_width(cells):
            yield Record(line_number, cells, fault, line_number + len(taken) - 1)
        line_number += len(taken)
