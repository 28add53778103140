"""Awkward problems, checked against Clarabel, an independent quadratic programming solver."""

import clarabel
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_distances, pairwise_kernels

from svm_service import SVM, SVR, OneClassSVM
from tests.datasets import synthetic

pytestmark = pytest.mark.filterwarnings("ignore::svm_service.svm.estimator.ConvergenceWarning")
QUIRKS = ["unscaled", "offset", "rare class", "repeated rows", "empty rows", "one-hot", "separable"]


@st.composite
def problems(draw, quirks=QUIRKS):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, columns = draw(st.integers(4, 80)), draw(st.sampled_from([1, 2, 5, 12, 100]))
    chosen = draw(st.sets(st.sampled_from(quirks)))
    X = rng.standard_normal((rows, columns))
    merit = X @ rng.standard_normal(columns) + ("separable" not in chosen) * rng.standard_normal(rows)
    y = np.where(merit > (np.sort(merit)[-2] if "rare class" in chosen else np.median(merit)), 1.0, -1.0)
    if "unscaled" in chosen:
        X *= 10 ** rng.uniform(-2, 3, columns)
    if "offset" in chosen:
        X += 1000
    if "one-hot" in chosen:
        X = np.column_stack([X, np.eye(3)[rng.integers(3, size=rows)]])
    if "repeated rows" in chosen:
        X[: rows // 3] = X[-1]
    if "empty rows" in chosen:
        X[rng.random(rows) < 0.3] = 0
    return X, y


def minimise(P, q, A, b, cones):
    options = clarabel.DefaultSettings()
    options.verbose, options.tol_gap_abs, options.tol_gap_rel = False, 1e-12, 1e-10
    solution = clarabel.DefaultSolver(sparse.triu(P).tocsc(), q, sparse.csc_matrix(A), b, cones, options).solve()
    assume(str(solution.status) == "Solved")
    return np.array(solution.x)


def objective(X, y, C, w, b):
    return w @ w / 2 + C * np.maximum(0, 1 - y * (X @ w + b)).sum()


def best_objective(X, y, C):
    """The objective at Clarabel's own w and b, which no optimum can exceed."""
    n, d = X.shape
    A = np.block([[-y[:, None] * X, -y[:, None], -np.eye(n)], [np.zeros((n, d + 1)), -np.eye(n)]])
    P, q = sparse.diags(np.r_[np.ones(d), np.zeros(n + 1)]), np.r_[np.zeros(d + 1), np.full(n, C)]
    x = minimise(P, q, A, np.r_[-np.ones(n), np.zeros(n)], [clarabel.NonnegativeConeT(2 * n)])
    return objective(X, y, C, x[:d], x[d])


def check(svm, X, y):
    assert svm.objective_ == pytest.approx(
        objective(X, y, svm.C, svm.coef_[0], svm.intercept_[0]), rel=1e-6, abs=1e-9 * svm.C
    )
    assert svm.objective_ * (1 - svm.gap_) <= best_objective(X, y, svm.C) * (1 + 1e-9)
    assert svm.converged_ == (svm.gap_ <= 1e-6)


@settings(max_examples=200)
@given(problems(), st.integers(-4, 6))
def test_newton_reaches_the_optimum(problem, exponent):
    svm = SVM(C=10.0**exponent, solver="newton").fit(*problem)
    check(svm, *problem)
    assert svm.converged_


@settings(max_examples=80)
@given(problems(QUIRKS[2:]), st.integers(-4, 2))
def test_smo_reaches_the_optimum(problem, exponent):
    svm = SVM(C=10.0**exponent, solver="smo").fit(*problem)
    check(svm, *problem)
    assert svm.converged_


@settings(max_examples=12)
@given(problems(), st.integers(0, 6))
def test_smo_never_claims_more_than_it_reached(problem, exponent):
    check(SVM(C=10.0**exponent, solver="smo").fit(*problem), *problem)


@settings(max_examples=60)
@given(problems(QUIRKS[2:]), st.sampled_from(["rbf", "poly"]), st.integers(-2, 2))
def test_kernel_objective_meets_the_dual_optimum(problem, kernel, exponent):
    (X, y), C = problem, 10.0**exponent
    n, gamma = len(y), 1 / X.shape[1]
    K = pairwise_kernels(X, metric=kernel, gamma=gamma, degree=3, coef0=1, filter_params=True)
    optimum = dual_optimum(K, y, np.full(n, C), np.ones(n))
    svm = SVM(C=C, kernel=kernel, gamma=gamma, coef0=1).fit(X, y)
    assert svm.converged_
    assert svm.objective_ * (1 - svm.gap_) - 1e-7 * optimum <= optimum <= svm.objective_ * (1 + 1e-7)
    # The stored machine is the one that was certified.
    hinge = np.maximum(0, 1 - y * svm.decision_function(X)).sum()
    assert svm.objective_ == pytest.approx(2 / svm.margin_**2 + C * hinge, rel=1e-6)


def test_the_shortcuts_for_tall_data_keep_the_optimum():
    X, y = synthetic(30_000, 8)
    newton, smo = SVM(solver="newton").fit(X, y), SVM(solver="smo").fit(X, y)
    assert newton.converged_
    assert smo.converged_
    assert newton.objective_ == pytest.approx(smo.objective_, rel=2e-6)


def dual_optimum(K, y, C, margins, total=0.0):
    n, Q = len(y), K * np.outer(y, y)
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(2 * n)]
    alpha = minimise(Q, -margins, np.vstack([y, -np.eye(n), np.eye(n)]), np.r_[total, np.zeros(n), C], cones)
    return alpha @ margins - alpha @ Q @ alpha / 2


