"""Fitting a machine on leaves. Boosting grows the trees, and gives each leaf a first value.

The machine is a least-squares SVM on the leaves, whose penalty draws the weights to those values and not to 0. For
classes, each row's target and cost are those of a Newton step on the log loss.

If the score must rise or fall with some terms, each tree does so. The machine then has one weight for each tree, which
may not be negative.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator

from svm_service.svm.arrays import Floats, Ints, Matrix
from svm_service.svm.certificate import Progress
from svm_service.svm.forest import NO_SPLIT, Forest, LeafMachine, between, leaves_in_order
from svm_service.svm.solvers import boosting, descent, least_squares

_FINE_BINS = 240
_MAX_ROWS_FOR_BINS = 50_000
_TOP_CODE = 247  # which leaves room for a tree's offset
_ROWS_FOR_MORE_BINS = 30_000  # from which a tree tries 64 thresholds of a term, not 32
_MAX_WINDOW = 400_000
MAX_GROWN_ON = 250_000
MAX_SOLVED_ROWS = 200_000  # the machine takes a byte for each of them and each tree
_MAX_RATE = 0.15
_LEAST_ROWS = 1.5  # of a leaf
_C = 0.004
_MAX_TERMS = 64
_TREES_AT_ONCE = 25
_SMALL_LEAF = 10  # rows that are added to each leaf's count, so that a leaf of a few rows does not count too much
_LEAST_CURVATURE = 1e-3
_LOGITS_PER_SCORE = 4.0  # which makes them about as large as other machines' scores


class Shape(NamedTuple):
    """Each tree draws its number of leaves, and its share of the terms, from these ranges."""

    leaves: tuple[int, int]
    share_of_terms: tuple[float, float]
    share_of_rows: float
    noise: float  # on a split's gain, in units of what chance gains
    rate: float = 0.06  # for 4,000 rows


def window_of(rows: int) -> int:
    """How many rows give one tree's values. In a longer table the trees take equal parts of it in turn."""
    return math.ceil(rows / math.ceil(rows / _MAX_WINDOW))


