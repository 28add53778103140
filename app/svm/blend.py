"""A sum of machines. One is linear in the terms. The others see a few dense coordinates, made from the terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from app.arrays import Floats, Ints, Matrix, dense
from app.svm.additive import AdditiveMachine
from app.svm.leaves import LeafMachine
from app.svm.machine import KernelMachine, LinearMachine

Part = AdditiveMachine | KernelMachine | LeafMachine

_SMALL_MOVE = 0.02  # of a coordinate, whose spread is about 1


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
