"""One column of a training table, with the statistics from which its kind and its role are guessed.

A word here is any cell that is neither a number nor a missing value.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from svm_service.cells import numbers
from svm_service.cells.batch import NUMBER_TYPES, Batch, Cell, Cells, Nested, Percent, text_of
from svm_service.cells.levels import Levels, level_key
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import TIMESTAMP_WORDS, suggests_date, words
from svm_service.cells.notation import Notation, is_notation
from svm_service.cells.numbers import read_number
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Notice, Warnings
from svm_service.features.far_values import FEATURE_LEAP, far_rows, placeholder_rows
from svm_service.svm.arrays import Floats, Ints

DOCUMENT_FROM = 3000  # characters in a cell, on average
_SAMPLE_SIZE = 2000
_SAMPLE_ROWS = 300
_FEW_WORDS = 10
_LONGEST_EXACT = 1e15  # a spreadsheet keeps 15 digits, and a float hardly more
_PROBED_CHARACTERS = 300_000


class CustomMissing:
    def __init__(self, spellings: tuple[str, ...]) -> None:
        self._keys = set(map(level_key, spellings))
        self.numbers = [value for text in spellings if not math.isnan(value := numbers.parse(text, "."))]

    def blank(self, cells: Cells, decimal: str | None) -> Cells:
        """The cells with None in place of each listed spelling."""

        def is_missing(cell: Cell) -> bool:
            text = text_of(cell)
            value = cell if type(cell) in NUMBER_TYPES else numbers.parse(text, decimal or ".")
            return level_key(text) in self._keys or value in self.numbers

        if not self._keys:
            return cells
        return Cells([None if is_missing(cell) else cell for cell in cells.values], cells.codes)


class Column:
    """`plain` is the column as `Batch.numbers` gave it. Its NaN cells are parsed here, which gives `values`.

    They are parsed as numbers, unless another way to `read` a cell is given.
    """

    def __init__(
        self,
        batch: Batch,
        position: int,
        name: str,
        heading: str | None,
        plain: Floats,
        read: Callable[[Cell], float | None] | None = None,
    ) -> None:
        self.batch = batch
        self.position = position
        self.name = name
        self.heading = heading  # as written; None if the table has no header
        self.style = batch.style.of_column(position)
        self.rows = len(plain)
        self.places_in_table: Ints | None = None  # of its rows, if they are a sample
        self.plain = plain
        self.values = plain  # NaN wherever a cell is not a number
        self.word_rows: Ints = np.empty(0, dtype=np.intp)  # where a cell is neither a number nor a missing value
        self.words: list[str] = []  # the distinct texts of those cells
        self.unit = ""
        self.notation: Notation | None = None
        self.currencies: list[str] = []  # their codes
        self.is_categorical = False  # whether the caller declared it categorical, whatever it holds
        self.is_numeric = False  # or numeric
        self.direction = 0  # 1 if `increasing` names it, and -1 if `decreasing` does
        self.hundred_percent: float | None = None  # 100 if it has texts such as 70%, and 1 if `Percent` cells
        self._is_forgotten = False
        self._missing = CustomMissing(self.style.missing)
        needs_parsing = ~(np.abs(plain) <= numbers.LARGEST)
        if self._missing.numbers:
            needs_parsing |= np.isin(plain, self._missing.numbers)
        self.number_count = self.rows
        if needs_parsing.any():
            self._parse_cells(np.flatnonzero(needs_parsing), read)

    def _parse_cells(self, rows: Ints, read: Callable[[Cell], float | None] | None) -> None:
        cells = self.cells if len(rows) == self.rows else self._cells_at(rows)
        parsed = list(map(read or self._number_reader(cells.values), cells.values))
        if read is None:
            parsed = self._with_notation(cells.values, parsed)
        self.values = self.plain.copy()
        self.values[rows] = np.array(parsed, dtype=float)[cells.codes]
        self.word_rows = rows[np.array([value is None for value in parsed])[cells.codes]]
        self.words = [text_of(cell) for cell, value in zip(cells.values, parsed, strict=True) if value is None]
        self.number_count = self.rows - int(np.count_nonzero(np.isnan(self.values)))

    def _number_reader(self, cells: list[Cell]) -> Callable[[Cell], float | None]:
        """Also sets `unit` and `hundred_percent`."""
        sample_texts = [text_of(cell) for cell in cells[:: max(1, len(cells) // 200)]]
        self.unit = _usual_unit(sample_texts)
        if Percent in map(type, cells):
            self.hundred_percent = 1
        elif any(text.endswith("%") and numbers.is_number(text) for text in sample_texts):
            self.hundred_percent = 100
        first = sample_texts[:20]
        if sum(map(numbers.is_quantity, first)) > len(first) / 2:
            self.currencies = sorted({numbers.currency_of(cell) for cell in cells if isinstance(cell, str)} - {""})
        decimal = self.style.decimal or "."
        return lambda cell: read_number(cell, decimal, self.unit, self.hundred_percent)

    def _with_notation(self, cells: list[Cell], parsed: list[float | None]) -> list[float | None]:
        """Only if that makes a measurement of the column. 1, 2, 3, 4+ stay categories, and so do <=50K and >50K."""
        places = [place for place, value in enumerate(parsed) if value is None]
        sample = [text_of(cells[place]) for place in places[:: 1 + len(places) // 200]]
        notation = Notation.of(sample)
        read = partial(
            notation.read, decimal=self.style.decimal or ".", unit=self.unit, hundred_percent=self.hundred_percent
        )
        left = sum(read(text) is None for text in sample)
        if left == len(sample) or left > max(_FEW_WORDS, len(sample) / 2):
            return parsed
        found = list(parsed)
        for place in places:
            found[place] = read(text_of(cells[place]))
        values = np.append(self.plain[:: 1 + self.rows // _SAMPLE_SIZE], np.array(found, dtype=float))
        if len(np.unique(values[~np.isnan(values)])) <= max(2, min(10, self.rows / 2)):
            return parsed
        self.notation = notation
        return found

    def _cells_at(self, rows: Ints | None) -> Cells:
        return self._missing.blank(self.batch.cells(self.position, rows), self.style.decimal)

    @cached_property
    def cells(self) -> Cells:
        return self._cells_at(None)

    def cells_of(self, rows: Ints) -> Cells:
        if self._is_forgotten:
            return self._cells_at(rows)
        values, codes = self.cells
        used, codes = np.unique(codes[rows], return_inverse=True)
        return Cells([values[code] for code in used.tolist()], codes)

    @cached_property
    def _holds_documents(self) -> bool:
        return sum(map(len, self.words)) > DOCUMENT_FROM * self.rows and not self.is_numbers

    def forget_documents(self) -> None:
        """As Python's strings they take up to four times their bytes, so they are read again where they are needed."""
        if self._holds_documents:
            self._is_forgotten = True
            self.words = self.words[:3]
            for name in ("cells", "levels", "probe_cells"):
                vars(self).pop(name, None)

    def text_at(self, row: int) -> str:
        return text_of(self.batch.cells(self.position, np.array([row])).values[0])

    @cached_property
    def is_numbers(self) -> bool:
        """Whether it is a numeric column. A few stray words are tolerated."""
        word_count = len(self.word_rows)
        if self.is_numeric:
            return self.number_count > 0
        if word_count == 0:
            return self.number_count > 0 and not self._holds_long_codes
        if self.number_count <= word_count:
            # Such as incomes that are mostly `unknown`. Numbers that recur beside a word may be its fellow categories.
            return len(self.words) <= 3 and self.sample_distinct > max(10, min(50, self.number_count / 3))
        # Sizes such as 1, 2, 3, 4+ are categories, and so are codes of which many have letters.
        is_measurement = self.sample_distinct > 20 and (word_count <= 0.1 * self.rows or len(self.words) <= 5)
        return word_count <= max(1, 0.02 * self.rows) or is_measurement

    @property
    def _holds_long_codes(self) -> bool:
        """Whole numbers whose last digits a float would lose, and that are no Unix times."""
        if np.abs(self.sample).max() < _LONGEST_EXACT or TIMESTAMP_WORDS.intersection(words(self.name)):
            return False
        if suggests_date(self.name) or not all(text.lstrip("-").isdecimal() for text in self.probe_texts if text):
            return False
        count = len(self.levels.names)
        return count <= self.number_count / 2 or count > len(np.unique(self.numbers))

    @property
    def is_nested(self) -> bool:
        return not self.is_numbers and any(isinstance(cell, Nested) for cell in self.cells.values)

    @cached_property
    def levels(self) -> Levels:
        return Levels.of(self.cells)

    @property
    def sample_texts(self) -> list[str]:
        """An evenly spaced sample of the column's distinct texts."""
        names = self.levels.names
        return names[:: max(1, len(names) // 200)]

    @cached_property
    def probe_cells(self) -> list[Cell]:
        """The distinct cells of some rows, which cost little to get even in a column of numbers."""
        rows = np.arange(self.rows) if self.number_count or not len(self.word_rows) else self.word_rows
        cells = self._cells_at(rows[:: 1 + len(rows) // _SAMPLE_ROWS]).values
        return cells[:: 1 + sum(len(cell) for cell in cells if isinstance(cell, str)) // _PROBED_CHARACTERS]

    @property
    def probe_texts(self) -> list[str]:
        return list(map(text_of, self.probe_cells))

    @property
    def numbers(self) -> Floats:
        return self.values if self.number_count == self.rows else self.values[~np.isnan(self.values)]

    @cached_property
    def sample(self) -> Floats:
        """An even sample of the numbers, which settles most questions without a pass over every row."""
        known = self.numbers
        return known[:: max(1, len(known) // _SAMPLE_SIZE)].copy()

    @cached_property
    def sample_distinct(self) -> int:
        """The number of distinct values in `sample`."""
        return len(np.unique(self.sample))

    @cached_property
    def distinct(self) -> int:
        """The number of distinct values."""
        return len(np.unique(self.numbers)) if self.is_numbers else len(self.levels.names)

    @cached_property
    def missing_count(self) -> int:
        """The number of rows with no value. In a numeric column, stray words count too."""
        return self.rows - self.number_count if self.is_numbers else int((self.levels.codes < 0).sum())

    @cached_property
    def is_integer(self) -> bool:
        return self.is_numbers and _all_integers(self.sample) and _all_integers(self.numbers)

    @cached_property
    def placeholders(self) -> Ints:
        """The rows of a number such as -999. There are none if the user called the column numeric."""
        return placeholder_rows(self.values) if self.is_numbers and not self.is_numeric else np.empty(0, dtype=np.intp)

    @cached_property
    def implausible(self) -> Ints:
        """Those rows, and the rows of far values. A feature takes both for missing."""
        if not self.is_numbers or self.is_numeric:
            return self.placeholders
        values = self.values
        if len(self.placeholders):
            values = values.copy()
            values[self.placeholders] = np.nan
        return np.append(self.placeholders, far_rows(values, FEATURE_LEAP))

    @property
    def is_continuous(self) -> bool:
        """Whether it holds a quantity. Up to ten distinct numbers can be classes, whatever they look like."""
        if not self.is_numbers:
            return False
        if not self.is_integer:
            return self.distinct > min(10, self.number_count / 2)
        return self.distinct > max(10, self.number_count / 5)

    @property
    def value_codes(self) -> Ints:
        """An integer code for each row: equal for equal values, and -1 for a missing value."""
        if not self.is_numbers or self.word_rows.size or np.abs(self.numbers).max() > 2**53:
            return self.levels.codes
        return np.where(np.isnan(self.values), -1, np.unique(self.values, return_inverse=True)[1])


def _all_integers(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


def _usual_unit(texts: list[str]) -> str:
    """The unit that nearly all of a column's words carry, if there is one."""
    others = [text.lstrip("<>≤≥ ") for text in texts]
    others = [text for text in others if not (is_missing_number(text) or numbers.is_number(text))]
    units = Counter(unit for digits, unit in map(numbers.split_unit, others) if unit and numbers.is_number(digits))
    unit, count = units.most_common(1)[0] if units else ("", 0)
    return unit if count >= max(2, 0.8 * len(others)) and not any(map(is_notation, others)) else ""


def refuse_misreads(notices: list[Notice], used: list[Column], unchosen: list[Column]) -> None:
    """Numbers that could be a thousand times off, and amounts that are not on one scale."""
    names = {column.name for column in used if column.is_numbers}
    for notice in notices:
        if notice.code == Warnings.ambiguous_number.name and (columns := sorted(names.intersection(notice.columns))):
            raise Errors.ambiguous_number(
                f"Nothing in the file shows whether the mark in the numbers of {quoted(columns)} groups thousands. "
                "Give `decimal` as . or as , to say which mark begins the decimals.",
                columns,
                ["decimal"],
            )
    for column in unchosen:
        if len(column.currencies) > 1 and not (column.is_numeric or column.is_categorical):
            raise Errors.mixed_currencies(
                f"{column.name!r} has amounts in {quoted([code.upper() for code in column.currencies])}. Convert "
                "them to one, or put the currency in a column of its own, or leave it out with `ignore`.",
                [column.name],
                ["ignore"],
            )
