"""A label belongs to one prediction, and is kept."""

import io

import pandas as pd
import pytest

from tests.service import FLOWER, IRIS, as_csv, problem, sql, until

FLOWERS = pd.read_csv(io.BytesIO(IRIS)).set_axis([*FLOWER, "label"], axis=1)
FIRST, SECOND = (rows.assign(id=range(40)) for rows in (FLOWERS[:40], FLOWERS[60:]))


@pytest.fixture
def live(server, name):
    server.train(IRIS, model=name)

    class Live:
        def predict(rows, **query):
            query |= {"model": name, "id_column": "id"}
            server.post("/predict", params=query, files={"file": as_csv(rows)}).raise_for_status()

        def label(rows, **query):
            return server.post(f"/models/{name}/feedback", params=query, files={"file": as_csv(rows[["id", "label"]])})

        def score(**query):
            reply = server.get("/accuracy", params={"model": name, "on": "feedback"} | query).json()
            return reply.get("correct"), reply.get("total")

    return Live


def test_a_second_file_with_the_same_ids_changes_nothing(live):
    live.predict(FIRST)
    live.predict(FIRST)
    assert live.label(FIRST).json()["matched"] == 40
    live.predict(SECOND)
    problem(live.label(SECOND, replace=True), 409, "ambiguous_feedback")
    assert live.label(FIRST).json()["matched"] == 40
    assert live.score() == (40, 40)


@pytest.mark.parametrize("has_new_version", [False, True])
def test_ids_that_wait_twice_take_no_label(live, server, name, has_new_version):
    live.predict(FIRST)
    if has_new_version:
        server.train(IRIS, model=name, C=2)
    live.predict(SECOND)
    problem(live.label(FIRST), 409, "ambiguous_feedback")
    assert live.score() == (None, None)


def test_versions_share_the_label_of_one_row_and_keep_their_own(live, server, name):
    server.train(IRIS, model=name, C=2)
    for version in (1, 2):
        live.predict(FIRST, version=version)
    live.label(FIRST).raise_for_status()
    server.train(IRIS, model=name, C=3)
    live.predict(SECOND)
    live.label(SECOND).raise_for_status()
    assert [live.score(version=version) for version in (1, 2, 3)] == [(40, 40)] * 3


def test_the_wrong_column_is_refused_and_a_correction_is_not(live):
    live.predict(FIRST)
    live.label(FIRST)
    problem(live.label(FIRST.assign(label=FIRST["sepal_length"])), 422, "unknown_labels")
    other = FIRST.assign(label=SECOND["label"].array)
    problem(live.label(other), 409, "ambiguous_feedback")
    problem(live.label(pd.concat([FIRST[:1], other[:1]])), 409, "ambiguous_feedback")
    assert live.score() == (40, 40)
    live.label(other[:3]).raise_for_status()
    assert live.score() == (37, 40)
    live.label(other, replace=True).raise_for_status()
    assert live.score() == (0, 40)


def test_only_predictions_without_a_label_expire(live, server, name):
    live.predict(FIRST)
    live.label(FIRST[:25])
    sql(server, "UPDATE predictions SET made_at = made_at - 400 * 86400 WHERE model = ?", name)
    until(lambda: sql(server, "SELECT count(*) FROM predictions WHERE model = ?", name) == [(25,)])
    assert live.score() == (25, 25)


def test_a_refused_tensor_leaves_no_trace(server, name):
    server.train(IRIS, model=name)
    data = [*[*FLOWER.values()] * 40_000, 1.0, 1.0, 1.0, "wide"]
    tensor = {"name": "x", "shape": [40_001, 4], "datatype": "FP64", "data": data}
    assert server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).status_code == 400
    drift = server.get(f"/models/{name}/drift").json()
    assert (drift["rows"], drift["failed"]) == (0, 1)
