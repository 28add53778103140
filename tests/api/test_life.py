"""A model after training: moved, retrained, watched, and judged by feedback."""

import io
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import svm_service
from app.client import Client
from tests.service import FLOWER, IRIS, ROOT, as_csv, codes, mixed_table, problem, until
from tests.storage.make_fixture import RELEASES

TABLE = mixed_table(900, classes=2)
NOTES = [f"it was {'good' if label == 'A' else 'poor'} value, order {k}" for k, label in enumerate(TABLE["label"])]
RICH = TABLE.assign(said=NOTES, day=pd.date_range("2024-01-01", periods=len(TABLE)).astype(str))
JOBS = {
    "three classes": (mixed_table(), {"kernel": "learned"}, {"probabilities": True, "explain": True}),
    "text and dates": (RICH, {"text": "said", "dates": "day", "min_recall": 0.9}, {"probabilities": True}),
    "regression": (TABLE, {"target": "size", "kernel": "rbf"}, {"interval": 0.8}),
    "anomaly": (TABLE, {"task": "anomaly"}, {"explain": True}),
}


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.mark.parametrize("job", JOBS)
def test_a_moved_or_embedded_version_answers_the_same(client, name, tmp_path, job):
    frame, options, asked = JOBS[job]
    trained = client.train(frame, model=name, note="from staging", **options)
    (path := tmp_path / "version.model").write_bytes(client.export(name, format="model"))
    source = client.import_model(f"{name}-live", path).source
    assert (source.job, source.note, source.exported_from.model) == (trained.id, "from staging", name)
    assert client.accuracy(model=f"{name}-live").metric_value == client.accuracy(model=name).metric_value
    served = client.predict(frame, model=name, **asked)
    pd.testing.assert_frame_equal(client.predict(frame, model=f"{name}-live", **asked), served)
    embedded = svm_service.load(path)
    pd.testing.assert_frame_equal(embedded.predict(frame, **asked), served)
    rows = frame[:3].to_dict("records")
    for some in (rows, rows[0]):
        assert embedded.predict(some, **asked) == client.predict(some, model=name, **asked)
    assert client.drift(name).rows == len(frame) + 4
    assert client.drift(name, frame).status == "steady"


def test_a_damaged_import_changes_nothing(server, name):
    whole = server.get("/models/default/export?format=model").content
    for damaged in (whole[:-40], whole[:200] + b"x" + whole[201:], IRIS):
        problem(server.post(f"/models/{name}/import", files={"file": damaged}), 422, "invalid_model_file")
    problem(server.get(f"/models/{name}"), 404, "unknown_model")
    kept = server.post(f"/models/{name}/import", files={"file": whole}, data={"activate": "never"}).json()
    assert (kept["version"], kept["active"], kept["source"]["file"]) == (1, False, "iris.csv")
    server.train(as_csv(TABLE), model=name)
    assert "breaking_change" in codes(server.post(f"/models/{name}/import", files={"file": whole}).json())
    assert "breaking_change" not in codes(server.post(f"/models/{name}/import", files={"file": whole}).json())


