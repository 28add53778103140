"""Sequential minimal optimisation for any kernel, with no n x n matrix.

A pass shrinks its set of active rows as it goes, and may use float32 kernel values. After each
pass, its changes are applied to every row's gradient in float64. That gradient gives the
certificate and starts the next pass, so neither shrinking nor rounding can spoil the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from app.model.machine import Floats, Ints, Kernel
from app.svm import kernels, working_set
from app.svm.kernels import TILE, Points, Reals
from app.svm.problem import (
    Problem,
    Progress,
    Solution,
    best_primal,
    no_progress,
    relative_gap,
    share_done,
)

_WORKING_SET = TILE
_CACHE_FROM = 24  # filled cells a row; a cheaper kernel row is faster to compute than to fetch
_MAX_PASSES = 30
_FLOAT32_PASSES = 4
_CELLS_PER_CALL = 2**31  # multiply-adds between two progress reports
_CELLS_PER_THREAD = 2**18  # below this many kernel values, waking a thread costs more than it saves


def solve(
    problem: Problem,
    kernel: Kernel,
    progress: Progress = no_progress,
    start: Floats | None = None,
    threads: int = 1,
    cache_bytes: int = 2**28,
) -> Solution:
    """Solve to the problem's tolerance. `start` is a feasible alpha, such as that of a smaller C."""
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        solver = _Solver(problem, kernel, progress, _Team(pool, threads), cache_bytes)
        solution = solver.run(start)
    if kernel.name != "linear":
        return solution
    weights = solver.points.X.T @ (solution.alpha * problem.y)
    # On unscaled rows the running gradient drifts, so the certificate is taken from the weights themselves.
    squared_norm = float(weights @ weights)
    primal = best_primal(problem.X @ weights, squared_norm, problem.y, problem.C)
    gap = relative_gap(primal.objective, float(solution.alpha.sum()) - squared_norm / 2)
    return replace(solution, weights=weights * primal.stretch, primal=primal, gap=gap)


