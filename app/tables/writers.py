"""A scored table as CSV, xlsx or Parquet. Users' text stays text in each."""

import codecs
import math
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xlsxwriter

from app.cells import numbers
from app.cells.batch import NUMBER_TYPES, Cell
from app.codes.errors import Errors
from app.settings import MB
from app.tables.batches import ArrowBatch, FileBatch, cell_text
from app.tables.table import Table

# A number that a spreadsheet would give back as it was written: no leading zero or plus, and at most 15 digits.
_SAFE_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d{1,20})?([eE][+-]?\d\d?)?$"
# After a sign: words, digits and spaces, with no operator, call or reference to a cell.
_HARMLESS = re.compile(r"[+-]+(?![A-Za-z]{1,3}\d)[\w .,]*")
_SHEET_SIZE = (1_048_576, 16_384)
_TIME_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


class Part(NamedTuple):
    given: FileBatch
    added: dict[str, pa.Array]


class Writer(ABC):
    media_type: ClassVar[str]

    def __init__(self, table: Table, kept: list[int]) -> None:
        self.table = table
        self.kept = kept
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
        table = self.table
        is_first = True
        for part in parts:
            if is_first:
                names = self._as_cells(pa.array(self.names(part, table.header or table.names)))
                has_mark = table.source.needs_bom or table.format == "xlsx"
                yield codecs.BOM_UTF8 * has_mark + f"{self.delimiter.join(names.to_pylist())}\n".encode()
                is_first = False
            given = [self._given(part.given, place) for place in self.kept]
            yield self._lines([*given, *map(self._added, part.added.values())])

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

    def _lines(self, columns: list[Any]) -> bytes:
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
            for number, cells in enumerate(self._rows(parts)):
                if number >= _SHEET_SIZE[0] or len(cells) > _SHEET_SIZE[1]:
                    raise Errors.output_too_large(
                        "The table has more rows or columns than a sheet. See `output`.", options=["output"]
                    )
                for place, cell in enumerate(cells):
                    if type(cell) in NUMBER_TYPES and math.isfinite(cell) and (type(cell) is float or abs(cell) < 1e15):
                        sheet.write_number(number, place, cell)
                    elif type(cell) is bool:
                        sheet.write_boolean(number, place, cell)
                    elif type(cell) in styles and not getattr(cell, "tzinfo", None):
                        sheet.write_datetime(number, place, cell, styles[type(cell)])
                    elif (text := cell_text(cell)) and sheet.write_string(number, place, text):
                        raise Errors.output_too_large(
                            "A cell is longer than a sheet's can be. See `keep`.", options=["keep"]
                        )
            workbook.close()
            file.seek(0)
            yield from iter(partial(file.read, MB), b"")

    def _rows(self, parts: Iterator[Part]) -> Iterator[Any]:
        for number, part in enumerate(parts):
            if number == 0:
                yield self.names(part, self.table.header or self.table.names)
            given = [self._typed(part.given, place) for place in self.kept]
            yield from zip(*given, *(column.to_pylist() for column in part.added.values()), strict=True)

    def _typed(self, batch: FileBatch, place: int) -> list[Cell]:
        cells = batch.typed(place)
        if self.table.format != "csv":
            return cells
        comma = str.maketrans(",.", ".,") if batch.style.of_column(place).decimal == "," else {}
        return [float(plain) if re.match(_SAFE_NUMBER, plain := cell.translate(comma)) else cell for cell in cells]


class ParquetWriter(Writer):
    media_type = "application/vnd.apache.parquet"

    def write(self, parts: Iterator[Part]) -> Iterator[bytes]:
        kinds = self._kinds()
        with tempfile.TemporaryFile() as file:
            writer = None
            for part in parts:
                given = [self._column(part.given, place, kinds.get(place)) for place in self.kept]
                table = pa.table([*given, *part.added.values()], self.names(part, self.table.names))
                writer = writer or pq.ParquetWriter(file, table.schema)
                writer.write_table(table)
            if writer is not None:
                writer.close()
            file.seek(0)
            yield from iter(partial(file.read, MB), b"")

    def _kinds(self) -> dict[int, Any]:
        """The type of each column that has only one. It takes a pass of its own, as the last row may differ."""
        found: dict[int, set[Any]] = {place: set() for place in self.kept}
        for batch in self.table.batches() if self.table.format != "parquet" else ():
            for place in self.kept:
                if str not in found[place]:
                    found[place] |= self._types_in(batch, place)
        by_types = {
            frozenset({int}): pa.int64(),
            frozenset({float}): pa.float64(),
            frozenset({int, float}): pa.float64(),
            frozenset({bool}): pa.bool_(),
            frozenset({date}): pa.date32(),
            frozenset({datetime}): pa.timestamp("us"),
            frozenset({date, datetime}): pa.timestamp("us"),
        }
        return {place: by_types.get(frozenset(types)) for place, types in found.items()}

    def _types_in(self, batch: FileBatch, place: int) -> set[Any]:
        if not isinstance(batch, ArrowBatch):
            cells = (cell for cell in batch.typed(place) if cell not in (None, ""))
            return {str if type(cell) is int and abs(cell) >= 2**53 else type(cell) for cell in cells}
        texts = batch.texts(place)
        texts = texts.filter(pc.not_equal(texts, ""))
        if not len(texts):
            return set()
        if (
            batch.style.of_column(place).decimal == ","
            or not pc.all(pc.match_substring_regex(texts, _SAFE_NUMBER)).as_py()
        ):
            return {str}
        return {float if pc.any(pc.match_substring_regex(texts, "[.eE]")).as_py() else int}

    def _column(self, batch: FileBatch, place: int, kind: Any) -> Any:
        if isinstance(batch, ArrowBatch) and self.table.format == "parquet":
            return batch.columns[place]
        texts = batch.texts(place)
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
        return texts if kind is None else texts.cast(kind)


WRITERS: dict[str, type[Writer]] = {"csv": CsvWriter, "xlsx": XlsxWriter, "parquet": ParquetWriter}
