"""A calibrated classifier's log odds between classes, without the cost of all probabilities.

They come from a row's `evidence`. That is its decision values, except one against one, where those are too many to
keep. There it is the winner, and the values of the pairs that hold it.
"""

from typing import TYPE_CHECKING

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.one_vs_one import pairs_by_class, vote

if TYPE_CHECKING:
    from svm_service.tasks.classification.task import Classification

# A row that suits no class can still suit one far better than the others. So the rivals count for less than the winner.
RIVALS_WEIGHT = 0.7


def evidence_of(task: "Classification", decisions: Floats) -> Floats:
    if not task.is_one_vs_one:
        return decisions
    winners = vote(decisions, len(task.classes))[0]
    return np.column_stack([winners, pair_decisions(task, decisions, winners)])


def pair_decisions(task: "Classification", decisions: Floats, classes: Ints) -> Floats:
    """For each row, the values of the pairs that hold its class."""
    return np.take_along_axis(decisions, pairs_by_class(len(task.classes))[0][classes], axis=1)


def winners_and_confidences(task: "Classification", evidence: Floats) -> tuple[Ints, Floats]:
    """A confidence is about the log odds that the answer is right."""
    if task.is_one_vs_one:
        winners = evidence[:, 0].astype(np.intp)
        return winners, -_log_sum_exp(-_pair_logits(task, evidence[:, 1:], winners))
    logits = _logits(task, evidence)
    if len(task.classes) == 2:
        is_second = evidence[:, 0] >= task.cut
        return is_second.astype(np.intp), np.where(is_second, logits[:, 0], -logits[:, 0])
    winners = evidence.argmax(axis=1)
    of_class, others = _class_and_others(logits, winners)
    return winners, of_class - RIVALS_WEIGHT * _log_sum_exp(others)


def likeliest_others(
    task: "Classification", evidence: Floats, pairs_of_class: Floats, codes: Ints
) -> tuple[Floats, Ints]:
    """The log odds of the likeliest class but each row's own against that one, and the class.

    `own_pairs` are the `pair_decisions` of those own classes, which only one against one needs.
    """
    if len(task.classes) == 2:
        return np.where(codes, -1, 1) * _logits(task, evidence)[:, 0], 1 - codes
    if not task.is_one_vs_one:
        of_class, others = _class_and_others(_logits(task, evidence), codes)
        return others.max(axis=1) - of_class, others.argmax(axis=1)
    winners = evidence[:, 0].astype(np.intp)
    logits = _pair_logits(task, pairs_of_class, codes)
    places = np.where(winners == codes, logits.argmin(axis=1), winners - (winners > codes))
    return -logits[np.arange(len(codes)), places], places + (places >= codes)


def _logits(task: "Classification", decisions: Floats) -> Floats:
    assert task.sigmoids is not None
    link = task.link_warp
    return np.asarray((link.apply(decisions) if link else decisions) * task.sigmoids[:, 0] + task.sigmoids[:, 1])


def _pair_logits(task: "Classification", values: Floats, classes: Ints) -> Floats:
    """The log odds of each row's class against each other one."""
    assert task.sigmoids is not None
    pairs, signs = pairs_by_class(len(task.classes))
    return np.asarray(signs[classes] * (values * task.sigmoids[pairs[classes], 0] + task.sigmoids[pairs[classes], 1]))


def _class_and_others(logits: Floats, classes: Ints) -> tuple[Floats, Floats]:
    is_of_class = np.equal.outer(classes, np.arange(logits.shape[1]))
    return logits[is_of_class], np.where(is_of_class, -np.inf, logits)


def _log_sum_exp(values: Floats) -> Floats:
    highest = values.max(axis=1)
    return np.asarray(highest + np.log(np.exp(values - highest[:, None]).sum(axis=1)))
