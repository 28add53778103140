"""Splitting lines into records of cells, and detecting the delimiter and the quoting by which to do it."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from svm_service.cells import dates, numbers
from svm_service.errors.codes import Errors
from svm_service.tables.source import LONGEST_LINE

SPACES = " "  # as a delimiter, any run of spaces and tabs
# In order of preference when two fit equally well.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", SPACES: "runs of spaces"}
_LOOKS_UNSPLIT = re.compile(r"[\t;|,]|^[-+]?[\d.]+ +\S")
MAX_TITLE_ROWS = 50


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
    lines: Sequence[str] = ()  # as written, if a quoted cell spans several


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
        if '\\"' in unread[0] and not dialect.escape:
            unread[0] = _with_doubled_quotes(unread[0], dialect.delimiter)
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
            yield Record(line_number, cells, fault, taken if len(taken) > 1 else ())
        line_number += len(taken)


def _with_doubled_quotes(line: str, delimiter: str) -> str:
    """Spark writes a quote in a cell as \\", and a file may have its first one anywhere."""
    mark = re.escape(delimiter)

    def is_row(inside_quotes: str) -> bool:
        cell = rf'(?:"(?:{inside_quotes})*+"|[^"{mark}]*+)'
        return bool(re.fullmatch(rf"{cell}(?:{mark}{cell})*+", line))

    if is_row('[^"]|""') or not is_row(r'[^"\\]|\\.'):
        return line
    unescaped = partial(re.sub, r'\\(["\\])', lambda found: found[1].replace('"', '""'))
    return re.sub(r'"(?:[^"\\]|\\.)*+"', lambda cell: unescaped(cell[0]), line)


def find_dialect(lines: list[str], delimiter: str | None, max_columns: int) -> Dialect:
    head = [line for line in lines if line.strip()][: 4 * MAX_TITLE_ROWS]
    for candidate in delimiter or ",;\t|":
        if head and (count := min(line.count(candidate) for line in head[-3:])) > 2 * max_columns:
            check_width(count + 1, max_columns)
    if delimiter is None:
        scores = {candidate: _delimiter_score(head, candidate) for candidate in DELIMITERS}
        # Only a separator that is in the header can be right, if one splits the header just as it does every row.
        if any(_splits_all_alike(head, candidate) for candidate in scores if scores[candidate] and candidate != SPACES):
            scores = {candidate: score * _splits_header(head, candidate) for candidate, score in scores.items()}
        delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else ","
    return _detect_quoting(lines, head, delimiter)


def _splits_all_alike(lines: list[str], delimiter: str) -> bool:
    return len(lines) > 2 and len({len(record.cells) for record in read_records(lines, 1, Dialect(delimiter))}) == 1


def _splits_header(lines: list[str], delimiter: str) -> bool:
    """Whether it gives the first line as many cells as the usual one, or the one fewer of a header from R."""
    records = list(read_records(lines, 1, Dialect(delimiter)))
    return bool(records) and len(records[0].cells) >= max(2, usual_length(records) - 1)


def _delimiter_score(lines: list[str], delimiter: str) -> float:
    """Higher for a delimiter that gives rows of one length, and cells that need no more splitting. 0 rules it out."""
    if not any(delimiter in line or (delimiter == SPACES and "\t" in line) for line in lines):
        return 0.0
    records = list(read_records(lines, 1, Dialect(delimiter)))
    length = usual_length(records) if records else 0
    if length < 2:
        return 0.0
    rows = [record.cells for record in records if used_width(record.cells) <= length <= len(record.cells)]
    if delimiter == SPACES:
        rows = [row for row in rows if len(row) == length]
    cells = [cell.strip() for row in rows[-20:] for cell in row[:100]]
    # A cell that holds the separator itself was quoted on purpose.
    unsplit = (cell for cell in cells if _LOOKS_UNSPLIT.search(cell) and delimiter not in cell)
    clean = len(cells) - sum(not (numbers.is_quantity(cell) or dates.is_date(cell)) for cell in unsplit)
    return len(rows) / len(records) * (0.2 + clean / len(cells))


def _detect_quoting(lines: list[str], head: list[str], delimiter: str) -> Dialect:
    """The dialect with this delimiter, and the quote and escape characters that the lines appear to use."""
    text = "\n".join(head)
    escaped_delimiter = re.escape(delimiter)
    if '"' not in text:
        # Single quotes count only if every one that opens a cell also closes one.
        opened = re.findall(rf"(?m)(?:^|{escaped_delimiter}) *'", text)
        closed = re.findall(rf"(?m)(?:^|{escaped_delimiter}) *'(?:[^'\\\n]|''|\\.)*' *(?=$|{escaped_delimiter})", text)
        if opened and len(closed) >= 0.9 * len(opened):
            return Dialect(delimiter, "'", "\\" if "\\'" in text else None)
    # Only where such a cell spans lines must the whole file be read that way, which also unescapes a path's backslash.
    escaping = (line for line in head if re.search(rf'\\"(?!$|{escaped_delimiter}|")', line))
    if any(
        _with_doubled_quotes(line, delimiter) == line and line.replace('\\"', "").count('"') % 2 for line in escaping
    ):
        return Dialect(delimiter, '"', "\\")
    if delimiter == "\t" and len({line.count("\t") for line in lines[-len(lines) // 2 :] if line}) == 1:
        cells = [cell for line in lines for cell in line.split("\t") if cell.startswith('"')]
        if any(not re.fullmatch(r'"([^"]|"")*" *', cell) for cell in cells):
            return Dialect(delimiter, None)
    return Dialect(delimiter)


def check_width(count: int, limit: int) -> None:
    if count > limit:
        raise Errors.too_many_columns(f"The file has {count:,} columns; the limit is {limit:,} (SVM_MAX_COLUMNS).")


def usual_length(records: list[Record]) -> int:
    """The most common number of cells in a record."""
    # Titles may outnumber the rows of a short table, so the later records count twice.
    later = records[min(len(records) // 3, MAX_TITLE_ROWS) :]
    lengths = Counter(len(record.cells) for record in later)
    everywhere = Counter(len(record.cells) for record in records)
    return max(lengths, key=lambda length: (lengths[length] + everywhere[length], length))
