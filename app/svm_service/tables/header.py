"""Where a grid of cells begins: its title rows, its header, and the names of its columns."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from svm_service.cells import dates, durations, numbers
from svm_service.cells.missing import is_missing, is_missing_number
from svm_service.cells.names import label_rank
from svm_service.errors import counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.schemas.options import ReadOptions
from svm_service.tables.records import MAX_TITLE_ROWS, Record, check_width, used_width, usual_length

MAX_ROWS = 5
_MAX_COLUMNS = 200  # that are looked at
_MIN_FOR_CATEGORIES = 12  # rows below, to know which values a column of categories takes
# Says whether a first row is the header, or None if it cannot tell.
HeaderJudge = Callable[[list[str]], bool | None]


def has_no_numbers(cells: list[str]) -> bool:
    return not any(map(numbers.is_number, cells[:500]))


def heads_groups(upper: list[str], lower: list[str], body: list[list[str]]) -> bool:
    """Whether `upper` names groups of the columns that `lower` names, as Q1 and Q2 each stand over Units, Price."""
    upper = [cell.strip() for cell in upper]
    lower = [cell.strip() for cell in lower]
    groups: dict[str, list[str]] = {}
    for group, name in zip(_spread(upper, lower), lower, strict=False):
        groups.setdefault(group, []).append(name)
    wide = [names for group, names in groups.items() if group and len(names) > 1]
    if not wide or any(len(set(names)) < len(names) or not all(names) for names in wide):
        return False
    repeats_names = len(wide) > 1 and len({*map(tuple, wide)}) < len(wide)
    if has_no_numbers(lower):
        recurs = any(_recurs(cell, _below(body, place)) for place, cell in enumerate(lower[:_MAX_COLUMNS]))
        return not recurs and (repeats_names or len(wide) > 1 or _is_merged(upper))
    # Years can be names too, but so alike are they to data that a heading must span both rows.
    return repeats_names and any(name in ("", group) for group, name in zip(upper, lower, strict=False) if group)


def stands_above_header(upper: list[str], lower: list[str]) -> bool:
    """Whether a row that is empty enough to be a title is needed: its cells are merged, or the names below repeat."""
    names = [cell.strip() for cell in lower if cell.strip()]
    return _is_merged(upper) or len(set(names)) < len(names)


def joined(upper: list[str], lower: list[str]) -> list[str]:
    pairs = zip(_spread([cell.strip() for cell in upper], lower), map(str.strip, lower), strict=False)
    return [name if f"{name} ".startswith(f"{group} ") else f"{group} {name}".strip() for group, name in pairs]


def unspread(row: list[str]) -> list[str]:
    """The row as a spreadsheet stores it, with a merged value only in its first cell."""
    return [cell if cell != before else "" for before, cell in pairwise(["", *row])]


def _is_merged(row: list[str]) -> bool:
    return any(cell.strip() and cell == after for cell, after in pairwise(row))


def _spread(upper: list[str], lower: list[str]) -> list[str]:
    """Each column's group. A CSV keeps a merged cell's value only in its first column, and blanks after it."""
    groups = (upper + [""] * len(lower))[: len(lower)]
    if _is_merged(upper):
        return groups
    starts = [place for place, cell in enumerate(groups) if cell]
    # Nothing shows where the last group ends, so it is taken to be as wide as the one before.
    last_end = 2 * starts[-1] - starts[-2] if len(starts) > 1 else len(lower)
    for start, end in pairwise([*starts, min(last_end, len(lower))]):
        if lower[start].strip():
            groups[start:end] = [groups[start]] * (end - start)
    return groups


def count_header_like(rows: list[list[str]]) -> int:
    """How many of the rows under a header hold units, questions or codes, and not data."""
    most = next((k for k, row in enumerate(rows[:MAX_ROWS]) if not has_no_numbers(row)), MAX_ROWS)
    for count in range(min(most, len(rows) - 2), 0, -1):
        if all(_fits_no_column(row, rows[count:]) for row in rows[:count]):
            return count
    return 0


def _fits_no_column(cells: list[str], body: list[list[str]]) -> bool:
    """Whether no cell recurs below, and some are words above measurements, or new values above a few categories."""
    above_measurements = 0
    above_categories = 0
    for place, cell in enumerate(cells[:_MAX_COLUMNS]):
        if is_missing_number(cell) or not (below := _below(body, place)):
            continue
        if _recurs(cell, below) or (_is_measurement(cell) and _is_measurement(below[0])):
            return False
        above_measurements += all(map(_is_measurement, below[:50]))
        counts = Counter(below).values()
        are_categories = len(below) >= _MIN_FOR_CATEGORIES and min(counts) > 1 and len(counts) <= len(below) / 4
        if are_categories and cell.strip() not in below:
            above_categories += 2 if cell.rstrip().endswith(("?", "}")) else 1  # a question, or a tool's code for it
    if above_measurements > 1:
        return len({cell for cell in cells if cell.strip()}) > 1  # ERR in every column is a failed row
    # One word above numbers may be a bad cell in a row to score, so it counts only if the table seems to have labels.
    has_label_column = any(len({row[place] for row in body}) <= len(body) / 2 for place in (0, -1))
    return len(cells) > 1 and (has_label_column if above_measurements else above_categories > 2)


def _recurs(cell: str, below: list[str]) -> bool:
    """A column of one value says nothing: survey tools write an option's name above the is_flag that repeat it."""
    return cell.strip() in below and len(set(below)) > 1


