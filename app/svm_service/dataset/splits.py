"""The rows that a job uses, and their seeded, stratified splits into training rows, held-out rows and folds.

They depend on which rows share a class, never on the classes' names.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from svm_service.cells import dates
from svm_service.dataset.dataset import Dataset
from svm_service.dataset.dependence import Group, find_copies, find_group, find_time
from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.date import Date, holds_dates, read_dates
from svm_service.schemas import Notice, Split
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Flags, Floats, Ints, rows_with_nan

_LEAST_OF_A_CLASS = 30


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
        """The indices of a stratified sample of about `count` rows, with enough of every class to learn it."""
        if count >= len(self.strata):
            return np.arange(len(self.strata))
        ranks, sizes = _shuffled_ranks(self.strata, self.seed)
        least = max(1, min(_LEAST_OF_A_CLASS, count // (10 * len(sizes))))
        kept = np.maximum(np.ceil(sizes * count / len(self.strata) - 0.5), least)
        return np.flatnonzero(ranks >= (sizes - kept)[self.strata])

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


@dataclass(frozen=True)
class RowSelection:
    train: Ints  # row indices in the table
    test: Ints
    usable: Ints  # those and any that fall on neither side of the split
    weights: Floats | None  # for every row of the table
    splitter: Splitter  # also over every row of the table
    split: Split
    notices: list[Notice]
    found: list[str]  # sentences on a group or a time that was found, and not given
    found_group: Group | None

    def weights_of(self, rows: Ints) -> Floats | None:
        return None if self.weights is None else self.weights[rows]


def select_rows(data: Dataset, options: TrainOptions, has_test_file: bool) -> RowSelection:
    is_usable = ~rows_with_nan(data.y)
    auxiliary_columns = data.auxiliary_columns
    weights = (
        _weights(auxiliary_columns["weight"], np.flatnonzero(is_usable)) if "weight" in auxiliary_columns else None
    )
    usable = np.flatnonzero(is_usable if weights is None else is_usable & (weights > 0))
    if len(usable) < 2:
        raise Errors.no_rows("Training needs two rows or more that have a target and a weight above zero.")
    names = {option: column.name for option, column in auxiliary_columns.items() if option != "weight"}
    groups = auxiliary_columns["group"].value_codes if "group" in names else None
    time = auxiliary_columns.get("time")
    times = _times(time, usable) if time else None
    is_searched = data.task.needs_target
    copies = None if time else find_copies(data, usable)
    group = find_group(data, usable, copies) if is_searched and not (options.group or time) else None
    found = []
    if group:
        groups, names["group"] = group.codes, group.column.name
        found.append(
            f"Rows with the same {'part of ' * bool(group.stem)}{names['group']!r} have like targets, so each such "
            "group was kept on one side, and the score is for new ones. group=none turns that off."
        )
    elif is_searched and not (options.time or names) and (found_time := find_time(data, usable)):
        time = found_time[0]
        times, names["time"] = np.nan_to_num(found_time[1], nan=-np.inf), time.name
        copies = None  # which share their date
        found.append(
            f"Later rows by {time.name!r} are clearly harder to predict than random ones, so the latest were held out "
            "and calibrate it. time=none turns that off."
        )
    splitter = Splitter(data.task.strata(np.nan_to_num(data.y)), options.seed, _units(groups, copies), times)
    test_share = 0 if has_test_file else options.test_size
    train, test = (usable[rows] for rows in splitter.take(usable).hold_out(test_share))
    kind = "test_file" if has_test_file else "time" if "time" in names else "group" if names else "random"
    split = Split.model_validate(names | {"kind": kind})
    split.copies = None if copies is None else len(usable) - int(copies.max()) - 1
    if names and test_share and not (len(train) > 1 and len(test)):
        detail = (
            f"{quoted(list(names.values()))} has too few different values to hold out {test_share:.0%} of the rows."
        )
        raise Errors.cannot_split(
            f"{detail} Change `test_size`, or name another column.", columns=names.values(), options=list(names)
        )
    if time and times is not None and len(test):
        first = int(test[times[test].argmin()])
        is_date = (bool(found) and data.features[time] is Date) or holds_dates(time)
        split.held_out_from = dates.iso_text(times[first]) if is_date else time.text_at(first)
    notices = []
    if unused := len(usable) - len(train) - len(test):
        message = f"Left out {counted(unused, 'row')} that `group` and `time` would put on different sides."
        notices.append(Warnings.rows_skipped(message, options=["group", "time"]))
    return RowSelection(
        train, test, usable, weights, splitter, split, notices, found, group if "group" in names else None
    )


def _weights(column: Column, rows: Ints) -> Floats:
    if len(bad := rows[~((column.values[rows] >= 0) & (column.values[rows] <= 1e12))]):
        raise _cell_error(Errors.bad_weight, column, int(bad[0]), "A weight must be a number from 0 to 1e12.")
    return column.values


def _units(groups: Ints | None, copies: Ints | None) -> Ints | None:
    """What no split may divide: a group, with every group that holds a copy of its rows. -1 stands for none."""
    groups, copies = (
        None if codes is None else np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
        for codes in (groups, copies)
    )
    if groups is None or copies is None:
        return copies if groups is None else groups
    from scipy.sparse.csgraph import connected_components

    first = int(groups.max()) + 1
    size = first + int(copies.max()) + 1
    links = csr_array((np.ones(len(groups)), (groups, first + copies)), shape=(size, size))
    units: Ints = connected_components(links, directed=False)[1][groups]
    return units if np.bincount(units).max() < len(units) / 10 else groups  # a few common rows can link all groups


def _times(column: Column, rows: Ints) -> Floats:
    times = column.values if column.is_numbers and not holds_dates(column) else read_dates(column).seconds
    if len(bad := rows[np.isnan(times[rows])]):
        raise _cell_error(
            Errors.bad_time, column, int(bad[0]), "With `time`, every row needs a date or a number there."
        )
    return times


def _cell_error(code: Errors, column: Column, row: int, rule: str) -> ServiceError:
    found = quoted([text]) if (text := column.text_at(row)) else "missing"
    return code(f"{column.batch.location(row)}: {column.name!r} is {found}. {rule}", [column.name])
