"""What a lesser key, a stranger, another user of the machine and a terminal get to see."""

import io
import os
import pty
import stat
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from svm_service.errors import ServiceError
from svm_service.main import create_app
from svm_service.model import file as model_format
from svm_service.server.settings import Settings
from svm_service.server.storage.data_folder import prepare_data_folder
from tests.service import COMMAND, IRIS, Server, as_csv, problem, until
from tests.tabular import answers

ADMIN = {"Authorization": "Bearer root"}


def people(rows=300):
    rng = np.random.default_rng(0)
    pay = rng.lognormal(10, 0.4, rows).round(2)
    return pd.DataFrame(
        {
            "pay": pay,
            "height": rng.normal(170, 9, rows).round(3),
            "mail": [f"user{number}@rare.example" for number in rng.integers(100, size=rows)],
            "town": rng.choice(["North", "South", "Zzyzx"], rows, p=[0.6, 0.39, 0.01]),
            "born": pd.Timestamp("1960-03-17") + pd.to_timedelta(rng.integers(12_000, size=rows), "D"),
            "left": np.where(pay + rng.normal(0, 3000, rows) < 22_000, "yes", "no"),
        }
    ).astype({"born": str})


PEOPLE = people()


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("closed") / "data", api_key="root")
    try:
        server.http.headers.update(ADMIN)
        server.ready().train(as_csv(PEOPLE), model="staff", target="left", categorical="mail")
        for role in ("predict", "read"):
            key = server.post("/keys", json={"name": role, "role": role}).json()["key"]
            setattr(server, f"as_{role}", {"Authorization": f"Bearer {key}"})
        yield server
    finally:
        server.kill()


def test_a_predict_key_learns_no_rare_value_and_no_extreme(closed):
    odd = {"pay": 1e9, "height": -5, "mail": "new@x.example", "town": "Else", "born": "2500-01-01"}
    schema = closed.get("/models/staff/schema", headers=closed.as_predict)
    replies = [schema, closed.get("/v2/models/staff", headers=closed.as_predict)]
    for row in (odd, schema.json()["examples"][0], {"pay": 1}):
        replies.append(closed.post("/predict?model=staff&explain=true", json=row, headers=closed.as_predict))
    assert [reply.status_code for reply in replies] == [200, 200, 200, 200, 422]
    assert schema.json()["properties"]["town"]["examples"] == ["North", "South"]
    told = " ".join(reply.text for reply in replies)
    extremes = [f"{value:g}" for name in ("pay", "height") for value in PEOPLE[name].agg(["min", "max"])]
    assert not [secret for secret in ("rare.example", "Zzyzx", PEOPLE["born"].min(), *extremes) if secret in told]


def test_nor_does_a_warning_or_an_error_quote_a_cell_to_it(closed, name):
    table = PEOPLE.assign(height=["ask Jane", *PEOPLE["height"][1:]])
    closed.train(as_csv(table), model=name, target="left")
    closed.post("/train?wait=30", files={"file": as_csv(table)}, data={"model": name, "weight": "height"})
    for path in (f"/models/{name}", f"/jobs?model={name}"):
        assert b"Jane" in closed.get(path).content
        assert b"Jane" not in closed.get(path, headers=closed.as_read).raise_for_status().content


def test_a_read_key_gets_no_training_row(closed, name):
    exported = closed.get("/models/staff/export?format=model", headers=closed.as_read).content
    with np.load(io.BytesIO(exported)) as arrays:
        numbers = np.concatenate([array.ravel().astype(float) for array in arrays.values()])
    model = model_format.read(io.BytesIO(exported))
    for feature in model.encoder.features[:2]:
        encoded = (PEOPLE[feature.name].to_numpy() - feature.centre) / feature.spread
        assert np.isin(encoded.round(9), numbers.round(9)).sum() <= 2
    assert not len(model.trained_on)
    rows = PEOPLE.drop(columns="left").to_dict("records")
    served = closed.predict({"instances": rows}, model="staff").json()["predictions"]
    assert answers(model, rows, "score") == [answer["score"] for answer in served]
    assert (
        closed.get("/models/staff/schema", headers=closed.as_read).json()["sample_row"]["pay"]
        not in PEOPLE["pay"].array
    )
    problem(closed.get("/models/staff/plot", headers=closed.as_read), 403, "read_only_key")

    imported = closed.post(f"/models/{name}/import", files={"file": exported}).json()
    assert imported["importance"] == closed.get("/models/staff").json()["importance"]
    problem(closed.get(f"/models/{name}/plot"), 409, "no_training_rows")
    for options in ({"kernel": "rbf"}, {"sure_precision": 0.8}):
        closed.train(IRIS, model=name, **options)
        for kind in ("model", "onnx"):
            path = f"/models/{name}/export?format={kind}"
            problem(closed.get(path, headers=closed.as_read), 403, "read_only_key")
            closed.get(path).raise_for_status()


@pytest.mark.parametrize("kernel", ["linear", "additive"])
def test_an_export_gives_a_read_key_no_stray_word(closed, name, kernel):
    pay = PEOPLE["pay"].to_numpy()[6:]
    table = PEOPLE.assign(pay=["qwxzy", *[-999_999] * 5, *pay])
    closed.train(as_csv(table), model=name, target="left", kernel=kernel)

    def exported(kind, headers):
        content = closed.get(f"/models/{name}/export?format={kind}", headers=headers).raise_for_status().content
        if kind != "model":
            return content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    assert all(b"qwxzy" in exported(kind, ADMIN) for kind in ("model", "sql"))
    assert not any(b"qwxzy" in exported(kind, closed.as_read) for kind in ("model", "sql", "onnx", "scorecard"))
    # Exactly halfway to the placeholder would tell the least pay to any key that probes for it.
    assert b"pay,,-500000,(missing)" in exported("scorecard", closed.as_read)


