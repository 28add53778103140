"""A scored table as CSV, xlsx or Parquet. Users' text stays text in each.

In a workbook or a Parquet file, a CSV's column becomes numbers only if that changes no cell:
1.10 and 2E10 may be codes.
"""

import codecs
import math
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter

from svm_service.cells import numbers
from svm_service.cells.batch import Cell, Percent
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.tables.batches import ArrowBatch, FileBatch, cell_text
from svm_service.tables.table import Table

# A number that fits a spreadsheet's: no leading zero or plus, and at most 15 digits before the point.
SAFE_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d{1,20})?([eE][+-]?\d\d?)?$"
# One that is written as programs print a float, and so comes back the same.
SHORTEST_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.0|\.\d{0,19}[1-9])?(e[+-]\d\d)?$"
_MAX_DIGITS = 17
_BY_CELL_TYPES = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
    frozenset({date}): pa.date32(),
    frozenset({datetime}): pa.timestamp("us"),
    frozenset({date, datetime}): pa.timestamp("us"),
    frozenset({time}): pa.time64("us"),
    frozenset({timedelta}): pa.duration("us"),
}
# After a sign: words, digits and spaces, with no operator, call or reference to a cell.
_HARMLESS = re.compile(r"[+-]+(?![A-Za-z]{1,3}\d)[\w .,]*")
_SHEET_SIZE = (1_048_576, 16_384)
_TIME_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_FIRST_SHEET_DATE = date(1900, 3, 1)  # Excel has no earlier year, and counts a 29 February 1900


def column_types(table: Table, places: Collection[int], measured: Collection[int]) -> dict[int, Any]:
    """Each column's one Arrow type, or None for text. It takes a pass of its own, as the last row may differ.

    The `measured` columns are those that the model reads as numbers, so that 1.10 there is no code.
    """
    found: dict[int, set[type]] = {place: set() for place in places}
    for batch in table.batches() if places else ():
        for place in places:
            if str not in found[place]:
                found[place] |= _cell_types(batch, place, place in measured)
    return {place: _BY_CELL_TYPES.get(frozenset(types)) for place, types in found.items()}


def with_points(batch: FileBatch, place: int) -> Any:
    """A column's texts, with points for any decimal commas."""
    texts = batch.texts(place)
    if batch.style.of_column(place).decimal != ",":
        return texts
    return pc.replace_substring(pc.replace_substring(texts, ".", " "), ",", ".")  # 1.234 is then no number


def _cell_types(batch: FileBatch, place: int, is_measured: bool) -> set[type]:
    if not isinstance(batch, ArrowBatch):
        cells = (cell for cell in batch.typed(place) if cell not in (None, ""))
        types = {str if type(cell) is int and abs(cell) >= 2**53 else type(cell) for cell in cells}
        return {float if kind is Percent else kind for kind in types}
    texts = with_points(batch, place)
    texts = texts.filter(pc.not_equal(texts, ""))
    if not len(texts):
        return set()
    if not pc.all(pc.match_substring_regex(texts, SAFE_NUMBER if is_measured else SHORTEST_NUMBER)).as_py():
        return {str}
    if not is_measured and pc.max(pc.binary_length(texts)).as_py() > _MAX_DIGITS:
        digits = pc.replace_substring_regex(texts, r"^[-0.]+|\.|e.*", "")
        if pc.max(pc.binary_length(digits)).as_py() > _MAX_DIGITS:
            return {str}
    return {float if pc.any(pc.match_substring_regex(texts, "[.eE]")).as_py() else int}


class Part(NamedTuple):
    given: FileBatch
    added: dict[str, pa.Array]


class Writer(ABC):
    media_type: ClassVar[str]

    def __init__(self, table: Table, kept: list[int] | None, measured: set[int]) -> None:
        """`kept` are the columns to return, if not all. `measured` are those that the model reads as numbers."""
        self.table = table
        self.kept = list(range(len(table.names))) if kept is None else kept
        self.measured = measured
        self.index_places = [len(table.names) + k for k in range(len(table.index_names) * (kept is None))]
        # The file's own separator, so that its decimal commas stay numbers where it is opened.
        self.delimiter = table.delimiter.replace(" ", ",")

    @abstractmethod
    def write(self, parts: Iterator[Part]) -> Iterator[bytes]: ...

    def names(self, part: Part, written: list[str]) -> list[str]:
        """A file that was scored before keeps its old predictions under another name."""
        names = []
        for name in (written[place] for place in self.kept):
            while name in part.added or (name.startswith("earlier_") and name in names):
                name = f"earlier_{name}"
            names.append(name)
        return [*names, *part.added]


