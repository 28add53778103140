"""Removing a fit's bias, by a line through its scores on rows that it did not see."""

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.tasks.regression.far_targets import far_rows
from svm_service.tasks.regression.record import Regression

_MIN_ROWS_FOR_SLOPE = 200
_SLOPES = (0.5, 2.0)
_REACH = 30.0  # the largest offset, in deviations of the scores' target


def corrected(task: Regression, scores: Floats, y: Floats, weights: Floats) -> Regression:
    """The task with its `slope` and `offset`."""
    if task.quantile:
        targets = task.log.scores_of(y) if task.log else y
        offset = float(np.quantile(targets - scores, task.quantile, weights=weights, method="inverted_cdf"))
        return task.model_copy(update={"offset": offset})
    if not task.log:
        # Squared loss has no bias of its own, so only what the bounds add is taken back.
        return task.model_copy(update={"offset": _offset_for_total(task, scores, float(weights @ scores), weights)})
    is_kept = ~np.isin(np.arange(len(y)), far_rows(y)) | task.is_auto  # which has left mistakes out already
    scores, y, weights = scores[is_kept], y[is_kept], weights[is_kept]
    slope = _log_slope(scores, y + task.log.shift, weights) if len(y) >= _MIN_ROWS_FOR_SLOPE else 1.0
    centre = task.log.mean
    offset = _offset_for_total(task, centre + slope * (scores - centre), float(weights @ y), weights)
    return task.model_copy(update={"slope": slope, "offset": offset + centre * (1 - slope)})


def _offset_for_total(task: Regression, scores: Floats, total: float, weights: Floats) -> float:
    """What to add to the scores, so that their values have this total. 0 if nothing gives it."""
    from scipy.optimize import brentq  # on first use, because predicting needs no SciPy

    reach = _REACH * (task.log or task).deviation

    def excess(offset: float) -> float:
        return float(weights @ task.values_of(scores + offset) - total)

    return float(brentq(excess, -reach, reach, xtol=1e-12 * reach)) if excess(-reach) < 0 < excess(reach) else 0.0


def _log_slope(scores: Floats, y: Floats, weights: Floats) -> float:
    """By the Gamma likelihood. It is not 1 where the logarithm's spread changes with its level, as for counts."""
    from scipy.optimize import minimize_scalar

    scores = scores.clip(*np.quantile(scores, [0.001, 0.999]))
    centred = scores - np.average(scores, weights=weights)

    def loss(slope: float) -> float:
        return float(np.log(weights @ (y * np.exp(-slope * centred))))

    return float(minimize_scalar(loss, bounds=_SLOPES).x) if centred.any() else 1.0