def test_an_embedded_model_needs_no_server_and_lives_beside_another_app(server, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("MINE = 1")
    (tmp_path / "iris.model").write_bytes(server.get("/models/default/export?format=model").content)
    program = f"""
import sys, app, svm_service
model = svm_service.load("iris.model")
assert model.predict({FLOWER}).label == "setosa"
assert model.predict({str(ROOT / "data/iris.csv")!r})["predicted_label"].nunique() == 2
assert not {{"numba", "sqlalchemy", "fastapi", "dbos", "app.model"}} & set(sys.modules)
assert svm_service.Client({server.url!r}).predict({FLOWER}).label == "setosa"
assert sys.modules["app"].MINE
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


@pytest.mark.parametrize("values", [[3, 7], [False, True], [0.0, 1.0], pd.Categorical([10, 20]), ["007", "x"]])
def test_labels_come_back_in_the_type_of_the_label_column(client, name, values):
    labels = pd.Series(values).take((TABLE["size"] > 10).astype(int)).reset_index(drop=True)
    frame = TABLE.assign(label=labels)
    client.train(frame, model=name)
    predicted = client.predict(frame, model=name, typed_labels=True)["predicted_label"]
    assert predicted.dtype == labels.dtype
    assert (predicted == labels).mean() > 0.97
    unlabelled = client.predict(frame.drop(columns="label"), model=name, typed_labels=labels)
    pd.testing.assert_series_equal(unlabelled["predicted_label"], predicted)


def test_like_reuses_what_was_asked_and_not_what_was_inferred(server, name):
    server.train(as_csv(TABLE), model=name, kernel="rbf", ignore="shop", min_recall=0.9, note="first")
    other = ("spring.csv", TABLE.to_csv(index=False, sep=";", decimal=",").encode())
    job = server.train(other, model=name, like="active", C=3, threshold=0.4)
    model = server.get(f"/models/{name}").json()
    assert model["given"] == {"model": name, "like": "1", "kernel": "rbf", "ignore": "shop", "C": 3, "threshold": 0.4}
    assert model["source"] == {"file": "spring.csv", "job": job["id"], "note": None}
    server.train(other, model=name, like=2, features="size,colour")
    server.train(other, model=name, like="active", ignore="Colour")
    assert [feature["name"] for feature in server.get(f"/models/{name}").json()["features"]] == ["size"]
    server.train(other, model=name, like=1, unset="min_recall,kernel")
    model = server.get(f"/models/{name}").json()
    assert (model["threshold"], model["options"]["kernel"], model["given"]["ignore"]) == (None, "linear", "shop")
    assert "'colour'" in problem(server.submit(other, model=name, like=1, unset="colour"), 422, "invalid_option")
    problem(server.submit(IRIS, model=name, like=9), 404, "unknown_version")


def test_like_keeps_only_the_reading_overrides_that_suit_the_new_file(server, name):
    german = ("Bericht\n" + TABLE.to_csv(index=False, sep=";", decimal=",")).encode("cp1252")
    overrides = {"delimiter": ";", "decimal": ",", "skip_rows": 1}
    accuracy = server.train(german, model=name, **overrides)["accuracy"]
    for file, kept in ((german, overrides), (as_csv(TABLE), {})):
        assert server.train(file, model=name, like=1)["accuracy"] == accuracy
        assert server.get(f"/models/{name}").json()["given"] == {"model": name, "like": "1"} | kept


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_drift_and_feedback_add_up_over_processes_and_outlive_a_kill(start, request, database):
    settings = request.getfixturevalue("shared") if database == "postgres" else {}
    server = start("--workers", "2", **settings)
    server.train(as_csv(TABLE))
    assert server.get("/models/default/drift").json()["status"] == "too_few_rows"
    moved = TABLE.assign(size=TABLE["size"] + 3, key=[f"k{row}" for row in range(len(TABLE))])
    rows = pd.read_csv(io.BytesIO(as_csv(moved.drop(columns="key")))).replace({np.nan: None}).to_dict("records")
    for row in range(10):
        server.post("/predict", json=rows[row], params={"id": f"k{row}"}, headers={"Connection": "close"})
    server.predict({"instances": rows[10:50], "ids": moved["key"][10:50].tolist()}).raise_for_status()
    server.post("/predict?id_column=key", files={"file": as_csv(moved[50:])}).raise_for_status()
    path = "/models/default/feedback"
    items = [{"id": "k0", "label": "wrong at first"}, {"id": "never", "label": "A"}]
    result = server.post(path, json={"items": items}).json()
    assert (result["matched"], result["unknown"], result["unknown_ids"]) == (1, 1, ["never"])
    labels = as_csv(moved[["key", "label"]].rename(columns={"key": "ID"}))
    assert server.post(path, files={"file": labels}).json()["matched"] == len(moved)
    until(lambda: server.get("/models/default/drift").json()["rows"] == len(moved))
    server.kill()
    server.restart()

    drift = server.get("/models/default/drift").json()
    assert [column["name"] for column in drift["columns"] if column["drifted"]] == ["size"]
    assert (drift["rows"], drift["predictions"]["drifted"]) == (len(moved), True)
    assert re.match(r"'size': values (above about 1[\d.]+|of about 1[\d.]+ or more) went from", drift["detail"])
    assert 'svm_drifted{model="default"} 1.0' in server.get("/metrics").text
    live = server.get("/accuracy?on=feedback").json()
    offline = server.post("/accuracy", files={"file": as_csv(moved)}).json()
    for field in ("total", "accuracy", "roc_auc", "log_loss"):
        assert live[field] == pytest.approx(offline[field])
    problem(server.get("/accuracy?on=feedback&until=2020-01-01"), 409, "no_feedback")

    server.delete("/models/default")
    server.train(as_csv(TABLE))
    assert server.post(path, json={"items": items}).json()["matched"] == 0


def test_feedback_on_a_quantity(client, name):
    frame = TABLE[["size", "weight"]].dropna()[:200]
    client.train(frame, model=name, task="regression", target="size")
    predicted = [client.predict([weight], model=name, id=k).value for k, weight in enumerate(frame["weight"][:20])]
    truth = frame["size"][:20]
    assert client.feedback(name, [{"id": float(k), "value": value} for k, value in enumerate(truth)]).matched == 20
    client.predict([1e6], model=name, id=0)  # too late to change what was judged
    client.feedback(name, {1: truth.iloc[1]})
    report = client.accuracy(model=name, on="feedback", hours=1)
    assert report.rmse == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert sum(period.total for period in report.periods) == 20
    with pytest.raises(svm_service.ApiError, match="must be a number"):
        client.feedback(name, {0: "large"})


def test_a_feedback_table_is_read_as_the_training_file_was(server, name):
    table = pd.DataFrame({"value": np.arange(200) / 4, "price": 1000 + np.arange(200.0)})
    options = {"task": "regression", "target": "price", "decimal": ",", "missing": "-999"}
    server.train(table.to_csv(index=False, sep=";", decimal=",").encode(), model=name, **options)
    server.post(f"/predict?model={name}&id_column=id", files={"file": b"id,value\n1.0,10\n,20\n3.0,30\n4.0,40"})

    def send(text):
        return server.post(f"/models/{name}/feedback", files={"file": text.replace(" / ", "\n").encode()})

    result = send("id;value;price / 1;10;1.040 / 3;30;1.120 / 4;40;-999").json()
    assert (result["matched"], result["unknown"], "ambiguous_number" in codes(result)) == (2, 0, True)
    residuals = server.get(f"/accuracy?model={name}&on=feedback").json()["residuals"]
    assert sorted(row["actual"] for row in residuals) == [1040, 1120]
    assert "'label', 'price'" in problem(send("id,label,price / 1,5,6"), 422, "ambiguous_target")


def test_feedback_on_anomalies_in_our_words_or_the_callers(client, name):
    frame = TABLE[["size"]]
    client.train(frame, model=name, task="anomaly")
    is_odd = (frame["size"] - 10).abs() > 3
    scores = client.predict(frame.assign(id=frame.index), model=name, id_column="id")["predicted_score"]
    expected = pytest.approx(metrics.roc_auc_score(is_odd, -scores))
    client.feedback(name, is_odd.map({True: "Anomaly", False: "normal"}))
    assert client.accuracy(model=name, on="feedback").roc_auc == expected
    client.feedback(name, is_odd.map({True: "fraud", False: "fine"}))
    assert "`positive`" in client.accuracy(model=name, on="feedback").warnings[0].message
    assert client.accuracy(model=name, on="feedback", positive="fraud").roc_auc == expected


def test_drift_words_are_true_and_a_few_wild_or_broken_values_show(client, name):
    frame = TABLE.assign(children=np.where(TABLE.index % 4, 0, 1 + TABLE.index % 3))
    client.train(frame, model=name)
    assert "'children': values of about 0 or less went from 7" in client.drift(name, frame.assign(children=0)).detail
    wild = client.drift(name, frame.assign(size=frame["size"].mask(frame.index % 20 == 0, 1e6)))
    assert [column.name for column in wild.columns if column.drifted] == ["size"]
    broken = frame.assign(size=frame["size"].astype(str).mask(frame.index % 3 == 0, "USD?"))
    assert "leaves out 300 rows that cannot be read" in client.drift(name, broken).detail


@pytest.mark.parametrize("kind", ["text", "libsvm"])
def test_single_sparse_rows_are_counted_and_remembered_as_a_batch_is(server, name, kind):
    if kind == "text":
        rows = RICH[["said"]][:120].to_dict("records")
        table = as_csv(RICH[["said", "label"]])
    else:
        rows = [{f"x{1 + k % 7}": 1.0 + k % 3} for k in range(120)]
        table = "".join(f"{k % 7 // 4} {1 + k % 7}:{1 + k % 3}\n" for k in range(300)).encode()
    twin = f"{name}-twin"
    for model in (name, twin):
        server.train(table, model=model)
    said = [server.predict(row, model=name, id=k).json()["label"] for k, row in enumerate(rows)]
    server.predict({"instances": rows}, model=twin).raise_for_status()
    single, batched = (server.get(f"/models/{model}/drift").json() for model in (name, twin))
    assert single["rows"] == 120
    assert (single["columns"], single["predictions"]) == (batched["columns"], batched["predictions"])
    with Client(server.url) as client:
        client.feedback(name, dict(enumerate(said)))
    report = server.get("/accuracy", params={"model": name, "on": "feedback"}).json()
    assert (report["correct"], report["total"]) == (120, 120)


def test_a_day_of_unknown_labels_leaves_the_other_days_readable(server, name):
    server.train(IRIS, model=name)
    server.predict({"instances": [FLOWER] * 2, "ids": ["old", "new"]}, model=name)
    items = [{"id": "old", "label": "rose"}, {"id": "new", "label": "setosa"}]
    server.post(f"/models/{name}/feedback", json={"items": items})
    with closing(sqlite3.connect(server.folder / "svm.sqlite", timeout=30)) as database, database:
        database.execute("UPDATE predictions SET made_at = made_at - 86400 WHERE model = ? AND id = 'old'", [name])
    report = server.get(f"/accuracy?model={name}&on=feedback").json()
    assert (report["accuracy"], [day["metric_value"] for day in report["periods"]]) == (0.5, [None, 1])


def test_records_expire_and_a_locked_database_fails_no_prediction(start):
    server = start("--demo", feedback_days=8 / 86_400, api_key="full", read_api_key="read")
    server.http.headers["Authorization"] = "Bearer read"
    server.predict(FLOWER).raise_for_status()
    items = {"items": [{"id": "a", "label": "setosa"}]}
    with closing(sqlite3.connect(server.folder / "svm.sqlite", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        for _ in range(10):
            assert server.predict(FLOWER, id="a").json()["label"] == "setosa"
            time.sleep(0.1)
    assert server.post("/models/default/drift", files={"file": IRIS}).json()["rows"] == 100
    for route in ("feedback", "import"):
        problem(server.post(f"/models/default/{route}", json=items), 403, "read_only_key")
    server.http.headers["Authorization"] = "Bearer full"
    assert server.post("/models/default/feedback", json=items).json()["matched"] == 1
    until(lambda: server.post("/models/default/feedback", json=items).json()["unknown"] == 1)


def test_what_the_release_stored_imports_and_retrains_and_its_client_works(start, tmp_path):
    shutil.unpack_archive(RELEASES / "652043d.zip", tmp_path / "data")
    server = start()
    files = list((server.folder / "models").rglob("*.npz"))
    assert len(files) > 3
    for file in files:
        server.post("/models/moved/import", files={"file": file.read_bytes()}).raise_for_status()
    assert server.get("/models/moved/drift").json()["status"] == "no_baseline"
    server.train(as_csv(TABLE), model="price", target="size")
    if subprocess.run(["git", "cat-file", "-e", "652043d"], cwd=ROOT).returncode:
        pytest.skip("the release's commit is not in this checkout")
    subprocess.run(["git", "archive", "-o", tmp_path / "old.zip", "652043d", "app"], cwd=ROOT, check=True)
    shutil.unpack_archive(tmp_path / "old.zip", tmp_path / "old")
    program = f"""
import app.client, pandas
assert "old" in app.client.__file__
client = app.client.Client({server.url!r})
frame = pandas.read_csv({str(ROOT / "data/iris.csv")!r})
assert client.preview(frame).target == "species"
assert client.train(frame, model="old").accuracy == client.accuracy(model="old").accuracy == 1
assert client.predict(frame, model="old")["predicted_label"].tolist() == frame["species"].tolist()
assert client.predict({FLOWER}, model="old", probabilities=True, explain=True).label == "setosa"
assert len(client.describe("old").W) == 1 and client.jobs().total
assert all(client.versions(model.model) for model in client.models())
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path / "old")
