"""Seeded splits into earlier and held-out rows, and into folds. All of them respect `group` and `time`.

They depend on which rows share a class, never on the classes' names.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from app.arrays import Flags, Floats, Ints


class Fold(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True)
class Splitter:
    strata: Ints
    seed: int
    groups: Ints | None = None
    times: Floats | None = None

    def take(self, rows: Ints) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, strata=self.strata[rows], groups=groups, times=None if self.times is None else self.times[rows]
        )

    def hold_out(self, share: float) -> Fold:
        if self.times is not None and share:
            return self._in_time(1 - share, 1)
        strata, members = self._split_units()
        held = _held_out(strata, share, self.seed)[members]
        return Fold(np.flatnonzero(~held), np.flatnonzero(held))

    def sample(self, count: int) -> Ints:
        """About that many rows, with every class."""
        if count >= len(self.strata):
            return np.arange(len(self.strata))
        return np.flatnonzero(~_held_out(self.strata, 1 - count / len(self.strata), self.seed))

    def apart_from(self, is_seen: Flags) -> Ints:
        """The rows that are not seen, nor in a group that is. By time, they are from the later half."""
        is_apart = ~is_seen if self.groups is None else ~np.isin(self.groups, self.groups[is_seen])
        return np.flatnonzero(is_apart if self.times is None else is_apart & (self.times >= np.median(self.times)))

    def folds(self, count: int) -> list[Fold]:
        """Those that are not empty. By time, each is scored by the rows before it, and the latest comes first."""
        if self.times is not None:
            # The first half is never scored, so that no fit has too few rows.
            edges = np.linspace(0.5, 1, count + 1)
            folds = [self._in_time(edges[k], edges[k + 1]) for k in reversed(range(count))]
        else:
            strata, members = self._split_units()
            places, sizes = _places_in_stratum(strata, self.seed + 1)
            numbers = (places + (np.cumsum(sizes) - sizes)[strata]) % count
            numbers[sizes[strata] == 1] = -1  # a class is always present outside a fold
            numbers = numbers[members]
            folds = [Fold(np.flatnonzero(numbers != k), np.flatnonzero(numbers == k)) for k in range(count)]
        return [fold for fold in folds if len(fold.train) and len(fold.test)]

    def _split_units(self) -> tuple[Ints, Ints]:
        """The stratum of each thing that is kept whole, and each row's thing."""
        if self.groups is None:
            return self.strata, np.arange(len(self.strata))
        _, first, members = np.unique(self.groups, return_index=True, return_inverse=True)
        is_pure = (self.strata == self.strata[first][members]).all()
        # Groups that mix classes have none of their own.
        return self.strata[first] if is_pure else np.zeros(len(first), dtype=np.intp), members

    def _in_time(self, start: float, end: float) -> Fold:
        """Train on the earliest share `start` of the rows, and score those up to `end`."""
        assert self.times is not None
        is_early, is_scored = _time_window(self.times, start, end)
        if self.groups is not None:
            # Groups are put in order of their first rows, and a row must be on the same side by both orders.
            _, members = np.unique(self.groups, return_inverse=True)
            first = np.full(members.max() + 1, np.inf)
            np.minimum.at(first, members, self.times)
            order = np.lexsort([np.random.default_rng(self.seed).random(len(first)), first])
            is_early_group, _ = _time_window(np.argsort(order)[members].astype(float), start, end)
            is_early &= is_early_group
            is_scored &= ~is_early_group
        return Fold(np.flatnonzero(is_early), np.flatnonzero(is_scored))


def _time_window(times: Floats, start: float, end: float) -> tuple[Flags, Flags]:
    """The rows before the share `start`, and those from there to `end`. Rows of one time stay together."""
    moments, counts = np.unique(times, return_counts=True)
    before = (np.cumsum(counts) - counts)[1:] / len(times)
    if not len(before):
        return np.ones(len(times), dtype=bool), np.zeros(len(times), dtype=bool)
    first, last = (moments[1 + np.abs(before - share).argmin()] if share < 1 else np.inf for share in (start, end))
    return times < first, (first <= times) & (times < last)


def _places_in_stratum(strata: Ints, seed: int) -> tuple[Ints, Ints]:
    """Each row's place in a shuffle of its stratum, and the size of each stratum."""
    sizes = np.bincount(strata)
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    in_order = shuffled[np.argsort(strata[shuffled].astype(np.min_scalar_type(len(sizes))), kind="stable")]
    places = np.empty(len(strata), dtype=np.intp)
    places[in_order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places, sizes


def _held_out(strata: Ints, share: float, seed: int) -> Flags:
    """A class too small to spare a whole row keeps them all."""
    if not share:
        return np.zeros(len(strata), dtype=bool)
    places, sizes = _places_in_stratum(strata, seed)
    exact = sizes * share
    held = np.where(exact >= 1 - 1e-9, np.minimum(np.floor(exact + 0.5), sizes - 1), 0)
    return np.asarray(places < held[strata])
