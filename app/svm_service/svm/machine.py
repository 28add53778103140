"""Decision functions of fitted support vector machines. A machine gives each row one value for each output.

With several classes the outputs are the pairs of `one_vs_one`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, dense, is_sparse, squared_lengths
from svm_service.svm.kernels import Kernel
from svm_service.svm.one_vs_one import pairs_by_class
from svm_service.svm.threads import on_spare_cores
from svm_service.svm.warp import Warp

_BLOCK_ROWS = 256
_BLOCK_VALUES = 2**19
_THREADED_FROM = 2**20  # kernel values


class Machine(Protocol):
    @property
    def bias(self) -> Floats: ...

    @property
    def comparisons(self) -> int:
        """How many vectors a row is compared with, as a measure of its cost."""

    def decide(self, X: Matrix) -> Floats:
        """Rows x outputs."""

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """For one output of each row: the average row's value, and what each term adds to that."""

    def rescaled(self, factor: float, shift: float) -> Self:
        """A machine whose decision values are factor * value + shift."""


@dataclass(frozen=True)
class LinearMachine:
    weights: Floats  # outputs x terms
    bias: Floats

    @property
    def comparisons(self) -> int:
        return 1

    def decide(self, X: Matrix) -> Floats:
        decisions: Floats = X @ self._by_term if is_sparse(X) else X.dot(self.weights.T)
        decisions += self.bias
        return decisions

    @cached_property
    def _by_term(self) -> Floats:
        return np.ascontiguousarray(self.weights.T)  # no copy for a sparse model, which is stored this way

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        weights = self.weights[outputs]
        return weights @ average + self.bias[outputs], weights * (X - average)

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, weights=self.weights * factor, bias=self.bias * factor + shift)


@dataclass(frozen=True)
class KernelMachine:
    """Each support vector is stored once. They are grouped by class, with a coefficient for each other class.

    A machine without class pairs has one group, with a coefficient for each output.
    """

    kernel: Kernel
    vectors: Matrix  # already warped
    counts: Ints  # support vectors in each group
    coefficients: Floats
    bias: Floats
    warp: Warp | None = None

    @property
    def comparisons(self) -> int:
        return max(1, len(self.coefficients))

    @cached_property
    def _outputs_of_group(self) -> Ints:
        return pairs_by_class(len(self.counts))[0] if len(self.counts) > 1 else np.arange(len(self.bias))[None]

    @cached_property
    def centre(self) -> Floats:
        # Distances ignore the origin, and lose fewer digits near it.
        centre: Floats = self.vectors.sum(axis=0) / max(self.vectors.shape[0], 1)
        return centre

    @cached_property
    def lifted_vectors(self) -> Floats:
        """Each centred vector v as (-2 v, |v|^2, 1), whose dot product with (x, 1, |x|^2) is the squared distance."""
        centred = self.vectors - self.centre
        lifted = np.column_stack([-2 * centred, squared_lengths(centred), np.ones(len(centred))])
        return np.asfortranarray(lifted)  # twice as fast for a single row

    @cached_property
    def _sparse_parts(self) -> tuple[Matrix, Floats]:
        return self.vectors.T.tocsr(), squared_lengths(self.vectors)

    def coefficients_by_output(self) -> Floats:
        """Outputs x support vectors, with a zero where a vector has no part in an output."""
        spread_out = np.zeros((self.comparisons, len(self.bias)))
        np.put_along_axis(spread_out, np.repeat(self._outputs_of_group, self.counts, axis=0), self.coefficients, axis=1)
        return spread_out.T

    def arguments(self, X: Matrix) -> Floats:
        """Rows x support vectors of squared distances for a radial kernel, and else of dot products."""
        if is_sparse(self.vectors):
            by_term, lengths = self._sparse_parts
            products = dense(X @ by_term)
            return lengths + squared_lengths(X)[:, None] - 2 * products if self.kernel.type.is_radial else products
        if not self.kernel.type.is_radial:
            return np.asarray(dense(X) @ self.vectors.T)
        centred = dense(X) - self.centre
        lifted = np.ones((len(centred), centred.shape[1] + 2))
        lifted[:, :-2] = centred
        lifted[:, -1] = squared_lengths(centred)
        return np.asarray(lifted @ self.lifted_vectors.T)

    def decide(self, X: Matrix) -> Floats:
        X = self.warp.apply(X) if self.warp else X
        vectors = self.comparisons
        step = max(8, min(_BLOCK_ROWS, _BLOCK_VALUES // vectors))
        if X.shape[0] <= step:
            return self._decide_block(X)
        blocks = (X[first : first + step] for first in range(0, X.shape[0], step))
        if X.shape[0] * vectors < _THREADED_FROM:
            return np.concatenate(list(map(self._decide_block, blocks)))
        # Most of the time goes to exp, which NumPy vectorises only for AVX-512, and runs without the interpreter lock.
        return np.concatenate(on_spare_cores(self._decide_block, blocks))

    def _decide_block(self, X: Matrix) -> Floats:
        values = self.kernel.apply(self.arguments(X))
        decisions: Floats
        if len(self.counts) == 1 or len(self.bias) == 1:
            decisions = values @ self.coefficients
        else:
            decisions = np.zeros((len(values), len(self.bias)))
            ends = np.cumsum(self.counts).tolist()
            for outputs, start, end in zip(self._outputs_of_group, [0, *ends], ends, strict=False):
                decisions[:, outputs] += values[:, start:end] @ self.coefficients[start:end]
        decisions += self.bias
        return decisions

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """A kernel's argument is a sum over terms. Each kernel value's change is shared among the terms in
        proportion to their changes of that sum, so the shares add up exactly.
        """
        if self.warp:
            X = self.warp.apply(X)
            average = self.warp.apply(average[None])[0]
        of_vector = np.repeat(self._outputs_of_group, self.counts, axis=0)
        used, places = np.unique(outputs, return_inverse=True)
        coefficients = np.array([(self.coefficients * (of_vector == output)).sum(axis=1) for output in used])[places]
        before = self.arguments(average[None])
        after = self.arguments(X)
        # Where the sum has hardly moved, a small step gives the slope.
        after = np.where(np.abs(after - before) < 1e-9, before + 1e-9, after)
        values_before = self.kernel.apply(before.copy())
        slopes = coefficients * (self.kernel.apply(after.copy()) - values_before) / (after - before)
        per_unit = slopes @ self.vectors
        if self.kernel.type.is_radial:
            per_unit = slopes.sum(axis=1, keepdims=True) * (X + average) - 2 * per_unit
        return coefficients @ values_before[0] + self.bias[outputs], per_unit * (X - average)

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, coefficients=self.coefficients * factor, bias=self.bias * factor + shift)


def rows_per_block(machine: Machine) -> int:
    """How many rows to decide at once so that many class pairs still take little memory."""
    return max(1, 2**19 // len(machine.bias))