def check_bounds(svm, optimum):
    slack = 1e-6 * abs(optimum) + 1e-9
    assert svm.converged_
    assert svm.objective_ - svm.gap_ * abs(svm.objective_) - slack <= optimum <= svm.objective_ + slack


def kernel_matrix(X, kernel):
    if kernel == "laplace":
        return np.exp(-0.3 * pairwise_distances(X, metric="minkowski"))
    return pairwise_kernels(X, metric=kernel, gamma=0.3, filter_params=True)


def widened(X):
    """The same rows among so many empty columns that they take the solvers for wide data."""
    return sparse.hstack([X, sparse.csr_array((len(X), 4000))])


KERNELS = st.sampled_from(["linear", "rbf", "laplace"])


@settings(max_examples=80)
@given(problems(QUIRKS[2:]), KERNELS, st.integers(-2, 2), st.booleans())
def test_weighted_and_sparse_classes_meet_the_dual_optimum(problem, kernel, exponent, is_wide):
    X, y = problem
    weights = np.random.default_rng(len(y)).uniform(0.1, 3, len(y))
    svm = SVM(C=10.0**exponent, kernel=kernel, gamma=0.3).fit(widened(X) if is_wide else X, y, sample_weight=weights)
    check_bounds(svm, dual_optimum(kernel_matrix(X, kernel), y, svm.C * weights, np.ones(len(y))))


@settings(max_examples=100)
@given(problems(QUIRKS[2:]), KERNELS, st.integers(-2, 2), st.sampled_from([0, 0.1, 5]), st.booleans())
def test_regression_meets_the_dual_optimum(problem, kernel, exponent, epsilon, is_wide):
    X, signs = problem
    targets, n = X[:, 0] + signs, len(X)
    rows = widened(X) if is_wide else X
    svr = SVR(C=10.0**exponent, kernel=kernel, gamma=0.3, epsilon=epsilon).fit(rows, targets)
    sides = np.repeat([1.0, -1.0], n)
    margins = sides * np.tile(targets, 2) - epsilon
    check_bounds(svr, dual_optimum(np.tile(kernel_matrix(X, kernel), (2, 2)), sides, np.full(2 * n, svr.C), margins))
    loss = np.maximum(np.abs(svr.predict(rows) - targets) - epsilon, 0).sum()
    assert svr.objective_ == pytest.approx(2 / svr.margin_**2 + svr.C * loss, rel=1e-5, abs=1e-6 * svr.C)


@settings(max_examples=50)
@given(problems(QUIRKS[2:]), st.sampled_from(["rbf", "laplace"]), st.sampled_from([0.05, 0.5, 1]))
def test_one_class_meets_the_dual_optimum(problem, kernel, nu):
    X, ones = problem[0], np.ones(len(problem[0]))
    svm = OneClassSVM(nu=nu, kernel=kernel, gamma=0.3).fit(X)
    check_bounds(svm, dual_optimum(kernel_matrix(X, kernel), ones, ones, 0 * ones, nu * len(X)))
