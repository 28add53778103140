"""Sequential minimal optimisation for any kernel, with no n x n matrix.

A pass shrinks its set of active rows as it goes, and may use float32 kernel values. After each
pass, its changes are applied to every row's gradient in float64. That gradient gives the
certificate and starts the next pass, so neither shrinking nor rounding can spoil the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, is_sparse
from svm_service.svm.certificate import Progress, Solution, best_primal, no_progress, relative_gap, share_done
from svm_service.svm.kernels import Kernel
from svm_service.svm.problem import Problem
from svm_service.svm.solvers import working_set
from svm_service.svm.solvers.sparse_kernel import SparseGradient, SparsePoints
from svm_service.svm.solvers.tiles import (
    RBF,
    TILE,
    Points,
    Reals,
    add_cached_rows,
    add_rows,
    as_points,
    make_tiles,
    square_block,
)

_WORKING_SET = TILE
_ALL_READY = np.ones(_WORKING_SET, dtype=bool)
_CACHE_FROM = 24  # non-zero cells in a row; with fewer, a kernel row is faster to compute than to fetch
_MAX_PASSES = 30
_FLOAT32_PASSES = 4
_CELLS_PER_CALL = 2**31  # multiply-adds between two progress reports
_CELLS_PER_THREAD = 2**18  # below this many kernel values, waking a thread costs more than it saves


def solve(
    X: Matrix,
    problem: Problem,
    kernel: Kernel,
    tolerance: float,
    progress: Progress = no_progress,
    start: Floats | None = None,
    threads: int = 1,
    cache_bytes: int = 2**28,
) -> Solution:
    """`start` is a feasible alpha, such as that of a smaller C."""
    index = problem.rows_of(X.shape[0])
    X = X if index is None else X[index]
    is_linear = kernel.name == "linear"
    if is_linear and (problem.total or is_sparse(X)):
        kernel = Kernel("poly", degree=1)  # the linear kernel, but `as_points` will not centre the rows
    points = SparsePoints(X, kernel) if is_sparse(X) else as_points(X, kernel)
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        solution = _Solver(points, problem, progress, _TileWorkers(pool, threads), cache_bytes).run(tolerance, start)
    if not is_linear:
        return solution
    weights = (solution.alpha * problem.y) @ points.X
    # On unscaled rows the running gradient drifts, so the certificate is taken from the weights themselves.
    squared_norm = float(weights @ weights)
    primal = best_primal(X @ weights, squared_norm, problem)
    gap = relative_gap(primal.objective, float(solution.alpha @ problem.margins) - squared_norm / 2)
    return replace(solution, weights=weights * primal.stretch, primal=primal, gap=gap)


class _TileWorkers:
    """Splits tiles among threads. Each tile's sums keep their order, so results do not vary."""

    def __init__(self, pool: ThreadPoolExecutor, threads: int) -> None:
        self.pool, self.threads = pool, threads

    def share(self, work: Callable[[int, int], None], tiles: int, rows: int) -> None:
        """Call work(first, last) on ranges of tiles in parallel. `rows` is the number of kernel rows involved."""
        parts = max(1, min(self.threads, tiles, tiles * TILE * rows // _CELLS_PER_THREAD))
        cuts = [tiles * k // parts for k in range(parts + 1)]
        futures = [self.pool.submit(work, cuts[k], cuts[k + 1]) for k in range(1, parts)]
        work(0, cuts[1])
        for helper in futures:
            helper.result()


class _Gradient:
    """The gradient on some rows, with a bounded cache of the kernel rows that keep coming back."""

    def __init__(self, points: Points, rows: Ints, values: Floats, memory: Reals, workers: _TileWorkers) -> None:
        self.points, self.rows, self.workers = points, rows, workers
        self.tiles = make_tiles(points, rows, memory[:0].reshape(0, 1, TILE))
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
            add_cached_rows(self.cache, hit_slots, hit_weights, first, last, self.totals)
            add_rows(self.points, sources, weights, self.tiles, first, last, self.totals, self.cache, slots)

        self.workers.share(work, len(self.totals), len(changes))
        if self.filled == len(self.cache) > 0:
            self.slot_of[:], self.uses[:], self.filled = -1, 0, 0


class _Solver:
    def __init__(
        self,
        points: Points | SparsePoints,
        problem: Problem,
        progress: Progress,
        workers: _TileWorkers,
        cache_bytes: int,
    ) -> None:
        self.points = points
        self.problem = problem
        self.progress = progress
        self.workers = workers
        y, C = problem.y, problem.C
        self.targets = y * problem.margins
        self.low = np.minimum(y * C, 0.0)
        self.high = np.maximum(y * C, 0.0)
        self.beta = np.zeros(len(y))
        self.g = self.targets.copy()
        self.memory = np.empty(0)
        if isinstance(points, Points) and np.count_nonzero(points.X[:: 1 + len(y) // 64], axis=1).mean() >= _CACHE_FROM:
            # The limit covers the working copies of X too: rescaled rows, and tiles of them.
            self.memory = np.empty(min(max(cache_bytes - 3 * points.X.nbytes, 0) // 8, len(y) * (len(y) + TILE)))
        self.steps = 0
        self.done = 0.0
        self.max_steps = max(10_000_000, 1000 * len(y))
        # Ties go to the first rows, so without a shuffle a sorted file would fill working sets with similar rows.
        self.order = np.random.default_rng(0).permutation(len(y))

    def run(self, tolerance: float, start: Floats | None) -> Solution:
        if self.problem.total:
            self._start_one_class()
        elif start is not None:
            self._warm_start(start * self.problem.y)
        points = self.points
        allows_float32 = isinstance(points, Points) and points.degree <= RBF and points.offsets.min() > -1e4
        for number in range(_MAX_PASSES):
            memory = self.memory.view(np.float32) if allows_float32 and number < _FLOAT32_PASSES else self.memory
            steps_before = self.steps
            self._commit(self._pass(memory, tolerance * 0.8 ** (number + 1)))
            solution = self._certify()
            stuck = self.steps == steps_before and memory is self.memory
            if solution.gap <= tolerance or stuck or self.steps >= self.max_steps:
                break
        return solution

    def _start_one_class(self) -> None:
        """Find a feasible beta, which must sum to `problem.total`.

        It goes to the rows of lowest kernel density under a sample, because those tend to end as support vectors.
        """
        C = self.problem.C
        probe = np.zeros(len(C))
        probe[self.order[:_WORKING_SET]] = 1.0
        self._commit(probe)
        outlying_first = np.argsort(-self.g, kind="stable")
        beta = np.empty(len(C))
        before = np.cumsum(C[outlying_first]) - C[outlying_first]
        beta[outlying_first] = (self.problem.total - before).clip(0, C[outlying_first])
        self._commit(beta)

    def _warm_start(self, beta: Floats) -> None:
        """Start from the multiple of `beta` that has the best dual objective."""
        used = beta != 0
        if not used.any():
            return
        self._commit(beta)
        scores = self.targets - self.g
        norm = float(beta @ scores)
        largest_factor = float((self.problem.C[used] / np.abs(beta[used])).min())
        factor = (
            min(max(float(beta @ self.targets) / norm, 0.0), largest_factor) if norm > 0 else min(1.0, largest_factor)
        )
        self.beta = np.clip(factor * beta, self.low, self.high)
        self.g = self.targets - factor * scores

    def _gradient(self, rows: Ints, values: Floats, memory: Reals) -> _Gradient | SparseGradient:
        if isinstance(self.points, SparsePoints):
            return SparseGradient(self.points, rows, values)
        return _Gradient(self.points, rows, values, memory, self.workers)

    def _pass(self, memory: Reals, tolerance: float) -> Floats:
        """Optimise until the active rows' gap is small. Returns the new beta."""
        result = self.beta.copy()
        dual = float(self.beta @ (self.targets + self.g)) / 2
        rows, g = self.order, self.g[self.order]
        beta, low, high = result[rows], self.low[rows], self.high[rows]
        gradient: _Gradient | SparseGradient | None = None
        block = np.empty((_WORKING_SET, 1, TILE), memory.dtype)
        chosen: Ints = np.empty(0, dtype=np.int64)
        taken = np.zeros(len(rows), dtype=bool)
        while self.steps < self.max_steps:
            highest, lowest, gap, _ = working_set.optimality(beta, g, low, high)
            if not gap > tolerance * abs(dual + gap):
                break
            self.done = max(self.done, 0.95 * share_done(relative_gap(dual + gap, dual), tolerance))
            self.progress(self.done)
            spare = 0.1 * (highest - lowest)
            active = ((beta < high) & (g >= lowest - spare)) | ((beta > low) & (g <= highest + spare))
            if len(rows) > _WORKING_SET and np.count_nonzero(active) < 0.8 * len(rows):
                result[rows] = beta
                chosen = (np.cumsum(active) - 1)[chosen[active[chosen]]]
                rows, beta, g, low, high = rows[active], beta[active], g[active], low[active], high[active]
                gradient = None
            if gradient is None:
                gradient = self._gradient(rows, g, memory)
                g = gradient.values
            whole = len(rows) <= _WORKING_SET
            chosen = (
                np.arange(len(rows)) if whole else working_set.choose(beta, g, low, high, chosen, _WORKING_SET, taken)
            )
            if isinstance(self.points, SparsePoints):
                self.points.square_block(rows[chosen], block)
            else:
                square_block(self.points, rows[chosen], block)
            moved = beta[chosen]
            steps, gained, _ = working_set.optimise(
                block.reshape(_WORKING_SET, TILE), _ALL_READY, self.points.diagonal[rows[chosen]],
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
        changes = beta - self.beta
        if self.problem.is_doubled:
            changes = changes.reshape(2, -1).sum(axis=0)  # both halves have the same kernel values
        changed = np.flatnonzero(changes)
        exact = self._gradient(np.arange(len(changes)), np.zeros(len(changes)), self.memory[:0])
        batch = max(16, min(1024, _CELLS_PER_CALL // max(self.points.X.size, 1)))
        for at in range(0, len(changed), batch):
            self.progress(self.done)
            places = changed[at : at + batch]
            exact.apply(places, changes[places])
        self.beta = beta
        self.g = self.g + np.tile(exact.values, len(beta) // len(changes))

    def _certify(self) -> Solution:
        scores = self.targets - self.g
        squared_norm = max(float(self.beta @ scores), 0.0)
        primal = best_primal(scores, squared_norm, self.problem)
        gap = relative_gap(primal.objective, float(self.beta @ self.targets) - squared_norm / 2)
        return Solution(primal, np.abs(self.beta), None, gap, self.steps)
