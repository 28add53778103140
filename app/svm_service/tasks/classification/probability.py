"""Class probabilities from decision values, and the fits that calibrate them."""

import numpy as np

from svm_service.svm.arrays import Flags, Floats, Ints, logistic
from svm_service.svm.one_vs_one import pairs_by_class

MIN_PROBABILITY = 1e-7  # pairwise probabilities stay this far from 0 and 1
LOGIT_KNEE = 12.0  # larger logits grow only logarithmically, so that probabilities do not round to 1 and tie
WINNER_LEAD = 0.25  # how far past a tie `with_winner_on_top` goes, as a share of the move to the tie
# The weight of squared error beside Platt's log loss, which alone lets a few far outliers flatten the sigmoid.
_SQUARED_ERROR_WEIGHT = 50.0
_FLAT = 1e-3
_NEARLY_ALL = 0.99
_PRIOR = 0.01  # a weak pull towards a plain sigmoid, for pairs with few or no rows


def two_class_logits(scores: Floats, slope: float, offset: float, even_at_zero: bool) -> Floats:
    """The second class's logits by Platt scaling, strictly rising in the score.

    `even_at_zero` bends the line smoothly through 50% at a score of 0, so that probabilities agree with labels.
    """
    if even_at_zero and offset:
        # At 0 the curve has a fifth of the slope. It rejoins Platt's line where score and offset have the same sign.
        ratios = (scores * slope / offset).clip(-1e3, 1e3)
        logits = scores * slope + offset * np.tanh(6 * np.maximum(ratios, 0) ** 2 - 0.8 * ratios)
    else:
        logits = scores * slope + offset
    magnitude = np.abs(logits)
    return np.asarray(
        np.sign(logits) * (np.minimum(magnitude, LOGIT_KNEE) + np.log1p(np.maximum(magnitude - LOGIT_KNEE, 0)))
    )


def pairwise_coupling(decisions: Floats, sigmoids: Floats, n_classes: int) -> Floats:
    """Class probabilities from one-vs-one decision values, by the second method of Wu, Lin and Weng (JMLR 2004)."""
    p_later = logistic(decisions * sigmoids[:, 0] + sigmoids[:, 1]).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    pairs, signs = pairs_by_class(n_classes)
    beats = np.where(signs > 0, p_later[:, pairs], 1 - p_later[:, pairs])
    system = np.ones((len(p_later), n_classes + 1, n_classes + 1))
    system[:, -1, -1] = 0
    own, other = np.nonzero(~np.eye(n_classes, dtype=bool))
    system[:, own, other] = -(beats * (1 - beats)).reshape(len(p_later), -1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] = ((1 - beats) ** 2).sum(axis=2)
    probabilities = np.linalg.solve(system, np.eye(n_classes + 1)[-1])[:, :-1].clip(min=0)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def softmax(logits: Floats) -> Floats:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def with_winner_on_top(probabilities: Floats, winners: Ints) -> Floats:
    """The probabilities, adjusted so that each row's predicted class has the highest.

    Classes above the winner are pooled with it at their mean. That move is then extended by `WINNER_LEAD`.
    """
    rows = np.arange(len(probabilities))
    others = probabilities.copy()
    others[rows, winners] = -1.0
    ranked = -np.sort(-others, axis=1)[:, :-1]
    pooled = (probabilities[rows, winners, None] + np.cumsum(ranked, axis=1)) / np.arange(2, probabilities.shape[1] + 1)
    level = np.maximum(probabilities[rows, winners], pooled.max(axis=1))
    tied = np.minimum(probabilities, level[:, None])
    tied[rows, winners] = level + 1e-9
    with_lead = (tied + WINNER_LEAD * (tied - probabilities)).clip(min=0)
    return np.asarray(with_lead / with_lead.sum(axis=1, keepdims=True))


