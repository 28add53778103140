"""Whether one user's heavy work holds up another's."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np
import pandas as pd

from benchmarks.measure import Seconds, duration, heading, row
from benchmarks.serving import our_service
from svm_service.tables.archives import pack
from tests import datasets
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
        server.train(IRIS)  # or the demo would not answer beside other models
        beside_explanations(server)
        beside_dear_routes(server)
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


def beside_dear_routes(server):
    """Each dear request is sent again and again, while one row is predicted and `/ready` is asked."""
    texts = pd.read_csv(datasets.path("everyday/birds.csv.gz"), dtype=str)
    server.train(as_csv(texts), model="texts", target="phase_of_flt")
    levels = pd.read_csv(io.BytesIO(noise(8000))).assign(shop=lambda rows: "s" + (rows.index % 3000).astype(str))
    server.train(as_csv(levels), model="levels", target="label", kernel="rbf", categorical="shop", calibrate=False)
    pack([(f"{number}.csv", io.BytesIO(IRIS)) for number in range(500)], parts := io.BytesIO())
    unknown = {"items": [{"id": "none", "label": "setosa"}]}

    def first_card():
        change = {"sure_precision": 0.6, "activate": "never"}
        version = server.post("/models/texts/threshold?weights=false", json=change).json()["version"]
        server.get("/models/texts/card", params={"version": version}).raise_for_status()
        server.delete(f"/models/texts/versions/{version}")

    dear = {
        "Nothing else": (partial(time.sleep, 1), 1),
        "New versions of a text model, and their cards": (first_card, 1),
        "Feedback with unknown ids, 60 at once": (partial(server.post, "/models/default/feedback", json=unknown), 60),
        "Scoring a zip of 500 parts": (
            partial(server.post, "/predict?record=false", files={"file": parts.getvalue()}),
            1,
        ),
        "ONNX of a kernel model with 3,000 categories": (partial(server.get, "/models/levels/export"), 1),
    }
    small = httpx.Client(base_url=server.url, trust_env=False)
    for cause, (request, at_once) in dear.items():
        ends = time.monotonic() + 4

        def repeat(request=request, ends=ends):
            while time.monotonic() < ends:
                request()

        before = peak = server.process.memory_info().rss
        runs = {"/predict": [], "/ready": []}
        with ThreadPoolExecutor(at_once) as pool:
            busy = [pool.submit(repeat) for _ in range(at_once)]
            while not all(one.done() for one in busy):
                for path, seconds in runs.items():
                    started = time.perf_counter()
                    (small.get(path) if path == "/ready" else small.post(path, json=FLOWER)).raise_for_status()
                    seconds.append(time.perf_counter() - started)
                    time.sleep(0.01)
                peak = max(peak, server.process.memory_info().rss)
        row(
            f"{cause}, adding {(peak - before) / 2**20:.0f} MB",
            "One row",
            f"{1000 * np.median(runs['/predict']):.2f} ms",
        )
        row(
            "",
            "`/ready`, median and slowest",
            f"{1000 * np.median(runs['/ready']):.1f} and {1000 * max(runs['/ready']):.0f} ms",
        )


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
