"""The learned kernel: (1 + smoothness * r) exp(-r), where r is a distance in a space that suits the target.

The space is a `Warp`: each term has a weight, and may pass through a piecewise linear curve. Adam fits the weights,
the rise of each piece and the smoothness, by maximising a Gaussian process's marginal likelihood on minibatches.
The SVM is then solved exactly in that space.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import ndtr

from svm_service.svm.arrays import Floats, Ints, Matrix, dense, is_sparse, squared_lengths
from svm_service.svm.solvers.likelihood import likelihood_slopes
from svm_service.svm.threads import one_blas_thread
from svm_service.svm.warp import KernelSpace, Warp

_WIDEST_SPARSE = 3000  # terms; wider rows, such as text, are measured as they are
_MAX_ROWS = 20_000
_MAX_CELLS = 2**23
_QUANTILES = 13
_VALUE_QUANTILES = 7  # of the distinct values, for a column that is mostly one of them
_SIGNAL, _NOISE, _SMOOTHNESS, _OVERALL = range(-4, 0)  # the places of the shared parameters
_LEAST_NOISE = -8  # the log of its variance over the signal's; single precision allows no less
_STEPS = 300
_BATCH = 400
_LEARNING_RATE = 0.12
# The strength of a Student-t prior on each log weight and log stretch. Its heavy tails allow a few large changes.
_PRIOR = 15.0
_SPLITS = 12  # the most change points that are sought in a term
_JUMP = 2.0  # a curve's initial extra rise at a change point, per standard deviation that the target jumps there
_JUMP_WINDOW = 40  # rows on each side of a change point
_SCREENED_FROM = 100  # terms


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


def learn(
    X: Matrix, targets: Floats, seed: int, heartbeat: Callable[[], None], steps: int = _STEPS, batch_rows: int = _BATCH
) -> KernelSpace:
    """`targets` are standardised columns. `heartbeat` is called at every step, and may raise."""
    if not can_be_warped(X):
        return laplace_space(X)
    width = X.shape[1]
    targets = targets[sample_of(X)]
    X = dense(X[sample_of(X)])
    kept = _screened_terms(X, targets)
    X = X[:, kept]
    with one_blas_thread():
        space = _Space(X, targets, batch_rows, np.random.default_rng(seed))
        for step in range(steps):
            heartbeat()
            space.improve(step, steps)
    warp = space.warp()
    scales = np.zeros(width)
    scales[kept] = warp.scales
    warp = replace(warp, scales=scales, bent=kept[warp.bent])
    return KernelSpace("matern", coef0=space.smoothness, warp=warp, noise=space.noise)


def _screened_terms(X: Floats, targets: Floats) -> Ints:
    """The terms to keep: all, unless they are many for the rows.

    Then those that correlate with the target are kept, by Benjamini-Hochberg at a false discovery rate of 10%.
    """
    rows, width = X.shape
    if width < max(_SCREENED_FROM, rows / 10):
        return np.arange(width)
    scaled = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300)
    strongest = np.abs(scaled.T @ (targets / (targets.std(axis=0) + 1e-300))).max(axis=1) / rows
    p_values = 2 * targets.shape[1] * ndtr(-np.arctanh(strongest.clip(max=0.999999)) * math.sqrt(max(rows - 3, 1)))
    order = np.argsort(p_values, kind="stable")
    found = np.flatnonzero(p_values[order] <= 0.1 * np.arange(1, width + 1) / width).max(initial=0) + 1
    return np.sort(order[: min(max(found, 10), 500)])


def _split_points(values: Floats, targets: Floats) -> Floats:
    """The values just below the target's change points along one term, then those just above, to serve as knots.

    The change points are found by binary segmentation.
    """
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    sums = np.cumsum(targets[order], axis=0)
    steps = 1 + np.flatnonzero(np.diff(ordered))

    def best_cut(start: int, end: int) -> tuple[float, int, int, int]:
        places = steps[np.searchsorted(steps, start, "right") : np.searchsorted(steps, end)]
        if not len(places):
            return 0.0, start, start, end
        before = sums[start - 1] if start else 0.0
        shares = (places - start) / (end - start)
        excess = sums[places - 1] - before - shares[:, None] * (sums[end - 1] - before)
        gains = (excess**2).sum(axis=1) / (shares * (1 - shares) * (end - start))
        return float(gains.max()), start, int(places[gains.argmax()]), end

    candidates = [best_cut(0, len(values))]
    cuts: list[int] = []
    while len(cuts) < _SPLITS and (best := max(candidates))[0] > 10.0 * targets.shape[1] ** 0.5:
        _, start, cut, end = best
        cuts.append(cut)
        candidates.remove(best)
        candidates += [best_cut(start, cut), best_cut(cut, end)]
    inner = np.array(sorted(cuts), dtype=int)
    return np.concatenate([ordered[inner - 1], ordered[inner]])


def _jump_sizes(values: Floats, targets: Floats, change_points: Floats) -> Floats:
    """How far the target's mean differs between the two sides of each change point, less two standard errors."""
    if not len(change_points):
        return change_points
    order = np.argsort(values, kind="stable")
    places = np.searchsorted(values[order], change_points, "right")
    jumps = np.zeros(len(change_points))
    for k, place in enumerate(places):
        before, after = (
            targets[order[max(place - _JUMP_WINDOW, 0) : place]],
            targets[order[place : place + _JUMP_WINDOW]],
        )
        by_chance = 2 * math.sqrt(1 / len(before) + 1 / len(after))
        jumps[k] = math.sqrt(np.mean((after.mean(axis=0) - before.mean(axis=0)) ** 2)) - by_chance
    return jumps.clip(0, 2)


