import io

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles

from svm_service.dataset.splits import Splitter
from svm_service.limits import TableLimits
from svm_service.schemas.options import TrainOptions
from svm_service.training.pipeline import train
from svm_service.training.reading import Upload
from tests.datasets import synthetic
from tests.service import IRIS, IRIS3, as_csv, mixed_table, noise
from tests.tabular import accuracy, answers, fit, messages, plane


def labels_for(model, rows):
    return answers(model, rows, "label")


SIZES = "x,z,y / 1,3e7,a / 2,1e7,a / 3,4e7,a / 7,2e7,b / 8,5e7,b / 9,1.5e7,b"


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_columns_of_very_different_sizes(scale):
    model = fit(SIZES, test_size=0, scale=scale)
    assert model.facts.solver.converged
    assert labels_for(model, [[1, 3e7], [2, 1e7], [3, 4e7], [7, 2e7], [8, 5e7], [9, 1.5e7]]) == list("aaabbb")


def test_a_fit_that_cannot_converge_says_so():
    facts = fit(SIZES, test_size=0, scale="none", solver="smo", calibrate=False).facts
    assert not facts.solver.converged
    assert f"{facts.solver.gap:.2g}" in messages(facts.warnings, "not_converged")


@pytest.mark.parametrize("solver", ["newton", "smo"])
def test_b_is_not_penalised(solver):
    model = fit("x,y / 1000,a / 1001,a / 1002,a / 1008,b / 1009,b / 1010,b", scale="none", test_size=0, solver=solver)
    assert plane(model)[0] == pytest.approx([1 / 3, -1005 / 3], rel=1e-3)
    assert labels_for(model, [[1002], [1008]]) == ["a", "b"]


def test_a_one_row_class_trains_with_a_warning():
    model = fit(IRIS + b"7.9,3.8,6.4,2.0,giant\n")
    assert "giant" in model.facts.classes
    assert "'giant'" in messages(model.facts.warnings, "class_too_small")


def test_two_rows_train():
    assert labels_for(fit("x,y / 1,a / 5,b", kernel="auto"), [[0], [6]]) == ["a", "b"]


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "tune": True, "folds": 3, "scale": "minmax"}])
def test_nothing_is_fitted_on_held_out_rows(options):
    frame = mixed_table()
    held = Splitter(pd.Categorical(frame["label"]).codes.astype(int), 0).hold_out(0.2).test
    spoiled = frame.copy()
    spoiled.loc[held, ["size", "weight", "colour"]] = [1e4, -77.0, "purple"]
    a, b = fit(as_csv(frame), **options), fit(as_csv(spoiled), **options)
    assert a.held_out.accuracy > b.held_out.accuracy
    assert a.encoder.features == b.encoder.features
    assert np.array_equal(a.machine.bias, b.machine.bias)
    assert np.array_equal(a.task.sigmoids, b.task.sigmoids)
    assert (a.facts.tuning, a.facts.cross_validation) == (b.facts.tuning, b.facts.cross_validation)


def test_the_split_is_stratified_and_seeded():
    first, again, other = (fit(IRIS3, seed=seed) for seed in (1, 1, 2))
    assert [scores.support for scores in first.held_out.per_class.values()] == [10, 10, 10]
    assert plane(first).tolist() == plane(again).tolist() != plane(other).tolist()


def test_folds():
    folds = fit(IRIS3, folds=4).held_out.cross_validation
    assert len(folds.scores) == 4
    assert 0.9 < folds.accuracy == pytest.approx(np.mean(folds.scores))


def test_warnings_about_the_score():
    useless = pd.read_csv(io.BytesIO(noise(300))).assign(label=["p"] * 270 + ["q"] * 30)
    assert {"below_baseline", "class_never_predicted"} <= {
        notice.code for notice in fit(as_csv(useless), class_weight="none").held_out.warnings
    }
    assert not messages(fit(as_csv(useless), class_weight="balanced").held_out.warnings, "class_never_predicted")
    frame = mixed_table()
    assert fit(as_csv(frame)).held_out.warnings == []
    leaky = frame.assign(grade=frame["label"].str.lower())
    assert "'grade'" in messages(fit(as_csv(leaky)).held_out.warnings, "possible_leak")


def test_classes_that_lie_far_apart_are_no_leak_but_two_copies_of_the_label_are():
    assert not messages(fit(IRIS).held_out.warnings, "possible_leak")
    frame = pd.read_csv(io.BytesIO(noise(300))).iloc[:, -3:]
    leaky = frame.assign(grade=frame["label"].str.upper(), refund=(frame["label"] == frame["label"][0]) * 9.5)
    assert "'grade'" in messages(fit(as_csv(leaky), target="label").held_out.warnings, "possible_leak")


@pytest.mark.parametrize(
    ("data", "kernel"), [(make_circles(400, noise=0.05, random_state=0), "rbf"), (synthetic(2000, 5), "linear")]
)
def test_auto_prefers_linear_unless_a_curve_is_better(data, kernel):
    facts = fit(as_csv(pd.DataFrame(data[0]).add_prefix("v").assign(label=data[1])), kernel="auto").facts
    (chosen,) = (trial for trial in facts.tuning if trial.chosen)
    assert facts.options["kernel"] == chosen.kernel == kernel
    assert facts.options["C"] == chosen.C
    assert min(trial.folds for trial in facts.tuning) < chosen.folds
    assert facts.solver.converged


def test_progress_names_each_stage_and_never_falls():
    seen = []
    train(Upload(io.BytesIO(IRIS3)), TrainOptions(tune=True, folds=2), TableLimits(), lambda *step: seen.append(step))
    stages, fractions = zip(*seen, strict=True)
    assert list(dict.fromkeys(stages)) == [
        "reading",
        "encoding",
        "tuning",
        "fitting",
        "calibrating",
        "cross-validating",
        "scoring",
    ]
    assert np.diff(fractions).min() > -1e-12


def test_a_stray_prediction_does_not_hide_a_class_that_is_not_found():
    model = fit(pd.DataFrame({"x": np.arange(100), "label": ["p"] * 50 + ["q"] * 50}))
    report = accuracy(model, pd.DataFrame({"x": [0] * 599 + [99], "label": ["p"] * 300 + ["q"] * 300}))
    assert "hardly ever predicts 'q'" in messages(report["warnings"], "class_never_predicted")
