import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as peer

from svm_service.tasks.classification.task import Classification
from svm_service.tasks.metrics import Tally
from tests.samples import RARE, seeds
from tests.tabular import fit, messages


def test_a_weighted_model_is_judged_by_balanced_accuracy():
    report = fit(RARE, class_weight="balanced").held_out
    assert report.accuracy < report.baseline
    assert (report.metric, messages(report.warnings, "below_baseline")) == ("balanced_accuracy", "")


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seeds, st.integers(2, 5), st.integers(1, 60))
def test_metrics_equal_scikit_learns(seed, k, rows):
    rng = np.random.default_rng(seed)
    truth, said, scores = rng.integers(k, size=rows), rng.integers(k, size=rows), rng.normal(size=rows).round(1)
    shares = rng.dirichlet(np.ones(k), size=rows)
    task = Classification(classes=list("abcde"[:k]), commonest=1)
    reporter = task
    tally = Tally(reporter.totals)
    tally.add(reporter.results({"label": said, "score": scores, "probabilities": shares}, truth))
    report = reporter.report(tally, [])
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
