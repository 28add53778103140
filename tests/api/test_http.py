"""Clients and proxies that do not speak the plainest HTTP."""

import gzip
import json
import socket
import subprocess
import zlib

import httpx
import pytest

from svm_service.main import create_app
from svm_service.server.api.gate import PathPrefix
from tests.programs import program
from tests.service import FLOWER, IRIS, ROOT, Server, free_port, problem, until

BODY = json.dumps(FLOWER).encode()


def test_an_offer_of_http2_keeps_its_body(server, name):
    curl = [program("curl"), "--http2", "-sf"]
    twice = subprocess.check_output([*curl, "-d", BODY, f"{server.url}/predict", f"{server.url}/predict"])
    assert twice.count(b'"setosa"') == 2
    upload = ["-F", f"file=@{ROOT}/data/iris.csv", "-H", "Transfer-Encoding: chunked"]
    job = subprocess.check_output([*curl, *upload, f"{server.url}/train?wait=120&model={name}"])
    assert json.loads(job)["accuracy"] == 1


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_packed_bodies(server, encoding, pack):
    def send(path, content, **headers):
        return server.post(path, content=content, headers={"Content-Encoding": encoding} | headers)

    assert send("/predict", pack(BODY)).json()["label"] == "setosa"
    tensor = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [*FLOWER.values()]}]}
    assert send("/v2/models/default/infer", pack(json.dumps(tensor).encode())).json()["outputs"][0]["data"] == [
        "setosa"
    ]
    assert send("/accuracy", pack(IRIS), **{"Content-Type": "text/csv"}).json()["total"] == 20
    problem(send("/predict", pack(b" " * 2**26)), 413, "body_too_large")
    problem(send("/predict", pack(BODY)[:-9]), 422, "broken_gzip")
    problem(send("/predict", BODY), 422, "broken_gzip")
    problem(send("/predict", BODY, **{"Content-Encoding": "br"}), 415, "unknown_encoding")


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxied") / "data"
    server = Server(folder, "--demo", root_path="/svm/", cors_origins="https://shop.example")
    yield server.ready()
    server.kill()


@pytest.mark.parametrize("upstream_path", ["/", ""], ids=["prefix stripped", "prefix kept"])
@pytest.mark.slow
def test_behind_nginx(proxied, tmp_path, upstream_path):
    server, port = proxied, free_port()
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders}"
        f"server {{ listen 127.0.0.1:{port}; location /svm/ {{ proxy_pass {server.url}{upstream_path}; }} }} }}"
    )
    command = [program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    with subprocess.Popen(command) as nginx, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        try:
            assert until(lambda: http.head("/svm/health")).status_code == 200
            assert http.post("/svm/predict", json=FLOWER).json()["label"] == "setosa"
            for path in ("/", "/static/app.js", "/docs-files/swagger-ui.css", "/examples/iris.csv"):
                assert http.get(f"/svm{path}").status_code == 200, path
            assert "'/svm/openapi.json'" in http.get("/svm/docs").text
            assert "/svm/docs-files/" in http.get("/svm/docs").text
            assert http.get("/svm/openapi.json").json()["servers"] == [{"url": "/svm"}]
            assert http.get("/svm/models/").headers["location"] == "/svm/models"
            assert http.get(http.post("/svm/train", files={"file": IRIS}).headers["location"]).status_code == 200
            for origin, allowed in (("https://shop.example", True), ("https://other.example", False)):
                asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
                assert http.options("/svm/predict", headers=asking).is_success == allowed
                reply = http.post("/svm/predict", json=FLOWER, headers={"Origin": origin})
                assert reply.is_success == ("access-control-allow-origin" in reply.headers) == allowed
        finally:
            nginx.kill()


def test_pipelined_replies_keep_their_order_and_a_head_needs_no_body(server):
    body = json.dumps(FLOWER)
    requests = [
        "HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
        f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}",
        "GET /nowhere HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "HEAD /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
    ]
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall("".join(requests).encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"200", b"404", b"200"]
    assert [reply.endswith(b"\r\n\r\n") for reply in replies] == [True, False, False, True]
    assert b'"label":"setosa"' in replies[1]
    assert server.http.head("/health").status_code == 200


@pytest.mark.parametrize("prefix", ["/models", "/v2", "/predict"])
def test_a_prefix_that_is_also_one_of_our_paths(prefix):
    judge = PathPrefix(create_app().router)
    requests = [
        "GET /models",
        "GET /models/iris",
        "DELETE /models/health",
        "GET /models/iris/versions",
        "GET /health",
        "POST /predict",
        "GET /v2",
        "POST /v2/models/iris/infer",
        "GET /",
        "GET /static/app.js",
        "GET /models/predict",
    ]
    for method, path in map(str.split, requests):
        for sent in (path, prefix + path):  # stripped, and passed on
            scope = {"method": method, "path": sent, "root_path": prefix}
            assert (judge.path_without_prefix(scope), scope["path"]) == (path, prefix + path), sent


def test_the_prefix_models_behind_a_proxy_that_strips_it(start):
    server = start("--no-worker", root_path="/models", api_key="key")
    assert server.get("/models").status_code == 401
    server.http.headers["Authorization"] = "Bearer key"
    assert server.get("/models").json()["total"] == server.get("/models/models").json()["total"] == 0
    problem(server.get("/models/iris"), 404, "unknown_model")
