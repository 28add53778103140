import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.errors import BadData, TooLarge
from svm_service.schemas import Prediction, Predictions
from svm_service.server.api.bodies import parse_json
from svm_service.server.settings import Settings
from tests.service import FLOWER, IRIS, as_csv, codes, mixed_table, problem

VECTOR = list(FLOWER.values())


@pytest.fixture(scope="module", params=[2, 3])
def mixed(server, request):
    frame = mixed_table(classes=request.param)
    server.train(as_csv(frame), model=f"mixed{request.param}")
    return f"mixed{request.param}", frame, json.loads(frame.to_json(orient="records"))


def scored(server, table, **query):
    reply = server.post("/predict", params=query, content=table, headers={"content-type": "text/csv"})
    assert reply.status_code == 200, reply.text
    return list(csv.DictReader(io.StringIO(reply.text), delimiter=json.loads(reply.headers["x-delimiter"])))


def test_every_form_of_a_row_gets_one_answer(server):
    expected = server.predict(FLOWER).json()
    assert Prediction(**expected).model_dump() == expected
    renamed = dict(zip(["SepalLengthCm", "Sepal.Width", "petal length (cm)", "PETAL_WIDTH"], VECTOR, strict=True))
    for body in (
        {"features": VECTOR},
        renamed,
        dict(reversed(FLOWER.items())),
        FLOWER | {"species": "?", "petal_width": "0.2"},
    ):
        assert server.predict(body).json() == expected
    batch = Predictions(**server.predict({"instances": [FLOWER, VECTOR, renamed]}).json())
    assert [row.score for row in batch.predictions] == pytest.approx([expected["score"]] * 3)
    assert server.post("/predict", content=json.dumps(FLOWER)).json() == expected


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ('{"features": [1, 2, 3]}', "wrong_feature_count", "4 values"),
        ('{"sepal_length": NaN}', "not_finite", "`sepal_length`"),
        ('{"instances": [[1, 2, 3, 4], [1, 1e999, 3, 4]]}', "not_finite", "`instances[1][1]`"),
        ('{"features": [1, 2, 3, 1e200]}', "not_finite", "'petal_width'"),
        ('{"features": [1, 2, 3, null]}', "missing_value", "'petal_width'"),
        ('{"features": [1, 2, true, 4]}', "not_a_number", "'petal_length'"),
        ('{"instances": [[1, 2, 3, 4], [1, "NaN", 3, 4]]}', "not_a_number", "instances[1]: 'sepal_width'"),
        ('{"instances": []}', "empty_batch", "empty"),
        ('{"instances": [5]}', "invalid_row", "instances[0]"),
        ('{"sepal_length": 1}', "missing_column", "'sepal_width'"),
        (json.dumps(FLOWER).replace("petal_width", "petal_widht"), "missing_column", "'petal_widht'"),
        ("[1, 2, 3, 4]", "invalid_body", "features"),
        ('{"a": ', "invalid_json", "line 1"),
        ('{"\\ud800": NaN}', "not_finite", "NaN"),
        ("", "invalid_json", "not JSON"),
    ],
)
def test_bad_rows(server, body, code, words):
    assert words in problem(server.post("/predict", content=body), 422, code)


def test_long_values_and_options_are_refused_plainly(server):
    problem(server.predict({"features": ["1" * 2_000_000 + "x", 1, 1, 1]}), 422, "not_a_number")
    assert "300,000 rows" in problem(server.predict({"instances": [{}] * 300_000}), 413, "batch_too_large")
    problem(server.post("/preview", files={"file": IRIS}, data={"ignore": "a" * 200_000}), 422, "unknown_column")


def test_a_number_finds_its_category(server, name):
    server.train(b"k,y\n0.50,a\n0.50,a\n02134,b\n02134,b\n", model=name, categorical="k")
    reply = server.predict({"instances": [[0.5], [2134]]}, model=name).json()
    assert ([row["label"] for row in reply["predictions"]], reply["warnings"]) == (["a", "b"], [])