class Booster:
    def __init__(
        self,
        X: Floats,
        targets: Floats,
        costs: Floats,
        are_classes: bool,
        shape: Shape,
        most_trees: int,
        seed: int,
        signs: Floats | None = None,
    ) -> None:
        """Classes come as columns of -1 and 1."""
        count, width = X.shape
        self._random = np.random.default_rng(seed)
        self._order = self._random.permutation(count)
        shift = 2 if count >= _ROWS_FOR_MORE_BINS else 3
        by_term, self._thresholds = _coded(X, self._order, 1 << shift)
        targets = ((targets + 1) / 2 if are_classes else targets)[self._order]
        costs = costs[self._order] / costs.mean()
        self._start = np.average(targets, axis=0, weights=costs)
        if are_classes:
            shares = self._start.clip(1e-4, 1 - 1e-4)
            self._start = np.log(shares * len(shares) if len(shares) > 1 else shares / (1 - shares))
        highest = by_term.max(axis=1).astype(np.int64)
        scores = np.tile(self._start, (count, 1)).astype(np.float32)
        in_single = targets.astype(np.float32, order="C"), costs.astype(np.float32)
        self._rows = boosting.Rows(by_term.T.copy(), by_term, highest, *in_single, are_classes, scores)
        window = window_of(count)
        self.solved_rows = min(count, MAX_SOLVED_ROWS)
        fewest_terms, most_terms = (
            min(max(round(share * width), 3), width, _MAX_TERMS) for share in shape.share_of_terms
        )
        self._settings = boosting.Settings(
            *shape.leaves,
            min(shape.rate * (max(count, 1000) / 4000) ** 0.25, _MAX_RATE),
            window,
            math.ceil(min(shape.share_of_rows * window, MAX_GROWN_ON)),
            fewest_terms,
            most_terms,
            shift,
            _LEAST_ROWS,
            shape.noise,
            np.zeros(width, np.int64) if signs is None else signs.astype(np.int64),
        )
        leaves = most_trees * shape.leaves[1]
        # Pages that no tree reaches take no memory.
        self._grown = boosting.Grown(
            np.zeros(2 * leaves, descent.NODE),
            np.zeros(most_trees + 1, np.int64),
            np.empty((most_trees, self.solved_rows), np.uint8),
            np.zeros((leaves, targets.shape[1]), np.float32),
            np.zeros(leaves, np.int32),
        )
        self._trees = 0
        self._cost = _C

    def grow_to(self, trees: int, progress: Progress) -> None:
        while self._trees < trees:
            progress(self._trees / len(self._grown.slots))
            end = min(self._trees + _TREES_AT_ONCE, trees)
            boosting.boost(self._rows, self._settings, self._random, self._grown, self._trees, end)
            self._trees = end
        self._roots = self._grown.roots[: trees + 1]
        nodes = self._grown.nodes[: self._roots[-1]]
        self._leaves = leaves_in_order(nodes, self._roots)
        of_leaves = self._grown.sizes[: len(self._leaves)].clip(min=1)
        sizes = np.zeros((len(nodes), 1))
        sizes[self._leaves, 0] = of_leaves
        descent.sum_upwards(nodes["first"].astype(np.int64), sizes)
        thresholds = self._thresholds[nodes["term"], nodes["last"]].clip(max=NO_SPLIT)
        terms, first_children = nodes["term"].astype(np.int32), nodes["first"].copy()
        self._forest = Forest(self._roots[:-1].copy(), terms, thresholds, first_children, sizes[:, 0])
        # Each leaf's entry in a row of leaves. Such a row's squared length is 1 on average.
        squares = 1 / (of_leaves + _SMALL_LEAF)
        self._scales = np.sqrt(squares * self._settings.window / (squares @ of_leaves))[:, None]

    @property
    def C(self) -> float:
        """Small, as the leaves have already been fitted to these very rows."""
        return self._cost * self._trees * self._settings.rate * min(1.0, 8000 / self.solved_rows)

    def solve(self, tolerance: float, progress: Progress) -> tuple[LeafMachine, least_squares.Solved]:
        rows, slots = self._rows, self._grown.slots[: self._trees]
        gradients, curvatures = np.empty((2, self.solved_rows, rows.scores.shape[1]), np.float32)
        boosting.differentiate(rows, 0, gradients, curvatures)
        curvatures = (
            curvatures.astype(float)
            + _LEAST_CURVATURE * rows.are_classes * rows.costs[: self.solved_rows, None]
            + 1e-300
        )

        values = self._grown.values[: len(self._leaves)]
        basis = diags_array(self._scales[:, 0], format="csr")  # leaves x weights
        least = -np.inf
        if self._settings.signs.any():
            least = -math.sqrt(values[:, 0] ** 2 @ self._grown.sizes[: len(values)] / self._settings.window + 1e-12)
            trees = np.repeat(np.arange(self._trees), (np.diff(self._roots) + 1) // 2)
            basis = csr_array((values[:, 0] / np.float64(-least), trees, np.arange(len(values) + 1)))

        def times(weights: Floats) -> Floats:
            return descent.sum_by_row(slots, self._roots, basis @ weights)

        def transposed_times(values: Floats) -> Floats:
            return np.asarray(basis.T @ descent.sum_by_leaf(slots, self._roots, np.ascontiguousarray(values)))

        X = LinearOperator((len(gradients), basis.shape[1]), times, transposed_times, times, float, transposed_times)
        while True:
            solved = least_squares.solve_linear(
                X, gradients / curvatures, self.C * curvatures, tolerance, progress, None, np.copy
            )
            assert solved.weights is not None
            # An optimum that keeps the bounds unasked is also that of the bounded problem.
            if not (solved.weights <= least).any():
                break
            self._cost /= 4
        values = values + basis @ solved.weights
        unit = _LOGITS_PER_SCORE if rows.are_classes else 1.0
        return self._forest.machine(self._leaves, values / unit, (self._start + solved.bias) / unit), solved

    def decide(self, machine: LeafMachine, X: Floats) -> Floats:
        """As the latest machine does, which would first have to pack its trees."""
        of_leaves = machine.values[self._leaves]
        return (
            descent.scores(np.ascontiguousarray(X), self._thresholds, self._grown.nodes, self._roots, of_leaves)
            + machine.bias
        )

    def sparse_rows(self) -> Matrix:
        """Rows x leaves, for a solver that takes a matrix. The rows must all be solved ones."""
        counts = (np.diff(self._roots) + 1) // 2
        slots = self._grown.slots[: self._trees].T[np.argsort(self._order)]
        columns = (slots + (np.cumsum(counts) - counts)).astype(np.int32).ravel()
        starts = np.arange(0, slots.size + 1, self._trees, dtype=np.int32)
        return csr_array((self._scales[columns, 0], columns, starts), shape=(len(slots), len(self._leaves)))

    def machine(self, weights: Floats, bias: Floats) -> LeafMachine:
        """The machine that has these weights, outputs x leaves, for the `sparse_rows`."""
        return self._forest.machine(self._leaves, weights.T * self._scales, bias)


def _coded(X: Floats, order: Ints, step: int) -> tuple[descent.Codes, Floats]:
    """Terms x rows of codes, and each term's threshold after each code.

    A term with few values has its codes up to `step` apart, so that a tree's coarser bins lose none of them.
    """
    sample = np.sort(X[order[:_MAX_ROWS_FOR_BINS]].T, axis=1)
    thresholds = np.full((X.shape[1], descent.NO_CODE + 1), np.inf)
    for own, values in zip(thresholds, sample, strict=True):
        edges = _bin_edges(values)
        edges = np.repeat(edges, min(step, _TOP_CODE // max(len(edges), 1)))
        own[: len(edges)] = edges
    codes = np.empty(X.shape[::-1], np.uint8)
    descent.encode(np.ascontiguousarray(X), thresholds, codes)
    return codes.take(order, axis=1), thresholds


def _bin_edges(ordered: Floats) -> Floats:
    """They lie between neighbouring values."""
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    places = np.arange(len(distinct) - 1)
    if len(distinct) > _FINE_BINS:
        # Quantiles of the rows, and some of the distinct values for a term that is mostly one of them.
        quantiles = ordered[np.linspace(0, len(ordered) - 1, _FINE_BINS * 4 // 5).astype(int)]
        evenly = np.linspace(0, len(distinct) - 2, _FINE_BINS // 5).astype(int)
        places = np.union1d(np.searchsorted(distinct, quantiles).clip(max=len(distinct) - 2), evenly)
    return between(distinct[places], distinct[places + 1])
