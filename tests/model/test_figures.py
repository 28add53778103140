import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as peer

from app.model.machine import vote
from app.model.metrics import score
from app.model.probability import probabilities
from tests.service import IRIS, IRIS3
from tests.tabular import fit

seeds = st.integers(0, 2**32)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seeds, st.integers(2, 5), st.integers(1, 60))
def test_metrics_equal_scikit_learns(seed, k, rows):
    rng = np.random.default_rng(seed)
    truth, said, scores = rng.integers(k, size=rows), rng.integers(k, size=rows), rng.normal(size=rows).round(1)
    report = score(truth, said, scores, list("abcde"[:k]), commonest=1)
    assert report.accuracy == pytest.approx(peer.accuracy_score(truth, said))
    assert report.balanced_accuracy == pytest.approx(peer.balanced_accuracy_score(truth, said))
    assert report.baseline == pytest.approx(np.mean(truth == 1))
    assert report.confusion == peer.confusion_matrix(truth, said, labels=range(k)).tolist()
    expected = np.transpose(peer.precision_recall_fscore_support(truth, said, labels=range(k), zero_division=0))
    assert np.array([[c.precision, c.recall, c.f1, c.support] for c in report.per_class.values()]) == pytest.approx(
        expected
    )
    assert report.interval == pytest.approx(tuple(binomtest(report.correct, rows).proportion_ci(method="wilson")))
    has_auc = k == 2 and len(set(truth)) == 2
    assert report.roc_auc == (pytest.approx(peer.roc_auc_score(truth, scores)) if has_auc else None)


@pytest.mark.parametrize("table", [IRIS, IRIS3], ids=["two classes", "three classes"])
def test_the_one_row_shortcut_agrees_with_the_arrays(table):
    model, raw = fit(table), np.random.default_rng(0).uniform(-1, 8, (2000, 4))
    answers = [model.one_row.classify(row) for row in raw.tolist()]
    ordinary = ~model.encoder.is_far(raw).any(axis=1)
    assert [answer is not None for answer in answers] == ordinary.tolist()
    assert np.array(list(filter(None, answers))) == pytest.approx(
        np.transpose(model.classify(raw[ordinary])), abs=1e-12
    )


@given(seeds, st.integers(2, 7), st.sampled_from([0, 0.01, 1, 1e6]))
def test_the_winner_has_the_top_probability(seed, k, size):
    rng, pairs = np.random.default_rng(seed), k * (k - 1) // 2
    decisions = size * rng.normal(size=(30, pairs))
    winners, _ = vote(decisions, k)
    shares = probabilities(decisions, rng.normal(1, 3, (pairs, 2)), winners, k)
    assert shares.argmax(axis=1).tolist() == winners.tolist()
    assert shares.min() >= 0
    assert shares.sum(axis=1) == pytest.approx(1)
