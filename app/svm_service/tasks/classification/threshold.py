"""Choosing the decision threshold between two classes, from out-of-fold scores."""

import math
from collections.abc import Callable

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.schemas.options import Goal
from svm_service.svm.arrays import Flags, Floats
from svm_service.tasks.metrics import Ranking

_FLAT = 1e-3  # scores that vary less than this differ only by the solver's tolerance
_MIN_FLAGGED = 10  # the precision of fewer rows is luck
RARE_SHARE = 0.3
MIN_RECALL = 0.5  # labels that find less of a rare class are of little use
_NEAR_BEST = 0.005
# Standard errors by which a goal is passed. 1.3 would do for nine in ten, were later rows not a sample themselves.
_MARGIN = 2.3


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
    ranking, cuts = _ranked(out_of_fold, positive)
    if goal.min_recall is not None:
        found = ranking.recall * _rows(out_of_fold, out_of_fold[:, 1] == positive)
        is_met = _surely_at_least(found, found[-1]) >= goal.min_recall
        place = int(np.argmax(is_met | (ranking.recall == 1)))
    else:
        place = _lowest_with_precision(ranking, goal.min_precision or 0, _rows(out_of_fold, slice(None)))
    return float(probability_of(cuts[place : place + 1])[0]), float(cuts[place])


def useful_cut(metric: str, out_of_fold: Floats, positive: int) -> tuple[float, str] | None:
    """A cut that serves the metric or a rare class better than even odds do, with the reason; or None."""
    scores, classes, _ = out_of_fold.T
    is_positive = classes == positive
    if metric == "accuracy" or min(is_positive.sum(), (~is_positive).sum()) < _MIN_FLAGGED:
        return None
    ranking, cuts = _ranked(out_of_fold, positive)
    if metric == "balanced_accuracy":
        lead = ranking.recall - ranking.false_positives / ranking.false_positives[-1]
        return float(cuts[_middle_of_best(lead)]), "which gave the best balanced accuracy on rows that it did not see"
    flagged = ranking.true_positives + ranking.false_positives
    f1 = 2 * ranking.true_positives / (flagged + ranking.true_positives[-1])
    if is_positive.mean() < RARE_SHARE:  # with little to go by, F1 is highest if every row is flagged
        f1[1:] *= flagged[1:] <= flagged[-1] / 2
    cut = float(cuts[_middle_of_best(f1)])
    if metric == "f1":
        return cut, "which gave the best F1 on rows that it did not see"
    found = float(np.mean((scores[is_positive] >= 0) == positive))
    is_beyond_chance = ranking.roc_auc() > 0.5 + 2 / math.sqrt(12 * is_positive.sum())
    if found >= MIN_RECALL * (1 if is_positive.mean() < RARE_SHARE else 0.5) or not is_beyond_chance:
        return None
    return cut, f"because at 50% it would find only {found:.0%} of those rows; this threshold gave the best F1"


def _middle_of_best(values: Floats) -> int:
    """The very highest of a noisy curve is luck, so this takes the middle of those near it."""
    return int(np.quantile(np.flatnonzero(values >= values.max() - _NEAR_BEST), 0.5, method="lower"))


def _ranked(out_of_fold: Floats, positive: int) -> tuple[Ranking, Floats]:
    """The rows' ranking, and for each place in it the cut that flags the rows down to there."""
    sign = 1 if positive else -1
    scores, classes, weights = out_of_fold.T
    # Scores that differ only by solver noise are rounded together, because a cut among them would be arbitrary.
    decimals = max(3, math.ceil(2 - math.log10(scores.std() or 1)))
    ranking = Ranking.of(classes == positive, sign * scores.round(decimals), weights)
    # Halfway to the next score, so that rounding cannot move a row across.
    return ranking, sign * (ranking.scores + np.append(ranking.scores[1:], ranking.scores[-1] - 10.0**-decimals)) / 2


def _rows(out_of_fold: Floats, some: Flags | slice) -> float:
    """How many rows of equal weight would tell as much as these."""
    weights = out_of_fold[some, 2]
    return float(weights.sum() ** 2 / (weights @ weights))


def _surely_at_least(hits: Floats, rows: Floats) -> Floats:
    """The low end of Wilson's interval for a share."""
    spread = _MARGIN * np.sqrt((hits * (rows - hits) / rows).clip(min=0) + _MARGIN**2 / 4)
    return np.asarray((hits + _MARGIN**2 / 2 - spread) / (rows + _MARGIN**2))


def _lowest_with_precision(ranking: Ranking, wanted: float, rows: float) -> int:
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
    counts = flagged * rows / flagged[-1]
    assured = np.where(precision >= wanted, _surely_at_least(precision * counts, counts), 0)
    # If the rows are too few to assure it anywhere, the place that comes nearest serves.
    is_met = assured >= min(wanted, assured.max())
    last = np.flatnonzero(is_met)[-1]
    # The first place with as many true positives flags fewer rows for the same recall.
    return int(np.argmax((ranking.true_positives == ranking.true_positives[last]) & is_met))


def check_not_flat(scores: Floats) -> None:
    if len(scores) >= 20 and np.std(scores) < _FLAT:
        raise Errors.goal_unreachable(
            "The model gives every row nearly the same score, so no threshold can divide them. "
            "Train it with class_weight=balanced.",
            options={"class_weight": "balanced"},
        )
