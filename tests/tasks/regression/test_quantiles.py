import clarabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss
from sklearn.metrics.pairwise import rbf_kernel

from svm_service.model.compatibility import breaking_changes
from svm_service.schemas.options import TrainOptions
from tests.samples import houses, seeds, skewed, table_of
from tests.svm.test_certificates import minimise
from tests.tabular import accuracy, answers, fit, messages

pytestmark = pytest.mark.usefixtures("small_blends")


def least_objective(K, targets, C, quantile):
    """By Clarabel, from the dual: each multiplier lies between -(1 - quantile) C and quantile C, and they sum to 0."""
    n = len(targets)
    A = np.vstack([np.ones(n), np.eye(n), -np.eye(n)])
    b = np.r_[0, np.full(n, quantile * C), np.full(n, (1 - quantile) * C)]
    x = minimise(sparse.csc_matrix(K), -targets, A, b, [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(2 * n)])
    return targets @ x - x @ K @ x / 2


@settings(max_examples=40)
@given(seeds, st.sampled_from([0.02, 0.5, 0.8, 0.99]), st.sampled_from(["linear", "rbf"]), st.integers(-2, 2))
def test_the_pinball_fit_reaches_clarabels_optimum(seed, quantile, kernel, exponent):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rng.integers(8, 60), 3)).round(4)
    y = rng.poisson(np.exp(1 + X[:, 0])) + 0.25 * X[:, 1] * (seed % 2)
    C = 10.0**exponent
    options = {"kernel": kernel, "gamma": 0.5, "C": C, "scale": "none", "test_size": 0, "calibrate": False}
    certificate = fit(table_of(X, y), target="y", features="v0,v1,v2", quantile=quantile, **options).facts.solver
    K = X @ X.T if kernel == "linear" else rbf_kernel(X, gamma=0.5)
    least = least_objective(K, (y - y.mean()) / y.std(), C, quantile)
    assert certificate.converged
    assert certificate.objective * (1 - certificate.gap) - 1e-8 <= least <= certificate.objective + 1e-8


@pytest.mark.parametrize("quantile", [0.1, 0.8])
@pytest.mark.parametrize(
    "options", [{}, {"kernel": "rbf"}, {"auto": True}, {"auto": True, "kernel": "linear"}, {"tune": True}], ids=str
)
def test_a_quantile_follows_the_spread(quantile, options):
    later = houses(4000, seed=1)
    model = fit(houses(), quantile=quantile, **options)
    values = np.array(answers(model, later, "value"))
    is_under = later["price"] <= values
    assert is_under.groupby(later["age"] > 50).mean().tolist() == pytest.approx([quantile] * 2, abs=0.06)
    best = 50_000 + 2000 * later["area"] + 300 * later["age"] * norm.ppf(quantile)
    report = accuracy(model, later)
    assert (report["metric"], report["share_at_or_below"]) == ("pinball", pytest.approx(is_under.mean(), abs=1e-3))
    assert report["metric_value"] == pytest.approx(mean_pinball_loss(later["price"], values, alpha=quantile))
    assert report["metric_value"] < 1.08 * mean_pinball_loss(later["price"], best, alpha=quantile)
    assert report["warnings"] == []
    assert model.facts.solver.converged


def test_a_quantile_that_is_missed_is_said():
    later = houses(seed=1)
    report = accuracy(fit(houses(), quantile=0.8), later.assign(price=later["price"] + 15_000))
    assert "not 80%" in messages(report["warnings"], "biased")


def test_a_quantile_of_counts_is_a_regression_and_commutes_with_the_logarithm():
    assert fit(skewed("counts", 300)[0], target="y", quantile=0.8).task.name == "regression"
    later, means = skewed("costs", 500, seed=1)
    model = fit(skewed("costs", 3000)[0], target="y", quantile=0.8, transform="log")
    ratios = answers(model, later, "value") / (means * np.exp(-0.32 + 0.8 * norm.ppf(0.8)))
    assert np.abs(ratios - 1).mean() < 0.06


@pytest.mark.parametrize("rows", [3, 12, 130])
def test_auto_gives_a_quantile_of_few_rows(rows):
    model = fit(houses(rows), target="price", quantile=0.9, auto=True, folds=2 if rows > 10 else None)
    assert accuracy(model, houses(rows))["share_at_or_below"] > 0.6


@pytest.mark.parametrize(
    "options", [{"quantile": 0.8, "loss": "squared"}, {"quantile": 0.8, "metric": "rmse"}, {"metric": "pinball"}]
)
def test_options_that_conflict_with_a_quantile(options):
    with pytest.raises(ValueError, match="`quantile`"):
        TrainOptions(**options)


def test_another_quantile_cannot_take_a_versions_place():
    table = houses(200)
    assert "quantile 0.8" in breaking_changes(fit(table, quantile=0.8), fit(table))[0]
    assert "no tube" in messages(fit(table, quantile=0.8, epsilon=0.3).facts.warnings, "option_unused")


@pytest.mark.usefixtures("small_blends")
def test_a_quantile_is_refitted_with_categories_that_only_held_out_rows_have():
    table = houses()
    table["street"] = [f"s{row % 20 if row % 9 else row}" for row in range(len(table))]
    model = fit(table, target="price", categorical="street", quantile=0.8, auto=True)
    assert model.facts.rows.train == len(table)
