"""Seeded, stratified splits into training and held-out rows, and into folds. Both respect `group` and `time`.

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
        """Split off about `share` of the rows for testing: the latest if there are times, else a random draw."""
        if self.times is not None and share:
            return self._split_by_time(1 - share, 1)
        strata, unit_of_row = self._unit_strata()
        held = _stratified_hold_out(strata, share, self.seed)[unit_of_row]
        return Fold(np.flatnonzero(~held), np.flatnonzero(held))

    def sample(self, count: int) -> Ints:
        """The indices of a stratified sample of about `count` rows, with every class. It ignores groups and times."""
        if count >= len(self.strata):
            return np.arange(len(self.strata))
        return np.flatnonzero(~_stratified_hold_out(self.strata, 1 - count / len(self.strata), self.seed))

    def unseen_rows(self, is_seen: Flags) -> Ints:
        """The rows that can test a fit of the `is_seen` rows: those that are unseen and share no group with one seen.

        If there are times, only rows from the later half are returned.
        """
        is_apart = ~is_seen if self.groups is None else ~np.isin(self.groups, self.groups[is_seen])
        return np.flatnonzero(is_apart if self.times is None else is_apart & (self.times >= np.median(self.times)))

    def folds(self, count: int) -> list[Fold]:
        """Up to `count` cross-validation folds; any with no training rows or no test rows is dropped.

        If there are times, each fold trains on the rows before its test rows, and the latest fold comes first.
        """
        if self.times is not None:
            # The earlier half is never tested on, so that no fit has too few rows.
            edges = np.linspace(0.5, 1, count + 1)
            folds = [self._split_by_time(edges[k], edges[k + 1]) for k in reversed(range(count))]
        else:
            strata, unit_of_row = self._unit_strata()
            ranks, sizes = _shuffled_ranks(strata, self.seed + 1)
            fold_numbers = (ranks + (np.cumsum(sizes) - sizes)[strata]) % count
            fold_numbers[sizes[strata] == 1] = -1  # a class with one row or group is always trained on
            fold_numbers = fold_numbers[unit_of_row]
            folds = [Fold(np.flatnonzero(fold_numbers != k), np.flatnonzero(fold_numbers == k)) for k in range(count)]
        return [fold for fold in folds if len(fold.train) and len(fold.test)]

    def _unit_strata(self) -> tuple[Ints, Ints]:
        """The stratum of each unit, and the unit of each row. A unit is a group, or a row if there are no groups."""
        if self.groups is None:
            return self.strata, np.arange(len(self.strata))
        _, first, unit_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
        is_pure = (self.strata == self.strata[first][unit_of_row]).all()
        # If any group mixes classes, the split is not stratified: all groups go in one stratum.
        return self.strata[first] if is_pure else np.zeros(len(first), dtype=np.intp), unit_of_row

    def _split_by_time(self, start: float, end: float) -> Fold:
        """Train on the earliest share `start` of the rows, and test on those from there to the share `end`."""
        assert self.times is not None
        is_train, is_test = _time_window(self.times, start, end)
        if self.groups is not None:
            # Groups are split too, by their earliest times. A row on the other side from its group is left out.
            _, group_of_row = np.unique(self.groups, return_inverse=True)
            first_times = np.full(group_of_row.max() + 1, np.inf)
            np.minimum.at(first_times, group_of_row, self.times)
            order = np.lexsort([np.random.default_rng(self.seed).random(len(first_times)), first_times])
            is_train_group, _ = _time_window(np.argsort(order)[group_of_row].astype(float), start, end)
            is_train &= is_train_group
            is_test &= ~is_train_group
        return Fold(np.flatnonzero(is_train), np.flatnonzero(is_test))


def _time_window(times: Floats, start: float, end: float) -> tuple[Flags, Flags]:
    """Flags for the rows before the quantile `start`, and for those from there to `end`. Ties stay together."""
    distinct_times, counts = np.unique(times, return_counts=True)
    before = (np.cumsum(counts) - counts)[1:] / len(times)
    if not len(before):
        return np.ones(len(times), dtype=bool), np.zeros(len(times), dtype=bool)
    first, last = (
        distinct_times[1 + np.abs(before - share).argmin()] if share < 1 else np.inf for share in (start, end)
    )
    return times < first, (first <= times) & (times < last)


def _shuffled_ranks(strata: Ints, seed: int) -> tuple[Ints, Ints]:
    """Each row's rank in a random order of its stratum, and the size of each stratum."""
    sizes = np.bincount(strata)
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    in_order = shuffled[np.argsort(strata[shuffled].astype(np.min_scalar_type(len(sizes))), kind="stable")]
    ranks = np.empty(len(strata), dtype=np.intp)
    ranks[in_order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes


def _stratified_hold_out(strata: Ints, share: float, seed: int) -> Flags:
    """Flags a random `share` of each stratum: never all of it, and none if that share is less than one row."""
    if not share:
        return np.zeros(len(strata), dtype=bool)
    ranks, sizes = _shuffled_ranks(strata, seed)
    exact = sizes * share
    held_counts = np.where(exact >= 1 - 1e-9, np.minimum(np.floor(exact + 0.5), sizes - 1), 0)
    return np.asarray(ranks < held_counts[strata])
