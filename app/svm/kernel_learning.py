"""The learned kernel: (1 + smoothness * r) exp(-r), where r is a distance in a space that suits the target.

The height of every piece of every curve, a weight for every term and the smoothness are moved by Adam steps on a
Gaussian process's marginal likelihood, a batch of rows at a time. The SVM is then solved exactly in that space.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr

from app.arrays import Floats, Ints, Matrix, dense
from app.svm import rank_warp
from app.svm.threads import blas
from app.svm.warp import KernelSpace, Warp

_SIGNAL, _NOISE, _SMOOTHNESS, _OVERALL = range(-4, 0)  # the places of the shared parameters
_STEPS = 300
_BATCH = 400
_RATE = 0.12
# A Student prior holds each weight and piece near its first value, and lets go of one that the rows pull far.
_PRIOR = 15.0
_SPLITS = 12
_JUMP = 2.0  # the first height of a step, for each standard deviation by which the target jumps there
_NEAR = 40  # rows
_SCREENED_FROM = 100  # terms


def learn(X: Matrix, targets: Floats, seed: int, heartbeat: Callable[[], None]) -> KernelSpace:
    """`targets` are standardised columns. `heartbeat` is called at every step, and may raise."""
    if not rank_warp.can_be_warped(X):
        return rank_warp.laplace_space(X)
    width = X.shape[1]
    targets = targets[rank_warp.sample_of(X)]
    X = dense(X[rank_warp.sample_of(X)])
    kept = _promising_terms(X, targets)
    X = X[:, kept]
    with blas().limit(limits=1):
        space = _Space(X, targets, np.random.default_rng(seed))
        for step in range(_STEPS):
            heartbeat()
            space.improve(step)
    warp = space.warp()
    scales = np.zeros(width)
    scales[kept] = warp.scales
    return KernelSpace("matern", coef0=space.smoothness, warp=replace(warp, scales=scales, bent=kept[warp.bent]))


def _promising_terms(X: Floats, targets: Floats) -> Ints:
    """Among more terms than the rows can weigh, those that correlate with the target, at 10% false discoveries."""
    rows, width = X.shape
    if width < max(_SCREENED_FROM, rows / 10):
        return np.arange(width)
    scaled = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300)
    strongest = np.abs(scaled.T @ (targets / (targets.std(axis=0) + 1e-300))).max(axis=1) / rows
    chances = 2 * targets.shape[1] * ndtr(-np.arctanh(strongest.clip(max=0.999999)) * math.sqrt(max(rows - 3, 1)))
    order = np.argsort(chances, kind="stable")
    found = np.flatnonzero(chances[order] <= 0.1 * np.arange(1, width + 1) / width).max(initial=0) + 1
    return np.sort(order[: min(max(found, 10), 500)])


def _split_points(values: Floats, targets: Floats) -> Floats:
    """The values on both sides of the sharpest steps in the target, so that a curve can follow them."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    sums = np.cumsum(targets[order], axis=0)
    cuts = [0, len(values)]
    for _ in range(_SPLITS):
        best_gain, best = 10.0 * targets.shape[1] ** 0.5, None
        for start, end in pairwise(cuts):
            places = start + 1 + np.flatnonzero(np.diff(ordered[start:end]))
            if len(places):
                before = sums[start - 1] if start else 0.0
                shares = (places - start) / (end - start)
                excess = sums[places - 1] - before - shares[:, None] * (sums[end - 1] - before)
                gains = (excess**2).sum(axis=1) / (shares * (1 - shares) * (end - start))
                if gains.max() > best_gain:
                    best_gain, best = gains.max(), int(places[gains.argmax()])
        if best is None:
            break
        cuts = sorted([*cuts, best])
    inner = np.array(cuts[1:-1], dtype=int)
    return np.concatenate([ordered[inner - 1], ordered[inner]])


