"""Probabilities for squared loss. Its scores estimate 2p - 1, so a curve, and not a line, leads to the logits."""

import numpy as np

from svm_service.svm.arrays import Flags, Floats, Ints

_SMOOTHNESS = 2.0  # the penalty on the squared change of the log slope from one piece to the next
_OFFSET_PRIOR = 0.3
_USUAL_SLOPE = 2.0
_REACH = 1.0  # how far beyond the scores that were seen the outer pieces go on


def fit_link(decisions: Floats, codes: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The knots and heights of a rising curve through (0, 0), and each output's offset, of least log loss.

    There is an output for each class, or one for the second of two.
    """
    from scipy.optimize import minimize  # predicting needs no SciPy

    rows, outputs = decisions.shape
    first = int(outputs == 1)
    is_own = np.equal.outer(codes, np.arange(first, first + outputs))
    if is_own.all() or not is_own.any():
        return np.array([[-1.0, 1.0], [-_USUAL_SLOPE, _USUAL_SLOPE]]), np.zeros(outputs)
    knots = _knots(decisions, is_own)
    pieces = decisions[..., None].clip(knots[:-1], knots[1:]) - np.clip(0, knots[:-1], knots[1:])
    # As in Platt's method, no label is taken as certain.
    doubt = 1 / (np.bincount(codes)[codes] + 2)[:, None] if first else 1 / (rows + 2)
    truth = is_own * (1 - doubt) + ~is_own * doubt / max(outputs - 1, 1)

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
    bounds = [(-4, 5)] * (len(knots) - 1) + [(None, None)] * outputs
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    slopes = np.exp(found[: len(knots) - 1])
    heights = (knots[:, None].clip(knots[:-1], knots[1:]) - np.clip(0, knots[:-1], knots[1:])) @ slopes
    return np.array([knots, heights]), found[len(knots) - 1 :]


def _knots(decisions: Floats, is_own: Flags) -> Floats:
    """Among the scores of rows for their own class, and among those for other classes."""
    inner = np.append(np.quantile(decisions[~is_own], [0.3, 0.75, 0.95]), np.quantile(decisions[is_own], [0.3, 0.7]))
    ends = [min(decisions.min(), 0) - _REACH, max(decisions.max(), 0) + _REACH]
    return np.unique(np.append(inner.round(3), ends))
