"""Excel workbooks. An error cell is a gap, and a formula is the value that was saved with it."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from app.cells.batch import Cell
from app.cells.names import match_names
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.errors import quoted
from app.settings import MB
from app.tables.batches import FileBatch
from app.tables.source import Source, reporting_archive_errors
from app.tables.table import Table, first_rows

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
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
            self.detect_layout(_rows(self._sheet))
        is_blank = [not (self.header or self.sample[0])[place] for place in range(len(self.names))]
        empties = [k for k in range(2, len(is_blank) - 2) if is_blank[k] and not any(row[k] for row in self.sample)]
        if empties:
            message = (
                f"Column {empties[0] + 1} is empty, so this may be two tables side by side. They were read as one."
            )
            self.add_notice(Warnings.several_tables(message))

    def read(self) -> Iterator[FileBatch]:
        with _reporting_workbook_errors():
            yield from self.value_batches(_rows(self._sheet))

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
            needed = 0
            for member in archive.infolist():
                if member.filename.endswith(".xml"):
                    needed = max(needed, member.file_size, _BYTES_PER_CELL * _bounding_box_cells(archive, member))
        if needed > (limit := min(self.source.limits.whole_file_memory, self.source.limits.max_upload_mb * MB * 2)):
            raise Errors.upload_too_large(
                f"A sheet needs {needed / MB:,.0f} MB to read, and {limit / MB:,.0f} MB is the most here. "
                "Delete any cells far from the table, or save it as CSV or Parquet."
            )

    def _choose_sheet(self, workbook: CalamineWorkbook) -> CalamineSheet:
        names = workbook.sheet_names
        if (wanted := self.options.sheet) is not None:
            place = match_names([wanted], names)[0]
            if place is None and wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(names):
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


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Cell]]]:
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
    return sum(sum(cell != "" for cell in cells) > 1 for _, cells in first_rows(_rows(sheet)))


def _bounding_box_cells(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """The number of cells in the rectangle from A1 to a sheet's last filled row and column."""
    rows = columns = 0
    rest = b""
    with archive.open(member) as sheet:
        while piece := sheet.read(MB // 4):
            if found := _FILLED_CELL.findall(rest + piece):
                letters, numbers = zip(*found, strict=True)
                last = max(set(letters), key=lambda name: (len(name), name))[:8]
                columns = max(columns, sum((letter - 64) * 26**k for k, letter in enumerate(reversed(last))))
                rows = max(rows, *(int(number[:12]) for number in set(numbers)))
            rest = piece[-200:]
    return rows * columns


@contextmanager
def _reporting_workbook_errors() -> Iterator[None]:
    try:
        yield
    except CalamineError as error:
        raise Errors.broken_file(f"The Excel workbook cannot be read: {str(error)[:200]}.") from None
