"""The space of the Laplace kernel, from which the learned kernel starts: each number warped halfway to its rank."""

import numpy as np
from scipy.spatial.distance import pdist

from app.arrays import Floats, Matrix, dense, is_sparse, squared_lengths
from app.svm.warp import KernelSpace, Warp

_WIDEST_SPARSE = 3000  # terms; wider rows, such as text, are measured as they are
_MAX_ROWS = 20_000
_MAX_CELLS = 2**23
_QUANTILES = 13
_VALUE_QUANTILES = 7  # of the distinct values, for a column that is mostly one of them


def can_be_warped(X: Matrix) -> bool:
    return not is_sparse(X) or X.shape[1] <= _WIDEST_SPARSE


def sample_of(X: Matrix) -> slice:
    """A slice of evenly spaced rows that are few enough to fit a warp on."""
    most = max(200, min(_MAX_ROWS, _MAX_CELLS // X.shape[1]))
    return slice(None, None, 1 + (X.shape[0] - 1) // most)


def laplace_space(X: Matrix) -> KernelSpace:
    """The rank warp if X can be warped, with gamma as one over the typical distance between two rows."""
    if not can_be_warped(X):
        typical = 2 * float(squared_lengths(X[sample_of(X)]).mean())
        return KernelSpace("laplace", 1 / (typical**0.5 or 1.0))
    X = dense(X[sample_of(X)])
    warp = halfway_to_ranks(X)
    return KernelSpace("laplace", 1 / median_distance(warp.apply(X[:: 1 + len(X) // 500])), warp=warp)


def halfway_to_ranks(X: Floats, more_knots: list[Floats] | None = None) -> Warp:
    """A warp that takes each term to the mean of its z-score and its standardised rank.

    A term with only two values gets no curve, and one of zeros and ones is not scaled either.
    """
    ordered = np.sort(X, axis=0).T.copy()
    deviations = X.std(axis=0)
    is_flag = ((X == 0) | (X == 1)).all(axis=0) | (deviations == 0)
    scales = np.where(is_flag, 1.0, 1 / np.where(is_flag, 1.0, deviations))
    bent = np.flatnonzero((np.diff(ordered) > 0).sum(axis=1) > 1)
    curves = [_curve(ordered[term], more_knots[term] if more_knots else np.empty(0)) for term in bent]
    count = max((len(knots) for knots, _ in curves), default=2)
    # Shorter curves repeat their last point.
    places = [np.minimum(np.arange(count), len(knots) - 1) for knots, _ in curves]
    knots, heights = (np.array([curve[k][at] for curve, at in zip(curves, places, strict=True)]) for k in (0, 1))
    scales[bent] /= 2
    return Warp(scales, bent, knots.reshape(-1, count), heights.reshape(-1, count))


def _curve(ordered: Floats, more_knots: Floats) -> tuple[Floats, Floats]:
    """The knots and heights of one term's curve, from its sorted values."""
    values = ordered[np.append(True, np.diff(ordered) > 0)]
    chosen = [
        source[np.linspace(0, len(source) - 1, count).astype(int)]
        for source, count in ((ordered, _QUANTILES), (values, _VALUE_QUANTILES))
    ]
    knots = np.unique(np.concatenate([*chosen, more_knots]))
    ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / (2 * len(ordered))
    spread = np.interp(ordered[:: 1 + len(ordered) // 1000], knots, ranks).std() or 1.0
    return knots, ((knots - ordered.mean()) / ordered.std() + (ranks - 0.5) / spread) / 2


def median_distance(Z: Floats) -> float:
    distances = pdist(Z)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0
