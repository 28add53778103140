"""The tags kind: a cell holds several values, and each known value has a term that is 1 or 0."""

import math
import zlib
from collections import Counter
from functools import cached_property
from itertools import chain, compress
from typing import Any, ClassVar, Literal, Self

import numpy as np

from svm_service.cells import tags
from svm_service.cells.batch import Cell, Style, shown, text_of
from svm_service.cells.levels import level_key
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.feature import FEW_LEVELS, UNSEEN, BadCell, Feature, FitContext, commonest_names
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats

_MAX_WATCHED = 50  # the commonest tags, whose shares are watched for drift
_MAX_DETAILS = 10
_SPLITTING_WORK = 200  # in multiplications, for each byte


class Tags(Feature):
    option: ClassVar[str | None] = "tags"
    fitting_options: ClassVar[tuple[str, ...]] = ("max_levels",)
    noun: ClassVar[str | None] = "tags"
    reads_lists: ClassVar[bool] = True
    needs_cells: ClassVar[bool] = True
    has_range: ClassVar[bool] = False
    has_vocabulary: ClassVar[bool] = True
    drift_noun: ClassVar[str] = "numbers of tags"
    unseen_noun: ClassVar[str] = "unseen tags"
    unusual_phrase: ClassVar[str] = "Unseen tag in"

    type: Literal["tags"] = "tags"
    tags: list[str]  # the commonest first
    separator: str
    pooled: bool = False  # whether rarer tags share one more term

    @classmethod
    def recognises(cls, column: Column) -> bool:
        if column.is_numbers and not len(column.word_rows) and column.style.decimal != ",":
            return False
        return tags.are_lists(column.probe_texts)

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        texts = list(map(text_of, column.cells.values))
        separator = tags.usual_separator(texts)
        rows = np.bincount(column.cells.codes[context.rows], context.weights, len(texts))
        spellings: dict[str, Counter[str]] = {}
        for code, text in enumerate(texts):
            if (found := tags.split(text, separator)) is None:
                location = column.batch.location(int((column.cells.codes == code).argmax()))
                detail = f"{location}: {column.name!r} {_not_a_list(column.cells.values[code])}."
                raise Errors.invalid_row(detail, columns=[column.name])
            for tag in found if rows[code] else ():
                spellings.setdefault(level_key(tag), Counter())[tag] += rows[code]
        ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
        kept = ranked[: context.max_levels]
        if len(ranked) > FEW_LEVELS:
            kept = kept[: len(ranked) - 1]
        if len(ranked) > len(kept):  # the rarest are pooled together, or one row of stray tags would fill all places
            kept = [key for key in kept if spellings[key].total() > spellings[ranked[len(kept)]].total()] or kept
        return cls(
            name=column.name,
            position=column.position,
            has_missing=True,  # a row may have no tags
            tags=[spellings[key].most_common(1)[0][0] for key in kept],
            separator=separator,
            pooled=len(ranked) > len(kept) or not ranked,
        )

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level_key(tag): code for code, tag in enumerate(self.tags)}

    def _split(self, text: str) -> list[str] | None:
        """A later file may join the tags with another separator."""
        if self.separator in text or level_key(text) in self._codes:
            return tags.split(text, self.separator)
        return tags.split(text, tags.usual_separator([text]))

    def _codes_in(self, text: str) -> list[int]:
        """In rising order. Every unknown tag has the code after the last."""
        return sorted({self._codes.get(level_key(tag), len(self.tags)) for tag in self._split(text) or ()})

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        return [self._read(cell) for cell in cells]

    def _read(self, cell: Cell) -> float | BadCell:
        """A hash, which lets a repeated row be recognised. It is negative for a cell with an unknown tag."""
        codes = self._codes_in(text_of(cell))
        if not codes and self._split(text_of(cell)) is None:
            return BadCell(Errors.invalid_row, _not_a_list(cell))
        return (UNSEEN if len(self.tags) in codes else 1) * (1.0 + zlib.crc32(str(codes).encode()))

    def _entries(self, cells: Any) -> Entries:
        codes_of = {text: self._codes_in(text) for text in set(cells)}
        by_row = [codes_of[text] for text in cells]
        columns = np.fromiter(chain.from_iterable(by_row), np.intp)
        return Entries(np.repeat(np.arange(len(by_row)), list(map(len, by_row))), columns, np.ones(len(columns)))

    def encode(self, values: Floats, cells: Any) -> Entries:
        rows, columns, ones = self._entries(cells)
        has_term = columns < self.width
        return Entries(rows[has_term], columns[has_term], ones[has_term])

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={tag}" for tag in self.tags + ["(other)"] * self.pooled]

    @property
    def width(self) -> int:
        return len(self.tags) + self.pooled

    def work_per_byte(self, comparisons: int) -> float:
        return _SPLITTING_WORK

    @property
    def usual_range(self) -> tuple[float, float]:
        return 0, math.inf

    def filling(self) -> str:
        return "no tags"

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        sent = dict.fromkeys(tag for cell in cells for tag in self._split(cell) or ())
        unknown = [tag for tag in sent if level_key(tag) not in self._codes]
        treatment = "counts as a rare tag" if self.pooled else "counts for nothing"
        message = f"{self.name!r} has no tag {quoted(unknown)} in the model, so it {treatment}."
        return Warnings.unseen_category(message, columns=[self.name])

    def training_notices(self) -> list[Notice]:
        message = f"{self.name!r}: kept its {len(self.tags)} commonest tags (`max_levels`), and pooled the rest."
        return [Warnings.levels_pooled(message, columns=[self.name])] if self.pooled and self.tags else []

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        """Each row's number of tags, or -inf if one is unknown, and then whether it has each watched tag."""
        rows, columns, _ = self._entries(cells)
        found = np.zeros((len(values), len(self.drift_parts)))
        found[:, 0] = np.where(values < 0, -np.inf, np.bincount(rows, minlength=len(values)))
        is_watched = columns < found.shape[1] - 1
        found[rows[is_watched], 1 + columns[is_watched]] = 1
        return found

    @property
    def drift_parts(self) -> list[list[str]]:
        return [[], *(["", tag] for tag in self.tags[:_MAX_WATCHED])]

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        description = f"Tags, as a list or joined by {self.separator!r}."
        shown = self.tags if is_shown is None else list(compress(self.tags, is_shown))
        items = {"type": "string", "examples": shown}
        return {"type": ["string", "array"], "items": items, "description": description}, "".join(shown[:1])

    def grid(self, terms: Floats, totals: Floats) -> list[Cell]:
        return commonest_names(self.tags, totals)

    def decode(self, terms: Floats) -> Cell:
        return self.separator.join(tag for tag, term in zip(self.tags, terms, strict=False) if term)

    def details(self, cell: Any, contributions: Floats) -> dict[str, float]:
        names = [*self.tags, "(other)"]
        codes = [code for code in self._codes_in(cell) if code < self.width]
        strongest = sorted(codes, key=lambda code: -abs(contributions[code]))[:_MAX_DETAILS]
        return {names[code]: float(contributions[code]) for code in strongest}


def _not_a_list(cell: Cell) -> str:
    return f"must be a list of plain values, not {shown(cell)} with other things nested in it"
