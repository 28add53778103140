"""Headers of more than one row: groups such as Q1 above the names, and units or questions below them."""

from collections import Counter
from itertools import pairwise

from app.cells import dates, durations, numbers
from app.cells.gaps import is_number_gap

MAX_ROWS = 5
_MAX_COLUMNS = 200  # that are looked at
_MIN_FOR_CATEGORIES = 12  # rows below, to know which values a column of categories takes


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
        if is_number_gap(cell) or not (below := _below(body, place)):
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
    """A column of one value says nothing: survey tools write an option's name above the ticks that repeat it."""
    return cell.strip() in below and len(set(below)) > 1


def _below(body: list[list[str]], place: int) -> list[str]:
    return [row[place].strip() for row in body[:500] if place < len(row) and not is_number_gap(row[place])]


def _is_measurement(cell: str) -> bool:
    return numbers.is_number(cell) or durations.parse(cell) is not None or dates.is_date(cell)
