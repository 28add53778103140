import itertools
import re
import time

import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData
from svm_service.training import budget, pipeline
from tests import datasets
from tests.samples import table_of
from tests.tabular import accuracy, answers, fit, messages


@pytest.mark.parametrize("options", [{"kernel": "auto"}, {"kernel": "rbf", "folds": 3}, {"task": "regression"}])
def test_a_spent_budget_still_gives_a_calibrated_model_and_says_what_it_cut(options):
    X, y = datasets.nonlinear(15_000)
    model = fit(table_of(X[:12_000], y[:12_000]), target="y", budget=1e-3, **options)
    report = accuracy(model, table_of(X[12_000:], y[12_000:]))
    message = messages(model.facts.warnings, "budget_cut")
    assert f"certificate cover {model.facts.rows.train:,} of the 9,600" in message
    assert model.facts.solver.converged
    if "task" in options:
        assert report["coverage"] == pytest.approx(0.9, abs=0.03)
    else:
        bins = pd.DataFrame(report["reliability"])
        assert np.average(abs(bins["predicted"] - bins["observed"]), weights=bins["rows"]) < 0.04


def test_a_spent_budget_encodes_and_scores_few_texts_and_gives_the_true_time():
    rng = np.random.default_rng(0)
    y = rng.choice(["red", "green", "blue"], 10_000)
    table = pd.DataFrame({"said": [f"it was {colour} at {k}" for k, colour in enumerate(y)], "y": y})
    started = time.monotonic()
    model = fit(table, target="y", text="said", budget=1e-3)
    seconds = time.monotonic() - started
    message = messages(model.facts.warnings, "budget_cut")
    assert 1e-3 < float(re.search(r"Training took ([\d.]+) s, on a budget of 0.001 s", message)[1]) <= seconds + 0.05
    assert f"cover {model.facts.rows.train:,} of the 8,000 training rows" in message
    assert f"{model.held_out.total:,} of the 2,000 held-out rows were scored" in message
    assert len(model.trained_on) < 2100
    assert model.held_out.accuracy == 1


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
    model = fit(table_of(*datasets.nonlinear(300)), target="y", kernel="auto", budget=ticks)
    assert "the race stopped" in messages(model.facts.warnings, "budget_cut")
    assert model.held_out.accuracy > 0.55


def test_a_hopeless_fit_is_not_begun():
    with pytest.raises(BadData, match=r"would take about .* `budget`"):
        fit(table_of(*datasets.nonlinear(100_000)), target="y", kernel="rbf", time_limit=0.01)
