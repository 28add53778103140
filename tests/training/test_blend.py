"""The sum of machines that auto=true fits."""

import io
import itertools

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from svm_service.errors import BadData
from svm_service.model import file
from svm_service.scoring.any_model import read_untrusted
from svm_service.training import budget
from svm_service.training.blend.parts import PartFitter
from svm_service.training.blend.shares import Judge
from tests import datasets
from tests.model.test_untrusted import arrays_of, imported, of_any_length
from tests.samples import RICH, as_tensors, table_of
from tests.service import mixed_table
from tests.tabular import accuracy, answers, fit, messages, predict, scored, to_onnx

pytestmark = pytest.mark.usefixtures("small_blends")


def bent(rows, seed=0):
    """A wave, a product, a step and a category, with gaps that tell something. The noise has a deviation of 0.3."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.standard_normal((4, rows)).round(3)
    shop = rng.integers(12, size=rows)
    is_missing = rng.random(rows) < 0.15
    y = np.sin(2 * a) + b * c + 2 * (d > 1) + np.cos(7 * shop) + is_missing + 0.3 * rng.standard_normal(rows)
    columns = {"a": np.where(is_missing, np.nan, a), "b": b, "c": c, "d": d, "shop": [f"s{k}" for k in shop]}
    return pd.DataFrame(columns | {"y": y.round(3)})


def in_classes(table, count):
    return table.assign(y=pd.qcut(table["y"], count, labels=list("ABCD"[:count]))) if count else table


@pytest.fixture
def all_parts(monkeypatch):
    monkeypatch.setattr(Judge, "shares", lambda self, scores: np.ones(len(scores)) / len(scores))


def test_it_predicts_fresh_rows_better_than_boosted_trees_and_says_how_well():
    table, fresh = bent(1500), bent(3000, seed=1)
    model = fit(table, target="y", auto=True)
    X, X_fresh = (rows.drop(columns="y").astype({"shop": "category"}) for rows in (table, fresh))
    trees = HistGradientBoostingRegressor(max_iter=200).fit(X, table["y"])
    report = accuracy(model, fresh)
    assert report["rmse"] < 0.95 * root_mean_squared_error(fresh["y"], trees.predict(X_fresh))
    assert report["coverage"] == pytest.approx(0.9, abs=0.035)
    assert model.held_out.rmse == pytest.approx(report["rmse"], rel=0.25)
    assert sum(part.share for part in model.facts.parts) == pytest.approx(1)
    assert all(part.solver.converged and part.solver.gap <= 1e-4 and part.rows == 1500 for part in model.facts.parts)


@pytest.mark.usefixtures("all_parts")
@pytest.mark.parametrize(("classes", "count", "parts"), [(0, 300, 4), (2, 2000, 4), (4, 3200, 5)])
def test_explanations_files_and_onnx_agree_with_the_answers(classes, count, parts):
    table = in_classes(bent(count), classes)
    model = fit(table, target="y", auto=True)
    assert len(model.facts.parts) == parts
    rows = table.drop(columns="y")[:40]
    rows.loc[0, "b"] = 1e4
    rows.loc[1, "shop"] = "new"
    figure = model.task.score_field
    expected = pytest.approx(answers(model, rows, figure), abs=1e-6)
    explained = answers(model, rows, "explanation", explain=True)
    assert [parts["base"] + sum(parts["contributions"].values()) for parts in explained] == expected
    assert [predict(model, row)[figure] for row in rows.replace({np.nan: None}).to_dict("records")] == expected
    file.write(model, saved := io.BytesIO())
    assert [float(row[f"predicted_{figure}"]) for row in scored(read_untrusted(saved, 2**30), rows)[0]] == expected
    session = onnxruntime.InferenceSession(to_onnx(model, "m", probabilities=bool(classes)))
    inputs = {name: values[:, None] for name, values in as_tensors(rows).items()}
    assert session.run([figure], inputs)[0] == pytest.approx(expected.expected, abs=1e-4)
    if classes:
        probabilities = pd.DataFrame(answers(model, rows, "probabilities", probabilities=True))
        assert session.run(["probabilities"], inputs)[0] == pytest.approx(probabilities.to_numpy(), abs=1e-4)
        assert probabilities.idxmax(axis=1).tolist() == answers(model, rows, "label")


@pytest.mark.usefixtures("all_parts")
def test_text_dates_and_numbers_are_explained_side_by_side():
    model = fit(RICH[:300], auto=True)
    assert {feature.type for feature in model.encoder.features} == {"number", "category", "text", "date"}
    assert model.held_out.accuracy == 1
    for row in predict(model, RICH.drop(columns="label")[:9], explain=True)["predictions"]:
        parts = row["explanation"]["contributions"]
        assert row["explanation"]["base"] + sum(parts.values()) == pytest.approx(row["score"], abs=1e-6)
        assert max(parts, key=lambda name: abs(parts[name])) == "said"


@pytest.mark.usefixtures("all_parts")
def test_every_array_of_an_imported_blend_is_checked():
    arrays = arrays_of(fit(mixed_table(120), auto=True))
    assert imported(arrays).facts.parts
    for name, array in arrays.items():
        if (array.dtype.kind == "i" or array.ndim == 2) and array.size and name not in of_any_length(arrays):
            with pytest.raises(BadData, match="damaged"):
                imported(
                    arrays | {name: array + np.iinfo(array.dtype).max // 2 if array.dtype.kind == "i" else array[:-1]}
                )


def test_probabilities_are_calibrated_on_fresh_rows():
    table = in_classes(bent(5000), 3)
    model = fit(table[:1200], target="y", auto=True)
    fresh = table[1200:]
    report = accuracy(model, fresh)
    bins = report["reliability"]
    assert np.average([abs(b["predicted"] - b["observed"]) for b in bins], weights=[b["rows"] for b in bins]) < 0.045
    probabilities = pd.DataFrame(answers(model, fresh.drop(columns="y"), "probabilities", probabilities=True))
    assert report["metric_value"] == pytest.approx(log_loss(fresh["y"], probabilities), rel=1e-4)


def test_a_seed_gives_one_model_on_any_number_of_threads():
    table = in_classes(bent(400), 2)
    runs = [({"fit_threads": 1}, 0), ({"fit_threads": 2}, 0), ({}, 1)]
    models = [fit(table, limits, target="y", auto=True, seed=seed) for limits, seed in runs]
    one, two, other = (answers(model, table.drop(columns="y"), "score") for model in models)
    assert one == two != other


@pytest.mark.parametrize("ticks", [1, 300, 1500, 3000])
def test_it_may_run_out_of_time_anywhere(monkeypatch, ticks):
    clock = itertools.count()
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": clock.__next__}))
    monkeypatch.setattr("svm_service.training.pipeline.time", type("Clock", (), {"monotonic": clock.__next__}))
    model = fit(table_of(*datasets.nonlinear(500)), target="y", auto=True, budget=ticks, time_limit=1e6)
    assert "not refitted" in messages(model.facts.warnings, "budget_cut") or model.facts.rows.train == 500
    assert model.held_out.roc_auc > 0.6
    assert model.facts.solver.converged


@pytest.mark.parametrize("rows", [4, 9, 30])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_tiny_table_still_trains(rows, classes):
    table = in_classes(bent(rows)[["b", "c", "y"]], classes)
    model = fit(table, target="y", auto=True)
    assert np.isfinite(answers(model, table[["b", "c"]], model.task.score_field)).all()


def test_folds_score_the_blend():
    model = fit(bent(400), target="y", auto=True, folds=3)
    assert model.held_out.cross_validation.metric_value == pytest.approx(model.held_out.rmse, rel=0.3)


@pytest.mark.parametrize(
    ("options", "has_all_parts"), [({"time": "day"}, False), ({}, False), ({"time": "none"}, True)]
)
def test_a_trend_goes_on_past_the_last_date(request, options, has_all_parts):
    if has_all_parts:
        request.getfixturevalue("all_parts")
    rng = np.random.default_rng(0)
    days = pd.date_range("2021-01-01", periods=900)
    y = 100 + 0.2 * np.arange(900) + 15 * (days.day_of_week > 4) + 4 * rng.standard_normal(900)
    table = pd.DataFrame({"day": days.astype(str), "promo": rng.integers(2, size=900), "y": y.round(1)})
    model = fit(table[:730], target="y", auto=True, **options)
    assert accuracy(model, table[730:])["rmse"] < 6.5  # a level that is held gives 20
    (row,) = predict(model, table.drop(columns="y")[-1:], explain=True)["predictions"]
    assert row["explanation"]["base"] + sum(row["explanation"]["contributions"].values()) == pytest.approx(row["value"])


def test_a_parts_own_limit_is_not_blamed_on_the_budget(monkeypatch, all_parts):
    monkeypatch.setattr("svm_service.training.blend.sizes.MAX_SAMPLED_ROWS", 500)
    facts = fit(bent(800), target="y", auto=True, budget=1000).facts
    assert "learned (500)" in " ".join(facts.choices)
    assert not messages(facts.warnings, "budget_cut")


def test_a_long_table_scores_its_folds_own_fit_and_serves_a_refit(monkeypatch):
    fitted_rows = []
    fit_parts = PartFitter.fit
    monkeypatch.setattr(
        PartFitter,
        "fit",
        lambda self, sample, *rest: fitted_rows.append(len(sample.y)) or fit_parts(self, sample, *rest),
    )
    model = fit(bent(32_000), target="y", auto=True, transform="none")
    assert fitted_rows == [pytest.approx(0.8 * 0.92 * 32_000, rel=0.01), 32_000]
    assert model.facts.solver.gap <= 1e-4
    assert accuracy(model, bent(5000, seed=1))["rmse"] == pytest.approx(model.held_out.rmse, rel=0.06)


def test_a_past_season_is_not_taken_for_a_past_era():
    """Only last summer was hot. Trees that see the date would put its sales down to that."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(420, size=2500))
    heat = np.cos(2 * np.pi * (days - 30) / 365) + 0.02 * rng.standard_normal(len(days))
    shop = rng.integers(2, size=len(days))
    y = 50 * (heat > 0.85) * (2 * shop - 1) + 3 * rng.standard_normal(len(days))
    table = pd.DataFrame({"day": days, "heat": heat.round(3), "shop": shop, "y": y.round(1)})
    model = fit(table[days < 350], target="y", time="day", auto=True)
    assert "timeless_leaves" in [part.name for part in model.facts.parts]
    assert accuracy(model, table[days >= 380])["rmse"] < 25  # with no summer it is 50


