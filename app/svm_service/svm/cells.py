"""Small kernel machines, one for each cell of a partition. A row meets only those vectors that its cell's has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.forest import Forest
from svm_service.svm.machine import KernelMachine
from svm_service.svm.warp import Warp


@dataclass(frozen=True)
class CellMachine:
    terms: Ints  # those that the kernel sees
    warp: Warp  # of those terms
    router: Forest  # one tree on the warped terms, with a leaf for each cell
    cells: list[KernelMachine]  # in their leaves' order, with equally many vectors and one Laplace or Matern kernel
    bias: Floats
    is_single: bool  # whether single precision will do, which takes half the time

    @property
    def comparisons(self) -> int:
        return max(cell.comparisons for cell in self.cells)

    @cached_property
    def leaves(self) -> Ints:
        """Each cell's node."""
        return np.sort(self.router.packed.leaves)

    @cached_property
    def _numbers(self) -> Floats:
        return np.searchsorted(self.leaves, self.router.packed.leaves)[:, None].astype(float)

    @cached_property
    def _stacked(self) -> tuple[Any, ...]:
        """All cells, as `cell_sums` takes them."""
        from svm_service.svm.solvers.answers import UNROLLED

        cells = self.cells
        precision = np.float32 if self.is_single else np.float64
        vectors = np.array([cell.vectors.T for cell in cells], precision, order="C")
        vectors = np.pad(vectors, ((0, 0), (0, -len(self.terms) % UNROLLED), (0, 0)))
        # Single precision has a narrow range, and a target's units may be any.
        unit = max(float(np.abs(cell.coefficients).max()) for cell in cells) or 1.0
        coefficients = np.array([cell.coefficients.T / unit for cell in cells], precision, order="C")
        biases = np.array([cell.bias for cell in cells]) / unit
        return unit, vectors, coefficients, biases, float(cells[0].kernel.gamma), float(cells[0].kernel.coef0)

    def _routed(self, X: Floats) -> tuple[Floats, Floats]:
        """The warped rows, and a column with each one's cell."""
        from svm_service.svm.solvers.answers import warp

        own = self.warp
        warped = warp(np.ascontiguousarray(X), self.terms, own.scales, own.bent, own.knots, own.heights)
        return warped, self.router.scores(warped, self._numbers)

    def _sums(self, warped: Floats, numbers: Floats) -> Floats:
        from svm_service.svm.solvers.answers import cell_sums

        unit, *stacked = self._stacked
        return np.asarray(cell_sums(warped, numbers, *stacked) * unit)

    def decide(self, X: Floats) -> Floats:
        return self._sums(*self._routed(X)) + self.bias

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """The cells differ on the average row. That is credited to the terms that send a row to its cell."""
        warped, numbers = self._routed(X)
        centre, _ = self._routed(average[None])
        everywhere = np.repeat(centre, len(self.cells), axis=0), np.arange(len(self.cells), dtype=float)[:, None]
        on_average = self._sums(*everywhere)
        base, changes = self.router.machine(self.leaves, on_average, self.bias).explain(warped, centre[0], outputs)
        for number in np.unique(numbers):
            rows = np.flatnonzero(numbers == number)
            changes[rows] += self.cells[int(number)].explain(warped[rows], centre[0], outputs[rows])[1]
        # What single precision rounds away goes to the largest, so that they add up exactly.
        places = np.arange(len(X))
        rest = (self._sums(warped, numbers) + self.bias)[places, outputs] - base - changes.sum(axis=1)
        changes[places, np.abs(changes).argmax(axis=1)] += rest
        by_term = np.zeros(X.shape)
        by_term[:, self.terms] = changes
        return base, by_term

    def rescaled(self, factor: float, shift: float) -> Self:
        cells = [cell.rescaled(factor, 0.0) for cell in self.cells]
        return replace(self, cells=cells, bias=self.bias * factor + shift)
