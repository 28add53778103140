"""What one pass over a table finds for a linear machine: its exact loss and slope, and a band of rows near its margin.

A row's multiplier is C inside the margin and 0 outside, so most rows can be added up. Only those that may yet cross the
margin are kept, by priority sampling: the nearest for certain, and the others with a chance that falls with distance.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from app.arrays import Floats, Ints, Matrix, dense, is_sparse, stacked
from app.svm.problem import Problem

TIE = 1e-5  # a row whose slack is nearer to 0 lies on the margin
STRATA = 4  # each side's rows, on the margin and off it, have a share of the band to themselves


class Guess(NamedTuple):
    """Each ends in its bias."""

    weights: Floats
    # A flat fit has most rows on its margin, too many to keep. Their multipliers are C * clip(y * rule . x, 0, 1).
    rule: Floats


@dataclass(frozen=True)
class Band:
    X: Matrix
    y: Floats
    C: Floats
    margins: Floats
    alpha: Floats  # as the guess has them
    chances: Floats  # of being kept
    # Of all rows, kept or not. `sums` has a row for each sign of y, of alpha times (x, 1, margin).
    sums: Floats
    loss: Floats
    support: Floats

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        lists = {name: np.concatenate([vars(part)[name] for part in parts]) for name in _OF_EACH_ROW}
        totals = {name: np.sum([vars(part)[name] for part in parts], axis=0) for name in _OF_ALL_ROWS}
        return cls(X=stacked([part.X for part in parts]), **lists, **totals)


_OF_EACH_ROW = ("y", "C", "margins", "alpha", "chances")
_OF_ALL_ROWS = ("sums", "loss", "support")


def signed_sums(X: Matrix, y: Floats, margins: Floats, alpha: Floats) -> Floats:
    """For y = -1 and +1, the sum of alpha * (x, 1, margin). There may be two terms for each row of X, as in SVR."""
    by_sign = np.stack([alpha * (y < 0), alpha * (y > 0)])
    by_row = by_sign.reshape(2, -1, X.shape[0]).sum(axis=1) if len(y) > X.shape[0] else by_sign
    return np.column_stack([by_row @ X, by_sign.sum(axis=1), by_sign @ margins])


def reaches_of(X: Matrix, rarities: Floats) -> Floats:
    """How far each row's score may move. A weight is the less certain, the more rarely its term is not 0."""
    return np.asarray(np.sqrt(1 + (X.multiply(X) if is_sparse(X) else np.square(X)) @ rarities))


class BandScan:
    """Builds one problem's band from blocks of rows. It keeps `most` rows of each stratum."""

    def __init__(self, guess: Guess, most: int) -> None:
        self._guess = guess
        self._most = most
        self._limits = np.full(STRATA, np.inf)  # a row is kept if its key is below that of its stratum
        self._rows: list[Matrix] = []
        self._figures: list[Floats] = []  # for each: y, C, margin, alpha, distance, key and stratum
        self._sums = np.zeros((2, len(guess.weights) + 1))
        self._loss = 0.0
        self._support = 0

    def add(self, X: Matrix, reaches: Floats, problem: Problem, random: np.random.Generator) -> None:
        if problem.rows is not None:
            X = X[problem.rows]
            reaches = reaches[problem.rows]
        weights, rule = self._guess
        y, C, count = problem.y, problem.C, X.shape[0]
        copies = 1 + problem.is_doubled
        slack = problem.margins - y * np.tile(X @ weights[:-1] + weights[-1], copies)
        distances = np.abs(slack)
        is_tied = distances <= TIE
        alpha = C * (slack > 0)
        self._loss += float(alpha @ slack)
        if len(tied := np.flatnonzero(is_tied)):
            alpha[tied] = C[tied] * (y[tied] * (X[tied % count] @ rule[:-1] + rule[-1])).clip(0, 1)
            distances[tied] = 1.0
        self._sums += signed_sums(X, y, problem.margins, alpha)
        self._support += int(np.count_nonzero(alpha))
        distances /= np.tile(reaches, copies) * C
        keys = random.random(len(y)) * distances
        strata = (y > 0) + 2 * is_tied
        picked = np.flatnonzero(keys < self._limits[strata])
        self._rows.append(X[picked % max(count, 1)])
        self._figures.append(np.array([own[picked] for own in (y, C, problem.margins, alpha, distances, keys, strata)]))
        if sum(own.shape[1] for own in self._figures) > (STRATA + 1) * self._most or len(self._figures) > 200:
            self._prune()

    def _prune(self) -> None:
        figures = np.hstack(self._figures)
        keys, strata = figures[-2], figures[-1].astype(np.intp)
        for stratum in range(STRATA):
            if len(own := keys[strata == stratum]) > self._most:
                self._limits[stratum] = np.partition(own, self._most)[self._most]
        kept: Ints = np.flatnonzero(keys < self._limits[strata])
        self._rows = [stacked(self._rows)[kept]]
        self._figures = [figures[:, kept]]

    def band(self) -> Band | None:
        """None if it was given no row."""
        if not self._rows:
            return None
        self._prune()
        y, C, margins, alpha, distances, _, strata = self._figures[0]
        chances = np.minimum(self._limits[strata.astype(np.intp)] / distances, 1.0)
        return Band(self._rows[0], y, C, margins, alpha, chances, self._sums, *np.array([self._loss, self._support]))


def products(X: Matrix, problem: Problem) -> Floats:
    """All that squared loss needs of some rows: the sum of C z z^T, where z is (x, 1, target)."""
    X = X if problem.rows is None else X[problem.rows]
    ends = np.column_stack([np.ones(len(problem.y)), problem.y * problem.margins])
    scaled = X.multiply(problem.C[:, None]).tocsr() if is_sparse(X) else X * problem.C[:, None]
    across = scaled.T @ ends
    return np.block([[dense(scaled.T @ X), across], [across.T, ends.T @ (ends * problem.C[:, None])]])
