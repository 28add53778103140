"""Compiled loops of an additive machine."""

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.solvers.compiler import compiled_in_order


@compiled_in_order
def expand(X: Floats, terms: Ints, lows: Floats, highs: Floats, scales: Floats) -> Floats:
    """Rows x pieces: how far along each piece its term lies."""
    along = np.empty((len(X), len(terms)))
    for row in range(len(X)):
        for piece in range(len(terms)):
            value = X[row, np.uint64(terms[piece])]
            value = value if value > lows[piece] else lows[piece]
            along[row, piece] = ((value if value < highs[piece] else highs[piece]) - lows[piece]) * scales[piece]
    return along
