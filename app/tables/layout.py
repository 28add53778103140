"""How a file was saved, inferred from its first lines: separator, title rows, header, decimal mark."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import clevercsv

from app.errors import BadData, TooLarge, counted, quoted
from app.model.names import is_gap
from app.options import ReadOptions
from app.schemas import Notice
from app.settings import TableLimits
from app.tables import numbers
from app.tables.records import SPACES, Dialect, Record, read_records, used_width
from app.tables.source import Source, as_utf8
from app.tables.vocabulary import label_rank

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 2**17, 30
_MAX_TITLE_ROWS = 50
# In order of preference when two fit equally well.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", SPACES: "runs of spaces"}
_UNSPLIT = re.compile(r"[\t;|,]|^[-+]?[\d.]+ +\S")

# Says whether a first row is the header, or None if it cannot tell.
HeaderJudge = Callable[[list[str]], bool | None]


@dataclass(frozen=True)
class Layout:
    source: Source
    dialect: Dialect
    decimal: str
    decimal_given: bool
    header: list[str] | None  # as written in the file
    names: list[str]  # unique, and never blank
    first_line: int  # of the data
    sample: list[list[str]]  # the first sound rows
    notices: list[Notice]

    @property
    def resolved(self) -> dict[str, Any]:
        return {
            "delimiter": self.dialect.delimiter,
            "decimal": self.decimal,
            "header": self.header is not None,
            "encoding": self.source.encoding,
        }


def infer_layout(
    source: Source,
    options: ReadOptions,
    limits: TableLimits,
    judge: HeaderJudge | None = None,
    usual_decimal: str | None = None,
) -> Layout:
    lines = _first_lines(source)
    dialect = _dialect(lines, options.delimiter, limits.max_columns)
    with source.text() as stream:
        for _ in lines:
            stream.readline()
        records = list(read_records(lines, 1, dialect, stream.readline))
    if not records:
        raise BadData("empty_file", "The file has no rows. Send a table with one example on each line.")
    length = _usual_length(records)
    width = max(used_width(record.cells) for record in records if len(record.cells) == length)
    if width > limits.max_columns:
        raise _too_many_columns(width, limits.max_columns)
    start = _count_titles(records, width)
    titles, (first, *rest) = records[:start], records[start:]
    body = [record.cells[:width] for record in rest if used_width(record.cells) <= width <= len(record.cells)]
    top = _with_row_names(first.cells, body, width)
    has_header = options.header
    if has_header is None and judge is not None:
        has_header = judge(top)
    if has_header is None:
        has_header = len(top) != len(first.cells) or _looks_like_header(top[:width], body)
    _check_top(titles, first, top, width, has_header, options)
    header = None
    if has_header:
        if not rest:
            raise BadData("no_rows", f"The file has a header on line {first.line}, but no rows below it.")
        header = [cell.strip() for cell in top[: max(width, used_width(top))]]
    elif len(top) >= width:
        body.insert(0, top[:width])
    decimal, doubt = (options.decimal, []) if options.decimal else _decimal_mark(body, dialect.delimiter, usual_decimal)
    names, renamed = _column_names(header or [""] * width)
    first_line = rest[0].line if has_header else first.line
    layout = Layout(source, dialect, decimal, bool(options.decimal), header, names, first_line, body, doubt + renamed)
    layout.notices[:0] = _guesses(layout, options, titles)
    if has_header and len(top) > len(first.cells):
        message = "The header is one name short, so the first column was taken for row names, as R writes them."
        layout.notices.append(Notice(code="row_names_guessed", message=message))
    return layout


def _first_lines(source: Source) -> list[str]:
    with source.text() as stream:
        lines = stream.readlines(_SAMPLE_CHARACTERS)
        while len(lines) < _SAMPLE_LINES and sum(map(len, lines)) < 2**22 and (line := stream.readline()):
            lines.append(line)
    text = "".join(lines)
    as_utf8(text, 1, source.encoding)
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", text)) > len(text) / 100:
        raise BadData("not_text", "The file is binary, not a text table. Send a CSV.")
    if re.match(r'\W?\s*(\[\s*[\[{]|\{\s*"|<[?!h])', text):
        raise BadData("not_a_table", "The file looks like JSON, XML or HTML, not a table. Send a CSV.")
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    return lines


def _dialect(lines: list[str], delimiter: str | None, max_columns: int) -> Dialect:
    head = [line for line in lines if line.strip()][: 4 * _MAX_TITLE_ROWS]
    for candidate in delimiter or ",;\t|":
        if head and (columns := min(line.count(candidate) for line in head[-3:])) > 2 * max_columns:
            raise _too_many_columns(columns + 1, max_columns)
    if delimiter is None:
        fits = {candidate: _fit(head, candidate) for candidate in _DELIMITERS}
        delimiter = max(fits, key=fits.__getitem__) if any(fits.values()) else ","
    text = "".join(head[-_SAMPLE_LINES:])[: 2**14]
    # Double quotes, doubled to escape them, need no finding.
    if ("'" in text and '"' not in text) or '\\"' in text:
        found = clevercsv.Sniffer().sniff(text, delimiters=[delimiter])
        if found is not None and found.delimiter == delimiter:
            escape = "\\" if found.escapechar == "\\" else None
            return Dialect(delimiter, "'" if found.quotechar == "'" else '"', escape)
    return Dialect(delimiter)


def _too_many_columns(count: int, most: int) -> TooLarge:
    return TooLarge("too_many_columns", f"The file has {count:,} columns; the limit is {most:,} (SVM_MAX_COLUMNS).")


def _fit(lines: list[str], delimiter: str) -> float:
    """How well a separator explains the lines: rows of one length, and cells that need no more splitting."""
    records = list(read_records(lines, 1, Dialect(delimiter)))
    length = _usual_length(records) if records else 0
    if length < 2:
        return 0.0
    rows = [record.cells for record in records if used_width(record.cells) <= length <= len(record.cells)]
    cells = [cell.strip() for row in rows[-20:] for cell in row[:100]]
    clean = sum(not _UNSPLIT.search(cell) or numbers.is_number(cell) for cell in cells)
    return len(rows) / len(records) * (0.2 + clean / len(cells))


def _usual_length(records: list[Record]) -> int:
    # Titles may outnumber the rows of a short table, so the last lines have most say.
    later = records[min(len(records) // 3, _MAX_TITLE_ROWS) :]
    lengths = Counter(len(record.cells) for record in later)
    everywhere = Counter(len(record.cells) for record in records)
    return max(lengths, key=lambda length: (lengths[length] + everywhere[length], length))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _all_words(cells: list[str]) -> bool:
    return not any(map(numbers.is_number, cells))


def _count_titles(records: list[Record], width: int) -> int:
    top = records[:_MAX_TITLE_ROWS]
    for place, record in enumerate(top):
        cells = record.cells
        short = len(cells) < width and (len(cells) < width - 1 or len(cells) == 1 or not _all_words(cells))
        lone = width > 1 and used_width(cells) == 1 and _all_words(cells)
        # A spreadsheet pads its title rows to the table's width.
        sparse = _filled(cells) <= width / 2 and not numbers.is_number(cells[0])
        # A title with separators in it can be as long as a row, but it is not what names the columns.
        headed = _heads_numbers(records[place + 1 : place + 6], width)
        unfinished = (
            used_width(cells) < width and _all_words(cells) and _heads_numbers(records[place + 1 : place + 3], width)
        )
        if not (short or lone or unfinished or (headed and (sparse or len(cells) != len(records[place + 1].cells)))):
            return place
    return 0


def _heads_numbers(records: list[Record], width: int) -> bool:
    """Whether one of these records is a full row of words, with numbers in the row below."""
    return any(
        _filled(record.cells) >= max(width - 1, 2) and _all_words(record.cells) and not _all_words(below.cells)
        for record, below in pairwise(records)
    )


def _with_row_names(cells: list[str], body: list[list[str]], width: int) -> list[str]:
    """R writes no name above its column of row names, so its header is one cell short."""
    names = [row[0] for row in body]
    if len(cells) != width - 1 or len(set(names)) != len(names) or not _all_words(cells):
        return cells
    counts = [int(name) for name in names if name.strip().isdecimal() and len(name) < 12]
    are_names = _all_words(names) or (len(counts) == len(names) and (1 in counts or counts == sorted(counts)))
    # R writes NA for a gap. A last column with empty cells is more likely notes beside the table.
    return ["", *cells] if are_names and all(row[-1].strip() for row in body) else cells


def _looks_like_header(cells: list[str], body: list[list[str]]) -> bool:
    cells = [cell.strip() for cell in cells]
    counting = [cell for cell in cells if cell][:-1]
    if not body:
        return _all_words(cells)
    if len(counting) > 2 and counting == [str(k) for k in range(len(counting))]:
        # pandas names columns 0, 1, 2, ...; as data, such a row would be a coincidence.
        return cells[-1] not in {row[-1].strip() for row in body} or len(counting) > 3
    # Years or wavelengths can name columns.
    steps = [int(cell) for cell in cells[:200] if cell.isdecimal() and len(cell) < 12]
    rising = len(steps) > 1 and steps == sorted(set(steps))
    evidence = 0.0
    for place, cell in enumerate(cells[:200]):
        below = [row[place].strip() for row in body[:500] if not numbers.is_number_gap(row[place])]
        if not below or is_gap(cell):
            continue
        if cell in below and not numbers.is_number(cell):
            evidence -= 1 if body.count(cells) == 0 or _all_words(body[0]) else -1
        elif label_rank(cell) is not None and len(cell) > 1:
            evidence += len(cells)
        elif sum(map(numbers.is_number, below[:50])) > len(below[:50]) / 2:
            if not numbers.is_number(cell):
                evidence += not numbers.is_number_gap(cell)
            elif not (rising and cell.isdecimal() and _far_from(float(cell), below)):
                evidence -= 0.5
        elif len(set(below)) <= len(below) / 2:
            evidence += 0.4
    return evidence > 0 or (evidence == 0 and _all_words(cells))


def _far_from(value: float, cells: list[str]) -> bool:
    values = [number for number in numbers.parse(cells, ".")[0].tolist() if not math.isnan(number)]
    return len(values) > 2 and abs(value - max(values)) > 10 * (max(values) - min(values)) > 0


def _check_top(
    titles: list[Record], first: Record, top: list[str], width: int, has_header: bool, options: ReadOptions
) -> None:
    """Refuse a header that does not match its rows: the columns would get the wrong names."""
    if has_header:
        wrong = first if first.fault or len(top) < width else None
    else:
        wrong = titles[-1] if titles and options.header is None and _filled(titles[-1].cells) > 1 else None
    if wrong is not None:
        cause = wrong.fault or f"has {counted(used_width(wrong.cells), 'field')}, but the rows below have {width}"
        raise BadData(
            "broken_row",
            f"Line {wrong.line} {cause}. Mend that line, quote any values that hold the separator, "
            "or give `delimiter` or `header`.",
        )


def _decimal_mark(body: list[list[str]], delimiter: str, usual: str | None) -> tuple[str, list[Notice]]:
    points, commas, either = numbers.count_marks(cell for row in body for cell in row)
    if points or commas or either is None:
        return ("," if commas > points else "."), []
    # Only values such as 1,234 were seen. A comma in a comma-separated file is seldom a decimal mark.
    decimal = "." if delimiter == "," else usual or ("," if "," in either else ".")
    if decimal == "." and "," not in either and delimiter != ";":
        return decimal, []
    value = numbers.parse([either], decimal)[0][0]
    other = numbers.other_mark(decimal)
    message = f"{either!r} can be read two ways, and was read as {value:g}. Give decimal={other!r} for the other."
    return decimal, [Notice(code="ambiguous_number", message=message)]


def _column_names(header: list[str]) -> tuple[list[str], list[Notice]]:
    names: dict[str, None] = {}
    repeated, taken = [], set(header)
    for position, written in enumerate(header, 1):
        name = " ".join(written.split()) or f"x{position}"
        if name in names or (not written and name in taken):
            repeated.append(name)
            while name in names or name in taken:
                name += f"_{position}"
        names[name] = None
    message = f"More than one column is named {quoted(repeated)}, so the later ones carry their position."
    return list(names), [Notice(code="repeated_name", message=message)] if repeated else []


def _guesses(layout: Layout, options: ReadOptions, titles: list[Record]) -> list[Notice]:
    """Warnings for whatever differs from a plain UTF-8 CSV with a header."""
    delimiter, encoding = layout.dialect.delimiter, layout.source.encoding
    guesses = {
        "encoding": encoding != "utf-8" and f"Read the text as {encoding}.",
        "delimiter": delimiter != "," and f"Split the columns at {_DELIMITERS.get(delimiter)}.",
        "decimal": layout.decimal != "." and "Read commas in numbers as decimal marks.",
        "header": layout.header is None and f"Read line {layout.first_line} as data, not as column names.",
    }
    notices = [
        Notice(code=f"{option}_guessed", message=f"{message} Give `{option}` to change that.")
        for option, message in guesses.items()
        if message and getattr(options, option) is None
    ]
    if titles:
        text = quoted([" ".join(titles[0].cells).strip()])
        message = f"Skipped {counted(len(titles), 'line')} above the table, from line {titles[0].line}: {text}."
        notices.append(Notice(code="title_skipped", message=message))
    return notices
