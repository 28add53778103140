"""From a table's columns to the solver's: fills gaps, scales numbers, spreads categories one-hot.

Its input is a raw matrix with one column for each feature: a number as it is, a category as its
code, and NaN for a gap.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from app.errors import counted, quoted
from app.model.machine import Flags, Floats
from app.model.names import is_gap, level_key
from app.schemas import Notice

LARGEST_NUMBER = 1e100  # squares and their sums must stay finite
UNSEEN, GAP_LEVEL = -1, "?"
_FAR = 1.5  # in widths of the training range


class Feature(BaseModel):
    name: str
    type: Literal["number", "category"]
    position: int  # in the training file, from 0
    has_gaps: bool
    fill: float  # the median; or the code of GAP_LEVEL if training saw gaps, else of the commonest level
    low: float = 0.0
    high: float = 0.0
    centre: float = 0.0
    spread: float = 1.0
    percent: bool = False  # whether its values were written as 70%
    ticks: bool = False  # whether it held one number or nothing, so that a gap means 0
    levels: list[str] = []
    commonest: int = 0
    pooled: bool = False  # whether rarer levels share one more term

    @property
    def terms(self) -> list[str]:
        if self.type == "number":
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels + ["(other)"] * self.pooled]

    @cached_property
    def codes(self) -> dict[str, int]:
        return {level_key(level): code for code, level in enumerate(self.levels)}

    @cached_property
    def _levels_by_value(self) -> dict[float, str]:
        return {float(level): level for level in self.levels if re.fullmatch(r"-?\d+(\.\d+)?", level)}

    def spelling_of(self, value: float) -> str:
        """JSON sends the level 0.50 as 0.5, and 02134 as 2134."""
        text = str(value)
        return text if level_key(text) in self.codes else self._levels_by_value.get(value, text)

    def code(self, text: str) -> float:
        return math.nan if is_gap(text) else self.codes.get(level_key(text), UNSEEN)


class Encoder:
    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = list(features)
        self.names = [feature.name for feature in features]
        self.terms = [term for feature in features for term in feature.terms]
        widths = [len(feature.terms) for feature in features]
        self.starts = np.cumsum([0, *widths[:-1]])  # each feature's first term
        self.numbers = np.flatnonzero([feature.type == "number" for feature in features])
        self.categories = np.flatnonzero([feature.type == "category" for feature in features])
        self.all_numbers = len(self.categories) == 0
        self.fill, self.centre, self.spread, low, high = (
            np.array([getattr(feature, field) for feature in features])
            for field in ("fill", "centre", "spread", "low", "high")
        )
        self.term_centre, self.term_spread = np.repeat(self.centre, widths), np.repeat(self.spread, widths)
        # A category, or a column that never varied in training, has no range to be far from.
        reach = np.where(high > low, (high - low) * _FAR, np.inf)
        self.lowest, self.highest = (low - reach).clip(min=-LARGEST_NUMBER), (high + reach).clip(max=LARGEST_NUMBER)
        # A spreadsheet saves 70% as 0.7 once the cell's format changes.
        percents = [feature.percent and feature.low > 2 for feature in features]
        self.lowest[percents] = self.lowest[percents].clip(min=1.001)

    def is_ordinary(self, raw: Floats) -> bool:
        """Whether there is no gap, and no number far outside the training range."""
        return bool(((self.lowest <= raw) & (raw <= self.highest)).all())

    def is_far(self, raw: Floats) -> Flags:
        return np.asarray((raw < self.lowest) | (raw > self.highest))

    def encode(self, raw: Floats, has_gaps: bool = True) -> Floats:
        if has_gaps:
            raw = np.where(np.isnan(raw), self.fill, raw)
        scaled: Floats = raw - self.centre
        scaled /= self.spread
        if self.all_numbers:
            return scaled
        X = np.zeros((len(raw), len(self.terms)))
        X[:, self.starts[self.numbers]] = scaled[:, self.numbers]
        codes = raw[:, self.categories].astype(np.intp)
        codes = np.where(codes == UNSEEN, self._unseen_codes, codes)
        rows, columns = np.nonzero(codes != UNSEEN)
        X[rows, self.starts[self.categories][columns] + codes[rows, columns]] = 1.0
        return X

    @cached_property
    def _unseen_codes(self) -> NDArray[np.intp]:
        categories = (self.features[k] for k in self.categories)
        return np.array([len(f.levels) if f.pooled else UNSEEN for f in categories], dtype=np.intp)

    def notices(self, raw: Floats) -> list[Notice]:
        """Warnings for the gaps and the far values in some rows."""
        found = []
        gaps, far = np.isnan(raw), self.is_far(raw)
        for k in np.flatnonzero(gaps.any(axis=0)):
            found.append(gap_notice(self.features[k], int(gaps[:, k].sum())))
        for k in np.flatnonzero(far.any(axis=0)):
            feature, values = self.features[k], raw[far[:, k], k]
            others = f" (and {len(values) - 1:,} more)" if len(values) > 1 else ""
            message = (
                f"{feature.name!r} is {values[0]:g}{others}, far outside its training range of "
                f"{feature.low:g} to {feature.high:g}. Check the unit."
            )
            found.append(Notice(code="out_of_range", message=message))
        return found


def gap_notice(feature: Feature, count: int) -> Notice:
    if feature.type == "number":
        fill = "0, as an empty tick box" if feature.ticks else f"the training median, {feature.fill:g}"
    elif (level := feature.levels[int(feature.fill)]) == GAP_LEVEL:
        fill = f"{GAP_LEVEL!r}, a category learned from the gaps in training"
    else:
        fill = f"the commonest training value, {quoted([level])}"
    return Notice(code="gaps_filled", message=f"{feature.name!r}: filled {counted(count, 'gap')} with {fill}.")


def unseen_notice(feature: Feature, values: Sequence[str]) -> Notice:
    treatment = "counts as a rare value" if feature.pooled else "adds nothing to the score"
    message = f"{feature.name!r} has no category {quoted(list(dict.fromkeys(values)))} in the model, so it {treatment}."
    return Notice(code="unseen_category", message=message)


def fingerprints(raw: Floats) -> NDArray[np.uint64]:
    """A 64-bit hash of each raw row. Model files store these, so the recipe must not change."""
    # The last bits depend on how a number was spelled, so they are rounded away.
    cells = (np.where(np.isnan(raw), np.inf, raw + 0.0).view(np.uint64) + np.uint64(2048)) >> np.uint64(12)
    cells += np.arange(1, raw.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        cells ^= cells >> np.uint64(31)
        cells *= np.uint64(multiplier)
    hashes: NDArray[np.uint64] = (cells ^ (cells >> np.uint64(31))).sum(axis=1, dtype=np.uint64)
    return hashes
