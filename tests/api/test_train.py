import gzip
import hashlib

import pytest

from tests.service import ENDLESS, FLOWER, IRIS, IRIS3, as_csv, codes, mixed_table, noise, problem


def test_iris_end_to_end(server, name):
    accepted = server.submit(IRIS, model=name)
    assert accepted.status_code == 202
    job = server.get(accepted.headers["location"], params={"wait": 120}).json()
    assert job.items() >= {"status": "succeeded", "model": name, "version": 1, "accuracy": 1.0, "error": None}.items()
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert server.get("/jobs", params={"model": name}).json()["items"] == [job]
    assert server.predict(FLOWER, model=name).json()["label"] == "setosa"
    report = server.get("/accuracy", params={"model": name}).json()
    assert (report["correct"], report["total"], report["baseline"]) == (20, 20, 0.5)
    model = server.get(f"/models/{name}").json()
    assert model["data_sha256"] == hashlib.sha256(IRIS).hexdigest()
    assert model["rows"] == {"train": 80, "test": 20, "skipped": 0}
    assert model["solver"]["gap"] <= 1e-6


def test_before_any_training(start):
    server = start("--no-worker")
    assert "/train" in problem(server.predict(FLOWER), 409, "not_trained")
    problem(server.get("/accuracy"), 409, "not_trained")
    problem(server.predict(FLOWER, model="other"), 404, "unknown_model")
    problem(server.get("/jobs/nope"), 404, "unknown_job")
    problem(server.get("/nowhere"), 404, "not_found")
    problem(server.get("/predict"), 405, "method_not_allowed")
    assert server.get("/models").json()["items"] == []
    assert server.submit(IRIS, wait=0.1).status_code == 202


@pytest.mark.parametrize(
    ("table", "options", "code", "words"),
    [
        (b"", {}, "empty_file", "empty"),
        (bytes(range(256)) * 4, {}, "not_text", "binary"),
        (b"x,y\n1,a\n3,a\n", {}, "one_class", "'a'"),
        (IRIS, {"kernal": "rbf"}, "invalid_option", "`kernal`: not a known field"),
        (IRIS, {"C": "nan"}, "invalid_option", "`C`"),
        (IRIS, {"gamma": "wide"}, "invalid_option", "`gamma`"),
        (IRIS, {"model": "../up"}, "invalid_option", "`model`"),
        (IRIS, {"kernel": "rbf", "solver": "newton"}, "invalid_option", "kernel=linear"),
        (IRIS, {"target": "colour"}, "unknown_column", "'species'"),
        (IRIS3, {"solver": "step-search"}, "invalid_option", "two classes"),
    ],
    ids=range(10),
)
def test_bad_input_leaves_the_last_model_serving(server, table, options, code, words):
    assert words in problem(server.submit(table, wait=120, **options), 422, code)
    assert server.predict(FLOWER).json()["version"] == 1


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"json": {}},
        {"files": {"data": IRIS}},
        {"files": {"file": (None, "a path, sent without curl's @")}},
        {"files": [("file", IRIS)] * 502},
        {"content": b"x", "headers": {"content-type": "multipart/form-data"}},
    ],
    ids=range(6),
)
def test_malformed_uploads(server, request_):
    reply = server.post("/train", **request_)
    assert reply.status_code == 422
    assert reply.json()["code"] in ("missing_file", "invalid_form")


def test_a_table_as_the_body_with_options_in_the_query(server, name):
    query = {"model": name, "wait": 120, "kernel": "RBF", "folds": "", "ignore": ["sepal_length", "2"]}
    server.post(
        "/train", params=query, content=gzip.compress(IRIS), headers={"content-type": "text/csv"}
    ).raise_for_status()
    model = server.get(f"/models/{name}").json()
    assert [feature["name"] for feature in model["features"]] == ["petal_length", "petal_width"]
    assert "W" not in model


def test_an_idempotency_key_makes_a_retry_safe(server, name):
    headers = {"Idempotency-Key": name}
    first, again = (server.submit(IRIS, wait=120, headers=headers, model=name).json() for _ in range(2))
    assert first == again
    assert server.get(f"/models/{name}/versions").json()["total"] == 1
    assert first["id"] in problem(server.submit(IRIS3, headers=headers, model=name), 422, "idempotency_key_reused")


def test_cancelling_stops_the_fit_and_frees_the_worker(server, name):
    running, waiting = (server.submit(noise(), model=name, **ENDLESS).json()["id"] for _ in range(2))
    server.wait_until_fitting(running)
    for job_id in (waiting, running, running):
        assert server.post(f"/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    done = server.train(IRIS, model=name)
    assert done["version"] == 1
    problem(server.post(f"/jobs/{done['id']}/cancel"), 409, "job_finished")


def test_the_time_limit_says_how_far_it_got(server, name):
    detail = problem(server.submit(noise(), wait=120, model=name, time_limit=2, **ENDLESS), 422, "time_limit")
    assert "2 s while" in detail
    assert "% of the job done" in detail


def test_if_better_promotes_only_a_winner(server, name):
    table = as_csv(mixed_table(1500))
    first = server.train(table, model=name, C=1e-6, activate="if_better")
    assert first["activated"]
    assert "nothing to compare" in first["comparison"]["detail"]
    better = server.train(table, model=name, activate="if_better")
    assert better["comparison"]["new_accuracy"] > better["comparison"]["active_accuracy"]
    tie = server.train(table, model=name, activate="if_better")
    assert not tie["activated"]
    assert 290 < tie["comparison"]["rows"] <= 300  # less any that repeat a training row
    assert "not_promoted" in codes(tie)
    # Under another seed, the active version trained on about four in five of the held-out rows.
    assert 30 < server.train(table, model=name, activate="if_better", seed=1, C=1e-6)["comparison"]["rows"] < 90
    assert "Could not compare" in server.train(IRIS, model=name, activate="if_better")["comparison"]["detail"]
    assert server.get(f"/models/{name}").json()["version"] == 2


def test_preview(server):
    table = as_csv(mixed_table().reset_index())
    preview = server.post("/preview", files={"file": table}).json()
    assert (preview["rows"], preview["target"], preview["classes"]) == (300, "label", ["A", "B", "C"])
    assert [column["role"] for column in preview["columns"]] == ["dropped", *["feature"] * 4, "label"]
    unusable = server.post("/preview", files={"file": table}, data={"target": "size", "task": "classification"}).json()
    assert unusable["target"] is None
    assert "label" in unusable["likely_targets"]
