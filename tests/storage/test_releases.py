import json
import shutil
import subprocess
import sys

import pytest

from tests.samples import TABLE
from tests.service import (
    FLOWER,
    IRIS,
    ROOT,
    as_csv,
    mixed_table,
)
from tests.storage.make_fixture import MODELS, RELEASES, ask, outline, use_kept_key
from tests.test_docs import examples


def slow(*releases):
    return [pytest.param(release, marks=pytest.mark.slow) for release in releases]


def test_the_model_files_of_the_first_release_import(start, tmp_path):
    shutil.unpack_archive(RELEASES / "652043d.zip", tmp_path / "data")
    server = start("--no-worker")
    files = list((server.folder / "models").rglob("*.npz"))
    assert len(files) > 3
    for file in files:
        server.post("/models/moved/import", files={"file": file.read_bytes()}).raise_for_status()
    assert server.get("/models/moved/drift").json()["status"] == "no_baseline"


def run_with_release(release, program, folder):
    """Run a program with the `app` package of an earlier commit."""
    if subprocess.run(["git", "cat-file", "-e", release], cwd=ROOT).returncode:
        pytest.skip("the release's commit is not in this checkout")
    subprocess.run(["git", "archive", "-o", folder / "old.zip", release, "app"], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "old.zip", folder / "old")
    subprocess.run([sys.executable, "-c", program], check=True, cwd=folder / "old")


def test_an_estimator_that_a_release_pickled_opens_by_the_step_in_the_changelog(tmp_path, monkeypatch):
    """By 4be0415: SVM(kernel=kernel, warm_start=True).fit([[0], [1], [8], [9]], list("aabb")), linear and rbf."""
    shutil.copy(RELEASES / "4be0415-estimators.pickle", tmp_path / "svm.pickle")
    monkeypatch.chdir(tmp_path)
    exec(examples("CHANGELOG.md", "python")[-1], names := {})
    assert [estimator.predict([[0.5], [8.5]]).tolist() for estimator in names["estimator"]] == [["a", "b"]] * 2


@pytest.mark.parametrize("release", [*slow("652043d", "4be0415"), "d3a1c16"])
def test_a_released_client_works(start, tmp_path, release):
    server = start()
    server.train(as_csv(TABLE), model="price", target="size")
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
    if release != "652043d":
        program += """
client.predict(frame.assign(key=frame.index), model="old", id_column="key")
assert client.feedback("old", frame["species"]).matched == client.drift("old", frame).rows == 100
assert client.accuracy(model="old", on="feedback").accuracy == 1 and client.drift("old").rows >= 100
assert client.import_model("new", client.export("old", format="model")).active
assert client.threshold("new", threshold=0.4).version == 2 and client.accuracy(model="price").rmse > 0
"""
    run_with_release(release, program, tmp_path)


def assert_holds(now, then):
    """A later release may add fields, and reword the sentence beside a code."""
    if isinstance(then, dict):
        for key in then.keys() - ({"message", "detail"} if "code" in then else set()):
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        assert len(now) == len(then), (now, then)
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("release", ["1.0.0"])
def test_a_released_data_folder_opens_whole(start, tmp_path, release):
    shutil.unpack_archive(RELEASES / f"{release}.zip", tmp_path / "data")
    server = start()
    for method, path, body, answer in json.loads((server.folder / "answers.json").read_text()):
        assert_holds(server.http.request(method, path, json=body).json(), answer)
    (waiting,) = server.get("/jobs", params={"model": "waiting"}).json()["items"]
    assert server.job(waiting["id"], wait=120)["status"] == "succeeded"
    # The stored fingerprints still recognise the rows that the old version trained on.
    job = server.train(as_csv(mixed_table(80)), model="mixed", activate="if_better", seed=1)
    assert (job["version"], 0 < job["comparison"]["rows"] < 10) == (3, True)


@pytest.mark.parametrize("release", ["652043d", "4be0415", "d3a1c16", *slow("1.1.0", "1.2.0")])
def test_models_of_every_kind_answer_as_they_did(start, tmp_path, release):
    shutil.unpack_archive(RELEASES / f"{release}.zip", tmp_path / "data")
    server = use_kept_key(start(feedback_days=36_500))
    for method, path, body, answer in json.loads((server.folder / "answers.json").read_text()):
        if "balanced" in path and "warnings" in answer:
            # It was wrongly called no better than guessing.
            answer["warnings"] = [notice for notice in answer["warnings"] if notice["code"] != "below_baseline"]
        now = ask(server, method, path, body)
        if now.get("is_training_score") is False:  # that release scored its training rows too
            assert now["total"] + now["training_rows"] == answer["total"]
            continue
        if now.get("is_training_score"):
            now["warnings"].pop(0)
        assert_holds(now, answer)
    again = server.submit(IRIS, wait=120, model="waiting", kernel="linear", C=2, headers={"Idempotency-Key": "kept"})
    assert (again.json()["version"], server.get("/jobs", params={"model": "waiting"}).json()["total"]) == (1, 1)
    jobs = server.get("/jobs", params={"limit": 2}).json()["items"]
    assert [server.job(job["id"], wait=120)["status"] for job in jobs] == ["succeeded"] * 2  # in either lane
    if release == "d3a1c16":
        check_waiting_jobs_and_like_give_the_columns_that_they_would_have(server)


def check_waiting_jobs_and_like_give_the_columns_that_they_would_have(server):
    for key, then in json.loads((server.folder / "outlines.json").read_text()).items():
        if key not in MODELS:
            assert_holds(outline(server, {"id": key}), then)
            continue
        for _ in range(2):  # the second time, `like` starts from a version of today
            assert_holds(outline(server, server.train(MODELS[key][0], model=key, like="active")), then)
