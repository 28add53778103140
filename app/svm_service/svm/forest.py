"""A machine on the leaves of trees. Its kernel counts the leaves that two rows share, and small leaves count most.

Its loops are compiled, and are imported on first use, so that a process with only linear models never loads them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints

NO_SPLIT = float(np.finfo(float).max)  # a leaf's threshold
MAX_LEAVES = 256  # of a tree
MAX_THRESHOLDS = 255  # of a term, in all trees together


class Packed(NamedTuple):
    """A forest as `solvers/descent.py` takes it."""

    thresholds: Floats
    nodes: Any
    roots: Ints
    leaves: Ints  # their nodes, by tree and slot
    depth: int


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. A row above a node's threshold goes to the child after its first."""

    roots: Ints
    terms: Ints
    thresholds: Floats
    first_children: Ints  # a leaf is its own first child
    sizes: Floats  # the training rows that pass each node

    @cached_property
    def packed(self) -> Packed:
        from svm_service.svm.solvers import descent

        nodes = np.zeros(len(self.terms), descent.NODE)
        nodes["first"], nodes["term"], nodes["last"] = self.first_children, self.terms, descent.NO_CODE
        thresholds = np.full((int(self.terms.max()) + 1, MAX_THRESHOLDS), np.inf)
        inner = np.flatnonzero(self.thresholds < NO_SPLIT)
        inner = inner[np.argsort(nodes["term"][inner], kind="stable")]
        for term, own in enumerate(np.split(inner, np.searchsorted(self.terms[inner], range(1, len(thresholds))))):
            distinct, nodes["last"][own] = np.unique(self.thresholds[own], return_inverse=True)
            thresholds[term, : len(distinct)] = distinct
        roots = np.append(self.roots, len(nodes)).astype(np.int64)
        depth = descent.number_leaves(nodes, roots)
        return Packed(thresholds, nodes, roots, leaves_in_order(nodes, roots), depth)

    def scores(self, X: Floats, of_leaves: Floats) -> Floats:
        """The sum over the trees of each row's leaf's values. These are in the order of `Packed.leaves`."""
        from svm_service.svm.solvers import descent

        return descent.scores(np.ascontiguousarray(X), *self.packed[:3], of_leaves)

    def machine(self, leaves: Ints, values: Floats, bias: Floats) -> "LeafMachine":
        """The machine that has these values in these leaves."""
        from svm_service.svm.solvers import descent

        totals = np.zeros((len(self.sizes), values.shape[1]))
        totals[leaves] = values * self.sizes[leaves, None]
        descent.sum_upwards(self.first_children.astype(np.int64), totals)
        return LeafMachine(self, totals / self.sizes[:, None], bias)


def between(low: Floats, high: Floats) -> Floats:
    """A threshold. Exactly halfway lies another round number, which rounding errors would send to either side."""
    return low + (high - low) * 0.49873159


def leaves_in_order(nodes: Any, roots: Ints) -> Ints:
    """The leaves' nodes, by tree and slot."""
    leaves = np.flatnonzero(nodes["first"] == np.arange(len(nodes)))
    counts = (np.diff(roots) + 1) // 2
    ordered = np.empty_like(leaves)
    ordered[np.repeat(np.cumsum(counts) - counts, counts) + nodes["slot"][leaves]] = leaves
    return ordered


@dataclass(frozen=True)
class LeafMachine:
    forest: Forest
    values: Floats  # nodes x outputs; an inner node has the mean of the leaves that its training rows reach
    bias: Floats

    @property
    def comparisons(self) -> int:
        return len(self.forest.roots)

    @cached_property
    def _of_leaves(self) -> Floats:
        return np.ascontiguousarray(self.values[self.forest.packed.leaves], float)

    def decide(self, X: Floats) -> Floats:
        return self.forest.scores(X, self._of_leaves) + self.bias

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """The base is the training rows' mean. Each step down a tree is credited to the term that decided it."""
        from svm_service.svm.solvers import descent

        values = np.ascontiguousarray(self.values, float)
        changes = descent.credits(np.ascontiguousarray(X), *self.forest.packed[:3], values, outputs.astype(np.int64))
        return (values[self.forest.roots].sum(axis=0) + self.bias)[outputs], changes

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, values=self.values * factor, bias=self.bias * factor + shift)
