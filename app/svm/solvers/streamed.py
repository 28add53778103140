"""The linear solver for a table that is read in passes. A sample gives the first guess, and each pass improves it.

A pass gives the guess's true objective and a `Band`, from which two small problems are made:

- The bound: the band's rows, and for each sign of y the mean of all others, weighted by their multipliers. Any dual
  point of it is one of the whole table, so its dual value bounds the true optimum from below.
- The step: the band's rows, each standing for 1 / its chance, and a linear term that makes the slope at the guess
  exact. Its error is in proportion to the step's own length, so each pass gains several digits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from app.arrays import Floats, Matrix, is_sparse, stacked
from app.svm.band import STRATA, TIE, Band, Guess, signed_sums
from app.svm.certificate import Progress, Solution, relative_gap, share_done
from app.svm.problem import Problem, Problems
from app.svm.solvers import newton

_MAX_PASSES = 20  # for each problem
_LEAST_ROWS_PER_TERM = 25  # in a stratum. With fewer to go round, the problems take turns.
_LEAST_ROWS = 500
_FAR_INSIDE = 50.0  # a slack that no step will use up

# Given guesses by problem, and how many rows to keep of each stratum, it reads the table.
Scan = Callable[[dict[int, Guess], int], Iterator[Band]]


@dataclass
class Outcome:
    """Of one problem: the best guess whose objective is known, and the highest bound."""

    weights: Floats  # ends in the bias
    objective: float = math.inf
    bound: float = -math.inf
    support: int = 0
    passes: int = 0

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.bound)


def solve(
    X: Matrix,
    problems: Problems,
    scan: Scan,
    tolerance: float,
    most_rows: int,
    progress: Progress,
    has_time: Callable[[], bool],
) -> list[Outcome]:
    """`X` and `problems` are a sample's, with costs that stand for the whole table. The bands may have `most_rows`."""
    guesses = {number: _first_guess(X, problems.make(number), _finer(tolerance)) for number in range(problems.count)}
    outcomes = [Outcome(guess.weights) for guess in guesses.values()]
    at_once = max(1, most_rows // (STRATA * max(_LEAST_ROWS, _LEAST_ROWS_PER_TERM * X.shape[1])))
    while guesses:
        turn = sorted(guesses, key=lambda number: outcomes[number].passes)[:at_once]
        bands = scan({number: guesses[number] for number in turn}, most_rows // (STRATA * len(turn)))
        for number, band in zip(turn, bands, strict=True):
            outcome = outcomes[number]
            is_last = outcome.passes + 1 == _MAX_PASSES or not has_time()
            following = _advance(outcome, guesses.pop(number), band, tolerance, is_last)
            if outcome.gap > tolerance and not is_last:
                guesses[number] = following
            progress(float(np.mean([share_done(outcome.gap, tolerance) for outcome in outcomes])))
    return outcomes


def _first_guess(X: Matrix, problem: Problem, tolerance: float) -> Guess:
    if len(np.unique(problem.y)) < 2:  # a class may be too rare for the sample
        return Guess(np.append(np.zeros(X.shape[1]), problem.y[:1].sum()), np.zeros(X.shape[1] + 1))
    solution = newton.solve(X, problem, tolerance)
    return _guess_of(X, problem, solution)


def _advance(outcome: Outcome, guess: Guess, band: Band, tolerance: float, is_last: bool) -> Guess:
    """Bring the outcome up to date with the guess's band, and return the next guess."""
    weights = guess.weights
    objective = float(weights[:-1] @ weights[:-1] / 2 + band.loss)
    outcome.passes += 1
    if objective < outcome.objective:
        outcome.weights = weights
        outcome.objective = objective
        outcome.support = int(band.support)
    if outcome.gap <= tolerance:
        return guess
    following, gain = _step(guess, band, _finer(tolerance))
    # Far from the optimum, the bound is slow to find, and cannot be near enough.
    if gain < 2 * tolerance * objective or is_last:
        outcome.bound = max(outcome.bound, _bound(guess, band, 0.03 * tolerance))
    return following


def _finer(tolerance: float) -> float:
    """The small problems' tolerance."""
    return max(0.003 * tolerance, 1e-11)


def _bound(guess: Guess, band: Band, tolerance: float) -> float:
    others = band.sums - signed_sums(band.X, band.y, band.margins, band.alpha)
    signs = np.flatnonzero(others[:, -2] > 1e-12 * band.sums[:, -2])
    means = others[signs] / others[signs, -2:-1]
    problem = Problem(
        np.append(band.y, 2.0 * signs - 1), np.append(band.C, others[signs, -2]), np.append(band.margins, means[:, -1])
    )
    if len(np.unique(problem.y)) < 2:
        return 0.0
    alpha = np.append(band.alpha, others[signs, -2])
    solution = newton.solve(_with_rows(band.X, means[:, :-2]), problem, tolerance, start=guess.weights, alpha=alpha)
    return solution.primal.objective * (1 - solution.gap)


def _step(guess: Guess, band: Band, tolerance: float) -> tuple[Guess, float]:
    """The next guess, and by how much it should lower the objective.

    The linear term enters as two rows so far inside the margin that they stay there.
    """
    unexplained = band.sums - signed_sums(band.X, band.y, band.margins, band.alpha / band.chances)
    pull = (unexplained[1] - unexplained[0])[:-1]
    cost = 2 * float(np.abs(pull).max()) + 1e-9 * float(band.C.mean())
    rows = np.array([pull[:-1] / cost, np.zeros(len(pull) - 1)])
    y = np.array([1.0, -1.0])
    margins = y * (rows @ guess.weights[:-1] + guess.weights[-1]) + _FAR_INSIDE
    problem = Problem(
        np.append(band.y, y),
        np.append(band.C / band.chances, [cost, cost - pull[-1]]),
        np.append(band.margins, margins),
    )
    X = _with_rows(band.X, rows)
    alpha = np.append(band.alpha / band.chances, problem.C[-2:])
    solution = newton.solve(X, problem, tolerance, start=guess.weights, alpha=alpha)
    slack = problem.margins - problem.y * (X @ guess.weights[:-1] + guess.weights[-1])
    before = guess.weights[:-1] @ guess.weights[:-1] / 2 + problem.C @ slack.clip(min=0)
    return _guess_of(X, problem, solution), float(before - solution.primal.objective)


def _with_rows(X: Matrix, rows: Floats) -> Matrix:
    return stacked([X, type(X)(rows) if is_sparse(X) else rows])


def _guess_of(X: Matrix, problem: Problem, solution: Solution) -> Guess:
    assert solution.weights is not None
    weights = np.append(solution.weights, solution.primal.bias)
    rows = problem.rows_of(X.shape[0])
    rows = np.arange(X.shape[0]) if rows is None else rows
    tied = np.flatnonzero(np.abs(problem.margins - problem.y * (X @ weights[:-1] + weights[-1])[rows]) <= TIE)
    if len(tied) <= len(weights):  # so many lie there in any fit
        return Guess(weights, np.zeros(len(weights)))
    own = replace(problem, y=problem.y[tied], C=problem.C[tied])
    return Guess(weights, _rule_for(X[rows[tied]], own, solution.alpha[tied]))


def _rule_for(X: Matrix, problem: Problem, alpha: Floats) -> Floats:
    """The rule whose multipliers pull w as these do. It minimises a convex function whose slope is their difference."""
    y = problem.y
    shares = problem.C / problem.C.sum()
    wanted = alpha / problem.C
    squares = np.append(shares @ (X.multiply(X) if is_sparse(X) else X * X), 1.0)
    scales = 1 / np.sqrt(np.where(squares > 0, squares, 1.0))

    def misfit(scaled: Floats) -> tuple[float, Floats]:
        rule = scaled * scales
        levels = y * (X @ rule[:-1] + rule[-1])
        clipped = levels.clip(0, 1)
        excess = shares * y * (clipped - wanted)
        value = float(shares @ (clipped * (levels - clipped / 2) - wanted * levels))
        return value, np.append(excess @ X, excess.sum()) * scales

    options = {"maxiter": 300, "ftol": 0.0, "gtol": 1e-7}
    return np.asarray(minimize(misfit, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options=options).x * scales)


def solve_squared(products: Floats) -> Outcome:
    """From `band.products` of all rows. The gap is half the squared gradient, as in `least_squares`."""
    total = products[-2, -2]
    if total <= 0:
        return Outcome(np.zeros(len(products) - 1), 0.0, 0.0)
    means = products[-2] / total
    centred = products - total * np.outer(means, means)
    hessian = np.eye(len(products) - 2) + 2 * centred[:-2, :-2]
    pull = 2 * centred[:-2, -1]
    weights = np.linalg.solve(hessian, pull)
    gradient = hessian @ weights - pull
    objective = float(centred[-1, -1] + weights @ (gradient - pull) / 2)
    bias = means[-1] - means[:-2] @ weights
    return Outcome(np.append(weights, bias), objective, objective - float(gradient @ gradient) / 2, passes=1)
