"""Machines on leaves and in cells, against plain Python and dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from svm_service.model.untrusted import _check_forest
from svm_service.svm import leaf_fit
from svm_service.svm.cell_fit import fit_cells
from svm_service.svm.certificate import no_progress
from svm_service.svm.kernel_learning import laplace_space, learn
from svm_service.svm.leaf_fit import Booster, Shape
from svm_service.svm.solvers.likelihood import likelihood_slopes


def waves(rows, outputs=1, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.standard_normal((rows, 3)), rng.integers(2, size=rows), rng.integers(7, size=rows)])
    targets = np.column_stack([np.sin((k + 1) * X[:, 0]) + X[:, 1] * X[:, 3] for k in range(outputs)])
    return X, targets + 0.1 * rng.standard_normal(targets.shape)


def boosted(X, targets, leaves=(2, 40), trees=30, costs=None, are_classes=False):
    costs = np.ones(len(X)) if costs is None else costs
    booster = Booster(X, targets, costs, are_classes, Shape(leaves, (0.5, 1.0), 0.8, 1.0), trees, 0)
    booster.grow_to(trees, no_progress)
    return booster


def leaf_of(forest, node, row):
    while forest.first_children[node] != node:
        node = forest.first_children[node] + (row[forest.terms[node]] > forest.thresholds[node])
    return node


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 32, 33, 64, 1025, 1100]), st.integers(1, 5), st.sampled_from([2, 3, 17, 129, 256]))
def test_any_number_of_rows_reaches_the_leaves_of_a_plain_walk(rows, outputs, leaves):
    machine, _ = boosted(*waves(1500, outputs), (leaves, leaves), trees=4).solve(1e-4, no_progress)
    forest = machine.forest
    _check_forest(forest, 5)
    X = 2 * waves(rows, seed=1)[0]
    X[0, forest.terms[0]] = forest.thresholds[0]
    expected = [sum(machine.values[leaf_of(forest, root, row)] for root in forest.roots) for row in X] + machine.bias
    assert machine.decide(X) == pytest.approx(expected)
    base, by_term = machine.explain(X, X[0], np.full(rows, outputs - 1))
    assert base + by_term.sum(axis=1) == pytest.approx(expected[:, -1])


def test_the_machine_on_leaves_is_the_optimum_of_its_problem():
    X, targets = waves(400)
    costs = np.random.default_rng(0).uniform(0.2, 3, 400)
    booster = boosted(X, targets, costs=costs)
    unsolved, _ = booster.solve(1.0, no_progress)
    machine, solved = booster.solve(1e-12, no_progress)
    rows = np.column_stack([booster.sparse_rows().toarray(), np.ones(400)])
    C = booster.C * costs / costs.mean()
    errors = (targets - unsolved.decide(X))[:, 0]
    penalty = np.diag([1.0] * (rows.shape[1] - 1) + [0.0])
    best = np.linalg.solve(penalty + 2 * rows.T @ (C[:, None] * rows), 2 * rows.T @ (C * errors))
    assert np.abs(rows @ best).max() > 1e-3
    assert (machine.decide(X) - unsolved.decide(X))[:, 0] == pytest.approx(rows @ best, abs=1e-5)
    objective = best[:-1] @ best[:-1] / 2 + C @ (errors - rows @ best) ** 2
    assert solved.objectives[0] == pytest.approx(objective, rel=1e-4)


def test_the_trees_of_a_long_table_learn_from_every_row(monkeypatch):
    for name in ("_MAX_WINDOW", "MAX_GROWN_ON", "MAX_SOLVED_ROWS"):
        monkeypatch.setattr(leaf_fit, name, 300)
    X = np.indices((10, 20), float).reshape(2, -1).T.repeat(6, axis=0)
    targets = np.random.default_rng(0).standard_normal(200).repeat(6)[:, None]  # any 300 rows miss a sixth of them
    machine, _ = boosted(X, targets, (200, 256), trees=600).solve(1e-4, no_progress)
    assert np.std(machine.decide(X) - targets) < 0.15


def test_many_classes_are_learned_as_well_as_by_a_tree_for_each():
    X, sums = waves(5000)
    codes = (3 * sums[:, 0]).round().astype(int) % 9
    targets = np.where(np.equal.outer(codes, np.arange(9)), 1.0, -1.0)
    machine, _ = boosted(X[:4000], targets[:4000], (16, 64), 200, are_classes=True).solve(1e-4, no_progress)
    peer = HistGradientBoostingClassifier(max_iter=40, random_state=0).fit(X[:4000], codes[:4000])
    ours = log_loss(codes[4000:], softmax(4 * machine.decide(X[4000:]), axis=1))
    assert ours < log_loss(codes[4000:], peer.predict_proba(X[4000:]))


@pytest.mark.parametrize("fault", ["loop", "shared child", "other tree", "even size"])
def test_a_forest_that_would_send_a_compiled_loop_astray_is_refused(fault):
    forest = boosted(*waves(300), (8, 8), trees=2).solve(1e-4, no_progress)[0].forest
    children, roots = forest.first_children.copy(), forest.roots.copy()
    inner = np.flatnonzero(children != np.arange(len(children)))
    if fault == "loop":
        children[inner[1]] = 0
    elif fault == "shared child":
        children[0] = children[inner[1]]
    elif fault == "other tree":
        children[0] = children[roots[1]]
    else:
        roots[1] += 1
    with pytest.raises(ValueError, match="tree"):
        _check_forest(replace(forest, first_children=children, roots=roots), 5)


def in_cells(X, targets, space):
    return fit_cells(X, space, targets, np.full(len(X), 5.0), 1e-8, no_progress)


@pytest.mark.parametrize("is_learned", [False, True])
def test_cells_answer_as_their_machines_do_and_nearly_as_one_machine_on_all_rows(is_learned):
    (X, targets), (fresh, truth) = waves(2500, 2), waves(500, 2, seed=1)
    fresh[:5] *= 4
    space = learn(X, targets, 0, lambda: None, 30, 128) if is_learned else laplace_space(X)
    machine, solutions = in_cells(X, targets, space)
    assert len(machine.cells) >= 5
    assert max(solved.gaps.max() for solved in solutions) <= 1e-8
    warped = machine.warp.apply(fresh[:, machine.terms])
    cells = dict(zip(machine.leaves, machine.cells, strict=True))
    own = np.vstack([cells[leaf_of(machine.router, 0, row)].decide(row[None]) for row in warped])
    decisions = machine.decide(fresh)
    assert decisions == pytest.approx(own, abs=1e-4)
    assert np.array_equal(decisions[7:8], machine.decide(fresh[7:8]))

    def kernel(rows):
        r = space.gamma * cdist(space.warp.apply(rows), space.warp.apply(X))
        return (1 + space.coef0 * r) * np.exp(-r)

    whole = kernel(fresh) @ np.linalg.solve(kernel(X) + 0.1 * np.eye(len(X)), targets)
    assert np.std((decisions - truth)[5:]) < (1.03 if is_learned else 1.1) * np.std((whole - truth)[5:])
    base, by_term = machine.explain(fresh, X.mean(axis=0), np.ones(500, int))
    assert np.ptp(base) == 0
    assert base + by_term.sum(axis=1) == pytest.approx(decisions[:, 1], abs=1e-9)
    assert np.abs(by_term[:, [2, 4]]).mean() < 0.3 * np.abs(by_term[:, :2]).mean()


def test_many_equal_rows_make_no_large_cell():
    X = np.random.default_rng(0).integers(2, size=(6000, 1)).astype(float)
    machine, _ = in_cells(X, 3 * X, laplace_space(X))
    assert machine.comparisons < 1000
    assert machine.decide(np.array([[0.0], [1.0]]))[:, 0] == pytest.approx([0, 3], abs=0.01)


def test_the_likelihoods_slopes_are_its_finite_differences():
    rng = np.random.default_rng(0)
    Z, targets = rng.standard_normal((70, 3)), rng.standard_normal((70, 2))

    def loss(Z, log_signal, log_noise, logit):
        r = cdist(Z, Z)
        covariance = np.exp(log_signal - r) * (1 + r / (1 + np.exp(-logit))) + np.exp(log_noise) * np.eye(70)
        return (np.linalg.slogdet(covariance)[1] + np.vdot(targets, np.linalg.solve(covariance, targets)) / 2) / 2

    by_rows, *shared = likelihood_slopes(Z.astype(np.float32), targets.astype(np.float32), 1.0, np.exp(-1), 0.5)
    at, direction, step = np.array([0.0, -1.0, 0.0]), rng.standard_normal(Z.shape), 1e-6
    expected = [(loss(Z, *at + step * unit) - loss(Z, *at)) / step for unit in np.eye(3)]
    assert shared == pytest.approx(expected, rel=2e-3)
    assert np.vdot(by_rows, direction) == pytest.approx((loss(Z + step * direction, *at) - loss(Z, *at)) / step, 2e-3)
