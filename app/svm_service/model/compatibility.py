"""Two versions side by side: whether one can take the other's place, and how often they agree."""

from dataclasses import astuple, dataclass
from operator import add
from typing import Any

import numpy as np

from svm_service.cells.levels import level_key
from svm_service.cells.names import match_names
from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.tasks.answers import Answers
from svm_service.tasks.regression.task import Regression

_NEAR = 0.1  # standard deviations of the target, within which two values agree


def breaking_changes(new: Model, old: Model, only_errors: bool = False) -> list[str]:
    """What would break for callers of the old version, or with `only_errors` what they would notice at once."""
    if new.task.name != old.task.name:
        return [f"its task is {new.task.name}, not {old.task.name}, so its replies have other fields"]
    found = []
    targets = (new.facts.target, old.facts.target)
    both_named = new.facts.options["header"] and old.facts.options["header"]
    if new.task.needs_target and both_named and match_names(targets[:1], targets[1:]) != [0]:
        found.append(f"it predicts {targets[0]!r}, not {targets[1]!r}")
    meanings = [_meaning(model) for model in (new, old)]
    if meanings[0] != meanings[1]:
        found.append(f"its value is {meanings[0]}, not {meanings[1]}")
    if not only_errors and {*map(level_key, new.task.labels)} != {*map(level_key, old.task.labels)}:
        found.append(f"its classes are {quoted(new.task.labels)}, not {quoted(old.task.labels)}")
    if type(new.encoder) is not type(old.encoder):
        return [*found, "only one of the two takes LIBSVM rows"]
    places = new.locate(old.encoder.names)
    needed = (feature for feature in new.encoder.features if not (only_errors and feature.has_missing))
    if lacking := [feature.name for feature in needed if places[feature.position] is None]:
        found.append(f"it needs {quoted(lacking)}, which the old one does not use, so callers may not send it")
    return found


def _meaning(model: Model) -> str:
    quantile = model.facts.options.get("quantile")
    return f"the quantile {quantile:g}" if quantile else "a central one"


def replacement_changes(new: Model, old: Model) -> list[str]:
    changes = breaking_changes(new, old)
    places = new.locate(old.encoder.names)
    order = [places[feature.position] for feature in new.encoder.features]
    if not changes and order != list(range(len(old.encoder.names))):
        changes = ["it takes fewer columns or another order, so rows sent as lists must change"]
    return changes


def shadow_notices(shadow: Model, active: Model) -> list[Notice]:
    """A JSON row may hold only the columns of the active version's training file."""
    places = shadow.locate(active.columns)
    lacking = [feature.name for feature in shadow.encoder.features if places[feature.position] is None]
    message = (
        f"The shadow needs {quoted(lacking)}, which the active version refuses in JSON. So it can answer only tables, "
        "until a version is active whose training file had that column, if only under `ignore`."
    )
    return [Warnings.breaking_change(message, lacking)] if lacking else []


@dataclass(frozen=True)
class Agreement:
    rows: int = 0
    failed: int = 0  # further rows, which the shadow could not answer
    agreed: int = 0
    distance: float = 0.0  # between the two versions' values, summed over the rows

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(*map(add, astuple(self), astuple(other)))


def agreement_of(active: Model, active_answers: Answers, shadow: Model, shadow_answers: Answers) -> Agreement:
    rows = len(active_answers[active.task.prediction_field])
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
    return (
        list(keys[answers["label"]]) if model.task.has_one_label else [set(keys[flags]) for flags in answers["labels"]]
    )
