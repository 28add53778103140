"""Budgets, many classes and many columns."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

from app.errors import BadData
from app.svm import SVM, pairs
from app.training import budget
from tests import datasets
from tests.tabular import answers, fit, messages


def table_of(X, y):
    return pd.DataFrame(X.round(4)).add_prefix("v").assign(y=y)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_pairs_solved_together_match_libsvm_and_the_general_solvers(kernel, monkeypatch):
    X, y = make_blobs(400, 4, centers=20, cluster_std=3, random_state=0)
    X = X / X.std(axis=0) + 1
    together = SVM(kernel=kernel, tolerance=1e-8).fit(X, y)
    monkeypatch.setattr(pairs, "suits", lambda *_: False)
    apart = SVM(kernel=kernel, tolerance=1e-8).fit(X, y)
    assert together.objective_ == pytest.approx(apart.objective_, rel=1e-7)
    assert (together.predict(X) == SVC(kernel=kernel, tol=1e-6).fit(X, y).predict(X)).mean() > 0.99


@pytest.mark.parametrize("options", [{"kernel": "auto"}, {"kernel": "rbf", "folds": 3}, {"task": "regression"}])
def test_a_spent_budget_still_gives_a_calibrated_model_and_says_what_it_cut(options):
    X, y = datasets.nonlinear(12_000)
    model = fit(table_of(X, y), target="y", budget=1e-3, **options)
    message = messages(model.facts.warnings, "budget_cut")
    assert f"certificate cover {model.facts.rows.train:,} of the 9,600" in message
    assert model.facts.solver.converged
    assert model.task.fullest.probabilities or model.held_out.coverage == pytest.approx(0.9, abs=0.03)


def test_an_ample_budget_cuts_nothing():
    X, y = datasets.nonlinear(4000)
    free, within = (fit(table_of(X, y), target="y", kernel="rbf", **more) for more in ({}, {"budget": 1e6}))
    assert not messages(within.facts.warnings, "budget_cut")
    asked = (X[:9], "probabilities")
    assert answers(within, *asked, probabilities=True) == answers(free, *asked, probabilities=True)


@pytest.mark.parametrize("ticks", [30, 300, 1500])
def test_a_race_may_be_stopped_anywhere(monkeypatch, ticks):
    clock = itertools.count()
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": clock.__next__, "perf_counter": float}))
    model = fit(table_of(*datasets.nonlinear(600)), target="y", kernel="auto", budget=ticks)
    assert "the race stopped" in messages(model.facts.warnings, "budget_cut")
    assert model.held_out.accuracy > 0.55


def test_a_hopeless_fit_is_not_begun():
    with pytest.raises(BadData, match=r"would take about .* `budget`"):
        fit(table_of(*datasets.nonlinear(100_000)), target="y", kernel="rbf", time_limit=0.01)


def test_ten_columns_among_thousands_are_found():
    table = table_of(*datasets.few_that_matter(700, 2000, seed=7))
    model = fit(table[:200], test_file=table[200:], target="y", kernel="auto")
    assert model.held_out.accuracy > 0.94
    assert set(np.flatnonzero(model.machine.warp.scales)) >= set(range(10))
