"""Serving over loopback. Needs wrk, taskset and two cores: servers get core 0, and the load core 1."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np

from benchmarks.footprint import status_mb
from benchmarks.measure import Seconds, duration, heading, race, row, spread, times
from tests import datasets
from tests.service import (
    COMMAND,
    ENDLESS,
    FLOWER,
    IRIS,
    ROOT,
    Process,
    Server,
    as_csv,
    free_port,
    mixed_table,
    noise,
    until,
)

ROUNDS, SECONDS, CONNECTIONS, RATE = 5, 2, 16, 500
RELEASE = os.environ.get("RELEASE", "d3a1c16")  # the commit to compare with
FLOWERS = [[float(cell) for cell in line.split(b",")[:4]] for line in IRIS.splitlines()[1:]]
PINNED = ["taskset", "-c", "0"]
UVICORN = [*PINNED, sys.executable, "-m", "uvicorn", "--app-dir", ROOT, "--no-access-log", "--factory"]
WRK_SCRIPT = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [==[%s]==], "application/json"
if wrk.path:find("id=$") then
  local path, count = wrk.path .. os.time() .. "-", 0
  function request() count = count + 1; return wrk.format(nil, path .. count) end
end
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  io.write(summary.requests / summary.duration * 1e6, " ", latency:percentile(99) / 1e6, " ", failed)
end
"""


@contextmanager
def our_service(command=(COMMAND,), **settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder, "data"), "--demo", command=command, **settings)
        try:
            until(lambda: "solvers are warm" in server.ready().log(), 120)
            if "api_key" in settings:
                server.http.headers["Authorization"] = f"Bearer {settings['api_key']}"
            server.train(("iris.csv", IRIS))  # the demo answers a request with no model only while it is alone
            yield server
        finally:
            server.kill()


def start_peers(folder, cleanup):
    """Each peer's process, and its URLs for one row and for a batch."""
    peers = {}
    for name, factory in {"Usual FastAPI service": "usual", "Bare ASGI reply": "bare"}.items():
        port = free_port()
        process = Process(folder / factory, f"benchmarks.peers:{factory}", f"--port={port}", command=UVICORN)
        peers[name] = (process, f"http://127.0.0.1:{port}/predict", f"http://127.0.0.1:{port}/batch")
        cleanup.callback(process.kill)
    if mlserver := os.environ.get("MLSERVER") or shutil.which("mlserver"):
        save = "import joblib, sys; from benchmarks.peers import *; joblib.dump(iris_classifier(), sys.argv[1])"
        subprocess.run([Path(mlserver).with_name("python"), "-c", save, folder / "model.joblib"], check=True, cwd=ROOT)
        ports = {f"{kind}_port": free_port() for kind in ("http", "grpc", "metrics")}
        (folder / "settings.json").write_text(
            json.dumps({"parallel_workers": 0, "debug": False, "host": "127.0.0.1"} | ports)
        )
        model = {
            "name": "iris",
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib"},
        }
        (folder / "model-settings.json").write_text(json.dumps(model))
        url = f"http://127.0.0.1:{ports['http_port']}/v2/models/iris/infer"
        peers["MLServer"] = (Process(folder / "mlserver", "start", folder, command=[*PINNED, mlserver]), url, url)
        cleanup.callback(peers["MLServer"][0].kill)
    return peers


def body_for(url, rows):
    if url.endswith("/infer"):
        return {"inputs": [{"name": "x", "shape": [len(rows), 4], "datatype": "FP64", "data": np.ravel(rows).tolist()}]}
    return {"instances": rows} if len(rows) > 1 else FLOWER


