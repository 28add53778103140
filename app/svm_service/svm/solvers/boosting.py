"""Compiled gradient boosting: each tree divides the rows where the earlier ones err.

The trees vary in size, rows, terms and thresholds, so that their leaves overlap in many ways.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.svm.arrays import Ints
from svm_service.svm.solvers import monotone, trees
from svm_service.svm.solvers.compiler import compiled, compiled_in_order
from svm_service.svm.solvers.descent import Codes, Nodes, add_by_leaf, add_by_row, descend, first_leaf
from svm_service.svm.solvers.tiles import exp2

Singles = NDArray[np.float32]
_DIRECTIONS = trees.LANES - 1
_LOG2_E = np.float32(math.log2(math.e))
_MOST_LOGIT = np.float32(60)
_MOST_STEP = 4.0  # of a leaf, in logits
_SPARE_DEPTH = 6  # beyond that of a balanced tree


class Rows(NamedTuple):
    """In random order, so that any run of them is a random sample."""

    by_row: Codes
    by_term: Codes
    highest: Ints  # each term's highest code
    targets: Singles  # 0 or 1 for classes
    costs: Singles
    are_classes: bool  # then the loss is log loss, and else squared error
    scores: Singles  # of the trees so far


class Settings(NamedTuple):
    fewest_leaves: int
    most_leaves: int
    rate: float
    window: int  # the rows that give a tree's values
    grown_on: int  # those of them that give its splits
    fewest_terms: int
    most_terms: int
    shift: int
    least_rows: float  # of a leaf, each with the mean curvature
    noise: float  # on a split's gain, in units of what chance gains
    signs: Ints  # as in `trees.Limits`; only for one output


class Grown(NamedTuple):
    """Room for all trees."""

    nodes: Nodes
    roots: Ints
    slots: Codes  # trees x the first rows
    values: Singles  # leaves x outputs
    sizes: Ints  # each leaf's rows in its tree's window


@compiled_in_order
def _exponentials(logits: Singles, odds: Singles) -> None:
    for at in range(len(logits)):
        odds[at] = exp2((logits[at] if logits[at] < _MOST_LOGIT else _MOST_LOGIT) * _LOG2_E)


@compiled
def differentiate(rows: Rows, start: int, gradients: Singles, curvatures: Singles) -> None:
    """The loss's downward slope and its curvature, for as many rows from `start` as there is room for."""
    count, outputs = gradients.shape
    scores, targets = rows.scores[start : start + count].reshape(-1), rows.targets[start : start + count].reshape(-1)
    costs = rows.costs[start : start + count]
    slopes, bends = gradients.reshape(-1), curvatures.reshape(-1)
    one = np.float32(1)
    if rows.are_classes:
        _exponentials(scores, slopes)
        if outputs == 1:
            for row in range(count):
                probability = slopes[row] / (one + slopes[row])
                slopes[row] = costs[row] * (targets[row] - probability)
                bends[row] = costs[row] * probability * (one - probability)
            return
        for row in range(count):
            total = np.float32(0)
            for output in range(outputs):
                total += gradients[row, output]
            share, cost = one / total, costs[row]
            for at in range(np.uint64(row * outputs), np.uint64((row + 1) * outputs)):
                probability = slopes[at] * share
                slopes[at] = cost * (targets[at] - probability)
                bends[at] = cost * probability * (one - probability)
    elif outputs == 1:
        for row in range(count):
            slopes[row] = costs[row] * (targets[row] - scores[row])
            bends[row] = costs[row]
    else:
        gradients[:] = costs.reshape(-1, 1) * (targets - scores).reshape(count, -1)
        curvatures[:] = costs.reshape(-1, 1)


