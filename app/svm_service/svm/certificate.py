"""A solver's solution and its certificate: the duality gap, which bounds the distance to the optimum.

Any alpha within its bounds whose signed sum is the problem's total bounds the minimum from below, by
sum_i alpha_i margin_i - 1/2 |sum_i alpha_i y_i x_i|^2. The gap is the relative distance to that bound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.svm.problem import Problem

# Told the share of the work that is done. It may raise to stop the solver.
Progress = Callable[[float], None]


def no_progress(fraction: float) -> None:
    """The listener for callers that do not watch."""


def part_of(progress: Progress, number: int, parts: int) -> Progress:
    """A progress callback for part `number`, counted from 0, of `parts` equal parts."""
    return lambda fraction: progress((number + fraction) / parts)


@dataclass(frozen=True)
class Primal:
    """A primal point (stretch * w, bias), where w is the solver's own. `norm` is the length of stretch * w."""

    stretch: float
    bias: float
    objective: float
    norm: float


@dataclass(frozen=True)
class Solution:
    primal: Primal
    alpha: Floats
    weights: Floats | None  # already multiplied by `primal.stretch`; None with a kernel
    gap: float
    iterations: int


def relative_gap(objective: float, bound: float) -> float:
    if objective <= bound:
        return 0.0
    gap = (objective - bound) / abs(objective) if objective else math.inf
    return min(gap, 1.0) if math.isfinite(gap) else 1.0


def share_done(gap: float, tolerance: float) -> float:
    """Progress from 0 to 1, as log(gap) / log(tolerance)."""
    return math.log(min(max(gap, tolerance), 1.0)) / math.log(tolerance)


def best_bias(scores: Floats, problem: Problem) -> float:
    """The b that minimises the objective; the middle one where a whole interval does.

    The objective is piecewise linear in b. Its slope starts at `problem.total` less the positive rows' sum of C,
    and rises by C_i at the kink of row i's hinge loss.
    """
    y, C = problem.y, problem.C
    kinks = y * problem.margins - scores
    if problem.total == 0 and C.min() == C.max():
        positives = int(np.count_nonzero(y > 0))
        kinks.partition(positives)
        return float(kinks[:positives].max() + kinks[positives]) / 2
    order = np.argsort(kinks)
    level = (C @ (y > 0) - problem.total) * np.array([1 - 1e-12, 1 + 1e-12])
    ends = np.searchsorted(np.cumsum(C[order]), level).clip(max=len(y) - 1)
    return float(kinks[order[ends]].mean())


def best_primal(scores: Floats, squared_norm: float, problem: Problem) -> Primal:
    """The primal point for a given w: its best bias and its objective. `scores` holds w . x for every row."""
    bias = best_bias(scores, problem)
    slack = scores + bias
    slack *= -problem.y
    slack += problem.margins
    np.maximum(slack, 0, out=slack)
    objective = squared_norm / 2 + float(problem.C @ slack) + problem.total * bias
    worst = float(slack.max())
    stretch = 1.0
    if worst < 0.5 and problem.separates_classes:
        # On separable rows a large C magnifies rounding errors in the margins. A slightly
        # longer w clears them all.
        longer = (1 + 1e-12) / (1 - worst)
        if longer**2 * squared_norm / 2 < objective:
            stretch = longer
            objective = longer**2 * squared_norm / 2
    return Primal(stretch, stretch * bias, objective, stretch * math.sqrt(max(squared_norm, 0.0)))


def make_feasible(alpha: Floats, y: Floats) -> Floats:
    """Scale down the multipliers of the sign whose sum is larger, so that sum_i alpha_i y_i = 0."""
    total = float(alpha.sum())
    excess = float(alpha @ y)
    if excess == 0:
        return alpha
    ratio = max(total - abs(excess), 0.0) / (total + abs(excess))
    return np.where(y * excess > 0, alpha * ratio, alpha)
