"""Finding mistyped targets, and telling them from the long tail that many real quantities have."""

import math

import numpy as np

from svm_service.svm.arrays import Floats, Ints

_MIN_ROWS = 20
_FEW = 3
_MAX_SHARE = 0.01  # of the rows, that may be far if they are more than a few
_TAIL_ROWS = 20
# A far value's distance from the median, over that of the next value: if few are far, and if more are.
_MIN_LEAP = 3.0
_MIN_LEAP_OF_MANY = 20.0
_UNLIKELY = 7.0  # a Pareto tail makes a leap of this many of its usual ones once in a thousand tables
_OUTWEIGHS = 0.8  # of all squared distances
_MATTERS = 0.1
_ROWS_PER_WRONG_SIGN = 200


def mistyped_rows(values: Floats) -> Ints:
    """`values` may hold NaN."""
    far = far_rows(values)
    others = values.copy()
    others[far] = np.nan
    return np.append(far, _with_wrong_sign(others))


def far_rows(values: Floats) -> Ints:
    """The few rows that lie a leap beyond all others, farthest first."""
    count = int(np.count_nonzero(~np.isnan(values)))
    if count < _MIN_ROWS:
        return np.empty(0, dtype=np.intp)
    distances = np.abs(np.nan_to_num(values - np.nanmedian(values)))
    most = max(_FEW, int(_MAX_SHARE * count))
    rows = np.argpartition(-distances, min(most + _TAIL_ROWS, count // 2))[: min(most + _TAIL_ROWS, count // 2)]
    rows = rows[np.argsort(-distances[rows], kind="stable")]
    top = distances[rows][distances[rows] > 0]
    leaps = np.log(top[:-1] / top[1:])[: min(most, max(len(top) - _FEW, 0))]
    is_leap = leaps > np.log(np.where(np.arange(len(leaps)) < _FEW, _MIN_LEAP, _MIN_LEAP_OF_MANY))
    for last in np.flatnonzero(is_leap)[::-1].tolist():
        tail = top[last + 1 :][:_TAIL_ROWS]
        usual_leap = np.log(tail / tail[-1]).sum() / (len(tail) - 1)  # Hill's estimate
        share = top[last] ** 2 / (np.delete(distances, rows[:last]) ** 2).sum()
        if leaps[last] > _UNLIKELY * usual_leap and share > _MATTERS:
            return rows[: last + 1]
    outweighs = len(leaps) and top[0] > math.sqrt(_OUTWEIGHS * (distances @ distances))
    return rows[: int(outweighs)]


def _with_wrong_sign(values: Floats) -> Ints:
    """A few negative values, if the others do not thin out towards them."""
    negative = np.flatnonzero(values < 0)
    others = values[values >= 0]
    if not 0 < len(negative) <= min(_FEW, len(others) // _ROWS_PER_WRONG_SIGN) or not others.any():
        return negative[:0]
    return negative if -values[negative].max() > np.quantile(others, 0.05) - others.min() else negative[:0]
