"""ONNX on each kind of column, fed as its metadata says."""

import json
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.samples import TOPICS, tickets
from tests.tabular import fit, predict, to_onnx


def padded(lists, filler, kind):
    width = max(map(len, lists))
    return np.array([[*items, *[filler] * (width - len(items))] for items in lists], dtype=kind)


def tensor(column, meaning):
    if "code points" in meaning:
        texts = (unicodedata.normalize("NFKC", text).casefold() for text in column.fillna(""))
        return padded([list(map(ord, text)) for text in texts], 0, np.int64)
    if "One tag" in meaning:
        return padded([text.split(";") for text in column], "", object)
    if "1970" in meaning:
        is_time = column.dropna().str.len().max() < 9
        seconds = pd.to_timedelta(column) if is_time else pd.to_datetime(column) - pd.Timestamp(0)
        return seconds.dt.total_seconds().to_numpy()[:, None]
    if "list's numbers" in meaning:
        return np.array(list(map(json.loads, column)))
    return column.fillna("").to_numpy(object)[:, None] if "string" in meaning else column.to_numpy(float)[:, None]


def session_of(model):
    content = to_onnx(model, "m")
    onnx.checker.check_model(content, full_check=True)
    return onnxruntime.InferenceSession(content)


def check_agrees(model, session, rows, tolerance=1e-9):
    meanings = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    fields = [output.name for output in session.get_outputs()]
    found = session.run(fields, {name: tensor(rows[name], meaning) for name, meaning in meanings.items()})
    expected = pd.DataFrame(predict(model, rows[list(meanings)])["predictions"])
    for field, values in zip(fields, found, strict=True):
        assert values.tolist() == pytest.approx(expected[field].tolist(), abs=tolerance), field
    return expected


def orders(rows, seed, start):
    rng = np.random.default_rng(seed)
    when = pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, 200 * 24 * 60, rows), "min")
    tags = [";".join(rng.choice(["gift", "rush", "bulk", "new"], rng.integers(1, 4), replace=False)) for _ in when]
    table = tickets(rows).assign(
        title=[
            f"{text} from {name}"
            for text, name in zip(rng.choice(TOPICS["card"], rows), rng.integers(999, size=rows), strict=True)
        ],
        when=when.astype(str),
        opens=when.strftime("%H:%M:%S")[::-1],
        tags=tags,
        place=[str(pair) for pair in rng.normal(50, 5, (rows, 2)).round(3).tolist()],
        size=rng.normal(size=rows).round(2),
    )
    table.loc[::9, ["when", "title"]] = None
    merit = (
        (table["topic"] == "card") + table["tags"].str.contains("gift") * 1.0 + (when.day_of_week > 4) + when.month / 6
    )
    return table.assign(y=merit + table["size"] + rng.normal(0, 0.3, rows)).drop(columns="topic")


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-9),
        ({"kernel": "rbf"}, 1e-9),
        ({"auto": True}, 1e-3),
        ({"task": "anomaly", "target": None}, 1e-6),
        ({"task": "classification", "sure_precision": 0.9}, 1e-9),
    ],
    ids=str,
)
def test_every_kind_of_column_is_answered_as_the_service_does(small_blends, options, tolerance):
    table = orders(400, 0, "2024-02-10")
    if "sure_precision" in options:
        table["y"] = np.where(table["y"] > 2, "high", "low")
    model = fit(table, **{"target": "y", "time": "none"} | options)
    assert {feature.type for feature in model.encoder.features} == {"text", "date", "tags", "array", "number"}
    later = pd.concat(
        [orders(40, seed, start) for seed, start in enumerate(["2024-02-10", "2024-09-01", "1931-12-01"], 1)]
    )
    later.iloc[1:4, later.columns.get_loc("tags")] = ["unheard;gift", "", "GIFT"]
    later.iloc[5:7, later.columns.get_loc("message")] = ["zzz qqq", ""]
    expected = check_agrees(model, session_of(model), later, tolerance)
    assert "sure" not in expected or 0 < expected["sure"].sum() < 80


@pytest.fixture(scope="module")
def of_tickets():
    model = fit(tickets())
    return model, session_of(model)


PIECES = st.sampled_from(
    ["my", "CARD", "loan", "银行", "卡", " ", "\n", ", ", "é", "ß", "_", "\u0301", "🙂", "1", "log in"]
)


@settings(max_examples=40)
@given(st.lists(st.lists(PIECES | st.text(max_size=3), max_size=12).map("".join), min_size=1, max_size=4))
def test_any_text_is_split_as_the_service_splits_it(of_tickets, texts):
    check_agrees(*of_tickets, pd.DataFrame({"message": [f"a {text}".replace("\0", "") for text in texts]}))


def test_the_graph_folds_case_itself(of_tickets):
    scores = of_tickets[1].run(
        ["score"], {"message": padded([list(map(ord, text)) for text in ("My CARD", "my card")], 0, np.int64)}
    )
    assert scores[0][0] == scores[0][1]
