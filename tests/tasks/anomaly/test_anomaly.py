import numpy as np
import pandas as pd
import pytest

from tests.tabular import accuracy, answers, fit, predict, scored


def machines(rows=1000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"heat": rng.normal(70, 3, rows).round(2), "load": rng.gamma(3, 5, rows).round(2)})
    return frame.assign(site=rng.choice(["A", "B", "C"], rows, p=[0.9, 0.09, 0.01]), mode="auto")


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
