import numpy as np
import pytest

from tests.samples import RARE
from tests.service import mixed_table
from tests.tabular import answers, fit, plane


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": "balanced"},
        {"kernel": "rbf"},
        {"task": "regression", "target": "size"},
        {"task": "anomaly"},
    ],
)
def test_a_weight_of_two_is_a_repeated_row(options):
    frame = mixed_table(150).rename(columns={"weight": "mass"})
    counts = np.random.default_rng(0).integers(1, 4, len(frame))
    options = {"target": "label", "test_size": 0, "tolerance": 1e-10} | options
    weighted, repeated = (
        fit(frame.assign(n=counts), weight="n", **options),
        fit(frame.loc[frame.index.repeat(counts)], **options),
    )
    figure = weighted.task.score_field
    differences = np.subtract(answers(weighted, frame, figure), answers(repeated, frame, figure))
    cut = differences[0] * (options.get("task") == "anomaly")  # it comes from folds, which differ
    assert differences == pytest.approx(cut, abs=1e-3)
    assert abs(cut) < 0.1


def test_class_costs_are_row_weights():
    costs = fit(RARE, class_weight="yes:5,no:1", scale="none")
    rows = fit(RARE.assign(n=np.where(RARE["label"] == "yes", 5, 1)), weight="n", scale="none")
    assert plane(costs) == pytest.approx(plane(rows), abs=1e-3)