@compiled
def _sketch(gradients: Singles, curvatures: Singles, random: np.random.Generator, lanes: trees.Lanes) -> None:
    """Write the rows' lanes. With more outputs than lanes, the directions are random, at right angles."""
    outputs = gradients.shape[1]
    if outputs == 1:
        for row in range(len(gradients)):
            lanes[row, 0], lanes[row, 1], lanes[row, 2], lanes[row, 3] = gradients[row, 0], 0, 0, curvatures[row, 0]
        return
    mix = np.eye(_DIRECTIONS, outputs, dtype=np.float32)
    for direction in range(_DIRECTIONS if outputs > _DIRECTIONS else 0):
        drawn = random.standard_normal(outputs)
        for earlier in mix[:direction]:
            drawn -= earlier * (earlier * drawn).sum()
        mix[direction] = drawn / math.sqrt(np.sum(drawn * drawn))
    for row in range(len(gradients)):
        x = y = z = curvature = np.float32(0)
        for output in range(outputs):
            gradient = gradients[row, output]
            x += gradient * mix[0, output]
            y += gradient * mix[1, output]
            z += gradient * mix[2, output]
            curvature += curvatures[row, output]
        lanes[row, 0], lanes[row, 1], lanes[row, 2], lanes[row, 3] = x, y, z, curvature / min(outputs, _DIRECTIONS)


@compiled
def _limits(lanes: trees.Lanes, rows: Ints, settings: Settings, random: np.random.Generator) -> trees.Limits:
    squares = curvature = 0.0
    for row in rows:
        squares += lanes[row, 0] ** 2 + lanes[row, 1] ** 2 + lanes[row, 2] ** 2
        curvature += lanes[row, 3]
    leaves = round(settings.fewest_leaves * (settings.most_leaves / settings.fewest_leaves) ** random.random())
    return trees.Limits(
        leaves,
        round(math.log2(leaves)) + _SPARE_DEPTH,
        # The second keeps rounding errors from making a leaf with no rows.
        max(settings.least_rows / len(rows), 1e-4) * curvature + 1e-9,
        settings.noise * squares / (curvature + 1e-9),
        settings.shift,
        int(random.random() * (1 << settings.shift)),
        settings.signs,
    )


@compiled_in_order
def boost(rows: Rows, settings: Settings, random: np.random.Generator, grown: Grown, first: int, end: int) -> None:
    """Grow the trees from the `first` up to `end`."""
    count, width = rows.by_row.shape
    window = settings.window
    gradients = np.empty((window, rows.scores.shape[1]), np.float32)
    curvatures = np.empty_like(gradients)
    lanes = np.empty((window, trees.LANES), np.float32)
    slots = np.empty(count, np.uint8)
    terms = np.arange(width).astype(np.uint32)
    for tree in range(first, end):
        start = min(tree % -(-count // window) * window, count - window)  # the windows take turns
        differentiate(rows, start, gradients, curvatures)
        _sketch(gradients, curvatures, random, lanes)
        first_row = int(random.random() * window)
        sampled = np.arange(first_row, first_row + settings.grown_on).astype(np.uint32)
        sampled[window - first_row :] -= np.uint32(window)
        tried = settings.fewest_terms + int(random.random() * (settings.most_terms - settings.fewest_terms + 1))
        for place in range(tried):
            other = place + int(random.random() * (width - place))
            terms[place], terms[other] = terms[other], terms[place]
        root = grown.roots[tree]
        limits = _limits(lanes, sampled, settings, random)
        grown.roots[tree + 1] = trees.grow(
            rows.by_row[start:], rows.highest, lanes, sampled, terms[:tried], limits, random, grown.nodes, root
        )
        descend(rows.by_term, grown.nodes, root, grown.roots[tree + 1], slots)
        for row in range(grown.slots.shape[1]):
            grown.slots[tree, row] = slots[row]
        own = slice(first_leaf(grown.roots, tree), first_leaf(grown.roots, tree + 1))
        values, sizes = grown.values[own], grown.sizes[own]
        totals = np.full(values.shape, trees.RIDGE, np.float32)
        add_by_leaf(slots[start:], gradients, values)
        add_by_leaf(slots[start:], curvatures, totals)
        for slot in slots[start : start + window]:
            sizes[slot] += 1
        for leaf, output in np.ndindex(values.shape):
            step = float(values[leaf, output] / totals[leaf, output])
            values[leaf, output] = settings.rate * (
                min(max(step, -_MOST_STEP), _MOST_STEP) if rows.are_classes else step
            )
        if settings.signs.any():
            pairs = monotone.ordered_pairs(grown.nodes, root, grown.roots[tree + 1], settings.signs)
            monotone.put_in_order(values.reshape(-1), totals.reshape(-1), pairs)
        add_by_row(slots, values, rows.scores)
