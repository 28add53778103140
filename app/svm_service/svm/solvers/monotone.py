"""Making one tree's leaf values rise or fall with some terms."""

import numpy as np
from numpy.typing import NDArray

from svm_service.svm.arrays import Ints
from svm_service.svm.solvers.compiler import compiled_in_order
from svm_service.svm.solvers.descent import NO_CODE, Nodes

_SWEEPS = 12


@compiled_in_order
def ordered_pairs(nodes: Nodes, root: int, end: int, signs: Ints) -> Ints:
    """Pairs of slots whose first leaf may not be the higher, since one term takes a row from it to the second."""
    lows = np.zeros((end - root, len(signs)), np.int16)  # each node's box of codes
    highs = np.full((end - root, len(signs)), NO_CODE, np.int16)
    leaves = np.empty((end - root + 1) // 2, np.int64)  # by slot
    for at in range(end - root):
        node = nodes[root + at]
        left, term, last = node["first"] - root, node["term"], node["last"]
        if left == at:
            leaves[node["slot"]] = at
            continue
        for other in range(len(signs)):
            lows[left, other] = lows[left + 1, other] = lows[at, other]
            highs[left, other] = highs[left + 1, other] = highs[at, other]
        highs[left, term], lows[left + 1, term] = min(highs[at, term], last), max(lows[at, term], last + 1)
    pairs = np.empty((len(leaves) ** 2 // 2, 2), np.int64)
    count = 0
    for slot, one in enumerate(leaves):
        for earlier, other in enumerate(leaves[:slot]):
            apart = sign = 0
            for term in range(len(signs)):
                side = int(lows[one, term] > highs[other, term]) - int(lows[other, term] > highs[one, term])
                apart += side != 0
                sign += side * signs[term]
            if apart == 1 and sign:
                pairs[count, 0], pairs[count, 1] = (earlier, slot) if sign > 0 else (slot, earlier)
                count += 1
    return pairs[:count]


@compiled_in_order
def put_in_order(values: NDArray[np.float32], weights: NDArray[np.float32], pairs: Ints) -> None:
    """Pairs that are out of order meet at their mean. What that leaves is small, and the higher leaf gives way."""
    sweep, is_in_order = 0, False
    while not is_in_order:
        sweep, is_in_order = sweep + 1, True
        for pair in range(len(pairs)):
            low, high = pairs[pair, 0], pairs[pair, 1]
            if values[low] > values[high]:
                is_in_order = False
                if sweep <= _SWEEPS:
                    values[high] += (values[low] - values[high]) * weights[low] / (weights[low] + weights[high])
                values[low] = values[high]