def _sharpness(values: Floats, targets: Floats, steps: Floats) -> Floats:
    """How far the target jumps between the nearest rows on both sides of each value, beyond chance."""
    order = np.argsort(values, kind="stable")
    places = np.searchsorted(values[order], steps, "right")
    jumps = np.zeros(len(steps))
    for k, place in enumerate(places):
        before, after = targets[order[max(place - _NEAR, 0) : place]], targets[order[place : place + _NEAR]]
        by_chance = 2 * math.sqrt(1 / len(before) + 1 / len(after))
        jumps[k] = math.sqrt(np.mean((after.mean(axis=0) - before.mean(axis=0)) ** 2)) - by_chance
    return jumps.clip(0, 2)


class _Space:
    """The parameters are logarithms: of each term's weight, of each piece's stretch, and four that are shared."""

    def __init__(self, X: Floats, targets: Floats, random: np.random.Generator) -> None:
        self._X = X
        self._targets = targets.astype(np.float32)
        self._random = random
        splits = [_split_points(values, targets) for values in X.T]
        first = rank_warp.halfway_to_ranks(X, splits)
        unit = rank_warp.median_distance(first.apply(X[:: 1 + len(X) // 500]))
        self._first = first
        self._scales = first.scales / unit
        self._rises = np.diff(first.heights) / unit
        for rises, term, knots in zip(self._rises, first.bent, first.knots, strict=True):
            below = splits[term][: len(splits[term]) // 2]
            rises[np.searchsorted(knots, below)] += _JUMP * _sharpness(X[:, term], targets, below) / unit
        # Each row's piece in each curve, and how far along it lies.
        pieces = np.empty((len(X), len(first.bent)), dtype=np.intp)
        self._along = np.empty(pieces.shape)
        for k, (term, knots) in enumerate(zip(first.bent, first.knots, strict=True)):
            pieces[:, k] = (np.searchsorted(knots, X[:, term], "left") - 1).clip(min=0)
            self._along[:, k] = (X[:, term] - knots[pieces[:, k]]) / np.diff(knots)[pieces[:, k]]
        self._pieces = pieces + np.arange(len(first.bent)) * self._rises.shape[1]
        self._sizes = np.cumsum([X.shape[1], self._rises.size])
        self._parameters = np.concatenate([np.zeros(self._sizes[-1]), [0.0, math.log(0.2), 0.0, 0.0]])
        self._momentum = np.zeros(len(self._parameters))
        self._variance = np.zeros(len(self._parameters))
        self._everywhere = np.empty(0)

    @property
    def smoothness(self) -> float:
        return 1 / (1 + math.exp(-self._parameters[_SMOOTHNESS]))

    def _weights_and_rises(self) -> tuple[Floats, Floats]:
        weights, stretches, _ = np.split(np.exp(self._parameters), self._sizes)
        weights = weights * math.exp(self._parameters[_OVERALL])
        return weights, self._rises * stretches.reshape(self._rises.shape) * weights[self._first.bent, None]

    def warp(self) -> Warp:
        weights, rises = self._weights_and_rises()
        heights = np.pad(np.cumsum(rises, axis=1), ((0, 0), (1, 0)))
        return replace(self._first, scales=self._scales * weights, heights=heights)

    def _place(self, rows: Ints) -> Floats:
        weights, rises = self._weights_and_rises()
        Z = self._X[rows] * (self._scales * weights)
        pieces = self._pieces[rows]
        Z[:, self._first.bent] = (
            np.cumsum(rises, axis=1).ravel()[pieces] - (1 - self._along[rows]) * rises.ravel()[pieces]
        )
        return Z

    def _batch(self, step: int) -> Ints:
        """Random rows show the broad shape. Every other batch is a few neighbourhoods, which show the fine one."""
        count = len(self._X)
        if count <= 2 * _BATCH or step % 2 == 0 or step < 10:
            return self._random.permutation(count)[:_BATCH]
        if step % 10 == 1 or not self._everywhere.size:
            self._everywhere = self._place(np.arange(count)).astype(np.float32)
            self._lengths = (self._everywhere**2).sum(axis=1)
        centres = self._everywhere[self._random.integers(count, size=8)]
        distances = self._lengths - 2 * centres @ self._everywhere.T
        return np.unique(np.argpartition(distances, _BATCH // 8, axis=1)[:, : _BATCH // 8])

    def improve(self, step: int) -> None:
        gradient = self._gradient(self._batch(step))
        if gradient is None:
            self._parameters[_NOISE] += 0.5  # more noise makes the matrix positive again
            return
        self._momentum += 0.15 * (gradient - self._momentum)
        self._variance += 0.03 * (gradient**2 - self._variance)
        direction = (
            self._momentum / (1 - 0.85 ** (step + 1)) / (np.sqrt(self._variance / (1 - 0.97 ** (step + 1))) + 0.02)
        )
        self._parameters -= _RATE * min(1, 2.5 * (1 - step / _STEPS)) * direction
        self._parameters[_NOISE] = max(self._parameters[_NOISE], self._parameters[_SIGNAL] - 8)

    def _gradient(self, rows: Ints) -> Floats | None:
        """Of the negative log likelihood of a batch, for each target column."""
        signal, noise = np.exp(self._parameters[[_SIGNAL, _NOISE]]).tolist()
        smoothness = self.smoothness
        placed = self._place(rows)
        Z = (placed - placed.mean(axis=0)).astype(np.float32)
        lengths = (Z * Z).sum(axis=1)
        r = Z @ (-2 * Z.T)
        r += lengths
        r += lengths[:, None]
        np.fill_diagonal(r, 0)
        np.sqrt(r.clip(0, 1600, out=r), out=r)
        decay = signal * np.exp(-r)
        covariance = decay * (1 + smoothness * r)
        noisy = covariance.copy()
        noisy.flat[:: len(rows) + 1] += noise
        factor, failed = lapack.spotrf(noisy.T, lower=True, overwrite_a=True)
        if failed:
            return None
        root, _ = lapack.strtri(factor, lower=True, overwrite_c=True)
        pull = root.T @ root  # the inverse
        fitted = pull @ self._targets[rows]
        pull -= fitted @ (fitted.T / fitted.shape[1])  # twice the gradient by the covariance
        by_signal = np.vdot(pull, covariance) / 2
        by_noise = noise * pull.trace() / 2
        pull *= decay
        by_smoothness = np.vdot(pull, r) * smoothness * (1 - smoothness) / 2
        pull *= (smoothness - 1) / np.maximum(r, 1e-2) - smoothness
        by_place = (pull.sum(axis=1, keepdims=True) * Z - pull @ Z).astype(float)
        by_weight = (by_place * placed).sum(axis=0)
        by_stretch = self._by_stretch(rows, by_place[:, self._first.bent])
        gradient = np.concatenate([by_weight, by_stretch, [by_signal, by_noise, by_smoothness, by_weight.sum()]])
        moved = self._parameters[: self._sizes[-1]]
        gradient[: self._sizes[-1]] += _PRIOR * len(rows) / len(self._X) * moved / (1 + moved**2)
        return gradient

    def _by_stretch(self, rows: Ints, by_place: Floats) -> Floats:
        """A piece lifts the rows above it wholly, and its own rows in part."""
        pieces = self._pieces[rows].ravel()
        own = np.bincount(pieces, by_place.ravel(), self._rises.size).reshape(self._rises.shape)
        partly = np.bincount(pieces, (by_place * self._along[rows]).ravel(), self._rises.size).reshape(
            self._rises.shape
        )
        above = own.sum(axis=1, keepdims=True) - np.cumsum(own, axis=1)
        return np.asarray((above + partly) * self._weights_and_rises()[1]).ravel()
