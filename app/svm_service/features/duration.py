"""The duration kind: a number of seconds, which callers may also write as 2h 50m."""

import math
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from svm_service.cells import durations
from svm_service.cells.batch import NUMBER_TYPES, Cell, Style, shown
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import suggests_duration
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.feature import BadCell, FitContext
from svm_service.features.number import Number, mixed_with_words
from svm_service.schemas import Notice
from svm_service.svm.arrays import Flags

_DAY = 24 * durations.HOUR
_EARLIEST_DAYTIME = 8 * durations.HOUR
_DAYS_OR_SECONDS = (
    "which in a workbook may count days, not seconds. Give its cells the format [h]:mm:ss, or write 2h 50m"
)


class Duration(Number):
    option: ClassVar[str | None] = "dates"
    noun: ClassVar[str | None] = "durations"

    type: Literal["duration"] = "duration"  # type: ignore[assignment]
    before_colon: int = durations.HOUR  # the seconds in the unit of the 25 in 25:10

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """2:50:00 could be a time of day. It is a duration if its name says so, or if its range is unlike a day's."""
        if not holds_durations(column):
            return False
        cells = column.probe_cells
        if suggests_duration(column.name) or any(isinstance(cell, timedelta) for cell in cells):
            return True
        texts = [text for text in column.probe_texts if durations.parse(text) is not None]
        if any(letter.isalpha() for text in texts for letter in text):
            return not all(text.endswith("m") and text[:-1].isdecimal() for text in texts)  # 5m may be metres
        seconds = np.array([found for cell in cells if (found := durations.parse(cell)) is not None])
        return bool(seconds.min() < 0 or seconds.max() > _DAY or seconds.max() < _EARLIEST_DAYTIME)

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        in_seconds, before_colon = read_durations(column)
        in_seconds.direction = column.direction
        return super().fit(in_seconds, context).model_copy(update={"before_colon": before_colon})

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        in_seconds, before_colon = read_durations(column)
        notices = colon_notices(column, before_colon)
        if len(in_seconds.word_rows):
            message = f"{mixed_with_words(in_seconds, 'durations')} Each counts as a missing value."
            notices.append(Warnings.stray_text(message, columns=[column.name]))
        return notices

    def _read(self, cell: Cell, style: Style) -> float | BadCell:
        if style.is_workbook and _may_count_days(cell, self.fill or self.high):
            return BadCell(Errors.ambiguous_number, f"is {shown(cell)}, {_DAYS_OR_SECONDS}")
        seconds = durations.parse(cell, self.before_colon)
        found = super()._read(cell, style) if seconds is None else seconds
        if isinstance(found, BadCell) and found.code is Errors.not_a_number:
            return found._replace(fault=f"must be a duration such as 2h 50m, or seconds, not {shown(cell)}")
        return found

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        schema, typical = super().json_schema(is_shown)
        description = f"Seconds, or a text such as 2h 50m. {schema['description']}"
        return {"type": ["number", "string"], "description": description}, typical


def _may_count_days(cell: Cell, usual_seconds: float) -> bool:
    """Whether a bare number is nearer to the usual duration as days than as seconds. pandas writes durations so."""
    return type(cell) in NUMBER_TYPES and 0 < abs(float(cell)) * math.sqrt(_DAY) < abs(usual_seconds)


def refuse_days(cells: list[Cell], usual_seconds: float, name: str) -> None:
    for cell in cells:
        if _may_count_days(cell, usual_seconds):
            raise Errors.ambiguous_number(f"{name} has {shown(cell)}, {_DAYS_OR_SECONDS}.")


def holds_durations(column: Column) -> bool:
    """Whether nearly all of its values can be read as durations, if perhaps also as times of day."""
    if not len(column.word_rows) or column.notation:
        return False
    cells = [cell for cell in column.probe_cells if cell is not None and not is_missing_number(str(cell))]
    if all(durations.parse(cell) is None for cell in cells[:10]):  # most columns are settled by these
        return False
    return sum(durations.parse(cell) is not None or cell in (0, "0") for cell in cells) >= 0.75 * len(cells)


def read_durations(column: Column) -> tuple[Column, int]:
    """The column as numbers of seconds, and the unit before a lone colon."""
    before_colon = durations.unit_before_colon(column.cells.values)
    read = partial(durations.read, decimal=column.style.decimal or ".", before_colon=before_colon)
    in_seconds = Column(column.batch, column.position, column.name, column.heading, column.plain, read)
    if column.style.is_workbook:
        refuse_days(column.cells.values, float(np.nanmedian(in_seconds.values)), repr(column.name))
    return in_seconds, before_colon


def colon_notices(column: Column, before_colon: int) -> list[Notice]:
    example = next(filter(durations.has_one_colon, column.cells.values), None)
    if example is None:
        return []
    units = "hours and minutes" if before_colon == durations.HOUR else "minutes and seconds"
    message = f"{column.name!r}: read {shown(example)} as {units}. If that is wrong, write all three, as in 0:25:10."
    return [Warnings.unit_read(message, columns=[column.name])]
