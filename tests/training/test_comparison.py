import numpy as np
import pandas as pd
import pytest

from svm_service.model.threshold import with_threshold
from svm_service.schemas.options import Goal
from tests.samples import RARE
from tests.tabular import challenge, fit, messages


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


def test_a_row_that_training_saw_many_times_is_not_new():
    rng = np.random.default_rng(0)
    once = pd.DataFrame(rng.normal(size=(200, 3)).round(3), columns=list("abc")).assign(
        label=rng.choice(["p", "q"], 200)
    )
    repeated = pd.concat([once] * 9)
    memoriser = challenge(fit(repeated, test_size=0), repeated, kernel="rbf", gamma=1000).comparison
    assert (memoriser.promoted, memoriser.rows, "Send fresh rows" in memoriser.detail) == (False, 0, True)
    coarse = RARE[["a", "label"]].round(1)
    detail = challenge(fit(coarse), coarse, C=2).comparison.detail
    assert ("neither trained on" in detail, "common values that training saw too" in detail) == (False, True)