class _Team:
    """Splits tiles among threads. Each tile's sums keep their order, so results do not vary."""

    def __init__(self, pool: ThreadPoolExecutor, threads: int) -> None:
        self.pool, self.threads = pool, threads

    def share(self, work: Callable[[int, int], None], tiles: int, rows: int) -> None:
        parts = max(1, min(self.threads, tiles, tiles * TILE * rows // _CELLS_PER_THREAD))
        cuts = [tiles * k // parts for k in range(parts + 1)]
        helpers = [self.pool.submit(work, cuts[k], cuts[k + 1]) for k in range(1, parts)]
        work(0, cuts[1])
        for helper in helpers:
            helper.result()


class _Gradient:
    """The gradient on some rows, with a bounded cache of the kernel rows that keep coming back."""

    def __init__(self, points: Points, rows: Ints, values: Floats, memory: Reals, team: _Team) -> None:
        self.points, self.rows, self.team = points, rows, team
        self.tiles = kernels.make_tiles(points, rows, memory[:0].reshape(0, 1, TILE))
        self.totals = np.zeros(self.tiles.offsets.shape)
        self.values = self.totals.reshape(-1)[: len(rows)]
        self.values[:] = values
        capacity = min(len(memory) // self.totals.size, len(rows))
        self.cache = memory[: capacity * self.totals.size].reshape(capacity, *self.totals.shape)
        self.slot_of = np.full(len(rows), -1)
        self.uses = np.zeros(len(rows), dtype=np.int64)
        self.filled = 0

    def apply(self, places: Ints, changes: Floats) -> None:
        """Account for a change of beta at some places among the rows."""
        slots = self.slot_of[places]
        hit = slots >= 0
        hit_slots, hit_weights = slots[hit], -changes[hit]
        places, weights, slots = places[~hit], -changes[~hit], slots[~hit]
        # Most rows change once or twice, and storing one costs about as much as computing it.
        self.uses[places] += 1
        keep = np.flatnonzero(self.uses[places] > 1)[: len(self.cache) - self.filled]
        slots[keep] = self.slot_of[places[keep]] = np.arange(self.filled, self.filled + len(keep))
        self.filled += len(keep)
        sources = self.rows[places]

        def work(first: int, last: int) -> None:
            kernels.add_cached_rows(self.cache, hit_slots, hit_weights, first, last, self.totals)
            kernels.add_rows(self.points, sources, weights, self.tiles, first, last, self.totals, self.cache, slots)

        self.team.share(work, len(self.totals), len(changes))
        if self.filled == len(self.cache) > 0:
            self.slot_of[:], self.uses[:], self.filled = -1, 0, 0


class _Solver:
    def __init__(self, problem: Problem, kernel: Kernel, progress: Progress, team: _Team, cache_bytes: int) -> None:
        self.problem, self.progress, self.team = problem, progress, team
        self.points = kernels.as_points(problem.X, kernel)
        y, C = problem.y, problem.C
        self.low, self.high = np.minimum(y * C, 0.0), np.maximum(y * C, 0.0)
        self.beta, self.g = np.zeros(len(y)), y.copy()
        costly = np.count_nonzero(self.points.X[:: max(1, len(y) // 64)], axis=1).mean() >= _CACHE_FROM
        # The limit covers the working copies of X too: rescaled rows, and tiles of them.
        cache_bytes = max(cache_bytes - 3 * problem.X.nbytes, 0)
        self.memory = np.empty(min(cache_bytes // 8, len(y) * (len(y) + TILE)) if costly else 0)
        self.steps, self.done = 0, 0.0
        self.max_steps = max(10_000_000, 1000 * len(y))
        # Ties go to the first rows, so a fixed shuffle keeps a sorted file from choosing alike ones.
        self.order = np.random.default_rng(0).permutation(len(y))

    def run(self, start: Floats | None) -> Solution:
        if start is not None:
            self._warm_start(start * self.problem.y)
        points = self.points
        rough = points.degree == kernels.RBF and points.offsets.min() > -1e4
        for number in range(_MAX_PASSES):
            memory = self.memory.view(np.float32) if rough and number < _FLOAT32_PASSES else self.memory
            steps_before = self.steps
            self._commit(self._pass(memory, self.problem.tolerance * 0.8 ** (number + 1)))
            solution = self._certify()
            stuck = self.steps == steps_before and memory is self.memory
            if solution.gap <= self.problem.tolerance or stuck or self.steps >= self.max_steps:
                break
        return solution

    def _warm_start(self, beta: Floats) -> None:
        """Start from the multiple of `beta` that has the best dual objective."""
        self._commit(beta)
        y, used = self.problem.y, beta != 0
        norm = float(beta @ (y - self.g))
        if norm > 0:
            room = float((self.problem.C[used] / np.abs(beta[used])).min())
            factor = min(float(beta @ y) / norm, room)
            self.beta, self.g = np.clip(factor * beta, self.low, self.high), y - factor * (y - self.g)

    def _pass(self, memory: Reals, tolerance: float) -> Floats:
        """Optimise until the active rows' gap is small. Returns the new beta."""
        result = self.beta.copy()
        dual = float(self.beta @ (self.problem.y + self.g)) / 2
        rows, g = self.order, self.g[self.order]
        beta, low, high = result[rows], self.low[rows], self.high[rows]
        gradient: _Gradient | None = None
        block = np.empty((_WORKING_SET, 1, TILE), memory.dtype)
        chosen: Ints = np.empty(0, dtype=np.int64)
        taken = np.zeros(len(rows), dtype=bool)
        while self.steps < self.max_steps:
            highest, lowest, gap = working_set.survey(beta, g, low, high)
            if not gap > tolerance * (dual + gap):
                break
            self.done = max(self.done, 0.95 * share_done(gap / (dual + gap), tolerance))
            self.progress(self.done)
            spare = 0.1 * (highest - lowest)
            active = ((beta < high) & (g >= lowest - spare)) | ((beta > low) & (g <= highest + spare))
            if len(rows) > _WORKING_SET and np.count_nonzero(active) < 0.8 * len(rows):
                result[rows] = beta
                chosen = (np.cumsum(active) - 1)[chosen[active[chosen]]]
                rows, beta, g, low, high = rows[active], beta[active], g[active], low[active], high[active]
                gradient = None
            if gradient is None:
                gradient = _Gradient(self.points, rows, g, memory, self.team)
                g = gradient.values
            whole = len(rows) <= _WORKING_SET
            chosen = (
                np.arange(len(rows)) if whole else working_set.choose(beta, g, low, high, chosen, _WORKING_SET, taken)
            )
            kernels.square_block(self.points, rows[chosen], block)
            moved = beta[chosen]
            steps, gained = working_set.optimise(
                block.reshape(_WORKING_SET, TILE), self.points.diagonal[rows[chosen]],
                moved, g[chosen], low[chosen], high[chosen], 1e-3 if whole else 0.1, 100 * _WORKING_SET,
            )  # fmt: skip
            changes = moved - beta[chosen]
            changed = np.flatnonzero(changes)
            if not len(changed):
                break
            self.steps, dual = self.steps + steps, dual + gained
            beta[chosen] = moved
            gradient.apply(chosen[changed], changes[changed])
        result[rows] = beta
        return result

    def _commit(self, beta: Floats) -> None:
        """Move to a new beta, updating every row's gradient in float64."""
        changed = np.flatnonzero(beta != self.beta)
        exact = _Gradient(self.points, np.arange(len(beta)), self.g, self.memory[:0], self.team)
        batch = max(16, min(1024, _CELLS_PER_CALL // self.points.X.size))
        for at in range(0, len(changed), batch):
            self.progress(self.done)
            places = changed[at : at + batch]
            exact.apply(places, beta[places] - self.beta[places])
        self.beta, self.g = beta, exact.values

    def _certify(self) -> Solution:
        y, beta = self.problem.y, self.beta
        scores = y - self.g
        squared_norm = max(float(beta @ scores), 0.0)
        primal = best_primal(scores, squared_norm, y, self.problem.C)
        gap = relative_gap(primal.objective, float(beta @ y) - squared_norm / 2)
        return Solution(primal, np.abs(beta), None, gap, self.steps)
