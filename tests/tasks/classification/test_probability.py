import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.svm.one_vs_one import vote
from svm_service.tasks.classification.probability import pairwise_coupling, two_class_logits, with_winner_on_top
from tests.samples import LATER, RARE, seeds
from tests.tabular import fit, predict


@pytest.mark.parametrize("class_weight", ["none", "balanced", "yes:5"])
def test_probabilities_are_calibrated_and_rise_with_the_score(class_weight):
    rows = predict(fit(RARE, class_weight=class_weight), LATER, probabilities=True)["predictions"]
    _, first = np.unique(np.round([row["score"] for row in rows], 9), return_index=True)
    chances = np.array([row["probabilities"]["yes"] for row in rows])
    assert np.diff(chances[first]).min() > 0
    assert chances.sum() == pytest.approx((LATER["label"] == "yes").sum(), rel=0.08)
    agrees = (chances >= 0.5) == [row["label"] == "yes" for row in rows]
    assert agrees.all() == (class_weight == "none")


@given(seeds, st.integers(3, 7), st.sampled_from([0, 0.01, 1, 1e6]))
def test_the_winner_has_the_top_probability(seed, k, size):
    rng, pairs = np.random.default_rng(seed), k * (k - 1) // 2
    decisions = size * rng.normal(size=(30, pairs))
    winners, _ = vote(decisions, k)
    shares = with_winner_on_top(pairwise_coupling(decisions, rng.normal(1, 3, (pairs, 2)), k), winners)
    assert shares.argmax(axis=1).tolist() == winners.tolist()
    assert shares.min() >= 0
    assert shares.sum(axis=1) == pytest.approx(1)


@given(st.floats(0.01, 50), st.floats(-20, 20).map(lambda offset: round(offset, 3)), st.booleans())
def test_two_class_probabilities_rise_strictly(slope, offset, even_at_zero):
    scores = np.linspace(-30, 30, 6001)
    logits = two_class_logits(scores, slope, offset, even_at_zero)
    assert np.diff(logits).min() > 0
    assert not even_at_zero or (np.sign(logits) == np.sign(scores)).all()
