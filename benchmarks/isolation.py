"""Whether one user's heavy work holds up another's."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.measure import Seconds, duration, heading, row
from benchmarks.serving import our_service
from tests.service import FLOWER, IRIS, as_csv, noise, sql, until

IDS = 1_000_000
MODELS = 500


def timed(request, rounds=9, pause=0.1):
    runs = []
    for _ in range(rounds):
        started = time.perf_counter()
        request().raise_for_status()
        runs.append(time.perf_counter() - started)
        time.sleep(pause)
    return duration(Seconds(runs))


def isolation():
    heading("While", "This", "Takes")
    with our_service() as server:
        beside_explanations(server)
        beside_a_million_ids(server)
        with_many_models(server)


def beside_explanations(server):
    server.train(noise(8000), model="dear", kernel="rbf", calibrate=False)
    rows = {"instances": np.random.default_rng(0).normal(size=(12_000, 3)).round(3).tolist()}
    cause = "Two explanations of 12,000 rows run on a kernel model"
    with ThreadPoolExecutor(2) as pool:
        dear = [pool.submit(server.predict, rows, model="dear", explain=True) for _ in range(2)]
        time.sleep(0.2)
        row(
            cause,
            "20 rows with probabilities",
            timed(partial(server.predict, {"instances": [FLOWER] * 20}, probabilities=True), 5, 0),
        )
        row("", "Scoring iris as a CSV", timed(partial(server.post, "/predict", files={"file": IRIS}), 5, 0))
        assert not any(reply.done() for reply in dear)


def beside_a_million_ids(server):
    server.train(IRIS, model="flood")
    rng = np.random.default_rng(0)
    table = as_csv(
        pd.DataFrame(rng.uniform(1, 5, (IDS, 4)).round(1), columns=[*FLOWER]).assign(id=rng.permutation(IDS))
    )

    def stored():
        return sql(server, "SELECT count(*) FROM predictions WHERE model = 'flood'")[0][0]

    def feedback():
        server.predict(FLOWER, id="a")
        return server.post("/models/default/feedback", json={"items": [{"id": "a", "label": "setosa"}]})

    def size_mb(name):
        return (server.folder / name).stat().st_size / 2**20

    server.post("/predict?model=flood&id_column=id", files={"file": table}).raise_for_status()
    row("A million ids wait to be stored", "A scrape", timed(partial(server.get, "/metrics")))
    row("", "Another model's drift", timed(partial(server.get, "/models/default/drift")))
    row("", "Another model's feedback", timed(feedback))
    assert stored() < IDS
    until(lambda: time.sleep(1) or stored() == IDS, 600)
    before = size_mb("svm.sqlite")
    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(timed, partial(server.delete, "/models/flood"), 1)
        promoting = timed(partial(server.put, "/models/default/active", json={"version": 1}), 25)
    log = size_mb("svm.sqlite-wal")
    row("That model is deleted", "The deletion's reply", deleting.result())
    row("", "Another model's promotion", promoting)
    started = time.perf_counter()
    until(lambda: size_mb("svm.sqlite") < 5, 600)
    row(
        "",
        f"Freeing the rest of its {before:.0f} MB, with a log of {log:.0f} MB",
        duration(time.perf_counter() - started),
    )


def with_many_models(server):
    exported = server.get("/models/default/export?format=model").content
    for number in range(MODELS):
        server.post(f"/models/m{number}/import?weights=false", files={"file": exported}).raise_for_status()

    def scrape_after_traffic():
        for number in range(MODELS):
            server.predict({"instances": [FLOWER] * 30}, model=f"m{number}")
        started = time.perf_counter()
        server.get("/metrics").raise_for_status()
        return time.perf_counter() - started

    row(
        f"{MODELS} models have all had new rows",
        "A scrape",
        duration(Seconds([scrape_after_traffic() for _ in range(7)])),
    )
    until(lambda: server.get("/metrics").text.count("svm_drifted{") > MODELS)
