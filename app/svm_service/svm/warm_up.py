"""Small fits that between them reach every compiled loop, so that no later fit waits for the compiler."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import random_array

from svm_service import SVM
from svm_service.svm.arrays import Floats
from svm_service.svm.blend import Pieces
from svm_service.svm.cell_fit import fit_cells
from svm_service.svm.certificate import no_progress
from svm_service.svm.kernel_learning import learn
from svm_service.svm.leaf_fit import Booster, Shape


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
        partial(_fit_parts, dense[:100]),
    ]


def _fit_parts(X: Floats) -> None:
    targets, costs = X[:, :1].copy(), np.ones(len(X))
    booster = Booster(X, targets, costs, False, Shape((2, 4), (1.0, 1.0), 1.0, 0.0), 1, 0)
    booster.grow_to(1, no_progress)
    booster.solve(1e-3, no_progress)[0].explain(X, X[0], np.zeros(len(X), np.intp))
    space = learn(X, targets, 0, lambda: None, 1)
    for C in (costs, 1e5 * costs):  # in both precisions
        fit_cells(X, space, targets, C, 1e-3, no_progress)[0].decide(X)
    Pieces.of(X).expand(X)
