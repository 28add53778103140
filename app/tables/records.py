"""Lines into records of cells, each with its line number. A broken quote spoils only its own line."""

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
        """The first record of some lines."""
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
    fault: str | None = None
    last_line: int = 0


def used_width(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def read_records(
    lines: Iterable[str], number: int, dialect: Dialect, more: Callable[[], list[str]] = list
) -> Iterator[Record]:
    """The records that are not empty. A quoted cell that runs past the lines takes `more`, and those are read too."""
    waiting = deque(lines)

    def feed(taken: list[str]) -> Iterator[str]:
        while True:
            waiting.extend(() if waiting else more())
            if not waiting:
                return
            taken.append(waiting.popleft())
            yield taken[-1]

    while waiting:
        if not waiting[0]:
            waiting.popleft()
            number += 1
            continue
        taken: list[str] = []
        fault = None
        try:
            cells = dialect.split(feed(taken))
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                dialect.split(taken, strict=True)  # the lenient reader would let an open quote swallow rows
        except csv.Error:
            waiting.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].split(dialect.delimiter)
            # Between tabs, quotation marks are often plain text.
            fault = None if dialect.delimiter == "\t" else "has a quote that is never closed"
        if used_width(cells):
            yield Record(number, cells, fault, number + len(taken) - 1)
        number += len(taken)
