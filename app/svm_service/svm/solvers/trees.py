"""Growing the trees of a leaf machine, by gradient boosting: each tree divides the rows where the earlier ones err.

The boosted leaf values only steer the growth, and are thrown away. The trees vary in depth, rows, terms and
thresholds, so that their leaves overlap in many ways.
"""

from typing import Any, NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.blend import MAX_DEPTH, NO_SPLIT, Forest
from svm_service.svm.certificate import Progress
from svm_service.svm.solvers.compiler import compiled_in_order

_FINE_BINS = 240
_BINS = 32  # that one tree tries for a term; each tree joins the fine bins at its own offset
_MIN_DEPTH = 2
_MIN_LEAF = 3  # sampled rows
_SHARE_OF_ROWS = 0.5
_MAX_ROWS = 10_000  # that one tree is grown on
_SHARE_OF_TERMS = 0.4
_MAX_TERMS = 64
_RIDGE = 1.0  # on a leaf's value
_NOISE = 1.0  # on the gain of each term's split, in units of what chance gains


class Shape(NamedTuple):
    trees: int
    max_depth: int = MAX_DEPTH
    total_rate: float = 20.0  # the learning rate times the trees


def grow(
    X: Floats, targets: Floats, weights: Floats, are_classes: bool, shape: Shape, seed: int, progress: Progress
) -> tuple[Forest, Ints]:
    """A forest, and each row's leaf in each tree. Classes come as columns of -1 and 1."""
    count, max_depth, total_rate = shape
    random = np.random.default_rng(seed)
    edges = list(map(_bin_edges, X.T))
    bins = np.column_stack([np.searchsorted(cuts, values) for cuts, values in zip(edges, X.T, strict=True)])
    bins = np.asfortranarray(bins, np.uint8)
    bin_counts = np.array([len(cuts) + 1 for cuts in edges])
    edge_table = np.array([np.pad(cuts, (0, 256 - len(cuts)), constant_values=NO_SPLIT) for cuts in edges])
    rows, width = X.shape
    tried_terms = min(max(4, round(_SHARE_OF_TERMS * width)), _MAX_TERMS)
    booster = _Booster(
        targets, weights / weights.mean(), are_classes, total_rate / count * (max(rows, 1000) / 4000) ** 0.25
    )
    leaves = np.empty((count, rows), np.int32)
    trees = []
    start = 0
    for number in range(count):
        progress(number / count)
        gradients, curvatures = booster.one_direction(random)
        sampled = np.flatnonzero(random.random(rows) < min(_SHARE_OF_ROWS, _MAX_ROWS / rows))
        terms = random.permutation(width)[:tried_terms]
        depth = int(random.integers(_MIN_DEPTH, max_depth + 1))
        tree = _grow_tree(bins.T, bin_counts, gradients, curvatures, sampled, terms, depth, random)
        split_terms, last_bins, first_children = tree
        sizes = _descend(bins.T, split_terms, last_bins, first_children, depth, leaves[number])
        booster.add(leaves[number], len(sizes))
        trees.append(
            (np.array([start]), split_terms, edge_table[split_terms, last_bins], first_children + start, sizes)
        )
        leaves[number] += start
        start += len(sizes)
    return Forest(*map(np.concatenate, zip(*trees, strict=True))), leaves.T


