"""Every route gives one answer for one row, and a row that trained can be scored."""

import io
from itertools import compress

import numpy as np
import onnxruntime
import orjson
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svm_service.limits import Cancellation
from svm_service.model import file
from svm_service.schemas.options import Extras
from svm_service.scoring import predictions
from svm_service.scoring.served import ServedModel
from svm_service.server.api.inference import _results
from svm_service.server.api.inputs import Tensor
from svm_service.tasks.registry import TASKS
from tests.tabular import accuracy, answers, fit, predict, scored, to_onnx

CASES = [
    {"task": task, "kernel": kernel}
    for task in ("classification", "regression", "anomaly")
    for kernel in ("linear", "rbf", "poly", "laplace", "learned")
    if task != "anomaly" or kernel in ("rbf", "laplace")
]
CASES += [{"task": "multilabel", "kernel": kernel} for kernel in ("linear", "rbf")]
CASES += [{"task": task, "auto": True, "budget": 2} for task in TASKS]


@st.composite
def tables(draw, kinds, options):
    """A frame of cells as a file would hold them, with a target `y`."""
    rng, rows = np.random.default_rng(draw(st.integers(0, 10**6))), 90
    size = rng.normal(50, 9, rows).round(2)
    makers = {
        "number": lambda: rng.normal(0, 1e3, rows).round(1),
        "gappy": lambda: np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows).round(3)),
        "category": lambda: rng.choice(["red", " Red", "BLUE", "blue", "", "?", "7"], rows),
        "stray": lambda: [*map(str, rng.normal(size=rows - 1).round(3)), "pending"],
        "money": lambda: [f"${value:,.2f}" for value in rng.uniform(10, 9000, rows)],
        "mass": lambda: [f"{value} kg" for value in rng.integers(40, 99, rows)],
        "date": lambda: [f"{day}/{month}/2024" for day, month in rng.integers(1, [29, 13], (rows, 2))],
        "text": lambda: [" ".join(rng.choice(["good", "bad", "été", "很好", "so", "so-so"], 5)) for _ in range(rows)],
    }
    frame = pd.DataFrame(
        {"size": size} | {kind: makers[kind]() for kind in sorted(draw(st.sets(st.sampled_from(kinds))))}
    )
    merit = size + rng.normal(0, 4, rows)
    classes = list("ABC"[: draw(st.integers(2, 3))])
    frame["y"] = merit.round(2) if options["task"] == "regression" else pd.qcut(merit, len(classes), labels=classes)
    if options["task"] == "multilabel":
        frame["y"] = [
            ";".join(["big"] * (value > 48) + ["huge"] * (value > 56) or ["small"]) for value in merit.tolist()
        ]
    return frame, options | {"target": "y", "text": "text" if "text" in frame else None}


def case_id(options):
    return f"{options['task']}-{options.get('kernel', 'auto')}"


def figure_of(model):
    return model.task.fields[0] if model.task.name == "multilabel" else model.task.score_field


def as_in_json(figure, cell):
    """A value of a scored table or a tensor."""
    return list(filter(None, cell.split(";"))) if figure == "labels" else pytest.approx(float(cell), abs=1e-6)


def as_tensors(frame):
    inputs = [Tensor(name=name, shape=[len(frame)], datatype="BYTES") for name in frame]
    return inputs, [column.tolist() for _, column in frame.items()]


@pytest.mark.parametrize("options", CASES, ids=case_id)
@settings(max_examples=3)
@given(data=st.data())
def test_training_tables_json_and_tensors_agree(small_blends, options, data):
    kinds = ["number", "gappy", "category", "stray", "money", "mass", "date", "text"]
    frame, options = data.draw(tables(kinds, options))
    model = fit(frame, test_file=frame, **options)
    model_file = io.BytesIO()
    file.write(model, model_file)
    model_file.seek(0)
    loaded = file.read(model_file)
    figure, inputs = figure_of(model), frame.drop(columns="y")
    expected = answers(model, inputs, figure)
    rows, _ = scored(loaded, frame)
    assert [as_in_json(figure, row[f"predicted_{figure}"]) for row in rows] == expected
    alone = [predict(loaded, row)[figure] for row in inputs.replace({np.nan: None}).to_dict("records")]
    assert alone == (expected if figure == "labels" else pytest.approx(expected, abs=1e-6))
    if len(inputs.columns) > 1:
        outputs, _ = _results(None, False, ServedModel("m", 1, loaded), *as_tensors(inputs), Cancellation())
        assert [as_in_json(figure, cell) for cell in outputs[figure]] == expected
    report = accuracy(loaded, frame)
    assert report["metric_value"] == pytest.approx(model.held_out.metric_value)
    if options["task"] == "classification":
        assert report["correct"] == sum(row["predicted_label"] == row["y"] for row in rows)
    for row in predict(loaded, inputs[:9], explain=True)["predictions"]:
        parts = row["explanation"]
        score = parts["score"] if figure == "labels" else row[figure]
        assert parts["base"] + sum(parts["contributions"].values()) == pytest.approx(score, abs=1e-5)


