import io
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.errors import BadData
from svm_service.features.far_values import TARGET_LEAP, far_rows
from svm_service.model import file
from svm_service.model import file as model_format
from svm_service.scoring.any_model import read_untrusted
from tests.samples import houses, seeds, skewed, table_of
from tests.tabular import accuracy, answers, fit, messages, plane, predict, scored, to_onnx

pytestmark = pytest.mark.usefixtures("small_blends")


def test_the_hinge_loss_says_that_its_total_is_low():
    later, _ = skewed("costs", 5000, seed=1)
    model = fit(skewed("costs")[0], target="y", loss="hinge")
    report = accuracy(model, later)
    assert report["bias"] == pytest.approx(sum(answers(model, later, "value")) / later["y"].sum() - 1)
    assert f"{-report['bias']:.0%} less" in messages(report["warnings"], "biased")
    assert not messages(accuracy(fit(houses()), houses(seed=1))["warnings"], "biased")


@pytest.mark.parametrize("kind", ["counts", "costs"])
@pytest.mark.parametrize(
    "options",
    [
        {"auto": True},
        {"auto": True, "transform": "none"},
        {"auto": True, "kernel": "linear"},
        {"transform": "log"},
        {"transform": "log", "kernel": "rbf", "budget": 60},
    ],
    ids=str,
)
def test_totals_are_right_and_nothing_is_negative(kind, options):
    table, true_means = skewed(kind, 2500)
    later, later_means = skewed(kind, 10_000, seed=1)
    model = fit(table, target="y", task="regression", test_size=0, **options)
    values = np.array(answers(model, later, "value"))
    luck = table["y"].sum() / true_means.sum()
    assert values.sum() / later_means.sum() / luck == pytest.approx(1, abs=0.04)
    low, high = np.transpose(answers(model, later, "interval", interval=0.9))
    assert ((low >= 0) & (low <= values) & (values <= high)).all()
    assert np.mean((low <= later["y"]) & (later["y"] <= high)) == pytest.approx(0.9, abs=0.03)


def test_auto_takes_the_logarithm_only_where_it_is_better():
    assert fit(skewed("costs")[0], target="y", auto=True).facts.options["transform"] == "log"
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(1000, 2))
    summed = fit(table_of(X, X @ [5, 3] + rng.uniform(0, 1, 1000)), target="y", auto=True)
    assert summed.facts.options["transform"] == "none"
    assert "with transform=log" in " ".join(summed.facts.choices)


def test_the_logarithm_is_corrected_without_intervals_and_in_folds():
    table, _ = skewed("costs")
    model = fit(table, target="y", transform="log", calibrate=False, folds=3)
    assert answers(model, table, "value") == answers(fit(table, target="y", transform="log"), table, "value")
    assert model.held_out.coverage is None
    assert plane(model)[0, :3] == pytest.approx([0.8, -0.5, 0], abs=0.1)
    assert model.facts.cross_validation.metric_value < table["y"].std()


@pytest.mark.parametrize(
    "options", [{"transform": "log"}, {"auto": True, "transform": "none"}, {"auto": True}], ids=str
)
def test_every_form_of_the_model_gives_one_value(options):
    table, _ = skewed("counts", 600)
    model = fit(table, target="y", task="regression", **options)
    rows = 3 * table.drop(columns="y")[:60]
    values = answers(model, rows, "value")
    assert [predict(model, row)["value"] for row in rows.to_dict("records")] == pytest.approx(values)
    explained = answers(model, rows, "explanation", explain=True)
    assert [row["base"] + sum(row["contributions"].values()) for row in explained] == pytest.approx(values, abs=1e-6)
    session = onnxruntime.InferenceSession(to_onnx(model, "m"))
    assert session.run(["value"], {"input": rows.to_numpy()})[0] == pytest.approx(values, abs=1e-4 * np.std(values))
    stored = io.BytesIO()
    file.write(model, stored)
    assert answers(read_untrusted(stored, 2**30), rows, "value") == values


def test_one_odd_row_gets_no_astronomical_value():
    table, _ = skewed("costs")
    (value,) = answers(fit(table, target="y", transform="log"), [[50, 0, 0]], "value")
    assert table["y"].max() < value < 100 * table["y"].max()


def test_a_negative_target_has_no_logarithm():
    table = houses(100)
    table.loc[5, "price"] = -3
    with pytest.raises(BadData, match="Line 7: 'price' is -3") as refusal:
        fit(table, transform="log")
    assert refusal.value.code == "negative_target"


def test_a_rating_stays_on_its_scale():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 2))
    table = table_of(X, (3 + X[:, 0] + 0.5 * rng.standard_normal(600)).round().clip(1, 5))
    model = fit(table, target="y", task="regression", auto=True)
    ends = np.ravel(answers(model, 3 * X, "interval", interval=0.9))
    assert (ends.min(), ends.max()) == (1, 5)