class _Space:
    """The warp while it is being fitted.

    The parameters are the log weight of each term, the log stretch of each piece, and four shared ones: the log
    signal and noise variances, the logit of the smoothness, and the log of an overall scale.
    """

    def __init__(self, X: Floats, targets: Floats, batch_rows: int, random: np.random.Generator) -> None:
        self._X = X
        self._targets = np.ascontiguousarray(targets, np.float32)
        self._batch_rows = batch_rows
        self._random = random
        is_flag = ((X == 0) | (X == 1)).all(axis=0)
        splits = [np.empty(0) if is_flag[term] else _split_points(values, targets) for term, values in enumerate(X.T)]
        first = halfway_to_ranks(X, splits)
        unit = median_distance(first.apply(X[:: 1 + len(X) // 500]))
        self._initial_warp = first
        self._scales = first.scales / unit
        self._rises = np.diff(first.heights) / unit
        for rises, term, knots in zip(self._rises, first.bent, first.knots, strict=True):
            below = splits[term][: len(splits[term]) // 2]
            rises[np.searchsorted(knots, below)] += _JUMP * _jump_sizes(X[:, term], targets, below) / unit
        # Each row's piece in each curve, and how far along it lies.
        pieces = np.empty((len(X), len(first.bent)), dtype=np.intp)
        self._fractions = np.empty(pieces.shape)
        for k, (term, knots) in enumerate(zip(first.bent, first.knots, strict=True)):
            pieces[:, k] = (np.searchsorted(knots, X[:, term], "left") - 1).clip(min=0)
            self._fractions[:, k] = (X[:, term] - knots[pieces[:, k]]) / np.diff(knots)[pieces[:, k]]
        self._pieces = pieces + np.arange(len(first.bent)) * self._rises.shape[1]
        self._block_ends = np.cumsum([X.shape[1], self._rises.size])
        self._parameters = np.concatenate([np.zeros(self._block_ends[-1]), [0.0, math.log(0.2), 0.0, 0.0]])
        self._momentum = np.zeros(len(self._parameters))
        self._variance = np.zeros(len(self._parameters))
        self._all_warped = np.empty(0)

    @property
    def smoothness(self) -> float:
        return 1 / (1 + math.exp(-self._parameters[_SMOOTHNESS]))

    @property
    def noise(self) -> float:
        return math.exp(self._parameters[_NOISE] - self._parameters[_SIGNAL])

    def _weights_and_rises(self) -> tuple[Floats, Floats]:
        weights, stretches, _ = np.split(np.exp(self._parameters), self._block_ends)
        weights = weights * math.exp(self._parameters[_OVERALL])
        return weights, self._rises * stretches.reshape(self._rises.shape) * weights[self._initial_warp.bent, None]

    def warp(self) -> Warp:
        weights, rises = self._weights_and_rises()
        heights = np.pad(np.cumsum(rises, axis=1), ((0, 0), (1, 0)))
        return replace(self._initial_warp, scales=self._scales * weights, heights=heights)

    def _warped_rows(self, rows: Ints) -> Floats:
        weights, rises = self._weights_and_rises()
        Z = self._X[rows] * (self._scales * weights)
        pieces = self._pieces[rows]
        Z[:, self._initial_warp.bent] = (
            np.cumsum(rises, axis=1).ravel()[pieces] - (1 - self._fractions[rows]) * rises.ravel()[pieces]
        )
        return Z

    def _batch(self, step: int) -> Ints:
        """The rows of a minibatch. Random rows, which show broad structure, alternate with a few neighbourhoods."""
        count = len(self._X)
        if count <= 2 * self._batch_rows or step % 2 == 0 or step < 10:
            return self._random.permutation(count)[: self._batch_rows]
        if step % 10 == 1 or not self._all_warped.size:
            self._all_warped = self._warped_rows(np.arange(count)).astype(np.float32)
            self._lengths = (self._all_warped**2).sum(axis=1)
        centres = self._all_warped[self._random.integers(count, size=8)]
        distances = self._lengths - 2 * centres @ self._all_warped.T
        each = self._batch_rows // len(centres)
        return np.unique(np.argpartition(distances, each, axis=1)[:, :each])

    def improve(self, step: int, steps: int) -> None:
        """Take one Adam step."""
        gradient = self._gradient(self._batch(step))
        if gradient is None:
            self._parameters[_NOISE] += 0.5  # more noise makes the covariance positive definite again
            return
        self._momentum += 0.15 * (gradient - self._momentum)
        self._variance += 0.03 * (gradient**2 - self._variance)
        direction = (
            self._momentum / (1 - 0.85 ** (step + 1)) / (np.sqrt(self._variance / (1 - 0.97 ** (step + 1))) + 0.02)
        )
        self._parameters -= _LEARNING_RATE * min(1, 2.5 * (1 - step / steps)) * direction
        self._parameters[_NOISE] = max(self._parameters[_NOISE], self._parameters[_SIGNAL] + _LEAST_NOISE)

    def _gradient(self, rows: Ints) -> Floats | None:
        """The gradient of a batch's negative log marginal likelihood, averaged over target columns, with the prior.

        None if the covariance cannot be factorised. Each `by_x` is a derivative with respect to x.
        """
        signal, noise = np.exp(self._parameters[[_SIGNAL, _NOISE]]).tolist()
        smoothness = self.smoothness
        warped = self._warped_rows(rows)
        Z = (warped - warped.mean(axis=0)).astype(np.float32, order="C")
        try:
            by_coordinate, by_signal, by_noise, by_smoothness = likelihood_slopes(
                Z, self._targets[rows], signal, noise, smoothness
            )
        except np.linalg.LinAlgError:
            return None
        if noise <= signal * math.exp(_LEAST_NOISE + 1e-6) and by_noise > 0:
            by_signal += by_noise  # at its bound the noise rises with the signal
        by_weight = (by_coordinate * warped).sum(axis=0)
        by_stretch = self._stretch_gradient(rows, by_coordinate[:, self._initial_warp.bent])
        gradient = np.concatenate([by_weight, by_stretch, [by_signal, by_noise, by_smoothness, by_weight.sum()]])
        moved = self._parameters[: self._block_ends[-1]]
        gradient[: self._block_ends[-1]] += _PRIOR * len(rows) / len(self._X) * moved / (1 + moved**2)
        return gradient

    def _stretch_gradient(self, rows: Ints, by_coordinate: Floats) -> Floats:
        """The gradient for each piece's log stretch, which moves the rows above the piece fully and its own in part."""
        pieces = self._pieces[rows].ravel()
        within = np.bincount(pieces, by_coordinate.ravel(), self._rises.size).reshape(self._rises.shape)
        partly = np.bincount(pieces, (by_coordinate * self._fractions[rows]).ravel(), self._rises.size).reshape(
            self._rises.shape
        )
        above = within.sum(axis=1, keepdims=True) - np.cumsum(within, axis=1)
        return np.asarray((above + partly) * self._weights_and_rises()[1]).ravel()
