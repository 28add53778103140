"""The solver for wide, sparse rows: dual coordinate descent, with b as the multiplier of sum_i alpha_i y_i = 0.

A step moves one alpha to its best value, against the bias b + penalty * sum_i alpha_i y_i. After each sweep b takes
that value. Sweeps visit only the rows near the margin; between rounds, every row gives the certificate.
"""

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix
from svm_service.svm.certificate import Progress, Solution, best_primal, make_feasible, relative_gap, share_done
from svm_service.svm.problem import Problem
from svm_service.svm.solvers import newton
from svm_service.svm.solvers.compiler import compiled, compiled_in_order
from svm_service.svm.solvers.row_products import SparseRows, as_rows, row_dot

_MAX_ROUNDS = 60
_SWEEPS_OF_WORK = 300  # a round may take as many steps as this many sweeps of every row
# Over-relaxation factors, as in SOR. The larger one applies once a problem has proved slow.
_FIRST_RELAXATION = 1.25
_LATER_RELAXATION = 1.65
_FIRST_ROWS_PER_RARE_ONE = 5
_PENALTY = 0.02  # the augmented Lagrangian's penalty, as a share of the rows' mean squared norm


def solve(X: Matrix, problem: Problem, tolerance: float, progress: Progress, start: Floats | None) -> Solution:
    """`start` is a guess at alpha."""
    rows = as_rows(X, problem.rows_of(X.shape[0]))
    assert isinstance(rows, SparseRows)
    y, C, margins = problem.y, problem.C, problem.margins
    alpha = np.zeros(len(y)) if start is None else np.minimum(start, C)
    w = rows.weighted_sum(alpha * y)
    squared_norms = np.full(len(y), -1.0)  # each is found when it is first needed
    sample = rows.take(np.arange(0, len(y), 1 + len(y) // 50))
    penalty = _PENALTY * max(_squared_sum(sample.starts, sample.ends, sample.values) / len(sample.starts), 1e-12)
    steps = 0
    done = 0.0
    idle_rounds = 0
    best: Solution | None = None
    for number in range(_MAX_ROUNDS):
        w[-1] = 0.0
        scores = rows.dot(w) if number or start is not None else np.zeros(len(y))
        solution = _certified(rows, problem, scores, w, alpha, steps, tolerance)
        idle_rounds = 0 if best is None or solution.gap < 0.7 * best.gap else idle_rounds + 1
        best = solution if best is None or solution.gap < best.gap else best
        if best.gap <= tolerance:
            return best
        if idle_rounds > 3:
            break
        progress(done := max(done, 0.95 * share_done(best.gap, tolerance)))
        w[-1] = solution.primal.bias / solution.primal.stretch
        slack = margins - y * (scores + w[-1])
        reach = min(0.5, 0.02 + solution.gap)
        is_near = ((alpha > 0) | (slack > -reach)) & ((alpha < C) | (slack < reach))
        active = np.flatnonzero(is_near) if alpha.any() else _first_rows(y)
        goal = solution.primal.objective * max(0.7 * tolerance, 0.01 * solution.gap**1.5)
        relaxation = _FIRST_RELAXATION if steps < 20 * len(y) else _LATER_RELAXATION
        work = _SWEEPS_OF_WORK * max(len(y), 2000)
        steps += _sweep(
            rows.starts,
            rows.ends,
            rows.columns,
            rows.values,
            y,
            C,
            margins,
            squared_norms,
            alpha,
            w,
            active,
            penalty,
            goal,
            work,
            relaxation,
        )
    # Coordinate descent is slow on badly scaled columns. Newton's method is not, so it finishes the work.
    assert best is not None and best.weights is not None
    guess = np.append(best.weights, best.primal.bias)
    finished = newton.solve(X, problem, tolerance, lambda share: progress(max(done, share)), guess)
    return min(best, finished, key=lambda solution: solution.gap)


def _first_rows(y: Floats) -> Ints:
    """The rarer side, and some of the other. Their solution puts most of the rest far from the margin."""
    is_rare = y > 0 if y.sum() < 0 else y < 0
    step = max(1, len(y) // (_FIRST_ROWS_PER_RARE_ONE * max(int(is_rare.sum()), 1)))
    return np.union1d(np.flatnonzero(is_rare), np.flatnonzero(~is_rare)[::step])


def _certified(
    rows: SparseRows, problem: Problem, scores: Floats, w: Floats, alpha: Floats, steps: int, tolerance: float
) -> Solution:
    """The current point as a solution, with its duality gap."""
    squared_norm = float(w @ w)
    primal = best_primal(scores, squared_norm, problem)
    feasible = make_feasible(alpha, problem.y)
    gap = relative_gap(primal.objective, float(alpha @ problem.margins) - squared_norm / 2)
    if gap < 10 * tolerance:
        # That gap is an estimate from the running w. Near the end, recompute it from a feasible alpha.
        dual_weights = rows.weighted_sum(feasible * problem.y)[:-1]
        gap = relative_gap(primal.objective, float(feasible @ problem.margins - dual_weights @ dual_weights / 2))
    return Solution(primal, feasible.copy(), primal.stretch * w[:-1], gap, steps)


@compiled
def _squared_sum(starts: Ints, ends: Ints, values: Floats) -> float:
    total = 0.0
    for i in range(len(starts)):
        for k in range(starts[i], ends[i]):
            total += values[k] * values[k]
    return total


@compiled_in_order
def _sweep(
    starts: Ints, ends: Ints, columns: Ints, values: Floats, y: Floats, C: Floats, margins: Floats,
    squared_norms: Floats, alpha: Floats, w: Floats, active: Ints, penalty: float, goal: float, work: int,
    relaxation: float,
) -> int:  # fmt: skip
    """Sweep the active rows until their part of the gap is below `goal`, or `work` steps are taken.

    Updates alpha and w, whose last entry is b, and returns the number of steps.
    """
    excess = (alpha * y).sum()
    count = len(active)
    steps = 0
    state = np.uint64(88172645463325252)
    limit = np.inf  # shrinking: a row at its bound with a larger gradient than this leaves the active set
    while steps < work:
        gap = 0.0
        largest = 0.0
        kept = 0
        for place in range(count):
            # The order is shuffled as it goes, by xorshift, so that results never vary.
            state ^= state << np.uint64(13)
            state ^= state >> np.uint64(7)
            state ^= state << np.uint64(17)
            other = place + np.int64(((state >> np.uint64(32)) * np.uint64(count - place)) >> np.uint64(32))
            i = active[other]
            active[other] = active[place]
            score = w[-1] + penalty * excess + row_dot(starts[i], ends[i], columns, values, w)
            slack = margins[i] - y[i] * score
            if (alpha[i] == 0 and slack < -limit) or (alpha[i] == C[i] and slack > limit):
                continue
            active[kept] = i
            kept += 1
            row_gap = C[i] * max(slack, 0.0) - alpha[i] * slack
            if row_gap > 0:
                gap += row_gap
                largest = max(largest, abs(slack))
                if squared_norms[i] < 0:
                    squared_norms[i] = _squared_sum(starts[i : i + 1], ends[i : i + 1], values)
                # A row of almost nothing, such as an empty text, moves only b. If it overshot, b would swing for ever.
                curvature = max((squared_norms[i] + penalty) / relaxation, penalty)
                moved = min(max(alpha[i] + slack / curvature, 0.0), C[i])
                change = (moved - alpha[i]) * y[i]
                alpha[i] = moved
                excess += change
                for k in range(starts[i], ends[i]):
                    w[columns[k]] += change * values[k]
        steps += count
        count = kept
        limit = max(0.5 * largest, 0.003)
        w[-1] += penalty * excess
        if gap + abs(excess) * (1 + abs(w[-1])) <= goal or count == 0:
            break
    return steps