def test_a_deleted_model_leaves_no_cell_behind(closed, name):
    def holders():
        return [path.name for path in closed.folder.rglob("*") if path.is_file() and b"Qwxzy" in path.read_bytes()]

    table = PEOPLE.assign(pay=["Qwxzy1", *PEOPLE["pay"][1:]], left=PEOPLE["left"].replace("yes", "Qwxzy2"))
    job = closed.train(as_csv(table), model=name, target="left", positive="Qwxzy2")
    closed.train(as_csv(table.assign(town="Qwxzy" + table["town"])), model=name, target="left", activate="if_better")
    assert closed.submit(as_csv(table), wait=60, model=name, target="left", weight="pay").status_code == 422
    closed.predict(PEOPLE.iloc[1, :5].to_dict(), model=name, id="a").raise_for_status()
    closed.post(f"/models/{name}/feedback", json={"items": [{"id": "a", "label": "Qwxzy2"}]}).raise_for_status()
    assert len(holders()) > 2
    closed.delete(f"/models/{name}").raise_for_status()
    assert holders() == []
    assert [item["status"] for item in closed.get(f"/jobs?model={name}").json()["items"]] == ["failed"] + 2 * [
        "succeeded"
    ]
    assert closed.job(job["id"])["warnings"] == []


def test_the_data_and_its_backup_are_their_owners_alone(closed, tmp_path):
    subprocess.run([COMMAND, "backup", tmp_path / "copy", "--data-dir", closed.folder], check=True)
    paths = [path for folder in (closed.folder, tmp_path / "copy") for path in (folder, *folder.rglob("*"))]
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_with_no_key_only_known_hosts_are_answered(server):
    for host in ("localhost:8000", "LOCALHOST.", "app.localhost", "127.0.0.1", "[::1]:8000", "192.0.2.7:80"):
        assert server.get("/models", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:8000"):
        assert "SVM_ALLOWED_HOSTS" in problem(server.get("/models", headers={"Host": host}), 403, "host_not_allowed")


def test_an_address_that_others_reach_gets_a_key(start, tmp_path):
    (tmp_path / "data/models").mkdir(parents=True, mode=0o755)
    server = start("--host", "0.0.0.0", "--no-worker")
    detail = problem(server.get("/models"), 401, "unauthorized")
    assert "admin.key" in detail
    assert "SVM_OPEN=true" in detail
    key = (server.folder / "admin.key").read_text().strip()
    assert "admin.key" in server.log()
    assert key not in server.log()
    assert {stat.S_IMODE((server.folder / name).stat().st_mode) for name in ("", "models", "admin.key")} == {
        0o700,
        0o600,
    }
    server.stop()
    assert server.restart().get("/keys", headers={"Authorization": f"Bearer {key}"}).status_code == 200
    server.stop()
    server = start("--host", "0.0.0.0", "--no-worker", open="true", allowed_hosts="svm, *.corp.example")
    hosts = ("svm:8000", "a.corp.example", "corp.example.org")
    assert [server.get("/models", headers={"Host": host}).status_code for host in hosts] == [200, 200, 403]


def test_under_plain_uvicorn_the_first_request_from_outside_closes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "umask", lambda _: None)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    # The test client calls the app in this process, and opens no connection.
    with TestClient(create_app(Settings(data_dir=tmp_path, worker=False)), "http://192.0.2.7") as client:
        assert client.get("/models").status_code == 401
        key = (tmp_path / "admin.key").read_text().strip()
        assert client.get("/models", headers={"Authorization": f"Bearer {key}"}).status_code == 200


def test_windows_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ServiceError, match="WSL"):
        prepare_data_folder(tmp_path)


def test_names_cannot_command_a_terminal(server, name, tmp_path):
    table = tmp_path / "table.csv"
    table.write_bytes(IRIS.replace(b"setosa", "set\x1b]0;x\x9b2J".encode()).replace(b"sepal_w", b"\x1b[2Jw"))
    server.train(table.read_bytes(), model=name)
    for _ in range(2):
        server.post(f"/predict?model={name}", files={"file": table.read_bytes()})
    shown = until(lambda: 'svm_drift_distance{column="\\\\u001b' in (text := server.get("/metrics").text) and text)
    for command in (["card", name], ["predict", table, "--model", name], ["accuracy", "--model", name, "--json"]):
        ours, theirs = pty.openpty()
        with subprocess.Popen([COMMAND, *command, "--url", server.url], stdout=theirs, stderr=subprocess.DEVNULL):
            os.close(theirs)
            printed = b""
            with suppress(OSError):
                while block := os.read(ours, 2**16):
                    printed += block
        os.close(ours)
        assert b"u001b" in printed
        shown += printed.decode()
    assert not {"\x1b", "\x9b"} & {*shown}


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("PUT", "/models/a", "DELETE, GET, HEAD"),
        ("DELETE", "/accuracy", "GET, HEAD, POST"),
        ("GET", "/predict", "POST"),
        ("POST", "/static/app.js", "GET, HEAD"),
    ],
)
def test_a_405_lists_every_method(server, method, path, allowed):
    reply = server.http.request(method, path)
    assert (reply.status_code, reply.headers["allow"]) == (405, allowed)
