"""Bounds on the signs of weights, around any solver: it solves again and again, with some weights held at 0.

With such bounds, the dual's sum_i a_i x_i loses the entries that have a forbidden sign. So a solution with held weights
keeps its certificate, whose gap grows by half the squared pull on those that could move.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from svm_service.svm.arrays import Flags, Floats

_PATIENCE = 3  # exchanges of whole blocks that do not lessen the faults, before single ones take over
_MAX_EXCHANGES = 200

Found = TypeVar("Found")


class Attempt(NamedTuple, Generic[Found]):
    found: Found
    weights: Floats
    pulls: Floats  # sum_i a_i x_i, of all terms
    objective: float
    gap: float


def within_bounds(
    solve: Callable[[Flags], Attempt[Found]], signs: Floats, tolerance: float, is_held: Flags
) -> tuple[Found, float]:
    """The solution and its gap, by the block pivoting of Judice and Pires (1994).

    `signs` are 1, -1, or 0 for a weight with no bound. `solve` is told which weights are free.
    """
    fewest, patience, exchanges = len(signs) + 1, _PATIENCE, 0
    best_dual = -np.inf  # of all attempts, since with the hinge loss one solution can have many duals
    while True:
        found, weights, pulls, objective, gap = solve(~is_held)
        exchanges += 1
        is_wrong = signs * weights < 0
        pulls = (signs * pulls).clip(min=0) * is_held
        best_dual = max(best_dual, objective * (1 - gap) - float(pulls @ pulls) / 2)
        gap = max(objective - best_dual, 0.0) / max(objective, 1e-20)
        is_pulled = (pulls > 0) & (gap > tolerance and exchanges < _MAX_EXCHANGES)
        if not len(faults := np.flatnonzero(is_wrong | is_pulled)):
            return found, min(gap, 1.0)
        fewest, patience = (len(faults), _PATIENCE) if len(faults) < fewest else (fewest, patience - 1)
        is_held = is_held.copy()
        is_held[faults if patience >= 0 or exchanges >= _MAX_EXCHANGES else faults[-1:]] ^= True
