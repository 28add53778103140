"""Rows that are not independent: copies, groups such as a patient's visits, and a target that moves with time.

A random split would score such rows by their twins or neighbours, and so far higher than new rows will.
The limits lie between what the everyday benchmark tables show and what the tests' dependent ones do.
"""

import math
import re
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from svm_service.cells import dates
from svm_service.cells.names import (
    suggests_identifier,
    suggests_member,
    suggests_period,
    suggests_quantity,
    suggests_recurring,
    suggests_subject,
    words,
)
from svm_service.dataset.dataset import Dataset
from svm_service.dataset.whole_numbers import measures_of, target_measures
from svm_service.features.column import Column
from svm_service.features.date import Date, phase_in, plausible_seconds
from svm_service.features.encoder import Rows, duplicate_probabilities, fingerprints
from svm_service.features.number import Number
from svm_service.svm.arrays import Flags, Floats, Hashes, Ints, dense

_MIN_COPY_SHARE = 0.05  # of a class's rows; fewer copies mislead too little to matter
_COMMON_ROW_SHARE = 0.02
_FAR_COMMONER = 20
_ROWS_FOR_CHANCE = 2000

_STRETCHES, _STRETCH_ROWS = 20, 1000  # a long table is judged by these, as a group's rows often stand together
_MAX_COLUMNS = 50
_MIN_GROUPS = 10
_MAX_DISTINCT = 0.7  # of the rows; with more values, few held-out rows have a mate in training
_MIN_PAIRS = 30
_MIN_UNLIKE_PAIRS = 12  # that chance alone would give
_MAX_UNNAMED_SIZE = 50  # a value with more rows, under a name that says nothing, is a category
# How far apart the targets of a group may be, as a share of how far apart any two are.
_ALIKE_IF_NAMED = 0.55
_ALIKE = 0.25
_BETWEEN_FIELDS = re.compile(
    r"[-_./\\:# ]+|(?<=\d)(?=[a-zA-Z]{1,2}\d*$)"
)  # of an id such as P7_3, 4001a or p7/left.png
# The stretches of an id's fields that may name its group: its start, or one field.
_STEMS = ((0, -1), (0, -2), (0, 1), (0, 2), (0, 3), (1, 2), (2, 3), (3, 4))
_BIRTH_WORDS = {"birth", "born", "birthday", "birthdate", "dob"}

_PROBED_ROWS = 3000
_MIN_PROBED_ROWS = 100
_MIN_TIMES = 12
# A counter that passes the end of its cycle goes on with time.
_CYCLES = {"day": 366, "week": 53, "month": 12, "quarter": 4, "period": 13}
_MAX_MEASURES = 100
_NEIGHBOURS = (4, 16, 64)
_CLEARLY_WORSE = 1.5  # times the squared error
_LEAST_LOSS = 0.002  # of the target's variance


class Group(NamedTuple):
    column: Column
    codes: Ints  # of each row; -1 for none
    stem: tuple[int, int] | None  # if the group is only a part of the column's values, which of their fields
    may_recur: bool  # whether later rows may be of the same groups, as far as the table can tell


