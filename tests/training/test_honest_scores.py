"""The score of a default request is what new rows will get."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.service import IRIS, mixed_table
from tests.tabular import accuracy, answers, fit, messages

either = pytest.mark.parametrize("auto", [False, True])


def patients(count=60, rows=10, seed=0, ids="P{}"):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(count), rows)
    X = rng.standard_normal((count, 30))[patient] + 0.05 * rng.standard_normal((len(patient), 30))
    names = [ids.format(k, row % rows) for row, k in enumerate(patient)]
    frame = pd.DataFrame(X.round(3)).add_prefix("v")
    return frame.assign(patient_id=names, y=rng.choice(["ill", "well"], count)[patient])


@either
@pytest.mark.parametrize("ids", ["P{}", "P{}_{}", "{}"])
def test_a_patients_rows_stay_on_one_side(small_blends, auto, ids):
    model = fit(patients(ids=ids).sample(frac=1, random_state=0), target="y", auto=auto)
    assert (model.facts.split.kind, model.facts.split.group) == ("group", "patient_id")
    assert model.held_out.interval[0] < 0.5 < model.held_out.interval[1]
    assert (model.facts.rows.train, "patient_id" in model.encoder.names) == (600, False)


@pytest.mark.parametrize("ids", ["scan_{}_v{}.png", "V{1}-P{0}", "data/p{}/f{}.wav", "P{}_2024-03-1{}", "{}v{}"])
def test_so_do_those_that_share_any_field_of_an_id(ids):
    model = fit(patients(ids=ids).rename(columns={"patient_id": "file"}), target="y")
    assert (model.facts.split.group, model.held_out.accuracy < 0.9) == ("file", True)


def test_months_and_a_counter_tell_the_time_too():
    table = walk()
    for days in ({"period": table["day"].dt.strftime("%b %Y")}, {"week": np.arange(900) // 7}):
        assert fit(table.drop(columns="day").assign(**days), target="y").facts.split.time == next(iter(days))


def test_the_search_can_be_turned_off():
    assert fit(patients(), target="y", group="none").facts.split.kind == "random"
    assert fit(walk(), target="y", time="None").facts.split.kind == "random"


def test_a_shop_will_come_again_and_a_customer_may():
    shops = fit(patients().rename(columns={"patient_id": "shop_id"}), target="y")
    assert (shops.facts.split.kind, shops.held_out.accuracy) == ("random", 1)
    for name in ("customer", "k"):
        model = fit(patients().rename(columns={"patient_id": name}), target="y")
        assert (model.facts.split.group, name in model.encoder.names) == (name, True)
        assert model.held_out.metric_value < 0.8 < model.held_out.known_groups_value


def test_a_group_that_says_nothing_of_the_target_is_left_alone():
    table = patients().assign(y=np.random.default_rng(1).choice(["ill", "well"], 600))
    assert fit(table, target="y").facts.split.kind == "random"


@either
def test_copies_stay_on_one_side(small_blends, auto):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((600, 20)).round(3)).add_prefix("v").assign(y=["yes", *["no"] * 9] * 60)
    model = fit(pd.concat([table, *[table[table["y"] == "yes"]] * 8]), target="y", auto=auto)
    assert (model.facts.split.copies, model.held_out.roc_auc < 0.7) == (480, True)


def walk(seed=0, days=900):
    rng = np.random.default_rng(seed)
    steps = {"day": pd.date_range("2021-01-01", periods=days), "noise": rng.standard_normal(days).round(3)}
    return pd.DataFrame(steps).assign(y=rng.standard_normal(days).cumsum().round(2))


@either
def test_a_target_that_moves_with_time_is_scored_on_the_latest_rows(small_blends, auto):
    model = fit(walk().sample(frac=1, random_state=0), target="y", auto=auto)
    assert (model.facts.split.kind, model.facts.split.held_out_from) == ("time", "2022-12-22")
    assert (model.held_out.r2 < 0.5, model.facts.rows.train) == (True, 900)


def test_a_steady_trend_with_seasons_needs_no_split_by_time():
    for seed in range(10):
        table = walk(seed)
        day = table["day"].dt
        table["y"] = table.index / 100 + 2 * (day.day_of_week > 4) + np.random.default_rng(seed + 99).normal(size=900)
        assert fit(table, target="y", calibrate=False).facts.split.kind == "random"


def test_accuracy_leaves_training_rows_out():
    table = mixed_table(900)
    model = fit(table[:500])
    report = accuracy(model, table)
    assert (report["total"], report["training_rows"], report["is_training_score"]) == (500, 400, False)
    assert report["correct"] == model.held_out.correct + accuracy(model, table[500:])["correct"]
    assert "training_rows" not in accuracy(model, table[500:])
    report = accuracy(fit(IRIS, test_size=0), IRIS)
    assert (report["total"], report["is_training_score"]) == (100, True)
    assert "training score" in messages(report["warnings"], "training_rows")


@pytest.mark.parametrize("columns", [3, 7, 10])
def test_rows_that_are_equal_by_chance_stay_in(columns):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(4000, columns))).add_prefix("v")
    table["y"] = np.where(table["v0"] > table["v1"], "a", "b")
    model = fit(table[:2000])
    assert (model.facts.split.copies, accuracy(model, table[2000:])["total"]) == (None, 2000)


def two_classes(rows, seed, share=0.3):
    rng = np.random.default_rng(seed)
    is_yes = rng.random(rows) < share
    X = rng.standard_normal((rows, 3)) + is_yes[:, None]
    return pd.DataFrame(X.round(3)).add_prefix("v").assign(y=np.where(is_yes, "yes", "no"))


def test_the_interval_of_roc_auc_covers_the_truth():
    later = two_classes(20_000, 99)
    covered = []
    for seed in range(40):
        model = fit(two_classes(500, seed), metric="roc_auc", calibrate=False)
        low, high = model.held_out.metric_interval
        covered.append(low < roc_auc_score(later["y"], answers(model, later.iloc[:, :3].to_numpy(), "score")) < high)
        assert high - low < 0.3
    assert np.mean(covered) >= 0.87


@pytest.mark.parametrize("options", [{"target": "size"}, {"metric": "log_loss"}, {"metric": "f1"}, {}])
def test_every_metric_has_an_interval(options):
    report = fit(mixed_table(), **options).held_out
    assert report.metric_interval[0] < report.metric_value < report.metric_interval[1]


@pytest.mark.parametrize("goal", ["recall", "precision"])
def test_a_goal_is_met_nine_times_in_ten(goal):
    found = []
    for seed in range(30):
        model = fit(two_classes(1000, seed), **{f"min_{goal}": 0.8})
        found.append(accuracy(model, two_classes(1000, 100 + seed))["per_class"]["yes"][goal])
    assert np.mean(np.array(found) >= 0.8) >= 0.9
    assert np.median(found) < 0.92


def test_a_test_file_is_scored_without_its_training_rows():
    table = two_classes(900, 0)
    report, clean = (fit(table[:600], test_file=table[first:]).held_out for first in (400, 600))
    assert (report.total, report.training_rows, report.confusion) == (300, 200, clean.confusion)
    assert fit(table, test_file=table).held_out.is_training_score
