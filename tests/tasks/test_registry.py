import io

import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData
from svm_service.model import file as model_format
from svm_service.schemas import Measured
from svm_service.scoring.any_model import read_untrusted
from svm_service.svm.problem import Problems, svr_problems
from svm_service.tasks.registry import TASKS
from svm_service.tasks.task import Task
from tests.samples import houses
from tests.service import IRIS
from tests.tabular import accuracy, fit, messages, predict


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (IRIS, {"epsilon": 0.2}, "`epsilon` makes no sense for task=classification"),
        (IRIS, {"metric": "rmse"}, "`metric` for task=classification"),
        (IRIS, {"task": "regression", "target": "species"}, "needs numbers in 'species'"),
        (IRIS, {"task": "anomaly", "tune": True}, "`tune` makes no sense"),
        (IRIS, {"task": "anomaly", "kernel": "linear"}, "rbf, laplace"),
        (IRIS, {"task": "cluster"}, "classification, regression, anomaly"),
        (houses(50), {"class_weight": "balanced"}, "makes no sense for task=regression"),
        ("x,y / 1,a / 2,a", {}, "task=anomaly"),
    ],
    ids=range(8),
)
def test_options_that_make_no_sense(table, options, words):
    with pytest.raises(BadData, match=words):
        fit(table, **options)


class Point(Task):
    """A task with two numbers a row, written as `3|4`, to show that nothing outside a task assumes one."""

    name: str = "point"
    metric: str = "mae"

    accepted_options = ("tune",)
    metrics = ("mae",)
    prediction_field = "value"
    score_field = "value"
    report_type = Measured

    @property
    def output_count(self):
        return 2

    @classmethod
    def from_target(cls, target, columns, options, limits):
        return Point(), []

    def read_targets(self, cells, style, unknown_labels):
        points = [cell.split("|") if cell else ["nan"] * 2 for cell in cells.values]
        return np.array(points, dtype=float).reshape(-1, 2)[cells.codes]

    def prepare(self, y, weights, encoder, X, options):
        return self

    def problems(self, y, weights, C):
        return Problems(2, lambda axis: svr_problems(y[:, axis], np.full(len(y), C), 0.01).make(0))

    def calibration_inputs(self, block, y):
        return block.decisions

    def calibrate(self, rows):
        return self

    def answer(self, block, extras):
        return {"value": block.decisions}

    def drift_values(self, answers):
        return answers["value"].sum(axis=1)

    def results(self, answers, y):
        return answers | {"truth": y}

    def totals(self, results):
        return np.zeros(1)

    def measure(self, metric, results, weights=None):
        return np.abs(results["value"] - results["truth"]).mean()

    def report(self, tally, unknown_labels, groups=None):
        return Measured(total=tally.rows, metric="mae", metric_value=self.measure("mae", tally.sample), warnings=[])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_task_with_several_numbers_a_row_needs_only_its_own_parts(monkeypatch, kernel):
    monkeypatch.setitem(TASKS, "point", Point)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    table = pd.DataFrame({"a": a, "b": b, "at": [f"{p + q}|{p - q}" for p, q in zip(a, b, strict=True)]})
    table.loc[7, "at"] = ""
    trained = fit(table, task="point", target="at", kernel=kernel, tune=True, folds=2)
    model_format.write(trained, file := io.BytesIO())
    model = read_untrusted(file, 10**7)
    assert "1 row with no label" in messages(model.facts.warnings, "rows_skipped")
    assert predict(model, {"a": 0.5, "b": 0.2})["value"] == pytest.approx([0.7, 0.3], abs=0.03)
    assert max(model.held_out.metric_value, accuracy(model, table)["metric_value"]) < 0.02
