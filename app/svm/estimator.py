"""The importable estimator: any number of classes, one against one, with scikit-learn's habits."""

import inspect
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from app.errors import BadData
from app.machine_limits import usable_cores
from app.model.machine import (
    Floats,
    Ints,
    Kernel,
    KernelMachine,
    LinearMachine,
    Machine,
    class_pairs,
    classify,
)
from app.svm import newton, smo, step_search
from app.svm.problem import Problem, Progress, Solution, no_progress

_BLAS = ThreadpoolController()
_NEWTON_MAX_SIDE = 4000  # Newton factorises a square matrix on the table's shorter side


@dataclass(frozen=True)
class _Pair:
    rows: Ints
    y: Floats
    solution: Solution


class SVM:
    """A soft-margin support vector classifier that certifies its own optimality.

    After `fit`: `classes_`, `intercept_`, `coef_` (linear kernel), `support_`, `objective_`,
    `gap_`, `converged_`, `n_iter_`, `margin_` and `solver_`. With several class pairs the
    objective is their sum, and the gap and the margin are the worst.
    """

    def __init__(
        self,
        C: float = 1.0,
        kernel: Literal["linear", "rbf", "poly"] = "linear",
        gamma: float | Literal["scale", "auto"] = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        solver: Literal["auto", "smo", "newton", "step-search"] = "auto",
        class_weight: Literal["balanced", "none"] | None = None,
        tolerance: float | None = None,
        cache_mb: int = 256,
        threads: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.C, self.kernel, self.gamma, self.degree, self.coef0 = C, kernel, gamma, degree, coef0
        self.solver, self.class_weight, self.tolerance = solver, class_weight, tolerance
        self.cache_mb, self.threads, self.warm_start = cache_mb, threads, warm_start

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(SVM).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise BadData("invalid_option", f"SVM has no parameter {unknown[0]!r}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it is installed.
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def fit(self, X: ArrayLike, y: ArrayLike, progress: Progress = no_progress) -> Self:
        """`progress` is told the share done every so often, and may raise to stop the fit."""
        started = time.perf_counter()
        X, labels = _matrix(X), np.asarray(y)
        if labels.shape != (len(X),):
            raise BadData("invalid_data", f"X has {len(X)} rows, but y has shape {labels.shape}.")
        self.classes_ = np.unique(labels)
        codes = np.searchsorted(self.classes_, labels)
        self._resolve(X)
        # The matrices are small or thin, so BLAS threads would only compete with ours.
        with _BLAS.limit(limits=1), np.errstate(all="ignore"):
            pairs = self._solve_pairs(X, codes, progress)
        solutions = [pair.solution for pair in pairs]
        self.objective_ = sum(solution.primal.objective for solution in solutions)
        if not np.isfinite(self.objective_):
            raise BadData("overflow", "The values are too large to compute with. Scale the columns.")
        self.gap_ = max(solution.gap for solution in solutions)
        self.converged_ = self.gap_ <= self.tolerance_
        self.n_iter_ = sum(solution.iterations for solution in solutions)
        norm = max(solution.primal.norm for solution in solutions)
        self.margin_ = 2 / norm if norm > 0 else float("inf")
        self.machine_ = self._assemble(X, codes, pairs)
        self.intercept_ = self.machine_.bias
        self._previous = (codes, pairs) if self.warm_start else None
        self.seconds_ = time.perf_counter() - started
        if not self.converged_ and self.solver_ != "step-search":
            warnings.warn(f"The solver stopped at a duality gap of {self.gap_:.2g}.", ConvergenceWarning, 2)
        return self

    @property
    def coef_(self) -> Floats:
        if not isinstance(self.machine_, LinearMachine):
            raise AttributeError("coef_ exists only with the linear kernel")
        return self.machine_.weights

    def decision_function(self, X: ArrayLike) -> Floats:
        """One column for each class pair, positive for its later class; a vector for two classes."""
        decisions = self._fitted().decide(_matrix(X, self.n_features_in_))
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        winners, _ = classify(self._fitted(), _matrix(X, self.n_features_in_), len(self.classes_))
        return self.classes_[winners]

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        return float(np.mean(self.predict(X) == np.asarray(y)))

    def _fitted(self) -> Machine:
        if not hasattr(self, "machine_"):
            raise BadData("not_fitted", "This SVM is not fitted yet. Call fit first.")
        return self.machine_

    def _resolve(self, X: Floats) -> None:
        """Check the parameters, and settle those that depend on the data."""
        linear, n_classes = self.kernel == "linear", len(self.classes_)
        self.tolerance_ = default_tolerance(self.kernel) if self.tolerance is None else self.tolerance
        gamma = self.gamma
        if gamma == "auto":
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            gamma = 1.0 if linear else scale_gamma(X)
        rules = {
            "y must hold at least two classes": n_classes >= 2,
            "C must be positive and finite": 0 < self.C < np.inf,
            "gamma must be positive, 'scale' or 'auto'": not isinstance(gamma, str) and gamma > 0,
            "degree must be a whole number from 1": self.degree == int(self.degree) >= 1,
            "coef0 must not be negative, or the problem is not convex": self.coef0 >= 0,
            "tolerance must lie between 0 and 1": 0 < self.tolerance_ < 1,
            "kernel must be linear, rbf or poly": self.kernel in ("linear", "rbf", "poly"),
            "class_weight must be None or 'balanced'": self.class_weight in (None, "none", "balanced"),
            "solver must be auto or smo, or with the linear kernel newton or step-search": (
                self.solver in ("auto", "smo") or (linear and self.solver in ("newton", "step-search"))
            ),
            f"step-search takes two classes, not {n_classes}. Use solver=auto": (
                self.solver != "step-search" or n_classes == 2
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise BadData("invalid_option", f"{rule}.")
        self.n_features_in_ = X.shape[1]
        self.kernel_ = Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))
        self.solver_: str = self.solver
        if self.solver == "auto":
            self.solver_ = "newton" if linear and min(X.shape) <= _NEWTON_MAX_SIDE else "smo"

    def _solve_pairs(self, X: Floats, codes: Ints, progress: Progress) -> list[_Pair]:
        counts = np.bincount(codes)
        class_C = np.full(len(counts), float(self.C))
        if self.class_weight == "balanced":
            class_C *= len(codes) / (len(counts) * counts)
        pairs = class_pairs(len(counts))
        threads = self.threads or usable_cores()
        # Newton's short steps hold the interpreter lock too often to gain from threads.
        at_once = 1 if self.solver_ == "newton" and len(X) < 5000 * len(counts) else min(threads, len(pairs))
        members = [np.flatnonzero(codes == code) for code in range(len(counts))] if len(pairs) > 1 else []
        sizes = np.array([counts[a] + counts[b] for a, b in pairs])
        shares, done = sizes / sizes.sum(), np.zeros(len(pairs))
        previous = getattr(self, "_previous", None)
        if not (self.warm_start and previous and np.array_equal(previous[0], codes)):
            previous = None

        def solve(number: int) -> _Pair:
            def report(fraction: float) -> None:
                done[number] = fraction
                progress(min(float(shares @ done), 1.0))

            earlier, later = pairs[number]
            rows = np.concatenate([members[earlier], members[later]]) if members else np.arange(len(X))
            own = codes[rows] if members else codes
            y = np.where(own == later, 1.0, -1.0)
            problem = Problem(X[rows] if members else X, y, class_C[own], self.tolerance_)
            start = previous[1][number].solution if previous else None
            solution = self._solve(problem, report, start, threads, self.cache_mb * 2**20 // at_once)
            report(1.0)
            return _Pair(rows, y, solution)

        if at_once == 1:
            return [solve(number) for number in range(len(pairs))]
        largest_first = np.argsort(-sizes, kind="stable").tolist()
        with ThreadPoolExecutor(at_once) as pool:
            solved = dict(zip(largest_first, pool.map(solve, largest_first), strict=True))
        return [solved[number] for number in range(len(pairs))]

    def _solve(
        self, problem: Problem, progress: Progress, start: Solution | None, threads: int, cache_bytes: int
    ) -> Solution:
        if self.solver_ == "step-search":
            return step_search.solve(problem, progress)
        if self.solver_ == "smo":
            alpha = None if start is None else start.alpha
            return smo.solve(problem, self.kernel_, progress, alpha, threads, cache_bytes)
        guess = None
        if start is not None and start.weights is not None and len(start.weights) == self.n_features_in_:
            guess = np.append(start.weights, start.primal.bias)
        return newton.solve(problem, progress, guess)

    def _assemble(self, X: Floats, codes: Ints, pairs: list[_Pair]) -> Machine:
        bias = np.array([pair.solution.primal.bias for pair in pairs])
        supports = np.zeros(len(X), dtype=bool)
        for pair in pairs:
            supports[pair.rows[pair.solution.alpha > 0]] = True
        self.support_ = np.flatnonzero(supports)
        if self.kernel == "linear":
            return LinearMachine(np.array([pair.solution.weights for pair in pairs]), bias)
        n_classes = len(self.classes_)
        kept = self.support_[np.argsort(codes[self.support_], kind="stable")]
        place = np.empty(len(X), dtype=np.intp)
        place[kept] = np.arange(len(kept))
        coefficients = np.zeros((len(kept), n_classes - 1))
        for (earlier, later), pair in zip(class_pairs(n_classes), pairs, strict=True):
            used = pair.solution.alpha > 0
            signed = (pair.solution.alpha * pair.y)[used] * pair.solution.primal.stretch
            coefficients[place[pair.rows[used]], np.where(signed > 0, earlier, later - 1)] = signed
        counts = np.bincount(codes[kept], minlength=n_classes)
        return KernelMachine(self.kernel_, X[kept], counts, coefficients, bias)


class ConvergenceWarning(UserWarning):
    """The solver ended above its tolerance; `gap_` says by how much."""


def default_tolerance(kernel: str) -> float:
    return 1e-6 if kernel == "linear" else 1e-4


def scale_gamma(X: Floats) -> float:
    """scikit-learn's gamma='scale': 1 / (columns * variance of all cells), with no copy of X."""
    mean = X.mean()
    step = max(1, 2**16 // X.shape[1])
    blocks = ((X[at : at + step] - mean).ravel() for at in range(0, len(X), step))
    variance = sum(float(np.einsum("i,i", block, block)) for block in blocks) / X.size
    return 1 / (X.shape[1] * variance) if 0 < variance < np.inf else 1.0


def _matrix(values: ArrayLike, columns: int | None = None) -> Floats:
    X = np.require(values, dtype=np.float64, requirements=["C", "W"])
    if X.ndim != 2 or X.size == 0 or columns not in (None, X.shape[1]):
        wanted = f"(rows, {columns or 'columns'})"
        raise BadData("invalid_data", f"X must have shape {wanted}, not {X.shape}.")
    flat = X.reshape(-1)
    with np.errstate(all="ignore"):
        if not np.isfinite(np.einsum("i,i", flat, flat)):
            row, column = np.unravel_index(np.argmax(np.nan_to_num(np.abs(X), nan=np.inf)), X.shape)
            raise BadData("invalid_data", f"X[{row}, {column}] is {X[row, column]}: not finite, or too large.")
    return X
