"""The answers of a default request can be used as they are."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from svm_service.dataset.splits import Splitter
from svm_service.errors import BadData
from tests.service import FLOWER, IRIS, IRIS3, problem
from tests.tabular import accuracy, answers, fit, messages, read, scored, to_onnx
from tests.training.test_honest_scores import either


@pytest.mark.parametrize("share", [0.04, 0.25])
def test_a_rare_class_is_ranked_and_found(share):
    rng = np.random.default_rng(0)
    is_yes = rng.random(9000) < share
    X = (rng.standard_normal((9000, 6)) + 0.2 * is_yes[:, None]).round(3)
    table = pd.DataFrame(X).add_prefix("v").assign(y=np.where(is_yes, "yes", "no"))
    model = fit(table[:4000], target="y", test_size=0)
    report = accuracy(model, table[4000:])
    peer = roc_auc_score(is_yes[4000:], LogisticRegression().fit(X[:4000], is_yes[:4000]).decision_function(X[4000:]))
    assert (report["roc_auc"] > peer - 0.01, report["per_class"]["yes"]["recall"] > 0.1) == (True, True)
    assert (model.facts.solver.converged, model.facts.options["kernel"]) == (True, "linear")


@either
@pytest.mark.parametrize(("spread", "seed"), [(0.5, 0), (1.0, 1), (1.0, 2)])
def test_totals_include_the_tail(small_blends, auto, spread, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2000, 2)).round(3)
    costs = (500 * np.exp(spread * (0.6 * X[:, 0] + 0.8 * rng.standard_normal(2000)))).round(2)
    costs[:3] = 400_000, 500_000, 600_000
    model = fit(pd.DataFrame(X).add_prefix("v").assign(cost=costs), target="cost", auto=auto)
    values = np.array(answers(model, X, "value"))
    assert (values.sum(), values.min() >= 0) == (pytest.approx(costs.sum(), rel=0.1), True)
    assert (model.facts.rows.skipped, model.facts.rows.test) == (0, 400)
    assert np.corrcoef(values, X[:, 0])[0, 1] > 0.8


@either
def test_an_absurd_cell_sets_no_scale(small_blends, auto):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2600).round(3)
    table = pd.DataFrame({"x": x, "y": np.where(x + 0.33 * rng.standard_normal(2600) > 0, "a", "b")})
    table.loc[[5, 77], "x"] = 10_000_000
    model = fit(table[:600], target="y", auto=auto)
    assert (accuracy(model, table[600:])["accuracy"] > 0.88, model.facts.rows.skipped) == (True, 0)
    assert "Line 7: 'x' is 10,000,000" in messages(model.facts.warnings, "far_value")


@either
@pytest.mark.parametrize("placeholder", [-200, -999, 9999])
def test_a_placeholder_is_a_missing_value(small_blends, auto, placeholder):
    heat = np.random.default_rng(0).normal(20, 5, 600).round(1)
    written = np.where(np.arange(600) % 20, heat, placeholder)
    model = fit(pd.DataFrame({"heat": written, "y": 3 * heat}), target="y", auto=auto)
    values = np.array(answers(model, written[:, None], "value"))
    assert np.abs(values - 3 * heat)[written == heat].mean() < 1
    assert values[0] == pytest.approx(answers(model, [[None]], "value")[0]) == pytest.approx(60, abs=8)
    (exported,) = onnxruntime.InferenceSession(to_onnx(model, "m")).run(["value"], {"input": written[:, None]})
    assert exported.ravel() == pytest.approx(values, abs=1e-4)


def test_a_placeholder_is_no_target():
    x = np.random.default_rng(0).normal(20, 5, 400).round(1)
    table = pd.DataFrame({"x": x, "y": np.where(np.arange(400) % 10, 3 * x, -999)})
    model = fit(table, target="y", test_size=0)
    assert (model.facts.rows.skipped, accuracy(model, table)["rmse"] < 1) == (40, True)


@pytest.mark.parametrize("slip", ["1900-01-01", "9999-12-31", "2203-05-01"])
def test_a_far_date_is_a_missing_value(slip):
    days = pd.date_range("2023-01-01", periods=600)
    table = pd.DataFrame(
        {"day": days.astype(str), "y": np.arange(600) / 10 + np.random.default_rng(0).normal(size=600)}
    )
    table.loc[[300, 302], "day"] = slip
    model = fit(table, target="y")
    assert (model.held_out.r2 > 0.98, slip in messages(model.facts.warnings, "far_value")) == (True, True)


def test_a_sample_keeps_enough_of_a_rare_class():
    strata = np.repeat([0, 1, 2], [100_000, 40, 3])
    assert np.bincount(strata[Splitter(strata, 0).sample(2000)]).tolist() == [1999, 30, 3]


def test_a_row_with_no_value_gets_no_answer():
    model = fit("id,x,z,y / 1,1,5,a / 2,2,,a / 3,8,1,b / 4,9,2,b", ignore="id")
    rows, _ = scored(model, "id,x,z / 7,1, / 8,, / 9,NA,?")
    assert [row["predicted_label"] for row in rows] == ["a", "", ""]
    assert "None of the model's columns has a value" in rows[1]["prediction_error"]


def test_dates_in_the_other_order_are_errors():
    days = pd.date_range("2024-01-01", periods=200)
    model = fit(pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": np.arange(200.0) + 0.5}), target="y")
    later = "day,n / 03/04/2024,1 / 03/25/2024,2 / 05/05/2024,3"
    rows, _ = scored(model, later)
    assert ["date_order" in row["prediction_error"] for row in rows] == [True, True, False]
    rows, _ = scored(model, later, date_order="mdy")
    assert [float(row["predicted_value"]) for row in rows] == pytest.approx([63.5, 84.5, 125.5], abs=3)


@pytest.mark.parametrize("last", ["colour", "weight"])
def test_a_guessed_target_that_cannot_be_predicted_fails(last):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=500).round(2), "left": rng.choice(["yes", "no"], 500)})
    table[last] = rng.choice(["red", "blue"], 500) if last == "colour" else rng.normal(size=500).round(2)
    with pytest.raises(BadData, match=rf"'{last}' was tried.*'left'") as caught:
        fit(table)
    assert caught.value.code == "target_unclear"
    assert fit(table, target=last).facts.target == last


def test_numbers_that_never_repeat_are_a_quantity():
    rows = " / ".join(f"{years}.5,{41_000 + 12_111 * years}" for years in range(10))
    assert read(f"years,pay / {rows}", target="pay").task.name == "regression"


def test_the_demo_never_answers_in_place_of_a_users_model(start):
    server = start("--demo")
    assert server.predict(FLOWER).json()["label"] == "setosa"
    server.train(IRIS3, model="flowers")
    replies = [
        server.predict(FLOWER),
        server.get("/accuracy"),
        *(server.post(path, files={"file": IRIS}) for path in ("/predict", "/accuracy")),
    ]
    assert all("'flowers'" in problem(reply, 409, "model_not_named") for reply in replies)
    assert server.predict(FLOWER, model="default").is_success
    assert server.get("/accuracy?model=default").is_success
    assert server.train(IRIS.replace(b".", b""))["activated"]  # nor does the guard protect it
    assert server.predict(FLOWER).json()["version"] == 2
