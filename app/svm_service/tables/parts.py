"""Several files as one table, such as monthly exports. Each is read in its own way, and columns are matched by name."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from svm_service.cells import dates, numbers
from svm_service.cells.batch import Cell, DateOrder, Style
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import match_names
from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.schemas.options import ReadOptions
from svm_service.tables.batches import ArrowBatch, FileBatch, ValueBatch, in_usual_type, no_rows
from svm_service.tables.folders import PartFile
from svm_service.tables.records import check_width
from svm_service.tables.source import Source
from svm_service.tables.table import SAMPLE_ROWS, Hints, Table
from svm_service.tables.writers import SHORTEST_NUMBER

_SAMPLED_ROWS = 100
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_AMOUNT = r"^[^\d.,]*\d[\d., ']*(?:[eE][-+]?\d+)?[^\d.,]*$"  # one number, perhaps with a sign or a unit
LINES_IN_A_PART = 2**40  # a batch's `lines` hold the part's number times this, plus the line in that part
_MAX_NOTICES = 20


class Writing(NamedTuple):
    content: str | None  # in words, such as "numbers in kg"; None if the column is empty
    decimal: str | None  # None if no number shows it
    date_order: DateOrder | None
    fault: str | None  # why the column cannot be used


def writing_of(table: Table, place: int) -> Writing:
    cells = [row[place].strip() for row in table.sample[:_SAMPLED_ROWS] if place < len(row)]
    cells = [cell for cell in cells if not is_missing_number(cell)]
    fault = table.faults[place].detail if place in table.faults else None
    units = Counter(unit for digits, unit in map(numbers.split_unit, cells) if numbers.is_number(digits))
    if units.total() > len(cells) / 2:
        unit = units.most_common(1)[0][0]
        return Writing(f"numbers in {unit}" if unit else "numbers", _decimal_mark(table, place), None, fault)
    orders = dates.orders_in(row[place] for row in table.sample if place < len(row))
    return Writing("text" if cells else None, None, max(orders, key=orders.__getitem__, default=None), fault)


def _decimal_mark(table: Table, place: int) -> str | None:
    """The mark of a text part whose separator or numbers show one. A part of whole numbers may still hide some."""
    if table.format != "csv":
        return None
    mark = table.style.of_column(place).decimal
    return mark if mark == "," or table.delimiter == "," or _shows_point(table, place) else None


def _shows_point(table: Table, place: int) -> bool:
    return numbers.count_decimal_votes(row[place] for row in table.sample).points > 0


def common_style(first: Style, writings: list[dict[int, Writing]]) -> Style:
    """For each column, the decimal mark of the first part that shows one."""
    marks = {
        place: writing.decimal for part in reversed(writings) for place, writing in part.items() if writing.decimal
    }
    usual = "," if "," in marks.values() else first.decimal
    return replace(first, decimal=usual, decimal_by_column={k: mark for k, mark in marks.items() if mark != usual})


def common_type(types: list[dict[int, Any] | None], place: int) -> Any:
    """The Arrow type that holds a column of every part, or None if there is none."""
    if None in types:
        return None
    schemas = [pa.schema({"": part[place]}) for part in types if part and place in part]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _cast(column: Any, kind: Any) -> Any:
    """A float32 goes by way of its text, as everywhere, and a vast whole number may be rounded."""
    return (in_usual_type(column) if kind == pa.float64() else column).cast(kind, safe=False)


def with_other_mark(column: Any) -> Any:
    """An Arrow column or a list of texts, with the points and commas in its numbers exchanged."""
    if isinstance(column, list):
        return [cell.translate(_SWAPPED_MARKS) if numbers.is_quantity(cell) else cell for cell in column]
    swapped = column
    for old, new in ((",", "\0"), (".", ","), ("\0", ".")):
        swapped = pc.replace_substring(swapped, old, new)
    return pc.if_else(pc.match_substring_regex(column, _AMOUNT), swapped, column)


def as_typed(texts: list[str]) -> list[Cell]:
    """A text part's cells, to stand beside those of parts whose numbers are typed."""
    return [json.loads(text) if re.match(SHORTEST_NUMBER, text) else text for text in texts]


@dataclass(frozen=True)
class _Part:
    """What is kept of a part while it is closed."""

    member: PartFile
    format: str
    unit: str
    places: dict[int, int]  # for each of the table's columns that it has, its own
    writings: dict[int, Writing]  # by the table's column
    types: dict[int, Any] | None  # likewise, if its batches are Arrow's


