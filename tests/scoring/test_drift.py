import json

import numpy as np
import pytest

from tests.drift_trials import drift_trials
from tests.samples import TABLE
from tests.service import IRIS, as_csv, mixed_table, until


def test_drift_words_are_true_and_a_few_wild_or_broken_values_show(client, name):
    frame = TABLE.assign(children=np.where(TABLE.index % 4, 0, 1 + TABLE.index % 3))
    client.train(frame, model=name)
    assert "'children': values of about 0 or less went from 7" in client.drift(name, frame.assign(children=0)).detail
    wild = client.drift(name, frame.assign(size=frame["size"].mask(frame.index % 20 == 0, 1e6)))
    assert [column.name for column in wild.columns if column.drifted] == ["size"]
    broken = frame.assign(size=frame["size"].astype(str).mask(frame.index % 3 == 0, "USD?"))
    assert "leaves out 300 rows that cannot be read" in client.drift(name, broken).detail


@pytest.mark.parametrize("name", ["bank", "Telco"])
@pytest.mark.slow
def test_drift_is_quiet_on_held_out_rows_and_names_a_moved_column(name):
    false_alarms, found = drift_trials(name)
    assert false_alarms <= 5
    assert found >= 95


@pytest.mark.parametrize("route", ["table", "rows", "batch", "tensors", "renamed", "NaN"])
def test_a_broken_feed_is_drift(server, client, name, route):
    frame = mixed_table(400, classes=2).dropna().drop(columns="label")[:200]
    server.train(as_csv(TABLE), model=name)
    broken = frame.assign(size=frame["size"].astype(str).mask(np.arange(200) < 130, "ERR"))
    rows = broken.to_dict("records")
    if route == "table":
        server.post(f"/predict?model={name}", files={"file": as_csv(broken) + b"Source: our shop,,,\n"})
    elif route == "rows":
        for row in rows:
            server.predict(row, model=name)
    elif route == "NaN":
        with_nan = frame.assign(size=frame["size"].mask(np.arange(200) < 130)).to_dict("records")
        assert server.post(f"/predict?model={name}", content=json.dumps({"instances": with_nan})).status_code == 422
    elif route == "tensors":
        inputs = [{"name": k, "shape": [200], "datatype": "BYTES", "data": broken[k].tolist()} for k in broken]
        server.post(f"/v2/models/{name}/infer", json={"inputs": inputs})
    else:
        renamed = frame[:130].rename(columns={"size": "length"}).to_dict("records") + rows[130:]
        assert server.predict({"instances": rows if route == "batch" else renamed}, model=name).status_code == 422
    for drift in (client.drift(name), client.drift(name, broken)):
        assert (drift.status, drift.failed, drift.columns[0].name, drift.columns[0].drifted) == (
            "drifted",
            130,
            "size",
            True,
        )
        assert [column.failed for column in drift.columns] == [130, 0, 0, 0]
    until(lambda: f'svm_drift_column_failed_rows{{column="size",model="{name}"}} 130.0' in server.get("/metrics").text)
    assert f'svm_drifted{{model="{name}"}} 1.0' in server.get("/metrics").text


def test_a_few_failed_rows_are_counted_in_each_of_their_columns_and_raise_no_alarm(client, name):
    client.train(TABLE, model=name)
    frame = TABLE.astype(object)
    frame.loc[:8, ["size", "weight"]] = "ERR"
    drift = client.drift(name, frame)
    assert (drift.status, drift.rows, drift.failed) == ("steady", 891, 9)
    assert {column.name for column in drift.columns if column.failed == 9} == {"size", "weight"}


def test_tensors_can_be_what_ifs(server, client, name):
    server.train(IRIS, model=name)
    body = {"inputs": [{"name": "input", "shape": [2, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2] * 2}]}
    server.post(f"/v2/models/{name}/infer?record=false", json=body).raise_for_status()
    server.post(f"/v2/models/{name}/infer", json=body | {"parameters": {"record": False}}).raise_for_status()
    reply = server.post(f"/v2/models/{name}/infer?explain=true", json=body).json()
    assert "`explain` was not used" in reply["parameters"]["warnings"]
    assert client.drift(name).rows == 2
