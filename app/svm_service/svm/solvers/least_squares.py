"""The solver for squared loss: preconditioned conjugate gradients, for all of a machine's outputs at once.

    minimise  1/2 |w|^2 + sum_i C_i (t_i - w . x_i - b)^2

Any multipliers a with sum_i a_i = 0 bound the minimum from below, by

    a . t - 1/2 |sum_i a_i x_i|^2 - sum_i a_i^2 / (4 C_i)

At the optimum, a_i is 2 C_i times the row's error. The squared hinge loss counts only errors inside the margin, and
has the same bound where each a_i has its target's sign.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator

from svm_service.svm.arrays import Flags, Floats, Matrix, dense, is_sparse, moments, squared_lengths
from svm_service.svm.certificate import Progress, share_done
from svm_service.svm.kernels import Kernel
from svm_service.svm.solvers.bounds import Attempt, within_bounds
from svm_service.svm.solvers.kernel_matrix import KernelMatrix

_MAX_STEPS = 2000
_MAX_RESTARTS = 4
_MAX_NEWTON_STEPS = 60
_NO_COST = 1e-12  # of a row beyond the margin, so that a bias is found even if all rows are
_MAX_KERNEL_STEPS = 30  # each computes the whole kernel matrix, and one or two are usual
# The heaviest columns, whose part of the Hessian is inverted exactly. A narrower table is solved in one step.
_EXACT_DENSE_COLUMNS = 2000
_EXACT_SPARSE_COLUMNS = 64
_HEAVY = 30.0  # a column's curvature, from which it is worth that
_BLOCK_ROWS = 4096

Operator = Callable[[Floats], Floats]


class Solved(NamedTuple):
    """Each array has a column or an entry for each output."""

    multipliers: Floats
    weights: Floats | None  # None with a kernel
    bias: Floats
    squared_norms: Floats
    objectives: Floats
    gaps: Floats
    steps: int


def solve_linear(
    X: Matrix,
    targets: Floats,
    C: Floats,
    tolerance: float,
    progress: Progress,
    start: Floats | None,
    precondition: Operator,
) -> Solved:
    """In the primal, where the gap to the bound of the rows' own errors is half the gradient's squared length.

    X need only multiply, and `C` may have a column for each output.
    """
    costs = np.broadcast_to(2 * C.reshape(len(C), -1), targets.shape)
    totals = costs.sum(axis=0)

    def curvature(directions: Floats) -> Floats:
        changes = X @ directions
        return np.asarray(directions + X.T @ (costs * (changes - _dots(costs, changes) / totals)))

    def certified(weights: Floats, steps: int) -> tuple[Solved, Floats]:
        errors = targets - X @ weights if weights.any() else targets
        bias = _dots(costs, errors) / totals
        multipliers = costs * (errors - bias)
        squared_norms = _dots(weights, weights)
        objectives = (squared_norms + _dots(multipliers, errors - bias)) / 2
        descent = X.T @ multipliers - weights
        gaps = _relative(_dots(descent, descent) / 2, objectives)
        return Solved(multipliers, weights, bias, squared_norms, objectives, gaps, steps), descent

    weights = np.zeros((X.shape[1], targets.shape[1])) if start is None else start
    solved, descent = certified(weights, 0)
    # The running residual drifts from the true one, so the certificate is computed afresh after each run of steps.
    for _ in range(_MAX_RESTARTS):
        if solved.gaps.max() <= tolerance or solved.steps >= _MAX_STEPS:
            break
        for steps, (change, residual) in enumerate(_conjugate_gradients(curvature, precondition, descent), 1):
            objectives = solved.objectives - _dots(change, descent + residual) / 2
            gap = _relative(_dots(residual, residual) / 2, np.abs(objectives)).max()
            progress(share_done(gap, tolerance))
            if gap <= 0.9 * tolerance or solved.steps + steps >= _MAX_STEPS:
                break
        weights = weights + change
        solved, descent = certified(weights, solved.steps + steps)
    return solved


def solve_bounded(
    X: Matrix,
    targets: Floats,
    C: Floats,
    tolerance: float,
    progress: Progress,
    start: Floats | None,
    preconditioner: Callable[[Flags], Operator],
    signs: Floats,
) -> Solved:
    """As `solve_linear`, with the bounds of `bounds.py` on one output. `preconditioner` is told the free weights."""
    if not signs.any():
        return solve_linear(X, targets, C, tolerance, progress, start, preconditioner(signs == 0))
    weights = np.zeros((len(signs), 1)) if start is None else start

    def attempt(is_free: Flags) -> Attempt[Solved]:
        nonlocal weights
        free = scaled(X, is_free.astype(float))
        solved = solve_linear(
            free, targets, C, tolerance / 2, progress, weights * is_free[:, None], preconditioner(is_free)
        )
        assert solved.weights is not None
        weights = solved.weights
        return Attempt(solved, weights[:, 0], X.T @ solved.multipliers[:, 0], solved.objectives[0], solved.gaps[0])

    is_held = (signs != 0) & (weights[:, 0] == 0) & (start is not None)
    solved, gap = within_bounds(attempt, signs, tolerance, is_held)
    return solved._replace(gaps=np.array([gap]))


def solve_squared_hinge(
    X: Matrix,
    targets: Floats,
    C: Floats,
    tolerance: float,
    progress: Progress,
    start: Floats | None,
    preconditioner: Callable[[Flags], Operator],
    signs: Floats,
) -> Solved:
    """By the Newton steps of Keerthi and DeCoste (2005): each is a least-squares fit of the rows inside the margin."""
    weights = np.zeros((X.shape[1], targets.shape[1])) if start is None else start
    C = C.reshape(len(C), -1)
    scores = X @ weights
    for steps in range(_MAX_NEWTON_STEPS + 1):
        bias = np.array(list(map(_best_bias, scores.T, targets.T, np.broadcast_to(C, targets.shape).T)))
        slack = (1 - targets * (scores + bias)).clip(min=0)
        multipliers = 2 * C * targets * slack
        pulls = X.T @ multipliers
        allowed = np.where(signs[:, None] * pulls < 0, 0.0, pulls)
        squared_norms = _dots(weights, weights)
        objectives = squared_norms / 2 + _dots(C * slack, slack)
        gaps = _relative(_dots(weights - allowed, weights - allowed) / 2 + _dots(weights, allowed - pulls), objectives)
        progress(share_done(gaps.max(), tolerance))
        if gaps.max() <= tolerance or steps == _MAX_NEWTON_STEPS:
            break
        inner = max(tolerance / 2, min(gaps.max() / 30, 0.01))
        costs = C * ((slack > 0) + _NO_COST)
        goal = solve_bounded(X, targets, costs, inner, lambda _: None, weights, preconditioner, signs)
        assert goal.weights is not None
        move, change = goal.weights - weights, X @ goal.weights - scores
        # Both ends keep the bounds, and so does every point between them.
        lengths = np.ones(len(bias))
        for _ in range(20):
            slack = (1 - targets * (scores + bias + lengths * (change + goal.bias - bias))).clip(min=0)
            tried = weights + lengths * move
            if not (is_worse := _dots(tried, tried) / 2 + _dots(C * slack, slack) > objectives * (1 + 1e-14)).any():
                break
            lengths[is_worse] /= 2
        weights = goal.weights - (1 - lengths) * move
        weights[signs[:, None] * weights < 0] = 0.0
        scores = X @ weights
    return Solved(multipliers, weights, bias, squared_norms, objectives, gaps, steps)


def _best_bias(scores: Floats, targets: Floats, C: Floats) -> float:
    """The one at which the multipliers of the squared hinge loss add up to 0."""
    signed, slack, reach = C * targets, 1 - targets * scores, 2 + np.abs(scores).max()
    return float(brentq(lambda bias: signed @ (slack - targets * bias).clip(min=0), -reach, reach, xtol=1e-14))


def scaled(X: Matrix, scales: Floats) -> Matrix:
    """X with each column multiplied, which is not written out."""
    transposed = X.T

    def times(weights: Floats) -> Floats:
        return np.asarray(X @ (weights.T * scales).T)

    def transposed_times(values: Floats) -> Floats:
        return np.asarray(((transposed @ values).T * scales).T)

    return LinearOperator(X.shape, times, transposed_times, times, float, transposed_times)


class Hessian:
    """The loss's block for the heaviest columns, and its diagonal for the rest. It serves smaller multiples of C."""

    def __init__(self, X: Matrix, C: Floats) -> None:
        means, variances = moments(X, C)
        self._diagonal = 2 * C.sum() * variances
        # With fewer rows than columns, steps are few and cheap beside the factor of a large block.
        most = _EXACT_SPARSE_COLUMNS if is_sparse(X) or len(C) < X.shape[1] else _EXACT_DENSE_COLUMNS
        heavy = np.argsort(-self._diagonal, kind="stable")[:most]
        self._heavy = heavy = np.sort(heavy[self._diagonal[heavy] > _HEAVY] if is_sparse(X) else heavy)
        self._block = np.zeros((len(heavy), len(heavy)))
        for at in range(0, len(C) if len(heavy) else 0, _BLOCK_ROWS):
            rows = X[at : at + _BLOCK_ROWS]
            scaled = dense(rows if len(heavy) == X.shape[1] else rows[:, heavy]) - means[heavy]
            scaled *= np.sqrt(2 * C[at : at + _BLOCK_ROWS, None])
            self._block += scaled.T @ scaled

    def _factorised(self, multiples: Floats | float) -> tuple[Floats, Floats]:
        """The diagonal and the block's Cholesky factor, with the penalty, for multiples of each column's curvature."""
        multiples = np.broadcast_to(multiples, self._diagonal.shape)
        diagonal = 1 + multiples * self._diagonal
        roots = np.sqrt(multiples[self._heavy])
        block = self._block * roots
        block *= roots[:, None]
        # Rounding can make a block of dependent columns singular.
        np.fill_diagonal(block, 1 + block.diagonal() * (1 + 1e-12))
        try:
            return diagonal, cholesky(block.T, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:  # as when the values overflow, which the caller reports
            return diagonal, np.diag(np.sqrt(diagonal[self._heavy]))

    def preconditioner(self, multiples: Floats | float = 1.0) -> Operator:
        return partial(self._solve, *self._factorised(multiples))

    def _solve(self, diagonal: Floats, factor: Floats, residual: Floats) -> Floats:
        direction: Floats = residual / diagonal[:, None]
        direction[self._heavy] = cho_solve((factor, False), residual[self._heavy], check_finite=False)
        return direction

    def freedom(self, multiples: Floats) -> tuple[Floats, Operator]:
        """Each weight's degrees of freedom, from 0 if only the penalty sets it to 1. With the preconditioner."""
        diagonal, factor = self._factorised(multiples)
        variances = 1 / diagonal
        variances[self._heavy] = squared_lengths(dtrtri(factor)[0])
        return 1 - variances, partial(self._solve, diagonal, factor)


def solve_kernel(
    X: Matrix, kernel: Kernel, targets: Floats, C: Floats, tolerance: float, progress: Progress, threads: int
) -> Solved:
    """In the dual: (K + 1 / 2C) a + b = t. A rounded Cholesky factor guides the steps, and the exact K checks them."""
    ridge = 1 / (2 * C[:, None])
    shares = C / C.sum()
    matrix = KernelMatrix(X, kernel, threads)
    inverse = matrix.rough_inverse(ridge[:, 0], lambda fraction: progress(0.8 * fraction))
    of_ones = inverse(np.ones((len(C), 1)))

    def precondition(residual: Floats) -> Floats:
        """Its directions sum to 0, as the multipliers must."""
        direction = inverse(residual - shares @ residual)
        return np.asarray(direction - of_ones * direction.sum(axis=0) / of_ones.sum())

    def curvature(directions: Floats) -> Floats:
        return matrix.times(directions) + ridge * directions

    centre = shares @ targets
    for steps, (multipliers, residual) in enumerate(_conjugate_gradients(curvature, precondition, targets - centre), 1):
        progress(0.9)
        offsets = shares @ residual
        errors = residual - offsets + ridge * multipliers
        squared_norms = _dots(multipliers, targets - centre - offsets - errors).clip(min=0)
        objectives = squared_norms / 2 + C @ errors**2
        gaps = _relative(C @ (residual - offsets) ** 2, objectives)
        if gaps.max() <= tolerance or steps >= _MAX_KERNEL_STEPS:
            break
    return Solved(multipliers, None, centre + offsets, squared_norms, objectives, gaps, steps)


def _conjugate_gradients(apply: Operator, precondition: Operator, right: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Ever better x for apply(x) = right, each with its residual. Every column is a system of its own."""
    x = np.zeros(right.shape)
    residual = right.copy()
    direction = precondition(residual)
    size = _dots(residual, direction)
    while True:
        applied = apply(direction)
        step = _quotients(size, _dots(direction, applied))
        x += step * direction
        residual -= step * applied
        yield x, residual
        guided = precondition(residual)
        earlier_size, size = size, _dots(residual, guided)
        direction = guided + _quotients(size, earlier_size) * direction


def _dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))


def _quotients(above: Floats, below: Floats) -> Floats:
    """0 for a system that is already solved."""
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=below > 0))


def _relative(gaps: Floats, objectives: Floats) -> Floats:
    """Constant targets have an objective of 0, but for rounding."""
    return np.asarray(np.nan_to_num(gaps / np.maximum(objectives, 1e-20), nan=1.0).clip(max=1.0))
