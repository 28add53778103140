"""What auto=true decides, and what it leaves as it was given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from tests import datasets
from tests.samples import houses, table_of, tickets
from tests.service import as_csv, mixed_table
from tests.tabular import accuracy, answers, fit, messages, plane, read

pytestmark = pytest.mark.usefixtures("small_blends")


def hard_to_find(rows, seed=0):
    """One row in twenty is `yes`, and no row is likelier `yes` than `no`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 3))
    return table_of(X, np.where(rng.random(rows) < 0.25 / (1 + np.exp(2.4 - 2 * X[:, 0])), "yes", "no"))


@pytest.mark.parametrize("test_size", [0, 0.2])
def test_a_flat_plain_fit_is_said_and_auto_ranks_and_finds_the_rare_class(test_size):
    table = hard_to_find(2500)
    plain = fit(table, target="y", test_size=test_size, class_weight="none")
    assert "auto=true" in messages(plain.facts.warnings, "flat_fit")
    model = fit(table, target="y", test_size=test_size, auto=True)
    report = accuracy(model, hard_to_find(8000, seed=1))
    assert report["roc_auc"] > 0.76
    assert report["per_class"]["yes"]["recall"] > 0.3
    assert not messages(model.facts.warnings, "flat_fit")
    assert any("from a probability of" in choice for choice in model.facts.choices)
    moved = with_threshold(model, Goal(min_recall=0.8))
    assert accuracy(moved, hard_to_find(8000, seed=1))["per_class"]["yes"]["recall"] == pytest.approx(0.88, abs=0.1)
    assert not any("from a probability of" in choice for choice in moved.facts.choices)


def test_a_fit_that_ranks_is_not_called_flat():
    for table in (mixed_table(), houses(300)):
        assert not messages(fit(table, target=table.columns[-1]).facts.warnings, "flat_fit")


def test_a_class_that_is_never_said_is_named_without_held_out_rows():
    rng = np.random.default_rng(0)
    table = table_of(rng.integers(2, size=(900, 2)), rng.choice(["a", "b", "rare"], 900, p=[0.49, 0.49, 0.02]))
    assert "'rare'" in messages(fit(table, auto=True, test_size=0).facts.warnings, "class_never_predicted")


def test_whole_numbers_are_quantities_or_classes_by_their_neighbours():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 3))
    steps = (3 + X[:, 0] + 0.5 * rng.standard_normal(1500)).round().clip(1, 6).astype(int)
    assert read(table_of(X, steps), target="y", auto=True).task.name == "regression"
    assert read(table_of(X, steps), target="y").task.name == "regression"
    in_order = np.digitize(X[:, 0], [0, 0.01, 0.02, 1])  # as in Shuttle, whose middle classes are very rare
    assert read(table_of(X, in_order), target="y").task.name == "classification"
    assert read(table_of(X, steps), target="y", auto=True, categorical="y").task.name == "classification"
    assert read(table_of(*load_digits(return_X_y=True)), target="y", auto=True).task.name == "classification"


def test_a_plain_request_takes_too_many_whole_numbers_as_a_quantity():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 2))
    model = fit(table_of(X, (60 * X[:, 0]).round().astype(int)), target="y")
    assert plane(model)[0] == pytest.approx([60, 0, 0], abs=2)


def test_numbers_that_act_as_codes_become_categories():
    rng = np.random.default_rng(0)
    branch, depth, zip_code = rng.integers(100, 160, (3, 1200))
    y = rng.standard_normal(200)[branch] + depth / 20 + 0.2 * rng.standard_normal(1200)
    model = fit(pd.DataFrame({"branch": branch, "depth": depth, "zip": zip_code, "y": y}), target="y", auto=True)
    assert [feature.type for feature in model.encoder.features] == ["category", "number", "category"]
    assert model.held_out.rmse < 0.3
    assert "'branch', 'zip' as codes" in " ".join(model.facts.choices)


@pytest.mark.parametrize("given", [{"kernel": "rbf"}, {"C": 3.0, "tune": False}, {"loss": "hinge"}, {"refit": False}])
def test_what_was_given_is_kept(given):
    model = fit(mixed_table(150), auto=True, **given)
    assert model.facts.options.items() >= given.items()
    assert model.facts.given == given | {"auto": True}
    assert (model.facts.parts is None) == ("refit" not in given)
    assert not messages(model.facts.warnings, "option_unused")


def test_text_alone_gets_a_linear_machine_and_anomalies_a_kernel():
    model = fit(tickets(), auto=True)
    assert (model.facts.options["kernel"], model.held_out.accuracy) == ("linear", 1)
    odd = fit(houses(300), auto=True, task="anomaly")
    assert answers(odd, [[100, 50, 250_000], [100, 50, 9e6]], "label") == ["normal", "anomaly"]


