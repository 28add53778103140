"""Growing one tree from histograms of gradients, always at the leaf that gains most.

Each row has four numbers, its lanes: the gradient along three directions of the outputs, and the curvature. They are
added as one vector, so that many classes cost no more than two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.svm.arrays import Ints
from svm_service.svm.solvers.compiler import compiled, compiled_in_order, on_rows
from svm_service.svm.solvers.descent import NO_CODE, Codes, Nodes

LANES = 4
RIDGE = 1.0  # on a leaf's value
_add = on_rows("fadd", LANES)
Lanes = NDArray[np.float32]  # of rows, or of a histogram's bins


class Limits(NamedTuple):
    leaves: int
    depth: int
    least_curvature: float  # of a leaf
    noise: float  # on the gain of each term's best split
    # A code's bin is (code + offset) >> shift. Each tree has its own offset, so the trees try different thresholds.
    shift: int
    offset: int
    signs: Ints  # of each term: 1 if a split must rise with it, -1 if it must fall, and else 0


@compiled_in_order
def grow(
    codes: Codes, highest: Ints, lanes: Lanes, rows: Ints, terms: Ints, limits: Limits,
    random: np.random.Generator, nodes: Nodes, root: int,
) -> int:  # fmt: skip
    """Write the tree's nodes from `root` on, and return their end. `codes` are rows x terms. `rows` are reordered."""
    starts = np.zeros(len(terms) + 1, np.int64)  # of each term's bins
    starts[1:] = np.cumsum(((highest[terms] + limits.offset) >> limits.shift) + 1)
    histograms = np.empty((limits.leaves, starts[-1], LANES), np.float32)
    gains_of_bins = np.empty(starts[-1], np.float32)
    spare_rows = np.empty_like(rows)
    # These are by slot. A leaf's rows are rows[begin:end].
    leaves = np.zeros((limits.leaves, 4), np.int64)  # begin, end, depth and node
    kept_in = np.arange(limits.leaves)  # which of the histograms
    splits = np.zeros((limits.leaves, 2), np.int64)  # the place of the best term, and the last bin on the left
    gains = np.full(limits.leaves, -np.inf)

    leaves[0] = 0, len(rows), 0, root
    _make_leaf(nodes, root, 0)
    _fill(histograms[0], codes, lanes, rows, terms, starts, limits)
    gains[0], splits[0, 0], splits[0, 1] = _best_split(histograms[0], terms, starts, limits, random, gains_of_bins)
    count = 1
    while count < limits.leaves:
        left, right = int(gains[:count].argmax()), count
        if gains[left] == -np.inf:
            break
        begin, end, depth, place = leaves[left]
        term = terms[splits[left, 0]]
        last = ((splits[left, 1] + 1) << limits.shift) - limits.offset - 1
        first = root + 2 * count - 1
        nodes[place]["first"], nodes[place]["term"], nodes[place]["last"] = first, term, last
        _make_leaf(nodes, first, left)
        _make_leaf(nodes, first + 1, right)
        count += 1
        gains[left] = -np.inf
        if count == limits.leaves or depth + 1 == limits.depth:
            continue
        middle = begin + _partition(rows[begin:end], spare_rows, codes, term, last)
        leaves[left] = begin, middle, depth + 1, first
        leaves[right] = middle, end, depth + 1, first + 1
        # Only the smaller child is counted. The other is what remains of the parent.
        smaller = rows[begin:middle] if middle - begin < end - middle else rows[middle:end]
        _fill(histograms[right], codes, lanes, smaller, terms, starts, limits)
        _subtract(histograms[kept_in[left]].reshape(-1), histograms[right].reshape(-1))
        if middle - begin < end - middle:
            kept_in[left], kept_in[right] = right, kept_in[left]
        for slot in (left, right):
            found = _best_split(histograms[kept_in[slot]], terms, starts, limits, random, gains_of_bins)
            gains[slot], splits[slot, 0], splits[slot, 1] = found
    return root + 2 * count - 1


@compiled_in_order
def _make_leaf(nodes: Nodes, place: int, slot: int) -> None:
    node = nodes[place]
    node["first"], node["term"], node["last"], node["slot"] = place, 0, NO_CODE, slot


