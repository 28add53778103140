"""The importable estimators, with scikit-learn's API. Each certifies its own optimality.

After `fit`: `intercept_`, `coef_` (linear kernel), `support_`, `objective_`, `gap_`, `converged_`, `n_iter_`,
`margin_` and `solver_`. X may be a SciPy sparse matrix, and is not scaled.
"""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from svm_service.errors.codes import Errors
from svm_service.svm import checks
from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.checks import ConvergenceWarning
from svm_service.svm.fit import Fit, SolverConfig, fit_machine
from svm_service.svm.kernels import KERNELS, Kernel
from svm_service.svm.machine import LinearMachine, rows_per_block
from svm_service.svm.one_vs_one import pairs_by_class, vote
from svm_service.svm.problem import Problems, balanced_costs, class_problems, one_class_problems, svr_problems

__all__ = ["SVM", "SVR", "ConvergenceWarning", "OneClassSVM"]
KernelName = Literal["linear", "rbf", "poly", "laplace"]
Gamma = float | Literal["scale", "auto"]


class _Estimator:
    kernel: KernelName
    gamma: Gamma
    degree: int
    coef0: float
    tolerance: float | None
    cache_mb: int
    threads: int | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise Errors.invalid_option(f"{type(self).__name__} has no parameter {unknown[0]!r}.", options=unknown)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        usual = inspect.signature(type(self)).parameters
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if value is not usual[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def _tags(self, kind: str) -> Any:
        # Only scikit-learn asks for these, so it is installed.
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            kind,
            TargetTags(required=kind != "outlier_detector"),
            classifier_tags=ClassifierTags() if kind == "classifier" else None,
            regressor_tags=RegressorTags() if kind == "regressor" else None,
            input_tags=InputTags(sparse=True),
        )

    @property
    def coef_(self) -> Floats:
        if not isinstance(self.machine_, LinearMachine):
            raise AttributeError("coef_ exists only with the linear kernel")
        return self.machine_.weights

    def _validate_fit_input(self, values: Any) -> Matrix:
        X = checks.as_matrix(values)
        self.n_features_in_ = X.shape[1]
        vars(self).pop("feature_names_in_", None)
        if (names := checks.names_of(values)) is not None:
            self.feature_names_in_ = names
        return X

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
        if not hasattr(self, "machine_"):
            raise checks.not_fitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        checks.check_names(getattr(self, "feature_names_in_", None), values)
        X = checks.as_matrix(values)
        if X.shape[1] != self.n_features_in_:
            wanted = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise checks.invalid(f"X has {X.shape[1]} features, but {wanted}.")
        step = rows_per_block(self.machine_)
        return (self.machine_.decide(X[at : at + step]) for at in range(0, X.shape[0], step))

    def _decide(self, values: Any) -> Floats:
        return np.concatenate(list(self._decision_blocks(values)))


class SVM(_Estimator):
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

    def __sklearn_tags__(self) -> Any:
        return self._tags("classifier")

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        """`progress` is told the share done every so often, and may raise to stop the fit."""
        X = self._validate_fit_input(X)
        labels = checks.as_targets(y, X.shape[0])
        weights = checks.as_weights(sample_weight, X.shape[0])
        self.classes_ = np.unique(labels)
        count = len(self.classes_)
        if labels.dtype.kind == "f" and count > max(2, len(labels) / 2) and (labels % 1).any():
            raise checks.invalid("Unknown label type: continuous. For a quantity, use SVR.")
        codes = np.searchsorted(self.classes_, labels)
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
            _require({*self.class_weight} <= {*self.classes_.tolist()}, "class_weight must name only classes of y")
            _require(min(self.class_weight.values(), default=1) >= 0, "class_weight must not be negative")
            return np.array([self.class_weight.get(name, 1.0) for name in self.classes_.tolist()], dtype=float)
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

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        predicted = self.predict(X)
        return float(np.average(predicted == checks.as_targets(y, len(predicted)), weights=sample_weight))


class SVR(_Estimator):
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

    def __sklearn_tags__(self) -> Any:
        return self._tags("regressor")

    def fit(self, X: Any, y: ArrayLike, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        X = self._validate_fit_input(X)
        targets = checks.as_targets(y, X.shape[0]).astype(float)
        weights = checks.as_weights(sample_weight, X.shape[0])
        _require(0 <= self.epsilon < np.inf, "epsilon must be finite and not negative")
        _require(str(self.solver) != "step-search", "solver must be auto, smo or newton")
        self._solve(X, weights, svr_problems(targets, self.C * weights, self.epsilon), progress)
        return self

    def predict(self, X: Any) -> Floats:
        return self._decide(X)[:, 0]

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """R squared."""
        predicted = self.predict(X)
        truth = checks.as_targets(y, len(predicted)).astype(float)
        error = np.average((truth - predicted) ** 2, weights=sample_weight)
        variance = np.average((truth - np.average(truth, weights=sample_weight)) ** 2, weights=sample_weight)
        return float(1 - error / variance if variance else error == 0)


class OneClassSVM(_Estimator):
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

    def __sklearn_tags__(self) -> Any:
        return self._tags("outlier_detector")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, progress: Progress = no_progress) -> Self:
        X = self._validate_fit_input(X)
        weights = checks.as_weights(sample_weight, X.shape[0])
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

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> NDArray[Any]:
        return self.fit(X, **options).predict(X)


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise Errors.invalid_option(f"{rule}.")