def test_a_found_time_does_not_bias_the_answers_for_other_rows():
    rng = np.random.default_rng(0)
    days = rng.integers(600, size=4000)
    size = rng.random(len(days))
    y = np.exp(3 * size + np.sin(days / 35) + 0.1 * rng.standard_normal(len(days)))
    table = pd.DataFrame({"day": (np.datetime64("2022-01-01") + days).astype(str), "size": size, "y": y.round(3)})
    model = fit(table[:3000], target="y", auto=True, transform="log")
    assert model.facts.split.kind == "time"
    values = answers(model, table[3000:].drop(columns="y"), "value")
    assert sum(values) == pytest.approx(y[3000:].sum(), rel=0.04)


@pytest.mark.parametrize("outputs", [1, 4])
def test_shares_by_log_loss_are_those_of_a_general_optimiser(outputs):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((3000, max(outputs, 2)))
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    truth = logits if outputs > 1 else np.diff(logits)
    scores = np.array([truth + noise * rng.standard_normal(truth.shape) for noise in (0.5, 1.0)] + [-truth]) / 3
    targets = np.where(np.equal.outer(codes, np.arange(logits.shape[1])), 1.0, -1.0)[:, -outputs:]

    def loss(weights):
        summed = np.tensordot(weights, scores, 1)
        return log_loss(codes, softmax(summed if outputs > 1 else np.hstack([0 * summed, summed]), axis=1))

    best = minimize(loss, np.ones(3), bounds=[(0, None)] * 3)
    judge = Judge(targets, np.ones(3000), True)
    assert judge.loss(scores) / 3000 == pytest.approx(best.fun, rel=2e-3)
    assert judge.shares(scores) == pytest.approx(best.x / best.x.sum(), abs=0.03)


def test_a_function_with_no_noise_keeps_its_straight_columns_and_its_digits():
    X = np.random.default_rng(0).random((3000, 8))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("svm_service.training.blend.sizes._STEPS", (60, 60))
        model = fit(table[:1000], target="y", auto=True)
    report = accuracy(model, table[1000:])
    assert report["rmse"] < 0.12
    assert report["coverage"] > 0.87
    (exported,) = onnxruntime.InferenceSession(to_onnx(model, "m")).run(["value"], {"input": X[1000:1100]})
    assert exported == pytest.approx(answers(model, X[1000:1100], "value"), abs=1e-5)


@pytest.mark.usefixtures("all_parts")
def test_onnx_takes_the_same_side_halfway_between_two_training_values():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(1, 21, 2000) / 5, rng.integers(50, size=2000) * 2.0])
    model = fit(
        pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": 9 * np.sin(9 * X[:, 0]) + X[:, 1] % 7}), numeric="a,b", auto=True
    )
    rows = (X[:300] + np.array([0.1, 1])).round(1)
    (exported,) = onnxruntime.InferenceSession(to_onnx(model, "m")).run(["value"], {"input": rows})
    assert exported == pytest.approx(answers(model, rows, "value"), abs=1e-3)
