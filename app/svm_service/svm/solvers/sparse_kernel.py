"""Kernel values between rows too wide to be dense, such as text."""

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, dense, squared_lengths
from svm_service.svm.kernels import Kernel
from svm_service.svm.solvers.tiles import Reals


class SparsePoints:
    def __init__(self, X: Matrix, kernel: Kernel) -> None:
        self.X = X
        self._kernel = kernel
        self._lengths = squared_lengths(X)
        self.diagonal = kernel.apply(np.zeros(X.shape[0]) if kernel.type.is_radial else self._lengths.copy())

    def between(self, sources: Ints, rows: Ints, by_term: Matrix) -> Floats:
        """The kernel matrix between `sources` and `rows`. `by_term` is X[rows], transposed."""
        arguments = dense(self.X[sources] @ by_term)
        if self._kernel.type.is_radial:
            arguments = self._lengths[sources, None] + self._lengths[rows] - 2 * arguments
            arguments[sources[:, None] == rows] = 0.0
        return self._kernel.apply(arguments)

    def square_block(self, rows: Ints, block: Reals) -> None:
        block[: len(rows), 0, : len(rows)] = self.between(rows, rows, self.X[rows].T.tocsr())


class SparseGradient:
    """The dual gradient on some rows: the counterpart of `smo._Gradient` for sparse rows, with no cache."""

    def __init__(self, points: SparsePoints, rows: Ints, values: Floats) -> None:
        self._points = points
        self._rows = rows
        self._by_term = points.X[rows].T.tocsr()
        self.values = values.copy()

    def apply(self, places: Ints, changes: Floats) -> None:
        step = max(1, 2**21 // len(self._rows))
        for at in range(0, len(places), step):
            sources = self._rows[places[at : at + step]]
            self.values -= changes[at : at + step] @ self._points.between(sources, self._rows, self._by_term)