def _bin_edges(values: Floats) -> Floats:
    """Halfway between neighbouring values, so that rounding moves no training value across an edge."""
    ordered = np.sort(values)
    distinct = np.unique(ordered)
    places = np.arange(len(distinct) - 1)
    if len(distinct) > _FINE_BINS:
        # Quantiles of the rows, and some of the distinct values for a term that is mostly one of them.
        quantiles = ordered[np.linspace(0, len(ordered) - 1, _FINE_BINS * 4 // 5).astype(int)]
        evenly = np.linspace(0, len(distinct) - 2, _FINE_BINS // 5).astype(int)
        places = np.union1d(np.searchsorted(distinct, quantiles).clip(max=len(distinct) - 2), evenly)
    return np.asarray((distinct[places] + distinct[places + 1]) / 2)


class _Booster:
    """The sum of the trees so far, by squared loss for a quantity and by log loss for classes."""

    def __init__(self, targets: Floats, weights: Floats, are_classes: bool, rate: float) -> None:
        self._targets = (targets + 1) / 2 if are_classes else targets
        self._weights = weights[:, None]
        self._are_classes = are_classes
        self._rate = rate
        start = np.average(self._targets, axis=0, weights=weights)
        if are_classes:
            start = start.clip(1e-4, 1 - 1e-4)
            start = np.log(start if len(start) > 1 else start / (1 - start))
        self._scores = np.tile(start, (len(targets), 1))
        self._differentiate()

    def _differentiate(self) -> None:
        predicted = self._scores
        self._curvatures = np.repeat(self._weights, self._scores.shape[1], axis=1)
        if self._are_classes:
            odds = np.exp(self._scores.clip(-30, 30))
            predicted = odds / (odds.sum(axis=1, keepdims=True) if odds.shape[1] > 1 else 1 + odds)
            self._curvatures = self._weights * predicted * (1 - predicted)
        self._gradients = self._weights * (self._targets - predicted)

    def one_direction(self, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's gradient and curvature along a random mix of the outputs, so that more classes cost little."""
        mix = random.standard_normal(self._scores.shape[1])
        mix /= np.linalg.norm(mix)
        return self._gradients @ mix, self._curvatures @ mix**2

    def add(self, leaves: Ints, nodes: int) -> None:
        _add_newton_step(self._scores, self._gradients, self._curvatures, leaves, nodes, self._rate)
        self._differentiate()


@compiled_in_order
def _add_newton_step(
    scores: Floats, gradients: Floats, curvatures: Floats, leaves: Ints, nodes: int, rate: float
) -> None:
    outputs = scores.shape[1]
    steps = np.zeros((nodes, outputs))
    totals = np.full((nodes, outputs), _RIDGE)
    for i in range(len(leaves)):
        for k in range(outputs):
            steps[leaves[i], k] += gradients[i, k]
            totals[leaves[i], k] += curvatures[i, k]
    for i in range(len(leaves)):
        for k in range(outputs):
            scores[i, k] += rate * steps[leaves[i], k] / totals[leaves[i], k]


@compiled_in_order
def _grow_tree(
    bins: Any, bin_counts: Ints, gradients: Floats, curvatures: Floats, rows: Ints, terms: Ints, depth: int,
    random: np.random.Generator,
) -> tuple[Ints, Ints, Ints]:  # fmt: skip
    """For each node: its term, the last fine bin of its first child, and that child. `bins` is terms x rows."""
    shifts = np.zeros(len(terms), np.int64)
    offsets = np.zeros(len(terms), np.int64)
    coarse = np.empty((len(rows), len(terms)), np.uint8)
    for j in range(len(terms)):
        while bin_counts[terms[j]] >> shifts[j] >= _BINS - 1:
            shifts[j] += 1
        offsets[j] = int(random.random() * (1 << shifts[j]))
        for i in range(len(rows)):
            coarse[i, j] = (bins[terms[j], rows[i]] + offsets[j]) >> shifts[j]
    gradients = gradients[rows]
    curvatures = curvatures[rows]
    by_chance = (gradients * gradients).sum() / (curvatures.sum() + 1e-300)
    most = 2 << depth
    split_terms = np.zeros(most, np.int64)
    last_bins = np.full(most, 255)
    first_children = np.arange(most)
    # A node's rows are order[start:end].
    order = np.arange(len(rows))
    spans = np.zeros((most, 3), np.int64)  # start, end and level
    spans[0, 1] = len(rows)
    histograms = np.empty((len(terms), _BINS, 3))
    count = 1
    for node in range(most):
        start, end, level = spans[node]
        if level == depth or end - start < 2 * _MIN_LEAF:
            continue
        in_node = order[start:end]
        _fill_histograms(histograms, coarse, gradients, curvatures, in_node)
        j, last = _best_split(histograms, _NOISE * by_chance, random)
        if j < 0:
            continue
        middle = 0
        for i in range(len(in_node)):
            row = in_node[i]
            in_node[i] = in_node[middle]
            in_node[middle] = row
            middle += coarse[row, j] <= last
        split_terms[node] = terms[j]
        last_bins[node] = ((last + 1) << shifts[j]) - offsets[j] - 1
        first_children[node] = count
        spans[count] = start, start + middle, level + 1
        spans[count + 1] = start + middle, end, level + 1
        count += 2
    return split_terms[:count], last_bins[:count], first_children[:count]


@compiled_in_order
def _fill_histograms(histograms: Floats, coarse: Any, gradients: Floats, curvatures: Floats, rows: Ints) -> None:
    histograms[:] = 0.0
    for row in rows:
        gradient = gradients[row]
        curvature = curvatures[row]
        for j in range(coarse.shape[1]):
            place = coarse[row, j]
            histograms[j, place, 0] += gradient
            histograms[j, place, 1] += curvature
            histograms[j, place, 2] += 1.0


@compiled_in_order
def _best_split(histograms: Floats, noise: float, random: np.random.Generator) -> tuple[int, int]:
    """The place of the best term, or -1 if no split leaves enough rows on both sides, and its last bin on the left."""
    all_gradient, all_curvature, all_rows = histograms[0].sum(axis=0)
    best = (-1, 0)
    best_gain = -np.inf
    for j in range(len(histograms)):
        luck = noise * random.standard_normal()
        gradient = curvature = rows = 0.0
        for place in range(_BINS):
            if histograms[j, place, 2] == 0:
                continue
            gradient += histograms[j, place, 0]
            curvature += histograms[j, place, 1]
            rows += histograms[j, place, 2]
            if all_rows - rows < _MIN_LEAF:
                break
            gain = gradient**2 / (curvature + _RIDGE) + (all_gradient - gradient) ** 2 / (
                all_curvature - curvature + _RIDGE
            )
            if rows >= _MIN_LEAF and gain + luck > best_gain:
                best_gain = gain + luck
                best = (j, place)
    return best


@compiled_in_order
def _descend(bins: Any, terms: Ints, last_bins: Ints, first_children: Ints, depth: int, leaves: Ints) -> Floats:
    """Write each row's leaf, and return how many rows pass each node."""
    leaves[:] = 0
    for _ in range(depth):  # a level at a time, which has no branch to mispredict
        for i in range(len(leaves)):
            leaves[i] = first_children[leaves[i]] + (bins[terms[leaves[i]], i] > last_bins[leaves[i]])
    sizes = np.zeros(len(terms))
    for leaf in leaves:
        sizes[leaf] += 1
    for node in range(len(terms) - 1, -1, -1):
        if first_children[node] != node:
            sizes[node] = sizes[first_children[node]] + sizes[first_children[node] + 1]
    return sizes
