"""Class probabilities from decision values, and the fits that calibrate them.

`fit_sigmoids` fits each output alone, as pairs of classes and labels need. `fit_link` fits outputs that compete.
"""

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
_SMOOTHNESS = 2.0  # the penalty on the squared change of the log slope from one piece to the next
_OFFSET_PRIOR = 0.3
_USUAL_SLOPE = 2.0
_REACH = 1.0  # how far beyond the scores that were seen the outer pieces go on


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
    this, other = np.nonzero(~np.eye(n_classes, dtype=bool))
    system[:, this, other] = -(beats * (1 - beats)).reshape(len(p_later), -1)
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


def fit_link(
    decisions: Floats, codes: Ints, weights: Floats, is_curved: bool, has_offsets: bool
) -> tuple[Floats, Floats]:
    """The knots and heights of a rising curve through (0, 0), and each output's offset, of least log loss.

    There is an output for each class, or one for the second of two. The scores of squared loss estimate 2p - 1, so a
    curve leads from them to the logits. For the hinge loss a straight line does, which is temperature scaling.
    """
    from scipy.optimize import minimize  # predicting needs no SciPy

    rows, outputs = decisions.shape
    first = int(outputs == 1)
    is_of_class = np.equal.outer(codes, np.arange(first, first + outputs))
    if is_of_class.all() or not is_of_class.any():
        return np.array([[-1.0, 1.0], [-_USUAL_SLOPE, _USUAL_SLOPE]]), np.zeros(outputs)
    knots = _knots(decisions, is_of_class) if is_curved else _knots(decisions, is_of_class)[[0, -1]]
    pieces = decisions[..., None].clip(knots[:-1], knots[1:]) - np.clip(0, knots[:-1], knots[1:])
    # As in Platt's method, no label is taken as certain.
    doubt = 1 / (np.bincount(codes)[codes] + 2)[:, None] if first else 1 / (rows + 2)
    truth = is_of_class * (1 - doubt) + ~is_of_class * doubt / max(outputs - 1, 1)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_slopes, offsets = np.split(parameters, [len(knots) - 1])
        logits = pieces @ np.exp(log_slopes) + offsets
        highest = logits.max(axis=1, keepdims=True, initial=0.0 if first else -np.inf)
        totals = highest + np.log(
            np.exp(logits - highest).sum(axis=1, keepdims=True) + (np.exp(-highest) if first else 0)
        )
        errors = weights[:, None] * (np.exp(logits - totals) - truth)
        bends = np.diff(log_slopes)
        value = weights @ (totals[:, 0] - (truth * logits).sum(axis=1))
        value += (_SMOOTHNESS * bends @ bends + _OFFSET_PRIOR * offsets @ offsets) / 2
        by_slope = np.tensordot(errors, pieces, 2) * np.exp(log_slopes) - _SMOOTHNESS * np.diff(
            bends, prepend=0, append=0
        )
        return value, np.append(by_slope, errors.sum(axis=0) + _OFFSET_PRIOR * offsets)

    start = np.append(np.full(len(knots) - 1, np.log(_USUAL_SLOPE)), np.zeros(outputs))
    bounds = [(-4, 5)] * (len(knots) - 1) + [(None, None) if has_offsets else (0, 0)] * outputs
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    slopes = np.exp(found[: len(knots) - 1])
    heights = (knots[:, None].clip(knots[:-1], knots[1:]) - np.clip(0, knots[:-1], knots[1:])) @ slopes
    return np.array([knots, heights]), found[len(knots) - 1 :]


def _knots(decisions: Floats, is_of_class: Flags) -> Floats:
    """Among the scores of rows for their own class, and among those for other classes."""
    inner = np.append(
        np.quantile(decisions[~is_of_class], [0.3, 0.75, 0.95]), np.quantile(decisions[is_of_class], [0.3, 0.7])
    )
    ends = [min(decisions.min(), 0) - _REACH, max(decisions.max(), 0) + _REACH]
    return np.unique(np.append(inner.round(3), ends))