def _below(body: list[list[str]], place: int) -> list[str]:
    return [row[place].strip() for row in body[:500] if place < len(row) and not is_missing_number(row[place])]


def _is_measurement(cell: str) -> bool:
    return numbers.is_number(cell) or durations.parse(cell) is not None or dates.is_date(cell)


@dataclass(frozen=True)
class TableHead:
    """What the top of a file shows: its header if it has one, and where its data starts."""

    header: list[str] | None  # as written in the file
    width: int
    first_line: int  # of the data
    sample: list[list[str]]  # the first data rows that have the right number of cells
    notices: list[Notice]
    header_rows: Sequence[list[str]] = ()  # the single rows, if `header` joins several


def find_head(records: list[Record], options: ReadOptions, max_columns: int, judge: HeaderJudge | None) -> TableHead:
    """Find the title rows, the header and the first data row among a file's first non-empty records."""
    records = [record for record in records if record.line > (options.skip_rows or 0)]
    if not records:
        raise Errors.empty_file("The file has no rows. Send a table with one example on each line.")
    length = usual_length(records)
    width = max(used_width(record.cells) for record in records if len(record.cells) == length)
    check_width(width, max_columns)
    start = _count_title_rows(records, width) if options.skip_rows is None else 0
    start, stacked = _header_stack(records, start, width) if options.header is not False else (start, [])
    first, *rest = records[start + max(len(stacked) - 1, 0) :]
    if stacked:
        first = first._replace(cells=reduce(lambda lower, upper: joined(upper, lower), reversed(stacked)))
    body = [record.cells[:width] for record in rest if used_width(record.cells) <= width <= len(record.cells)]
    # numpy.savetxt writes its header as a comment.
    cells = first.cells[1:] if first.cells[0] == "#" and len(first.cells) == width + 1 else first.cells
    first_row = _with_row_names(cells, body, width)
    has_header = True if stacked else options.header
    if has_header is None and judge is not None:
        has_header = judge(first_row)
    if has_header is None:
        has_header = len(first_row) != len(first.cells) or _looks_like_header(first_row[:width], body)
    _check_head(records[:start], first, first_row, width, has_header, options)
    notices = _title_notices(records[:start])
    if not has_header:
        if options.header is None:
            message = f"Read line {first.line} as data, not as column names. Give `header` to change that."
            notices.insert(0, Warnings.header_guessed(message))
        return TableHead(
            None, width, first.line, [first_row[:width], *body] if len(first_row) >= width else body, notices
        )
    if not rest:
        raise Errors.no_rows(f"The file has a header on line {first.line}, but no rows below it.")
    header = [cell.strip() for cell in first_row[: max(width, used_width(first_row))]]
    body = [row for row in body if not repeats_header(header, row)]
    if len(first_row) > len(cells):
        message = "The header is one name short, so its names were given to the last columns. The first is 'x1'."
        notices.append(Warnings.row_names_guessed(message))
    skipped = count_header_like(body)
    if skipped and body[:skipped] == [record.cells[:width] for record in rest[:skipped]]:
        lines = (
            f"line {rest[0].line}, which looks"
            if skipped == 1
            else f"{skipped} lines from line {rest[0].line}, which look"
        )
        message = f"Skipped {lines} like a second header: {quoted(body[0], 4)}."
        notices.append(Warnings.second_header_skipped(message))
        rest = rest[skipped:]
        body = body[skipped:]
    single_rows = [*stacked, *map(unspread, stacked)]
    return TableHead(header, len(header), rest[0].line, body, notices, single_rows)


