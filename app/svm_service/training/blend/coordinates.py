"""The few dense coordinates in which a blend's nonlinear parts see the rows.

A number is its own coordinate. A column of many terms, such as a text or a category, gives its commonest terms, and
its share of the linear part's scores.
Past the last training date, kernels and trees hold their level, and a further piece carries the trend.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array

from svm_service.dataset.splits import Fold
from svm_service.features.date import Date
from svm_service.features.feature import FEW_TERMS, Feature
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, dense, is_sparse
from svm_service.svm.blend import AdditiveMachine, Pieces
from svm_service.svm.warp import KernelSpace
from svm_service.training.sample import Sample

_FOLDS = 5
_MAX_SCORES = 8  # of one column; with more classes, the main directions of their scores
_TEXT_DIRECTIONS = 8
MAX_COORDINATES = 400

HOLDING_PARTS = ("learned", "laplace", "leaves", "deep_leaves", "timeless_leaves")
_AS_ONE = 0.98  # a correlation
_BEYOND = 1e6  # in a coordinate, whose spread is about 1


class Coordinates(NamedTuple):
    projection: Matrix  # terms x coordinates
    of_training_rows: Floats
    trends: dict[int, int]  # for each coordinate that is the trend of a date, its term


def fit_coordinates(
    sample: Sample, targets: Floats, weights: Floats, weights_without: Callable[[Ints], Floats], threads: int
) -> Coordinates:
    """`weights` are the linear part's, terms x outputs. `weights_without` fits them without some rows."""
    X = sample.X
    encoder = sample.encoder
    shares = np.asarray((X != 0).mean(axis=0))
    blocks = []
    scored = []
    count = 0
    for feature, start in zip(encoder.features, encoder.starts, strict=True):
        terms = slice(start, start + feature.width)
        directions = [feature.coordinates(shares[terms])]
        if feature.width > FEW_TERMS and not feature.max_coordinates:
            directions.append(_main_directions(X[:, terms], _TEXT_DIRECTIONS))
        if feature.width > (3 if weights.shape[1] == 1 else FEW_TERMS):
            mixing = _main_scores(weights[terms], shares[terms])
            scored.append((terms, count + sum(part.shape[1] for part in directions), mixing))
            directions.append(weights[terms] @ mixing)
        blocks.append(csr_array(np.hstack(directions)))
        count += blocks[-1].shape[1]
    projection = block_diag(blocks, format="csc")
    Z = dense(X @ projection)
    # A row's own target is in its scores, and would make them look far better than they are on new rows.
    # So each training row gets the scores of a fit without its fold.
    means = np.asarray(X.mean(axis=0))

    def rescore(fold: Fold) -> None:
        changes = weights_without(fold.test) - weights
        held = X[fold.test]
        for terms, first, mixing in scored:
            moved = held[:, terms] @ changes[terms] - means[terms] @ changes[terms]
            Z[fold.test, first : first + mixing.shape[1]] += moved @ mixing

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(rescore, replace(sample.splitter, times=None).folds(_FOLDS) if scored else ()))
    kept = _most_telling(Z, targets)
    Z = Z if len(kept) == Z.shape[1] else Z.take(kept, axis=1)
    is_flag = ((Z == 0) | (Z == 1)).all(axis=0)
    scales = 1 / np.where(is_flag, 1.0, Z.std(axis=0))
    projection = csr_array(projection[:, kept] * scales).sorted_indices()
    dates = (start for feature, start in zip(encoder.features, encoder.starts, strict=True) if _has_trend(feature))
    trends = {int(place): int(term) for term in dates for place in projection[[term]].indices[:1]}
    return Coordinates(projection if is_sparse(X) else dense(projection), np.multiply(Z, scales, out=Z), trends)


def _has_trend(feature: Feature) -> bool:
    return isinstance(feature, Date) and feature.has_trend


def _main_scores(weights: Floats, shares: Floats) -> Floats:
    """Outputs x the mixes of them in which a column's scores vary most."""
    if weights.shape[1] <= _MAX_SCORES:
        return np.eye(weights.shape[1])
    return np.linalg.eigh(weights.T @ (shares[:, None] * weights))[1][:, -_MAX_SCORES:]


def _main_directions(X: Matrix, count: int) -> Floats:
    """Terms x about the leading singular directions, by a randomised subspace iteration."""
    directions = np.random.default_rng(0).standard_normal((X.shape[0], count))
    for _ in range(2):
        directions = np.linalg.qr(X @ (X.T @ directions))[0]
    return np.asarray(X.T @ directions)


def _most_telling(Z: Floats, targets: Floats) -> Ints:
    """The coordinates that vary. If they are too many, those most correlated with a target, or whose size is."""
    deviations = Z.std(axis=0)
    varying = np.flatnonzero(deviations > 1e-9 * (1 + np.abs(Z[0])))
    if len(varying) <= MAX_COORDINATES:
        return varying
    centred = targets - targets.mean(axis=0)
    bends = np.abs(Z - Z.mean(axis=0))
    correlations = np.maximum(
        *(
            np.abs(shape.T @ centred).max(axis=1) / (shape.std(axis=0) + 1e-6 * deviations + 1e-300)
            for shape in (Z, bends)
        )
    )[varying]
    return np.sort(varying[np.argsort(-correlations, kind="stable")[:MAX_COORDINATES]])


def runs_with_time(Z: Floats, times: Floats) -> Flags:
    """For each coordinate, whether it is the time itself under some name."""
    is_dated = np.isfinite(times)
    Z, times = Z[is_dated], times[is_dated] - times[is_dated].mean()
    return np.asarray(np.abs(times @ Z) / len(Z) > _AS_ONE * times.std() * Z.std(axis=0))


def holding_dates(space: KernelSpace, coordinates: Coordinates) -> KernelSpace:
    """With flat ends to each date's curve. Far from all rows, a kernel would fall back to their mean."""
    assert space.warp is not None
    scales = space.warp.scales.copy()
    scales[np.intersect1d(list(coordinates.trends), space.warp.bent).astype(np.intp)] = 0.0
    return space._replace(warp=replace(space.warp, scales=scales))


def trend_machine(coordinates: Coordinates, weights: Floats) -> AdditiveMachine | None:
    """It is 0 up to the last date, and then has the linear part's slope. `weights` are that part's, terms x outputs."""
    if not coordinates.trends:
        return None
    places = np.array(list(coordinates.trends))
    ends = coordinates.of_training_rows[:, places].max(axis=0)
    slopes = [weights[term] / coordinates.projection[term, place] for place, term in coordinates.trends.items()]
    pieces = Pieces(places, ends, ends + _BEYOND, np.ones(len(places)))
    return AdditiveMachine(pieces, np.transpose(slopes), np.zeros(weights.shape[1]))
