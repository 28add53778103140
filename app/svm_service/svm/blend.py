"""A sum of machines: a linear one on the terms, and others that see a few dense coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self, cast

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, dense, is_sparse
from svm_service.svm.cells import CellMachine
from svm_service.svm.forest import LeafMachine
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine

MAX_DENSE_TERMS = 1000  # for so few, a dense row is quicker than a sparse one
_MAX_PIECES_OF_TERM = 12
_MAX_PIECES = 600  # of all terms together
_BLOCK_ROWS = 128  # whose pieces stay in the processor's cache
_REACH = 1.5  # how far beyond its training range a term's straight part goes on, in widths of that range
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
        ordered = np.sort(X.T, axis=1)
        distinct = [values[np.append(True, values[1:] > values[:-1])] for values in ordered]
        bendable = sum(len(values) > 2 for values in distinct)
        count = min(_MAX_PIECES_OF_TERM, max(2, _MAX_PIECES // max(bendable, 1)))
        pieces = []
        for term, values in enumerate(distinct):
            knots = _knots(ordered[term], count) if len(values) > 2 else values
            if len(knots) < min(4, len(values)):  # the term is mostly one value
                knots = _knots(values, min(count, 4))
            pieces += [(term, low, high, 1 / (high - low) / (len(knots) - 1) ** 0.5) for low, high in pairwise(knots)]
            if len(values) > 2:
                beyond = _REACH * (values[-1] - values[0])
                pieces.append((term, values[0] - beyond, values[-1] + beyond, 0.5 / ordered[term].std()))
        terms, lows, highs, scales = np.transpose(pieces).copy()
        return cls(terms.astype(np.intp), lows, highs, scales)

    def expand(self, X: Floats) -> Floats:
        """Rows x pieces."""
        from svm_service.svm.solvers.answers import expand

        return expand(np.ascontiguousarray(X), self.terms, self.lows, self.highs, self.scales)

    def machine(self, linear: LinearMachine) -> "AdditiveMachine":
        """The machine that does what `linear` does to expanded rows."""
        return AdditiveMachine(self, linear.weights, linear.bias)


def _knots(ordered: Floats, pieces: int) -> Floats:
    return np.unique(ordered[np.arange(pieces + 1) * (len(ordered) - 1) // pieces])


@dataclass(frozen=True)
class AdditiveMachine:
    pieces: Pieces
    weights: Floats  # outputs x pieces
    bias: Floats

    @property
    def comparisons(self) -> int:
        return 1 + len(self.pieces.terms) // 4

    def decide(self, X: Floats) -> Floats:
        if len(X) > _BLOCK_ROWS:
            return np.vstack([self.decide(X[at : at + _BLOCK_ROWS]) for at in range(0, len(X), _BLOCK_ROWS)])
        return np.asarray(self.pieces.expand(X).dot(self.weights.T) + self.bias)

    def explain(self, X: Floats, average: Floats, outputs: Ints) -> tuple[Floats, Floats]:
        linear = LinearMachine(self.weights, self.bias)
        base, by_piece = linear.explain(self.pieces.expand(X), self.pieces.expand(average[None])[0], outputs)
        return base, by_piece @ np.equal.outer(self.pieces.terms, np.arange(X.shape[1]))

    def curve(self, term: int) -> tuple[Floats, Floats]:
        """A term's knots, and its heights there as outputs x knots. It is flat beyond them."""
        pieces = self.pieces
        own = pieces.terms == term
        knots = np.union1d(pieces.lows[own], pieces.highs[own])
        along = (knots[:, None].clip(pieces.lows[own], pieces.highs[own]) - pieces.lows[own]) * pieces.scales[own]
        return knots, self.weights[:, own] @ along.T

    def rescaled(self, factor: float, shift: float) -> Self:
        return replace(self, weights=self.weights * factor, bias=self.bias * factor + shift)


Part = AdditiveMachine | CellMachine | KernelMachine | LeafMachine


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
        is_small = not is_sparse(X) and X.shape[1] <= MAX_DENSE_TERMS
        coordinates = X.dot(self._dense_projection) if is_small else dense(X @ self.projection)
        decisions = self.linear.decide(X)
        for part in self.parts:
            decisions += part.decide(coordinates)
        return decisions

    @cached_property
    def _dense_projection(self) -> Floats:
        return dense(self.projection)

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


def as_curves(machine: Machine) -> tuple[LinearMachine, dict[int, tuple[Floats, Floats]]] | None:
    """For a machine that is a sum over its terms: its straight part, and the curves of some terms. Else None."""
    if isinstance(machine, LinearMachine):
        return machine, {}
    if not (isinstance(machine, Blend) and [type(part) for part in machine.parts] == [AdditiveMachine]):
        return None
    additive = cast(AdditiveMachine, machine.parts[0])
    terms, coordinates = machine.projection.nonzero()
    if coordinates.tolist() != list(range(machine.projection.shape[1])) or len(set(terms)) < len(terms):
        return None
    if (machine.projection[terms, coordinates] != 1).any():
        return None
    curves = {int(terms[k]): additive.curve(k) for k in np.unique(additive.pieces.terms).tolist()}
    return replace(machine.linear, bias=machine.bias), curves