def _header_stack(records: list[Record], start: int, width: int) -> tuple[int, list[list[str]]]:
    """The rows of a header that groups its columns, and the place of the first. `start` and no rows for any other."""
    top = [(record.cells + [""] * width)[:width] for record in records[: start + 100]]

    def is_above_next(place: int) -> bool:
        """The next row may itself head groups, and then repeats its cells, so it is judged with the one below."""
        if place + 2 >= len(top):
            return False
        lower, *body = top[place + 1 :]
        if len(body) > 1 and heads_groups(lower, body[0], body[1:]):
            lower = joined(lower, body.pop(0))
        return heads_groups(top[place], lower, body)

    while start and used_width(top[start - 1]) > 1 and stands_above_header(top[start - 1], top[start]):
        if not is_above_next(start - 1):
            break
        start -= 1
    end = start
    while end - start < MAX_ROWS and is_above_next(end):
        end += 1
    return start, top[start : end + 1] if end > start else []


def repeats_header(header: list[str], cells: list[str]) -> bool:
    """Whether a row is a copy of the header, ignoring case and surrounding spaces."""
    return all(a.strip().casefold() == b.casefold() for a, b in zip(cells, header, strict=False)) and len(cells) > 0


def _title_notices(titles: list[Record]) -> list[Notice]:
    if not titles:
        return []
    text = quoted([" ".join(titles[0].cells).strip()])
    message = f"Skipped {counted(len(titles), 'line')} above the table, from line {titles[0].line}: {text}."
    return [Warnings.title_skipped(message)]


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _count_title_rows(records: list[Record], width: int) -> int:
    """How many records at the top are titles or comments, and so not part of the table."""
    top = records[:MAX_TITLE_ROWS]
    for place, record in enumerate(top):
        cells = record.cells
        is_short = len(cells) < width and (len(cells) < width - 1 or len(cells) == 1 or not has_no_numbers(cells))
        is_one_cell = width > 1 and used_width(cells) == 1 and has_no_numbers(cells)
        # A spreadsheet pads its title rows to the table's width.
        is_half_empty = _count_filled(cells) <= width / 2 and not numbers.is_number(cells[0])
        # A title with separators in it can be as long as a row, but it is not what names the columns.
        is_above_header = _has_header_above_numbers(records[place + 1 : place + 6], width)
        is_partial_header = (
            used_width(cells) < width
            and has_no_numbers(cells)
            and _has_header_above_numbers(records[place + 1 : place + 3], width)
        )
        # A comment can be as long as a row, but so can a header that is written as one.
        is_comment = (
            cells[0].startswith("#") and place + 1 < len(records) and records[place + 1].cells[0].startswith("#")
        )
        is_comment = is_comment and has_no_numbers(records[place + 1].cells[1:]) and has_no_numbers(cells[1:2])
        if not (
            is_short
            or is_one_cell
            or is_partial_header
            or is_comment
            or (is_above_header and (is_half_empty or len(cells) != len(records[place + 1].cells)))
        ):
            return place
    return 0


def _has_header_above_numbers(records: list[Record], width: int) -> bool:
    """Whether one of these records is a full row of words, with numbers in the row below."""
    return any(
        _count_filled(record.cells) >= max(width - 1, 2)
        and has_no_numbers(record.cells)
        and not has_no_numbers(below.cells)
        for record, below in pairwise(records)
    )