def wrk(url, body, folder, seconds=SECONDS, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    until(lambda: httpx.post(url, json=body, headers=headers, trust_env=False).is_success)
    (folder / "wrk.lua").write_text(WRK_SCRIPT % json.dumps(body))
    command = ["taskset", "-c", "1", "wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", folder / "wrk.lua", url]
    command += [f"-HAuthorization: Bearer {key}"] if key else []
    rate, p99, failed = map(float, subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert not failed, f"{url} failed {failed:g} requests"
    return rate, p99


def serving():
    with our_service([*PINNED, COMMAND]) as ours, ExitStack() as cleanup:
        folder, infer = ours.folder.parent, f"{ours.url}/v2/models/default/infer"
        services = {"Ours, `/predict`": (ours, *[f"{ours.url}/predict"] * 2), "Ours, `/v2`": (ours, infer, infer)}
        services |= start_peers(folder, cleanup)
        runs = {name: [] for name in services}
        for _ in range(ROUNDS):
            for name, (_, one, many) in services.items():
                runs[name].append(
                    [*wrk(one, body_for(one, FLOWERS[:1]), folder), wrk(many, body_for(many, FLOWERS * 10), folder)[0]]
                )
        usual = np.median(runs["Usual FastAPI service"], axis=0)
        heading("Service", "One row: requests a second", "p99", "1,000 rows: requests a second", "Memory")
        for name, rounds in runs.items():
            rates, tails, batches = np.transpose(rounds)
            row(
                name,
                f"{spread(rates)}, {times(median(rates) / usual[0])}",
                duration(Seconds(list(tails))),
                f"{spread(batches)}, {times(median(batches) / usual[2])}",
                f"{status_mb('VmRSS', services[name][0].process.pid):.0f} MB",
            )


def against_release():
    """Many short turns, each compared with the release's turn beside it, because the host's speed wanders."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["git", "archive", "-o", folder / "old.zip", RELEASE, "app", "data"], cwd=ROOT, check=True)
        shutil.unpack_archive(folder / "old.zip", folder)
        its_command = [*PINNED, sys.executable, "-c", "from app.cli import cli; cli()"]
        with our_service([*PINNED, COMMAND]) as ours, our_service(its_command, PYTHONPATH=folder) as old:
            assert old.get("/v2").json()["version"] != ours.get("/v2").json()["version"], "that is not the release"
            table = mixed_table(2000)
            rows = json.loads(table.drop(columns="label").to_json(orient="records"))
            for server in (ours, old):
                server.train(as_csv(table), model="mixed")
            cases = {
                "One row": ("", FLOWER),
                "One row, each with a new id": ("?id=", FLOWER),
                "1,000 rows": ("", {"instances": FLOWERS * 10}),
                "One row with categories": ("?model=mixed", rows[0]),
                "1,000 such rows, some with missing values": ("?model=mixed", {"instances": rows[:1000]}),
            }
            heading("Request", "Requests a second", "The release's", "Ratio")
            for case, (query, body) in cases.items():
                turns = []
                for _ in range(15):
                    turns.append([])
                    for server in (ours, old):
                        turns[-1].append(wrk(f"{server.url}/predict{query}", body, folder, 1)[0])
                        # This waits until all is stored, which must not slow the other's turn.
                        server.get("/accuracy?on=feedback")
                new, theirs = np.transpose(turns)
                row(case, spread(new), spread(theirs), spread(new / theirs, ".2f"))


def protocol():
    """What server/api/protocol.py buys over uvicorn's own."""
    choices = {"ours": "svm_service.server.api.protocol:Protocol", "plain": "httptools"}
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        urls = []
        for label, choice in choices.items():
            arguments = ["svm_service.main:create_app", f"--port={(port := free_port())}", f"--http={choice}"]
            cleanup.callback(Process(folder / label, *arguments, command=UVICORN, demo=True).kill)
            urls.append(f"http://127.0.0.1:{port}/predict")
        ours, plain = np.transpose([[wrk(url, FLOWER, folder, 1)[0] for url in urls] for _ in range(16)][1:])
        upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
        statuses = [httpx.post(url, json=FLOWER, headers=upgrade, trust_env=False).status_code for url in urls]
    heading("Protocol", "Requests a second", "Ratio", "Status with an h2c offer")
    row("Ours", spread(ours), spread(ours / plain, ".2f"), statuses[0])
    row("uvicorn's", spread(plain), "1", statuses[1])


def shared():
    """Each short turn is compared with a turn of the open service beside it."""
    with our_service([*PINNED, COMMAND]) as plain, our_service([*PINNED, COMMAND], api_key="admin") as keyed:
        folder = plain.folder.parent
        wanted = {"name": "app", "role": "predict", "models": ["sales-*", "default"]}
        key = keyed.post("/keys", json=wanted).json()["key"]
        for model, kernel in (("linear", "linear"), ("rbf", "rbf")):
            plain.train(IRIS, model=model)
            plain.train(IRIS, model=model, kernel=kernel, activate="never")
            plain.put(f"/models/{model}/aliases/shadow", json={"version": 2}).raise_for_status()
        cases = {
            "A named key": (keyed, "default", key),
            "A linear shadow": (plain, "linear", None),
            "An RBF shadow": (plain, "rbf", None),
        }
        heading("One row a request, with", "Requests a second", "With neither", "Ratio")
        for case, (server, model, own_key) in cases.items():
            turns = []
            for _ in range(21):
                neither = wrk(f"{plain.url}/predict?model=default", FLOWER, folder, 1)[0]
                turns.append((wrk(f"{server.url}/predict?model={model}", FLOWER, folder, 1, own_key)[0], neither))
                assert own_key or plain.get(f"/models/{model}/shadow").json()["rows"]  # it empties the queue too
            own, neither = np.transpose(turns)
            row(case, spread(own), spread(neither), spread(own / neither, ".2f"))


def other_models():
    """One row a request for the other tasks and for text, each against its own peer."""
    train, test = datasets.every_fifth("sms")
    with our_service([*PINNED, COMMAND]) as ours, ExitStack() as cleanup:
        folder, port = ours.folder.parent, free_port()
        ours.train(as_csv(train), model="text")
        ours.train(IRIS, model="regression", task="regression", target="petal_width", ignore="species")
        ours.train(IRIS, model="anomaly", task="anomaly", target="species")
        ours.train(IRIS, model="rbf", kernel="rbf")
        arguments = "benchmarks.peers:usual_text", f"--port={port}"
        cleanup.callback(
            Process(folder / "peer", *arguments, command=UVICORN, datasets=os.environ["SVM_DATASETS"]).kill
        )
        message = {"v1": test["v1"].iloc[0]}
        cases = {
            "Classification, linear": (f"{ours.url}/predict", FLOWER),
            "The same, each with a new id": (f"{ours.url}/predict?id=", FLOWER),
            "Regression, linear": (f"{ours.url}/predict?model=regression", FLOWER),
            "Classification, RBF": (f"{ours.url}/predict?model=rbf", FLOWER),
            "Anomaly, RBF": (f"{ours.url}/predict?model=anomaly", FLOWER),
            "A text message": (f"{ours.url}/predict?model=text", message),
            "The same, scikit-learn behind FastAPI": (f"http://127.0.0.1:{port}/predict", message),
        }
        rates = np.array([[wrk(*case, folder)[0] for case in cases.values()] for _ in range(3)])
    heading("One row", "Requests a second")
    for name, own in zip(cases, rates.T, strict=True):
        row(name, spread(own))


def paced_p99(server, done):
    """One row at a fixed rate until `done(seconds)`. wrk cannot hold a rate."""
    body = json.dumps(FLOWER)
    request = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    latencies, began = [], time.perf_counter()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        while not done(time.perf_counter() - began):
            time.sleep(max(0, began + len(latencies) / RATE - time.perf_counter()))
            sent, reply = time.perf_counter(), b""
            connection.sendall(request)
            while not reply.endswith(b"}"):
                reply += connection.recv(4096)
            latencies.append(time.perf_counter() - sent)
            assert reply.startswith(b"HTTP/1.1 200")
    return np.percentile(latencies, 99)


def busy():
    with our_service() as server:
        idle, fitting = [], []
        for _ in range(7):  # a tail is noisier than a rate
            idle.append(paced_p99(server, lambda seconds: seconds > 4))
            job_id = server.submit(noise(200_000), model="long", **ENDLESS).json()["id"]
            server.wait_until_fitting(job_id)
            fitting.append(paced_p99(server, lambda seconds: seconds > 4))
            server.post(f"/jobs/{job_id}/cancel").raise_for_status()
            time.sleep(5)  # the fit process is replaced
    heading(f"p99 at {RATE} requests a second", "Idle", "While a fit uses both cores", "Ratio")
    row("Median round", duration(Seconds(idle)), duration(Seconds(fitting)), times(median(fitting) / median(idle)))


def loaded():
    """What predictions do to a fit, and a long fit to a short one."""
    table = noise(16_000)
    with our_service() as server:
        job = partial(server.train, table, model="fit", kernel="rbf")
        quiet = race(3, 30, job=job)[0]["job"]
        (folder := server.folder.parent).joinpath("wrk.lua").write_text(WRK_SCRIPT % json.dumps(FLOWER))
        load = subprocess.Popen(["wrk", "-t1", "-c16", "-d120s", "-s", folder / "wrk.lua", f"{server.url}/predict"])
        try:
            under_load = race(3, 30, job=job)[0]["job"]
        finally:
            load.kill()
        server.wait_until_fitting(server.submit(noise(200_000), model="long", **ENDLESS).json()["id"])
        iris = race(iris=partial(server.train, IRIS, model="iris"))[0]["iris"]
    heading("An RBF job", "The same under full prediction load", "Ratio", "An iris job behind a long fit")
    row(duration(quiet), duration(under_load), times(under_load / quiet), duration(iris))


def reactions():
    def seconds_until(condition):
        started = time.perf_counter()
        until(condition)
        return time.perf_counter() - started

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in server.family())

    with our_service() as server:
        before = cpu_seconds()
        time.sleep(30)
        heading("Measure", "Result")
        row("Processor use when idle, all processes", f"{(cpu_seconds() - before) / 30:.1%} of a core")
        row("Iris, from upload to served", duration(race(21, iris=partial(server.train, IRIS))[0]["iris"]))
        # On the same database, but with a folder of its own: it learns of changes as another machine would.
        shared = {"database_url": f"sqlite:///{server.folder}/svm.sqlite", "storage_url": server.folder.as_uri()}
        replica, delays, stops = Server(server.folder.with_name("replica"), "--no-worker", **shared).ready(), [], []
        for version in range(1, 21):
            server.put("/models/default/active", json={"version": version})
            delays.append(seconds_until(lambda v=version: replica.predict(FLOWER).json()["version"] == v))
        replica.kill()
        row("A promotion reaches another replica", duration(Seconds(delays)))
        for _ in range(5):
            server.wait_until_fitting(job_id := server.submit(noise(), **ENDLESS).json()["id"])
            fit = server.child("svm_service.server.jobs.fit")
            server.post(f"/jobs/{job_id}/cancel")
            stops.append(seconds_until(lambda fit=fit: not fit.is_running()))
        row("A cancelled fit stops", duration(Seconds(stops)))
        broken = b'{"instances": [' + b"[5.1, 3.5, 1.4, 0.2]," * 1_500_000 + b"]}"
        stalls = [slowest_health_during(server, partial(server.post, "/predict", content=broken)) for _ in range(5)]
        row("The slowest `/health` while 31 MB of broken JSON is refused", duration(Seconds(stalls)))


def slowest_health_during(server, request):
    waits = []
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(request)
        while not (waits and reply.done()):
            started = time.perf_counter()
            server.get("/health").raise_for_status()
            waits.append(time.perf_counter() - started)
    assert reply.result().is_client_error
    return max(waits)
