"""Input warping: each term is weighted, and may pass through a rising piecewise linear curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, dense

_FEW_ROWS = 8  # for these, one pass over all curves is faster than a call for each


@dataclass(frozen=True)
class Warp:
    scales: Floats  # for each term; a term with a curve keeps this slope outside its knots
    bent: Ints  # the terms that have a curve
    knots: Floats  # a row of rising input values for each term in `bent`
    heights: Floats  # the curve's output at each knot

    def apply(self, X: Matrix) -> Floats:
        X = dense(X)
        warped: Floats = X * self.scales
        if len(X) <= _FEW_ROWS:
            along = (X[:, self.bent, None] - self.knots[:, :-1]).clip(0, self._widths)
            warped[:, self.bent] += self._offsets + np.einsum("ijk,jk->ij", along, self._extra_slopes)
            return warped
        for term, knots, heights in zip(self.bent, self.knots, self.heights, strict=True):
            values = X[:, term]
            beyond = values - values.clip(knots[0], knots[-1])
            warped[:, term] = np.interp(values, knots, heights) + self.scales[term] * beyond
        return warped

    # These put each curve as its term's straight line, plus something along each piece.
    @cached_property
    def _widths(self) -> Floats:
        return np.diff(self.knots)

    @cached_property
    def _extra_slopes(self) -> Floats:
        slopes = np.diff(self.heights) / np.where(self._widths > 0, self._widths, 1.0)
        return np.asarray(slopes - self.scales[self.bent, None])

    @cached_property
    def _offsets(self) -> Floats:
        return np.asarray(self.heights[:, 0] - self.scales[self.bent] * self.knots[:, 0])


class KernelSpace(NamedTuple):
    """A warp that was fitted to some rows, and the kernel that suits the warped rows."""

    kernel_name: str
    gamma: float = 1.0
    coef0: float = 0.0
    warp: Warp | None = None
    noise: float = 1.0  # the targets' variance that the kernel leaves unexplained, over that which it explains
