"""Lines into records of cells, each with its line number. A broken quote spoils only its own line."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

SPACES = " "  # as a delimiter, any run of spaces and tabs


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def reader(self, lines: Iterator[str] | list[str], strict: bool = False) -> Any:
        if self.delimiter == SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape,
            skipinitialspace=True, strict=strict,
        )  # fmt: skip


class Record(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None


def used_width(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def read_records(
    lines: list[str], first_line: int, dialect: Dialect, more: Callable[[], str] = str
) -> Iterator[Record]:
    """The records that are not empty. A quoted cell that runs on takes `more` lines into `lines`."""

    def feed(at: int) -> Iterator[str]:
        while at < len(lines) or (line := more()):
            if at == len(lines):
                lines.append(line)
            yield lines[at]
            at += 1

    at = 0
    while at < len(lines):
        base, reader = at, dialect.reader(feed(at))
        try:
            while at < len(lines):
                cells = next(reader)
                end = base + reader.line_num
                if end > at + 1 or (end == len(lines) and lines[at].count(dialect.quote) % 2):
                    # The lenient reader would let an open quote swallow the rows below it.
                    list(dialect.reader(lines[at:end], strict=True))
                if used_width(cells):
                    yield Record(first_line + at, cells)
                at = end
        except csv.Error:
            fault = "has a quote that is never closed, or a cell of over 131,072 characters"
            yield Record(first_line + at, lines[at].rstrip("\n").split(dialect.delimiter), fault)
            at += 1
