"""Input warping: each term is weighted, and may pass through a rising piecewise linear curve."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Ints, Matrix, dense


@dataclass(frozen=True)
class Warp:
    scales: Floats  # for each term; a term with a curve keeps this slope outside its knots
    bent: Ints  # the terms that have a curve
    knots: Floats  # a row of rising input values for each term in `bent`
    heights: Floats  # the curve's output at each knot

    def apply(self, X: Matrix) -> Floats:
        X = dense(X)
        warped: Floats = X * self.scales
        for term, knots, heights in zip(self.bent, self.knots, self.heights, strict=True):
            values = X[:, term]
            beyond = values - values.clip(knots[0], knots[-1])
            warped[:, term] = np.interp(values, knots, heights) + self.scales[term] * beyond
        return warped


class KernelSpace(NamedTuple):
    """A warp that was fitted to some rows, and the kernel that suits the warped rows."""

    kernel_name: str
    gamma: float = 1.0
    coef0: float = 0.0
    warp: Warp | None = None
