"""What one pass over a table finds for a linear machine: its exact loss and slope, and a band of rows near its margin.

A row's multiplier is C inside the margin and 0 outside, so most rows can be added up. Only those that may yet cross the
margin are kept, by priority sampling: the nearest for certain, and the others with a chance that falls with distance.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix, dense, is_sparse, stacked
from svm_service.svm.problem import Problem

TIE = 1e-5  # a row whose slack is nearer to 0 lies on the margin
STRATA = 4  # each side's rows, on the margin and off it, have a share of the band to themselves


class Guess(NamedTuple):
    weights: Floats  # ends in the bias, as does the rule
    # A flat fit has most rows on its margin, too many to keep. Their multipliers are C * clip(y * rule . x, 0, 1).
    rule: Floats
    moved: float = np.inf  # by the step that led here: a usual row's score, in units of its reach

    def applied(self, X: Matrix, problem: Problem) -> tuple[Floats, Floats, Ints]:
        """Each row's slack, multiplier and stratum: 1 for y = +1, and 2 more on the margin."""
        weights, rule, _ = self
        y = problem.y
        slack = problem.margins - y * np.tile(X @ weights[:-1] + weights[-1], 1 + problem.is_doubled)
        is_tied = np.abs(slack) <= TIE
        alpha = problem.C * (slack > 0)
        if len(tied := np.flatnonzero(is_tied)):
            alpha[tied] = problem.C[tied] * (y[tied] * (X[tied % X.shape[0]] @ rule[:-1] + rule[-1])).clip(0, 1)
        return slack, alpha, (y > 0) + 2 * is_tied


@dataclass(frozen=True)
class Band:
    X: Matrix
    y: Floats
    C: Floats
    margins: Floats
    chances: Floats  # of being kept
    # Of all rows, kept or not.
    sums: Floats  # see `stratum_sums`
    loss: float
    support: int

    @property
    def problem(self) -> Problem:
        return Problem(self.y, self.C, self.margins)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        lists: dict[str, Any] = {name: np.concatenate([vars(part)[name] for part in parts]) for name in _OF_EACH_ROW}
        totals: dict[str, Any] = {name: sum(vars(part)[name] for part in parts) for name in _OF_ALL_ROWS}
        return cls(X=stacked([part.X for part in parts]), **lists, **totals)

    def certain(self, rows: Ints) -> Self:
        """Those rows alone, each standing for itself, to be joined to a band that has counted them."""
        X, y, C, margins = (values[rows] for values in (self.X, self.y, self.C, self.margins))
        return type(self)(X, y, C, margins, np.ones(len(rows)), 0 * self.sums, 0.0, 0)


_OF_EACH_ROW = ("y", "C", "margins", "chances")
_OF_ALL_ROWS = ("sums", "loss", "support")


def stratum_sums(X: Matrix, strata: Ints, margins: Floats, alpha: Floats) -> Floats:
    """For each stratum, the sum of alpha * (x, 1, margin). There may be two terms for each row of X, as in SVR."""
    count = STRATA if strata.max(initial=0) > 1 else 2
    by_stratum = alpha * (strata == np.arange(count)[:, None])
    by_row = by_stratum.reshape(count, -1, X.shape[0]).sum(axis=1) if len(alpha) > X.shape[0] else by_stratum
    sums = np.column_stack([by_row @ X, by_stratum.sum(axis=1), by_stratum @ margins])
    return np.pad(sums, ((0, STRATA - count), (0, 0)))


def reaches_of(X: Matrix, rarities: Floats) -> Floats:
    """How far each row's score may move. A weight is the less certain, the more rarely its term is not 0."""
    return np.asarray(np.sqrt(1 + (X.multiply(X) if is_sparse(X) else np.square(X)) @ rarities))


class BandScan:
    """Builds one problem's band from blocks of rows. `most` has the rows to keep of each stratum."""

    def __init__(self, guess: Guess, most: Ints) -> None:
        self._guess = guess
        self._most = most
        self._limits = np.full(STRATA, np.inf)  # a row is kept if its key is below that of its stratum
        self._rows: list[Matrix] = []
        self._figures: list[Floats] = []  # for each: y, C, margin, distance, key and stratum
        self._sums = np.zeros((STRATA, len(guess.weights) + 1))
        self._loss = 0.0
        self._support = 0

    def add(self, X: Matrix, reaches: Floats, problem: Problem, random: np.random.Generator) -> None:
        if problem.rows is not None:
            X = X[problem.rows]
            reaches = reaches[problem.rows]
        slack, alpha, strata = self._guess.applied(X, problem)
        self._loss += float(problem.C @ slack.clip(min=0))
        self._sums += stratum_sums(X, strata, problem.margins, alpha)
        self._support += int(np.count_nonzero(alpha))
        is_tied = strata > 1
        reaches = np.tile(reaches, 1 + problem.is_doubled)
        distances = np.where(is_tied, 1.0, np.abs(slack)) / reaches
        # The next step will be shorter than the last, so the chance falls faster beyond that one's length.
        distances *= np.where(is_tied, 1.0, 1 + distances / self._guess.moved)
        distances /= reaches * problem.C  # how hard a row pulls, once it has crossed
        keys = random.random(len(slack)) * distances
        picked = np.flatnonzero(keys < self._limits[strata])
        self._rows.append(X[picked % X.shape[0]])
        figures = (problem.y, problem.C, problem.margins, distances, keys, strata)
        self._figures.append(np.array([figure[picked] for figure in figures]))
        if sum(figure.shape[1] for figure in self._figures) > 1.25 * self._most.sum() or len(self._figures) > 200:
            self._prune()

    def _prune(self) -> None:
        figures = np.hstack(self._figures)
        keys, strata = figures[-2], figures[-1].astype(np.intp)
        for stratum, most in enumerate(self._most):
            if len(of_stratum := keys[strata == stratum]) > most:
                self._limits[stratum] = np.partition(of_stratum, most)[most]
        kept: Ints = np.flatnonzero(keys < self._limits[strata])
        self._rows = [stacked(self._rows)[kept]]
        self._figures = [figures[:, kept]]

    def band(self) -> Band | None:
        """None if it was given no row."""
        if not self._rows:
            return None
        self._prune()
        y, C, margins, distances, _, strata = self._figures[0]
        chances = np.minimum(self._limits[strata.astype(np.intp)] / distances, 1.0)
        return Band(self._rows[0], y, C, margins, chances, self._sums, self._loss, self._support)


def products(X: Matrix, problem: Problem) -> Floats:
    """All that squared loss needs of some rows: the sum of C z z^T, where z is (x, 1, target)."""
    X = X if problem.rows is None else X[problem.rows]
    ends = np.column_stack([np.ones(len(problem.y)), problem.y * problem.margins])
    scaled = X.multiply(problem.C[:, None]).tocsr() if is_sparse(X) else X * problem.C[:, None]
    across = scaled.T @ ends
    return np.block([[dense(scaled.T @ X), across], [across.T, ends.T @ (ends * problem.C[:, None])]])
