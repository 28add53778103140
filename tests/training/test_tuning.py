import numpy as np
import pandas as pd

from tests.samples import RARE, houses, table_of
from tests.tabular import fit


def test_tuning_follows_the_metric_and_races_class_weights():
    model = fit(RARE, tune=True, metric="balanced_accuracy")
    assert {trial.class_weight for trial in model.facts.tuning} == {"none", "balanced"}
    assert model.facts.options["class_weight"] == "balanced"
    assert fit(RARE, tune=True, metric="log_loss").held_out.metric_value < 0.25


def test_regression_is_tuned_and_cross_validated():
    frame = houses(400).assign(price=lambda frame: np.sin(frame["area"] / 20) + frame["price"] / 1e6)
    model = fit(frame, kernel="auto", metric="mae", folds=3)
    (chosen,) = (trial for trial in model.facts.tuning if trial.chosen)
    assert chosen.kernel != "linear"
    assert model.held_out.metric_value == model.held_out.mae < 0.1
    assert model.facts.cross_validation.metric_value < 0.1


def test_a_race_ends_the_same_on_any_number_of_threads():
    rows = np.random.default_rng(0).uniform(-2, 2, (150, 3))
    table = pd.DataFrame(rows, columns=list("abc")).assign(y=np.sin(3 * rows[:, 0]) + rows[:, 1])
    alone, shared = (fit(table, {"fit_threads": threads}, kernel="auto").facts.tuning for threads in (1, 3))
    assert alone == shared
    assert [trial.kernel for trial in shared if trial.chosen] == ["learned"]


def test_no_row_is_scored_by_probabilities_that_were_calibrated_on_it():
    """On labels that are coin flips, no honest log loss is below log 2 on average."""
    losses = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table = table_of(rng.normal(size=(100, 2)), rng.permutation(["p", "q"] * 50))
        trials = fit(table, target="y", tune=True, metric="log_loss", class_weight="balanced", test_size=0).facts.tuning
        losses += [trial.metric_value for trial in trials if trial.C == 0.01]
    assert np.mean(losses) > np.log(2)