def test_bad_queries(server):
    assert "`modle`" in problem(server.predict(FLOWER, modle="x"), 422, "invalid_option")
    problem(server.predict(FLOWER, version=99), 404, "unknown_version")
    problem(server.predict(FLOWER, version=10**30), 404, "unknown_version")
    problem(server.predict(FLOWER, model="../\0"), 404, "unknown_model")


def test_doubtful_values_get_warnings(server, name):
    assert "out_of_range" in codes(server.predict({"features": [51, 35, 14, 2]}).json())
    server.train(b"c,y\nred,p\nred,p\nblue,q\nblue,q\n", model=name)
    (warning,) = server.predict({"c": "green"}, model=name).json()["warnings"]
    assert "'c'" in warning["message"]
    assert "'green'" in warning["message"]
    assert server.predict({"c": " RED"}, model=name).json().items() >= {"label": "p", "warnings": []}.items()
    problem(server.predict({"c": None}, model=name), 422, "missing_value")


def test_unnamed_columns_answer_to_the_iris_names(server, name):
    server.train(IRIS.partition(b"\n")[2], model=name)
    by_position = server.predict({f"x{k + 1}": value for k, value in enumerate(VECTOR)}, model=name).json()
    assert server.predict(FLOWER, model=name).json() == by_position


def test_w_and_b_are_in_the_files_units(server, mixed):
    name, frame, _ = mixed
    model, whole = server.get(f"/models/{name}").json(), frame.dropna()
    terms = (
        pd.get_dummies(whole.drop(columns="label"), prefix_sep="=")
        .reindex(columns=model["terms"], fill_value=0)
        .to_numpy(float)
    )
    answers = server.predict({"instances": whole.to_dict("records")}, model=name).json()["predictions"]
    for decisions, answer in zip(terms @ np.transpose(model["W"]) + model["b"], answers, strict=True):
        facing = [
            d if b == answer["label"] else -d
            for d, (a, b) in zip(decisions, model["pairs"], strict=True)
            if answer["label"] in (a, b)
        ]
        assert answer["score"] == pytest.approx(decisions[0] if len(decisions) == 1 else min(facing))


def test_probabilities_and_explanations(server, mixed):
    name, frame, rows = mixed
    reply = server.predict({"instances": rows}, model=name, probabilities=True, explain=True).json()
    assert "gaps_filled" in codes(reply)
    for answer in Predictions(**reply).predictions:
        assert max(answer.probabilities, key=answer.probabilities.get) == answer.label
        assert list(answer.explanation.contributions) == list(frame.columns[:4])
        assert answer.explanation.base + sum(answer.explanation.contributions.values()) == pytest.approx(answer.score)


def test_the_average_training_row_has_no_contributions(server, name):
    server.train(IRIS, model=name, test_size=0, scale="minmax")
    average = pd.read_csv(io.BytesIO(IRIS)).mean(numeric_only=True).to_dict()
    explanation = server.predict(average, model=name, explain=True).json()["explanation"]
    assert list(explanation["contributions"].values()) == pytest.approx([0] * 4, abs=1e-12)


def test_a_lone_row_of_a_class_keeps_label_and_probability_together(server, name):
    server.train(b"x,y\n0,a\n1,a\n2,a\n3,a\n4,a\n10,b\n", model=name)
    answer = server.predict({"x": 10}, model=name, probabilities=True).json()
    assert answer["label"] == max(answer["probabilities"], key=answer["probabilities"].get) == "b"


def test_what_a_model_cannot_do(server, name):
    server.train(IRIS, model=name, kernel="poly", degree=10, calibrate=False)
    assert "regression" in problem(server.predict(FLOWER, model=name, interval=0.9), 422, "invalid_option")
    problem(server.predict(FLOWER, model=name, probabilities=True), 422, "not_calibrated")
    problem(server.predict({"features": [1e90] * 4}, model=name), 422, "not_finite")