def _with_row_names(cells: list[str], body: list[list[str]], width: int) -> list[str]:
    """The first row, with a blank name put in front if it is a header that leaves row names or labels unnamed."""
    names = [row[0] for row in body]
    if len(cells) != width - 1 or not has_no_numbers(cells):
        return cells
    # Repeated words are labels. Were the last column words too, it might as well be the one that lacks its name.
    if len(set(names)) != len(names) and not (
        has_no_numbers(names) and all(numbers.is_number(row[-1]) for row in body[:50])
    ):
        return cells
    row_numbers = [int(name) for name in names if name.strip().isdecimal() and len(name) < 12]
    are_names = has_no_numbers(names) or (
        len(row_numbers) == len(names) and (1 in row_numbers or row_numbers == sorted(row_numbers))
    )
    # R writes NA for a missing value. A last column with empty cells is more likely notes beside the table.
    return ["", *cells] if are_names and all(row[-1].strip() for row in body) else cells


def _looks_like_header(cells: list[str], body: list[list[str]]) -> bool:
    """Whether the first row names the columns, judged by how each of its cells differs from those below it."""
    cells = [cell.strip() for cell in cells]
    if has_no_numbers(cells) and not all(map(has_no_numbers, body[:5])):
        body = [row for row in body if not repeats_header(cells, row)]
    if len(cells) == 1 and cells[0].count(" ") > 2 and not cells[0].endswith("?"):
        return False  # the first of a list of messages
    leading_names = [cell for cell in cells if cell][:-1]
    if not body:
        return has_no_numbers(cells)
    if len(leading_names) > 2 and leading_names == [str(k) for k in range(len(leading_names))]:
        # pandas names columns 0, 1, 2, ...; as data, such a row would be a coincidence.
        return cells[-1] not in {row[-1].strip() for row in body} or len(leading_names) > 3
    # Years or wavelengths can name columns.
    integers = [int(cell) for cell in cells[:200] if cell.isdecimal() and len(cell) < 12]
    are_increasing = len(integers) > 1 and integers == sorted(set(integers))
    evidence = 0.0
    for place, cell in enumerate(cells[:200]):
        below = [row[place].strip() for row in body[:500] if not is_missing_number(row[place])]
        if not below or is_missing(cell):
            continue
        if cell in below and not numbers.is_number(cell):
            evidence -= 1
        elif label_rank(cell) is not None and len(cell) > 1:
            evidence += len(cells)
        elif sum(map(numbers.is_quantity, below[:50])) > len(below[:50]) / 2:
            if not numbers.is_quantity(cell):
                evidence += not is_missing_number(cell)
            elif not (are_increasing and cell.isdecimal() and _is_far_from(float(cell), below)):
                evidence -= 0.5
        elif len(set(below)) <= len(below) / 2:
            evidence += 0.4
    return evidence > 0 or (evidence == 0 and has_no_numbers(cells))


def _is_far_from(value: float, cells: list[str]) -> bool:
    values = [number for cell in cells if not math.isnan(number := numbers.parse(cell, "."))]
    return len(values) > 2 and abs(value - max(values)) > 10 * (max(values) - min(values)) > 0


def _check_head(
    titles: list[Record], first: Record, first_row: list[str], width: int, has_header: bool, options: ReadOptions
) -> None:
    """Refuse a header that does not match its rows: the columns would get the wrong names."""
    if has_header:
        wrong = first if first.fault or len(first_row) < width else None
    else:
        wrong = titles[-1] if titles and options.header is None and _count_filled(titles[-1].cells) > 1 else None
    if wrong is not None:
        cause = wrong.fault or f"has {counted(used_width(wrong.cells), 'field')}, but the rows below have {width}"
        raise Errors.broken_row(
            f"Line {wrong.line} {cause}. Mend that line, quote any values that hold the separator, "
            "or give `delimiter` or `header`.",
            options=["delimiter", "header"],
        )


def column_names(header: list[str]) -> tuple[list[str], list[Notice]]:
    """A unique, non-blank name for each column, and a notice if the header repeats any."""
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