@pytest.mark.parametrize("typed", [3e6, 99_999_999_999, -5e6, -150_000])
def test_auto_is_not_spoiled_by_a_mistyped_target(typed):
    table, later = houses(500), houses(seed=1)
    clean = accuracy(fit(table, auto=True), later)
    table.loc[7, "price"] = typed
    model = fit(table, auto=True)
    assert accuracy(model, later)["rmse"] < 1.1 * clean["rmse"]
    assert "Line 9" in messages(model.facts.warnings, "far_target")
    assert model.facts.rows.skipped == (typed != 3e6)  # ten times the usual price may be real


@pytest.mark.parametrize(("tail", "most"), [("normal", 0), ("poisson", 0), ("lognormal", 1), ("pareto", 8)])
def test_a_long_tail_is_seldom_taken_for_a_mistake(tail, most):
    rng = np.random.default_rng(0)
    arguments = {"normal": (0, 1), "poisson": (0.2,), "lognormal": (0, 1.2), "pareto": (2.5,)}[tail]
    tables = (getattr(rng, tail)(*arguments, 1000).astype(float) for _ in range(200))
    assert sum(len(far_rows(values, TARGET_LEAP)) > 0 for values in tables) <= most


@given(seeds, st.integers(1, 12), st.integers(40, 2000))
def test_mistyped_values_do_not_hide_each_other(seed, count, rows):
    rng = np.random.default_rng(seed)
    count = min(count, max(3, rows // 101))
    values = rng.normal(100, 10, rows)
    values[:count] *= 1000
    values[-1] = np.nan
    assert sorted(far_rows(values, TARGET_LEAP)) == list(range(count))


def test_auto_takes_an_absurd_value_for_missing():
    table, later = houses(500), houses(seed=1)
    clean = accuracy(fit(table, auto=True), later)
    table.loc[[7, 90], "area"] = 1_234_567_890
    model = fit(table, auto=True)
    assert accuracy(model, later)["rmse"] < 1.03 * clean["rmse"]
    assert "Line 9: 'area'" in messages(model.facts.warnings, "far_value")
    assert model.facts.rows.skipped == 0


def test_the_logarithm_copes_with_many_zeros_and_with_a_mistake():
    table, means = skewed("costs", 3000)
    is_zero = np.random.default_rng(0).random(3000) < 0.7
    model = fit(table.assign(y=np.where(is_zero, 0, table["y"])), target="y", transform="log")
    assert np.corrcoef(answers(model, table, "value"), means)[0, 1] > 0.9
    table.loc[0, "y"] = 1e5
    model = fit(table, target="y", transform="log", test_size=0)
    assert sum(answers(model, table, "value")) == pytest.approx(means.sum(), rel=0.1)


def test_a_long_tail_is_no_sign_of_a_group_leak():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"age": rng.integers(18, 80, 2000), "x": rng.random(2000), "y": rng.pareto(1.1, 2000)})
        assert fit(table, target="y", calibrate=False).facts.split.group is None


def test_percentages_that_crowd_below_100_stay_there():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 2))
    model = fit(table_of(X, (85 + 12 * X[:, 0] + rng.normal(0, 3, 500)).clip(max=99.9)), target="y", auto=True)
    assert np.max(answers(model, 2 * X, "interval", interval=0.9)) == 100


@pytest.mark.parametrize("rows", range(56, 80, 6))
def test_a_small_table_is_tuned_with_the_logarithm(rows):
    model = fit(skewed("costs", rows)[0], target="y", transform="log", tune=True)
    assert {trial.transform for trial in model.facts.tuning} == {"log"}


def test_a_plain_model_follows_its_line_down_to_zero():
    model = fit(skewed("costs", 400)[0], target="y")
    rows = np.array([[1, 0, 0], [-3, 2, 0]])
    line = np.column_stack([rows, [1, 1]]) @ plane(model)[0]
    assert line[1] < 0 < line[0]
    assert answers(model, rows, "value") == pytest.approx([line[0], 0])


def test_a_stored_model_that_may_go_below_zero_warns_on_the_row(server, name):
    model = fit(skewed("costs", 400)[0], target="y")
    model = replace(model, task=model.task.model_copy(update={"clips": False}))
    model_format.write(model, file := io.BytesIO())
    server.post(f"/models/{name}/import", files={"file": file.getvalue()}).raise_for_status()
    reply = server.predict({"features": [-3, 2, 0]}, model=name).json()
    assert reply["value"] < 0
    assert "below 0" in messages(reply["warnings"], "negative_value")
    assert server.predict({"features": [1, 0, 0]}, model=name).json()["warnings"] == []
    rows = [[1, 0, 0], [-3, 2, 0], [-2, 2, 0]]
    reply = server.predict({"instances": rows}, model=name).json()
    assert "2 values below 0, the first for instances[1]" in messages(reply["warnings"], "negative_value")
    tensor = {"name": "input", "datatype": "FP64", "shape": [3, 3], "data": rows}
    inferred = server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()
    assert "below 0" in inferred["parameters"]["warnings"]
    lines, _ = scored(model, pd.DataFrame(rows).add_prefix("v"))
    assert ["negative" in line["prediction_warning"] for line in lines] == [False, True, True]
