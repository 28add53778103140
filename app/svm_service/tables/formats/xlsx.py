"""Workbooks of Excel, new and old, and of OpenDocument.

An error cell is a missing value, and a formula is the value that was saved with it.
Every cell of a merged range has the range's value.

calamine does not tell a sheet's extent, its percent formats, or its formulas with no value. For those the XML is
searched with patterns, because parsing it in Python would cost ten times the whole reading.
"""

import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, time
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from svm_service.cells.batch import NUMBER_TYPES, Cell, Percent
from svm_service.cells.names import match_names
from svm_service.errors import BadData, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.limits import MB
from svm_service.tables.archives import USUAL_METHODS
from svm_service.tables.batches import FileBatch
from svm_service.tables.source import Source, reporting_archive_errors
from svm_service.tables.table import Table, first_rows

Marked = dict[int, list[int]]  # for each row, counted from 1, some of its columns, counted from 0
_CELL = rb"<(?:\w+:)?c\b"
_FILLED_CELL = re.compile(_CELL + rb'[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA_TAG = re.compile(rb"f[ >/](?:(?<=<f.)|(?<=:f.))")  # begins with a letter, which is quicker to search for
_FORMULA_CELL = re.compile(
    _CELL
    + rb'(?=[^>]*? r="([A-Z]+)(\d+)")([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?'
)
_BUILT_IN_PERCENTS = {"9", "10"}
_LITERAL_IN_FORMAT = re.compile(r'"[^"]*"|\\.|_.|\[[^\]]*\]')
_LONGEST_ROW = 16 * MB
_RECALCULATE = (
    "Open the file in Excel or LibreOffice, recalculate it all (Ctrl+Alt+F9 or Ctrl+Shift+F9), and save it; "
    "or have the program that made it write the values."
)
_NOT_CALCULATED = f"formulas that were never calculated. {_RECALCULATE}"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ODS_TAG = re.compile(rb"<table:table-row([^>]*)>|<table:(?:covered-)?table-cell([^>]*)>|</table:table>")
_REPEATED = re.compile(rb'-repeated="(\d{1,12})')
_BYTES_PER_CELL = 32  # calamine holds a sheet as one rectangle


def bounding_box_cells(archive: zipfile.ZipFile, path: str) -> int:
    """The number of cells in the rectangle from A1 to a sheet's last filled row and column."""
    rows = columns = 0
    for piece in _pieces(archive, path):
        if found := _FILLED_CELL.findall(piece):
            letters, numbers = zip(*found, strict=True)
            columns = max(columns, 1 + _column_of(max(set(letters), key=lambda name: (len(name), name))))
            rows = max(rows, *(int(number[:12]) for number in set(numbers)))
    return rows * columns


def ods_cells(archive: zipfile.ZipFile) -> int:
    """The same for all sheets of an OpenDocument file, where one tag can stand for a million rows."""
    total = rows = columns = row = column = 0
    for piece in _pieces(archive, "content.xml"):
        for tag in _ODS_TAG.finditer(piece):
            count = int(found[1]) if (found := _REPEATED.search(tag[0])) else 1
            if tag[1] is not None:
                row, column = row + count, 0
            elif tag[2] is None:
                total, rows, columns, row = total + rows * columns, 0, 0, 0
            else:
                column += count
                rows, columns = (row, max(columns, column)) if b"value" in tag[2] else (rows, columns)
    return total + rows * columns


class Markup(NamedTuple):
    percents: Marked
    uncalculated: Marked  # formulas that have no value
    zero_columns: list[int]  # whose formulas all give 0, which a spreadsheet may have kept without calculating


def read_markup(archive: zipfile.ZipFile, sheet_name: str) -> Markup:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    styles = b"|".join(_percent_styles(archive))
    percent_cell = re.compile(_CELL + rb'(?=[^>]* s="(?:%s)")[^>]* r="([A-Z]+)(\d+)"' % styles)
    # XlsxWriter stores 0 for every formula, and asks for them all to be calculated when the file is opened.
    zero_is_a_stand_in = any(tag.get("fullCalcOnLoad") in ("1", "true") for tag in workbook.iterfind("{*}calcPr"))
    percents: Marked = defaultdict(list)
    valueless: dict[bytes, list[int]] = defaultdict(list)
    values: dict[bytes, Counter[bool]] = defaultdict(Counter)  # by whether they are 0
    for piece in _pieces(archive, _sheet_path(archive, workbook, sheet_name)):
        for letters, row in percent_cell.findall(piece) if styles else ():
            percents[int(row)].append(_column_of(letters))
        for letters, row, attributes, value in _FORMULA_CELL.findall(piece) if _FORMULA_TAG.search(piece) else ():
            if (value == b"0" and zero_is_a_stand_in) or not (value or b't="str"' in attributes):
                valueless[letters].append(int(row))
            else:
                values[letters][value == b"0"] += 1
    uncalculated: Marked = defaultdict(list)
    for letters in valueless.keys() - values.keys():
        for row in valueless[letters]:
            uncalculated[row].append(_column_of(letters))
    zeros = [_column_of(letters) for letters, counts in values.items() if counts[True] > 1 and not counts[False]]
    return Markup(percents, uncalculated, zeros)


def _sheet_path(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    ids = [value for key, value in sheets[name].items() if key.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return posixpath.normpath(posixpath.join("/xl", targets[ids[0]])).lstrip("/")


def _percent_styles(archive: zipfile.ZipFile) -> list[bytes]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {tag.get("numFmtId"): tag.get("formatCode", "") for tag in styles.iterfind("{*}numFmts/{*}numFmt")}
    percents = _BUILT_IN_PERCENTS | {key for key, code in formats.items() if "%" in _LITERAL_IN_FORMAT.sub("", code)}
    return [b"%d" % k for k, tag in enumerate(styles.iterfind("{*}cellXfs/{*}xf")) if tag.get("numFmtId") in percents]


def _pieces(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    """A sheet's XML, cut between rows."""
    rest = b""
    with archive.open(path) as sheet:
        while more := sheet.read(MB // 4):
            rest += more
            end = rest.rfind(b"row>", -len(more) - 4) + 1 or (len(rest) if len(rest) > _LONGEST_ROW else 0)
            yield rest[:end]
            rest = rest[end:]
    yield rest


def _column_of(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters[:8])))) - 1


class Xlsx(Table):
    format = "xlsx"
    unused_options = ("delimiter", "encoding")
    unit = "Row"
    is_text = False

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith((b"PK\x03\x04", _OLD_EXCEL))

    def open(self) -> None:
        is_xlsx = not self.source.head.startswith(_OLD_EXCEL) and self._check_size()
        with _reporting_workbook_errors():
            self.source.seekable.seek(0)
            workbook = CalamineWorkbook.from_filelike(self.source.seekable)
            self._sheet = self._choose_sheet(workbook)
            self._percents, self._uncalculated, self._zero_columns = (
                read_markup(zipfile.ZipFile(self.source.seekable), self._sheet.name) if is_xlsx else ({}, {}, [])
            )
            try:
                self.detect_layout(self._rows())
            except BadData:
                if self._uncalculated:
                    raise Errors.formulas_not_calculated(f"The sheet has {_NOT_CALCULATED}") from None
                raise
        self.style = replace(self.style, is_workbook=True)
        self._report_uncalculated()
        is_blank = [not (self.header or self.sample[0])[place] for place in range(len(self.names))]
        empties = [k for k in range(2, len(is_blank) - 2) if is_blank[k] and not any(row[k] for row in self.sample)]
        if empties:
            message = (
                f"Column {empties[0] + 1} is empty, so this may be two tables side by side. They were read as one."
            )
            self.add_notice(Warnings.several_tables(message))

    def read(self) -> Iterator[FileBatch]:
        with _reporting_workbook_errors():
            yield from self.value_batches(self._rows())

    def _rows(self) -> Iterator[tuple[int, list[Cell]]]:
        left = (self._sheet.start or (0, 0))[1]
        starting = defaultdict(list)
        for (top, first), (bottom, last) in self._sheet.merged_cell_ranges or ():
            if first >= left:
                starting[top + 1].append((first - left, last - left + 1, bottom + 1))
        merged: list[tuple[int, int, int, Cell]] = []  # from column, up to column, down to row, and the value
        for number, cells in _stored_rows(self._sheet):
            for column in self._percents.get(number, ()):
                if left <= column < left + len(cells) and type(cells[column - left]) in NUMBER_TYPES:
                    cells[column - left] = Percent(cells[column - left])
            for column in self._uncalculated.get(number, ()):
                if left <= column < left + len(cells):
                    cells[column - left] = ""
            if merged or number in starting:
                merged += [(*span, cells[span[0]]) for span in starting.get(number, ()) if span[0] < len(cells)]
                _spread(merged, cells)
                merged = [span for span in merged if span[2] > number][: len(cells)]
            yield number, cells

    def _report_uncalculated(self) -> None:
        """A column that is mostly such formulas cannot be used. A few, as in a totals row, only count as missing."""
        left = (self._sheet.start or (0, 0))[1]
        counts = Counter(column - left for columns in self._uncalculated.values() for column in columns)
        rows = (self._sheet.end or (0, 0))[0] + 2 - self.first_line
        names = {place: self.names[place] for place in sorted(counts) if 0 <= place < len(self.names)}
        for place, name in names.items():
            if counts[place] > rows / 2:
                self.faults[place] = Errors.formulas_not_calculated(f"{name!r} has {_NOT_CALCULATED}", columns=[name])
        if zeros := [name for place, name in enumerate(self.names) if left + place in self._zero_columns]:
            message = (
                f"Every formula in {quoted(zeros)} gives 0, so they may never have been calculated. {_RECALCULATE}"
            )
            self.add_notice(Warnings.formulas_not_calculated(message, columns=zeros))
        if names:
            message = f"Read as empty: in {quoted([*names.values()])}, {_NOT_CALCULATED}"
            self.add_notice(Warnings.formulas_not_calculated(message, columns=names.values()))

    @property
    def resolved(self) -> dict[str, Any]:
        return super().resolved | {"sheet": self._sheet.name}

    def _check_size(self) -> bool:
        """Refuse a workbook that needs too much memory: calamine allocates every cell between two distant ones.

        Returns whether it is an .xlsx.
        """
        with reporting_archive_errors():
            archive = zipfile.ZipFile(self.source.seekable)
            is_xlsx, is_ods = (name in archive.namelist() for name in ("xl/workbook.xml", "content.xml"))
            if not (is_xlsx or is_ods):
                raise Errors.not_a_table("The file is no .xlsx, .xls or .ods workbook. Save it as one, or as CSV.")
            if any(member.compress_type not in USUAL_METHODS for member in archive.infolist()):
                raise Errors.broken_zip("The workbook is packed by a method that Excel does not use. Save it again.")
            self.source.check_size(sum(member.file_size for member in archive.infolist()))
            sheets = [member for member in archive.infolist() if member.filename.endswith(".xml")]
            self._check_memory(max(member.file_size for member in sheets))  # the directory tells this at once
            for member in sheets:
                self._check_memory(_BYTES_PER_CELL * bounding_box_cells(archive, member.filename))
            self._check_memory(0 if is_xlsx else _BYTES_PER_CELL * ods_cells(archive))
        return is_xlsx

    def _check_memory(self, needed: int) -> None:
        if needed > (limit := min(self.source.limits.whole_file_memory, self.source.limits.max_upload_mb * MB * 2)):
            raise Errors.upload_too_large(
                f"A sheet needs {needed / MB:,.0f} MB to read, and {limit / MB:,.0f} MB is the most here. "
                "Delete any cells far from the table, or save it as CSV or Parquet."
            )

    def _choose_sheet(self, workbook: CalamineWorkbook) -> CalamineSheet:
        names = workbook.sheet_names
        if (wanted := self.options.sheet) is not None:
            place = match_names([wanted], names)[0]
            if place is None and wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(names):
                place = int(wanted) - 1
            if place is None:
                raise Errors.unknown_sheet(f"`sheet` names {quoted([wanted])}, but the sheets are {quoted(names)}.")
            return workbook.get_sheet_by_index(place)
        sheets = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ] or names
        if len(sheets) > 1:
            heights = {name: _count_table_rows(workbook.get_sheet_by_name(name)) for name in sheets}
            # A cover sheet can have a few rows of two cells, which is no table beside a real one.
            tables = [name for name, depth in heights.items() if depth >= 2]
            sheets = [name for name in tables if heights[name] > 5 or max(heights.values()) < 20] or sheets
            if others := [name for name in tables if name != sheets[0]]:
                message = f"Read the sheet {sheets[0]!r}, though there is a table on {quoted(others)} too. See `sheet`."
                self.add_notice(Warnings.several_tables(message, options=["sheet"]))
        return workbook.get_sheet_by_name(sheets[0])


def _spread(merged: list[tuple[int, int, int, Cell]], cells: list[Cell]) -> None:
    """Give each merged range's value to its cells in this row. A title that is alone in its row stays one cell."""
    for first, _, _, value in merged:
        cells[first] = value
    if len(cells) - cells.count("") > 1:
        for first, end, _, value in merged:
            cells[first:end] = [value] * len(cells[first:end])


def _stored_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Cell]]]:
    if sheet.start is not None:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, [_cell(cell) for cell in cells]


def _cell(cell: Cell) -> Cell:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    if type(cell) is datetime and cell.time() == time():
        return cell.date()
    return cell


def _count_table_rows(sheet: CalamineSheet) -> int:
    """How many of a sheet's first rows have two or more filled cells."""
    return sum(sum(cell != "" for cell in cells) > 1 for _, cells in first_rows(_stored_rows(sheet)))


@contextmanager
def _reporting_workbook_errors() -> Iterator[None]:
    try:
        yield
    except (CalamineError, ParseError, LookupError) as error:
        if isinstance(error, PasswordError):
            raise Errors.not_a_table("The workbook has a password. Save it without one.") from None
        raise Errors.broken_file(f"The workbook cannot be read: {str(error)[:200]}.") from None
