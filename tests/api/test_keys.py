"""Named keys: what each role may do on every route, and that a key learns nothing of other models."""

import subprocess
import time

import pytest

from tests.service import COMMAND, FLOWER, IRIS, Server, problem, sql, until

ROLES = ("predict", "read", "write", "admin")
EVERYONE, READERS, WRITERS, ADMINS = ROLES, ROLES[1:], ROLES[2:], ROLES[3:]
TABLE = {"files": {"file": IRIS}}
TENSOR = {"json": {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [*FLOWER.values()]}]}}
VERSION = {"json": {"version": 1}}
# Every operation, the roles that may use it, and a request. Those that delete come last.
OPERATIONS = {
    **dict.fromkeys(["GET /health", "GET /ready", "GET /v2/health/live", "GET /v2/health/ready"], (None, {})),
    "GET /v2": (EVERYONE, {}),
    "POST /predict": (EVERYONE, {"json": FLOWER}),
    "GET /models/{name}/schema": (EVERYONE, {}),
    "GET /v2/models/{name}": (EVERYONE, {}),
    "GET /v2/models/{name}/ready": (EVERYONE, {}),
    "POST /v2/models/{name}/infer": (EVERYONE, TENSOR),
    "GET /v2/models/{name}/versions/{version}": (EVERYONE, {}),
    "GET /v2/models/{name}/versions/{version}/ready": (EVERYONE, {}),
    "POST /v2/models/{name}/versions/{version}/infer": (EVERYONE, TENSOR),
    "POST /models/{name}/feedback": (("predict", *WRITERS), {"json": {"items": [{"id": 1, "label": "setosa"}]}}),
    **dict.fromkeys(
        [
            "GET /metrics", "GET /jobs", "GET /jobs/{id}", "GET /history", "GET /accuracy", "GET /models",
            "GET /models/{name}", "GET /models/{name}/versions", "GET /models/{name}/export",
            "GET /models/{name}/drift", "GET /models/{name}/review", "GET /models/{name}/card",
            "GET /models/{name}/shadow", "GET /models/{name}/feedback",
        ],
        (READERS, {}),
    ),
    "GET /models/{name}/effects": (READERS, {"params": {"column": "petal_width"}}),
    **dict.fromkeys(["POST /accuracy", "POST /models/{name}/drift", "POST /models/{name}/review"], (READERS, TABLE)),
    **dict.fromkeys(["POST /train", "POST /preview", "POST /models/{name}/import"], (WRITERS, TABLE)),
    "GET /models/{name}/plot": (WRITERS, {}),
    "GET /models/{name}/series": (WRITERS, {}),
    "POST /models/{name}/forecast": (EVERYONE, {}),
    "POST /jobs/{id}/cancel": (WRITERS, {}),
    "POST /models/{name}/threshold": (WRITERS, {"json": {"threshold": 0.4}}),
    "PUT /models/{name}/active": (WRITERS, VERSION),
    "PUT /models/{name}/aliases/{alias}": (WRITERS, VERSION),
    "GET /keys": (ADMINS, {}),
    "POST /keys": (ADMINS, {"json": {"name": "more", "role": "read"}}),
    "DELETE /keys/{name}": (ADMINS, {}),
    "DELETE /models/{name}/aliases/{alias}": (WRITERS, {}),
    "DELETE /models/{name}/versions/{version}": (WRITERS, {}),
    "DELETE /models/{name}": (WRITERS, {}),
}  # fmt: skip
NAMED_IN_QUERY = ("/predict", "/accuracy", "/train")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def make_key(server, name, role, **fields):
    reply = server.post("/keys", json={"name": name, "role": role} | fields, headers=bearer("root"))
    assert reply.status_code == 201, reply.text
    return bearer(reply.json()["key"])


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("keys") / "data", api_key="root").ready()
    try:
        server.http.headers.update(bearer("root"))
        yield server
    finally:
        server.kill()


def prepared(server, model):
    job = server.train(IRIS, model=model)
    server.put(f"/models/{model}/aliases/shadow", json={"version": job["version"]}).raise_for_status()
    server.predict(FLOWER, model=model, id=1).raise_for_status()
    return job["id"]


def send(server, operation, model, job, headers):
    method, path = operation.split()
    request = OPERATIONS[operation][1] | ({"params": {"model": model}} if path in NAMED_IN_QUERY else {})
    url = path.format(name=model, version=1, id=job, alias="shadow")
    return server.http.request(method, url, headers=headers, **request)


def test_every_route_has_a_rule(shared_service):
    paths = shared_service.get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == OPERATIONS.keys()


@pytest.mark.parametrize("role", ROLES)
def test_every_route_with_every_role(shared_service, role):
    server = shared_service
    own, other, absent = f"sales-{role}", f"SALES-secret-{role}", f"SALES-absent-{role}"
    own_job, other_job = prepared(server, own), prepared(server, other)
    key = make_key(server, f"{role}-key", role, **{} if role == "admin" else {"models": ["sales-*"]})
    for operation, (roles, _) in OPERATIONS.items():
        for stranger in ("", "Bearer roo", "Basic root"):
            reply = send(server, operation, own, own_job, {"Authorization": stranger})
            assert reply.status_code == (401 if roles else 200), operation
        if role != "admin":
            hidden, missing = (
                send(server, operation, other, other_job, key),
                send(server, operation, absent, "0" * 32, key),
            )
            assert "secret" not in hidden.text, operation
            if "{" in operation or operation.endswith(NAMED_IN_QUERY):
                assert hidden.status_code in (403, 404), operation
                assert hidden.text.replace(other_job, "0" * 32) == missing.text, operation
            else:
                assert other_job not in hidden.text, operation
        reply = send(server, operation, own, own_job, key)
        assert (reply.status_code not in (401, 403)) == (role in (roles or ROLES)), operation
        assert reply.status_code < 300 or role not in roles or operation.endswith(
            ("cancel", "import", "forecast", "series", "/keys/{name}", "/versions/{version}")
        ), (operation, reply.text)  # fmt: skip
    assert server.get(f"/models/{other}/versions").json()["total"] == 1


