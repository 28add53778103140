"""Weka's ARFF, dense or sparse. A nominal attribute is a category, even if its values are numbers.

Weights such as {2} at the ends of rows become one more column.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from svm_service.cells.batch import Cell
from svm_service.cells.numbers import PLAIN
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.tables.batches import FileBatch, cell_text
from svm_service.tables.header import TableHead
from svm_service.tables.source import Source, lines_of
from svm_service.tables.table import Table, first_rows

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,\t]*?)\s*(?:[,\t]|$)")
_COMMENT = re.compile(rf"({_QUOTED})|\s%.*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_WEIGHT = re.compile(r"(?m),[ \t]*\{\s*(\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+)\s*\}[ \t]*(?:%.*)?$")
# Java's SimpleDateFormat: a run of one letter, or quoted text.
_DATE_FIELD = re.compile(r"'([^']*)'|([a-zA-Z])\2*")
_STRPTIME = {
    "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j", "EEEE": "%A", "E": "%a",
    "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "S": "%f", "Z": "%z", "X": "%z", "z": "%Z",
}  # fmt: skip


class Arff(Table):
    format = "arff"
    unused_options = ("delimiter", "sheet", "skip_rows")
    may_have_non_data_rows = False

    @classmethod
    def recognises(cls, source: Source) -> bool:
        lines = (line.strip() for line in source.first_text.split("\n"))
        first = next((line for line in lines if line and not line.startswith("%")), "")
        return bool(re.match(r"@(relation|attribute)\s", first, re.IGNORECASE))

    def open(self) -> None:
        header: list[str] = []
        self._defaults: list[Cell] = []  # each column's value in a sparse row that omits it
        self._is_number: list[bool] = []
        self._date_formats: dict[int, str] = {}  # for strptime, by column
        for number, line in self._lines():
            if line.lower().startswith("@data"):
                self.first_line = number + 1
                break
            if match := _ATTRIBUTE.match(line):
                kind = match[2].lower()
                if kind.startswith("relational"):
                    raise Errors.not_a_table(f"Line {number}: a relational attribute nests a table in a cell.")
                if kind.startswith("{"):
                    self.category_places = {*self.category_places, len(header)}
                if kind.startswith("date") and (declared := _unquoted(match[2][4:].strip())):
                    self._date_formats[len(header)] = _DATE_FIELD.sub(_strptime_field, declared.replace("%", "%%"))
                header.append(_unquoted(match[1]))
                self._is_number.append(kind.startswith(("numeric", "real", "integer")))
                self._defaults.append(
                    _unquoted(_split_values(match[2][1:].rstrip("} "))[0]) if kind.startswith("{") else 0
                )
        else:
            raise Errors.no_rows("The ARFF file has no @data line.")
        if not header:
            raise Errors.no_rows("The ARFF file has no @attribute line.")
        if any(_WEIGHT.search(chunk.decode()) for chunk in self.source.line_chunks() if b"}" in chunk):
            self.weight_place = len(header)
            header.append("row weight")
        sample = [list(map(cell_text, cells)) for _, cells in first_rows(self._rows())]
        self.set_layout(TableHead(header, len(header), self.first_line, sample, []), decimal=".")

    def read(self) -> Iterator[FileBatch]:
        return self.value_batches(self._rows())

    def _lines(self) -> Iterator[tuple[int, str]]:
        lines = (_without_comment(line) for chunk in self.source.line_chunks() for line in lines_of(chunk))
        return ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("%"))

    def _rows(self) -> Iterator[tuple[int, list[Cell]]]:
        width = len(self._defaults)
        for number, line in self._lines():
            if number < self.first_line:
                continue
            weight: list[Cell] = []
            if self.weight_place is not None:
                match = _WEIGHT.search(line)
                weight = [float(match[1]) if match else 1]
                line = line[: match.start()].rstrip() if match else line
            if line.startswith("{"):
                yield number, self._sparse_row(number, line) + weight
                continue
            values = _split_values(line)
            if len(values) != width:
                count = counted(len(values), "value")
                raise Errors.broken_row(f"Line {number} has {count}, but there are {width} attributes.")
            yield number, [self._cell(place, value) for place, value in enumerate(values)] + weight

    def _sparse_row(self, number: int, line: str) -> list[Cell]:
        cells = list(self._defaults)
        for entry in filter(None, _split_values(line[1:].removesuffix("}"))):
            match = re.fullmatch(r"(?s)(\d{1,9})\s+(.+)", entry)
            if not match or int(match[1]) >= len(cells):
                raise Errors.broken_row(f"Line {number} has {entry[:60]!r}, not an attribute's index and value.")
            cells[int(match[1])] = self._cell(int(match[1]), match[2])
        return cells

    def _cell(self, place: int, value: str) -> Cell:
        if self._is_number[place] and PLAIN.fullmatch(value):
            return int(value) if value.isdecimal() and len(value) < 16 else float(value)
        if place in self._date_formats:
            with suppress(ValueError, re.error):
                return datetime.strptime(_unquoted(value), self._date_formats[place])
        return None if value == "?" else _unquoted(value)


def _without_comment(line: str) -> str:
    return (_COMMENT.sub(lambda match: match[1] or "", line) if "%" in line else line).strip()


def _split_values(line: str) -> list[str]:
    values = _VALUE.findall(line)
    return values if line.endswith(",") or len(values) == 1 else values[:-1]


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])


def _strptime_field(match: re.Match[str]) -> str:
    return _STRPTIME.get(match[0]) or _STRPTIME.get(match[2], match[0]) if match[2] else match[1]
