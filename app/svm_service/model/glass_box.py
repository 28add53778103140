"""A linear or additive model, column by column and in the file's own units. Scorecards and SQL are made from it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.date import CYCLES, Date, phase_in
from svm_service.features.feature import Feature, rough
from svm_service.features.number import Number
from svm_service.features.tags import Tags
from svm_service.model.model import Model
from svm_service.svm.arrays import Floats
from svm_service.svm.blend import as_curves


class Curve(NamedTuple):
    """Straight between its knots."""

    knots: Floats
    heights: Floats  # knots x outputs
    goes_on: bool  # beyond its two knots, or else it is flat there
    missing: Floats


class Choices(NamedTuple):
    """Of a category, a list of tags, or a cycle of a date."""

    names: list[str]
    heights: Floats  # names x outputs
    missing: Floats
    other: Floats | None


@dataclass(frozen=True)
class Effect:
    """What one column adds to the scores."""

    feature: Feature
    curve: Curve | None
    choices: dict[str, Choices]  # by a date's cycle, or else the only one is ""


def effects_by_column(model: Model, export: str, kinds: tuple[type[Feature], ...]) -> tuple[Floats, list[Effect]]:
    """With the bias. `export` names what is made of them, and `kinds` are those that it can express."""
    found = as_curves(model.machine)
    if found is None:
        raise Errors.not_exportable(
            f"{export} needs a linear or additive model. Train with kernel=additive.", options={"kernel": "additive"}
        )
    linear, curves = found
    effects = []
    for feature, start in zip(model.encoder.features, model.encoder.starts.tolist(), strict=True):
        is_whole = not isinstance(feature, Date) or not (feature.is_time_of_day or feature.has_year is False)
        if not (isinstance(feature, kinds) and is_whole):
            what = f"{feature.noun or 'a list of numbers'}" if is_whole else "a time with no year"
            detail = f"{export} cannot express {feature.name!r}, which is {what}. Train with it in `ignore`."
            raise Errors.not_exportable(detail, [feature.name], ["ignore"])
        effects.append(_effect(feature, linear.weights[:, start : start + feature.width].T, curves.get(start)))
    return linear.bias, effects


def _effect(feature: Feature, weights: Floats, bends: tuple[Floats, Floats] | None) -> Effect:
    """`weights` are terms x outputs."""
    if isinstance(feature, Category | Tags):
        names = feature.levels if isinstance(feature, Category) else feature.tags
        missing = weights[feature.fill] if isinstance(feature, Category) else 0 * weights[0]
        return Effect(feature, None, {"": Choices(names, weights[: len(names)], missing, weights[-1] * feature.pooled)})
    assert isinstance(feature, Number | Date)
    curve = _curve(feature, weights[0], bends)
    if isinstance(feature, Number):
        return Effect(feature, curve._replace(missing=curve.missing + weights[-1] * feature.marks_missing), {})
    parts = np.split(weights[1:], np.cumsum([len(CYCLES[cycle]) for cycle in feature.cycles], dtype=np.intp))
    cycles = {
        str(cycle): Choices(CYCLES[cycle], own, own[phase_in(cycle, np.array([feature.fill]))[0]], None)
        for cycle, own in zip(feature.cycles, parts, strict=False)
    }
    return Effect(feature, curve, cycles)


def _curve(feature: Number | Date, slope: Floats, bends: tuple[Floats, Floats] | None) -> Curve:
    def heights(values: Floats) -> Floats:
        terms = (values - feature.centre) / feature.spread
        bent = np.column_stack([np.interp(terms, bends[0], own) for own in bends[1]]) if bends else 0.0
        return np.asarray(np.outer(terms, slope) + bent)

    held = feature.held if isinstance(feature, Number) else None
    if bends:
        digits = 11 - math.floor(math.log10(max(abs(feature.centre), feature.spread)))
        knots = (bends[0] * feature.spread + feature.centre).round(digits) + 0.0
        rises = np.diff(bends[1]).any(axis=0)
        knots = knots[np.append(True, rises) | np.append(rises, True)]  # a flat stretch is one range
    elif held:
        knots = np.array(held)
    elif isinstance(feature, Date):
        knots = np.array([feature.low // 86400, feature.high // 86400 + 1]) * 86400.0
    else:
        low, _, high = rough(feature.low, feature.fill, feature.high)
        knots = np.array([low, high if high > low else low + max(1, abs(low))])
    if held:
        knots = np.unique(knots.clip(*held))
    return Curve(knots, heights(knots), not (bends or held), heights(np.array([feature.fill]))[0])
