"""Small kernel machines, one for each cell of a partition. A row meets only those vectors that its cell's has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.forest import Forest
from svm_service.svm.machine import KernelMachine
from svm_service.svm.warp import Warp

_BLOCK_ROWS = 48  # whose kernel values fit in the processor's cache


@dataclass(frozen=True)
class CellMachine:
    terms: Ints  # those that the kernel sees
    warp: Warp  # of those terms
    router: Forest  # one tree on the warped terms, with a leaf for each cell
    cells: list[KernelMachine]  # in the order of their leaves' nodes; their kernel is Laplace's or Matern's
    bias: Floats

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

    def _by_cell(self, warped: Floats) -> Iterator[tuple[KernelMachine, Ints | slice]]:
        """Blocks of rows that share a cell."""
        numbers = self.router.scores(warped, self._numbers)[:, 0]
        if len(numbers) == 1:
            yield self.cells[int(numbers[0])], slice(None)
            return
        order = np.argsort(numbers, kind="stable")
        ends = np.searchsorted(numbers[order], np.arange(len(self.cells)), "right").tolist()
        for cell, start, end in zip(self.cells, [0, *ends], ends, strict=False):
            for at in range(start, end, _BLOCK_ROWS):
                yield cell, order[at : min(at + _BLOCK_ROWS, end)]

    def decide(self, X: Floats) -> Floats:
        from svm_service.svm.solvers.tiles import apply_matern

        warped = self.warp.apply(X.take(self.terms, axis=1))
        decisions = np.empty((len(X), len(self.bias)))
        for cell, rows in self._by_cell(warped):
            values = cell.arguments(warped[rows])
            apply_matern(values.reshape(-1), cell.kernel.gamma / math.log(2), cell.kernel.coef0 * math.log(2))
            decisions[rows] = values.dot(cell.coefficients) + cell.bias
        decisions += self.bias
        return decisions

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """The cells differ on the average row. That is credited to the terms that send a row to its cell."""
        warped = self.warp.apply(X[:, self.terms])
        centre = self.warp.apply(average[None, self.terms])
        on_average = np.concatenate([cell.decide(centre) for cell in self.cells])
        base, changes = self.router.machine(self.leaves, on_average, self.bias).explain(warped, centre[0], outputs)
        for cell, rows in self._by_cell(warped):
            changes[rows] += cell.explain(warped[rows], centre[0], outputs[rows])[1]
        by_term = np.zeros(X.shape)
        by_term[:, self.terms] = changes
        return base, by_term

    def rescaled(self, factor: float, shift: float) -> Self:
        cells = [cell.rescaled(factor, 0.0) for cell in self.cells]
        return replace(self, cells=cells, bias=self.bias * factor + shift)
