import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from svm_service.model import file
from svm_service.scoring.any_model import read_untrusted
from tests import datasets
from tests.samples import tickets
from tests.tabular import accuracy, answers, fit, predict, scored, to_onnx


def machines(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"heat": rng.normal(70, 3, rows).round(2), "load": rng.gamma(3, 5, rows).round(2)})
    return frame.assign(site=rng.choice(["A", "B", "C"], rows, p=[0.9, 0.09, 0.01]), mode="auto")


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
@pytest.mark.parametrize("contamination", [0.01, 0.1])
def test_contamination_sets_the_share_flagged(kernel, contamination):
    model = fit(machines(), task="anomaly", kernel=kernel, contamination=contamination, test_size=0)
    fresh = machines(10_000, seed=1)
    rows = predict(model, fresh)["predictions"]
    flagged = sum(row["label"] == "anomaly" for row in rows)
    assert flagged == accuracy(model, fresh)["flagged"]
    assert flagged / len(fresh) == pytest.approx(contamination, abs=3 * (contamination / 1000) ** 0.5)
    assert all((row["score"] < 0) == (row["label"] == "anomaly") for row in rows)
    assert max(row["percentile"] for row in rows if row["label"] == "normal") == pytest.approx(
        100 * (1 - contamination), abs=0.2
    )


@pytest.mark.parametrize(
    "options", [{}, {"nu": 0.05}, {"gamma": 5}, {"kernel": "laplace"}, {"max_levels": 2}, {"auto": True}]
)
def test_far_and_unseen_values_are_more_unusual(options):
    model = fit(machines(), task="anomaly", **options)
    usual = {"heat": 70, "load": 12, "site": "A", "mode": "auto"}
    scores = answers(model, [usual | {"heat": heat} for heat in (85, 100, 1e3, 1e6, 1e12)], "score")
    assert np.diff(scores).max() < 0
    *known, unseen = answers(model, [usual | {"site": site} for site in "ABCZ"], "score")
    assert unseen <= min(known)
    assert unseen < 0
    for column, value in {"heat": 1e4, "load": 200, "site": "Z", "mode": "manual"}.items():
        parts = predict(model, usual | {column: value}, explain=True)["explanation"]["contributions"]
        assert min(parts, key=parts.get) == column


def test_a_label_only_scores_an_anomaly_model():
    frame = machines().assign(state=lambda frame: np.where(abs(frame["heat"] - 70) > 6, "broken", "fine"))
    labelled, plain = fit(frame, task="anomaly", target="state", folds=2), fit(machines(), task="anomaly", folds=2)
    assert answers(labelled, frame, "score") == answers(plain, machines(), "score")
    assert labelled.held_out.roc_auc > 0.85
    assert accuracy(plain, frame, target="state", positive="broken")["roc_auc"] > 0.85
    assert "roc_auc" not in accuracy(plain, machines())
    assert list(scored(plain, machines())[0][0])[4:7] == ["predicted_label", "predicted_score", "predicted_percentile"]


def gaussian(rng, rows, columns):
    return pd.DataFrame(rng.standard_normal((rows, columns)).round(4)).add_prefix("v")


@pytest.mark.parametrize(
    ("rows", "columns", "options"), [(200, 50, {}), (200, 50, {"kernel": "laplace"}), (700, 20, {"gamma": 0.3})]
)
def test_the_cut_and_the_percentiles_hold_for_fresh_rows(rows, columns, options):
    rng = np.random.default_rng(0)
    models = [fit(gaussian(rng, rows, columns), task="anomaly", **options) for _ in range(5)]
    percentiles = np.ravel([answers(model, rng.standard_normal((500, columns)), "percentile") for model in models])
    assert 0.025 < np.mean(percentiles > 95) < 0.08
    assert 44 < percentiles.mean() < 55


def test_categories_that_are_often_new_are_allowed_for():
    def visits(seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"seconds": rng.normal(60, 9, 800), "page": [f"p{k}" for k in rng.zipf(1.4, 800)]})

    model = fit(visits(0), task="anomaly", features="seconds,page")
    assert 0.02 < accuracy(model, visits(1))["flagged"] / 800 < 0.09