def is_like_header(header: list[str] | None, cells: list[str]) -> bool:
    """Whether a later part's first row names the same columns as the first part's header."""
    return (
        bool(header) and sum(match_names([cell], header or []) != [None] for cell in cells[:20]) > len(cells[:20]) / 2
    )


class Parts(Table):
    may_have_non_data_rows = False  # each part marks its own

    def __init__(
        self,
        members: list[PartFile],
        open_part: Callable[[PartFile, Hints], AbstractContextManager[Table]],
        options: ReadOptions,
        hints: Hints,
    ) -> None:
        self._open_part = open_part
        self._parts: list[_Part] = []
        self._parts_read = 0
        self._part_notices: dict[str, tuple[Notice, list[str]]] = {}  # by message, with the parts that it is about
        self._open_questions: list[tuple[Notice, PartFile]] = []  # decimal marks that other parts may settle
        self._first: Table | None = None
        self.hints = hints
        self.names = []
        self.sample = []
        for member in members:
            self._survey(member)
        if self._first is None:
            raise no_rows()
        super().__init__(self._first.source, options, hints)

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return False  # `open_table` looks for parts before it looks at any format

    def open(self) -> None:
        assert self._first is not None
        first = self._first
        formats = {part.format for part in self._parts}
        self.format = first.format if len(formats) == 1 else "mixed"
        self.header = None if first.header is None else [*first.header, *self.names[len(first.header) :]]
        self.other_names = first.other_names
        self.delimiter = first.delimiter
        self.label_place = first.label_place
        self.weight_place = first.weight_place
        self.category_places = first.category_places
        self.index_places = first.index_places
        self.sample = [row + [""] * (len(self.names) - len(row)) for row in self.sample]
        self._types = [common_type([part.types for part in self._parts], place) for place in range(len(self.names))]
        self.style = replace(first.style, decimal=".", decimal_by_column={})
        if self.format == "csv":
            self.style = common_style(first.style, [part.writings for part in self._parts])
        if self.format != "csv" or not any(
            writing.decimal for part in self._parts for writing in part.writings.values()
        ):
            for notice, member in self._open_questions:
                self._note(notice, member)
        for place in range(len(self.names)):
            self._compare_parts(place)

    def _survey(self, member: PartFile) -> None:
        """Open a part, to learn its columns and how it writes them."""
        try:
            with self._opened(member) as table:
                places = self._places_of(table)
                batch = next(table.read(), None)
        except ServiceError as error:
            if error.code not in (Errors.no_rows.name, Errors.empty_file.name):
                raise
            self._note(Warnings.parts_differ("It has no rows, and was skipped."), member)
            return
        self._first = self._first or table
        self.stated_rows += table.stated_rows
        for row in table.sample[: SAMPLE_ROWS - len(self.sample)]:
            cells = dict(enumerate(row))
            self.sample.append([cells.get(places.get(place, -1), "") for place in range(len(self.names))])
        writings = {place: writing_of(table, in_part) for place, in_part in places.items()}
        for notice in table.notices:
            is_open = notice.code == Warnings.ambiguous_number.name and not any(
                writing.decimal for writing in writings.values()
            )
            if is_open:
                self._open_questions.append((notice, member))
            else:
                self._note(notice, member)
        types = (
            {place: batch.columns[in_part].type for place, in_part in places.items()}
            if isinstance(batch, ArrowBatch)
            else None
        )
        self._parts.append(_Part(member, table.format, table.unit, places, writings, types))

    def _places_of(self, table: Table) -> dict[int, int]:
        """Also adds the columns that no earlier part had to `names`."""
        places = {
            place: in_part for place, in_part in enumerate(match_names(self.names, table.names)) if in_part is not None
        }
        if self.names and len(places) < min(len(self.names), len(table.names)) / 2:
            raise Errors.parts_differ(
                f"Its columns are {quoted(table.names)}, but those of the parts before it are {quoted(self.names)}. "
                "Send only the parts of one table."
            )
        for in_part in sorted({*range(len(table.names))} - {*places.values()}):
            places[len(self.names)] = in_part
            self.names.append(table.names[in_part])
        check_width(len(self.names), table.source.limits.max_columns)
        return places

    def _compare_parts(self, place: int) -> None:
        name = self.names[place]
        lacking = [part.member.name for part in self._parts if place not in part.places]
        writings = {part.member.name: part.writings[place] for part in self._parts if place in part.places}
        faults = [f"{quoted([part])}: {writing.fault}" for part, writing in writings.items() if writing.fault]
        orders = {writing.date_order: part for part, writing in writings.items() if writing.date_order}
        if lacking:
            remedy = "Add it there or, unless it is the label, leave it out with `ignore`."
            faults.append(f"{name!r} is missing from {quoted(lacking)}. {remedy}")
        if len(orders) > 1:
            faults.append(f"{name!r} has the day first in {orders['dmy']!r}, and the month in {orders['mdy']!r}.")
        if faults:
            self.faults[place] = Errors.parts_differ(faults[0], columns=[name], options=["ignore"])
            self.add_notice(Warnings.parts_differ(faults[0], columns=[name], options=["ignore"]))
        contents = Counter(writing.content for writing in writings.values() if writing.content)
        if len(contents) > 1:
            (usual, _), (odd, _) = contents.most_common(2)
            parts = [part for part, writing in writings.items() if writing.content == odd]
            message = f"{name!r} holds {odd} in {quoted(parts)}, but {usual} in other parts."
            self.add_notice(Warnings.parts_differ(message, columns=[name]))

    def _opened(self, member: PartFile) -> AbstractContextManager[Table]:
        """One part is open at a time, so that many need no more memory than the largest."""
        return self._open_part(member, replace(self.hints, judge=self._is_header))

    def _is_header(self, cells: list[str]) -> bool | None:
        if self._first and is_like_header(self._first.header, cells):
            return True
        return self.hints.judge(cells) if self.hints.judge else None

    def read(self) -> Iterator[FileBatch]:
        size = 0
        for number, part in enumerate(self._parts):
            self._parts_read = number
            with self._opened(part.member) as table:
                for batch in table.batches():
                    yield self._aligned(batch, part, number * LINES_IN_A_PART)
            size += table.source.unpacked_size
            self.source.check_size(size)

    def _aligned(self, batch: FileBatch, part: _Part, offset: int) -> FileBatch:
        """A part's batch with the table's columns, types and decimal marks, so that all batches can be joined."""
        is_arrow = None not in self._types
        columns = []
        for place, kind in enumerate(self._types):
            if (in_part := part.places.get(place)) is None:
                columns.append(pa.nulls(len(batch), kind) if is_arrow else [None] * len(batch))
                continue
            column = (
                _cast(batch.columns[in_part], kind)
                if is_arrow and isinstance(batch, ArrowBatch)
                else batch.typed(in_part)
            )
            has_other_mark = part.writings[place].decimal not in (None, self.style.of_column(place).decimal)
            column = with_other_mark(column) if has_other_mark else column
            columns.append(as_typed(column) if not is_arrow and part.format == "csv" else column)
        lines = batch.lines + offset
        aligned: FileBatch
        if is_arrow:
            aligned = ArrowBatch(columns, lines, self.style, self.line_name, batch.vectors())
        else:
            cells = list(chain.from_iterable(zip(*columns, strict=True)))
            aligned = ValueBatch(cells, len(columns), lines, self.style, self.line_name)
        aligned.issues = {line + offset: issue for line, issue in batch.issues.items()}
        return aligned

    def line_name(self, line: int) -> str:
        number, line = divmod(line, LINES_IN_A_PART)
        part = self._parts[number]
        return f"{part.unit} {line}{f' of {quoted([part.member.name])}' * bool(part.member.name)}"

    @property
    def share_read(self) -> float:
        return self._parts_read / len(self._parts)

    def _note(self, notice: Notice, member: PartFile) -> None:
        self._part_notices.setdefault(notice.message, (notice, []))[1].append(member.name)

    @property
    def notices(self) -> list[Notice]:
        of_parts = [
            notice.model_copy(update={"message": f"{quoted(parts, 3)}: {notice.message}"}) if any(parts) else notice
            for notice, parts in self._part_notices.values()
        ]
        of_whole = [notice for notice in super().notices if notice.code != Warnings.encoding_guessed.name]
        return of_whole[:_MAX_NOTICES] + of_parts[:_MAX_NOTICES]

    @property
    def resolved(self) -> dict[str, Any]:
        return super().resolved | {"parts": len(self._parts)}