@compiled_in_order
def _partition(rows: Ints, spare: Ints, codes: Codes, term: int, last: int) -> int:
    """Those that go left come first, in their order, and their count is returned. It has no branch to mispredict."""
    left = right = 0
    for place in range(len(rows)):
        row = rows[place]
        is_above = codes[row, term] > last
        rows[np.uint64(left)] = spare[np.uint64(right)] = row
        left += not is_above
        right += is_above
    for place in range(right):
        rows[left + place] = spare[place]
    return left


@compiled_in_order
def _fill(histogram: Lanes, codes: Codes, lanes: Lanes, rows: Ints, terms: Ints, starts: Ints, limits: Limits) -> None:
    """Each bin gets the sum of the rows up to it."""
    histogram.reshape(-1)[:] = 0.0
    offset, shift = limits.offset, limits.shift
    # Four rows at a time share the work of finding a term's bins.
    for first in range(0, len(rows) - 3, 4):
        four = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
        for place in range(len(terms)):
            term, start = terms[place], starts[place]
            for row in four:
                at = start + ((codes[row, term] + offset) >> shift)
                _add(histogram, at, histogram, at, lanes, row)
    for row in rows[len(rows) // 4 * 4 :]:
        for place in range(len(terms)):
            at = starts[place] + ((codes[row, terms[place]] + offset) >> shift)
            _add(histogram, at, histogram, at, lanes, row)
    for place in range(len(terms)):
        for at in range(starts[place] + 1, starts[place + 1]):
            _add(histogram, at, histogram, at, histogram, at - 1)


@compiled_in_order
def _subtract(values: Lanes, others: Lanes) -> None:
    for at in range(len(values)):
        values[at] -= others[at]


@compiled_in_order
def _forbid_wrong_ways(histogram: Lanes, terms: Ints, starts: Ints, signs: Ints, gains: Lanes) -> None:
    total, curvature = histogram[starts[1] - 1, 0], histogram[starts[1] - 1, 3]
    for place in range(len(terms)):
        sign = signs[terms[place]]
        for at in range(starts[place], starts[place + 1] if sign else 0):
            of_left, left = histogram[at, 0], histogram[at, 3]
            if sign * ((total - of_left) * (left + RIDGE) - of_left * (curvature - left + RIDGE)) < 0:
                gains[at] = -1.0


@compiled
def _best_split(
    histogram: Lanes, terms: Ints, starts: Ints, limits: Limits, random: np.random.Generator, gains: Lanes
) -> tuple[float, int, int]:
    """Its gain, the place of its term, and its last bin on the left. With no split the gain is minus infinity."""
    all_x, all_y, all_z, all_curvature = histogram[starts[1] - 1]
    least, ridge = np.float32(limits.least_curvature), np.float32(RIDGE)
    if all_curvature < 2 * least:
        return -np.inf, 0, 0
    flat = histogram.reshape(-1)
    for at in range(len(gains)):
        x, y, z, left = flat[LANES * at], flat[LANES * at + 1], flat[LANES * at + 2], flat[LANES * at + 3]
        right = all_curvature - left
        of_right = (all_x - x) * (all_x - x) + (all_y - y) * (all_y - y) + (all_z - z) * (all_z - z)
        gain = (x * x + y * y + z * z) / (left + ridge) + of_right / (right + ridge)
        gains[at] = gain if (left >= least) & (right >= least) else np.float32(-1.0)
    _forbid_wrong_ways(histogram, terms, starts, limits.signs, gains)
    # Floats that are not negative are in the order of their bits, and the largest of integers is found sooner.
    bits = gains.view(np.int32)
    best_gain, best_place, best_bits = -np.inf, -1, np.int32(0)
    for place in range(len(starts) - 1):
        top = np.int32(-1)
        for at in range(np.uint64(starts[place]), np.uint64(starts[place + 1] - 1)):
            top = max(top, bits[at])
        if top >= 0:
            gain_with_luck = float(np.int32(top).view(np.float32)) + limits.noise * random.standard_normal()
            if gain_with_luck > best_gain:
                best_gain, best_place, best_bits = gain_with_luck, place, top
    if best_place < 0:
        return -np.inf, 0, 0
    last = 0
    while bits[starts[best_place] + last] != best_bits:
        last += 1
    return best_gain - (all_x * all_x + all_y * all_y + all_z * all_z) / (all_curvature + ridge), best_place, last
