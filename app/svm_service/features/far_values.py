"""Values that are no measurements: placeholders such as -999, and far ones, a leap beyond all others in their column.

A long tail is no leap, because its steps grow gradually.
"""

import math
import re

import numpy as np

from svm_service.cells.batch import Locator
from svm_service.svm.arrays import Floats, Ints

# The least leap: a far value's distance from the median, over that of the next value.
FEATURE_LEAP = 100.0  # only such a value flattens the others when it sets the scale; Spambase has true leaps of 10
TARGET_LEAP = 3.0  # squared errors feel a target much sooner
DATE_LEAP = 10.0  # 1900-01-01 is 25 times as far as the ends of ten recent years
SLIP_LEAP = 1000.0  # a target this far is taken for a slip of the keyboard, and a nearer one for a real large value
_LEAP_OF_MANY = 20.0  # at least, if more than a few values are to be far
_MIN_ROWS = 20
_FEW = 3
_MAX_SHARE = 0.01  # of the rows
_TAIL_ROWS = 20
_UNLIKELY = 7.0  # a Pareto tail makes a leap of this many of its usual ones once in a thousand tables
# Shares of all squared distances from the median.
_MATTERS = 0.1
_OUTWEIGHS = 0.8
_PROBED = 2000
_NINES = re.compile(r"-?99+(\.9+|\.25)?")
_MIN_OTHER_VALUES = 10


def far_rows(values: Floats, leap: float) -> Ints:
    """Farthest first. `values` may hold NaN."""
    count = int(np.count_nonzero(~np.isnan(values)))
    if count < _MIN_ROWS or _is_compact(values, leap):
        return np.empty(0, dtype=np.intp)
    distances = np.abs(np.nan_to_num(values - np.nanmedian(values)))
    most = max(_FEW, int(_MAX_SHARE * count))
    rows = np.argpartition(-distances, min(most + _TAIL_ROWS, count // 2))[: min(most + _TAIL_ROWS, count // 2)]
    rows = rows[np.argsort(-distances[rows], kind="stable")]
    top = distances[rows][distances[rows] > 0]
    leaps = np.log(top[:-1] / top[1:])[: min(most, max(len(top) - _FEW, 0))]
    is_leap = leaps > np.log(np.where(np.arange(len(leaps)) < _FEW, leap, max(leap, _LEAP_OF_MANY)))
    for last in np.flatnonzero(is_leap)[::-1].tolist():
        tail = top[last + 1 :][:_TAIL_ROWS]
        usual_leap = np.log(tail / tail[-1]).sum() / (len(tail) - 1)  # Hill's estimate
        share = top[last] ** 2 / (np.delete(distances, rows[:last]) ** 2).sum()
        if leaps[last] > _UNLIKELY * usual_leap and share > _MATTERS:
            return rows[: last + 1]
    outweighs = is_leap[:1].any() and top[0] > math.sqrt(_OUTWEIGHS * (distances @ distances))
    return rows[: int(outweighs)]


def _is_compact(values: Floats, leap: float) -> bool:
    """Whether a sample shows that no value can be far, which spares a long column its median."""
    some = values[:: 1 + len(values) // _PROBED]
    if np.count_nonzero(~np.isnan(some)) < _PROBED // 4:
        return False
    low, high = np.nanquantile(some, [0.05, 0.95])
    return bool(np.nanmax(values) - np.nanmin(values) <= leap * (high - low) / 2)


def widened_range(low: float, high: float) -> tuple[float, float]:
    """A training range, widened on each side by 1.5 times its width. It is unbounded if the width is 0."""
    padding = 1.5 * (high - low) if high > low else math.inf
    return low - padding, high + padding


def kept_range(values: Floats, far: Ints) -> tuple[float, float]:
    """A range that holds the other values and none of these. Its ends lie halfway between, or further out.

    A value that would be no surprise must stay in, as an income of 0 does beside the placeholder -999. The ends are
    rounded, or they would tell the least and the greatest value, and each may be one person's.
    """
    others = np.delete(values, far)
    low, high = np.nanmin(others), np.nanmax(others)
    below = values[far][values[far] < low].max(initial=-1e300)
    above = values[far][values[far] > high].min(initial=1e300)
    least, most = widened_range(low, high)
    start, end = min((low + below) / 2, max(least, below + 0.5)), max((high + above) / 2, min(most, above - 0.5))
    return _rounded(start, (start - below) / 10), _rounded(end, (above - end) / 10)


def _rounded(value: float, tolerance: float) -> float:
    """With the fewest digits that keep it within the tolerance."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next((near for near in roundings if abs(near - value) <= tolerance), value)


def placeholder_rows(values: Floats) -> Ints:
    """The rows of a round number at either end, such as -200 or 9999, that lies well apart from all other values."""
    found = np.zeros(len(values), dtype=bool)
    for extreme in (np.nanmin(values), np.nanmax(values)) if len(values) else ():
        is_nines = bool(_NINES.fullmatch(f"{extreme:.10g}"))
        if not (is_nines or extreme in (-1, -9) or (extreme <= -100 and extreme % 100 == 0)):
            continue
        # Surveys also use the numbers just before the nines, for kinds of missing.
        is_extreme = np.isin(values, extreme - np.sign(extreme) * np.arange(4 if is_nines else 1))
        rest = values[~is_extreme & ~np.isnan(values)]
        if extreme in (-1, -9) and is_extreme.sum() < 5 + 2 * (rest <= 2).sum():  # it may be the end of a tail
            continue
        is_sure = is_nines and (extreme < 0 or extreme >= 999)  # a lone 99 may be a price, and -100 a loss
        if len(np.unique(rest[:_PROBED])) < (3 if is_sure else _MIN_OTHER_VALUES) or is_extreme.sum() < 2 - is_sure:
            continue
        if np.abs(rest - extreme).min() > 2 * np.ptp(rest) or extreme < 0 <= rest.min():
            found |= is_extreme
    return np.flatnonzero(found)


def listed_cells(name: str, values: Floats, rows: Ints, location: Locator) -> str:
    """The start of a sentence about some of a column's values."""
    cells = "; ".join(f"{location(int(row))}: {name!r} is {values[row]:,.10g}" for row in rows[:3])
    return cells + f"; and {len(rows) - 3:,} more" * (len(rows) > 3)
