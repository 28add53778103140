import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import SVC

from svm_service.client import Client
from svm_service.errors import ServiceError
from svm_service.library.model import load
from svm_service.schemas.options import Extras
from tests.samples import ISSUE_LABELS, issues
from tests.service import as_csv
from tests.tabular import accuracy, answers, fit, messages, plane, predict, read, scored, scored_bytes, to_onnx

pytestmark = pytest.mark.usefixtures("small_blends")


def as_flags(lists):
    return MultiLabelBinarizer(classes=ISSUE_LABELS).fit_transform(lists)


def test_each_label_has_the_machine_that_scikit_learn_finds():
    table = issues()
    model = fit(table, task="multilabel", scale="none", test_size=0)
    for row, has in zip(plane(model), table["labels"].str.get_dummies(";")[ISSUE_LABELS].to_numpy().T, strict=True):
        peer = SVC(kernel="linear", tol=1e-7).fit(table[list("abcd")], has)
        assert row == pytest.approx(np.append(peer.coef_, peer.intercept_), abs=0.02)
    assert "Write ?" in messages(model.facts.warnings, "empty_labels")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "rbf", "folds": 2},
        {"tune": True, "metric": "macro_f1"},
        {"auto": True},
        {"loss": "squared", "class_weight": "balanced"},
        {"calibrate": False, "tune": True},
    ],
    ids=str,
)
def test_the_report_and_the_explanations_agree_with_the_answers(options):
    model = fit(issues(), task="multilabel", **options)
    later = issues(1500, seed=1)
    rows = predict(model, later, explain=True)["predictions"]
    truth, given = later["labels"].str.get_dummies(";")[ISSUE_LABELS], as_flags(row["labels"] for row in rows)
    report = accuracy(model, later)
    expected = [f1_score(truth, given, average=average) for average in ("micro", "macro")]
    assert [report["micro_f1"], report["macro_f1"]] == pytest.approx(expected)
    assert [scores["f1"] for scores in report["per_class"].values()] == pytest.approx(
        f1_score(truth, given, average=None)
    )
    assert min(expected) > 0.75
    for row in rows:
        assert row.keys() == {"labels", "explanation"}
        explained = [row["explanation"], *row["explanation"]["others"]]
        assert sorted(part["label"] for part in explained if part["score"] >= 0) == row["labels"]
        for part in explained:
            assert part["base"] + sum(part["contributions"].values()) == pytest.approx(part["score"], abs=1e-6)
    session = onnxruntime.InferenceSession(to_onnx(model, "m"))
    assert (session.run(["labels"], {"input": later[list("abcd")].to_numpy()})[0] == given).all()


def test_a_label_is_given_from_its_own_probability():
    model = fit(issues(2000), task="multilabel")
    later = issues(3000, seed=1)
    rows = predict(model, later, probabilities=True, top=2)["predictions"]
    probabilities = pd.DataFrame(row["probabilities"] for row in rows)
    thresholds = pd.Series(model.task.operating_point["thresholds"])
    assert ((probabilities >= thresholds) == as_flags(row["labels"] for row in rows)).all(axis=None)
    assert probabilities.mean().tolist() == pytest.approx(
        later["labels"].str.get_dummies(";")[ISSUE_LABELS].mean().tolist(), abs=0.03
    )
    assert [row["top"][0]["label"] for row in rows] == probabilities.idxmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("join", "written"),
    [
        ("|".join, "bug|docs"),
        (", ".join, "bug,docs"),
        (" ".join, "bug docs"),
        (" / ".join, "bug/docs"),
        ("\n".join, "bug\ndocs"),
        (lambda labels: (", " if labels[-1:] == ["rare"] else "|").join(labels), "bug|docs"),
        (lambda labels: ("," if labels == ["docs", "ui"] else " ").join(labels), "bug docs"),
        (json.dumps, '["bug","docs"]'),
        (repr, '["bug","docs"]'),
        (lambda labels: ";".join(labels[::-1]).replace("ui;", "UI;"), "bug;docs"),
    ],
    ids=range(10),
)
def test_every_way_to_write_the_labels_gives_one_model(join, written):
    model = fit(issues(300, join=join), task="multilabel", target="labels")
    assert plane(model) == pytest.approx(plane(fit(issues(300), task="multilabel")))
    (row,), _ = scored(model, "a,b,c,d / 2,2,-2,-2", Extras(explain=True, probabilities=True, top=1))
    assert row["predicted_labels"] == written
    assert {row["top_1"], row["explanation_label"]} <= {"bug", "docs"}
    assert accuracy(model, issues(300, join=" ".join))["micro_f1"] == accuracy(model, issues(300))["micro_f1"]
    assert accuracy(model, issues(300))["micro_f1"] == accuracy(model, issues(300, join=join))["micro_f1"]


def test_parquet_lists_json_lists_and_libsvm():
    table = issues(300, join=list)
    expected = plane(fit(issues(300), task="multilabel", scale="none"))
    lines = [
        ",".join(str(ISSUE_LABELS.index(label)) for label in labels)
        + "".join(f" {k}:{x}" for k, x in enumerate(row, 1))
        for *row, labels in table.to_numpy()
    ]
    for content in (table.to_parquet(), table.to_json(orient="records").encode(), " / ".join(lines)):
        assert read(content, auto=True).task.name == "multilabel"
        assert plane(fit(content, task="multilabel", scale="none")) == pytest.approx(expected, abs=0.01)


def test_lists_are_classes_only_if_that_is_asked_for():
    assert fit(issues(300)).task.name == "multilabel"
    assert "task=multilabel" in messages(fit(issues(300), task="classification").facts.warnings, "several_labels")
    with pytest.raises(ServiceError, match="task=multilabel"):
        fit(issues(300), limits={"max_classes": 5}, target="labels", task="classification")