def test_a_title_and_a_body_share_their_words():
    rng = np.random.default_rng(0)
    topics = rng.integers(4, size=2400)

    def texts(length):
        words = np.where(rng.random((2400, length)) < 0.3, topics[:, None], rng.integers(4, size=(2400, length)))
        names = rng.integers(60, size=words.shape) * 4 + words
        return [" ".join(vocabulary[row]) for row in names]

    vocabulary = np.array(["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 6)) for _ in range(240)])
    table = pd.DataFrame({"title": texts(5), "body": texts(8), "y": [f"t{topic}" for topic in topics]})
    joined = TfidfVectorizer().fit_transform(table["title"] + " " + table["body"])
    peer = LinearSVC().fit(joined[:600], topics[:600]).score(joined[600:], topics[600:])
    assert fit(table[:600], test_file=table[600:], target="y", auto=True).held_out.accuracy > peer - 0.01


def test_squared_loss_is_ridge_regression():
    table = houses(200)
    X = table[["area", "age"]]
    ridge = Ridge(alpha=1 / (2 * 0.01)).fit((X - X.mean()) / X.std(ddof=0), table["price"])
    model = fit(table, target="price", loss="squared", C=0.01, test_size=0)
    assert plane(model)[0, :2] == pytest.approx(ridge.coef_ / X.std(ddof=0).to_numpy(), rel=1e-3)


@pytest.mark.parametrize("options", [{"kernel": "rbf", "tune": True}, {"kernel": "learned"}, {}])
def test_squared_loss_classifies_several_classes(options):
    assert fit(mixed_table(), loss="squared", **options).held_out.log_loss < 0.75


@pytest.mark.parametrize("options", [{"refit": True}, {"refit": True, "kernel": "rbf"}, {"auto": True}])
def test_a_refit_learns_the_latest_rows_and_keeps_the_earlier_fits_score(options):
    rng = np.random.default_rng(0)
    shop = np.where(np.arange(500) < 420, rng.choice(["a", "b"], 500), "opened late")
    y = pd.Series(shop).map({"a": 0, "b": 5, "opened late": 20}) + rng.standard_normal(500)
    table = pd.DataFrame({"day": np.arange(500), "shop": shop, "y": y.round(2)})
    asked = {"target": "y", "time": "day"} | options
    refitted, scored = fit(table, **asked), fit(table, **asked | {"refit": False})
    assert refitted.held_out.rmse == pytest.approx(scored.held_out.rmse, rel=1e-6)
    assert refitted.held_out.rmse > 10
    assert (refitted.facts.rows.train, refitted.held_out.scored_fit.train_rows) == (500, 400)
    assert scored.held_out.scored_fit is None
    assert answers(refitted, [{"shop": "opened late"}], "value") == pytest.approx([20], abs=1)


def test_the_job_says_what_was_chosen_and_like_keeps_the_switch(server, name):
    job = server.train(as_csv(tickets()), model=name, auto=True)
    assert job["choices"][0] == "It reads 'message' as free text."
    assert server.get("/accuracy", params={"model": name}).json()["scored_fit"]["train_rows"] == 120
    again = server.train(as_csv(tickets()), model=name, like="active", activate="if_better")
    assert again["choices"] == job["choices"]
    assert not again["activated"]  # the refit has seen every row, so none is left to compare on


def test_a_preview_names_the_leak_in_bike_hour(server):
    table = datasets.path("regression/bike-hour.csv").read_bytes()
    for fields, columns in (({}, ["registered", "casual"]), ({"ignore": "casual,registered"}, [])):
        preview = server.post("/preview", files={"file": table}, data={"target": "cnt", "auto": "true"} | fields).json()
        assert [name for w in preview["warnings"] if w["code"] == "possible_leak" for name in w["columns"]] == columns


@pytest.mark.parametrize("seed", range(5))
def test_a_small_count_is_a_quantity_and_codes_as_skewed_are_classes(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((600, 4))
    counts = rng.poisson(np.exp(-0.9 + 0.6 * X[:, 0]))
    assert read(table_of(X, counts), target="y", auto=True).task.name == "regression"
    many = rng.standard_normal((4000, 4))
    claims = rng.poisson(np.exp(-2.2 + 0.8 * many[:, 0]))
    assert read(table_of(many, claims), target="y", auto=True).task.name == "regression"
    codes = rng.choice(5, 600, p=[0.6, 0.25, 0.09, 0.04, 0.02])
    X = rng.standard_normal((600, 12)) + 2 * rng.standard_normal((5, 12))[codes]
    assert read(table_of(X, codes), target="y", auto=True).task.name == "classification"


def test_a_long_table_of_text_is_refitted_with_its_first_encoder(monkeypatch):
    monkeypatch.setattr("svm_service.training.rows._ROWS_FOR_VOCABULARY", 100)
    model = fit(tickets(300), auto=True)
    assert (model.facts.rows.train, len(model.trained_on), model.task.suspects.checked) == (300, 300, 300)
    assert model.encoder.terms == fit(tickets(300), auto=True, refit=False).encoder.terms
    assert answers(model, tickets(300), "label") == tickets(300)["topic"].tolist()
