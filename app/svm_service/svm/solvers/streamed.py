"""The linear solver for a table that is read in passes. A sample gives the first guess, and each pass improves it.

A pass gives the guess's true objective and a `Band`, from which two small problems are made:

- The bound: the band's rows, and for each sign of y the mean of all others, weighted by their multipliers. Any dual
  point of it is one of the whole table, so its dual value bounds the true optimum from below.
- The step: the band's rows, each standing for about 1 / its chance, and mean rows that make the slope at the guess
  exact. Its error is in proportion to the step's own length, so each pass gains several digits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from svm_service.svm.arrays import Floats, Ints, Matrix, is_sparse, stacked
from svm_service.svm.band import Band, Guess, stratum_sums
from svm_service.svm.certificate import Progress, Solution, relative_gap, share_done
from svm_service.svm.problem import Problem, Problems
from svm_service.svm.solvers import newton

_MAX_PASSES = 30  # for each problem
_USUAL_PASSES = 7
_THIN = 200  # rows a term. So thin a band may lack a category, whose weight would then run away.
_TOO_THIN = 10  # for a first step
_SAMPLE_ROWS_PER_BAND_ROW = 4
_SHARE_FOR_SAMPLE = 0.2  # of the unkept rows, for which the sample stands beside a thin band
_SAMPLED_SHARE = 0.92  # of the unkept rows' multipliers; their mean has the rest
_INSIDE = 1.0  # a slack that a sound step will not use up
_HARMLESS_RISE = 1e-4  # of the objective. Near the optimum, such a step still finds rows to hold.
_BACKTRACK = 0.2  # the most that is kept of a step which went astray
_HELD_PER_TERM = 10

# Given guesses by problem, it reads the table.
Scan = Callable[[dict[int, Guess]], Iterator[Band]]


@dataclass
class Outcome:
    """Of one problem: the best guess whose objective is known, and the highest bound."""

    weights: Floats  # ends in the bias
    objective: float = math.inf
    bound: float = -math.inf
    support: int = 0
    passes: int = 0
    gain: float = math.inf  # what the step from the best guess was to take off its objective
    tried_bound: float = -math.inf  # the highest whose solution has been a guess
    held: Band | None = None  # the rows that lay on the margin after earlier steps

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.bound)


def solve(
    X: Matrix,
    problems: Problems,
    scan: Scan,
    tolerance: float,
    at_once: int,
    progress: Progress,
    has_time: Callable[[], bool],
) -> list[Outcome]:
    """`X` and `problems` are a sample's, with costs that stand for the whole table. `at_once` share a pass."""
    guesses = {number: _first_guess(X, problems.make(number), _finer(tolerance)) for number in range(problems.count)}
    outcomes = [Outcome(guess.weights) for guess in guesses.values()]
    while guesses:
        # A problem that is slow to converge shares its passes with fewer others, and so gets a thicker band.
        setbacks = outcomes[min(guesses)].passes // _USUAL_PASSES
        turn = sorted(guesses)[: max(1, at_once // 4**setbacks)]
        bands = scan({number: guesses[number] for number in turn})
        for number, band in zip(turn, bands, strict=True):
            outcome = outcomes[number]
            is_last = outcome.passes + 1 == _MAX_PASSES or not has_time()
            sample = _sample_beside(band, X, problems.make(number))
            following = _advance(outcome, guesses.pop(number), band, sample, tolerance, is_last)
            if outcome.gap > tolerance and not is_last:
                guesses[number] = following
            else:
                outcome.held = None
            progress(float(np.mean([share_done(outcome.gap, tolerance) for outcome in outcomes])))
    return outcomes


def _first_guess(X: Matrix, problem: Problem, tolerance: float) -> Guess:
    if len(np.unique(problem.y)) < 2:  # a class may be too rare for the sample
        return Guess(np.append(np.zeros(X.shape[1]), problem.y[:1].sum()), np.zeros(X.shape[1] + 1))
    return _guess_of(X, problem, newton.solve(X, problem, tolerance), 0.0)[0]


def _finer(tolerance: float) -> float:
    """The small problems' tolerance."""
    return max(0.003 * tolerance, 1e-11)


def _sample_beside(band: Band, X: Matrix, problem: Problem) -> Band | None:
    """Rows from every distance, to keep the step from a thin band short."""
    if len(band.y) > _THIN * X.shape[1] or not len(problem.y):
        return None
    stride = math.ceil(len(problem.y) / (_SAMPLE_ROWS_PER_BAND_ROW * len(band.y)))
    rows = problem.rows_of(X.shape[0])
    y, C, margins = (values[::stride] for values in (problem.y, problem.C, problem.margins))
    X = X[::stride] if rows is None else X[rows[::stride]]
    return Band(X, y, stride * C, margins, np.ones(len(y)), 0 * band.sums, 0.0, 0)


def _advance(outcome: Outcome, guess: Guess, band: Band, sample: Band | None, tolerance: float, is_last: bool) -> Guess:
    """Bring the outcome up to date with the guess's band, and return the next guess."""
    weights = guess.weights
    objective = float(weights[:-1] @ weights[:-1] / 2 + band.loss)
    outcome.passes += 1
    if objective < outcome.objective:
        outcome.weights = weights
        outcome.objective = objective
        outcome.support = band.support
    if outcome.gap <= tolerance:
        return guess
    if outcome.passes == 1 and not is_last and len(band.y) < _TOO_THIN * len(weights) < np.sum(1 / band.chances):
        return guess  # the scan now knows where this problem's rows lie, and will keep more
    excess = objective - outcome.objective
    if excess > (gain := max(outcome.gain, _HARMLESS_RISE * objective)) and not is_last:
        # The step went astray, so go most of the way back.
        return Guess(outcome.weights + _BACKTRACK * gain / (gain + excess) * (weights - outcome.weights), guess.rule)
    was_held: Ints = np.empty(0, dtype=np.intp)
    if outcome.held:
        band, was_held = _with_held(band, outcome.held)
    following, gain, on_margin = _step(guess, band, sample, _finer(tolerance))
    if not excess:
        outcome.gain = gain
    # With a rare class, the answer rests on a few extreme rows, which no one band is sure to have.
    outcome.held = band.certain(np.union1d(was_held, on_margin[: _HELD_PER_TERM * len(weights)]))
    # Far from the optimum, the bound is slow to find, and cannot be near enough.
    if gain < 2 * tolerance * objective or outcome.passes > 2 or is_last:
        return _raise_bound(outcome, guess, band, 0.03 * tolerance) or following
    return following


def _with_held(band: Band, held: Band) -> tuple[Band, Ints]:
    """The band with those rows, and their places in it. None may be there twice, or the bound would not hold."""
    direction = np.random.default_rng(0).standard_normal(band.X.shape[1])
    keys = [part.y * (part.X @ direction + np.pi) + part.margins for part in (band, held)]
    band_keys, held_keys = (some.astype(np.float32) for some in keys)
    is_there = np.isin(band_keys, held_keys)
    joined = Band.joined([band, held.certain(np.flatnonzero(~np.isin(held_keys, band_keys)))])
    distinct = np.unique(band_keys[is_there], return_index=True)[1]
    return joined, np.append(np.flatnonzero(is_there)[distinct], np.arange(len(band.y), len(joined.y)))


def _raise_bound(outcome: Outcome, guess: Guess, band: Band, tolerance: float) -> Guess | None:
    """Two bands that give the same bound have likely found the optimum, and then their solution is returned."""
    X, problem, alpha = _small_problem(guess, band, np.ones(len(band.y)))
    if len(np.unique(problem.y)) < 2:
        outcome.bound = max(outcome.bound, 0.0)
        return None
    solution = newton.solve(X, problem, tolerance, start=guess.weights, alpha=alpha)
    bound = solution.primal.objective * (1 - solution.gap)
    noise = 3 * tolerance * abs(bound)
    is_repeated = abs(bound - outcome.bound) <= noise < bound - outcome.tried_bound
    outcome.bound = max(outcome.bound, bound)
    if not is_repeated:
        return None
    outcome.tried_bound = bound
    return _guess_of(X, problem, solution, float(band.C.mean()))[0]


def _step(guess: Guess, band: Band, sample: Band | None, tolerance: float) -> tuple[Guess, float, Ints]:
    """The next guess, by how much it should lower the objective, and the band's rows on its margin."""
    kept = len(band.y)
    usual_C = float(band.C.mean())
    others = 1 / band.chances - 1  # for whom each stands
    if sample:
        sample = sample.certain(np.flatnonzero(guess.applied(sample.X, sample.problem)[2] < 2))
        band = Band.joined([band, sample])
        others = np.append((1 - _SHARE_FOR_SAMPLE) * others, np.full(len(sample.y), _SHARE_FOR_SAMPLE))
    itself = np.where(np.arange(len(others)) < kept, 1.0, 1e-9)  # the solver takes no cost of 0
    _, alpha, strata = guess.applied(band.X, band.problem)
    for stratum, sums in enumerate(band.sums):
        in_stratum = np.flatnonzero((strata == stratum) & (alpha > 0))
        if estimated := alpha[in_stratum] @ others[in_stratum]:
            others[in_stratum] *= _SAMPLED_SHARE * max(sums[-2] - alpha[in_stratum] @ itself[in_stratum], 0) / estimated
    X, problem, alpha = _small_problem(guess, band, itself + others)
    # A mean makes up for the band's errors, so it may lie anywhere, but only inside the margin does it pull.
    means = slice(len(band.y), None)
    problem.margins[means] += (_INSIDE - guess.applied(X, problem)[0][means]).clip(min=0)
    solution = newton.solve(X, problem, tolerance, start=guess.weights, alpha=alpha)
    before = guess.weights[:-1] @ guess.weights[:-1] / 2 + problem.C @ guess.applied(X, problem)[0].clip(min=0)
    following, on_margin = _guess_of(X, problem, solution, usual_C)
    change = following.weights - guess.weights
    # A usual row's reach is the root of its number of terms.
    moved = math.sqrt(np.mean((band.X @ change[:-1] + change[-1]) ** 2) / len(change))
    gain = float(before - solution.primal.objective)
    return following._replace(moved=moved or math.inf), gain, on_margin[on_margin < kept]


def _small_problem(guess: Guess, band: Band, stands_for: Floats) -> tuple[Matrix, Problem, Floats]:
    """The band's rows, and for each stratum a mean row that makes up the whole table's sums. Also the guess's alpha."""
    _, alpha, strata = guess.applied(band.X, band.problem)
    others = band.sums - stratum_sums(band.X, strata, band.margins, stands_for * alpha)
    used = np.flatnonzero(others[:, -2] > 1e-12 * band.sums[:, -2])
    costs = others[used, -2]
    means = others[used] / costs[:, None]
    y = np.append(band.y, 2.0 * (used % 2) - 1)
    margins = np.append(band.margins, means[:, -1])
    X = stacked([band.X, type(band.X)(means[:, :-2]) if is_sparse(band.X) else means[:, :-2]])
    return X, Problem(y, np.append(stands_for * band.C, costs), margins), np.append(stands_for * alpha, costs)


def _guess_of(X: Matrix, problem: Problem, solution: Solution, usual_C: float) -> tuple[Guess, Ints]:
    """With the rows on its margin, those of highest multiplier first."""
    assert solution.weights is not None
    guess = Guess(np.append(solution.weights, solution.primal.bias), np.zeros(X.shape[1] + 1))
    rows = problem.rows_of(X.shape[0])
    X = X if rows is None or problem.is_doubled else X[rows]
    tied = np.flatnonzero(guess.applied(X, problem)[2] > 1)
    alpha = solution.alpha[tied]
    # A few lie there in any fit. And where they pull little, a band's own rows can do all the pulling.
    if len(tied) > len(guess.weights) and alpha.sum() > 0.01 * usual_C * len(tied):
        of_tied = replace(problem, y=problem.y[tied], C=problem.C[tied])
        guess = guess._replace(rule=_rule_for(X[tied % X.shape[0]], of_tied, alpha))
    return guess, tied[np.argsort(-alpha)[: np.count_nonzero(alpha)]]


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
