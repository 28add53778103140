"""The linear solver: an augmented Lagrangian on the primal, minimised by semismooth Newton steps.

For multipliers alpha and a penalty sigma, each row's hinge becomes a smooth loss whose slope is
clip(alpha + sigma * slack, 0, C), where slack = margin - y (w . x + b). A round minimises that smooth
objective, takes the slopes as the next multipliers, and raises sigma. Only rows whose slope is
not clipped enter the Hessian, and only rows near those are visited inside a round.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import LinearOperator, cg

from svm_service.svm.arrays import Flags, Floats, Matrix, is_sparse
from svm_service.svm.certificate import (
    Progress,
    Solution,
    best_primal,
    make_feasible,
    no_progress,
    relative_gap,
    share_done,
)
from svm_service.svm.problem import Problem
from svm_service.svm.solvers.compiler import compiled
from svm_service.svm.solvers.row_products import SolverRows, SparseRows, as_rows, doubled_rows

_MAX_ROUNDS = 200
_MAX_STEPS_PER_ROUND = 50
_PENALTY_GROWTH = 4.0
_COARSE_STRIDE = 8
_MAX_COARSE_ROUNDS = 20
_COARSE_TOLERANCE = 2e-2
_RUNAWAY = 1e6  # a step length beyond this means that the objective is unbounded along the direction
_MAX_FACTORISED = 2500  # sparse rows with more terms use conjugate gradients instead of Cholesky
_SMALL = 2000  # rows; below this, choosing a band costs more than it saves


def solve(
    X: Matrix,
    problem: Problem,
    tolerance: float,
    progress: Progress = no_progress,
    start: Floats | None = None,
    alpha: Floats | None = None,
) -> Solution:
    """`start` is a guess at (w, b), and `alpha` one at the multipliers."""
    if is_sparse(X):
        return _Solver(as_rows(X, problem.rows_of(X.shape[0])), X.shape[1], problem, progress).run(
            tolerance, start, alpha
        )
    X = X if problem.rows is None else X.take(problem.rows, axis=0)
    sample = X[:: max(1, len(X) // 256)]
    # A column far from zero is nearly collinear with the bias, which makes the Hessian ill-conditioned.
    mean = sample.mean(axis=0)
    shift = np.where(np.abs(mean) > 30 * sample.std(axis=0), mean, 0.0)
    if shift.any():
        X = X - shift
    if start is not None:
        start = np.append(start[:-1], start[-1] + start[:-1] @ shift)
    basis = None
    if X.shape[1] > len(X):
        # w lies in the span of the rows, so solve there.
        basis, triangle = np.linalg.qr(X.T)
        X, start = np.ascontiguousarray(triangle.T), None
    solver = _Solver(doubled_rows(X) if problem.is_doubled else as_rows(X), X.shape[1], problem, progress)
    solution = solver.run(tolerance, start, alpha)
    assert solution.weights is not None
    weights = solution.weights if basis is None else basis @ solution.weights
    primal = replace(solution.primal, bias=solution.primal.bias - float(weights @ shift))
    return replace(solution, weights=weights, primal=primal)


@dataclass
class _Band:
    """The active set: the rows that a round visits. The others keep their slopes, so they act as a linear term."""

    rows: SolverRows
    y: Floats
    C: Floats
    alpha: Floats
    unclipped: Floats  # alpha + sigma * slack: the slope before clipping


class _Solver:
    def __init__(self, rows: SolverRows, width: int, problem: Problem, progress: Progress) -> None:
        y, C = problem.y, problem.C
        self.rows = rows
        self.problem = problem
        self.y = y
        self.C = C
        self.progress = progress
        self.is_wide = isinstance(rows, SparseRows) and width > _MAX_FACTORISED
        self.penalised = np.append(np.ones(width), 0.0)
        self.w = np.zeros(width + 1)  # the bias comes last
        self.alpha = np.zeros(len(y))
        self.slopes = np.zeros(len(y))
        self.dual_w = np.zeros(width + 1)  # sum_i slope_i y_i x_i, kept up to date by differences
        self.mean_C = float(C.mean())
        self.sigma = min(self.mean_C, 100.0) / 2
        self.steps = 0
        self.done = 0.0

    def run(self, tolerance: float, start: Floats | None, alpha: Floats | None) -> Solution:
        self._begin(start)
        if alpha is not None:
            self.alpha[:] = alpha
        best: Solution | None = None
        gradient_goal = np.inf
        for _ in range(_MAX_ROUNDS):
            steps_before = self.steps
            settled = self._round(gradient_goal)
            objective, complementarity = self._estimate()
            self.done = max(self.done, 0.95 * share_done(complementarity, tolerance))
            stalled = self.steps - steps_before == _MAX_STEPS_PER_ROUND
            if stalled or (settled and complementarity <= tolerance):
                solution = self._certify()
                if best is None or solution.gap < best.gap:
                    best = solution
                if best.gap <= tolerance:
                    return best
                self.slack = self.problem.margins - self.y * self.rows.dot(self.w)
                self.dual_w = self.rows.weighted_sum(self.slopes * self.y)
            if settled and complementarity <= 10 * tolerance:
                # The rest of the gap is half the squared gradient, which matters only now.
                gradient_goal = 0.1 * tolerance * objective
            if settled and complementarity > 0.3 * tolerance:
                self.sigma *= _PENALTY_GROWTH
        last = self._certify()
        return last if best is None or last.gap < best.gap else best

    def _begin(self, start: Floats | None) -> None:
        if start is None:
            start = self._coarse_start()
        if start is not None:
            self.w = start
            self.sigma *= 12  # a good start needs less smoothing
        self.slack = self.problem.margins - self.y * self.rows.dot(self.w)
        # How far each row's slack may move in the next round.
        self.reach = np.full(len(self.y), np.inf if start is None else 0.4)

    def _round(self, gradient_goal: float) -> bool:
        """Minimise over the band, and return whether that also minimised over all rows.

        If it did, the slopes become the next multipliers.
        """
        rows, y, C, sigma = self.rows, self.y, self.C, self.sigma
        unclipped, near = _unclipped_slopes(self.alpha, self.slack, C, self.reach, sigma)
        self.dual_w += rows.weighted_sum(_update_slopes(self.slopes, unclipped, y, C))
        gradient = self.penalised * self.w - self.dual_w
        whole = len(y) < _SMALL or np.count_nonzero(near) > 0.7 * len(y)
        index = slice(None) if whole else np.flatnonzero(near)
        band_rows = rows if isinstance(index, slice) else rows.take(index)
        band = _Band(band_rows, y[index], C[index], self.alpha[index], unclipped[index].copy())
        move, settled = self._minimise(band, gradient, gradient_goal)
        margin_change = rows.dot(move)
        margin_change *= y
        length = 1.0
        if whole or not _count_missed(unclipped, margin_change, C, near, sigma):
            unclipped[index] = band.unclipped
        else:
            # Rows outside the band changed their slopes, so step only as far as all rows allow.
            curvature = float(move[:-1] @ move[:-1])
            length = _line_search(unclipped, margin_change, C, sigma, float(gradient @ move), curvature)
            settled = settled and abs(length - 1) < 0.1 and gradient_goal == np.inf
            unclipped -= length * sigma * margin_change
        self.w = self.w + length * move
        _advance(self.slack, self.reach, margin_change, length, settled, self.mean_C / sigma / 2)
        self.dual_w += rows.weighted_sum(_update_slopes(self.slopes, unclipped, y, C))
        if settled:
            self.alpha[:] = self.slopes
        return settled

    def _estimate(self) -> tuple[float, float]:
        """The objective, and the share of it that complementary slackness adds to the gap."""
        loss, complementarity = _loss_and_complementarity(self.slack, self.slopes, self.C)
        objective = float(self.w[:-1] @ self.w[:-1]) / 2 + loss
        worst = max(float(self.slack.max()), 0.0)
        if worst < 0.5 and self.problem.separates_classes:
            # Stretching w would remove the whole loss, whatever C is: see best_primal.
            complementarity = min(complementarity, abs(complementarity - loss) + 2 * worst * (objective - loss))
        return objective, complementarity / objective if objective else 0.0

    def _coarse_start(self) -> Floats | None:
        """A warm start for (w, b) from an eighth of the rows, each counting eight times. None if rows are few."""
        n = len(self.y)
        if n < max(4 * _SMALL, 200 * len(self.w)):
            return None
        # One row from each run of eight, at random, so that periodic files cannot fool it.
        index = np.arange(0, n - _COARSE_STRIDE, _COARSE_STRIDE)
        index += np.random.default_rng(0).integers(_COARSE_STRIDE, size=len(index))
        y = self.y[index]
        if min(np.count_nonzero(y > 0), np.count_nonzero(y < 0)) < 20:
            return None
        sample = replace(self.problem, y=y, C=self.C[index] * _COARSE_STRIDE, margins=self.problem.margins[index])
        coarse = _Solver(self.rows.take(index), len(self.w) - 1, sample, lambda _: self.progress(0.0))
        coarse._begin(None)
        for _ in range(_MAX_COARSE_ROUNDS):
            if coarse._round(np.inf):
                if coarse._estimate()[1] < _COARSE_TOLERANCE:
                    break
                coarse.sigma *= _PENALTY_GROWTH
        self.steps += coarse.steps
        return coarse.w

    def _minimise(self, band: _Band, gradient: Floats, gradient_goal: float) -> tuple[Floats, bool]:
        """Newton steps on the band. Returns the move in (w, b), and whether it is close enough."""
        sigma, unclipped = self.sigma, band.unclipped
        gradient, move = gradient.copy(), np.zeros(len(gradient))
        slopes = np.clip(unclipped, 0, band.C)
        free = np.zeros(len(unclipped), dtype=bool)
        gram = np.zeros((0, 0) if self.is_wide else (len(gradient), len(gradient)))
        for _ in range(_MAX_STEPS_PER_ROUND):
            self.progress(self.done)
            self.steps += 1
            was_free, free = free, (unclipped > 0) & (unclipped < band.C)
            changed = np.flatnonzero(free != was_free)
            if self.is_wide:
                direction = self._wide_direction(band.rows.take(np.flatnonzero(free)), gradient)
            else:
                if 2 * len(changed) >= np.count_nonzero(free):
                    gram = band.rows.gram(np.flatnonzero(free))
                elif len(changed):
                    gram += band.rows.gram(changed[free[changed]])
                    gram -= band.rows.gram(changed[was_free[changed]])
                direction = self._direction(gram, gradient)
            descent = float(gradient @ direction)
            if not descent < 0:
                return move, True
            margin_change = band.rows.dot(direction)
            margin_change *= band.y
            curvature = float(direction[:-1] @ direction[:-1])
            length = _line_search(unclipped, margin_change, band.C, sigma, descent, curvature)
            unclipped -= length * sigma * margin_change
            move += length * direction
            gradient += length * self.penalised * direction
            gradient -= band.rows.weighted_sum(_update_slopes(slopes, unclipped, band.y, band.C))
            if length > _RUNAWAY and len(unclipped) < len(self.y):
                break  # nothing in the band stops the bias; the rows outside it will
            shift = slopes - band.alpha
            exact = len(changed) == 0 and abs(length - 1) < 1e-3 and not self.is_wide
            close = -descent * max(length, 1.0) <= 0.03 * float(shift @ shift) / sigma
            if exact or (close and gradient @ gradient <= gradient_goal):
                return move, True
        return move, False

    def _direction(self, gram: Floats, gradient: Floats) -> Floats:
        """The Newton direction, by Cholesky factorisation."""
        # The damping keeps the Hessian positive definite with no free rows, or with collinear columns.
        damping = 1e-14
        while damping < 1e3:
            hessian = self.sigma * gram
            diagonal = hessian.reshape(-1)[:: len(gram) + 1]
            diagonal += self.penalised + damping * np.abs(diagonal)
            diagonal[-1] += 1e-8 * self.sigma
            _, direction, failed = dposv(hessian.T, -gradient, lower=False, overwrite_a=True)
            if not failed:
                return np.asarray(direction)
            damping *= 1e3
        return np.zeros(len(gradient))

    def _wide_direction(self, free: SolverRows, gradient: Floats) -> Floats:
        """The Newton direction by preconditioned conjugate gradients, which need no square matrix."""
        assert isinstance(free, SparseRows)
        ridge = self.penalised + 1e-8 * self.sigma * (1 - self.penalised)
        diagonal = ridge + self.sigma * free.squares()
        shape = (len(gradient), len(gradient))
        hessian = LinearOperator(shape, lambda v: ridge * v + self.sigma * free.weighted_sum(free.dot(v)), dtype=float)
        preconditioner = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
        return np.asarray(cg(hessian, -gradient, rtol=0.01, maxiter=1000, M=preconditioner)[0])

    def _certify(self) -> Solution:
        """The current solution, with its gap recomputed over all rows so that no running sum is trusted."""
        weights = self.w[:-1]
        scores = self.rows.dot(np.append(weights, 0.0))
        primal = best_primal(scores, float(weights @ weights), self.problem)
        alpha = make_feasible(self.slopes.copy(), self.y)
        dual_weights = self.rows.weighted_sum(alpha * self.y)[:-1]
        bound = float(alpha @ self.problem.margins - dual_weights @ dual_weights / 2)
        gap = relative_gap(primal.objective, bound)
        return Solution(primal, alpha, primal.stretch * weights, gap, self.steps)


@compiled
def _unclipped_slopes(alpha: Floats, slack: Floats, C: Floats, reach: Floats, sigma: float) -> tuple[Floats, Flags]:
    """Each row's unclipped slope, and whether a move within its reach could change the slope."""
    unclipped, near = np.empty(len(alpha)), np.empty(len(alpha), dtype=np.bool_)
    for i in range(len(alpha)):
        unclipped[i] = alpha[i] + sigma * slack[i]
        near[i] = (unclipped[i] > -sigma * reach[i]) & (unclipped[i] < C[i] + sigma * reach[i])
    return unclipped, near


