"""Choosing the decision threshold between two classes, from out-of-fold scores."""

import math
from collections.abc import Callable

import numpy as np

from app.arrays import Floats
from app.codes.errors import Errors
from app.options import Goal
from app.tasks.metrics import Ranking

_FLAT = 1e-3  # scores that vary less than this differ only by the solver's tolerance
_MIN_FLAGGED = 10  # the precision of fewer rows is luck


def choose_threshold(
    goal: Goal, out_of_fold: Floats | None, positive: int, probability_of: Callable[[Floats], Floats]
) -> tuple[float, float]:
    """The threshold as a probability of the positive class, and as the score from which the second class wins."""
    sign = 1 if positive else -1
    if goal.threshold is not None:
        low = -1e9
        high = 1e9
        for _ in range(120):
            middle = (low + high) / 2
            low, high = (
                (low, middle) if probability_of(np.array([sign * middle]))[0] >= goal.threshold else (middle, high)
            )
        return goal.threshold, sign * (high if positive else low)
    if out_of_fold is None or len(np.unique(out_of_fold[:, 1])) < 2:
        raise Errors.no_out_of_fold_scores(
            "This version has no out-of-fold scores of both classes. Give `threshold`, or train it again."
        )
    scores, classes, weights = out_of_fold.T
    # Scores that differ only by solver noise are rounded together, because a cut among them would be arbitrary.
    decimals = max(3, math.ceil(2 - math.log10(scores.std() or 1)))
    ranking = Ranking.of(classes == positive, sign * scores.round(decimals), weights)
    if goal.min_recall is not None:
        place = int(np.argmax(ranking.recall >= goal.min_recall - 1e-12))
    else:
        place = _lowest_with_precision(ranking, goal.min_precision or 0)
    # Halfway to the next score, so that rounding cannot move a row across.
    cut = sign * float(np.append(ranking.scores, ranking.scores[-1] - 10.0**-decimals)[place : place + 2].mean())
    return float(probability_of(np.array([cut]))[0]), cut


def _lowest_with_precision(ranking: Ranking, wanted: float) -> int:
    """The place in the ranking that has the highest recall among those with the wanted precision."""
    flagged = ranking.true_positives + ranking.false_positives
    precision = np.where(flagged >= min(_MIN_FLAGGED, ranking.true_positives[-1]), ranking.precision, 0)
    if precision.max() < wanted:
        best = int(precision.argmax())
        raise Errors.goal_unreachable(
            f"No threshold reaches a precision of {wanted:g}. The best is {np.floor(1000 * precision[best]) / 1000}, "
            f"at a recall of {ranking.recall[best]:.3f}. Lower `min_precision`, or try kernel=auto.",
            options={"min_precision": None, "kernel": "auto"},
        )
    last = np.flatnonzero(precision >= wanted)[-1]
    # The first place with as many true positives flags fewer rows for the same recall.
    return int(np.argmax((ranking.true_positives == ranking.true_positives[last]) & (precision >= wanted)))


def check_not_flat(scores: Floats) -> None:
    if len(scores) >= 20 and np.std(scores) < _FLAT:
        raise Errors.goal_unreachable(
            "The model gives every row nearly the same score, so no threshold can divide them. "
            "Train it with class_weight=balanced.",
            options={"class_weight": "balanced"},
        )
