import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_blobs

from svm_service.client import Client
from svm_service.errors import BadData
from svm_service.library.model import load
from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from svm_service.tasks.classification.sure import Sureness
from tests import datasets
from tests.samples import RARE, as_tensors, houses, seeds, tickets
from tests.service import IRIS3, as_csv
from tests.tabular import accuracy, answers, fit, messages, predict, scored, to_onnx

pytestmark = pytest.mark.usefixtures("small_blends")


def blobs(rows, classes=4, seed=0):
    centres = [(0, 0, 0), (3, 0, 0), (0, 3, 0), (0, 0, 3)][:classes]
    X, y = make_blobs(rows, centers=centres, random_state=seed)
    site = np.random.default_rng(seed).choice(["east", "west"], rows)
    return pd.DataFrame(X.round(4), columns=list("abc")).assign(site=site, label=np.array(list("PQRS"))[y])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"auto": True}], ids=str)
def test_sure_answers_keep_their_precision_in_every_form(classes, options):
    model = fit(blobs(2500, classes), sure_precision=0.95, **options)
    later = blobs(6000, classes, seed=1)
    rows = pd.DataFrame(predict(model, later)["predictions"])
    is_right = rows["label"] == later["label"]
    assert 0.95 <= is_right[rows["sure"]].mean() < 0.985
    report = accuracy(model, later)
    assert (report["sure_share"], report["sure_accuracy"]) == (rows["sure"].mean(), is_right[rows["sure"]].mean())
    assert report["sure_curve"][-1]["sure_accuracy"] == pytest.approx(report["accuracy"], abs=0.003)

    odd = later[:3].assign(a=[1e3, 0, 9], b=[0, 0, 9], c=[0, 0, -6], site=["east", "north", "east"])
    some = pd.concat([odd, later[:300]]).drop(columns="label")
    is_sure = answers(model, some, "sure")
    assert is_sure == [False] * 3 + rows["sure"][:300].tolist()
    assert [row["predicted_sure"] == "true" for row in scored(model, some)[0]] == is_sure
    session = onnxruntime.InferenceSession(to_onnx(model, "m"))
    assert session.run(["sure"], {k: v[:, None] for k, v in as_tensors(some).items()})[0].tolist() == is_sure


@given(seeds, st.sampled_from([0.8, 0.9, 0.97]), st.integers(0, 3000))
def test_a_cut_is_above_the_one_that_hindsight_would_take(seed, precision, rows):
    rng = np.random.default_rng(seed)
    confidences = rng.normal(2, 2, rows).round(1)
    is_right = rng.random(rows) < 1 / (1 + np.exp(-confidences))
    sureness = Sureness(out_of_fold=np.column_stack([confidences, is_right, np.ones(rows)])).at(precision)
    is_sure = confidences >= sureness.cut
    assert is_right[is_sure].mean() > precision if is_sure.any() else sureness.shortfall
    assert sureness.at(precision - 0.05).cut <= sureness.cut


def test_text_unlike_any_in_training_is_not_sure():
    model = fit(tickets(400), text="message", sure_precision=0.97)
    sent = ["hello, my card is lost since day 77", "what is the weather in Paris", "zzz", ""]
    assert answers(model, [[text] for text in sent], "sure") == [True, False, False, False]


def test_a_new_value_of_a_column_that_often_has_one_can_be_sure():
    table = blobs(1500).assign(site=[f"s{k}" for k in np.random.default_rng(0).zipf(1.3, 1500)])
    model = fit(table, features="a,b,c,site", sure_precision=0.9)
    assert predict(model, {"a": 4, "b": 0, "c": 0, "site": "brand new"})["sure"]


@pytest.mark.parametrize("table", [blobs(2000), RARE], ids=["four classes", "two"])
def test_a_moved_cut_gives_the_model_that_training_would(table):
    trained = fit(table, sure_precision=0.93)
    for start in (fit(table), fit(table, sure_precision=0.99)):
        moved = with_threshold(start, Goal(sure_precision=0.93))
        assert moved.held_out.model_dump() == trained.held_out.model_dump()
        assert answers(moved, table, "sure") == answers(trained, table, "sure")
        assert moved.facts.given["sure_precision"] == 0.93
    point = trained.held_out.sure_curve[70]
    at_point = with_threshold(trained, Goal(sure_precision=point.sure_precision)).held_out
    assert at_point.sure_share == pytest.approx(point.sure_share, abs=0.05)


