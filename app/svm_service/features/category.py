"""The category kind: one-hot encoding, with a term for each level."""

import math
import re
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Literal, Self

import numpy as np

from svm_service.cells.batch import NUMBER_TYPES, Cell, Nested, Style, shown, text_of
from svm_service.cells.levels import LevelCodes, truth_of
from svm_service.cells.missing import is_missing
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.feature import UNSEEN, BadCell, Feature, FitContext, commonest_names
from svm_service.features.number import mixed_with_words
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats

MISSING_LEVEL = "?"


class Category(Feature):
    option: ClassVar[str | None] = "categorical"
    fitting_options: ClassVar[tuple[str, ...]] = ("max_levels",)
    has_range: ClassVar[bool] = False
    unusual_phrase: ClassVar[str] = "Unseen category in"

    type: Literal["category"] = "category"
    levels: list[str]
    fill: int  # the code of MISSING_LEVEL if training saw missing values, else of the commonest level
    commonest: int = 0
    pooled: bool = False  # whether rarer levels share one more term

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return True

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        levels = column.levels
        codes = levels.codes[context.rows]
        counts = np.bincount(codes + 1, context.weights, minlength=len(levels.names) + 1)[1:]
        seen = int(np.count_nonzero(counts))
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(seen, context.max_levels)])
        names = [levels.names[k] for k in kept]
        commonest = int(counts[kept].argmax()) if seen else 0
        # Missingness is often informative, so missing values among the training rows get a level of their own.
        learns_missing = bool(codes.min() < 0)
        return cls(
            name=column.name,
            position=column.position,
            has_missing=bool(levels.codes.min() < 0),
            levels=[*names, MISSING_LEVEL] if learns_missing else names,
            fill=len(names) if learns_missing else commonest,
            commonest=commonest,
            pooled=seen > context.max_levels and not context.detects_novelty,
        )

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        notices = []
        if 0 < len(column.word_rows) <= column.number_count and not column.is_numbers:
            message = f"{mixed_with_words(column)} The column was read as categories."
            notices.append(Warnings.mixed_column(message, columns=[column.name]))
        if len(column.word_rows) and column.levels.merged:
            groups = "; ".join(quoted(group) for group in column.levels.merged[:5])
            message = f"{column.name!r}: merged values that differ only in spelling: {groups}."
            notices.append(Warnings.levels_merged(message, columns=[column.name]))
        return notices

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels) if level != MISSING_LEVEL}

    @cached_property
    def _spellings(self) -> LevelCodes:
        return LevelCodes(self._codes)

    @cached_property
    def _codes_by_value(self) -> dict[float, int]:
        """The codes of numeric levels by value, because JSON sends the level 0.50 as 0.5, and 02134 as 2134."""
        return {
            float(level): code for code, level in enumerate(self.levels) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", level)
        }

    @cached_property
    def _codes_by_truth(self) -> dict[bool | None, int]:
        """The codes for True and False if the levels are a yes and a no, so that any spelling of those is accepted.

        Otherwise it is empty, as it is where the only level is F, which need not mean false.
        """
        truths = {truth_of(key): code for key, code in self._codes.items()}
        letters = {key.lower() for key in self._codes}
        is_yes_or_no = None not in truths and len(truths) == len(self._codes) and letters != {"f"}
        return truths if is_yes_or_no else {}

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        return [self._read(cell) for cell in cells]

    def _read(self, cell: Cell) -> float | BadCell:
        text = text_of(cell)
        code = self._spellings.get(text)
        if code is not None:
            return code
        if isinstance(cell, Nested):
            return BadCell(Errors.invalid_row, f"must be text, not {shown(cell)}")
        if is_missing(text):
            return math.nan
        if type(cell) in NUMBER_TYPES and cell in self._codes_by_value:
            return self._codes_by_value[cell]
        return self._codes_by_truth.get(truth_of(text), UNSEEN)

    def encode(self, values: Floats, cells: Any) -> Entries:
        codes = np.where(np.isnan(values), self.fill, values).astype(np.intp)
        if self.pooled:
            codes[codes < 0] = len(self.levels)
        rows = np.flatnonzero(codes >= 0)
        return Entries(rows, codes[rows], np.ones(len(rows)))

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels + ["(other)"] * self.pooled]

    @property
    def squared_length(self) -> float:
        return 1.0

    @property
    def usual_range(self) -> tuple[float, float]:
        return 0, math.inf

    def filling(self) -> str:
        if self.levels[self.fill] == MISSING_LEVEL:
            return f"{MISSING_LEVEL!r}, a category learned from the missing values in training"
        return "the commonest training value"

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        treatment = "counts as a rare value" if self.pooled else "matches none of them"
        message = f"{self.name!r} has no category {quoted(cells)} in the model, so it {treatment}."
        return Warnings.unseen_category(message, columns=[self.name])

    def training_notices(self) -> list[Notice]:
        if not self.pooled:
            return []
        message = f"{self.name!r}: kept its {len(self._codes)} commonest values (`max_levels`), and pooled the rest."
        return [Warnings.levels_pooled(message, columns=[self.name])]

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        return np.where(values == UNSEEN, -np.inf, values)

    @property
    def drift_parts(self) -> list[list[str]]:
        return [self.levels]

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        is_shown = np.ones(self.width, dtype=bool) if is_shown is None else is_shown
        example = self.levels[self.commonest] if is_shown[self.commonest] else "example"
        return {"type": "string", "examples": list(compress(self.levels, is_shown))}, example

    def grid(self, terms: Floats, totals: Floats) -> list[Cell]:
        return commonest_names(self.levels, totals)

    def decode(self, terms: Floats) -> Cell:
        one_hot = terms[: len(self.levels)]
        return self.levels[int(one_hot.argmax()) if one_hot.any() else self.commonest]
