"""Excel workbooks. An error cell is a gap, and a formula is the value that was saved with it.

Every cell of a merged range has the range's value.
"""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from app.cells.batch import NUMBER_TYPES, Cell, Percent
from app.cells.names import match_names
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.errors import BadData, quoted
from app.settings import MB
from app.tables.batches import FileBatch
from app.tables.formats.xlsx_markup import bounding_box_cells, read_markup
from app.tables.source import Source, reporting_archive_errors
from app.tables.table import Table, first_rows

_RECALCULATE = (
    "Open the file in Excel or LibreOffice, recalculate it all (Ctrl+Alt+F9 or Ctrl+Shift+F9), and save it; "
    "or have the program that made it write the values."
)
_NOT_CALCULATED = f"formulas that were never calculated. {_RECALCULATE}"
_BYTES_PER_CELL = 32  # calamine holds a sheet as one rectangle


class Xlsx(Table):
    format = "xlsx"
    unused_options = ("delimiter", "encoding")
    unit = "Row"
    is_text = False

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.head.startswith(b"PK\x03\x04")

    def open(self) -> None:
        self._check_size()
        with _reporting_workbook_errors():
            self.source.seekable.seek(0)
            workbook = CalamineWorkbook.from_filelike(self.source.seekable)
            self._sheet = self._choose_sheet(workbook)
            self._percents, self._uncalculated, self._zero_columns = read_markup(
                zipfile.ZipFile(self.source.seekable), self._sheet.name
            )
            try:
                self.detect_layout(self._rows())
            except BadData:
                if self._uncalculated:
                    raise Errors.formulas_not_calculated(f"The sheet has {_NOT_CALCULATED}") from None
                raise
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
        """A column that is mostly such formulas cannot be used. A few, as in a totals row, only count as gaps."""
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

    def _check_size(self) -> None:
        """Refuse a workbook that needs too much memory: calamine allocates every cell between two distant ones."""
        with reporting_archive_errors():
            archive = zipfile.ZipFile(self.source.seekable)
            if "xl/workbook.xml" not in archive.namelist():
                raise Errors.not_a_table("The file is not an .xlsx workbook. Save it as .xlsx or CSV.")
            self.source.check_size(sum(member.file_size for member in archive.infolist()))
            sheets = [member for member in archive.infolist() if member.filename.endswith(".xml")]
            self._check_memory(max(member.file_size for member in sheets))  # the directory tells this at once
            for member in sheets:
                self._check_memory(_BYTES_PER_CELL * bounding_box_cells(archive, member.filename))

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
        raise Errors.broken_file(f"The Excel workbook cannot be read: {str(error)[:200]}.") from None
