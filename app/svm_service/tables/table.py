"""What every file format provides: its columns' names, its decimal mark, and its rows a batch at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from svm_service.cells import numbers, tags
from svm_service.cells.batch import Cell, Style
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import match_names
from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.schemas.options import ReadOptions, split_list
from svm_service.tables.batches import FileBatch, RowIssue, ValueBatch, cell_text, no_rows
from svm_service.tables.header import HeaderJudge, TableHead, column_names, find_head
from svm_service.tables.non_data_rows import NonDataRows
from svm_service.tables.records import Record, check_width, used_width
from svm_service.tables.source import Source

_SAMPLED_CELLS = 20_000
BATCH_CELLS = 2**17
SAMPLE_ROWS = 500


def find_decimal_marks(
    sample: list[list[str]], names: list[str], delimiter: str, hints: "Hints"
) -> tuple[str, dict[int, str], list[Notice]]:
    """The file's decimal mark, the marks of the columns that differ from it, and notices about any guess.

    The marks of the model's training file decide numbers such as 1,234 if no other cell does.
    A notice that names columns is of a guess that training must not rest on.
    """
    rows = sample[: max(3, _SAMPLED_CELLS // len(sample[0]))] if sample else []
    columns = list(zip(*rows, strict=False))
    votes = numbers.count_decimal_votes(cell for row in rows for cell in row)
    groupings = map(numbers.grouping_mark, columns) if votes.either and not (delimiter == "," and votes.points) else ()
    shown = {place: numbers.other_mark(mark) for place, mark in enumerate(groupings) if mark}
    # A comma in a comma-separated file is seldom a decimal mark.
    is_comma_likely = delimiter not in ",\0" and any("," in cell for cell in votes.either[:1])
    default = (
        hints.decimal if hints.decimal and (delimiter != "," or len(names) == 1) else "," if is_comma_likely else "."
    )
    settled = _mark_by_vote(votes, default) or next(iter(shown.values()), None)
    decimal = settled or (default if votes.either else ".")
    by_column = {place: mark for place, mark in shown.items() if mark != decimal}
    if votes.points if decimal == "," else votes.commas:
        # Tables pasted together can have one column in the other style.
        for place, cells in enumerate(columns):
            if (column_mark := _mark_by_vote(numbers.count_decimal_votes(cells), decimal)) not in (None, decimal):
                by_column[place] = column_mark or decimal
    for at, mark in zip(match_names(list(hints.own_marks), names), hints.own_marks.values(), strict=True):
        if at is not None and at < len(columns) and mark != decimal:
            own = numbers.count_decimal_votes(columns[at])
            by_column |= {at: mark} if own.either and not (own.points or own.commas) else {}
    notices = []
    if "," in (decimal, *shown.values()):
        message = "Read commas in numbers as decimal marks, and points as grouping thousands. See `decimal`."
        notices.append(Warnings.decimal_guessed(message))
    if votes.either and not settled:
        example = votes.either[0]
        if decimal == "," or "," in example or delimiter == ";":
            reading = f"can be read two ways, and was read as {numbers.parse(example, decimal):g}"
            message = f"{example!r} {reading}. Give decimal={numbers.other_mark(decimal)!r} for the other."
            # Commas go with a decimal point, and semicolons with a decimal comma.
            is_usual = delimiter in ",\0" or (delimiter == ";" and "," in example)
            doubtful = zip(names, () if is_usual else columns, strict=False)
            named = [name for name, cells in doubtful if numbers.count_decimal_votes(cells).either]
            notices.append(Warnings.ambiguous_number(message, named, {"decimal": numbers.other_mark(decimal)}))
    return decimal, by_column, notices


def _mark_by_vote(votes: numbers.DecimalVotes, default: str) -> str | None:
    """The mark that most cells need, or None if that is unclear.

    A lead of one vote does not overrule `default` when it would change how several ambiguous cells are read.
    """
    if votes.points == votes.commas:
        return None
    mark = "," if votes.commas > votes.points else "."
    is_narrow_win = abs(votes.commas - votes.points) < 2 and len(votes.either) > 1
    return None if is_narrow_win and mark != default else mark


@dataclass(frozen=True)
class Hints:
    """What a trained model knows that helps to read a later file."""

    judge: HeaderJudge | None = None
    decimal: str | None = None  # the training file's decimal mark
    only_column: str | None = None  # the name of the model's feature, if it has just one
    holds_text: bool = False  # whether that is free text
    holds_numbers: bool = False  # whether all of the model's features are numbers
    tag_columns: tuple[str, ...] = ()  # the names of the model's features whose cells are lists
    own_marks: dict[str, str] = field(default_factory=dict)  # of the columns that differed from that file
    columns: tuple[str, ...] = ()  # all those of that file
    nullable: tuple[str, ...] = ()  # the features that had missing values


class Table(ABC):
    format: str
    unit = "Line"  # what messages call a row's number
    is_text: ClassVar[bool] = True
    may_have_non_data_rows: ClassVar[bool] = True  # such as notes, totals and empty rows

    unused_options: tuple[str, ...] = ()  # the reading options that mean nothing for this file

    header: list[str] | None  # as written in the file
    names: list[str]  # unique, and never blank
    other_names: list[list[str]]  # under a header of several rows, the names that each row alone would give
    sample: list[list[str]]  # the first data rows that have the right number of cells
    style: Style
    delimiter = ","
    group_rows: Sequence[int] = ()  # of each of a Parquet file's row groups
    stated_rows = 0  # by a file that tells before it is read
    category_places: Set[int] = frozenset()  # the columns that the file itself calls categories
    index_places: Set[int] = frozenset()  # the columns that pandas wrote as its index, under a name
    # Set by a format, such as LIBSVM, in which one fixed column is the label and all the others are features.
    label_place: int | None = None
    weight_place: int | None = None  # set by a format whose rows can carry weights
    # What a Parquet file holds beside its table. The index's columns follow the table's own in each batch.
    index_names: tuple[str, ...] = ()
    arrow_metadata: dict[bytes, bytes] | None = None

    def __init__(self, source: Source, options: ReadOptions, hints: Hints) -> None:
        self.source = source
        self.options = options
        self.hints = hints
        self.faults: dict[int, ServiceError] = {}  # why a column cannot be used, by its place
        self._notices: list[Notice] = []
        self._first_issues: dict[Warnings, tuple[int, RowIssue]] = {}
        self._issue_counts: Counter[Warnings] = Counter()
        self.open()

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    @abstractmethod
    def open(self) -> None:
        """Read the start of the file, and call `set_layout` or `detect_layout`."""

    @abstractmethod
    def read(self) -> Iterator[FileBatch]:
        """Every row below the header, whether or not it is data."""

    def set_layout(
        self, head: TableHead, text_sample: list[list[str]] | None = None, decimal: str | None = None
    ) -> None:
        """Set the column names, the sample and the style in which numbers and dates are written.

        A format with typed cells passes `text_sample`, the sample with all but its strings blanked, from which the
        decimal mark is guessed. A format with a fixed mark passes `decimal`.
        """
        check_width(head.width, self.source.limits.max_columns)
        self.header = None if self.options.header is False else head.header
        self.names, name_notices = column_names(self.header or [""] * head.width)
        self.other_names = [column_names(row)[0] for row in head.header_rows]
        self.sample = head.sample
        self.first_line = head.first_line
        decimal = self.options.decimal or decimal
        decimal_by_column: dict[int, str] = {}
        if decimal is None:
            # Where numbers are typed, a separator says nothing of the mark.
            separator = self.delimiter if text_sample is None else ","
            sample = self._without_tags(head.sample if text_sample is None else text_sample)
            decimal, decimal_by_column, decimal_notices = find_decimal_marks(sample, self.names, separator, self.hints)
            self._notices += decimal_notices
        missing = tuple(split_list(self.options.missing))
        self.style = Style(decimal, decimal_by_column, self.options.date_order, missing, fills_any_missing=True)
        self._notices += head.notices + name_notices

    def _without_tags(self, sample: list[list[str]]) -> list[list[str]]:
        """The sample with its columns of tags blanked, so that 1,3 there does not make the comma a decimal mark."""
        named = [*self.hints.tag_columns, *self.options.tag_columns]
        places = {match_names([name], self.names)[0] for name in named}
        for place, cells in enumerate(zip(*sample, strict=False)):
            if any("," in cell for cell in cells) and tags.are_lists([*set(cells)]):
                places.add(place)
        return [["" if place in places else cell for place, cell in enumerate(row)] for row in sample]

    def detect_layout(self, rows: Iterable[tuple[int, list[Cell]]]) -> None:
        """Find the header among rows of typed cells, each with its line number, and call `set_layout`."""
        first = first_rows(rows)
        records = [Record(line, list(map(cell_text, cells))) for line, cells in first]
        records = [record for record in records if used_width(record.cells)]
        head = find_head(records, self.options, self.source.limits.max_columns, self.hints.judge)
        self.set_layout(head, [text_cells_only(cells) for line, cells in first if line >= head.first_line])

    def value_batches(self, rows: Iterable[tuple[int, list[Cell]]]) -> Iterator[FileBatch]:
        """Group the rows below the header into batches, padding short rows to the table's width."""
        width = len(self.names)
        data = (row for row in rows if row[0] >= self.first_line)
        while batch_rows := list(islice(data, max(1, BATCH_CELLS // width))):
            values: list[Cell] = []
            issues = {}
            for line, cells in batch_rows:
                values += cells[:width] + [None] * (width - len(cells))
                if any(cell not in (None, "") for cell in cells[width:]):
                    issues[line] = RowIssue(f"has a cell beyond the table's {counted(width, 'column')}")
            batch = ValueBatch(values, width, np.array([line for line, _ in batch_rows]), self.style, self.line_name)
            batch.issues = issues
            yield batch

    @cached_property
    def number_places(self) -> list[int]:
        """The columns whose first cells are mostly numbers."""
        rows = self.sample[: max(5, min(50, 20_000 // len(self.names)))]
        found = []
        for place, cells in enumerate(zip(*rows, strict=False)):
            are_numbers = sum(bool(numbers.PLAIN.fullmatch(cell) or numbers.is_number(cell)) for cell in cells)
            if are_numbers and (are_numbers == len(cells) or are_numbers > sum(map(_is_text, cells))):
                found.append(place)
        return found

    def batches(self) -> Iterator[FileBatch]:
        """Every row, including those that are broken or are not data, which each batch lists in its `issues`."""
        self._first_issues.clear()
        self._issue_counts.clear()
        batches = self.read()
        if self.may_have_non_data_rows:
            batches = NonDataRows(self.header, len(self.names), self.number_places).marked(batches)
        for batch in batches:
            self.source.cancellation.check()
            for line, issue in sorted(batch.issues.items()):
                if issue.code:
                    self._first_issues.setdefault(issue.code, (line, issue))
                    self._issue_counts[issue.code] += 1
            yield batch

    def data_batches(self, on_broken_row: Callable[[str], None] | None = None) -> Iterator[FileBatch]:
        """Only the rows of data. A row that cannot be read is an error, unless `on_broken_row` is there to be told."""
        is_empty = True
        for batch in self.batches():
            for line, issue in sorted(batch.issues.items()):
                if issue.code is None and on_broken_row:
                    on_broken_row(f"{self.line_name(line)} {issue.text}.")
                    is_empty = False
                elif issue.code is None:
                    raise self._broken_row(f"{self.line_name(line)} {issue.text}.")
            if skipped := [line for line, issue in batch.issues.items() if not issue.is_data]:
                batch = batch.take(np.flatnonzero(~np.isin(batch.lines, skipped)))
            if len(batch):
                is_empty = False
                yield batch
        if is_empty:
            raise no_rows()

    def _broken_row(self, fault: str) -> ServiceError:
        if self.format != "csv":
            return Errors.broken_row(f"{fault} Mend it.")
        return Errors.broken_row(
            f"{fault} Mend it, or give `delimiter` if the separator is wrong.", options=["delimiter"]
        )

    def line_name(self, line: int) -> str:
        return f"{self.unit} {line}"

    @property
    def share_read(self) -> float:
        return self.source.share_read

    def require(self, places: Iterable[int]) -> None:
        """Raise the fault of the first of these columns that has one."""
        for place in places if self.faults else ():
            if place in self.faults:
                raise self.faults[place]

    def add_notice(self, notice: Notice) -> None:
        self._notices.append(notice)

    @property
    def notices(self) -> list[Notice]:
        """What was guessed or skipped in the rows read so far."""
        found = list(self._notices)
        if self.is_text and self.options.encoding is None and self.source.encoding not in (None, "utf-8"):
            message = f"Read the text as {self.source.encoding}. Give `encoding` to change that."
            found.insert(0, Warnings.encoding_guessed(message))
        for code, (line, issue) in self._first_issues.items():
            others = self._issue_counts[code] - 1
            message = f"{self.line_name(line)} {issue.text}{'' if issue.is_data else ', and was skipped'}."
            found.append(code(message + f" The same goes for {others:,} more." * bool(others)))
        return found

    @property
    def resolved(self) -> dict[str, Any]:
        """The reading options that were used, whether they were given or detected."""
        return {
            "format": self.format,
            "delimiter": self.delimiter,
            "decimal": self.style.decimal,
            "header": self.header is not None,
            "encoding": self.source.encoding or "utf-8",
        }


def first_rows(rows: Iterable[tuple[int, list[Cell]]]) -> list[tuple[int, list[Cell]]]:
    """The first non-empty rows, as many as a sample needs."""
    found = []
    cells = 0
    for line, row in rows:
        if any(cell not in (None, "") for cell in row):
            found.append((line, row))
            cells += len(row)
        if len(found) >= SAMPLE_ROWS or (cells > BATCH_CELLS and len(found) >= 10):
            break
    return found


def text_cells_only(cells: list[Cell]) -> list[str]:
    return [cell if isinstance(cell, str) else "" for cell in cells]


def _is_text(cell: str) -> bool:
    return not (numbers.is_number(cell) or is_missing_number(cell))


def find_column(names: list[str], wanted: str, option: str) -> int:
    """A column's place, by name or else by 1-based position."""
    return find_columns(names, [wanted.strip()], option)[0]


def find_columns(names: list[str], wanted: list[str], option: str) -> list[int]:
    exact = {name: place for place, name in enumerate(names)}
    places = []
    for name in wanted:
        place = exact[name] if name in exact else match_names([name], names)[0]
        if place is None and name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(names):
            place = int(name) - 1
        if place is None:
            raise Errors.unknown_column(
                f"`{option}` names {quoted([name])}, but the columns are {quoted(names, 30)}.",
                columns=[name],
                options=[option],
            )
        places.append(place)
    return places


def listed_columns(names: list[str], text: str | None, option: str) -> list[int]:
    """The places of the columns in a comma-separated option, or of the one column whose name is the whole text."""
    whole = " ".join((text or "").split()).casefold()
    if found := [place for place, name in enumerate(names) if name.casefold() == whole and "," in name]:
        return found[:1]
    return find_columns(names, split_list(text), option)
