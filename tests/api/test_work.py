"""A cheap request never waits for a dear one."""

import io
import os
import sys
import threading
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from svm_service.errors import BadData, TooLarge
from svm_service.errors.codes import Errors
from svm_service.main import create_app
from svm_service.model import file as model_format
from svm_service.server.api.admission import Admission
from svm_service.server.settings import Settings
from tests.service import FLOWER, IRIS, as_csv, noise, until
from tests.tabular import fit, read


def test_work_waits_only_for_work_of_about_its_own_cost():
    async def scenario():
        threads, release, begun = Admission(), threading.Event(), []
        async with anyio.create_task_group() as group:
            for seconds in [100, 2] * 3:
                group.start_soon(threads.run, lambda: (begun.append(1), release.wait(60)), seconds)
            while len(begun) < 4:
                await anyio.sleep(0.01)
            assert [await threads.run(lambda: len(begun), seconds) for seconds in (0.01, 0.1)] == [4, 4]
            release.set()
        assert len(begun) == 6

    anyio.run(scenario)


def test_small_requests_pass_large_explanations(server, name):
    server.train(noise(8000), model=name, kernel="rbf", calibrate=False)
    rows = np.random.default_rng(0).normal(size=(9000, 3)).round(3)
    table = as_csv(pd.DataFrame(rows, columns=list("abc")))
    dear = [{"json": {"instances": rows.tolist()}}, {"files": {"file": table}}] * 2
    before = server.process.cpu_times().user
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(server.post, f"/predict?model={name}&explain=true", **body) for body in dear]
        until(lambda: server.process.cpu_times().user > before + 0.3)
        for count in (20, 1000):
            server.predict({"instances": [FLOWER] * count}, probabilities=True, record=False).raise_for_status()
        for path in ("/predict?record=false", "/accuracy", "/preview"):
            server.post(path, files={"file": IRIS}).raise_for_status()
        assert not any(reply.done() for reply in replies)
        assert [reply.result().status_code for reply in replies] == [200] * 4


def test_work_that_outlasts_its_estimate_makes_room():
    async def scenario():
        threads, release, steps = Admission(), threading.Event(), []

        def slow(cancellation):
            while not release.wait(0.01):
                cancellation.check()
            steps.append("slow")

        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(threads.run_cancellable, slow, 0.001, anyio.sleep_forever)
            await anyio.sleep(0.01)
            await threads.run_cancellable(lambda _: steps.append("quick"), 0.001, anyio.sleep_forever)
            release.set()
        assert steps == ["quick"] + ["slow"] * 5

    anyio.run(scenario)


# These give what is in memory, or predict one row. The last is one query, which the loader of models runs.
UNADMITTED = {
    "GET /", "GET /health", "GET /accuracy", "GET /v2", "GET /v2/health/live", "GET /v2/models/{name}/ready",
    "GET /v2/models/{name}/versions/{version}/ready", "POST /v2/models/{name}/infer",
    "POST /v2/models/{name}/versions/{version}/infer", "GET /jobs/{id}",
    "POST /models/{name}/forecast", "GET /models/{name}/series",  # which refuse a classifier before any work
}  # fmt: skip


def test_no_route_goes_round_admission(tmp_path, monkeypatch):
    """With admission shut, every route that does any work is turned away."""

    async def shut(*_):
        raise Errors.queue_full("shut")

    model_format.write(fit(IRIS), exported := io.BytesIO())
    app = create_app(Settings(data_dir=tmp_path, worker=False, api_key="k"))
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    monkeypatch.setattr(os, "umask", lambda _: None)
    with TestClient(app, headers={"Authorization": "Bearer k"}) as client:
        client.post("/models/default/import", files={"file": exported.getvalue()}).raise_for_status()
        for method in ("run", "run_cancellable"):
            monkeypatch.setattr(Admission, method, shut)
        routes = [(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods]
        passed = {"GET /"}
        for method, path in routes:
            url = path.format(name="default", version=1, alias="a", id="0" * 32) + "?column=x" * path.endswith(
                "effects"
            )
            if client.request(method, url, files={"file": IRIS} if method != "GET" else None).status_code != 429:
                passed.add(f"{method} {path}")
    assert len(routes) > 40
    assert passed == UNADMITTED


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_zip_methods_unpack_in_bounded_memory(method):
    def packed(*contents):
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            for number, content in enumerate(contents):
                archive.writestr(f"{number}.csv", content)
        return file.getvalue()

    assert read(packed(IRIS, IRIS)).loaded.rows == 2 * read(packed(IRIS)).loaded.rows == 200
    bomb = packed(b"a" * 40_000_000)
    tracemalloc.start()
    with pytest.raises(TooLarge):
        read(bomb, {"max_upload_mb": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000
    for whole in (packed(IRIS), packed(IRIS, IRIS)):
        for place in (36, 60, 200):
            with pytest.raises(BadData) as refusal:
                read(whole[:place] + bytes(255 - byte for byte in whole[place : place + 9]) + whole[place + 9 :])
            assert refusal.value.code == "broken_zip"
