"""Many small class pairs in one compiled loop, where solving them one by one would mostly be overhead.

A kernel row is computed in float64 when SMO first asks for it, and its part within the earlier class is shared by
all of that class's pairs. Every pair gets its own certificate.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, is_sparse
from svm_service.svm.certificate import Progress
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import KernelMachine, LinearMachine, Machine
from svm_service.svm.one_vs_one import pairs_by_class
from svm_service.svm.problem import Problems
from svm_service.svm.solvers import tiles, working_set
from svm_service.svm.solvers.compiler import compiled, compiled_in_order
from svm_service.svm.solvers.tiles import Points

_MAX_STEPS = 300  # for each row of a pair; past that, the general solvers do better


class Certificates(NamedTuple):
    """The solved pairs' figures. Each array has one value for each pair."""

    bias: Floats
    objective: Floats
    gap: Floats
    norm: Floats
    steps: Floats


def suits(X: Matrix, problems: Problems, kernel: Kernel) -> bool:
    """Whether the problems are pairs of enough classes, each small enough, for this solver to be the fastest."""
    if problems.classes is None or problems.costs is None or is_sparse(X):
        return False
    sizes = np.bincount(problems.classes, problems.costs > 0, problems.n_classes)
    # The linear limits are stricter, because Newton's method beats SMO on all but the smallest pairs.
    least_classes, most_rows = (16, 64) if kernel.name == "linear" else (5, working_set.MAX_ROWS // 2)
    is_small = np.bincount(problems.classes).max() <= most_rows and X.shape[1] <= 512
    return bool(problems.n_classes >= least_classes and is_small and sizes.min() > 0)


def solve(
    X: Floats, problems: Problems, kernel: Kernel, tolerance: float, progress: Progress, threads: int
) -> tuple[Machine, Ints, Certificates] | None:
    """The machine, its support vectors' rows and the certificates; None if a pair would not converge."""
    assert problems.classes is not None
    assert problems.costs is not None
    count = problems.n_classes
    order = np.argsort(problems.classes, kind="stable")
    classes = problems.classes[order]
    costs = problems.costs[order].astype(float)
    starts = np.searchsorted(classes, np.arange(count + 1))
    ordered = X[order]
    points = tiles.as_points(ordered, kernel)
    columns = np.ascontiguousarray(points.X.T)
    coefficients = np.zeros((len(X), count - 1))

    def solve_class(earlier: int) -> Floats:
        progress(1 - (1 - earlier / count) ** 2)
        return _solve_class(points, columns, starts, costs, earlier, tolerance, coefficients)

    with ThreadPoolExecutor(threads) as pool:
        certificates = Certificates(*np.concatenate(list(pool.map(solve_class, range(count - 1)))).T.copy())
    if not (certificates.gap <= tolerance).all():
        return None
    kept = np.flatnonzero(coefficients.any(axis=1))
    machine: Machine
    if kernel.name == "linear":
        weights = np.zeros((problems.count, X.shape[1]))
        for pairs, start, end in zip(pairs_by_class(count)[0], starts, starts[1:], strict=False):
            weights[pairs] += coefficients[start:end].T @ points.X[start:end]
        machine = LinearMachine(weights, certificates.bias - weights @ tiles.centre_of(ordered))
    else:
        sizes = np.bincount(classes[kept], minlength=count)
        machine = KernelMachine(kernel, ordered[kept], sizes, coefficients[kept], certificates.bias)
    return machine, np.sort(order[kept]), certificates


@compiled_in_order
def _kernel_row(points: Points, columns: Floats, source: int, first: int, row: Floats) -> None:
    """Fill `row` with the kernel values between the point `source` and the points from `first` on."""
    offsets = points.offsets[first : first + len(row)]
    source_offset = points.offsets[source]
    for k in range(len(row)):
        row[k] = offsets[k] + source_offset
    for column in range(len(columns)):
        value = points.X[source, column]
        others = columns[column, first : first + len(row)]
        if value != 0:
            for k in range(len(row)):
                row[k] += value * others[k]
    tiles.apply_kernel(row, points.degree, points.smoothness)


@compiled
def _solve_class(
    points: Points, columns: Floats, starts: Ints, costs: Floats, earlier: int, tolerance: float, coefficients: Floats
) -> Floats:
    """Solve one class against each later one. Fills `coefficients`, and returns a row of `Certificates` for each."""
    first = starts[earlier]
    n_earlier = starts[earlier + 1] - first
    capacity = n_earlier + np.max(starts[1:] - starts[:-1])
    K = np.empty((capacity, capacity))
    has_shared_part = np.zeros(n_earlier, np.bool_)
    certificates = np.empty((len(starts) - 2 - earlier, 5))
    for later in range(earlier + 1, len(starts) - 1):
        second = starts[later]
        size = n_earlier + starts[later + 1] - second
        beta, y, low, high, diagonal = np.zeros(size), np.ones(size), np.zeros(size), np.zeros(size), np.empty(size)
        for k in range(size):
            source = first + k if k < n_earlier else second + k - n_earlier
            diagonal[k] = points.diagonal[source]
            if k < n_earlier:
                y[k], low[k] = -1.0, -costs[source]
            else:
                high[k] = costs[source]
        g = y.copy()
        ready = np.zeros(size, np.bool_)
        steps = 0
        while True:
            taken, _, missing = working_set.optimise(K, ready, diagonal, beta, g, low, high, 0.4, 10 * size)
            steps += taken
            if missing >= 0:
                source = first + missing if missing < n_earlier else second + missing - n_earlier
                if missing >= n_earlier or not has_shared_part[missing]:
                    _kernel_row(points, columns, source, first, K[missing, :n_earlier])
                if missing < n_earlier:
                    has_shared_part[missing] = True
                _kernel_row(points, columns, source, second, K[missing, n_earlier:size])
                ready[missing] = True
                continue
            _, _, gap, bias = working_set.optimality(beta, g, low, high)
            linear_term = squared_norm = 0.0
            for k in range(size):
                linear_term += beta[k] * y[k]
                squared_norm += beta[k] * (y[k] - g[k])
            objective = linear_term - squared_norm / 2 + gap
            if not gap > tolerance * objective or taken == 0 or steps > _MAX_STEPS * size:
                break
        certificate = certificates[later - earlier - 1]  # in the order of `Certificates`
        certificate[0], certificate[1], certificate[2] = bias, objective, max(gap, 0.0) / objective
        certificate[3], certificate[4] = np.sqrt(max(squared_norm, 0.0)), steps
        for k in range(n_earlier):
            coefficients[first + k, later - 1] = beta[k]
        for k in range(n_earlier, size):
            coefficients[second + k - n_earlier, earlier] = beta[k]
    return certificates
