"""Finding a mistyped target, and telling it from the long tail that many real quantities have."""

import math

import numpy as np

from app.arrays import Floats, Ints

_MIN_ROWS = 20
_MAX_FAR = 3
_TAIL_ROWS = 20
_MIN_LEAP = 3.0  # a far value's distance from the median, over the next one's
_UNLIKELY = 7.0  # a Pareto tail makes a leap of this many of its usual ones once in a thousand tables
_OUTWEIGHS = 0.8  # of all squared distances
_MATTERS = 0.1


def far_rows(values: Floats) -> Ints:
    """The few rows that lie a leap beyond all others, farthest first. `values` may hold NaN."""
    count = int(np.count_nonzero(~np.isnan(values)))
    if count < _MIN_ROWS:
        return np.empty(0, dtype=np.intp)
    distances = np.abs(np.nan_to_num(values - np.nanmedian(values)))
    most = min(_MAX_FAR + _TAIL_ROWS, count // 2)
    rows = np.argpartition(-distances, most)[:most]
    rows = rows[np.argsort(-distances[rows], kind="stable")]
    top = distances[rows]
    top = top[top > 0]
    for far in range(min(_MAX_FAR, len(top) - _MAX_FAR), 0, -1):
        usual_leap = np.log(top[far:] / top[-1]).sum() / max(len(top) - far - 1, 1)  # Hill's estimate
        leap = math.log(top[far - 1] / top[far])
        share = top[far - 1] ** 2 / (np.delete(distances, rows[: far - 1]) ** 2).sum()
        is_unlikely = leap > max(math.log(_MIN_LEAP), _UNLIKELY * usual_leap)
        if (is_unlikely and share > _MATTERS) or (far == 1 and share >= _OUTWEIGHS):
            return rows[:far]
    return rows[:0]
