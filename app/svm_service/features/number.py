"""The number kind: one scaled term, which is the training median where a value is missing, and perhaps one for that."""

import math
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from svm_service.cells import numbers
from svm_service.cells.batch import NUMBER_TYPES, Cell, Style, shown, text_of
from svm_service.cells.names import suggests_code
from svm_service.cells.notation import Notation
from svm_service.cells.numbers import read_number
from svm_service.errors import counted, in_sentence, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.bulk import bulk_range, spread_of_long_tail
from svm_service.features.column import Column
from svm_service.features.exclusions import is_time_like
from svm_service.features.far_values import kept_range, listed_cells, widened_range
from svm_service.features.feature import BadCell, Feature, FitContext, rough, spanning_values
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats, Matrix, dense, entries_of

_MEDIAN_SAMPLE = 20_000
_AMBIGUOUS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")  # 1.234 may mean 1234 if training had decimal commas
_MAX_WORDS = 100
_MIN_MARKED = 10


class Number(Feature):
    option: ClassVar[str | None] = "numeric"
    fitting_options: ClassVar[tuple[str, ...]] = ("scale",)
    is_textual: ClassVar[bool] = False

    type: Literal["number"] = "number"
    fill: float
    low: float = 0.0
    high: float = 0.0
    centre: float = 0.0
    spread: float = 1.0
    percent: bool = False  # whether its values were written as 70%
    is_fraction: bool = False  # whether they were a spreadsheet's percentages, which hold 0.7 for 70%
    is_flag: bool = False  # whether each row has one number or a blank, which then means 0
    marks_missing: bool = False  # whether a second term is 1 for a missing value, which often says something itself
    plausible: tuple[float, float] | None = None  # a number outside is a placeholder or a slip, and so is missing
    direction: int = 0  # 1 if the answer may only rise with it, and -1 if it may only fall
    held: tuple[float, float] | None = (
        None  # with a direction, a number outside counts as the nearer end, not as missing
    )
    unit: str = ""
    currency: str = ""  # its code, if the values named one
    notation: Notation | None = None
    decimal: str = "."
    missing_words: list[str] | None  # stray words that were missing values in training; None means that any word is

    @classmethod
    def recognises(cls, column: Column) -> bool:
        is_code = column.is_integer and suggests_code(column.name) and column.distinct > 2
        return column.is_numbers and not is_code

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        values = column.values[context.rows]
        plausible = held = None
        if column.direction and len(column.implausible):
            usual = np.delete(column.values, column.implausible)
            held = rough(np.nanmin(usual), 0, np.nanmax(usual))[::2]
            values = values.clip(*held)
        elif not context.detects_novelty and len(column.implausible):  # to find such values is what anomalies are for
            plausible = kept_range(column.values, column.implausible)
            values[(values < plausible[0]) | (values > plausible[1])] = np.nan
        has_missing = bool(column.missing_count or plausible)
        is_known = ~np.isnan(values) if has_missing else slice(None)
        known = values[is_known]
        weights = context.weights
        fill = _median(known, None if weights is None else weights[is_known], exactly=has_missing)
        is_flag = bool(column.missing_count > 1 and fill and known.min() == known.max())
        fill = 0.0 if is_flag else fill
        if has_missing:
            values[np.isnan(values)] = fill
        low, high = float(values.min()), float(values.max())
        least_spread = 0.0
        if context.detects_novelty:
            low, high = bulk_range(values)
            least_spread = spread_of_long_tail(values, low, high) if context.scale == "standard" else 0.0
            values = values.clip(low, high)
        centre, spread = scaling(values, weights, context.scale)
        return cls(
            name=column.name,
            position=column.position,
            has_missing=has_missing,
            plausible=plausible,
            direction=column.direction,
            held=held,
            fill=fill,
            low=low,
            high=high,
            centre=centre,
            spread=max(spread, least_spread) if high > low and spread > 1e-100 else 1.0,
            percent=column.hundred_percent == 100,
            is_fraction=column.hundred_percent == 1,
            is_flag=is_flag,
            marks_missing=not (is_flag or context.detects_novelty) and len(values) - len(known) >= _MIN_MARKED,
            unit=column.unit,
            currency=column.currencies[0] if len(column.currencies) == 1 else "",
            notation=column.notation,
            decimal=column.style.decimal or ".",
            missing_words=sorted(column.words) if len(column.words) <= _MAX_WORDS else None,
        )

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        notices = []
        if len(column.word_rows):
            advice = "Each counts as a missing value; name the column in `categorical` to keep them."
            notices.append(
                Warnings.stray_text(
                    f"{mixed_with_words(column)} {advice}", columns=[column.name], options=["categorical"]
                )
            )
        if is_time_like(column):
            message = (
                f"{column.name!r} tells the time, but is used as a plain number, so later rows will lie outside its "
                "range and show as drift. Leave it out with `ignore`, or learn from whole dates with `dates`."
            )
            notices.append(Warnings.time_as_number(message, columns=[column.name]))
        return notices

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        return [self._read(cell, style) for cell in cells]

    def _read(self, cell: Cell, style: Style) -> float | BadCell:
        text = text_of(cell)
        decimal = style.decimal or ("." if numbers.PLAIN.fullmatch(text) else self.decimal)
        if style.decimal is None and self.decimal == "," and isinstance(cell, str) and _AMBIGUOUS_POINT.fullmatch(text):
            return BadCell(Errors.ambiguous_number, f"is {shown(cell)}, which reads two ways. Send a JSON number")
        value = read_number(cell, decimal, self.unit, self._hundred_percent)
        if value is None and self.notation:
            value = self.notation.read(text, decimal, self.unit, self._hundred_percent)
        if self.currency and numbers.currency_of(text) not in ("", self.currency):
            return BadCell(Errors.mixed_currencies, f"is {shown(cell)}, but training had {self.currency.upper()}")
        if value is not None and self.plausible and not self.plausible[0] <= value <= self.plausible[1]:
            return math.nan
        if value is None and (self.missing_words is None or text in self._missing_words):
            return math.nan
        if value is None and (type(cell) in NUMBER_TYPES or numbers.is_number(text, decimal)):
            return BadCell(Errors.not_finite, f"is {text[:30]}, which is too large")
        is_unwanted_missing = value != value and text and not (self.has_missing or style.fills_any_missing)
        if value is None or is_unwanted_missing:
            return BadCell(
                Errors.not_a_number, f"must be a number{f' in {self.unit}' * bool(self.unit)}, not {shown(cell)}"
            )
        return min(max(value, self.held[0]), self.held[1]) if self.held and value == value else value

    @cached_property
    def _hundred_percent(self) -> float | None:
        written = 100 if self.percent else 1 if self.is_fraction else None
        return written or likely_hundred_percent(max(-self.low, self.high))

    @cached_property
    def _missing_words(self) -> set[str]:
        return set(self.missing_words or ())

    def encode(self, values: Floats, cells: Any) -> Entries:
        scaled = (np.where(np.isnan(values), self.fill, values) - self.centre) / self.spread
        return entries_of(np.column_stack([scaled, np.isnan(values)])[:, : self.width])

    @property
    def terms(self) -> list[str]:
        return [self.name, f"{self.name}=?"] if self.marks_missing else [self.name]

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        return np.array([self.centre, 0.0][: self.width]), np.array([self.spread, 1.0][: self.width])

    @property
    def usual_range(self) -> tuple[float, float]:
        low, high = widened_range(self.low, self.high)
        if self.percent and self.low > 2:
            low = max(low, 1.001)  # a spreadsheet saves 70% as 0.7 once the cell's format changes
        least, most = self.readable_range
        return max(low, least), min(high, most)

    @property
    def readable_range(self) -> tuple[float, float]:
        low, high = self.plausible or self.held or (-math.inf, math.inf)
        return max(low, -numbers.LARGEST), min(high, numbers.LARGEST)

    @property
    def blank_is_a_value(self) -> bool:
        return self.is_flag

    def filling(self) -> str:
        if self.marks_missing:
            return "a value learned from the missing values in training"
        return "0, as an empty tick box" if self.is_flag else f"the training median, about {self._rough[1]:g}"

    @property
    def _rough(self) -> tuple[float, float, float]:
        return rough(self.low, self.fill, self.high)

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        message = (
            f"{self.name!r} is {first:g}{others}, far outside its usual range in training, "
            f"about {self._rough[0]:g} to {self._rough[2]:g}. Check the unit."
        )
        return Warnings.out_of_range(message, columns=[self.name])

    def fraction_notices(self, texts: Iterable[str]) -> list[Notice]:
        """Warn of a file that has 0.7 where training had 70%. No single row need be out of range."""
        if not self.percent or self.fill <= 2:
            return []
        values = [numbers.parse(text.replace(",", "."), ".") for text in texts if text and "%" not in text]
        if len(values) < 3 or not 0 < np.nanmax(np.abs([0, *values])) <= 1:
            return []
        message = f"{self.name!r} has only fractions, and 0.7 was read as 0.7%. For 70%, write 70% or 70."
        return [Warnings.percent_signs(message, columns=[self.name])]

    def training_notices(self) -> list[Notice]:
        if self.percent:
            message = f"{self.name!r}: read 70% as 70. Send later values the same way, not as 0.7."
            return [Warnings.percent_signs(message, columns=[self.name])]
        if self.is_fraction:
            message = f"{self.name!r}: read 70% as 0.7, as the workbook holds it. Send later values as 0.7 or as 70%."
            return [Warnings.percent_signs(message, columns=[self.name])]
        if self.unit:
            message = f"{self.name!r}: read as numbers in {quoted([self.unit])}. Another unit will be refused."
            return [Warnings.unit_read(message, columns=[self.name])]
        return []

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        low, typical, high = (self.low, self.fill, self.high) if is_shown is None else self._rough
        return {"type": "number", "description": f"From {low:g} to {high:g} in training."}, typical

    def grid(self, terms: Floats, totals: Floats) -> list[Cell]:
        return list((spanning_values(np.round(terms * self.spread + self.centre, 12)) + 0.0).tolist())

    def restore(self, X: Matrix) -> list[Cell]:
        terms = dense(X)
        values = (terms[:, 0] + self.centre / self.spread).round(11) * self.spread
        return list(np.where(terms[:, -1] * self.marks_missing, None, values).tolist())  # type: ignore[call-overload]

    def decode(self, terms: Floats) -> Cell:
        if self.marks_missing and terms[1]:
            return None
        return float(f"{round(terms[0] + self.centre / self.spread, 11) * self.spread:.9g}")