class CsvWriter(Writer):
    media_type = "text/csv"

    def write(self, parts: Iterator[Part]) -> Iterator[bytes]:
        joining: Future[bytes] | None = None
        # Arrow joins one part's lines on another core, while the next part is scored.
        with ThreadPoolExecutor(1) as pool:
            for part in parts:
                given = [self._given(part.given, place) for place in self.kept]
                earlier = joining
                joining = pool.submit(self._lines, given, part.added)
                yield earlier.result() if earlier else self._header(part)
            if joining:
                yield joining.result()

    def _header(self, part: Part) -> bytes:
        table = self.table
        names = self._as_cells(pa.array(self.names(part, table.header or table.names)))
        has_mark = table.source.needs_bom or table.format == "xlsx"
        return codecs.BOM_UTF8 * has_mark + f"{self.delimiter.join(names.to_pylist())}\n".encode()

    def _given(self, batch: FileBatch, place: int) -> Any:
        return batch.texts(place) if batch.is_plain(place) else self._as_cells(batch.texts(place))

    def _added(self, column: pa.Array) -> Any:
        texts = column.cast(pa.string()).fill_null("")
        if column.type != pa.float64():
            return self._as_cells(texts)
        if self.table.style.decimal == "," and self.table.format == "csv":
            texts = pc.replace_substring(texts, ".", ",")
            return self._as_cells(texts) if self.delimiter == "," else texts
        return texts

    def _as_cells(self, texts: Any) -> Any:
        """The texts with formulas escaped, and quoted where CSV needs it."""
        needs_care = pc.match_substring_regex(texts, rf'^\s*[-=+@]|^\t|["\r\n\x{ord(self.delimiter):02x}]')
        if not pc.any(needs_care).as_py():
            return texts
        texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        needs_care = needs_care.combine_chunks() if isinstance(needs_care, pa.ChunkedArray) else needs_care
        cared_for = [self._quoted(escape_formula(text)) for text in texts.filter(needs_care).to_pylist()]
        return pc.replace_with_mask(texts, needs_care, pa.array(cared_for, pa.string()))

    def _quoted(self, text: str) -> str:
        if self.delimiter in text or '"' in text or "\n" in text or "\r" in text:
            return '"' + text.replace('"', '""') + '"'
        return text

    def _lines(self, given: list[Any], added: dict[str, pa.Array]) -> bytes:
        columns = [*given, *map(self._added, added.values())]
        lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, self.delimiter), "", "\n")
        lines = lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines
        return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def escape_formula(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet could run it as a formula."""
    text = cell.strip()
    looks_like_formula = cell.startswith(("\t", "\r")) or text.startswith(("=", "@", "+", "-"))
    return f"'{cell}" if looks_like_formula and not (_HARMLESS.fullmatch(text) or numbers.is_number(text)) else cell


class XlsxWriter(Writer):
    media_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

    def write(self, parts: Iterator[Part]) -> Iterator[bytes]:
        with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as scratch:
            options = {"constant_memory": True, "tmpdir": scratch, "remove_timezone": True, "use_zip64": True}
            workbook = xlsxwriter.Workbook(file, options)
            sheet = workbook.add_worksheet()
            styles = {kind: workbook.add_format({"num_format": shape}) for kind, shape in _TIME_FORMATS.items()}
            percent = workbook.add_format({"num_format": "0.00%"})
            for number, cells in enumerate(self._rows(parts)):
                if number >= _SHEET_SIZE[0] or len(cells) > _SHEET_SIZE[1]:
                    raise Errors.output_too_large(
                        "The table has more rows or columns than a sheet. See `output`.", options=["output"]
                    )
                for place, cell in enumerate(cells):
                    if (type(cell) is float and math.isfinite(cell)) or (type(cell) is int and abs(cell) < 1e15):
                        sheet.write_number(number, place, cell)
                    elif type(cell) is Percent:
                        sheet.write_number(number, place, cell, percent)
                    elif type(cell) is bool:
                        sheet.write_boolean(number, place, cell)
                    elif type(cell) in styles and _fits_a_sheet(cell):
                        sheet.write_datetime(number, place, cell, styles[type(cell)])
                    elif (text := cell_text(cell)) and sheet.write_string(number, place, text):
                        raise Errors.output_too_large(
                            "A cell is longer than a sheet's can be. See `keep`.", options=["keep"]
                        )
            workbook.close()
            file.seek(0)
            yield from iter(partial(file.read, MB), b"")

    def _rows(self, parts: Iterator[Part]) -> Iterator[Any]:
        is_text = self.table.format == "csv"
        types = column_types(self.table, [place for place in self.kept if is_text and place not in self.measured], ())
        for number, part in enumerate(parts):
            if number == 0:
                yield [""] * len(self.index_places) + self.names(part, self.table.header or self.table.names)
            given = [
                _numbers_and_texts(part.given, place) if types.get(place, is_text) else _sheet_cells(part.given, place)
                for place in (*self.index_places, *self.kept)
            ]
            yield from zip(*given, *(column.to_pylist() for column in part.added.values()), strict=True)


def _numbers_and_texts(batch: FileBatch, place: int) -> list[Cell]:
    pairs = zip(batch.typed(place), with_points(batch, place).to_pylist(), strict=True)
    return [float(plain) if re.match(SAFE_NUMBER, plain) else cell for cell, plain in pairs]


def _sheet_cells(batch: FileBatch, place: int) -> list[Cell]:
    """Parquet's decimals become numbers, unless they have more digits than a sheet keeps."""
    cells = batch.typed(place)
    if isinstance(batch, ArrowBatch) and pa.types.is_decimal(batch.columns[place].type):
        return [float(cell) if cell and Decimal(f"{float(cell):.15g}") == Decimal(cell) else cell for cell in cells]
    return cells


def _fits_a_sheet(cell: Cell) -> bool:
    if isinstance(cell, timedelta):
        return cell >= timedelta(0)
    is_too_early = isinstance(cell, date) and cell.toordinal() < _FIRST_SHEET_DATE.toordinal()
    return not (is_too_early or getattr(cell, "tzinfo", None))


class ParquetWriter(Writer):
    media_type = "application/vnd.apache.parquet"

    def write(self, parts: Iterator[Part]) -> Iterator[bytes]:
        import pyarrow.parquet as pq

        is_typed = self.table.format in ("parquet", "arrow", "statistics")
        types = column_types(self.table, () if is_typed else self.kept, self.measured)
        with tempfile.TemporaryFile() as file:
            writer = None
            for part in parts:
                given = [_arrow_column(part.given, place, types) for place in self.kept]
                table = pa.table([*given, *part.added.values()], self.names(part, self.table.names))
                for place, name in zip(self.index_places, self.table.index_names, strict=False):
                    table = table.append_column(name, _arrow_column(part.given, place, types))
                if self.index_places:  # by which pandas knows them for its index
                    table = table.replace_schema_metadata(self.table.arrow_metadata)
                writer = writer or pq.ParquetWriter(file, table.schema)
                writer.write_table(table)
            if writer is not None:
                writer.close()
            file.seek(0)
            yield from iter(partial(file.read, MB), b"")


def _arrow_column(batch: FileBatch, place: int, types: dict[int, Any]) -> Any:
    if isinstance(batch, ArrowBatch) and place not in types:
        return batch.columns[place]
    kind = types.get(place)
    if kind in (pa.time64("us"), pa.duration("us")):
        return pa.array([None if cell == "" else cell for cell in batch.typed(place)], kind)
    texts = with_points(batch, place) if kind and isinstance(batch, ArrowBatch) else batch.texts(place)
    return pc.if_else(pc.equal(texts, ""), None, texts).cast(kind or pa.string())


WRITERS: dict[str, type[Writer]] = {"csv": CsvWriter, "xlsx": XlsxWriter, "parquet": ParquetWriter}