def fit_sigmoids(values: Floats, is_later: Flags, weights: Floats, outputs: Ints, count: int) -> Floats:
    """Platt scaling: for each output, the slope and offset that give the probability of its later class.

    All are fitted at once, by damped Newton steps. `outputs` says which one each value belongs to.
    """

    def total(terms: Floats | Flags) -> Floats:
        return np.bincount(outputs, weights * terms, count).astype(float)

    positives = total(is_later)
    negatives = total(~is_later)
    targets = np.where(is_later, ((positives + 1) / (positives + 2))[outputs], (1 / (negatives + 2))[outputs])
    rows = np.maximum(positives + negatives, 1e-12)
    mean = total(values) / rows
    deviation = np.sqrt(total((values - mean[outputs]) ** 2) / rows)
    deviation[deviation < 1e-12] = 1.0
    x = (values - mean[outputs]) / deviation[outputs]

    def loss(slope: Floats, offset: Floats) -> Floats:
        logits = slope[outputs] * x + offset[outputs]
        softplus = np.logaddexp(0, logits)
        errors = softplus - targets * logits + _SQUARED_ERROR_WEIGHT / 2 * (np.exp(logits - softplus) - targets) ** 2
        return total(errors) + _PRIOR / 2 * ((slope - 1) ** 2 + offset**2)

    slope = np.ones(count)
    offset = np.zeros(count)
    current = loss(slope, offset)
    step_size = np.ones(count)  # the share of Newton's step that is tried
    for _ in range(60):
        probabilities = logistic(slope[outputs] * x + offset[outputs])
        variances = probabilities * (1 - probabilities)
        gradients = (1 + _SQUARED_ERROR_WEIGHT * variances) * (probabilities - targets)
        curvatures = (1 + _SQUARED_ERROR_WEIGHT * variances) * variances
        by_slope = total(gradients * x) + _PRIOR * (slope - 1)
        by_offset = total(gradients) + _PRIOR * offset
        a = total(curvatures * x * x) + _PRIOR
        b = total(curvatures * x)
        c = total(curvatures) + _PRIOR
        slope_step = (c * by_slope - b * by_offset) / (a * c - b * b)
        offset_step = (a * by_offset - b * by_slope) / (a * c - b * b)
        if (step_size * (by_slope * slope_step + by_offset * offset_step)).max() < 1e-4:
            break
        tried = loss(slope - step_size * slope_step, offset - step_size * offset_step)
        is_better = tried <= current
        slope -= is_better * step_size * slope_step
        offset -= is_better * step_size * offset_step
        current = np.minimum(current, tried)
        step_size = np.where(is_better, np.minimum(2 * step_size, 1), step_size / 4)
    slope = np.maximum(slope, 1e-3) / deviation  # a higher score must never make its class less likely
    offset -= slope * mean
    # A flat fit puts all rows on one margin. What little they differ by is noise, so each gets the share of its class.
    for side in (-1, 1):
        is_flat = total(np.abs(values - side) < _FLAT) > _NEARLY_ALL * rows
        prior_logit = np.log((positives + 1) / (negatives + 1))
        slope = np.where(is_flat, np.maximum(side * prior_logit, 1e-3), slope)
        offset = np.where(is_flat, prior_logit - side * slope, offset)
    has_both = (positives > 0) & (negatives > 0)
    # A class may be too rare to be among these rows. It must then be unlikely for rows like those of the other.
    lead = np.where(positives > 0, mean, -mean).clip(min=0.5)
    one_sided = np.column_stack([np.maximum(2.0, np.log1p(rows) / lead), np.zeros(count)])
    return np.where(has_both[:, None], np.column_stack([slope, offset]), one_sided)


def fit_softmax(decisions: Floats, codes: Ints, weights: Floats, with_offsets: bool) -> Floats:
    """Temperature scaling for one-vs-rest: a row for each class, with the shared slope and the class's offset."""
    count = decisions.shape[1]
    if not len(codes):
        return np.tile([4.0, 0.0], (count, 1))
    rows = np.arange(len(codes))
    truth = np.full(decisions.shape, 1 / (len(codes) + 2) / count)  # label smoothing, as in Platt's method
    truth[rows, codes] += 1 - 1 / (len(codes) + 2)
    offsets = np.zeros(count)
    for _ in range(4 if with_offsets else 1):
        low = 0.01
        high = 100.0
        for _ in range(14):
            slope = (low * high) ** 0.5
            probabilities = softmax(slope * decisions + offsets)
            is_overconfident = weights @ ((probabilities - truth) * decisions).sum(axis=1) > 0
            low, high = (low, slope) if is_overconfident else (slope, high)
        if with_offsets:
            offsets += np.log((weights @ truth + 1) / (weights @ probabilities + 1))
    return np.column_stack([np.full(count, slope), offsets])