def scaling(values: Floats, weights: Floats | None, scale: str) -> tuple[float, float]:
    """The centre to subtract and the spread to divide by, for a value of the option `scale`."""
    if scale == "minmax":
        return float(values.min() + values.max()) / 2, float(values.max() - values.min()) / 2
    if scale == "none":
        return 0.0, 1.0
    centre = float(np.average(values, weights=weights))
    offsets = values - centre
    variance = offsets @ offsets / len(values) if weights is None else np.average(offsets**2, weights=weights)
    return centre, math.sqrt(variance)


def likely_hundred_percent(largest: float) -> float | None:
    """For a column that was trained on bare numbers. Large ones cannot have been fractions."""
    return 100 if largest > 10 else None


def mixed_with_words(column: Column, usual: str = "numbers") -> str:
    """A sentence that says where a column of numbers holds other text."""
    rows = column.word_rows
    places = (f"{quoted([column.text_at(row)])} on {in_sentence(column.batch.location(row))}" for row in rows[:3])
    return f"{column.name!r} holds {usual}, and {counted(len(rows), 'other value')}: {', '.join(places)}."


def _median(values: Floats, weights: Floats | None, exactly: bool) -> float:
    if not len(values):
        return 0.0
    if weights is None:
        # Where nothing needs filling yet, the median of an even sample will do for later missing values.
        return float(np.median(values if exactly else values[:: max(1, len(values) // _MEDIAN_SAMPLE)]))
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    middle = np.searchsorted(cumulative, cumulative[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def implausible_notices(column: Column) -> list[Notice]:
    advice = "If there is no mistake, name the column in `numeric`."
    fate = "missing"
    if column.direction:
        fate, advice = (
            "the nearer end of the other values, to keep the direction",
            "If it stands for no value, name it in `missing`.",
        )
    options = ["missing" if column.direction else "numeric"]
    notices = []
    if count := len(column.placeholders):
        value = column.values[column.placeholders[0]]
        message = f"{column.name!r} is {value:g} in {counted(count, 'row')}, which was taken for {fate}. {advice}"
        notices.append(Warnings.possible_placeholder(message, [column.name], options))
    if len(far := column.implausible[count:]):
        cells = listed_cells(column.name, column.values, far, column.batch.location)
        message = f"{cells}, far from all other values, which was taken for {fate}. {advice}"
        notices.append(Warnings.far_value(message, [column.name], options))
    return notices
