import gzip
import re
import socket
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service import FLOWER, IRIS, problem, until

FULL, READ = ({"Authorization": f"Bearer {key}"} for key in ("full-secret", "read-secret"))


def status_before_the_body(server, path, length):
    """Announce a body, send none of it, and read the answer."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode())
        return int(connection.recv(12).split()[1])


def test_keys(start):
    server = start("--demo", api_key="full-secret", read_api_key="read-secret")
    for path in ("/health", "/ready", "/v2/health/ready", "/", "/static/app.js", "/docs", "/docs-files/swagger-ui.css"):
        assert server.get(path).status_code == 200
    operations = server.get("/openapi.json").json()["paths"]
    for path, methods in operations.items():
        if path not in ("/health", "/ready") and not path.startswith("/v2/health"):
            url = path.format(name="default", version=1, id="0", alias="a")
            for method in methods:
                for headers in ({}, {"Authorization": "Bearer full-secre"}, {"Authorization": "Basic full-secret"}):
                    assert server.http.request(method, url, headers=headers).status_code == 401, (method, path)
                writes = method != "get" and not path.endswith(
                    ("/predict", "/accuracy", "/infer", "/drift", "/review", "/forecast")
                )
                writes |= path == "/keys" or path.endswith(("/plot", "/series"))
                assert (server.http.request(method, url, headers=READ).status_code == 403) == writes, (method, path)
    assert status_before_the_body(server, "/train", 1000) == 401
    assert server.post("/predict", json=FLOWER, headers=READ).json()["label"] == "setosa"
    assert server.submit(IRIS, wait=120, headers=FULL).status_code == 200
    assert "secret" not in server.log()


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Sec-Fetch-Site": "same-origin"}, True),
        ({"Origin": "http://svm.localhost:8000", "Host": "svm.localhost:8000"}, True),
    ],
)
def test_without_a_key_other_sites_cannot_write(server, headers, allowed):
    assert server.delete("/models/absent", headers=headers).status_code == (404 if allowed else 403)
    assert server.get("/models", headers=headers).status_code == 200


def test_it_listens_on_loopback(server):
    assert {c.laddr.ip for c in server.process.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    assert "no API key" not in server.log()


@pytest.mark.slow
def test_limits_hold_under_a_memory_cap(start):
    server = start("--demo", max_upload_mb=1, max_json_mb=1, max_batch_rows=5)
    server.post("/preview", files={"file": IRIS}).raise_for_status()  # so that pandas is loaded
    # Less than any of the bodies below would need if it were held.
    cap = server.process.memory_info().data + 200 * 2**20
    server.process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
    for path in ("/train", "/predict", "/accuracy", "/v2/models/default/infer"):
        assert status_before_the_body(server, path, 10**12) == 413
    for content_type, setting in (("text/csv", "SVM_MAX_UPLOAD_MB"), ("application/json", "SVM_MAX_JSON_MB")):
        endless = (b"1,a\n" * 2**18 for _ in range(300))
        reply = server.post("/predict", content=endless, headers={"content-type": content_type})
        assert (reply.status_code, setting in reply.text) == (413, True)
    bomb = gzip.compress(b"1,a\n" * 2**18) * 900
    problem(server.submit(bomb[: 2**20 - 1], wait=120), 413, "upload_too_large")
    problem(server.post("/accuracy", files={"file": bomb[: 2**20 - 1]}), 413, "upload_too_large")
    problem(server.post("/predict", content="[" * 500_000), 413, "json_too_deep")
    problem(server.predict({"instances": [FLOWER] * 6}), 413, "batch_too_large")
    assert server.predict({"instances": [FLOWER] * 5}).status_code == 200


def test_a_full_queue(start):
    server = start("--no-worker", max_queued_jobs=2)
    first = server.submit(IRIS, headers={"Idempotency-Key": "k"}).json()
    server.post("/train", files={"file": ("../../escape.csv", IRIS)}).raise_for_status()
    for headers in ({}, {"Idempotency-Key": "new"}):
        assert "SVM_MAX_QUEUED_JOBS" in problem(server.submit(IRIS, headers=headers), 429, "queue_full")
    assert server.submit(IRIS, headers={"Idempotency-Key": "k"}).json()["id"] == first["id"]
    assert len(list((server.folder / "uploads").iterdir())) == 2
    assert not list(server.folder.parent.rglob("escape*"))
    assert "svm_queue_depth 2.0" in server.get("/metrics").text


@pytest.mark.slow
def test_metrics_add_up_across_processes(start):
    server = start("--workers", "2", "--demo")
    until(lambda: server.log().count("startup complete") == 2)
    server.submit(b"x,y\n1,a\n", wait=120)
    apis = [p for p in server.family() if "--multiprocessing-fork" in p.cmdline()]
    for paused in apis:  # so that the other one takes these requests
        paused.suspend()
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
            for _ in range(5):
                http.post("/predict", json={"instances": [FLOWER] * 3})
        paused.resume()
    server.get("/no/such/route")
    families = text_string_to_metric_families(server.get("/metrics").text)
    values = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert (
        values["svm_requests_total", "/predict", "200", "POST"] == values["svm_request_seconds_count", "/predict"] == 10
    )
    assert values["svm_predictions_total", "default"] == 30
    assert values["svm_requests_total", "404", "GET", "other"] == 1
    assert (values["svm_jobs_total", "succeeded"], values["svm_jobs_total", "failed"]) == (1, 1)
    server.stop()


def test_logs_have_request_ids_and_no_row_data(server):
    reply = server.post("/predict", json=FLOWER | {"sepal_width": "private-cell"}, headers={"X-Request-ID": "trace-7"})
    assert reply.headers["x-request-id"] == "trace-7"
    server.submit(b"x,y\n1,private-cell\n2,private-cell\n", wait=120)
    (event,) = until(lambda: [event for event in server.events() if event.get("request_id") == "trace-7"])
    assert event.items() >= {"path": "/predict", "status": 422, "code": "not_a_number"}.items()
    assert "private-cell" not in server.log()


def test_the_api_process_serves_json_without_pandas_or_numba_and_no_request_floods_it(start):
    server = start("--demo")
    server.predict(FLOWER, probabilities=True, explain=True).raise_for_status()
    libraries = " ".join(region.path for region in server.process.memory_maps())
    assert [name for name in ("numpy", "pandas", "numba", "pyarrow") if f"/{name}/" in libraries] == ["numpy"]
    process = Path(f"/proc/{server.process.pid}")

    def memory_mb(field):
        return int(re.search(rf"{field}:\s+(\d+)", (process / "status").read_text())[1]) / 1024

    def post(path, **body):
        (process / "clear_refs").write_text("5")  # resets the peak
        before = memory_mb("VmRSS")
        reply = server.post(path, **body)
        assert memory_mb("VmHWM") - before < 330
        return reply

    post("/accuracy", files={"file": IRIS}).raise_for_status()
    header, first, _ = IRIS.split(b"\n", 2)
    packed = gzip.compress(header + b"\n" + (first + b"\n") * 4_000_000, 1)
    assert post("/accuracy", files={"file": packed}).json()["total"] == 4_000_000
    assert post("/preview", files={"file": gzip.compress(b"\n" * 10**8, 1)}).status_code == 422
    assert post("/predict", content=b'{"instances": [' + b"[1,2,3,4]," * 3_000_000 + b"]}").status_code in (413, 422)