def test_a_sure_cut_keeps_its_precision_under_a_new_threshold():
    moved = with_threshold(fit(RARE, sure_precision=0.93, class_weight="balanced"), Goal(min_recall=0.95))
    trained = fit(RARE, sure_precision=0.93, class_weight="balanced", min_recall=0.95)
    assert moved.held_out.sure_share == trained.held_out.sure_share
    assert answers(moved, RARE, "sure") == answers(trained, RARE, "sure")


def test_a_precision_that_cannot_be_shown():
    model = fit(IRIS3, sure_precision=0.999)
    assert "120 out-of-fold rows" in messages(model.facts.warnings, "never_sure")
    assert (model.held_out.sure_share, model.held_out.sure_accuracy) == (0, None)
    with pytest.raises(BadData, match="No cut assures"):
        with_threshold(model, Goal(sure_precision=0.99))
    assert not messages(with_threshold(model, Goal(sure_precision=0.8)).facts.warnings, "never_sure")
    with pytest.raises(BadData, match="task=classification"):
        fit(houses(50), sure_precision=0.9)
    with pytest.raises(ValueError, match="calibrate=true"):
        fit(IRIS3, sure_precision=0.9, calibrate=False)


def test_top_gives_the_runners_up():
    model = fit(blobs(400))
    for row in predict(model, blobs(50, seed=1), top=3, probabilities=True)["predictions"]:
        ranked = sorted(row["probabilities"].items(), key=lambda item: -item[1])[:3]
        assert [(item["label"], item["probability"]) for item in row["top"]] == ranked
        assert row["top"][0]["label"] == row["label"]
    assert len(predict(model, blobs(4)[:1], top=9)["predictions"][0]["top"]) == 4
    with pytest.raises(BadData, match="`top` is for classification"):
        predict(fit(houses(50)), houses(1), top=2)


def test_every_route_says_whether_an_answer_is_sure(server, name, tmp_path):
    server.train(as_csv(blobs(1500)), model=name)
    later = blobs(200, seed=1)
    with Client(server.url) as client:
        assert client.predict(later.iloc[0], model=name).sure is None
        assert client.threshold(name, sure_precision=0.95).sure_precision == 0.95
        rows = client.predict(later.to_dict("records"), model=name, ids=list(range(200)), top=2).predictions
        is_sure = [row.sure for row in rows]
        assert 100 < sum(is_sure) < 200
        (tmp_path / "m").write_bytes(client.export(name, format="model"))
        for table in (later, io.BytesIO(as_csv(later))):
            frame = client.predict(table, model=name, top=2)
            assert frame["predicted_sure"].tolist() == is_sure
            assert frame["top_2"].tolist() == [row.top[1].label for row in rows]
        assert load(tmp_path / "m").predict(later)["predicted_sure"].tolist() == is_sure
        client.feedback(name, later["label"])
        live = client.accuracy(model=name, on="feedback")
        assert (live.sure_share, live.sure_accuracy) == (
            np.mean(is_sure),
            client.accuracy(later, model=name).sure_accuracy,
        )
    inputs = [
        {"name": column, "shape": [200], "datatype": "BYTES" if column == "site" else "FP64", "data": values.tolist()}
        for column, values in later.drop(columns="label").items()
    ]
    outputs = server.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).json()["outputs"]
    assert outputs[2] == {"name": "sure", "datatype": "BOOL", "shape": [200], "data": is_sure}


@pytest.mark.parametrize("teams", [2, 5])
def test_an_accurate_router_is_not_sure_of_other_topics(teams):
    train, test = (pd.read_csv(datasets.path(f"text/banking77.{part}.csv")) for part in ("train", "test"))
    chosen = train["category"].unique()[::15][:teams]
    model = fit(train[train["category"].isin(chosen)], text="text", sure_precision=0.9)
    off_topic = pd.read_csv(datasets.path("text/clinc150.off-topic.csv.gz"))[["text"]]
    assert np.mean(answers(model, off_topic, "sure")) < 0.2
    assert accuracy(model, test[test["category"].isin(chosen)])["sure_share"] > 0.88
