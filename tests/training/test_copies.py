"""A copy of a row is not used to judge its original."""

import numpy as np
import pandas as pd
import pytest

from tests.tabular import accuracy, challenge, fit


def blobs(rows, width=6, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    return pd.DataFrame(rng.normal(0.3 * labels[:, None], size=(rows, width))).add_prefix("x").assign(label=labels)


@pytest.mark.parametrize("digits", [2, 4])
def test_if_better_will_not_judge_on_training_rows_that_were_rounded(digits):
    by_heart = fit(blobs(600), kernel="rbf", gamma=3, C=100, test_size=0, calibrate=False)
    comparison = challenge(by_heart, blobs(600).round(digits)).comparison
    assert (comparison.new_value, "rounded" in comparison.detail) == (None, True)


@pytest.mark.parametrize("width", [1, 2, 6])
def test_fresh_rows_are_not_taken_for_rounded_ones(width):
    old = fit(blobs(600, width))
    assert all(challenge(old, blobs(600, width, seed).round(3)).comparison.new_value for seed in range(1, 8))


def test_tuning_and_folds_keep_copies_together():
    model = fit(pd.concat([blobs(200, seed=11)] * 3), kernel="rbf", tune=True, folds=5)
    fresh = accuracy(model, blobs(3000, seed=1))["accuracy"]
    assert fresh > 0.6
    assert model.facts.cross_validation.accuracy == pytest.approx(fresh, abs=0.1)


def test_one_very_common_row_is_on_both_sides():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 4)).round(3) * (rng.random((3000, 1)) > 0.3)
    table = pd.DataFrame(X).add_prefix("v").assign(y=np.where(X[:, 0] > 1.5, "yes", "no"))
    for seed in range(4):
        assert fit(table, target="y", seed=seed).held_out.total == pytest.approx(600, abs=10)
