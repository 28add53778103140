import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from svm_service.errors import BadData
from svm_service.model import file as model_format
from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from svm_service.scoring.any_model import read_untrusted
from tests.samples import houses, issues, rare_table
from tests.tabular import accuracy, answers, fit, messages


def branches(rows, seed, noisy="C"):
    """In one branch, a third of the labels are flipped."""
    rng = np.random.default_rng(seed)
    frame = rare_table(rows, seed).assign(branch=rng.choice(list("ABCD"), rows), age=rng.integers(18, 80, rows))
    is_flipped = (frame["branch"] == noisy) & (rng.random(rows) < 0.3)
    return frame.assign(label=frame["label"].where(~is_flipped, frame["label"].map({"yes": "no", "no": "yes"})))


TRAIN, LATER = branches(4000, 1), branches(3000, 2)
UNUSED = {"target": "label", "ignore": "branch,age"}


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_segments_are_those_of_pandas(metric):
    model = fit(TRAIN, metric=metric, by="Branch", **UNUSED)
    assert [own.value for own in model.held_out.segments if own.worse] == ["C"]
    assert "'branch=C'" in messages(model.facts.warnings, "worse_segment")
    later = LATER.assign(said=answers(model, LATER, "label"), score=answers(model, LATER, "score"))
    segments = accuracy(model, LATER, by="branch,age")["segments"]
    for found, (value, rows) in zip(segments[:4], later.groupby("branch"), strict=True):
        expected = (rows["said"] == rows["label"]).mean()
        assert (found["value"], found["total"], found["accuracy"]) == (value, len(rows), pytest.approx(expected))
        assert [found["positive_share"], found["flagged_share"]] == [*(rows[["label", "said"]] == "yes").mean()]
        expected = roc_auc_score(rows["label"] == "yes", rows["score"]) if metric == "roc_auc" else expected
        assert found["interval"][0] < found["metric_value"] == pytest.approx(expected)
        assert (found["interval"][1] > expected, found["worse"]) == (True, value == "C")
    assert sum(found["total"] for found in segments[4:]) == len(LATER)
    for found in segments[4:]:
        assert found["total"] == LATER["age"].between(*map(int, found["value"].split(" to "))).sum()


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "f1", "log_loss"])
def test_segments_that_are_alike_are_seldom_marked(metric):
    model = fit(branches(1000, 1, None), metric=metric, **UNUSED)
    reports = [accuracy(model, branches(800, seed, None), by="branch,age")["segments"] for seed in range(2, 42)]
    assert sum(any(own["worse"] for own in segments) for segments in reports) <= 4


def test_an_interval_covers_the_true_error():
    model = fit(houses(), target="price")
    true = accuracy(model, houses(50_000, 99))["rmse"]
    later = houses(10_000, 1).assign(shop_id=np.arange(10_000) % 100)
    intervals = [own["interval"] for own in accuracy(model, later, by="shop_id")["segments"]]
    assert 88 <= sum(low <= true <= high for low, high in intervals) < len(intervals) == 100


def test_gaps_dates_spellings_and_many_values():
    later = LATER.assign(
        branch=LATER["branch"].map({"A": "North", "B": " north", "C": None, "D": "South"}),
        day=pd.date_range("2024-01-01", periods=len(LATER), freq="h").strftime("%d.%m.%Y"),
        who=[f"p{k}" for k in range(len(LATER))],
    )
    segments = pd.DataFrame(accuracy(fit(TRAIN, **UNUSED), later, by="branch,day,who")["segments"])
    values = segments.groupby("column")["value"].agg(list)
    assert [value.lower() for value in values["branch"]] == ["north", "south", "(missing)"]
    assert values["day"] == [f"2024-0{month}" for month in range(1, 6)]
    assert (len(values["who"]), values["who"][-1]) == (101, "(other)")
    assert segments.groupby("column")["total"].sum().tolist() == [len(later)] * 3


def test_a_new_threshold_has_its_own_segments():
    file = io.BytesIO()
    model_format.write(
        fit(TRAIN, test_file=LATER, loss="squared", by="branch", metric="balanced_accuracy", **UNUSED), file
    )
    moved = with_threshold(read_untrusted(file, 10**8), Goal(threshold=0.1))
    later = LATER.assign(said=answers(moved, LATER, "label"))
    expected = [recall_score(rows["label"], rows["said"], average="macro") for _, rows in later.groupby("branch")]
    assert [own.metric_value for own in moved.held_out.segments] == pytest.approx(expected)


def test_other_tasks_and_mistakes():
    assert len(fit(issues(), task="multilabel", target="labels", by="a").held_out.segments) == 5
    assert fit(TRAIN, task="anomaly", target="label", by="branch").held_out.segments[0].metric_value > 0.5
    assert fit(TRAIN.drop(columns="label"), task="anomaly", by="branch").held_out.segments[0].metric_value is None
    assert "no row was held out" in messages(fit(TRAIN, by="branch", test_size=0).facts.warnings, "option_unused")
    with pytest.raises(BadData, match="`by` names 'shop'"):
        fit(TRAIN, by="shop")
