"""Regression and anomaly detection, as whole tasks."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVR

from app.errors import BadData
from tests.service import IRIS
from tests.tabular import accuracy, answers, fit, messages, plane, predict, scored


def houses(rows=2000, seed=0):
    """Errors grow with `age`, which says nothing of the price itself."""
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(30, 200, rows).round(1), rng.uniform(1, 100, rows).round(1)
    price = 50_000 + 2000 * area + 300 * age * rng.standard_normal(rows)
    return pd.DataFrame({"area": area, "age": age, "price": price.round(2)})


def test_a_continuous_target_is_regression_in_its_own_units():
    frame = houses()
    model = fit(frame, test_size=0)
    X = (frame[["area", "age"]] - frame[["area", "age"]].mean()) / frame[["area", "age"]].std(ddof=0)
    mean, deviation = frame["price"].mean(), frame["price"].std(ddof=0)
    peer = SVR(kernel="linear", tol=1e-6).fit(X, (frame["price"] - mean) / deviation)
    assert answers(model, frame, "value") == pytest.approx(peer.predict(X) * deviation + mean, rel=1e-3)
    assert plane(model)[0, 0] == pytest.approx(2000, rel=0.02)
    written = fit(frame.assign(price=frame["price"].map("${:,.2f}".format)), test_size=0)
    assert plane(written) == pytest.approx(plane(model))


def test_intervals_cover_and_widen_where_errors_are_larger():
    model, later = fit(houses()), houses(4000, seed=1)
    low, high = np.array(answers(model, later, "interval", interval=0.9)).T
    is_inside, is_old = (low <= later["price"]) & (later["price"] <= high), later["age"] > 50
    assert 0.87 < is_inside[is_old].mean() < 0.94
    assert 0.86 < is_inside[~is_old].mean() < 0.95
    assert (high - low)[is_old].mean() > 2 * (high - low)[~is_old].mean()
    report = accuracy(model, later)
    errors = answers(model, later, "value") - later["price"]
    assert (report["rmse"], report["mae"]) == pytest.approx([np.sqrt((errors**2).mean()), errors.abs().mean()])
    assert report["r2"] == pytest.approx(1 - (errors**2).mean() / later["price"].var(ddof=0))
    assert report["coverage"] == pytest.approx(is_inside.mean())
    with pytest.raises(BadData, match="at most"):
        predict(model, later[:1], interval=0.99999)


def test_warnings_about_the_target():
    frame = houses(300)
    parts = frame.assign(land=(0.4 * frame["price"] + 90 * frame["age"] ** 1.5).round(2))
    parts["building"] = parts["price"] - parts["land"]
    leak = messages(fit(parts, target="price").facts.warnings, "possible_leak")
    assert ("'land'" in leak, "'building'" in leak) == (True, True)
    assert not messages(fit(frame).facts.warnings, "possible_leak")
    rounded = frame.assign(price=(frame["price"] / 20_000).round().astype(int) * 20_000)
    assert "task=regression" in messages(fit(rounded).facts.warnings, "numeric_classes")


def test_regression_is_tuned_and_cross_validated():
    frame = houses(400).assign(price=lambda frame: np.sin(frame["area"] / 20) + frame["price"] / 1e6)
    model = fit(frame, kernel="auto", metric="mae", folds=3)
    (chosen,) = (trial for trial in model.facts.tuning if trial.chosen)
    assert chosen.kernel != "linear"
    assert model.held_out.metric_value == model.held_out.mae < 0.1
    assert model.facts.cross_validation.metric_value < 0.1


def machines(rows=1000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"heat": rng.normal(70, 3, rows).round(2), "load": rng.gamma(3, 5, rows).round(2)})
    return frame.assign(site=rng.choice(["A", "B", "C"], rows, p=[0.9, 0.09, 0.01]), mode="auto")


def test_a_race_ends_the_same_on_any_number_of_threads():
    rows = np.random.default_rng(0).uniform(-2, 2, (150, 3))
    table = pd.DataFrame(rows, columns=list("abc")).assign(y=np.sin(3 * rows[:, 0]) + rows[:, 1])
    alone, shared = (fit(table, {"fit_threads": threads}, kernel="auto").facts.tuning for threads in (1, 3))
    assert alone == shared
    assert [(trial.kernel, trial.folds) for trial in shared if trial.chosen] == [("learned", 5)]


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
@pytest.mark.parametrize("contamination", [0.01, 0.1])
def test_contamination_sets_the_share_flagged(kernel, contamination):
    model = fit(machines(), task="anomaly", kernel=kernel, contamination=contamination, test_size=0)
    rows = predict(model, machines())["predictions"]
    assert (
        sum(row["label"] == "anomaly" for row in rows) == accuracy(model, machines())["flagged"] == 1000 * contamination
    )
    assert all((row["score"] < 0) == (row["label"] == "anomaly") for row in rows)
    assert max(row["percentile"] for row in rows if row["label"] == "normal") == pytest.approx(
        100 * (1 - contamination), abs=0.2
    )


@pytest.mark.parametrize("options", [{}, {"nu": 0.05}, {"gamma": 5}, {"kernel": "laplace"}, {"max_levels": 2}])
def test_far_and_unseen_values_are_more_unusual(options):
    model = fit(machines(), task="anomaly", **options)
    usual = {"heat": 70, "load": 12, "site": "A", "mode": "auto"}
    scores = answers(model, [usual | {"heat": heat} for heat in (85, 100, 1e3, 1e6, 1e12)], "score")
    assert np.diff(scores).max() < 0
    *known, unseen = answers(model, [usual | {"site": site} for site in "ABCZ"], "score")
    assert unseen <= min(known)
    assert unseen < 0
    for column, value in {"heat": 1e4, "load": 200, "site": "Z", "mode": "manual"}.items():
        parts = predict(model, usual | {column: value}, explain=True)["explanation"]["contributions"]
        assert min(parts, key=parts.get) == column


def test_a_label_only_scores_an_anomaly_model():
    frame = machines().assign(state=lambda frame: np.where(abs(frame["heat"] - 70) > 6, "broken", "fine"))
    labelled, plain = fit(frame, task="anomaly", target="state", folds=2), fit(machines(), task="anomaly", folds=2)
    assert answers(labelled, frame, "score") == answers(plain, machines(), "score")
    assert labelled.held_out.roc_auc > 0.85
    assert accuracy(plain, frame, target="state", positive="broken")["roc_auc"] > 0.85
    assert "roc_auc" not in accuracy(plain, machines())
    assert list(scored(plain, machines())[0][0])[4:7] == ["predicted_label", "predicted_score", "predicted_percentile"]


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


def test_a_totals_row_with_no_label_is_skipped_and_a_far_price_is_named():
    area = np.random.default_rng(0).uniform(30, 200, 300).round(1)
    table = pd.DataFrame({"area": area, "price": (2500 * area + 9000 * np.sin(area)).round(2)})
    summed = fit(pd.concat([table, table.sum().to_frame().T]), target="price")
    assert summed.held_out.rmse == pytest.approx(fit(table, target="price").held_out.rmse, rel=0.01)
    assert "Line 302" in messages(summed.facts.warnings, "totals_skipped")
    clean = accuracy(summed, table)
    for parts in ([table, table.sum().to_frame().T], [table.sum().to_frame().T, table]):
        report = accuracy(summed, pd.concat(parts))
        assert (report["total"], report["rmse"]) == (300, pytest.approx(clean["rmse"]))
        assert "the sum of all other rows" in messages(report["warnings"], "totals_skipped")
        assert fit(table, test_file=pd.concat(parts), target="price").held_out.total == 300
    long = pd.concat([table] * 1000)
    assert accuracy(summed, pd.concat([long, long.sum().to_frame().T]))["total"] == len(long)
    table.loc[7, "price"] = 99_999_999
    assert "Line 9: 'price' is 99,999,999" in messages(fit(table, target="price").facts.warnings, "far_target")
    table["price"] = [f"{'$¥'[row % 2]}{price}" for row, price in enumerate(area)]
    assert "'$', '¥'" in messages(fit(table, target="price").facts.warnings, "mixed_column")


def test_a_goal_for_a_rare_class_is_not_chosen_from_a_flat_model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((3000, 3)).round(3), columns=list("abc"))
    table["label"] = np.where(table["a"] + rng.standard_normal(3000) > 2.5, "fraud", "fine")
    own = fit(table, min_recall=0.8).held_out.per_class["fraud"]
    assert own.recall > 0.65
    assert own.precision > 0.1
    with pytest.raises(BadData, match="class_weight=balanced"):
        fit(table, min_recall=0.8, class_weight="none")


def test_a_model_from_a_german_file_does_not_guess_at_thousands():
    model = fit("fee;price\n" + "".join(f"{k}.500,5;{k},25\n" for k in range(1, 60)), task="regression")
    with pytest.raises(BadData, match="reads two ways"):
        predict(model, {"fee": "1.500"})
    assert float(scored(model, "id,fee\n1,1500.500\n")[0][0]["predicted_value"]) == pytest.approx(1.25, abs=2)
