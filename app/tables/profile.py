"""What each column is: numbers, categories, or something that a model should not learn from."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from app.errors import counted, quoted
from app.model.machine import Floats, Ints
from app.model.names import is_gap, level_key
from app.schemas import Notice
from app.tables.table import Column, Text
from app.tables.vocabulary import names_date, names_identifier

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d:?\d\d)?"
_DAY = (
    r"\d{4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d{1,2}日?|\d{1,2}[-/.] ?\d{1,2}[-/.] ?(\d{4}|\d\d)|(19|20)\d\d-(0\d|1[012])"
    rf"|\d{{1,2}}(st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d{{2,4}}|{_MONTH}[- ](\d{{1,2}}(st|nd|rd|th)?,? )?\d{{2,4}}"
    rf"|(0?\d|1[012])/(19|20)\d\d|(19|20)\d\d/(0\d|1[012])|\d{{1,2}}[- ]{_MONTH}|{_MONTH} +\d{{1,2}} {_TIME} \d{{4}}"
    r"|\d{1,2}\.? (de )?[^\W\d]{3,10}\.? (de )?(19|20)\d\d"  # a month in any language
)
_DATE = re.compile(rf"([a-z]{{3,9}},? )?({_DAY})([t, ]+{_TIME})?|{_TIME}", re.IGNORECASE)
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[012])([012]\d|3[01])")
_WITH_UNIT = re.compile(r"[^\d]{1,4} [\d.,]+|-?[\d.,]+ ?[^\d.,]{1,12}")
_MIN_ROWS_TO_JUDGE = 10  # in fewer rows, all values differ by chance
_GLANCE = 2000


@dataclass(frozen=True)
class Levels:
    """A text column with equivalent spellings merged. A gap has the code -1."""

    codes: Ints
    names: list[str]  # the commonest spelling of each level
    merged: list[list[str]]  # the groups that had more than one spelling

    @classmethod
    def of(cls, text: Text, gaps: set[str]) -> "Levels":
        counts = np.bincount(text.codes, minlength=len(text.levels))
        groups: dict[str, dict[str, int]] = {}
        keys = [None if level in gaps else level_key(level) for level in text.levels]
        for key, level, count in zip(keys, text.levels, counts.tolist(), strict=True):
            if key is not None:
                spellings = groups.setdefault(key, {})
                spellings[level] = spellings.get(level, 0) + count
        code_of = {key: code for code, key in enumerate(sorted(groups))}
        codes = np.array([-1 if key is None else code_of[key] for key in keys], dtype=np.int32)
        names = [max(groups[key], key=groups[key].__getitem__) for key in code_of]
        return cls(codes[text.codes], names, [list(group) for group in groups.values() if len(group) > 1])


def _all_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


class Profile:
    def __init__(self, column: Column) -> None:
        self.column, self.name = column, column.name
        self.rows = len(column.values)
        self.word_count = int(np.count_nonzero(column.words))
        self.number_count = self.rows - int(np.count_nonzero(np.isnan(column.values)))
        self.type: Literal["number", "category"] = "number" if self._mostly_numbers() else "category"

    def _mostly_numbers(self) -> bool:
        if self.word_count == 0 or self.number_count <= self.word_count:
            return self.word_count == 0 and self.number_count > 0
        # Sizes such as 1, 2, 3, 4+ are categories; a measurement with a few words in it is not.
        return self.word_count <= max(1, 0.02 * self.rows) or self._glance_distinct > 20

    @cached_property
    def levels(self) -> Levels:
        text = self.column.text
        return Levels.of(text, set(filter(is_gap, text.levels)))

    @property
    def numbers(self) -> Floats:
        values = self.column.values
        return values if self.number_count == self.rows else values[~np.isnan(values)]

    @cached_property
    def _glance(self) -> Floats:
        numbers = self.numbers
        return numbers[:: max(1, len(numbers) // _GLANCE)].copy()

    @property
    def _glance_distinct(self) -> int:
        return len(np.unique(self._glance))

    @cached_property
    def distinct(self) -> int:
        return len(pd.unique(self.numbers)) if self.type == "number" else len(self.levels.names)

    @property
    def gaps(self) -> int:
        return self.rows - self.number_count if self.type == "number" else int((self.levels.codes < 0).sum())

    @cached_property
    def whole(self) -> bool:
        # The glance settles most columns without a pass over every row.
        return self.type == "number" and _all_whole(self._glance) and _all_whole(self.numbers)

    @cached_property
    def flaw(self) -> str | None:
        """Why the column is left out unless asked for, if it is."""
        if self.gaps == self.rows:
            return "empty"
        return self._number_flaw() if self.type == "number" else self._text_flaw()

    def _number_flaw(self) -> str | None:
        numbers, column = self.numbers, self.column
        if self._glance_distinct == 1 and numbers.min() == numbers.max():
            return None if self.gaps > 1 and numbers[0] else "constant"  # a 1 or nothing is a tick box
        if names_date(self.name) and numbers.min() > 10_000:
            return "date"  # 20240131, a spreadsheet's day count, or Unix time
        if not self.whole:
            return None
        if len(numbers) >= _MIN_ROWS_TO_JUDGE and all(_PACKED_DATE.fullmatch(f"{n:.0f}") for n in self._glance):
            return "date"
        suspect = self.suspect
        if not suspect and self._glance_distinct < 0.9 * len(self._glance):
            return None
        unique, low = self.distinct == len(numbers), numbers.min()
        if unique and numbers.max() - low + 1 == len(numbers):
            counts_rows = bool((np.diff(numbers) == 1).all()) or low in (0, 1)
            if counts_rows and (suspect or len(numbers) >= _MIN_ROWS_TO_JUDGE):
                return "row number"
        if names_identifier(self.name) and self.distinct > 0.5 * len(numbers):
            return "identifier"
        if suspect and len(numbers) >= 2 * _MIN_ROWS_TO_JUDGE:
            # An unnamed first column: an index that lost some rows, or long serial numbers.
            blank_name = column.position == 0 and self._under_header
            if unique and (blank_name or (np.diff(numbers) > 0).all()):
                return "row number"
            if self.distinct >= 0.9 * len(numbers) and low >= 10_000:
                return "identifier"
        return None

    @property
    def suspect(self) -> bool:
        """Whether its name or its place is that of an identifier."""
        return names_identifier(self.name) or (self.column.position == 0 and not self.column.named)

    @property
    def _under_header(self) -> bool:
        return self.column.layout.header is not None

    def _text_flaw(self) -> str | None:
        names, filled = self.levels.names, self.rows - self.gaps
        if len(names) == 1:
            return None if self.gaps > 1 else "constant"  # an X or nothing is a tick box
        some = names[:: max(1, len(names) // 200)]
        if sum(bool(_DATE.fullmatch(name)) for name in some) >= 0.8 * len(some):
            return "date"
        if len(names) == filled and (names_identifier(self.name) or (self._under_header and not self.column.named)):
            return "identifier"
        wordy = sum(name.count(" ") for name in some) >= 2 * len(some)
        if filled >= _MIN_ROWS_TO_JUDGE and len(names) > (0.9 if filled < 100 and not wordy else 0.5) * filled:
            if not names_identifier(self.name) and all(map(_WITH_UNIT.fullmatch, some)):
                return "numbers with a unit in each cell (move the unit to the header)"
            return "free text" if wordy else "identifier"
        return None

    def type_notices(self, lines: Ints) -> list[Notice]:
        """Warnings for a column whose cells were not all taken as they were written."""
        notices = self._word_notices(lines) if 0 < self.word_count <= self.number_count else []
        if self.type == "category" and self.word_count and self.levels.merged:
            groups = "; ".join(quoted(group) for group in self.levels.merged[:5])
            message = f"{self.name!r}: merged values that differ only in spelling: {groups}."
            notices.append(Notice(code="levels_merged", message=message))
        return notices

    @property
    def has_percent_signs(self) -> bool:
        place = self.column.position
        return any(row[place].rstrip().endswith("%") for row in self.column.layout.sample[:20] if place < len(row))

    def _word_notices(self, lines: Ints) -> list[Notice]:
        rows = np.flatnonzero(self.column.words)
        places = ", ".join(f"{quoted([self.column.cell(row)])} on line {lines[row]}" for row in rows[:3])
        found = f"{self.name!r} holds numbers, and {counted(len(rows), 'other value')}: {places}."
        if self.type == "number":
            advice = "Each counts as a gap; name the column in `categorical` to keep them."
            return [Notice(code="stray_text", message=f"{found} {advice}")]
        return [Notice(code="mixed_column", message=f"{found} The column was read as categories.")]
