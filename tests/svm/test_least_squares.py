"""Squared loss, against Clarabel and against the linear system that defines its optimum."""

import clarabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from svm_service.svm.fit import SolverConfig, fit_machine
from svm_service.svm.kernels import Kernel
from svm_service.svm.problem import least_squares_problems
from tests.svm.test_certificates import minimise, problems


@settings(max_examples=60)
@given(problems(), st.integers(-4, 3), st.booleans())
def test_a_linear_fit_is_within_its_gap_of_the_optimum(problem, exponent, is_sparse):
    X, targets = problem
    n, d = X.shape
    C = 10.0**exponent * np.linspace(0.5, 2, n)

    def objective(w, b):
        return w @ w / 2 + C @ (targets - X @ w - b) ** 2

    P = sparse.diags(np.r_[np.ones(d), 0, 2 * C])
    best = minimise(P, np.zeros(d + 1 + n), np.c_[X, np.ones(n), np.eye(n)], targets, [clarabel.ZeroConeT(n)])
    rows = sparse.csr_array(X) if is_sparse else X
    fit = fit_machine(rows, least_squares_problems(targets, C), SolverConfig(Kernel(), 1e-6))
    assert fit.objective == pytest.approx(objective(fit.machine.weights[0], fit.machine.bias[0]), rel=1e-6)
    assert fit.objective * (1 - fit.gap) <= objective(best[:d], best[d]) * (1 + 1e-7)
    assert fit.converged


@pytest.mark.parametrize(("rows", "C"), [(30, 1.0), (900, 1e4), (2500, 100.0)])
def test_a_kernel_fit_is_the_solution_of_its_system_on_any_number_of_threads(rows, C):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 4))
    X[:5] = X[-1]
    targets = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(rows) + 3
    K = rbf_kernel(X, gamma=0.3)
    system = np.block([[K + np.eye(rows) / (2 * C), np.ones((rows, 1))], [np.ones(rows), 0]])
    *multipliers, bias = np.linalg.solve(system, np.r_[targets, 0])
    expected = K @ multipliers + bias
    best = multipliers @ K @ multipliers / 2 + C * ((targets - expected) ** 2).sum()
    one, two = (
        fit_machine(
            X, least_squares_problems(targets, np.full(rows, C)), SolverConfig(Kernel("rbf", 0.3), 1e-8, threads=n)
        )
        for n in (1, 2)
    )
    assert one.converged
    assert one.objective == pytest.approx(best, rel=1e-7)
    assert one.machine.decide(X)[:, 0] == pytest.approx(expected, abs=1e-3)
    assert np.array_equal(one.machine.coefficients, two.machine.coefficients)
