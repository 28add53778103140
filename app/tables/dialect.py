"""Detecting the delimiter and the quoting of a text table from its first lines."""

import re

from app.cells import dates, numbers
from app.tables.header import MAX_TITLE_ROWS, check_width, usual_length
from app.tables.records import SPACES, Dialect, read_records, used_width

# In order of preference when two fit equally well.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", SPACES: "runs of spaces"}
_LOOKS_UNSPLIT = re.compile(r"[\t;|,]|^[-+]?[\d.]+ +\S")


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
    if re.search(rf'(?m)\\"(?!$|{escaped_delimiter}|")', text):
        return Dialect(delimiter, '"', "\\")
    if delimiter == "\t" and len({line.count("\t") for line in lines[-len(lines) // 2 :] if line}) == 1:
        cells = [cell for line in lines for cell in line.split("\t") if cell.startswith('"')]
        if any(not re.fullmatch(r'"([^"]|"")*" *', cell) for cell in cells):
            return Dialect(delimiter, None)
    return Dialect(delimiter)
