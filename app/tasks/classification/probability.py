"""Class probabilities from decision values, and the fits that calibrate them."""

import numpy as np

from app.arrays import Flags, Floats, Ints
from app.svm.one_vs_one import pairs_by_class

CERTAIN = 1e-7  # pairwise probabilities stay this far from 0 and 1
STEEP = 12.0  # beyond this logit the curve flattens, so that it still rises where floats would reach 1
LEAD = 0.25
# The weight of squared error beside Platt's log loss, which alone lets a few far outliers flatten the sigmoid.
_SQUARED = 50.0
_PRIOR = 0.01  # a weak pull towards a plain sigmoid, for pairs with few or no rows


def logistic(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def two_class_logits(scores: Floats, slope: float, offset: float, even_at_zero: bool) -> Floats:
    """Platt's line, which rises strictly. `even_at_zero` bends it smoothly through 50% at a score of 0."""
    if even_at_zero and offset:
        # It leaves 0 at a fifth of the slope. It soon rejoins the line on the side where the two agree in sign.
        steps = (scores * slope / offset).clip(-1e3, 1e3)
        logits = scores * slope + offset * np.tanh(6 * np.maximum(steps, 0) ** 2 - 0.8 * steps)
    else:
        logits = scores * slope + offset
    size = np.abs(logits)
    return np.asarray(np.sign(logits) * (np.minimum(size, STEEP) + np.log1p(np.maximum(size - STEEP, 0))))


def pairwise_coupling(decisions: Floats, sigmoids: Floats, n_classes: int) -> Floats:
    """From class pairs, by the second method of Wu, Lin and Weng (JMLR 2004): a small linear system for each row."""
    later = logistic(decisions * sigmoids[:, 0] + sigmoids[:, 1]).clip(CERTAIN, 1 - CERTAIN)
    pairs, signs = pairs_by_class(n_classes)
    beats = np.where(signs > 0, later[:, pairs], 1 - later[:, pairs])
    system = np.ones((len(later), n_classes + 1, n_classes + 1))
    system[:, -1, -1] = 0
    own, other = np.nonzero(~np.eye(n_classes, dtype=bool))
    system[:, own, other] = -(beats * (1 - beats)).reshape(len(later), -1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] = ((1 - beats) ** 2).sum(axis=2)
    shares = np.linalg.solve(system, np.eye(n_classes + 1)[-1])[:, :-1].clip(min=0)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def softmax(logits: Floats) -> Floats:
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def with_winner_on_top(shares: Floats, winners: Ints) -> Floats:
    """Where other classes are above the winner, move to the nearest tie and a quarter as far again."""
    rows = np.arange(len(shares))
    others = shares.copy()
    others[rows, winners] = -1.0
    ranked = -np.sort(-others, axis=1)[:, :-1]
    pooled = (shares[rows, winners, None] + np.cumsum(ranked, axis=1)) / np.arange(2, shares.shape[1] + 1)
    level = np.maximum(shares[rows, winners], pooled.max(axis=1))
    tied = np.minimum(shares, level[:, None])
    tied[rows, winners] = level + 1e-9
    led = (tied + LEAD * (tied - shares)).clip(min=0)
    return np.asarray(led / led.sum(axis=1, keepdims=True))


def fit_sigmoids(values: Floats, is_later: Flags, weights: Floats, outputs: Ints, count: int) -> Floats:
    """For each output, the slope and offset that best give the later class's chance, with Platt's softened targets.

    All are fitted at once. `outputs` says which one each value belongs to.
    """

    def total(terms: Floats | Flags) -> Floats:
        return np.bincount(outputs, weights * terms, count).astype(float)

    positives = total(is_later)
    negatives = total(~is_later)
    targets = np.where(is_later, ((positives + 1) / (positives + 2))[outputs], (1 / (negatives + 2))[outputs])
    rows = np.maximum(positives + negatives, 1e-12)
    middle = total(values) / rows
    size = np.sqrt(total((values - middle[outputs]) ** 2) / rows)
    size[size < 1e-12] = 1.0
    x = (values - middle[outputs]) / size[outputs]

    def loss(slope: Floats, offset: Floats) -> Floats:
        logits = slope[outputs] * x + offset[outputs]
        softened = np.logaddexp(0, logits)
        errors = softened - targets * logits + _SQUARED / 2 * (np.exp(logits - softened) - targets) ** 2
        return total(errors) + _PRIOR / 2 * ((slope - 1) ** 2 + offset**2)

    slope = np.ones(count)
    offset = np.zeros(count)
    current = loss(slope, offset)
    reach = np.ones(count)  # the share of Newton's step that is tried
    for _ in range(60):
        chances = logistic(slope[outputs] * x + offset[outputs])
        variances = chances * (1 - chances)
        pulls = (1 + _SQUARED * variances) * (chances - targets)
        bends = (1 + _SQUARED * variances) * variances
        by_slope = total(pulls * x) + _PRIOR * (slope - 1)
        by_offset = total(pulls) + _PRIOR * offset
        a = total(bends * x * x) + _PRIOR
        b = total(bends * x)
        c = total(bends) + _PRIOR
        slope_step = (c * by_slope - b * by_offset) / (a * c - b * b)
        offset_step = (a * by_offset - b * by_slope) / (a * c - b * b)
        if (reach * (by_slope * slope_step + by_offset * offset_step)).max() < 1e-4:
            break
        tried = loss(slope - reach * slope_step, offset - reach * offset_step)
        is_better = tried <= current
        slope -= is_better * reach * slope_step
        offset -= is_better * reach * offset_step
        current = np.minimum(current, tried)
        reach = np.where(is_better, np.minimum(2 * reach, 1), reach / 4)
    slope = np.maximum(slope, 1e-3) / size  # a higher score must never make its class less likely
    has_both = (positives > 0) & (negatives > 0)
    return np.where(has_both[:, None], np.column_stack([slope, offset - slope * middle]), [2.0, 0.0])


def fit_softmax(decisions: Floats, codes: Ints, weights: Floats, with_offsets: bool) -> Floats:
    """For one class against the rest: a slope that all share, and each class's offset."""
    count = decisions.shape[1]
    if not len(codes):
        return np.tile([4.0, 0.0], (count, 1))
    rows = np.arange(len(codes))
    truth = np.full(decisions.shape, 1 / (len(codes) + 2) / count)  # softened, as Platt's targets are
    truth[rows, codes] += 1 - 1 / (len(codes) + 2)
    offsets = np.zeros(count)
    for _ in range(4 if with_offsets else 1):
        low = 0.01
        high = 100.0
        for _ in range(14):
            slope = (low * high) ** 0.5
            shares = softmax(slope * decisions + offsets)
            is_too_sure = weights @ ((shares - truth) * decisions).sum(axis=1) > 0
            low, high = (low, slope) if is_too_sure else (slope, high)
        if with_offsets:
            offsets += np.log((weights @ truth + 1) / (weights @ shares + 1))
    return np.column_stack([np.full(count, slope), offsets])
