import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as peer

from app.model.machine import vote
from app.model.metrics import Tally
from app.model.probability import coupled, led_by, two_class_logits
from app.model.tasks import Classification, class_report

seeds = st.integers(0, 2**32)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seeds, st.integers(2, 5), st.integers(1, 60))
def test_metrics_equal_scikit_learns(seed, k, rows):
    rng = np.random.default_rng(seed)
    truth, said, scores = rng.integers(k, size=rows), rng.integers(k, size=rows), rng.normal(size=rows).round(1)
    shares = rng.dirichlet(np.ones(k), size=rows)
    task = Classification(classes=list("abcde"[:k]), commonest=1)
    tally = Tally(task.totals)
    tally.add(class_report.evidence({"label": said, "score": scores, "probabilities": shares}, truth, 1))
    report = task.report(tally, [])
    assert report.log_loss == pytest.approx(peer.log_loss(truth, shares, labels=range(k)))
    assert report.brier == pytest.approx(peer.brier_score_loss(truth, shares, labels=range(k)))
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
    precision = pytest.approx(peer.average_precision_score(truth, scores)) if has_auc else None
    assert report.average_precision == precision


@given(seeds, st.integers(3, 7), st.sampled_from([0, 0.01, 1, 1e6]))
def test_the_winner_has_the_top_probability(seed, k, size):
    rng, pairs = np.random.default_rng(seed), k * (k - 1) // 2
    decisions = size * rng.normal(size=(30, pairs))
    winners, _ = vote(decisions, k)
    shares = led_by(coupled(decisions, rng.normal(1, 3, (pairs, 2)), k), winners)
    assert shares.argmax(axis=1).tolist() == winners.tolist()
    assert shares.min() >= 0
    assert shares.sum(axis=1) == pytest.approx(1)


@given(st.floats(0.01, 50), st.floats(-20, 20).map(lambda offset: round(offset, 3)), st.booleans())
def test_two_class_probabilities_rise_strictly(slope, offset, even_at_zero):
    scores = np.linspace(-30, 30, 6001)
    logits = two_class_logits(scores, slope, offset, even_at_zero)
    assert np.diff(logits).min() > 0
    assert not even_at_zero or (np.sign(logits) == np.sign(scores)).all()
