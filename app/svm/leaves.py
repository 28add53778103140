"""The leaf machine: a linear machine on the leaves of many small trees.

Its kernel counts the leaves that two rows share, and small leaves count most. The trees only divide the rows
(`solvers/trees.py` grows them). What each leaf adds to a score is the SVM's weight.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from app.arrays import Floats, Ints, Matrix
from app.svm.machine import LinearMachine

MAX_DEPTH = 8
NO_SPLIT = float(np.finfo(float).max)  # a leaf's threshold
_SMALL_LEAF = 10  # rows that are added to each leaf's count, so that a leaf of a few rows does not count too much
_BLOCK_NODES = 2**15


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. A row above a node's threshold goes to the child after its first."""

    roots: Ints
    terms: Ints
    thresholds: Floats
    first_children: Ints  # a leaf is its own first child
    sizes: Floats  # the training rows that pass each node

    def paths(self, X: Floats) -> Iterator[Ints]:
        """Rows x trees of nodes, from the roots down."""
        cells = np.ascontiguousarray(X).ravel()
        row_starts = np.arange(0, X.size, X.shape[1])[:, None]
        nodes = np.tile(self.roots, (len(X), 1))
        yield nodes
        for _ in range(MAX_DEPTH):
            is_above = cells.take(row_starts + self.terms.take(nodes)) > self.thresholds.take(nodes)
            nodes = self.first_children.take(nodes) + is_above
            yield nodes

    def leaves(self, X: Floats) -> Ints:
        """Rows x trees."""
        X = np.minimum(X, NO_SPLIT)
        if len(X) == 1:  # the same, in half of the calls
            nodes = self.roots
            for _ in range(MAX_DEPTH):
                nodes = self.first_children[nodes] + (X[0][self.terms[nodes]] > self.thresholds[nodes])
            return nodes[None]
        step = max(1, _BLOCK_NODES // len(self.roots))
        return np.concatenate([deque(self.paths(X[at : at + step]), 1)[0] for at in range(0, len(X), step)])

    @cached_property
    def _scales(self) -> Floats:
        """Each leaf's value in an expanded row. Such a row's squared length is 1 on average."""
        squares = (self.thresholds == NO_SPLIT) / (self.sizes + _SMALL_LEAF)
        return np.asarray(np.sqrt(squares * self.sizes[0] / (squares @ self.sizes)))

    def expand(self, X: Floats) -> Matrix:
        return self.expanded(self.leaves(X))

    def expanded(self, leaves: Ints) -> Matrix:
        """Rows x nodes, sparse, for rows whose leaves are known."""
        from scipy.sparse import csr_array

        columns = leaves.ravel().astype(np.int32, copy=False)
        starts = np.arange(0, leaves.size + 1, len(self.roots), dtype=np.int32)
        return csr_array((self._scales[columns], columns, starts), shape=(len(leaves), len(self.sizes)))

    def machine(self, linear: LinearMachine) -> "LeafMachine":
        """The machine that does what `linear` does to expanded rows."""
        totals = linear.weights.T * (self._scales * self.sizes)[:, None]
        inner = np.flatnonzero(self.thresholds < NO_SPLIT)
        for _ in range(MAX_DEPTH):
            totals[inner] = totals[self.first_children[inner]] + totals[self.first_children[inner] + 1]
        return LeafMachine(self, totals / self.sizes[:, None], linear.bias)


@dataclass(frozen=True)
class LeafMachine:
    forest: Forest
    values: Floats  # nodes x outputs; an inner node has the mean of the leaves that its training rows reach
    bias: Floats

    @property
    def comparisons(self) -> int:
        return len(self.forest.roots)

    def decide(self, X: Floats) -> Floats:
        leaves = self.forest.leaves(X)
        step = max(1, _BLOCK_NODES // len(self.forest.roots))
        sums = [self.values.take(leaves[at : at + step].T, axis=0).sum(axis=0) for at in range(0, len(X), step)]
        return np.asarray(np.concatenate(sums) + self.bias)

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """The base is the training rows' mean. Each step down a tree is credited to the term that decided it."""
        row_starts = np.arange(0, X.size, X.shape[1])[:, None]
        contributions = np.zeros(X.size)
        for parents, children in pairwise(self.forest.paths(X.clip(max=NO_SPLIT))):
            changes = self.values[children, outputs[:, None]] - self.values[parents, outputs[:, None]]
            contributions += np.bincount((row_starts + self.forest.terms[parents]).ravel(), changes.ravel(), X.size)
        return (self.values[self.forest.roots].sum(axis=0) + self.bias)[outputs], contributions.reshape(X.shape)

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, values=self.values * factor, bias=self.bias * factor + shift)
