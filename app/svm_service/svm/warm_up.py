"""Small fits that between them reach every compiled loop, so that no later fit waits for the compiler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import random_array

from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.blend import Pieces
from svm_service.svm.cell_fit import fit_cells
from svm_service.svm.certificate import no_progress
from svm_service.svm.fit import SolverConfig, fit_machine
from svm_service.svm.kernel_learning import learn
from svm_service.svm.kernels import KERNELS, Kernel
from svm_service.svm.leaf_fit import Booster, Shape
from svm_service.svm.problem import class_problems


def warm_up_steps() -> list[Callable[[], object]]:
    """Separate steps, so that a caller can fit real work in between."""
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((20_000, 4))
    y = dense[:, 0] + rng.standard_normal(len(dense)) > 0
    sparse = dense * (rng.random(dense.shape) < 0.1)
    wide = random_array((200, 1000), density=0.02, rng=rng, format="csr")
    return [
        partial(_fit, "linear", dense, y),
        partial(_fit, "linear", sparse[:500], y[:500]),
        partial(_fit, "linear", wide, y[:200]),
        partial(_fit, "rbf", dense[:400], y[:400]),
        partial(_fit, "rbf", dense[:50], np.arange(50) % 5),
        partial(_fit, "poly", dense[:400], y[:400]),
        partial(_fit_parts, dense[:100]),
    ]


def _fit(kernel: str, X: Matrix, y: NDArray[Any]) -> None:
    problems = class_problems(y.astype(np.intp), int(y.max()) + 1, np.ones(len(y)))
    fit_machine(X, problems, SolverConfig(Kernel(kernel, 0.25, 3, 0.0), KERNELS[kernel].tolerance))


def _fit_parts(X: Floats) -> None:
    targets, costs = X[:, :1].copy(), np.ones(len(X))
    booster = Booster(X, targets, costs, False, Shape((2, 4), (1.0, 1.0), 1.0, 0.0), 1, 0)
    booster.grow_to(1, no_progress)
    booster.solve(1e-3, no_progress)[0].explain(X, X[0], np.zeros(len(X), np.intp))
    space = learn(X, targets, 0, lambda: None, 1)
    for C in (costs, 1e5 * costs):  # in both precisions
        fit_cells(X, space, targets, C, 1e-3, no_progress)[0].decide(X)
    Pieces.of(X).expand(X)