@pytest.mark.parametrize("far", [[1e6], [-1e50], [1e6] * 12])
@pytest.mark.parametrize(
    "options", [{}, {"kernel": "laplace"}, {"scale": "minmax"}, {"scale": "none"}, {"auto": True}], ids=str
)
def test_far_values_do_not_blind_a_column(far, options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"amount": [*rng.normal(100, 10, 700 - len(far)), *far], "items": rng.normal(5, 1, 700)})
    model = fit(table, task="anomaly", test_size=0, **options)
    rows = [{"amount": amount, "items": 5} for amount in (100, 160, 5000, far[0])]
    assert answers(model, rows, "label") == ["normal", "anomaly", "anomaly", "anomaly"]
    assert abs(predict(model, rows[0], explain=True)["explanation"]["contributions"]["amount"]) < 1


@pytest.mark.parametrize("usual", [0.0, 100.0])
def test_one_far_value_blinds_neither_a_flat_column_nor_a_tiny_contamination(usual):
    table = machines(300).assign(fee=[usual] * 299 + [1e6])
    model = fit(table, task="anomaly", test_size=0, contamination=0.001)
    assert answers(model, table[:1].assign(fee=5000), "label") == ["anomaly"]


def test_a_far_value_does_not_blind_a_libsvm_column():
    rng = np.random.default_rng(0)
    lines = [f"1 1:{amount:.2f} 2:{rng.normal(5, 1):.2f}" for amount in [*rng.normal(100, 10, 299), 1e6]]
    model = fit(" / ".join(lines), task="anomaly", test_size=0)
    assert answers(model, [{"x1": 100, "x2": 5}, {"x1": 5000, "x2": 5}], "label") == ["normal", "anomaly"]


def test_auto_finds_a_cluster_of_outliers_that_it_was_trained_on():
    rng = np.random.default_rng(0)
    table = gaussian(rng, 2000, 6)
    table[:30] = 0.05 * table[:30] + 2.2
    model = fit(table, task="anomaly", auto=True)
    assert set(answers(model, table[:30], "label")) == {"anomaly"}
    assert "committee" in " ".join(model.facts.choices)
    assert model.facts.solver.converged


@pytest.mark.parametrize("has_text", [False, True])
def test_a_committee_is_explained_stored_and_exported(has_text):
    table = machines(650).assign(message=tickets(650)["message"]) if has_text else machines(650)[["heat", "load"]]
    table = table.assign(pressure=2 * table["heat"] + np.sin(table["load"]))
    model = fit(table, task="anomaly", auto=True, refit=False)
    rows = table[:40].assign(heat=np.linspace(40, 100, 40))
    scores = answers(model, rows, "score")
    explained = answers(model, rows, "explanation", explain=True)
    assert [row["base"] + sum(row["contributions"].values()) for row in explained] == pytest.approx(scores, abs=1e-6)
    stored = io.BytesIO()
    file.write(model, stored)
    assert answers(read_untrusted(stored, 2**30), rows, "score") == scores
    if not has_text:
        session = onnxruntime.InferenceSession(to_onnx(model, "m"))
        assert session.run(["score"], {"input": rows.to_numpy()})[0] == pytest.approx(scores, abs=1e-8)


@pytest.mark.parametrize("name", ["vowels", "ionosphere"])
def test_auto_ranks_real_outliers_better_than_an_isolation_forest(name):
    train, test, is_outlier = datasets.outliers(name)
    model = fit(train, task="anomaly", auto=True, test_size=0)
    ours = np.array([float(row["predicted_score"]) for row in scored(model, test)[0]])
    theirs = IsolationForest(random_state=0).fit(train).score_samples(test)
    assert roc_auc_score(is_outlier, -ours) > roc_auc_score(is_outlier, -theirs)


def test_auto_finds_a_row_that_breaks_a_relation_between_columns():
    rng = np.random.default_rng(0)
    table = gaussian(rng, 1500, 8)
    table["v1"] = 2 * table["v0"] + 0.15 * table["v1"]
    model = fit(table, task="anomaly", auto=True, contamination=0.01, refit=False)
    broken = table[:100].assign(v0=-0.6, v1=1.2)
    assert set(answers(model, broken, "label")) == {"anomaly"}
    parts = predict(model, broken[:1], explain=True)["predictions"][0]["explanation"]["contributions"]
    assert set(sorted(parts, key=parts.get)[:2]) == {"v0", "v1"}
    assert not {notice.code for notice in model.facts.warnings}


def test_columns_that_often_spike_do_not_drown_the_others():
    train, test = datasets.every_fifth("shuttle")
    test = test.assign(y=np.where(test["y"] == 1, "normal", "anomaly"))
    model = fit(train[train["y"] == 1], test_file=test, task="anomaly", target="y", positive="anomaly", nu=0.05)
    assert model.held_out.roc_auc > 0.96
