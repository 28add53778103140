"""The three products that the linear solvers need, over dense or mostly-zero rows.

Every row has an implied last column of ones, which carries the bias.
"""

from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, is_sparse
from svm_service.svm.solvers.compiler import compiled, compiled_in_order

_SPARSE_BELOW = 0.3  # share of cells that are not zero
_GRAM_BLOCK = 4096


@dataclass(frozen=True)
class DenseRows:
    X: Floats

    def take(self, index: Ints) -> "DenseRows":
        return DenseRows(self.X.take(index, axis=0))

    def dot(self, w: Floats) -> Floats:
        scores: Floats = self.X @ w[:-1]
        scores += w[-1]
        return scores

    def weighted_sum(self, weights: Floats) -> Floats:
        return _dense_sum(self.X, weights)

    def gram(self, index: Ints) -> Floats:
        """The sum of x x^T over some rows. Only the lower triangle is meaningful."""
        width = self.X.shape[1] + 1
        total = np.zeros((width, width))
        for at in range(0, len(index), _GRAM_BLOCK):
            block = _with_ones(self.X, index[at : at + _GRAM_BLOCK])
            total += block.T @ block
        return total


@dataclass(frozen=True)
class SparseRows:
    """Compressed rows. A subset shares `columns` and `values` with the whole."""

    starts: Ints
    ends: Ints
    columns: Ints
    values: Floats
    width: int

    def take(self, index: Ints) -> "SparseRows":
        return SparseRows(self.starts[index], self.ends[index], self.columns, self.values, self.width)

    def dot(self, w: Floats) -> Floats:
        return _sparse_dot(self.starts, self.ends, self.columns, self.values, w)

    def weighted_sum(self, weights: Floats) -> Floats:
        return _sparse_sum(self.starts, self.ends, self.columns, self.values, weights, self.width)

    def gram(self, index: Ints) -> Floats:
        starts, ends = self.starts[index], self.ends[index]
        return _sparse_gram(starts, ends, self.columns, self.values, self.width)

    def squares(self) -> Floats:
        """The diagonal of the sum of x x^T."""
        return _sparse_sum(self.starts, self.ends, self.columns, self.values**2, np.ones(len(self.starts)), self.width)


@dataclass(frozen=True)
class DoubledRows:
    """Dense rows, and then the same again, as SVR has them. They are held once."""

    once: DenseRows

    def take(self, index: Ints) -> DenseRows:
        return self.once.take(index % len(self.once.X))

    def dot(self, w: Floats) -> Floats:
        return np.tile(self.once.dot(w), 2)

    def weighted_sum(self, weights: Floats) -> Floats:
        return self.once.weighted_sum(weights.reshape(2, -1).sum(axis=0))

    def gram(self, index: Ints) -> Floats:
        return self.once.gram(index % len(self.once.X))


SolverRows = DenseRows | SparseRows | DoubledRows


def doubled_rows(X: Matrix) -> SolverRows:
    once = as_rows(X)
    return DoubledRows(once) if isinstance(once, DenseRows) else once.take(np.tile(np.arange(X.shape[0]), 2))


def as_rows(X: Matrix, index: Ints | None = None) -> SolverRows:
    """Some or all of X's rows, in the form that is faster for them."""
    if index is not None:
        return as_rows(X).take(index) if is_sparse(X) else as_rows(X.take(index, axis=0))
    if is_sparse(X):
        offsets = X.indptr.astype(np.uint64)
        columns = X.indices.astype(np.int32, copy=False).view(np.uint32)
        return SparseRows(offsets[:-1], offsets[1:], columns, X.data, X.shape[1])
    sample = X[:: max(1, len(X) // 256)]
    if np.count_nonzero(sample) >= _SPARSE_BELOW * sample.size:
        return DenseRows(X)
    # Pages that are never written cost no memory.
    room = int(X.size * 2 * _SPARSE_BELOW) + X.shape[1]
    offsets = np.zeros(len(X) + 1, dtype=np.uint64)
    columns, values = np.empty(room, dtype=np.uint32), np.empty(room)
    if not _compress(X, offsets, columns, values):
        return DenseRows(X)
    return SparseRows(offsets[:-1], offsets[1:], columns, values, X.shape[1])


@compiled
def _compress(X: Floats, offsets: Ints, columns: Ints, values: Floats) -> bool:
    """Write X into the given CSR arrays. Returns False if it has too many non-zero cells to fit."""
    one, used = np.uint64(1), np.uint64(0)
    for i in range(X.shape[0]):
        if used + X.shape[1] > len(values):
            return False
        first = used
        for j in range(X.shape[1]):
            columns[used] = j  # always written, then kept or not: no branch to mispredict
            used += one * np.uint64(X[i, j] != 0)
        for k in range(first, used):
            values[k] = X[i, columns[k]]
        offsets[i + 1] = used
    return True


@compiled
def _with_ones(X: Floats, index: Ints) -> Floats:
    width = X.shape[1]
    block = np.empty((len(index), width + 1))
    for k in range(len(index)):
        for j in range(width):
            block[k, j] = X[index[k], j]
        block[k, width] = 1.0
    return block


@compiled
def _dense_sum(X: Floats, weights: Floats) -> Floats:
    width = X.shape[1]
    total = np.zeros(width + 1)
    for i in range(len(weights)):
        weight = weights[i]
        if weight != 0:
            for j in range(width):
                total[j] += weight * X[i, j]
            total[width] += weight
    return total


@compiled_in_order
def row_dot(start: np.uint64, end: np.uint64, columns: Ints, values: Floats, w: Floats) -> float:
    """In two sums, so that one addition need not wait for the last. Unsigned indices spare a check of their sign."""
    one = np.uint64(1)
    even = odd = 0.0
    k = start
    while k + one < end:
        even += values[k] * w[columns[k]]
        odd += values[k + one] * w[columns[k + one]]
        k += one + one
    if k < end:
        even += values[k] * w[columns[k]]
    return even + odd


@compiled
def _sparse_dot(starts: Ints, ends: Ints, columns: Ints, values: Floats, w: Floats) -> Floats:
    scores = np.empty(len(starts))
    for i in range(len(starts)):
        scores[i] = w[-1] + row_dot(starts[i], ends[i], columns, values, w)
    return scores


@compiled
def _sparse_sum(starts: Ints, ends: Ints, columns: Ints, values: Floats, weights: Floats, width: int) -> Floats:
    total = np.zeros(width + 1)
    for i in range(len(starts)):
        weight = weights[i]
        if weight != 0:
            for k in range(starts[i], ends[i]):
                total[columns[k]] += weight * values[k]
            total[width] += weight
    return total


@compiled
def _sparse_gram(starts: Ints, ends: Ints, columns: Ints, values: Floats, width: int) -> Floats:
    total = np.zeros((width + 1, width + 1))
    for i in range(len(starts)):
        for k in range(starts[i], ends[i]):
            column, value = columns[k], values[k]
            for other in range(starts[i], k + np.uint64(1)):
                total[column, columns[other]] += value * values[other]
            total[width, column] += value
    total[width, width] = len(starts)
    return total
