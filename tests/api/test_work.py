"""A cheap request never waits for a dear one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pandas as pd

from svm_service.server.api.context import WorkThreads
from tests.service import FLOWER, IRIS, as_csv, noise, until


def test_work_waits_only_for_work_of_about_its_own_cost():
    async def scenario():
        threads, release, begun = WorkThreads(), threading.Event(), []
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