@compiled
def _update_slopes(slopes: Floats, unclipped: Floats, y: Floats, C: Floats) -> Floats:
    """Clip the values into `slopes`, and return each row's signed change."""
    change = np.empty(len(slopes))
    for i in range(len(slopes)):
        slope = min(max(unclipped[i], 0.0), C[i])
        change[i] = (slope - slopes[i]) * y[i]
        slopes[i] = slope
    return change


@compiled
def _count_missed(unclipped: Floats, margin_change: Floats, C: Floats, near: Flags, sigma: float) -> int:
    """How many rows outside the band would change their slope under the full step."""
    missed = 0
    for i in range(len(unclipped)):
        before = min(max(unclipped[i], 0.0), C[i])
        after = min(max(unclipped[i] - sigma * margin_change[i], 0.0), C[i])
        missed += (before != after) & (not near[i])
    return missed


@compiled
def _advance(slack: Floats, reach: Floats, margin_change: Floats, length: float, settled: bool, floor: float) -> None:
    """Update the slacks after a step, and set each row's reach to about as far as it has just moved."""
    for i in range(len(slack)):
        slack[i] -= length * margin_change[i]
        moved = abs(margin_change[i])
        reach[i] = floor + moved if settled else max(reach[i], 1.5 * moved)


@compiled
def _loss_and_complementarity(slack: Floats, alpha: Floats, C: Floats) -> tuple[float, float]:
    """The hinge loss, and the part of the duality gap that comes from complementary slackness."""
    loss = complementarity = 0.0
    for i in range(len(slack)):
        hinge = C[i] * max(slack[i], 0.0)
        loss += hinge
        complementarity += hinge - alpha[i] * slack[i]
    return loss, complementarity


@compiled
def _line_search(
    unclipped: Floats, margin_change: Floats, C: Floats, sigma: float, descent: float, curvature: float
) -> float:
    """The step length at which the piecewise linear derivative is zero, by bracketed Newton."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(100):
        slope, second_derivative = descent + length * curvature, curvature
        for i in range(len(unclipped)):
            moved = unclipped[i] - length * sigma * margin_change[i]
            slope -= (min(max(moved, 0.0), C[i]) - min(max(unclipped[i], 0.0), C[i])) * margin_change[i]
            second_derivative += sigma * margin_change[i] * margin_change[i] * ((moved > 0) & (moved < C[i]))
        if abs(slope) <= -1e-3 * descent:
            return length
        if slope < 0:
            low = length
        else:
            high = length
        if low > _RUNAWAY:
            break
        length -= slope / second_derivative
        if not low < length < min(high, 16 * low + 1):
            length = (low + high) / 2 if high < np.inf else 4 * low
    return low
