"""The classic teaching method, as a baseline: try a grid of hyperplanes and keep the widest.

All weights share one magnitude, so it seldom finds the optimum. Its gap says how far off it is.
"""

from itertools import product

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.svm.arrays import Floats
from svm_service.svm.certificate import Primal, Progress, Solution, relative_gap
from svm_service.svm.problem import Problem
from svm_service.svm.solvers import newton

MAX_COLUMNS, MAX_ROWS = 10, 10_000
_STEPS = (0.1, 0.01, 0.005)  # in units of the largest absolute feature value


def solve(X: Floats, problem: Problem, progress: Progress) -> Solution:
    y = problem.y
    if X.shape[1] > MAX_COLUMNS or len(X) > MAX_ROWS:
        raise Errors.step_search_too_large(
            f"step-search takes at most {MAX_COLUMNS} encoded columns and {MAX_ROWS:,} rows, and this "
            f"table has {X.shape[1]} and {len(X):,}. Use solver=auto.",
            options={"solver": "auto"},
        )
    signs = np.array(list(product((1.0, -1.0), repeat=X.shape[1])))
    # Under each sign pattern, only the nearest row of each class can break a constraint.
    lowest_positive, highest_negative = (X[y > 0] @ signs.T).min(axis=0), (X[y < 0] @ signs.T).max(axis=0)
    largest = float(np.abs(X).max()) or 1.0
    best: tuple[float, Floats, float] | None = None
    top, tried = 10 * largest, 0
    for number, share in enumerate(_STEPS):
        progress(number / len(_STEPS))
        step = share * largest
        biases = np.arange(-3 * largest, 3 * largest - step / 2, 5 * step)
        for magnitude in np.arange(top, step / 2, -step):
            fits = (magnitude * lowest_positive[:, None] + biases >= 1) & (
                magnitude * highest_negative[:, None] + biases <= -1
            )
            tried += fits.size
            if fits.any() and (best is None or magnitude < best[0]):
                pattern, bias = np.argwhere(fits)[0]
                best = (float(magnitude), magnitude * signs[pattern], float(biases[bias]))
        if best is not None:
            top = best[0] + 2 * step
    if best is None:
        raise Errors.not_separable(
            "step-search found no hyperplane on its grid that separates the two classes. "
            "Use solver=auto, which allows overlap.",
            options={"solver": "auto"},
        )
    _, weights, bias = best
    norm = float(np.linalg.norm(weights))
    # It has no multipliers of its own, so the bound comes from the exact solver.
    exact = newton.solve(X, problem, 1e-9)
    gap = relative_gap(norm**2 / 2, exact.primal.objective * (1 - exact.gap))
    margins = y * (X @ weights + bias)
    nearest = (margins <= margins.min() + 1e-9).astype(float)
    return Solution(Primal(1.0, bias, norm**2 / 2, norm), nearest, weights, gap, tried)
