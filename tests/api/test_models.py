import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.service import FLOWER, IRIS, IRIS3, SWAPPED_IRIS, as_csv, mixed_table, problem


def test_the_life_of_versions(server, name):
    def answer(**query):
        reply = server.predict(FLOWER, model=name, **query).json()
        return reply["version"], reply["label"]

    server.train(IRIS, model=name, activate="never")
    problem(server.predict(FLOWER, model=name), 409, "no_active_version")
    server.train(SWAPPED_IRIS, model=name)
    assert (answer(), answer(version=1)) == ((2, "versicolor"), (1, "setosa"))
    assert server.put(f"/models/{name}/active", json={"version": 1}).json()["active"]
    assert answer() == (1, "setosa")
    page = server.get(f"/models/{name}/versions", params={"limit": 1, "offset": 1}).json()
    assert (page["total"], [(item["version"], item["active"]) for item in page["items"]]) == (2, [(2, False)])
    problem(server.put(f"/models/{name}/active", json={"version": 3}), 404, "unknown_version")
    problem(server.put(f"/models/{name}/active", json={"version": True}), 422, "invalid_option")
    problem(server.delete(f"/models/{name}/versions/1"), 409, "version_active")
    problem(server.delete(f"/models/{name}", params={"version": 2}), 422, "invalid_option")
    problem(server.get(f"/models/{name}/export", params={"verison": 2}), 422, "invalid_option")
    assert server.delete(f"/models/{name}/versions/2").status_code == 204
    problem(server.predict(FLOWER, model=name, version=2), 404, "unknown_version")
    assert {"model": name, "active_version": 1, "versions": 1} in server.get("/models").json()["items"]
    assert server.delete(f"/models/{name}").status_code == 204
    problem(server.predict(FLOWER, model=name), 404, "unknown_model")
    problem(server.delete(f"/models/{name}"), 404, "unknown_model")
    assert server.train(IRIS, model=name)["version"] == 3


def test_every_process_answers_from_the_new_version_at_once(start):
    # Two servers on one folder are two API processes that can each be asked by name.
    first, second = start(), start()
    for version, (table, label) in enumerate([(IRIS, "setosa"), (SWAPPED_IRIS, "versicolor")] * 3, 1):
        first.train(table, activate="always")
        assert second.predict(FLOWER).json().items() >= {"version": version, "label": label}.items()
    for version in (1, 4, 2):
        second.put("/models/default/active", json={"version": version})
        assert first.predict(FLOWER).json()["version"] == version


@pytest.mark.slow
def test_swaps_under_load_with_room_for_one_model(start):
    server, done = start("--workers", "2", model_cache_mb=0.001), threading.Event()
    server.train(IRIS)

    def hammer():
        seen = set()
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
            while not done.is_set():
                reply = http.post("/predict", json={"instances": [FLOWER] * 20}).raise_for_status().json()
                seen |= {(reply["version"] % 2, row["label"]) for row in reply["predictions"]}
        return seen

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(hammer) for _ in range(3)]
        try:
            for version in range(2, 10):
                server.train(IRIS if version % 2 else SWAPPED_IRIS, activate="always")
                server.delete(f"/models/default/versions/{version - 1}").raise_for_status()
        finally:
            done.set()
    assert set().union(*(load.result() for load in loads)) == {(1, "setosa"), (0, "versicolor")}


def test_the_schemas_example_is_a_row(server, name):
    server.train(as_csv(mixed_table()), model=name)
    schema = server.get(f"/models/{name}/schema").json()
    assert [column["type"] for column in schema["properties"].values()] == [
        "number",
        ["string", "null"],
        ["number", "null"],
        "string",
    ]
    assert server.predict(schema["examples"][0], model=name).json()["warnings"] == []


def test_the_plot_shows_true_scores_and_support_vectors(server, name):
    server.train(IRIS, model=name, test_size=0, scale="none")
    points = server.get(f"/models/{name}/plot").json()["points"]
    assert all((point["x"] > 0) == (point["label"] == "versicolor") for point in points)
    assert np.abs([point["x"] for point in points if point["support"]]) == pytest.approx([1, 1, 1], abs=1e-3)
    server.train(IRIS3, model=name, kernel="rbf")
    assert server.get(f"/models/{name}/plot", params={"second": "virginica"}).json()["classes"] == [
        "setosa",
        "virginica",
    ]
    problem(server.get(f"/models/{name}/plot", params={"first": "rose"}), 422, "unknown_class")
