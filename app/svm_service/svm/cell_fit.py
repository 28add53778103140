"""Fitting a kernel in cells. Its time grows with the rows, where that of one machine grows with their cube.

The warped rows are halved again and again. Each cell's machine is fitted to the cell's own rows and to the nearest
others, so that it is as good at the border as in the middle.
"""

import math

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.cells import CellMachine
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.forest import MAX_LEAVES, NO_SPLIT, Forest, between
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import KernelMachine
from svm_service.svm.solvers.least_squares import Solved, solve_kernel
from svm_service.svm.warp import KernelSpace, Warp

_OWN_ROWS = 500  # the most in a cell
_MACHINE_ROWS = 850
_ONE_CELL_UP_TO = 1500
_NEGLIGIBLE = 0.001  # the share of the squared distances that the terms left out may make up
_OF_NOISE = 0.02  # and of the noise: with little of that, a slight distance still tells much
_SINGLE_UP_TO = 51.0  # a larger C gives coefficients that cancel, and need double precision
_TRIED_TERMS = 4


def fit_cells(
    X: Floats, space: KernelSpace, targets: Floats, C: Floats, tolerance: float, progress: Progress
) -> tuple[CellMachine, list[Solved]]:
    assert space.warp is not None
    terms, warp = _telling_terms(X, space.warp, space.noise)
    warped = warp.apply(X[:, terms])
    kernel = Kernel(space.kernel_name, space.gamma, coef0=space.coef0)
    router, members = _partition(warped)
    cells = []
    solutions = []
    for number, rows in enumerate(members):
        progress(number / len(members))
        solved = solve_kernel(warped[rows], kernel, targets[rows], C[rows], tolerance, no_progress, 1)
        cells.append(KernelMachine(kernel, warped[rows], np.array([len(rows)]), solved.multipliers, solved.bias))
        solutions.append(solved)
    return CellMachine(
        terms, warp, router, cells, np.zeros(targets.shape[1]), bool(C.mean() <= _SINGLE_UP_TO)
    ), solutions


def _telling_terms(X: Floats, warp: Warp, noise: float) -> tuple[Ints, Warp]:
    variances = warp.apply(X[:: 1 + len(X) // 2000]).var(axis=0)
    rising = np.argsort(variances, kind="stable")
    terms = np.sort(rising[np.cumsum(variances[rising]) >= min(_NEGLIGIBLE * variances.sum(), _OF_NOISE * noise)])
    is_kept = np.isin(warp.bent, terms)
    bent = np.searchsorted(terms, warp.bent[is_kept])
    return terms, Warp(warp.scales[terms], bent, warp.knots[is_kept], warp.heights[is_kept])


def _partition(X: Floats) -> tuple[Forest, list[Ints]]:
    """A tree, and for each of its leaves the rows of its machine."""
    most = _OWN_ROWS if len(X) > _ONE_CELL_UP_TO else len(X)
    rows = [np.arange(len(X))]
    boxes: list[dict[int, tuple[float, float]]] = [{}]  # each node's bounds, in the terms that have any
    nodes = []
    for place, (own, box) in enumerate(zip(rows, boxes, strict=True)):  # both grow meanwhile
        cells = math.ceil(len(own) / most)
        split = _split(X[own], cells // 2 / cells) if cells > 1 and len(rows) < 2 * MAX_LEAVES - 1 else None
        if split is None:
            nodes.append((0, NO_SPLIT, place))
            continue
        term, threshold = split
        nodes.append((term, threshold, len(rows)))
        is_above = X[own, term] > threshold
        low, high = box.get(term, (-math.inf, math.inf))
        rows += [own[~is_above], own[is_above]]
        boxes += [box | {term: (low, threshold)}, box | {term: (threshold, high)}]
    terms, thresholds, first_children = map(np.array, zip(*nodes, strict=True))
    router = Forest(np.zeros(1, np.intp), terms, thresholds, first_children, np.array(list(map(len, rows)), float))
    # Rows that are as near as each other are taken at random.
    luck = 1e-12 * np.random.default_rng(0).random(len(X))
    by_term = X.T.copy()
    count = min(len(X), max(most, _MACHINE_ROWS))
    members: list[Ints] = []
    for leaf in np.flatnonzero(thresholds == NO_SPLIT):
        distances = sum(((by_term[k] - by_term[k].clip(*bounds)) ** 2 for k, bounds in boxes[leaf].items()), luck)
        members.append(np.sort(np.argpartition(distances, count - 1)[:count]))
    return router, members


def _split(X: Floats, share: float) -> tuple[int, float] | None:
    """A term and a threshold with about that share of the rows below it, and the two sides far apart."""
    best = None
    best_gain = 0.0
    for term in np.argsort(-X.var(axis=0), kind="stable")[:_TRIED_TERMS]:
        ordered = np.sort(X[:, term])
        # Rounding must not take equal values to different sides.
        places = 1 + np.flatnonzero(np.diff(ordered) > 1e-6)
        if len(places):
            below = int(places[np.abs(places - share * len(X)).argmin()])
            gain = below * (len(X) - below) * abs(ordered[below:].mean() - ordered[:below].mean())
            if gain > best_gain:
                best, best_gain = (int(term), float(between(ordered[below - 1], ordered[below]))), gain
    return best
