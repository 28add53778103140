"""Small fits that between them reach every compiled loop, so that no later fit waits for the compiler."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import random_array

from svm_service import SVM
from svm_service.svm.certificate import no_progress
from svm_service.svm.solvers import trees


def warm_up_steps() -> list[Callable[[], object]]:
    """Separate steps, so that a caller can fit real work in between."""
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((20_000, 4))
    y = dense[:, 0] + rng.standard_normal(len(dense)) > 0
    sparse = dense * (rng.random(dense.shape) < 0.1)
    wide = random_array((200, 1000), density=0.02, rng=rng)
    return [
        partial(SVM().fit, dense, y),
        partial(SVM().fit, sparse[:500], y[:500]),
        partial(SVM().fit, wide, y[:200]),
        partial(SVM(kernel="rbf").fit, dense[:400], y[:400]),
        partial(SVM(kernel="rbf").fit, dense[:50], np.arange(50) % 5),
        partial(SVM(kernel="poly").fit, dense[:400], y[:400]),
        partial(trees.grow, dense[:100], dense[:100, :1].copy(), np.ones(100), False, trees.Shape(1), 0, no_progress),
        partial(trees.grow, dense[:100], np.sign(dense[:100, :2]), np.ones(100), True, trees.Shape(1), 0, no_progress),
    ]
