"""How often two versions give the same rows the same answer."""

from dataclasses import astuple, dataclass
from operator import add
from typing import Any

import numpy as np

from app.cells.levels import level_key
from app.model.model import Model
from app.tasks.answerer import Answers
from app.tasks.regression.record import Regression

_NEAR = 0.1  # standard deviations of the target, within which two values agree


@dataclass(frozen=True)
class Agreement:
    rows: int = 0
    failed: int = 0  # further rows, which the shadow could not answer
    agreed: int = 0
    distance: float = 0.0  # between the two versions' values, summed over the rows

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(*map(add, astuple(self), astuple(other)))


def agreement_of(active: Model, active_answers: Answers, shadow: Model, shadow_answers: Answers) -> Agreement:
    rows = len(active_answers[active.answerer.prediction_field])
    if active.task.name != shadow.task.name:
        return Agreement(rows)
    if isinstance(active.task, Regression):
        distances = np.abs(active_answers["value"] - shadow_answers["value"])
        agreed = int((distances <= _NEAR * active.task.deviation).sum())
        return Agreement(rows, agreed=agreed, distance=float(distances.sum()))
    pairs = zip(_labels(active, active_answers), _labels(shadow, shadow_answers), strict=True)
    return Agreement(rows, agreed=sum(ours == theirs for ours, theirs in pairs))


def _labels(model: Model, answers: Answers) -> list[Any]:
    """By name, because two versions may have other classes."""
    keys = np.array(list(map(level_key, model.task.labels)), dtype=object)
    return list(keys[answers["label"]]) if model.task.has_one_label else [set(keys[own]) for own in answers["labels"]]
