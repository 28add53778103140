"""A scorecard: points that a person can add up to a model's score."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svm_service.cells.dates import iso_text
from svm_service.cells.numbers import LARGEST
from svm_service.errors import quoted
from svm_service.features.category import MISSING_LEVEL, Category
from svm_service.features.date import Date
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.model.glass_box import Curve, Effect, effects_by_column
from svm_service.model.model import Model
from svm_service.svm.arrays import Floats
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.regression.task import Regression
from svm_service.tasks.task import Task

POINTS_TO_DOUBLE = 20
_DIGITS = 9  # so that a flat stretch shows 0, and not its rounding error
BASE, MISSING, OTHER = "(base)", "(missing)", "(other)"
End = float | str | None  # a number, a date, or open


class Line(NamedTuple):
    """A range has its points at `low`. They run straight to those of the next line."""

    column: str
    low: End
    high: End
    value: str | None
    points: Floats  # for each output


@dataclass(frozen=True)
class Scorecard:
    lines: list[Line]
    outputs: list[str]  # their names, if there are several
    meaning: str  # of the total


def scorecard_of(model: Model) -> Scorecard:
    bias, effects = effects_by_column(model, "A scorecard", (Number, Category, Date, Tags))
    factor, shift, meaning = _scale(model.task)
    lines = [line for effect in effects for line in _lines(effect)]
    lines = [line._replace(points=(factor * line.points).round(_DIGITS) + 0.0) for line in lines]
    pairs = model.task.class_pairs if len(bias) > 1 else []
    outputs = [f"{later} against {earlier}" for earlier, later in pairs]
    return Scorecard([Line(BASE, None, None, meaning, factor * bias + shift), *lines], outputs, meaning)


def _scale(task: Task) -> tuple[float, float, str]:
    """The line from scores to points, and a sentence."""
    if isinstance(task, Regression):
        less = f" - {task.log.shift:.10g}" if task.log and task.log.shift else ""
        value = f"The value is exp(total){less}" if task.log else "The total is the value"
        low, high = task.bounds
        ends = f", but at least {low:g}" + f" and at most {high:g}" * (high < math.inf) if task.is_bounded else ""
        return 1.0, 0.0, f"{value}{ends}."
    if not (isinstance(task, Classification) and task.positive_sign and task.sigmoids is not None):
        return 1.0, 0.0, "The total is the score."
    slope, offset = task.sigmoids[0]
    if task.link is not None:
        slope *= np.ptp(task.link[1][1:-1]) / np.ptp(task.link[0][1:-1]) if task.link.shape[1] > 3 else 1.0
    factor, shift = task.positive_sign * POINTS_TO_DOUBLE / math.log(2) * np.array([slope, offset])
    is_exact = task.link is None and not (offset and task.class_weight == "none")
    caveat = "" if is_exact else " roughly" if task.link is not None else ", except close to that line,"
    total = f"(total {'+' if shift < 0 else '-'} {abs(shift):.10g})" if round(shift, _DIGITS) else "total"
    sentence = (
        f"It says {quoted([task.positive_label])} from a total of {factor * task.cut + shift + 0.0:.6g}. "
        f"Each {POINTS_TO_DOUBLE} points{caveat} double the odds. "
        f"The score is {total} / {factor:.10g}."
    )
    return factor, shift, sentence


def _lines(effect: Effect) -> Iterator[Line]:
    feature = effect.feature
    if effect.curve:
        assert isinstance(feature, Number | Date)
        yield from _ranges(feature, effect.curve)
    for cycle, choices in effect.choices.items():
        name = f"{feature.name}:{cycle}" if cycle else feature.name
        named = zip(choices.names, choices.heights, strict=True)
        yield from (Line(name, None, None, value, points) for value, points in named if value != MISSING_LEVEL)
        yield Line(name, None, None, MISSING, choices.missing)
        if choices.other is not None:
            yield Line(name, None, None, OTHER, choices.other)


def _ranges(feature: Number | Date, curve: Curve) -> Iterator[Line]:
    def shown(value: float | None) -> End:
        return iso_text(value) if isinstance(feature, Date) and value is not None else value

    knots = curve.knots.tolist()
    least, most = (end if abs(end) < LARGEST else None for end in feature.plausible or (-math.inf, math.inf))
    if not curve.goes_on:
        yield Line(feature.name, shown(least), shown(knots[0]), None, curve.heights[0])
    for low, high, points in zip(knots, [*knots[1:], most], curve.heights, strict=True):
        yield Line(feature.name, shown(low), shown(high), None, points)
    yield Line(feature.name, None, None, MISSING, curve.missing)
    for ends in ((None, least), (most, None)):  # where placeholders lie
        if ends != (None, None):
            yield Line(feature.name, shown(ends[0]), shown(ends[1]), MISSING, curve.missing)
