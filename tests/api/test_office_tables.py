"""Parts, tags and durations through the routes, the client and the command line."""

import subprocess

import pandas as pd
import pytest

import svm_service
from svm_service.client import Client
from tests.features.test_tags import FILMS
from tests.service import COMMAND, as_csv, clean_environment, problem

FRAME = FILMS.assign(length=pd.to_timedelta((100 + 20 * FILMS["length"]).round(), unit="m"))
JOINED = FRAME.assign(genres=FRAME["genres"].map("|".join))
PARTS = [("file", ("jan.csv", as_csv(JOINED[:200]))), ("file", ("feb.csv", as_csv(JOINED[200:])))]
KINDS = {"tags": "genres", "dates": "length"}


def test_repeated_files_are_one_table_in_every_route(server, name):
    train = {"files": PARTS, "data": {"model": name, "wait": 90, **KINDS}, "headers": {"Idempotency-Key": name}}
    job = server.post("/train", **train).json()
    assert (job["status"], server.post("/train", **train).json()["id"]) == ("succeeded", job["id"])
    described = server.get(f"/models/{name}").json()
    assert [feature["type"] for feature in described["features"]] == ["tags", "duration"]
    assert described["source"]["file"] == "jan.csv, feb.csv"
    columns = server.post("/preview", files=PARTS, data=KINDS).json()["columns"]
    assert [column["type"] for column in columns] == ["tags", "duration", "category"]
    assert server.post(f"/accuracy?model={name}", files=PARTS).json()["total"] == 80
    assert server.post(f"/models/{name}/drift", files=PARTS).json()["status"] == "steady"
    assert len(server.post(f"/predict?model={name}", files=PARTS).text.splitlines()) == 401
    short = ("file", ("feb.csv", as_csv(JOINED.drop(columns="length"))))
    assert "'feb.csv'" in problem(server.post(f"/predict?model={name}", files=[PARTS[0], short]), 422, "parts_differ")


def test_both_kinds_answer_alike_in_json_tensors_frames_and_an_embedded_model(server, name, tmp_path):
    client = Client(server.url)
    client.train([FRAME[:200], FRAME[200:]], model=name, **KINDS)
    expected = client.predict({"genres": ["War", "Drama"], "length": "1h 30m"}, model=name).score
    frame = pd.DataFrame({"genres": [["Drama", "War"]], "length": [pd.Timedelta(minutes=90)]})
    inputs = [
        {"name": "genres", "datatype": "BYTES", "shape": [1], "data": ["War;Drama"]},
        {"name": "length", "datatype": "FP64", "shape": [1], "data": [5400]},
    ]
    outputs = server.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).json()["outputs"]
    (tmp_path / "films").write_bytes(server.get(f"/models/{name}/export?format=model").content)
    scores = [
        client.predict(frame, model=name)["predicted_score"][0],
        client.predict(frame.iloc[0], model=name).score,
        next(output["data"][0] for output in outputs if output["name"] == "score"),
        svm_service.load(tmp_path / "films").predict(frame)["predicted_score"][0],
    ]
    assert scores == pytest.approx([expected] * 4)
    imported = server.post(f"/models/{name}/import", files={"file": (tmp_path / "films").read_bytes()})
    assert imported.json()["version"] == 2


def test_a_duration_target_takes_feedback_as_people_write_it(server, name):
    server.train(as_csv(JOINED), model=name, target="length", task="regression")
    values = [server.predict({"genres": "War", "label": "adult"}, model=name, id=key).json()["value"] for key in "ab"]
    server.post(f"/models/{name}/feedback", json={"items": [{"id": "a", "label": "1h 30m"}]}).raise_for_status()
    server.post(f"/models/{name}/feedback", files={"file": b"id,length\nb,1:30:00\n"}).raise_for_status()
    report = server.get(f"/accuracy?model={name}&on=feedback").json()
    assert (report["total"], report["mae"]) == (2, pytest.approx(abs(values[0] - 5400)))


def test_the_command_takes_several_files(server, name, tmp_path):
    paths = [tmp_path / file_name for _, (file_name, _) in PARTS]
    for path, (_, (_, content)) in zip(paths, PARTS, strict=True):
        path.write_bytes(content)
    command = [COMMAND, "train", *paths, "--tags", "auto", "--model", name, "--url", server.url]
    subprocess.run(command, check=True, env=clean_environment())
    assert server.get(f"/models/{name}").json()["rows"]["train"] == 320
