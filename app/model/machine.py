"""Decision functions of fitted support vector machines, one for each pair of classes.

Pairs are ordered (0, 1), (0, 2), ..., (1, 2), ..., and a decision of 0 or more favours the later
class of its pair.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# A block of kernel values this size stays in the L2 cache between the product and the exp.
_BLOCK_ROWS, _BLOCK_VECTORS = 128, 512


@dataclass(frozen=True)
class Kernel:
    name: Literal["linear", "rbf", "poly"] = "linear"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_classes), 2))


@lru_cache(maxsize=32)
def duels(n_classes: int) -> tuple[Ints, Floats]:
    """For each class, its pair with each rival in class order, and the sign that favours it."""
    pair_of = np.zeros((n_classes, n_classes), dtype=np.intp)
    pair_of[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    own, rival = np.nonzero(~np.eye(n_classes, dtype=bool))
    shape = (n_classes, n_classes - 1)
    return (pair_of + pair_of.T)[own, rival].reshape(shape), np.sign(own - rival).reshape(shape) * 1.0


def vote(decisions: Floats, n_classes: int) -> tuple[Ints, Floats]:
    """Each row's winning class and score. A tied vote goes to the earlier class, as in LIBSVM."""
    if n_classes == 2:
        scores = decisions[:, 0]
        return (scores >= 0).view(np.int8), scores
    pairs, signs = duels(n_classes)
    winners = ((decisions >= 0)[:, pairs] == (signs > 0)).sum(axis=2).argmax(axis=1)
    rows = np.arange(len(decisions))[:, None]
    return winners, (decisions[rows, pairs[winners]] * signs[winners]).min(axis=1)


@dataclass(frozen=True)
class LinearMachine:
    weights: Floats  # pairs x columns
    bias: Floats

    def decide(self, X: Floats) -> Floats:
        decisions: Floats = X.dot(self.weights.T)
        decisions += self.bias
        return decisions


@dataclass(frozen=True)
class KernelMachine:
    """Each support vector is stored once, grouped by class, with one coefficient for each rival."""

    kernel: Kernel
    vectors: Floats
    counts: Ints  # support vectors in each class
    coefficients: Floats  # vectors x (classes - 1)
    bias: Floats

    @cached_property
    def _centre(self) -> Floats:
        # Distances ignore the origin, and lose fewer digits near it.
        centre: Floats = self.vectors.sum(axis=0) / max(len(self.vectors), 1)
        return centre

    @cached_property
    def _lifted_vectors(self) -> Floats:
        """Vectors extended so that one product with a lifted row gives the kernel's argument."""
        gamma, ones = self.kernel.gamma, np.ones(len(self.vectors))
        if self.kernel.name == "poly":
            return np.column_stack([gamma * self.vectors, self.kernel.coef0 * ones])
        centred = self.vectors - self._centre
        return gamma * np.column_stack([2 * centred, -(centred**2).sum(axis=1), -ones])

    def _lift(self, X: Floats) -> Floats:
        if self.kernel.name == "poly":
            return np.column_stack([X, np.ones(len(X))])
        centred = X - self._centre
        return np.column_stack([centred, np.ones(len(X)), (centred**2).sum(axis=1)])

    def _kernel_block(self, lifted: Floats, vectors: slice) -> Floats:
        block: Floats = lifted @ self._lifted_vectors[vectors].T
        if self.kernel.name == "poly":
            power = np.ones_like(block)
            for _ in range(self.kernel.degree):
                power *= block
            return power
        # exp is many times slower where its result underflows.
        return np.exp(np.clip(block, -700.0, 0.0, out=block), out=block)

    def decide(self, X: Floats) -> Floats:
        pairs, _ = duels(len(self.counts))
        ends = np.cumsum(self.counts).tolist()
        decisions = np.tile(self.bias, (len(X), 1))
        for first in range(0, len(X), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            lifted = self._lift(X[rows])
            for own, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
                for at in range(start, end, _BLOCK_VECTORS):
                    vectors = slice(at, min(at + _BLOCK_VECTORS, end))
                    block = self._kernel_block(lifted, vectors)
                    decisions[rows, pairs[own]] += block @ self.coefficients[vectors]
        return decisions


Machine = LinearMachine | KernelMachine


def rows_per_block(machine: Machine) -> int:
    """How many rows to decide at once so that many class pairs still take little memory."""
    return max(1, 2**19 // len(machine.bias))


def classify(machine: Machine, X: Floats, n_classes: int) -> tuple[Ints, Floats]:
    step = rows_per_block(machine)
    if len(X) <= step:
        return vote(machine.decide(X), n_classes)
    parts = [vote(machine.decide(X[at : at + step]), n_classes) for at in range(0, len(X), step)]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])