def test_what_a_key_sees(shared_service):
    server = shared_service
    prepared(server, "shop-1"), prepared(server, "shop_1"), prepared(server, "xshop-1")
    predictor, reader = (make_key(server, f"shop-{role}", role, models=["shop-*"]) for role in ROLES[:2])
    assert "sample_row" not in server.get("/models/shop-1/schema", headers=predictor).json()
    assert "sample_row" in server.get("/models/shop-1/schema", headers=reader).json()
    for path in ("/models", "/jobs", "/history"):
        page = server.get(path, headers=reader).json()
        assert ({item["model"] for item in page["items"]}, page["total"]) == ({"shop-1"}, len(page["items"]))
    samples = [line for line in server.get("/metrics", headers=reader).text.splitlines() if line[0] != "#"]
    assert 'svm_predictions_total{model="shop-1"} 1.0' in samples
    assert all('model="shop-1"' in line for line in samples)
    problem(server.get("/models/shop-1/export", headers=predictor), 403, "predict_only_key")
    problem(server.post("/predict?model=shop_1", headers=predictor, **TABLE), 403, "model_not_allowed")
    problem(server.post("/accuracy", data={"model": "shop_1"}, headers=reader, **TABLE), 403, "model_not_allowed")


def test_waiting_and_idempotency_tell_nothing_of_others(start):
    server = start("--no-worker", api_key="root")
    ours, theirs = (make_key(server, team, "write", models=[team]) for team in ("ours", "theirs"))
    repeat = {"Idempotency-Key": "nightly"}
    hidden = server.submit(IRIS, model="theirs", headers=theirs | repeat).json()["id"]
    job = server.submit(IRIS, model="ours", headers=ours | repeat).json()
    assert server.submit(IRIS, model="ours", headers=ours | repeat).json()["id"] == job["id"] != hidden
    sql(
        server,
        "UPDATE jobs SET status = 'running', lane = (SELECT lane FROM jobs WHERE id = ?) WHERE id = ?",
        job["id"],
        hidden,
    )
    sql(server, "INSERT INTO workers VALUES ('w', 0)")
    assert "theirs" in server.get(f"/jobs/{job['id']}", headers=bearer("root")).json()["waiting_for"]
    assert server.get(f"/jobs/{job['id']}", headers=ours).json()["waiting_for"] == "A worker to take it."


def test_an_open_service_cannot_be_locked(server):
    problem(server.post("/keys", json={"name": "mine", "role": "admin"}), 403, "admin_only")
    assert server.get("/models").status_code == 200


def test_a_key_is_shown_once_and_outlives_the_settings(start, tmp_path):
    server = start("--no-worker", api_key="root")
    key = make_key(server, "boss", "admin")
    secret = key["Authorization"].split()[1]
    problem(server.post("/keys", json={"name": "Boss", "role": "read"}, headers=key), 409, "key_exists")
    problem(server.delete("/keys/nobody", headers=key), 404, "unknown_key")
    for fields in ({"name": "anonymous"}, {"role": "admin", "models": ["a*"]}, {"models": []}, {"models": ["a|b"]}):
        problem(server.post("/keys", json={"name": "n", "role": "read"} | fields, headers=key), 422, "invalid_option")
    subprocess.run([COMMAND, "backup", tmp_path / "copy", "--data-dir", server.folder], check=True)
    told = server.get("/keys", headers=key).text + server.get("/history", headers=key).text + server.log()
    assert secret not in told
    assert secret.encode() not in (tmp_path / "copy/svm.sqlite").read_bytes()
    restored = start("--no-worker", folder="copy")
    assert restored.get("/models").status_code == 401
    assert restored.get("/history", headers=key).json()["items"][0]["actor"] == "SVM_API_KEY"
    problem(restored.delete("/keys/boss", headers=key), 409, "last_admin_key")


@pytest.mark.slow
def test_keys_on_two_replicas_and_through_an_outage(postgres, shared, start):
    a = start(folder="a", api_key="root", **shared)
    b = start("--no-worker", folder="b", api_key="root", **shared)
    a.submit(IRIS, wait=120, headers=bearer("root")).raise_for_status()
    a.submit(IRIS, wait=120, headers=bearer("root"), model="other").raise_for_status()
    kept, revoked = (make_key(a, name, "read", models=["def*"]) for name in ("kept", "revoked"))
    assert b.post("/predict", json=FLOWER, headers=revoked).status_code == 200
    for path in ("/models", "/jobs", "/history"):
        assert {item["model"] for item in b.get(path, headers=kept).json()["items"]} == {"default"}
    a.delete("/keys/revoked", headers=bearer("root")).raise_for_status()
    assert a.post("/predict", json=FLOWER, headers=revoked).status_code == 401
    until(lambda: b.post("/predict", json=FLOWER, headers=revoked).status_code == 401)
    postgres.stop()
    time.sleep(0.5)
    assert [b.post("/predict", json=FLOWER, headers=key).status_code for key in (kept, revoked)] == [200, 401]
