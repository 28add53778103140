"""scikit-learn estimators on arrays. Each certifies its own optimality.

After `fit`: `intercept_`, `coef_` (linear kernel), `support_`, `objective_`, `gap_`, `converged_`, `n_iter_`,
`margin_` and `solver_`. X may be a SciPy sparse matrix, and is not scaled.
"""

import warnings
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from svm_service.errors.codes import Errors
from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.fit import Fit, SolverConfig, fit_machine
from svm_service.svm.kernels import KERNELS, Kernel
from svm_service.svm.machine import LinearMachine, rows_per_block
from svm_service.svm.one_vs_one import pairs_by_class, vote
from svm_service.svm.problem import Problems, balanced_costs, class_problems, one_class_problems, svr_problems

__all__ = ["SVM", "SVR", "ConvergenceWarning", "OneClassSVM"]
KernelName = Literal["linear", "rbf", "poly", "laplace"]
Gamma = float | Literal["scale", "auto"]
_ARRAYS = {"accept_sparse": "csr", "dtype": np.float64, "order": "C"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    kernel: KernelName
    gamma: Gamma
    degree: int
    coef0: float
    tolerance: float | None
    cache_mb: int
    threads: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coef_(self) -> Floats:
        if not isinstance(self.machine_, LinearMachine):
            raise AttributeError("coef_ exists only with the linear kernel")
        return self.machine_.weights

    def _solve(
        self, X: Matrix, weights: Floats, problems: Problems, progress: Progress, start: Fit | None = None
    ) -> Fit:
        config = self._config(X, weights)
        fit = fit_machine(X, problems, config, progress, start)
        self.kernel_ = config.kernel
        self.tolerance_ = config.tolerance
        self.machine_ = fit.machine
        self.intercept_ = fit.machine.bias
        self.support_ = fit.support
        self.objective_ = fit.objective
        self.gap_ = fit.gap
        self.converged_ = fit.converged
        self.n_iter_ = fit.iterations
        self.margin_ = fit.margin
        self.solver_ = fit.solver
        self.seconds_ = fit.seconds
        if not fit.converged and fit.solver != "step-search":
            warnings.warn(f"The solver stopped at a duality gap of {fit.gap:.2g}.", ConvergenceWarning, 3)
        return fit

    def _config(self, X: Matrix, weights: Floats) -> SolverConfig:
        is_linear = self.kernel == "linear"
        solver = getattr(self, "solver", "auto")
        _require(self.kernel in get_args(KernelName), "kernel must be linear, rbf, poly or laplace")
        kernel_type = KERNELS[self.kernel]
        tolerance = kernel_type.tolerance if self.tolerance is None else self.tolerance
        gamma = kernel_type.gamma_for(str(self.gamma), X, weights) if self.gamma in ("auto", "scale") else self.gamma
        _require(not isinstance(gamma, str) and gamma > 0, "gamma must be positive, 'scale' or 'auto'")
        _require(0 < getattr(self, "C", 1) < np.inf, "C must be positive and finite")
        _require(self.degree == int(self.degree) >= 1, "degree must be a whole number from 1")
        _require(self.coef0 >= 0, "coef0 must not be negative, or the problem is not convex")
        _require(0 < tolerance < 1, "tolerance must lie between 0 and 1")
        _require(
            solver in ("auto", "smo") or (is_linear and solver in ("newton", "step-search")),
            "solver must be auto or smo, or with the linear kernel newton or step-search",
        )
        kernel = Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))
        return SolverConfig(kernel, tolerance, solver, threads=self.threads, cache_mb=self.cache_mb)

    def _decision_blocks(self, values: Any) -> Any:
        """The decision values, a block of rows at a time."""
        check_is_fitted(self, "machine_")
        X = _for_solvers(validate_data(self, values, reset=False, **_ARRAYS))
        step = rows_per_block(self.machine_)
        return (self.machine_.decide(X[at : at + step]) for at in range(0, X.shape[0], step))

    def _decide(self, values: Any) -> Floats:
        return np.concatenate(list(self._decision_blocks(values)))