def test_csv_and_json_agree(server, mixed):
    name, frame, rows = mixed
    answers = server.predict({"instances": rows}, model=name, probabilities=True).json()["predictions"]
    shuffled = frame[frame.columns[::-1]].assign(note=[f"row, {k}" for k in range(len(frame))])
    table = scored(server, as_csv(shuffled), model=name, probabilities=True)
    assert [row["note"] for row in table] == shuffled["note"].tolist()
    assert [row["predicted_label"] for row in table] == [answer["label"] for answer in answers]
    assert [float(row["predicted_score"]) for row in table] == pytest.approx([answer["score"] for answer in answers])
    assert [float(row["probability_A"]) for row in table] == pytest.approx([a["probabilities"]["A"] for a in answers])
    assert ["Filled in" in row["prediction_warning"] for row in table] == frame.isna().any(axis=1).tolist()
    as_form = server.post("/predict", files={"file": as_csv(frame)}, data={"model": name})
    assert (as_form.headers["x-model"], len(as_form.text.splitlines())) == (name, len(frame) + 1)


def test_a_bad_row_does_not_sink_the_file(server):
    lines = [",".join(FLOWER), "5.1,3.5,1.4,0.2", "5.1,wide,1.4,0.2", "5,3,1,0,9,9", "7,3.2,4.7,1.4", "70,32,47,14"]
    rows = scored(server, "\n".join(lines))
    assert [row["predicted_label"] for row in rows[:4]] == ["setosa", "", "", "versicolor"]
    assert rows[1]["prediction_error"] == "Line 3: 'sepal_width' must be a number, not 'wide'."
    assert rows[2]["prediction_error"].startswith("Line 4")
    assert "out of range" in rows[4]["prediction_warning"]
    refusal = server.post("/predict", files={"file": b"sepal_length,other\n1,2\n"})
    assert "'sepal_width'" in problem(refusal, 422, "missing_column")


def test_formulas_stay_text_and_numbers_stay_numbers(server, name):
    server.train(b"x,y\n-1,=A1\n-2,=A1\n5,-1\n7,-1\n", model=name)
    rows = scored(server, "x,@note\n-1.5,=1+1\n+6,-2+3\n-1e0,-7\n", model=name)
    assert [(row["x"], row["'@note"], row["predicted_label"]) for row in rows] == [
        ("-1.5", "'=1+1", "'=A1"), ("+6", "'-2+3", "-1"), ("-1e0", "-7", "'=A1"),
    ]  # fmt: skip


def test_accuracy_on_a_file(server, name):
    server.train(b"x,y\n1,lo\n2,lo\n8,hi\n9,hi\n", model=name, test_size=0)
    problem(server.get("/accuracy", params={"model": name}), 409, "no_held_out_rows")

    def accuracy(table):
        return server.post("/accuracy", params={"model": name}, files={"file": table})

    assert accuracy(b"Y;X\nLO;1,5\nlo;8,5\nhi;9,5\n").json()["confusion"] == [[1, 0], [1, 1]]
    assert "'hi.', 'lo.'" in problem(accuracy(b"x,y\n1,lo.\n9,hi.\n"), 422, "unknown_labels")
    assert "unknown_labels" in codes(accuracy(b"x,y\n3,lo\n5,mid\n").json())


tricky_text = st.text('[]{}"\\a', max_size=6)
documents = st.recursive(
    tricky_text, lambda inner: st.lists(inner) | st.dictionaries(tricky_text, inner), max_leaves=20
)


@given(documents)
def test_depth_counts_nesting_and_not_brackets_in_strings(document):
    def depth(value):
        return (
            0
            if isinstance(value, str)
            else 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
        )

    body = json.dumps([document]).encode()
    assert parse_json(body, Settings.model_construct(max_json_depth=depth(document) + 1)) == [document]
    with pytest.raises(TooLarge):
        parse_json(body, Settings.model_construct(max_json_depth=depth(document)))


def test_a_body_of_very_many_lists_is_refused_unparsed():
    with pytest.raises(TooLarge, match="1,000,000 lists"):
        parse_json(b'{"instances": [%b[]]}' % (b"[]," * 10**6), Settings.model_construct())
    assert len(parse_json(b'["%b"]' % (b"[]" * 2 * 10**6), Settings.model_construct())) == 1


def test_nan_is_named_in_a_body_too_large_to_search():
    with pytest.raises(BadData, match="line 1, column 5000002 is NaN"):
        parse_json(b"[%bNaN]" % (b"1.25," * 10**6), Settings.model_construct())
