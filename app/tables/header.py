"""Where a grid of cells begins: its title rows, its header, and the names of its columns."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from app.cells import numbers
from app.cells.gaps import is_gap, is_number_gap
from app.cells.name_hints import label_rank
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.errors import counted, quoted
from app.options import ReadOptions
from app.schemas import Notice
from app.tables.records import Record, used_width

MAX_TITLE_ROWS = 50

# Says whether a first row is the header, or None if it cannot tell.
HeaderJudge = Callable[[list[str]], bool | None]


@dataclass(frozen=True)
class TableHead:
    header: list[str] | None  # as written in the file
    width: int
    first_line: int  # of the data
    sample: list[list[str]]  # the first sound rows
    notices: list[Notice]


def find_head(records: list[Record], options: ReadOptions, max_columns: int, judge: HeaderJudge | None) -> TableHead:
    """`records` are the first rows that are not empty."""
    records = [record for record in records if record.line > (options.skip_rows or 0)]
    if not records:
        raise Errors.empty_file("The file has no rows. Send a table with one example on each line.")
    length = usual_length(records)
    width = max(used_width(record.cells) for record in records if len(record.cells) == length)
    check_width(width, max_columns)
    start = _count_titles(records, width) if options.skip_rows is None else 0
    first, *rest = records[start:]
    body = [record.cells[:width] for record in rest if used_width(record.cells) <= width <= len(record.cells)]
    # numpy.savetxt writes its header as a comment.
    cells = first.cells[1:] if first.cells[0] == "#" and len(first.cells) == width + 1 else first.cells
    top = _with_row_names(cells, body, width)
    has_header = options.header
    if has_header is None and judge is not None:
        has_header = judge(top)
    if has_header is None:
        has_header = len(top) != len(first.cells) or _looks_like_header(top[:width], body)
    _check_head(records[:start], first, top, width, has_header, options)
    notices = _title_notices(records[:start])
    if not has_header:
        if options.header is None:
            message = f"Read line {first.line} as data, not as column names. Give `header` to change that."
            notices.insert(0, Warnings.header_guessed(message))
        return TableHead(None, width, first.line, [top[:width], *body] if len(top) >= width else body, notices)
    if not rest:
        raise Errors.no_rows(f"The file has a header on line {first.line}, but no rows below it.")
    header = [cell.strip() for cell in top[: max(width, used_width(top))]]
    body = [row for row in body if not repeats(header, row)]
    if len(top) > len(cells):
        message = "The header is one name short, so the first column was taken for row names, as R writes them."
        notices.append(Warnings.row_names_guessed(message))
    if len(rest) > 2 and body and body[0] == rest[0].cells[:width] and _is_second_header(body[0], body[1:]):
        message = f"Skipped line {rest[0].line}, which looks like a second header: {quoted(body[0], 4)}."
        notices.append(Warnings.second_header_skipped(message))
        return TableHead(header, len(header), rest[1].line, body[1:], notices)
    return TableHead(header, len(header), rest[0].line, body, notices)


def check_width(count: int, most: int) -> None:
    if count > most:
        raise Errors.too_many_columns(f"The file has {count:,} columns; the limit is {most:,} (SVM_MAX_COLUMNS).")


def repeats(header: list[str], cells: list[str]) -> bool:
    return all(a.strip().casefold() == b.casefold() for a, b in zip(cells, header, strict=False)) and len(cells) > 0


def _title_notices(titles: list[Record]) -> list[Notice]:
    if not titles:
        return []
    text = quoted([" ".join(titles[0].cells).strip()])
    message = f"Skipped {counted(len(titles), 'line')} above the table, from line {titles[0].line}: {text}."
    return [Warnings.title_skipped(message)]


def _is_second_header(cells: list[str], body: list[list[str]]) -> bool:
    """Longer names or units: words above the numbers, and no word that comes again below."""
    if not _all_words(cells) or len(cells) < 2:
        return False
    above_numbers = 0
    for place, cell in enumerate(cells[:200]):
        below = [row[place].strip() for row in body[:500] if not is_number_gap(row[place])]
        if not is_number_gap(cell):
            if cell.strip() in below:
                return False
            above_numbers += bool(below) and all(map(numbers.is_number, below[:50]))
    # A lone stray word in a row to score must not pass for one.
    has_labels = any(len({row[place] for row in body}) <= len(body) / 2 for place in (0, -1))
    words = [cell for cell in cells if cell.strip()]
    return above_numbers > 0 and (len(set(words)) > 1 if above_numbers > 1 else has_labels)


def usual_length(records: list[Record]) -> int:
    # Titles may outnumber the rows of a short table, so the last lines have most say.
    later = records[min(len(records) // 3, MAX_TITLE_ROWS) :]
    lengths = Counter(len(record.cells) for record in later)
    everywhere = Counter(len(record.cells) for record in records)
    return max(lengths, key=lambda length: (lengths[length] + everywhere[length], length))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _all_words(cells: list[str]) -> bool:
    return not any(map(numbers.is_number, cells[:500]))


def _count_titles(records: list[Record], width: int) -> int:
    top = records[:MAX_TITLE_ROWS]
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
        # A comment can be as long as a row, but so can a header that is written as one.
        comment = cells[0].startswith("#") and place + 1 < len(records) and records[place + 1].cells[0].startswith("#")
        comment = comment and _all_words(records[place + 1].cells[1:]) and _all_words(cells[1:2])
        if not (
            short
            or lone
            or unfinished
            or comment
            or (headed and (sparse or len(cells) != len(records[place + 1].cells)))
        ):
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
    if _all_words(cells) and not all(map(_all_words, body[:5])):
        body = [row for row in body if not repeats(cells, row)]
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
        below = [row[place].strip() for row in body[:500] if not is_number_gap(row[place])]
        if not below or is_gap(cell):
            continue
        if cell in below and not numbers.is_number(cell):
            evidence -= 1
        elif label_rank(cell) is not None and len(cell) > 1:
            evidence += len(cells)
        elif sum(map(numbers.is_quantity, below[:50])) > len(below[:50]) / 2:
            if not numbers.is_quantity(cell):
                evidence += not is_number_gap(cell)
            elif not (rising and cell.isdecimal() and _far_from(float(cell), below)):
                evidence -= 0.5
        elif len(set(below)) <= len(below) / 2:
            evidence += 0.4
    return evidence > 0 or (evidence == 0 and _all_words(cells))


def _far_from(value: float, cells: list[str]) -> bool:
    values = [number for cell in cells if not math.isnan(number := numbers.parse(cell, "."))]
    return len(values) > 2 and abs(value - max(values)) > 10 * (max(values) - min(values)) > 0


def _check_head(
    titles: list[Record], first: Record, top: list[str], width: int, has_header: bool, options: ReadOptions
) -> None:
    """Refuse a header that does not match its rows: the columns would get the wrong names."""
    if has_header:
        wrong = first if first.fault or len(top) < width else None
    else:
        wrong = titles[-1] if titles and options.header is None and _filled(titles[-1].cells) > 1 else None
    if wrong is not None:
        cause = wrong.fault or f"has {counted(used_width(wrong.cells), 'field')}, but the rows below have {width}"
        raise Errors.broken_row(
            f"Line {wrong.line} {cause}. Mend that line, quote any values that hold the separator, "
            "or give `delimiter` or `header`.",
            options=["delimiter", "header"],
        )


def column_names(header: list[str]) -> tuple[list[str], list[Notice]]:
    names: dict[str, None] = {}
    repeated = []
    taken = set(header)
    for position, written in enumerate(header, 1):
        name = " ".join(written.split()) or f"x{position}"
        if name in names or (not written and name in taken):
            repeated.append(name)
            while name in names or name in taken:
                name += f"_{position}"
        names[name] = None
    message = f"More than one column is named {quoted(repeated)}, so the later ones carry their position."
    return list(names), [Warnings.repeated_name(message, columns=repeated)] if repeated else []