class SVM(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A soft-margin classifier of any number of classes, one against one."""

    def __init__(
        self,
        C: float = 1.0,
        kernel: KernelName = "linear",
        gamma: Gamma = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        solver: Literal["auto", "smo", "newton", "step-search"] = "auto",
        class_weight: Literal["balanced", "none"] | Mapping[Any, float] | None = None,
        tolerance: float | None = None,
        cache_mb: int = 256,
        threads: int | None = None,
        warm_start: bool = False,
        decision_function_shape: Literal["ovr", "ovo"] = "ovr",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.solver = solver
        self.class_weight = class_weight
        self.tolerance = tolerance
        self.cache_mb = cache_mb
        self.threads = threads
        self.warm_start = warm_start
        self.decision_function_shape = decision_function_shape

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        """`progress` is told the share done every so often, and may raise to stop the fit."""
        X, labels = validate_data(self, X, y, **_ARRAYS)
        check_classification_targets(labels)
        X, weights = _for_solvers(X), _weights(sample_weight, X.shape[0])
        self.classes_, codes = np.unique(labels, return_inverse=True)
        count = len(self.classes_)
        _require(np.count_nonzero(np.bincount(codes, weights)) > 1, "y must hold at least two classes, not one class")
        _require(self.decision_function_shape in ("ovr", "ovo"), "decision_function_shape must be 'ovr' or 'ovo'")
        problems = class_problems(codes, count, self.C * self._costs(codes, weights)[codes] * weights)
        previous: Any = getattr(self, "_previous", (None, 0, None))
        earlier_codes, earlier_width, start = previous
        can_resume = self.warm_start and earlier_width == X.shape[1] and np.array_equal(earlier_codes, codes)
        fit = self._solve(X, weights, problems, progress, start if can_resume else None)
        self._previous = (codes, X.shape[1], fit) if self.warm_start else (None, 0, None)
        return self

    def _costs(self, codes: Any, weights: Floats) -> Floats:
        if isinstance(self.class_weight, Mapping):
            _require(min(self.class_weight.values(), default=1) >= 0, "class_weight must not be negative")
            return np.asarray(compute_class_weight(dict(self.class_weight), classes=self.classes_, y=self.classes_))
        _require(self.class_weight in (None, "none", "balanced"), "class_weight must be None, 'balanced' or a dict")
        count = len(self.classes_)
        return balanced_costs(codes, count, weights) if self.class_weight == "balanced" else np.ones(count)

    def decision_function(self, X: Any) -> Floats:
        """A vector for two classes. With more, a column for each class, as SVC gives: its votes, with ties broken.

        decision_function_shape="ovo" gives a column for each pair instead, positive for its later class.
        """
        decisions = self._decide(X)
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return decisions[:, 0] if len(self.classes_) == 2 else decisions
        pairs, signs = pairs_by_class(len(self.classes_))
        votes = ((decisions >= 0)[:, pairs] == (signs > 0)).sum(axis=2)
        sums = (decisions[:, pairs] * signs).sum(axis=2)
        return np.asarray(votes + sums / (3 * (np.abs(sums) + 1)))

    def predict(self, X: Any) -> NDArray[Any]:
        winners = [vote(decisions, len(self.classes_))[0] for decisions in self._decision_blocks(X)]
        return np.asarray(self.classes_[np.concatenate(winners)])


class SVR(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Epsilon-insensitive regression. As in scikit-learn, `epsilon` and C are in the units of y."""

    def __init__(
        self,
        C: float = 1.0,
        kernel: KernelName = "linear",
        epsilon: float = 0.1,
        gamma: Gamma = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        solver: Literal["auto", "smo", "newton"] = "auto",
        tolerance: float | None = None,
        cache_mb: int = 256,
        threads: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.epsilon = epsilon
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.solver = solver
        self.tolerance = tolerance
        self.cache_mb = cache_mb
        self.threads = threads

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        X, targets = validate_data(self, X, y, y_numeric=True, **_ARRAYS)
        X, targets, weights = _for_solvers(X), targets.astype(float), _weights(sample_weight, X.shape[0])
        _require(0 <= self.epsilon < np.inf, "epsilon must be finite and not negative")
        _require(str(self.solver) != "step-search", "solver must be auto, smo or newton")
        self._solve(X, weights, svr_problems(targets, self.C * weights, self.epsilon), progress)
        return self

    def predict(self, X: Any) -> Floats:
        return self._decide(X)[:, 0]


class OneClassSVM(OutlierMixin, _Estimator):  # type: ignore[misc]
    """As LIBSVM's: at most the share `nu` of the training rows falls outside."""

    def __init__(
        self,
        nu: float = 0.5,
        kernel: KernelName = "rbf",
        gamma: Gamma = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        tolerance: float | None = None,
        cache_mb: int = 256,
        threads: int | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.tolerance = tolerance
        self.cache_mb = cache_mb
        self.threads = threads

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        X = _for_solvers(validate_data(self, X, **_ARRAYS))
        weights = _weights(sample_weight, X.shape[0])
        _require(0 < self.nu <= 1, "nu must be above 0 and at most 1")
        self._solve(X, weights, one_class_problems(weights, self.nu), progress)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Floats:
        """Below 0 for an anomaly."""
        return self._decide(X)[:, 0]

    def score_samples(self, X: Any) -> Floats:
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> NDArray[Any]:
        """-1 for an anomaly, and 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _for_solvers(X: Any) -> Matrix:
    """Compiled loops take only arrays that may be written to."""
    if not sparse.issparse(X):
        return np.require(X, requirements=["C", "W"])
    X = sparse.csr_array(X)
    if not (X.has_canonical_format and X.data.flags.writeable and X.indices.flags.writeable):
        X = X.copy()
        X.sum_duplicates()
    return X


def _weights(values: Any, rows: int) -> Floats:
    weights = np.asarray(1.0 if values is None else values, dtype=float)
    _require(weights.shape in ((), (rows,)), f"X has {rows} rows, but sample_weight has shape {weights.shape}")
    are_usable = np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0
    _require(are_usable, "Every sample_weight must be finite and not negative, and not all may be zero")
    return np.full(rows, weights)


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise Errors.invalid_option(f"{rule}.")
