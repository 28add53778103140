"""What out-of-fold errors teach a regression: its intervals, and a correction of its bias.

The width is a product of a few curves, which are fitted greedily to the absolute errors.
"""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from svm_service.errors.codes import Errors
from svm_service.svm.arrays import Floats

if TYPE_CHECKING:
    from svm_service.tasks.regression.task import Regression

_MAX_CURVES = 4
_MAX_PREDICTORS = 200
_BINS = 8
_ROWS_PER_BIN = 25
_MAX_KEPT = 4000
_MIN_ROWS_FOR_SKEW = 100
_MAX_SKEW = 10.0
_MIN_ROWS_FOR_SLOPE = 200
_SLOPES = (0.5, 2.0)
_REACH = 30.0  # the largest offset, in deviations of the scores' target


class WidthCurve(BaseModel):
    """A factor on the width, as a curve over one predictor: the prediction, or the value of a column."""

    predictor: int
    knots: list[float]
    factors: list[float]

    def at(self, predictors: Floats) -> Floats:
        return np.asarray(np.nan_to_num(np.interp(predictors[:, self.predictor], self.knots, self.factors), nan=1.0))


class Intervals(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    steps: list[WidthCurve]
    errors: Floats  # divided by their rows' widths, and sorted
    below: float = 1.0  # how far an interval reaches below the value, over how far above

    @classmethod
    def fit(cls, predictors: Floats, errors: Floats, is_skewed: bool) -> Self:
        """`errors` are the truths less the predictions.

        The widths are learned on half of the rows and the quantile on the rest, which keeps the coverage valid.
        """
        below = _reach_below(errors[::2]) if is_skewed else 1.0
        sizes = np.maximum(errors, -errors / below)
        steps = _fit_curves(predictors[::2], sizes[::2])
        rest = slice(1, None, 2) if steps else slice(None)
        scaled = sizes[rest] / _widths(steps, predictors[rest])
        return cls(steps=steps, errors=np.sort(scaled[:: 1 + len(scaled) // _MAX_KEPT]), below=below)

    def can_cover(self, share: float) -> bool:
        """Whether there are enough errors for an interval with this coverage."""
        return math.ceil(share * (len(self.errors) + 1)) <= len(self.errors)

    def check_can_cover(self, share: float) -> None:
        if not self.can_cover(share):
            count = len(self.errors)
            most = math.floor(1e4 * count / (count + 1)) / 1e4
            detail = f"This version knows the errors of {count:,} rows, which allow an interval of at most {most}."
            raise Errors.too_few_rows(detail)

    def reaches(self, predictors: Floats, share: float) -> Floats:
        """Two columns: what to add to each prediction for its interval's low end, and for its high end."""
        above = self.errors[math.ceil(share * (len(self.errors) + 1)) - 1] * _widths(self.steps, predictors)
        return np.outer(above, [-self.below, 1.0])


def predictors_of(predictions: Floats, values: Floats | None) -> Floats:
    """The columns on which a width may depend: the prediction, then the first features' values."""
    return predictions[:, None] if values is None else np.column_stack([predictions, values[:, :_MAX_PREDICTORS]])


def _reach_below(errors: Floats) -> float:
    """The one with which a 90% interval misses as many rows on each side."""
    if len(errors) < _MIN_ROWS_FOR_SKEW:
        return 1.0
    low, high = np.quantile(errors, [0.05, 0.95])
    return float(np.clip(-low / high, 1 / _MAX_SKEW, _MAX_SKEW)) if low < 0 < high else 1.0


def _widths(curves: list[WidthCurve], predictors: Floats) -> Floats:
    return math.prod((curve.at(predictors) for curve in curves), start=np.ones(len(predictors)))


def _fit_curves(predictors: Floats, errors: Floats) -> list[WidthCurve]:
    curves: list[WidthCurve] = []
    while len(curves) < _MAX_CURVES and len(errors) >= 2 * _ROWS_PER_BIN and errors.any():
        unexplained = errors / _widths(curves, predictors)
        unexplained = np.minimum(unexplained / unexplained.mean(), 6.0)
        gain, curve = max(
            (_fit_curve(predictors, predictor, unexplained) for predictor in range(predictors.shape[1])),
            key=lambda pair: pair[0],
        )
        if gain < 3:
            break
        curves.append(curve)
    return curves


def _fit_curve(predictors: Floats, predictor: int, errors: Floats) -> tuple[float, WidthCurve]:
    """A z-score of how much the mean error varies over one predictor's bins, and a curve through those means."""
    is_known = ~np.isnan(predictors[:, predictor])
    values = predictors[is_known, predictor]
    count = min(_BINS, len(values) // _ROWS_PER_BIN)
    if count < 2:
        return 0.0, WidthCurve(predictor=predictor, knots=[0], factors=[1])
    edges = np.unique(np.quantile(values, np.arange(1, count) / count, method="lower"))
    _, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
    sizes = np.bincount(bins)
    means = (np.bincount(bins, errors[is_known]) + 5 * errors.mean()) / (sizes + 5) / errors.mean()
    chi_squared = float(sizes @ (means - 1) ** 2) * errors.mean() ** 2 / (errors.var() or 1.0)
    gain = (chi_squared - len(sizes)) / math.sqrt(2 * len(sizes))
    return gain, WidthCurve(
        predictor=predictor, knots=(np.bincount(bins, values) / sizes).tolist(), factors=means.tolist()
    )


def bias_correction(task: "Regression", scores: Floats, y: Floats, weights: Floats) -> dict[str, float]:
    """The `slope` and `offset` of a line through the scores that removes their bias."""
    if task.quantile:
        targets = task.log.scores_of(y) if task.log else y
        offset = float(np.quantile(targets - scores, task.quantile, weights=weights, method="inverted_cdf"))
        return {"offset": offset}
    # Far targets are taken to lie where the others are large, unless targets have both signs.
    factor = 1 + task.tail / task.mean if task.floor is not None and task.mean > 0 else 1.0
    if not task.log:
        # Squared loss has no bias of its own, so only the tail is added, and what the bounds add is taken back.
        total = factor * float(weights @ scores) if factor != 1 else float(weights @ (scores + task.tail))
        return {"slope": factor, "offset": _offset_for_total(task, factor * scores, total, weights)}
    y = task.without_tail(y)
    slope = _log_slope(scores, y + task.log.shift, weights) if len(y) >= _MIN_ROWS_FOR_SLOPE else 1.0
    centre = task.log.mean
    offset = _offset_for_total(task, centre + slope * (scores - centre), factor * float(weights @ y), weights)
    return {"slope": slope, "offset": offset + centre * (1 - slope)}


def _offset_for_total(task: "Regression", scores: Floats, total: float, weights: Floats) -> float:
    """What to add to the scores, so that their values have this total. 0 if nothing gives it."""
    from scipy.optimize import brentq  # on first use, because predicting needs no SciPy

    reach = _REACH * (task.log or task).deviation + (0 if task.log else abs(task.tail))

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
