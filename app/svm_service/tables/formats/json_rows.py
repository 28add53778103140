"""JSON Lines, or one JSON list of rows. A row is an object or a list."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from svm_service.cells.batch import Cell, flattened, nested
from svm_service.cells.names import lookalikes, match_names
from svm_service.errors.codes import Errors
from svm_service.tables.batches import FileBatch, cell_text
from svm_service.tables.header import TableHead
from svm_service.tables.records import check_width
from svm_service.tables.source import LONGEST_LINE, Source
from svm_service.tables.table import Table, first_rows, text_cells_only

_LIST_START = re.compile(r'\s*(\{\s*"(instances|data|rows|records|items)"\s*:\s*)?\[(?=\s*[\[{\]])')
_OTHER_FIELDS = re.compile(r"(,[^\[]*)?\}")  # after the list, such as a next page; no further list
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_SEND_RECORDS = 'Send a list with one object for each row, as pandas writes with orient="records".'
_MAX_FIELDS = 200  # of one object
_DECODER = json.JSONDecoder()


class JsonRows(Table):
    format = "json"
    unused_options: tuple[str, ...] = ("delimiter", "sheet")

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return bool(re.match(r'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*$)|\[\s*["\d-].*,.*\]\s*\n\s*\[)', source.first_text))

    def open(self) -> None:
        self._is_list = bool(_LIST_START.match(self.source.first_text))
        if self._is_list:
            self.unit = "Row"
        self._places: dict[str, int] = {}
        header: list[str] = []
        by_spelling: dict[str, int] = {}
        first_two = [row for _, row in islice(self._decoded_rows(), 2)]
        if len(first_two) == 1 and not self._is_list and self._holds_whole_table(first_two[0]):
            raise Errors.not_a_table(f"The JSON is one object that holds the whole table. {_SEND_RECORDS}")
        self._whole: set[str] = set()  # objects with ever new keys, as a map by id has, stay one cell
        by_object: dict[str, set[str]] = defaultdict(set)
        filled: set[str] = set()  # the keys that are not always null
        for _, row in self._decoded_rows():
            if type(row) is list and not header:
                self.detect_layout(self._rows())
                return
            if type(row) is dict and dict in map(type, row.values()):
                for key, cell in row.items():
                    if type(cell) is dict and key not in self._whole:
                        by_object[key].update(flattened(cell, f"{key}."))
                        if len(by_object[key]) > _MAX_FIELDS:
                            self._whole.add(key)
                row = self._flat(row)
            if type(row) is dict and not row.keys() <= filled:
                filled.update(key for key, cell in row.items() if cell not in (None, "", {}))
                taken = {self._places[key] for key in row if key in self._places}
                for key in [key for key in row if key not in self._places]:
                    # Keys that differ only in case or spaces are one column, unless one row has both.
                    place = by_spelling.get(spelling := " ".join(key.casefold().split()))
                    if place is None or place in taken:
                        place = by_spelling[spelling] = len(header)
                        header.append(key.strip())
                    self._places[key] = place
                    taken.add(place)
                check_width(len(header), self.source.limits.max_columns)
        # An object that is null in some rows leaves its own name behind, and one that stays whole its first fields.
        unused = {
            key
            for key in self._places
            if key not in self._whole | filled
            and any(other.startswith(f"{key}.") for other in by_object.get(key.partition(".")[0], ()))
        }
        unused |= {key for whole in self._whole for key in by_object[whole]}
        kept = {place: None for key, place in self._places.items() if key not in unused}
        renumbered = {place: number for number, place in enumerate(sorted(kept))}
        header = [header[place] for place in renumbered]
        header += self._absent_fields(header)
        self._places = {key: renumbered.get(place, len(header)) for key, place in self._places.items()}
        self._is_nested = bool(by_object)
        if not header:
            raise Errors.no_rows("The JSON has no rows. Send a list of objects, or one object on each line.")
        self.unused_options += ("skip_rows",)  # objects name their own columns, so nothing stands above a header
        self._width = len(header)
        first = [cells for _, cells in first_rows(self._rows())]
        head = TableHead(header, len(header), 1, [list(map(cell_text, cells)) for cells in first], [])
        self.set_layout(head, list(map(text_cells_only, first)))

    def _absent_fields(self, header: list[str]) -> list[str]:
        """The model's features that no row has. They are null, as in a JSON row, unless a key looks like one."""
        places = dict(zip(self.hints.columns, match_names(self.hints.columns, header), strict=True))
        known = set(places.values())
        absent = [name for name in self.hints.nullable if places.get(name, 0) is None and known != {None}]
        unknown = [name for place, name in enumerate(header) if place not in known][:_MAX_FIELDS]
        return [name for name in absent[:_MAX_FIELDS] if not lookalikes(name, unknown[:50])]

    def _flat(self, row: dict[str, Any]) -> dict[str, Any]:
        return flattened(row | {key: nested(row[key]) for key in self._whole if type(row.get(key)) is dict})

    def _holds_whole_table(self, only_row: Any) -> bool:
        """As pandas writes with any other `orient`. A single row to score may hold lists, but only as tags."""
        if type(only_row) is not dict or not only_row:
            return False
        inner = [key for key, cell in only_row.items() if isinstance(cell, list | dict)]
        is_named = self.hints.judge and self.hints.judge(list(flattened(only_row)))
        return len(inner) == len(only_row) and not (
            self.hints.tag_columns or (is_named and flattened(only_row).keys().isdisjoint(inner))
        )

    def read(self) -> Iterator[FileBatch]:
        return self.value_batches(self._rows())

    def _rows(self) -> Iterator[tuple[int, list[Cell]]]:
        places = self._places
        for number, row in self._decoded_rows():
            if type(row) is not (dict if places else list):
                kind = "an object" if places else "a list"
                raise Errors.broken_row(f"{self.unit} {number} is not {kind}, as the other rows are.")
            if isinstance(row, dict):
                cells: list[Cell] = [None] * (self._width + 1)  # the last is for unused names
                for key, cell in (self._flat(row) if self._is_nested else row).items():
                    cells[places[key]] = cell
                row = cells[:-1]
            yield number, row

    def _decoded_rows(self) -> Iterator[tuple[int, Any]]:
        """Yield each row's line number, or its number in a JSON list, and its value. The text is read in pieces."""
        pieces = self.source.decoded(2**18)
        text = next(pieces, b"").decode()
        opening = _LIST_START.match(text)
        at = opening.end() if opening else 0
        line = 1 + text.count("\n", 0, at)
        count = 0
        while True:
            start = _BETWEEN_ROWS.match(text, at).end()  # type: ignore[union-attr]
            line += text.count("\n", at, start)
            if opening and text.startswith("]", start):
                rest = (text[start + 1 :] + next(pieces, b"").decode()).strip()
                if not _OTHER_FIELDS.fullmatch(rest) if opening[1] else rest:
                    raise Errors.invalid_json(f"Line {line}: more follows the list of rows. Send only that list.")
                return
            try:
                row, at = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                piece = next(pieces, None)
                if piece is None and start == len(text) and not opening:
                    return
                if piece is None or getattr(error, "pos", 0) < text.rfind("\n") - 2**16:
                    error_line = line + text.count("\n", start, getattr(error, "pos", start))
                    cause = getattr(error, "msg", "It nests too deeply, or a number is too long")
                    raise Errors.invalid_json(f"Line {error_line} is not JSON: {cause}.") from None
                if len(text) - start > LONGEST_LINE:
                    detail = f"The row on line {line} is not JSON, or is longer than {LONGEST_LINE // 2**20} MB."
                    raise Errors.line_too_long(f"{detail} {_SEND_RECORDS}") from None
                text = text[start:] + piece.decode()
                at = 0
                continue
            count += 1
            if text.find("\\ud", start, at) >= 0 or text.find("\\uD", start, at) >= 0:
                row = json.loads(_without_lone_surrogates(json.dumps(row, ensure_ascii=False)))
            yield count if opening else max(line, count), row
            line += text.count("\n", start, at)


def _without_lone_surrogates(text: str) -> str:
    """JSON can escape half of a surrogate pair, which UTF-8 cannot encode, so each becomes a question mark."""
    return text.encode(errors="replace").decode()
