"""A committee of small one-class machines with one RBF kernel.

A row's oddness is the mean over the members of minus the log of their kernel sums: about its squared distance to each
member's nearest row. Unlike a mean of the sums, it is large if only a few members know rows like it.
The decision value is 1 / (1 + oddness), which falls from 1 to 0 as a density does, and does not underflow.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, is_sparse
from svm_service.svm.kernels import LOWEST_EXPONENT, Kernel
from svm_service.svm.machine import KernelMachine

_BLOCK_ROWS = 64


@dataclass(frozen=True)
class Committee:
    pooled: KernelMachine  # all members' rows, equally many of each in turn; each one's coefficients add up to 1
    members: int
    scales: Floats  # for each term; with the next it gives the `coordinates`, in which the pooled rows are
    relations: Floats  # terms x further coordinates
    height: float  # the decision value of a row that is not odd at all, before the bias
    bias: Floats

    @property
    def comparisons(self) -> int:
        return self.pooled.comparisons

    @cached_property
    def log_coefficients(self) -> Floats:
        """Members x their rows."""
        return np.asarray(np.log(self.pooled.coefficients.clip(min=1e-300))).reshape(self.members, -1)

    @property
    def kernel(self) -> Kernel:
        return self.pooled.kernel

    @cached_property
    def _shares_of_relations(self) -> Floats:
        squares = (self.relations.T / self.scales) ** 2
        return np.asarray(squares / squares.sum(axis=1, keepdims=True))

    def _oddness(self, X: Matrix) -> tuple[Floats, Floats]:
        """For rows of coordinates. Also the kernel terms, rows x members x their rows, each over its largest."""
        terms = self.pooled.arguments(X).reshape(-1, *self.log_coefficients.shape)
        terms *= -self.kernel.gamma
        terms += self.log_coefficients
        largest = terms.max(axis=2, keepdims=True)
        terms -= largest
        np.exp(terms.clip(min=LOWEST_EXPONENT, out=terms), out=terms)
        return -(largest[..., 0] + np.log(terms.sum(axis=2))).mean(axis=1), terms

    def decide(self, X: Matrix) -> Floats:
        X = coordinates(X, self.scales, self.relations)
        oddness = [self._oddness(X[at : at + _BLOCK_ROWS])[0] for at in range(0, X.shape[0], _BLOCK_ROWS)]
        return np.asarray(self.height / (1 + np.concatenate(oddness)[:, None]) + self.bias)

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """A term counts by how much further it is from the members' nearest rows than the average row's term is."""
        X = coordinates(np.vstack([average, X]), self.scales, self.relations)
        oddness, terms = self._oddness(X)
        nearness = (terms / terms.sum(axis=2, keepdims=True)).reshape(len(X), -1) / self.members
        vectors = self.pooled.vectors
        costs = self.kernel.gamma * (X**2 - 2 * X * (nearness @ vectors) + nearness @ vectors**2).clip(min=0)
        changes = costs[1:] - costs[0]
        # The costs leave out how many rows are near. That is shared in proportion to them.
        sizes = costs[1:] + costs[0] + 1e-300
        rest = oddness[1:] - oddness[0] - changes.sum(axis=1)
        changes += (rest / sizes.sum(axis=1))[:, None] * sizes
        # A relation's part goes to the terms in it.
        changes = changes[:, : len(average)] + changes[:, len(average) :] @ self._shares_of_relations
        base = self.height / (1 + oddness[0])
        return base + self.bias[outputs], -changes * base / (1 + oddness[1:, None])

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, height=self.height * factor, bias=self.bias * factor + shift)


def coordinates(X: Matrix, scales: Floats, relations: Floats) -> Matrix:
    """Sparse rows have no relations."""
    return X.multiply(scales).tocsr() if is_sparse(X) else np.hstack([X * scales, X @ relations])