@pytest.mark.parametrize("options", CASES, ids=case_id)
@settings(max_examples=3)
@given(data=st.data())
def test_onnx_agrees(small_blends, options, data):
    frame, options = data.draw(tables(["number", "gappy", "category"], options))
    model = fit(frame, **options)
    frame = frame.drop(columns="y")
    frame.iloc[0, 0] = 1e4
    if "category" in frame:
        frame.loc[1, "category"] = "unseen"
    inputs = {
        name: np.asarray(column, float if column.dtype == float else object)[:, None] for name, column in frame.items()
    }
    session = onnxruntime.InferenceSession(to_onnx(model, "m"))
    inputs = {"input": frame.to_numpy()} if model.encoder.takes_matrix else inputs
    if options["task"] == "multilabel":
        given = [list(compress(model.task.labels, flags)) for flags in session.run(["labels"], inputs)[0]]
        assert given == answers(model, frame, "labels")
        return
    results = session.run(model.task.fields, inputs)
    assert results[-1] == pytest.approx(answers(model, frame, figure_of(model)), abs=1e-4, rel=1e-7)
    if "label" in model.task.fields:
        is_clear = np.abs(results[-1]) > 1e-6  # rounding decides a row on the boundary
        assert results[0][is_clear].tolist() == np.array(answers(model, frame, "label"))[is_clear].tolist()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplace"])
@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("missing", [0, 15])
def test_the_shortcut_for_one_row_agrees(kernel, classes, missing):
    X = np.random.default_rng(0).normal([1e6, 0, -3], [1, 1e-3, 50], (120, 3))
    merit = (X - X.mean(axis=0)) @ [1, 1e3, 0.02]
    frame = pd.DataFrame(X).add_prefix("v").assign(y=pd.qcut(merit, classes, labels=False) if classes else merit)
    frame.iloc[:missing, 1] = np.nan
    model = fit(frame, target="y", task="classification" if classes else "regression", kernel=kernel, test_size=0)
    shortcut = ServedModel("m", 1, model).one_row
    assert (shortcut is None) == (kernel == "laplace" or (kernel == "rbf" and missing > 0))
    if shortcut:
        for field in model.task.fields:
            quick = [shortcut.answer(row)[field] for row in X.tolist()]
            assert quick == pytest.approx(answers(model, X, field), abs=1e-6)


@pytest.mark.usefixtures("small_blends")
@pytest.mark.parametrize("options", [{}, {"auto": True}, {"kernel": "rbf"}])
@pytest.mark.parametrize("shops", [5, 400])
def test_a_lone_row_with_categories_and_dates_is_answered_as_in_a_batch(options, shops):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "size": np.where(rng.random(900) < 0.1, np.nan, rng.standard_normal(900).round(2)),
            "shop": [f"s{code}" for code in rng.integers(shops, size=900)],
            "floor": rng.integers(3, size=900),
            "when": [f"2024-03-{day + 10}T{day + 3:02}:30:00+02:00" for day in rng.integers(18, size=900)],
            "y": rng.standard_normal(900).round(3),
        }
    )
    served = ServedModel("m", 1, fit(table, target="y", categorical="shop,floor", **options))
    rows = table.drop(columns="y")[:12].replace({np.nan: None}).to_dict("records")
    odd = [{"shop": "new"}, {"shop": " S1"}, {"floor": True}, {"floor": 1.0}, {"size": 1e6}, {"when": "2090-01-01"}]
    extras = predictions.JsonOptions(Extras(explain=True))

    def reply(body):
        return orjson.loads(b"".join(predictions.predict(served, body, extras, 10, Cancellation())[0]))

    for row in 2 * [*rows, *(rows[0] | change for change in odd)]:  # the second time, its cells are remembered
        alone, batch = reply(row), reply({"instances": [row]})
        (expected,) = batch["predictions"]
        assert alone["value"] == pytest.approx(expected["value"], abs=1e-6)
        assert alone["explanation"]["contributions"] == pytest.approx(
            expected["explanation"]["contributions"], abs=1e-6
        )
        assert alone["warnings"] == batch["warnings"]
    if options.get("kernel") is None:
        assert any(served.one_row_encoder.read(list(row.values())) for row in rows)
