"""The bulk of a column, to which anomaly detection holds its training rows, because they may include anomalies."""

from collections.abc import Iterator

import numpy as np

from svm_service.svm.arrays import Flags, Floats, Matrix, dense, is_sparse

_MIN_VALUES = 10
_TAIL = 0.05  # of the values, on each side of the middle
_REACH = 3.0  # from the middle, in its widths; for a Gaussian that is 11 standard deviations from the mean
_MAX_STRAYS = 5
_MAX_SPARSE_COLUMNS = 2000


def middle_range(values: Floats) -> tuple[float, float]:
    """About the middle 90%. Values equal to the median are set aside, as many columns are mostly one value."""
    median = float(np.median(values))
    others = values[values != median]
    tail = max(1, min(int(_TAIL * len(values)), len(others) // 4))
    if len(others) <= 2 * tail:
        return median, median
    low, high = np.partition(others, [tail, -tail - 1])[[tail, -tail - 1]]
    return min(low, median), max(high, median)


def bulk_range(values: Floats) -> tuple[float, float]:
    """The range of all values that lie within reach of the middle."""
    if len(values) >= _MIN_VALUES:
        low, high = middle_range(values)
        reach = _REACH * (high - low)
        values = values[(low - reach <= values) & (values <= high + reach)]
    return float(values.min()), float(values.max())


def spread_of_long_tail(values: Floats, low: float, high: float) -> float:
    """Many different values beyond the bulk are a column's habit, so it should count for less. With few it is 0."""
    is_long_tailed = len(np.unique(values[(values < low) | (values > high)])) > _MAX_STRAYS
    return float(np.ptp(middle_range(values))) * is_long_tailed


def columns_of(X: Matrix, is_wanted: Flags) -> Iterator[tuple[int, Floats]]:
    """The wanted columns, with their places. A sparse X gives only its fullest ones, each with fewer zeros."""
    if not is_sparse(X):
        yield from ((term, X[:, term]) for term in np.flatnonzero(is_wanted).tolist())
        return
    by_term = X.tocsc()
    counts = np.diff(by_term.indptr) * is_wanted
    for term in np.argsort(-counts, kind="stable")[:_MAX_SPARSE_COLUMNS].tolist():
        if counts[term] >= _MIN_VALUES:
            values = by_term.data[by_term.indptr[term] : by_term.indptr[term + 1]]
            yield term, np.pad(values, (0, min(len(values), X.shape[0] - len(values))))


def bulk_ranges(X: Matrix, is_wanted: Flags) -> tuple[Floats, Floats]:
    """Each column's lowest and highest value: of its bulk if it is wanted."""
    lowest, highest = (dense(end).ravel() for end in (X.min(axis=0), X.max(axis=0)))
    for term, values in columns_of(X, is_wanted):
        lowest[term], highest[term] = bulk_range(values)
    return lowest, highest


def clipped(X: Matrix, lowest: Floats, highest: Floats) -> Matrix:
    """X with each column held within its bounds. The zeros of a sparse X stay."""
    if not is_sparse(X):
        return X.clip(lowest, highest)
    X = X.copy()
    X.data = X.data.clip(lowest[X.indices], highest[X.indices])
    return X
