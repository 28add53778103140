"""The additive machine: a linear machine on pieces of each term, which add up to one bent line for each."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from app.arrays import Floats, Ints
from app.svm.machine import LinearMachine

_MAX_PIECES_OF_TERM = 12
_MAX_PIECES = 600  # of all terms together
_REACH = 1.5  # how far beyond its training range a term's straight part goes on, in widths of that range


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
