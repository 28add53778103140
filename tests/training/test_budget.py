import itertools

import numpy as np
import pytest

from app.errors import BadData
from app.training import budget, pipeline
from tests import datasets
from tests.samples import table_of
from tests.tabular import answers, fit, messages


@pytest.mark.parametrize("options", [{"kernel": "auto"}, {"kernel": "rbf", "folds": 3}, {"task": "regression"}])
def test_a_spent_budget_still_gives_a_calibrated_model_and_says_what_it_cut(options):
    X, y = datasets.nonlinear(12_000)
    model = fit(table_of(X, y), target="y", budget=1e-3, **options)
    message = messages(model.facts.warnings, "budget_cut")
    assert f"certificate cover {model.facts.rows.train:,} of the 9,600" in message
    assert model.facts.solver.converged
    if "task" in options:
        assert model.held_out.coverage == pytest.approx(0.9, abs=0.03)
    else:
        bins = model.held_out.reliability
        assert np.average([abs(b.predicted - b.observed) for b in bins], weights=[b.rows for b in bins]) < 0.04


def test_an_ample_budget_cuts_nothing():
    X, y = datasets.nonlinear(4000)
    free, within = (fit(table_of(X, y), target="y", kernel="rbf", **more) for more in ({}, {"budget": 1e6}))
    assert not messages(within.facts.warnings, "budget_cut")
    asked = (X[:9], "probabilities")
    assert answers(within, *asked, probabilities=True) == answers(free, *asked, probabilities=True)


@pytest.mark.parametrize("ticks", [30, 300, 1500])
def test_a_race_may_be_stopped_anywhere(monkeypatch, ticks):
    clock = itertools.count()
    for module in (budget, pipeline):
        monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": clock.__next__}))
    model = fit(table_of(*datasets.nonlinear(600)), target="y", kernel="auto", budget=ticks)
    assert "the race stopped" in messages(model.facts.warnings, "budget_cut")
    assert model.held_out.accuracy > 0.55


def test_a_hopeless_fit_is_not_begun():
    with pytest.raises(BadData, match=r"would take about .* `budget`"):
        fit(table_of(*datasets.nonlinear(100_000)), target="y", kernel="rbf", time_limit=0.01)
