import io
import re
import sqlite3
import subprocess
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from svm_service.client import Client
from svm_service.limits import Cancellation
from svm_service.scoring import predictions
from svm_service.scoring.predictions import JsonOptions
from svm_service.scoring.served import ServedModel
from svm_service.server.services.recorder import Recorder
from tests.samples import RICH, TABLE
from tests.service import COMMAND, FLOWER, IRIS, ROOT, as_csv, clean_environment, codes, problem, sql, until
from tests.tabular import fit


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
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


@pytest.mark.slow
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
    server.predict(FLOWER, id="b")
    for count in (2, 1):
        until(lambda count=count: sql(server, "SELECT count(*) FROM predictions") == [(count,)])


def test_reads_need_no_write_and_count_each_row_once(server, name):
    server.train(IRIS, model=name)
    server.predict({"instances": [FLOWER] * 70}, model=name)
    until(lambda: sql(server, "SELECT rows FROM drift_counts WHERE model = ?", name) == [(70,)])
    with closing(sqlite3.connect(server.folder / "svm.sqlite", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        server.predict({"instances": [FLOWER] * 50, "ids": list(range(50))}, model=name)
        assert server.get(f"/models/{name}/drift").json()["rows"] == 120
        until(lambda: f'svm_drifted{{model="{name}"}} 1.0' in server.get("/metrics").text)
    server.delete(f"/models/{name}")
    until(lambda: f'svm_drifted{{model="{name}"}}' not in server.get("/metrics").text)


def test_one_models_flood_of_ids_holds_up_no_other():
    class Store:
        def __init__(self):
            self.saved = []

        def save_counts(self, *_):
            pass

        def save_predictions(self, model, *_):
            self.saved.append(model)

    model = fit(IRIS)
    recorder = Recorder(store := Store())

    def send(name, count):
        body = {"instances": [FLOWER] * count, "ids": list(range(count))}
        predictions.predict(ServedModel(name, 1, model), body, JsonOptions(), count, Cancellation(), recorder)

    send("flood", 20_000)
    send("calm", 1)
    recorder.store_answers("calm")
    assert store.saved == ["calm"]
    send("calm", 1)
    recorder.flush()
    assert store.saved == ["calm", "flood", "calm"] + ["flood"] * 9


def test_a_what_if_is_not_recorded(server, client, name):
    server.train(IRIS, model=name)
    query = {"model": name, "record": False}
    assert server.predict(FLOWER, **query).json()["warnings"] == []
    assert server.predict({"sepal_length": 1}, **query).status_code == 422
    assert codes(server.predict(FLOWER, id="a", **query).json()) == {"option_unused"}
    assert client.predict([FLOWER] * 2, ids=["b", "c"], **query).warnings[0].options == {"ids": None, "record": None}
    table = server.post("/predict", params=query | {"id_column": "species"}, files={"file": IRIS})
    assert "option_unused" in table.headers["X-Warnings"]
    command = [COMMAND, "predict", ROOT / "data/iris.csv", "--model", name, "--no-record", "--url", server.url]
    subprocess.run(command, check=True, capture_output=True, env=clean_environment())
    drift = client.drift(name)
    assert (drift.rows, drift.failed, client.feedback(name, {"a": "setosa", "b": "setosa"}).matched) == (0, 0, 0)