def test_unknown_and_missing_labels():
    model = fit(issues(300), task="multilabel")
    report = accuracy(model, "a,b,c,d,labels / 2,-2,-2,-2,bug;perf / 2,-2,-2,-2,? / -2,-2,-2,-2,[]")
    assert (report["total"], report["micro_f1"], report["exact_match"]) == (2, pytest.approx(2 / 3), 0.5)
    assert "'perf'" in messages(report["warnings"], "unknown_labels")
    with pytest.raises(ServiceError, match="Line 3: 'labels' must be a list"):
        fit('x,labels / 1,a;b / 2,"[[1]]" / 3,b', task="multilabel")


@pytest.mark.parametrize(
    "options", [{"auto": True}, {"task": "multilabel", "text": "said", "dates": "day", "tags": "os"}]
)
def test_every_kind_of_column(options):
    table = issues(400)
    table["said"] = [f"issue {k} is about {text.replace(';', ' and ')}" for k, text in enumerate(table["labels"])]
    table = table.assign(
        day=pd.date_range("2024", periods=400).astype(str), os=["mac;win", "win", "linux;mac", "mac"] * 100
    )
    model = fit(table.assign(team=["x", "y"] * 200), target="labels", **options)
    assert model.held_out.micro_f1 > 0.93
    assert {feature.type for feature in model.encoder.features} == {"number", "text", "date", "tags", "category"}


def test_the_service_and_its_clients(server, name, tmp_path):
    later = issues(400, seed=1, join=list)
    inputs = later.drop(columns="labels")
    with Client(server.url) as client:
        client.train(issues(join=list), model=name, task="multilabel")
        assert list(client.describe(name).thresholds) == ISSUE_LABELS
        given = [
            row.labels
            for row in client.predict(inputs.to_dict("records"), model=name, ids=list(range(400))).predictions
        ]
        joined = [json.dumps(labels, separators=(",", ":")) for labels in given]
        assert client.predict(io.BytesIO(as_csv(inputs)), model=name)["predicted_labels"].tolist() == joined
        (tmp_path / "m").write_bytes(client.export(name, format="model"))
        assert load(tmp_path / "m").predict(inputs)["predicted_labels"].tolist() == joined
        tensor = {"name": "input", "shape": [400, 4], "datatype": "FP64", "data": inputs.to_numpy().tolist()}
        assert server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == joined

        client.feedback(name, [{"id": k, "labels": labels} for k, labels in enumerate(later["labels"][:200])])
        client.feedback(name, later[200:].reset_index(names="id")[["id", "labels"]])
        assert client.accuracy(model=name, on="feedback").micro_f1 == client.accuracy(later, model=name).micro_f1
        assert client.drift(name).status == "steady"
        assert "'rare' went from" in client.drift(name, inputs.assign(c=inputs["c"] + 2)).predictions.detail
        job = client.train(issues(3000, seed=2), model=name, like="active", activate="if_better")
        assert (job.comparison.metric, job.comparison.rows) == ("micro_f1", pytest.approx(600, abs=3))


def test_a_label_of_one_row_and_a_single_label_train():
    table = issues(60)
    table.loc[5, "labels"] = "once"
    assert "once" in fit(table, task="multilabel", auto=True).task.classes
    lone = fit(issues(100).assign(labels=lambda rows: np.where(rows["a"] > 0, "bug", "")), task="multilabel")
    assert answers(lone, [[2, 0, 0, 0], [-2, 0, 0, 0]], "labels") == [["bug"], []]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["billing", "billing;urgent", "access", "access;urgent"], ["access", "billing", "urgent"]),
        (["101", "205", "404", "205,404", "101,205", "101,404"], ["101", "205", "404"]),
        (["NA", "NA;EMEA", "EMEA;APAC", "APAC"], ["APAC", "EMEA", "NA"]),
        (["Food, drink;Travel", "Travel;Rent", "Food, drink", "Rent"], ["Food, drink", "Rent", "Travel"]),
        (["+1;@bob", "@bob;=x", "+1", "=x"], ["+1", "=x", "@bob"]),
    ],
    ids=range(5),
)
def test_awkward_labels_are_inferred_and_survive_a_scored_table(cells, labels):
    table = pd.DataFrame({"kind": [f"k{k}" for k in range(len(cells))] * 20, "y": cells * 20})
    assert read(table, target="y", auto=True).task.labels == labels
    model = fit(table, target="y", task="multilabel")
    assert model.facts.rows.skipped == 0
    assert accuracy(model, table)["exact_match"] == 1
    assert accuracy(model, scored_bytes(model, table[["kind"]])[0], target="predicted_labels")["exact_match"] == 1


def test_one_row_of_stray_labels_costs_no_machines():
    table = issues(200)
    table.loc[5, "labels"] = ";".join(f"junk{k}" for k in range(400))
    model = fit(table, task="multilabel")
    assert model.task.classes == ISSUE_LABELS
    assert "400 labels" in messages(model.facts.warnings, "class_too_small")


def test_empty_feedback_cells_and_retraining_keep_their_meaning(server, name):
    later = issues(100, seed=1).reset_index(names="id")
    with Client(server.url) as client:
        client.train(issues(200), model=name, auto=True, kernel="linear")
        client.predict(later, model=name, id_column="id")
        assert client.feedback(name, later[["id", "labels"]]).matched == 100
        single = issues(200, join=lambda labels: (labels or ["ui"])[0])
        assert client.train(single, model=name, like="active").task == "multilabel"
