"""Noticing a fit that gives nearly all rows one score, as the hinge loss does when a rare class is hard to find,
and a model that never says some class.
"""

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.svm.machine import Machine
from svm_service.tasks.answerer import Extras, RowBlock
from svm_service.tasks.classification.record import Classification
from svm_service.tasks.metrics import joined
from svm_service.tasks.registry import TASKS, trainer_of
from svm_service.tasks.task import Task
from svm_service.training.sample import Sample

_MAX_ROWS = 1000
_MAX_VALUES = 2**20
_BLOCK_ROWS = 64
_SAME = 0.01  # in a score, whose margin or whose target's deviation is 1
_MOST = 0.8


def flat_fit_notices(machine: Machine, task: Task, sample: Sample, is_auto: bool) -> list[Notice]:
    """`machine` is the solvers' own, before it is put in the target's units."""
    if TASKS[task.name].detects_novelty:
        return []
    count = min(_MAX_ROWS, max(50, _MAX_VALUES // max(len(machine.bias), machine.comparisons)))
    some = sample.take(
        np.sort(np.random.default_rng(0).choice(len(sample.y), min(count, len(sample.y)), replace=False))
    )
    scores = machine.decide(some.X)
    is_same = (np.abs(scores - np.median(scores, axis=0)) < _SAME).all(axis=1)
    if is_same.mean() < _MOST:
        return []
    # One score is right for rows that have one target.
    targets = trainer_of(task).standardised_targets(some.y)
    if targets[is_same].var(axis=0).sum() * is_same.mean() < 0.5 * targets.var(axis=0).sum():
        return []
    message = (
        f"The fit is flat: {is_same.mean():.0%} of the training rows get nearly one score, so it cannot rank them."
    )
    if is_auto:
        return [Warnings.flat_fit(f"{message} The columns seem to say little about the target.")]
    return [Warnings.flat_fit(f"{message} Give auto=true for a model that can.", options={"auto": "true"})]


def unsaid_class_notices(model: Model) -> list[Notice]:
    """For when no held-out row has shown it: the classes that even their own training rows are not given."""
    labels = model.task.labels
    if not isinstance(model.task, Classification) or any(
        notice.code == Warnings.class_never_predicted.name for notice in model.facts.warnings
    ):
        return []
    blocks = (model.sample[at : at + _BLOCK_ROWS] for at in range(0, len(model.sample_targets), _BLOCK_ROWS))
    answers = (model.answerer.answer(RowBlock(np.empty(0), None, model.machine.decide(X)), Extras()) for X in blocks)
    said = set(joined(list(answers))["label"].tolist())
    never = [label for code, label in enumerate(labels) if code not in said]
    message = f"The model never predicts {quoted(never)}, even on training rows. class_weight=balanced may help."
    return [Warnings.class_never_predicted(message, options={"class_weight": "balanced"})] if never else []
