"""The kernel matrix of the training rows, for squared loss: its products, and its Cholesky factor.

Both go through its lower half in panels of columns, on several threads. Their results do not depend on how many.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, solve_triangular

from svm_service.svm.arrays import Floats, Matrix, dense, is_sparse, squared_lengths
from svm_service.svm.certificate import Progress
from svm_service.svm.kernels import Kernel
from svm_service.svm.solvers.compiler import compiled
from svm_service.svm.solvers.tiles import Reals, apply_kernel, as_points

_PANEL = 384  # columns
_TILE = 128  # rows of a panel that are computed at once, which fit in the processor's cache
_WHOLE_UP_TO = 2000  # rows; so small a matrix is kept, and is one panel
_LEAST_RIDGE_IN_SINGLE = 1e-4


def factor_bytes(rows: int) -> int:
    return 2 * rows * (rows + _PANEL)


class KernelMatrix:
    def __init__(self, X: Matrix, kernel: Kernel, threads: int) -> None:
        self._X = X
        self._kernel = kernel
        self._threads = threads
        self._count = X.shape[0]
        self._starts = range(0, self._count, _PANEL)
        if is_sparse(X):
            self._lengths = squared_lengths(X)
        else:
            self._points = as_points(X, kernel)
            ones = np.ones(self._count)
            self._left = np.column_stack([self._points.X, self._points.offsets, ones])
            self._right = np.column_stack([self._points.X, ones, self._points.offsets])
        self._whole = self._lower_half() if self._count <= _WHOLE_UP_TO else None

    def _lower_half(self) -> Floats:
        lower = np.zeros((self._count, self._count))
        for at in range(0, self._count, _TILE):
            lower[at : at + _TILE, : at + _TILE] = self._values(slice(at, at + _TILE), slice(at + _TILE))
        return lower

    def _values(self, rows: slice, columns: slice) -> Floats:
        if is_sparse(self._X):
            products = dense(self._X[rows] @ self._X[columns].T)
            distances = self._lengths[rows, None] + self._lengths[columns] - 2 * products
            return self._kernel.apply(distances if self._kernel.type.is_radial else products)
        values: Floats = self._left[rows] @ self._right[columns].T
        apply_kernel(values.reshape(-1), self._points.degree, self._points.smoothness)
        return values

    def _panel(self, precision: Any, start: int) -> Reals:
        """The columns from `start`, from the diagonal down."""
        panel = np.empty((self._count - start, min(_PANEL, self._count - start)), precision)
        for at in range(0, len(panel), _TILE):
            panel[at : at + _TILE] = self._values(slice(start + at, start + at + _TILE), slice(start, start + _PANEL))
        return panel

    def times(self, vectors: Floats) -> Floats:
        if self._whole is not None:
            if vectors.shape[1] == 1:
                return np.asarray(blas.dsymv(1.0, self._whole.T, vectors[:, 0]))[:, None]
            return np.asarray(blas.dsymm(1.0, self._whole.T, vectors))

        def share_of(start: int) -> Floats:
            panel = self._panel(np.float64, start)
            share: Floats = panel @ vectors[start : start + _PANEL]
            share[:_PANEL] += panel[_PANEL:].T @ vectors[start + _PANEL :]
            return share

        products = np.zeros(vectors.shape)
        with ThreadPoolExecutor(self._threads) as pool:
            for start, share in zip(self._starts, pool.map(share_of, self._starts), strict=True):
                products[start:] += share
        return products

    def rough_inverse(self, ridge: Floats, progress: Progress) -> Callable[[Floats], Floats]:
        """A function that nearly solves (K + diag(ridge)) x = right."""
        jitter = 0.0
        while True:
            try:
                return partial(_substituted, self._factor(ridge + jitter, progress))
            except np.linalg.LinAlgError:  # rounding outweighed the ridge
                jitter = max(100 * jitter, 10 * float(ridge.min()), 1e-9)

    def _factor(self, ridge: Floats, progress: Progress) -> list[Reals]:
        """In single precision, which halves its time and memory, unless the matrix is small and needs more."""
        precision = np.float32
        if self._whole is not None:
            is_easy = ridge.min() > _LEAST_RIDGE_IN_SINGLE * self._whole.diagonal().max()
            return [_lower_factor(self._whole.astype(precision if is_easy else np.float64), ridge)]

        def eliminate(done: Reals, later: Reals) -> None:
            below = done[len(done) - len(later) :]
            later -= below @ below[:_PANEL].T

        with ThreadPoolExecutor(self._threads) as pool:
            panels = list(pool.map(partial(self._panel, precision), self._starts))
            for number, (start, panel) in enumerate(zip(self._starts, panels, strict=True)):
                progress(1 - (len(panel) / self._count) ** 3)
                panel[:_PANEL] = _lower_factor(panel[:_PANEL], ridge[start : start + _PANEL])
                panel[_PANEL:] = solve_triangular(panel[:_PANEL], panel[_PANEL:].T, lower=True, check_finite=False).T
                list(pool.map(partial(eliminate, panel), panels[number + 1 :]))
        return panels


@compiled
def _lower_factor(square: Reals, ridge: Floats) -> Reals:
    """Of its lower half, plus the ridge, which it overwrites. NumPy would work in double, and SciPy hold the lock."""
    for row in range(len(square)):
        square[row, row] += ridge[row]
    return np.linalg.cholesky(square)


def _substituted(factor: list[Reals], right: Floats) -> Floats:
    """Forward and then backward substitution."""
    scales = np.abs(right).max(axis=0) + 1e-300  # single precision has a narrow range too
    x = (right / scales).astype(factor[0].dtype)
    for panel in factor:
        rest, width = x[len(x) - len(panel) :], panel.shape[1]
        rest[:width] = solve_triangular(panel[:width], rest[:width], lower=True, check_finite=False)
        rest[width:] -= panel[width:] @ rest[:width]
    for panel in reversed(factor):
        rest, width = x[len(x) - len(panel) :], panel.shape[1]
        rest[:width] -= panel[width:].T @ rest[width:]
        rest[:width] = solve_triangular(panel[:width], rest[:width], lower=True, trans="T", check_finite=False)
    return np.asarray(x * scales)