def find_copies(data: Dataset, rows: Ints) -> Ints | None:
    """For each row of the table, a code that it shares with its copies. None if few are equal, or only by chance."""
    strata = data.task.strata(data.y[rows])
    columns = list(data.features)
    if data.loaded.batch.vectors() is not None:
        X = csr_array(data.loaded.batch.vectors())
        used, places = np.unique(X.indices, return_inverse=True)  # its indices may reach billions
        X = csr_array((X.data, places, X.indptr), shape=(X.shape[0], max(len(used), 1)))
        hashes = fingerprints(Rows((X @ np.random.default_rng(0).random(X.shape[1]))[rows, None]))
    else:
        hashes = np.zeros(len(rows), dtype=np.uint64)
        for number, column in enumerate(columns):
            # Once nearly all rows differ, the other columns need no look.
            if number and not number & (number - 1) and not _has_many_repeats(hashes, strata):
                return None
            hashes = hashes * np.uint64(31) + fingerprints(Rows(_as_numbers(column)[rows, None]))
    if not _has_many_repeats(hashes, strata):
        return None
    # A copy has its original's target. Rows that are only alike, as with few values, need not.
    order = np.argsort(hashes, kind="stable")
    is_pair = hashes[order][1:] == hashes[order][:-1]
    by_chance = data.task.target_distance(data.y[rows], np.random.default_rng(0).permutation(data.y[rows]))
    if (
        data.task.target_distance(data.y[rows[order][1:][is_pair]], data.y[rows[order][:-1][is_pair]])
        > _ALIKE * by_chance
    ):
        return None
    if data.loaded.batch.vectors() is None:
        some = rows[:: 1 + len(rows) // _ROWS_FOR_CHANCE]
        values = np.column_stack([_as_numbers(column)[some] for column in columns])
    else:
        values = dense(X[rows[:: 1 + len(rows) // _ROWS_FOR_CHANCE]][:, np.argsort(-(X != 0).sum(axis=0))[:300]])
    if len(rows) * np.median(duplicate_probabilities(values)) > 0.1:
        return None
    codes = np.full(data.loaded.rows, -1)
    # Copies with different classes stay apart, so that the split can still be stratified.
    _, first, own, counts = np.unique(
        hashes + strata.astype(np.uint64), return_index=True, return_inverse=True, return_counts=True
    )
    # A row that is far commoner than the others of its class, as one of all zeros, will come again.
    is_common = counts >= _COMMON_ROW_SHARE * len(rows)
    for code in np.flatnonzero(is_common):
        is_common[code] = counts[code] > _FAR_COMMONER * np.median(counts[strata[first] == strata[first[code]]])
    codes[rows] = np.where(is_common[own], len(counts) + np.arange(len(rows)), own)
    return codes


def _as_numbers(column: Column) -> Floats:
    return column.values if column.is_numbers else column.levels.codes.astype(float)


def _has_many_repeats(hashes: Hashes, strata: Ints) -> bool:
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated) < 5:
        return False
    if len(repeated) >= _MIN_COPY_SHARE * len(hashes):
        return True
    sizes = np.bincount(strata)
    copied = np.bincount(strata, np.isin(hashes, repeated), len(sizes))
    return bool(((copied >= 4 * _MIN_COPY_SHARE * sizes) & (copied >= 10)).any())


def find_group(data: Dataset, rows: Ints, copies: Ints | None) -> Group | None:
    """A column whose rows have like targets, and whose later values may be new ones. A shop's will not be."""
    if copies is not None:
        rows = np.sort(rows[np.unique(copies[rows], return_index=True)[1]])
    if len(rows) > _STRETCHES * _STRETCH_ROWS:
        starts = np.linspace(0, len(rows) - _STRETCH_ROWS, _STRETCHES).astype(np.intp)
        rows = rows[np.add.outer(starts, np.arange(_STRETCH_ROWS)).ravel()]
    rows = np.random.default_rng(0).permutation(rows)
    taken = {data.target, *data.auxiliary_columns.values()}
    columns = [column for column in data.loaded.possible_targets if column not in taken and could_group(column)]
    columns.sort(key=lambda column: (not suggests_subject(column.name), not _is_named(column), column.is_numbers))
    for column in columns[:_MAX_COLUMNS]:
        kind = data.features.get(column)
        is_birthday = bool(_BIRTH_WORDS & {*words(column.name)})
        if kind and kind.noun and not is_birthday:
            continue
        values = column.values[rows] if column.is_numbers else column.levels.codes[rows]
        is_known = values >= 0
        has_mates = column.distinct < _MAX_DISTINCT * column.rows
        if has_mates and _are_groups(column, values[is_known], data, rows[is_known], _is_named(column)):
            may_recur = not (suggests_subject(column.name) or is_birthday)
            if not (may_recur and _are_all_seen_early(column, data)):
                return Group(column, column.value_codes, None, may_recur)
        elif not column.is_numbers and column.distinct > 0.9 * column.rows:
            names = column.levels.names
            fields = [_fields(names[code]) for code in values[is_known].tolist()]
            for stem in _STEMS if np.mean([len(some) > 1 for some in fields] or [False]) > 0.9 else ():
                stems = _codes(tuple(some[slice(*stem)]) for some in fields)
                # A class's name in a file's is no group.
                if stems.max() >= 2 * len(data.task.labels) and _are_groups(column, stems, data, rows[is_known], True):
                    of_names = _codes(stem_of(name, stem) for name in names)
                    return Group(column, np.append(of_names, -1)[column.levels.codes], stem, False)
    return None


def could_group(column: Column) -> bool:
    if suggests_recurring(column.name) or suggests_period(column.name) or suggests_quantity(column.name):
        return False
    if column.is_numbers:
        return column.sample_distinct >= _MIN_GROUPS and not column.unit and column.is_integer
    return column.distinct >= _MIN_GROUPS


def _is_named(column: Column) -> bool:
    return suggests_subject(column.name) or suggests_member(column.name) or suggests_identifier(column.name)


def _fields(name: str) -> list[str]:
    return _BETWEEN_FIELDS.split(name[:200].strip().lower())


def stem_of(name: str, stem: tuple[int, int]) -> str:
    return " ".join(_fields(name)[slice(*stem)]) or name


def _codes(values: Iterable[Hashable]) -> Ints:
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values])


def _are_groups(column: Column, values: NDArray[Any], data: Dataset, rows: Ints, is_named: bool) -> bool:
    """`values` are the column's in those rows, which are shuffled."""
    order = np.argsort(values, kind="stable")
    ordered = rows[order]
    is_pair = values[order][1:] == values[order][:-1]
    pairs = int(is_pair.sum())
    groups = len(rows) - pairs
    if pairs < _MIN_PAIRS or groups < _MIN_GROUPS * (2 - is_named):
        return False
    if not is_named and data.loaded.rows > _MAX_UNNAMED_SIZE * column.distinct:
        return False

    def distance(some: Ints, others: Ints) -> float:
        return data.task.target_distance(data.y[some], data.y[others])

    by_chance = distance(ordered[1:][is_pair], np.random.default_rng(0).permutation(ordered[:-1][is_pair]))
    within = distance(ordered[1:][is_pair], ordered[:-1][is_pair])
    if by_chance * pairs < _MIN_UNLIKE_PAIRS * bool(data.task.labels):
        return False
    if within >= (_ALIKE_IF_NAMED if is_named else _ALIKE) * by_chance:
        return False
    # A measurement can tell the target too, but then its neighbouring values have like targets, unlike ids.
    between = distance(ordered[1:][~is_pair], ordered[:-1][~is_pair])
    return is_named or not column.is_numbers or between > 0.6 * by_chance


def _are_all_seen_early(column: Column, data: Dataset) -> bool:
    """Whether the table has dates, and they show that its latest rows bring hardly any new value."""
    for dated in _date_columns(data)[:1]:
        codes = column.value_codes[np.argsort(plausible_seconds(dated), kind="stable")]
        start = len(codes) * 4 // 5
        return bool(np.isin(codes[start:], codes[:start]).mean() > 0.9)
    return False


def _date_columns(data: Dataset) -> list[Column]:
    """Those that may tell when a row came about."""
    return [
        column
        for column, kind in data.features.items()
        if kind is Date
        and not {*_BIRTH_WORDS, "built"} & {*words(column.name)}
        and not any(map(dates.is_time_of_day, column.probe_cells[:5]))
    ]


def find_time(data: Dataset, rows: Ints) -> tuple[Column, Floats] | None:
    """A date or a counter, with its values, by which the latest rows are clearly harder to predict than random ones."""
    counters = [
        column
        for column, kind in data.features.items()
        if kind is Number and column.numbers.max() > _CYCLES.get(column.name.casefold(), math.inf)
    ]
    for column in (_date_columns(data) + counters)[:2]:
        seconds = column.values if column in counters else plausible_seconds(column)
        dated = rows[~np.isnan(seconds[rows])]
        if len(dated) < max(_MIN_PROBED_ROWS, 0.9 * len(rows)):
            continue
        some = np.random.default_rng(0).choice(dated, min(len(dated), _PROBED_ROWS), replace=False)
        some = some[np.argsort(seconds[some], kind="stable")]
        if len(np.unique(seconds[some])) >= _MIN_TIMES and _is_worse_by_time(data, some, seconds[some]):
            return column, seconds
    return None


def _with_tails_drawn_in(values: Floats) -> Floats:
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    return np.asarray(np.arcsinh((values - middle) / (high - low or values.std() or 1.0)))


def _is_worse_by_time(data: Dataset, rows: Ints, seconds: Floats) -> bool:
    """By ridge regression, on rows in time order. At random, it may also follow the errors of a row's neighbours."""
    y = data.y[rows]
    targets = target_measures(y, True) if data.task.labels else _with_tails_drawn_in(y.reshape(len(y), -1))
    targets = (targets - targets.mean(axis=0)) / (np.sqrt(targets.var(axis=0).sum()) or 1.0)
    others = [column for column, kind in data.features.items() if not kind.noun][:_MAX_MEASURES]
    cycles = [np.eye(7)[phase_in("weekday", seconds)], np.eye(12)[phase_in("month", seconds)]]
    measures = [measures_of(column, rows) for column in others]
    X = np.hstack([seconds[:, None], *cycles, *measures])[:, : 3 * _MAX_MEASURES]
    X = (X - X.mean(axis=0)) / X.std(axis=0).clip(min=1e-9)

    def errors(is_train: Flags) -> Floats:
        """Of every row, by a fit of some."""
        centred = X - X[is_train].mean(axis=0)
        train, level = centred[is_train], targets[is_train].mean(axis=0)
        ridge = (1 + 0.1 * X.shape[1]) * np.eye(X.shape[1])
        weights = np.linalg.solve(train.T @ train + ridge, train.T @ (targets[is_train] - level))
        return np.asarray(targets - level - centred @ weights)

    places = np.arange(len(rows))
    is_late = seconds >= seconds[len(rows) * 4 // 5]
    if is_late.mean() > 0.5:
        return False
    by_time = (errors(~is_late)[is_late] ** 2).sum(axis=1)
    at_random = np.empty((1 + len(_NEIGHBOURS), len(rows)))
    for fold in range(4):
        is_test = is_late & (places % 4 == fold)
        found = errors(~is_test)
        sums = np.cumsum(np.vstack([found[:1] * 0, found[~is_test]]), axis=0)
        at = np.searchsorted(places[~is_test], places[is_test])
        at_random[0, is_test] = (found[is_test] ** 2).sum(axis=1)
        for k, count in enumerate(_NEIGHBOURS, 1):
            first, last = (at - count // 2).clip(min=0), (at + count // 2).clip(max=len(sums) - 1)
            nearby = (sums[last] - sums[first]) / (last - first)[:, None]
            at_random[k, is_test] = ((found[is_test] - nearby) ** 2).sum(axis=1)
    best = min(at_random[:, is_late], key=np.mean)
    losses = by_time - best
    is_beyond_chance = losses.mean() > _LEAST_LOSS + 3 * losses.std() / math.sqrt(len(losses))
    return bool(is_beyond_chance and by_time.mean() > _CLEARLY_WORSE * best.mean())
