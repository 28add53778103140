"""The space in which the Laplace and learned kernels measure distance: each term bent and weighted."""

from dataclasses import dataclass

import numpy as np

from app.model.matrix import Floats, Ints, Matrix, dense


@dataclass(frozen=True)
class Warp:
    scales: Floats  # for each term; a bent term keeps this slope outside its knots
    bent: Ints  # the terms that have a curve
    knots: Floats  # bent terms x points, rising
    heights: Floats  # the same shape

    def apply(self, X: Matrix) -> Floats:
        X = dense(X)
        warped: Floats = X * self.scales
        for term, knots, heights in zip(self.bent, self.knots, self.heights, strict=True):
            values = X[:, term]
            beyond = values - values.clip(knots[0], knots[-1])
            warped[:, term] = np.interp(values, knots, heights) + self.scales[term] * beyond
        return warped
