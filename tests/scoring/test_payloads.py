"""An application's own JSON, with no wrapper around it."""

import json

import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData
from tests.service import FLOWER, IRIS, codes, problem
from tests.tabular import answers, fit, predict, scored

RNG = np.random.default_rng(0)
EVENTS = [
    {
        "user": {"age": int(age), "plan": plan, "address": {"town": "North" if k % 3 else None}},
        "amount": k * 0.37,
        "y": "ab"[age > 40],
    }
    for k, (age, plan) in enumerate(zip(RNG.integers(18, 70, 200).tolist(), ["free", "paid"] * 100, strict=True))
]
LINES = "\n".join(map(json.dumps, EVENTS)).encode()
NAMES = ["user.age", "user.plan", "user.address.town", "amount"]


@pytest.mark.parametrize("content", [LINES, pd.DataFrame(EVENTS).to_parquet()], ids=["json", "parquet"])
def test_nested_objects_are_dotted_columns(content):
    model = fit(content)
    assert (model.encoder.names, model.held_out.accuracy > 0.9) == (NAMES, True)
    from_file = [float(row["predicted_score"]) for row in scored(model, content)[0]]
    for rows in (EVENTS, pd.json_normalize(EVENTS)):
        assert answers(model, rows, "score") == pytest.approx(from_file)


def test_a_null_object_and_a_map_by_id():
    events = [event | {"seen": {f"item{k}-{j}": 1 for j in range(3)}} for k, event in enumerate(EVENTS)]
    events[0]["user"] = None
    model = fit("\n".join(map(json.dumps, events)).encode(), target="y")
    assert (sorted(model.encoder.names), [column.name for column in model.facts.dropped]) == (sorted(NAMES), ["seen"])


def test_further_fields_are_passed_over_and_absent_ones_are_null():
    model = fit(LINES)
    user = {"age": 30, "plan": "free"}
    with_null = predict(model, {"user": user | {"address": {"town": None}}, "amount": 3})["score"]
    assert (
        predict(model, {"user": user | {"email": "a@b.example"}, "amount": 3, "trace": [1, {}]})["score"] == with_null
    )
    for row, named in [
        ({"user": user | {"address": {"twon": "North"}}, "amount": 3}, "user.address.twon"),
        ({"user": user, "town": "North", "amount": 3}, "town"),
        ({"user": user}, "amount"),
        ({"other": 1}, "user.age"),
    ]:
        with pytest.raises(BadData) as refusal:
            predict(model, row)
        assert (refusal.value.code, named in refusal.value.columns) == ("missing_column", True)


def test_a_batch_can_lose_only_its_bad_rows(server, name, client):
    server.train(IRIS, model=name)
    rows = [FLOWER, FLOWER | {"petal_width": "wide"}, [7.0, 3.2, 4.7, 1.4], {"sepal_length": 1}, 7]
    problem(server.predict({"instances": rows[:2]}, model=name, record=False), 422, "not_a_number")
    reply = server.predict({"instances": rows, "ids": list("abcde")}, model=name, on_error="row").json()
    found = [row.get("label") or row["error"]["code"] for row in reply["predictions"]]
    assert found == ["setosa", "not_a_number", "versicolor", "missing_column", "invalid_row"]
    assert reply["predictions"][1]["error"]["detail"].startswith("instances[1]: 'petal_width'")
    assert codes(reply) == {"rows_failed"}
    assert client.feedback(name, {"a": "setosa", "c": "versicolor"}).matched == 2
    assert client.accuracy(model=name, on="feedback").accuracy == 1
    assert (client.drift(name).rows, client.drift(name).failed) == (2, 3)
    assert client.predict(rows[1:2], model=name, on_error="row").predictions[0].error.columns == ["petal_width"]
