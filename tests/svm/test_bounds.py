"""Weights with a fixed sign, and additive machines, against Clarabel."""

from dataclasses import replace

import clarabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from svm_service.svm.certificate import no_progress
from svm_service.svm.curves import AdditiveSpace, Terms
from svm_service.svm.fit import SolverConfig, fit_machine
from svm_service.svm.kernels import Kernel
from svm_service.svm.problem import class_problems, least_squares_problems
from tests.svm.test_certificates import minimise, problems

LOSSES = {
    "hinge": lambda slack: slack.clip(min=0),
    "squared_hinge": lambda slack: slack.clip(min=0) ** 2,
    "squared": np.square,
}


def problems_of(y, C, loss):
    return least_squares_problems(y, C) if loss == "squared" else class_problems(1 * (y > 0), 2, C).with_loss(loss)


def optimum(X, y, C, loss, signs):
    n, d = X.shape
    is_linear = loss == "hinge"
    margins = np.c_[y[:, None] * X, y, np.eye(n)]
    bounds = np.diag(np.r_[signs, 0, np.full(n, is_linear)])
    bounds = bounds[bounds.any(axis=1)]
    cones = [(clarabel.ZeroConeT if loss == "squared" else clarabel.NonnegativeConeT)(n)]
    cones += [clarabel.NonnegativeConeT(len(bounds))]
    P, q = sparse.diags(np.r_[np.ones(d), 0, 2 * C * (not is_linear)]), np.r_[np.zeros(d + 1), C * is_linear]
    best = minimise(P, q, -np.vstack([margins, bounds]), np.r_[-np.ones(n), np.zeros(len(bounds))], cones)
    return best[:d] @ best[:d] / 2 + C @ LOSSES[loss](1 - y * (X @ best[:d] + best[d]))


def check_certified(fit, best):
    assert fit.converged
    assert fit.objective * (1 - fit.gap) <= best * (1 + 1e-6) + 1e-9
    assert best <= fit.objective * (1 + 1e-6) + 1e-9


@settings(max_examples=80)
@given(problems(["rare class", "repeated rows", "one-hot"]), st.sampled_from(["hinge", "squared"]), st.booleans())
def test_a_bounded_linear_fit_is_within_its_gap_of_the_optimum(problem, loss, is_sparse):
    X, y = problem
    C, signs = np.linspace(0.5, 2, len(y)), np.resize([1.0, -1.0, 1.0, 0.0], X.shape[1])
    rows = sparse.csr_array(X) if is_sparse else X
    fit = fit_machine(rows, problems_of(y, C, loss), SolverConfig(Kernel(), 1e-4, signs=signs))
    (w,), (b,) = fit.machine.weights, fit.machine.bias
    assert (w * signs >= 0).all()
    assert fit.objective == pytest.approx(w @ w / 2 + C @ LOSSES[loss](1 - y * (X @ w + b)), rel=1e-6, abs=1e-9)
    check_certified(fit, optimum(X, y, C, loss, signs))


@pytest.mark.parametrize("signs", [[0, 0, 0], [1, -1, 1]], ids=["free", "bounded"])
@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_an_additive_fit_is_within_its_gap_of_the_optimum(loss, signs, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.standard_normal((150, 2)), rng.integers(2, size=150)]
    y = np.sign(np.sin(2 * X[:, 0]) + X[:, 1] ** 2 - X[:, 2] + 0.3 * rng.standard_normal(150))
    C, signs = np.ones(150), np.array(signs, float)
    terms = Terms(np.arange(3) < 2, np.arange(3), np.arange(3) == 2, np.zeros(3), np.ones(3))
    space = AdditiveSpace.learn(X, y[:, None], C[:, None], loss != "squared", terms, no_progress)
    config = replace(SolverConfig(Kernel(), 1e-5), additive=space, signs=signs)
    fit = fit_machine(X, problems_of(y, C, loss), config)
    pieces = (space.curves.hats(X) @ space.curves.lift).toarray() * space.scales
    check_certified(fit, optimum(pieces, y, C, loss, space.curves.of_weights(signs)))
    served_loss = C @ LOSSES[loss](1 - y * fit.machine.decide(X)[:, 0])
    assert 0.5 * fit.objective < served_loss < fit.objective
