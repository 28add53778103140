"""A sum of machines: a linear one on the terms, and others that see a few dense coordinates.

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

from svm_service.svm.arrays import Floats, Ints, Matrix, dense
from svm_service.svm.machine import KernelMachine, LinearMachine

_MAX_PIECES_OF_TERM = 12
_MAX_PIECES = 600  # of all terms together
_REACH = 1.5  # how far beyond its training range a term's straight part goes on, in widths of that range
MAX_DEPTH = 8
NO_SPLIT = float(np.finfo(float).max)  # a leaf's threshold
_SMALL_LEAF = 10  # rows that are added to each leaf's count, so that a leaf of a few rows does not count too much
_BLOCK_NODES = 2**15
_SMALL_MOVE = 0.02  # of a coordinate, whose spread is about 1


@dataclass(frozen=True)
class Pieces:
    """Each piece is one term, held between a low and a high value."""

    terms: Ints
    lows: Floats
    highs: Floats
    scales: Floats

    @classmethod
    def of(cls, X: Floats) -> Self:
        """A piece between each two quantiles of a term, and a straight one over its whole range."""
        distinct = [np.unique(values) for values in X.T]
        bendable = sum(len(values) > 2 for values in distinct)
        count = min(_MAX_PIECES_OF_TERM, max(2, _MAX_PIECES // max(bendable, 1)))
        pieces = []
        for term, values in enumerate(distinct):
            knots = np.unique(np.quantile(X[:, term], np.linspace(0, 1, count + 1), method="lower"))
            if len(knots) < 4:  # the term is mostly one value
                knots = np.unique(np.quantile(values, np.linspace(0, 1, min(count, 4) + 1), method="lower"))
            pieces += [(term, low, high, 1 / (high - low) / (len(knots) - 1) ** 0.5) for low, high in pairwise(knots)]
            if len(values) > 2:
                beyond = _REACH * (values[-1] - values[0])
                pieces.append((term, values[0] - beyond, values[-1] + beyond, 0.5 / X[:, term].std()))
        terms, lows, highs, scales = np.transpose(pieces)
        return cls(terms.astype(np.intp), lows, highs, scales)

    def expand(self, X: Floats) -> Floats:
        """Rows x pieces."""
        return np.asarray((X[:, self.terms].clip(self.lows, self.highs) - self.lows) * self.scales)

    def machine(self, linear: LinearMachine) -> "AdditiveMachine":
        """The machine that does what `linear` does to expanded rows."""
        return AdditiveMachine(self, linear.weights, linear.bias)


@dataclass(frozen=True)
class AdditiveMachine:
    pieces: Pieces
    weights: Floats  # outputs x pieces
    bias: Floats

    @property
    def comparisons(self) -> int:
        return _MAX_PIECES_OF_TERM

    def decide(self, X: Floats) -> Floats:
        return np.asarray(self.pieces.expand(X) @ self.weights.T + self.bias)

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        linear = LinearMachine(self.weights, self.bias)
        base, by_piece = linear.explain(self.pieces.expand(X), self.pieces.expand(average[None])[0], outputs)
        return base, by_piece @ np.equal.outer(self.pieces.terms, np.arange(X.shape[1]))

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, weights=self.weights * factor, bias=self.bias * factor + shift)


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


Part = AdditiveMachine | KernelMachine | LeafMachine


@dataclass(frozen=True)
class Blend:
    linear: LinearMachine
    projection: Matrix  # terms x coordinates. Each coordinate is made of the terms of one column of the table.
    parts: list[Part]

    @property
    def bias(self) -> Floats:
        return np.asarray(sum((part.bias for part in self.parts), self.linear.bias))

    @property
    def comparisons(self) -> int:
        return sum(part.comparisons for part in self.parts)

    def decide(self, X: Matrix) -> Floats:
        coordinates = dense(X @ self.projection)
        return sum((part.decide(coordinates) for part in self.parts), self.linear.decide(X))

    @cached_property
    def _main_terms(self) -> Ints:
        """The term that weighs most in each coordinate."""
        return np.asarray(abs(self.projection).argmax(axis=0))

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        """What a coordinate adds is shared among its terms, by how far each moved it from the average row's."""
        coordinates = X @ self.projection
        centre = average @ self.projection
        bases, shares = zip(*(part.explain(coordinates, centre, outputs) for part in self.parts), strict=True)
        by_coordinate = sum(shares)
        moves = coordinates - centre
        slopes = by_coordinate * moves / (moves**2 + _SMALL_MOVE**2)
        base, by_term = self.linear.explain(X, average, outputs)
        by_term += (X - average) * (slopes @ self.projection.T)
        # A coordinate that hardly moved cannot be shared in that way.
        np.add.at(by_term.T, self._main_terms, (by_coordinate - slopes * moves).T)
        return base + sum(bases), by_term

    def rescaled(self, factor: float, shift: float) -> Self:
        parts = [part.rescaled(factor, 0.0) for part in self.parts]
        return replace(self, linear=self.linear.rescaled(factor, shift), parts=parts)
