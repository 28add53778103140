"""Several classes as a machine for each pair: (0, 1), (0, 2), ..., (1, 2), ...

A decision value of 0 or more favours the later class of its pair.
"""

from functools import lru_cache
from itertools import combinations

import numpy as np

from svm_service.svm.arrays import Floats, Ints


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_classes), 2))


@lru_cache(maxsize=32)
def pairs_by_class(n_classes: int) -> tuple[Ints, Floats]:
    """Two arrays of classes x other classes: the index of their pair, and the sign that favours the first."""
    pair_of = np.zeros((n_classes, n_classes), dtype=np.intp)
    pair_of[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    this, other = np.nonzero(~np.eye(n_classes, dtype=bool))
    shape = (n_classes, n_classes - 1)
    return (pair_of + pair_of.T)[this, other].reshape(shape), np.sign(this - other).reshape(shape) * 1.0


def vote(decisions: Floats, n_classes: int) -> tuple[Ints, Floats]:
    """Each row's winning class and score. A tied vote goes to the earlier class, as in LIBSVM.

    The score is the decision value with two classes, and else the winner's smallest lead over another class.
    """
    if n_classes == 2:
        scores = decisions[:, 0]
        return (scores >= 0).view(np.int8), scores
    pairs, signs = pairs_by_class(n_classes)
    winners = ((decisions >= 0)[:, pairs] == (signs > 0)).sum(axis=2).argmax(axis=1)
    rows = np.arange(len(decisions))[:, None]
    return winners, (decisions[rows, pairs[winners]] * signs[winners]).min(axis=1)
