"""Thresholds, weights, splits, and the comparison with the active version."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import BadData
from app.model.threshold import with_threshold
from app.options import Goal, TrainOptions
from app.settings import TableLimits
from app.training.comparison import Active
from app.training.pipeline import train
from app.training.splits import Splitter
from tests.service import mixed_table
from tests.storage.make_fixture import rare_table
from tests.tabular import accuracy, answers, as_file, fit, messages, plane, predict

RARE, LATER = rare_table(4000), rare_table(20_000, seed=9)


@pytest.mark.parametrize("class_weight", ["none", "balanced", "yes:5"])
def test_probabilities_are_calibrated_and_rise_with_the_score(class_weight):
    rows = predict(fit(RARE, class_weight=class_weight), LATER, probabilities=True)["predictions"]
    _, first = np.unique(np.round([row["score"] for row in rows], 9), return_index=True)
    chances = np.array([row["probabilities"]["yes"] for row in rows])
    assert np.diff(chances[first]).min() > 0
    assert chances.sum() == pytest.approx((LATER["label"] == "yes").sum(), rel=0.08)
    agrees = (chances >= 0.5) == [row["label"] == "yes" for row in rows]
    assert agrees.all() == (class_weight == "none")


def test_a_weighted_model_is_judged_by_balanced_accuracy():
    report = fit(RARE, class_weight="balanced").held_out
    assert report.accuracy < report.baseline
    assert (report.metric, messages(report.warnings, "below_baseline")) == ("balanced_accuracy", "")


@pytest.mark.parametrize("names", [{}, {"yes": "fraud", "no": "ok"}], ids=["second class", "first class"])
@pytest.mark.parametrize(("goal", "figure"), [("min_recall", "recall"), ("min_precision", "precision")])
def test_a_goal_holds_on_new_rows_and_can_be_moved(goal, figure, names):
    positive = names.get("yes", "yes")
    model = fit(RARE.replace(names), **{goal: 0.8})
    assert accuracy(model, LATER.replace(names))["per_class"][positive][figure] == pytest.approx(0.8, abs=0.06)
    rows = predict(model, LATER[:2000].drop(columns="label"), probabilities=True)["predictions"]
    assert all((row["label"] == positive) == (row["probabilities"][positive] >= model.task.threshold) for row in rows)
    moved = with_threshold(fit(RARE.replace(names), class_weight="balanced"), Goal(**{goal: 0.8}))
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
    assert "min_recall" in messages(fit(noisy).facts.warnings, "rare_class_missed")


def test_tuning_follows_the_metric_and_races_class_weights():
    model = fit(RARE, tune=True, metric="balanced_accuracy")
    assert {trial.class_weight for trial in model.facts.tuning} == {"none", "balanced"}
    assert model.facts.options["class_weight"] == "balanced"
    assert fit(RARE, tune=True, metric="log_loss").held_out.metric_value < 0.25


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
    figure = weighted.task.outputs[-1]
    assert answers(weighted, frame, figure) == pytest.approx(answers(repeated, frame, figure), abs=1e-3)


def test_class_costs_are_row_weights():
    costs = fit(RARE, class_weight="yes:5,no:1", scale="none")
    rows = fit(RARE.assign(n=np.where(RARE["label"] == "yes", 5, 1)), weight="n", scale="none")
    assert plane(costs) == pytest.approx(plane(rows), abs=1e-3)


@pytest.mark.parametrize(("cell", "words"), [("-1", "Line 4: 'n' is '-1'"), ("", "Line 4: 'n' is missing")])
def test_a_bad_weight_is_named_with_its_line(cell, words):
    with pytest.raises(BadData, match=words):
        fit(f"x,n,y / 1,1,a / 2,2,a / 8,{cell},b / 9,1,b", weight="n")


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_no_split_breaks_a_group_or_looks_ahead(seed, has_groups, has_times):
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(25, size=200), rng.integers(30, size=200).astype(float)
    splitter = Splitter(rng.integers(3, size=200), seed, groups if has_groups else None, times if has_times else None)
    assert len(splitter.hold_out(0.3).test)
    for train_rows, test_rows in [splitter.hold_out(0.3), *splitter.folds(5)]:
        assert not {*train_rows} & {*test_rows}
        assert not has_groups or not {*groups[train_rows]} & {*groups[test_rows]}
        assert not has_times or times[train_rows].max() < times[test_rows].min()


def customers(spell="C{}".format, seed=0):
    """Each customer's rows are alike, and their label is a coin's."""
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(150), 12)
    X = rng.standard_normal((150, 6))[owners] + 0.02 * rng.standard_normal((1800, 6))
    labels = rng.choice(["stay", "go"], 150)[owners]
    return pd.DataFrame(X.round(3)).add_prefix("v").assign(who=list(map(spell, owners)), label=labels)


@pytest.mark.parametrize(("spell", "options"), [("C{}".format, {}), (int, {"ignore": "who"}), (int, {})])
def test_an_entity_on_both_sides_is_noticed(spell, options):
    model = fit(customers(spell), kernel="rbf", gamma=3, **options)
    assert model.held_out.accuracy > 0.95
    assert "group=who" in messages(model.facts.warnings, "possible_group_leak")
    honest = fit(customers(spell), kernel="rbf", tune=True, group="who")
    assert honest.held_out.accuracy <= 0.65
    assert np.diff(honest.held_out.interval) > 0.2  # 30 customers, not 360 rows
    assert (honest.facts.split.kind, "who" in honest.encoder.names) == ("group", False)


def test_later_rows_and_test_files_are_held_out():
    frame = RARE[:1000].assign(day=np.tile(pd.date_range("2024-01-01", periods=100).strftime("%d/%m/%Y"), 10))
    facts = fit(frame, time="day", folds=3, tune=True).facts
    assert (facts.split.held_out_from, facts.rows.test, facts.dropped[0].name) == ("2024-03-21", 200, "day")
    assert "day" in fit(frame, time="day", dates="day").encoder.names
    model = fit(RARE, test_file=LATER)
    assert (model.facts.rows.train, model.facts.split.kind) == (4000, "test_file")
    assert model.held_out.confusion == accuracy(model, LATER)["confusion"]
    with pytest.raises(BadData, match="In `test_file`: The file lacks 'a'"):
        fit(RARE, test_file=LATER.drop(columns="a"))


def challenge(old, table, activate="if_better", **options):
    return train(as_file(table), TrainOptions(activate=activate, **options), TableLimits(), active=Active(1, old))


def test_if_better_uses_the_active_versions_metric():
    balanced = fit(RARE, class_weight="balanced")
    timid = challenge(balanced, RARE, C=1e-5).comparison
    assert (timid.promoted, timid.metric, timid.beyond_chance) == (False, "balanced_accuracy", True)
    assert timid.new_accuracy > timid.active_accuracy
    assert challenge(balanced, RARE, C=1e-5, metric="accuracy").comparison.promoted
    assert not challenge(balanced, RARE, class_weight="balanced", C=2).comparison.beyond_chance


def test_if_better_does_not_judge_a_goal_by_accuracy():
    plain = fit(RARE, class_weight="none")
    moved = with_threshold(plain, Goal(min_recall=0.9))
    assert moved.summary()["metric"] == moved.held_out.metric == "average_precision"
    for old, options in ((moved, {}), (plain, {"min_recall": 0.9})):
        assert challenge(old, RARE, **options).comparison.metric == "average_precision"
    assert with_threshold(fit(RARE, metric="f1"), Goal(min_recall=0.9)).task.metric == "f1"


def test_if_better_decides_on_a_fair_share_of_the_rows_or_not_at_all():
    coarse = RARE[["a", "label"]].round(1)
    assert challenge(fit(coarse), coarse, C=2).comparison.rows > 700
    undecided = challenge(fit(RARE, test_size=0.01, seed=3), RARE).comparison
    assert (undecided.promoted, undecided.new_value, "are new to both" in undecided.detail) == (False, None, True)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (RARE, {}, "it needs 'c'"),
        (RARE.replace({"yes": "y"}), {"ignore": "c"}, "its classes are 'no', 'y'"),
        (RARE.rename(columns={"label": "churn"}), {"ignore": "c"}, "it predicts 'churn'"),
        (RARE, {"target": "c", "ignore": "label"}, "its task is regression"),
    ],
    ids=range(4),
)
def test_what_would_break_callers_is_never_promoted_unasked(table, options, words):
    old = fit(RARE, ignore="c", C=1e-5)
    comparison = challenge(old, table, **options).comparison
    assert (comparison.promoted, words in comparison.detail) == (False, True)
    assert words in messages(challenge(old, table, "always", **options).warnings, "breaking_change")
