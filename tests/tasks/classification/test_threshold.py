import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData
from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from tests.samples import LATER, RARE
from tests.tabular import accuracy, answers, fit, messages, predict


@pytest.mark.parametrize("names", [{}, {"yes": "fraud", "no": "ok"}], ids=["second class", "first class"])
@pytest.mark.parametrize(("goal", "figure"), [("min_recall", "recall"), ("min_precision", "precision")])
def test_a_goal_holds_on_new_rows_and_can_be_moved(goal, figure, names):
    positive = names.get("yes", "yes")
    model = fit(RARE.replace(names), **{goal: 0.8})
    assert accuracy(model, LATER.replace(names))["per_class"][positive][figure] == pytest.approx(0.85, abs=0.06)
    rows = predict(model, LATER[:2000].drop(columns="label"), probabilities=True)["predictions"]
    assert all((row["label"] == positive) == (row["probabilities"][positive] >= model.task.threshold) for row in rows)
    moved = with_threshold(fit(RARE.replace(names), class_weight="balanced", C=0.03), Goal(**{goal: 0.8}))
    assert (moved.task.cut, moved.held_out.confusion) == (model.task.cut, model.held_out.confusion)
    point = model.held_out.curve[40]
    at_point = with_threshold(model, Goal(threshold=point.threshold * (1 - 1e-9))).held_out.per_class[positive]
    assert (at_point.precision, at_point.recall) == pytest.approx([point.precision, point.recall])


@pytest.mark.parametrize("recall", [0.1, 0.3, 0.5])
def test_a_goal_is_not_met_by_cutting_through_tied_scores(recall):
    rng = np.random.default_rng(0)
    is_shoe = rng.random(6000) < 0.3
    is_returned = rng.random(6000) < np.where(is_shoe, 0.2, 0.005)
    orders = pd.DataFrame({"kind": np.where(is_shoe, "shoe", "book"), "price": rng.normal(size=6000), "y": is_returned})
    model = fit(orders[:4000], target="y", min_recall=recall)
    assert np.array_equal(np.equal(answers(model, orders[4000:], "label"), "True"), is_shoe[4000:])


def test_a_goal_out_of_reach_says_what_can_be_had():
    noisy = RARE.assign(label=np.random.default_rng(0).permutation(RARE["label"]))
    with pytest.raises(BadData, match=r"The best is 0\.\d+, at a recall of"):
        fit(noisy, min_precision=0.95)
    assert "min_recall" in messages(fit(noisy, class_weight="none").facts.warnings, "rare_class_missed")


def test_a_goal_for_a_rare_class_is_not_chosen_from_a_flat_model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((3000, 3)).round(3), columns=list("abc"))
    table["label"] = np.where(table["a"] + rng.standard_normal(3000) > 2.5, "fraud", "fine")
    own = fit(table, min_recall=0.8).held_out.per_class["fraud"]
    assert own.recall > 0.65
    assert own.precision > 0.1
    with pytest.raises(BadData, match="class_weight=balanced"):
        fit(table, min_recall=0.8, class_weight="none")
