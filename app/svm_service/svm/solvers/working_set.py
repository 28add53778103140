"""SMO inside a working set, with second-order pair selection (Fan, Chen and Lin, JMLR 2005).

The variables are beta = alpha * y, each between `low` and `high`, with gradient g = y * margin - K beta.
At the optimum, every row that can rise has g <= b, and every row that can fall has g >= b.
"""

import numpy as np

from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.solvers.compiler import compiled
from svm_service.svm.solvers.tiles import Reals

MAX_ROWS = 2048  # of a working set
_PLACE = MAX_ROWS - 1  # a mask for the low bits of a key
_NO_KEY = -(2**63)


@compiled
def _key(value: float, place: int) -> int:
    """An integer that sorts like `value` and carries `place`: a maximum vectorises, argmax does not."""
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & (2**63 - 1))) & ~_PLACE) | place  # type: ignore[return-value]


@compiled
def optimise(
    K: Reals, ready: Flags, diagonal: Floats, beta: Floats, g: Floats, low: Floats, high: Floats,
    reduction: float, max_steps: int,
) -> tuple[int, float, int]:  # fmt: skip
    """Move two multipliers a step until the worst KKT violation is `reduction` times what it was.

    Updates `beta` and `g`, and returns the steps taken, the gain in the dual objective, and the row of K
    that it needs and is not `ready`, or else -1.
    """
    size, gained, goal = len(beta), 0.0, -1.0
    best = _NO_KEY
    for k in range(size):
        best = max(best, _key(g[k], k) if beta[k] < high[k] else _NO_KEY)
    for step in range(max_steps):
        if best == _NO_KEY:
            return step, gained, -1
        i = np.uint64(best & _PLACE)
        if not ready[i]:
            return step, gained, best & _PLACE
        g_i, diagonal_i = g[i], diagonal[i]
        best = widest = _NO_KEY
        for k in range(size):
            drop = g_i - g[k]
            curvature = diagonal_i + diagonal[k] - 2.0 * K[i, k]
            gain = drop * drop / (curvature if curvature > 1e-12 else 1e-12)
            usable = (beta[k] > low[k]) & (drop > 0)
            best = max(best, _key(gain, k) if usable else _NO_KEY)
            widest = max(widest, int(np.float64(drop).view(np.int64)) if usable else _NO_KEY)
        if best == _NO_KEY:
            return step, gained, -1
        violation = np.int64(widest).view(np.float64)
        if goal < 0:
            goal = max(reduction * violation, 1e-14)
        if violation <= goal:
            return step, gained, -1
        j = np.uint64(best & _PLACE)
        if not ready[j]:
            return step, gained, best & _PLACE
        drop, curvature = g_i - g[j], max(diagonal_i + diagonal[j] - 2.0 * K[i, j], 1e-12)
        rise, fall = high[i] - beta[i], beta[j] - low[j]
        move = min(drop / curvature, rise, fall)
        beta[i] = high[i] if move == rise else beta[i] + move
        beta[j] = low[j] if move == fall else beta[j] - move
        gained += move * (drop - move * curvature / 2)
        best = _NO_KEY
        for k in range(size):
            g[k] -= move * (np.float64(K[i, k]) - np.float64(K[j, k]))
            best = max(best, _key(g[k], k) if beta[k] < high[k] else _NO_KEY)
    return max_steps, gained, -1


@compiled
def optimality(beta: Floats, g: Floats, low: Floats, high: Floats) -> tuple[float, float, float, float]:
    """The largest g of a row that can rise, the smallest of one that can fall, these rows' duality gap, and b."""
    top = bottom = _NO_KEY
    free_sum, free_count = 0.0, 0
    for k in range(len(beta)):
        rises, falls = beta[k] < high[k], beta[k] > low[k]
        top = max(top, _key(g[k], 0) if rises else _NO_KEY)
        bottom = max(bottom, _key(-g[k], 0) if falls else _NO_KEY)
        free_sum += g[k] if rises & falls else 0.0
        free_count += rises & falls
    if top == _NO_KEY or bottom == _NO_KEY:
        return 0.0, 0.0, 0.0, 0.0
    highest, lowest = _value_of_key(top), -_value_of_key(bottom)
    bias = free_sum / free_count if free_count else (highest + lowest) / 2
    gap = 0.0
    for k in range(len(beta)):
        excess = g[k] - bias
        gap += ((high[k] if excess > 0 else low[k]) - beta[k]) * excess
    return highest, lowest, gap, bias


@compiled
def _value_of_key(key: int) -> float:
    return np.int64(key ^ ((key >> 63) & (2**63 - 1))).view(np.float64)


@compiled
def _heap_replace(scores: Floats, places: Ints, score: float, place: int) -> None:
    """Replace the smallest entry of a min-heap, which is held as parallel arrays."""
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        child += child + 1 < len(scores) and scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        scores[at], places[at] = scores[child], places[child]
        at = child
    scores[at], places[at] = score, place


@compiled
def choose(beta: Floats, g: Floats, low: Floats, high: Floats, previous: Ints, size: int, taken: Flags) -> Ints:
    """The next working set: up to half from the last one's free rows, newest first, then the worst KKT violators.

    `taken` is scratch space, which is all False before and after.
    """
    chosen, count = np.empty(size, np.int64), 0
    for k in previous:
        if count < size // 2 and low[k] < beta[k] < high[k]:
            count += 1
            chosen[size - count], taken[k] = k, True
    kept, count, half = count, 0, (size - count) // 2
    for sign in (1.0, -1.0):
        scores, places = np.full(half, -np.inf), np.full(half, -1)
        bound = high if sign > 0 else low
        for k in range(len(beta)):
            if (sign * g[k] > scores[0]) & (beta[k] != bound[k]) and not taken[k]:
                _heap_replace(scores, places, sign * g[k], k)
        for k in places:
            if k >= 0:
                chosen[count], taken[k] = k, True
                count += 1
    for k in range(kept):
        chosen[count + k] = chosen[size - kept + k]
    for k in range(count + kept):
        taken[chosen[k]] = False
    return chosen[: count + kept]
